"""Evaluation: each model's errors per window, and the score tables that aggregate them."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dyadcast.config import DEFAULT_PROTOCOL, EvaluationProtocol
from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.evaluate import metrics
from dyadcast.evaluate.forecasts import (
    ExternalPredictions,
    ForecastBatch,
    ScoringConditions,
    iter_forecast_batches,
    load_forecaster,
    read_scoring_conditions,
    read_split_windows,
    split_into_batches,
)
from dyadcast.evaluate.metrics import (
    SAMPLE_COUNT,
    complete_forecast,
    measure_forecast,
    measure_motion,
    measure_samples,
    measure_trajectory,
)
from dyadcast.evaluate.results import TOTAL_ARRAYS, ExperimentResults
from dyadcast.forecast.forecaster import Forecaster, iter_model_inputs
from dyadcast.io.atomic import write_atomically, write_csv
from dyadcast.io.tables.segment_list import SegmentRecord
from dyadcast.skeleton import HANDS, get_image_scale
from dyadcast.stages.selection import read_selection

type _Arrays = dict[str, np.ndarray]

_EXAMPLE_COUNT = 4
_EXAMPLE_SAMPLE_COUNT = 5
_EXAMPLE_OBSERVED_SECONDS = 2

_INDEX_COLUMNS = ("experiment", "split", "part", "metric")
_VALUE_COLUMNS = ("value", "windows", "points", "forecast_share")
_INTERVAL_COLUMNS = ("low", "high", "resampled", "groups")
_DIFFERENCE_COLUMNS = ("reference", "difference", *_INTERVAL_COLUMNS)
# Appended to every table of `SCORE_TABLE_COLUMNS`.
_CONDITION_COLUMNS = ("unit", "protocol", "guided_training", "grid", "selected")
_GRID_COLUMNS = ("grid", "fold", "experiment", "settings", "val_mpjpe", "selected")
SCORE_TABLE_COLUMNS = {
    "summary": (
        *_INDEX_COLUMNS,
        *_VALUE_COLUMNS,
        "list",
        "look_ahead",
        "seeds",
        "seed_sd",
        *_INTERVAL_COLUMNS,
    ),
    "differences": (*_INDEX_COLUMNS, *_DIFFERENCE_COLUMNS, "list"),
    "by_cluster": (*_INDEX_COLUMNS, *_VALUE_COLUMNS, "list", "cluster", "fold"),
    "by_fold": (*_INDEX_COLUMNS, *_VALUE_COLUMNS, "list", "fold"),
    "by_participant": (*_INDEX_COLUMNS, *_VALUE_COLUMNS, "list", "participant", "fold"),
    "samples": (*_INDEX_COLUMNS, "value", "points", "list"),
    "realism": (*_INDEX_COLUMNS, "of", "value", "truth", "list"),
    "absent_hands": ("experiment", "split", "metric", "value", "held", "count", "list"),
}


def evaluate_model(
    name: str,
    model_directory: Path | None,
    segments: Path,
    split: str,
    tracks: list[TrackFile],
    correct_only: bool,
    is_required: bool,
    out: Path,
    protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
    has_guided_training: bool = False,
    pooled_tracks: list[TrackFile] | None = None,
) -> None:
    """Write a model's errors per window, and a few example forecasts, as an .npz file.

    Args:
        name: The model, or the path of a file of predictions if `model_directory` is None.
        segments: The directory of a segment list, of which `split` is scored.
        correct_only: Whether only the truth that is labelled correct is scored.
        is_required: Whether to raise if the model forecasts no part that has a truth.
        has_guided_training: Whether some of `tracks` were the model's validation data.
        pooled_tracks: The test tracks of all folds, which determine the unit of the errors.
    """
    windows = read_split_windows(segments, split, tracks, protocol.window)
    model = load_forecaster(name, model_directory, protocol)
    conditions = read_scoring_conditions(pooled_tracks or tracks)
    arrays = _evaluate_windows(model, windows, tracks, conditions, correct_only)
    if not arrays["counts"][..., 0].any():
        raise DyadcastError(
            f"{segments / split}.csv: none of its {len(windows)} windows has a truth to score "
            "against. If the annotations are masked, add the unmasked ones, or run only the target "
            "submissions."
        )
    if is_required and not arrays["forecast_counts"].any():
        raise DyadcastError(f"{out.stem}: forecasts no part that both train and {split} have.")
    if isinstance(model, Forecaster) and model.supports_method("forecast_absent_hands"):
        arrays["absent_hands"] = _evaluate_absent_hands(model, tracks, conditions)
    may_look_ahead = conditions.may_look_ahead or isinstance(model, ExternalPredictions)
    arrays |= {
        "unit": np.array(conditions.unit),
        "fps": np.array(model.protocol.window.fps),
        "protocol": np.array(model.protocol.name),
        "may_look_ahead": np.array(may_look_ahead),
        "guided_training": np.array(has_guided_training),
    }
    with write_atomically(out) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **arrays)


def collect_scores(
    errors: dict[tuple[str, str, str], list[Path]],
    references: list[str],
    out: Path,
    selections: Mapping[str, list[Path]] = {},
) -> None:
    """Write each table of `SCORE_TABLE_COLUMNS`, and grid.csv, beside `out`, which is summary.csv.

    Args:
        errors: The outputs of `evaluate_model`, one per random seed, by experiment, list and split.
        references: The experiments from which the others' differences are computed.
        selections: The outputs of `select_model`, one per fold, by experiment with a grid.
    """
    grid_rows = list(_tabulate_selections(selections))
    write_csv(out.with_stem("grid"), _GRID_COLUMNS, grid_rows)
    all_results = {key: ExperimentResults.from_files(paths) for key, paths in errors.items()}
    tables: dict[str, list[dict]] = {name: [] for name in SCORE_TABLE_COLUMNS}
    for (experiment, list_name, split), results in all_results.items():
        differences = []
        for reference in references:
            if reference != experiment and (reference, list_name, split) in all_results:
                rows = results.tabulate_differences(all_results[reference, list_name, split])
                differences += [row | {"reference": reference} for row in rows]
        rows_by_table = {
            "summary": results.tabulate_scores_with_intervals(),
            "differences": differences,
            "by_cluster": _tabulate_groups(results, "fold", "cluster"),
            "by_fold": _tabulate_groups(results, "fold"),
            "by_participant": _tabulate_groups(results, "fold", "participant"),
            "samples": results.tabulate_samples(),
            "realism": results.tabulate_realism(),
            "absent_hands": results.tabulate_absent_hands(),
        }
        common_fields = {"experiment": experiment, "split": split, "list": list_name}
        common_fields |= results.describe_conditions()
        marks = _mark_candidate([row for row in grid_rows if row["experiment"] == experiment])
        for name, table_rows in rows_by_table.items():
            tables[name] += [
                common_fields | row | marks.get(row.get("fold", ""), {}) for row in table_rows
            ]
    for name, table_columns in SCORE_TABLE_COLUMNS.items():
        columns = (*table_columns, *_CONDITION_COLUMNS)
        selected = ({column: row.get(column, "") for column in columns} for row in tables[name])
        write_csv(out.with_stem(name), columns, selected)


def has_outdated_arrays(path: Path) -> bool:
    """Return whether `path` is an output of an older `evaluate_model`, which lacks arrays."""
    if not zipfile.is_zipfile(path):
        return False
    with np.load(path) as file:
        return "frame_errors" not in file


def _tabulate_selections(selections: Mapping[str, list[Path]]) -> Iterator[dict]:
    for name, directories in selections.items():
        for fold, directory in enumerate(directories, start=1):
            fields = {"grid": name, "fold": fold if len(directories) > 1 else ""}
            yield from (fields | row for row in read_selection(directory))


def _mark_candidate(grid_rows: list[dict]) -> dict[int | str, dict]:
    """Return a candidate's `grid` and `selected` by fold, and under "" for all folds together."""
    marks = {row["fold"]: {"grid": row["grid"], "selected": row["selected"]} for row in grid_rows}
    if grid_rows:
        is_always_selected = all(row["selected"] for row in grid_rows)
        marks[""] = {"grid": grid_rows[0]["grid"], "selected": is_always_selected}
    return marks


