"""A study's people and recordings. The page refers to them by index, and never by path."""

import threading
from pathlib import Path
from typing import Any

from dyadcast.corpus import Entry, Source, TrackKey, group_by_recording
from dyadcast.errors import DyadcastError
from dyadcast.exports.drawing import PART_COLOURS
from dyadcast.io.tables.labels import get_default_label_path
from dyadcast.review.editing import History, LabelFile
from dyadcast.review.media import PROXY_CHUNK_FRAMES, PROXY_FRAME_RATE, VideoSource
from dyadcast.review.person import LANDMARK_CHUNK_ROWS, PersonReview
from dyadcast.skeleton import ARM_JOINTS, EYE_CORNERS, PART_SHAPES, POLYLINES, POSE_PARTS, Body
from dyadcast.study.study import Study
from dyadcast.track import Origin, Quality

_MAX_CACHED_PEOPLE = 4


class Catalogue:
    """One `PersonReview` per row of the sheet. Rows share their `LabelFile` and `VideoSource`."""

    def __init__(self, study: Study, always_proxy: bool = False) -> None:
        self.edit_lock = threading.Lock()
        self.people: list[PersonReview] = []
        self._always_proxy = always_proxy
        self._recordings = group_by_recording(study.entries.values())
        self._recent_indices: list[int] = []
        self._recent_lock = threading.Lock()

        label_files = _create_label_files(study)
        videos: dict[Source | None, VideoSource] = {
            entry.video: VideoSource(entry.video.files, study.results / "review" / "proxies")
            for entry in study.all_entries
            if entry.video
        }
        for partners in self._recordings:
            history = History()
            for entry in partners:
                label_file, video = label_files[entry.key], videos.get(entry.source)
                self.people.append(PersonReview(study, entry, label_file, video, history))
        self._index_by_key = {person.entry.key: index for index, person in enumerate(self.people)}
        if not any(person.track_path.exists() for person in self.people):
            raise DyadcastError(
                f"{study.results}: has no track to review yet. `dyadcast run tracks` creates them."
            )

    def get_person(self, index: int) -> PersonReview:
        """Return a person, and release the memory of the least recently used one."""
        with self._recent_lock:
            if index in self._recent_indices:
                self._recent_indices.remove(index)
            self._recent_indices.append(index)
            if len(self._recent_indices) > _MAX_CACHED_PEOPLE:
                self.people[self._recent_indices.pop(0)].clear_cache()
        return self.people[index]

    def describe_study(self) -> dict[str, Any]:
        """Return the recordings, and the constants that the page shares with the server."""
        return {
            "recordings": [self._describe_recording(partners) for partners in self._recordings],
            "readOnly": self.people[0].is_released,
            "alwaysProxy": self._always_proxy,
            "landmarkChunkRows": LANDMARK_CHUNK_ROWS,
            "proxyChunkFrames": PROXY_CHUNK_FRAMES,
            "proxyFrameRate": PROXY_FRAME_RATE,
            "pointCounts": {part: PART_SHAPES[part][0] for part in POSE_PARTS} | {"gaze": 1},
            "polylines": POLYLINES,
            "upperBodyJoints": [Body.HEAD, *ARM_JOINTS],
            "eyeCorners": EYE_CORNERS,
            "colours": {part: f"#{bytes(rgb).hex()}" for part, rgb in PART_COLOURS.items()},
            "origins": [origin.name.lower() for origin in Origin],
            "qualities": [quality.name.lower() for quality in Quality],
        }

    def _describe_recording(self, partners: list[Entry]) -> dict[str, Any]:
        indices = {entry.key.participant: self._index_by_key[entry.key] for entry in partners}
        return {
            "name": "/".join(partners[0].key.recording),
            "people": [{"index": index, "name": name} for name, index in indices.items()],
            "isSingleView": len({entry.source for entry in partners}) < len(partners),
            "hasTrack": any(self.people[index].track_path.exists() for index in indices.values()),
        }


def _create_label_files(study: Study) -> dict[TrackKey, LabelFile]:
    files_by_path: dict[Path, LabelFile] = {}
    files_by_key = {}
    for entry in study.all_entries:
        path = entry.label_path or get_default_label_path(Path(), entry.key)
        file = files_by_path.setdefault(path.resolve(), LabelFile(path))
        file.keys.append(entry.key)
        files_by_key[entry.key] = file
    return files_by_key
