"""The models that a config can name.

Classes are listed by import path, so that planning a run imports none of them. What the planner
must know about a model is in its `ModelEntry` and its settings class.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from dyadcast.class_registry import Registry
from dyadcast.config import DEFAULT_WINDOW, Count, Fraction, NonNegative, Positive, TrainSettings

_TRAIN_KEYS = frozenset(TrainSettings.model_fields)
_VELOCITY_KEYS = frozenset({"velocity_frames", "velocity_of"})


class ModelSettings(TrainSettings):
    """The config's `train` section as one model reads it. A custom model accepts every key."""

    horizon: Count = DEFAULT_WINDOW.predicted  # a model sets it from its window

    unsupported_keys: ClassVar[frozenset[str]] = frozenset()  # an error in an experiment
    inherited_keys: ClassVar[frozenset[str]] = _TRAIN_KEYS  # from `train` to an experiment
    ignored_keys: ClassVar[frozenset[str]] = frozenset()  # changing one does not retrain
    # If true, setting a key to the default of `TrainSettings` is a change, and retrains.
    overrides_defaults: ClassVar[bool] = False

    @classmethod
    def get_corpus_defaults(cls, minutes: float) -> dict[str, Any]:
        """Return the defaults that depend on the training data's length, in person-minutes."""
        return {}


class PaperSettings(ModelSettings):
    unsupported_keys = frozenset({"goal"})
    ignored_keys = _VELOCITY_KEYS


class BaselineSettings(ModelSettings):
    unsupported_keys = frozenset({"goal", "pretrained"})
    inherited_keys = _VELOCITY_KEYS | {"parts"}
    ignored_keys = _VELOCITY_KEYS


class LinearPropSettings(BaselineSettings):
    ignored_keys = frozenset()


class LinearSettings(BaselineSettings):
    inherited_keys = frozenset({"parts", "stride", "hold_out"})


class GaussianSettings(BaselineSettings):
    inherited_keys = _TRAIN_KEYS


class DyadnetSettings(ModelSettings):
    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.05
    dropout: Fraction | None = 0.3
    val_stride: Count = 5
    early_stopping: bool = False
    max_epochs: Count = 1000

    unsupported_keys = frozenset(
        {"offsets", "inputs", "metadata_size", "accelerate", "validation_metric"}
    )
    # `train.width` is chosen for the papers' models, which are a thousand times as large.
    inherited_keys = _TRAIN_KEYS - {"width"}
    ignored_keys = _VELOCITY_KEYS
    overrides_defaults = True

    @classmethod
    def get_corpus_defaults(cls, minutes: float) -> dict[str, Any]:
        scale = minutes / 15  # 15 person-minutes give a width of 1
        width = min(max(round(2 * scale ** (1 / 3)) / 2, 1), 6)
        max_steps = max(round(1600 * scale**0.6), 200)
        return {
            "width": width,
            "batch_size": round(64 * width),
            "max_steps": max_steps,
            "validate_every": max(max_steps // 8, 100),
        }


class TrainingCost(NamedTuple):
    """The cost of training on one window, at a width of 1. `gpu_milliseconds` is assumed."""

    cpu_milliseconds: float
    megabytes: float
    gpu_milliseconds: float


_SEQ2SEQ_LSTM_COST = TrainingCost(124, 10.6, 0.3)

# A baseline needs no training data. A fitted baseline does, but is not a network.
type ModelKind = Literal["baseline", "fitted", "network"]


@dataclass(frozen=True)
class ModelEntry:
    """What the planner knows about a model. The defaults describe a custom model."""

    import_path: str
    settings_class: type[ModelSettings] = ModelSettings
    cost: TrainingCost = _SEQ2SEQ_LSTM_COST
    kind: ModelKind = "network"
    is_small: bool = False  # for a network: trains on one thread at any width
    draws_samples: bool = False  # which makes its evaluation slower
    reference_label: str | None = None  # if set, other models' scores are compared with its own

    def get_thread_count(self, width: float) -> int:
        """Return the threads for training. Small models gain more from running in parallel."""
        return 1 if self.kind != "network" or self.is_small or width <= 0.25 else 4


def _create_baseline_entry(
    class_name: str, settings_class: type[ModelSettings] = BaselineSettings, **options: Any
) -> ModelEntry:
    import_path = f"dyadcast.forecast.baselines:{class_name}"
    return ModelEntry(import_path, settings_class, kind="baseline", **options)


def _create_paper_entry(import_path: str, cost: TrainingCost) -> ModelEntry:
    return ModelEntry(f"dyadcast.forecast.papers.{import_path}", PaperSettings, cost)


MODEL_ENTRIES = {
    "zero_velocity": _create_baseline_entry("ZeroVelocity", reference_label="zero velocity"),
    "linear_prop": _create_baseline_entry("LinearProp", LinearPropSettings),
    "rto_mean": _create_baseline_entry("RtoMean"),
    "rto_mean_l": _create_baseline_entry("RtoMeanL"),
    "damped_velocity": ModelEntry(
        "dyadcast.forecast.linear:DampedVelocity",
        LinearSettings,
        kind="fitted",
        reference_label="damped velocity",
    ),
    "linear_ar": ModelEntry("dyadcast.forecast.linear:LinearAr", LinearSettings, kind="fitted"),
    "gaussian": ModelEntry(
        "dyadcast.forecast.gaussian:Gaussian", GaussianSettings, kind="fitted", draws_samples=True
    ),
    "dyadnet": ModelEntry(
        "dyadcast.forecast.dyadnet.model:Dyadnet",
        DyadnetSettings,
        TrainingCost(1.4, 0.2, 0.1),
        is_small=True,
        draws_samples=True,
    ),
    "seq2seq_lstm": _create_paper_entry("seq2seq:Seq2seqLstm", _SEQ2SEQ_LSTM_COST),
    "seq2seq_gru": _create_paper_entry("seq2seq:Seq2seqGru", TrainingCost(119, 6.8, 0.3)),
    "tcn": _create_paper_entry("tcn:Tcn", TrainingCost(13, 1.2, 0.1)),
    "tcn_lstm": _create_paper_entry("tcn:TcnLstm", TrainingCost(60, 5.7, 0.3)),
    "tcn_gru": _create_paper_entry("tcn:TcnGru", TrainingCost(58, 5.7, 0.3)),
    "tcn_mlp": _create_paper_entry("tcn:TcnMlp", TrainingCost(36, 3.7, 0.1)),
    "stgnn": _create_paper_entry("stgnn:Stgnn", TrainingCost(226, 38, 1)),
    "transformer_t": _create_paper_entry("transformer:TransformerT", TrainingCost(103, 13, 0.3)),
    "transformer_st": _create_paper_entry("transformer:TransformerSt", TrainingCost(553, 65, 1.5)),
}
MODELS = Registry("model", {name: entry.import_path for name, entry in MODEL_ENTRIES.items()})
REFERENCE_LABELS = {
    name: entry.reference_label for name, entry in MODEL_ENTRIES.items() if entry.reference_label
}


def get_model_entry(name: str) -> ModelEntry:
    """Return the entry of a registered model, or the default entry for an import path."""
    return MODEL_ENTRIES.get(name) or ModelEntry(name)


def list_models(*kinds: ModelKind) -> list[str]:
    """Return the names of the registered models of the given kinds."""
    return [name for name, entry in MODEL_ENTRIES.items() if entry.kind in kinds]
