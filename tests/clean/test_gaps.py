from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support import make_hand, make_still_track, set_part

from dyadcast.clean.gaps import Gap, GapFiller, GapWorker, bridge_gap, find_gaps
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.clean.trackers import FlowTracker, KalmanTracker
from dyadcast.config import RepairSettings
from dyadcast.geometry.boxes import get_bounding_box, get_box_centre
from dyadcast.runtime.workers import WorkerPool
from dyadcast.skeleton import HANDS, Body
from dyadcast.track import Origin, is_present

TIMES = np.arange(30) / 25


def test_find_gaps_returns_only_short_interior_gaps():
    is_detected = np.array([0, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0], bool)
    assert find_gaps(is_detected, TIMES, max_seconds=0.12) == [Gap(1, 4), Gap(5, 9)]
    assert find_gaps(is_detected, TIMES, max_seconds=0.08) == [Gap(1, 4)]


class ScriptedTracker:
    """Moves a box by a given step per frame, one for each direction."""

    def __init__(self, forward, backward):
        self.steps = [forward, backward]

    def track(self, detected, times, images):
        return detected[-1] + np.outer(np.arange(1, len(images)) * self.steps.pop(0), [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("forward", "backward", "left_edges"),
    [
        (60, -40, [65, 120, 165]),  # 60, 120, 180 and 80, 120, 160, weighted by 1/4, 1/2, 3/4
        (60, 0, [60, 120, 180]),
        (0, -40, [80, 120, 160]),
        (0, 0, None),
        (65, -35, None),  # both end 60 px off: an IoU of exactly 0.25
        (np.nan, np.nan, None),
    ],
)
def test_bridge_gap_blends_the_directions_that_reach_the_other_end(forward, backward, left_edges):
    boxes = np.full((5, 4), np.nan)
    boxes[[0, 4]] = (0, 0, 100, 100), (200, 0, 300, 100)
    bridged = bridge_gap(
        Gap(0, 4), boxes, TIMES[:5], [None] * 5, ScriptedTracker(forward, backward), 0.25
    )
    if left_edges is None:
        assert bridged is None
    else:
        assert bridged[:, 0] == pytest.approx(left_edges)


def render_frames(track):
    """Return frames with a textured patch under the left hand, on a textured background."""
    rng = np.random.default_rng(1)
    background, patch = (
        cv2.resize(rng.integers(0, 255, (h // 8, w // 8, 3), np.uint8), (w, h))
        for w, h in ((1280, 720), (80, 120))
    )
    images = []
    for x, y in get_box_centre(track["left_hand_box"]).astype(int):
        images.append(background.copy())
        images[-1][y - 60 : y + 60, x - 40 : x + 40] = patch
    return images


def make_moving_hand_track(rows=30):
    track = make_still_track(rows)
    for row in range(rows):
        set_part(track, "left_hand", row, make_hand(800 + 6 * row, 500 - 3 * row))
    track.body[:, Body.LEFT_WRIST] = track["body_live"][:, Body.LEFT_WRIST] = track.left_hand[:, 0]
    return track


@pytest.mark.parametrize("tracker", [FlowTracker(), KalmanTracker()])
def test_trackers_track_constant_velocity(tracker):
    track = make_moving_hand_track()
    boxes = track["left_hand_box"]
    tracked = tracker.track(boxes[:8], TIMES[:18], render_frames(track)[7:18])
    np.testing.assert_allclose(tracked, boxes[8:18], atol=2)


def create_gap_filler(expected, decoded, finds_hand=True):
    images = render_frames(expected)

    def read_frames(numbers):
        for number in numbers:
            decoded.append(number)
            yield SimpleNamespace(number=number, rgb=images[number])

    def regress_hand(rgb, box, hand, like):
        points = np.pad(
            like + get_box_centre(box) - get_box_centre(get_bounding_box(like)), ((0, 0), (0, 1))
        )
        return {"points": points, "confidence": 0.7} if finds_hand else None

    models = dict.fromkeys(HANDS, SimpleNamespace(regress=regress_hand))
    return GapFiller(read_frames, WorkerPool(lambda: GapWorker(FlowTracker(), models)))


def test_gap_is_filled_in_final_but_not_in_live_landmarks():
    expected, track, decoded = make_moving_hand_track(), make_moving_hand_track(), []
    set_part(track, "left_hand", slice(10, 16), None)
    repair_track_inplace(track, RepairSettings(), create_gap_filler(expected, decoded))
    np.testing.assert_allclose(track.left_hand, expected.left_hand, atol=1.5)
    assert (track["left_hand_origin"][10:16] == Origin.TRACKED).all()
    assert not is_present(track["left_hand_live"])[10:16].any()
    assert decoded == list(range(9, 17))


@pytest.mark.parametrize("cut_row", [10, 13, 16])
def test_gap_with_a_cut_is_not_filled(cut_row):
    track = make_moving_hand_track()
    set_part(track, "left_hand", slice(10, 16), None)
    track.valid[cut_row] = False
    repair_track_inplace(track, RepairSettings(), create_gap_filler(make_moving_hand_track(), []))
    assert not is_present(track.left_hand)[10:16].any()


def test_gap_is_not_filled_if_the_regressor_finds_no_hand():
    track = make_moving_hand_track()
    set_part(track, "left_hand", slice(10, 16), None)
    repair_track_inplace(
        track, RepairSettings(), create_gap_filler(make_moving_hand_track(), [], finds_hand=False)
    )
    assert is_present(track.left_hand).sum() == 24


def test_second_pass_fills_hands_removed_by_the_wrist_rules():
    expected, track, decoded = make_moving_hand_track(), make_moving_hand_track(), []
    track.left_hand[12:14, 0, 0] += 45  # the wrist moves onto another person's
    track["other_wrists"][12:14, 0] = track.left_hand[12:14, 0, :2]
    repair_track_inplace(track, RepairSettings(), create_gap_filler(expected, decoded))
    np.testing.assert_allclose(track.left_hand, expected.left_hand, atol=1.5)
    assert decoded == [11, 12, 13, 14]


def test_track_without_gaps_decodes_no_frames():
    decoded = []
    repair_track_inplace(
        make_moving_hand_track(),
        RepairSettings(),
        create_gap_filler(make_moving_hand_track(), decoded),
    )
    assert decoded == []


def test_gap_is_not_filled_with_the_other_hand():
    expected, track = make_moving_hand_track(), make_moving_hand_track()
    set_part(track, "left_hand", slice(10, 12), None)
    set_part(track, "right_hand", slice(None), expected.left_hand)
    repair_track_inplace(track, RepairSettings(), create_gap_filler(expected, []))
    assert not is_present(track.left_hand)[10:12].any()


def test_hand_gap_is_filled_where_the_body_wrist_is_nan():
    expected, track = make_moving_hand_track(), make_moving_hand_track()
    track.body[:, Body.LEFT_WRIST] = np.nan
    set_part(track, "left_hand", slice(10, 16), None)
    repair_track_inplace(track, RepairSettings(), create_gap_filler(expected, []))
    np.testing.assert_allclose(track.left_hand, expected.left_hand, atol=1.5)


def test_body_gap_is_filled_between_bodies_with_nan_joints():
    track = make_still_track()
    track.body[:, Body.LEFT_WRIST] = np.nan
    expected = track.body.copy()
    set_part(track, "body", slice(10, 12), None)
    frame = np.zeros((720, 1280, 3), np.uint8)

    def read_frames(numbers):
        return (SimpleNamespace(number=number, rgb=frame) for number in numbers)

    def regress_body(rgb, box, part, like):
        return {"points": np.pad(like, ((0, 0), (0, 1))), "confidence": 0.7}

    models = {"body": SimpleNamespace(regress=regress_body)}
    gap_filler = GapFiller(read_frames, WorkerPool(lambda: GapWorker(KalmanTracker(), models)))
    repair_track_inplace(track, RepairSettings(), gap_filler)
    np.testing.assert_allclose(track.body[..., :2], expected[..., :2], atol=0.01)
