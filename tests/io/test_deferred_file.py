import io
import resource
import tracemalloc

import numpy as np
import pytest
from support import make_still_track

from dyadcast import DyadcastError
from dyadcast.io import parquet
from dyadcast.io.deferred_file import write_deferred
from dyadcast.stages.export import SUFFIXES, write_export

HDF5_FORMATS = "udiva", "netcdf"


def test_content_equals_that_of_a_plain_file(tmp_path):
    rng, expected = np.random.default_rng(0), io.BytesIO()
    with write_deferred(tmp_path / "file") as file:
        for _ in range(300):
            offset, data = int(rng.integers(500)), rng.bytes(rng.integers(1, 40))
            for target in file, expected:
                target.seek(offset)
                target.write(data[:9])
                target.write(data[9:])
            if rng.random() < 0.1:
                file.commit_writes()
            start = int(rng.integers(500))
            file.seek(start)
            assert file.read(60) == expected.getvalue()[start : start + 60].ljust(60, b"\0")
    assert (tmp_path / "file").read_bytes() == expected.getvalue()


def export_track(directory, format):
    output_path = directory / "exports" / f"track{SUFFIXES[format]}"
    write_export([directory / "track.parquet"], output_path, format, "none", [()])
    return output_path


@pytest.mark.slow
@pytest.mark.parametrize("format", HDF5_FORMATS)
def test_memory_does_not_grow_with_the_file(format, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 256)
    file_sizes, peak_sizes = [], []
    for row_count in 2, 2500, 5000:  # the first export imports the libraries
        parquet.save_track(make_still_track(row_count), tmp_path / "track.parquet")
        tracemalloc.start()
        try:
            file_sizes.append(export_track(tmp_path, format).stat().st_size)
            peak_sizes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peak_sizes[2] - peak_sizes[1] < (file_sizes[2] - file_sizes[1]) / 3


@pytest.mark.slow
@pytest.mark.parametrize("format", HDF5_FORMATS)
def test_failed_write_between_batches_is_reported_and_leaves_no_file(format, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 256)
    parquet.save_track(make_still_track(3000), tmp_path / "track.parquet")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(DyadcastError, match="cannot be written: File too large"):
            export_track(tmp_path, format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "exports").iterdir())
