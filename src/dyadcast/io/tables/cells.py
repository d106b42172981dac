"""Parsing of table cells: booleans and ids."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from dyadcast.corpus import TrackKey
from dyadcast.errors import DyadcastError
from dyadcast.io.tables.reader import Row

_MAX_ID_LENGTH = 60
# After the ASCII characters: the typographic apostrophe, two middle dots and two joiners.
_ID_PUNCTUATION = " _.+-()\u2019\u00b7\u30fb\u200c\u200d"


def parse_boolean(text: str) -> bool:
    """Parse a boolean such as `yes`, `false`, `1` or `x`, in any letter case."""
    if text.lower() in {"true", "yes", "y", "t", "1", "1.0", "x"}:
        return True
    if text.lower() in {"false", "no", "n", "f", "0", "0.0"}:
        return False
    raise DyadcastError(f"{text!r} should be yes or no")


def normalize_id(text: str) -> str:
    """Apply NFKC, except to the vowel AM of Thai and Lao, which it would decompose."""
    text = unicodedata.normalize("NFKC", text)
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")


def fold_id(text: str) -> str:
    """Return a key that ignores letter case, leading zeros and a float's trailing `.0`."""
    text = normalize_id(text).casefold()
    text = re.sub(r"^(\d+)\.0$", r"\1", text)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", text)


def is_word_character(character: str) -> bool:
    """Return whether it is alphanumeric or a combining mark, such as a Devanagari vowel sign."""
    return character.isalnum() or unicodedata.category(character).startswith("M")


def parse_id(text: str) -> str:
    """Return an id that is safe in file names, wildcards, shell commands and spreadsheets."""
    text = normalize_id(text)
    if len(text) > _MAX_ID_LENGTH:
        raise DyadcastError(f"{text!r} has {len(text)} characters. The maximum is {_MAX_ID_LENGTH}")
    if not re.match(r"\w", text):
        raise DyadcastError(f"{text!r} should start with a letter or digit")
    if text.endswith("."):
        raise DyadcastError(f"{text!r} ends with a dot, which Windows drops from directory names")
    for character in text:
        if character in "'\"`$":
            hint = "Use the typographic apostrophe \u2019" if character == "'" else "Remove it"
            raise DyadcastError(
                f"{text!r} contains {character!r}, which is unsafe in a job's shell command. {hint}"
            )
        if not (is_word_character(character) or character in _ID_PUNCTUATION):
            raise DyadcastError(
                f"{text!r} contains {character!r}. Ids are used in file names, so they may contain "
                "only letters, digits, spaces and _ . + - ( ) \u2019"
            )
    return text


def format_ids(row: Row) -> str:
    """Join a row's non-empty ids with slashes, for an error message."""
    return "/".join(row[column] for column in TrackKey._fields if row[column])


class KeyMatcher:
    """Matches the rows of a label or metadata table, which may omit ids, to the sheet's keys."""

    def __init__(self, keys: Iterable[TrackKey]) -> None:
        self._keys: dict[tuple[str, ...], list[TrackKey]] = defaultdict(list)
        self._ids: set[tuple[str, str]] = set()  # pairs of a column and an id
        for key in keys:
            self._ids.update(zip(TrackKey._fields, key, strict=True))
            # Index the key under every subset of its ids.
            for ids in product(*((text, "") for text in key)):
                self._keys[ids].append(key)
        self._spellings = {(column, fold_id(text)): text for column, text in self._ids}

    def find_keys(self, row: Row) -> list[TrackKey]:
        """Return the keys that match the row's ids. An empty cell matches every id."""
        ids = tuple(self.get_id(row, column) for column in TrackKey._fields)
        return self._keys.get(ids, [])

    def get_id(self, row: Row, column: str) -> str:
        """Return the id in `column`, or "" if missing. Raise if the sheet spells it differently."""
        text = normalize_id(row[column])
        if (column, text) in self._ids:
            return text
        if not row.get_optional(column):
            return ""
        if spelling := self._spellings.get((column, fold_id(text))):
            raise DyadcastError(f"{column} {text!r} is spelt {spelling!r} in the sheet")
        return text
