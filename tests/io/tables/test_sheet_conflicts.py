"""The same frames must not be in two splits, under any file name."""

import shutil

import numpy as np
import pytest
from keypoint_files import create_keypoints, write_mediapipe, write_openpose
from support import write_video

from dyadcast import DyadcastError
from dyadcast.io.tables import sheet_conflicts
from dyadcast.io.tables.sheet import read_sheet

LEAK = "rows 2, 3: the same frames are in train and test"


@pytest.fixture
def read_pair(tmp_path):
    """Each argument holds the cells source;region;start;end."""
    for name, brightness in {"a": 0, "b": 200}.items():  # 2 s each
        write_video(tmp_path / f"{name}.mp4", np.full((50, 16, 16, 3), brightness, np.uint8))
    shutil.copy(tmp_path / "a.mp4", tmp_path / "copy.mp4")
    (tmp_path / "link.mp4").symlink_to("a.mp4")

    def read_pair(train, test):
        lines = ["session;task;participant;split;fps;size;source;region;start;end"]
        lines += [f"1;t;p;train;25;1280x720;{train}", f"2;t;q;test;25;1280x720;{test}"]
        (tmp_path / "sheet.csv").write_text("\n".join(lines))
        return [entry.split for entry in read_sheet(tmp_path / "sheet.csv")]

    return read_pair


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("a.mp4", "copy.mp4"),
        ("a.mp4", "link.mp4"),
        ("a.mp4", "a.mp4;right"),
        ("a.mp4;left", "copy.mp4;0.4,0,1,1"),
        ("a.mp4|b.mp4", "b.mp4"),
        ("b.mp4|a.mp4", "copy.mp4;;1"),
        ("a.mp4|b.mp4;;2.2;3", "b.mp4;;0;0.5"),
        ("a.mp4;;0;1", "copy.mp4;;0.9"),
    ],
)
def test_rejects_shared_frames(read_pair, train, test):
    with pytest.raises(DyadcastError, match=LEAK):
        read_pair(train, test)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("a.mp4", "b.mp4"),
        ("a.mp4;left", "a.mp4;right"),
        ("a.mp4;0,0,1,0.5", "copy.mp4;0,0.5,1,1"),
        ("a.mp4;;0;1", "copy.mp4;;1"),
        ("a.mp4|b.mp4;;0;1.5", "b.mp4"),
        ("a.mp4|b.mp4;;2.5", "a.mp4"),
        ("a.mp4|b.mp4;;3", "b.mp4;;0;1"),
        ("a.mp4|b.mp4;;0;3", "a.mp4|b.mp4;;3"),
    ],
)
def test_accepts_disjoint_frames_or_regions(read_pair, train, test):
    assert read_pair(train, test) == ["train", "test"]


def test_accepts_unreadable_file_in_multi_file_source(read_pair, tmp_path):
    (tmp_path / "b.mp4").write_text("damaged")
    assert read_pair("a.mp4|b.mp4;;0;3", "a.mp4|b.mp4;;3") == ["train", "test"]


def test_hashes_only_overlapping_files_with_equal_size_and_first_block(
    read_pair, tmp_path, monkeypatch
):
    block = bytes(2**16)
    contents = {"x": block + b"1", "head": b"1" + block, "size": block, "tail": block + b"2"}
    for name, content in contents.items():
        (tmp_path / f"{name}.mp4").write_bytes(content)
    hashed, hash_content = [], sheet_conflicts._hash_content

    def record_hash(path):
        hashed.append(path.stem)
        return hash_content(path)

    monkeypatch.setattr(sheet_conflicts, "_hash_content", record_hash)
    read_pair("x.mp4", "head.mp4")
    read_pair("x.mp4", "size.mp4")
    read_pair("x.mp4;left", "tail.mp4;right")
    with pytest.raises(DyadcastError, match=LEAK):
        read_pair("x.mp4", "x.mp4")
    assert hashed == []
    assert read_pair("x.mp4", "tail.mp4") == ["train", "test"]
    assert hashed == ["x", "tail"]


def test_rejects_copied_keypoints(read_pair, tmp_path):
    for seed in 0, 1:
        points = create_keypoints(np.random.default_rng(seed), 3)
        np.savez(tmp_path / f"{seed}.npz", keypoints=points)
        write_openpose(tmp_path / f"openpose{seed}", points[:, None])
    shutil.copy(tmp_path / "0.npz", tmp_path / "2.npz")
    shutil.copytree(tmp_path / "openpose0", tmp_path / "openpose2")
    assert read_pair("0.npz", "1.npz") == read_pair("openpose0", "openpose1") == ["train", "test"]
    for sources in ("0.npz;left", "2.npz;right"), ("openpose0", "openpose2"):
        with pytest.raises(DyadcastError, match=LEAK):
            read_pair(*sources)


def test_accepts_equal_empty_mediapipe_hand_files(read_pair, tmp_path):
    for name in "01":
        points = create_keypoints(np.random.default_rng(int(name)), 3)
        points[:, 91:] = 0
        (tmp_path / name).mkdir()
        write_mediapipe(tmp_path / name, points, 25, (1280, 720))
    assert (tmp_path / "0/a_hands.csv").read_bytes() == (tmp_path / "1/a_hands.csv").read_bytes()
    assert read_pair("0/a_body.csv", "1/a_body.csv") == ["train", "test"]
