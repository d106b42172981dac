import numpy as np
import pytest
from support import make_moving_track, make_swaying_track, set_part

from dyadcast.clean.anomalies import find_anomalies, reduce_track
from dyadcast.clean.labels import apply_labels
from dyadcast.config import ExtractSettings
from dyadcast.corpus import Label, Labels
from dyadcast.skeleton import BODY_WRIST, HANDS, POSE_PARTS
from dyadcast.track import Origin


def list_ranges(track):
    anomalies = find_anomalies(reduce_track([track.rows(slice(7)), track.rows(slice(7, None))]))
    return [(anomaly.kind, anomaly.part, anomaly.first, anomaly.last) for anomaly in anomalies]


def add_labels(track, *labels):
    items = [Label(*label, in_frames=True, row_number=row) for row, label in enumerate(labels, 2)]
    apply_labels(track, Labels("labels.csv", tuple(items)))


def test_anomalies_are_sorted_by_score():
    track = make_swaying_track(40)
    set_part(track, "left_hand", slice(100, 200), None)
    set_part(track, "face", slice(300, 330), None)
    set_part(track, "face", slice(400, 405), None)  # a short gap is not an anomaly
    track.right_hand[500:503, :, 1] -= 300
    track.swap_hands(slice(700, 760))
    track["body_origin"][800:810] = Origin.SWAPPED
    assert list_ranges(track) == [
        ("swap", "hands", 700, 759),
        ("jump", "right_hand", 500, 502),
        ("swap", "body", 800, 809),
        ("gap", "face", 300, 329),
        ("gap", "left_hand", 100, 199),
    ]
    track.valid[250:] = False
    assert list_ranges(track) == [("gap", "left_hand", 100, 199)]


@pytest.mark.parametrize("rate", [5, 25, 120])
def test_fast_motion_partial_bodies_and_absent_parts_are_not_anomalies(rate):
    sway = 150 * np.sin(2 * np.pi * np.arange(4 * rate) / rate)
    track = make_moving_track(np.column_stack([sway, 0 * sway]), rate)
    track.body[:, :12, 1] += 1000
    track.body[rate:, :12] = np.nan
    set_part(track, "face", slice(None), None)
    assert list_ranges(track) == []


@pytest.mark.parametrize(
    "ranges", [[(50, 59)], [(0, 999)], [(100, 899)], [(0, 49), (200, 219)], [(950, 999)]]
)
def test_wrong_switch_labels_are_reported_with_their_range(ranges):
    track = make_swaying_track(40)
    add_labels(track, *[(HANDS, "switched", first, last) for first, last in ranges])
    assert list_ranges(track) == [("swap", "hands", first, last) for first, last in ranges]


def test_only_the_wrong_switch_of_adjacent_hands_is_reported():
    track = make_swaying_track(10)
    track.left_hand[:] = track.right_hand + np.float32([15, 0, 0])
    track.body[:, BODY_WRIST["left_hand"]] = track.left_hand[:, 0]
    track.swap_hands(slice(20, 30))
    add_labels(track, (HANDS, "switched", 20, 29), (HANDS, "switched", 100, 119))
    assert list_ranges(track) == [("swap", "hands", 100, 119)]


def test_short_gaps_give_low_coverage_until_labelled():
    track = make_swaying_track(10)
    set_part(track, "face", np.arange(250) % 10 >= 7, None)
    set_part(track, "left_hand", np.arange(250) % 10 >= 4, None)
    set_part(track, "right_hand", np.arange(250) % 10 >= 7, None)
    assert list_ranges(track) == [("coverage", "left_hand", 4, 249), ("coverage", "face", 7, 249)]
    add_labels(track, (("face",), "severe", 0, 99), (("left_hand",), "not_visible", 0, 249))
    assert list_ranges(track) == []


@pytest.mark.parametrize("wrist", [np.nan, 900])
def test_hand_is_not_expected_when_its_wrist_is_out_of_frame(wrist):
    track = make_swaying_track(10)
    set_part(track, "left_hand", slice(None), None)
    assert list_ranges(track) == [("coverage", "left_hand", 0, 249), ("gap", "left_hand", 0, 249)]
    track.body[:, BODY_WRIST["left_hand"], 1] = wrist
    assert list_ranges(track) == []


@pytest.mark.parametrize(("setting", "parts"), [("face", ["face"]), ("hands", HANDS)])
def test_absent_part_is_reported_only_if_its_back_end_ran(setting, parts):
    track = make_swaying_track(10)
    for part in parts:
        set_part(track, part, slice(None), None)
    assert list_ranges(track) == []
    track.provenance["detect"] = {"settings": ExtractSettings(**{setting: "none"}).model_dump()}
    assert list_ranges(track) == []
    track.provenance["detect"] = {"settings": ExtractSettings().model_dump()}
    assert {part for _, part, *_ in list_ranges(track)} == {*parts}


def test_empty_track_has_one_anomaly():
    track = make_swaying_track(10)
    for part in POSE_PARTS:
        set_part(track, part, slice(None), None)
    assert list_ranges(track) == [("coverage", "all", 0, 249)]
