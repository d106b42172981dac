import numpy as np
import pytest
from support import make_hand, make_still_track, save_track_file, set_part

from dyadcast import DyadcastError
from dyadcast.clean.labels import apply_labels
from dyadcast.corpus import TrackKey
from dyadcast.io.tables.labels import read_labels
from dyadcast.report.quality import compute_label_rows
from dyadcast.track import Origin, Quality, is_present

KEY = TrackKey("1", "talk", "a")
HEADER = "part,label,start_frame,end_frame\n"


@pytest.fixture
def apply_label_table(tmp_path):
    def apply_table(text, track=None):
        track = track or make_still_track(100)
        (tmp_path / "labels.csv").write_text(text)
        apply_labels(track, read_labels(tmp_path / "labels.csv", [KEY])[KEY])
        return track

    return apply_table


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "left_hand,mild,25,49",
        "part,label,start,end\nleft_hand,mild,1,2",
        "\ufeffReview\n\nStart;End;Part;Label;Notes\n0:01,0;2,0; Left Hand ;MILD;blur\n;;;;",
        "Part\tLabel\tStart frame\tEnd frame\tparticipant\nleft-hand\tMild\t25\t49\ta",
    ],
)
def test_only_labelled_rows_get_a_quality(apply_label_table, text):
    track = apply_label_table(text)
    assert track["left_hand_quality"].tolist() == [0] * 25 + [Quality.MILD] * 25 + [0] * 50
    assert not track["right_hand_quality"].any()
    assert not track["face_quality"].any()


def test_switch_is_applied_before_other_labels(apply_label_table):
    original = make_still_track(100)
    track = apply_label_table(HEADER + "hands,switched,10,19\nleft_hand,not visible,15,16")
    for column in ("left_hand", "left_hand_live"):
        np.testing.assert_array_equal(track[column][10:15], original.right_hand[10:15])
        assert np.flatnonzero(~is_present(track[column])).tolist() == [15, 16]
    np.testing.assert_array_equal(track.right_hand[[9, 10, 19, 20], 0, 0], [480, 800, 800, 480])
    assert track["right_hand_origin"][10] == Origin.SWAPPED
    assert not track["left_hand_visible"][15]


def test_interpolation_changes_only_the_final_landmarks(apply_label_table):
    track = make_still_track(100)
    set_part(track, "left_hand", 11, make_hand(5, 5))
    set_part(track, "left_hand", 12, None)
    set_part(track, "left_hand", slice(14, None), make_hand(840, 500))
    apply_label_table(HEADER + "left_hand,severe,11,11\nleft_hand,interpolate,11,13", track)
    assert track.left_hand[10:15, 0, 0] == pytest.approx([800, 810, 820, 830, 840])
    assert (track["left_hand_origin"][11:14] == Origin.INTERPOLATED).all()
    assert track["left_hand_quality"][10:15].tolist() == [0, 1, 1, 1, 0]
    np.testing.assert_array_equal(track["left_hand_live"][11:14, 0, 0], [5, np.nan, 800])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("face,fine,0,5", "row 2: unknown label 'fine'. Choose from correct, mild"),
        ("foot,mild,0,5", "row 2: unknown part 'foot'"),
        ("face,switched,0,5", "row 2: only hands can be switched"),
        ("face,mild,9,5", "row 2: invalid label range: start_frame=9, end_frame=5"),
        ("face,mild,1.5,5", "row 2: .*Expected integers"),
        ("face,mild,5,", "row 2: give either start and end"),
        ("face,mild,0,5\nbody,mild,90,100", "row 3: lies beyond the recording's end, at frame 99"),
        (
            "all,correct,0,50\nbody,severe,50,60",
            "rows 2 and 3: the body cannot be both .* frame 50",
        ),
        ("hands,not_visible,5,9\nleft,interpolate,8,9", "rows 2 and 3: the left_hand cannot be"),
        ("left,interpolate,0,9", "row 2: interpolating needs"),
        ("left,interpolate,5,9\nleft,severe,10,10", "row 2: interpolating needs .* 4 and 10"),
    ],
)
def test_invalid_label_is_reported_with_its_row_number(apply_label_table, rows, message):
    with pytest.raises(DyadcastError, match=rf"labels\.csv: {message}"):
        apply_label_table(HEADER + rows)


def test_shared_table_must_identify_the_participant_of_each_row(tmp_path):
    keys, path = [KEY, TrackKey("1", "talk", "b")], tmp_path / "labels.csv"
    path.write_text("participant," + HEADER + "b,face,mild,0,5")
    assert [len(labels.items) for labels in read_labels(path, keys).values()] == [0, 1]
    path.write_text("participant," + HEADER + ",face,mild,0,5\nc,face,mild,0,5")
    with pytest.raises(DyadcastError, match=r"row 2: matches both .*\n.*row 3: .* no sheet row"):
        read_labels(path, keys)


def test_label_counts_give_the_percentages_of_table_one(apply_label_table, tmp_path):
    rows = "all,correct,0,59\nleft,mild,60,66\nleft,severe,67,69\nhands,switched,0,1\n"
    track = apply_label_table(HEADER + rows + "left,not_visible,80,84\nleft,interpolate,90,93")
    table = {
        row["part"]: row
        for row in compute_label_rows([save_track_file(tmp_path, "1/t/a", track, "val")], [])
    }
    percentages = {"correct": 64, "mild": 7, "severe": 3, "unlabelled": 26}
    corrections = {"switched": 2, "fixed_visibility": 5, "interpolated": 4}
    assert (
        table["left_hand"]
        == {"split": "val", "part": "left_hand", "frames": 100} | percentages | corrections
    )
    assert (table["face"]["correct"], table["face"]["switched"]) == (60, "")
