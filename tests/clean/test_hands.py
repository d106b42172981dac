"""Each rule of Appendix A, on a case that triggers it and on one that does not."""

from copy import deepcopy

import numpy as np
import pytest
from support import (
    WRIST_POSITIONS,
    assert_same_tracks,
    make_hand,
    make_moving_track,
    make_still_track,
    set_part,
)

from dyadcast.clean import hands
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.clean.sides import correct_mirroring_inplace
from dyadcast.config import RepairSettings
from dyadcast.geometry.boxes import compute_iou, is_same_hand
from dyadcast.skeleton import BODY_PALM, BODY_WRIST, HANDS, Body
from dyadcast.track import Origin, is_present


def list_missing_rows(points):
    return np.flatnonzero(~is_present(points)).tolist()


def test_iou_of_known_boxes():
    assert compute_iou(np.array([0, 0, 10, 10]), np.array([5, 0, 15, 10])) == pytest.approx(1 / 3)
    assert compute_iou(np.array([0, 0, 10, 10]), np.array([20, 20, 30, 30])) == 0


@pytest.mark.parametrize(("shift", "is_jump"), [(82, True), (81, False)])
def test_jump_is_an_iou_below_the_threshold(shift, is_jump):
    # 18/182 is 0.099, and 19/181 is 0.105.
    boxes = np.array([[0, 0, 100, 100], [shift, 0, shift + 100, 100.0]])
    assert hands.find_jumps(boxes, 0.1).tolist() == [False, is_jump]


def test_box_after_a_gap_is_not_a_jump():
    boxes = np.array([[0, 0, 10, 10], [np.nan] * 4, [90, 90, 100, 100]])
    assert not hands.find_jumps(boxes, 0.1).any()


def test_repair_removes_only_the_jump():
    track = make_still_track()
    set_part(track, "left_hand", 5, make_hand(1000, 200))
    repair_track_inplace(track, RepairSettings())
    assert list_missing_rows(track.left_hand) == list_missing_rows(track["left_hand_live"]) == [5]
    assert not track["left_hand_visible"][5]
    assert track["left_hand_origin"][5] == Origin.MISSING
    assert list_missing_rows(track.right_hand) == []


def test_repair_does_not_change_a_clean_track():
    track = make_still_track()
    repair_track_inplace(track, RepairSettings())
    assert_same_tracks(track, make_still_track())


def make_opposed_hands_track():
    """The left hand points up and the right one down, close together."""
    track = make_still_track()
    for hand, x, direction in (("left_hand", 650, -1), ("right_hand", 630, 1)):
        set_part(track, hand, slice(None), make_hand(x, 500, direction))
        for body in track.body, track["body_live"]:
            body[:, [BODY_WRIST[hand], BODY_PALM[hand]], :2] = (x, 500), (x, 500 + 30 * direction)
    return track


def test_hands_that_both_oppose_the_body_are_swapped():
    expected, track = make_opposed_hands_track(), make_opposed_hands_track()
    set_part(track, "left_hand", slice(None), expected.right_hand)
    set_part(track, "right_hand", slice(None), expected.left_hand)
    repair_track_inplace(track, RepairSettings())
    for column in ("left_hand", "right_hand", "left_hand_live", "right_hand_box"):
        np.testing.assert_array_equal(track[column], expected[column])
    assert (track["left_hand_origin"] == Origin.SWAPPED).all()


def test_hands_on_the_correct_wrists_are_kept_despite_wrong_palms():
    expected, track = make_still_track(), make_still_track()
    for body in track.body, track["body_live"]:
        body[:, list(BODY_PALM.values()), 1] += 60
    repair_track_inplace(track, RepairSettings())
    for column in ("left_hand", "right_hand", "left_hand_live", "right_hand_live"):
        np.testing.assert_array_equal(track[column], expected[column])


def test_one_opposed_hand_is_not_a_swap():
    track = make_opposed_hands_track()
    assert not hands.find_swaps(track.body, track.right_hand, track.right_hand).any()


@pytest.mark.parametrize("size", [(1280, 720), (3840, 2160), (720, 1280)])
@pytest.mark.parametrize(("margin", "is_removed"), [(22, True), (18, False)])
def test_other_body_margin_scales_with_frame_size(size, margin, is_removed):
    track, scale = make_still_track(size=size), min(size) / 720
    x, y = WRIST_POSITIONS["left_hand"]
    set_part(track, "left_hand", slice(None), make_hand(x + 50, y) * scale)
    track["other_wrists"][:, 0] = np.multiply((x + 100 - margin, y), scale)
    repair_track_inplace(track, RepairSettings())
    assert list_missing_rows(track.left_hand) == list_missing_rows(track["left_hand_live"])
    assert bool(list_missing_rows(track.left_hand)) == is_removed


