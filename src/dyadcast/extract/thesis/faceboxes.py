"""The FaceBoxes detector."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dyadcast.extract.thesis.runner import NetworkRunner
from dyadcast.geometry.boxes import compute_iou
from dyadcast.io.checkpoints import load_network

_MAX_INPUT_SIZE = (1080, 720)  # to which an image is downscaled
_MEAN_BGR = (104, 117, 123)
_MIN_SCORE, _MAX_OVERLAP_IOU = 0.5, 0.3
_MAX_STRIDE = 128
_MARGIN = 192  # pixels; with less, the edge of a local search moves a box enough to change its crop
# By stride, then by the side of a square prior: the number of such priors along a cell's side.
_PRIOR_COUNTS = {32: {32: 4, 64: 2, 128: 1}, 64: {256: 1}, _MAX_STRIDE: {512: 1}}


class _ConvBlock(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(out_channels)

    def forward(self, values: Tensor) -> Tensor:
        return self.bn(self.conv(values)).relu_()


class _Stem(_ConvBlock):
    """A convolution with a concatenated ReLU (CReLU) and max pooling."""

    def forward(self, values: Tensor) -> Tensor:
        values = self.bn(self.conv(values))
        positive = functional.max_pool2d(values, 3, 2, 1)
        negative = functional.max_pool2d(values.neg_(), 3, 2, 1)
        return torch.cat([positive, negative], dim=1).relu_()


class _Inception(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch1x1, self.branch1x1_2 = _ConvBlock(128, 32), _ConvBlock(128, 32)
        self.branch3x3_reduce, self.branch3x3_reduce_2 = _ConvBlock(128, 24), _ConvBlock(128, 24)
        self.branch3x3, self.branch3x3_2 = _ConvBlock(24, 32, 3), _ConvBlock(24, 32, 3)
        self.branch3x3_3 = _ConvBlock(32, 32, 3)

    def forward(self, values: Tensor) -> Tensor:
        branches = [
            self.branch1x1(values),
            self.branch1x1_2(functional.avg_pool2d(values, 3, 1, 1)),
            self.branch3x3(self.branch3x3_reduce(values)),
            self.branch3x3_3(self.branch3x3_2(self.branch3x3_reduce_2(values))),
        ]
        return torch.cat(branches, dim=1)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = _Stem(3, 24, 7, 4), _Stem(48, 64, 5, 2)
        self.inception1, self.inception2, self.inception3 = (_Inception() for _ in range(3))
        self.conv3_1, self.conv3_2 = _ConvBlock(128, 128), _ConvBlock(128, 256, 3, 2)
        self.conv4_1, self.conv4_2 = _ConvBlock(256, 128), _ConvBlock(128, 256, 3, 2)
        levels = [(128, 21), (256, 1), (256, 1)]  # the channels, and the priors per cell
        self.loc = nn.ModuleList(nn.Conv2d(width, 4 * count, 3, 1, 1) for width, count in levels)
        self.conf = nn.ModuleList(nn.Conv2d(width, 2 * count, 3, 1, 1) for width, count in levels)

    def forward(self, bgr: Tensor) -> Tensor:
        """Return (B, priors, 5): four box offsets and a score. `bgr` is modified."""
        bgr.sub_(bgr.new_tensor(_MEAN_BGR)[:, None, None])
        values = self.conv2(self.conv1(bgr))
        maps = [self.inception3(self.inception2(self.inception1(values)))]
        maps.append(self.conv3_2(self.conv3_1(maps[-1])))
        maps.append(self.conv4_2(self.conv4_1(maps[-1])))

        def apply_heads(heads: nn.ModuleList, size: int) -> Tensor:
            outputs = (
                head(feature_map).permute(0, 2, 3, 1)
                for head, feature_map in zip(heads, maps, strict=True)
            )
            return torch.cat([output.reshape(len(bgr), -1, size) for output in outputs], dim=1)

        offsets = apply_heads(self.loc, 4)
        scores = apply_heads(self.conf, 2).softmax(dim=2)[..., 1:]
        return torch.cat([offsets, scores], dim=2)


@lru_cache(maxsize=16)
def _create_priors(height: int, width: int) -> np.ndarray:
    """Return the square priors (N, 3) of an input image, as the centre's x and y and the side."""
    levels = []
    for stride, counts in _PRIOR_COUNTS.items():
        cell = []
        for side, count in counts.items():
            offsets = np.arange(count) / count if count > 1 else np.array([0.5])
            cell += [(x * stride, y * stride, side) for y in offsets for x in offsets]
        corners = [(x, y, 0) for y in range(0, height, stride) for x in range(0, width, stride)]
        levels.append((np.array(corners)[:, None] + cell).reshape(-1, 3))
    return np.concatenate(levels)


class FaceBoxes:
    def __init__(self, path: Path, device: str) -> None:
        self._runner = NetworkRunner(load_network(Network(), path, "FaceBoxes"), device)
        self.is_on_gpu = self._runner.device.type == "cuda"

    def detect_faces(
        self, images: Sequence[np.ndarray], near: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return (N, 5) rows of x0, y0, x1, y1 and a score for each RGB image, the best first.

        With `near`, only the surroundings of that box are searched. They are aligned with the grid
        of the whole image, so the boxes are almost exactly those of a search of the whole image.
        """
        size = np.array(images[0].shape[1::-1])
        scale = min(1, *(_MAX_INPUT_SIZE / size))
        input_size = np.maximum(size * scale, 1).astype(int)
        low, high = np.zeros(2, int), input_size
        if near is not None:
            margin = _MARGIN + 0.5 * scale * (near[2:4] - near[:2]).max()
            low = ((near[:2] * scale - margin).clip(0, input_size - 1) // _MAX_STRIDE).astype(int)
            low *= _MAX_STRIDE
            high = (np.ceil((near[2:4] * scale + margin) / 32) * 32).clip(low + 1, input_size)
        (x0, y0), (x1, y1) = low, high.astype(int)
        views = [cv2.resize(rgb, input_size.tolist())[y0:y1, x0:x1] for rgb in images]
        outputs = self._runner([cv2.cvtColor(view, cv2.COLOR_RGB2BGR) for view in views])
        priors = _create_priors(y1 - y0, x1 - x0) + np.array([x0, y0, 0])
        return [_decode_faces(rows, priors, scale) for rows in outputs]


def _decode_faces(outputs: np.ndarray, priors: np.ndarray, scale: float) -> np.ndarray:
    """Convert one image's `outputs` to boxes and scores, with non-maximum suppression."""
    indices = np.flatnonzero(outputs[:, 4] > _MIN_SCORE)
    indices = indices[np.argsort(-outputs[indices, 4])]
    outputs, priors = outputs[indices], priors[indices]
    centres = priors[:, :2] + 0.1 * outputs[:, :2] * priors[:, 2:]
    half_sizes = priors[:, 2:] * np.exp(0.2 * outputs[:, 2:4]) / 2
    low, high = (centres - half_sizes) / scale, (centres + half_sizes) / scale
    faces = np.column_stack([low, high, outputs[:, 4]])
    boxes = faces[:, :4] + (0, 0, 1, 1)  # the original counts both edge pixels
    is_kept = np.ones(len(faces), bool)
    for index in range(len(faces)):
        if is_kept[index]:
            overlaps = compute_iou(boxes[index + 1 :], boxes[index])
            is_kept[index + 1 :] &= overlaps <= _MAX_OVERLAP_IOU
    return faces[is_kept]
