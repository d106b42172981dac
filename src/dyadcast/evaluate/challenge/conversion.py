"""Convert the tracks and forecasts of any corpus to the challenge's views and submissions.

The thesis beats zero velocity by freezing: it forecasts only N frames, and holds the last of them.
"""

import numpy as np

from dyadcast.config import DEFAULT_WINDOW
from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.evaluate.challenge.scores import CHALLENGE_PARTS
from dyadcast.evaluate.challenge.submission import ABSENT, GIVEN, NOT_VISIBLE, Submission, View
from dyadcast.geometry.boxes import compute_distance
from dyadcast.io.tables.segment_list import get_challenge_task_name
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import (
    HANDS,
    HEAD_TO_SHOULDER_RATIO,
    POSE_EYES,
    POSE_KNUCKLES,
    POSE_PARTS,
    POSE_POINTS,
    POSE_SHOULDERS,
    SCORED_PARTS,
)

# No source defines the head size. This is its mean ratio in the kit's table.
_HEAD_TO_INTERPUPIL_RATIO = 2.76

type FreezingChoice = dict[str, tuple[str, int]]  # by challenge part: an experiment, and its N


def get_view_name(track: TrackFile) -> str:
    """Return UDIVA's name of the view, such as FC1_T, or else `task_participant`."""
    task = get_challenge_task_name(track)
    return task if task != track.key.task else f"{task}_{track.key.participant}"


def get_frame_names(poses: Poses, row: int) -> list[str]:
    """Return the names of the predicted frames after `row`.

    They count frames at 25 fps on the source's time base, so in UDIVA they are its frame numbers.
    """
    last_observed = round((poses.time[row] - poses.offset) * DEFAULT_WINDOW.fps)
    return [f"{last_observed + step:05d}" for step in range(1, DEFAULT_WINDOW.predicted + 1)]


def measure_reference_lengths(poses: Poses) -> tuple[float, float, float]:
    """Return the mean inter-pupil distance, palm size and head size in pixels, or NaN."""

    def measure_mean_distance(*point_pairs: list[int]) -> float:
        distances = np.concatenate(
            [compute_distance(poses.final[:, a], poses.final[:, b]) for a, b in point_pairs]
        )
        return float(np.nanmean(distances)) if np.isfinite(distances).any() else np.nan

    interpupil = measure_mean_distance(POSE_EYES)
    if np.isnan(interpupil):  # assumes shoulders about four inter-pupil distances apart
        head = HEAD_TO_SHOULDER_RATIO * measure_mean_distance(POSE_SHOULDERS)
    else:
        head = _HEAD_TO_INTERPUPIL_RATIO * interpupil
    return interpupil, measure_mean_distance(*POSE_KNUCKLES), head


def create_submission(
    views: list[View],
    frame_names: list[list[str]],
    points: np.ndarray,
    hidden_hands: np.ndarray | None = None,
) -> Submission:
    """Convert N windows, given by their views and the names of their predicted frames.

    Args:
        points: (N, 50, 78, 2). They are rounded to integer pixels, as the kit's are.
        hidden_hands: (N, 50, 2) for the truth, and None for a forecast.
    """
    index: dict[View, dict[str, int]] = {}
    for window, (view, names) in enumerate(zip(views, frame_names, strict=True)):
        rows = index.setdefault(view, {})
        if rows.keys() & names:
            raise DyadcastError(
                f"Segments of {'/'.join(view)} overlap, but the challenge's format has one pose "
                "per frame."
            )
        rows.update(
            {name: row for row, name in enumerate(names, window * DEFAULT_WINDOW.predicted)}
        )
    poses = points.reshape(-1, POSE_POINTS, 2).astype(np.float64).round()
    codes = np.empty((len(poses), len(POSE_PARTS)), np.int8)
    for column, (part, part_points) in enumerate(POSE_PARTS.items()):
        is_finite = np.isfinite(poses[:, part_points]).all(axis=2)
        # In a forecast, a NaN body joint is a miss for that joint only. The truth needs all joints.
        may_be_partial = part == "body" and hidden_hands is None
        is_given = is_finite.any(axis=1) if may_be_partial else is_finite.all(axis=1)
        codes[:, column] = np.where(is_given, GIVEN, ABSENT)
        if hidden_hands is not None and part in HANDS:
            codes[hidden_hands[..., HANDS.index(part)].ravel(), column] = NOT_VISIBLE
        poses[codes[:, column] != GIVEN, part_points] = np.nan
    return Submission("", index, poses, codes)


def freeze_forecast(
    last_observed: np.ndarray, forecast: np.ndarray, frame_count: int
) -> np.ndarray:
    """Return `forecast` (N, 50, points, 2), held constant after `frame_count` frames.

    With 0 frames, it is `last_observed` (N, points, 2), but NaN for points without a forecast.
    """
    start = last_observed[:, None] + 0 * forecast[:, :1]  # propagates NaN
    trajectory = np.concatenate([start, forecast], axis=1)
    return trajectory[:, np.minimum(np.arange(1, DEFAULT_WINDOW.predicted + 1), frame_count)]


def combine_frozen_forecasts(
    last_observed: np.ndarray, forecasts: dict[str, np.ndarray], choice: FreezingChoice
) -> np.ndarray:
    """Take each part from its chosen experiment in `forecasts`, frozen. Other parts are NaN."""
    combined = np.full_like(next(iter(forecasts.values())), np.nan)
    for part, (experiment, frame_count) in choice.items():
        points = SCORED_PARTS[part]
        forecast = forecasts[experiment][:, :, points]
        combined[:, :, points] = freeze_forecast(last_observed[:, points], forecast, frame_count)
    return combined


def choose_freezing(curves: dict[str, np.ndarray]) -> FreezingChoice:
    """Choose each part's best experiment and N, and among equals the smallest N.

    `curves` has each experiment's validation scores by N and part, (51, 3). A part whose scores are
    all NaN is omitted.
    """
    experiments = list(curves)
    scores = np.nan_to_num(np.stack(list(curves.values()), axis=1), nan=-1)
    choice = {}
    for part_index, part in enumerate(CHALLENGE_PARTS):
        part_scores = scores[..., part_index]  # (N, experiments)
        frame_count, experiment_index = np.unravel_index(part_scores.argmax(), part_scores.shape)
        if part_scores.max() >= 0:
            choice[part] = experiments[experiment_index], int(frame_count)
    return choice
