"""Video and audio for the browser: the original file if it is playable, and otherwise a proxy.

A proxy is encoded on demand, in chunks of a fixed frame count at a constant rate. So playback
never waits for a whole recording, and a frame's time in a chunk follows from its number. The
proxy's audio is one separate file, on the track's time base.
"""

import threading
import wave
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from av.container import InputContainer

from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import write_atomically
from dyadcast.io.audio import stream_audio
from dyadcast.io.media import open_media
from dyadcast.io.reading import check_file, fingerprint_file
from dyadcast.io.video import Video
from dyadcast.io.video_writer import write_video
from dyadcast.runtime.hashing import compute_short_hash

PROXY_CHUNK_FRAMES = 50
PROXY_FRAME_RATE = 25
_MAX_PROXY_PIXELS = 1280 * 720
_PROXY_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "g": "10"}
_AUDIO_SAMPLE_RATE = 16_000

# The containers that browsers play, by suffix, and the MIME type under which they do.
PLAYABLE_CONTAINERS = {
    ".mp4": "video/mp4",
    ".m4v": "video/mp4",
    ".mov": "video/mp4",
    ".webm": "video/webm",
}
_PLAYABLE_VIDEO_CODECS = {"h264", "hevc", "vp8", "vp9", "av1"}
_PLAYABLE_AUDIO_CODECS = {"aac", "flac", "mp3", "opus", "vorbis"}
# A browser decodes from the previous key frame at every seek, which limits their interval.
_MAX_PIXELS_PER_SEEK = 32 * 1920 * 1080
_PROBED_PACKETS = 300


class VideoSource:
    """The files of one video, with its proxy chunks and audio in `cache_directory`."""

    def __init__(self, files: tuple[Path, ...], cache_directory: Path) -> None:
        self.files = files
        self._cache_directory = cache_directory
        self._index_lock = threading.Lock()
        self._audio_lock = threading.Lock()
        self._chunk_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        # Keyed by the fingerprint, so that a replaced file is read again.
        self._probe_cached = lru_cache(1)(lambda fingerprint: _is_playable_in_browser(files))
        self._index_cached = lru_cache(1)(lambda fingerprint: Video(*files))

    def get_fingerprint(self) -> str:
        """Return a digest that changes whenever one of the files may have changed."""
        for file in self.files:
            check_file(file)
        fingerprints = [fingerprint_file(file) for file in self.files]
        return compute_short_hash(repr((fingerprints, PROXY_CHUNK_FRAMES)))

    def is_playable(self) -> bool:
        """Return whether to serve the original. Without the codec, the page uses the proxy."""
        return self._probe_cached(self.get_fingerprint())

    def get_audio_mode(self) -> str | None:
        """Return "embedded" if browsers decode the file's audio, else "separate", or None."""
        try:
            with open_media(self.files[0]) as container:
                decoders = [stream.codec_context for stream in container.streams.audio]
                codecs = [decoder.codec.canonical_name for decoder in decoders if decoder]
        except DyadcastError:
            return None  # the request for the video reports the cause
        if not codecs:
            return None
        is_playable = len(codecs) == 1 and codecs[0] in _PLAYABLE_AUDIO_CODECS
        return "embedded" if is_playable else "separate"

    def extract_audio(self) -> Path:
        """Return a mono WAV file of the whole recording, which the first call writes."""
        fingerprint = self.get_fingerprint()
        path = self._cache_directory / fingerprint / "audio.wav"
        with self._audio_lock:
            if not path.exists():
                start_times = self._get_video(fingerprint).file_start_times
                _write_wav(path, stream_audio(self.files, _AUDIO_SAMPLE_RATE, start_times))
        return path

    def get_proxy_chunk(self, index: int) -> Path:
        """Return the MP4 file of a proxy chunk, which the first call encodes."""
        fingerprint = self.get_fingerprint()
        path = self._cache_directory / fingerprint / f"{index}.mp4"
        with self._chunk_locks[index]:
            if not path.exists():
                _write_proxy_chunk(path, self._get_video(fingerprint), index)
        return path

    def _get_video(self, fingerprint: str) -> Video:
        with self._index_lock:  # indexing reads the whole file, so only one thread does it
            return self._index_cached(fingerprint)


def _is_playable_in_browser(files: tuple[Path, ...]) -> bool:
    if len(files) > 1 or files[0].suffix.lower() not in PLAYABLE_CONTAINERS:
        return False
    try:
        with open_media(files[0]) as container:
            return _has_seekable_video(container)
    except DyadcastError:
        return False  # the request for the proxy reports the cause


def _has_seekable_video(container: InputContainer) -> bool:
    """Return whether there is one video stream, which browsers seek exactly and quickly."""
    if len(container.streams.video) != 1:
        return False
    stream = container.streams.video[0]
    # Browsers disagree on the timestamps of a file that does not start at zero.
    if stream.start_time or (container.start_time or 0) > 0:
        return False
    decoder = stream.codec_context
    if not decoder or decoder.codec.canonical_name not in _PLAYABLE_VIDEO_CODECS:
        return False
    max_interval = _MAX_PIXELS_PER_SEEK // max(decoder.width * decoder.height, 1)
    key_frame_interval = 0
    for packet in islice(container.demux(stream), _PROBED_PACKETS):
        key_frame_interval = 1 if packet.is_keyframe else key_frame_interval + 1
        if key_frame_interval > max_interval:
            return False
    return True


def _write_wav(path: Path, chunks: Iterable[np.ndarray]) -> None:
    with write_atomically(path) as temporary_path, wave.open(str(temporary_path), "wb") as file:
        file.setparams((1, 2, _AUDIO_SAMPLE_RATE, 0, "NONE", ""))  # mono, 16 bits
        for samples in chunks:
            scaled = samples.clip(-1, 1) * np.iinfo(np.int16).max
            file.writeframesraw(scaled.astype(np.int16).tobytes())


def _write_proxy_chunk(path: Path, video: Video, index: int) -> None:
    start = index * PROXY_CHUNK_FRAMES
    if start >= len(video):
        raise DyadcastError(
            f"{video.path}: has {len(video)} frames, but its track refers to frame {start} or later"
        )
    frame_numbers = range(start, min(start + PROXY_CHUNK_FRAMES, len(video)))
    scale = min(1, (_MAX_PROXY_PIXELS / (video.size[0] * video.size[1])) ** 0.5)
    width, height = (max(2, round(side * scale / 2) * 2) for side in video.size)  # even, for 4:2:0

    def iter_frames() -> Iterator[tuple[float, np.ndarray]]:
        frame_count = 0
        for frame in video.decode_frames(frame_numbers):
            # An undecodable frame gets the next frame's image, which keeps the numbering.
            while start + frame_count <= frame.number:
                yield frame_count / PROXY_FRAME_RATE, frame.rgb
                frame_count += 1
        if not frame_count:
            raise DyadcastError(
                f"{video.path}: frames {start} to {frame_numbers[-1]} cannot be decoded"
            )

    size = width, height
    write_video(path, iter_frames(), size, PROXY_FRAME_RATE, encoder_options=_PROXY_ENCODER_OPTIONS)
