"""Edits, from the page's request to the label table on disk and the resulting final track."""

import base64
from datetime import time
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from releases import get_view_directory, write_sessions, write_with_h5py
from review.studies import write_study
from support import make_moving_track, make_still_track, make_swaying_track, set_part

from dyadcast import DyadcastError, load
from dyadcast.config import KeypointSettings, RepairSettings, SmoothSettings
from dyadcast.io import parquet
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.report.quality import rank_tracks_by_anomalies
from dyadcast.review.catalogue import Catalogue
from dyadcast.review.person import LANDMARK_CHUNK_ROWS, EditRequest
from dyadcast.skeleton import HANDS, PARTS
from dyadcast.stages import finish
from dyadcast.study.study import Study
from dyadcast.track import CleaningStep

LABEL_PATH = Path("labels/1/talk/a.csv")
HEADER = "part,label,start_frame,end_frame\n"


def load_people():
    return Catalogue(Study({"recordings": "sheet.tsv"})).people


def send_edit(person, action, part="all", kind="", first=0, last=0, **extra_fields):
    fields = {"action": action, "part": part, "kind": kind, "first": first, "last": last}
    return person.save_edit(EditRequest(**person.get_versions() | fields | extra_fields))


def create_person_with_table(name, content):
    """Write a study of one person whose label table has `content`, and return that person."""
    Path(name).write_bytes(content)
    write_study({"a": make_still_track(100, rate=30000 / 1001)}, labels=[name])
    return load_people()[0]


def run_finish():
    """Return the final track as the workflow would make it, but without smoothing."""
    entry = read_sheet(Path("sheet.tsv"))[0]
    track = load("results/repaired/1/talk/a.parquet")
    track.try_record_step(CleaningStep.ONE_EURO)
    options = finish.FinishOptions(mirrored=entry.mirrored, labels=entry.labels)
    finish.finish_track(track, Path("final.parquet"), options, SmoothSettings(face_mean=False))
    return load("final.parquet")


@pytest.fixture
def person():
    track = make_still_track(100)
    set_part(track, "left_hand", slice(50, 60), None)
    write_study({"a": track})
    return load_people()[0]


