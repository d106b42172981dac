"""The SiamRPN++ tracker, as pysot's siamrpn_r50_l234_dwxcorr."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dyadcast.extract.thesis.resnet import ResNet50, Stage
from dyadcast.extract.thesis.runner import NetworkRunner, crop_image
from dyadcast.geometry.boxes import get_box_centre
from dyadcast.io.checkpoints import load_network
from dyadcast.io.weights import SIAMRPN

_STAGES = (Stage(1), Stage(2, 0, 1, 1, True), Stage(1, 1, 1, 2, True), Stage(1, 2, 2, 4, True))
_LEVEL_CHANNELS = {2: 512, 3: 1024, 4: 2048}
_CHANNELS, _TEMPLATE_SIDE, _SEARCH_SIDE, _GRID_SIDE = 256, 127, 255, 25
_ANCHORS = np.array([[104, 32], [88, 40], [64, 64], [40, 80], [32, 96]])
_ANCHOR_SIZES = _ANCHORS.repeat(_GRID_SIDE**2, axis=0)
_GRID = np.stack(np.meshgrid(*[np.arange(-96, 97, 8)] * 2), axis=-1).reshape(-1, 2)
_ANCHOR_CENTRES = np.tile(_GRID, (len(_ANCHORS), 1))
_HANN_WINDOW = np.tile(np.outer(*[np.hanning(_GRID_SIDE)] * 2).ravel(), len(_ANCHORS))
_CHANGE_PENALTY, _WINDOW_WEIGHT, _RESIZE_RATE = 0.05, 0.42, 0.38


def _create_conv_block(in_channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, _CHANNELS, kernel, bias=False), nn.BatchNorm2d(_CHANNELS)
    )


class _Correlation(nn.Module):
    def __init__(self, per_anchor: int) -> None:
        super().__init__()
        self.conv_kernel = _create_conv_block(_CHANNELS, 3)
        self.conv_search = _create_conv_block(_CHANNELS, 3)
        last = nn.Conv2d(_CHANNELS, per_anchor * len(_ANCHORS), 1)
        self.head = _create_conv_block(_CHANNELS, 1).append(nn.ReLU()).append(last)

    def forward(self, template: Tensor, search: Tensor) -> Tensor:
        kernels = self.conv_kernel(template).relu().transpose(0, 1)
        features = self.conv_search(search).relu()
        return self.head(functional.conv2d(features, kernels, groups=_CHANNELS))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNet50(_STAGES, stem_padding=0)
        self.neck, self.rpn_head = nn.Module(), nn.Module()
        for level, width in _LEVEL_CHANNELS.items():
            projection = nn.ModuleDict({"downsample": _create_conv_block(width, 1)})
            self.neck.add_module(f"downsample{level}", projection)
            heads = nn.ModuleDict({"cls": _Correlation(2), "loc": _Correlation(4)})
            self.rpn_head.add_module(f"rpn{level}", heads)
        self.rpn_head.cls_weight = nn.Parameter(torch.ones(len(_LEVEL_CHANNELS)))
        self.rpn_head.loc_weight = nn.Parameter(torch.ones(len(_LEVEL_CHANNELS)))

    def extract_features(self, bgr: Tensor) -> list[Tensor]:
        maps = self.backbone.compute_feature_maps(bgr)
        return [
            self.neck.get_submodule(f"downsample{level}.downsample")(maps[level - 1])
            for level in _LEVEL_CHANNELS
        ]

    def forward(self, bgr: Tensor, templates: list[Tensor]) -> Tensor:
        """Return (anchors, 5): four box offsets and a score."""
        levels = list(zip(_LEVEL_CHANNELS, templates, self.extract_features(bgr), strict=True))

        def fuse_levels(head: str) -> Tensor:
            maps = [
                self.rpn_head.get_submodule(f"rpn{level}.{head}")(template, search)
                for level, template, search in levels
            ]
            level_weights = self.rpn_head.get_parameter(f"{head}_weight").softmax(dim=0)
            return torch.tensordot(level_weights, torch.cat(maps), 1).reshape(-1, len(_HANN_WINDOW))

        offsets = fuse_levels("loc")
        scores = fuse_levels("cls").softmax(dim=0)[1:]
        return torch.cat([offsets, scores]).T


def _compute_context_side(sizes: np.ndarray) -> np.ndarray:
    """Return the side of the square crop around boxes of `sizes` (..., 2)."""
    return np.sqrt((sizes + sizes.mean(axis=-1, keepdims=True)).prod(axis=-1))


class SiamRpn:
    """A `BoxTracker`. Each call computes its template, so no state is shared between gaps."""

    def __init__(self, weights: dict[str, Path], device: str) -> None:
        self._network = load_network(Network(), weights[SIAMRPN.name], "SiamRPN++ on a ResNet-50")
        self._runner = NetworkRunner(self._network, device)

    def track(
        self, detected: np.ndarray, times: np.ndarray, images: Sequence[np.ndarray]
    ) -> np.ndarray:
        image_size = images[0].shape[1::-1]
        mean_colour = images[0].mean(axis=(0, 1))
        position = get_box_centre(detected[-1]) - 0.5
        size = np.maximum(detected[-1, 2:] - detected[-1, :2], 1.0)

        def crop_around(rgb: np.ndarray, input_side: int) -> np.ndarray:
            side = round(_compute_context_side(size) * input_side / _TEMPLATE_SIDE)
            x, y = np.floor(position - side / 2).astype(int)
            square = crop_image(rgb, (x, y, x + side, y + side), mean_colour)
            return cv2.resize(square, (input_side, input_side))[..., ::-1]

        template_image = self._runner.to_tensor([crop_around(images[0], _TEMPLATE_SIDE)])
        feature_maps = self._network.extract_features(template_image)
        templates = [feature_map[..., 4:11, 4:11] for feature_map in feature_maps]
        tracked = []
        for rgb in images[1:]:
            candidates = self._runner([crop_around(rgb, _SEARCH_SIDE)], templates)
            shift, size = _select_candidate(candidates, size)
            position = (position + shift).clip(0, image_size)
            size = size.clip(10, image_size)
            tracked.append([*(position - size / 2), *(position + size / 2)])
        return np.array(tracked)


def _select_candidate(candidates: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shift and the new size in pixels, penalising distance and changes of shape."""
    scale = _compute_context_side(size) / _TEMPLATE_SIDE
    sizes = _ANCHOR_SIZES * np.exp(candidates[:, 2:4].clip(-10, 10)) * scale
    scale_change = _compute_context_side(sizes) / _compute_context_side(size)
    aspect_change = sizes[:, 0] / sizes[:, 1] * size[1] / size[0]
    change = np.maximum(scale_change, 1 / scale_change)
    change *= np.maximum(aspect_change, 1 / aspect_change)
    scores = candidates[:, 4] * np.exp(-_CHANGE_PENALTY * (change - 1))
    best = ((1 - _WINDOW_WEIGHT) * scores + _WINDOW_WEIGHT * _HANN_WINDOW).argmax()
    shift = (_ANCHOR_CENTRES[best] + candidates[best, :2] * _ANCHOR_SIZES[best]) * scale
    return shift, size + _RESIZE_RATE * scores[best] * (sizes[best] - size)
