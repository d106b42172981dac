"""Invariants of cleaning, on random tracks."""

from copy import deepcopy

import numpy as np
import pytest
from properties.random_tracks import create_faulty_track, create_random_mask
from support import assert_same_tracks

from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.clean.labels import apply_labels
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.clean.sides import correct_mirroring_inplace
from dyadcast.clean.zero_lag import filter_zero_lag_inplace
from dyadcast.config import RepairSettings, SmoothSettings
from dyadcast.corpus import QUALITY_LABELS, Label, Labels
from dyadcast.io import parquet
from dyadcast.skeleton import HANDS, POSE_PARTS
from dyadcast.track import Origin, Quality, find_runs, is_present

pytestmark = pytest.mark.parametrize("seed", range(12))

LANDMARK_COLUMNS = [part + copy for part in POSE_PARTS for copy in ("", "_live")]


def repair_copy(track):
    track = deepcopy(track)
    repair_track_inplace(track, RepairSettings())
    return track


def clean_copy(track):
    track = repair_copy(track)
    smooth_track_inplace(track, SmoothSettings())
    return track


def transform_copy(track, transform):
    """Return a copy of `track` with `transform` applied to every x and y."""
    track = deepcopy(track)
    for name in (*LANDMARK_COLUMNS, "other_wrists"):
        track[name][..., :2] = transform(track[name][..., :2])
    return track


def assert_same_points(first, second, tolerance=2e-3):
    for name in LANDMARK_COLUMNS:
        np.testing.assert_allclose(
            first[name][..., :2], second[name][..., :2], atol=tolerance, err_msg=name
        )


def test_live_landmarks_do_not_depend_on_later_rows(seed):
    track, stop = create_faulty_track(seed), np.random.default_rng(seed).integers(1, 59)
    other, later = deepcopy(track), create_faulty_track(seed + 100)
    for name in track.columns.keys() - {"time", "frame"}:
        other[name][stop:] = later[name][stop:]
    complete = clean_copy(track)
    for changed in clean_copy(other), clean_copy(track.rows(slice(stop))):
        for part in POSE_PARTS:
            name = f"{part}_live"
            np.testing.assert_array_equal(changed[name][:stop], complete[name][:stop])


def test_cleaning_is_idempotent_after_saving(seed, tmp_path):
    parquet.save_track(clean_copy(create_faulty_track(seed)), tmp_path / "a.parquet")
    once = parquet.load_track(tmp_path / "a.parquet")
    assert_same_tracks(clean_copy(once), once)
    assert_same_points(
        clean_copy(parquet.load_track(tmp_path / "a.parquet", unsmoothed=True)), once, 0
    )


def test_cleaning_is_invariant_to_translation_in_space_and_time(seed):
    track, rng = create_faulty_track(seed), np.random.default_rng(seed)
    shift = rng.integers(-300, 300, 2)
    moved = transform_copy(track, lambda xy: xy + shift)
    moved.time[:] += 1024 * rng.integers(1, 80)
    assert_same_points(transform_copy(clean_copy(moved), lambda xy: xy - shift), clean_copy(track))


def test_cleaning_is_invariant_to_frame_size(seed):
    track, factor = create_faulty_track(seed), [0.5, 2, 4][seed % 3]
    scaled = transform_copy(track, lambda xy: xy * factor)
    scaled.size = round(1280 * factor), round(720 * factor)
    assert_same_points(
        transform_copy(clean_copy(scaled), lambda xy: xy / factor), clean_copy(track)
    )


def test_cleaning_commutes_with_mirroring(seed):
    def mirror_track(track):
        track = transform_copy(track, lambda xy: xy * (-1, 1) + (1280, 0))
        correct_mirroring_inplace(track)
        track.cleaning = ()
        return track

    track = create_faulty_track(seed)
    assert_same_points(mirror_track(mirror_track(track)), track, 0)
    assert_same_points(clean_copy(mirror_track(track)), mirror_track(clean_copy(track)))


