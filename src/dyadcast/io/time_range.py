"""Selection of the frames in a time range."""

import math
import re
from pathlib import Path

import numpy as np

from dyadcast.errors import DyadcastError

# A timestamp that is at most this far below a bound counts as equal to the bound.
_TOLERANCE_SECONDS = 1e-6

# The name of an OpenPose file. The groups are the video's name and the frame number.
FRAME_FILE_PATTERN = re.compile(r"(?!\.)(?:(.*)_)?(\d+)_keypoints\.json")


def find_rows_in_range(times: np.ndarray, start: float | None, end: float | None) -> slice:
    """Return the rows of the increasing `times` with `start` <= time < `end`.

    All three are in seconds. A bound of None is open.
    """
    first, stop = np.searchsorted(times, _get_bounds(start, end)).tolist()
    return slice(first, stop)


def select_rows(path: Path, times: np.ndarray, start: float | None, end: float | None) -> slice:
    """Return the rows between a sheet's `start` and `end`, where 0 is an open bound too.

    Raises:
        DyadcastError: If the source at `path` has no frame in that range.
    """
    rows = find_rows_in_range(times, start or None, end or None)
    if rows.start >= rows.stop:
        raise DyadcastError(
            f"{path}: has no frame between start ({start}) and end ({end}). "
            f"It ends at {times[-1]:.1f} s."
        )
    return rows


def select_frame_files(
    names: list[str], fps: float, start: float | None, end: float | None
) -> list[str]:
    """Return the names of the OpenPose files whose frames `select_rows` selects."""
    min_time, max_time = _get_bounds(start or None, end or None)
    matches = filter(None, map(FRAME_FILE_PATTERN.fullmatch, names))
    return [match[0] for match in matches if min_time <= int(match[2]) / fps < max_time]


def _get_bounds(start: float | None, end: float | None) -> tuple[float, float]:
    min_time = -math.inf if start is None else start - _TOLERANCE_SECONDS
    max_time = math.inf if end is None else end - _TOLERANCE_SECONDS
    return min_time, max_time
