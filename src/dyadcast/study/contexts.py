"""The metadata, audio and transcripts of a corpus, as inputs of a model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dyadcast.config import TrainSettings
from dyadcast.corpus import Source, TrackFile, TrackKey
from dyadcast.io.reading import check_file
from dyadcast.io.tables.metadata import read_metadata
from dyadcast.study.study import Study


class ContextInputs:
    """Finds each person's metadata, audio and transcript. `directory` holds the embeddings."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.config = study.config
        self.metadata = {key: entry.metadata for key, entry in study.entries.items()}
        if self.config.metadata:
            self.metadata = read_metadata(self.config.metadata, study.entries)
        for path in filter(None, (self.config.audio.weights, self.config.audio.pca)):
            check_file(path)
        self.directory = study.results / "features"

    def describe_missing_input(self, settings: TrainSettings, keys: list[TrackKey]) -> str | None:
        """Return a description of an input that `settings` require and `keys` lack, or None."""
        if settings.audio and not self.config.audio.weights:
            return "VGGish's weights are not given as audio.weights"
        if settings.partner and len({key.recording for key in keys}) == len(keys):
            return "nobody has a partner"
        getters: dict[str, Callable[[TrackKey], object]] = {
            "metadata": self.metadata.get,
            "audio": self.get_audio_source,
            "transcript": lambda key: self.study.entries[key].transcript,
        }
        for name, get_input in getters.items():
            if getattr(settings, name) and (
                missing_keys := [key for key in keys if not get_input(key)]
            ):
                return f"{missing_keys[0]} has no {name}"
        return self._describe_empty_column(keys) if settings.metadata else None

    def _describe_empty_column(self, keys: list[TrackKey]) -> str | None:
        """Describe a metadata column that train has and a later split lacks, or return None.

        UDIVA stores the personalities of val and test in separate tables.
        """
        columns_by_split: dict[str | None, set[str]] = defaultdict(set)
        for key in keys:
            columns = {column for column, value in self.metadata[key].items() if value}
            columns_by_split[self.study.entries[key].split] |= columns
        for split in ("val", "test"):
            if split in columns_by_split and (
                empty := sorted(columns_by_split["train"] - columns_by_split[split])
            ):
                return f"nobody in {split} has the metadata {empty[0]}"
        return None

    def attach_to_tracks(self, tracks: list[TrackFile], settings: TrainSettings) -> list[TrackFile]:
        """Return `tracks` with the metadata and feature files that `settings` select."""

        def get_feature_path(kind: str, key: TrackKey) -> Path | None:
            return self.directory / kind / f"{key}.npz" if getattr(settings, kind) else None

        if not (settings.metadata or settings.audio or settings.transcript):
            return tracks
        return [
            replace(
                track,
                metadata=self.metadata[track.key] if settings.metadata else None,
                audio=get_feature_path("audio", track.key),
                transcript=get_feature_path("transcript", track.key),
            )
            for track in tracks
        ]

    def get_audio_source(self, key: TrackKey) -> Source | None:
        """Return the person's audio file, or else their video."""
        entry = self.study.entries[key]
        return Source((entry.audio,)) if entry.audio else entry.video
