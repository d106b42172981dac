"""The selection of a grid's winner by its validation error."""

import json
import logging
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dyadcast.errors import DyadcastError
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.io.atomic import write_atomically, write_json
from dyadcast.stages.arguments import ErrorFiles

log = logging.getLogger(__name__)

_SELECTION_FILE = "selection.json"


def select_model(
    combinations: Mapping[str, Mapping[str, Any]],
    errors: ErrorFiles,
    models: Mapping[str, Path],
    out: Path,
) -> None:
    """Copy the model with the lowest validation MPJPE to `out`, and add selection.json.

    Args:
        combinations: Each candidate's values of the grid's keys. The first wins a tie.
        errors: Each candidate's errors on the validation windows, a file per random seed.
        models: Each candidate's model directory, for one random seed.
    """
    scores = {
        name: ExperimentResults.from_files(errors[name]).compute_score("all", "mpjpe")
        for name in combinations
    }
    finite_scores = {name: score for name, score in scores.items() if math.isfinite(score)}
    if not finite_scores:
        raise DyadcastError(f"{out.name}: no candidate of its grid has a finite validation MPJPE.")
    winner = min(finite_scores, key=finite_scores.__getitem__)
    log.info("Selected %s, with a validation MPJPE of %.3f.", winner, scores[winner])
    rows = [
        {
            "experiment": name,
            "settings": combination,
            "val_mpjpe": finite_scores.get(name),
            "selected": name == winner,
        }
        for name, combination in combinations.items()
    ]
    with write_atomically(out) as directory:
        shutil.copytree(models[winner], directory, ignore=shutil.ignore_patterns(".*"))
        write_json(directory / _SELECTION_FILE, rows)


def read_selection(model_directory: Path) -> list[dict[str, Any]]:
    """Return a row per candidate from an output of `select_model`, with `settings` as JSON text."""
    rows = json.loads((model_directory / _SELECTION_FILE).read_bytes())
    return [row | {"settings": json.dumps(row["settings"], ensure_ascii=False)} for row in rows]
