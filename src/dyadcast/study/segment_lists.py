"""A study's segment lists, and the splits and tracks of each."""

from pathlib import Path

from dyadcast.config import SegmentSettings
from dyadcast.corpus import TrackFile
from dyadcast.errors import DyadcastError
from dyadcast.io.reading import check_file
from dyadcast.io.tables.segment_list import read_segment_list
from dyadcast.study.study import Study

MAIN_LIST = "main"  # the name of the config's `segments`, which is stored in segments/


class SegmentLists:
    """The config's `segments` and `segment_lists`, validated against the corpus."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.lists: dict[str, SegmentSettings] = {
            MAIN_LIST: study.config.segments,
            **study.config.segment_lists,
        }
        self._splits: dict[str, list[str]] = {}
        if MAIN_LIST in study.config.segment_lists:
            raise DyadcastError(
                f"segment_lists.{MAIN_LIST}: that is the name of `segments` itself."
            )
        for name, settings in self.lists.items():
            study.check_tasks(settings.tasks, f"{_get_config_key(name)}.tasks")
            if settings.published:
                study.check_outside_results(settings.published)
            self._splits[name] = self._find_splits(name)
            self.get_input_tracks(name)  # raises if an annotation set is missing
            for path in self.get_published_files(name):
                check_file(path)

    def get_directory(self, name: str) -> Path:
        """Return the output directory of the list `name`."""
        name += self.study.fold_suffix
        return self.study.results / ("segments" if name == MAIN_LIST else f"segment_lists/{name}")

    def get_directories(self) -> dict[str, Path]:
        """Return the output directories of the lists that have at least one split."""
        return {name: self.get_directory(name) for name in self.lists if self.get_splits(name)}

    def get_splits(self, name: str) -> list[str]:
        """Return the splits of the list `name` for which the corpus has rows."""
        return self._splits[name]

    def _find_splits(self, name: str) -> list[str]:
        settings = self.lists[name]
        splits: list[str] = [
            split for split in settings.splits if self.study.list_keys([split], settings.tasks)
        ]
        if settings.method == "published" and not settings.published:
            return [split for split in splits if split in self.study.published_lists]
        if settings.method == "published" and settings.published:
            # A list often covers one split only.
            tracks = self.list_tracks(name, *splits)
            listed = {window.key for window in read_segment_list(settings.published, tracks)}
            listed_splits = {track.split for track in tracks if track.key in listed}
            return [split for split in splits if split in listed_splits]
        return splits

    def list_scored_tracks(self, name: str) -> list[TrackFile]:
        """Return the tracks of all splits of the list `name`."""
        return self.list_tracks(name, *self.get_splits(name))

    def list_tracks(self, name: str, *splits: str) -> list[TrackFile]:
        """Return the tracks of `splits`, for the tasks and annotation set of the list `name`."""
        settings = self.lists[name]
        return self.study.list_tracks(
            self.study.list_keys(splits, settings.tasks), settings.annotations
        )

    def get_input_tracks(self, name: str) -> list[TrackFile]:
        """Return the tracks that sampling reads: the scored ones, and those that fit clusters."""
        settings = self.lists[name]
        fit_splits = [settings.fit_on] if settings.method == "clusters" else []
        keys = self.study.list_keys([*self.get_splits(name), *fit_splits], settings.tasks)
        if settings.annotations:
            self.study.check_annotations_exist(settings.annotations, keys)
        return self.study.list_tracks(keys, settings.annotations)

    def get_published_files(self, name: str) -> list[Path]:
        """Return the published CSV files that the list `name` is read from, if any."""
        settings, released = self.lists[name], self.study.published_lists
        if settings.method != "published":
            return []
        if not settings.published and not released:
            raise DyadcastError(
                f"{_get_config_key(name)}.published: missing, and the corpus provides no list"
            )
        if settings.published:
            return [settings.published]
        return [released[split] for split in self.get_splits(name)]


def _get_config_key(name: str) -> str:
    return "segments" if name == MAIN_LIST else f"segment_lists.{name}"
