"""Creates the index from which `WindowDataset` finds a run's windows."""

from dyadcast.config import ExperimentSettings
from dyadcast.corpus import TrackFile
from dyadcast.forecast.window_index import IndexedTrack, Partition, WindowIndex
from dyadcast.pipeline.plan import Plan
from dyadcast.study.experiments import Experiments
from dyadcast.study.segment_lists import MAIN_LIST

# The keys of `train` that determine the windows and their contents.
_WINDOW_KEYS = {"stride", "val_stride", "hold_out", "validation_metric"}
_WINDOW_KEYS |= {"partner", "metadata", "audio", "transcript"}


def create_window_index(plan: Plan) -> WindowIndex:
    """Describe the windows of a network that has the config's `train` settings."""
    experiments = plan.workload.experiments
    config = experiments.config
    settings = ExperimentSettings(**config.train.model_dump(include=_WINDOW_KEYS))
    folds = experiments.folds or [experiments]
    return WindowIndex(
        settings=settings,
        seed=config.seed,
        protocol=config.get_protocol(),
        correct_only=config.segments.correct_only,
        partitions=[_create_partition(plan, fold, settings) for fold in folds],
    )


def _create_partition(
    plan: Plan, experiments: Experiments, settings: ExperimentSettings
) -> Partition:
    get_name = plan.records.get_name

    def index_track(track: TrackFile) -> IndexedTrack:
        audio, transcript = (get_name(p) if p else None for p in (track.audio, track.transcript))
        name = get_name(track.path)
        return IndexedTrack(
            track.key, name, track.split, track.view, track.metadata, audio, transcript
        )

    segments = experiments.segments
    test_tracks = []
    if "test" in segments.get_splits(MAIN_LIST):
        test_tracks = segments.list_tracks(MAIN_LIST, "test")
    test_tracks = experiments.contexts.attach_to_tracks(test_tracks, settings)
    directory = segments.get_directory(MAIN_LIST)
    task = plan.producers.get(directory)
    return Partition(
        training_tracks=list(map(index_track, experiments.get_training_tracks(settings))),
        test_tracks=list(map(index_track, test_tracks)),
        segments=get_name(directory),
        segment_key=plan.describe_task(task).key if task else None,
    )
