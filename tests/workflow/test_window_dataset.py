"""`WindowDataset` on the results of a run, without the study's sheet and config."""

import json
import shutil

import numpy as np
import pytest
import torch
from drifting_corpus import write_corpus
from support import make_still_track, read_csv
from torch.utils.data import DataLoader
from workflow_runs import run_workflow

from dyadcast import DyadcastError, WindowDataset
from dyadcast.segments.windows import Poses

pytestmark = pytest.mark.slow

ROWS = [("a", "a1", "train", 1), ("a", "a2", "train", 2), ("b", "b", "val", 3)]
ROWS += [("c", "c1", "test", 4), ("c", "c2", "test", 5)]
TRAIN = {"stride": 2, "val_stride": 10, "partner": True, "width": 1 / 64, "max_steps": 1}
SPEEDS = {f"{session}/talk/{name}": speed for session, name, _, speed in ROWS}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study, destination = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("moved")
    write_corpus(study, ROWS, compare=["tcn_mlp"], train=TRAIN)
    run_workflow(study, "segments", "results/models/tcn_mlp", "--cores", "1")
    (study / "results").move_into(destination)
    shutil.rmtree(study)
    return destination / "results"


def test_windows_are_those_of_the_trainer_and_of_the_segment_list(results):
    counts = json.loads((results / "models/tcn_mlp/model.json").read_bytes())["provenance"]
    ids = {
        split: [(item["track"], item["frame"]) for item in WindowDataset(results, split)]
        for split in ("train", "val", "test")
    }
    assert [len(ids[split]) for split in ("train", "val")] == [
        counts["windows"][split] for split in ("train", "val")
    ]
    assert ids["train"] == [(f"a/talk/a{i}", frame) for i in (1, 2) for frame in range(99, 126, 2)]
    assert ids["val"] == [("b/talk/b", frame) for frame in (99, 109, 119)]
    segments = read_csv(results / "segments/test.csv")
    assert len(segments) == 4
    assert ids["test"] == [
        (f"c/talk/{row['participant']}", int(row["init"]) - 1) for row in segments
    ]
    assert list(results.glob("logs/tensorboard/tcn_mlp/events.*"))


@pytest.mark.parametrize(("split", "partner"), [("train", "a/talk/a1"), ("test", "c/talk/c1")])
def test_item_has_the_positions_of_its_frames(results, split, partner):
    item = WindowDataset(results, split)[-1]
    start_x = Poses.from_track(make_still_track()).live[0, :, 0]
    frames = item["frame"] + np.arange(-99, 51)[:, None]
    expected = start_x + SPEEDS[item["track"]] * frames
    np.testing.assert_allclose(item["observed"][..., 0], expected[:100], atol=0.04)
    np.testing.assert_allclose(item["future"][:40, :, 0], expected[100:140], atol=0.1)
    expected = start_x + SPEEDS[partner] * frames[:100]
    np.testing.assert_allclose(item["partner_observed"][..., 0], expected, atol=0.04)
    assert item["size"].tolist() == [1280, 720]


def test_worker_process_gives_the_same_batches(results):
    dataset = WindowDataset(results, "train") + WindowDataset(results, "test")
    batches = DataLoader(dataset, 12), DataLoader(dataset, 12, num_workers=1)
    for expected, actual in zip(*batches, strict=True):
        assert actual.pop("track") == expected.pop("track")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert actual["observed"].shape == (8, 100, 78, 3)


def test_repr_names_the_split_and_the_windows(results):
    assert "split='val': 3 windows of {observed: 100," in repr(WindowDataset(results, "val"))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (".", ["validation"], "Invalid split: 'validation'"),
        (".", ["train", 2], "has no folds, but fold=2"),
        ("absent", ["train"], "absent: no such directory"),
        ("tracks", ["train"], r"tracks: has no \.records/windows\.index"),
    ],
)
def test_invalid_arguments_raise(results, name, arguments, message):
    with pytest.raises(DyadcastError, match=message):
        WindowDataset(results / name, *arguments)


def test_missing_track_raises(results, tmp_path):
    (results.copy_into(tmp_path) / "tracks/a/talk/a2.parquet").unlink()
    with pytest.raises(DyadcastError, match=r"a2\.parquet: no such file\. Run the target tracks"):
        WindowDataset(tmp_path / "results", "train")


def test_folds_with_metadata_and_without_a_trained_model(tmp_path):
    rows = [(name, name, "", 1) for name in "abcd"]
    (tmp_path / "ages.csv").write_text("participant,age\na,20\nb,30\nc,40\nd,50")
    settings = {"metadata": str(tmp_path / "ages.csv"), "train": {"metadata": "v1"}}
    write_corpus(tmp_path, rows, folds=4, compare=["zero_velocity"], **settings)
    run_workflow(tmp_path, "results/segment_lists/main-fold1", "tracks", "--cores", "1")
    results = tmp_path / "results"
    items = [list(WindowDataset(results, split, fold=1)) for split in ("train", "val", "test")]
    tracks = [{item["track"] for item in split_items} for split_items in items]
    assert list(map(len, tracks)) == [2, 1, 1]
    assert len(set.union(*tracks)) == 4
    assert {item["metadata"].item() for item in items[0]} == {-1, 1}
    assert items[2][0]["metadata"].shape == (1,)
    with pytest.raises(DyadcastError, match="Expected fold=1 to 4, not None"):
        WindowDataset(results, "train")
    with pytest.raises(DyadcastError, match="main-fold2: is missing or outdated"):
        WindowDataset(results, "test", fold=2)
