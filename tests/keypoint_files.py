"""One set of COCO-WholeBody points, (T, 133, 3), in the files of each tool that is imported."""

import json

import numpy as np

# From OpenPose's documentation: the COCO point that each of BODY_25's is. It adds two midpoints.
BODY_25 = [0, None, 6, 8, 10, 5, 7, 9, None, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, *range(17, 23)]
# From MediaPipe's: the index of the shoulders, elbows, wrists and hips among its 33.
BLAZEPOSE = {5: 11, 6: 12, 7: 13, 8: 14, 9: 15, 10: 16, 11: 23, 12: 24}
HANDS = {"left": slice(91, 112), "right": slice(112, 133)}


def create_keypoints(rng, frame_count, x=500):
    """Return a person centred on `x` who moves in a random walk, in integer pixels."""
    points = np.ones((frame_count, 133, 3), np.float32)
    shape = rng.integers((x - 100, 100), (x + 100, 600), (133, 2))
    points[..., :2] = shape + rng.integers(-2, 3, (frame_count, 1, 2)).cumsum(axis=0)
    return points


def convert_to_openpose(points):
    body = [np.zeros(3) if index is None else points[index] for index in BODY_25]
    lists = {"pose": body, "face": [*points[23:91], *np.zeros((2, 3))]}
    lists |= {f"hand_{side}": points[indices] for side, indices in HANDS.items()}
    return {f"{name}_keypoints_2d": np.ravel(values).tolist() for name, values in lists.items()}


def write_openpose(directory, frames, first_frame=0):
    """Each frame is a list of people's points."""
    directory.mkdir()
    for number, people in enumerate(frames, first_frame):
        document = {"version": 1.3, "people": list(map(convert_to_openpose, people))}
        (directory / f"a_{number:012d}_keypoints.json").write_text(json.dumps(document))
    return directory


def write_mediapipe(directory, points, fps, size):
    """Write the body and hands as a_body.csv and a_hands.csv. A missing point has empty cells."""
    positions = np.where(points[..., 2:] > 0, points[..., :2] / size, np.nan)
    fractions = np.concatenate([positions, 0 * positions[..., :1]], axis=-1)
    body = np.full((len(points), 33, 3), 0.5)
    body[:, list(BLAZEPOSE.values())] = fractions[:, list(BLAZEPOSE)]
    hand = ["WRIST", *range(1, 21)]
    for part, names, values in [
        ("body", ["NOSE", *(f"P{n}" for n in range(1, 33))], body),
        ("hands", [f"{side.upper()}_{n}" for side in HANDS for n in hand], fractions[:, 91:]),
    ]:
        lines = [",".join(["time", *(f"{axis}_{name}" for name in names for axis in "XYZ")])]
        for frame, row in enumerate(values):
            lines.append(",".join(map(str, [1000 * frame / fps, *row.ravel()])).replace("nan", ""))
        (directory / f"a_{part}.csv").write_text("\n".join(lines) + "\n")
    return directory / "a_body.csv"
