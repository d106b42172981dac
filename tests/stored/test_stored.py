"""Files of every format so far open whole, and those of a later one are rejected by name."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from stored.reading import FRAMES, HERE, compute_forecasts, digests
from support import make_still_track

import dyadcast
from dyadcast import DyadcastError
from dyadcast.config import TrainSettings
from dyadcast.forecast import store
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.dyadnet.model import Dyadnet
from dyadcast.io import parquet
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.stages.export import SUFFIXES, export
from dyadcast.track import COLUMNS, UNFILTERED_COLUMNS, UNSMOOTHED_COLUMNS

# By the code's versions and not by the directories, so that a version without a fixture fails.
TRACKS = [HERE / f"track-{n + 1}" for n in range(parquet.FORMAT_VERSION)]
MODELS = [HERE / f"models-{n + 1}" for n in range(store.FORMAT_VERSION)]


@pytest.mark.parametrize("directory", TRACKS, ids=lambda directory: directory.name)
def test_a_stored_track_opens_whole(directory):
    expected = json.loads((directory / "expected.json").read_text())
    track = dyadcast.load(directory / "track.parquet")
    before = dyadcast.load(directory / "track.parquet", unsmoothed=True)
    actual = digests(
        track.columns | {kept: before[part] for part, kept in UNSMOOTHED_COLUMNS.items()}
    )
    assert expected.pop("columns").items() <= actual.items()
    assert json.loads(json.dumps({name: getattr(track, name) for name in expected})) == expected


def test_the_first_track_holds_what_was_put_in():
    track = dyadcast.load(TRACKS[0] / "track.parquet", unsmoothed=True)
    assert (track.time[0], track.frame[-1], track.offset) == (1.4, 30, -1.25)
    assert track.left_hand[0, 0].tolist() == [800, 520, 0]
    assert track["face_quality"].tolist() == [1] * 8 + [2] * 2 + [0] * 14
    # Its left hand was interpolated there, which the live landmarks must not know.
    assert np.isfinite(track.left_hand[3]).all()
    assert np.isnan(track["left_hand_live"][3]).all()


def test_today_s_format_is_that_of_its_fixture():
    """A column that is added, dropped or changed needs a new version."""
    expected = json.loads((TRACKS[-1] / "expected.json").read_text())["columns"]
    assert {*expected} == {*COLUMNS, *UNSMOOTHED_COLUMNS.values(), *UNFILTERED_COLUMNS.values()}


STORED_MODELS = [*product(MODELS, ["linear_prop", "dyadnet", "seq2seq_gru"])]
STORED_MODELS += product(MODELS[1:], ["damped_velocity", "linear_ar"])


@pytest.mark.parametrize(("directory", "name"), STORED_MODELS, ids=lambda value: Path(value).name)
def test_a_stored_model_forecasts_as_it_did(directory, name):
    actual = compute_forecasts(dyadcast.load_model(directory / name), directory)
    expected = np.load(directory / f"{name}.npz")
    for kind in expected:
        np.testing.assert_allclose(actual[kind], expected[kind], atol=0.02, err_msg=kind)
    # A network that starts afresh forecasts no motion, so one that did would prove nothing.
    still = ZeroVelocity().predict(dyadcast.load(TRACKS[0] / "track.parquet"), 23)[FRAMES]
    assert np.abs(expected["best"] - still).mean() > 1


@pytest.mark.parametrize("name", ["damped_velocity", "linear_ar", "dyadnet"])
def test_a_current_model_forecasts_a_track_of_format_1(name):
    model, track = (
        dyadcast.load_model(MODELS[-1] / name),
        dyadcast.load(TRACKS[0] / "track.parquet"),
    )
    assert np.isfinite(
        model.predict(track, 23, metadata={"age": "32", "language": "Spanish"})
    ).all()


@pytest.fixture
def newer_track(tmp_path, monkeypatch):
    """Nothing but its version is known of it."""
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "FORMAT_VERSION", parquet.FORMAT_VERSION + 1)
        track = make_still_track()
        track.size = "another shape"
        parquet.save_track(track, tmp_path / "new.parquet")
    return tmp_path / "new.parquet"


def expect_newer_format_error(name, kind, version):
    message = rf"{name}: {kind} format {version + 1} is newer than this dyadcast reads .{version}."
    return pytest.raises(DyadcastError, match=message)


def test_a_newer_track_is_rejected_by_load_and_by_a_sheet(newer_track):
    with expect_newer_format_error("new.parquet", "track", parquet.FORMAT_VERSION):
        dyadcast.load(newer_track)
    sheet = newer_track.with_name("sheet.csv")
    sheet.write_text("session,task,participant,source\n1,talk,a,new.parquet")
    with expect_newer_format_error("row 2: source: .*new.parquet", "track", parquet.FORMAT_VERSION):
        read_sheet(sheet)


@pytest.mark.parametrize("format", SUFFIXES)
def test_a_newer_track_is_rejected_by_every_export(newer_track, format):
    out, video = newer_track.with_name(f"out{SUFFIXES[format]}"), newer_track
    with expect_newer_format_error("new.parquet", "track", parquet.FORMAT_VERSION):
        export(newer_track, out, format, video=video if format == "overlay" else ())
    assert not out.exists()


def test_a_newer_model_is_rejected_by_load_model_and_as_pretrained(tmp_path):
    directory = shutil.copytree(MODELS[-1] / "dyadnet", tmp_path / "new")
    (directory / "model.json").write_text(json.dumps({"format_version": store.FORMAT_VERSION + 1}))
    with expect_newer_format_error("new", "model", store.FORMAT_VERSION):
        dyadcast.load_model(directory)
    with expect_newer_format_error("new", "model", store.FORMAT_VERSION):
        Dyadnet(TrainSettings(pretrained=directory)).fit(type("Data", (), {"minutes": 1}), seed=0)
