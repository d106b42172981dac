"""The base class of the models that are torch networks."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dyadcast.errors import DyadcastError
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.forecaster import Forecaster
from dyadcast.forecast.store import load_model
from dyadcast.forecast.trainer import Trainer
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.skeleton import POSE_PARTS

type WeightShapes = dict[str, tuple[int, ...]]


class NeuralForecaster(Forecaster):
    """A subclass overrides `build`, `pixels` and `loss`. The last two get batches of tensors."""

    keeps_best_weights = True  # if false, training keeps the last weights
    supports_cuda_graph = False  # true if `loss` launches the same kernels for every batch
    # The current name of each torch attribute that had another in model format 1.
    renamed_attributes: ClassVar[dict[str, str]] = {}

    @cached_property
    def network(self) -> nn.Module:
        """The result of `build`, in eval mode outside training."""
        return self.build().eval()

    @property
    def selects_by_mpjpe(self) -> bool:
        return self.keeps_best_weights and self.settings.validation_metric == "mpjpe"

    def build(self) -> nn.Module:
        """Create the network, from `self.settings` and `self.coder.sizes`."""
        raise NotImplementedError

    def pixels(self, batch: Batch) -> Tensor:
        """Return the forecast in pixels, (B, predicted, 78, 2)."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a sum of errors and their count, so that means do not depend on the batch size."""
        raise NotImplementedError

    def optimiser(self) -> torch.optim.Optimizer:
        """Create the optimiser. The default is the thesis's AMSGrad."""
        return torch.optim.Adam(
            self.network.parameters(),
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            amsgrad=True,
            fused=True,
        )

    def rate_factor(self, done: float) -> float:
        """Return the learning rate's multiplier after the fraction `done` of the training."""
        return 1

    def compute_horizon_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return `loss` over the first `settings.horizon` frames.

        The built-in losses apply the horizon themselves. Any other gets NaN for the later frames.
        """
        if _is_built_in(self.loss):
            return self.loss(batch)
        horizon = self.settings.horizon
        if horizon < batch.future.shape[1]:
            batch = replace(batch, future=batch.future.clone())
            batch.future[:, horizon:] = torch.nan
        match self.loss(batch):
            case (Tensor() as total, count) if total.numel() == 1:
                return total, torch.as_tensor(count, device=total.device)
        raise DyadcastError(
            f"{_describe_method(self.loss)} must return a pair: the sum of the losses, as a scalar "
            "tensor, and their count."
        )

    def sum_distances(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the sum and the count of the MPJPE over all future frames, in 720p pixels.

        A point that the model forecasts as NaN is scored at its last observed position.
        """
        forecast = self.pixels(replace(batch, future=None))
        if forecast.shape != batch.future.shape:
            raise DyadcastError(
                f"{_describe_method(self.pixels)} returned the shape {tuple(forecast.shape)}. "
                f"Expected {tuple(batch.future.shape)}."
            )
        forecast = torch.where(forecast.isnan(), batch.last_pose, forecast)
        scale = batch.size.amin(dim=1)[:, None, None] / 720
        distances = (forecast - batch.future).norm(dim=-1) / scale
        is_scored = batch.last_pose[..., 0].isfinite() & batch.future[..., 0].isfinite()
        for part in POSE_PARTS.keys() - self.parts:
            is_scored[..., POSE_PARTS[part]] = False
        return distances.where(is_scored, 0).sum(), is_scored.sum()

    def fit(self, data: TrainingSet, seed: int) -> list[dict[str, float]]:
        defaults = self.settings.get_corpus_defaults(data.minutes)
        pretrained = self._load_pretrained()
        if pretrained:
            defaults["width"] = pretrained.settings.width
        explicit_values = self.settings.model_dump(exclude_unset=True)
        self.settings = self.settings_class(**defaults | explicit_values)
        torch.manual_seed(seed)
        self.network = self.build()
        if pretrained:
            self._copy_matching_weights(pretrained)
        return Trainer(self, data, seed).train_network()

    def forecast(self, batch: Batch) -> np.ndarray:
        with torch.inference_mode():
            return self.pixels(batch.map_arrays(torch.tensor)).numpy()

    def get_weights(self) -> dict[str, np.ndarray]:
        return {key: tensor.numpy() for key, tensor in self.network.state_dict().items()}

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """Restore stored weights. Raise a ValueError if they do not match the settings."""
        if _is_built_in(type(self)):
            # The meta device allocates nothing, whatever size a damaged model.json specifies.
            with torch.device("meta"), _SkipRandomInit():
                state = self.build().state_dict()
        else:
            state = self.network.state_dict()  # a custom `build` may need real values
        shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
        weights = self.migrate_weights(weights, shapes)
        if _is_built_in(type(self)):
            _check_weight_shapes(weights, shapes)
        self.network.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})

    def migrate_weights(
        self, weights: dict[str, np.ndarray], shapes: WeightShapes
    ) -> dict[str, np.ndarray]:
        """Convert weights of model format 1 for a network whose state dict has `shapes`."""

        def rename_key(key: str) -> str:
            return ".".join(self.renamed_attributes.get(name, name) for name in key.split("."))

        return {key if key in shapes else rename_key(key): array for key, array in weights.items()}

    def _load_pretrained(self) -> NeuralForecaster | None:
        if not (directory := self.settings.pretrained):
            return None
        model = load_model(directory, None if _is_built_in(type(self)) else type(self))
        if not isinstance(model, type(self)) or not model.parts:
            raise DyadcastError(f"{directory}: is not a trained {type(self).__name__}.")
        return model

    def _copy_matching_weights(self, pretrained: NeuralForecaster) -> None:
        """Copy the layers that both networks have. A modality's layers may be in only one."""
        state = self.network.state_dict()
        matching = {
            key: tensor
            for key, tensor in pretrained.network.state_dict().items()
            if key in state and state[key].shape == tensor.shape
        }
        width, pretrained_width = self.settings.width, pretrained.settings.width
        if width != pretrained_width or 2 * len(matching) < len(state):
            raise DyadcastError(
                f"{self.settings.pretrained}: has width {pretrained_width:g} and {len(matching)} "
                f"matching tensors. Expected width {width:g} and at least half of {len(state)}."
            )
        self.network.load_state_dict(matching, strict=False)


class _SkipRandomInit(TorchFunctionMode):
    """Skips in-place random fills, whose meta kernels take 0.3 s to import sympy."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function.__name__ in {"uniform_", "normal_", "kaiming_uniform_"}:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs)


def _check_weight_shapes(weights: dict[str, np.ndarray], shapes: WeightShapes) -> None:
    for key in sorted(weights.keys() | shapes.keys()):
        actual = weights[key].shape if key in weights else None
        if actual != shapes.get(key):
            raise ValueError(
                f"its weights do not match its settings: {key} has the shape {actual}, "
                f"expected {shapes.get(key)}"
            )


def _describe_method(method: Callable[..., Any]) -> str:
    """Return a method's qualified name, file and line."""
    code = inspect.unwrap(method).__code__
    return f"{code.co_qualname} ({code.co_filename}, line {code.co_firstlineno})"


def _is_built_in(definition: object) -> bool:
    """Return whether a class or a method is defined in dyadcast."""
    return definition.__module__.startswith("dyadcast.")
