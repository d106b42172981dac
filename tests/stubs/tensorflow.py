"""A stub of the TensorFlow API that the call into MeTRAbs uses, with a model of fixed poses.

tests/environments runs the real TensorFlow.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np

config = MagicMock(**{"get_visible_devices.return_value": []})


def constant(values):
    return SimpleNamespace(numpy=lambda: np.asarray(values))


class Model:
    """Returns the poses in people.json, or nobody if the top left pixel is white."""

    def __init__(self, directory):
        stored = json.loads(Path(directory, "people.json").read_bytes())
        self.per_skeleton_joint_names = {"smpl_24": constant(np.array(stored.pop("names"), "S"))}
        self.people = {name: np.array(values, np.float32) for name, values in stored.items()}

    def detect_poses_batched(self, images, skeleton):
        assert skeleton == "smpl_24"
        assert images.numpy().dtype == np.uint8
        counts = [0 if image[0, 0].min() == 255 else None for image in images.numpy()]
        return {
            name: [constant(values[:n]) for n in counts] for name, values in self.people.items()
        }

    def estimate_poses(self, image, boxes, skeleton):
        assert boxes.numpy().shape == (1, 4)
        assert boxes.numpy().dtype == np.float32
        return {name: constant(self.people[name][-1:]) for name in ("poses2d", "poses3d")}


saved_model = SimpleNamespace(load=Model)
