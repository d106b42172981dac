"""The choice of the person in ordinary situations, composed from real clips.

Each situation draws the frame at a time, and returns the participant's x, or None if absent.
"""

import cv2
import numpy as np
import pytest
from support import assert_same_tracks, read_images, write_video

from dyadcast.config import ExtractSettings
from dyadcast.corpus import Person, Region
from dyadcast.extract.detect import detect_tracks
from dyadcast.extract.extractor import TrackerChain
from dyadcast.io.video import Video
from dyadcast.skeleton import Body

pytestmark = pytest.mark.slow

FPS, SECONDS, FRAME_SIZE, CLIP_SIZE = 5, 8, (960, 540), (360, 434)
CLIPS = {
    "woman": ("latentsync_demo1.mp4", np.s_[400:1700], range(0, 100, 5)),
    "cook": ("latentsync_demo2.mp4", np.s_[100:1400], range(0, 100, 5)),
    "youth": ("latentsync_demo3.mp4", np.s_[350:1650], range(0, 120, 6)),
    "jumper": ("intel_asl_night.mkv", np.s_[:, 120:520], range(0, 60, 6)),
    "hoodie": ("intel_asl_learn.mkv", np.s_[:, 120:520], range(0, 60, 6)),
}
SETTINGS = {"face": "none", "hands": "none", "gaze": "none"}


@pytest.fixture(scope="module")
def clips(shared_data):
    return {
        name: [
            cv2.resize(image[crop], CLIP_SIZE, interpolation=cv2.INTER_AREA)
            for image in read_images(shared_data / "video" / file, frames)
        ]
        for name, (file, crop, frames) in CLIPS.items()
    }


