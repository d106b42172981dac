"""The input of every model, and its assembly for both training and inference."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dyadcast.config import EvaluationProtocol
from dyadcast.features.context import ContextEncoder
from dyadcast.segments.windows import Poses


@dataclass
class Batch:
    """Windows in pixels, with NaN for missing points, as numpy arrays or torch tensors."""

    observed: Any  # (B, observed, 78, 3)
    size: Any  # (B, 2): the image's width and height
    future: Any = None  # (B, predicted, 78, 2), in training only
    partner: Batch | None = None  # with `settings.partner`; all NaN for a person without one
    context: dict[str, Any] = field(default_factory=dict)  # (B, size) by modality
    # The last `live_copy_frames` observed frames after and before the filter, (B, frames, 78, 2).
    # If the window has fewer, its first frame is repeated.
    filtered: Any = None
    unfiltered: Any = None  # all NaN for a track without unfiltered landmarks

    @property
    def last_pose(self) -> Any:
        """The x and y of the last observed frame, (B, 1, 78, 2)."""
        return self.observed[:, -1:, :, :2]

    def map_arrays(self, convert: Callable[[Any], Any]) -> Batch:
        """Return a batch with `convert` applied to each array."""
        return Batch(
            convert(self.observed),
            convert(self.size),
            None if self.future is None else convert(self.future),
            self.partner and self.partner.map_arrays(convert),
            {name: convert(values) for name, values in self.context.items()},
            None if self.filtered is None else convert(self.filtered),
            None if self.unfiltered is None else convert(self.unfiltered),
        )

    def list_arrays(self) -> list[Any]:
        """Return all arrays, the partner's included, in a fixed order."""
        arrays: list[Any] = []
        self.map_arrays(arrays.append)
        return arrays


class WindowSource(Protocol):
    """Poses from which windows are cut. Each of `rows` is a window's last observed frame."""

    def cut_observed(self, rows: np.ndarray) -> tuple[Any, Any]:
        """Return the person's windows (B, observed, 78, 3) and image sizes (B, 2)."""

    def cut_partner(self, rows: np.ndarray) -> tuple[Any, Any]:
        """Return the partner's windows and image sizes at the same times."""

    def cut_alternate(
        self, rows: np.ndarray, frame_count: int, protocol: EvaluationProtocol
    ) -> Any | None:
        """Return the last frames (B, frame_count, 78, 2) of `get_alternate_copy`, if any."""

    def encode_context(self, rows: np.ndarray, coder: ContextEncoder) -> dict[str, np.ndarray]:
        """Return a (B, size) array for each modality of `coder`."""


def build_batch(
    source: WindowSource,
    rows: np.ndarray,
    coder: ContextEncoder,
    protocol: EvaluationProtocol,
    has_partner: bool,
    live_copy_frames: int,
) -> Batch:
    """Assemble all that a model observes of the windows that end at `rows`."""
    batch = Batch(*source.cut_observed(rows))
    batch.context = source.encode_context(rows, coder)
    if has_partner:
        batch.partner = Batch(*source.cut_partner(rows))
    if live_copy_frames:
        recent = batch.observed[:, -live_copy_frames:, :, :2]
        alternate = source.cut_alternate(rows, recent.shape[1], protocol)
        if alternate is None:
            alternate = recent * np.nan
        recent = pad_history(recent, live_copy_frames)
        alternate = pad_history(alternate, live_copy_frames)
        if protocol.name == "filtered":
            batch.filtered, batch.unfiltered = recent, alternate
        else:
            batch.filtered, batch.unfiltered = alternate, recent
    return batch


def pad_history(poses: Any, min_frame_count: int) -> Any:
    """Repeat the first frame of `poses`, (B, frames, ...), until there are `min_frame_count`."""
    missing_count = min_frame_count - poses.shape[1]
    if missing_count <= 0:
        return poses
    return poses[:, [0] * missing_count + list(range(poses.shape[1]))]


def get_alternate_copy(poses: Poses, protocol: EvaluationProtocol) -> np.ndarray | None:
    """Return the live landmarks that are not `poses.live`: filtered or unfiltered."""
    return poses.unfiltered if protocol.name == "filtered" else poses.filtered
