"""The quality of tracks: coverage, anomalies, labels, agreement between sets, package versions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dyadcast.clean import anomalies
from dyadcast.corpus import TrackFile
from dyadcast.geometry.boxes import compute_distance
from dyadcast.io import parquet
from dyadcast.runtime.progress import track_progress
from dyadcast.skeleton import HANDS, OTHER_HAND, PARTS, POSE_PARTS, reduce_to_pose
from dyadcast.track import Origin, Quality, Track, is_present

_ANOMALY_KINDS_BY_COLUMN = {"swaps": "swap", "jumps": "jump", "long_gaps": "gap"}
COVERAGE_COLUMNS = (
    *("session", "task", "participant", "split", "frames", "seconds"),
    *PARTS,
    *_ANOMALY_KINDS_BY_COLUMN,
    *(f"{part}_interpolated" for part in PARTS),
)
_HAND_LABELS = ("switched", "fixed_visibility")
_LABELS = ("correct", "mild", "severe", *_HAND_LABELS, "interpolated", "unlabelled")
LABEL_COLUMNS = ("split", "part", *_LABELS, "frames")
AGREEMENT_COLUMNS = ("part", "both", "only_released", "only_regenerated", "median", "mean", "unit")
# The median comes from a histogram, because a corpus's distances do not fit in memory.
_BIN_WIDTH, _BIN_COUNT = 0.05, 40_000


def compute_coverage_rows(tracks: list[TrackFile]) -> Iterator[dict[str, Any]]:
    """Yield a row of `COVERAGE_COLUMNS` per track. Fractions are of its valid frames."""
    for file in sorted(tracks, key=lambda file: file.key):
        track = parquet.load_track(file.path, ["valid", *(f"{part}_origin" for part in PARTS)])
        frame_count = int(track.valid.sum())
        mean_interval = (track.time[-1] - track.time[0]) / max(len(track) - 1, 1)
        row = {**file.key._asdict(), "split": file.split, "frames": frame_count}
        row["seconds"] = round(frame_count * mean_interval, 2)
        for part in PARTS:
            origins = track[f"{part}_origin"][track.valid]
            interpolated_count = (origins == Origin.INTERPOLATED).sum()
            found_count = (origins != Origin.MISSING).sum() - interpolated_count
            row[part] = round(found_count / max(frame_count, 1), 4)
            row[f"{part}_interpolated"] = round(interpolated_count / max(frame_count, 1), 4)
        track_anomalies = anomalies.find_anomalies(_load_reduced_track(file.path))
        counts = Counter(anomaly.kind for anomaly in track_anomalies)
        yield row | {column: counts[kind] for column, kind in _ANOMALY_KINDS_BY_COLUMN.items()}


@dataclass(frozen=True)
class TrackAnomalies:
    """One track's anomalies, the worst first."""

    track: str  # session/task/participant
    counts: Counter[str]  # by description
    ranges: list[dict[str, Any]]  # at most `anomalies.MAX_LISTED`
    severity: tuple[float, float]  # the worst anomaly's score, and the anomalies per frame


def rank_tracks_by_anomalies(paths: Iterable[Path]) -> list[TrackAnomalies]:
    """Return the tracks that have anomalies, by decreasing severity.

    Each of the `paths` ends in session/task/participant.parquet.
    """
    summaries = []
    for path in paths:
        track = _load_reduced_track(path)
        if found := anomalies.find_anomalies(track):
            summary = TrackAnomalies(
                track="/".join(path.with_suffix("").parts[-3:]),
                counts=Counter(anomaly.text for anomaly in found),
                ranges=[_describe_range(track, item) for item in found[: anomalies.MAX_LISTED]],
                severity=(found[0].score, len(found) / len(track)),
            )
            summaries.append(summary)
    return sorted(summaries, key=lambda summary: summary.severity, reverse=True)


def _load_reduced_track(path: Path) -> Track:
    chunks = parquet.load_track_batches(path, anomalies.COLUMNS, unsmoothed=True)
    return anomalies.reduce_track(chunks)


def _describe_range(track: Track, anomaly: anomalies.Anomaly) -> dict[str, Any]:
    # On the partners' shared time base, as on the review page.
    start = round(track.time[anomaly.first] + track.offset, 2)
    minutes, seconds = divmod(abs(start), 60)
    return {
        "text": anomaly.text,
        "start": f"{'-' if start < 0 else ''}{minutes:.0f}:{seconds:05.2f}",
        "first_frame": track.frame[anomaly.first],
        "last_frame": track.frame[anomaly.last],
    }


def compute_label_rows(tracks: list[TrackFile], raw_paths: list[Path]) -> Iterator[dict[str, Any]]:
    """Yield the thesis's Table I: each label's percentage of the valid frames, by split and part.

    Args:
        tracks: The labelled tracks.
        raw_paths: For a release, each track's raw version, from which its labels are inferred.
            Otherwise empty.
    """
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for index, file in enumerate(tracks):
        if raw_paths:
            counts = _count_released_labels(*_load_common_frames(file.path, raw_paths[index]))
        else:
            counts = parquet.load_track(file.path, ()).provenance["labels"]
        for part, part_counts in counts.items():
            totals[file.split or "", part].update(part_counts)
    for split, part in sorted(totals, key=lambda key: key[0]):
        total = totals[split, part]
        row: dict[str, Any] = {"split": split, "part": part, "frames": total["frames"]}
        for label in _LABELS:
            if label in _HAND_LABELS and part not in HANDS:
                row[label] = ""
            elif label not in total:
                row[label] = "not released"
            else:
                row[label] = round(100 * total[label] / max(total["frames"], 1), 1)
        yield row