class Canvas:
    def __init__(self, clips, time):
        self.clips, self.time = clips, time
        self.rgb = np.full((*FRAME_SIZE[::-1], 3), 120, np.uint8)

    def draw_clip(self, name, x, top=100, scale=1, is_still=False):
        """`x` is the clip's centre, or {time: x}. Returns it if it is in the frame."""
        clip = self.clips[name]
        index = abs(round(self.time * FPS) % (2 * len(clip) - 2) - len(clip) + 1)
        image = cv2.resize(
            clip[0 if is_still else index], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        if isinstance(x, dict):
            x = np.interp(self.time, list(x), list(x.values()))
        matrix = np.float32([[1, 0, round(x - image.shape[1] / 2)], [0, 1, top]])
        cv2.warpAffine(image, matrix, FRAME_SIZE, self.rgb, borderMode=cv2.BORDER_TRANSPARENT)
        return x if 0 < x < FRAME_SIZE[0] else None


def draw_large_poster(canvas):
    canvas.draw_clip("cook", 450, 20, is_still=True)
    return canvas.draw_clip("youth", 790, 190, 0.8)


def draw_poster_with_handheld_camera(canvas):
    shift = 40 * np.sin(2 * canvas.time)
    canvas.draw_clip("hoodie", 400 + shift, 20, is_still=True)
    return canvas.draw_clip("woman", 760 + shift)


def draw_screen_in_background(canvas):
    canvas.draw_clip("cook" if canvas.time % 4 < 2 else "hoodie", 480, 30, 0.4)
    return canvas.draw_clip("woman", 230)


def draw_late_entry_beside_bystander(canvas):
    canvas.draw_clip("woman", 100, 200, 0.6)
    return canvas.draw_clip("cook", {2: 1200, 3: 520})


def draw_stranger_in_same_room(canvas):
    is_participant = not 4 <= canvas.time < 6
    canvas.draw_clip("jumper" if is_participant else "hoodie", 480, 10, 1.2)
    return 480 if is_participant else None


def draw_experimenter_before_participant(canvas):
    canvas.draw_clip("cook", {1.5: 480, 2.5: -300}, 0, 1.2)
    return canvas.draw_clip("woman", {2.5: 1200, 3.5: 480})


def draw_return_to_another_seat(canvas):
    return canvas.draw_clip("cook", {2: 300, 3: -200, 4: -200, 6: 700})


def draw_closer_shot(canvas):
    return canvas.draw_clip("cook", 480, *((-20, 1.8) if 3 <= canvas.time < 6 else (100, 1)))


def draw_book_before_chest(canvas):
    x = canvas.draw_clip("youth", 480)
    if 3 <= canvas.time < 5:
        canvas.rgb[255:405, 390:570] = 170, 30, 30
    return x


def draw_lamp_on_person(canvas):
    x = canvas.draw_clip("youth", 480)
    if canvas.time >= 4:
        canvas.rgb[100:, 300:660] = canvas.rgb[100:, 300:660] * (0.55, 0.5, 0.35)
    return x


def draw_stranger_in_dim_room(canvas):
    x = draw_stranger_in_same_room(canvas)
    canvas.rgb //= 3
    return x


def draw_tiny_person(canvas):
    return canvas.draw_clip("hoodie", 700, 300, 0.3)


def draw_tile_swap(canvas):
    x = 240 if canvas.time < 5 else 720
    canvas.draw_clip("hoodie", 960 - x, 50)
    return canvas.draw_clip("jumper", x, 50)


def draw_child_on_lap(canvas):
    canvas.draw_clip("cook", 420, 10, 1.2)
    return canvas.draw_clip("hoodie", 560, 270, 0.6)


def draw_partner_leaning_into_empty_region(canvas):
    canvas.draw_clip("cook", {3: 720, 4: 400, 5.5: 400, 6.5: 720})


def write_situation(draw_frame, clips, path):
    canvases = [Canvas(clips, index / FPS) for index in range(SECONDS * FPS)]
    expected = np.array([draw_frame(canvas) for canvas in canvases], float)
    write_video(path, [canvas.rgb for canvas in canvases], FPS, preset="ultrafast", g="5")
    return Video(path), expected


@pytest.mark.parametrize(
    ("draw_frame", "region"),
    [
        (draw_large_poster, None),
        (draw_poster_with_handheld_camera, None),
        (draw_screen_in_background, None),
        (draw_late_entry_beside_bystander, None),
        (draw_stranger_in_same_room, None),
        (draw_experimenter_before_participant, None),
        (draw_return_to_another_seat, None),
        (draw_closer_shot, None),
        (draw_book_before_chest, None),
        (draw_lamp_on_person, None),
        (draw_stranger_in_dim_room, None),
        (draw_tiny_person, None),
        (draw_tiny_person, "0.65,0.5,0.8,0.85"),
        (draw_tile_swap, "left"),
        (draw_child_on_lap, "0.5,0.3,0.8,1"),
        (draw_partner_leaning_into_empty_region, "left"),
    ],
)
def test_the_track_is_the_participant_or_nan(clips, tmp_path, draw_frame, region):
    video, expected = write_situation(draw_frame, clips, tmp_path / "a.mkv")
    person = Person(region and Region.from_text(region))
    (track,) = detect_tracks(video, [person], ExtractSettings(**SETTINGS, chunk_seconds=5))
    for column in "body", "body_live":
        neck = track[column][:, Body.NECK, 0]
        is_found = ~np.isnan(neck)
        np.testing.assert_allclose(neck[is_found], expected[is_found], atol=70)
        assert is_found.sum() >= 0.85 * np.isfinite(expected).sum()


def test_the_second_pass_is_independent_of_workers_and_resumes(clips, tmp_path, monkeypatch):
    video, _ = write_situation(draw_large_poster, clips, tmp_path / "a.mkv")
    arguments = video, [Person()], ExtractSettings(**SETTINGS, chunk_seconds=3)
    (serial,) = detect_tracks(*arguments, resume_directory=tmp_path / "chunks")
    assert list((tmp_path / "chunks").glob("*-guided"))
    assert_same_tracks(detect_tracks(*arguments, worker_count=3)[0], serial)
    monkeypatch.delattr(TrackerChain, "detect_frames")
    assert_same_tracks(detect_tracks(*arguments, resume_directory=tmp_path / "chunks")[0], serial)


def test_a_stranger_is_in_the_review_queue(clips, tmp_path):
    video, _ = write_situation(draw_stranger_in_same_room, clips, tmp_path / "a.mkv")
    (track,) = detect_tracks(video, [Person()], ExtractSettings(**SETTINGS))
    intervals = {interval["kind"]: interval for interval in track.provenance["identity"]}
    assert intervals.keys() == {"unrecognised", "linked"}
    assert intervals["unrecognised"]["first_frame"] == 4 * FPS
