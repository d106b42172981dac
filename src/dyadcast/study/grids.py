"""The expansion of an experiment's `grid` into one candidate experiment per combination."""

import json
import math
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from pydantic import ValidationError

from dyadcast.config import ExperimentSettings, TrainSettings
from dyadcast.errors import DyadcastError, suggest_name
from dyadcast.registry import MODELS, get_model_entry
from dyadcast.runtime.hashing import compute_short_hash
from dyadcast.study.custom_models import find_unread_settings

type Combination = dict[str, Any]  # a value for each key of a grid

PARAMS_PREFIX = "params."
_MAX_COMBINATIONS = 1000
_MAX_LABEL_LENGTH = 80
# All candidates validate on the same data, and the device changes no result.
_FIXED_KEYS = {"hold_out", "device", "params"}


def expand_grid(name: str, experiment: ExperimentSettings) -> dict[str, Combination]:
    """Return the combinations of the grid of the experiment `name`, by candidate name.

    A name depends only on its combination, so extending a grid retrains no existing candidate.
    """
    grid = experiment.grid
    _check_keys(name, experiment)
    combination_count = math.prod(map(len, grid.values()))
    if combination_count > _MAX_COMBINATIONS:
        raise DyadcastError(
            f"experiments.{name}.grid: has {combination_count} combinations. "
            f"Expected at most {_MAX_COMBINATIONS}."
        )
    combinations = {}
    for values in product(*grid.values()):
        combination = dict(zip(grid, values, strict=True))
        candidate = f"{name}-{_format_label(combination)}"
        if candidate in combinations:
            raise DyadcastError(f"experiments.{name}.grid: repeats the combination {combination}.")
        combinations[candidate] = combination
    return combinations


def apply_combination(
    name: str, experiment: ExperimentSettings, combination: Combination
) -> ExperimentSettings:
    """Return the settings of one candidate of the experiment `name`, without a grid."""
    values = experiment.model_dump(exclude_unset=True, exclude={"grid"})
    for key, value in combination.items():
        if key.startswith(PARAMS_PREFIX):
            values.setdefault("params", {})[key.removeprefix(PARAMS_PREFIX)] = value
        else:
            values[key] = value
    try:
        return ExperimentSettings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        field, message = problem["loc"][0], problem["msg"].removeprefix("Value error, ")
        raise DyadcastError(
            f"experiments.{name}.grid.{field}: {message}, not {problem['input']!r}"
        ) from None


def _check_keys(name: str, experiment: ExperimentSettings) -> None:
    """Raise for a `train` key of the grid that cannot change the model."""
    model = experiment.model or name
    entry = get_model_entry(model)
    settings_class = entry.settings_class
    valid_keys = set(TrainSettings.model_fields)
    if entry.kind != "network":
        valid_keys &= settings_class.inherited_keys
    valid_keys -= settings_class.unsupported_keys | settings_class.ignored_keys | _FIXED_KEYS
    is_custom = model not in MODELS.entries
    unread_keys = find_unread_settings(model) if is_custom else set()
    valid_keys -= unread_keys
    for key in experiment.grid:
        if key in valid_keys or key.startswith(PARAMS_PREFIX):
            continue
        if key in _FIXED_KEYS:
            raise DyadcastError(f"experiments.{name}.grid: {key} cannot vary between candidates.")
        hint = suggest_name(key, valid_keys | {PARAMS_PREFIX + p for p in experiment.params})
        if key in unread_keys:
            hint = f"Its class does not read self.settings.{key}."
        if is_custom:
            hint += f" For self.params[{key!r}], the key is {PARAMS_PREFIX}{key}."
        raise DyadcastError(f"experiments.{name}.grid: {model} has no setting {key}. {hint}")


def _format_label(combination: Combination) -> str:
    """Return a file name such as `hidden_32-learning_rate_0.001`."""
    label = "-".join(_format_items(combination))
    # Lower case only, since some file systems ignore case.
    safe_label = re.sub(r"[^a-z0-9_.-]+", "_", label.lower())[:_MAX_LABEL_LENGTH].rstrip("._")
    if safe_label == label:
        return label
    return f"{safe_label}-{compute_short_hash(label, length=6)}"


def _format_items(combination: Combination) -> Iterator[str]:
    for key, value in sorted(combination.items()):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{key.removeprefix(PARAMS_PREFIX)}_{text}"