@pytest.mark.parametrize("mirrored", ["no", "yes"])
def test_preview_equals_the_final_track(mirrored, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 100)
    track = make_moving_track(np.random.default_rng(0).normal(0, 9, (300, 2)))
    set_part(track, "left_hand", slice(120, 140), None)
    write_study({"a": track}, mirrored=[mirrored])
    (person,) = load_people()
    send_edit(person, "mark", "hands", "switched", 90, 130)
    send_edit(person, "mark", "hands", "interpolate", 110, 270)  # over a whole chunk
    send_edit(person, "mark", "face", "interpolate", 100, 111)
    send_edit(person, "mark", "right_hand", "not_visible", 5, 9)
    send_edit(person, "mark", "body", "mild", 280, 299)
    send_edit(person, "mark", "gaze", "severe", 10, 19)
    final, state = run_finish(), person.get_label_state()
    served = b"".join(
        person.encode_landmarks(chunk) for chunk in range(300 // LANDMARK_CHUNK_ROWS + 1)
    )
    expected = np.concatenate([final[part][..., :2].reshape(300, -1) for part in PARTS], axis=1)
    np.testing.assert_array_equal(np.frombuffer(served, "<f4").reshape(300, -1), expected)
    assert np.isnan(final.right_hand[5:10]).all()
    assert not np.isnan(final.left_hand).any()
    assert np.flatnonzero(final["gaze_quality"]).tolist() == list(range(10, 20))
    for column in ("origin", "quality"):
        for part, encoded in state[column].items():
            assert list(base64.b64decode(encoded)) == final[f"{part}_{column}"].tolist()


@pytest.mark.parametrize(
    ("mark", "reason"),
    [
        (("gaze", "interpolate", 15, 30), "^gaze cannot be interpolated"),
        (("left_hand", "interpolate", 50, 55), "needs a left_hand .* in frames 49 and 56"),
        (("body", "interpolate", 90, 99), "^interpolating needs a body"),
        (("face", "not_visible", 0, 5), "^only hands can be not_visible"),
        (("face", "=1+1", 0, 5), "Unknown label '=1"),
        (("face", "mild", 90, 100), "first=90, last=100. Expected first <= last < 100"),
    ],
)
def test_rejects_labels_that_a_run_would_reject(person, mark, reason):
    send_edit(person, "mark", "face", "correct", 10, 19)
    with pytest.raises(DyadcastError, match=reason):
        send_edit(person, "mark", *mark)
    assert LABEL_PATH.read_text() == HEADER + "face,correct,10,19\n"
    assert [path.name for path in LABEL_PATH.parent.iterdir()] == ["a.csv"]


def test_a_new_label_replaces_a_contradicting_one_in_one_undo_step(person):
    send_edit(person, "mark", "all", "mild", 10, 19)
    send_edit(person, "mark", "face", "severe", 15, 24)
    final = run_finish()
    assert final["face_quality"][9:26].tolist() == [0] + [2] * 5 + [3] * 10 + [0]
    assert np.flatnonzero(final["body_quality"] == 2).tolist() == list(range(10, 20))
    send_edit(person, "undo")
    assert LABEL_PATH.read_text() == HEADER + "all,mild,10,19\n"
    send_edit(person, "mark", "left_hand", "interpolate", 50, 59)
    send_edit(person, "mark", "left_hand", "not_visible", 50, 59)
    assert LABEL_PATH.read_text() == HEADER + "all,mild,10,19\nleft_hand,not_visible,50,59\n"


def test_repeated_edit_adds_no_undo_step(person):
    assert (
        send_edit(person, "mark", "face", "mild", 1, 9) == "Saved: a · face · mild · frames 1 to 9"
    )
    assert "has this label already" in send_edit(person, "mark", "face", "mild", 2, 9)
    assert "no label to clear" in send_edit(person, "clear", "body", first=1, last=9)
    send_edit(person, "undo")
    assert not LABEL_PATH.exists()


def test_each_recording_has_one_history_for_both_partners():
    write_study({"a": make_still_track(), "b": make_still_track()})
    parquet.save_track(make_still_track(), "results/repaired/2/talk/a.parquet")
    Path("other.mp4").write_text("another video")
    Path("sheet.tsv").write_text(Path("sheet.tsv").read_text() + "\n2\ttalk\ta\tother.mp4")
    first, second, other = load_people()
    send_edit(first, "mark", "face", "mild", 1, 2)
    send_edit(second, "mark", "left_hand", "not_visible", 3, 3)
    send_edit(other, "mark", "body", "mild", 5, 6)
    assert send_edit(first, "undo") == "Undone: b · left hand · not visible · frame 3"
    assert [len(person.get_label_state()["labels"]) for person in (first, second, other)] == [
        1,
        0,
        1,
    ]
    assert send_edit(second, "undo") == "Undone: a · face · mild · frames 1 to 2"
    with pytest.raises(DyadcastError, match="nothing to undo"):
        send_edit(first, "undo")
    assert send_edit(second, "redo") == "Redone: a · face · mild · frames 1 to 2"
    send_edit(first, "remove", tableRow=2)
    with pytest.raises(DyadcastError, match="nothing to redo"):
        send_edit(second, "redo")
    assert send_edit(second, "undo") == "Undone: a · face · mild removed · frames 1 to 2"


@pytest.mark.parametrize("source", ["a.mp4", "a.parquet"])
@pytest.mark.parametrize("mirrored", ["no", "yes"])
def test_queue_equals_the_reported_anomalies(source, mirrored):
    track = make_swaying_track(20)
    set_part(track, "face", np.arange(500) % 4 == 1, None)
    set_part(track, "left_hand", slice(300, 340), None)
    set_part(track, "right_hand", slice(400, 440), None)
    track.body[200:203, :, 1] += 200
    track.swap_hands(slice(50, 60))
    track.try_record_step(CleaningStep.JUMPS)  # so that the import repairs none of them
    track.try_record_step(CleaningStep.SWAPS)
    track.try_record_step(CleaningStep.WRISTS)
    parquet.save_track(track, "a.parquet")
    write_study({"a": track}, source=[source], mirrored=[mirrored])
    final = Path("results/tracks/1/talk/a.parquet")
    hidden, missing = HANDS if mirrored == "no" else HANDS[::-1]

    def list_reported():
        (entry,) = read_sheet(Path("sheet.tsv"))
        options = finish.FinishOptions(mirrored=entry.mirrored, labels=entry.labels)
        finish.finish_repaired_track(Path("a.parquet"), final, options, SmoothSettings())
        (concern,) = rank_tracks_by_anomalies([final])
        return [(item["text"], item["first_frame"], item["last_frame"]) for item in concern.ranges]

    def list_queued(is_resolved=False):
        items = [item for item in person.get_queue() if item["isResolved"] == is_resolved]
        return [(item["text"], item["first"], item["last"]) for item in items]

    reported = list_reported()
    (person,) = load_people()
    assert list_queued() == reported
    assert len(reported) == 5
    send_edit(person, "mark", "hands", "switched", 50, 59)
    send_edit(person, "mark", "hands", "switched", 100, 119)  # a mistake
    send_edit(person, "mark", "body", "interpolate", 200, 202)
    send_edit(person, "mark", hidden, "not_visible", 300, 339)
    expected = [
        ("Face in 75% of frames", 1, 497),
        ("Left and right hands swapped", 100, 119),
        (f"{missing.replace('_', ' ').capitalize()} is missing", 400, 439),
    ]
    assert list_queued() == expected
    assert list_reported() == expected
    assert list_queued() == expected  # also after the run has replaced the final track
    assert [first for _, first, _ in list_queued(is_resolved=True)] == [50, 200, 300]


def test_clearing_keeps_the_other_parts_and_frames(person):
    send_edit(person, "mark", "all", "correct", 0, 99)
    send_edit(person, "clear", "face", first=20, last=29)
    final = run_finish()
    assert final["face_quality"].tolist() == [1] * 20 + [0] * 10 + [1] * 70
    assert all(final[f"{part}_quality"].all() for part in ("body", "left_hand", "right_hand"))


def test_undo_deletes_a_new_file_and_never_overwrites_external_edits(person):
    send_edit(person, "mark", "face", "mild", 1, 2)
    send_edit(person, "undo")
    assert not LABEL_PATH.exists()
    send_edit(person, "redo")
    old_versions = person.get_versions()
    external_content = LABEL_PATH.read_text() + "body,mild,3,4\n"
    LABEL_PATH.write_text(external_content)
    assert external_content == HEADER + "face,mild,1,2\nbody,mild,3,4\n"
    for action in ("mark", "clear"):
        with pytest.raises(DyadcastError, match="was changed elsewhere"):
            send_edit(person, action, "face", "mild", 7, 8, **old_versions)
    with pytest.raises(DyadcastError, match="face · mild · frames 1 to 2” would discard"):
        send_edit(person, "undo")
    assert LABEL_PATH.read_text() == external_content


def test_rejects_an_edit_of_a_replaced_track(person):
    old_versions = person.get_versions()
    parquet.save_track(
        make_still_track(200).rows(slice(100, None)), "results/repaired/1/talk/a.parquet"
    )
    with pytest.raises(DyadcastError, match="replaced this track"):
        send_edit(person, "mark", "face", "mild", 0, 1, **old_versions)
    send_edit(person, "mark", "face", "mild", 0, 1)
    assert LABEL_PATH.read_text() == HEADER + "face,mild,100,101\n"


def test_labels_can_be_removed_from_an_invalid_table():
    person = create_person_with_table(
        "t.csv", (HEADER + "face,mild,0,9\nface,severe,5,9\nbody,mild,0,500").encode()
    )
    assert "rows 2 and 3: the face cannot be both" in person.get_label_state()["error"]
    send_edit(person, "remove", tableRow=3)
    assert "row 3: lies beyond" in person.get_label_state()["error"]
    send_edit(person, "remove", tableRow=3)
    assert not person.get_label_state()["error"]
    assert len(person.get_label_state()["labels"]) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_editing_preserves_csv_encoding_separator_and_notes(encoding):
    head = "Revisió 2\r\n\r\nPart;Start;End;Label;Notes\r\n# checked twice\r\n"
    tail = 'body ; 0:01;0:02;MILD;"=1+1"'
    before = head + 'face;0;1;mild;"two\nlines"\r\n' + tail
    person = create_person_with_table("t.csv", before.encode(encoding))
    send_edit(person, "clear", "face", first=10, last=19)
    send_edit(person, "mark", "left_hand", "severe", 97, 99)
    halves = 'face;0,0;0,3336;mild;"two\nlines"\r\nface;0,6673;1,001;mild;"two\nlines"\r\n'
    added = "\r\nleft_hand;3,2365;3,3366;severe;\r\n"
    assert Path("t.csv").read_bytes() == (head + halves + tail + added).encode(encoding)
    final = run_finish()
    assert np.flatnonzero(final["face_quality"]).tolist() == [*range(10), *range(20, 30)]
    assert np.flatnonzero(final["left_hand_quality"]).tolist() == [97, 98, 99]
    send_edit(person, "undo")
    send_edit(person, "undo")
    assert Path("t.csv").read_bytes() == before.encode(encoding)


def build_workbook(note, remark="blur"):
    book = openpyxl.Workbook()
    book.active.append(["Ask about the blur", note])
    sheet = book.create_sheet("labels")
    for row in ["note", "part", "label", "start", "end"], [remark, "face", "mild", 0, 1]:
        sheet.append(row)
    sheet["A2"].comment = openpyxl.comments.Comment("old_versions twice", "")
    book.save("source.xlsx")
    return Path("source.xlsx").read_bytes()


def test_a_workbook_keeps_its_other_tabs_and_cells():
    person = create_person_with_table("t.xlsx", build_workbook("=1+1"))
    send_edit(person, "clear", "face", first=10, last=19)
    send_edit(person, "mark", "body", "severe", 3, 4)
    notes, labels = openpyxl.load_workbook("t.xlsx").worksheets
    assert list(notes.values) == [("Ask about the blur", "=1+1")]
    assert [row[0] for row in labels.values] == ["note", "blur", "blur", None]
    assert labels["A2"].comment.text == "old_versions twice"
    send_edit(person, "remove", tableRow=2)
    final = run_finish()
    assert np.flatnonzero(final["face_quality"]).tolist() == list(range(20, 30))
    assert np.flatnonzero(final["body_quality"]).tolist() == [3, 4]


def test_a_formula_is_neither_copied_nor_removed():
    content = build_workbook(7, remark="=D2")
    person = create_person_with_table("t.xlsx", content)
    for action in "clear", "remove":
        with pytest.raises(DyadcastError, match=r"t\.xlsx: cannot be edited .*A2 holds a formula"):
            send_edit(person, action, "face", first=10, last=19, tableRow=2)
    assert Path("t.xlsx").read_bytes() == content


def test_seconds_in_time_formatted_cells_are_read_back_as_seconds():
    book = openpyxl.Workbook()
    for row in ["part", "label", "start", "end"], ["face", "mild", time(0, 0, 1), time(0, 0, 3)]:
        book.active.append(row)
    book.active["C4"].number_format = "mm:ss"  # as when a whole column was formatted
    book.save("source.xlsx")
    person = create_person_with_table("t.xlsx", Path("source.xlsx").read_bytes())
    send_edit(person, "clear", "face", first=40, last=79)
    send_edit(person, "mark", "face", "mild", 3, 4)
    assert np.flatnonzero(run_finish()["face_quality"]).tolist() == [
        *(3, 4),
        *range(30, 40),
        *range(80, 90),
    ]


def test_partners_may_use_the_same_table():
    Path("t.csv").write_text("participant," + HEADER + "007,face,mild,0,9\n")
    write_study({"007": make_still_track(), "008": make_still_track()}, labels=["t.csv", "t.csv"])
    first, second = load_people()
    send_edit(second, "mark", "face", "severe", 0, 9)
    with pytest.raises(DyadcastError, match="row 3 is not a label of this person"):
        send_edit(first, "remove", tableRow=3)
    send_edit(first, "clear", "face", first=0, last=9)
    assert Path("t.csv").read_text() == "participant," + HEADER + "008,face,severe,0,9\n"


def test_imported_keypoints_are_not_shown_with_their_labels_applied_twice():
    parquet.save_track(make_still_track(), "a.parquet")
    write_study({"a": make_still_track()}, source=["a.parquet"])

    def run_import():
        (entry,) = read_sheet(Path("sheet.tsv"))
        output_path = Path("results/tracks/1/talk/a.parquet")
        settings = (
            finish.FinishOptions(labels=entry.labels),
            KeypointSettings(),
            RepairSettings(),
            SmoothSettings(),
        )
        finish.import_keypoints(entry.source, entry.person, output_path, *settings)

    run_import()
    (person,) = load_people()
    send_edit(person, "mark", "hands", "switched", 3, 6)
    served = person.encode_landmarks(0)
    run_import()
    assert person.encode_landmarks(0) == served
    assert not person.get_label_state()["error"]
    send_edit(person, "undo")
    left_wrist = np.frombuffer(person.encode_landmarks(0), "<f4").reshape(20, -1)[:, 2 * (68 + 24)]
    assert (left_wrist == 800).all()


def test_released_annotations_are_read_only():
    write_sessions(Path("udiva"), "train", ["001002"])
    view = get_view_directory(Path("udiva"), "train", "001002", 1)
    write_with_h5py(make_still_track(), view / "annotations_raw.hdf5")
    study = Study({"recordings": "udiva"})
    parquet.save_track(make_still_track(), study.get_track_path(*study.entries))
    (person,) = Catalogue(study).people
    assert np.frombuffer(person.encode_landmarks(0), "<f4")[2 * (68 + 24)] == 800
    with pytest.raises(DyadcastError, match="not to released annotations"):
        send_edit(person, "mark", "face", "mild")
    assert not Path("labels").exists()
