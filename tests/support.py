"""Helpers that create tracks, videos and weights, and run the command line."""

import csv
import os
import subprocess
import sys
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
import torch

from dyadcast.corpus import TrackFile, TrackKey
from dyadcast.io import parquet
from dyadcast.io.video import Video
from dyadcast.skeleton import BODY_PALM, BODY_WRIST, HANDS, PART_SHAPES
from dyadcast.track import Origin, Track

ROOT = Path(__file__).parents[1]
WRIST_POSITIONS = {"left_hand": (800, 500), "right_hand": (480, 500)}


def make_hand(x, y, direction=-1):
    """Return a hand (21, 3), 80 px long, with its wrist at (x, y). -1 points up and +1 down."""
    offsets = [(0, 0, 0)]
    for finger in range(5):
        offsets += [(10 * (finger - 2), 20 * joint * direction, 0) for joint in range(1, 5)]
    return np.array(offsets, np.float32) + np.float32([x, y, 0])


def make_still_track(row_count=20, rate=25.0, size=(1280, 720)):
    """Return a track of a motionless person with both hands raised."""
    rng = np.random.default_rng(0)
    parts = {
        "face": rng.uniform((590, 100, -20), (690, 220, 20), PART_SHAPES["face"]),
        "body": rng.uniform((450, 250, -50), (830, 700, 50), PART_SHAPES["body"]),
        "gaze": np.array([0, 0, -1]),
    }
    for hand, (x, y) in WRIST_POSITIONS.items():
        parts[hand] = make_hand(x, y)
        parts["body"][[BODY_WRIST[hand], BODY_PALM[hand]]] = (x, y, 0), (x, y - 30, 0)
    track = Track.create_empty(row_count, size)
    track.frame[:] = np.arange(row_count)
    track.time[:] = np.arange(row_count) / rate
    for part, points in parts.items():
        scale = 1 if part == "gaze" else min(size) / 720
        set_part(track, part, slice(None), points * scale)
    return track


def make_moving_track(shift, rate=25.0, size=(1280, 720)):
    """Return the still track, translated by `shift` (T, 2) in pixels."""
    track = make_still_track(len(shift), rate, size)
    shift_xyz = np.pad(shift, ((0, 0), (0, 1)))
    for part in ("face", "body", *HANDS):
        set_part(track, part, slice(None), track[part] + shift_xyz[:, None])
    return track


def make_swaying_track(seconds=20, rate=25.0, phase=0.0):
    """Return a track that moves in a circle of radius 40 px every 3 s, which a model can learn."""
    angle = 2 * np.pi * np.arange(round(seconds * rate)) / rate / 3 + phase
    return make_moving_track(40 * np.column_stack([np.sin(angle), np.cos(angle)]), rate)


def set_part(track, part, rows, points):
    """Set the final and the live landmarks in place. `points=None` marks them as missing."""
    if points is None:
        track.clear_part(part, rows)
    else:
        track.set_part(part, rows, np.asarray(points), 1.0, Origin.DETECTED)
    track[f"{part}_live"][rows] = track[part][rows]


def save_track_file(directory, name, track, split):
    """Save a track, and return its TrackFile. `name` is session/task/participant."""
    path = directory / f"{name}.parquet"
    parquet.save_track(track, path)
    return TrackFile(TrackKey(*name.split("/")), path, split)


def assert_same_tracks(first, second):
    assert first.columns.keys() == second.columns.keys()
    for name in first.columns:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def write_video(
    path, images, rate=25, codec="libx264", pixel_format="yuv420p", times=None, **options
):
    """Encode RGB images, and return `path`.

    `times` gives each image's timestamp in seconds. `options` go to the encoder, except `prepare`,
    a function that is called with the stream before encoding.
    """
    prepare = options.pop("prepare", lambda stream: None)
    images = iter(images)
    first_image = next(images)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.codec_context.height, stream.codec_context.width = first_image.shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        if times is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        prepare(stream)
        for index, image in enumerate(chain([first_image], images)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(times[index] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_lossless_video(path, images, rate=25):
    return write_video(path, images, rate, "libx264rgb", "rgb24", qp="0", preset="ultrafast")


def read_images(path, frame_indices):
    return [frame.rgb.copy() for frame in Video(path).decode_frames(frame_indices)]


def run_dyadcast(*arguments, cwd=None, module="dyadcast", **variables):
    """Run `python -m module` with extra environment `variables`. stderr is merged into stdout."""
    python_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": python_path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_vggish_weights(path):
    """Write random weights with torchvggish's keys and much smaller shapes, and return `path`."""
    generator = torch.Generator().manual_seed(0)
    shapes = {f"features.{index}": (8, 8 if index else 1, 3, 3) for index in (0, 3, 6, 8, 11, 13)}
    shapes |= {"embeddings.0": (32, 192), "embeddings.2": (32, 32), "embeddings.4": (128, 32)}
    weights = {f"{name}.bias": torch.ones(shape[0]) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = torch.randn(shape, generator=generator) / shape[1]
    torch.save(weights, path)
    return path
