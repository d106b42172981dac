"""The tracks and settings that define a run's windows, stored so that they need no sheet."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from dyadcast.config import EvaluationProtocol, TrainSettings
from dyadcast.corpus import TrackFile, TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import write_atomically
from dyadcast.io.reading import read_json, wrap_parse_errors

_INDEX_FILE = ".records/windows.index"  # JSON, but with that suffix it would be a result's record


class IndexedTrack(NamedTuple):
    """The fields of a `TrackFile`, with paths relative to the results directory."""

    key: TrackKey
    path: str
    split: str | None
    view: str
    metadata: dict[str, str] | None
    audio: str | None
    transcript: str | None

    def resolve_paths(self, results: Path) -> TrackFile:
        """Return the track in `results`. Raise if a run has not written one of its files."""
        audio, transcript = (results / n if n else None for n in (self.audio, self.transcript))
        track = TrackFile(
            self.key, results / self.path, self.split, self.view, self.metadata, audio, transcript
        )
        for path in filter(None, (track.path, audio, transcript)):
            if not path.is_file():
                raise DyadcastError(
                    f"{path}: no such file. Run the target tracks, or for audio and transcripts "
                    "an experiment that uses them."
                )
        return track


class Partition(BaseModel):
    """The tracks of a study with fixed splits, or of one fold."""

    training_tracks: list[IndexedTrack]  # the train and the val tracks
    test_tracks: list[IndexedTrack]
    segments: str  # the directory of the segment list
    segment_key: str | None  # the cache key that the record of a current list has


class WindowIndex(BaseModel):
    """What the last run planned for a network with the config's `train` settings."""

    settings: TrainSettings
    seed: int
    protocol: EvaluationProtocol
    correct_only: bool
    partitions: list[Partition]  # one per fold, or a single one

    @classmethod
    def from_results(cls, results: Path) -> WindowIndex:
        """Read the index of a results directory."""
        if not results.is_dir():
            raise DyadcastError(f"{results}: no such directory. Expected a results directory.")
        path = results / _INDEX_FILE
        if not path.is_file():
            raise DyadcastError(
                f"{results}: has no {_INDEX_FILE}, which every run writes. Pass the results "
                "directory of a study, after `dyadcast run tracks segments`."
            )
        with wrap_parse_errors(path, "is not a readable window index"):
            return cls.model_validate(read_json(path))

    def save_json(self, results: Path) -> None:
        """Write the index into `results`, unless an equal one is there."""
        path, content = results / _INDEX_FILE, self.model_dump_json(exclude_unset=True).encode()
        if not path.is_file() or path.read_bytes() != content:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
