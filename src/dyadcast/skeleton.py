"""The landmark layouts: names for the indices into a track's parts and into a pose."""

from enum import IntEnum
from itertools import pairwise

import numpy as np

HANDS = ("left_hand", "right_hand")
PART_SHAPES: dict[str, tuple[int, ...]] = {
    "face": (68, 3),
    "body": (24, 3),
    "left_hand": (21, 3),
    "right_hand": (21, 3),
    "gaze": (3,),
}
PARTS = tuple(PART_SHAPES)
OTHER_HAND = dict(zip(HANDS, reversed(HANDS), strict=True))


def get_image_scale(size: tuple[int, int]) -> float:
    """Return the pixels of a frame of `size` per pixel of the thesis's 720p video."""
    return min(size) / 720


class Body(IntEnum):
    """The joints of SMPL."""

    PELVIS = 0
    LEFT_HIP = 1
    RIGHT_HIP = 2
    LOWER_SPINE = 3
    LEFT_KNEE = 4
    RIGHT_KNEE = 5
    MIDDLE_SPINE = 6
    LEFT_ANKLE = 7
    RIGHT_ANKLE = 8
    CHEST = 9
    LEFT_FOOT = 10
    RIGHT_FOOT = 11
    NECK = 12
    LEFT_COLLAR = 13
    RIGHT_COLLAR = 14
    HEAD = 15
    LEFT_SHOULDER = 16
    RIGHT_SHOULDER = 17
    LEFT_ELBOW = 18
    RIGHT_ELBOW = 19
    LEFT_WRIST = 20
    RIGHT_WRIST = 21
    LEFT_PALM = 22
    RIGHT_PALM = 23


BODY_WRIST = {"left_hand": Body.LEFT_WRIST, "right_hand": Body.RIGHT_WRIST}
BODY_ELBOW = {"left_hand": Body.LEFT_ELBOW, "right_hand": Body.RIGHT_ELBOW}
BODY_PALM = {"left_hand": Body.LEFT_PALM, "right_hand": Body.RIGHT_PALM}
ARM_JOINTS = list(Body)[Body.LEFT_SHOULDER : Body.RIGHT_WRIST + 1]

FINGERS = ("thumb", "index", "middle", "ring", "little")
HAND_WRIST, MIDDLE_KNUCKLE = 0, 9

# iBUG's 68 points. Right and left are anatomical, not those of the image.
RIGHT_EYE_OUTER, RIGHT_EYE_INNER, LEFT_EYE_INNER, LEFT_EYE_OUTER = 36, 39, 42, 45
EYE_CORNERS = [RIGHT_EYE_OUTER, RIGHT_EYE_INNER, LEFT_EYE_INNER, LEFT_EYE_OUTER]
NOSE_CORNERS = [31, 35]
NOSE_TIP, MOUTH_RIGHT, MOUTH_LEFT = 30, 48, 54

POINT_NAMES = {
    "face": [str(point) for point in range(68)],
    "body": [joint.name.lower() for joint in Body],
    **{
        hand: ["wrist", *(f"{finger}_{joint}" for finger in FINGERS for joint in range(1, 5))]
        for hand in HANDS
    },
}

# The point indices of each line that is drawn.
POLYLINES: dict[str, list[list[int]]] = {
    "body": [
        *([0, 3, 6, 9, 12, 15], [9, 13, 16, 18, 20], [9, 14, 17, 19, 21]),  # spine and arms
        *([0, 1, 4, 7, 10], [0, 2, 5, 8, 11]),  # legs
    ],
    "face": [
        *([*range(*ends)] for ends in pairwise((0, 17, 22, 27, 31, 36))),  # jaw, brows and nose
        *([*range(*ends), ends[0]] for ends in pairwise((36, 42, 48, 60, 68))),  # eyes and lips
    ],
    **{hand: [[0, *range(base, base + 4)] for base in range(1, 21, 4)] for hand in HANDS},
}

# For each point, the index of its counterpart on the other side.
FACE_MIRROR = [
    *range(16, -1, -1),  # jaw
    *range(26, 16, -1),  # brows
    *range(27, 31),  # bridge of the nose
    *range(35, 30, -1),  # nostrils
    *(45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),  # eyes
    *range(54, 47, -1),  # outer lips
    *range(59, 54, -1),
    *range(64, 59, -1),  # inner lips
    *range(67, 64, -1),
]
_OPPOSITE_SIDE = {"LEFT": "RIGHT", "RIGHT": "LEFT"}
BODY_MIRROR: list[int] = [
    Body["_".join(_OPPOSITE_SIDE.get(word, word) for word in joint.name.split("_"))]
    for joint in Body
]

