"""Speed and memory of the streaming API, and its agreement with `dyadcast extract`."""

import os
import time
from pathlib import Path

import numpy as np
import psutil

import dyadcast
from benchmarks.measure import DYADCAST, ROOT, measure_command, print_result
from benchmarks.videos import RATE, loop_clip
from dyadcast.io.video import Video
from dyadcast.skeleton import POSE_PARTS

_SECONDS = 70  # which includes a chunk boundary
_MODEL_DIRECTORY = ROOT / "tests/stored/models-2/dyadnet"


def benchmark_streaming(clips: list[Path], temp_directory: Path) -> None:
    """Stream the first clip at 720p on one core, with a forecast after every frame."""
    video_path = loop_clip(clips[0], temp_directory / "clip.mp4", _SECONDS)
    track_path = temp_directory / "track.parquet"
    measure_command([*DYADCAST, "extract", video_path, track_path, "--cores", 1])
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        _stream_video(Video(video_path), dyadcast.load(track_path))
    finally:
        os.sched_setaffinity(0, cores)


def _stream_video(video: Video, expected: dyadcast.Track) -> None:
    stream = dyadcast.LiveForecaster(dyadcast.load_model(_MODEL_DIRECTORY))
    timestamps, megabytes, equal_count = [], [], 0
    start_time = time.process_time()
    for frame in video.decode_frames(range(len(video))):
        rgb, frame_start = frame.rgb, time.process_time()
        row = stream.add_frame(rgb, frame.time)
        forecast_start = time.process_time()
        stream.predict(metadata={})
        timestamps.append((frame_start, forecast_start, time.process_time()))
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
        equal_count += all(
            np.array_equal(row[part][0], expected[f"{part}_live"][frame.number], equal_nan=True)
            for part in POSE_PARTS
        )
    frame_rate = len(video) / (time.process_time() - start_time)
    milliseconds = 1000 * np.diff(timestamps)
    print_result("frames per CPU second, with decoding", f"{frame_rate:.0f}", f"at least {RATE}")
    for name, values in zip(("add_frame", "predict"), milliseconds.T, strict=True):
        statistics = f"{values.mean():.1f}, {np.percentile(values, 99):.0f}, {values.max():.0f} ms"
        print_result(f"{name}: mean, 99th percentile, maximum", statistics)
    memory = ", ".join(f"{megabytes[second * RATE - 1]:.0f}" for second in (20, 50, _SECONDS))
    print_result(f"memory after 20, 50 and {_SECONDS} s", f"{memory} MB", "constant")
    print_result("frames with the batch landmarks", f"{equal_count} of {len(video)}", "all")
