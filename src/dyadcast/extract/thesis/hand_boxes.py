"""Hand boxes by the detector of 100DOH, which runs in a child process."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Region
from dyadcast.extract.backend import HAND_BOXES, Detections, FrameInput
from dyadcast.extract.child_process import ChildProcess
from dyadcast.extract.children import detectron2_call
from dyadcast.extract.children.main import ArrayStack
from dyadcast.geometry.boxes import compute_distance, get_box_centre
from dyadcast.io.weights import HAND_DETECTOR
from dyadcast.skeleton import BODY_ELBOW, BODY_WRIST, HANDS, Body

_MAX_WRIST_DISTANCE = 1.5  # in forearm lengths
_FOREARM_TO_SHOULDER_RATIO = 0.7  # for an arm whose elbow is NaN


def assign_hand_boxes(boxes: np.ndarray, body: np.ndarray) -> Detections:
    """Assign `boxes` (N, 5) to the wrists of `body` (24, 3), the nearest pair first.

    Unlike in FrankMocap, no box is assigned to both wrists.
    """
    wrists = body[[BODY_WRIST[hand] for hand in HANDS]]
    elbows = body[[BODY_ELBOW[hand] for hand in HANDS]]
    distances = compute_distance(wrists[:, None], get_box_centre(boxes[:, :4]))
    forearm_lengths = compute_distance(wrists, elbows)
    shoulder_width = compute_distance(body[Body.LEFT_SHOULDER], body[Body.RIGHT_SHOULDER])
    forearm_lengths[np.isnan(forearm_lengths)] = _FOREARM_TO_SHOULDER_RATIO * shoulder_width
    distances[~(distances < _MAX_WRIST_DISTANCE * forearm_lengths[:, None])] = np.inf
    detections: Detections = {}
    while np.isfinite(distances).any():
        side, index = np.unravel_index(distances.argmin(), distances.shape)
        part, box = HAND_BOXES[HANDS[side]], boxes[index]
        detections[part] = {"points": box[:4].reshape(2, 2), "confidence": box[4]}
        distances[side] = distances[:, index] = np.inf
    return detections


class HandBoxes:
    """A stateless back end that gives the boxes of the hands at the body's wrists."""

    needs = frozenset({"body"})
    gives = frozenset(HAND_BOXES.values())

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        path = str(weights[HAND_DETECTOR.name])
        target = f"{Path(detectron2_call.__file__).stem}:HandDetector"
        self._child = ChildProcess(
            settings.interpreters.get("100doh"), target, path, path, settings.device
        )

    def follow(self, parts: frozenset[str], region: Region | None) -> HandBoxes:
        return self

    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        results: list[Detections] = [{} for _ in frame_inputs]
        indices = [index for index, item in enumerate(frame_inputs) if "body" in item.known]
        if indices:
            images = ArrayStack([frame_inputs[index].rgb for index in indices])
            detected = self._child.call_method("detect_hands", images)
            for index, boxes in zip(indices, detected, strict=True):
                body = frame_inputs[index].known["body"]["points"]
                results[index] = assign_hand_boxes(boxes, body)
        return results
