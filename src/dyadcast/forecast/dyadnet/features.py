"""The networks' input features, and the basis functions of their outputs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dyadcast.config import Window
from dyadcast.forecast.dyadnet.trajectories import RECENT_FRAMES
from dyadcast.segments.windows import REFERENCE_FPS

# An offset is a past position minus the last one: at a lag, or averaged over a span of frames.
# Lags, spans and time constants are in frames at REFERENCE_FPS.
_OFFSET_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 50, 75, 99)
_OFFSET_SPANS = (25, 100)
_OFFSET_COUNT = len(_OFFSET_LAGS) + len(_OFFSET_SPANS)
_PRESENCE_OFFSETS = [0, 3, 6, 8, 10, 13, 14]  # the offsets whose presence is a feature
_VECTOR_OFFSETS = [5, 7, 13, 14]  # the offsets that are motion vectors
_VELOCITY_COUNT = 4  # the most recent frame-to-frame differences
_SPEED_SPANS = (3, 8, 20, 50, 99)
_FAST_VECTOR_COUNT = _VELOCITY_COUNT + 2  # also the filter's lag and the last filtered velocity

VECTOR_COUNT = _FAST_VECTOR_COUNT + len(_VECTOR_OFFSETS)
_MEASURED_VECTOR_COUNT = VECTOR_COUNT + _VELOCITY_COUNT - 1  # also the accelerations
POSITION_FEATURE_COUNT = 2 * _OFFSET_COUNT + 2 * _VELOCITY_COUNT + len(_PRESENCE_OFFSETS) + 2
FEATURE_COUNT = POSITION_FEATURE_COUNT + 2 * len(_SPEED_SPANS)
MOTION_FEATURE_COUNT = 2 * (_FAST_VECTOR_COUNT + _VELOCITY_COUNT) + 2 * _MEASURED_VECTOR_COUNT

_TIME_CONSTANTS = torch.tensor([[1.5], [3], [6], [12], [25], [50]])
BASIS_COUNT = len(_TIME_CONSTANTS)
FAST_BASIS_COUNT = 3  # the first ones, which compensate the filter's lag and continue a movement


def create_exponential_basis(window: Window) -> Tensor:
    """Return functions of time, (6, predicted), that each rise from 0 towards 1."""
    frames = torch.arange(1, window.predicted + 1.0, device="cpu") * (REFERENCE_FPS / window.fps)
    return 1 - torch.exp(-frames / _TIME_CONSTANTS)


def create_sine_basis(window: Window) -> Tensor:
    """Return functions of time, (6, predicted), with which a sample can reverse its direction."""
    frames = torch.arange(1, window.predicted + 1.0, device="cpu")
    return torch.stack(
        [torch.sin(math.pi * n * frames / window.predicted) / n for n in range(1, 7)]
    )


class Features(NamedTuple):
    """Features of each observed trajectory."""

    position: Tensor  # (B, trajectories, POSITION_FEATURE_COUNT)
    # (B, trajectories, FEATURE_COUNT): also mean speeds, which indicate uncertainty, not direction
    full: Tensor
    offsets: Tensor  # (B, trajectories, 2, offsets)


class Motion(NamedTuple):
    """The most recent motion of each trajectory."""

    vectors: Tensor  # (B, trajectories, 2, VECTOR_COUNT), which a forecast combines linearly
    features: Tensor  # (B, trajectories, MOTION_FEATURE_COUNT)


class FeatureExtractor(nn.Module):
    """Computes `Features`. asinh keeps both a one-pixel tremor and a large gesture in range."""

    offset_masks: Tensor
    speed_masks: Tensor

    def __init__(self, window: Window) -> None:
        super().__init__()
        self.rate_ratio = window.fps / REFERENCE_FPS
        with torch.device("cpu"):  # constants, also when the network is built on the meta device
            lags = torch.arange(max(window.observed, RECENT_FRAMES) - 1, -1, -1)[:, None]
            masks = [
                lags == self._convert_frame_counts(_OFFSET_LAGS, window.observed - 1),
                lags < self._convert_frame_counts(_OFFSET_SPANS, window.observed),
            ]
            speed_masks = lags[1:] < self._convert_frame_counts(_SPEED_SPANS, window.observed - 1)
        self.register_buffer("offset_masks", torch.cat(masks, dim=1).float(), persistent=False)
        self.register_buffer("speed_masks", speed_masks.float(), persistent=False)

    def _convert_frame_counts(self, counts: tuple[int, ...], max_count: int) -> Tensor:
        """Convert `counts` to the window's rate. The last one spans the window, at any length."""
        converted = [min(max(round(count * self.rate_ratio), 1), max_count) for count in counts]
        return torch.tensor([*converted[:-1], max_count])

    def forward(self, positions: Tensor) -> Features:
        """`positions` is (B, trajectories, 2, observed), with NaN where missing."""
        presence = (0 * positions[:, :, :1] + 1).nan_to_num()  # 1, or 0 where NaN
        last = positions[..., -1:]
        offset_counts = presence @ self.offset_masks
        offsets = (positions - last).nan_to_num() @ self.offset_masks / offset_counts.clamp(min=1)
        velocities = positions.diff(dim=-1).nan_to_num()
        speed_counts = presence[..., 1:] @ self.speed_masks
        speeds = velocities.abs() @ self.speed_masks / speed_counts.clamp(min=1)
        columns = [
            compute_asinh(30 * offsets),
            # The one-euro filter lags by about the square root of the speed, so low speeds matter.
            compute_asinh(500 * self.rate_ratio * velocities[..., -_VELOCITY_COUNT:]) / 2,
            (offset_counts / self.offset_masks.sum(dim=0))[..., _PRESENCE_OFFSETS],
            compute_asinh(3 * last.nan_to_num()),
            compute_asinh(100 * self.rate_ratio * speeds),
        ]
        features = torch.cat([column.flatten(2) for column in columns], dim=2)
        return Features(features[..., :POSITION_FEATURE_COUNT], features, offsets)


