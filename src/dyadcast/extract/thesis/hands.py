"""Hands by FrankMocap's regressor, in boxes that another back end gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Region
from dyadcast.extract.backend import HAND_BOXES, Detections, FrameInput, PartDetection
from dyadcast.extract.thesis.resnet import FEATURE_COUNT, ResNet50
from dyadcast.extract.thesis.runner import NetworkRunner
from dyadcast.extract.thesis.smplx_hand import SmplxHand
from dyadcast.io import weights as files
from dyadcast.io.checkpoints import load_network, load_pickled_arrays, wrap_weights_errors

_INPUT_SIDE, _HIDDEN_SIZE, _ITERATION_COUNT = 224, 1024, 3
# The network's outputs: a weak-perspective camera, 16 rotation vectors, and the shape.
_CAMERA_SIZE, _POSE_SIZE, _SHAPE_SIZE = 3, 48, 10
_PARAMETER_COUNT = _CAMERA_SIZE + _POSE_SIZE + _SHAPE_SIZE
_INITIAL_SCALE = 5


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.main_encoder = ResNet50()
        self.main_encoder.add_module("fc1", nn.Linear(FEATURE_COUNT, _HIDDEN_SIZE))
        self.feat_encoder = nn.Sequential(
            nn.ReLU(), nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE), nn.ReLU()
        )
        self.regressor = nn.Sequential(nn.Linear(_HIDDEN_SIZE + _PARAMETER_COUNT, _PARAMETER_COUNT))

    def forward(self, bgr: Tensor, initial: np.ndarray) -> Tensor:
        """Refine the parameters `initial` iteratively, for each image."""
        pooled = self.main_encoder(bgr / 127.5 - 1)
        features = self.feat_encoder(self.main_encoder.get_submodule("fc1")(pooled))
        values = bgr.new_tensor(initial).expand(len(bgr), -1)
        for _ in range(_ITERATION_COUNT):
            values = values + self.regressor(torch.cat([features, values], dim=1))
        return values


class _Crop(NamedTuple):
    bgr: np.ndarray
    corner: np.ndarray
    side: int
    is_flipped: bool  # the network is trained on right hands only


def _crop_hand(rgb: np.ndarray, box: np.ndarray, hand: str) -> _Crop | None:
    """Crop the network's input as FrankMocap does. None if under 2 pixels of `box` are in view."""
    size = rgb.shape[1::-1]
    corner, opposite_corner = box.reshape(2, 2).clip(0, size)
    if not (opposite_corner - corner).min() >= 2:
        return None
    low = corner.astype(int)
    sides = (opposite_corner - corner).astype(int)
    high = low + sides
    padding = (sides.max() - sides) // 2  # makes the box square
    low, high = (low - padding).clip(0), (high + padding).clip(0, size)
    margin = int(0.3 * (high[1] - low[1]))
    low, high = (low - margin).clip(0), (high + margin).clip(0, size)
    width, height = high - low
    side = int(max(width, height))
    square = np.zeros((side, side, 3), np.uint8)
    square[:height, :width] = rgb[low[1] : high[1], low[0] : high[0]]
    bgr = cv2.cvtColor(cv2.resize(square, (_INPUT_SIDE, _INPUT_SIDE)), cv2.COLOR_RGB2BGR)
    is_flipped = hand == "left_hand"
    return _Crop(cv2.flip(bgr, 1) if is_flipped else bgr, low, side, is_flipped)


class FrankMocap:
    """A stateless back end that regresses a hand in each of the `HAND_BOXES`."""

    needs = frozenset(HAND_BOXES.values())
    gives = regresses = frozenset(HAND_BOXES)
    is_sided = True  # the side is an input, so a swapped hand must be regressed again

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        network = load_network(Network(), weights[files.HAND_REGRESSOR.name], "FrankMocap's hands")
        self._runner = NetworkRunner(network, settings.device)
        self._model = SmplxHand(weights[files.SMPLX.name])
        mean_hand_path = weights[files.MEAN_HAND.name]
        with wrap_weights_errors(mean_hand_path, "FrankMocap's mean hand"):
            mean_pose = np.reshape(load_pickled_arrays(mean_hand_path)["mean_pose"], _POSE_SIZE)
        self._initial_parameters = np.zeros(_PARAMETER_COUNT)
        self._initial_parameters[0] = _INITIAL_SCALE
        self._initial_parameters[_CAMERA_SIZE + 3 : -_SHAPE_SIZE] = mean_pose[3:]  # the fingers

    def follow(self, parts: frozenset[str], region: Region | None) -> FrankMocap:
        return self

    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        crops = {
            (index, hand): crop
            for index, frame_input in enumerate(frame_inputs)
            for hand, box in HAND_BOXES.items()
            if box in frame_input.known
            and (crop := _crop_hand(frame_input.rgb, frame_input.known[box]["points"], hand))
        }
        results: list[Detections] = [{} for _ in frame_inputs]
        hands = self._regress_hands(list(crops.values()))
        for (index, hand), points in zip(crops, hands, strict=True):
            # Any box yields a hand, so the only confidence is the detector's.
            confidence = frame_inputs[index].known[HAND_BOXES[hand]]["confidence"]
            results[index][hand] = {"points": points, "confidence": confidence}
        return results

    def regress(
        self, rgb: np.ndarray, box: np.ndarray, part: str, like: np.ndarray
    ) -> PartDetection | None:
        crop = _crop_hand(rgb, box, part)
        return {"points": self._regress_hands([crop])[0], "confidence": np.nan} if crop else None

    def _regress_hands(self, crops: list[_Crop]) -> list[np.ndarray]:
        """Return the points (21, 3) of each crop, in the frame's pixels."""
        if not crops:
            return []
        outputs = self._runner([crop.bgr for crop in crops], self._initial_parameters)
        cameras, poses, shapes = np.hsplit(outputs, [_CAMERA_SIZE, _CAMERA_SIZE + _POSE_SIZE])
        model_points = self._model.compute_points(poses, shapes)
        hands = []
        for crop, camera, points in zip(crops, cameras, model_points, strict=True):
            scale, x, y = camera
            points = (points + np.array([x, y, 0])) * scale * crop.side / 2
            points[:, 0] *= -1 if crop.is_flipped else 1
            points[:, :2] += crop.corner + crop.side / 2
            hands.append(points)
        return hands
