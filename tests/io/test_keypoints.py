import json
import shutil
import wave
from fractions import Fraction

import numpy as np
import pytest
from keypoint_files import create_keypoints, write_mediapipe, write_openpose
from support import assert_same_tracks, make_swaying_track, read_csv, write_video

from dyadcast import DyadcastError, load
from dyadcast.config import KeypointSettings, RepairSettings, SmoothSettings
from dyadcast.corpus import Person, Region, Source
from dyadcast.geometry.boxes import compute_distance
from dyadcast.io import parquet
from dyadcast.io.keypoints.formats import check_keypoints, read_keypoints
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.skeleton import BODY_WRIST, HANDS, Body
from dyadcast.stages import finish
from dyadcast.stages.finish import FinishOptions
from dyadcast.track import is_present

HD = (1920, 1080)


def read_source(path, fps=None, size=HD, region=None):
    source = Source((path,), fps, size).with_sibling_files()
    check_keypoints(source, region)
    return read_keypoints(source, region, KeypointSettings())


def create_numbered_points(frame_count=4):
    """Each point's x is 100 more than its index."""
    points = np.ones((frame_count, 133, 3), np.float32)
    points[..., 0], points[..., 1] = np.arange(100, 233), 500
    return points


def test_coco_points_map_to_track_landmarks(tmp_path):
    points = create_numbered_points()
    points[1, 91:112], points[2, 23:91, 2], points[3, 9] = 0, 0.05, 0
    np.savez(tmp_path / "a.npz", keypoints=points, fps=30)
    track = read_source(tmp_path / "a.npz")
    assert track.time == pytest.approx(np.arange(4) / 30)
    assert track.depth_unit == "none"
    assert track.face[0, [0, 67], 0].tolist() == [123, 190]
    assert (track.left_hand[0, 0, 0], track.right_hand[0, 20, 0]) == (191, 232)
    assert track.body[0, 16:22, 0].tolist() == [105, 106, 107, 108, 109, 110]
    assert track.body[0, Body.CHEST, 0] == 105.5
    assert np.isnan([track.left_hand[1, 0, 0], track.face[2, 0, 0], track.body[3, 20, 0]]).all()
    assert np.isnan(track.face[..., 2]).all()
    assert np.isnan(track.gaze).all()


def test_reads_seamless_interaction_keys(tmp_path):
    arrays = {"keypoints": create_numbered_points(), "is_valid_box": np.array([1, 0, 1, 1], bool)}
    np.savez(tmp_path / "a.npz", **{f"boxes_and_keypoints:{k}": v for k, v in arrays.items()})
    track = read_source(tmp_path / "a.npz")
    assert is_present(track.body).tolist() == [True, False, True, True]
    assert track.time[3] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("arrays", "fps", "message"),
    [
        ({"keypoints": np.ones((4, 17, 3)), "fps": 30}, "", r"has the shape \(4, 17, 3\)"),
        ({"keypoints": create_numbered_points()}, "", "has no frame rate"),
        ({"keypoints": create_numbered_points(), "fps": 0}, "", "frame rate is 0 fps"),
        (
            {"keypoints": create_numbered_points(), "fps": 30},
            "25",
            "its fps is 30, but the sheet's is 25",
        ),
        (
            {"keypoints": create_numbered_points(), "fps": np.array(print, object)},
            "",
            "not a readable .npz",
        ),
        ({"points": create_numbered_points()}, "", "has no array named keypoints"),
    ],
)
def test_sheet_validation_rejects_invalid_npz(tmp_path, arrays, fps, message):
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "s.csv").write_text(f"session,task,participant,source,fps\n1,t,p,a.npz,{fps}")
    with pytest.raises(DyadcastError, match=rf"s\.csv: row 2: source: .*a\.npz: .*{message}"):
        read_sheet(tmp_path / "s.csv")


@pytest.mark.parametrize("fps", ["29.97", '"29,970"', "30000/1001", "29.97 fps"])
def test_sheet_sets_frame_rate_and_size(tmp_path, fps):
    np.savez(tmp_path / "a.npz", keypoints=create_numbered_points())
    text = f"session,task,participant,source,fps,size\n1,t,p,a.npz,{fps},1920 X 1080"
    (tmp_path / "s.csv").write_text(text)
    (entry,) = read_sheet(tmp_path / "s.csv")
    assert entry.source.fps == pytest.approx(29.97, abs=1e-4)
    assert entry.source.size == HD


def test_mediapipe_csv_equals_the_same_trial_as_coco(shared_data):
    track = read_source(next((shared_data / "formats/mediapipe_csv").glob("*_hands.csv")))
    other = read_source(shared_data / "balance/108_208/trial21_108.npz")
    assert track.time == pytest.approx(other.time, abs=1e-5)
    np.testing.assert_allclose(track.body[:, 16:22, :2], other.body[:, 16:22, :2], atol=0.04)
    for hand in HANDS:
        assert 0 < is_present(track[hand]).mean() < 1
        np.testing.assert_allclose(track[hand][..., :2], other[hand][..., :2], atol=0.04)


