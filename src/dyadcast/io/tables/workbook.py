"""The cells of an xlsx workbook, as text."""

import datetime
import io
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dyadcast.errors import DyadcastError
from dyadcast.io import limits
from dyadcast.io.reading import check_zip_members, wrap_parse_errors

_PARSE_ERROR = "cannot be read as an xlsx workbook"
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


@dataclass
class Worksheet:
    """A worksheet. Row numbers start at 1, and column indices at 0."""

    path: Path
    rows: dict[int, list[str]] = field(default_factory=dict)  # non-empty rows only
    merged_ranges: list[str] = field(default_factory=list)  # such as E2:E3
    # The column index and the stored seconds of each time formatted as h:mm, by its address.
    short_times: dict[str, tuple[int, float]] = field(default_factory=dict)

    def fill_merged_cells(self, header_row: int, columns: range) -> None:
        """Copy each merged range's value to its cells under the header and within `columns`."""
        from openpyxl.utils.cell import coordinate_to_tuple

        row_numbers = list(self.rows)
        cell_count = 0
        for merged_range in self.merged_ranges:
            with wrap_parse_errors(self.path, _PARSE_ERROR):
                (top, left), (bottom, right) = map(coordinate_to_tuple, merged_range.split(":"))
            start = left - 1
            if top <= header_row or start >= len(self.rows.get(top, ())):
                continue
            # A range that extends rightwards from the first column is a section title.
            stop = left if start == columns.start else min(right, columns.stop)
            value = self.rows[top][start]
            spanned = slice(bisect_left(row_numbers, top), bisect_right(row_numbers, bottom))
            for number in row_numbers[spanned]:
                cell_count += max(stop, 1)
                limits.WORKBOOK_CELLS.check_value(self.path, cell_count)
                cells = self.rows[number]
                cells += [""] * (stop - len(cells))
                cells[start:stop] = [value] * (stop - start)

    def check_short_times(self, columns: Collection[int]) -> None:
        """Raise if only some h:mm cells in `columns` have seconds, as the others may mean m:ss."""
        times = {
            address: seconds
            for address, (column, seconds) in self.short_times.items()
            if column in columns and seconds
        }
        exact = [address for address, seconds in times.items() if seconds % 60]
        ambiguous = [address for address, seconds in times.items() if not seconds % 60]
        if exact and ambiguous:
            seconds = times[ambiguous[0]]
            raise DyadcastError(
                f"{self.path}: cell {ambiguous[0]} could be {seconds / 60:g} s or {seconds:g} s, "
                f"since its format h:mm hides the seconds of cell {exact[0]}. Format the times as "
                "h:mm:ss, and check them."
            )


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in {".xlsx", ".xlsm"}


def read_worksheets(path: Path, content: bytes) -> list[Worksheet]:
    """Parse all worksheets of a workbook. `path` is only named in errors."""
    worksheets, cell_count = [], 0
    with wrap_parse_errors(path, _PARSE_ERROR):
        for source in open_worksheets(path, content):
            worksheet = Worksheet(path, merged_ranges=_read_merged_ranges(content, source))
            # openpyxl also yields the empty rows and cells that precede each stored one.
            for number, row in enumerate(source.iter_rows(), 1):
                cell_count += max(len(row), 1)
                limits.TABLE_ROWS.check_value(path, number)
                limits.WORKBOOK_CELLS.check_value(path, cell_count)
                if all(cell.value is None for cell in row):
                    continue
                worksheet.rows[number] = [_format_cell(cell) for cell in row]
                for cell in filter(_is_short_time, row):
                    seconds = _get_seconds(cell.value)
                    worksheet.short_times[cell.coordinate] = cell.column - 1, seconds
            worksheets.append(worksheet)
    return worksheets


def open_worksheets(path: Path, content: bytes) -> list[Any]:
    """Check a workbook's unpacked size, and return openpyxl's read-only worksheets."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_zip_members(f"{path}, unpacked", archive.infolist(), limits.TABLE_BYTES)
        # testzip reads in chunks. openpyxl reads a whole member, even if it understates its size.
        if corrupt_member := archive.testzip():
            raise ValueError(f"{corrupt_member} is damaged")
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    worksheets: list[Any] = workbook.worksheets
    if not worksheets:
        raise ValueError("it has no worksheet")
    for worksheet in worksheets:
        worksheet.reset_dimensions()  # some writers declare wrong ones
    return worksheets


def _read_merged_ranges(content: bytes, worksheet: Any) -> list[str]:
    """Search the XML: openpyxl omits them if read-only, and otherwise allocates their cells."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read(worksheet._worksheet_path)
    return [merged_range.decode() for merged_range in _MERGED_RANGE.findall(xml)]


def _is_short_time(cell: Any) -> bool:
    """Return whether the cell holds a time whose format hides the seconds."""
    is_time = isinstance(cell.value, datetime.time | datetime.timedelta)
    return is_time and "s" not in cell.number_format.lower()


def _get_seconds(time: datetime.time | datetime.timedelta) -> float:
    if isinstance(time, datetime.time):
        time = datetime.datetime.combine(datetime.date.min, time) - datetime.datetime.min
    return time.total_seconds()


def _format_cell(cell: Any) -> str:
    """Return the value that the user typed. A time is returned in seconds."""
    if (value := cell.value) is None:
        return ""
    if isinstance(value, datetime.time | datetime.timedelta):
        seconds = _get_seconds(value)
        # Excel stores a typed "1:23" as 1:23:00 in the format h:mm.
        is_typed_as_minutes = _is_short_time(cell) and seconds % 60 == 0
        return str(seconds / 60 if is_typed_as_minutes else seconds)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in {int, float} and value == int(value):
        is_zero_padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(cell.number_format) if is_zero_padded else 0)
    return str(value)
