"""The base class of the papers' models, with their pose representation and their loss.

The representation has 79 landmarks: each part relative to its root, and the roots relative to the
image's centre. Lengths are in 720p pixels, so a model works at any image size.
"""

from collections.abc import Collection
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.neural import NeuralForecaster, WeightShapes
from dyadcast.forecast.papers.network import Architecture, Network
from dyadcast.registry import PaperSettings
from dyadcast.skeleton import POSE_EYES, POSE_PARTS, POSE_POINTS, POSE_ROOTS

_LANDMARK_COUNT = POSE_POINTS + 1
# The face's root is the midpoint of the eyes, appended to the pose. The others are pose points.
_ROOTS = {"face": POSE_POINTS, **POSE_ROOTS}


class PaperModel(NeuralForecaster):
    """A subclass sets `architecture`."""

    architecture: ClassVar[Architecture]
    settings_class = PaperSettings
    supports_cuda_graph = True

    def build(self) -> nn.Module:
        self.protocol.window.check_is_default(type(self).__name__)
        inputs = _list_landmarks(self.parts if self.settings.inputs == "own" else POSE_PARTS)
        outputs = _list_landmarks(self.parts)
        network = Network(self.architecture, self.settings, len(inputs), self.coder.sizes)
        network.register_buffer("input_landmarks", torch.tensor(inputs), persistent=False)
        is_forecast = torch.tensor([index in outputs for index in inputs])
        network.register_buffer("is_forecast", is_forecast, persistent=False)
        # A root's depth has an arbitrary origin, such as a camera 2000 mm away, so it is centred.
        is_centred = [(False, False, index in _ROOTS.values()) for index in inputs]
        network.register_buffer("is_centred", torch.tensor(is_centred))
        return network

    def migrate_weights(
        self, weights: dict[str, np.ndarray], shapes: WeightShapes
    ) -> dict[str, np.ndarray]:
        """Weights without `is_centred` were trained on absolute depth."""
        defaults = {"is_centred": np.zeros(shapes["is_centred"], bool)}
        return defaults | super().migrate_weights(weights, shapes)

    def pixels(self, batch: Batch) -> Tensor:
        predicted = self._predict_displacements(batch, DEFAULT_WINDOW.predicted)
        displacements = predicted.new_zeros(
            len(predicted), DEFAULT_WINDOW.predicted, _LANDMARK_COUNT, 2
        )
        displacements[:, :, self.network.get_buffer("input_landmarks")] = predicted
        return decode_displacements(displacements, batch.last_pose, batch.size)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Sum the squared errors of x and y in the representation, without missing parts."""
        horizon = self.settings.horizon
        last = self._encode_inputs(batch.last_pose, batch.size)
        truth = self._encode_inputs(batch.future[:, :horizon], batch.size) - last
        is_scored = ~truth.isnan() & self.network.get_buffer("is_forecast")[:, None]
        errors = (self._predict_displacements(batch, horizon) - truth.nan_to_num()) * is_scored
        return errors.square().sum(), is_scored[..., 0].sum()

    def _predict_displacements(self, batch: Batch, frame_count: int) -> Tensor:
        landmarks = self._encode_observed(batch)
        partner = batch.partner and self._encode_observed(batch.partner)
        is_forecast = self.network.get_buffer("is_forecast")
        return self.network(landmarks, partner, batch.context, is_forecast, frame_count)

    def _encode_observed(self, batch: Batch) -> Tensor:
        landmarks = self._encode_inputs(batch.observed, batch.size)
        centred = landmarks - landmarks.nanmean(dim=1, keepdim=True)
        return torch.where(self.network.get_buffer("is_centred"), centred, landmarks)

    def _encode_inputs(self, poses: Tensor, size: Tensor) -> Tensor:
        landmarks = encode_poses(poses, size)
        if self.settings.inputs == "all":
            return landmarks
        return landmarks.index_select(2, self.network.get_buffer("input_landmarks"))


def encode_poses(poses: Tensor, size: Tensor) -> Tensor:
    """Convert pixels (B, T, 78, D) to landmarks (B, T, 79, D), NaN if point or root is missing."""
    origin = nn.functional.pad(size / 2, (0, poses.shape[-1] - 2))
    points = (poses - origin[:, None, None]) / _get_image_scales(size)
    right_eye, left_eye = (points[:, :, eye, None] for eye in POSE_EYES)
    points = torch.cat([points, (right_eye + left_eye) / 2], dim=2)
    return points - _gather_roots(points)


def decode_displacements(displacements: Tensor, last_pose: Tensor, size: Tensor) -> Tensor:
    """Add landmark displacements (B, T, 79, 2) to `last_pose` (B, 1, 78, 2), in pixels."""
    absolute = (displacements + _gather_roots(displacements))[:, :, :POSE_POINTS]
    return last_pose + absolute * _get_image_scales(size)


def _list_landmarks(parts: Collection[str]) -> list[int]:
    """Return the sorted indices of the parts' points and roots."""
    indices = {_ROOTS[part] for part in parts}
    for part in parts:
        indices.update(range(POSE_POINTS)[POSE_PARTS[part]])
    return sorted(indices)


def _get_image_scales(size: Tensor) -> Tensor:
    """Return the pixels per 720p pixel, (B, 1, 1, 1)."""
    return size.amin(dim=1)[:, None, None, None] / 720


def _gather_roots(points: Tensor) -> Tensor:
    """Return each point's root, and zero for the roots themselves."""
    roots = torch.zeros_like(points)
    for part, root in _ROOTS.items():
        roots[:, :, POSE_PARTS[part]] = points[:, :, root, None]
        roots[:, :, root] = 0
    return roots
