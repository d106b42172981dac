from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from support import (
    make_moving_track,
    make_still_track,
    make_swaying_track,
    save_track_file,
    set_part,
)

from dyadcast import DyadcastError
from dyadcast.config import TrainSettings
from dyadcast.corpus import TrackKey
from dyadcast.features.context import FeatureSeries
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.forecast.hold_out import hold_out_recordings
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.segments.windows import Poses


def create_window_counts(pairs, tasks="xy"):
    """Return 100 windows per track, for pairs of one-letter participants."""
    return {TrackKey(pair, task, name): 100 for pair in pairs for task in tasks for name in pair}


@pytest.mark.parametrize("seed", range(5))
def test_holds_out_a_connected_component(seed):
    window_counts = create_window_counts(["ab", "bc", "cd", "ad", "ef"])
    held_out, method = hold_out_recordings(window_counts, 0.1, seed)
    assert (held_out, method) == ({("ef", "x"), ("ef", "y")}, "participant")


def test_holds_out_recordings_if_all_participants_are_connected():
    window_counts = create_window_counts(["ab", "bc", "cd", "de", "ef"])
    held_out, method = hold_out_recordings(window_counts, 0.2, 0)
    assert (len(held_out), method) == (2, "recording")


@pytest.mark.parametrize("seed", range(5))
def test_holds_out_one_participant_of_a_round_robin_corpus(seed):
    window_counts = create_window_counts(map("".join, combinations("abcdefgh", 2)), tasks="t")
    held_out, _ = hold_out_recordings(window_counts, 0.1, seed)
    assert len({key.participant for key in window_counts if key.recording not in held_out}) == 7
    assert len(held_out) == 7


# A track has 149 windows less than it has rows.
@pytest.mark.parametrize(
    ("needs_unseen_participant", "expected"),
    [(False, ("recording", 3 * 402, 402)), (True, ("participant", 4 * 251, 4 * 151))],
)
def test_single_dyad_holds_out_a_participant_on_request(
    tmp_path, needs_unseen_participant, expected
):
    tracks = [
        save_track_file(tmp_path, f"1/{task}/{name}", make_still_track(row_count), "train")
        for task in "abcd"
        for name, row_count in {"long": 400, "short": 300}.items()
    ]
    settings = TrainSettings(stride=1, val_stride=1)
    data = TrainingSet(tracks, settings, 0, needs_unseen_participant=needs_unseen_participant)
    assert (data.held_out_by, len(data.train), len(data.val)) == expected


def test_single_recording_validates_on_its_end_without_overlap(tmp_path):
    data = TrainingSet(
        [save_track_file(tmp_path, "1/a/1", make_still_track(1150), "train")], TrainSettings(), 0
    )
    assert data.held_out_by == "time"
    assert (data.train[[0, -1]].tolist(), data.val.tolist()) == ([99, 849], [999, 1099])


def test_batches_equal_the_windows_of_each_track(tmp_path):
    tracks = make_swaying_track(8), make_swaying_track(8, rate=30, phase=1)
    files = [
        save_track_file(tmp_path, "1/a/1", tracks[0], "val"),
        save_track_file(tmp_path, "2/a/2", tracks[1], "train"),
    ]
    data = TrainingSet(files, TrainSettings(), 0)
    batch, poses, rows = data.get_batch(data.train), Poses.from_track(tracks[1]), data.train - 200
    errors = np.abs(batch.observed.numpy() - poses.cut_observed_windows(rows)).max(axis=(0, 1, 2))
    assert (errors < np.array([1 / 32, 1 / 32, 1 / 8]) + 1e-3).all()
    np.testing.assert_allclose(batch.future, poses.cut_future_windows(rows), atol=1 / 32 + 1e-3)
    assert (len(data.train), data.val.tolist()) == (51, [99])


def test_insufficient_windows_raise_with_counts(tmp_path):
    track = make_still_track(160)
    set_part(track, "left_hand", slice(100, 104), None)
    message = r"0 for training .* 2 for early .* last 6\.4 s .* contain 11 windows .* 4 are dropped"
    with pytest.raises(DyadcastError, match=message):
        TrainingSet(
            [save_track_file(tmp_path, "1/a/1", track, "train")], TrainSettings(val_stride=1), 0
        )


def test_partner_window_ends_no_later_than_the_person_window(tmp_path):
    partner = make_moving_track(np.outer(np.arange(300) / 30, (100, 0)), rate=30)
    partner.offset = 0.51
    files = [
        save_track_file(tmp_path, "1/t/a", make_still_track(160), "train"),
        save_track_file(tmp_path, "1/t/b", partner, "train"),
        save_track_file(tmp_path, "2/t/c", make_still_track(160), "val"),
    ]
    data = TrainingSet(files, TrainSettings(partner=True), 0)
    chest_x = data.get_batch(data.train[:1]).partner.observed[0, :, 28, 0] - partner.body[0, 9, 0]
    # The person's window ends at 3.96 s, which is 3.45 s in the partner's track: its row 103.
    assert chest_x[-1].item() == pytest.approx(100 * 103 / 30, abs=0.05)
    assert chest_x[:14].isnan().all()
    assert data.get_batch(data.val).partner.observed.isnan().all()


def test_audio_features_stay_aligned_after_drift_correction(tmp_path, monkeypatch):
    track = make_swaying_track(20)
    source_times = track.time.copy()
    # Each feature is its own timestamp, which the coder maps to [-1, 1].
    FeatureSeries(source_times, np.float32(source_times[:, None])).save_npz(tmp_path / "audio.npz")
    expected = np.linspace(-1, 1, len(track))
    track.set_drift(10_000)
    files = [
        replace(
            save_track_file(tmp_path, f"{split}/t/{split}", track, split),
            audio=tmp_path / "audio.npz",
        )
        for split in ("train", "val")
    ]
    data = TrainingSet(files, TrainSettings(stride=1), 0)
    features = data.get_batch(data.train).context["audio"][:, -1].numpy()
    assert features == pytest.approx(expected[99 : 99 + len(features)], abs=1e-4)

    model, batches = ZeroVelocity(), []
    model.coder, forecast = data.coder, model.forecast
    monkeypatch.setattr(model, "forecast", lambda batch: batches.append(batch) or forecast(batch))
    model.predict(track, 400, audio=tmp_path / "audio.npz")
    assert batches[0].context["audio"][0, -1] == pytest.approx(expected[400], abs=1e-4)
