from fractions import Fraction

import av
import numpy as np
import pytest
from support import read_images, write_video

from dyadcast import DyadcastError
from dyadcast.io.video import Video


def create_numbered_frames(count, width=96, height=64):
    """Return RGB frames that encode their number in eight bars."""
    bits = np.arange(count)[:, None] >> np.arange(8) & 1
    rows = (255 * bits).astype(np.uint8)[:, np.arange(width) * 8 // width]
    return list(np.broadcast_to(rows[:, None, :, None], (count, height, width, 3)))


def read_frame_number(rgb):
    bars = rgb[len(rgb) // 2, ((np.arange(8) + 0.5) * rgb.shape[1] / 8).astype(int), 0]
    return int((bars > 127) @ 2 ** np.arange(8))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"g": "20", "bf": "3"}),
        ("a.mp4", {"codec": "libx265", "x265-params": "keyint=20:log-level=none"}),
        ("a.mov", {"g": "20"}),
        ("a.mkv", {"g": "20"}),
        ("a.avi", {"g": "20", "bf": "2"}),
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
        ("a.webm", {"codec": "libvpx-vp9", "g": "20"}),
        ("a.mts", {"g": "20"}),
        ("ten bit é 名 100%d {x}.mp4", {"pixel_format": "yuv420p10le"}),
        ("grey.mkv", {"codec": "ffv1", "pixel_format": "gray"}),
    ],
)
def test_decodes_frames_sequentially_and_by_seeking(tmp_path, name, options):
    video = Video(write_video(tmp_path / name, create_numbered_frames(100), **options))
    assert video.times == pytest.approx(np.arange(100) / 25, abs=1e-3)
    for numbers in (range(100), [0, 3, 38, 39, 41, 77, 99], [59, 60], [99]):
        assert [read_frame_number(frame.rgb) for frame in video.decode_frames(numbers)] == list(
            numbers
        )


def test_frame_numbers_past_the_end_yield_nothing(tmp_path):
    video = Video(write_video(tmp_path / "a.mkv", create_numbered_frames(5)))
    assert [frame.number for frame in video.decode_frames(range(3, 9))] == [3, 4]


def test_variable_frame_rate_keeps_its_timestamps(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.2], 49)])
    video = Video(write_video(tmp_path / "a.mp4", create_numbered_frames(50), times=times))
    assert video.times == pytest.approx(times, abs=1e-3)
    assert video.get_frame_range(times[10], times[20]) == range(10, 20)


def test_ntsc_frame_rate_is_not_rounded(tmp_path):
    video = Video(
        write_video(tmp_path / "a.mp4", create_numbered_frames(101), Fraction(30000, 1001))
    )
    assert video.times[100] == pytest.approx(100.1 / 30, abs=1e-9)


