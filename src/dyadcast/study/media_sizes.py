"""The duration and resolution of sources, estimated from their headers or file sizes."""

import math
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dyadcast.corpus import Entry, Source
from dyadcast.errors import DyadcastError
from dyadcast.io import demo, parquet
from dyadcast.io.downloads import find_asset
from dyadcast.io.media import read_video_header
from dyadcast.study.study import Study

_UDIVA_RATE = 25
_UDIVA_MEGAPIXELS = 1280 * 720 / 1e6
_HDF5_FRAME_BYTES = 8800
_COCO_FRAME_BYTES = 133 * 3 * 4
_LOW_BYTES_PER_SECOND = 1e6 / 8  # for a video without a duration, as browsers record


class MediaSize(NamedTuple):
    """The duration, frame rate and resolution of a source. The defaults are UDIVA's."""

    seconds: float = 0  # 0 if unknown
    rate: float = _UDIVA_RATE
    megapixels: float = _UDIVA_MEGAPIXELS

    @property
    def frame_count(self) -> float:
        return self.seconds * self.rate


class MediaSizes:
    """Measures a study's sources. `problems` has the error of each unreadable source."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.problems: dict[Source, str] = {}
        self.measure_source = cache(self._measure_source)

    def measure_used_range(self, entry: Entry) -> MediaSize:
        """Return the size of the source between the person's `start` and `end`."""
        start, end = entry.person.start or 0, entry.person.end
        if self._study.is_release and end:
            return MediaSize(end - start)
        full_size = (
            self.measure_source(entry.source)
            if entry.source
            else self.measure_released_annotations(entry)
        )
        seconds = full_size.seconds
        if not seconds and entry.video and entry.video not in self.problems:
            byte_count = sum(file.stat().st_size for file in self._list_files(entry.video))
            seconds = byte_count / _LOW_BYTES_PER_SECOND
        return full_size._replace(seconds=max(min(seconds, end or math.inf) - start, 0))

    def measure_released_annotations(self, entry: Entry) -> MediaSize:
        """Return the size of UDIVA's annotations, including frames outside the task limits."""
        size = _get_unpacked_size(next(iter(entry.released_annotations.values())))
        return MediaSize(size / _HDF5_FRAME_BYTES / _UDIVA_RATE)

    def _measure_source(self, source: Source) -> MediaSize:
        try:
            if source.kind != "video":
                rate = source.fps or _UDIVA_RATE
                return MediaSize(_estimate_frame_count(source) / rate, rate)
            headers = list(map(read_video_header, self._list_files(source)))
        except DyadcastError as error:
            self.problems[source] = str(error)
            return MediaSize()
        if not headers:
            return MediaSize()
        seconds = sum(header.duration for header in headers)
        return MediaSize(seconds, headers[0].frame_rate, math.prod(headers[0].size) / 1e6)

    def _list_files(self, source: Source) -> list[Path]:
        config = self._study.config
        if config.is_demo:  # a job copies the clips to the results later
            return list(filter(None, [find_asset(demo.SAMPLES[source.path.name], config.samples)]))
        return list(source.files)


def _estimate_frame_count(source: Source) -> float:
    path = source.path
    if source.kind == "track":
        return len(parquet.load_track(path, columns=()))
    if source.kind == "openpose":
        return sum(1 for _ in path.iterdir())
    if source.kind == "coco":
        return _get_unpacked_size(path) / _COCO_FRAME_BYTES
    with path.open("rb") as file:
        head = file.read(2**16)
    return head.count(b"\n") * path.stat().st_size / len(head)


@cache
def _get_unpacked_size(path: Path) -> int:
    if path.suffix.lower() in {".zip", ".npz"}:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # its job reports it
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size
