"""The pinhole camera of UDIVA's kit, which is assumed for every video."""

import numpy as np

FOCAL_LENGTH = 1.2  # as a multiple of the frame's shorter side


def create_camera_matrix(size: tuple[int, ...]) -> np.ndarray:
    """Return the intrinsic matrix (3, 3) for a frame of `size` (width, height)."""
    focal_length = FOCAL_LENGTH * min(size)
    return np.array([[focal_length, 0, size[0] / 2], [0, focal_length, size[1] / 2], [0, 0, 1]])
