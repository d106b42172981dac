"""MeTRAbs's official SavedModel."""

from __future__ import annotations

import os
from typing import Any

import numpy as np


class Metrabs:
    def __init__(self, directory: str, device: str) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        import tensorflow as tf

        if device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        gpus = tf.config.get_visible_devices("GPU")
        if device == "cuda" and not gpus:
            raise RuntimeError("extract.device is cuda, but TensorFlow finds no GPU")
        for gpu in gpus:  # by default TensorFlow reserves all memory, which torch also needs
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.threading.set_intra_op_parallelism_threads(1)
        self._to_tensor = tf.constant
        self._model = tf.saved_model.load(directory)
        if not hasattr(self._model, "detect_poses_batched"):
            raise ValueError("it is not a MeTRAbs model of October 2021 or later")

    def get_joint_names(self) -> list[str]:
        return [name.decode() for name in self._model.per_skeleton_joint_names["smpl_24"].numpy()]

    def detect_poses(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Return all people's `boxes`, `poses2d` and `poses3d` for each RGB image."""
        result = self._model.detect_poses_batched(self._to_tensor(images), skeleton="smpl_24")
        return [{name: result[name][i].numpy() for name in result} for i in range(len(images))]

    def estimate_poses(self, rgb: np.ndarray, boxes: np.ndarray) -> dict[str, Any]:
        """Return `poses2d` and `poses3d` in `boxes`, which are rows of x, y, width and height."""
        result = self._model.estimate_poses(
            self._to_tensor(rgb), self._to_tensor(boxes), skeleton="smpl_24"
        )
        return {name: result[name].numpy() for name in result}
