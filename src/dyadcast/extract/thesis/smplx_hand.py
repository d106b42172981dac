"""The right hand of an SMPL-X body that is otherwise at rest.

Only its joints and five fingertips are posed, and not the mesh's 10,475 vertices.
"""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dyadcast.io.checkpoints import wrap_weights_errors

_JOINT_COUNT, _BETA_COUNT = 55, 10
_WRIST, _LEFT_FINGERS, _RIGHT_FINGERS = 21, slice(25, 40), slice(40, 55)
_TIP_VERTICES = [8079, 7669, 7794, 7905, 8022]  # vertices, from the thumb to the little finger
_KNUCKLES = [52, 40, 43, 49, 46]  # in the same order; each is followed by two more joints
_INDEX_KNUCKLE = 40
_POINT_ORDER = [_WRIST] + [
    joint
    for finger, base in enumerate(_KNUCKLES)
    for joint in (base, base + 1, base + 2, _JOINT_COUNT + finger)
]


class SmplxHand:
    def __init__(self, path: Path) -> None:
        with wrap_weights_errors(path, "an SMPL-X model"), np.load(path) as file:
            # The last axis holds the mean and then each beta's direction.
            shapes = np.dstack([file["v_template"], file["shapedirs"][..., :_BETA_COUNT]])
            joints = np.tensordot(file["J_regressor"], shapes, 1)
            self._shapes = np.vstack([joints, shapes[_TIP_VERTICES]]).reshape(
                _JOINT_COUNT + 5, 3, _BETA_COUNT + 1
            )
            self._pose_directions = file["posedirs"][_TIP_VERTICES].reshape(
                5, 3, 9 * (_JOINT_COUNT - 1)
            )
            self._skinning = file["weights"][_TIP_VERTICES].reshape(5, _JOINT_COUNT)
            self._parents = file["kintree_table"][0].astype(int).reshape(_JOINT_COUNT)
            self._rest_pose = np.zeros((_JOINT_COUNT, 3))
            self._rest_pose[_LEFT_FINGERS] = file["hands_meanl"].reshape(15, 3)
            self._rest_pose[_RIGHT_FINGERS] = file["hands_meanr"].reshape(15, 3)

    def compute_points(self, poses: np.ndarray, betas: np.ndarray) -> np.ndarray:
        """Return the points (B, 21, 3) of B hands, in metres from the index knuckle.

        Args:
            poses: (B, 48) 16 rotation vectors each, starting with the wrist's.
            betas: (B, 10) shape coefficients.
        """
        hand_count = len(poses)
        rotation_vectors = np.tile(self._rest_pose, (hand_count, 1, 1))
        rotation_vectors[:, _WRIST] = poses[:, :3]
        rotation_vectors[:, _RIGHT_FINGERS] += poses[:, 3:].reshape(-1, 15, 3)
        rotations = Rotation.from_rotvec(rotation_vectors).as_matrix()
        coefficients = np.column_stack([np.ones(hand_count), betas])
        shaped = np.einsum("jak,nk->nja", self._shapes, coefficients)
        joints, tips = np.split(shaped, [_JOINT_COUNT], axis=1)
        pose_features = (rotations[:, 1:] - np.eye(3)).reshape(hand_count, -1)
        tips += np.einsum("tak,nk->nta", self._pose_directions, pose_features)
        # Forward kinematics, which turns `rotations` from local into global ones.
        positions = joints.copy()
        for joint, parent in enumerate(self._parents[1:], 1):
            bones = joints[:, joint] - joints[:, parent]
            positions[:, joint] = positions[:, parent] + np.matvec(rotations[:, parent], bones)
            rotations[:, joint] = rotations[:, parent] @ rotations[:, joint]
        # Linear blend skinning of the fingertips.
        offsets = tips[:, :, None] - joints[:, None]
        transformed = np.matvec(rotations[:, None], offsets) + positions[:, None]
        posed = np.hstack([positions, np.einsum("tj,ntja->nta", self._skinning, transformed)])
        return posed[:, _POINT_ORDER] - positions[:, _INDEX_KNUCKLE, None]
