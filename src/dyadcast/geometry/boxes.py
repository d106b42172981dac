"""Geometry in the image plane. A box is x0, y0, x1, y1, and leading dimensions broadcast."""

from collections.abc import Iterable

import numpy as np


def get_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the boxes (..., 4) around `points` (..., N, 2 or 3), NaN if any point is NaN."""
    positions = points[..., :2]
    return np.concatenate([positions.min(axis=-2), positions.max(axis=-2)], axis=-1)


def get_finite_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the boxes (..., 4) around those of `points` (..., N, 2 or 3) that are not NaN."""
    positions = points[..., :2]
    corners = np.fmin.reduce(positions, axis=-2), np.fmax.reduce(positions, axis=-2)
    return np.concatenate(corners, axis=-1)


def get_box_extent(box: np.ndarray) -> np.ndarray:
    """Return the length (...) of the longer side of `box` (..., 4)."""
    return (box[..., 2:] - box[..., :2]).max(axis=-1)


def get_box_centre(box: np.ndarray) -> np.ndarray:
    """Return the centre (..., 2) of `box` (..., 4)."""
    return (box[..., :2] + box[..., 2:]) / 2


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of boxes (..., 4), NaN where either is missing."""
    low = np.maximum(first[..., :2], second[..., :2])
    high = np.minimum(first[..., 2:], second[..., 2:])
    intersection = np.maximum(high - low, 0).prod(axis=-1)
    area_sum = sum((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (first, second))
    return intersection / np.maximum(area_sum - intersection, 1e-9)


def compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance between points (..., 2 or 3), ignoring depth."""
    return np.hypot(first[..., 0] - second[..., 0], first[..., 1] - second[..., 1])


def is_same_hand(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether hands (..., 21, 3) differ on average by under 1/5 of the larger extent."""
    first_extent = get_box_extent(get_bounding_box(first))
    second_extent = get_box_extent(get_bounding_box(second))
    mean_distance = compute_distance(first, second).mean(axis=-1)
    return mean_distance < np.maximum(first_extent, second_extent) / 5


def find_nearest_wrists(
    neck: np.ndarray, others: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Return the wrists (2, 2) of the person whose neck is nearest to `neck`.

    Args:
        neck: The participant's neck, (2,).
        others: Each other person's neck and wrists. If it is empty, the result is NaN.
    """
    nearest = min(others, key=lambda other: float(compute_distance(other[0], neck)), default=None)
    return np.full((2, 2), np.nan) if nearest is None else nearest[1]
