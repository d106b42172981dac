"""Masking of the SMPL joints that are not observations, whichever tool estimated them."""

import numpy as np

from dyadcast.skeleton import Body

_HIPS = [Body.LEFT_HIP, Body.RIGHT_HIP]
_SHOULDERS = [Body.LEFT_SHOULDER, Body.RIGHT_SHOULDER]
# The positions of the interpolated joints, from the hips (0) to the shoulders (1).
LOWER_TRUNK_FRACTIONS = {Body.PELVIS: 0.15, Body.LOWER_SPINE: 0.35, Body.MIDDLE_SPINE: 0.6}
_LOWER_TRUNK = list(LOWER_TRUNK_FRACTIONS)


def is_in_frame(points: np.ndarray, frame_size: tuple[int, ...]) -> np.ndarray:
    """Whether each of the `points` (..., 2 or 3) lies in a frame of this width and height."""
    positions = points[..., :2]
    return ((positions >= 0) & (positions < frame_size)).all(axis=-1)


def mask_unobserved_joints(joints: np.ndarray, frame_size: tuple[int, ...]) -> np.ndarray:
    """Return a copy of `joints` (..., 24, 2 or 3) with NaN for each joint outside the frame.

    The lower trunk is interpolated from the hips, so it is NaN if either hip is. The chest is the
    root of the body in forecasts, so it is kept whenever a shoulder is in the frame.
    """
    is_observed = is_in_frame(joints, frame_size)
    is_observed[..., _LOWER_TRUNK] &= is_observed[..., _HIPS].all(axis=-1, keepdims=True)
    is_observed[..., Body.CHEST] = is_observed[..., _SHOULDERS].any(axis=-1)
    return np.where(is_observed[..., None], joints, np.nan)
