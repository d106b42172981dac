"""Decoding of video into upright RGB frames, indexed by timestamp."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, combinations, groupby, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.media import (
    CREATION_TOLERANCE_SECONDS,
    DECODER_OPTIONS,
    DEFAULT_FRAME_RATE,
    allows_discontinuities,
    get_video_stream,
    open_media,
    read_video_header,
)
from dyadcast.io.reading import check_timestamps, wrap_parse_errors
from dyadcast.io.time_range import find_rows_in_range
from dyadcast.io.video_index import MISSING, VideoIndex, get_frame_interval

_MAX_B_FRAMES = 16  # bounds the frames held in memory, since some streams have no P-frames
_MAX_ASPECT_RATIO_CHANGE = 0.05


@dataclass(eq=False)
class Frame:
    """One decoded frame, whose pixels are converted on first access."""

    number: int  # its index in the recording, in display order
    time: float  # seconds from the start of the recording
    convert: Callable[[], np.ndarray]  # computes `rgb`
    is_damaged: bool = False  # data was lost in it, or in a frame that it may be predicted from

    @cached_property
    def rgb(self) -> np.ndarray:
        """The uint8 image of shape (height, width, 3), upright and with square pixels."""
        return self.convert()


class Video:
    """One recording, which a camera may have split over several files, given in order.

    Attributes:
        path: The first file.
        size: The width and height of the upright frames.
        times: Per frame, strictly increasing seconds from the start of the recording.
        key_frames: The numbers of the key frames.
        file_start_times: Per file, the recording's time at the file's time 0.
    """

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        self._files = [_VideoFile(Path(path)) for path in paths]
        _check_order(self._files)
        self.path, self.size = self._files[0].path, self._files[0].size
        times = [self._files[0].times]
        self.file_start_times = [0.0]
        self._first_numbers = [0]
        for previous, file in pairwise(self._files):
            if file.size != self.size:
                raise DyadcastError(
                    f"{file.path}: has the frame size {file.size}, but {self.path} has {self.size}"
                )
            start = times[-1][-1] + previous.frame_interval + max(_get_gap(previous, file), 0)
            times.append(file.times - file.times[0] + start)
            self.file_start_times.append(start - file.times[0])
            self._first_numbers.append(self._first_numbers[-1] + len(previous.times))
        self.times = np.concatenate(times)
        check_timestamps(self.path, self.times)
        offsets = zip(self._first_numbers, self._files, strict=True)
        self.key_frames = np.concatenate([first + file.index.key_frames for first, file in offsets])

    def __len__(self) -> int:
        return len(self.times)

    def get_frame_range(self, start: float | None, end: float | None) -> range:
        """Return the numbers of the frames with `start` <= time < `end`. None is an open bound."""
        rows = find_rows_in_range(self.times, start, end)
        return range(rows.start, rows.stop)

    def decode_frames(self, numbers: Iterable[int]) -> Iterator[Frame]:
        """Yield the frames with the increasing `numbers`, except those that do not decode."""
        for file_index, file_numbers in groupby(numbers, self._find_file_index):
            offset = self._first_numbers[file_index]
            decoded = self._files[file_index].decode_frames(n - offset for n in file_numbers)
            for local_number, convert, is_damaged in decoded:
                number = offset + local_number
                yield Frame(number, float(self.times[number]), convert, is_damaged)

    def _find_file_index(self, number: int) -> int:
        return bisect_right(self._first_numbers, number) - 1


def _get_gap(first: _VideoFile, second: _VideoFile) -> float:
    """Return the seconds from the end of `first` to the start of `second`, by stored timestamps.

    It is 0 for consecutive chapters, negative if each file restarts its timestamps, and -inf for
    different formats.
    """
    if first.index.format_name != second.index.format_name:
        return -np.inf
    interval = first.frame_interval
    end = first.index.start_timestamp + np.ptp(first.times) + interval
    gap = float(second.index.start_timestamp - end)
    return 0 if abs(gap) < interval / 2 else gap


def _check_order(files: list[_VideoFile]) -> None:
    """Reject a file that was recorded before one that is listed earlier."""
    # A file that continues its predecessor is in order, even if a later one restarts the clock.
    continuations = [second for first, second in pairwise(files) if _get_gap(first, second) == 0]
    for first, second in combinations(files, 2):
        if first in continuations:
            continue
        if _get_gap(second, first) >= 0:
            evidence = (
                f"its timestamps start at {second.index.start_timestamp:.2f} s, and the other's "
                f"at {first.index.start_timestamp:.2f} s"
            )
        elif _ends_at_creation_of(second, first):
            evidence = "it ends at the other's creation_time"
        else:
            continue
        raise DyadcastError(
            f"{second.path}: is listed after {first.path}, but was recorded before it: "
            f"{evidence}. List the files in recording order."
        )


def _ends_at_creation_of(first: _VideoFile, second: _VideoFile) -> bool:
    """Return whether the creation times differ by the duration of `first`.

    Their order alone is insufficient, since transcoding overwrites them.
    """
    first_created, second_created = (
        read_video_header(file.path).creation_time for file in (first, second)
    )
    if not first_created or not second_created:
        return False
    elapsed = second_created - first_created
    tolerance = CREATION_TOLERANCE_SECONDS
    return elapsed > 2 * tolerance and abs(elapsed - np.ptp(first.times)) <= tolerance


class _DecodedFrame(NamedTuple):
    number: int
    frame: av.VideoFrame
    packet_index: int
    is_damaged: bool = False


class _VideoFile:
    """One file of a recording. Opening it indexes all packets, and so detects truncation."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_stream() as (container, stream):
            # Some formats state no size, and then it is 0 until a frame is decoded.
            self._check_size(stream.codec_context.width or 1, stream.codec_context.height or 1)
            self.index = VideoIndex(self.path, container, stream)
            self._has_b_frames = stream.codec_context.has_b_frames
        self._is_closed_gop: dict[int, bool] = {}
        self.times = self.index.times
        with self._open_stream() as (container, stream):
            self._read_geometry(container, stream)

    @cached_property
    def frame_interval(self) -> float:
        return get_frame_interval(self.times, default=1 / DEFAULT_FRAME_RATE)

    def decode_frames(
        self, numbers: Iterable[int]
    ) -> Iterator[tuple[int, Callable[[], np.ndarray], bool]]:
        """Yield (number, RGB conversion, is_damaged) for the increasing `numbers` that decode."""
        converter = VideoReformatter()
        key_frames = self.index.key_frames.tolist()
        frames: Iterator[_DecodedFrame] | None = None
        last_number = -1  # of the frames decoded so far

        def get_target() -> int:
            return number

        with self._open_stream() as (container, stream):
            for number in numbers:
                key_index = max(bisect_right(key_frames, number) - 1, 0)
                if frames is None or key_frames[key_index] > last_number + 1:
                    key_index = self._find_entry_point(key_index)
                # Seek only if that skips frames. The entry point may be an earlier key frame.
                if frames is None or key_frames[key_index] > last_number + 1:
                    frames = self._decode_from(container, stream, key_index, get_target)
                    frames = _propagate_damage(frames)
                while last_number < min(number, len(self.times)):
                    decoded = next(frames, None)
                    last_number = decoded.number if decoded else len(self.times)
                if last_number == number and decoded:
                    self._check_frame(decoded.frame, number)
                    convert = partial(self._convert_to_rgb, decoded.frame, converter)
                    yield number, convert, decoded.is_damaged

    def _check_frame(self, frame: av.VideoFrame, number: int) -> None:
        """Accept a change of resolution, as in a video call, but not of the aspect ratio."""
        self._check_size(frame.width, frame.height)
        aspect_ratio = frame.width / frame.height
        change = min(abs(aspect_ratio / initial - 1) for initial in self._aspect_ratios)
        if change > _MAX_ASPECT_RATIO_CHANGE:
            raise DyadcastError(
                f"{self.path}: its aspect ratio changes. The frame is {frame.width}x{frame.height} "
                f"at {self.times[number]:.2f} s. Split the file there."
            )

    def _convert_to_rgb(self, frame: av.VideoFrame, converter: VideoReformatter) -> np.ndarray:
        width, height = self.size[::-1] if self._quarter_turns % 2 else self.size
        with wrap_parse_errors(self.path, "its frames cannot be converted to RGB"):
            rgb = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
        if frame.interlaced_frame:
            # Interpolate the odd field from the even one, to avoid combing on moving hands.
            rgb = rgb.copy()
            rgb[1:-1:2] = rgb[:-2:2] // 2 + rgb[2::2] // 2
        if not self._quarter_turns and not self._is_reflected:
            return rgb
        if self._is_reflected:
            rgb = rgb[::-1]
        return np.ascontiguousarray(np.rot90(rgb, self._quarter_turns))

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_media(self.path) as container:
            stream = get_video_stream(self.path, container)
            decoder = stream.codec_context
            decoder.thread_count, decoder.options = 1, dict(DECODER_OPTIONS)
            try:
                yield container, stream
            except av.error.ArgumentError:  # FFmpeg reports both causes as EINVAL
                raise DyadcastError(
                    f"{self.path}: is damaged, or has a frame far over the limit of "
                    f"{limits.FRAME_PIXELS.maximum:,} pixels"
                ) from None

    def _check_size(self, width: int, height: int) -> None:
        limits.FRAME_PIXELS.check_value(f"{self.path} ({width}x{height})", width * height)

    def _read_geometry(self, container: InputContainer, stream: av.VideoStream) -> None:
        frame = next(container.decode(stream), None)
        if frame is None:
            raise DyadcastError(f"{self.path}: has no decodable frame")
        self._is_reflected, self._quarter_turns = _read_orientation(frame)
        width = round(frame.width * (stream.sample_aspect_ratio or 1))  # with square pixels
        self._check_size(frame.width, frame.height)
        self._check_size(width, frame.height)
        self._aspect_ratios = frame.width / frame.height, width / frame.height
        self.size = (frame.height, width) if self._quarter_turns % 2 else (width, frame.height)

    def _find_entry_point(self, key_index: int) -> int:
        """Return the last key index <= `key_index` from which frames are numbered correctly."""
        if not (self.index.lacks_display_order and self._has_b_frames):
            return key_index
        while key_index > 0:
            if key_index not in self._is_closed_gop:
                self._is_closed_gop[key_index] = self._starts_closed_gop(key_index)
            if self._is_closed_gop[key_index]:
                break
            key_index -= 1
        return key_index

    def _starts_closed_gop(self, key_index: int) -> bool:
        """Return whether the next packet decodes, and is displayed after the key frame."""
        with self._open_stream() as (container, stream):
            frames = []
            for packet in islice(self._demux_from(container, stream, key_index), 2):
                if not packet.size:
                    return True
                frames += stream.decode(packet)
            frames += stream.decode(None)
        return len(frames) == 2 and frames[0].key_frame

    def _decode_from(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        key_index: int,
        get_target: Callable[[], int],
    ) -> Iterator[_DecodedFrame]:
        """Decode from key frame `key_index`. Frames before the target may be omitted."""
        index, decoder = self.index, stream.codec_context
        number = int(index.key_frames[key_index]) - 1
        packet_index = int(index.key_packets[key_index]) - 1
        may_skip = decoder.name == "h264"
        for packet in self._demux_from(container, stream, key_index):
            if packet.size:
                packet_index = min(packet_index + 1, len(index.packets) - 1)
                packet.pts = packet_index  # the decoder copies it to the packet's frame
            is_before_target = 0 <= index.max_numbers[packet_index] < get_target()
            decoder.skip_frame = "NONREF" if may_skip and is_before_target else "DEFAULT"
            try:
                frames = stream.decode(packet)
            except av.error.InvalidDataError:
                if index.is_damaged[packet_index]:
                    continue
                raise
            for frame in frames:
                source_index = packet_index if frame.pts is None else frame.pts
                if index.max_numbers[source_index] < 0:
                    continue
                number = max(number + 1, int(index.min_numbers[source_index]))
                number = min(number, int(index.max_numbers[source_index]))
                is_damaged = bool(index.is_damaged[source_index])
                yield _DecodedFrame(number, frame, source_index, is_damaged)

    def _demux_from(
        self, container: InputContainer, stream: av.VideoStream, key_index: int
    ) -> Iterator[av.Packet]:
        """Yield the packets from key frame `key_index` on, retrying earlier if a seek passes it."""
        key_record = self.index.packets[self.index.key_packets[key_index]]
        fallback_record = self.index.packets[self.index.key_packets[max(key_index - 2, 0)]]
        for record in key_record, fallback_record:
            if self.index.has_repeated_timestamps and allows_discontinuities(container):
                container.seek(max(int(record["position"]), 0), unsupported_byte_offset=True)
            else:
                timestamps = {int(record["pts"]), int(record["dts"])} - {MISSING}
                container.seek(min(timestamps), stream=stream)
            packets = container.demux(stream)
            if key_packet := self._find_key_packet(packets, key_record):
                yield from chain([key_packet], packets)
                return
        # Both seeks failed, so read from the start of the file.
        with self._open_stream() as (reopened, reopened_stream):
            packets = reopened.demux(reopened_stream)
            if not (key_packet := self._find_key_packet(packets, key_record)):
                number = self.index.key_frames[key_index]
                raise DyadcastError(f"{self.path}: cannot seek to frame {number}")
            yield from chain([key_packet], packets)

    def _find_key_packet(self, packets: Iterator[av.Packet], record: np.void) -> av.Packet | None:
        """Consume `packets` up to the key frame of `record`. Return None once it is passed."""
        # Only the byte position identifies a key frame if timestamps repeat.
        use_position = self.index.has_repeated_timestamps and record["position"] != MISSING
        expected = record["position" if use_position else "pts"]
        for packet in packets:
            actual = packet.pos if use_position else packet.pts
            if packet.is_keyframe and actual is not None and actual >= expected:
                return packet if actual == expected else None
        return None


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int]:
    """Split the display matrix into a vertical flip and then anticlockwise quarter turns."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, 0
    # The matrix maps (x, y) to (a * x + c * y, b * x + d * y), with y pointing down.
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    determinant, angle = a * d - b * c, math.atan2(-b, a)
    return determinant < 0, round(angle / (math.pi / 2)) % 4


def _propagate_damage(frames: Iterator[_DecodedFrame]) -> Iterator[_DecodedFrame]:
    """Set `is_damaged` on frames with a decode error, and on those that may depend on them."""
    is_reference_damaged = False
    for group in _group_by_reference(frames):
        corrupt = [item.packet_index for item in group if _has_decode_error(item.frame)]
        for item in group:
            if item.frame.key_frame:
                is_reference_damaged = False
            is_affected = is_reference_damaged or any(i <= item.packet_index for i in corrupt)
            yield item._replace(is_damaged=True) if is_affected else item
        is_reference_damaged |= _has_decode_error(group[-1].frame)


def _group_by_reference(frames: Iterator[_DecodedFrame]) -> Iterator[list[_DecodedFrame]]:
    """Group B-frames with their forward reference, which is decoded first and returned last."""
    group: list[_DecodedFrame] = []
    for item in frames:
        group.append(item)
        if item.frame.pict_type != PictureType.B or len(group) > _MAX_B_FRAMES:
            yield group
            group = []
    if group:
        yield group


def _has_decode_error(frame: av.VideoFrame) -> bool:
    return frame.is_corrupt or bool(frame.decode_error_flags)
