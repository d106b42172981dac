"""The temporary files of a training set: their location, their lifetime and a full disk."""

import os
import pickle
import resource
import shutil
import tempfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import make_still_track, save_track_file

from dyadcast import DyadcastError
from dyadcast.config import TrainSettings
from dyadcast.corpus import TrackFile, TrackKey
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.io import array_file
from dyadcast.io.array_file import ArrayFile, choose_temporary_directory


@pytest.fixture(autouse=True)
def configure_directory(tmp_path, monkeypatch):
    """Use tmp_path/files for the temporary files, whichever file system that is on."""
    monkeypatch.setenv("DYADCAST_TMPDIR", str(tmp_path / "files"))
    monkeypatch.setattr(array_file, "_RAM_FILE_SYSTEMS", set())


def write_tracks(directory, track_count, row_count=300):
    path = save_track_file(directory, "s/t/p", make_still_track(row_count), "train").path
    return [TrackFile(TrackKey(str(i), "t", str(i)), path, "train") for i in range(track_count)]


def count_open_files(directory):
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return sum(link.startswith(str(directory)) for link in links)


def test_rows_survive_appending_and_pickling(tmp_path):
    expected = np.arange(30_000, dtype=np.int16).reshape(-1, 3)
    file = ArrayFile(tmp_path, np.int16, (3,))
    assert file.map_array().shape == (0, 3)
    for rows in np.split(expected, [0, 7]):
        file.append_rows(rows)
        assert len(file.map_array()) == len(file)
    file.prefetch_rows(np.array([-5, 9_990, 20_000]), np.array([3, 20_000, 20_001]))
    np.testing.assert_array_equal(np.concatenate(list(file.iterate_chunks())), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(file)).map_array(), expected)


def test_files_have_no_name_and_are_closed_with_the_training_set(tmp_path):
    data = TrainingSet(write_tracks(tmp_path, 2), TrainSettings(), 0)
    assert count_open_files(tmp_path / "files") > 0
    assert list((tmp_path / "files").iterdir()) == []  # so a kill leaves nothing either
    del data
    assert count_open_files(tmp_path / "files") == 0


def test_ram_backed_directories_are_skipped(monkeypatch):
    monkeypatch.undo()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram_directory:
        monkeypatch.setattr(tempfile, "tempdir", ram_directory)
        assert choose_temporary_directory(Path(ram_directory)) == Path("/var/tmp")


def test_unusable_configured_directory_raises(tmp_path):
    (tmp_path / "files").touch()
    with pytest.raises(DyadcastError, match=r"DYADCAST_TMPDIR=.*files: is not a writable"):
        choose_temporary_directory()


def test_insufficient_disk_space_raises_before_reading(tmp_path, monkeypatch):
    tracks = write_tracks(tmp_path, 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(DyadcastError, match=r"files: .* 0\.000281 GB are needed, and 0\.0001 GB"):
        TrainingSet(tracks, TrainSettings(), 0)


def test_failed_write_raises_and_frees_the_files(tmp_path):
    tracks = write_tracks(tmp_path, 2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(DyadcastError, match=r"files: .* File too large.* DYADCAST_TMPDIR"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            TrainingSet(tracks, TrainSettings(), 0)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert count_open_files(tmp_path / "files") == 0


@pytest.mark.slow
def test_peak_memory_grows_by_under_16_bytes_per_frame(tmp_path):
    tracks, peaks = write_tracks(tmp_path, 14, row_count=1000), []
    for track_count in 2, 4, 14:  # the first fills caches
        tracemalloc.start()
        TrainingSet(tracks[:track_count], TrainSettings(), 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 16 * 10 * 1000


@pytest.mark.parametrize(("batch_count", "first_batch"), [(1, 0), (7, 0), (7, 5), (151, 3)])
def test_iterate_rows_equals_array_split(tmp_path, batch_count, first_batch):
    data = TrainingSet(write_tracks(tmp_path, 2), TrainSettings(), 0)
    actual = data.iterate_rows(data.train, batch_count, first_batch)
    expected = np.array_split(data.train, batch_count)[first_batch:]
    assert list(map(list, actual)) == list(map(list, expected))
