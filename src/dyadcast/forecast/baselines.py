"""Baselines that need no training. The supplement names the last three without defining them."""

from typing import ClassVar

import numpy as np

from dyadcast.forecast.batch import Batch
from dyadcast.forecast.forecaster import Forecaster
from dyadcast.registry import BaselineSettings, LinearPropSettings, ModelSettings
from dyadcast.skeleton import POSE_PARTS


class ZeroVelocity(Forecaster):
    """Repeats the last observed pose."""

    settings_class: ClassVar[type[ModelSettings]] = BaselineSettings

    def forecast(self, batch: Batch) -> np.ndarray:
        return batch.last_pose.repeat(self.window.predicted, axis=1)


class LinearProp(Forecaster):
    """Extrapolates the mean velocity of the last `velocity_frames`, per part or per landmark."""

    settings_class = LinearPropSettings

    def forecast(self, batch: Batch) -> np.ndarray:
        recent = batch.observed[:, -1 - self.settings.velocity_frames :, :, :2]
        velocity = _compute_nanmean(np.diff(recent, axis=1), axis=1)
        if self.settings.velocity_of == "part":
            velocity = _average_per_part(velocity)
        return _extrapolate_pose(batch, velocity, self.window.predicted)


class RtoMean(Forecaster):
    """Translates each part linearly to its mean position in the observed window."""

    settings_class = BaselineSettings

    def forecast(self, batch: Batch) -> np.ndarray:
        displacement = _average_per_part(_compute_offset_to_mean(batch))
        return _extrapolate_pose(batch, displacement / self.window.predicted, self.window.predicted)


class RtoMeanL(Forecaster):
    """Moves each landmark linearly to its mean position in the observed window."""

    settings_class = BaselineSettings

    def forecast(self, batch: Batch) -> np.ndarray:
        velocity = _compute_offset_to_mean(batch) / self.window.predicted
        return _extrapolate_pose(batch, velocity, self.window.predicted)


def _extrapolate_pose(batch: Batch, velocity: np.ndarray, frame_count: int) -> np.ndarray:
    frame_numbers = np.arange(1, frame_count + 1, dtype=np.float32)[:, None, None]
    return batch.last_pose + frame_numbers * np.nan_to_num(velocity)


def _compute_offset_to_mean(batch: Batch) -> np.ndarray:
    return _compute_nanmean(batch.observed[..., :2] - batch.last_pose, axis=1)


def _average_per_part(vectors: np.ndarray) -> np.ndarray:
    """Replace each landmark's vector in (B, 1, 78, 2) by the mean over its part."""
    means = np.empty_like(vectors)
    for points in POSE_PARTS.values():
        means[:, :, points] = _compute_nanmean(vectors[:, :, points], axis=2)
    return means


def _compute_nanmean(values: np.ndarray, axis: int) -> np.ndarray:
    """Return `np.nanmean` with `keepdims`, without its warning for an all-NaN slice."""
    counts = (~np.isnan(values)).sum(axis, keepdims=True, dtype=np.float32)
    return np.nansum(values, axis, keepdims=True) / np.where(counts, counts, np.nan)
