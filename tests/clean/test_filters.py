import math

import numpy as np
import pytest
from support import assert_same_tracks, make_moving_track, set_part

from dyadcast.clean.filters import (
    filter_one_euro_inplace,
    filter_three_frame_mean_inplace,
    smooth_track_inplace,
)
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.config import RepairSettings, SmoothSettings
from dyadcast.skeleton import HANDS, PARTS, Body


def filter_series(values, rate=25, beta=0.02):
    values = np.array(values, float)[:, None]
    filter_one_euro_inplace(values, np.arange(len(values)) / rate, 0.001, beta, 1)
    return values[:, 0]


def test_one_euro_matches_its_definition_at_25_fps():
    def compute_alpha(cutoff):
        return 1 / (1 + 25 / (2 * math.pi * cutoff))

    values = np.random.default_rng(0).normal(0, 5, 50).cumsum()
    expected, speed = [values[0]], 0
    for value in values[1:]:
        speed += compute_alpha(1) * ((value - expected[-1]) * 25 - speed)
        expected.append(
            expected[-1] + compute_alpha(0.001 + 0.02 * abs(speed)) * (value - expected[-1])
        )
    assert filter_series(values) == pytest.approx(expected)


def test_one_euro_reduces_jitter_and_keeps_a_constant():
    assert filter_series(100 + np.random.default_rng(0).normal(0, 1, 200))[50:].std() < 0.3
    assert (filter_series([7.0] * 20) == 7).all()


def test_one_euro_lag_is_equal_at_25_and_50_fps():
    def measure_lag(rate):
        signal = 100 * np.sin(np.arange(8 * rate) / rate * 2)
        return np.abs(filter_series(signal, rate, beta=0.005) - signal).mean()

    assert measure_lag(50) == pytest.approx(measure_lag(25), rel=0.05)


def test_one_euro_restarts_after_nan():
    np.testing.assert_array_equal(
        filter_series([np.nan, 1, 1, np.nan, 500, 500]), [np.nan, 1, 1, np.nan, 500, 500]
    )


def test_three_frame_mean_needs_both_neighbours():
    values = np.array([0, 3, 9, 9, np.nan, 1, 2])[:, None]
    filter_three_frame_mean_inplace(values)
    np.testing.assert_array_equal(values[:, 0], [0, 4, 7, 9, np.nan, 1, 2])


def make_noisy_track(seed, size=(1280, 720)):
    rng = np.random.default_rng(seed)
    track = make_moving_track(rng.normal(0, 6, (80, 2)).cumsum(axis=0) * min(size) / 720, size=size)
    for hand in HANDS:
        set_part(track, hand, rng.random(80) < 0.1, None)
        is_outlier = rng.random(80) < 0.1
        set_part(track, hand, is_outlier, track[hand][is_outlier] + 200 * min(size) / 720)
    return track


def clean_track(track):
    repair_track_inplace(track, RepairSettings())
    smooth_track_inplace(track, SmoothSettings())
    return track


def test_cleaning_is_invariant_to_frame_size():
    small, large = clean_track(make_noisy_track(0)), clean_track(make_noisy_track(0, (3840, 2160)))
    for part in ("face", "body", *HANDS):
        np.testing.assert_allclose(large[part] / 3, small[part], atol=1e-2)


def test_smoothing_is_applied_only_once():
    assert_same_tracks(
        clean_track(clean_track(make_noisy_track(0))), clean_track(make_noisy_track(0))
    )


@pytest.mark.parametrize("seed", range(10))
def test_live_landmarks_do_not_depend_on_later_rows(seed):
    row_count = 5 + 7 * seed
    complete, truncated = (
        clean_track(make_noisy_track(seed)),
        clean_track(make_noisy_track(seed).rows(slice(row_count))),
    )
    for part in PARTS:
        np.testing.assert_array_equal(
            truncated[f"{part}_live"], complete[f"{part}_live"][:row_count]
        )
    assert not np.array_equal(truncated.face[-1], complete.face[row_count - 1])  # the final ones do


def test_blockwise_filtering_equals_a_single_pass():
    track = make_moving_track(np.random.default_rng(0).normal(0, 5, (700, 2)).cumsum(axis=0))
    expected = track.left_hand.copy()
    filter_one_euro_inplace(expected, track.time, 0.001, 0.02, 1)
    smooth_track_inplace(track, SmoothSettings())
    np.testing.assert_array_equal(track.left_hand, expected)


def test_filters_restart_at_a_cut():
    shift = np.repeat([(0, 0), (120, 30)], [256, 10], axis=0)
    expected, track = make_moving_track(shift), make_moving_track(shift)
    smooth_track_inplace(track, SmoothSettings())
    for column in ("face", "body", "body_live", *HANDS):
        np.testing.assert_allclose(track[column], expected[column], atol=1e-3, err_msg=column)


def test_nan_joint_does_not_affect_other_points():
    expected, track = make_noisy_track(0), make_noisy_track(0)
    for body in track.body, track["body_live"]:
        body[20:30, Body.LEFT_WRIST] = np.nan
    smooth_track_inplace(expected, SmoothSettings())
    smooth_track_inplace(track, SmoothSettings())
    assert np.isnan(track.body[..., 0]).sum() == 10
    np.testing.assert_array_equal(track.left_hand, expected.left_hand)
    np.testing.assert_array_equal(track.body[:, Body.LEFT_ELBOW], expected.body[:, Body.LEFT_ELBOW])
