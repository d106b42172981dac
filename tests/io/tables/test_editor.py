import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference

from dyadcast import DyadcastError
from dyadcast.io.tables.editor import TableEdit, apply_edit, write_if_unchanged
from dyadcast.io.tables.labels import parse_label_table
from dyadcast.io.tables.reader import parse_table, read_table
from dyadcast.io.tables.sheet import REQUIRED_COLUMNS

HEADER, ROW = ["part", "label", "start", "end"], ["all", "correct", 0, 10]
NEW_ROW = {"part": "face", "label": "mild", "start": 1.25, "end": 2.5}


def edit_labels(name, content, **changes):
    table = parse_label_table(Path(name), content)
    return apply_edit(Path(name), content, table, TableEdit(**changes))


def create_workbook(modify=lambda worksheet: None):
    workbook = openpyxl.Workbook()
    for row in HEADER, ROW:
        workbook.active.append(row)
    modify(workbook.active)
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def load_worksheet(content):
    return openpyxl.load_workbook(io.BytesIO(content)).active


@pytest.mark.parametrize(("end", "expected"), [("10,5", "1,25;2,5"), ("10.5", "1.25;2.5")])
def test_added_times_use_decimal_mark_of_time_columns(end, expected):
    content = f"part;label;start;end;note\nall;correct;0;{end};2.1\n".encode()
    assert (
        edit_labels("a.csv", content, added=[NEW_ROW])
        == content + f"face;mild;{expected};\n".encode()
    )


def test_appends_row_below_merged_cells():
    content = edit_labels(
        "a.xlsx", create_workbook(lambda worksheet: worksheet.merge_cells("A3:D3")), added=[NEW_ROW]
    )
    assert list(load_worksheet(content).values)[-1] == tuple(NEW_ROW.values())


def test_edits_worksheet_without_cell_addresses():
    without_addresses = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(create_workbook())) as old,
        zipfile.ZipFile(without_addresses, "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, re.sub(rb' r="\w+"', b"", old.read(name)))
    rows = load_worksheet(
        edit_labels("a.xlsx", without_addresses.getvalue(), added=[NEW_ROW])
    ).values
    assert list(map(list, rows)) == [HEADER, ROW, list(NEW_ROW.values())]


def test_resets_number_format_that_would_round():
    content = create_workbook(lambda worksheet: setattr(worksheet["D2"], "number_format", "0"))
    cell = load_worksheet(edit_labels("a.xlsx", content, replaced={2: [{"end": 1.44}]}))["D2"]
    assert (cell.value, cell.number_format) == (1.44, "General")


def write_offsets(path, offsets):
    content = path.read_bytes()
    edit = TableEdit(replaced={row: [{"offset": offset}] for row, offset in offsets.items()})
    write_if_unchanged(
        path, content, apply_edit(path, content, parse_table(path, content, REQUIRED_COLUMNS), edit)
    )


@pytest.mark.parametrize(
    ("before", "after", "encoding"),
    [
        (
            'Study é\r\nSession;task;participant;source;note\r\n"01";t;a;a.mp4;"x;\ny ""z"""\r\n'
            "01;t; b ;b.mp4\r\n\r\n# the end",
            'Study é\r\nSession;task;participant;source;note;offset\r\n"01";t;a;a.mp4;"x;\ny ""z"""'
            ";\r\n01;t; b ;b.mp4;;-1,5\r\n\r\n# the end",
            "utf-8-sig",
        ),
        (
            "session\toffset\ttask\tparticipant\tsource\n\n# é\n1\t\tt\ta\t=1+1\n1\tNA\tt\tb\tb\n",
            "session\toffset\ttask\tparticipant\tsource\n\n# é\n1\t\tt\ta\t=1+1\n"
            "1\t-1.5\tt\tb\tb\n",
            "utf-16",
        ),
    ],
)
def test_text_edit_changes_only_the_edited_cells(tmp_path, before, after, encoding):
    sheet = tmp_path / "sheet.csv"
    sheet.write_bytes(before.encode(encoding))
    sheet.chmod(0o664)
    write_offsets(sheet, {read_table(sheet, REQUIRED_COLUMNS)[1].number: -1.5})
    assert sheet.read_bytes() == after.encode(encoding)
    assert sheet.stat().st_mode & 0o777 == 0o664


def read_zip_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("fifth_column", ["offset", "age"])
def test_workbook_edit_preserves_worksheets_charts_formats_and_formulas(tmp_path, fifth_column):
    workbook, path, member = (
        openpyxl.Workbook(),
        tmp_path / "sheet.xlsx",
        "xl/worksheets/sheet2.xml",
    )
    workbook.active["A1"] = "Notes"
    worksheet = workbook.create_sheet("people")
    for row in (
        ["Title"],
        [*REQUIRED_COLUMNS, fifth_column, "sum"],
        [7, "t", "a", "a"],
        [7, "t", "b", "b", None, "=1+1"],
    ):
        worksheet.append(row)
    worksheet["A4"].number_format = "000"
    chart = BarChart()
    worksheet.add_chart(chart, "J2")
    chart.add_data(Reference(worksheet, 1, 3, 1, 4))
    workbook.save(path)
    before = read_zip_members(path)
    before[member] = before[member].replace(b"<v />", b"<v>2</v>").replace(b"<v/>", b"<v>2</v>")
    with zipfile.ZipFile(path, "w") as archive:  # as Excel saves it, with the formula's value
        for name, content in before.items():
            archive.writestr(name, content)

    write_offsets(path, {4: -1.5})
    assert {
        name for name, content in before.items() if read_zip_members(path)[name] != content
    } == {member}
    worksheet = openpyxl.load_workbook(path)["people"]
    column = "E" if fifth_column == "offset" else "G"
    assert [worksheet[f"{column}{row}"].value for row in (2, 3, 4)] == ["offset", None, -1.5]
    assert (worksheet["F4"].value, worksheet["A4"].number_format) == ("=1+1", "000")
    assert openpyxl.load_workbook(path, data_only=True)["people"]["F4"].value == 2


def test_rejects_write_after_concurrent_edit(tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("mine")
    with pytest.raises(DyadcastError, match="was modified by another program"):
        write_if_unchanged(sheet, b"as it was read", b"edited")
    assert sheet.read_text() == "mine"
