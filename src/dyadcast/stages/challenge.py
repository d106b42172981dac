"""The DYAD'21 challenge's scores and submissions, and the check of a UDIVA set-up.

A *frozen* forecast repeats its pose after some number of frames, chosen per part on val.
"""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dyadcast.config import DEFAULT_PROTOCOL, DEFAULT_WINDOW, EvaluationProtocol
from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.evaluate.challenge.conversion import (
    FreezingChoice,
    choose_freezing,
    combine_frozen_forecasts,
    create_submission,
    freeze_forecast,
    get_frame_names,
    get_view_name,
    measure_reference_lengths,
)
from dyadcast.evaluate.challenge.scores import (
    CHALLENGE_PARTS,
    DISTANCES_COLUMNS,
    compute_scores,
    get_row_lengths,
    read_distances,
)
from dyadcast.evaluate.challenge.submission import write_submission
from dyadcast.evaluate.forecasts import iter_forecast_batches, load_forecaster, read_split_windows
from dyadcast.evaluate.results import ExperimentResults
from dyadcast.io.atomic import write_atomically, write_csv, write_json
from dyadcast.io.tables.segment_list import count_segment_rows
from dyadcast.report.papers.tables import load_published_tables
from dyadcast.report.tables import read_csv_rows
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import SCORED_PARTS
from dyadcast.stages.arguments import ChallengeFiles

log = logging.getLogger(__name__)

ENSEMBLE = "ensemble"
_SCORE_COLUMNS = "experiment", "frozen", "split", "part", "score", "frames", "taken_from"

# Relative tolerances of the check. The thesis's random sample of segments is not reproducible.
_SAME_SEGMENTS_TOLERANCE = 0.02
_OTHER_SAMPLE_TOLERANCE = 0.15
_PUBLISHED_SEGMENT_COUNTS = {"val": 598, "test": 278}


class _Check(NamedTuple):
    name: str
    measured: float
    published: float
    tolerance: float = 0


def measure_distances(tracks: list[TrackFile], out: Path) -> None:
    """Write the reference lengths that scale the challenge's errors, like its distances.csv."""
    rows = []
    for track in tracks:
        lengths = measure_reference_lengths(Poses.from_file(track.path))
        values = track.key.session, get_view_name(track), *lengths
        rows.append(dict(zip(DISTANCES_COLUMNS, values, strict=True)))
    write_csv(out, DISTANCES_COLUMNS, rows)


def forecast_challenge(
    name: str,
    model_directory: Path | None,
    segments: Path,
    split: str,
    tracks: list[TrackFile],
    distances: Path,
    face_limit: float,
    out: Path,
    protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
) -> None:
    """Write one model's forecasts for one split, with their truth and scores, as an .npz file.

    Its array `curve`, of shape (51, len(CHALLENGE_PARTS)), has the scores of the
    forecasts when frozen after each number of frames. It is NaN for a part that is not forecast.
    `name` is a model, or the path of a file of predictions if `model_directory` is None.
    """
    model = load_forecaster(name, model_directory, protocol)
    windows = read_split_windows(segments, split, tracks)
    views, frame_names, batches = [], [], []
    for batch in iter_forecast_batches(windows, tracks, model):
        views += [(batch.track.key.session, get_view_name(batch.track))] * len(batch.rows)
        frame_names += [get_frame_names(batch.poses, row) for row in batch.rows]
        correct = batch.poses.cut_future_windows(batch.rows, correct_only=True)
        hidden = batch.poses.cut_future_hidden_hands(batch.rows)
        batches.append((batch.last_observed, batch.forecast, correct, hidden))
    last_observed, forecast, correct, hidden = map(np.concatenate, zip(*batches, strict=True))

    def round_points(points: np.ndarray) -> np.ndarray:
        """Round `points` to whole pixels, as a submission file stores them."""
        return create_submission(views, frame_names, points).points.reshape(forecast.shape)

    truth = create_submission(views, frame_names, correct, hidden)
    lengths = get_row_lengths(truth, read_distances(distances), distances)
    submitted_start = round_points(freeze_forecast(last_observed, forecast, 0))[:, 0]
    submitted_forecast = round_points(forecast)
    curve = np.empty((DEFAULT_WINDOW.predicted + 1, len(CHALLENGE_PARTS)))
    for frame_count in range(DEFAULT_WINDOW.predicted + 1):
        frozen = freeze_forecast(submitted_start, submitted_forecast, frame_count)
        scores = compute_scores(truth, frozen.reshape(truth.points.shape), lengths, face_limit)
        curve[frame_count] = [scores[part] for part in CHALLENGE_PARTS]
    for column, part in enumerate(CHALLENGE_PARTS):
        if not _has_part(forecast, part):
            curve[:, column] = np.nan
    arrays = {"last": last_observed, "forecast": forecast, "correct": correct, "hidden": hidden}
    with write_atomically(out) as temporary_path:
        window_names = json.dumps([views, frame_names])
        np.savez(temporary_path, allow_pickle=False, curve=curve, windows=window_names, **arrays)


