"""Cutting and resampling windows, and the conditions for a usable window."""

import numpy as np
import pytest
from support import make_moving_track, make_still_track, set_part

from dyadcast.config import SegmentSettings
from dyadcast.segments.sampling import Candidates
from dyadcast.segments.windows import Poses, resample_poses
from dyadcast.skeleton import reduce_to_pose


def create_walking_track(seconds, rate):
    """Return a track that moves right at 10 px per second."""
    times = np.arange(round(seconds * rate)) / rate
    return make_moving_track(np.column_stack([10 * times, 0 * times]), rate)


def test_pose_points_follow_the_challenge_order():
    first_indices = {"face": 0, "body": 100, "left_hand": 200, "right_hand": 300}
    track = make_still_track(1)
    parts = {
        p: np.arange(track[p].shape[1])[None, :, None] + first_indices[p] for p in first_indices
    }
    pose = reduce_to_pose(parts)[0, :, 0].tolist()
    assert pose[:16] == [*range(17, 27), 36, 39, 39, 42, 45, 45]
    assert pose[16:28] == [48, 54.5, 55.5, 56.5, 57.5, 58.5, 54, 59.5, 60.5, 61.5, 62.5, 59.5]
    assert pose[28:38] == [109, 112, 113, 114, 116, 117, 118, 119, 120, 121]
    assert pose[38:] == [*range(201, 221), *range(301, 321)]


@pytest.mark.parametrize("rate", [25, 30000 / 1001, 60, 12.5])
def test_windows_are_resampled_to_25_fps(rate):
    poses, row = Poses.from_track(create_walking_track(10, rate)), np.array([round(5 * rate)])
    window = np.hstack([poses.cut_observed_windows(row)[..., :2], poses.cut_future_windows(row)])[
        0, :, 30, 0
    ]
    assert window - poses.live[row, 30, 0] == pytest.approx(0.4 * np.arange(-99, 51), abs=1e-3)


def test_resampling_does_not_grow_gaps_or_interpolate_long_intervals():
    times = np.array([0, 0.1, 0.2, 0.3, 5])
    values = np.array([0, 10, np.nan, 30, 50])[:, None, None]
    timestamps = np.array([-0.1, 0.03, 0.14, 0.16, 0.26, 2, 5, 5.1])
    expected = [np.nan, 3, 10, np.nan, 30, np.nan, 50, np.nan]
    np.testing.assert_allclose(
        resample_poses(times, values, timestamps).ravel(), expected, atol=1e-5
    )


def find_usable_rows(track):
    poses = Poses.from_track(track)
    return np.flatnonzero(poses.has_complete_window() & poses.has_no_appearing_hand()).tolist()


def test_window_needs_150_valid_frames():
    assert find_usable_rows(make_still_track(149)) == []
    assert find_usable_rows(make_still_track(152)) == [99, 100, 101]
    track = make_still_track(302)
    track.valid[150] = False
    assert find_usable_rows(track) == [99, 250, 251]


def test_drops_window_with_an_appearing_hand():
    track = make_still_track(200)
    set_part(track, "left_hand", slice(0, 160), None)
    assert find_usable_rows(track) == list(range(99, 110))


def test_masks_a_hand_that_is_not_visible():
    track = make_still_track(2)
    track["left_hand_visible"][1] = False
    poses = Poses.from_track(track)
    assert np.isnan(poses.live[1, 38:58]).all()
    assert np.isnan(poses.final[1, 38:58]).all()
    assert not np.isnan(poses.final[0]).any()


def test_partners_are_aligned_by_time_and_offset():
    first, second = make_still_track(250), make_still_track(600, rate=50)
    second.offset = 1.0
    candidates = Candidates.from_poses(
        [Poses.from_track(first), Poses.from_track(second)], SegmentSettings()
    )
    # The second track starts at 1 s, and the first ends at 9.96 s.
    assert candidates.timestamps[candidates.end_indices[[0, -1]]] == pytest.approx([4.96, 7.96])
    assert [candidates.rows[person][candidates.end_indices[0]] for person in (0, 1)] == [124, 198]


def test_candidates_ignore_a_partner_without_windows():
    absent_track = make_still_track(200)
    for part in ("face", "body", "left_hand", "right_hand"):
        set_part(absent_track, part, slice(None), None)
    candidates = Candidates.from_poses(
        [Poses.from_track(absent_track), Poses.from_track(make_still_track(200))], SegmentSettings()
    )
    assert (list(candidates.rows), len(candidates.end_indices)) == ([1], 51)