# A *pose* is the 78 points that are forecast and scored, in the challenge's order.
# Each is the mean of the listed points of the track.
_POSE_SOURCES: dict[str, list[tuple[int, ...]]] = {
    "face": [
        *((point,) for point in range(17, 27)),  # brows
        *((36,), (37, 38, 40, 41), (39,), (42,), (43, 44, 46, 47), (45,)),  # eyes
        *((48,), (49, 60), (50, 61), (51, 62), (52, 63), (53, 64)),  # upper lip
        *((54,), (55, 64), (56, 65), (57, 66), (58, 67), (59, 60)),  # lower lip
    ],
    "body": [
        (joint,)
        for joint in (Body.CHEST, Body.NECK, Body.LEFT_COLLAR, Body.RIGHT_COLLAR, *ARM_JOINTS)
    ],
    **{hand: [(point,) for point in range(1, 21)] for hand in HANDS},
}
POSE_POINTS = 78
# A face point has its index in the pose, since some are means of the track's points.
POSE_POINT_NAMES = [
    f"face_pose_{index}" if part == "face" else f"{part}_{POINT_NAMES[part][points[0]]}"
    for part, sources in _POSE_SOURCES.items()
    for index, points in enumerate(sources)
]
POSE_PARTS = {
    "face": slice(0, 28),
    "body": slice(28, 38),
    "left_hand": slice(38, 58),
    "right_hand": slice(58, 78),
}
SCORED_PARTS = {
    "all": slice(0, 78),
    "face": slice(0, 28),
    "body": slice(28, 38),
    "hands": slice(38, 78),
}
POSE_EYES = [11, 14]
POSE_SHOULDERS, POSE_ELBOWS, POSE_WRISTS = [32, 33], [34, 35], [36, 37]
POSE_KNUCKLES = [[42, 54], [62, 74]]  # of the index and little finger of each hand
POSE_ARMS = slice(32, 38)
# The chest and the middle knuckles. The face's root lies between the eyes and is not a pose point.
POSE_ROOTS = {"body": 28, "left_hand": 46, "right_hand": 66}

POSE_MIRROR = [
    *(*range(9, -1, -1), *range(15, 9, -1), *range(22, 15, -1), *range(27, 22, -1)),  # face
    *(28, 29, 31, 30, 33, 32, 35, 34, 37, 36),  # body
    *(*range(58, 78), *range(38, 58)),  # hands
]

# Indices are relative to the part's first pose point.
_POSE_HAND_POLYLINES = [*(range(base, base + 4) for base in range(0, 20, 4)), range(0, 20, 4)]
_POSE_POLYLINES: dict[str, list] = {
    "face": [range(5), range(5, 10), range(10, 13), range(13, 16), [*range(16, 28), 16]],
    "body": [(0, 1), (1, 2, 4, 6, 8), (1, 3, 5, 7, 9)],
    **dict.fromkeys(HANDS, _POSE_HAND_POLYLINES),
}
# (N, 2) pairs of connected pose points.
POSE_BONES = np.array(
    [
        np.add(edge, POSE_PARTS[part].start)
        for part, polylines in _POSE_POLYLINES.items()
        for polyline in polylines
        for edge in pairwise(polyline)
    ]
)
HEAD_TO_SHOULDER_RATIO = 0.65  # estimates the head's size where the face is missing


def reduce_to_pose(parts: dict[str, np.ndarray]) -> np.ndarray:
    """Reduce (T, points, D) arrays of the face, body and hands to poses, (T, 78, D)."""
    face = parts["face"]
    pose = np.empty((len(face), POSE_POINTS, face.shape[-1]), np.float32)
    for part, sources in _POSE_SOURCES.items():
        pose[:, POSE_PARTS[part]] = parts[part][:, [points[0] for points in sources]]
        for index, points in enumerate(sources, POSE_PARTS[part].start):
            if len(points) > 1:
                pose[:, index] = sum(parts[part][:, point] for point in points) / len(points)
    return pose
