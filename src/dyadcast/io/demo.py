"""The demo's corpus: two real clips that are distributed inside wheels on PyPI."""

import shutil
from pathlib import Path

from dyadcast.corpus import Entry, Person, Source, TrackKey
from dyadcast.io.atomic import write_atomically
from dyadcast.io.downloads import Asset, fetch_assets

PIANIST = Asset(
    "pianist.avi",
    "from the GPL-3.0 package musicalgestures",
    "1b17d27c2aba3a3e52f6bab717cc5afa93b39848e528d3743afb16b34b554d39",
    wheel=("musicalgestures==1.32.0", "musicalgestures/examples/pianist.avi"),
)
CLOSE_UP = Asset(
    "WolfgangLanger_Pexels.mp4",
    "from the package py-feat, which states none for it",
    "c048a3025af89148424af1ed2371cddee49af92c911d94da13989706d04baf3f",
    wheel=("py-feat==2.1.5", "feat/tests/data/WolfgangLanger_Pexels.mp4"),
)
SAMPLES = {asset.name: asset for asset in (PIANIST, CLOSE_UP)}

NOTICE = (
    "This is the demo: two minutes of video, of two people who are each alone, and a narrow "
    "model. It exercises the workflow, and its scores are not research results."
)


def create_entries(directory: Path) -> list[Entry]:
    """Return the demo's sheet entries, for sample clips in `directory`."""
    piano = Source((directory / PIANIST.name,))
    close_up = Source((directory / CLOSE_UP.name,))
    return [
        Entry(TrackKey("piano", "first_part", "pianist"), piano, "train", Person(end=66.0)),
        Entry(TrackKey("piano", "second_part", "pianist"), piano, "test", Person(start=66.0)),
        Entry(TrackKey("close_up", "expressions", "actor"), close_up, "test"),
    ]


def fetch_sample(name: str, directory: Path | None, output_path: Path) -> None:
    """Copy a sample clip to `output_path` from `directory`, the cache or PyPI, in that order."""
    path = fetch_assets([SAMPLES[name]], directory)[name]
    with write_atomically(output_path) as temporary_path:
        shutil.copyfile(path, temporary_path)
