"""Seeded random weights under upstream's names, and test images for those networks.

A tensor's values follow from its name and shape alone, so upstream's networks can be filled alike.
"""

import json
import math
import pickle
import zlib

import cv2
import numpy as np
import torch

from dyadcast.extract.thesis import body, face, gaze, hands, siamrpn
from dyadcast.io import weights

# These keep activations and outputs in a plausible range.
GAINS = {"bn3.weight": 0.3, "regressor.0.weight": 0.01, "gaze_fc.0.weight": 0.1}
GAINS |= {"fc_param.weight": 0.02, "backbone.conv1.weight": 0.01}
GAINS |= {"loc.head.3.weight": 0.0005, "cls.head.3.weight": 0.01}


def create_seeded_state(state):
    filled = {}
    for name, tensor in state.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).random(tensor.shape, np.float32)
        if tensor.ndim > 1:
            values = (2 * values - 1) * math.sqrt(6 / tensor[0].numel())
        else:
            values = values + 0.5 if name.endswith(("weight", "var")) else (values - 0.5) / 10
        gain = math.prod(gain for suffix, gain in GAINS.items() if name.endswith(suffix))
        filled[name] = torch.tensor(values * gain).to(tensor.dtype)
    return filled


def create_texture(seed=0, size=(640, 360)):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 20, size[0] // 20, 3))
    return cv2.resize(noise.astype(np.uint8), size)


def create_drifting_textures():
    return [np.roll(create_texture(), (3 * step, 7 * step), (0, 1)) for step in range(3)]


def _create_network_state(create_network):
    with torch.device("meta"):
        state = create_network().state_dict()
    return create_seeded_state(state)


def _write_pickle(path, **arrays):
    path.write_bytes(pickle.dumps(arrays, protocol=2))


def write_3ddfa(directory, shared_weights):
    """The real mean face, with random bases and a random full-width network."""
    state = {
        f"module.{k}": v
        for k, v in _create_network_state(lambda: face.Network(1, "fc_param")).items()
    }
    torch.save({"epoch": 1, "state_dict": state}, directory / weights.MB1.name)
    mean, rows = (np.load(shared_weights / f"{name}.npy") for name in ("u_shp", "keypoints_sim"))
    mean = (mean + np.load(shared_weights / "u_exp.npy"))[rows.astype(int)]
    bases = np.random.default_rng(0).normal(size=(204, 50)).astype(np.float32)
    order = np.arange(204)[::-1]
    _write_pickle(
        directory / weights.BFM.name,
        u=mean[order],
        w_shp=bases[:, :40] / 1000,
        w_exp=bases[:, 40:] * 500,
        keypoints=order.astype(float),
    )


def write_frankmocap(directory):
    torch.save(_create_network_state(hands.Network), directory / weights.HAND_REGRESSOR.name)
    rng = np.random.default_rng(1)
    vertex_count = 10_475
    _write_pickle(directory / weights.MEAN_HAND.name, mean_pose=rng.normal(0, 0.2, 48))
    face_and_finger_parents = [15, 15, 15]
    for wrist, first_joint in (20, 25), (21, 40):
        for knuckle in range(first_joint, first_joint + 15, 3):
            face_and_finger_parents += [wrist, knuckle, knuckle + 1]
    parents = [2**32 - 1, 0, 0, 0, *range(1, 10), 9, 9, 12, 13, 14, 16, 17, 18, 19]
    parents += face_and_finger_parents
    pose_directions = np.zeros((vertex_count, 3, 486), np.float16)
    pose_directions[7600:8100] = rng.normal(0, 0.002, (500, 3, 486))
    np.savez(
        directory / weights.SMPLX.name,
        v_template=rng.normal(0, 0.05, (vertex_count, 3)),
        shapedirs=rng.normal(0, 0.01, (vertex_count, 3, 20)),
        posedirs=pose_directions,
        J_regressor=rng.dirichlet([0.0003] * vertex_count, 55),
        weights=rng.dirichlet([0.1] * 55, vertex_count),
        kintree_table=np.array([parents, range(55)], np.uint32),
        hands_meanl=rng.normal(0, 0.3, 45),
        hands_meanr=rng.normal(0, 0.3, 45),
    )


def write_xgaze(directory):
    torch.save(
        {"model_state": _create_network_state(gaze.Network)}, directory / weights.GAZE_NETWORK.name
    )


def write_siamrpn(directory):
    (directory / weights.SIAMRPN.name).parent.mkdir()
    torch.save(_create_network_state(siamrpn.Network), directory / weights.SIAMRPN.name)


def write_metrabs_people(directory, poses):
    """For the fake MeTRAbs model: people 2.5 m away, with their joints in another order."""
    poses = np.array(poses, float)[:, ::-1, :2]
    low, high = poses.min(axis=1), poses.max(axis=1)
    depths = np.broadcast_to(2500 + 10 * np.arange(24)[::-1, None], (len(poses), 24, 1))
    people = {
        "names": [f"{name}_smpl" for name in body.JOINTS[::-1]],
        "boxes": np.column_stack([low, high - low, np.full(len(poses), 0.9)]).tolist(),
        "poses2d": poses.tolist(),
        "poses3d": np.dstack([3 * poses - 700, depths]).tolist(),
    }
    (directory / weights.METRABS.name).mkdir()
    (directory / weights.METRABS.name / "people.json").write_text(json.dumps(people))
