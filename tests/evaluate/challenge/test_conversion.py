"""Freezing forecasts, and converting tracks to the challenge's format."""

import numpy as np
import pytest
from support import make_still_track, set_part

from dyadcast.evaluate.challenge.conversion import (
    choose_freezing,
    create_submission,
    freeze_forecast,
    get_frame_names,
    measure_reference_lengths,
)
from dyadcast.segments.windows import Poses


def test_freezing_holds_the_last_forecast_frame():
    forecast = np.broadcast_to(np.arange(1.0, 51)[:, None, None], (1, 50, 78, 2))
    last_observed = np.zeros((1, 78, 2))
    assert freeze_forecast(last_observed, forecast, 3)[0, :5, 0, 0].tolist() == [1, 2, 3, 3, 3]
    assert not freeze_forecast(last_observed, forecast, 0).any()


def test_ensemble_maximises_each_part_and_then_minimises_the_frame_count():
    full, face = np.full((51, 3), 0.5), np.full((51, 3), np.nan)
    full[4:6, 1], full[7, 0], face[:, 0], face[10, 0] = 0.6, 0.55, 0.5, 0.7
    choice = choose_freezing({"full": full, "face": face})
    assert choice == {"face": ("face", 10), "body": ("full", 4), "hands": ("full", 0)}


def test_reference_lengths_match_a_worked_example():
    track = make_still_track(3)
    track.face[:, 36:42], track.face[:, 42:48] = (600, 100, 0), (660, 180, 0)
    assert measure_reference_lengths(Poses.from_track(track)) == pytest.approx((100, 30, 276))


@pytest.mark.parametrize(("absent_rows", "code"), [(slice(110, None), 0), (slice(None), -1)])
def test_missing_hand_is_not_visible_unless_the_track_has_no_hands(absent_rows, code):
    track = make_still_track(160)
    for hand in ("left_hand", "right_hand"):
        set_part(track, hand, absent_rows, None)
    poses, rows = Poses.from_track(track), np.array([105])
    frames = [get_frame_names(poses, 105)]
    truth = create_submission(
        [("1", "t")], frames, poses.cut_future_windows(rows), poses.cut_future_hidden_hands(rows)
    )
    assert (frames[0][0], truth.codes[-1].tolist()) == ("00106", [1, 1, code, code])
