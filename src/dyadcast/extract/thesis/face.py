"""Faces by FaceBoxes and 3DDFA_V2."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor, nn

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Region
from dyadcast.extract.backend import Detections, FrameInput, locate_head
from dyadcast.extract.thesis.faceboxes import FaceBoxes
from dyadcast.extract.thesis.runner import NetworkRunner, crop_image
from dyadcast.geometry.boxes import compute_distance, compute_iou, get_box_centre, get_box_extent
from dyadcast.identity.selector import PersonSelector
from dyadcast.identity.tracklets import Candidate
from dyadcast.io import weights as files
from dyadcast.io.checkpoints import load_network, load_pickled_arrays, wrap_weights_errors

_INPUT_SIDE = 120
_POSE_SIZE, _SHAPE_SIZE, _EXPRESSION_SIZE = 12, 40, 10
_PARAMETER_COUNT = _POSE_SIZE + _SHAPE_SIZE + _EXPRESSION_SIZE
_HEAD_SIZES = {"fc_param": _PARAMETER_COUNT, "fc_lm": 2 * 68}
# MobileNet's blocks by name: the output channels at full width, and the stride.
_BLOCKS = {"2_1": (64, 1), "2_2": (128, 2), "3_1": (128, 1), "3_2": (256, 2), "4_1": (256, 1)}
_BLOCKS |= {"4_2": (512, 2), **{f"5_{number}": (512, 1) for number in range(1, 6)}}
_BLOCKS |= {"5_6": (1024, 2), "6": (1024, 1)}
_SEARCH_INTERVAL = 1.0  # seconds between searches of the whole image, while a face is tracked


class _Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(
            in_channels, in_channels, 3, stride, 1, groups=in_channels, bias=False
        )
        self.conv_sep = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        self.bn_dw, self.bn_sep = nn.BatchNorm2d(in_channels), nn.BatchNorm2d(out_channels)

    def forward(self, values: Tensor) -> Tensor:
        values = self.bn_dw(self.conv_dw(values)).relu_()
        return self.bn_sep(self.conv_sep(values)).relu_()


class Network(nn.Module):
    """3DDFA_V2's MobileNet, with the width multiplier `width` and one of `_HEAD_SIZES`."""

    def __init__(self, width: float, head: str) -> None:
        super().__init__()
        in_channels = round(32 * width)
        self.conv1 = nn.Conv2d(3, in_channels, 3, 2, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(in_channels)
        for name, (out_channels, stride) in _BLOCKS.items():
            self.add_module(f"dw{name}", _Block(in_channels, round(out_channels * width), stride))
            in_channels = round(out_channels * width)
        self.head = head
        self.add_module(head, nn.Linear(in_channels, _HEAD_SIZES[head]))

    def forward(self, bgr: Tensor) -> Tensor:
        values = self.bn1(self.conv1((bgr - 127.5) / 128)).relu_()
        for name in _BLOCKS:
            values = self.get_submodule(f"dw{name}")(values)
        return self.get_submodule(self.head)(values.mean(dim=(2, 3)))


class TddfaLite:
    """The half-width network's landmark head. It needs no licensed face model, and gives z = 0."""

    needs: frozenset[str] = frozenset()
    gives = frozenset({"face"})
    checkpoint, width, head = files.MB05, 0.5, "fc_lm"

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        self.detector = FaceBoxes(weights[files.FACEBOXES.name], settings.device)
        self.search_interval = _SEARCH_INTERVAL if settings.preset == "fast" else 0
        network = load_network(
            Network(self.width, self.head),
            weights[self.checkpoint.name],
            f"3DDFA_V2 at width {self.width}",
            "state_dict",
            tuple(_HEAD_SIZES.keys() - {self.head}),
        )
        self._runner = NetworkRunner(network, settings.device)

    def follow(self, parts: frozenset[str], region: Region | None) -> FaceTracker:
        return FaceTracker(self, None)

    def follow_selected(self, parts: frozenset[str], selector: PersonSelector) -> FaceTracker:
        return FaceTracker(self, selector)

    def regress_landmarks(self, images: Sequence[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        """Return the landmarks (B, 68, 3) for one of the detector's `boxes` per RGB image."""
        # 3DDFA_V2's crop: an enlarged square, shifted towards the chin.
        sizes = (boxes[:, 2:4] - boxes[:, :2]).mean(axis=1, keepdims=True)
        sides = np.maximum(np.floor(1.58 * sizes), 2)
        corners = get_box_centre(boxes[:, :4]) + sizes * (0, 0.14) - sides / 2
        squares = np.hstack([corners, corners + sides]).round().astype(int)
        crops = [
            cv2.resize(crop_image(rgb, square), (_INPUT_SIDE, _INPUT_SIDE))
            for rgb, square in zip(images, squares.tolist(), strict=True)
        ]
        bgr_crops = [cv2.cvtColor(crop, cv2.COLOR_RGB2BGR) for crop in crops]
        points = self._regress_in_crops(bgr_crops) * (sides / _INPUT_SIDE)[:, None]
        points[..., :2] += corners[:, None]
        return points

    def _regress_in_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        normalised = self._runner(crops).reshape(-1, 2, 68).transpose(0, 2, 1)  # from -1 to 1
        positions = (normalised + 1) * _INPUT_SIDE / 2
        return np.pad(positions, ((0, 0), (0, 0), (0, 1)))


class TddfaFull(TddfaLite):
    """The thesis's extractor, which regresses the parameters of the Basel Face Model."""

    checkpoint, width, head = files.MB1, 1.0, "fc_param"

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        super().__init__(weights, settings)
        statistics_path = weights[files.FACE_STATISTICS.name]
        with wrap_weights_errors(statistics_path, "3DDFA_V2's statistics"):
            arrays = load_pickled_arrays(statistics_path)
            self._mean = arrays["mean"].reshape(_PARAMETER_COUNT)
            self._std = arrays["std"].reshape(_PARAMETER_COUNT)
        model_path = weights[files.BFM.name]
        with wrap_weights_errors(model_path, "3DDFA_V2's face model"):
            arrays = load_pickled_arrays(model_path)
            rows = arrays["keypoints"].astype(int).reshape(3 * 68)
            bases = [arrays["w_shp"][rows, :_SHAPE_SIZE], arrays["w_exp"][rows, :_EXPRESSION_SIZE]]
            self._bases = np.hstack(bases).reshape(len(rows), _SHAPE_SIZE + _EXPRESSION_SIZE)
            self._mean_face = arrays["u"].ravel()[rows]

    def _regress_in_crops(self, crops: list[np.ndarray]) -> np.ndarray:
        parameters = self._runner(crops) * self._std + self._mean
        poses = parameters[:, :_POSE_SIZE].reshape(-1, 3, 4).transpose(0, 2, 1)
        shapes = (self._mean_face + parameters[:, _POSE_SIZE:] @ self._bases.T).reshape(-1, 68, 3)
        x, y, z = np.moveaxis(shapes @ poses[:, :3] + poses[:, 3:], 2, 0)
        # The model's pixels are 1-based, with y upwards and z towards the camera.
        return np.stack([x - 1, _INPUT_SIDE - y, z.min(axis=1, keepdims=True) - z], axis=2)


class FaceTracker:
    """Tracks the face that `selector` picks or, without one, that of an earlier back end's head."""

    def __init__(self, backend: TddfaLite, selector: PersonSelector | None) -> None:
        self._backend, self._selector = backend, selector
        self._search_time = -math.inf
        self._previous_box: np.ndarray | None = None  # of the face in the previous frame

    def handle_cut(self) -> None:
        self._previous_box = None

    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        images = [frame_input.rgb for frame_input in frame_inputs]
        detector = self._backend.detector
        detected: Iterable[np.ndarray]
        if detector.is_on_gpu:  # one batch of whole images costs less than a local search in each
            detected = detector.detect_faces(images)
        else:  # lazily, since each search starts from the face selected in the previous frame
            detected = map(self._search_faces, frame_inputs)
        faces = {}
        for index, (frame_input, candidates) in enumerate(zip(frame_inputs, detected, strict=True)):
            if (face := self._select_face(candidates, frame_input)) is not None:
                faces[index] = face
        results: list[Detections] = [{} for _ in frame_inputs]
        if faces:
            boxes = np.array(list(faces.values()))
            points = self._backend.regress_landmarks([images[index] for index in faces], boxes)
            for index, face_points, box in zip(faces, points, boxes, strict=True):
                results[index]["face"] = {"points": face_points, "confidence": box[4]}
        return results

    def _search_faces(self, frame_input: FrameInput) -> np.ndarray:
        """Search around the previous face, or in the whole image if that fails or is due."""
        detector, previous_box = self._backend.detector, self._previous_box
        elapsed = frame_input.time - self._search_time
        if previous_box is not None and elapsed < self._backend.search_interval:
            (faces,) = detector.detect_faces([frame_input.rgb], near=previous_box)
            if (compute_iou(faces[:, :4], previous_box) > 0.5).any():
                return faces
        self._search_time = frame_input.time
        return detector.detect_faces([frame_input.rgb])[0]

    def _select_face(self, faces: np.ndarray, frame_input: FrameInput) -> np.ndarray | None:
        if self._selector:
            candidates = list(map(Candidate.from_face_box, faces))
            index = self._selector.select_candidate(candidates, frame_input.time, frame_input.rgb)
        else:
            index = self._match_head(faces[:, :4], locate_head(frame_input.known))
        self._previous_box = None if index is None else faces[index, :4]
        return None if index is None else faces[index]

    def _match_head(self, boxes: np.ndarray, head: np.ndarray | None) -> int | None:
        """Return the index of the box at `head` or, without a head, at the previous face."""
        if head is not None:
            scores = 1 - compute_distance(get_box_centre(boxes), head) / get_box_extent(boxes)
        elif self._previous_box is not None:
            scores = compute_iou(boxes, self._previous_box) - 0.5
        else:
            return None
        return int(scores.argmax()) if (scores > 0).any() else None
