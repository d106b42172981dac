"""The frame numbers, timestamps and packet losses of a video stream, read without decoding."""

from array import array
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.media import DEFAULT_FRAME_RATE, allows_discontinuities, get_start_seconds
from dyadcast.io.reading import check_timestamps

MISSING = -(2**63)  # the sentinel for a packet without a PTS, DTS or byte position
_PACKET_FIELDS = ("pts", "dts", "position", "is_key", "is_corrupt", "is_discarded")
_TS_PACKET_SIZES = (188, 192, 204)
_MAX_JITTER_SECONDS = 0.1
_MAX_SHORTFALL_SECONDS = 0.5  # of the packets' duration, compared with the declared one
# FFmpeg reads a large backward step of MPEG's 33-bit clock as an overflow, and adds 2**33.
_MAX_MPEG_STEP = 2**32


class TimestampRun(NamedTuple):
    """A run of packets between two timestamp resets."""

    byte_position: int
    shift_seconds: float  # added to its timestamps, so that it follows the previous run


class VideoIndex:
    """Maps the packets of a stream, in decoding order, to frames in display order.

    Attributes:
        packets: A record per packet from the first key frame on, with `_PACKET_FIELDS`.
        min_numbers, max_numbers: Per packet, the bounds of its frame number, or -1 if it is not
            displayed. They differ where only the decoder's output order identifies the frame.
        key_packets, key_frames: The packet index and the frame number of each key frame.
        is_damaged: Per packet, whether data was lost in it or in one that it may refer to.
        lacks_display_order: Whether the timestamps are in decoding order.
        has_repeated_timestamps: Whether a timestamp alone may not identify a packet.
        timestamp_runs: The runs of packets between timestamp resets.
        times: Per frame, strictly increasing seconds from the start of the file.
        start_timestamp: The first frame's timestamp as stored, in seconds.
    """

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self._path, self._container, self._stream = path, container, stream
        self.format_name = container.format.name
        limits.FRAME_COUNT.check_value(path, 0 if self.format_name == "avi" else stream.frames)
        self.packets, end_seconds = self._read_packets()
        is_displayed = self._find_displayed_packets()
        if not is_displayed.any() or not stream.time_base:
            raise DyadcastError(f"{path}: has no frames with timestamps")
        self._check_declared_duration(end_seconds)
        self._check_last_transport_packet()

        self._tick_seconds = float(stream.time_base)
        self._nominal_interval = 1 / float(stream.guessed_rate or DEFAULT_FRAME_RATE)
        displayed = self.packets[is_displayed]
        has_missing_pts = bool((displayed["pts"] == MISSING).any())
        if has_missing_pts:
            displayed["pts"] = self._interpolate_timestamps(displayed)
        # For H.264 in these formats, FFmpeg may generate timestamps in decoding order.
        is_generated = (
            self.format_name in {"asf", "avi", "mxf"} and (np.diff(displayed["pts"]) > 0).all()
        )
        self.lacks_display_order = bool(has_missing_pts or is_generated)
        timestamps = self._join_timestamp_runs(displayed)
        self._assign_frame_numbers(timestamps, is_displayed)
        self.has_repeated_timestamps = len(self.timestamp_runs) > 1
        self.has_repeated_timestamps |= len(np.unique(timestamps)) < len(timestamps)
        self.is_damaged = self._find_damaged_packets()

        timestamps = np.sort(timestamps)
        self.start_timestamp = float(timestamps[0])
        origin = min(get_start_seconds(container), timestamps[0])
        if is_generated and self.format_name == "avi":
            origin = timestamps[0]
        self.times = _spread_duplicates(timestamps - origin, self._nominal_interval)
        check_timestamps(path, self.times)

    def _read_packets(self) -> tuple[np.ndarray, float]:
        """Return the video's packet records, and the last video or audio timestamp in seconds."""
        streams, video_index = self._container.streams, self._stream.index
        # Excludes a timecode track, whose one packet spans the whole declared duration.
        media_indices = {stream.index for stream in (*streams.video, *streams.audio)}
        end_ticks: dict[int, int] = {}
        values = array("q")
        for packet in self._container.demux():
            index, pts = packet.stream_index, packet.pts
            if not packet.size or index not in media_indices:
                continue
            if pts is not None:
                end_ticks[index] = max(end_ticks.get(index, 0), pts + (packet.duration or 0))
            if index == video_index and (values or (packet.is_keyframe and pts is not None)):
                values.extend(MISSING if v is None else v for v in (pts, packet.dts, packet.pos))
                values.extend((packet.is_keyframe, packet.is_corrupt, packet.is_discard))
                limits.FRAME_COUNT.check_value(self._path, len(values) // len(_PACKET_FIELDS))
        ends = (ticks * float(streams[i].time_base or 0) for i, ticks in end_ticks.items())
        record_type = [(name, np.int64) for name in _PACKET_FIELDS]
        return np.frombuffer(values, record_type), max(ends, default=0)

    def _find_displayed_packets(self) -> np.ndarray:
        pts = self.packets["pts"]
        is_displayed = self.packets["is_discarded"] == 0
        if self.format_name == "mpegts":
            is_displayed &= pts != MISSING  # the second field of an interlaced frame
        # The leading frames of an open GOP refer to frames from before the start of the file.
        is_in_first_gop = np.cumsum(self.packets["is_key"]) == 1
        is_leading = is_in_first_gop & (pts != MISSING) & (pts < pts[:1])
        return is_displayed & ~is_leading

    def _interpolate_timestamps(self, packets: np.ndarray) -> np.ndarray:
        """Return a timestamp per packet in decoding order. MPEG-PS omits those of small frames."""
        known = np.flatnonzero(packets["pts"] != MISSING)
        dts = np.where(packets["dts"] == MISSING, packets["pts"], packets["dts"])[known]
        indices = np.arange(len(packets))
        nominal = indices * self._nominal_interval / self._tick_seconds
        deviations = np.interp(indices, known, dts - nominal[known])
        reordering_delay = packets["pts"][known[0]] - dts[0]
        return np.round(nominal + deviations + reordering_delay)

    def _check_declared_duration(self, end_seconds: float) -> None:
        if allows_discontinuities(self._container):
            return  # FFmpeg only estimates the duration of these formats
        declared = (self._container.duration or 0) / av.time_base
        if self.format_name == "avi" and self._stream.time_base:
            declared = float(self._stream.frames * self._stream.time_base)
        if end_seconds < declared - _MAX_SHORTFALL_SECONDS:
            raise DyadcastError(
                f"{self._path}: is truncated. It declares {declared:.1f} s but ends at "
                f"{end_seconds:.1f} s."
            )

    def _check_last_transport_packet(self) -> None:
        """Raise if an MPEG-TS file, which declares no duration, ends within a transport packet."""
        if self.format_name != "mpegts":
            return
        positions = self.packets["position"]
        positions = positions[positions != MISSING][-16:]  # enough to infer the packet size
        sizes = [size for size in _TS_PACKET_SIZES if not (np.diff(positions) % size).any()]
        tail_size = self._path.stat().st_size - int(positions.max(initial=0))
        if sizes and all(tail_size % size for size in sizes):
            raise DyadcastError(
                f"{self._path}: is truncated. Its last MPEG-TS packet has {tail_size % sizes[0]} "
                f"of {sizes[0]} bytes. Copy the file again, or remux it to keep the intact part."
            )

    def _join_timestamp_runs(self, packets: np.ndarray) -> np.ndarray:
        """Set `timestamp_runs`, and return the packets' timestamps in seconds, without resets."""
        starts = self._find_resets(packets)
        timestamps = packets["pts"] * self._tick_seconds
        self.timestamp_runs: list[TimestampRun] = []
        end = None
        for start, run in zip([0, *starts], np.split(timestamps, starts), strict=True):
            shift = 0.0 if end is None else float(end - run.min())
            run += shift  # a view of `timestamps`
            end = run.max() + get_frame_interval(run, self._nominal_interval)
            self.timestamp_runs.append(TimestampRun(int(packets["position"][start]), shift))
        return timestamps

    def _find_resets(self, packets: np.ndarray) -> np.ndarray:
        """Return the indices of the packets at which the timestamps restart."""
        tolerance = _MAX_JITTER_SECONDS / self._tick_seconds
        if self._stream.codec_context.has_b_frames:
            tolerance = 0
        # Reordering never displays a key frame before a frame that was decoded earlier.
        is_reset = (np.diff(packets["pts"]) < -tolerance) & (packets["is_key"][1:] == 1)
        if allows_discontinuities(self._container):
            steps = np.diff(np.where(packets["dts"] == MISSING, np.nan, packets["dts"]))
            is_reset |= steps * self._tick_seconds < -_MAX_JITTER_SECONDS
            is_reset |= steps > _MAX_MPEG_STEP
        return np.flatnonzero(is_reset) + 1

    def _assign_frame_numbers(self, timestamps: np.ndarray, is_displayed: np.ndarray) -> None:
        """Set `min_numbers`, `max_numbers`, `key_packets` and `key_frames`."""
        sort_keys = timestamps
        if not self._stream.codec_context.has_b_frames:
            # Without reordering, a backward step is jitter, and counts as a repeated timestamp.
            sort_keys = np.maximum.accumulate(timestamps)
        order = np.argsort(sort_keys, kind="stable")
        if self.lacks_display_order:
            sort_keys = np.zeros(len(timestamps))
        self.min_numbers, self.max_numbers = np.full((2, len(self.packets)), -1, np.int32)
        self.min_numbers[is_displayed] = np.searchsorted(sort_keys[order], sort_keys)
        self.max_numbers[is_displayed] = np.searchsorted(sort_keys[order], sort_keys, "right") - 1

        numbers = np.zeros(len(self.packets), np.int64)
        numbers[is_displayed] = np.argsort(order)
        has_pts = self.packets["pts"] != MISSING
        self.key_packets = np.flatnonzero(self.packets["is_key"] & has_pts)
        # A key frame that an edit list hides is the entry point of the frames that follow it.
        displayed_before = np.cumsum(is_displayed) - is_displayed
        self.key_frames = np.where(is_displayed, numbers, displayed_before)[self.key_packets]

    def _find_damaged_packets(self) -> np.ndarray:
        is_corrupt = self.packets["is_corrupt"] == 1
        if self.format_name == "mpegts":
            # FFmpeg's parser sets the flag on the packet before the one with the discontinuity.
            is_corrupt = np.append(False, is_corrupt[:-1])
            # Concatenating intact clips also breaks the continuity counter, before a key frame.
            steps = np.diff(self.packets["dts"].astype(float))
            max_step = 1.5 * self._nominal_interval / self._tick_seconds
            is_gap = (steps > max_step) & (steps <= _MAX_MPEG_STEP)
            is_corrupt[:-1] &= (self.packets["is_key"][1:] == 0) | is_gap
        indices = np.arange(len(self.packets))
        last_corrupt = np.maximum.accumulate(np.where(is_corrupt, indices, -1))
        # The leading frames of an open GOP also depend on the previous GOP.
        gop_indices = np.searchsorted(self.key_packets, indices, "right") - 1
        is_leading = (self.max_numbers >= 0) & (self.max_numbers < self.key_frames[gop_indices])
        first_dependency = self.key_packets[np.maximum(gop_indices - is_leading, 0)]
        return last_corrupt >= first_dependency


def get_frame_interval(timestamps: np.ndarray, default: float) -> float:
    """Return the median interval between distinct timestamps, or `default` if there is none."""
    intervals = np.diff(np.unique(timestamps))
    return float(np.median(intervals)) if len(intervals) else default


def _spread_duplicates(times: np.ndarray, default_interval: float) -> np.ndarray:
    """Space equal `times` evenly up to the next one, at most one frame interval apart."""
    distinct, starts, counts = np.unique(times, return_index=True, return_counts=True)
    intervals = np.diff(distinct, append=np.inf) / counts
    intervals = np.minimum(intervals, get_frame_interval(distinct, default_interval))
    ranks = np.arange(len(times)) - np.repeat(starts, counts)
    return times + ranks * np.repeat(intervals, counts)
