"""The causal hand-cleaning rules of the thesis's Appendix A that need no video.

A hand is (T, 21, 3), a body is (T, 24, 3), and `side` is "left_hand" or "right_hand". Each rule
changes a hand only on positive evidence, so a NaN body joint never triggers one.
"""

import numpy as np

from dyadcast.geometry.boxes import (
    compute_distance,
    compute_iou,
    get_bounding_box,
    get_box_centre,
    get_box_extent,
)
from dyadcast.skeleton import (
    BODY_ELBOW,
    BODY_PALM,
    BODY_WRIST,
    HAND_WRIST,
    MIDDLE_KNUCKLE,
    OTHER_HAND,
    Body,
)
from dyadcast.track import is_present

_MAX_SPEED = 75.0  # hand extents per second: about 13 m/s for a hand of 18 cm
_MAX_RETURN_SECONDS = 1.0
_BODY_SHOULDER = {"left_hand": Body.LEFT_SHOULDER, "right_hand": Body.RIGHT_SHOULDER}


def find_jumps(boxes: np.ndarray, min_iou: float) -> np.ndarray:
    """Step 2: return a mask of the boxes whose IoU with the previous one is under `min_iou`."""
    is_jump = np.zeros(len(boxes), bool)
    is_jump[1:] = compute_iou(boxes[:-1], boxes[1:]) < min_iou
    return is_jump


def find_implausible_jumps(
    side: str, hand: np.ndarray, body: np.ndarray, times: np.ndarray, min_iou: float
) -> np.ndarray:
    """Return a mask of the jumps that fast motion does not explain.

    Such a jump ends away from the body's wrist or, where that is NaN, exceeds `_MAX_SPEED`.
    The jump back from an implausible position is plausible.
    """
    boxes = get_bounding_box(hand)
    centres = get_box_centre(boxes)
    rows = np.flatnonzero(find_jumps(boxes, min_iou))
    sizes = np.maximum(get_box_extent(boxes[rows]), get_box_extent(boxes[rows - 1]))
    same_side, _ = _measure_wrist_distances(side, hand[rows], body[rows])
    previous_same_side, _ = _measure_wrist_distances(side, hand[rows - 1], body[rows - 1])
    is_detached = (same_side > sizes) | (same_side - previous_same_side > sizes / 2)
    max_steps = _MAX_SPEED * sizes * (times[rows] - times[rows - 1])
    steps = compute_distance(centres[rows], centres[rows - 1])
    is_too_fast = np.isnan(same_side) & (steps > max_steps)

    is_implausible = np.zeros(len(hand), bool)
    last_jump = None
    for row in rows[is_detached | is_too_fast]:
        is_return = False
        if last_jump is not None and times[row] - times[last_jump] <= _MAX_RETURN_SECONDS:
            origin = centres[last_jump - 1]
            distance_before, distance_after = compute_distance(centres[[row - 1, row]], origin)
            is_return = distance_after < distance_before / 2
        is_implausible[row] = not is_return
        last_jump = None if is_return else row
    return is_implausible


def _measure_wrist_distances(
    side: str, hand: np.ndarray, body: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances (T,) from the hand's wrist to the body's on `side` and opposite it."""
    wrist = hand[:, HAND_WRIST]
    same_side = compute_distance(wrist, body[:, BODY_WRIST[side]])
    opposite_side = compute_distance(wrist, body[:, BODY_WRIST[OTHER_HAND[side]]])
    return same_side, opposite_side


def find_swaps(body: np.ndarray, left_hand: np.ndarray, right_hand: np.ndarray) -> np.ndarray:
    """Step 5: return a mask of the rows in which a swap moves each hand nearer to its wrist.

    Both hands must also point away from the body's palms, or be clearly on the opposite wrist.
    """
    is_opposed, is_crossed = [], []
    for side, hand in ("left_hand", left_hand), ("right_hand", right_hand):
        same_side, opposite_side = _measure_wrist_distances(side, hand, body)
        body_direction = body[:, BODY_PALM[side], :2] - body[:, BODY_WRIST[side], :2]
        hand_direction = hand[:, MIDDLE_KNUCKLE, :2] - hand[:, HAND_WRIST, :2]
        alignment = (body_direction * hand_direction).sum(axis=1)
        is_opposed.append((alignment < 0) & (opposite_side < same_side))
        is_crossed.append(_is_crossed(same_side, opposite_side, _measure_radius(hand)))
    return np.all(is_opposed, axis=0) | np.all(is_crossed, axis=0)


def find_single_swaps(
    body: np.ndarray, left_hand: np.ndarray, right_hand: np.ndarray
) -> np.ndarray:
    """Return a mask of the rows whose only hand is attached to the opposite wrist."""
    is_swapped = np.zeros(len(body), bool)
    for side, hand in ("left_hand", left_hand), ("right_hand", right_hand):
        same_side, opposite_side = _measure_wrist_distances(side, hand, body)
        radius = _measure_radius(hand)
        is_swapped |= _is_crossed(same_side, opposite_side, radius) & (opposite_side < radius)
    return is_swapped & (is_present(left_hand) != is_present(right_hand))


def _measure_radius(hand: np.ndarray) -> np.ndarray:
    return get_box_extent(get_bounding_box(hand)) / 2


def _is_crossed(same_side: np.ndarray, opposite_side: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return whether a hand is beyond `radius` of its wrist, and twice as near to the other."""
    return (same_side > 2 * opposite_side) & (np.isnan(radius) | (same_side > radius))


def find_hands_on_opposite_arms(
    body: np.ndarray, left_hand: np.ndarray, right_hand: np.ndarray
) -> np.ndarray:
    """Return a mask of the rows whose hands are, in sum, nearer to the opposite arms."""
    distance_difference = np.zeros(len(body))
    for side, hand in ("left_hand", left_hand), ("right_hand", right_hand):
        wrist = hand[:, HAND_WRIST]
        same_side = compute_distance(wrist, _get_distal_joint(side, body))
        opposite_side = compute_distance(wrist, _get_distal_joint(OTHER_HAND[side], body))
        distance_difference += np.nan_to_num(same_side - opposite_side)
    return distance_difference > 0


def _get_distal_joint(side: str, body: np.ndarray) -> np.ndarray:
    """Return, for each row, the first of the wrist, elbow and shoulder that is not NaN."""
    position = body[:, BODY_WRIST[side], :2]
    for joint in BODY_ELBOW[side], _BODY_SHOULDER[side]:
        position = np.where(np.isnan(position), body[:, joint, :2], position)
    return position


def find_hands_on_other_body(
    side: str, hand: np.ndarray, body: np.ndarray, other_wrists: np.ndarray, margin: float
) -> np.ndarray:
    """Step 6: return whether each row's hand is `margin` pixels nearer to another body's wrist."""
    same_side, _ = _measure_wrist_distances(side, hand, body)
    distances = compute_distance(hand[:, HAND_WRIST, None], other_wrists)
    return (distances + margin < same_side[:, None]).any(axis=1)


def find_hands_on_other_side(
    side: str, hand: np.ndarray, body: np.ndarray, margin: float
) -> np.ndarray:
    """Step 6: return whether each row's hand is `margin` pixels nearer to the opposite wrist."""
    same_side, opposite_side = _measure_wrist_distances(side, hand, body)
    return opposite_side + margin < same_side