def compute_motion(recent: Tensor, offsets: Tensor, rate_ratio: float) -> Motion:
    """Compute `Motion` from `Trajectories.recent` and `Features.offsets`.

    Filtered frames replace missing unfiltered ones. Lengths and angles separate a steady movement
    from tracker noise, whatever its direction. `rate_ratio` is the window's fps / REFERENCE_FPS.
    """
    filtered, unfiltered = (
        copy[..., -_VELOCITY_COUNT - 1 :] for copy in recent.split(RECENT_FRAMES, dim=3)
    )
    has_unfiltered = unfiltered[:, :, :1, -1:].isfinite()
    unfiltered = torch.where(has_unfiltered, unfiltered, filtered)
    velocities = unfiltered.diff(dim=3).nan_to_num() * rate_ratio
    filtered_velocities = filtered.diff(dim=3).nan_to_num() * rate_ratio
    filter_lag = (filtered - unfiltered)[..., -1:].nan_to_num()
    fast_vectors = torch.cat([velocities, filter_lag, filtered_velocities[..., -1:]], dim=3)
    vectors = torch.cat([fast_vectors, 0.3 * offsets[..., _VECTOR_OFFSETS]], dim=3)

    x, y = torch.cat([vectors, velocities.diff(dim=3)], dim=3).unbind(dim=2)
    lengths = (x.square() + y.square() + 1e-6).sqrt()
    last = slice(_VELOCITY_COUNT - 1, _VELOCITY_COUNT)  # the last velocity
    cosines = (x * x[..., last] + y * y[..., last]) / (lengths * lengths[..., last])
    columns = [
        compute_asinh(100 * fast_vectors),
        compute_asinh(500 * filtered_velocities) / 2,
        (50 * lengths).log() / 2,
        cosines[..., : last.start],
        cosines[..., last.stop :],
        has_unfiltered.float(),
    ]
    return Motion(vectors, torch.cat([column.flatten(2) for column in columns], dim=2))


def compute_asinh(values: Tensor) -> Tensor:
    """Replace `torch.asinh`, which is not vectorised on CPUs and takes eight times as long."""
    return (values.abs() + (values.square() + 1).sqrt()).log().copysign(values)
