"""Consumers of a body in which single joints are NaN."""

import numpy as np
import torch
from support import make_still_track

from dyadcast.clean.labels import apply_labels
from dyadcast.corpus import Label, Labels
from dyadcast.evaluate.challenge.conversion import create_submission
from dyadcast.evaluate.challenge.submission import GIVEN, read_submission, write_submission
from dyadcast.extract.thesis.hand_boxes import assign_hand_boxes
from dyadcast.forecast.batch import Batch
from dyadcast.forecast.dyadnet.trajectories import CENTRE_COUNT, Trajectories
from dyadcast.skeleton import POSE_POINTS, POSE_WRISTS, Body


def test_interpolation_does_not_restore_an_unobserved_joint():
    track = make_still_track()
    track.body[5:8, Body.LEFT_WRIST] = np.nan
    label = Label(row_number=2, parts=("body",), kind="interpolate", start=4, end=9, in_frames=True)
    apply_labels(track, Labels("labels.csv", (label,)))
    missing = np.argwhere(np.isnan(track.body[..., 0])).tolist()
    assert missing == [[row, Body.LEFT_WRIST] for row in (5, 6, 7)]


def test_wrist_without_an_elbow_gets_a_hand_box():
    body = np.full((len(Body), 3), np.nan)
    body[[Body.LEFT_SHOULDER, Body.RIGHT_SHOULDER, Body.LEFT_WRIST], :2] = (
        (300, 100),
        (100, 100),
        (300, 300),
    )
    boxes = np.array([[280, 290, 340, 350, 0.9]])
    assert list(assign_hand_boxes(boxes, body)) == ["left_hand_box"]


def test_dyadnet_has_a_constant_body_centre_when_the_wrists_disappear():
    poses = 500 * torch.rand(1, 1, POSE_POINTS, 2).repeat(1, 100, 1, 1)
    poses[:, 50:, POSE_WRISTS] = torch.nan
    batch = Batch(poses, torch.tensor([[1280, 720]]))
    centre = Trajectories.from_batch(batch, torch.arange(POSE_POINTS)).values[0, 1 - CENTRE_COUNT]
    torch.testing.assert_close(centre, centre[:, :1].expand(-1, 100))


def test_submission_keeps_a_body_without_wrists(tmp_path):
    points = np.full((1, 50, POSE_POINTS, 2), 7.0)
    points[:, :, POSE_WRISTS] = np.nan
    frames = [[f"{index:05d}" for index in range(50)]]
    write_submission(create_submission([("000001", "FC1_T")], frames, points), tmp_path / "a.json")
    submission = read_submission(tmp_path / "a.json")
    assert (submission.codes == GIVEN).all()
    np.testing.assert_array_equal(submission.points, points[0])
