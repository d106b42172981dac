"""The poses of many tracks on one time base, from which windows are cut on any device.

Coordinates are int16, in units of 1/16 of a 720p pixel from the image's centre, which is far finer
than any extractor. Depth is in units of 1/4, since it can be millimetres from the camera. The
arrays become int32 if an x or y exceeds the range of int16, as in a 4K track whose size is unknown.
They are memory-mapped. Only the timestamps, which every window searches, are in memory.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dyadcast.config import DEFAULT_WINDOW, Window
from dyadcast.forecast.context_buffer import TimeMapping
from dyadcast.io.array_file import ArrayFile
from dyadcast.segments.windows import Poses, find_interpolation_indices
from dyadcast.skeleton import POSE_POINTS, get_image_scale

MIN_BYTES_PER_ROW = POSE_POINTS * 3 * 2  # of the live landmarks alone
_UNITS_PER_PIXEL = np.array([16, 16, 4], np.float32)
_MAX_UNITS = np.array([2**30, 2**30, 2**15 - 1], np.float32)


class PoseBuffer:
    """Quantised poses, in temporary files in `directory`.

    Call `add_track` for each track, then `create_tensors`.
    """

    def __init__(self, directory: Path, window: Window = DEFAULT_WINDOW) -> None:
        self._directory, self._window = directory, window
        # Tracks are 5 margins apart, so that no window or context spans two of them.
        self._margin_seconds = max(window.observed_seconds, window.predicted_seconds, 1)
        self._next_start_time = 0.0
        self.time_mappings: list[TimeMapping] = []  # by track
        self._first_rows = [0]  # of each track, followed by the row count
        self._sizes: list[tuple[int, int]] = []
        self._times = ArrayFile(directory, np.float64)
        # "final" is added once it differs from "live", and "alternate" once a track has one.
        self._files = {"live": ArrayFile(directory, np.int16, (POSE_POINTS, 3))}

    def add_track(self, poses: Poses, alternate: np.ndarray | None = None) -> np.ndarray:
        """Append a track's first row and its valid rows.

        Args:
            alternate: A second live copy, (T, 78, 2 or 3).

        Returns:
            The buffer row of each track row, or of the last stored row before it.
        """
        is_stored = poses.valid.copy()
        is_stored[0] = True
        shift = self._next_start_time - poses.time[0]
        times = poses.time[is_stored] + shift
        self._times.append_rows(times)
        self._next_start_time = times[-1] + 5 * self._margin_seconds
        start_time, end_time = times[0] - 2 * self._margin_seconds, times[-1] + 1
        self.time_mappings.append(
            TimeMapping(poses.time_scale, poses.offset, shift, start_time, end_time)
        )
        self._sizes.append(poses.size)

        copies = [poses.live, poses.final]
        if alternate is not None:
            copies.append(alternate[..., :2])
        quantized = [_quantize_points(points[is_stored], poses.size) for points in copies]
        max_units = np.iinfo(self._files["live"].dtype).max
        if any((np.abs(units[..., :2]) > max_units).any() for units in quantized):
            self._files = {name: _copy_as_int32(file) for name, file in self._files.items()}
        start = self._first_rows[-1]
        self._append_rows(*(_pack_units(units, self._files["live"].dtype) for units in quantized))
        return start + np.cumsum(is_stored) - 1

    def _append_rows(
        self, live: np.ndarray, final: np.ndarray, alternate: np.ndarray | None = None
    ) -> None:
        files, missing = self._files, np.iinfo(live.dtype).min
        if "final" not in files and (live[..., :2] != final).any():
            files["final"] = ArrayFile(self._directory, live.dtype, final.shape[1:])
            for chunk in files["live"].iterate_chunks():
                files["final"].append_rows(chunk[..., :2])
        if "alternate" not in files and alternate is not None:
            files["alternate"] = ArrayFile(self._directory, live.dtype, final.shape[1:])
            for chunk in files["live"].iterate_chunks():
                files["alternate"].append_rows(np.full_like(chunk[..., :2], missing))
        if alternate is None:
            alternate = np.broadcast_to(missing, final.shape)
        rows_by_name = {"live": live, "final": final, "alternate": alternate}
        for name, file in files.items():
            file.append_rows(rows_by_name[name])
        self._first_rows.append(len(files["live"]))

    def create_tensors(self) -> None:
        """Create `time`, and the packed tensors `live`, `final` and `alternate`."""
        self.time = self._times.map_array().copy()
        self._track_starts = np.array(self._first_rows)
        self.load_tensors(None)

    def move_to(self, device: torch.device) -> None:
        """Copy the poses to a GPU, if that leaves half of its free memory to the model."""
        if device.type != "cuda" or self.live.is_cuda:
            return
        byte_count = sum(len(file) * file.row_bytes for file in self._files.values())
        if byte_count < torch.cuda.mem_get_info(device)[0] / 2:
            self.load_tensors(device)

    def load_tensors(self, device: torch.device | None) -> None:
        """Copy the poses to the memory of `device`. If that is None, map their files instead."""
        self._is_mapped = device is None
        packed = {name: torch.from_numpy(file.map_array()) for name, file in self._files.items()}
        if device:
            packed = {name: tensor.to(device, copy=True) for name, tensor in packed.items()}
        self.live = packed["live"]
        # As an alias of `live` it has the depth too: selecting rows of a view would copy all rows.
        self.final = packed.get("final", self.live)
        self.alternate = packed.get("alternate")
        sizes = torch.tensor(self._sizes, dtype=torch.float32)
        # Pixels per unit, by track and axis.
        scales = sizes.amin(1, keepdim=True) / torch.from_numpy(720 * _UNITS_PER_PIXEL)
        self.sizes, self._scales = sizes.to(self.live.device), scales.to(self.live.device)
        self._centres = torch.nn.functional.pad(self.sizes / 2, (0, 1))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the tensors and `time`, so that a worker process maps the files instead."""
        state = {name: value for name, value in vars(self).items() if not torch.is_tensor(value)}
        return state | {"time": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.time = self._times.map_array()
        self.load_tensors(None)

    def prefetch_windows(self, rows: np.ndarray, live_only: bool = False) -> None:
        """Start reading the windows that end at `rows` from disk, without waiting for them."""
        if not self._is_mapped:
            return
        bounds = [[-self._window.observed_seconds], [self._window.predicted_seconds]]
        starts, stops = np.searchsorted(self.time, self.time[rows] + bounds)
        self._files["live"].prefetch_rows(starts - 1, rows + 1)
        if live_only:
            return
        self._files.get("final", self._files["live"]).prefetch_rows(rows, stops + 2)
        if "alternate" in self._files:
            self._files["alternate"].prefetch_rows(starts - 1, rows + 1)

    def get_track_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the track that each row belongs to."""
        return np.searchsorted(self._track_starts, rows, side="right") - 1

    def cut_windows(
        self, packed: Tensor, rows: np.ndarray, offsets: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Interpolate `live`, `final` or `alternate` at `offsets` seconds from each row.

        Returns:
            Pixels (B, len(offsets), 78, axes), NaN for a row of -1, and image sizes (B, 2).
        """
        indices = find_interpolation_indices(self.time, self.time[rows, None] + offsets)
        indices.fraction[rows < 0] = np.nan
        nearer, farther, fraction, tracks = (
            copy_to_device(array, packed.device)
            for array in (*indices, self.get_track_indices(rows.clip(0)))
        )
        # This is `resample_poses` in fewer passes, since it is a large part of a training step.
        points = _unpack_rows(packed, nearer)
        if indices.fraction.any():
            difference = _unpack_rows(packed, farther).sub_(points).nan_to_num_()
            points.addcmul_(difference, fraction[..., None])
        axis_count = packed.shape[-1]
        points.mul_(self._scales[tracks, :axis_count].repeat(1, POSE_POINTS)[:, None])
        points.add_(self._centres[tracks, :axis_count].repeat(1, POSE_POINTS)[:, None])
        return points.unflatten(2, (POSE_POINTS, axis_count)), self.sizes[tracks]


def copy_to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy through pinned memory, so that the host can cut the next batch in the meantime."""
    tensor = torch.as_tensor(values)
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _quantize_points(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Convert pixels to rounded units from the image's centre. NaN stays NaN."""
    axes = slice(points.shape[-1])
    centre = np.array([*size, 0], np.float32)[axes] / 2
    units = (points - centre) * (_UNITS_PER_PIXEL[axes] / get_image_scale(size))
    return units.round().clip(-_MAX_UNITS[axes], _MAX_UNITS[axes])


def _pack_units(units: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast to the integer `dtype`, whose minimum represents NaN."""
    return np.nan_to_num(units, nan=np.iinfo(dtype).min).astype(dtype)


def _unpack_rows(packed: Tensor, rows: Tensor) -> Tensor:
    """Return the rows (B, T) of `packed` as float units (B, T, 78 * axes), NaN where missing."""
    units = packed.index_select(0, rows.flatten()).float().view(*rows.shape, -1)
    return torch.threshold_(units, torch.iinfo(packed.dtype).min, torch.nan)


def _copy_as_int32(packed: ArrayFile) -> ArrayFile:
    """Return an int32 copy of `packed`, in which the minimum still represents NaN."""
    converted = ArrayFile(packed.directory, np.int32, packed.row_shape)
    for chunk in packed.iterate_chunks():
        is_missing = chunk == np.iinfo(packed.dtype).min
        converted.append_rows(np.where(is_missing, np.iinfo(np.int32).min, chunk.astype(np.int32)))
    return converted
