"""Random tracks with the faults that cleaning corrects. Integer coordinates make shifts exact."""

import numpy as np
from support import make_moving_track, set_part

from dyadcast.skeleton import BODY_MIRROR, HANDS, POSE_PARTS


def create_random_mask(rng, row_count, run_count, max_length):
    mask = np.zeros(row_count, bool)
    for first in rng.integers(row_count, size=run_count):
        mask[first : first + rng.integers(1, max_length + 1)] = True
    return mask


def _randomise_timestamps(rng, track):
    """Give `track` a common frame rate and some dropped frames, in place, and return it."""
    track.frame[:] = rng.choice([1, 2], len(track), p=[0.95, 0.05]).cumsum()
    track.time[:] = track.frame / rng.choice([15, 25, 30000 / 1001, 50])
    return track


def create_faulty_track(seed, row_count=60):
    rng = np.random.default_rng(seed)
    track = _randomise_timestamps(
        rng, make_moving_track(rng.integers(-6, 7, (row_count, 2)).cumsum(axis=0))
    )
    for part in POSE_PARTS:
        set_part(track, part, slice(None), track[part].round())
    swapped = create_random_mask(rng, row_count, 2, 4)
    flipped = create_random_mask(rng, row_count, 2, 4)
    for hand, other in zip(HANDS, [track[hand][swapped] for hand in HANDS[::-1]], strict=True):
        set_part(track, hand, swapped, 2 * other[:, :1] - other)  # reflected about the wrist
    set_part(track, "body", flipped, track.body[flipped][:, BODY_MIRROR])
    for hand in HANDS:
        is_outlier = create_random_mask(rng, row_count, 3, 3)
        set_part(
            track, hand, is_outlier, track[hand][is_outlier] + [*rng.integers(-400, 400, 2), 0]
        )
    for part in POSE_PARTS:
        set_part(track, part, create_random_mask(rng, row_count, 2, 5), None)
    track["other_wrists"][create_random_mask(rng, row_count, 2, 30)] = rng.integers(
        200, 1100, (2, 2)
    )
    return track
