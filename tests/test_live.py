"""The streaming API gives the landmarks and forecasts of the batch code."""

import pickle
from copy import deepcopy

import cv2
import numpy as np
import pytest
from properties.random_tracks import create_faulty_track
from support import ROOT, make_still_track, read_images, set_part, write_lossless_video

import dyadcast
from dyadcast import DyadcastError, LiveForecaster
from dyadcast.clean.filters import smooth_track_inplace
from dyadcast.clean.gaps import GapFiller, GapWorker
from dyadcast.clean.live import LiveCleaner
from dyadcast.clean.repair import repair_track_inplace
from dyadcast.clean.trackers import KalmanTracker
from dyadcast.config import RepairSettings, SmoothSettings, parse_config
from dyadcast.corpus import Person
from dyadcast.forecast.baselines import ZeroVelocity
from dyadcast.io.video import Video
from dyadcast.runtime.workers import WorkerPool
from dyadcast.skeleton import BODY_MIRROR, PARTS, Body
from dyadcast.stages.extract import extract_file
from dyadcast.track import UNFILTERED_COLUMNS

pytestmark = pytest.mark.slow

LIVE_COLUMNS = ["time", "valid", *(f"{part}_live" for part in PARTS), *UNFILTERED_COLUMNS.values()]
BODY_ONLY = {"face": "none", "hands": "none", "gaze": "none"}


def assert_same_live_columns(rows, expected):
    actual = rows[0].concatenate_rows(*rows[1:])
    for name in LIVE_COLUMNS:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)


def assert_cleaning_equals_batch(raw):
    """Return the track that the batch code cleans, with the steps for a video."""
    cleaner, expected = LiveCleaner(RepairSettings(), SmoothSettings()), deepcopy(raw)
    gap_filler = GapFiller(None, WorkerPool(lambda: GapWorker(KalmanTracker(), {}), 1))
    repair_track_inplace(expected, RepairSettings(), gap_filler)
    smooth_track_inplace(expected, SmoothSettings())
    rows = [cleaner.clean_row(raw.rows(slice(row, row + 1))) for row in range(len(raw))]
    assert_same_live_columns(rows, expected)
    return expected


@pytest.mark.parametrize("seed", range(4))
def test_cleaning_of_faulty_rows_equals_batch(seed):
    raw = create_faulty_track(seed, row_count=80)
    raw.time[:] = raw.frame / 8  # longer than the cleaner's history
    raw["body_live"][60:, :, 0] += 200  # a cut
    cleaned = assert_cleaning_equals_batch(raw)
    repaired = cleaned["left_hand_live_unfiltered"]
    assert not np.array_equal(repaired, raw["left_hand_live"], equal_nan=True)


def test_flips_depend_on_the_orientation_before_the_history():
    """After 10 s from the rear and 6 s from the front, a rear view is not a flip."""
    raw = make_still_track(70, rate=4)
    frontal = raw.body[0].copy()
    frontal[[Body.LEFT_SHOULDER, Body.RIGHT_SHOULDER], 0] = 750, 530
    set_part(raw, "body", slice(None), frontal[BODY_MIRROR])
    set_part(raw, "body", slice(40, 64), frontal)
    cleaned = assert_cleaning_equals_batch(raw)
    np.testing.assert_array_equal(cleaned["body_live_unfiltered"], raw["body_live"])


def test_cleaner_state_does_not_grow():
    raw, cleaner = make_still_track(60, rate=4), LiveCleaner(RepairSettings(), SmoothSettings())
    byte_counts = []
    for row in range(len(raw)):
        cleaner.clean_row(raw.rows(slice(row, row + 1)))
        byte_counts.append(len(pickle.dumps(cleaner)))
    assert byte_counts[10] < byte_counts[30] == byte_counts[-1]


def test_stream_of_a_real_clip_equals_batch_across_chunks(pianist_video, tmp_path):
    images = read_images(pianist_video, range(150, 330, 2))
    video_path = write_lossless_video(tmp_path / "a.mkv", images, rate=14)
    config = {"extract": {"chunk_seconds": 2.4, "lead_in_seconds": 0.5}}
    settings = parse_config({"recordings": "", **config})
    expected = extract_file(video_path, tmp_path / "a.parquet", Person(), settings, False, 1)
    assert min(expected.coverage()[part] for part in ("face", "body", "right_hand")) > 0.5

    model = dyadcast.load_model(ROOT / "tests/stored/models-2/linear_ar")
    stream, rows = LiveForecaster(model, config=config), []
    buffer = np.empty_like(images[0])
    for index, (image, time) in enumerate(zip(images, Video(video_path).times, strict=True)):
        buffer[:] = image  # as a camera reuses its buffer
        rows.append(stream.add_frame(buffer, time))
        future = stream.predict(metadata={})
        np.testing.assert_array_equal(future, model.predict(expected, index, metadata={}))
    assert_same_live_columns(rows, expected)
    np.testing.assert_array_equal(rows[-1].body, rows[-1]["body_live"])
    assert np.isfinite(future).any()
    assert len(stream.track) < len(images)


def test_stream_keeps_its_person_when_a_larger_one_enters(shared_data):
    """Without a guide, a new chunk would select the larger person."""
    first, second = (
        read_images(shared_data / f"video/latentsync_demo{number}.mp4", [0])[0][400:1700]
        for number in (1, 3)
    )
    stream = LiveForecaster(ZeroVelocity(), config={"extract": BODY_ONLY | {"chunk_seconds": 4}})
    canvas = np.full((540, 960, 3), 120, np.uint8)
    canvas[180:, 130:430] = cv2.resize(first, (300, 360), interpolation=cv2.INTER_AREA)
    for index in range(36):
        if index == 3:
            canvas[:, 480:930] = cv2.resize(second, (450, 540), interpolation=cv2.INTER_AREA)
        row = stream.add_frame(canvas, index / 5)
    assert row.body[0, Body.HEAD, 0] < 430


def test_stream_rejects_invalid_frames_and_continues():
    stream, image = LiveForecaster(ZeroVelocity()), np.zeros((90, 160, 3), np.uint8)
    with pytest.raises(DyadcastError, match="no frame yet"):
        stream.predict()
    stream.add_frame(image, 1)
    for arguments, message in [
        ((image[..., 0], 2), r"shape \(90, 160\)"),
        ((image / 255, 2), "type float64"),
        ((image[:80], 2), "size 160x80. Expected 160x90"),
        ((image, 1), "time=1. Expected more than 1.0"),
        ((image, np.nan), "time=nan"),
    ]:
        with pytest.raises(DyadcastError, match=message):
            stream.add_frame(*arguments)
    assert stream.add_frame(image, 2).frame.tolist() == [1]
    assert np.isnan(stream.predict()).all()  # no person is in view


def test_stream_rejects_a_config_without_the_parts_of_the_model():
    model = ZeroVelocity()
    model.parts = ["face"]
    with pytest.raises(DyadcastError, match="The model forecasts face, but"):
        LiveForecaster(model, config={"extract": BODY_ONLY})
