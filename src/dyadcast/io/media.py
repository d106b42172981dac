"""Opening of video and audio files with FFmpeg, and reading of their headers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.reading import check_file

DEFAULT_FRAME_RATE = 25  # fps, where no stream states one
CREATION_TOLERANCE_SECONDS = 1.5  # creation_time has a resolution of 1 s
# Decoders reject frames over 16K before allocating them. Smaller frames that exceed the limit are
# decoded, so that the error can state their size.
DECODER_OPTIONS = {"max_pixels": str(4 * limits.FRAME_PIXELS.maximum)}


@dataclass(frozen=True)
class VideoHeader:
    """The properties that a video file declares. Times are in seconds."""

    path: Path
    codec: str
    size: tuple[int, int]  # width and height as stored, before any rotation
    frame_rate: float
    duration: float  # 0 if unknown
    start_timestamp: float
    creation_time: float | None  # POSIX time, by the camera's clock
    has_audio: bool


def read_video_header(path: Path) -> VideoHeader:
    """Read a video's header without indexing its packets."""
    with open_media(path) as container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise DyadcastError(f"{path}: has no decodable video stream")
        stream = container.streams.video[0]
        return VideoHeader(
            path=path,
            codec=stream.codec_context.name,
            size=(stream.codec_context.width, stream.codec_context.height),
            frame_rate=float(stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE),
            duration=_get_duration(container),
            start_timestamp=(container.start_time or 0) / av.time_base,
            creation_time=_get_creation_time(container),
            has_audio=bool(container.streams.audio),
        )


@contextmanager
def open_media(
    path: Path, error_prefix: str = "cannot be read as video"
) -> Iterator[InputContainer]:
    """Open a local media file, and convert FFmpeg's errors in the block to `DyadcastError`."""
    check_file(path)
    # Without the whitelist, a playlist that is named like a video could access the network.
    options = {"protocol_whitelist": "file", **DECODER_OPTIONS}
    try:
        with av.open(path, options=options) as container:
            # Some formats count the duration from timestamp 0 instead of from the first packet.
            duration = _get_duration(container) - get_start_seconds(container)
            limits.TIME_SECONDS.check_value(path, max(duration, 0))
            yield container
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DyadcastError(f"{path}: {error_prefix}: {cause}") from None


def get_video_stream(path: Path, container: InputContainer) -> av.VideoStream:
    """Return the container's main video stream. `path` names the file in errors."""
    if not container.streams.video:
        raise DyadcastError(f"{path}: has no video stream")
    stream = container.streams.best("video") or container.streams.video[0]
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise DyadcastError(f"{path}: there is no decoder for its video stream")
    return stream


def get_start_seconds(container: InputContainer) -> float:
    """Return the first timestamp of any stream, or 0 if that is negative or unknown."""
    return max(container.start_time or 0, 0) / av.time_base


def allows_discontinuities(container: InputContainer) -> bool:
    """Return whether the format, such as MPEG-TS, may restart its timestamps within a file."""
    return bool(container.format.flags & Flags.ts_discont.value)


def _get_duration(container: InputContainer) -> float:
    """Return the duration in seconds that the container reports, or 0 if it is unknown."""
    seconds = (container.duration or 0) / av.time_base
    # After a timestamp reset, FFmpeg's estimate can include an overflow of 26.5 hours.
    if allows_discontinuities(container) and seconds > limits.TIME_SECONDS.maximum:
        return 0
    return seconds


def _get_creation_time(container: InputContainer) -> float | None:
    try:
        return datetime.fromisoformat(container.metadata["creation_time"]).timestamp()
    except KeyError, ValueError, OSError, OverflowError:
        return None
