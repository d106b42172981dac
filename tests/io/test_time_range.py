from pathlib import Path

import numpy as np
import pytest

from dyadcast import DyadcastError
from dyadcast.io.time_range import find_rows_in_range, select_rows

TIMES = np.array([-0.1, 0, 0.1, 0.2 - 1e-9, 0.3 - 1e-9, 0.4])


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(None, None, slice(0, 6)), (0, 0.1, slice(1, 2)), (0.2, 0.3, slice(3, 4))],
)
def test_range_is_half_open_and_tolerates_rounding(start, end, expected):
    assert find_rows_in_range(TIMES, start, end) == expected


def test_sheet_start_of_zero_keeps_negative_times():
    assert select_rows(Path("a.csv"), TIMES, 0, None) == slice(0, 6)


def test_rejects_sheet_range_without_frames():
    with pytest.raises(DyadcastError, match=r"a\.csv: has no frame between start \(5\)"):
        select_rows(Path("a.csv"), TIMES, 5, None)