def _count_released_labels(cleaned: Track, raw: Track) -> dict[str, dict[str, int]]:
    counts = {}
    for part in POSE_PARTS:
        other_part = OTHER_HAND.get(part, part)
        is_unchanged = (cleaned[part] == raw[part]).all(axis=(1, 2))
        # A hand that equals the other version's other hand was switched, and is not counted.
        is_from_other = (cleaned[part] == raw[other_part]).all(axis=(1, 2))
        is_moved_to_other = (raw[part] == cleaned[other_part]).all(axis=(1, 2))
        is_switched = ~is_unchanged & (is_from_other | is_moved_to_other)
        is_interpolated = is_present(cleaned[part]) & ~is_unchanged & ~is_from_other
        has_new_visibility = cleaned[f"{part}_visible"] != raw[f"{part}_visible"]
        counts[part] = {
            "frames": len(cleaned),
            "correct": int((cleaned[f"{part}_quality"] == Quality.CORRECT).sum()),
            "fixed_visibility": int((has_new_visibility & ~is_interpolated & ~is_switched).sum()),
            "interpolated": int(is_interpolated.sum()),
        }
    return counts


def compute_agreement_rows(path_pairs: list[tuple[Path, Path]]) -> Iterator[dict[str, Any]]:
    """Compare pairs of a released and a regenerated track, and yield a row per part.

    A row counts the frames in which each has the part, and gives their distance where both do.
    """
    frame_counts: dict[str, Counter[str]] = {part: Counter() for part in PARTS}
    histograms = {part: np.zeros(_BIN_COUNT, np.int64) for part in PARTS}
    sums = dict.fromkeys(PARTS, 0.0)
    with track_progress("Comparing annotations", len(path_pairs)) as advance:
        for paths in path_pairs:
            tracks = _load_common_frames(*paths)
            for part, distances in _compute_part_distances(*tracks).items():
                in_released, in_regenerated = (
                    is_present(track[part]) & track[f"{part}_visible"] for track in tracks
                )
                frame_counts[part].update(
                    both=(in_released & in_regenerated).sum(),
                    only_released=(in_released & ~in_regenerated).sum(),
                    only_regenerated=(~in_released & in_regenerated).sum(),
                )
                values = distances[in_released & in_regenerated]
                values = values[np.isfinite(values)]
                bins = (values / _BIN_WIDTH).round().clip(max=_BIN_COUNT - 1).astype(int)
                histograms[part] += np.bincount(bins, minlength=_BIN_COUNT)
                sums[part] += values.sum(dtype=np.float64)
            advance(1)
    for part, histogram in histograms.items():
        unit = "degrees" if part == "gaze" else "px"
        row: dict[str, object] = {"part": part, **frame_counts[part], "unit": unit}
        if count := histogram.sum():
            median_bin = np.searchsorted(histogram.cumsum(), count / 2)
            row["median"] = round(median_bin * _BIN_WIDTH, 2)
            row["mean"] = round(sums[part] / count, 2)
        yield row


def _compute_part_distances(first: Track, second: Track) -> dict[str, np.ndarray]:
    """Return the distances of each part's forecast points in pixels, and of gaze in degrees."""
    poses = [
        reduce_to_pose({part: track[part] for part in POSE_PARTS}) for track in (first, second)
    ]
    distances = compute_distance(*poses)
    sines = np.linalg.norm(np.cross(first.gaze, second.gaze), axis=1)
    cosines = (first.gaze * second.gaze).sum(axis=1)
    part_distances = {part: distances[:, points] for part, points in POSE_PARTS.items()}
    return part_distances | {"gaze": np.degrees(np.arctan2(sines, cosines))}


def _load_common_frames(first_path: Path, second_path: Path) -> tuple[Track, Track]:
    """Load two versions of a track, with only the frames that are valid and unmasked in both."""
    tracks = map(parquet.load_track, (first_path, second_path))
    first, second = (track.rows(track.valid & ~track["masked"]) for track in tracks)
    _, first_rows, second_rows = np.intersect1d(first.frame, second.frame, return_indices=True)
    return first.rows(first_rows), second.rows(second_rows)


def describe_mixed_versions(paths: list[Path]) -> list[str]:
    """Return a notice for each package of which one processing step used several versions."""
    track_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for path in paths:
        for step, provenance in parquet.load_track(path, columns=()).provenance.items():
            versions = provenance.get("versions", {}) if isinstance(provenance, dict) else {}
            for package, version in versions.items():
                track_counts[step, package][version] += 1
    notices = []
    for (step, package), counts in sorted(track_counts.items()):
        if len(counts) > 1:
            total = counts.total()
            listing = ", ".join(f"{name} ({count} of {total})" for name, count in counts.items())
            rule = "detect" if step == "detect" else "finish"
            notices.append(
                f"The tracks were made with different versions of {package}: {listing}. "
                f"To make them all with the installed version, run with --forcerun {rule}."
            )
    return notices
