"""Synthetic tracks, for timing at sizes that no public corpus has. They are not used for scores."""

import numpy as np

from dyadcast.skeleton import PART_SHAPES, POSE_PARTS
from dyadcast.track import Origin, Track

_KEY_FRAME_INTERVAL = 40


def generate_track(frame_count: int, rng: np.random.Generator) -> Track:
    """Generate a 720p track at 25 fps, with integer coordinates as in UDIVA.

    Each part moves linearly between key frames, and is at its rest position in 60% of them.
    """
    track = Track.create_empty(frame_count, (1280, 720))
    track.frame[:] = np.arange(frame_count)
    track.time[:] = np.arange(frame_count) / 25
    track.set_part("gaze", slice(None), np.array([0.0, 0, -1]), 1.0, Origin.DETECTED)
    key_count = frame_count // _KEY_FRAME_INTERVAL + 2
    key_indices = track.frame / _KEY_FRAME_INTERVAL
    for part in POSE_PARTS:
        key_offsets = rng.normal(0, 60, (key_count, 3)) * (rng.random((key_count, 1)) < 0.4)
        offsets = [np.interp(key_indices, np.arange(key_count), axis) for axis in key_offsets.T]
        points = rng.uniform(300, 400, PART_SHAPES[part]) + np.transpose(offsets)[:, None]
        points += rng.normal(0, 0.5, points.shape)
        track.set_part(part, slice(None), points.round(), 1.0, Origin.DETECTED)
        track[f"{part}_live"][:] = track[part]
    return track
