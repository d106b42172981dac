"""Editing cells and rows of a user's table while preserving the rest of the file.

A round trip through a table library would change a text file's quoting, and drop a workbook's
charts and cached formula values.
"""

import io
import os
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from xml.dom import minidom

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter

from dyadcast.errors import DyadcastError
from dyadcast.io.atomic import write_atomically
from dyadcast.io.number_parsing import parse_number
from dyadcast.io.reading import wrap_parse_errors
from dyadcast.io.tables.reader import (
    SEPARATORS,
    Row,
    Table,
    detect_encoding,
    iterate_time_cells,
    parse_table,
    read_table_bytes,
)
from dyadcast.io.tables.workbook import is_workbook, open_worksheets

RowValues = dict[str, str | int | float]  # by column name
type _IndexedValues = dict[int, str | int | float]  # by column index, from 0
type _Replacements = dict[int, list[_IndexedValues]]  # as in `TableEdit.replaced`


class ConcurrentEditError(DyadcastError):
    """The file has changed since it was read."""


@dataclass
class TableEdit:
    """Changes to a table's rows.

    Attributes:
        added: The rows to append.
        replaced: By row number, the copies that replace the row, each given by its changed cells.
            An empty list deletes the row.
    """

    added: list[RowValues] = field(default_factory=list)
    replaced: dict[int, list[RowValues]] = field(default_factory=dict)


def apply_edit(path: Path, content: bytes, table: Table, edit: TableEdit) -> bytes:
    """Return `content`, from which `table` was parsed, with `edit` applied. No file is written.

    Missing columns are appended. The result is verified by parsing it again.
    """
    edited_columns = set[str]().union(*edit.added, *chain.from_iterable(edit.replaced.values()))
    new_columns = sorted(edited_columns - set(table.header))
    header = table.header + new_columns

    def index_values(values: RowValues) -> _IndexedValues:
        return {header.index(column): value for column, value in values.items()}

    added = [index_values(values) for values in edit.added]
    replaced = {number: list(map(index_values, copies)) for number, copies in edit.replaced.items()}
    if new_columns:
        replaced[table.header_row] = [index_values({column: column for column in new_columns})]
    with wrap_parse_errors(path, "cannot be edited safely. Edit it manually"):
        if is_workbook(path):
            new_content = _edit_workbook(path, content, table.layout_index, replaced, added)
        else:
            encoding = detect_encoding(path, content)
            text = _edit_text(content.decode(encoding), table, len(header), replaced, added)
            # An added id may be non-ASCII.
            new_content = text.encode("utf-8" if encoding == "ascii" else encoding)
        new_table = parse_table(path, new_content, table.required_columns, table.optional_columns)
        _verify_edit(table, edit, new_table)
    return new_content


def write_if_unchanged(path: Path, old_content: bytes | None, new_content: bytes) -> None:
    """Replace a file atomically, keeping its permissions and any symlink to it.

    Raises:
        ConcurrentEditError: If the file differs from `old_content`, which is None for no file.
    """
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.write_bytes(new_content)
        current_content = read_table_bytes(path) if path.exists() else None
        if current_content != old_content:
            raise ConcurrentEditError(
                f"{path}: was modified by another program, so nothing was written. Try again."
            )
        if old_content:
            if not os.access(path, os.W_OK):
                raise DyadcastError(f"{path}: is read-only")
            shutil.copymode(path, temporary_path)


def _verify_edit(old_table: Table, edit: TableEdit, new_table: Table) -> None:
    """Raise `ValueError` unless `new_table` has the expected rows, in any order."""
    expected = [
        _get_values(row) | changes
        for row in old_table.rows
        for changes in edit.replaced.get(row.number, [{}])
    ]
    expected += edit.added
    actual = [_get_values(row) for row in new_table.rows]
    if Counter(map(_normalize_row, actual)) != Counter(map(_normalize_row, expected)):
        raise ValueError("the edited table would not contain the expected rows")


def _get_values(row: Row) -> RowValues:
    return {column: row[column] for column in row.cells}  # with decimal commas resolved


def _normalize_row(values: RowValues) -> frozenset[tuple[str, str | float]]:
    """Return a comparison key that ignores empty cells and the formatting of numbers."""
    items: set[tuple[str, str | float]] = set()
    for column, value in values.items():
        try:
            items.add((column, parse_number(str(value))))
        except DyadcastError:
            if value != "":
                items.add((column, str(value)))
    return frozenset(items)


