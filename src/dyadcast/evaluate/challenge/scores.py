"""The challenge's scores: areas under the curves of the fraction of errors within a threshold.

An error can equal a threshold exactly, so the floating-point operations are the official kit's.
`dyadcast score` imports this module, which therefore imports nothing slow.
"""

import math
from pathlib import Path

import numpy as np

from dyadcast.errors import DyadcastError, raise_problems
from dyadcast.evaluate.challenge.submission import (
    GIVEN,
    NOT_VISIBLE,
    Submission,
    View,
    read_submission,
)
from dyadcast.io.number_parsing import parse_number
from dyadcast.io.tables.reader import read_table
from dyadcast.skeleton import HANDS, POSE_PARTS

CHALLENGE_PARTS = ("face", "body", "hands")
_JOINTS = ["chest", "neck", "left_chest", "right_chest", "left_shoulder", "right_shoulder"]
_JOINTS += ["left_elbow", "right_elbow", "left_wrist", "right_wrist"]
# The reference lengths, which normalise the errors of the face, hands and body, respectively.
_LENGTH_COLUMNS = ("interpupil", "palm", "head")
DISTANCES_COLUMNS = ("session", "task", *_LENGTH_COLUMNS)
_CHUNK_ROWS = 512  # keeps the temporary arrays in the CPU cache

type ReferenceLengths = dict[View, tuple[float, ...]]


def score_files(
    truth_path: Path, predictions_path: Path, distances_path: Path, face_limit: float
) -> dict[str, float]:
    """Return `compute_scores` for a file of predictions, which must have the truth's frames."""
    truth = read_submission(truth_path, is_truth=True)
    predictions = read_submission(predictions_path)
    rows = []
    for view, frames in truth.index.items():
        rows += predictions.find_rows(view, list(frames))
    for view, frames in predictions.index.items():
        if view not in truth.index:
            raise DyadcastError(
                f"{predictions_path}: has the video {'/'.join(view)}, which the truth lacks"
            )
        if extra_frames := frames.keys() - truth.index[view].keys():
            frame = f"{'/'.join(view)}/{min(extra_frames)}"
            raise DyadcastError(f"{predictions_path}: has the frame {frame}, which the truth lacks")
    is_in_order = rows == list(range(len(rows)))
    points = predictions.points if is_in_order else predictions.points[rows]
    lengths = get_row_lengths(truth, read_distances(distances_path), distances_path)
    return compute_scores(truth, points, lengths, face_limit)


def read_distances(path: Path) -> ReferenceLengths:
    """Read each view's reference lengths from the kit's distances.csv. An empty cell is NaN."""
    lengths_by_view: ReferenceLengths = {}
    problems = []
    for row in read_table(path, DISTANCES_COLUMNS):
        try:
            lengths = tuple(_parse_length(row.get_optional(column)) for column in _LENGTH_COLUMNS)
            view = row["session"], row["task"]
            if view in lengths_by_view:
                raise DyadcastError("repeats an earlier session and task")
            lengths_by_view[view] = lengths
        except DyadcastError as error:
            problems.append(f"row {row.number}: {error}")
    raise_problems(str(path), problems)
    return lengths_by_view


def _parse_length(cell: str | None) -> float:
    # Lengths are below 1000, so a comma is a decimal separator.
    return parse_number(cell.replace(",", ".")) if cell else math.nan


def get_row_lengths(truth: Submission, lengths_by_view: ReferenceLengths, path: Path) -> np.ndarray:
    """Return the reference lengths of each row of `truth`, (rows, 3). `path` is their file."""
    row_lengths = np.empty((len(truth.codes), len(_LENGTH_COLUMNS)))
    for view, frames in truth.index.items():
        session, view_name = view
        # The kit's table drops a session's leading zeros.
        lengths = lengths_by_view.get(view) or lengths_by_view.get((session.lstrip("0"), view_name))
        if not lengths:
            raise DyadcastError(f"{path}: has no row for {session}, {view_name}")
        row_lengths[list(frames.values())] = lengths
    return row_lengths


def compute_scores(
    truth: Submission, points: np.ndarray, lengths: np.ndarray, face_limit: float
) -> dict[str, float]:
    """Return the scores under the kit's names. A score without any frame is NaN.

    Args:
        points: The predictions for the rows of `truth`, (rows, 78, 2).
        lengths: The result of `get_row_lengths`.
        face_limit: The face's largest threshold, in inter-pupil distances.
    """
    # A face or a hand is scored by its worst point, and the body joint by joint.
    max_squares = {part: np.empty(len(points)) for part in ("face", *HANDS)}
    joint_squares = np.empty((len(points), len(_JOINTS)))
    interpupil, palm, head = lengths.T
    with np.errstate(all="ignore"):
        for start in range(0, len(points), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            differences = points[rows] - truth.points[rows]
            differences *= differences
            squares = differences[..., 0] + differences[..., 1]
            joint_squares[rows] = squares[:, POSE_PARTS["body"]]
            for part in max_squares:
                max_squares[part][rows] = squares[:, POSE_PARTS[part]].max(axis=1)
        face_errors = np.sqrt(max_squares["face"]) / interpupil
        joint_errors = np.sqrt(joint_squares) / head[:, None]
        hand_errors = {hand: np.sqrt(max_squares[hand]) / palm for hand in HANDS}

    codes = dict(zip(POSE_PARTS, truth.codes.T, strict=True))
    joint_scores = {}
    for joint, errors in zip(_JOINTS, joint_errors.T, strict=True):
        is_scored = codes["body"] == GIVEN
        if joint.endswith("wrist"):
            is_scored &= codes[joint.replace("wrist", "hand")] != NOT_VISIBLE
        joint_scores[joint] = _compute_auc(errors[is_scored], 0.5, 10)
    hand_scores = {
        hand: _compute_auc(hand_errors[hand][codes[hand] == GIVEN], 0.5, 100) for hand in HANDS
    }
    return {
        "face": _compute_auc(face_errors[codes["face"] == GIVEN], face_limit, 100),
        "body": sum(joint_scores.values()) / len(joint_scores),
        "hands": sum(hand_scores.values()) / len(hand_scores),
        **joint_scores,
        **hand_scores,
    }


def _compute_auc(errors: np.ndarray, max_threshold: float, step_count: int) -> float:
    """Return the mean fraction of `errors` within `step_count + 1` thresholds. NaN exceeds all."""
    thresholds = max_threshold * np.arange(step_count + 1) / step_count
    counts = np.searchsorted(np.sort(errors), thresholds, side="right")
    return float(counts.mean() / len(errors)) if len(errors) else np.nan