def test_reads_mediapipe_csv_with_decimal_commas_and_a_face(shared_data, tmp_path):
    for path in (shared_data / "formats/mediapipe_csv").iterdir():
        text = path.read_text().replace(",", ";").replace(".", ",")
        (tmp_path / f"a_{path.name.rpartition('_')[2]}").write_text("\ufeff" + text)
    assert_same_tracks(read_source(tmp_path / "a_body.csv"), read_source(path))
    header = ",".join(f"{axis}_{point}" for point in range(478) for axis in "XYZ")
    row = ",".join(f"{point / 1920},0.5,0" for point in range(478))
    time = read_csv(path)[1]["time"]
    (tmp_path / "a_face.csv").write_text(f"time,{header}\n0\n{time},{row}")
    face = read_source(tmp_path / "a_body.csv").face
    assert np.flatnonzero(is_present(face)).tolist() == [1]
    assert face[1, [36, 45, 8], 0] == pytest.approx([33, 263, 152])
    with pytest.raises(DyadcastError, match="needs a size"):
        read_source(tmp_path / "a_body.csv", size=None)


def test_openpose_identity_is_independent_of_list_order(shared_data):
    left, right = (
        read_source(shared_data / "formats/openpose", 30, region=Region.from_text(side))
        for side in ("left", "right")
    )
    assert len(left) == len(right) == 200
    assert left.body[:, Body.NECK, 0].max() < 700
    assert right.body[:, Body.NECK, 0].min() > 1200
    assert (left.body[:, Body.LEFT_SHOULDER, 0] > left.body[:, Body.RIGHT_SHOULDER, 0]).all()
    np.testing.assert_array_equal(left["other_wrists"], right.body[:, 20:22, :2])
    for hand in HANDS:
        wrist_distances = compute_distance(right[hand][:, 0], right.body[:, BODY_WRIST[hand]])
        assert np.nanmedian(wrist_distances) < 40
    assert not is_present(left.left_hand)[0]  # estimated, with scores near zero


@pytest.mark.parametrize("region", [None, Region.from_text("left")])
@pytest.mark.slow
def test_missing_file_or_person_is_nan_and_not_the_partner(shared_data, tmp_path, region):
    directory = shutil.copytree(shared_data / "formats/openpose", tmp_path / "json")
    files = sorted(directory.iterdir())
    complete = read_source(directory, 30, region=region)
    is_on_left = complete.body[0, Body.NECK, 0] < 960
    files[5].unlink()
    for path in files[20:60]:
        people = json.loads(path.read_text())["people"]
        partner = [p for p in people if (p["pose_keypoints_2d"][3] < 960) != is_on_left]
        path.write_text(json.dumps({"people": partner}))
    track = read_source(directory, 30, region=region)
    assert np.flatnonzero(~is_present(track.body)).tolist() == [5, *range(20, 60)]
    np.testing.assert_array_equal(track.body[60:], complete.body[60:])
    files[7].write_text("{")
    with pytest.raises(DyadcastError, match=r"000007_keypoints\.json: is not a readable"):
        read_source(directory, 30)


def import_keypoints(source, person, output_path):
    settings = FinishOptions(), KeypointSettings(), RepairSettings(), SmoothSettings()
    finish.import_keypoints(source, person, output_path, *settings)
    return load(output_path)


def test_reimported_track_is_cleaned_once_and_trimmed(tmp_path):
    raw_path, cleaned_path, output_path = (tmp_path / f"{name}.parquet" for name in "abc")
    raw = make_swaying_track(4)
    parquet.save_track(raw, raw_path)
    cleaned = import_keypoints(Source((raw_path,)), Person(), cleaned_path)
    assert compute_distance(cleaned.body, raw.body).mean() > 1
    assert "gaps" not in cleaned.cleaning
    assert_same_tracks(import_keypoints(Source((cleaned_path,)), Person(), output_path), cleaned)

    smoothed = import_keypoints(Source((cleaned_path,)), Person(None, 1, 2), output_path)
    trimmed = load(output_path, unsmoothed=True)
    expected = load(cleaned_path, unsmoothed=True).rows(slice(25, 50))
    for part in ("body", "left_hand", "right_hand"):  # the filter restarts at the new first row
        np.testing.assert_array_equal(trimmed[f"{part}_live"], smoothed[part])
        del trimmed.columns[f"{part}_live"], expected.columns[f"{part}_live"]
    assert_same_tracks(trimmed, expected)


def create_points(frame_count=6, x=500):
    return create_keypoints(np.random.default_rng(0), frame_count, x)