def _edit_text(
    text: str, table: Table, column_count: int, replaced: _Replacements, added: list[_IndexedValues]
) -> str:
    separator = SEPARATORS[table.layout_index]
    records = list(_split_records(text, separator))
    _, _, first_line_ending = records[0]
    newline = first_line_ending or "\n"
    decimal_mark = _choose_decimal_mark(table, separator)

    def format_row(old_cells: list[str], changes: _IndexedValues) -> str:
        cells = old_cells + [""] * (column_count - len(old_cells))
        for index, value in changes.items():
            is_float = isinstance(value, float)
            cells[index] = str(value).replace(".", decimal_mark) if is_float else str(value)
        return separator.join(cells)

    has_new_columns = column_count > len(table.header)
    data_row_numbers = {row.number for row in table.rows}
    chunks = []
    for number, cells, line_ending in records:
        if number in replaced:
            lines = [format_row(cells, changes) for changes in replaced[number]]
        elif has_new_columns and number in data_row_numbers:
            lines = [format_row(cells, {})]
        else:
            lines = [separator.join(cells)]
        if lines:
            chunks.append(newline.join(lines) + line_ending)
    new_text = "".join(chunks)
    if added and not new_text.endswith(("\r", "\n")):
        new_text += newline
    return new_text + "".join(format_row([], values) + newline for values in added)


def _choose_decimal_mark(table: Table, separator: str) -> str:
    """Return a comma for a semicolon-separated table, unless its times use only points.

    In the locales that use semicolons, a spreadsheet reads a point as a thousands separator.
    """
    matches = (re.search(r"\d([.,])\d", cell) for cell in iterate_time_cells(table.rows))
    marks = {match[1] for match in matches if match}
    return "," if separator == ";" and marks != {"."} else "."


