"""Invariants of the segments of random corpora, checked frame by frame from the tracks."""

import numpy as np
import pytest
from properties.random_tracks import create_random_mask
from support import make_moving_track, save_track_file, set_part

from dyadcast.config import SegmentSettings
from dyadcast.io.tables.segment_list import read_segment_list, write_segment_list
from dyadcast.segments.sampling import choose_segments, fit_centres, sample_greedily
from dyadcast.segments.windows import resample_poses
from dyadcast.skeleton import HANDS

CLUSTER_SETTINGS, ROW_COUNT = SegmentSettings(clusters=3, cluster_sample=30), 700


@pytest.fixture(scope="module", params=range(4))
def corpus(request, tmp_path_factory):
    """Two pairs at 25 fps, with different offsets, invalid frames and absent hands."""
    rng, directory = np.random.default_rng(request.param), tmp_path_factory.mktemp("corpus")
    tracks = {}
    for name in "1/t/a", "1/t/b", "2/t/c", "2/t/d":
        track = make_moving_track(rng.normal(0, rng.uniform(1, 5), (ROW_COUNT, 2)).cumsum(axis=0))
        track.offset = rng.integers(-40, 40) / 25
        track.valid[create_random_mask(rng, ROW_COUNT, 1, 10)] = False
        set_part(track, rng.choice(HANDS), create_random_mask(rng, ROW_COUNT, 2, 80), None)
        file = save_track_file(directory, name, track, "test")
        tracks[file.key] = file, track
    files = [file for file, _ in tracks.values()]
    centres = fit_centres(files, CLUSTER_SETTINGS, 0)[0]
    return files, {key: track for key, (_, track) in tracks.items()}, centres


def find_usable_inits(track):
    """Return the first predicted frames that the thesis allows."""
    hand_masks = [~np.isnan(track[hand][:, 0, 0]) for hand in HANDS]
    return {
        init
        for init in range(100, ROW_COUNT - 49)
        if track.valid[init - 100 : init + 50].all()
        and all(hand[init - 1] or not hand[init : init + 50].any() for hand in hand_masks)
    }


@pytest.mark.slow
def test_stride_1_lists_exactly_the_usable_windows(corpus):
    files, tracks, _ = corpus
    windows, _ = choose_segments(files, None, SegmentSettings(method="stride", stride=1), 0)
    expected = {
        (key, init, init + 49) for key, track in tracks.items() for init in find_usable_inits(track)
    }
    assert sorted(window[:3] for window in windows) == sorted(expected)


@pytest.mark.slow
def test_segments_are_usable_for_both_partners_non_overlapping_and_maximal(corpus):
    files, tracks, centres = corpus
    windows, counts = choose_segments(files, centres, CLUSTER_SETTINGS, 1)
    candidate_count = 0
    for session in "12":
        shifts = {k: round(25 * t.offset) for k, t in tracks.items() if k.session == session}
        candidates = set.intersection(
            *({n + shift for n in find_usable_inits(tracks[k])} for k, shift in shifts.items())
        )
        first_inits, second_inits = (
            [w.init + shift for w in windows if w.key == k] for k, shift in shifts.items()
        )
        assert first_inits == second_inits
        assert {*first_inits} <= candidates
        assert (np.diff(first_inits) >= 150).all()
        assert all(
            any(abs(candidate - chosen) < 150 for chosen in first_inits) for candidate in candidates
        )
        candidate_count += len(candidates)
    assert sum(counts["candidates"]) == candidate_count > 0
    assert 2 * sum(counts["sampled"]) == len(windows)


@pytest.mark.slow
def test_segments_are_independent_of_track_order_and_round_trip(corpus, tmp_path):
    files, _, centres = corpus
    np.testing.assert_array_equal(fit_centres(files[::-1], CLUSTER_SETTINGS, 0)[0], centres)
    windows, counts = choose_segments(files, centres, CLUSTER_SETTINGS, 1)
    assert choose_segments(files[::-1], centres, CLUSTER_SETTINGS, 1) == (windows, counts)
    write_segment_list(tmp_path / "test.csv", windows, files)
    assert [
        w._replace(row_number=0) for w in read_segment_list(tmp_path / "test.csv", files)
    ] == windows


@pytest.mark.parametrize("seed", range(20))
def test_candidate_is_displaced_only_by_a_cluster_that_is_no_larger(seed):
    rng = np.random.default_rng(seed)
    end_indices = np.sort(rng.choice(3000, 200, replace=False))
    clusters, cluster_sizes = rng.integers(6, size=200), rng.integers(1, 10**4, 6)
    chosen = sample_greedily(end_indices, clusters, cluster_sizes, rng)
    overlaps = np.abs(end_indices[:, None] - end_indices[chosen]) < 150
    is_no_larger = cluster_sizes[clusters[chosen]] <= cluster_sizes[clusters][:, None]
    assert (overlaps & is_no_larger).any(axis=1).all()
    assert overlaps[chosen].sum() == len(chosen)


@pytest.mark.parametrize("seed", range(20))
def test_resampling_is_linear_interpolation_at_any_timestamps(seed):
    rng = np.random.default_rng(seed)
    times, poses = rng.uniform(0.005, 0.25, 50).cumsum(), rng.uniform(0, 100, (50, 1, 1))
    timestamps = np.arange(-1, 9, 0.04)
    expected = np.interp(timestamps, times, poses.ravel(), np.nan, np.nan)
    is_distinct = np.abs(timestamps[:, None] - times).min(axis=1) > 2e-4  # beyond TIME_TOLERANCE
    np.testing.assert_allclose(
        resample_poses(times, poses, timestamps).ravel()[is_distinct],
        expected[is_distinct],
        atol=1e-3,
    )
