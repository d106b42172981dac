"""Chunks, resuming and back ends, with a back end whose correct output is known."""

import sys
import tracemalloc

import numpy as np
import plugins
import pytest
from support import ROOT, assert_same_tracks, write_lossless_video

from dyadcast import DyadcastError
from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.config import ExtractSettings, RepairSettings, SmoothSettings
from dyadcast.corpus import Person
from dyadcast.extract.detect import detect_tracks
from dyadcast.extract.recorder import Recorder
from dyadcast.io.video import Video
from dyadcast.track import Origin, Track

SPOT_BACKENDS = {"face": "plugins:BrightSpot", "body": "none", "hands": "none", "gaze": "none"}
SETTINGS = ExtractSettings(**SPOT_BACKENDS, chunk_seconds=1, lead_in_seconds=0.2)


@pytest.fixture
def video(tmp_path):
    """From frame 10 on, a spot at x equal to the frame's number."""
    images = np.zeros((90, 32, 96, 3), np.uint8)
    images[np.arange(10, 90), 7, np.arange(10, 90)] = 255
    return Video(write_lossless_video(tmp_path / "spot.mkv", images))


@pytest.mark.parametrize("worker_count", [1, 3])
def test_each_person_gets_one_row_per_frame_of_their_time_range(video, worker_count):
    complete, excerpt = detect_tracks(
        video, [Person(), Person(start=1.6, end=3.0)], SETTINGS, worker_count=worker_count
    )
    np.testing.assert_array_equal(complete.face[:, 0, 0], [*[np.nan] * 10, *range(10, 90)])
    assert excerpt.frame.tolist() == excerpt.face[:, 0, 0].tolist() == list(range(40, 75))
    assert excerpt.time[0] == pytest.approx(1.6)
    assert np.isnan(complete.body).all()


@pytest.mark.slow
def test_empty_video_is_decoded_once(tmp_path, monkeypatch):
    video = Video(write_lossless_video(tmp_path / "dark.mkv", np.zeros((60, 32, 96, 3), np.uint8)))
    decode_frames, decoded = video.decode_frames, []

    def decode_and_record(numbers):
        for frame in decode_frames(numbers):
            decoded.append(frame.number)
            yield frame

    monkeypatch.setattr(video, "decode_frames", decode_and_record)
    (track,) = detect_tracks(video, [Person()], ExtractSettings())
    assert decoded == track.frame.tolist() == list(range(60))
    assert np.isnan(track.face).all()


def test_interrupted_run_resumes_after_its_finished_chunks(video, tmp_path, monkeypatch):
    original, times = plugins.BrightSpot.detect, []

    def detect_until_interrupt(self, rgb, time, known):
        times.append(time)
        if time > 2.5 and times.count(time) == 1 and max(times[:-1]) < 2.5:
            raise KeyboardInterrupt
        return original(self, rgb, time, known)

    monkeypatch.setattr(plugins.BrightSpot, "detect", detect_until_interrupt)
    with pytest.raises(KeyboardInterrupt):
        detect_tracks(video, [Person()], SETTINGS, resume_directory=tmp_path / "chunks")
    first_run_count = len(times)
    (resumed,) = detect_tracks(video, [Person()], SETTINGS, resume_directory=tmp_path / "chunks")
    assert not [time for time in times[first_run_count:] if 0.5 < time < 1.7]
    assert_same_tracks(resumed, detect_tracks(video, [Person()], SETTINGS)[0])


@pytest.mark.slow
def test_back_ends_run_in_dependency_order_also_in_child_processes(video, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    backends = SPOT_BACKENDS | {"gaze": "plugins:GazeFromFace"}
    (in_process,) = detect_tracks(video, [Person()], ExtractSettings(**backends))
    interpreters = {backends["face"]: sys.executable, backends["gaze"]: sys.executable}
    (in_child,) = detect_tracks(
        video, [Person()], ExtractSettings(**backends, interpreters=interpreters)
    )
    assert in_process.gaze[20].tolist() == [20, 7, 0]
    assert_same_tracks(in_process, in_child)


@pytest.mark.parametrize(
    ("backends", "message"),
    [
        ({"face": "none", "gaze": "plugins:GazeFromFace"}, "needs face from another one"),
        ({"body": "plugins:BrightSpot"}, "gives no body"),
        ({"face": "openface"}, "There is no back end 'openface'. Choose from mediapipe"),
        ({"face": "none"}, "nothing to extract"),
    ],
)
def test_rejects_unusable_back_end_combinations(video, backends, message):
    with pytest.raises(DyadcastError, match=message):
        detect_tracks(video, [Person()], ExtractSettings(**SPOT_BACKENDS | backends))


def test_rejects_start_after_the_end_of_the_video(video):
    with pytest.raises(DyadcastError, match=r"spot\.mkv: has no frame .* ends at 3\.6 s"):
        detect_tracks(video, [Person(start=9.0)], SETTINGS)


def test_drift_correction_changes_only_the_final_landmarks():
    def create_detections(x, **fields):
        return {"body": {"points": np.full((24, 3), x, float), "confidence": 1, **fields}}

    track = Track.create_empty(4, (10, 10))
    recorder = Recorder(track, first_frame=0)
    frames = [
        create_detections(0),
        create_detections(1, carried=True),
        create_detections(2, carried=True),
        create_detections(9, expected=3.0),
    ]
    for number, detections in enumerate(frames):
        recorder.add_row(number, number / 25, detections)
    assert track["body_live"][:, 0, 0].tolist() == [0, 1, 2, 9]
    assert track.body[:, 0, 0] == pytest.approx([0, 3, 6, 9])
    assert track["body_origin"][1:].tolist() == [Origin.TRACKED, Origin.TRACKED, Origin.DETECTED]


@pytest.mark.slow
def test_memory_grows_only_by_the_size_of_the_track(tmp_path):
    def measure_overhead(frame_count):
        images = np.zeros((frame_count, 120, 160, 3), np.uint8)
        images[:, 7, 7] = 255
        video = Video(write_lossless_video(tmp_path / f"{frame_count}.mkv", images))
        tracemalloc.start()
        (track,) = detect_tracks(video, [Person()], ExtractSettings(**SPOT_BACKENDS))
        repair_track_inplace(track, RepairSettings())
        smooth_track_inplace(track, SmoothSettings())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - sum(column.nbytes for column in track.columns.values())

    measure_overhead(10)  # imports and caches
    # A track's row takes 3.5 kB, and a frame 58 kB.
    assert measure_overhead(2000) - measure_overhead(500) < 1500 * 1000
