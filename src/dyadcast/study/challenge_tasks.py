"""The tasks for the challenge's scores and submissions, and for the check of a UDIVA set-up."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.errors import DyadcastError
from dyadcast.io.reading import check_file
from dyadcast.io.udiva.release import split_training_sessions
from dyadcast.stages import arguments
from dyadcast.study.experiments import ZERO_VELOCITY, get_experiment_name
from dyadcast.study.forecast_tasks import ForecastTasks, list_keys
from dyadcast.study.segment_lists import MAIN_LIST
from dyadcast.study.task import Cost, Task


class ChallengeTasks:
    """Creates the challenge's tasks. `files` has the forecasts by split and experiment."""

    def __init__(self, forecasts: ForecastTasks) -> None:
        self.forecasts = forecasts
        self.experiments = forecasts.experiments
        self.study = forecasts.study
        self.segments = forecasts.segments
        self.settings = settings = self.study.config.challenge
        self.directory = self.study.results / "challenge"
        if settings.segments not in self.segments.lists:
            raise DyadcastError(f"challenge.segments: there is no list {settings.segments}.")
        if settings.distances:
            check_file(settings.distances)
        self.splits = [] if self.study.folds else self.segments.get_splits(settings.segments)
        requested = {ZERO_VELOCITY, *map(get_experiment_name, settings.experiments)}
        self.names = [name for name in self.experiments.experiments if name in requested]
        self.is_enabled = bool(settings.experiments and self.splits)
        self.files = {
            split: {name: self.directory / f"forecasts/{split}/{name}.npz" for name in self.names}
            for split in self.splits
        }

    def create_tasks(self) -> Iterator[Task]:
        """Yield the tasks in dependency order."""
        if not self.splits or self.study.config.window != DEFAULT_WINDOW:
            return
        tracks = self.segments.list_scored_tracks(self.settings.segments)
        yield Task(
            "measure_distances",
            "",
            [self.directory / "distances.csv"],
            arguments.MeasureDistances(tracks),
            partial(self.forecasts.costs.estimate_tracks, "measure_distances", list_keys(tracks)),
            inputs={"tracks": [track.path for track in tracks]},
        )
        for split in self.splits:
            yield from (self._create_forecast_task(split, name) for name in self.names)
        yield Task(
            "score_challenge",
            "",
            [self.directory / "scores.csv"],
            arguments.ScoreChallenge(self.files),
            partial(self._estimate_cost, "aggregation", self.files),
            inputs={"forecasts": _list_paths(self.files)},
        )
        entries = ["ground_truth", *self.names]
        if "val" in self.splits and self.is_enabled:
            entries += [
                "ensemble",
                *(f"{name}.frozen" for name in self.names if name != ZERO_VELOCITY),
            ]
        for split in self.splits:
            yield from (self._create_submission_task(split, entry) for entry in entries)
        if self.study.is_release and "val" in self.segments.get_splits(MAIN_LIST):
            yield from self._create_check_tasks()

    def _create_forecast_task(self, split: str, name: str) -> Task:
        list_name = self.settings.segments
        forecasts = self.forecasts.create_forecasts(name, name, list_name, split)
        distances = self.settings.distances or self.directory / "distances.csv"
        return Task(
            "forecast_challenge",
            f"{split}/{name}",
            [self.files[split][name]],
            arguments.ForecastChallenge(forecasts, distances, self.settings.face_limit),
            partial(
                self.forecasts.estimate_forecasts, "forecast_challenge", name, list_name, split
            ),
            inputs=self.forecasts.list_forecast_inputs(forecasts) | {"distances": [distances]},
            components=["forecast_challenge", *filter(None, [forecasts.model])],
        )

    def _create_submission_task(self, split: str, entry: str) -> Task:
        files = self.files
        if entry != "ensemble":
            name = ZERO_VELOCITY if entry == "ground_truth" else entry.removesuffix(".frozen")
            input_splits = {split, "val"} if entry.endswith(".frozen") else {split}
            files = {source: {name: files[source][name]} for source in sorted(input_splits)}
        return Task(
            "write_submission",
            f"{split}/{entry}",
            [self.directory / split / f"{entry}.json"],
            arguments.WriteSubmission(files, split, entry),
            partial(self._estimate_cost, "write_submission", files),
            inputs={"forecasts": _list_paths(files)},
        )

    def _create_check_tasks(self) -> Iterator[Task]:
        """Yield the UDIVA check, and any evaluation of zero velocity that only it needs."""
        list_name, planned_errors = self.settings.segments, self.experiments.get_all_error_files()
        thesis_key, supplement_key = (
            (ZERO_VELOCITY, MAIN_LIST, "val"),
            (ZERO_VELOCITY, list_name, self.splits[-1]),
        )
        for key in sorted({thesis_key, supplement_key} - planned_errors.keys()):
            yield self.forecasts.create_evaluate_task(ZERO_VELOCITY, *key)
        parts = split_training_sessions(self.study.list_keys(["train"]))
        sessions = {(key.session, part) for key, part in parts.items()}
        session_counts = Counter(part for _, part in sessions)
        check = arguments.CheckUdiva(
            {part: session_counts[part] for part in ("train", "val")},
            self.segments.get_directory(MAIN_LIST),
            self.segments.get_directory(list_name),
            self.experiments.get_error_files(*thesis_key),
            self.experiments.get_error_files(*supplement_key),
            {split: files[ZERO_VELOCITY] for split, files in self.files.items()},
        )
        inputs = {
            "segments": [check.main_segments, check.challenge_segments],
            "errors": [*check.thesis_errors, *check.supplement_errors],
            "forecasts": list(check.curves.values()),
        }
        output = self.study.results / "tables" / "check.csv"
        yield Task("check_udiva", "", [output], check, self.forecasts.estimate_aggregation, inputs)
        yield Task(
            "confirm_udiva",
            "",
            [self.study.results / ".run" / "check_passed.json"],
            arguments.ConfirmUdiva(output),
            self.forecasts.estimate_aggregation,
            inputs={"table": [output]},
        )

    def _estimate_cost(self, kind: str, files: arguments.ChallengeFiles) -> Cost:
        window_counts = []
        for split, paths in files.items():
            window_count = self.forecasts.count_windows(self.settings.segments, split)
            window_counts += [window_count] * len(paths)
        return self.forecasts.costs.estimate_windows(kind, window_counts)


def _list_paths(files: arguments.ChallengeFiles) -> list[Path]:
    return [path for paths in files.values() for path in paths.values()]
