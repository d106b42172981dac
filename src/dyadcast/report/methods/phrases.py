"""English lists, counts and ranges."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping


def join_words(words: Iterable[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    *first_words, last_word = words
    return f"{', '.join(first_words)} and {last_word}" if first_words else last_word


def format_count(count: int, noun: str) -> str:
    """Return "1 track" or "1,200 tracks"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_range(values: Collection[float]) -> str:
    """Return "3" if all `values` are equal, and else a range such as "3 to 5"."""
    low, high = min(values), max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def group_keys_by_value[Key](values: Mapping[Key, str]) -> dict[str, list[Key]]:
    """Invert `values`, in the order of first occurrence and without the empty strings."""
    groups = defaultdict(list)
    for key, value in values.items():
        if value:
            groups[value].append(key)
    return groups
