"""Overlay and skeleton videos, checked by decoding them."""

import av
import numpy as np
import pytest
from scenes import RATE, create_black_frames, write_video_with_audio
from support import make_still_track, set_part, write_video

from dyadcast.exports.drawing import PART_COLOURS, draw_landmarks_inplace
from dyadcast.io import parquet
from dyadcast.stages.export import export
from dyadcast.track import Track

SIZE = 320, 240


def get_bar_x(frames):
    """Return an x coordinate per frame number that differs widely between adjacent frames."""
    return 20 + np.asarray(frames) * 67 % 280


def draw_bars(frames):
    """Return images with a white bar at the top, at `get_bar_x`."""
    images = np.zeros((len(frames), *SIZE[::-1], 3), np.uint8)
    for image, x in zip(images, get_bar_x(frames), strict=True):
        image[:40, x - 3 : x + 4] = 255
    return images


def write_bar_track(path, frames, times):
    """Write a track whose right hand is a vertical line below each frame's bar."""
    track = Track.create_empty(len(frames), SIZE)
    track.frame[:], track.time[:] = frames, times
    hands = np.zeros((len(frames), 21, 3))
    hands[..., 0], hands[..., 1] = get_bar_x(frames)[:, None], np.linspace(80, 180, 21)
    set_part(track, "right_hand", slice(None), hands)
    parquet.save_track(track, path)
    return path


def decode_video(path):
    with av.open(path) as container:
        frames = [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
    return np.array([time for time, _ in frames]), np.array([rgb for _, rgb in frames])


def find_brightest_columns(images, rows):
    brightness = images[:, rows].sum(axis=(1, 3), dtype=float) ** 4
    return (brightness * np.arange(SIZE[0])).sum(axis=1) / brightness.sum(axis=1)


def test_overlay_matches_frames_at_a_variable_rate_and_large_timestamps(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 16)
    times = np.random.default_rng(0).choice([0.02, 0.04, 0.1], 120).cumsum()
    times = times - times[0] + 7000 * (np.arange(120) >= 50)
    video = write_video(tmp_path / "cam.mkv", draw_bars(range(120)), times=times, g="12", bf="2")
    frames = np.delete(np.arange(67, 110), 20)  # it starts between key frames, and lacks a row
    track = write_bar_track(tmp_path / "anna.parquet", frames, times[frames])
    assert export(track, tmp_path / "out.mp4", smoothing="none", video=video) == "overlay"
    output_times, images = decode_video(tmp_path / "out.mp4")
    assert output_times == pytest.approx(times[frames] - times[67], abs=0.001)
    assert find_brightest_columns(images, slice(40)) == pytest.approx(get_bar_x(frames), abs=1)
    assert find_brightest_columns(images, slice(80, 180)) == pytest.approx(get_bar_x(frames), abs=1)


def test_overlay_audio_is_synchronised_in_a_split_recording(tmp_path):
    audio = np.zeros(2 * RATE)
    audio[RATE : RATE + 400] = np.sin(np.arange(400))  # at frame 75, in the second file
    first = write_video_with_audio(tmp_path / "1.mp4", draw_bars(range(50)), 25, 0 * audio)
    second = write_video_with_audio(tmp_path / "2.mp4", draw_bars(range(50, 100)), 25, audio)
    frames = np.arange(30, 90)
    track = write_bar_track(tmp_path / "anna.parquet", frames, frames / 25)
    export(track, tmp_path / "out.mp4", smoothing="none", video=[first, second])
    with av.open(tmp_path / "out.mp4") as container:
        chunks = [(frame.time, frame.to_ndarray()[0]) for frame in container.decode(audio=0)]
    samples = np.concatenate([samples for _, samples in chunks])
    beep_time = chunks[0][0] + np.argmax(np.abs(samples) > 0.3) / 48_000
    output_times, images = decode_video(tmp_path / "out.mp4")
    assert beep_time == pytest.approx(output_times[75 - 30], abs=0.01)
    assert find_brightest_columns(images, slice(40)) == pytest.approx(get_bar_x(frames), abs=1)
    assert len(samples) / 48_000 == pytest.approx(60 / 25, abs=0.2)


def test_skeleton_video_has_a_plain_background_and_no_audio(tmp_path):
    frames = np.arange(10)
    track = write_bar_track(tmp_path / "anna.parquet", frames, frames / 25)
    assert export(track, tmp_path / "out.mp4", smoothing="none") == "skeleton"
    _, images = decode_video(tmp_path / "out.mp4")
    assert images[:, :60].max() < 40
    foreground = images - images.clip(0, 40)
    assert find_brightest_columns(foreground, slice(80, 180)) == pytest.approx(
        get_bar_x(frames), abs=1
    )
    with av.open(tmp_path / "out.mp4") as container:
        assert not container.streams.audio


def test_output_size_is_even_and_at_most_720p(tmp_path):
    for size, expected in {(3840, 2160): (720, 1280), (321, 243): (244, 320)}.items():
        parquet.save_track(make_still_track(1, size=size), tmp_path / "anna.parquet")
        export(tmp_path / "anna.parquet", tmp_path / f"{size[0]}.mp4")
        assert decode_video(tmp_path / f"{size[0]}.mp4")[1].shape == (1, *expected, 3)


def test_draws_each_hand_in_its_colour_on_a_downscaled_image():
    track = make_still_track(1, size=(2560, 1440))
    image = np.zeros((720, 1280, 3), np.uint8)
    set_part(track, "body", 0, None)
    draw_landmarks_inplace(image, track, 0)
    assert image[460, 800] == pytest.approx(PART_COLOURS["left_hand"], abs=3)
    assert image[460, 480] == pytest.approx(PART_COLOURS["right_hand"], abs=3)
    assert not image[520:].any()


def test_overlay_accepts_the_video_of_a_track_with_drift_correction(tmp_path):
    video = write_video_with_audio(tmp_path / "camera.mp4", create_black_frames(100), 25)
    track = make_still_track(100, size=(32, 32))
    track.provenance["detect"] = {"frames": 100}
    track.set_drift(10_000)
    parquet.save_track(track, tmp_path / "anna.parquet")
    assert export(tmp_path / "anna.parquet", tmp_path / "out.mp4", video=video) == "overlay"


def test_gaze_is_drawn_when_the_mouth_is_occluded():
    track, image = make_still_track(1), np.zeros((720, 1280, 3), np.uint8)
    track.face[0, 48:], track.gaze[0] = np.nan, (1, 0, 0)
    draw_landmarks_inplace(image, track, 0)
    assert (image == PART_COLOURS["gaze"]).all(axis=-1).sum() > 100
