"""`export` overwrites its own exports, and no other file."""

import h5py
import pytest
from support import make_still_track

from dyadcast import DyadcastError
from dyadcast.config import SmoothSettings
from dyadcast.stages.export import export
from dyadcast.stages.finish import FinishOptions, finish_track


def write_track(path, row_count=5):
    finish_track(make_still_track(row_count), path, FinishOptions(), SmoothSettings())
    return path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("output_name", "format", "existing_name", "content"),
    [
        ("sheet.csv", None, "sheet.csv", b"session,task,participant,source\n"),
        ("a.CSV", None, "a.CSV", "time,shared_time,frame,notes\n".encode("utf-16")),
        ("a.csv", "deeplabcut", "a.csv", b"scorer,DLC_resnet50\n"),
        ("a.nc", None, "a.nc", b"CDF\x01"),
        ("a.nc", None, "a.nc", None),
        ("annotations_raw.hdf5", None, "annotations_raw.hdf5", None),
        ("talk.eaf", None, "talk_anna.csv", b"start,end,part,label\n"),
        ("talk.eaf", None, "talk_tsconf.xml", b"<timeseries/>"),
    ],
)
def test_other_files_are_not_overwritten(tmp_path, output_name, format, existing_name, content):
    track = write_track(tmp_path / "anna.parquet")
    if content:
        (tmp_path / existing_name).write_bytes(content)
    else:
        with h5py.File(tmp_path / existing_name, "w") as file:
            file.create_group("00000")
    before = read_files(tmp_path)
    with pytest.raises(DyadcastError, match=f"{existing_name}: exists and is not a dyadcast"):
        export(track, tmp_path / output_name, format)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "format"),
    [("a.csv", None), ("a.csv", "deeplabcut"), ("a.nc", None), ("a.eaf", None), ("a.hdf5", None)],
)
def test_an_earlier_export_is_replaced(tmp_path, name, format):
    export(write_track(tmp_path / "anna.parquet"), tmp_path / name, format)
    before = (tmp_path / name).read_bytes()
    export(write_track(tmp_path / "anna.parquet", row_count=9), tmp_path / name, format)
    assert (tmp_path / name).read_bytes() != before


def test_an_export_with_an_added_column_is_not_overwritten(tmp_path):
    track, path = write_track(tmp_path / "anna.parquet"), tmp_path / "anna.csv"
    export(track, path)
    path.write_text(path.read_text().replace("\n", ",gesture\n"))
    with pytest.raises(DyadcastError, match="is not a dyadcast export"):
        export(track, path)
