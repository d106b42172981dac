"""Sample the segments of a split as the thesis does, with one recording in memory at a time.

Candidate segments are described by motion histograms and clustered with K-means. Non-overlapping
segments are then chosen greedily, from the smallest cluster first.
"""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from dyadcast.config import (
    DEFAULT_PROTOCOL,
    DEFAULT_WINDOW,
    EvaluationProtocol,
    SegmentSettings,
    Window,
)
from dyadcast.corpus import TrackFile, TrackKey, group_by_recording
from dyadcast.io.tables.segment_list import SegmentRecord
from dyadcast.runtime.progress import track_progress
from dyadcast.segments.windows import REFERENCE_FPS, TIME_TOLERANCE, Poses, resample_poses
from dyadcast.skeleton import HANDS, POSE_ARMS, POSE_PARTS, get_image_scale
from dyadcast.track import is_present

log = logging.getLogger(__name__)

_SPEED_BINS, _ANGLE_BINS = 3, 11
_HISTOGRAM_POINTS = np.r_[POSE_PARTS["face"], POSE_ARMS, *(POSE_PARTS[hand] for hand in HANDS)]
_MOTION_BINS = len(_HISTOGRAM_POINTS) * _SPEED_BINS * _ANGLE_BINS
# In 720p pixels per 40 ms: 3 for the face and arms, 4 for the hands. The last bin is unbounded.
_SPEED_BIN_WIDTHS = np.where(POSE_PARTS["left_hand"].start > _HISTOGRAM_POINTS, 3, 4)


@dataclass
class Candidates:
    """The timestamps of a recording that can be the last observed frame of a segment."""

    timestamps: np.ndarray  # a grid at the window's rate, on the shared time base
    people: list[Poses]
    rows: dict[int, np.ndarray]  # by index into `people`: the latest row at each timestamp
    end_indices: np.ndarray  # the candidates, as indices into `timestamps`

    @classmethod
    def from_poses(cls, people: list[Poses], settings: SegmentSettings) -> Candidates:
        """Find where all `people` have a usable window. A person with no window is ignored."""
        window = people[0].window
        usable_masks = {}
        for index, poses in enumerate(people):
            is_usable = poses.has_complete_window()
            if not is_usable.any():
                continue
            if not settings.keep_appearing_hands:
                is_usable &= poses.has_no_appearing_hand()
            if settings.correct_only:
                is_usable &= poses.is_window_correct()
            usable_masks[index] = is_usable

        start = max((people[index].time[0] for index in usable_masks), default=0)
        end = min((people[index].time[-1] for index in usable_masks), default=-1)
        frame_count = np.floor((end - start + TIME_TOLERANCE) * window.fps) + 1
        timestamps = start + np.arange(frame_count) / window.fps
        rows = {index: people[index].find_latest_rows(timestamps) for index in usable_masks}
        is_candidate = np.zeros(len(timestamps), bool)
        is_candidate[window.observed - 1 : -window.predicted] = True
        for index, is_usable in usable_masks.items():
            is_candidate &= (rows[index] >= 0) & is_usable[rows[index]]
        return cls(timestamps, people, rows, np.flatnonzero(is_candidate))