def _split_records(text: str, separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Yield each row's first line number, its verbatim cells and its line ending."""
    escaped = re.escape(separator)
    quoted_text = r' *"(?:[^"]++|"")*+"'
    cell_and_terminator = rf"((?:{quoted_text})?[^{escaped}\r\n]*)({escaped}|\r\n|\r|\n|\Z)"
    number, cells = 1, []
    for cell, terminator in re.findall(cell_and_terminator, text):
        cells.append(cell)
        if terminator != separator:
            yield number, cells, terminator
            quoted_newlines = re.findall(r"\r\n|\r|\n", separator.join(cells))
            number += 1 + len(quoted_newlines)
            cells = []


def _edit_workbook(
    path: Path,
    content: bytes,
    worksheet_index: int,
    replaced: _Replacements,
    added: list[_IndexedValues],
) -> bytes:
    """Rewrite one worksheet's XML, and copy the archive's other members.

    No row moves, since that would invalidate formulas and comments. A deleted row is cleared, and
    a row's additional copies are appended.
    """
    worksheet = open_worksheets(path, content)[worksheet_index]
    member_name = worksheet._worksheet_path
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old_archive:
        editor = _WorksheetEditor(worksheet, old_archive.read(member_name))
        for number, copies in replaced.items():
            for values in copies[1:]:
                editor.append_row(values, template_row=number)
            if copies:
                editor.set_cells(number, copies[0])
            else:
                editor.clear_row(number)
        for values in added:
            editor.append_row(values)
        with zipfile.ZipFile(buffer, "w") as new_archive:
            for member in old_archive.infolist():
                is_edited = member.filename == member_name
                data = editor.to_xml() if is_edited else old_archive.read(member)
                new_archive.writestr(member, data)
    return buffer.getvalue()


class _WorksheetEditor:
    """Edits a worksheet's SpreadsheetML. Row numbers start at 1, and column indices at 0.

    A cell is an element `c` with the attributes `r` (address), `s` (style) and `t` (type). This
    uses minidom, since Excel needs the namespace prefixes that ElementTree would rename.
    """

    def __init__(self, worksheet: Any, xml: bytes) -> None:
        self._worksheet = worksheet
        self._document: Any = minidom.parseString(xml)
        for dimension in self._document.getElementsByTagNameNS("*", "dimension"):
            dimension.parentNode.removeChild(dimension)  # type: ignore[union-attr]
        (self._sheet_data,) = self._document.getElementsByTagNameNS("*", "sheetData")
        self._prefix = self._sheet_data.tagName.removesuffix("sheetData")
        self._rows = self._index_rows()
        self._last_row_number = max(
            number
            for number, row in self._rows.items()
            if any(cell.hasChildNodes() for cell in self._find_elements(row, "c"))
        )
        # A merged range would hide the cells of a row that is appended inside it.
        for merged_range in self._find_elements(self._document, "mergeCell"):
            last_address = merged_range.getAttribute("ref").split(":")[-1]
            bottom, _ = coordinate_to_tuple(last_address)
            self._last_row_number = max(self._last_row_number, bottom)

    def to_xml(self) -> bytes:
        return self._document.toxml("UTF-8", standalone=True)

    def set_cells(self, number: int, values: _IndexedValues) -> None:
        for column, value in values.items():
            cell = self._ensure_cell(number, column)
            self._clear_cell(cell)
            number_format = self._get_number_format(cell)
            if is_date_format(number_format) or (number_format == "0" and isinstance(value, float)):
                cell.removeAttribute("s")  # it would display seconds as days, or round them
            cell_type, tags = ("inlineStr", ["is", "t"]) if isinstance(value, str) else ("n", ["v"])
            cell.setAttribute("t", cell_type)
            parent = cell
            for tag in tags:
                parent = parent.appendChild(self._document.createElement(self._prefix + tag))
            parent.appendChild(self._document.createTextNode(str(value)))

    def clear_row(self, number: int) -> None:
        for cell in self._get_cells(number).values():
            self._clear_cell(cell)

    def append_row(self, values: _IndexedValues, template_row: int | None = None) -> None:
        """Append a row, whose cells outside `values` are copied from `template_row`."""
        self._last_row_number += 1
        template_cells = self._get_cells(template_row) if template_row else {}
        for column, template_cell in template_cells.items():
            self._reject_formula(template_cell)
            cell = self._ensure_cell(self._last_row_number, column)
            clone = template_cell.cloneNode(True)
            clone.setAttribute("r", cell.getAttribute("r"))
            cell.parentNode.replaceChild(clone, cell)
        self.set_cells(self._last_row_number, values)

    def _index_rows(self) -> dict[int, Any]:
        """Return the rows by number, and set the attribute `r` where a row or cell omits it."""
        rows, number = {}, 0
        for row in self._find_elements(self._sheet_data, "row"):
            number = int(row.getAttribute("r") or number + 1)
            row.setAttribute("r", str(number))
            rows[number] = row
            column_number = 0
            for cell in self._find_elements(row, "c"):
                if not cell.getAttribute("r"):
                    cell.setAttribute("r", f"{get_column_letter(column_number + 1)}{number}")
                _, column_number = coordinate_to_tuple(cell.getAttribute("r"))
        return rows

    def _find_elements(self, parent: Any, tag: str) -> list[Any]:
        return parent.getElementsByTagName(self._prefix + tag)

    def _get_cells(self, number: int) -> dict[int, Any]:
        """Return the cells of row `number` by column index."""
        cells = self._find_elements(self._rows[number], "c")
        return {coordinate_to_tuple(cell.getAttribute("r"))[1] - 1: cell for cell in cells}

    def _ensure_cell(self, number: int, column: int) -> Any:
        row = self._ensure_child(self._sheet_data, self._rows, number, "row", str(number))
        if row.hasAttribute("spans"):
            row.removeAttribute("spans")
        address = f"{get_column_letter(column + 1)}{number}"
        return self._ensure_child(row, self._get_cells(number), column, "c", address)

    def _ensure_child(
        self, parent: Any, children: dict[int, Any], index: int, tag: str, address: str
    ) -> Any:
        """Return `children[index]`, first inserting it into `children` and `parent` if absent."""
        if index not in children:
            next_index = min((other for other in children if other > index), default=None)
            next_sibling = None if next_index is None else children[next_index]
            children[index] = self._document.createElement(self._prefix + tag)
            children[index].setAttribute("r", address)
            parent.insertBefore(children[index], next_sibling)
        return children[index]

    def _reject_formula(self, cell: Any) -> None:
        if self._find_elements(cell, "f"):
            raise ValueError(f"{cell.getAttribute('r')} holds a formula")

    def _clear_cell(self, cell: Any) -> None:
        self._reject_formula(cell)
        for child in list(cell.childNodes):
            cell.removeChild(child)
        if cell.hasAttribute("t"):
            cell.removeAttribute("t")

    def _get_number_format(self, cell: Any) -> str:
        style_id = int(cell.getAttribute("s") or 0)
        if not style_id:
            return ""
        return ReadOnlyCell(self._worksheet, 1, 1, None, style_id=style_id).number_format
