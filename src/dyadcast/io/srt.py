"""Transcripts as SRT files."""

import io
import json
import re
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.number_parsing import parse_seconds
from dyadcast.io.reading import read_bytes

_TIME_LINE = re.compile(r"^[ \t]*([\d:.,]+)[ \t]*-->[ \t]*([\d:.,]+).*$", re.MULTILINE)
_SPEAKER_PREFIX = re.compile(r"(PART\.[12]|SUPERVISOR):\s*")


class Utterance(NamedTuple):
    """One subtitle. Times are in seconds."""

    start: float
    end: float
    speaker: str  # UDIVA's speaker prefix, or empty
    text: str


def read_srt(path: Path) -> list[Utterance]:
    """Read a transcript's utterances, sorted by time."""
    content = read_bytes(path, limits.TABLE_BYTES)
    # UDIVA's files contain a few invalid bytes, each of which is replaced.
    file = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace")
    _, *fields = _TIME_LINE.split(file.read())  # the start, end and text block of each subtitle
    if not fields:
        raise DyadcastError(f"{path}: has no line such as 00:00:01,000 --> 00:00:02,500")
    utterances = []
    for start_text, end_text, block in batched(fields, 3, strict=True):
        try:
            start, end = parse_seconds(start_text), parse_seconds(end_text)
        except DyadcastError as error:
            raise DyadcastError(f"{path}: {error}") from None
        limits.TIME_SECONDS.check_value(path, max(start, end))
        first_paragraph = re.split(r"\n[ \t]*\n", block)[0]
        speaker, text = "", " ".join(first_paragraph.split())
        if prefix := _SPEAKER_PREFIX.match(text):
            speaker, text = prefix[1], text[prefix.end() :]
        utterances.append(Utterance(start, end, speaker, text))
    return sorted(utterances)