def score_challenge(files: ChallengeFiles, out: Path) -> None:
    """Write each experiment's scores and, if there is val, those frozen and the ensemble's."""
    rows = []
    for split, paths in files.items():
        curves = _load_curves(paths)
        choices: dict[tuple[str, bool], FreezingChoice] = {
            (name, False): dict.fromkeys(CHALLENGE_PARTS, (name, DEFAULT_WINDOW.predicted))
            for name in paths
        }
        if "val" in files:
            choices |= {(name, True): _choose_on_val(files, name) for name in (*paths, ENSEMBLE)}
        for (name, is_frozen), choice in choices.items():
            for part, (source, frame_count) in choice.items():
                score = curves[source][frame_count, CHALLENGE_PARTS.index(part)]
                if not np.isnan(score):
                    values = name, is_frozen, split, part, score, frame_count, source
                    rows.append(dict(zip(_SCORE_COLUMNS, values, strict=True)))
    write_csv(out, _SCORE_COLUMNS, rows)


def export_submission(files: ChallengeFiles, split: str, name: str, out: Path) -> None:
    """Write a submission. `name` is EXPERIMENT, EXPERIMENT.frozen, ensemble or ground_truth."""
    archives = {experiment: np.load(path) for experiment, path in files[split].items()}
    common = next(iter(archives.values()))  # all have the same windows and truth
    views, frame_names = json.loads(common["windows"].item())
    views = list(map(tuple, views))
    if name == "ground_truth":
        truth = create_submission(views, frame_names, common["correct"], common["hidden"])
        write_submission(truth, out)
        return
    forecasts = {experiment: archive["forecast"] for experiment, archive in archives.items()}
    forecast = forecasts.get(name)
    if forecast is None:
        choice = _choose_on_val(files, name.removesuffix(".frozen"))
        for part in CHALLENGE_PARTS:
            if part not in choice and any(_has_part(points, part) for points in forecasts.values()):
                raise DyadcastError(
                    f"{out}: val has no truth for the {part}, as when it is masked, so nothing "
                    "can be chosen on it. The submissions that are not frozen do not need it."
                )
        forecast = combine_frozen_forecasts(common["last"], forecasts, choice)
    write_submission(create_submission(views, frame_names, forecast), out)


