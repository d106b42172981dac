"""Encoding of MP4 files with H.264 and AAC, in which each frame keeps its timestamp."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter

from dyadcast.io.atomic import write_atomically

AUDIO_SAMPLE_RATE = 48_000
_TICKS_PER_SECOND = 90_000
_COLORSPACE_BT709 = 1
_DEFAULT_ENCODER_OPTIONS = {"preset": "superfast", "crf": "23"}


def write_video(
    path: Path,
    frames: Iterable[tuple[float, np.ndarray]],
    size: tuple[int, int],
    frame_rate: float,
    audio: Iterator[np.ndarray] | None = None,
    encoder_options: dict[str, str] | None = None,
) -> None:
    """Write an MP4 file atomically.

    Args:
        path: The file to write.
        frames: Pairs of a time in seconds and a uint8 RGB image of shape (height, width, 3).
        size: The video's width and height, to which the images are scaled.
        frame_rate: The nominal number of frames per second.
        audio: Blocks of float32 mono samples at `AUDIO_SAMPLE_RATE`, from time 0. They are
            consumed up to the end of the last frame.
        encoder_options: Options for libx264, in place of the defaults.
    """
    with (
        write_atomically(path) as temporary_path,
        av.open(temporary_path, "w", "mp4", options={"movflags": "+faststart"}) as container,
    ):
        video_stream = _add_video_stream(container, size, frame_rate)
        video_stream.codec_context.options = dict(encoder_options or _DEFAULT_ENCODER_OPTIONS)
        audio_encoder = _AudioEncoder(container, audio) if audio else None
        converter = VideoReformatter()
        pts = -1
        for time, rgb in frames:
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame = converter.reformat(frame, *size, "yuv420p", dst_colorspace="ITU709", threads=1)
            pts = max(round(time * _TICKS_PER_SECOND), pts + 1)
            frame.pts, frame.time_base = pts, video_stream.codec_context.time_base
            container.mux(video_stream.encode(frame))
            if audio_encoder:
                container.mux(audio_encoder.encode_until(time + 1 / frame_rate))
        container.mux(video_stream.encode())
        if audio_encoder:
            container.mux(audio_encoder.stream.encode())


def _add_video_stream(
    container: OutputContainer, size: tuple[int, int], frame_rate: float
) -> av.VideoStream:
    stream = container.add_stream("libx264", Fraction(frame_rate).limit_denominator(1001))
    codec = stream.codec_context
    codec.width, codec.height = size
    codec.pix_fmt, codec.colorspace = "yuv420p", _COLORSPACE_BT709
    codec.thread_count = 1
    stream.time_base = codec.time_base = Fraction(1, _TICKS_PER_SECOND)
    return stream


class _AudioEncoder:
    """Encodes blocks of mono samples on demand, so that they interleave with the video."""

    def __init__(self, container: OutputContainer, blocks: Iterator[np.ndarray]) -> None:
        self.stream = container.add_stream("aac", AUDIO_SAMPLE_RATE, layout="mono")
        self._blocks = filter(len, blocks)
        self._sample_count = 0

    def encode_until(self, seconds: float) -> list[av.Packet]:
        packets = []
        while self._sample_count < seconds * AUDIO_SAMPLE_RATE:
            samples = next(self._blocks, None)
            if samples is None:
                break
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "fltp", "mono")
            frame.sample_rate = AUDIO_SAMPLE_RATE
            frame.pts, frame.time_base = self._sample_count, Fraction(1, AUDIO_SAMPLE_RATE)
            packets += self.stream.encode(frame)
            self._sample_count += len(samples)
        return packets
