import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same_tracks, make_still_track, set_part

import dyadcast
from dyadcast.io import parquet


def test_track_round_trips_across_row_groups(tmp_path):
    track = make_still_track(9000)
    set_part(track, "left_hand", slice(5, 8500), None)
    track["face_quality"][3], track.valid[4] = 2, False
    track.offset, track.cleaning, track.provenance = -1.5, ("jumps",), {"source": "é.mp4"}
    parquet.save_track(track, tmp_path / "a b/é.parquet")
    loaded = dyadcast.load(tmp_path / "a b/é.parquet")
    assert_same_tracks(loaded, track)
    assert (loaded.size, loaded.offset, loaded.cleaning) == ((1280, 720), -1.5, ("jumps",))
    assert loaded.provenance == {"source": "é.mp4"}
    assert loaded.face.shape == (9000, 68, 3)
    assert loaded.gaze.shape == (9000, 3)


def test_rejects_foreign_truncated_and_missing_files(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "other.parquet")
    parquet.save_track(make_still_track(), tmp_path / "truncated.parquet")
    (tmp_path / "truncated.parquet").write_bytes(
        (tmp_path / "truncated.parquet").read_bytes()[:-100]
    )
    for name in ("other", "truncated", "missing"):
        with pytest.raises(dyadcast.DyadcastError, match=f"{name}.parquet: "):
            dyadcast.load(tmp_path / f"{name}.parquet")


@pytest.mark.parametrize(
    "change",
    [
        {"provenance": {"detect": []}},
        {"provenance": {"detect": {"frames": "20"}}},
        {"provenance": {"detect": {"frames": 19}}},
        {"provenance": {"drift_ppm": "fast"}},
        {"provenance": {"drift_ppm": -1e6}},
        {"size": (0, 720)},
        {"offset": float("nan")},
    ],
)
def test_rejects_invalid_attributes(tmp_path, change):
    parquet.save_track(replace(make_still_track(20), **change), tmp_path / "a.parquet")
    with pytest.raises(dyadcast.DyadcastError, match=r"a\.parquet: not a readable"):
        dyadcast.load(tmp_path / "a.parquet")


def test_only_a_detection_chunk_may_have_a_nan_time(tmp_path):
    track = make_still_track()
    track.time[5], track.frame[5] = np.nan, -1
    parquet.save_track(track, tmp_path / "a.parquet")
    assert_same_tracks(parquet.load_detection_chunk(tmp_path / "a.parquet"), track)
    with pytest.raises(
        dyadcast.DyadcastError, match=r"a\.parquet: the time is .*(no number|NaN|not a number)"
    ):
        dyadcast.load(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["valid", "face_confidence", "face_origin", "left_hand_box"])
def test_rejects_null_values(tmp_path, name):
    path = tmp_path / "a.parquet"
    parquet.save_track(make_still_track(2), path)
    table = pq.read_table(path)
    values = table[name].to_pylist()
    values[1] = [None] * 4 if name == "left_hand_box" else None
    column = pa.array(values, table.schema.field(name).type)
    pq.write_table(table.set_column(table.column_names.index(name), name, column), path)
    with pytest.raises(dyadcast.DyadcastError, match=f"column {name} has null values"):
        dyadcast.load(path)


@pytest.mark.slow
def test_saving_and_loading_do_not_import_pandas(tmp_path):
    pytest.importorskip("pandas")
    parquet.save_track(make_still_track(), tmp_path / "a.parquet")
    script = (
        "import sys; from dyadcast.io.parquet import load_track, save_track;"
        "save_track(load_track(sys.argv[1]), sys.argv[1]); print('pandas' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.parquet"]
    assert subprocess.check_output(command, text=True) == "False\n"


def test_unknown_column_error_suggests_a_name(tmp_path):
    parquet.save_track(make_still_track(), tmp_path / "a.parquet")
    with pytest.raises(dyadcast.DyadcastError, match=r"a\.parquet: .*'bodi'. Did you mean 'body'"):
        dyadcast.load(tmp_path / "a.parquet", ["face", "bodi"])


@pytest.mark.parametrize("columns", [["left_hand"], "left_hand"])
def test_partial_track_has_only_the_loaded_columns(tmp_path, columns):
    track = make_still_track(20)
    set_part(track, "left_hand", slice(5), None)
    parquet.save_track(track, tmp_path / "a.parquet")
    loaded = dyadcast.load(tmp_path / "a.parquet", columns)
    assert loaded.coverage() == {"left_hand": 0.75}
    assert "left_hand" in loaded
    assert "face" not in loaded
    with pytest.raises(dyadcast.DyadcastError, match="loaded without the column 'face'"):
        _ = loaded.face
