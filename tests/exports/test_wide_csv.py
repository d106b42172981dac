import numpy as np
from support import make_still_track, read_csv, set_part

from dyadcast.exports.wide_csv import save_csv


def test_columns_are_named_and_missing_values_are_empty(tmp_path):
    track = make_still_track(2)
    set_part(track, "left_hand", 1, None)
    save_csv(track, tmp_path / "track.csv")
    first, second = read_csv(tmp_path / "track.csv")
    assert (first["left_hand_wrist_x"], first["left_hand_middle_4_y"]) == ("800", "420")
    assert np.isclose(float(first["face_30_y"]), track.face[0, 30, 1], atol=0.006)
    assert (first["body_right_wrist_x"], first["gaze_z"], second["time"]) == ("480", "-1", "0.04")
    assert (second["left_hand_wrist_x"], second["left_hand_origin"]) == ("", "missing")
