"""The training loop of all networks, with early stopping, checkpoints and CUDA graphs."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import GradScaler, Tensor, nn

from dyadcast.errors import DyadcastError
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.loss_log import LossLog, LossRow, format_losses
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.io.atomic import write_atomically
from dyadcast.registry import ModelSettings
from dyadcast.runtime.device import choose_device
from dyadcast.runtime.progress import track_progress

log = logging.getLogger(__name__)

type Metric = Callable[[Batch], tuple[Tensor, Tensor]]  # returns a sum and a count

CHECKPOINT_SECONDS = 60.0
_MIN_STEPS_TO_COMPILE = 20_000  # compiling takes minutes
_GRAPH_WARM_UP_PASSES = 2  # in which libraries choose kernels and allocate their workspaces


class TrainableModel(Protocol):
    """What the trainer uses of a `NeuralForecaster`, which documents each member."""

    settings: ModelSettings
    keeps_best_weights: bool
    supports_cuda_graph: bool

    @property
    def network(self) -> nn.Module: ...
    @property
    def selects_by_mpjpe(self) -> bool: ...
    def optimiser(self) -> torch.optim.Optimizer: ...
    def rate_factor(self, done: float) -> float: ...
    def compute_horizon_loss(self, batch: Batch) -> tuple[Tensor, Tensor]: ...
    def sum_distances(self, batch: Batch) -> tuple[Tensor, Tensor]: ...


@dataclass
class TrainingState:
    """The progress that a checkpoint stores beside the network and the optimiser."""

    step: int = 0
    seconds: float = 0
    losses: list[LossRow] = field(default_factory=list)  # one row per validation
    step_losses: list[Tensor] = field(default_factory=list)  # since the last validation
    best_weights: dict[str, Tensor] = field(default_factory=dict)


class Trainer:
    """Trains `model.network` in place. It moves the network and `data` to `settings.device`."""

    def __init__(self, model: TrainableModel, data: TrainingSet, seed: int) -> None:
        self.model, self.data, self.seed = model, data, seed
        self.name = data.experiment_name or type(model).__name__
        self.settings = settings = model.settings
        self.device = choose_device(settings.device)
        self.network = model.network.to(self.device)
        data.move_to(self.device)
        self.optimiser = model.optimiser()
        self.state = TrainingState()

        self.steps_per_epoch = math.ceil(len(data.train) / settings.batch_size)
        self.min_batch_size = len(data.train) // self.steps_per_epoch
        self.last_step = self.steps_per_epoch * settings.max_epochs
        self.last_step = min(self.last_step, settings.max_steps or self.last_step)
        self.microbatch_count = 1  # Transformer_ST needs about 32 GB for an undivided batch
        self._base_rates = [group["lr"] for group in self.optimiser.param_groups]

        self._uses_cuda_graph = (
            settings.accelerate and model.supports_cuda_graph and self.device.type == "cuda"
        )
        self._graph_step: CudaGraphStep | None = None
        self._scaler = GradScaler(init_scale=2**10, enabled=self._uses_cuda_graph)
        self._keeps_best = model.keeps_best_weights or settings.early_stopping
        # The MPJPE costs a second validation pass, so it is computed only for selection.
        self._criterion = "val_mpjpe" if model.selects_by_mpjpe else "val_loss"

    def train_network(self) -> list[LossRow]:
        """Train until a limit or early stopping, and return one row of losses per validation.

        The network is left on the CPU in eval mode, with the selected weights.
        """
        self._log_start()
        checkpoint_path = self.data.checkpoint_path
        if checkpoint_path and checkpoint_path.exists():
            self._load_checkpoint(checkpoint_path)
            log.info("%s: Resuming after step %d", self.name, self.state.step)
        with LossLog(self.name, self.data.event_directory, self.state.losses) as loss_log:
            if not self.state.step and self._criterion == "val_mpjpe":
                loss_log.add_row(self._run_validation())  # the initial weights are a candidate
            self._run_remaining_steps(loss_log)
        if self._keeps_best:
            self._log_best_step()
        self.network.load_state_dict(self.state.best_weights)
        self.network.cpu().eval()
        return self.state.losses

    def _run_remaining_steps(self, loss_log: LossLog) -> None:
        state, checkpoint_path = self.state, self.data.checkpoint_path
        max_seconds = 60 * (self.settings.max_minutes or math.inf)
        start_time = time.monotonic() - state.seconds
        checkpoint_seconds = state.seconds
        step_count = self.last_step - state.step
        with track_progress(f"Training {self.name}", step_count, self._format_status) as advance:
            for step, rows in enumerate(self._iterate_rows(state.step), state.step + 1):
                progress = max(step / (self.last_step + 1), state.seconds / max_seconds)
                self._set_learning_rates(min(progress, 1))
                state.step_losses.append(self.run_step(step, rows))
                state.step, state.seconds = step, time.monotonic() - start_time
                advance(1)

                is_last = step == self.last_step or progress >= 1
                ends_epoch = step % self.steps_per_epoch == 0
                if is_last or ends_epoch or step % self.settings.validate_every == 0:
                    loss_log.add_row(self._run_validation())
                    if is_last or self._should_stop_early():
                        break
                if checkpoint_path and state.seconds - checkpoint_seconds >= CHECKPOINT_SECONDS:
                    self._save_checkpoint(checkpoint_path)
                    checkpoint_seconds = state.seconds

    def _format_status(self) -> str:
        """Return the step, the mean loss since the last validation, and that validation's."""
        state = self.state
        row = state.losses[-1] if state.losses else {}
        row = row | {"train_loss": self._compute_train_loss()}
        may_stop_early = self.settings.early_stopping or self.settings.max_minutes
        limit = f"at most {self.last_step}" if may_stop_early else self.last_step
        return f"step {state.step} of {limit}, {format_losses(row)}"

    def _compute_train_loss(self) -> float:
        """Return the mean loss of the steps since the last validation, or NaN without any."""
        losses = self.state.step_losses
        return torch.stack(losses).mean().item() if losses else math.nan

    def run_step(self, step: int, rows: np.ndarray) -> Tensor:
        """Take one optimiser step on the windows at `rows`, and return their mean loss."""
        self.network.train()
        loss = self._retry_on_out_of_memory(lambda: self._compute_gradients(step, rows))
        try:
            self._scaler.step(self.optimiser)
        except torch.OutOfMemoryError:  # its state is left incomplete, so there is no retry
            raise self._create_memory_error("in the optimiser's step") from None
        self._scaler.update()
        return loss

    def compute_validation_loss(self) -> float:
        """Return the mean loss over the validation windows."""
        return self._evaluate_metric(self.model.compute_horizon_loss)

    def _iterate_rows(self, completed_steps: int) -> Iterator[np.ndarray]:
        """Yield the rows of each remaining step. Their order depends only on the seed."""
        first_epoch, first_batch = divmod(completed_steps, self.steps_per_epoch)
        train = self.data.train
        rows = np.empty(len(train), np.min_scalar_type(train.max()))  # reused by every epoch
        for epoch in range(first_epoch, self.settings.max_epochs):
            rows[:] = train
            np.random.default_rng([self.seed, epoch]).shuffle(rows)
            yield from self.data.iterate_rows(rows, self.steps_per_epoch, first_batch)
            first_batch = 0

    def _set_learning_rates(self, progress: float) -> None:
        for group, base_rate in zip(self.optimiser.param_groups, self._base_rates, strict=True):
            group["lr"] = base_rate * self.model.rate_factor(progress)

    def _retry_on_out_of_memory[Result](self, compute: Callable[[], Result]) -> Result:
        """Call `compute`, and double the microbatch count after each out-of-memory error."""
        while True:
            try:
                return compute()
            except torch.OutOfMemoryError:
                if self.microbatch_count >= self.min_batch_size:
                    raise self._create_memory_error("at microbatch size 1") from None
                self.microbatch_count = min(2 * self.microbatch_count, self.min_batch_size)
                self._graph_step = None
                log.info(
                    "CUDA out of memory. Retrying with %d microbatches.", self.microbatch_count
                )

    def _create_memory_error(self, location: str) -> DyadcastError:
        width = self.settings.width
        return DyadcastError(f"CUDA out of memory {location}. Reduce train.width (now {width:g}).")

    def _compute_gradients(self, step: int, rows: np.ndarray) -> Tensor:
        """Accumulate the gradients over the microbatches, and return the mean loss."""
        if self._uses_cuda_graph:
            # A graph has one microbatch size, so the batch's remainder is dropped.
            microbatch_size = self.min_batch_size // self.microbatch_count
            rows = rows[: microbatch_size * self.microbatch_count]
            self._graph_step = self._graph_step or self._capture_graph(rows[:microbatch_size])
        # A seed per step gives a resumed run the same dropout masks. The CPU reads 32 bits of it.
        torch.manual_seed((self.seed * 1_000_003 + step) % 2**32)
        self.optimiser.zero_grad(set_to_none=not self._uses_cuda_graph)
        losses = []
        for microbatch_rows in np.array_split(rows, self.microbatch_count):
            batch = self.data.get_batch(microbatch_rows)
            if self._graph_step:
                losses.append(self._graph_step(batch))
            else:
                weight = len(microbatch_rows) / len(rows)
                loss = _compute_mean(*self.model.compute_horizon_loss(batch)) * weight
                loss.backward()
                losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _capture_graph(self, rows: np.ndarray) -> CudaGraphStep:
        sum_losses = self.model.compute_horizon_loss
        if self.last_step >= _MIN_STEPS_TO_COMPILE and not self.settings.max_minutes:
            sum_losses = torch.compile(sum_losses, dynamic=False)

        def compute_loss(batch: Batch) -> Tensor:
            return _compute_mean(*sum_losses(batch)) / self.microbatch_count

        # Without Triton or a C compiler, the graph captures the uncompiled pass.
        with torch._dynamo.config.patch(suppress_errors=True):
            return CudaGraphStep(compute_loss, self._scaler, self.data.get_batch(rows))

    def _run_validation(self) -> LossRow:
        """Append a row to the losses and return it, with a `train_loss` of NaN at step 0."""
        state, step = self.state, self.state.step
        train_loss = self._compute_train_loss()
        val_loss = self.compute_validation_loss()
        state.step_losses.clear()
        if step and not math.isfinite(train_loss + val_loss):
            raise DyadcastError(
                f"The loss is no longer finite at step {step}. "
                f"Lower train.learning_rate (now {self.settings.learning_rate:g})."
            )
        epoch = step / self.steps_per_epoch
        row = {"step": step, "epoch": epoch, "train_loss": train_loss, "val_loss": val_loss}
        if self._criterion == "val_mpjpe":
            row["val_mpjpe"] = self._evaluate_metric(self.model.sum_distances)
        state.losses.append(row)
        if not self._keeps_best or self._get_best_row() is row:
            weights = self.network.state_dict()
            state.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
        return row

    def _evaluate_metric(self, metric: Metric) -> float:
        """Return the mean of `metric` over the validation windows."""
        self.network.eval()
        return self._retry_on_out_of_memory(lambda: self._pool_validation_batches(metric))

    @torch.no_grad()
    def _pool_validation_batches(self, metric: Metric) -> float:
        # A CUDA graph keeps its memory allocated, which leaves less for validation.
        divisor = self.microbatch_count * (4 if self._uses_cuda_graph else 1)
        batch_size = math.ceil(self.settings.batch_size / divisor)
        batches = self.data.iterate_batches(self.data.val, len(self.data.val), batch_size)
        totals, counts = zip(*map(metric, batches), strict=True)
        return _compute_mean(torch.stack(totals).sum(), torch.stack(counts).sum()).item()

    def _get_best_row(self) -> LossRow:
        """Return the earliest validation with the lowest criterion."""
        return min(self.state.losses, key=lambda row: row[self._criterion])

    def _should_stop_early(self) -> bool:
        steps_since_best = self.state.step - self._get_best_row()["step"]
        max_steps_since_best = self.settings.patience * self.steps_per_epoch
        return self.settings.early_stopping and steps_since_best >= max_steps_since_best

    def _save_checkpoint(self, path: Path) -> None:
        """Store tensors as `group/name`. A group is `network`, `best` or a parameter index."""
        state = self.state
        groups = {"network": self.network.state_dict(), "best": state.best_weights}
        groups |= self.optimiser.state_dict()["state"]
        tensors = {
            f"{group}/{name}": tensor.cpu().clone(memory_format=torch.contiguous_format)
            for group, group_tensors in groups.items()
            for name, tensor in group_tensors.items()
        }
        history = state.step, state.seconds, state.losses, list(map(float, state.step_losses))
        metadata = {"history": json.dumps(history), "scaler": json.dumps(self._scaler.state_dict())}
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save(tensors, metadata))

    def _load_checkpoint(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with safe_open(path, "pt") as file:
            step, seconds, losses, step_losses = json.loads(file.metadata()["history"])
            if scaler_state := json.loads(file.metadata().get("scaler", "{}")):
                self._scaler.load_state_dict(scaler_state)
            for key in file.keys():  # noqa: SIM118 (not a dict)
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key)
        self.network.load_state_dict(groups.pop("network"))
        best_weights = groups.pop("best", {})
        optimiser_state = {int(index): tensors for index, tensors in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": optimiser_state})
        step_losses = list(torch.tensor(step_losses, device=self.device))
        self.state = TrainingState(step, seconds, losses, step_losses, best_weights)

    def _log_start(self) -> None:
        parameter_count = sum(parameter.numel() for parameter in self.network.parameters())
        log.info(
            "%s: Training %s weights on %s, with %d windows",
            self.name,
            f"{parameter_count:,}",
            self.device,
            len(self.data.train),
        )
        if self.device.type == "cpu" and parameter_count > 5e6:
            log.warning("%s trains slowly without a GPU. Try a train.width of 0.125.", self.name)

    def _log_best_step(self) -> None:
        best, name = self._get_best_row(), self._criterion
        log.info(
            "%s: Keeping the weights of step %d, with %s=%.4g",
            self.name,
            best["step"],
            name,
            best[name],
        )
        if best["step"] == 0:
            log.warning(
                "%s: No training step lowered the validation MPJPE. Keeping the initial weights.",
                self.name,
            )


class CudaGraphStep:
    """A forward and backward pass in float16, captured once as a CUDA graph and then replayed.

    A recurrent decoder is thousands of small kernels, and launching them from Python takes longer
    than running them. cuDNN's recurrent layers use float16 even under bfloat16 autocast, so the
    loss needs scaling in either case, and float16 is more precise and runs on older GPUs.

    Every batch must have the first one's shapes, and `compute_loss` must not synchronise.
    """

    def __init__(
        self, compute_loss: Callable[[Batch], Tensor], scaler: GradScaler, batch: Batch
    ) -> None:
        self._static_batch = batch.map_arrays(torch.clone)
        self._graph = torch.cuda.CUDAGraph()

        def run_pass() -> Tensor:
            with torch.autocast("cuda", torch.float16):
                loss = compute_loss(self._static_batch)
            scaler.scale(loss).backward()
            return loss.detach()

        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_GRAPH_WARM_UP_PASSES):
                run_pass()
        # The gradients exist by now, so each replay accumulates into them, as microbatches need.
        with torch.cuda.graph(self._graph, stream=stream):
            self._loss = run_pass()

    def __call__(self, batch: Batch) -> Tensor:
        """Add the gradients for `batch`, and return its loss."""
        static_tensors = self._static_batch.list_arrays()
        for static_tensor, tensor in zip(static_tensors, batch.list_arrays(), strict=True):
            static_tensor.copy_(tensor)
        self._graph.replay()
        return self._loss.clone()


def _compute_mean(total: Tensor, count: Tensor) -> Tensor:
    return total / count.clamp(min=1)
