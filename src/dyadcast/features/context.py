"""Encode a person's metadata, audio and transcript as a model's inputs.

A window's inputs depend only on vectors that were complete by its last observed frame. The
`end_times` of B windows are the times of those frames, in seconds on the source's time base.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dyadcast.config import DEFAULT_WINDOW, Window
from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import write_atomically
from dyadcast.io.number_parsing import parse_number, split_unit
from dyadcast.io.reading import wrap_parse_errors
from dyadcast.segments.windows import TIME_TOLERANCE


@dataclass
class FeatureSeries:
    """A time series of feature vectors, stored as an npz file."""

    times: np.ndarray  # (N,), increasing: the second at which each vector is complete
    values: np.ndarray  # (N, D)

    @classmethod
    def from_file(cls, path: str | Path) -> FeatureSeries:
        with wrap_parse_errors(Path(path), "is not a feature file"), np.load(path) as file:
            return cls(file["times"], file["values"])

    def save_npz(self, path: Path, **provenance: Any) -> None:
        with write_atomically(path) as temp_path:
            np.savez(temp_path, times=self.times, values=self.values, **provenance)

    def sample_each_second(
        self, end_times: np.ndarray, window: Window = DEFAULT_WINDOW
    ) -> np.ndarray:
        """Return the last vector of each observed second, (B, seconds, D), or NaN without one."""
        second_ends = end_times[:, None] - np.arange(math.ceil(window.observed_seconds))[::-1]
        if not len(self.times):
            return np.full((*second_ends.shape, self.values.shape[1]), np.nan, np.float32)
        rows = np.searchsorted(self.times, second_ends + TIME_TOLERANCE) - 1
        is_recent = (rows >= 0) & (second_ends - self.times[rows] < 1)
        return np.where(is_recent[..., None], self.values[rows], np.nan)

    def average_over_windows(
        self, end_times: np.ndarray, window: Window = DEFAULT_WINDOW
    ) -> np.ndarray:
        """Return the mean of the vectors in the observed seconds, (B, D), or 0 if there is none."""
        starts = np.searchsorted(self.times, end_times - window.observed_seconds + TIME_TOLERANCE)
        stops = np.searchsorted(self.times, end_times + TIME_TOLERANCE)
        sums = self.cumulative_sums[stops] - self.cumulative_sums[starts]
        return (sums / np.maximum(stops - starts, 1)[:, None]).astype(np.float32)

    @cached_property
    def cumulative_sums(self) -> np.ndarray:
        """The sum of the vectors before each index, (N + 1, D)."""
        return np.pad(np.cumsum(self.values, axis=0, dtype=np.float64), ((1, 0), (0, 0)))


@dataclass
class Context:
    """One person's context. A field is None if the model does not use it."""

    metadata: Mapping[str, Any] | None = None
    audio: FeatureSeries | None = None
    transcript: FeatureSeries | None = None

    @classmethod
    def from_files(
        cls,
        metadata: Mapping[str, Any] | None = None,
        audio: str | Path | None = None,
        transcript: str | Path | None = None,
    ) -> Context:
        """Load the feature files `audio` and `transcript`."""
        series = [FeatureSeries.from_file(path) if path else None for path in (audio, transcript)]
        return cls(metadata, *series)

    @classmethod
    def from_track_file(cls, track: TrackFile) -> Context:
        return cls.from_files(track.metadata, track.audio, track.transcript)


