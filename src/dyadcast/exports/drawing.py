"""Drawing a track's landmarks on an image."""

from itertools import pairwise

import cv2
import numpy as np

from dyadcast.geometry.boxes import get_box_extent, get_finite_bounding_box
from dyadcast.skeleton import EYE_CORNERS, POLYLINES, POSE_BONES, get_image_scale
from dyadcast.track import Track

# RGB, from a palette that is safe for colour blindness.
PART_COLOURS = {
    "face": (240, 228, 66),
    "body": (0, 190, 140),
    "left_hand": (86, 180, 233),
    "right_hand": (240, 130, 0),
    "gaze": (230, 130, 190),
}
FORECAST_COLOUR = (255, 255, 255)
_FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates
_EDGES = {
    part: np.array([edge for polyline in polylines for edge in pairwise(polyline)])
    for part, polylines in POLYLINES.items()
}


def draw_landmarks_inplace(rgb: np.ndarray, track: Track, row: int) -> None:
    """Draw one row's skeleton and gaze on `rgb` (H, W, 3), which may be a downscaled frame."""
    segments_by_part = {part: track[part][row, :, :2][edges] for part, edges in _EDGES.items()}
    face = track.face[row, :, :2]
    eye_centres = face[EYE_CORNERS].reshape(2, 2, 2).mean(axis=1)
    gaze_vector = track.gaze[row, :2] * get_box_extent(get_finite_bounding_box(face))
    segments_by_part["gaze"] = np.stack([eye_centres, eye_centres + gaze_vector], axis=1)

    for part, segments in segments_by_part.items():
        _draw_segments_inplace(rgb, segments, track.size, PART_COLOURS[part], part == "face")


def draw_pose_inplace(rgb: np.ndarray, pose: np.ndarray, size: tuple[int, int]) -> None:
    """Draw a forecast `pose` (78, 2), in pixels of a frame of `size`, on `rgb` (H, W, 3)."""
    _draw_segments_inplace(rgb, pose[POSE_BONES], size, FORECAST_COLOUR, is_thin=False)


def _draw_segments_inplace(
    rgb: np.ndarray,
    segments: np.ndarray,
    size: tuple[int, int],
    colour: tuple[int, int, int],
    is_thin: bool,
) -> None:
    """Draw the finite `segments` (N, 2, 2), which are in pixels of a frame of `size`."""
    is_finite = np.isfinite(segments).all(axis=(1, 2))
    scaled = segments[is_finite].clip(-1e5, 1e5) * (rgb.shape[1] / size[0])
    lines = list((scaled * 2**_FRACTION_BITS).round().astype(np.int32))
    thickness = max(1, round((1 if is_thin else 2) * get_image_scale(rgb.shape[1::-1])))
    cv2.polylines(rgb, lines, False, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
