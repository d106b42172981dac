"""The ResNet-50 of FrankMocap, ETH-XGaze and SiamRPN++."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional


class Stage(NamedTuple):
    """The stride, padding and dilation of a stage's 3x3 convolutions."""

    stride: int = 2
    first_padding: int = 1
    first_dilation: int = 1
    dilation: int = 1  # of the later blocks
    wide_shortcut: bool = False  # 3x3, with the geometry of the first block


_STANDARD_STAGES = (Stage(stride=1), Stage(), Stage(), Stage())
FEATURE_COUNT = 2048


class _Bottleneck(nn.Module):
    def __init__(self, in_channels: int, width: int, stage: Stage, is_first: bool) -> None:
        super().__init__()
        geometry = stage[:3] if is_first else (1, stage.dilation, stage.dilation)
        self.conv1 = nn.Conv2d(in_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, *geometry, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if is_first:
            shape = (3, *geometry) if stage.wide_shortcut else (1, stage.stride, 0, 1)
            self.downsample.append(nn.Conv2d(in_channels, 4 * width, *shape, bias=False))
            self.downsample.append(nn.BatchNorm2d(4 * width))

    def forward(self, values: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(values)).relu_()
        hidden = self.bn2(self.conv2(hidden)).relu_()
        return (self.bn3(self.conv3(hidden)) + self.downsample(values)).relu_()


class ResNet50(nn.Module):
    """The backbone without a head. It returns `FEATURE_COUNT` pooled features per image."""

    def __init__(self, stages: tuple[Stage, ...] = _STANDARD_STAGES, stem_padding: int = 3) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, stem_padding, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        in_channels = 64
        for index, (stage, count) in enumerate(zip(stages, (3, 4, 6, 3), strict=True)):
            width = 64 * 2**index
            blocks = [_Bottleneck(in_channels, width, stage, is_first=True)]
            in_channels = 4 * width
            blocks += [
                _Bottleneck(in_channels, width, stage, is_first=False) for _ in range(count - 1)
            ]
            self.add_module(f"layer{index + 1}", nn.Sequential(*blocks))

    def compute_feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """Return the output of each of the four stages."""
        maps = [functional.max_pool2d(self.bn1(self.conv1(pixels)).relu_(), 3, 2, 1)]
        for number in range(1, 5):
            maps.append(self.get_submodule(f"layer{number}")(maps[-1]))
        return maps[1:]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.compute_feature_maps(pixels)[-1].mean(dim=(2, 3))


def normalise_for_imagenet(rgb: Tensor) -> Tensor:
    """Standardise `rgb` (B, 3, H, W), from 0 to 255, with ImageNet's statistics."""
    mean, std = rgb.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (rgb / 255 - mean) / std
