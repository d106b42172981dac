"""The built-in `BoxTracker`s that need no torch, for filling gaps."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from dyadcast.geometry.boxes import get_box_centre, get_box_extent
from dyadcast.geometry.optical_flow import compute_optical_flow
from dyadcast.io.weights import NANOTRACK_BACKBONE, NANOTRACK_HEAD

# Points in the central half of a box, since the corners of a hand's box are mostly background.
_GRID_FRACTIONS = np.linspace(0.25, 0.75, 4)
_FLOW_GRID = np.array([(x, y) for y in _GRID_FRACTIONS for x in _GRID_FRACTIONS])
_FLOW_BOX_SIZE = 50  # pixels to which the box is downscaled

# The Kalman filter's noise, in box sizes and seconds so that it is independent of resolution.
_DETECTION_STD = 0.03
_INITIAL_SPEED_STD = 5.0
_ACCELERATION_DENSITY = 20.0


class FlowTracker:
    """Moves a box by the median optical flow inside it."""

    def track(
        self, detected: np.ndarray, times: np.ndarray, images: Sequence[np.ndarray]
    ) -> np.ndarray:
        box = detected[-1]
        downscale = max(1, round(float(get_box_extent(box)) / _FLOW_BOX_SIZE))
        tracked = np.full((len(images) - 1, 4), np.nan)
        for index, (before, after) in enumerate(pairwise(images)):
            points = box[:2] + _FLOW_GRID * (box[2:] - box[:2])
            flow = compute_optical_flow(before, after, points, downscale, levels=3)
            if flow is None:
                break
            box = box + np.tile(np.median(flow.shift, axis=0), 2)
            tracked[index] = box
        return tracked


class KalmanTracker:
    """Extrapolates a box at the velocity that a Kalman filter estimates from the detections."""

    def track(
        self, detected: np.ndarray, times: np.ndarray, images: Sequence[np.ndarray]
    ) -> np.ndarray:
        # Imported here, since filterpy is slow to load and the other trackers do not need it.
        from filterpy.common import Q_continuous_white_noise
        from filterpy.kalman import KalmanFilter

        size = max(float(get_box_extent(detected[-1])), 1)
        centres = get_box_centre(detected) / size
        kalman = KalmanFilter(dim_x=4, dim_z=2)  # x, its speed, y, its speed
        kalman.x = np.array([centres[0, 0], 0, centres[0, 1], 0])
        kalman.H = np.kron(np.eye(2), [1, 0])
        kalman.P = np.diag([_DETECTION_STD, _INITIAL_SPEED_STD] * 2) ** 2
        kalman.R = np.eye(2) * _DETECTION_STD**2
        tracked = []
        for row, elapsed in enumerate(np.diff(times), 1):
            kalman.F = np.kron(np.eye(2), [[1, elapsed], [0, 1]])
            kalman.Q = Q_continuous_white_noise(2, elapsed, _ACCELERATION_DENSITY, block_size=2)
            kalman.predict()
            if row < len(detected):
                kalman.update(centres[row])
            else:
                shift = (kalman.x[[0, 2]] - centres[-1]) * size
                tracked.append(detected[-1] + np.tile(shift, 2))
        return np.array(tracked)


class NanoTracker:
    """NanoTrack v2, a light Siamese tracker in OpenCV.

    It never reports a loss, so only the overlap at the gap's other end validates its boxes.
    """

    def __init__(self, weights: dict[str, Path], device: str) -> None:
        parameters = cv2.TrackerNano.Params()
        parameters.backbone = str(weights[NANOTRACK_BACKBONE.name])
        parameters.neckhead = str(weights[NANOTRACK_HEAD.name])
        # OpenCV 5 warns about a setting that TrackerNano itself makes.
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        self._tracker = cv2.TrackerNano.create(parameters)

    def track(
        self, detected: np.ndarray, times: np.ndarray, images: Sequence[np.ndarray]
    ) -> np.ndarray:
        tracked = np.full((len(images) - 1, 4), np.nan)
        image_size = images[0].shape[1::-1]
        low, high = detected[-1].reshape(2, 2).clip(0, image_size).round().astype(int)
        box_size = high - low
        if box_size.min() < 2:
            return tracked
        frames = (cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) for rgb in images)
        self._tracker.init(next(frames), (*low.tolist(), *box_size.tolist()))
        for index, bgr in enumerate(frames):
            _, (x, y, width, height) = self._tracker.update(bgr)
            tracked[index] = x, y, x + width, y + height
        return tracked
