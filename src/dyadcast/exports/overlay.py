"""Export to video: the skeleton over the recording, or on a plain background."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from dyadcast.errors import DyadcastError
from dyadcast.exports.drawing import draw_landmarks_inplace
from dyadcast.exports.stream import TrackStream
from dyadcast.io.audio import stream_audio
from dyadcast.io.media import read_video_header
from dyadcast.io.video import Video
from dyadcast.io.video_writer import AUDIO_SAMPLE_RATE, write_video
from dyadcast.runtime.progress import track_progress
from dyadcast.skeleton import get_image_scale
from dyadcast.track import Track

_BACKGROUND_LEVEL = 24

# Draws in place on the image of a frame number, and returns text for the end of its caption.
type DrawCallback = Callable[[np.ndarray, int], str]


def save_overlay(
    stream: TrackStream, path: Path, files: Sequence[Path], draw: DrawCallback | None = None
) -> None:
    """Write an MP4 of the skeleton over the recording in `files`, with its audio."""
    cv2.setNumThreads(1)
    video = Video(*files)
    _check_video_matches_track(stream, video)
    start_time = video.times[stream.index.frame[0]]
    size = _compute_output_size(stream)

    def render_frames() -> Iterator[tuple[float, np.ndarray]]:
        with track_progress(f"Drawing on {video.path.name}", len(stream.index)) as advance:
            for batch in stream.iter_masked_batches():
                for frame in video.decode_frames(batch.frame.tolist()):
                    # Always a new array, since the decoder may still use the frame's buffer.
                    rgb = cv2.resize(frame.rgb, size)
                    row = int(np.searchsorted(batch.frame, frame.number))
                    _annotate_inplace(rgb, batch, row, draw)
                    yield frame.time - start_time, rgb
                    advance(1)

    audio = None
    if all(read_video_header(file).has_audio for file in files):
        file_starts = np.subtract(video.file_start_times, start_time).tolist()
        audio = stream_audio(files, AUDIO_SAMPLE_RATE, file_starts)
    write_video(path, render_frames(), size, 1 / stream.frame_interval, audio)


def save_skeleton(stream: TrackStream, path: Path, draw: DrawCallback | None = None) -> None:
    """Write an MP4 of the skeleton alone. It has no audio, since a voice identifies a person."""
    start_time = stream.index.time[0]
    width, height = _compute_output_size(stream)

    def render_frames() -> Iterator[tuple[float, np.ndarray]]:
        with track_progress(f"Drawing {stream.path.stem}", len(stream.index)) as advance:
            for batch in stream.iter_masked_batches():
                for row in range(len(batch)):
                    rgb = np.full((height, width, 3), _BACKGROUND_LEVEL, np.uint8)
                    _annotate_inplace(rgb, batch, row, draw)
                    yield batch.time[row] - start_time, rgb
                    advance(1)

    write_video(path, render_frames(), (width, height), 1 / stream.frame_interval)


def _check_video_matches_track(stream: TrackStream, video: Video) -> None:
    """Raise if the frame size, frame count or timestamps differ from the track's source.

    Imported keypoints have only nominal times, and a lower bound for the frame count.
    """
    track = stream.index
    detection = track.provenance.get("detect")
    frame_count = detection["frames"] if detection else track.frame[-1] + 1
    prefix = f"{video.path}: is not the video of {stream.path}"
    if video.size != track.size:
        sizes = "{}x{}, expected {}x{}".format(*video.size, *track.size)
        raise DyadcastError(f"{prefix}: its frame size is {sizes}")
    if len(video) < frame_count or (detection and len(video) > frame_count):
        raise DyadcastError(f"{prefix}: it has {len(video)} frames, expected {frame_count}")
    if detection:
        max_error = np.abs(video.times[track.frame] - track.get_source_time()).max()
        if max_error > stream.frame_interval / 2:
            raise DyadcastError(f"{prefix}: its timestamps differ by up to {max_error:.3f} s")


def _compute_output_size(stream: TrackStream) -> tuple[int, int]:
    """Return the width and height: at most 720p, and even, as H.264 requires."""
    divisor = max(get_image_scale(stream.index.size), 1)
    width, height = (max(round(side / divisor / 2) * 2, 2) for side in stream.index.size)
    return width, height


def _annotate_inplace(rgb: np.ndarray, track: Track, row: int, draw: DrawCallback | None) -> None:
    """Draw the skeleton, and the source's frame number and time, which label tables use."""
    draw_landmarks_inplace(rgb, track, row)
    seconds = track.rows(slice(row, row + 1)).get_source_time()[0]
    caption = f"frame {track.frame[row]}   {seconds:.2f} s"
    if draw:
        caption += draw(rgb, int(track.frame[row]))
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = 0.6 * max(get_image_scale(rgb.shape[1::-1]), 0.6)
    (width, height), baseline = cv2.getTextSize(caption, font, font_scale, 1)
    rgb[-height - baseline - 10 :, : width + 12] //= 3  # darken the caption's background
    origin = 6, len(rgb) - baseline - 4
    cv2.putText(rgb, caption, origin, font, font_scale, (255, 255, 255), 1, cv2.LINE_AA)