def assert_positions_close(track, expected):
    for column in ("body", "face", *HANDS, "other_wrists"):
        np.testing.assert_allclose(track[column], expected[column], atol=0.01, err_msg=column)


@pytest.mark.parametrize("format_name", ["openpose", "coco"])
@pytest.mark.parametrize("origin", [0, -1])
@pytest.mark.parametrize("x", [500, 1500])
def test_normalized_coordinates_give_the_track_of_pixels(tmp_path, format_name, origin, x):
    pixels = create_points(x=x)
    pixels[2, 91:112] = 0
    pixels[:, 15, 1] = 3000  # an ankle far below the frame
    normalized = pixels.copy()
    normalized[..., :2] = origin + (1 - origin) * pixels[..., :2] / HD
    tracks = []
    for name, points in {"pixels": pixels, "normalized": normalized}.items():
        if format_name == "openpose":
            path = write_openpose(tmp_path / name, points[:, None])
        else:
            np.savez(path := tmp_path / f"{name}.npz", keypoints=points)
        tracks.append(read_source(path, 30))
    assert_positions_close(*tracks)
    with pytest.raises(DyadcastError, match="normalized coordinates, so it needs a size"):
        read_source(path, 30, size=None)


def test_signed_openpose_coordinates_are_recognized_when_all_are_positive(tmp_path):
    pixels = create_points(x=1500)
    pixels[..., 1] = 600 + pixels[..., 1] / 2
    pixels[:, 15] = 0
    signed = pixels.copy()
    signed[..., :2] = 2 * pixels[..., :2] / HD - 1
    expected = read_source(write_openpose(tmp_path / "pixels", pixels[:, None]), 30)
    assert_positions_close(
        read_source(write_openpose(tmp_path / "signed", signed[:, None]), 30), expected
    )


def test_rejects_ambiguous_coordinate_range(tmp_path):
    points = create_points(8) / (*HD, 1)
    points[:2, :, 0] -= 0.5
    np.savez(tmp_path / "a.npz", keypoints=points)
    with pytest.raises(DyadcastError, match=r"a\.npz: 25% .*\[-1, 1\], or \[0, 1\]"):
        read_source(tmp_path / "a.npz", 30)


@pytest.mark.parametrize(("time_step", "fps"), [(40, None), (0.04, None), (0.04, 25), (1, 25)])
def test_reads_mediapipe_time_in_milliseconds_seconds_or_frames(tmp_path, time_step, fps):
    path = write_mediapipe(tmp_path, create_points(), 1000 / time_step, HD)
    assert read_source(path, fps).time == pytest.approx(np.arange(6) / 25)


@pytest.mark.parametrize(
    ("time_step", "message"),
    [(1, "frame numbers or seconds"), (40_000, "0.025 fps in milliseconds and .* in seconds")],
)
def test_rejects_ambiguous_mediapipe_time_unit(tmp_path, time_step, message):
    path = write_mediapipe(tmp_path, create_points(), 1000 / time_step, HD)
    with pytest.raises(DyadcastError, match=rf"a_body\.csv: the column time .*{message}"):
        read_source(path)


def test_reads_mediapipe_csv_in_pixels(shared_data, tmp_path):
    scales = {"X": 1920, "Y": 1080}
    for path in (shared_data / "formats/mediapipe_csv").iterdir():
        header, *rows = (line.split(",") for line in path.read_text().split())
        lines = [",".join(header)]
        for row in rows:
            cells = zip(header, row, strict=False)
            lines.append(",".join(c and str(float(c) * scales.get(n[0], 1)) for n, c in cells))
        (tmp_path / f"a_{path.name.rpartition('_')[2]}").write_text("\n".join(lines))
    assert_positions_close(read_source(tmp_path / "a_body.csv"), read_source(path))


def test_an_empty_mediapipe_point_leaves_the_other_joints(tmp_path):
    points = create_points()
    points[2, 9] = 0
    body = read_source(write_mediapipe(tmp_path, points, 25, HD)).body
    assert np.argwhere(np.isnan(body[..., 0])).tolist() == [[2, Body.LEFT_WRIST]]


def write_single_hands(directory, missing_hands, is_shifted):
    """Each row omits one hand. With `is_shifted`, the other one is always in the first columns."""
    points = create_points(len(missing_hands))
    points[:, 91], points[:, 112] = points[:, 9], points[:, 10]
    for row, hand in enumerate(missing_hands):
        points[row, slice(91, 112) if hand == "left" else slice(112, 133)] = 0
    path = write_mediapipe(directory, points, 25, HD)
    expected = read_source(path)
    hands_path = directory / "a_hands.csv"
    lines = [line.rstrip(",") for line in hands_path.read_text().splitlines()]
    if is_shifted:
        lines = [line.replace("," * 64, ",") for line in lines]
    hands_path.write_text("\n".join(lines))
    return path, expected


