"""Time and memory of segment sampling at UDIVA's size, and the error of subsampled K-means."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.generated import generate_track
from benchmarks.measure import ROOT, measure_command, print_result
from dyadcast.config import SegmentSettings
from dyadcast.corpus import TrackFile, TrackKey, group_by_recording
from dyadcast.io import parquet
from dyadcast.segments.sampling import Candidates, MotionHistograms, fit_centres, fit_clusters
from dyadcast.segments.windows import Poses
from dyadcast.stages.segments import sample_segments

FRAME_COUNT = 12_220  # 580 recordings of this length have 7 million candidate segments
TRACK_FILE_COUNT = 24


def benchmark_sampling(clips: list[Path], temp_directory: Path) -> None:
    rng = np.random.default_rng(0)
    _write_track_files(temp_directory, FRAME_COUNT, rng)
    for recording_count in 145, 580:
        command = [sys.executable, "-m", __name__, temp_directory, recording_count]
        usage = measure_command(command, 2, ROOT)
        candidate_count = recording_count * (FRAME_COUNT - 149)
        print_result(
            f"{candidate_count / 1e6:.2f} million candidates",
            f"{usage.wall_seconds:.0f} s, {usage.peak_megabytes:.0f} MB",
            "7 million in 900 s and 4000 MB",
        )

    _write_track_files(temp_directory, 1800, rng)
    excess_inertia = _measure_excess_inertia(list_corpus_tracks(temp_directory, 12))
    print_result("Inertia over that of exact K-means", f"{excess_inertia:+.2%}", "2%")


def list_corpus_tracks(directory: Path, recording_count: int) -> list[TrackFile]:
    """List two tracks per recording, which reuse the `TRACK_FILE_COUNT` files in `directory`."""
    tracks = []
    for index in range(2 * recording_count):
        session = index // 2
        key = TrackKey(str(session), "talk", str(index))
        split = "test" if session % 5 == 4 else "train"  # the same proportion as in UDIVA
        tracks.append(TrackFile(key, directory / f"{index % TRACK_FILE_COUNT}.parquet", split))
    return tracks


def _write_track_files(directory: Path, frame_count: int, rng: np.random.Generator) -> None:
    for index in range(TRACK_FILE_COUNT):
        parquet.save_track(generate_track(frame_count, rng), directory / f"{index}.parquet")


def _measure_excess_inertia(tracks: list[TrackFile]) -> float:
    """Return the relative increase in inertia from fitting K-means on a sample of candidates."""
    settings = SegmentSettings()
    feature_batches = []
    for partners in group_by_recording(tracks):
        poses = [Poses.from_file(track.path) for track in partners]
        candidates = Candidates.from_poses(poses, settings)
        histograms = MotionHistograms(candidates, False)
        feature_batches.append(histograms.compute_features(candidates.end_indices))
    features = np.concatenate(feature_batches)

    centres, _ = fit_centres(tracks, settings, seed=0)
    # |x - c|^2 = |x|^2 + (|c|^2 - 2 x.c), of which only the second term depends on the centre.
    centre_terms = np.square(centres).sum(axis=1) - 2 * features @ centres.T
    sampled_inertia = centre_terms.min(axis=1).mean() + np.square(features).sum(axis=1).mean()
    _, exact_inertia = fit_clusters(features, settings.clusters, seed=0)
    return sampled_inertia / exact_inertia - 1


def main() -> None:
    """Sample segments in a separate process, so that its peak memory can be measured."""
    directory, recording_count = Path(sys.argv[1]), int(sys.argv[2])
    tracks = list_corpus_tracks(directory, recording_count)
    output_directory = directory / f"segments{recording_count}"
    sample_segments(tracks, ["test"], [], output_directory, SegmentSettings(), 0)


if __name__ == "__main__":
    main()