def test_repair_without_video_only_removes_or_swaps_and_sets_the_origin(seed):
    def list_point_sets(track, names):
        return [
            {tuple(point) for name in names for point in track[name][row] if np.isfinite(point[0])}
            for row in range(len(track))
        ]

    before = create_faulty_track(seed)
    after = repair_copy(before)
    for names in ["face"], ["body"], HANDS, [f"{hand}_live" for hand in HANDS]:
        assert all(
            map(
                set.issubset,
                list_point_sets(after, names),
                list_point_sets(before, names),
                strict=True,
            )
        )
    origins = set()
    for part in POSE_PARTS:
        origin, kept = after[f"{part}_origin"], (after[part] == before[part]).all(axis=(1, 2))
        assert ((origin == Origin.MISSING) == ~is_present(after[part])).all()
        assert kept[origin == Origin.DETECTED].all()
        origins |= {*origin[is_present(before[part])]}
    assert origins == {Origin.MISSING, Origin.DETECTED, Origin.SWAPPED}  # the track had faults


def test_smoothing_stays_within_the_range_of_each_run_and_keeps_gaps(seed):
    raw, final = repair_copy(create_faulty_track(seed)), clean_copy(create_faulty_track(seed))
    for name in LANDMARK_COLUMNS:
        np.testing.assert_array_equal(np.isnan(final[name]), np.isnan(raw[name]))
        for first, stop in find_runs(is_present(raw[name])):
            old, new = raw[name][first:stop], final[name][first:stop]
            assert (old.min(axis=0) - 1e-3 <= new).all()
            assert (new <= old.max(axis=0) + 1e-3).all()


def test_zero_lag_preserves_parabolas_and_is_time_symmetric(seed):
    rng, times = np.random.default_rng(seed), create_faulty_track(seed).time
    frame_interval, powers = np.median(np.diff(times)), times[:, None] ** np.arange(3)
    parabolas = (powers @ rng.normal(0, 50, (3, 6))).reshape(-1, 3, 2)
    parabolas[create_random_mask(rng, len(times), 3, 5), 0] = np.nan
    smoothed = parabolas.copy()
    filter_zero_lag_inplace(smoothed, times, frame_interval)
    np.testing.assert_allclose(smoothed, parabolas, atol=1e-6)
    noisy = parabolas + rng.normal(0, 3, parabolas.shape)
    forwards, backwards = noisy.copy(), noisy[::-1].copy()
    filter_zero_lag_inplace(forwards, times, frame_interval)
    filter_zero_lag_inplace(backwards, -times[::-1], frame_interval)
    np.testing.assert_allclose(forwards, backwards[::-1], atol=1e-6)
    assert np.nanstd(forwards - parabolas) < np.nanstd(noisy - parabolas)


def test_labels_are_invariant_to_their_order_and_unit(seed):
    rng, track = np.random.default_rng(seed), repair_copy(create_faulty_track(seed))
    spans = np.sort(rng.choice(59, 12, replace=False)).reshape(-1, 2)
    kinds = [*rng.choice(QUALITY_LABELS, 4), "switched", "not_visible"]
    results = []
    for in_frames in True, False:
        ends = track.frame[spans] if in_frames else track.time[spans + np.array([0, 1])]
        items = [Label(HANDS, kinds[n], *ends[n], in_frames, n + 2) for n in rng.permutation(6)]
        labelled = deepcopy(track)
        apply_labels(labelled, Labels("labels.csv", tuple(items)))
        results.append(labelled)
    assert_same_tracks(*results)
    for row in range(len(track)):
        row_kinds = [kinds[n] for n, (first, last) in enumerate(spans) if first <= row <= last]
        hand = track["right_hand" if row_kinds == ["switched"] else "left_hand"][row]
        np.testing.assert_array_equal(
            labelled.left_hand[row], hand * (np.nan if row_kinds == ["not_visible"] else 1)
        )
        quality = Quality(labelled["left_hand_quality"][row]).name.lower()
        assert quality == (
            row_kinds[0] if row_kinds and row_kinds[0] in QUALITY_LABELS else "unlabelled"
        )
