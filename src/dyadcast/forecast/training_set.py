"""Training and validation windows, cut on demand from the tracks' poses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyadcast.config import DEFAULT_PROTOCOL, EvaluationProtocol, TrainSettings
from dyadcast.corpus import TrackFile, TrackKey, group_by_recording
from dyadcast.errors import DyadcastError
from dyadcast.features.context import Context, ContextEncoder
from dyadcast.forecast.batch import Batch, build_batch, get_alternate_copy
from dyadcast.forecast.context_buffer import ContextBuffer
from dyadcast.forecast.hold_out import split_windows
from dyadcast.forecast.pose_buffer import MIN_BYTES_PER_ROW, PoseBuffer, copy_to_device
from dyadcast.io import parquet
from dyadcast.io.array_file import ArrayFile, check_free_space, choose_temporary_directory
from dyadcast.io.atomic import get_resume_directory
from dyadcast.runtime.progress import track_progress
from dyadcast.segments.windows import REFERENCE_FPS, Poses, subsample_by_stride
from dyadcast.skeleton import POSE_PARTS
from dyadcast.track import is_present

_MIN_TRAINING_WINDOWS = 10
# A usable window, by its last observed frame. `row` is in the buffer.
_WINDOW_DTYPE = np.dtype(
    [("time", np.float64), ("row", np.int64), ("has_part", bool, len(POSE_PARTS))]
)


@dataclass
class _TrackSummary:
    track: TrackFile
    duration: float
    complete_count: int  # windows, including those dropped because a hand appears
    windows: range  # the indices of its usable windows among those of all tracks


class TrainingSet:
    """The windows of the train and val tracks: the `WindowSource` of training.

    Poses, features and window indices are in temporary files, which are freed with this object.
    `temporary_directory` is preferred for them.

    Attributes:
        minutes: The training data's length in person-minutes, whatever the stride.
        parts: The parts that occur in the training windows.
        coder: The context encoder, fitted on the training tracks.
        experiment_name: The name of the model's `output_directory`, if that is given.
        checkpoint_path: The file from which an interrupted training resumes.
        event_directory: Where the trainer writes its losses for TensorBoard.
    """

    def __init__(
        self,
        tracks: list[TrackFile],
        settings: TrainSettings,
        seed: int,
        output_directory: Path | None = None,
        event_directory: Path | None = None,
        keep_appearing_hands: bool = False,
        protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
        live_copy_frames: int = 0,
        needs_unseen_participant: bool = False,
        temporary_directory: Path | None = None,
    ) -> None:
        self.experiment_name, self.checkpoint_path = "", None
        if output_directory:
            self.experiment_name = output_directory.name
            self.checkpoint_path = get_resume_directory(output_directory) / "checkpoint.safetensors"
        self.event_directory = event_directory
        self.window = window = protocol.window
        self._keep_appearing_hands = keep_appearing_hands
        self._protocol, self._live_copy_frames = protocol, live_copy_frames
        self._settings, self._device = settings, torch.device("cpu")

        directory = choose_temporary_directory(temporary_directory)
        row_count = sum(parquet.load_track(t.path, ["valid"]).valid.sum() for t in tracks)
        check_free_space(directory, row_count * MIN_BYTES_PER_ROW)
        self._buffer = PoseBuffer(directory, window)
        self._frames = ArrayFile(directory, np.int64)  # by buffer row
        partner_rows = ArrayFile(directory, np.min_scalar_type(-1 - row_count - len(tracks)))
        window_file = ArrayFile(directory, _WINDOW_DTYPE)
        people: list[_TrackSummary] = []
        with track_progress("Reading tracks", len(tracks)) as advance:
            for partners in group_by_recording(tracks):
                people += self._read_recording(partners, window_file, partner_rows)
                advance(len(partners))
        self._keys = [person.track.key for person in people]
        self._partner_rows = partner_rows.map_array().copy()  # by buffer row; -1 without a partner

        all_windows = window_file.map_array()
        windows = {p.track.key: all_windows[p.windows.start : p.windows.stop] for p in people}
        end_times = {key: track_windows["time"] for key, track_windows in windows.items()}
        val_recordings = {track.key.recording for track in tracks if track.split == "val"}
        train_masks, val_masks, self.held_out_by = split_windows(
            end_times, val_recordings, settings.hold_out, seed, needs_unseen_participant, window
        )
        self._train, self._val = ArrayFile(directory, np.int64), ArrayFile(directory, np.int64)
        has_part, frame_count = np.zeros(len(POSE_PARTS), bool), 0
        for key, track_windows in windows.items():
            train, val = track_windows[train_masks[key]], track_windows[val_masks[key]]
            self._train.append_rows(_select_rows(train, settings.stride, window.fps))
            self._val.append_rows(_select_rows(val, settings.val_stride, window.fps))
            frame_count += len(_select_rows(train, 1, REFERENCE_FPS))
            has_part |= train["has_part"].any(axis=0)
        self._check_window_counts(people)
        self.minutes = frame_count / REFERENCE_FPS / 60
        self.parts = [part for index, part in enumerate(POSE_PARTS) if has_part[index]]

        self._buffer.create_tensors()
        tracks = [person.track for person in people]
        training_tracks = (track for track in tracks if train_masks[track.key].any())
        contexts = map(Context.from_track_file, training_tracks)
        self.coder = ContextEncoder.from_contexts(contexts, window)
        mappings = self._buffer.time_mappings
        self._contexts = ContextBuffer(tracks, mappings, self.coder, window, directory)

    @property
    def train(self) -> np.ndarray:
        """The buffer row of each training window's last observed frame, for `get_batch`."""
        return self._train.map_array()

    @property
    def val(self) -> np.ndarray:
        """The same rows for the validation windows."""
        return self._val.map_array()

    def move_to(self, device: torch.device) -> None:
        """Set the device of the batches, and move the poses there if they fit."""
        self._device = device
        self._buffer.move_to(device)

    def get_batch(self, rows: np.ndarray) -> Batch:
        """Return the windows that end at `rows` of `train` or `val`, with futures, as tensors."""
        batch = build_batch(
            self, rows, self.coder, self._protocol, self._settings.partner, self._live_copy_frames
        )
        future, _ = self._buffer.cut_windows(
            self._buffer.final, rows, self.window.predicted_offsets
        )
        batch.future = future[..., :2]
        return batch.map_arrays(lambda values: copy_to_device(values, self._device))

    def iterate_batches(
        self, rows: np.ndarray, max_window_count: int, max_batch_size: int
    ) -> Iterator[Batch]:
        """Yield batches of up to `max_window_count` evenly spaced `rows` in total."""
        rows = rows[:: math.ceil(len(rows) / max_window_count)]
        return map(self.get_batch, self.iterate_rows(rows, math.ceil(len(rows) / max_batch_size)))

    def iterate_rows(
        self, rows: np.ndarray, batch_count: int, first_batch: int = 0
    ) -> Iterator[np.ndarray]:
        """Yield the batches of `np.array_split`, while the next one is read from disk."""
        size, remainder = divmod(len(rows), batch_count)

        def get_rows(index: int) -> np.ndarray:
            start = index * size + min(index, remainder)
            return rows[start : start + size + (index < remainder)].astype(np.int64)

        self.prefetch_windows(get_rows(first_batch))
        for index in range(first_batch, batch_count):
            self.prefetch_windows(get_rows(index + 1))
            yield get_rows(index)

    def prefetch_windows(self, rows: np.ndarray) -> None:
        """Start reading the windows that end at `rows` from disk, without waiting for them."""
        self._buffer.prefetch_windows(rows)
        self._contexts.prefetch_windows(self._buffer.time[rows])
        if self._settings.partner:
            partner_rows = self._partner_rows[rows].astype(np.int64)
            self._buffer.prefetch_windows(partner_rows[partner_rows >= 0], live_only=True)

    def identify_windows(self, rows: np.ndarray) -> list[tuple[TrackKey, int]]:
        """Return each window's track, and the source's number of its last observed frame."""
        keys = [self._keys[index] for index in self._buffer.get_track_indices(rows)]
        return list(zip(keys, self._frames.map_array()[rows].tolist(), strict=True))

    def get_summary(self) -> dict[str, Any]:
        """Return the window counts and the hold-out method, for a model's provenance."""
        return {"train": len(self.train), "val": len(self.val), "held_out_by": self.held_out_by}

    def cut_observed(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._buffer.cut_windows(self._buffer.live, rows, self.window.observed_offsets)

    def cut_partner(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.cut_observed(self._partner_rows[rows])

    def cut_alternate(
        self, rows: np.ndarray, frame_count: int, protocol: EvaluationProtocol
    ) -> Tensor | None:
        if self._buffer.alternate is None:
            return None
        offsets = self.window.observed_offsets[-frame_count:]
        return self._buffer.cut_windows(self._buffer.alternate, rows, offsets)[0]

    def encode_context(self, rows: np.ndarray, coder: ContextEncoder) -> dict[str, np.ndarray]:
        track_indices = self._buffer.get_track_indices(rows)
        return self._contexts.encode_windows(self._buffer.time[rows], track_indices)

    def _read_recording(
        self, partners: list[TrackFile], window_file: ArrayFile, partner_rows: ArrayFile
    ) -> list[_TrackSummary]:
        """Append one recording's tracks to the buffer, and their windows to `window_file`.

        With `settings.partner`, each buffer row's simultaneous row is appended to `partner_rows`.
        """
        all_poses = [Poses.from_file(track.path, self._protocol) for track in partners]
        buffer_rows = []
        for poses in all_poses:
            alternate = get_alternate_copy(poses, self._protocol)
            buffer_rows.append(
                self._buffer.add_track(poses, alternate if self._live_copy_frames else None)
            )
        people = []
        for index, (track, poses) in enumerate(zip(partners, all_poses, strict=True)):
            stored_rows = np.flatnonzero(np.diff(buffer_rows[index], prepend=-1))
            self._frames.append_rows(poses.frame[stored_rows])
            if self._settings.partner and len(partners) == 2:
                partner = all_poses[1 - index]
                latest = partner.find_latest_rows(poses.time[stored_rows])
                is_valid = (latest >= 0) & partner.valid[latest]
                partner_rows.append_rows(np.where(is_valid, buffer_rows[1 - index][latest], -1))
            elif self._settings.partner:
                partner_rows.append_rows(np.full(len(stored_rows), -1))

            is_usable = is_complete = poses.has_complete_window()
            if not self._keep_appearing_hands:
                is_usable = is_complete & poses.has_no_appearing_hand()
            rows = np.flatnonzero(is_usable)
            has_part = [is_present(poses.live[rows, points, 0]) for points in POSE_PARTS.values()]
            windows = np.empty(len(rows), _WINDOW_DTYPE)
            windows["time"], windows["row"] = poses.time[rows], buffer_rows[index][rows]
            windows["has_part"] = np.column_stack(has_part)
            indices = range(len(window_file), len(window_file) + len(windows))
            window_file.append_rows(windows)
            duration = poses.time[-1] - poses.time[0]
            people.append(_TrackSummary(track, duration, int(is_complete.sum()), indices))
        return people

    def _check_window_counts(self, people: list[_TrackSummary]) -> None:
        if len(self.train) >= _MIN_TRAINING_WINDOWS and len(self.val):
            return
        seconds = sum(person.duration for person in people)
        complete_count = sum(person.complete_count for person in people)
        dropped_count = complete_count - sum(len(person.windows) for person in people)
        raise DyadcastError(
            f"Too few segments to train: {len(self.train)} for training (at least "
            f"{_MIN_TRAINING_WINDOWS} are needed) and {len(self.val)} for early stopping (at "
            f"least 1). The {len(people)} train and val tracks last {seconds:.1f} s in total. They "
            f"contain {complete_count} windows of {self.window.seconds:g} s with a visible person "
            f"(window: {self.window}), of which {dropped_count} "
            "are dropped because an absent hand appears. "
            "Add longer recordings, or run with 'compare=[zero_velocity]'."
        )


def _select_rows(windows: np.ndarray, stride: int, fps: float) -> np.ndarray:
    """Return the buffer rows of one track's `windows`, one per `stride` frames at `fps`."""
    times = windows["time"]
    return windows["row"][subsample_by_stride(times - times[:1], stride, fps)]
