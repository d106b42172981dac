"""The sentences on each experiment's model: its training, its checkpoint and its grid."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dyadcast.config import EvaluationProtocol, TrainSettings
from dyadcast.registry import get_model_entry
from dyadcast.report.methods.phrases import (
    format_count,
    format_range,
    group_keys_by_value,
    join_words,
)
from dyadcast.report.tables import CsvRow

_VALIDATION_SOURCES = {
    "sheet": "the val split",
    "participant": "participants held out of the training data",
    "recording": "recordings held out of the training data",
    "time": "the end of the one training recording",
}
_NETWORK_KEYS = {"learning_rate", "weight_decay", "batch_size"}  # stated even at their defaults
# These do not define a model, or the paragraph states their effect.
_OMITTED_KEYS = {"device", "max_epochs", "max_steps", "max_minutes", "early_stopping", "patience"}
_OMITTED_KEYS |= {"validate_every", "val_stride", "validation_metric", "hold_out", "params"}


@dataclass
class ExperimentRecord:
    """What a run has stored about one experiment. A list has an element per fold.

    Attributes:
        headers: The contents of the first seed's model.json. Empty for external predictions.
        losses: The rows of its losses.csv.
        seed_count: The number of trainings per fold.
        uses_val_split: Whether the validation tracks are the sheet's val rows.
        scope: The annotation set and the tasks of its training data, if it names them.
        grid_rows: Its candidates' rows of scores/grid.csv.
    """

    headers: list[dict[str, Any]]
    losses: list[list[CsvRow]]
    seed_count: int
    uses_val_split: bool
    scope: str
    grid_rows: list[CsvRow]


def describe_experiments(records: dict[str, ExperimentRecord]) -> Iterator[str]:
    """Yield the sentences on all experiments. Those with equal sentences share them."""
    names = [_format_name(name, record) for name, record in records.items()]
    yield f"The models are {join_words(names)}."
    for describe in (_describe_training, _describe_checkpoint, _describe_grid, _describe_seeds):
        predicates = {name: describe(record) for name, record in records.items()}
        for predicate, names in group_keys_by_value(predicates).items():
            yield f"For {join_words(names)}, {predicate}."


def describe_validation_source(header: dict[str, Any], uses_val_split: bool) -> str:
    """Return the origin of the validation windows of the model with this model.json."""
    method = header["provenance"]["windows"]["held_out_by"]
    if method == "sheet" and not uses_val_split:  # a grid, or UDIVA, assigns train rows to val
        method = "recording"
    return _VALIDATION_SOURCES[method]


def _format_name(name: str, record: ExperimentRecord) -> str:
    model = record.headers[0]["model"] if record.headers else name
    return name if model == name else f"{name} ({model})"


def _describe_training(record: ExperimentRecord) -> str:
    if not record.headers:
        return "the forecasts were read from a file"
    settings = _describe_settings(record)
    trained_headers = _list_trained_headers(record)
    if not trained_headers:
        return "no training took place" + (f" ({settings})" if settings else "")
    windows = format_range([header["provenance"]["windows"]["train"] for header in trained_headers])
    text = f"the training set had {windows} windows{record.scope}"
    if len(record.headers) > 1:
        text += " per fold"
    last_steps = [rows[-1]["step"] for rows in record.losses if rows]
    if steps := [round(float(step)) for step in last_steps if step]:
        seed = " with the first seed" if record.seed_count > 1 else ""
        text += f", and training ran for {format_range(steps)} steps{seed}"
    return text + (f" ({settings})" if settings else "")


def _list_trained_headers(record: ExperimentRecord) -> list[dict[str, Any]]:
    return [
        header for header in record.headers if header["parts"] and "windows" in header["provenance"]
    ]


def _describe_settings(record: ExperimentRecord) -> str:
    """Return the settings other than the defaults and the grid's, with each fold's value."""
    model = record.headers[0]["model"]
    settings_class = get_model_entry(model).settings_class
    is_network = record.headers[0]["provenance"].get("keeps_best_weights") is not None
    omitted_keys = _OMITTED_KEYS | settings_class.ignored_keys | settings_class.unsupported_keys
    omitted_keys |= {key for row in record.grid_rows for key in json.loads(row["settings"])}
    defaults = TrainSettings().model_dump(mode="json")
    protocol = EvaluationProtocol(**record.headers[0].get("protocol", {}))  # format 1 has none
    defaults["horizon"] = protocol.window.predicted
    values: dict[str, list[Any]] = {}
    for header in record.headers:
        settings = dict(header["settings"])
        settings |= {f"params.{key}": value for key, value in settings.get("params", {}).items()}
        for key in sorted(settings.keys() - omitted_keys):
            values.setdefault(key, []).append(settings[key])
    return ", ".join(
        _format_setting(key, *fold_values)
        for key, fold_values in values.items()
        if (is_network and key in _NETWORK_KEYS)
        or any(value != defaults.get(key) for value in fold_values)
    )


def _format_setting(key: str, *values: Any) -> str:
    return f"{key.removeprefix('params.')} = {' or '.join(_format_distinct_values(values))}"


def _format_distinct_values(values: Iterable[Any]) -> list[str]:
    texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return list(dict.fromkeys(texts))


def _describe_checkpoint(record: ExperimentRecord) -> str:
    descriptions = []
    for header, losses in zip(record.headers, record.losses, strict=True):
        keeps_best = header["provenance"].get("keeps_best_weights")
        if keeps_best is None or not losses:
            continue
        settings = header["settings"]
        if not (keeps_best or settings["early_stopping"]):
            descriptions.append("the final weights were kept")
            continue
        metric = "MPJPE" if losses[0].get("val_mpjpe") else "loss"
        source = describe_validation_source(header, record.uses_val_split)
        text = f"the checkpoint with the lowest {metric} on {source} was kept"
        if metric == "MPJPE" and _has_kept_initial_weights(losses):
            seed = ", with the first seed" if record.seed_count > 1 else ""
            text += f" (the initial weights{seed})"
        if settings["early_stopping"]:
            patience = format_count(settings["patience"], "epoch")
            text += f", with early stopping after {patience} without improvement"
        descriptions.append(text)
    return ", or in other folds ".join(dict.fromkeys(descriptions))


def _has_kept_initial_weights(losses: list[CsvRow]) -> bool:
    best_row = min(losses, key=lambda row: float(row["val_mpjpe"] or "inf"))
    return float(best_row["step"]) == 0


def _describe_grid(record: ExperimentRecord) -> str:
    if not record.grid_rows:
        return ""
    combinations = [json.loads(row["settings"]) for row in record.grid_rows]
    axes = []
    for key in combinations[0]:
        values = _format_distinct_values([combination[key] for combination in combinations])
        axes.append(f"{key.removeprefix('params.')} in {{{', '.join(values)}}}")
    winners = {
        row["fold"]: ", ".join(_format_setting(key, value) for key, value in combination.items())
        for row, combination in zip(record.grid_rows, combinations, strict=True)
        if row["selected"] == "True"
    }
    selections = []
    for winner, folds in group_keys_by_value(winners).items():
        noun = "fold" if len(folds) == 1 else "folds"
        selections.append(f"{winner} in {noun} {join_words(folds)}" if folds[0] else winner)
    source = _VALIDATION_SOURCES["sheet" if record.uses_val_split else "recording"]
    return (
        f"a grid search over {join_words(axes)} selected the lowest MPJPE on {source}: "
        + "; ".join(selections)
    )


def _describe_seeds(record: ExperimentRecord) -> str:
    if not (headers := _list_trained_headers(record)):
        return ""
    seed = headers[0]["provenance"]["seed"]
    if record.seed_count == 1:
        return f"scores are from one random seed ({seed})"
    seeds = join_words(str((seed + index) % 2**32) for index in range(record.seed_count))
    return f"scores are means over {record.seed_count} random seeds ({seeds})"
