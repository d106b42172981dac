"""The design of a study's comparison, as the methods paragraph needs it."""

from dyadcast.config import ExperimentSettings, SegmentSettings
from dyadcast.stages.arguments import ComparisonDesign, ExperimentDesign, SegmentListDesign
from dyadcast.study.experiments import Experiments


def create_design(experiments: Experiments) -> ComparisonDesign | None:
    """Return the design of the comparison, or None if nothing is scored."""
    error_keys = experiments.get_all_error_files()
    if not error_keys:
        return None
    names = experiments.list_compared_names()
    return ComparisonDesign(
        experiments.config.get_protocol(),
        experiments.config.folds,
        {name: _create_experiment_design(experiments, name) for name in names},
        {name: _create_list_design(experiments, name) for _, name, _ in error_keys},
    )


def _has_validation_rows(experiments: Experiments, name: str) -> bool:
    """Return whether the experiment `name` validates on the sheet's val rows."""
    study = experiments.study
    return not study.is_release and bool(
        study.list_keys(["val"], experiments.experiments[name].tasks)
    )


def _create_experiment_design(experiments: Experiments, name: str) -> ExperimentDesign:
    settings = experiments.experiments[name]
    folds = (experiments.folds or [experiments]) if settings.model else []
    return ExperimentDesign(
        [fold.get_model_directory(fold.list_runs(name)[0]) for fold in folds],
        len(experiments.list_runs(name)),
        _has_validation_rows(experiments, name),
        _describe_scope(settings),
    )


def _create_list_design(experiments: Experiments, name: str) -> SegmentListDesign:
    # All folds sample with the same settings, but a list of some tasks may be empty in a fold.
    directories = (fold.segments.get_directories() for fold in experiments.folds or [experiments])
    directory = next(paths[name] for paths in directories if name in paths)
    return SegmentListDesign(directory, _describe_scope(experiments.segments.lists[name]))


def _describe_scope(settings: ExperimentSettings | SegmentSettings) -> str:
    """Return a phrase such as " (tasks: talk)", or "" if the settings use the whole corpus."""
    fields = {"annotations": settings.annotations, "tasks": ", ".join(settings.tasks or ())}
    text = "; ".join(f"{key}: {value}" for key, value in fields.items() if value)
    return f" ({text})" if text else ""
