"""Reports a training's losses to the log and, if it is installed, to TensorBoard."""

import logging
import math
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dyadcast.io.atomic import wrap_write_errors
from dyadcast.runtime.progress import get_next_log_time

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

log = logging.getLogger(__name__)

type LossRow = dict[str, float]  # a row of losses.csv

_LOSS_NAMES = ("train_loss", "val_loss", "val_mpjpe")


class LossLog:
    """A context manager that reports the validations of one training.

    Args:
        name: The experiment's name.
        event_directory: Where TensorBoard's event file is written, or None for no file.
        resumed_rows: The validations before the checkpoint from which the training resumes.
    """

    def __init__(
        self, name: str, event_directory: Path | None, resumed_rows: list[LossRow]
    ) -> None:
        self._name = name
        self._start_time, self._next_log_time = time.monotonic(), 0.0
        self._unlogged_row: LossRow | None = None
        self._writer: SummaryWriter | None = None
        if event_directory and find_spec("tensorboard"):
            self._writer = _create_writer(event_directory)
        self._write_events(resumed_rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._log_last_row()
        if self._writer:
            with wrap_write_errors(Path(self._writer.log_dir)):
                self._writer.close()

    def add_row(self, row: LossRow) -> None:
        """Report a validation. The log gets the first, the last, and others at intervals."""
        self._write_events([row])
        self._unlogged_row = row
        elapsed = time.monotonic() - self._start_time
        if elapsed >= self._next_log_time:
            self._next_log_time = get_next_log_time(elapsed)
            self._log_last_row()

    def _log_last_row(self) -> None:
        if row := self._unlogged_row:
            log.info("%s, step %d: %s", self._name, row["step"], format_losses(row))
        self._unlogged_row = None

    def _write_events(self, rows: list[LossRow]) -> None:
        if not self._writer:
            return
        with wrap_write_errors(Path(self._writer.log_dir)):
            for row in rows:
                for name, value in _select_losses(row).items():
                    self._writer.add_scalar(name, value, row["step"])
            self._writer.flush()


def format_losses(row: LossRow) -> str:
    """Return the losses that `row` has, as in `train_loss 1.5, val_loss 2`."""
    return ", ".join(f"{name} {value:.4g}" for name, value in _select_losses(row).items())


def _select_losses(row: LossRow) -> dict[str, float]:
    return {name: row[name] for name in _LOSS_NAMES if not math.isnan(row.get(name, math.nan))}


def _create_writer(directory: Path) -> SummaryWriter:
    """Replace the event files, which hold an earlier training or steps after the checkpoint."""
    from torch.utils.tensorboard import SummaryWriter

    with wrap_write_errors(directory):
        for path in directory.glob("events.out.tfevents.*"):
            path.unlink()
        # With `purge_step`, a running TensorBoard also discards the points that it has read.
        return SummaryWriter(str(directory), purge_step=0)
