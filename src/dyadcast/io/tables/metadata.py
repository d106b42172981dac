"""Metadata tables, which hold attributes of participants and sessions. See docs/inputs.md."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

from dyadcast.corpus import TrackKey
from dyadcast.errors import DyadcastError, collect_problem, raise_problems
from dyadcast.io.number_parsing import parse_number, split_unit
from dyadcast.io.tables.cells import KeyMatcher
from dyadcast.io.tables.reader import Row, parse_table, read_table_bytes

# A number with thousands separators, such as 1,200,000.5 or 1'200.
_GROUPED_NUMBER = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}(?P<separator>[.,'\u2019\s])\d{3}(?:(?P=separator)\d{3})*"
    r"(?:(?!(?P=separator))[.,]\d+)?"
)
_AMBIGUOUS_NUMBER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")  # 1,200 or 1.200

type _Column = dict[int, str]  # the non-missing cells, by row number


def read_metadata(path: Path, keys: Collection[TrackKey]) -> dict[TrackKey, dict[str, str]]:
    """Read the attributes of each of `keys`, by column name.

    A row applies to all of a participant's recordings, unless it names a session or task. Values
    remain text, and numbers lose their thousands separators.
    """
    table = parse_table(path, read_table_bytes(path), ["participant"], TrackKey._fields)
    counts = Counter(name for name in table.header if name and name not in TrackKey._fields)
    problems = [f"has more than one column named {name}" for name in counts if counts[name] > 1]
    columns = {name: _parse_column(name, table.rows, problems) for name in sorted(counts)}
    metadata: dict[TrackKey, dict[str, str]] = {key: {} for key in keys}
    matcher = KeyMatcher(keys)
    for row in table.rows:
        values = {name: cells[row.number] for name, cells in columns.items() if row.number in cells}
        with collect_problem(problems, f"row {row.number}"):
            row.check_width()
            row_keys = _find_keys(row, matcher) if values else []
            for key, (name, value) in product(row_keys, values.items()):
                if metadata[key].setdefault(name, value) != value:
                    problems.append(f"row {row.number}: gives {key} a second {name}")
    problems += [f"has no values for {key}" for key in keys if not metadata[key]]
    raise_problems(str(path), problems)
    return metadata


def _find_keys(row: Row, matcher: KeyMatcher) -> list[TrackKey]:
    """Return the keys that a row applies to: none if it has no id, as in a totals row."""
    if matcher.get_id(row, "participant"):
        return matcher.find_keys(row)
    if matcher.get_id(row, "session") or matcher.get_id(row, "task"):
        raise DyadcastError("participant is empty. Add one row per participant")
    return []


def _parse_column(name: str, rows: list[Row], problems: list[str]) -> _Column:
    """Normalize a column's cells, and append errors to `problems`.

    The column is numeric if more than half of its cells are numbers, and otherwise categorical.
    """
    cells = {row.number: row.cells[name] for row in rows if row.get_optional(name)}
    if not cells:
        return cells
    numerals, units = {}, {}  # of the numeric cells, by row number
    for row_number, cell in cells.items():
        numeral, unit = split_unit(cell)
        if _is_number(numeral):
            numerals[row_number], units[row_number] = numeral, unit
    if 2 * len(numerals) <= len(cells):
        # In a categorical column, "none" is a value.
        rows = [row for row in rows if row.number in cells or row[name].lower() == "none"]
        return _unify_spellings({row.number: row[name] for row in rows})

    roles = {role for numeral in numerals.values() for role in _get_mark_roles(numeral)}
    decimal_mark = "," if rows[0].has_decimal_comma else "."
    ((unit, _),) = Counter(units.values()).most_common(1)
    for row_number, cell in cells.items():
        with collect_problem(problems, f"row {row_number}: {name}"):
            if row_number not in numerals:
                raise DyadcastError(f"{cell!r} is not a number")
            if units[row_number] != unit:
                raise DyadcastError(f"{cell!r} differs from the column's unit ({unit or 'none'})")
            numeral = numerals[row_number]
            ungrouped = _remove_grouping(numeral, roles, decimal_mark)
            cells[row_number] = cell.replace(numeral, ungrouped)
    return cells


def _unify_spellings(cells: _Column) -> _Column:
    """Use each category's first spelling, ignoring Unicode form, case, spacing and a final dot."""
    spellings: dict[str, str] = {}
    unified = {}
    for number, cell in cells.items():
        words = unicodedata.normalize("NFKC", cell).casefold().removesuffix(".").split()
        unified[number] = spellings.setdefault(" ".join(words), cell)
    return unified


def _is_number(text: str) -> bool:
    try:
        parse_number(text)
    except DyadcastError:
        return bool(_GROUPED_NUMBER.fullmatch(text))
    return True


def _get_mark_roles(text: str) -> Iterator[tuple[str, str]]:
    """Yield each point and comma of an unambiguous number, with "decimal" or "grouping"."""
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        return
    grouped = _GROUPED_NUMBER.fullmatch(text)
    for mark in {".", ","}.intersection(text):
        yield mark, "grouping" if grouped and mark == grouped["separator"] else "decimal"


def _remove_grouping(text: str, roles: set[tuple[str, str]], decimal_mark: str) -> str:
    """Remove thousands separators. `roles`, or else `decimal_mark`, resolves an ambiguous mark."""
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
        mark = ambiguous["mark"]
        integer, fraction = text.replace(mark, ""), text.replace(mark, ".")
        mark_roles = {role for other_mark, role in roles if other_mark == mark}
        if mark_roles == {"grouping"}:
            return integer
        if mark_roles == {"decimal"} or (not roles and mark == decimal_mark):
            return fraction
        raise DyadcastError(f"{text!r} could be {integer} or {fraction}0. Write one of those")
    grouped = _GROUPED_NUMBER.fullmatch(text)
    return text.replace(grouped["separator"], "") if grouped else text