@pytest.mark.parametrize("name", ["a.mts", "a.mkv"])
def test_times_are_relative_to_the_first_timestamp(tmp_path, name):
    video = Video(
        write_video(tmp_path / name, create_numbered_frames(30), times=600 + np.arange(30) / 25)
    )
    assert video.times == pytest.approx(np.arange(30) / 25, abs=1e-3)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_display_rotation_is_applied(tmp_path, degrees):
    upright = np.zeros((64, 96, 3), np.uint8)
    upright[:16, :16] = 255
    # A display rotation turns the stored frame anticlockwise.
    stored = [np.rot90(upright, -degrees // 90)] * 2
    path = write_video(
        tmp_path / "a.mp4", stored, prepare=lambda s: s.set_display_rotation(degrees)
    )
    assert Video(path).size == (96, 64)
    np.testing.assert_allclose(read_images(path, [0])[0], upright, atol=30)


def test_wide_pixels_are_scaled_to_square(tmp_path):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(tmp_path / "a.mp4", create_numbered_frames(6), prepare=set_wide_pixels)
    (image,) = read_images(path, [5])
    assert (Video(path).size, image.shape, read_frame_number(image)) == ((128, 64), (64, 128, 3), 5)


def test_odd_sizes_are_kept(tmp_path):
    path = write_video(tmp_path / "a.mkv", create_numbered_frames(6, 97, 63), codec="ffv1")
    assert [(rgb.shape, read_frame_number(rgb)) for rgb in read_images(path, [5])] == [
        ((63, 97, 3), 5)
    ]


@pytest.mark.slow
def test_sample_clips_have_one_time_per_frame(pianist_video, close_up_video):
    video = Video(pianist_video)  # its timestamps come out of order
    assert video.times == pytest.approx(np.arange(2925) / 30, abs=0.04)
    sequential = read_images(pianist_video, range(261))[-1]
    np.testing.assert_array_equal(read_images(pianist_video, [260])[0], sequential)
    video = Video(close_up_video)
    assert len(video) == 472
    assert [frame.number for frame in video.decode_frames(range(472))] == list(range(472))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_rejects_truncated_file(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 255, (100, 64, 96, 3), np.uint8)
    path = write_video(tmp_path / name, noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DyadcastError, match=rf"{name}: (is truncated|cannot be read as video)"):
        Video(path)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "is empty"), (b"text", "cannot be read")]
)
def test_rejects_missing_empty_and_text_files(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(DyadcastError, match=rf"a\.mp4: .*{cause}"):
        Video(tmp_path / "a.mp4")


def test_split_recording_has_one_time_base(tmp_path):
    images = create_numbered_frames(70)
    first, second = (
        write_video(tmp_path / "1.mts", images[:40]),
        write_video(tmp_path / "2.mp4", images[40:]),
    )
    video = Video(first, second)
    assert video.times == pytest.approx(np.arange(70) / 25, abs=1e-3)
    decoded = [
        (frame.number, read_frame_number(frame.rgb))
        for frame in video.decode_frames([3, 39, 40, 69])
    ]
    assert decoded == [(3, 3), (39, 39), (40, 40), (69, 69)]
    with pytest.raises(DyadcastError, match=r"3\.mp4: has the frame size \(64, 64\), but"):
        Video(first, write_video(tmp_path / "3.mp4", create_numbered_frames(2, 64, 64)))


def test_interlaced_frame_shows_one_field(tmp_path):
    combed = np.zeros((1080, 1920, 3), np.uint8)
    combed[0::2, 400:600] = combed[1::2, 800:1000] = 255  # a bar has moved between the fields
    path = write_video(tmp_path / "a.mts", [combed] * 3, flags="+ildct+ilme", preset="ultrafast")
    (image,) = read_images(path, [2])
    assert image[10:-10, 450:550].min() > 200
    assert image[10:-10, 850:950].max() < 50


@pytest.mark.slow
def test_decodes_4k(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", create_numbered_frames(3, 3840, 2160), preset="ultrafast"
    )
    assert [(rgb.shape, read_frame_number(rgb)) for rgb in read_images(path, [2])] == [
        ((2160, 3840, 3), 2)
    ]


def test_times_start_with_audio_that_precedes_the_video(tmp_path):
    """A flash and a beep that are simultaneous, where the video starts half a second late."""
    with av.open(tmp_path / "a.mkv", "w") as container:
        video_stream = container.add_stream("ffv1", 25)
        audio_stream = container.add_stream("pcm_s16le", 8000)
        video_stream.codec_context.width = video_stream.codec_context.height = 16
        samples = np.zeros((1, 24000), np.int16)
        samples[0, 12160:] = 9000
        beep = av.AudioFrame.from_ndarray(samples, "s16", "mono")
        beep.sample_rate, beep.pts, beep.time_base = 8000, 80000, Fraction(1, 8000)
        container.mux(audio_stream.encode(beep))
        for index in range(13, 70):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 255 * (index == 38), np.uint8))
            frame.pts, frame.time_base = 250 + index, Fraction(1, 25)
            container.mux(video_stream.encode(frame))
    video = Video(tmp_path / "a.mkv")
    (flash,) = [
        frame.time for frame in video.decode_frames(range(len(video))) if frame.rgb.max() > 200
    ]
    assert flash == pytest.approx(12160 / 8000)


def test_rejects_truncated_file_with_a_timecode_track(tmp_path):
    with av.open(tmp_path / "a.mov", "w", options={"movflags": "faststart"}) as container:
        container.metadata["timecode"] = "01:00:00:00"
        stream = container.add_stream("libx264", 25)
        stream.codec_context.width = stream.codec_context.height = 64
        for noise in np.random.default_rng(0).integers(0, 255, (100, 64, 64, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise)))
        container.mux(stream.encode())
    assert len(Video(tmp_path / "a.mov")) == 100
    content = (tmp_path / "a.mov").read_bytes()
    (tmp_path / "a.mov").write_bytes(content[: len(content) // 2])
    with pytest.raises(DyadcastError, match="is truncated"):
        Video(tmp_path / "a.mov")


@pytest.mark.parametrize(("width", "is_accepted"), [(320, True), (180, False)])
def test_resolution_may_change_but_not_the_display_aspect_ratio(tmp_path, width, is_accepted):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    narrow = np.full((150, 180, 240, 3), 90, np.uint8)
    other = np.full((150, 180, width, 3), 90, np.uint8)
    first = write_video(
        tmp_path / "1.ts", narrow, times=np.arange(150) / 25, prepare=set_wide_pixels, bf="0"
    )
    second = write_video(tmp_path / "2.ts", other, times=np.arange(150, 300) / 25, bf="0")
    (path := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames = Video(path).decode_frames(range(145, 155))
    if is_accepted:
        assert [frame.rgb.shape for frame in frames] == [(180, 320, 3)] * 10
    else:
        with pytest.raises(DyadcastError, match=r"aspect ratio changes.* 180x180"):
            list(frames)