def check_udiva(
    session_counts: dict[str, int],
    main_segments: Path,
    challenge_segments: Path,
    thesis_errors: list[Path],
    supplement_errors: list[Path],
    forecasts: dict[str, Path],
    out: Path,
) -> None:
    """Write and log a comparison with UDIVA's published counts and zero-velocity scores.

    Args:
        session_counts: The number of sessions in the train and val parts of the train split.
        thesis_errors: Zero velocity's errors on `main_segments`.
        supplement_errors: Zero velocity's errors on `challenge_segments`.
        forecasts: Zero velocity's output of `forecast_challenge`, by split.
    """
    window_count = count_segment_rows(main_segments / "val.csv")
    checks = [
        _Check("sessions to train on", session_counts["train"], 102),
        _Check("sessions to stop on", session_counts["val"], 12),
        _Check("windows sampled from val", window_count, 1616, _OTHER_SAMPLE_TOLERANCE),
        *_check_challenge_scores(challenge_segments, forecasts),
        *_check_errors(thesis_errors, supplement_errors),
    ]
    rows = []
    for name, measured, published, tolerance in checks:
        outcome = "agrees" if abs(measured - published) <= tolerance * published else "DIFFERS"
        row = {"figure": name, "ours": round(measured, 4), "published": published}
        rows.append(row | {"tolerance": f"{tolerance:.0%}", "verdict": outcome})
        log.info("%-52s %10.5g %10.5g  %s", name, measured, published, outcome)
    write_csv(out, list(rows[0]), rows)


def confirm_agreement(table: Path, out: Path) -> None:
    """Raise if `table`, the output of `check_udiva`, has a difference. Otherwise create `out`."""
    figures = [row["figure"] for row in read_csv_rows(table) if row["verdict"] != "agrees"]
    if figures:
        raise DyadcastError(
            f"{table}: {len(figures)} figures differ from the published ones, such as {figures[0]}."
        )
    write_json(out, True)


def _has_part(forecast: np.ndarray, part: str) -> bool:
    return not np.isnan(forecast[:, :, SCORED_PARTS[part]]).all()


def _load_curves(paths: dict[str, Path]) -> dict[str, np.ndarray]:
    return {name: np.load(path)["curve"] for name, path in paths.items()}


def _choose_on_val(files: ChallengeFiles, name: str) -> FreezingChoice:
    """Choose when to freeze each part of `name`. The ensemble also chooses the experiment."""
    candidates = files["val"] if name == ENSEMBLE else {name: files["val"][name]}
    return choose_freezing(_load_curves(candidates))


def _check_challenge_scores(segments: Path, forecasts: dict[str, Path]) -> Iterator[_Check]:
    counts = json.loads((segments / "summary.json").read_bytes())["splits"]
    table = load_published_tables()["table_6"]
    zero_velocity_scores = table["rows"][0][-1]
    published = dict(zip(table["columns"], zero_velocity_scores, strict=True))
    for split, curve in _load_curves(forecasts).items():
        count = sum(counts[split]["sampled"])
        yield _Check(f"challenge segments of {split}", count, _PUBLISHED_SEGMENT_COUNTS[split])
        for part, score in zip(CHALLENGE_PARTS, curve[0].tolist(), strict=True):
            name = f"zero velocity, Table VI, {split}, {part}"
            yield _Check(name, score, published[f"{split}_{part}"], _SAME_SEGMENTS_TOLERANCE)


def _check_errors(thesis_errors: list[Path], supplement_errors: list[Path]) -> Iterator[_Check]:
    tables = load_published_tables()
    results = ExperimentResults.from_files(thesis_errors)
    for _, experiment, part, values in tables["table_3"]["rows"]:
        if experiment == "zero_velocity":
            name = f"zero velocity, Table III, {part}, MPJPE"
            mpjpe = results.compute_score(part, "mpjpe")
            yield _Check(name, mpjpe, values[0], _OTHER_SAMPLE_TOLERANCE)
    results = ExperimentResults.from_files(supplement_errors)
    zero_velocity_values = tables["supplement"]["rows"][1][2:]
    for part, values in zip(tables["supplement"]["parts"], zero_velocity_values, strict=True):
        # ST is compared, since the hands' MPJPE contradicts the supplement's errors by interval.
        name = f"zero velocity, supplement, {part}, ST"
        yield _Check(name, results.compute_score(part, "st"), values[1], _SAME_SEGMENTS_TOLERANCE)