@dataclass
class ContextEncoder:
    """Scales metadata and audio features to [-1, 1] by their ranges in the training data.

    The fields are stored under these names in a model's JSON.
    """

    sizes: dict[str, int] = field(default_factory=dict)  # each input's length, by `Context` field
    categories: dict[str, list[str]] = field(default_factory=dict)  # by metadata column
    metadata_ranges: dict[str, list[float]] = field(default_factory=dict)  # [min, max] by column
    audio_range: list[list[float]] = field(default_factory=list)  # [minima, maxima]

    @classmethod
    def from_contexts(
        cls, contexts: Iterable[Context], window: Window = DEFAULT_WINDOW
    ) -> ContextEncoder:
        """Fit an encoder to the contexts of the training data, holding one at a time."""
        records, audio_minima, audio_maxima, transcript_size = [], [], [], None
        for context in contexts:
            if context.metadata:
                records.append(context.metadata)
            if context.audio and len(context.audio.times):
                audio_minima.append(context.audio.values.min(axis=0))
                audio_maxima.append(context.audio.values.max(axis=0))
            if context.transcript:
                transcript_size = context.transcript.values.shape[1]
        encoder = cls()
        if records:
            encoder._fit_metadata(records)
        if audio_minima:
            minima, maxima = np.min(audio_minima, axis=0), np.max(audio_maxima, axis=0)
            encoder.audio_range = [minima.tolist(), maxima.tolist()]
            encoder.sizes["audio"] = math.ceil(window.observed_seconds) * len(minima)
        if transcript_size is not None:
            encoder.sizes["transcript"] = transcript_size
        return encoder

    def _fit_metadata(self, records: list[Mapping[str, Any]]) -> None:
        for column in sorted({column for record in records for column in record}):
            cells = {_normalise_cell(record.get(column)) for record in records} - {""}
            sorted_cells = sorted(cells, key=_get_natural_sort_key)
            numbers = [_parse_quantity(cell) for cell in sorted_cells] or [0.0]
            if np.isnan(numbers).any():
                self.categories[column] = sorted_cells
                numbers = [0, len(cells) - 1]
            self.metadata_ranges[column] = [min(numbers), max(numbers)]
        self.sizes["metadata"] = len(self.metadata_ranges)

    def encode_metadata(self, record: Mapping[str, Any]) -> np.ndarray:
        """Return a value per column. A missing value or an unknown category is 0."""
        numbers = []
        for column in self.metadata_ranges:
            cell, categories = _normalise_cell(record.get(column)), self.categories.get(column)
            if categories is None:
                numbers.append(_parse_quantity(cell))
            else:
                numbers.append(categories.index(cell) if cell in categories else np.nan)
        minima, maxima = np.transpose(list(self.metadata_ranges.values()))
        return _scale_to_unit_range(np.array(numbers), minima, maxima)

    def encode_series(
        self, context: Context, end_times: np.ndarray, window: Window = DEFAULT_WINDOW
    ) -> dict[str, np.ndarray]:
        """Return the audio and transcript inputs, (B, size) by name."""
        inputs = {}
        if context.audio and "audio" in self.sizes:
            minima, maxima = np.array(self.audio_range, np.float32)
            scaled = _scale_to_unit_range(
                context.audio.sample_each_second(end_times, window), minima, maxima
            )
            inputs["audio"] = scaled.reshape(len(end_times), -1)
        if context.transcript and "transcript" in self.sizes:
            inputs["transcript"] = context.transcript.average_over_windows(end_times, window)
        return inputs

    def encode_context(
        self, context: Context, end_times: np.ndarray, window: Window = DEFAULT_WINDOW
    ) -> dict[str, np.ndarray]:
        """Return all inputs, (B, size) by name. Raise if `context` lacks one."""
        if missing := [name for name in self.sizes if getattr(context, name) is None]:
            raise DyadcastError(f"This model also needs the {' and the '.join(missing)}.")
        inputs = self.encode_series(context, end_times, window)
        if context.metadata is not None and "metadata" in self.sizes:
            encoded = self.encode_metadata(context.metadata)
            inputs["metadata"] = np.tile(encoded, (len(end_times), 1))
        return inputs


def _scale_to_unit_range(values: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Map [minima, maxima] to [-1, 1] and clip. NaN and a constant feature become 0."""
    extents = np.where(maxima > minima, maxima - minima, np.inf)
    scaled = (2 * values - minima - maxima) / extents
    return np.nan_to_num(scaled).clip(-1, 1).astype(np.float32)


def _normalise_cell(cell: Any) -> str:
    return "" if cell is None else str(cell).strip().casefold()


def _get_natural_sort_key(cell: str) -> tuple[str, str]:
    """Return a key that sorts the category 5-9 before 10-14."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), cell), cell


def _parse_quantity(cell: str) -> float:
    """Return NaN for a category. A percentage becomes a fraction, as a workbook stores it."""
    text, unit = split_unit(cell)
    try:
        number = parse_number(text.replace(",", "."))
    except DyadcastError:
        return np.nan
    return number / 100 if unit == "%" else number
