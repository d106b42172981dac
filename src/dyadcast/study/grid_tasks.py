"""The tasks that score a grid's candidates on validation data, and select the winner."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dyadcast.config import SegmentSettings
from dyadcast.corpus import TrackFile
from dyadcast.stages import arguments
from dyadcast.study.task import Cost, Task

if TYPE_CHECKING:
    from dyadcast.study.forecast_tasks import ForecastTasks

_VALIDATION_STRIDE = 25  # frames


class GridTasks:
    """Creates the tasks of the experiment `name`, which has a grid.

    Its model directory is a copy of the winning candidate's, and is scored like any other.
    """

    def __init__(self, forecasts: ForecastTasks, name: str) -> None:
        self.forecasts = forecasts
        self.experiments = forecasts.experiments
        self.name = name
        self.candidates = self.experiments.grids[name]
        experiment = self.experiments.experiments[name]
        self.list_name = experiment.lists[0]
        splits = self.experiments.get_training_splits(experiment)
        self.keys = [key for key, split in splits.items() if split == "val"]
        tracks = forecasts.study.list_tracks(self.keys, experiment.annotations)
        self.tracks = [replace(track, split="val") for track in tracks]

    def create_tasks(self) -> Iterator[Task]:
        """Yield the tasks in dependency order. They follow the candidates' evaluations."""
        experiments = self.experiments
        list_name = self.list_name
        scored_tracks = experiments.segments.list_scored_tracks(list_name)
        if self.keys != [track.key for track in scored_tracks if track.split == "val"]:
            list_name = f"{self.name}-validation{experiments.study.fold_suffix}"
            yield from self._create_validation_tasks(list_name)
        errors = {
            candidate: experiments.get_error_files(candidate, list_name, "val")
            for candidate in self.candidates
        }
        error_files = [path for paths in errors.values() for path in paths]
        for seed_index, run in enumerate(experiments.list_runs(self.name)):
            models = {
                candidate: experiments.get_model_directory(
                    experiments.list_runs(candidate)[seed_index]
                )
                for candidate in self.candidates
            }
            yield Task(
                "select_model",
                run,
                [experiments.get_model_directory(run)],
                arguments.SelectModel(self.candidates, errors, models),
                partial(self._estimate_selection, len(error_files)),
                inputs={"errors": error_files, "models": list(models.values())},
            )

    def _create_validation_tasks(self, list_name: str) -> Iterator[Task]:
        """Yield a segment list of the validation tracks, and each candidate's errors on it."""
        directory = self.experiments.study.results / "segment_lists" / list_name
        settings = self._get_segment_settings()
        yield self.forecasts.create_segment_task(directory, settings, self.tracks, ["val"], [])
        for candidate in self.candidates:
            experiment = self.experiments.experiments[candidate]
            tracks = self.experiments.contexts.attach_to_tracks(self.tracks, experiment)
            for run in self.experiments.list_runs(candidate):
                yield self._create_evaluate_task(candidate, run, directory, tracks)

    def _create_evaluate_task(
        self, candidate: str, run: str, directory: Path, tracks: list[TrackFile]
    ) -> Task:
        task = self.forecasts.create_evaluate_task(candidate, run, self.list_name, "val")
        assert isinstance(task.arguments, arguments.Evaluate)
        forecasts = replace(task.arguments.forecasts, segments=directory, tracks=tracks)
        experiment, settings = self.experiments.experiments[candidate], self._get_segment_settings()
        estimate_forecasts = self.forecasts.costs.estimate_forecasts
        name = f"{directory.name}/val/{run}"
        return replace(
            task,
            name=name,
            outputs=[self.experiments.study.results / "scores" / f"{name}.npz"],
            arguments=replace(task.arguments, forecasts=forecasts, has_guided_training=True),
            estimate_cost=partial(estimate_forecasts, "evaluate", experiment, settings, self.keys),
            inputs=self.forecasts.list_forecast_inputs(forecasts),
        )

    def _get_segment_settings(self) -> SegmentSettings:
        scored = self.experiments.segments.lists[self.list_name]
        return SegmentSettings(
            method="stride",
            stride=_VALIDATION_STRIDE,
            splits=["val"],
            correct_only=scored.correct_only,
            keep_appearing_hands=scored.keep_appearing_hands,
        )

    def _estimate_selection(self, file_count: int) -> Cost:
        costs = self.forecasts.costs
        window_count = costs.count_windows(self._get_segment_settings(), self.keys)
        return costs.estimate_windows("aggregation", [window_count] * file_count)