class MotionHistograms:
    """The thesis's clustering features for the candidates of one recording.

    Each frame is a sparse 0/1 vector, and a segment's features are its means over the observed and
    over the predicted frames. There are 9776 features, or 9784 if `with_correct` adds the fraction
    of frames in which each hand is labelled correct.
    """

    def __init__(self, candidates: Candidates, with_correct: bool) -> None:
        self._window = candidates.people[0].window
        flag_count = len(HANDS) * (1 + with_correct)
        person_width = _MOTION_BINS + flag_count
        max_active = len(_HISTOGRAM_POINTS) + flag_count
        columns = np.full((len(candidates.timestamps), 2, max_active), -1, np.int16)
        for index in candidates.rows:
            active = _find_active_columns(candidates.people[index], candidates.timestamps)
            active = active[:, :max_active]
            columns[:, index] = np.where(active < 0, -1, active + index * person_width)
        is_active = columns >= 0
        row_pointers = np.concatenate([[0], np.cumsum(is_active.sum(axis=(1, 2)))])
        self._frames = csr_array(
            (np.ones(row_pointers[-1], np.float32), columns[is_active], row_pointers),
            shape=(len(columns), 2 * person_width),
        )

    def compute_features(self, end_indices: np.ndarray) -> np.ndarray:
        """Return a row per segment: both people's observed histograms, then the predicted ones."""
        width = self._frames.shape[1]
        features = np.empty((len(end_indices), 2, width), np.float32)
        observed, predicted = self._window.observed, self._window.predicted
        offsets = 1 + np.array([-observed, 0, predicted])
        for segment_features, end_index in zip(features, end_indices, strict=True):
            bounds = self._frames.indptr[end_index + offsets]
            for half, frame_count in enumerate((observed, predicted)):
                columns = self._frames.indices[bounds[half] : bounds[half + 1]]
                segment_features[half] = np.bincount(columns, minlength=width) / frame_count
        return features.reshape(len(end_indices), 2 * width)

    def find_nearest_centres(self, end_indices: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return each segment's nearest centre, by cumulative sums instead of its features."""
        observed, predicted = self._window.observed, self._window.predicted
        observed_centres, predicted_centres = np.hsplit(centres, 2)
        dot_products = np.zeros((len(end_indices), len(centres)))
        for half_centres, starts, frame_count in (
            (observed_centres, end_indices + 1 - observed, observed),
            (predicted_centres, end_indices + 1, predicted),
        ):
            totals = np.zeros((self._frames.shape[0] + 1, len(centres)))
            np.cumsum(self._frames @ half_centres.T, axis=0, dtype=np.float64, out=totals[1:])
            dot_products += (totals[starts + frame_count] - totals[starts]) / frame_count
        # The squared distance, without the features' norm, which is the same for all centres.
        squared_norms = np.square(centres).sum(axis=1, dtype=np.float64)
        return (squared_norms - 2 * dot_products).argmin(axis=1)


def _find_active_columns(poses: Poses, timestamps: np.ndarray) -> np.ndarray:
    """Return each frame's nonzero feature columns, (frames, 74 + 4), with -1 for none.

    They are each point's motion bin, then the flags for each hand being visible and correct.
    """
    points = resample_poses(poses.time, poses.final, timestamps)
    positions = points[:, _HISTOGRAM_POINTS]
    velocities = np.diff(positions, axis=0, prepend=np.full_like(positions[:1], np.nan))
    dx, dy = velocities[..., 0], velocities[..., 1]
    scale = get_image_scale(poses.size) * (REFERENCE_FPS / poses.window.fps)
    bin_widths = (_SPEED_BIN_WIDTHS * scale).astype(np.float32)
    speed_bins = np.minimum(np.floor(np.sqrt(dx * dx + dy * dy) / bin_widths), _SPEED_BINS - 1)
    half_turns = np.arctan2(dy, dx) / np.pi + 1
    angle_bins = np.minimum(np.floor(half_turns * (_ANGLE_BINS / 2)), _ANGLE_BINS - 1)
    first_bins = np.arange(len(_HISTOGRAM_POINTS), dtype=np.float32) * _SPEED_BINS * _ANGLE_BINS
    motion_columns = np.nan_to_num(first_bins + speed_bins * _ANGLE_BINS + angle_bins, nan=-1)

    rows = poses.find_latest_rows(timestamps)
    is_visible = np.column_stack([is_present(points[:, POSE_PARTS[hand], 0]) for hand in HANDS])
    is_correct = np.column_stack([poses.is_correct[hand][rows] for hand in HANDS])
    flags = np.hstack([is_visible, is_visible & is_correct])
    flag_columns = np.where(flags, _MOTION_BINS + np.arange(flags.shape[1]), -1)
    return np.hstack([motion_columns.astype(np.int16), flag_columns.astype(np.int16)])


class FeatureReservoir:
    """A uniform sample of at most `capacity` segments: those with the lowest random keys."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._keys = np.empty(0)
        self._features: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self._features)

    def add_segments(
        self, histograms: MotionHistograms, end_indices: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw a key for each segment, and compute the features of only those that are kept."""
        old_count = len(self)
        keys = np.concatenate([self._keys, rng.random(len(end_indices))])
        kept = np.sort(np.argsort(keys)[: self._capacity])
        is_old = kept < old_count
        new_features = histograms.compute_features(end_indices[kept[~is_old] - old_count])
        self._features = [self._features[index] for index in kept[is_old]]
        self._features += [row.copy() for row in new_features]  # a view would retain all rows
        self._keys = keys[kept]

    def get_features(self) -> np.ndarray:
        """Return the sample, (segments, features)."""
        return np.stack(self._features)


def fit_centres(
    tracks: list[TrackFile],
    settings: SegmentSettings,
    seed: int,
    protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
) -> tuple[np.ndarray | None, list[float]]:
    """Cluster a random sample of the candidate segments, whose size bounds the memory.

    Returns:
        The centres, or None if there is no candidate, and the inertia per segment for 1 to
        `settings.inertia_curve` clusters.
    """
    reservoir = FeatureReservoir(settings.cluster_sample)
    for keys, candidates in _iter_candidates(tracks, settings, protocol, "Describing segments"):
        histograms = MotionHistograms(candidates, settings.correct_only)
        rng = create_recording_rng(seed, keys[0].recording)
        reservoir.add_segments(histograms, candidates.end_indices, rng)
    if not len(reservoir):
        log.info("Split %s has no segments to cluster, so all form one cluster.", settings.fit_on)
        return None, []
    features = reservoir.get_features()
    cluster_counts = range(1, settings.inertia_curve + 1)
    inertias = [fit_clusters(features, count, seed)[1] for count in cluster_counts]
    centres, _ = fit_clusters(features, settings.clusters, seed)
    return centres, inertias


def fit_clusters(features: np.ndarray, cluster_count: int, seed: int) -> tuple[np.ndarray, float]:
    """Return the K-means centres, at most one per distinct row, and the inertia per row."""
    distinct_count = len({hashlib.sha256(row).digest() for row in features})
    # The order of a multithreaded sum varies, which would change the clusters between runs.
    with threadpool_limits(1):
        kmeans = KMeans(min(cluster_count, distinct_count), random_state=seed).fit(features)
    return kmeans.cluster_centers_, kmeans.inertia_ / len(features)


class _ClusteredRecording(NamedTuple):
    """A recording's candidates, as kept until the sizes of all clusters are known."""

    recording: tuple[str, str]
    end_indices: np.ndarray
    clusters: np.ndarray
    frame_ranges: dict[TrackKey, np.ndarray]  # (candidates, 2): the first and last predicted frame


def choose_segments(
    tracks: list[TrackFile],
    centres: np.ndarray | None,
    settings: SegmentSettings,
    seed: int,
    protocol: EvaluationProtocol = DEFAULT_PROTOCOL,
) -> tuple[list[SegmentRecord], dict[str, list[int]]]:
    """Choose the segments of one split. Without `centres`, all candidates form one cluster.

    Returns:
        A record per segment and person, and the counts of `candidates` and `sampled` per cluster.
    """
    recordings = [
        _assign_clusters(*recording, centres, settings)
        for recording in _iter_candidates(tracks, settings, protocol, "Sampling segments")
    ]
    cluster_count = 1 if centres is None else len(centres)
    cluster_sizes, sampled_counts = np.zeros((2, cluster_count), int)
    for recording in recordings:
        cluster_sizes += np.bincount(recording.clusters, minlength=cluster_count)

    records = []
    for recording_key, end_indices, clusters, frame_ranges in recordings:
        if settings.method == "stride":
            start_indices = end_indices - (protocol.window.observed - 1)
            chosen = np.flatnonzero(start_indices % settings.stride == 0)
        else:
            rng = create_recording_rng(seed, recording_key)
            chosen = sample_greedily(end_indices, clusters, cluster_sizes, rng, protocol.window)
        sampled_counts += np.bincount(clusters[chosen], minlength=cluster_count)
        for index in chosen:
            for key, ranges in frame_ranges.items():
                init, end = ranges[index].tolist()
                records.append(SegmentRecord(key, init, end, int(clusters[index])))
    return records, {"candidates": cluster_sizes.tolist(), "sampled": sampled_counts.tolist()}


def sample_greedily(
    end_indices: np.ndarray,
    clusters: np.ndarray,
    cluster_sizes: np.ndarray,
    rng: np.random.Generator,
    window: Window = DEFAULT_WINDOW,
) -> np.ndarray:
    """Return the sorted indices of a maximal set of one recording's non-overlapping candidates.

    Candidates are taken by increasing size of their cluster, and in random order within it.
    """
    frame_count = window.observed + window.predicted
    cluster_ranks = np.argsort(np.argsort(cluster_sizes, kind="stable"))
    order = np.lexsort((rng.random(len(end_indices)), cluster_ranks[clusters]))
    is_blocked = np.zeros(end_indices.max(initial=0) + 1, bool)
    chosen = []
    for index, end in zip(order.tolist(), end_indices[order].tolist(), strict=True):
        if not is_blocked[end]:
            is_blocked[max(end - frame_count + 1, 0) : end + frame_count] = True
            chosen.append(index)
    return np.sort(np.array(chosen, int))


def create_recording_rng(seed: int, recording: tuple[str, str]) -> np.random.Generator:
    """Return a generator that does not depend on the corpus's other recordings."""
    digest = hashlib.sha256("/".join(recording).encode()).digest()
    return np.random.default_rng([seed, *digest[:8]])


def _iter_candidates(
    tracks: list[TrackFile],
    settings: SegmentSettings,
    protocol: EvaluationProtocol,
    description: str,
) -> Iterator[tuple[list[TrackKey], Candidates]]:
    """Yield the people and the candidates of each recording that has any, and show progress."""
    if settings.method == "stride":  # takes each person's windows independently of the partner's
        groups = [[track] for track in sorted(tracks, key=lambda track: track.key)]
    else:
        groups = group_by_recording(tracks)
    # Always the filtered protocol, so that both protocols score the same segments.
    protocol = protocol.model_copy(update={"name": "filtered"})
    with track_progress(description, len(tracks)) as advance:
        for partners in groups:
            people = [Poses.from_file(track.path, protocol) for track in partners]
            candidates = Candidates.from_poses(people, settings)
            if len(candidates.end_indices):
                yield [track.key for track in partners], candidates
            advance(len(partners))


def _assign_clusters(
    keys: list[TrackKey],
    candidates: Candidates,
    centres: np.ndarray | None,
    settings: SegmentSettings,
) -> _ClusteredRecording:
    end_indices = candidates.end_indices
    clusters = np.zeros(len(end_indices), np.int16)
    if centres is not None:
        histograms = MotionHistograms(candidates, settings.correct_only)
        clusters[:] = histograms.find_nearest_centres(end_indices, centres)
    frame_ranges = {}
    for index, rows in candidates.rows.items():
        poses, last_observed_rows = candidates.people[index], rows[end_indices]
        _, stops = poses.find_window_bounds()
        first_frames = poses.frame[last_observed_rows] + 1
        last_frames = poses.frame[stops[last_observed_rows] - 1]
        frame_ranges[keys[index]] = np.column_stack([first_frames, last_frames]).astype(np.int32)
    recording = keys[0].recording
    return _ClusteredRecording(recording, end_indices.astype(np.int32), clusters, frame_ranges)
