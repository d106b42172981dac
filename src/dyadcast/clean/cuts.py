"""Detection of a video's cuts from the landmarks alone. No later row is read."""

import numpy as np

from dyadcast.geometry.boxes import compute_distance
from dyadcast.skeleton import EYE_CORNERS, Body, get_image_scale
from dyadcast.track import Track

_MIN_STEP = 20.0  # pixels at 720p, between consecutive rows
_MIN_STEP_RATIO = 4.0  # of that step to the previous one


def find_cuts(track: Track, suffix: str = "") -> np.ndarray:
    """Return a mask of the rows in which both shoulders, or all eye corners, jump.

    `suffix` is "_live" for the live landmarks.
    """
    scale = get_image_scale(track.size)
    shoulders = track["body" + suffix][:, [Body.LEFT_SHOULDER, Body.RIGHT_SHOULDER]]
    eye_corners = track["face" + suffix][:, EYE_CORNERS]
    return _find_discontinuities(shoulders, scale) | _find_discontinuities(eye_corners, scale)


def _find_discontinuities(points: np.ndarray, scale: float) -> np.ndarray:
    """Return a mask of the rows in which all `points` (T, N, 3) jump. NaN points are ignored."""
    steps = np.full(len(points), np.nan)
    steps[1:] = np.fmin.reduce(compute_distance(points[1:], points[:-1]), axis=1) / scale
    is_cut = steps > _MIN_STEP
    is_cut[1:] &= steps[1:] > _MIN_STEP_RATIO * steps[:-1]
    return is_cut