def _evaluate_windows(
    model: Forecaster | ExternalPredictions,
    windows: list[SegmentRecord],
    tracks: list[TrackFile],
    conditions: ScoringConditions,
    correct_only: bool,
) -> _Arrays:
    # Evenly spaced, so that every model has the same examples.
    example_indices = np.linspace(0, len(windows) - 1, _EXAMPLE_COUNT).round()
    batches_by_name = defaultdict(list)
    for batch in iter_forecast_batches(windows, tracks, model):
        truth = batch.poses.cut_future_windows(batch.rows, correct_only)
        pixels_per_unit = conditions.pixels_per_unit[batch.track.key]
        is_example = np.isin(batch.window_indices, example_indices)
        arrays = _measure_batch(batch, truth, pixels_per_unit)
        arrays |= _describe_windows(batch, windows)
        arrays |= _select_examples(batch, truth, windows, is_example)
        if isinstance(model, Forecaster) and model.supports_method("forecast_samples"):
            seed = int(batch.window_indices[0])
            samples = model.sample_rows(batch.inputs, batch.rows, SAMPLE_COUNT, seed)
            arrays["example_samples"] = samples[:_EXAMPLE_SAMPLE_COUNT, is_example].swapaxes(0, 1)
            samples = complete_forecast(batch.last_observed, samples)
            arrays |= _measure_realism(batch, samples[0], truth, prefix="sample_")
            arrays |= measure_samples(samples / pixels_per_unit, truth / pixels_per_unit)
        for name, values in arrays.items():
            batches_by_name[name].append(values)
    arrays = {name: np.concatenate(batches) for name, batches in batches_by_name.items()}
    for name in arrays.keys() & TOTAL_ARRAYS:
        arrays[name] = arrays[name].sum(axis=0)
    return arrays


