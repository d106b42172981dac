"""A study's windows as a torch `Dataset`, for a custom training loop."""

import operator
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from dyadcast.corpus import SPLITS, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.features.context import ContextEncoder
from dyadcast.forecast.batch import Batch, build_batch
from dyadcast.forecast.forecaster import iter_model_inputs
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.forecast.window_index import Partition, WindowIndex
from dyadcast.io.array_file import ArrayFile, choose_temporary_directory
from dyadcast.io.reading import read_json, wrap_parse_errors
from dyadcast.io.tables.segment_list import read_segment_list

type Item = dict[str, Any]
type _Windows = tuple[dict[str, torch.Tensor], list[tuple[TrackKey, int]]]  # batch, track and frame

_CHUNK_WINDOWS = 64


class WindowDataset(Dataset[Item]):
    """The windows of a network that has the `train` settings of a study's last run.

    An item is a dict. Landmarks are float32 pixels, and NaN where missing:

    - `observed` (observed, 78, 3), `future` (predicted, 78, 2), and the image's `size` (2,).
    - `track`, as session/task/participant, and `frame`, the last observed frame's number.
    - With those `train` settings: `partner_observed` and `partner_size`, and the vectors
      `metadata`, `audio` and `transcript`.

    Args:
        results_directory: A study's results. Neither its sheet nor its config is read.
        split: `train` or `val` for the trainer's windows, or `test` for the scored ones.
        fold: The fold's number, from 1, if the study has `folds`.
    """

    def __init__(
        self, results_directory: str | os.PathLike[str], split: str, fold: int | None = None
    ) -> None:
        if split not in SPLITS:
            raise DyadcastError(f"Invalid split: {split!r}. Expected one of {', '.join(SPLITS)}.")
        self.results_directory = results = Path(results_directory).expanduser()
        self.split, self.fold = split, fold
        index = WindowIndex.from_results(results)
        self.window, self._protocol_name = index.protocol.window, index.protocol.name
        partition = _select_partition(results, index, fold)
        self._windows: _TrainingWindows | _ScoredWindows
        if split == "test":
            self._windows = _ScoredWindows(results, index, partition)
        else:
            self._windows = _TrainingWindows(_read_training_set(results, index, partition), split)

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Return several items at once, as a `DataLoader` requests them."""
        count = len(self)
        for index in indices:
            if not -count <= operator.index(index) < count:
                raise IndexError(f"Invalid index: {index}. The dataset has {count} windows.")
        tensors, ids = self._windows.cut_windows(np.array(indices, np.int64) % count)
        return [
            {name: tensor[index] for name, tensor in tensors.items()}
            | {"track": str(key), "frame": frame}
            for index, (key, frame) in enumerate(ids)
        ]

    def __repr__(self) -> str:
        fold = f", fold={self.fold}" if self.fold else ""
        return (
            f"<WindowDataset {str(self.results_directory)!r}, split={self.split!r}{fold}: "
            f"{len(self):,} windows of {self.window}, {self._protocol_name} protocol>"
        )


class _TrainingWindows:
    def __init__(self, data: TrainingSet, split: str) -> None:
        self._data, self._split = data, split

    def __len__(self) -> int:
        return len(getattr(self._data, self._split))

    def cut_windows(self, indices: np.ndarray) -> _Windows:
        rows = getattr(self._data, self._split)[indices]
        self._data.prefetch_windows(rows)
        return _flatten_batch(self._data.get_batch(rows)), self._data.identify_windows(rows)


class _ScoredWindows:
    """The test windows, cut once as evaluation cuts them, in temporary files."""

    def __init__(self, results: Path, index: WindowIndex, partition: Partition) -> None:
        if not partition.test_tracks:
            raise DyadcastError(f"{results}: no row of the study is scored in the split test.")
        _check_segments_are_current(results, partition)
        tracks = [track.resolve_paths(results) for track in partition.test_tracks]
        list_file = results / partition.segments / "test.csv"
        frames_by_key = defaultdict(list)
        for segment in read_segment_list(list_file, tracks):
            frames_by_key[segment.key].append(segment.init - 1)
        if not frames_by_key:
            raise DyadcastError(f"{list_file}: has no segments of {index.protocol.window}.")
        settings, coder = index.settings, ContextEncoder()
        if settings.metadata or settings.audio or settings.transcript:
            coder = _read_training_set(results, index, partition).coder

        self._directory = choose_temporary_directory(results)
        self._files: dict[str, ArrayFile] = {}
        self._ids: list[tuple[TrackKey, int]] = []
        for track, _, inputs in iter_model_inputs(tracks, index.protocol):
            frames = frames_by_key[track.key]
            self._ids += [(track.key, frame) for frame in frames]
            for start in range(0, len(frames), _CHUNK_WINDOWS):
                rows = np.searchsorted(inputs.poses.frame, frames[start : start + _CHUNK_WINDOWS])
                batch = build_batch(inputs, rows, coder, index.protocol, settings.partner, 0)
                batch.future = inputs.poses.cut_future_windows(rows, index.correct_only)
                self._append_batch(batch)

    def __len__(self) -> int:
        return len(self._ids)

    def cut_windows(self, indices: np.ndarray) -> _Windows:
        arrays = {name: file.map_array()[indices] for name, file in self._files.items()}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return tensors, [self._ids[index] for index in indices]

    def _append_batch(self, batch: Batch) -> None:
        for name, values in _flatten_batch(batch).items():
            if name not in self._files:
                self._files[name] = ArrayFile(self._directory, np.float32, values.shape[1:])
            self._files[name].append_rows(values)


def _select_partition(results: Path, index: WindowIndex, fold: int | None) -> Partition:
    count = len(index.partitions)
    if count == 1 and fold is not None:
        raise DyadcastError(f"{results}: the study has no folds, but fold={fold!r} was given.")
    if count > 1 and fold not in range(1, count + 1):
        raise DyadcastError(
            f"{results}: the study has folds. Expected fold=1 to {count}, not {fold!r}."
        )
    return index.partitions[int(fold or 1) - 1]


def _read_training_set(results: Path, index: WindowIndex, partition: Partition) -> TrainingSet:
    if not any(track.split == "train" for track in partition.training_tracks):
        raise DyadcastError(f"{results}: no row of the study has the split train.")
    return TrainingSet(
        [track.resolve_paths(results) for track in partition.training_tracks],
        index.settings,
        index.seed,
        protocol=index.protocol,
        needs_unseen_participant=index.settings.validation_metric == "mpjpe",
        temporary_directory=results,
    )


def _check_segments_are_current(results: Path, partition: Partition) -> None:
    record_file = results / ".records" / f"{partition.segments}.json"
    with wrap_parse_errors(record_file, "is not a readable record"):
        record = read_json(record_file) if record_file.is_file() else {}
        if record.get("key") != partition.segment_key:
            raise DyadcastError(
                f"{results / partition.segments}: is missing or outdated. Run the target segments."
            )


def _flatten_batch(batch: Batch) -> dict[str, Any]:
    arrays = {"observed": batch.observed, "future": batch.future, "size": batch.size}
    if batch.partner:
        arrays |= {"partner_observed": batch.partner.observed, "partner_size": batch.partner.size}
    return arrays | batch.context
