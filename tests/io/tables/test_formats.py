"""Variants of ids, column names, encodings, workbook cells and label files."""

import datetime

import openpyxl
import pytest
from support import make_still_track

from dyadcast import DyadcastError
from dyadcast.corpus import TrackKey
from dyadcast.io import parquet
from dyadcast.io.tables.editor import TableEdit, apply_edit
from dyadcast.io.tables.labels import parse_label_table, read_labels
from dyadcast.io.tables.reader import parse_table
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.stages.export import export

HEADER = ["session", "task", "participant", "source"]
ANNA, BEN = ["1", "talk", "anna", "a.mp4"], ["1", "talk", "ben", "b.mp4"]
LABELS = [["part", "label", "start", "end"], ["face", "mild", 1, 2]]


@pytest.fixture(autouse=True)
def create_videos(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.mp4").write_text(name)


def write_table(path, rows, separator="\t", encoding="utf-8", merged=(), time_format="h:mm"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".xlsx":
        path.write_text("\n".join(separator.join(map(str, row)) for row in rows), encoding)
        return path
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
        for cell in workbook.active[workbook.active.max_row]:
            if isinstance(cell.value, datetime.time | datetime.timedelta):
                cell.number_format = time_format
    for merged_range in merged:
        workbook.active.merge_cells(merged_range)
    workbook.save(path)
    return path


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(*rows, name="sheet.csv", **options):
        return read_sheet(write_table(tmp_path / name, rows, **options))

    return read_rows


@pytest.mark.parametrize("name", ["O\u2019Brien", "प्रिया", "น้ำฝน", "Marcel·lí", "語" * 60])
def test_accepts_ids_in_any_script(read_rows, name):
    assert read_rows(HEADER, ["1", "talk", name, "a.mp4"])[0].key.participant == name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("D'Arcy", "contains \"'\", which is unsafe in a job's shell command. Use the typographic"),
        ("D\uff07Arcy", "unsafe in a job's shell command"),
        *((f"a{character}b", "unsafe in a job's shell command") for character in '"$`'),
        *((f"a{character}b", f"contains '{character}'") for character in "{}/=,"),
        ("a.", "ends with a dot"),
        ("a" * 61, "has 61 characters"),
    ],
)
def test_rejects_unsafe_id(read_rows, name, message):
    with pytest.raises(DyadcastError, match=f"row 2: participant: .*{message}"):
        read_rows(HEADER, ["1", "talk", name, "a.mp4"])


def test_longest_ids_fit_elan_file_names(read_rows, tmp_path):
    session, task = "語" * 60, "t" * 39
    with pytest.raises(DyadcastError, match="row 2: session, task and participant have 221 bytes"):
        read_rows(HEADER, [session, task, "pp", "a.mp4"])
    assert read_rows(HEADER, [session, task, "p", "a.mp4"])[0].key == (session, task, "p")
    parquet.save_track(make_still_track(3), tmp_path / "p.parquet")
    export(tmp_path / "p.parquet", tmp_path / f"elan/{session}_{task}.eaf")
    lengths = [len(path.name.encode()) for path in (tmp_path / "elan").iterdir()]
    assert len(lengths) == 3
    assert max(lengths) + len(" 2027-01-07 10.00.00") <= 255


@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize(("first", "second"), [("012", "12"), ("P01", "p1"), ("3", "3.0")])
def test_rejects_two_spellings_of_one_id(read_rows, column, first, second):
    rows = [ANNA.copy(), BEN.copy()]
    rows[0][column], rows[1][column] = first, second
    with pytest.raises(DyadcastError, match=f"{HEADER[column]} '{second}' is spelt '{first}'"):
        read_rows(HEADER, *rows)


def test_inner_zeros_distinguish_ids(read_rows):
    sessions = ["0", "1", "10", "100", "101", "11", "1.05", "1.5"]
    entries = read_rows(HEADER, *([session, *ANNA[1:]] for session in sessions))
    assert [entry.key.session for entry in entries] == sessions


