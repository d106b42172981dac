"""Properties of the importers, on random content in randomly chosen formats."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest
from keypoint_files import create_keypoints, write_mediapipe, write_openpose
from properties.random_tracks import create_faulty_track, create_random_mask
from releases import write_with_h5py
from support import assert_same_tracks

from dyadcast.config import KeypointSettings
from dyadcast.corpus import Region, Source, TrackKey
from dyadcast.evaluate.challenge import submission
from dyadcast.io import parquet
from dyadcast.io.keypoints.formats import check_keypoints, read_keypoints
from dyadcast.io.srt import read_srt
from dyadcast.io.tables.editor import TableEdit, apply_edit
from dyadcast.io.tables.labels import parse_label_table, read_labels
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.io.udiva.annotation_writer import write_annotations
from dyadcast.io.udiva.annotations import read_annotations
from dyadcast.skeleton import ARM_JOINTS, POSE_PARTS
from dyadcast.track import COLUMNS

SIZE = (1920, 1080)
pytestmark = pytest.mark.parametrize("seed", range(8))


def read_source(path, region=None):
    source = Source((path,), 30, SIZE).with_sibling_files()
    check_keypoints(source, region)
    return read_keypoints(source, region, KeypointSettings())


def test_each_keypoint_format_returns_exactly_the_written_points(seed, tmp_path):
    rng = np.random.default_rng(seed)
    points = create_keypoints(rng, 12)
    for indices in slice(23, 91), slice(91, 112), slice(112, 133):
        points[create_random_mask(rng, 12, 1, 4), indices] = 0
    written = np.where(points[..., 2:] > 0, points[..., :2], np.nan)
    np.savez(tmp_path / "pixels.npz", keypoints=points)
    np.savez(tmp_path / "fractions.npz", keypoints=points / (*SIZE, 1))
    write_openpose(tmp_path / "openpose", points[:, None])
    write_mediapipe(tmp_path, points, 30, SIZE)
    for name in "pixels.npz", "fractions.npz", "openpose", "a_hands.csv":
        track = read_source(tmp_path / name)
        np.testing.assert_allclose(track.time, np.arange(12) / 30, atol=1e-6)
        actual = np.hstack(
            [track.body[:, ARM_JOINTS], track.face, track.left_hand, track.right_hand]
        )
        expected = written[:, np.r_[5:11, 23:133]]
        expected[:, 6:74] *= np.nan if name.endswith(".csv") else 1  # no face file is written
        np.testing.assert_allclose(actual[..., :2], expected, atol=1e-3, err_msg=name)
        for part in POSE_PARTS:
            np.testing.assert_array_equal(track[f"{part}_live"], track[part])


def test_openpose_order_and_absences_never_swap_people(seed, tmp_path):
    rng = np.random.default_rng(seed)
    people = np.array([create_keypoints(rng, 15, x) for x in (400, 1500)])
    is_listed = ~np.array([create_random_mask(rng, 15, 2, 3) for _ in people])
    frames = [rng.permutation(people[is_listed[:, n], n]) for n in range(15)]
    first_frame = int(rng.integers(1000))
    write_openpose(tmp_path / "a", frames, first_frame)
    for side, points, is_visible in zip(("left", "right"), people, is_listed, strict=True):
        track = read_source(tmp_path / "a", Region.from_text(side))
        assert track.frame.tolist() == list(range(first_frame, first_frame + 15))
        expected = np.where(is_visible[:, None, None], points[:, 91:112, :2], np.nan)
        np.testing.assert_array_equal(track.left_hand[..., :2], expected)


def test_parquet_round_trip(seed, tmp_path, monkeypatch):
    rng, track = np.random.default_rng(seed), create_faulty_track(seed)
    monkeypatch.setattr(parquet, "_GROUP_ROWS", int(rng.integers(10, 70)))
    for name in sorted(COLUMNS.keys() - {"time", "frame"}):
        choices = list(COLUMNS[name].enum_type or [np.nan, 0, *rng.normal(0, 1000, 50)])
        track[name][:] = rng.choice(choices, track[name].shape)
    parquet.save_track(track, tmp_path / "a.parquet")
    assert_same_tracks(parquet.load_track(tmp_path / "a.parquet"), track)
    faces = [batch.face for batch in parquet.load_track_batches(tmp_path / "a.parquet", ["face"])]
    np.testing.assert_array_equal(np.concatenate(faces), track.face)


def test_udiva_annotations_round_trip(seed, tmp_path):
    track = create_faulty_track(seed, row_count=12)
    track.valid[create_random_mask(np.random.default_rng(seed), 12, 1, 3)] = False
    actual = read_annotations(write_with_h5py(track, tmp_path / "a.hdf5"))
    for name in (*POSE_PARTS, "gaze", "valid"):
        np.testing.assert_array_equal(actual[name], track[name])
    write_annotations(actual, tmp_path / "b.hdf5")
    assert_same_tracks(read_annotations(tmp_path / "b.hdf5"), actual)


def test_submission_is_independent_of_json_formatting(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(submission, "_MAX_LOOKUP_KEYS", 3 if seed % 2 else 100)
    points = rng.uniform(-50, 2000, (6, 78, 2)).round(seed % 3)
    frames = {}
    for row in rng.permutation(6):
        parts = frames[f"{row:05d}"] = {}
        for part in rng.permutation(list(POSE_PARTS)):
            parts[part] = points[row, POSE_PARTS[part]].tolist() if rng.random() < 0.8 else -1
            points[row, POSE_PARTS[part]] *= np.nan if parts[part] == -1 else 1
    text = json.dumps({"1": {"FC1_T": frames}}, indent=[None, 0, 2, "\t"][seed % 4])
    (tmp_path / "a.json").write_text(text, ["utf-8", "utf-8-sig"][seed // 4], newline="\r\n")
    actual = submission.read_submission(tmp_path / "a.json")
    np.testing.assert_array_equal(
        actual.points[actual.find_rows(("1", "FC1_T"), sorted(frames))], points
    )


def format_random_time(rng, seconds, decimal_mark):
    minutes, rest = divmod(seconds, 60)
    forms = [f"{seconds}", f"{seconds:.2f} s", f"{minutes:.0f}:{rest:05.2f}", f"{seconds:e}"]
    return str(rng.choice([*forms, f"0:{minutes:02.0f}:{rest:06.3f}"])).replace(".", decimal_mark)


def write_random_table(rng, path, records):
    """Write with a random dialect, encoding, column order and padding. Floats are times."""
    separator, names = rng.choice(list(",;\t")), rng.permutation(list(records[0]))
    decimal_mark = "," if separator == ";" else "."
    rows = [["Our study"], []][: rng.integers(3)]
    rows.append([rng.choice([name, name.title(), f"{name.upper()} "]) for name in names])
    for record in records:
        cells = (record[name] for name in names)
        cells = (
            format_random_time(rng, cell, decimal_mark) if isinstance(cell, float) else cell
            for cell in cells
        )
        rows += [[""] * len(names)] * (rng.random() < 0.2)
        rows.append(
            [rng.choice(["", " "]) + cell + rng.choice(["", " ", "\xa0"]) for cell in cells]
        )
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(list(map(str, row)))
        book.save(path)
        return path
    text, quoting = io.StringIO(), int(rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    text = text.getvalue().replace("\r\n", rng.choice(["\n", "\r\n", "\r"]))
    path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    return path


@pytest.mark.parametrize("name", ["a.csv", "b.tsv", "c.xlsx"])
def test_sheet_is_independent_of_table_format(seed, name, tmp_path):
    rng = np.random.default_rng([seed, ord(name[0])])
    (tmp_path / "sé, a.mp4").write_text("video")
    records = [
        {"session": f"{n:03d}", "task": "talk", "participant": f"Zoë {n}", "source": "sé, a.mp4"}
        | {"start": rng.integers(1, 10**4) / 4, "note": 'said "no"; twice'}
        for n in rng.permutation(5)
    ]
    entries = read_sheet(write_random_table(rng, tmp_path / name, records))
    actual = [(*entry.key, entry.source.path.name, entry.person.start) for entry in entries]
    assert actual == [tuple(record.values())[:5] for record in records]


@pytest.mark.parametrize("name", ["a.csv", "b.tsv", "c.xlsx"])
def test_edit_changes_only_its_labels_in_any_table_format(seed, name, tmp_path):
    rng, key = np.random.default_rng([seed, ord(name[0])]), TrackKey("1", "t", "a")
    intervals = (np.sort(rng.choice(10**4, 10, replace=False)) / 4).reshape(-1, 2).tolist()
    records = [{"part": "Left hand", "label": "MILD", "start": a, "end": b} for a, b in intervals]
    path = write_random_table(
        rng, tmp_path / name, [record | {"note": 'a, "b"; c'} for record in records]
    )
    labels = read_labels(path, [key])[key].items
    assert [[label.start, label.end] for label in labels] == intervals
    removed, split = (labels[n] for n in rng.choice(5, 2, replace=False))
    middle = split.start + 0.125
    edit = TableEdit(
        [{"part": "face", "label": "severe", "start": 1.001, "end": 9999.5}],
        {removed.row_number: [], split.row_number: [{"end": middle}, {"start": middle}]},
    )
    content = path.read_bytes()
    path.write_bytes(apply_edit(path, content, parse_label_table(path, content), edit))
    expected = [(label.start, label.end) for label in labels if label not in (removed, split)]
    expected += [(split.start, middle), (middle, split.end), (1.001, 9999.5)]
    actual = [(label.start, label.end) for label in read_labels(path, [key])[key].items]
    assert sorted(actual) == sorted(expected)
    notes = [row["note"] for row in parse_label_table(path, path.read_bytes()).rows]
    assert sorted(notes) == ["", *['a, "b"; c'] * 5]


def test_transcript_is_independent_of_encoding_and_line_endings(seed, tmp_path):
    rng = np.random.default_rng(seed)
    cues = [
        f"{n + 1}\n00:0{n}:01,250{rng.choice([' --> ', '-->'])}00:0{n}:02.5\nPART.1: què\n{n}\n\n"
        for n in rng.permutation(5)
    ]
    encoding, ending = ["utf-8", "utf-8-sig", "utf-16"][seed % 3], ["\n", "\r\n"][seed % 2]
    (tmp_path / "a.srt").write_text("".join(cues), encoding, newline=ending)
    assert read_srt(tmp_path / "a.srt") == [
        (60 * n + 1.25, 60 * n + 2.5, "PART.1", f"què {n}") for n in range(5)
    ]