@pytest.mark.parametrize("is_shifted", [False, True])
def test_a_single_mediapipe_hand_goes_to_the_nearer_wrist(tmp_path, is_shifted):
    path, expected = write_single_hands(tmp_path, ["right", "left", "left", "right"], is_shifted)
    assert is_present(expected.right_hand).tolist() == [False, True, True, False]
    assert_same_tracks(read_source(path), expected)


def test_a_file_with_a_single_right_hand_keeps_its_columns(tmp_path):
    path, _ = write_single_hands(tmp_path, ["right", "left", "right"], is_shifted=False)
    text = path.read_text().splitlines()
    for row in 1, 3:  # exchanges the body's wrists, so that the right one is nearer
        cells = text[row].split(",")
        cells[46:49], cells[49:52] = cells[49:52], cells[46:49]
        text[row] = ",".join(cells)
    path.write_text("\n".join(text))
    track = read_source(path)
    assert is_present(track.left_hand).tolist() == [True, False, True]
    assert is_present(track["left_hand_live"]).tolist() == [False, False, True]


def test_rejects_single_mediapipe_hand_without_a_body(tmp_path):
    path, _ = write_single_hands(tmp_path, ["left", "right"], is_shifted=True)
    path.unlink()
    with pytest.raises(DyadcastError, match=r"a_hands\.csv: at 0\.000 s.* left or the right one"):
        read_source(tmp_path / "a_hands.csv")


@pytest.mark.parametrize(
    ("yaw", "hidden_points"), [(40, [3]), (-40, [4]), (88, [1, 3]), (-88, [2, 4, 6])]
)
def test_the_head_is_located_from_one_ear(tmp_path, yaw, hidden_points):
    points = create_points(2)
    cosine, sine = np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
    # The eyes, ears and shoulders, as offsets to the left and to the front
    lateral, frontal = np.array([(21, -21, 50, -50, 120, -120), (55, 55, 0, 0, 0, 0)])
    points[:, 1:7, 0] = 500 + lateral * cosine + frontal * sine
    points[:, 1:7, 1] = 290, 290, 300, 300, 400, 400
    points[1, hidden_points] = 0
    np.savez(tmp_path / "a.npz", keypoints=points)
    heads = read_source(tmp_path / "a.npz", 30).body[:, Body.HEAD]
    np.testing.assert_allclose(heads[:, :2], [(500, 325)] * 2, atol=3)


def write_seamless(path, frame_count):
    np.savez(path, **{"boxes_and_keypoints:keypoints": create_numbered_points(frame_count)})
    return path


@pytest.mark.parametrize("rate", [Fraction(30), Fraction(30000, 1001)])
def test_seamless_interaction_takes_the_rate_and_size_of_its_video(tmp_path, rate):
    write_video(tmp_path / "a.mp4", np.zeros((4, 96, 54, 3), np.uint8), rate)
    track = read_source(write_seamless(tmp_path / "a.npz", 4), size=None)
    assert track.time[3] == pytest.approx(float(3 / rate))
    assert track.size == (54, 96)


@pytest.mark.parametrize("rate", [30, 30000 / 1001])
def test_seamless_interaction_takes_the_rate_that_fits_its_audio(tmp_path, rate):
    with wave.open(str(tmp_path / "a.wav"), "wb") as audio:
        audio.setparams((1, 1, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(round(8000 * 1500 / rate)))
    assert read_source(write_seamless(tmp_path / "a.npz", 1500)).time[-1] == pytest.approx(
        1499 / rate
    )


def test_seamless_interaction_without_media_needs_fps_in_the_sheet(tmp_path):
    path = write_seamless(tmp_path / "a.npz", 1500)
    with pytest.raises(DyadcastError, match=r"50\.00 s at 30 fps or 50\.05 s at 29\.97 fps"):
        read_source(path)
    assert read_source(path, 29.97).time[-1] == pytest.approx(1499 / 29.97)


def test_openpose_opens_only_the_files_in_the_time_range(tmp_path):
    points = create_points(30)
    directory = write_openpose(tmp_path / "a", points[:, None], first_frame=10)
    paths = sorted(directory.iterdir())
    for path in paths[:10] + paths[20:]:
        path.write_text("{")
    source, output_path = Source((directory,), 10, HD), tmp_path / "a.parquet"
    track = import_keypoints(source, Person(None, 2, 3), output_path)
    assert track.frame.tolist() == list(range(20, 30))
    np.testing.assert_array_equal(track["face_live"][..., :2], points[10:20, 23:91, :2])
    with pytest.raises(DyadcastError, match=r"no frame between .* ends at 3\.9 s"):
        import_keypoints(source, Person(None, 5, 6), output_path)
