from copy import deepcopy

import numpy as np
import pytest
from support import make_still_track, set_part

from dyadcast.clean.repair import repair_track_inplace
from dyadcast.clean.sides import find_flips, find_live_flips
from dyadcast.config import KeypointSettings, RepairSettings
from dyadcast.corpus import Source
from dyadcast.io.keypoints import coco
from dyadcast.skeleton import BODY_MIRROR, HANDS, Body
from dyadcast.track import Origin


@pytest.fixture
def read_real_track(shared_data):
    source = Source((shared_data / "balance/108_208/trial19_208.npz",), None, (1920, 1080))
    return lambda: coco.read_track(source, KeypointSettings())


@pytest.mark.parametrize("with_body", [False, True])
def test_flips_in_real_keypoints_are_corrected_and_marked(read_real_track, with_body):
    expected, track = read_real_track(), read_real_track()
    separation = np.abs(expected.left_hand[:, 0, 0] - expected.right_hand[:, 0, 0])
    first = int(np.nanargmax(np.convolve(separation, np.ones(9), "valid"))) + 2
    rows = slice(first, first + 5)
    for hand, other in zip(HANDS, reversed(HANDS), strict=True):
        set_part(track, hand, rows, expected[other][rows])
    if with_body:
        set_part(track, "body", rows, expected.body[rows][:, BODY_MIRROR])
    repair_track_inplace(expected, RepairSettings())
    repair_track_inplace(track, RepairSettings())
    for column in ("body", "body_live", "left_hand", "right_hand_live"):
        np.testing.assert_array_equal(track[column], expected[column])
    assert (track["left_hand_origin"][rows] == Origin.SWAPPED).all()


def test_real_motion_is_not_a_flip(read_real_track):
    assert not find_flips(read_real_track().body, read_real_track().time).any()
    assert not find_live_flips(read_real_track().body, read_real_track().time).any()


def create_frontal_track(row_count=200):
    track = make_still_track(row_count)
    body = track.body[0].copy()
    body[Body.LEFT_SHOULDER : Body.RIGHT_ELBOW + 1, :2] = (
        (740, 300),
        (540, 300),
        (780, 420),
        (500, 420),
    )
    set_part(track, "body", slice(None), body)
    return track


def exchange_sides(track, rows, with_hands=True):
    exchanged = deepcopy(track)
    set_part(exchanged, "body", rows, track.body[rows][:, BODY_MIRROR])
    if with_hands:
        exchanged.swap_hands(rows)
        exchanged.swap_live_hands(rows)
    return exchanged


def find_wrong_rows(track, expected, suffix=""):
    is_equal = np.ones(len(track), bool)
    for part in ("body", *HANDS):
        column = part + suffix
        is_equal &= np.isclose(track[column], expected[column], equal_nan=True).all(axis=(1, 2))
    return np.flatnonzero(~is_equal).tolist()


@pytest.mark.parametrize(
    ("start", "stop", "wrong_final", "wrong_live"),
    [
        (50, 100, [], []),
        (60, 63, [], []),
        (170, 200, [], []),
        (0, 30, [], range(30)),
        (10, 40, [], range(20, 40)),
        (100, 190, [], range(150, 190)),
        (20, 160, range(20, 160), range(40, 160)),
        (0, 180, range(180), range(180)),
    ],
)
def test_flip_correction_never_changes_a_correct_row(start, stop, wrong_final, wrong_live):
    expected = create_frontal_track()
    track = exchange_sides(expected, slice(start, stop))
    repair_track_inplace(track, RepairSettings())
    assert find_wrong_rows(track, expected) == list(wrong_final)
    assert find_wrong_rows(track, expected, "_live") == list(wrong_live)


def test_flip_in_a_rear_view_is_corrected_in_the_final_landmarks():
    expected = exchange_sides(create_frontal_track(), slice(None))
    track = exchange_sides(expected, slice(50, 60))
    repair_track_inplace(track, RepairSettings())
    assert find_wrong_rows(track, expected) == []
    assert find_wrong_rows(track, expected, "_live") == list(range(50, 60))


def test_gradual_turn_is_not_a_flip():
    track = create_frontal_track()
    angles = np.interp(np.arange(200), [100, 112, 140, 152], [0, np.pi, np.pi, 0])
    body = track.body
    body[..., 0] = 640 + (body[..., 0] - 640) * np.cos(angles)[:, None]
    assert not find_flips(body, track.time).any()
    assert not find_live_flips(body, track.time).any()


@pytest.mark.parametrize("with_hands", [False, True])
@pytest.mark.parametrize("nan_joints", [[], [Body.LEFT_WRIST], list(range(Body.LEFT_ELBOW, 24))])
def test_hands_are_on_the_correct_side_whichever_joints_are_nan(nan_joints, with_hands):
    expected = create_frontal_track()
    for body in expected.body, expected["body_live"]:
        body[:, nan_joints] = np.nan
    track = exchange_sides(expected, slice(60, 70), with_hands)
    repair_track_inplace(track, RepairSettings())
    assert find_wrong_rows(track, expected) == find_wrong_rows(track, expected, "_live") == []
    assert (track["left_hand_origin"] == Origin.SWAPPED).sum() == 10 * with_hands


@pytest.mark.parametrize("row_count", [51, 70, 101])
def test_live_flips_do_not_depend_on_later_rows(row_count):
    track = exchange_sides(create_frontal_track(), slice(50, 100))
    truncated = find_live_flips(track.body[:row_count], track.time[:row_count])
    np.testing.assert_array_equal(truncated, find_live_flips(track.body, track.time)[:row_count])
