"""Running a torch network on images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dyadcast.runtime.device import choose_device


class NetworkRunner:
    """Runs `network` on `device`, from uint8 images (H, W, 3) to a numpy array."""

    def __init__(self, network: nn.Module, device: str) -> None:
        torch.set_num_threads(1)  # parallelism comes from chunks and jobs
        self.device = choose_device(device)
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def to_tensor(self, images: Sequence[np.ndarray]) -> Tensor:
        """Return (B, 3, H, W) floats from 0 to 255. They are copied to the device as uint8."""
        return torch.from_numpy(np.stack(images)).to(self.device).permute(0, 3, 1, 2).float()

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray], *arguments: object) -> np.ndarray:
        return self.network(self.to_tensor(images), *arguments).cpu().numpy()


def crop_image(image: np.ndarray, corners: Sequence[int], fill: np.ndarray | int = 0) -> np.ndarray:
    """Return a copy of the box `corners`. Pixels outside `image` get the colour `fill`."""
    x0, y0, x1, y1 = corners
    crop = np.full((y1 - y0, x1 - x0, 3), fill, np.uint8)
    inside = image[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)]
    top, left = max(-y0, 0), max(-x0, 0)
    crop[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return crop
