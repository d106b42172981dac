"""Bodies by MeTRAbs, which runs in a child process."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import leastsq

from dyadcast.config import ExtractSettings
from dyadcast.errors import DyadcastError
from dyadcast.extract.backend import Detections, FrameInput, PartDetection
from dyadcast.extract.child_process import ChildProcess
from dyadcast.extract.children import metrabs_call
from dyadcast.extract.children.main import ArrayStack
from dyadcast.geometry.boxes import find_nearest_wrists
from dyadcast.identity.selector import PersonSelector
from dyadcast.identity.tracklets import Candidate
from dyadcast.io.weights import METRABS
from dyadcast.skeleton import Body

# MeTRAbs's names for SMPL's joints, in the track's order.
JOINTS = (
    *("pelv", "lhip", "rhip", "bell", "lkne", "rkne", "spin", "lank", "rank", "thor", "ltoe"),
    *("rtoe", "neck", "lcla", "rcla", "head", "lsho", "rsho", "lelb", "relb", "lwri", "rwri"),
    *("lhan", "rhan"),
)
_SHOULDERS = [Body.LEFT_SHOULDER, Body.RIGHT_SHOULDER]
_WRISTS = [Body.LEFT_WRIST, Body.RIGHT_WRIST]


def project_pose(camera_pose: np.ndarray, image_pose: np.ndarray) -> np.ndarray:
    """Fit `camera_pose` (24, 3) to `image_pose` (24, 2), as the thesis does.

    Returns:
        (24, 3): x and y in pixels, after a rotation and a scale and translation per axis. Depth is
        unchanged, in millimetres from the camera.
    """
    centroid = image_pose.mean(axis=0, dtype=float)
    source = camera_pose - camera_pose.mean(axis=0, dtype=float)
    target = image_pose - centroid

    def project_rotated(rotation_vector: np.ndarray) -> np.ndarray:
        rotated = source @ cv2.Rodrigues(rotation_vector)[0][:2].T
        return rotated * (rotated * target).sum(axis=0) / (np.square(rotated).sum(axis=0) + 1e-9)

    def compute_residuals(rotation_vector: np.ndarray) -> np.ndarray:
        return (project_rotated(rotation_vector) - target).ravel()

    # `least_squares` wraps the same solver at several times the cost. With `full_output`, a fit
    # that has not converged gives no warning.
    rotation_vector, *_ = leastsq(
        compute_residuals, np.zeros(3), full_output=True, ftol=1e-8, xtol=1e-8, gtol=1e-8
    )
    return np.column_stack([project_rotated(rotation_vector) + centroid, camera_pose[:, 2]])


class Metrabs:
    """A back end that detects every body, with depth in millimetres."""

    needs: frozenset[str] = frozenset()
    gives = regresses = frozenset({"body"})
    depth_unit = "px, body in mm"

    def __init__(self, weights: dict[str, Path], settings: ExtractSettings) -> None:
        self._directory, self._settings = str(weights[METRABS.name]), settings

    @cached_property
    def child(self) -> ChildProcess:
        """The model's process. It starts on first use, since repair often does not need it."""
        interpreter, device = self._settings.interpreters.get("metrabs"), self._settings.device
        target = f"{Path(metrabs_call.__file__).stem}:Metrabs"
        return ChildProcess(interpreter, target, self._directory, self._directory, device)

    @cached_property
    def _joint_order(self) -> list[int]:
        """The model's index of each of `JOINTS`."""
        names = [name.partition("_")[0] for name in self.child.call_method("get_joint_names")]
        if missing := [joint for joint in JOINTS if joint not in names]:
            raise DyadcastError(
                f"{self._directory}: its skeleton smpl_24 has no joint {missing[0]}"
            )
        return [names.index(joint) for joint in JOINTS]

    def follow_selected(self, parts: frozenset[str], selector: PersonSelector) -> MetrabsTracker:
        return MetrabsTracker(self, selector)

    def regress(
        self, rgb: np.ndarray, box: np.ndarray, part: str, like: np.ndarray
    ) -> PartDetection | None:
        low, high = box.reshape(2, 2).clip(0, rgb.shape[1::-1])
        if (high - low).min() < 2:
            return None
        boxes = np.array([[*low, *(high - low)]], np.float32)
        people = self.child.call_method("estimate_poses", rgb, boxes)
        return self.create_detection(people, 0, np.nan)

    def create_detection(
        self, people: dict[str, np.ndarray], index: int, score: float
    ) -> PartDetection | None:
        """Return the body of the person at `index`, or None if it is not finite."""
        poses = [people[name][index, self._joint_order] for name in ("poses3d", "poses2d")]
        if not all(np.isfinite(pose).all() for pose in poses):
            return None
        return {"points": project_pose(*poses), "confidence": score}

    def get_joints(self, people: dict[str, np.ndarray]) -> np.ndarray:
        """Return all people's 2D joints (N, 24, 2) in the track's order."""
        return people["poses2d"].reshape(-1, len(JOINTS), 2)[:, self._joint_order]


class MetrabsTracker:
    """Selects the person among each frame's detections. Misses are left to gap filling."""

    def __init__(self, backend: Metrabs, selector: PersonSelector) -> None:
        self._backend, self._selector = backend, selector

    def detect_batch(self, frame_inputs: Sequence[FrameInput]) -> list[Detections]:
        images = ArrayStack([frame_input.rgb for frame_input in frame_inputs])
        detected = self._backend.child.call_method("detect_poses", images)
        return list(map(self._select_person, detected, frame_inputs, strict=True))

    def _select_person(self, people: dict[str, np.ndarray], frame_input: FrameInput) -> Detections:
        joints = self._backend.get_joints(people)
        indices = np.flatnonzero(np.isfinite(joints).all(axis=(1, 2)))
        candidates = [
            Candidate.from_shoulders(person[Body.HEAD], person[_SHOULDERS])
            for person in joints[indices]
        ]
        selected = self._selector.select_candidate(candidates, frame_input.time, frame_input.rgb)
        if selected is None:
            return {}
        index = int(indices[selected])
        body = self._backend.create_detection(people, index, float(people["boxes"][index, 4]))
        if body is None:
            return {}
        others = [
            (candidates[other].neck, joints[indices[other], _WRISTS])
            for other in self._selector.indices.values()
            if other != selected
        ]
        body["other_wrists"] = find_nearest_wrists(candidates[selected].neck, others)
        return {"body": body}