@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080)])
@pytest.mark.parametrize(("margin", "is_removed"), [(62, True), (58, False)])
def test_other_side_margin_scales_with_frame_size(size, margin, is_removed):
    track = make_still_track(size=size)
    set_part(track, "left_hand", slice(None), make_hand(640 - margin / 2, 500) * min(size) / 720)
    repair_track_inplace(track, RepairSettings())
    assert (
        bool(list_missing_rows(track.left_hand))
        == bool(list_missing_rows(track["left_hand_live"]))
        == is_removed
    )


def test_repair_is_applied_only_once():
    track = make_still_track()
    repair_track_inplace(track, RepairSettings())
    set_part(track, "left_hand", 5, make_hand(1000, 200))
    repair_track_inplace(track, RepairSettings())
    assert list_missing_rows(track.left_hand) == []


def test_is_same_hand_threshold_is_a_fifth_of_the_extent():
    assert is_same_hand(make_hand(0, 0), make_hand(15, 0))
    assert not is_same_hand(make_hand(0, 0), make_hand(17, 0))


def test_mirroring_exchanges_sides_and_keeps_coordinates():
    original, track = make_still_track(), make_still_track()
    correct_mirroring_inplace(track)
    correct_mirroring_inplace(track)
    np.testing.assert_array_equal(track.left_hand, original.right_hand)
    np.testing.assert_array_equal(track["right_hand_live"], original.left_hand)
    np.testing.assert_array_equal(
        track.body[:, Body.LEFT_ELBOW], original.body[:, Body.RIGHT_ELBOW]
    )
    np.testing.assert_array_equal(
        track.face[:, [36, 48, 0, 30]], original.face[:, [45, 54, 16, 30]]
    )


def set_joints(track, joints, rows, position):
    for body in track.body, track["body_live"]:
        body[rows, joints, :2] = position


def assert_hands_equal(track, expected):
    for column in (*HANDS, "left_hand_live", "right_hand_live"):
        np.testing.assert_array_equal(track[column], expected[column], err_msg=column)


def assert_repair_keeps_hands(track):
    expected = deepcopy(track)
    repair_track_inplace(track, RepairSettings())
    assert_hands_equal(track, expected)


def test_adjacent_hands_are_not_swapped_by_direction_alone():
    track = make_opposed_hands_track()
    set_joints(track, Body.LEFT_PALM, slice(None), (650, 530))
    set_joints(track, Body.RIGHT_PALM, slice(None), (630, 470))
    assert_repair_keeps_hands(track)


def test_parallel_hands_on_opposite_wrists_are_swapped():
    track = make_still_track()
    track.swap_hands(slice(5, 9))
    track.swap_live_hands(slice(5, 9))
    repair_track_inplace(track, RepairSettings())
    assert_hands_equal(track, make_still_track())


def test_single_hand_on_the_opposite_wrist_is_swapped():
    expected, track = make_still_track(), make_still_track()
    set_part(expected, "left_hand", slice(None), None)
    set_part(track, "left_hand", slice(None), track.right_hand)
    set_part(track, "right_hand", slice(None), None)
    repair_track_inplace(track, RepairSettings())
    assert_hands_equal(track, expected)


@pytest.mark.parametrize(
    "nan_joints",
    [[], [Body.LEFT_WRIST], [Body.RIGHT_WRIST], list(range(Body.LEFT_ELBOW, len(Body)))],
)
def test_fast_hand_is_kept_whichever_joints_are_nan(nan_joints):
    track = make_still_track()
    for row in range(len(track)):  # 100 px per row, across the body and past the other wrist
        x = 400 + 100 * abs(row % 8 - 4)
        set_part(track, "left_hand", row, make_hand(x, 400))
        set_joints(track, Body.LEFT_WRIST, row, (x, 400))
    track["other_wrists"][:] = (900, 400)
    set_joints(track, nan_joints, slice(None), np.nan)
    assert hands.find_jumps(track["left_hand_box"], 0.1)[1:].all()
    assert_repair_keeps_hands(track)


@pytest.mark.parametrize("row_count", [1, 4])
def test_implausible_jump_is_removed_but_not_its_return_with_a_nan_wrist(row_count):
    track = make_still_track()
    set_joints(track, Body.LEFT_WRIST, slice(None), np.nan)
    set_part(track, "left_hand", slice(5, 5 + row_count), make_hand(1000, 200))
    repair_track_inplace(track, RepairSettings())
    assert list_missing_rows(track.left_hand) == list_missing_rows(track["left_hand_live"]) == [5]


def test_hand_with_a_nan_wrist_is_kept_at_a_cut():
    track = make_moving_track(np.repeat([(0, 0), (300, 0)], 10, axis=0))
    set_joints(track, list(BODY_WRIST.values()), slice(None), np.nan)
    assert_repair_keeps_hands(track)


def test_without_keep_fast_hands_every_jump_is_removed():
    track = make_still_track()
    set_part(track, "left_hand", 5, make_hand(1000, 200))
    repair_track_inplace(track, RepairSettings(keep_fast_hands=False))
    assert list_missing_rows(track.left_hand) == [5, 6]
