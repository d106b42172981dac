"""The smoothing of export_point landmarks, against known motion."""

import numpy as np
import pytest
from scenes import measure_peak_speed_and_onset, simulate_reach
from support import make_moving_track, make_swaying_track, read_csv, set_part

from dyadcast import DyadcastError, load
from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.config import SmoothSettings
from dyadcast.corpus import Label, Labels
from dyadcast.exports.stream import TrackStream
from dyadcast.io import parquet
from dyadcast.stages.export import export
from dyadcast.stages.finish import FinishOptions, finish_track
from dyadcast.track import CleaningStep


def write_final_track(track, directory, **options):
    finish_track(track, directory / "anna.parquet", FinishOptions(**options), SmoothSettings())
    return directory / "anna.parquet"


def export_point(path, smoothing=None, point="body_right_wrist"):
    """Export to CSV, and return the times, one point's x and y, and the smoothing column."""
    export(path, path.with_suffix(".csv"), smoothing=smoothing)
    rows = read_csv(path.with_suffix(".csv"))
    names = "time", f"{point}_x", f"{point}_y"
    values = np.array([[float(row[name] or "nan") for name in names] for row in rows])
    return values[:, 0], values[:, 1:], rows[0]["smoothing"]


def make_noisy_track(row_count=200):
    return make_moving_track(np.random.default_rng(0).normal(0, 2, (row_count, 2)))


@pytest.mark.parametrize("rate", [25, 30, 60, "variable"])
@pytest.mark.parametrize("seconds", [0.5, 1])
def test_peak_speed_is_within_5_percent_and_its_onset_within_a_frame(tmp_path, rate, seconds):
    rng = np.random.default_rng(0)
    intervals = (
        rng.choice([1 / 40, 1 / 25], 90) if rate == "variable" else np.full(3 * rate, 1 / rate)
    )
    times = intervals.cumsum()
    positions, peak, onset = simulate_reach(times, 1.01, seconds)
    track = make_moving_track(
        np.column_stack([positions, 0 * positions]) + rng.normal(0, 1, (len(times), 2))
    )
    track.time[:] = times
    track_path = write_final_track(track, tmp_path)
    for point in "body_right_wrist", "left_hand_wrist":
        exported_times, points, _ = export_point(track_path, point=point)
        measured_peak, measured_onset = measure_peak_speed_and_onset(exported_times, points)
        assert measured_peak == pytest.approx(peak, rel=0.05)
        assert abs(measured_onset - onset) < intervals.mean()
    if seconds == 1:
        exported_times, points, _ = export_point(track_path, "one_euro")
        _, delayed_onset = measure_peak_speed_and_onset(exported_times, points)
        assert delayed_onset - onset > intervals.mean()


def test_smoothing_option_selects_the_filter(tmp_path):
    raw, track_path = (
        make_noisy_track().body[:, 21, :2],
        write_final_track(make_noisy_track(), tmp_path),
    )
    _, unsmoothed, method = export_point(track_path, "none")
    assert method == "none"
    assert np.abs(unsmoothed - raw).max() < 0.006
    assert (
        np.abs(export_point(track_path, "one_euro")[1] - load(track_path).body[:, 21, :2]).max()
        < 0.006
    )
    _, smoothed, method = export_point(track_path)
    assert method == "zero_lag"
    assert np.diff(smoothed, axis=0).std() < np.diff(raw, axis=0).std() / 2


def test_zero_lag_filter_keeps_gaps_and_does_not_cross_them(tmp_path):
    shift = np.zeros((40, 2))
    shift[21:] = 500
    track = make_moving_track(shift)
    set_part(track, "left_hand", [0, 20, 30, 32], None)
    track.left_hand[10, 4] = np.nan  # OpenPose loses single points
    expected = track.left_hand.copy()
    (batch,) = TrackStream(write_final_track(track, tmp_path)).iter_batches()
    np.testing.assert_allclose(batch.left_hand, expected, atol=1e-3)


@pytest.mark.parametrize("intervals", [[0.04] * 6 + [1e-5] * 4, [0.001], [0.5], [0.04] * 9 + [60]])
def test_constant_pose_is_unchanged_with_irregular_timestamps(tmp_path, intervals):
    track = make_moving_track(np.zeros((100, 2)))
    track.time[:], expected = np.resize(intervals, 100).cumsum(), track.body.copy()
    (batch,) = TrackStream(write_final_track(track, tmp_path)).iter_batches()
    np.testing.assert_allclose(batch.body, expected, atol=0.01)


def test_result_is_independent_of_batch_size(tmp_path, monkeypatch):
    (unbatched,) = TrackStream(write_final_track(make_noisy_track(), tmp_path)).iter_batches()
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 66)
    batches = list(TrackStream(write_final_track(make_noisy_track(), tmp_path)).iter_batches())
    assert list(map(len, batches)) == [66, 66, 66, 2]
    np.testing.assert_allclose(
        np.concatenate([batch.face for batch in batches]), unbatched.face, atol=1e-4
    )


def test_unsmoothed_export_includes_labels_and_mirroring(tmp_path):
    switched = Label(("left_hand", "right_hand"), "switched", 10, 19, True, 2)
    track_path = write_final_track(
        make_noisy_track(), tmp_path, mirrored=True, labels=Labels("labels", (switched,))
    )
    raw, points = make_noisy_track(), export_point(track_path, "none", "left_hand_wrist")[1]
    np.testing.assert_allclose(points[:10], raw.right_hand[:10, 0, :2], atol=0.006)
    np.testing.assert_allclose(points[10:20], raw.left_hand[10:20, 0, :2], atol=0.006)


def test_smoothing_an_unsmoothed_track_reproduces_the_stored_track(tmp_path):
    track_path = write_final_track(make_noisy_track(), tmp_path)
    reloaded = load(track_path, unsmoothed=True)
    np.testing.assert_array_equal(reloaded.face, make_noisy_track().face)
    smooth_track_inplace(reloaded, SmoothSettings())
    for name, values in load(track_path).columns.items():
        np.testing.assert_array_equal(reloaded[name], values, name)


def test_prefiltered_landmarks_are_exported_unchanged_with_a_warning(tmp_path, caplog):
    track = make_noisy_track()
    track.cleaning = (
        CleaningStep.ONE_EURO.value,
        CleaningStep.FACE_MEAN.value,
        CleaningStep.RELEASED.value,
    )
    _, points, method = export_point(write_final_track(track, tmp_path))
    assert method == "source"
    assert "anna.parquet: was imported filtered" in caplog.text
    assert np.abs(points - make_noisy_track().body[:, 21, :2]).max() < 0.006


def test_rejects_one_euro_for_a_raw_track(tmp_path):
    parquet.save_track(make_swaying_track(1), tmp_path / "raw.parquet")
    with pytest.raises(DyadcastError, match="has not passed the one-euro filter"):
        export_point(tmp_path / "raw.parquet", "one_euro")


def test_severe_frames_do_not_affect_their_neighbours(tmp_path):
    shift = np.zeros((50, 2))
    shift[20:25] = 100
    labels = Labels("labels.csv", (Label(("body",), "severe", 20, 24, True, 2),))
    points = export_point(write_final_track(make_moving_track(shift), tmp_path, labels=labels))[1]
    np.testing.assert_allclose(points - points[0], shift, atol=0.01)
