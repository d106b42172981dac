"""Gaze by ETH-XGaze's baseline, from the landmarks of any face back end."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor, nn

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Region
from dyadcast.extract.backend import Detections, FrameInput
from dyadcast.extract.thesis.resnet import FEATURE_COUNT, ResNet50, normalise_for_imagenet
from dyadcast.extract.thesis.runner import NetworkRunner
from dyadcast.geometry.camera import create_camera_matrix
from dyadcast.io import weights as files
from dyadcast.io.checkpoints import load_network
from dyadcast.skeleton import EYE_CORNERS, NOSE_CORNERS

_HEAD_MODEL_ROWS = [20, 23, 26, 29, 15, 19]  # the eye and nose corners in ETH-XGaze's head model
# The network sees every face from a virtual camera, 600 mm straight ahead of it.
_INPUT_SIDE, _DISTANCE_MM = 224, 600
_VIRTUAL_CAMERA = np.array([[960, 0, _INPUT_SIDE / 2], [0, 960, _INPUT_SIDE / 2], [0, 0, 1]])


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gaze_network = ResNet50()
        self.gaze_fc = nn.Sequential(nn.Linear(FEATURE_COUNT, 2))

    def forward(self, rgb: Tensor) -> Tensor:
        """Return the pitch and yaw (B, 2) in radians."""
        return self.gaze_fc(self.gaze_network(normalise_for_imagenet(rgb)))


def normalise_face(
    rgb: np.ndarray, face: np.ndarray, head: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Warp `rgb` to the virtual camera, given the `face` (68, 3) and the `head` model (6, 3).

    Returns:
        The image and the camera's axes (3, 3) as rows, or None if no head pose fits the landmarks.
    """
    camera, distortion = create_camera_matrix(rgb.shape[1::-1]), np.zeros(5)
    corners = np.ascontiguousarray(face[[*EYE_CORNERS, *NOSE_CORNERS], :2], float)
    if not np.ptp(corners, axis=0).min() > 0:
        return None
    _, rotation_vector, translation = cv2.solvePnP(
        head, corners, camera, distortion, flags=cv2.SOLVEPNP_EPNP
    )
    _, rotation_vector, translation = cv2.solvePnP(
        head, corners, camera, distortion, rotation_vector, translation, useExtrinsicGuess=True
    )
    rotation = cv2.Rodrigues(rotation_vector)[0]
    eye_centre, nose_centre = head[:4].mean(axis=0), head[4:].mean(axis=0)
    face_centre = rotation @ (eye_centre + nose_centre) / 2 + translation.ravel()
    if not face_centre[2] > 0:
        return None
    down = np.cross(face_centre, rotation[:, 0])
    axes = np.array([np.cross(down, face_centre), down, face_centre])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    scaling = np.diag([1, 1, _DISTANCE_MM / np.linalg.norm(face_centre)])
    warp = _VIRTUAL_CAMERA @ scaling @ axes @ np.linalg.inv(camera)
    return cv2.warpPerspective(rgb, warp, (_INPUT_SIDE, _INPUT_SIDE)), axes


class EthXGaze:
    """A stateless back end that gives the gaze of the face from an earlier back end."""

    needs, gives = frozenset({"face"}), frozenset({"gaze"})

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        path = weights[files.GAZE_NETWORK.name]
        network = load_network(Network(), path, "ETH-XGaze", "model_state", ("gaze_network.fc.",))
        self._runner = NetworkRunner(network, settings.device)
        self._head_model = np.loadtxt(weights[files.HEAD_MODEL.name])[_HEAD_MODEL_ROWS]

    def follow(self, parts: frozenset[str], region: Region | None) -> EthXGaze:
        return self

    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        views = {}
        for index, (rgb, _, known) in enumerate(frame_inputs):
            if "face" not in known:
                continue
            if view := normalise_face(rgb, known["face"]["points"], self._head_model):
                views[index] = view
        angles = self._runner([image for image, _ in views.values()]) if views else np.empty(0)
        results: list[Detections] = [{} for _ in frame_inputs]
        for (index, (_, axes)), pair in zip(views.items(), angles, strict=True):
            pitch, yaw = pair.astype(float)
            # Zero angles look into the camera, along its negative z axis.
            local_gaze = [np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)]
            confidence = frame_inputs[index].known["face"]["confidence"]
            results[index]["gaze"] = {"points": -axes.T @ local_gaze, "confidence": confidence}
        return results
