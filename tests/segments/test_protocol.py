"""The landmarks that each protocol observes and scores against."""

import numpy as np
import pytest
from stored.reading import HERE
from support import assert_same_tracks, make_moving_track, make_still_track, save_track_file

import dyadcast
from dyadcast import DyadcastError
from dyadcast.config import Config, EvaluationProtocol, SmoothSettings, TrainSettings
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.segments.windows import Poses
from dyadcast.stages.finish import FinishOptions, finish_track
from dyadcast.track import CleaningStep, Quality

UNFILTERED_PROTOCOL = EvaluationProtocol(name="unfiltered")
CHEST = 28
FRAMES = np.arange(400)
RAMP, JITTER = 0.5 * FRAMES, (-1.0) ** FRAMES  # the jitter is at 12.5 Hz
START_X = make_still_track().body[0, 9, 0]


@pytest.fixture
def track_path(tmp_path):
    track = make_moving_track(np.column_stack([RAMP + JITTER, 0 * FRAMES]))
    finish_track(track, tmp_path / "track.parquet", FinishOptions(), SmoothSettings())
    return tmp_path / "track.parquet"


def test_unfiltered_protocol_has_raw_observations_and_zero_lag_truth(track_path):
    poses, inner = Poses.from_file(track_path, UNFILTERED_PROTOCOL), slice(20, -20)
    assert poses.live[:, CHEST, 0] - START_X == pytest.approx(RAMP + JITTER, abs=1e-3)
    assert poses.final[inner, CHEST, 0] - START_X == pytest.approx(RAMP[inner], abs=0.15)
    filtered = Poses.from_file(track_path)
    assert (RAMP + START_X - filtered.final[:, CHEST, 0])[inner].min() > 2
    np.testing.assert_array_equal(filtered.unfiltered, poses.live)
    np.testing.assert_array_equal(filtered.live, poses.filtered)


@pytest.mark.parametrize("name", ["filtered", "unfiltered"])
def test_training_and_prediction_get_the_same_two_live_copies(track_path, tmp_path, name):
    batches = []

    class BatchRecorder(ZeroVelocity):
        live_copy_frames = 30

        def forecast(self, batch):
            batches.append(batch)
            return super().forecast(batch)

    model, track = BatchRecorder(), dyadcast.load(track_path)
    model.protocol = EvaluationProtocol(name=name)
    files = [save_track_file(tmp_path, "1/a/1", track, "train")]
    training_set = TrainingSet(
        files, TrainSettings(), 0, protocol=model.protocol, live_copy_frames=30
    )
    model.predict(track, 120)
    for batch in batches[0], training_set.get_batch(np.array([120])).map_arrays(np.asarray):
        np.testing.assert_array_equal(getattr(batch, name), batch.observed[:, -30:, :, :2])
        assert batch.unfiltered[0, :, CHEST, 0] - START_X == pytest.approx(
            (RAMP + JITTER)[91:121], abs=0.04
        )
        assert batch.filtered[0, :, CHEST] == pytest.approx(
            track["body_live"][91:121, 9, :2], abs=0.04
        )


def test_finishing_a_stored_track_again_edits_both_live_copies(track_path, tmp_path):
    options, settings = FinishOptions(mirrored=True), SmoothSettings(hand_beta=0.1)
    finish_track(
        dyadcast.load(track_path, unsmoothed=True), tmp_path / "twice.parquet", options, settings
    )
    track = make_moving_track(np.column_stack([RAMP + JITTER, 0 * FRAMES]))
    finish_track(track, tmp_path / "once.parquet", options, settings)
    assert_same_tracks(*(dyadcast.load(tmp_path / f"{name}.parquet") for name in ("once", "twice")))


def test_unfiltered_protocol_rejects_prefiltered_annotations(tmp_path):
    track = make_still_track()
    track.cleaning = (CleaningStep.ONE_EURO, CleaningStep.RELEASED)
    file = save_track_file(tmp_path, "1/a/1", track, "train")
    with pytest.raises(DyadcastError, match=r"1\.parquet arrived filtered, and a filter cannot"):
        Poses.from_file(file.path, UNFILTERED_PROTOCOL)


def test_format_1_track_supports_only_the_filtered_protocol():
    model, track = ZeroVelocity(), dyadcast.load(HERE / "track-1/track.parquet")
    assert (model.predict(track, 23)[:, CHEST] == track["body_live"][23, 9, :2]).all()
    model.protocol = UNFILTERED_PROTOCOL
    with pytest.raises(DyadcastError, match=r"no unfiltered live landmarks.*track format 1"):
        model.predict(track, 23)


@pytest.mark.parametrize("papers", [False, True])
def test_severe_frames_are_masked_except_for_the_papers(papers):
    track = make_still_track()
    track["left_hand_quality"][[3, 4, 5]] = Quality.MILD, Quality.SEVERE, Quality.SEVERE
    poses = Poses.from_track(track, Config(recordings="", papers=papers).get_protocol())
    expected = np.zeros((20, 78), bool)
    expected[4:6, 38:58] = not papers
    for points in poses.live, poses.unfiltered, poses.final:
        np.testing.assert_array_equal(np.isnan(points[..., 0]), expected)
