"""The metadata, audio and transcripts of many tracks, on the time base of their `PoseBuffer`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dyadcast.config import Window
from dyadcast.corpus import TrackFile
from dyadcast.features.context import Context, ContextEncoder, FeatureSeries
from dyadcast.io.array_file import ArrayFile


class TimeMapping(NamedTuple):
    """Maps a track's source time to buffer time, as `time * scale + offset + shift`."""

    scale: float
    offset: float
    shift: float
    start: float  # the range of buffer time in which the track's features are kept
    end: float


class ContextBuffer:
    """The modalities that `coder` has. Feature vectors are memory-mapped from `directory`."""

    def __init__(
        self,
        tracks: list[TrackFile],
        mappings: list[TimeMapping],
        coder: ContextEncoder,
        window: Window,
        directory: Path,
    ) -> None:
        self._coder, self._window = coder, window
        self._series = {
            name: _SeriesFile([getattr(track, name) for track in tracks], mappings, directory)
            for name in coder.sizes.keys() - {"metadata"}
        }
        if "transcript" in self._series:
            self._series["transcript"].write_cumulative_sums()
        if "metadata" in coder.sizes:
            self._metadata = np.array([coder.encode_metadata(t.metadata or {}) for t in tracks])

    def encode_windows(
        self, end_times: np.ndarray, track_indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return a (B, size) array per modality, for the windows that end at these buffer times."""
        context = Context()
        for name, series in self._series.items():
            setattr(context, name, series.map_series())
        inputs = self._coder.encode_series(context, end_times, self._window)
        if "metadata" in self._coder.sizes:
            inputs["metadata"] = self._metadata[track_indices]
        return inputs

    def prefetch_windows(self, end_times: np.ndarray) -> None:
        """Start reading the features that `encode_windows` needs for `end_times`."""
        for series in self._series.values():
            series.prefetch_ranges(end_times - self._window.observed_seconds - 1, end_times)


class _SeriesFile:
    """The concatenation of one feature file per track."""

    def __init__(self, paths: list[Path], mappings: list[TimeMapping], directory: Path) -> None:
        first_values = FeatureSeries.from_file(paths[0]).values
        self._values = ArrayFile(directory, first_values.dtype, first_values.shape[1:])
        self._sums: ArrayFile | None = None
        times = []
        for path, mapping in zip(paths, mappings, strict=True):
            series = FeatureSeries.from_file(path)
            shifted = series.times * mapping.scale + mapping.offset + mapping.shift
            is_in_range = (shifted > mapping.start) & (shifted <= mapping.end)
            times.append(shifted[is_in_range])
            self._values.append_rows(series.values[is_in_range])
        self._times = np.concatenate(times)

    def write_cumulative_sums(self) -> None:
        """Compute `FeatureSeries.cumulative_sums` in chunks, into a file."""
        self._sums = ArrayFile(self._values.directory, np.float64, self._values.row_shape)
        sums = np.zeros((1, *self._values.row_shape))
        self._sums.append_rows(sums)
        for values in self._values.iterate_chunks():
            sums = np.concatenate([sums[-1:], values]).cumsum(axis=0)
            self._sums.append_rows(sums[1:])

    def map_series(self) -> FeatureSeries:
        series = FeatureSeries(self._times, self._values.map_array())
        if self._sums:
            series.cumulative_sums = self._sums.map_array()
        return series

    def prefetch_ranges(self, start_times: np.ndarray, end_times: np.ndarray) -> None:
        starts, stops = np.searchsorted(self._times, [start_times, end_times])
        (self._sums or self._values).prefetch_rows(starts, stops + 2)