def _describe_windows(batch: ForecastBatch, windows: list[SegmentRecord]) -> _Arrays:
    """Return the ids by which the batch's windows are grouped."""
    key = batch.track.key
    window_count = len(batch.rows)
    return {
        "session": np.full(window_count, key.session),
        "recording": np.full(window_count, "/".join(key.recording)),
        "side": np.full(window_count, batch.side),
        "participant": np.full(window_count, key.participant),
        "cluster": np.array([windows[index].cluster for index in batch.window_indices]),
    }


def _select_examples(
    batch: ForecastBatch, truth: np.ndarray, windows: list[SegmentRecord], is_example: np.ndarray
) -> _Arrays:
    last_frames = [windows[index].init - 1 for index in batch.window_indices[is_example]]
    captions = [f"{batch.track.key}, after frame {frame}" for frame in last_frames]
    observed = batch.poses.cut_observed_windows(batch.rows[is_example])
    observed_count = round(_EXAMPLE_OBSERVED_SECONDS * batch.poses.window.fps)
    return {
        "example_caption": np.array(captions, str),
        "example_last": batch.last_observed[is_example],
        "example_forecast": batch.forecast[is_example],
        "example_truth": truth[is_example],
        "example_observed": observed[:, -observed_count:, :, :2],
    }


def _measure_batch(batch: ForecastBatch, truth: np.ndarray, pixels_per_unit: float) -> _Arrays:
    """Return the forecasts' errors and realism, and the amount of motion in the truth."""
    arrays = _measure_realism(batch, complete_forecast(batch.last_observed, batch.forecast), truth)
    fps = batch.poses.window.fps
    truth = truth / pixels_per_unit
    last_observed = batch.last_observed / pixels_per_unit
    forecast = batch.forecast / pixels_per_unit
    arrays |= measure_forecast(last_observed, forecast, truth, fps)
    arrays["frame_errors"] = metrics.measure_frame_errors(last_observed, forecast, truth)[None]
    # The truth's motion starts from the final landmarks, not from the live ones.
    last_final = batch.poses.final[batch.rows] / pixels_per_unit
    arrays["truth_sums"], arrays["truth_counts"] = measure_trajectory(last_final, truth, truth, fps)
    return arrays


def _measure_realism(
    batch: ForecastBatch, forecast: np.ndarray, truth: np.ndarray, prefix: str = ""
) -> _Arrays:
    """Return the motion statistics of `forecast` and `truth`, on the points that both have."""
    nan_mask = 0 * (forecast + truth)  # NaN where either is missing, and else 0
    scale, fps = get_image_scale(batch.poses.size), batch.poses.window.fps
    motion, bones = measure_motion(batch.last_observed, forecast + nan_mask, scale, fps)
    true_motion, true_bones = measure_motion(
        batch.poses.final[batch.rows], truth + nan_mask, scale, fps
    )
    return {
        f"{prefix}motion": np.array([[motion, true_motion]]),
        f"{prefix}bones": np.array([[bones, true_bones]]),
    }


def _evaluate_absent_hands(
    model: Forecaster, tracks: list[TrackFile], conditions: ScoringConditions
) -> np.ndarray:
    """Return the sums of `measure_absent_hands` over `tracks`, independently of any list."""
    totals = np.zeros((len(metrics.ABSENT_HAND_METRICS), 3))
    if set(HANDS).isdisjoint(model.parts):
        return totals
    for track, _, inputs in iter_model_inputs(tracks, model.protocol):
        scale = conditions.pixels_per_unit[track.key]
        for rows in split_into_batches(metrics.select_absent_hand_windows(inputs.poses)):
            forecast, visible = model.forecast_absent_hand_rows(inputs, rows)
            totals += metrics.measure_absent_hands(inputs.poses, rows, forecast, visible, scale)
    return totals


def _tabulate_groups(results: ExperimentResults, *columns: str) -> Iterator[dict]:
    """Yield the scores of each group of windows with equal values in the `columns` that exist."""
    arrays = {name: results.arrays[name].tolist() for name in columns if name in results.arrays}
    indices_by_group = defaultdict(list)
    for index, group in enumerate(zip(*arrays.values(), strict=True)):
        indices_by_group[group].append(index)
    for group, window_indices in sorted(indices_by_group.items()):
        for row in results.tabulate_scores(np.array(window_indices)):
            yield row | dict(zip(arrays, group, strict=True))
