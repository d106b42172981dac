"""The peer: stock MediaPipe Holistic 0.10.21, which requires Python 3.9 to 3.12.

`make peer` creates its environment. The benchmarks run that target on first use.

Usage: .venv-peer/bin/python benchmarks/holistic.py VIDEO OUT.npz [unsmoothed]
"""

import sys

import cv2
import numpy as np
from mediapipe.python.solutions.holistic import Holistic

COMPARED_POINTS = {
    "pose": range(11, 17),  # the arms
    "face": (33, 133, 362, 263, 4, 61, 291),  # the eye corners, nose tip and mouth corners
    "left_hand": range(21),
    "right_hand": range(21),
}


def select_points(landmarks, indices):
    """Return the normalised (x, y) of the given landmarks, or NaN if the part is not detected."""
    if landmarks is None:
        return [(np.nan, np.nan)] * len(indices)
    points = [landmarks.landmark[index] for index in indices]
    return [(point.x, point.y) for point in points]


def main():
    video_path, output_path, *options = sys.argv[1:]
    video = cv2.VideoCapture(video_path)
    size = video.get(cv2.CAP_PROP_FRAME_WIDTH), video.get(cv2.CAP_PROP_FRAME_HEIGHT)
    rows = {part: [] for part in COMPARED_POINTS}
    with Holistic(smooth_landmarks="unsmoothed" not in options) as model:
        while video.grab():
            result = model.process(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB))
            for part, indices in COMPARED_POINTS.items():
                rows[part].append(select_points(getattr(result, f"{part}_landmarks"), indices))
    np.savez(output_path, **{part: np.array(points) * size for part, points in rows.items()})


if __name__ == "__main__":
    main()
