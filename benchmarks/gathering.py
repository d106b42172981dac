"""The stages that read a complete corpus, at UDIVA's recording count and at ten times that.

The tracks are short, so that the cost per track is not hidden by the cost per frame.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.generated import generate_track
from benchmarks.measure import print_result
from benchmarks.sampling import TRACK_FILE_COUNT, list_corpus_tracks
from dyadcast.config import SegmentSettings, TrainSettings
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.io import parquet
from dyadcast.pipeline.cleanup import archive_removed_rows
from dyadcast.stages import challenge, evaluate, report, segments, tables, train

_RECORDING_COUNT, _FRAME_COUNT = 580, 152


def benchmark_gathering(clips: list[Path], temp_directory: Path) -> None:
    """Print each stage's CPU time at both corpus sizes, and their ratio."""
    rng = np.random.default_rng(0)
    for index in range(TRACK_FILE_COUNT):
        parquet.save_track(generate_track(_FRAME_COUNT, rng), temp_directory / f"{index}.parquet")
    small = _time_stages(temp_directory, _RECORDING_COUNT)
    large = _time_stages(temp_directory, 10 * _RECORDING_COUNT)
    for name in small:
        label = f"{name}: {small[name]:.2f} and {large[name]:.2f} s"
        print_result(label, f"{large[name] / small[name]:.1f}x", "10x")


def _time_stages(directory: Path, recording_count: int) -> dict[str, float]:
    """Return the CPU seconds of each stage, on one thread."""
    seconds = {}

    @contextmanager
    def time_stage(name: str) -> Iterator[None]:
        start_time = time.process_time()
        with threadpool_limits(1):
            yield
        seconds[name] = time.process_time() - start_time

    tracks = list_corpus_tracks(directory, recording_count)
    train_tracks = [track for track in tracks if track.split == "train"]
    test_tracks = [track for track in tracks if track.split == "test"]
    results = directory / f"results{recording_count}"
    segment_directory, model_directory = results / "segments", results / "model"
    error_file, distance_file = results / "errors.npz", results / "distances.csv"
    table_files = {name: results / f"{name}.csv" for name in ("coverage", "scores")}
    train.train_model("zero_velocity", [], model_directory, TrainSettings(), 0)
    forecast_arguments = "zero_velocity", model_directory, segment_directory, "test", test_tracks

    with time_stage("segments"):
        settings = SegmentSettings(cluster_sample=200)  # the same K-means input at both sizes
        segments.sample_segments(tracks, ["test"], [], segment_directory, settings, 0)
    with time_stage("training set"):
        TrainingSet(train_tracks, TrainSettings(), 0)
    with time_stage("evaluate"):
        evaluate.evaluate_model(*forecast_arguments, False, True, error_file)
    with time_stage("collect_scores"):
        error_files = {(name, "main", "test"): [error_file] for name in ("zero_velocity", "other")}
        evaluate.collect_scores(error_files, ["zero_velocity"], results / "summary.csv")
    with time_stage("challenge: distances"):
        challenge.measure_distances(test_tracks, distance_file)
    with time_stage("challenge"):
        challenge.forecast_challenge(*forecast_arguments, distance_file, 0.25, results / "f.npz")
    with time_stage("tables: coverage"):
        tables.tabulate_coverage(tracks, table_files["coverage"])
    tables.tabulate_scores(results / "summary.csv", table_files["scores"])
    with time_stage("report"):
        paths = [track.path for track in tracks]
        errors = {"zero_velocity": error_file}
        report.write_report(results / "index.html", paths, table_files, {}, [], {}, errors, {})

    # The only step that lists all exports is the search for outdated ones.
    exports = {results / "exports/udiva/all/annotations/talk" / f"{t.key}.hdf5" for t in tracks}
    exports |= {results / "tracks" / f"{track.key}.parquet" for track in tracks}
    for path in exports:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with time_stage("exports"):
        archive_removed_rows(results, exports)
    return seconds
