"""A run's experiments: their resolved settings, their tracks and the paths of their results."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dyadcast.config import ExperimentSettings
from dyadcast.corpus import TrackFile, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.forecast.hold_out import hold_out_recordings
from dyadcast.io.reading import check_file
from dyadcast.io.udiva.release import split_training_sessions
from dyadcast.registry import MODELS, get_model_entry
from dyadcast.segments.windows import describe_filtered_source
from dyadcast.study.contexts import ContextInputs
from dyadcast.study.custom_models import check_model
from dyadcast.study.grids import Combination, apply_combination, expand_grid
from dyadcast.study.segment_lists import SegmentLists
from dyadcast.study.study import Study

ZERO_VELOCITY = "zero_velocity"


class Experiments:
    """The experiments of a study. Raises if a required one cannot run.

    Attributes:
        experiments: The settings of each experiment that can run.
        grids: The combinations of each experiment with a grid, by candidate. The candidates are
            among `experiments`.
        folds: With `folds`, the experiments of each fold. This object then has the pooled results.
        skipped: The reason for which each optional experiment cannot run.
        required: The names in the config that must run.
        references: The experiments with which the others are compared.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.config = config = study.config
        self.segments = SegmentLists(study)
        self.contexts = ContextInputs(study)
        self.references = list(
            dict.fromkeys([ZERO_VELOCITY, *map(get_experiment_name, config.references)])
        )
        self.required = [ZERO_VELOCITY, *config.references, *config.compare]
        optional = [*config.experiments] if config.papers else []
        self.required += [name for name in config.challenge.experiments if name not in optional]
        names = dict.fromkeys(self.required + optional)
        self.grids: dict[str, dict[str, Combination]] = {}
        requested = {get_experiment_name(name): self._resolve_experiments(name) for name in names}
        if len(requested) < len(names):
            raise DyadcastError("compare: two of its models have the same name.")

        self.experiments: dict[str, ExperimentSettings] = {}
        self.skipped: dict[str, str] = {}
        self.folds = [Experiments(fold) for fold in study.folds]
        if study.splits == {None}:  # a sheet without splits trains and scores nothing
            return
        for name, experiments in requested.items():
            reason = next(filter(None, map(self._get_skip_reason, experiments.values())), None)
            if not reason:
                self.experiments |= experiments
            elif name in map(get_experiment_name, self.required):
                raise DyadcastError(
                    f"The experiment {name}{study.fold_suffix} cannot run: {reason}."
                )
            else:
                self.skipped[name] = reason
        self.grids = {name: grid for name, grid in self.grids.items() if name in self.experiments}
        if config.protocol == "unfiltered":
            self._check_unfiltered_sources()

    def _check_unfiltered_sources(self) -> None:
        """Raise if an experiment uses annotations that are already filtered."""
        for experiment in self.experiments.values():
            names = [self.segments.lists[name].annotations for name in experiment.lists]
            names += [experiment.annotations] if is_trainable(experiment) else []
            for name in names:
                annotations = name or self.study.annotations
                if annotations.startswith("released"):
                    subject = f"The annotation set {annotations}"
                    raise DyadcastError(describe_filtered_source(subject))

    def _resolve_experiments(self, name: str) -> dict[str, ExperimentSettings]:
        """Return the settings of the config's experiment `name`, and of its grid's candidates."""
        configured = self._get_configured_settings(name)
        name = get_experiment_name(name)
        experiment = self._resolve_settings(name, configured)
        if not configured.grid:
            return {name: experiment}
        self.grids[name] = expand_grid(name, configured)
        # A candidate keeps `grid`, so that it holds out the validation data of the selection.
        candidates = {}
        for candidate, combination in self.grids[name].items():
            settings = self._resolve_settings(
                name, apply_combination(name, configured, combination)
            )
            candidates[candidate] = settings.model_copy(update={"grid": configured.grid})
        # The winner is unknown yet, so it is given every context that any candidate reads.
        contexts = {
            key: getattr(settings, key)
            for settings in candidates.values()
            for key in ("metadata", "audio", "transcript")
            if getattr(settings, key)
        }
        return {name: experiment.model_copy(update=contexts), **candidates}

    def _get_configured_settings(self, name: str) -> ExperimentSettings:
        """Return the entry in `experiments`. For `module:Class`, that is `Class` with no model."""
        configured = self.config.experiments.get(get_experiment_name(name), ExperimentSettings())
        if ":" not in name:
            return configured
        if configured.model or configured.predictions:
            return ExperimentSettings(model=name)
        return configured.model_copy(update={"model": name})

    def _resolve_settings(self, name: str, configured: ExperimentSettings) -> ExperimentSettings:
        """Merge an experiment's settings with the `train` keys that its model inherits."""
        if configured.predictions and configured.model:
            raise DyadcastError(f"experiments.{name}: give a model or predictions, not both.")
        if unknown := sorted({*configured.lists} - self.segments.lists.keys()):
            raise DyadcastError(f"experiments.{name}.lists: there is no list {', '.join(unknown)}.")
        if configured.grid and not configured.lists:
            raise DyadcastError(f"experiments.{name}.lists: is empty, but a grid needs a list.")
        if configured.predictions:
            if configured.grid or configured.params:
                raise DyadcastError(f"experiments.{name}: predictions have no grid or params.")
            check_file(configured.predictions)
            return configured.model_copy(update={"seeds": 1})
        model = configured.model or name
        check_model(name, model, configured.params)
        entry = get_model_entry(model)
        unsupported_keys = entry.settings_class.unsupported_keys
        if rejected := sorted(unsupported_keys & configured.model_fields_set):
            raise DyadcastError(f"experiments.{name}: {model} has no setting {rejected[0]}.")
        inherited_keys = entry.settings_class.inherited_keys - unsupported_keys
        inherited = self.config.train.model_dump(
            include=self.config.train.list_explicit_keys() & inherited_keys
        )
        values = {
            **inherited,
            "seeds": self.config.seeds,
            **configured.model_dump(exclude_unset=True),
        }
        seeds = 1 if entry.kind == "baseline" else values["seeds"] or 1
        values = {key: value for key, value in values.items() if value is not None}
        experiment = ExperimentSettings.model_validate(values | {"model": model, "seeds": seeds})
        if experiment.pretrained:
            check_file(experiment.pretrained / "model.json")
            self.study.check_outside_results(experiment.pretrained)
        return experiment

    def _get_skip_reason(self, experiment: ExperimentSettings) -> str | None:
        """Return why the corpus cannot support `experiment`, or None if it can."""
        if self.folds:  # each fold has checked it
            return None
        if experiment.grid and "val" not in self.get_training_splits(experiment).values():
            return "its grid needs val rows, or two train recordings, to select the winner"
        if not is_trainable(experiment):
            return None
        keys = self.study.list_keys(["train"], experiment.tasks)
        if not keys and experiment.model in MODELS.entries:
            tasks = f" of {', '.join(experiment.tasks)}" if experiment.tasks else ""
            return f"there are no train rows{tasks}, and so 0 segments to train on"
        if experiment.annotations:
            self.study.check_annotations_exist(experiment.annotations, keys)
        used_keys = set(self.get_training_splits(experiment))
        for list_name in experiment.lists:
            used_keys.update(track.key for track in self.segments.list_scored_tracks(list_name))
        return self.contexts.describe_missing_input(experiment, sorted(used_keys))

    def list_runs(self, name: str) -> list[str]:
        """Return a run name per random seed: `name`, `name-seed2` and so on, plus the fold."""
        seed_count = self.experiments[name].seeds or 1
        runs = [name, *(f"{name}-seed{number}" for number in range(2, seed_count + 1))]
        return [run + self.study.fold_suffix for run in runs]

    def list_compared_names(self) -> list[str]:
        """Return the names of the experiments, without the candidates of grids."""
        candidates = {candidate for grid in self.grids.values() for candidate in grid}
        return [name for name in self.experiments if name not in candidates]

    def get_model_directories(self) -> dict[str, Path]:
        """Return the directory of each compared model's first seed in each fold, by run name."""
        names = [name for name in self.list_compared_names() if self.experiments[name].model]
        runs = [fold.list_runs(name)[0] for name in names for fold in self.folds or [self]]
        return {run: self.get_model_directory(run) for run in runs}

    def get_model_directory(self, run: str) -> Path:
        """Return the model directory of a name that `list_runs` returns."""
        return self.study.results / "models" / run

    def get_all_error_files(self) -> dict[tuple[str, str, str], list[Path]]:
        """Return the error files by experiment, list and split. References use every used list."""
        used_lists = {name for experiment in self.experiments.values() for name in experiment.lists}
        return {
            (name, list_name, split): self.get_error_files(name, list_name, split)
            for list_name in self.segments.lists
            for split in self.segments.get_splits(list_name)
            for name, experiment in self.experiments.items()
            if list_name in (used_lists if name in self.references else experiment.lists)
        }

    def get_error_files(self, name: str, list_name: str, split: str) -> list[Path]:
        """Return the experiment's error file for each random seed."""
        directory = self.study.results / "scores" / list_name / split
        return [directory / f"{run}.npz" for run in self.list_runs(name)]

    def get_final_error_files(self, list_name: str) -> dict[str, list[Path]]:
        """Return each compared experiment's error files on the list's test split, or else val."""
        names = self.list_compared_names()
        last_splits = self.segments.get_splits(list_name)[-1:]
        return {
            name: paths
            for (name, scored_list, split), paths in self.get_all_error_files().items()
            if scored_list == list_name and split in last_splits and name in names
        }

    def get_training_splits(self, experiment: ExperimentSettings) -> dict[TrackKey, str | None]:
        """Return whether each person's track is used for training ("train") or validation ("val").

        UDIVA's official val split is scored, so a release validates on a part of its train split.
        Without val rows, a grid holds out recordings here, so that all candidates share them.
        """
        study = self.study
        splits: Mapping[TrackKey, str | None]
        if study.is_release and not self.config.folds:
            splits = split_training_sessions(study.list_keys(["train"]))
        else:
            splits = {key: study.entries[key].split for key in study.list_keys(["train", "val"])}
        tasks = experiment.tasks
        selected = {key: split for key, split in splits.items() if not tasks or key.task in tasks}
        if experiment.grid and "val" not in selected.values():
            weights = dict.fromkeys(selected, 1)
            recordings, _ = hold_out_recordings(weights, experiment.hold_out, self.config.seed)
            selected |= {key: "val" for key in selected if key.recording in recordings}
        return selected

    def get_training_tracks(self, experiment: ExperimentSettings) -> list[TrackFile]:
        """Return the training and validation tracks, with the context that `experiment` reads."""
        splits = self.get_training_splits(experiment)
        tracks = self.study.list_tracks(splits, experiment.annotations)
        return [
            track if track.split == splits[track.key] else replace(track, split=splits[track.key])
            for track in self.contexts.attach_to_tracks(tracks, experiment)
        ]


def get_experiment_name(name: str) -> str:
    """Return the experiment name of a model: `Class` for `package.module:Class`."""
    return name.rpartition(":")[2]


def is_trainable(experiment: ExperimentSettings) -> bool:
    """Return whether the experiment's model is fitted to training data."""
    return experiment.model is not None and get_model_entry(experiment.model).kind != "baseline"


def is_network(experiment: ExperimentSettings) -> bool:
    """Return whether the experiment trains a network, which can use a GPU."""
    return experiment.model is not None and get_model_entry(experiment.model).kind == "network"
