"""Exchanged left and right sides: in a mirrored video, and in rows that an extractor has flipped.

A flip reverses the shoulders' order in the frame within one row, while a real turn passes
through profile. That locates a flip's boundaries. Which side of a boundary is wrong follows
from the person's predominant orientation.
"""

from itertools import pairwise

import numpy as np

from dyadcast.geometry.boxes import compute_distance
from dyadcast.skeleton import ARM_JOINTS, BODY_MIRROR, FACE_MIRROR, Body
from dyadcast.track import CleaningStep, Track

_MAX_GAP_SECONDS = 0.5  # a longer gap can hide a real turn
_MAX_LIVE_SECONDS = 2.0  # limits the error if a boundary ended a flip rather than began one
_MIN_REAR_VIEW_FRACTION = 0.75  # of the rows, for a recording to count as a rear view
_MIRRORED_ARM_JOINTS = [BODY_MIRROR[joint] for joint in ARM_JOINTS]


def compute_frontal_excess(body: np.ndarray) -> int:
    """Return the number of frontal rows of `body` (T, 24, 3), minus that of rear views."""
    _, is_frontal = _get_orientations(body)
    return int(np.where(is_frontal, 1, -1).sum())


def find_live_flips(body: np.ndarray, times: np.ndarray, frontal_excess: int = 0) -> np.ndarray:
    """Return a mask of the flipped rows of `body` (T, 24, 3). No later row is read.

    They follow an abrupt change to a rear view, while most rows so far are frontal.
    `frontal_excess` is `compute_frontal_excess` of any rows that precede `body`.
    """
    rows, is_frontal = _get_orientations(body)
    is_mostly_frontal = frontal_excess + np.cumsum(np.where(is_frontal, 1, -1)) >= 0
    is_flipped = np.zeros(len(body), bool)
    for start, stop in _split_runs(is_frontal, times[rows]):
        if is_frontal[start] or not _is_abrupt(body, times, rows, start):
            continue
        run = rows[start:stop]
        is_recent = times[run] - times[run[0]] < _MAX_LIVE_SECONDS - 1e-6
        is_flipped[run] = is_recent & is_mostly_frontal[start:stop]
    return is_flipped


def find_flips(body: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a mask of the flipped rows of `body` (T, 24, 3), decided from the whole recording.

    They form a run in the less common orientation, with an abrupt boundary and no gradual one.
    Frontal rows need more evidence: two abrupt boundaries, in a recording from the rear.
    """
    rows, is_frontal = _get_orientations(body)
    is_flipped = np.zeros(len(body), bool)
    if not len(rows):
        return is_flipped
    rear_fraction = 1 - is_frontal.mean()
    for start, stop in _split_runs(is_frontal, times[rows]):
        boundaries = [index for index in (start, stop) if _has_predecessor(times, rows, index)]
        if not boundaries or not all(_is_abrupt(body, times, rows, i) for i in boundaries):
            continue
        if is_frontal[start]:
            is_run_flipped = rear_fraction >= _MIN_REAR_VIEW_FRACTION and len(boundaries) == 2
        else:
            is_run_flipped = rear_fraction <= 0.5
        is_flipped[rows[start:stop]] = is_run_flipped
    return is_flipped


def _get_orientations(body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have both shoulders, and whether each faces the camera."""
    offsets = body[:, Body.LEFT_SHOULDER, 0] - body[:, Body.RIGHT_SHOULDER, 0]
    rows = np.flatnonzero(np.isfinite(offsets))
    return rows, offsets[rows] > 0


def _split_runs(is_frontal: np.ndarray, times: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and stop indices of the runs with one orientation and no long gap."""
    if not len(times):
        return []
    is_boundary = np.diff(is_frontal) | (np.diff(times) > _MAX_GAP_SECONDS)
    starts = np.flatnonzero(is_boundary) + 1
    return list(pairwise([0, *starts.tolist(), len(times)]))


def _has_predecessor(times: np.ndarray, rows: np.ndarray, index: int) -> bool:
    """Return whether `rows[index]` exists, and follows `rows[index - 1]` without a long gap."""
    return 0 < index < len(rows) and times[rows[index]] - times[rows[index - 1]] <= _MAX_GAP_SECONDS


def _is_abrupt(body: np.ndarray, times: np.ndarray, rows: np.ndarray, index: int) -> bool:
    """Return whether the arms in `rows[index]` fit the previous row 3 times better if flipped."""
    if not _has_predecessor(times, rows, index):
        return False
    previous, current = body[rows[index - 1]], body[rows[index]]
    direct = compute_distance(current[ARM_JOINTS], previous[ARM_JOINTS])
    mirrored = compute_distance(current[_MIRRORED_ARM_JOINTS], previous[ARM_JOINTS])
    is_known = np.isfinite(direct + mirrored)
    if not is_known.any():
        return False
    residual = mirrored[is_known].mean()
    # In profile the shoulders are too close together to distinguish.
    width = compute_distance(current[Body.LEFT_SHOULDER], current[Body.RIGHT_SHOULDER])
    return bool(3 * residual < min(direct[is_known].mean(), width))


def correct_mirroring_inplace(track: Track) -> None:
    """Exchange every left and right in a track of a mirrored video. Coordinates do not change."""
    if not track.try_record_step(CleaningStep.MIRROR):
        return
    for part, order in {"face": FACE_MIRROR, "body": BODY_MIRROR}.items():
        for points in track[part], track[f"{part}_live"]:
            if points.shape[1] > 1:  # the review preview reduces each part to one point
                points[:] = points[:, order]
    track.swap_hands(slice(None))
    track.swap_live_hands(slice(None))
    track["other_wrists"][:] = track["other_wrists"][:, ::-1]