@pytest.mark.parametrize(
    ("name", "intended"),
    [
        *((name, "start") for name in ("Start [min:s]", "start_frame", "StartTime", "onset")),
        *((name, "end") for name in ("stop", "End time in ms", "t_end", "last frame", "to")),
        *((name, "offset") for name in ("offset_ms", "sync offset", "ofset (s)")),
        *((name, "mirrored") for name in ("mirror", "Flipped?", "is_mirrored")),
        ("label file", "labels"),
        ("ROI", "region"),
    ],
)
def test_rejects_misnamed_column(read_rows, name, intended):
    for empty_columns in [], [intended]:  # `init` writes empty ones
        with pytest.raises(DyadcastError, match=f"is not read. Rename it to {intended}"):
            read_rows([*HEADER, name, *empty_columns], ANNA, [*BEN, 1])


def test_ignores_unrelated_columns(read_rows):
    notes = {"start_date": "2026-01-02", "from": "Peru", "gender": 1, "sample_size": 2}
    notes |= {"end": 2, "end_frame": 50, "camera": 1, "friend": 1, "duration": 3}
    (entry,) = read_rows([*HEADER, *notes], [*ANNA, *notes.values()])
    assert (entry.person.start, entry.person.end) == (None, 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
@pytest.mark.parametrize("name", ["Åsa", "Inês", "Søren", "Šárka", "ÄÖ", "D\u2019Arcy"])
def test_detects_encoding_from_one_accented_name(read_rows, name, encoding):
    rows = [*HEADER, "note"], [*BEN, "x" * 100_000], [2, *BEN[1:], "x" * 100_000]
    entries = read_rows(*rows, [3, "talk", name, "a.mp4"], encoding=encoding)
    assert entries[-1].key.participant == name


@pytest.mark.parametrize(("note", "encoding"), [("café", "cp1252"), ("cafe", "utf-8")])
def test_edit_preserves_encoding_and_extends_ascii_to_utf_8(tmp_path, note, encoding):
    path, text = tmp_path / "a.csv", f"part,label,participant,note\nall,mild,a,{note}\n"
    content = text.encode(encoding)
    edit = TableEdit(added=[{"part": "face", "label": "mild", "participant": "Zoë"}])
    expected = f"{text}face,mild,Zoë,\n".encode(encoding)
    assert apply_edit(path, content, parse_label_table(path, content), edit) == expected


def test_rejects_binary_file(tmp_path):
    (tmp_path / "sheet.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100))
    with pytest.raises(DyadcastError, match=r"sheet\.xls: is not UTF-8, UTF-16 or Windows-1252"):
        read_sheet(tmp_path / "sheet.xls")


def test_rejects_thousands_point_among_decimal_commas(read_rows):
    rows = [*HEADER, "end"], [*ANNA, "2.400"]
    assert read_rows(*rows, [*BEN, "7.5"], separator=";")[0].person.end == 2.4
    with pytest.raises(DyadcastError, match=r"row 2: end: '2\.400' could be 2400 or 2\.4"):
        read_rows(*rows, [*BEN, "7,5"], separator=";")


def test_formula_error_in_first_column_is_not_a_comment(read_rows):
    with pytest.raises(DyadcastError, match="row 3: session: '#REF!'"):
        read_rows(HEADER, ANNA, ["#REF!", *BEN[1:]])


def test_merged_cell_applies_to_all_spanned_rows(read_rows):
    entries = read_rows(
        ["Study"],
        [*HEADER, "start", "end", "note"],
        [*ANNA, 3, 9, "both"],
        [None, None, *BEN[2:]],
        [],
        [2, *ANNA[1:]],
        name="sheet.xlsx",
        merged=["A1:G1", "A3:A5", "B3:B4", "E3:E4", "G3:K4"],
    )
    assert [(str(entry.key), entry.person.start, entry.person.end) for entry in entries] == [
        ("1/talk/anna", 3, 9),
        ("1/talk/ben", 3, None),
        ("2/talk/anna", None, None),
    ]


def test_rejects_edit_inside_merged_range(tmp_path):
    rows = [*HEADER, "offset"], [*ANNA, 1], BEN
    path = write_table(tmp_path / "sheet.xlsx", rows, merged=["E2:E3"])
    table = parse_table(path, path.read_bytes(), HEADER)
    with pytest.raises(DyadcastError, match="cannot be edited safely"):
        apply_edit(path, path.read_bytes(), table, TableEdit(replaced={3: [{"offset": 2.5}]}))


@pytest.mark.parametrize(
    ("time", "time_format", "expected"),
    [
        (datetime.time(0, 2, 5), "h:mm", 125),
        (datetime.timedelta(seconds=3725.5), "[h]:mm", 3725.5),
        (datetime.time(2, 5), "h:mm", 125),
        (datetime.time(0, 2), "h:mm:ss", 120),
    ],
)
def test_converts_workbook_time_to_seconds(read_rows, time, time_format, expected):
    rows = [*HEADER, "end", "recorded at"], [*ANNA, time, datetime.time(14, 3, 27)]
    assert read_rows(*rows, name="sheet.xlsx", time_format=time_format)[0].person.end == expected


def test_rejects_ambiguous_times_with_hidden_seconds(read_rows):
    rows = [*HEADER, "start", "end"], [*ANNA, datetime.time(0, 2), datetime.time(0, 2, 5)]
    with pytest.raises(DyadcastError, match=r"sheet\.xlsx: cell E2 could be 2 s or 120 s"):
        read_rows(*rows, name="sheet.xlsx")


@pytest.mark.parametrize("name", ["anna.xlsx", "anna.tsv", "anna.CSV", "anna.txt", "Anna.XLSX"])
def test_reads_labels_in_any_table_format(read_rows, tmp_path, name):
    path = write_table(tmp_path / "labels/1/talk" / name, LABELS)
    path.with_name(f"~${name}").write_text("Excel's lock file")
    anna, ben = read_rows(HEADER, ANNA, BEN)
    assert (anna.label_path, anna.labels.items[0].end, ben.labels) == (path, 2, None)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1/talk/anna.csv", "1/talk/anna.xlsx"], r"anna\.csv and .*anna\.xlsx are both for"),
        (["01/talk/anna.xlsx"], r"anna\.xlsx would be ignored, since its row is now 1/talk/anna"),
        (["01/talk/anna.tsv", "1/talk/anna.csv"], r"anna\.tsv would be ignored"),
    ],
)
def test_rejects_label_file_that_would_be_ignored(read_rows, tmp_path, names, message):
    for name in names:
        write_table(tmp_path / "labels" / name, LABELS)
    with pytest.raises(DyadcastError, match=message):
        read_rows(HEADER, ANNA)


def test_rejects_labels_in_unsupported_format(read_rows, tmp_path):
    path = write_table(tmp_path / "labels/1/talk/anna.xlsx", LABELS)
    path.rename(path.with_suffix(".ods"))
    with pytest.raises(DyadcastError, match=r"anna\.ods: .*Save it as 'CSV UTF-8' or xlsx"):
        read_rows(HEADER, ANNA)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([7, 0, 5], "participant '7' is spelt '007' in the sheet"),
        (["007", "2.000", 5000], r"start_frame: '2\.000' could be 2 or 2000"),
    ],
)
def test_rejects_ambiguous_label_row(tmp_path, row, message):
    rows = ["part", "label", "participant", "start_frame", "end_frame"], ["face", "mild", *row]
    with pytest.raises(DyadcastError, match=f"row 2: {message}"):
        read_labels(write_table(tmp_path / "a.csv", rows), [TrackKey("1", "talk", "007")])
