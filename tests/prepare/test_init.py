"""`dyadcast init`. The drafted sheets are checked with the workflow's reader."""

from fractions import Fraction
from pathlib import PurePosixPath

import av
import pytest
from scenes import create_black_frames, write_video_with_audio
from support import write_video

from dyadcast.config import parse_config
from dyadcast.io.config_file import read_yaml
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.prepare import recordings
from dyadcast.prepare.init import create_study
from dyadcast.prepare.recordings import guess_ids


def draft_sheet(directory, *names, videos=None):
    for name in names:
        write_video_with_audio(directory / name, create_black_frames(2), 1)
    output = "\n".join(create_study(directory, videos))
    entries = read_sheet(directory / "recordings.tsv")
    return sorted([file.name for file in entry.source.files] for entry in entries), output


@pytest.mark.parametrize(
    ("paths", "ids"),
    [
        ("01_anna 01_ben 02_cy 02_di", "01/anna 01/ben 02/cy 02/di"),
        ("7_cam1 7_cam2 8_cam1 8_cam2", "7/7_cam1 7/7_cam2 8/8_cam1 8/8_cam2"),
        ("camA/1 camA/2 camB/1 camB/2", "1/1_camA 2/2_camA 1/1_camB 2/2_camB"),
        ("s1/left/GH010042 s1/right/00007", "s1/left s1/right"),
        ("s1/anna s1/ben s2/cy", "s1/anna s1/ben s2_cy/cy"),
        ("MVI_0001 MVI_0002", "MVI_0001/MVI_0001 MVI_0002/MVI_0002"),
        ("1_cam1 1_cam2 1_cam3", "1_cam1/1_cam1 1_cam2/1_cam2 1_cam3/1_cam3"),
    ],
)
def test_guesses_partners_from_paths(paths, ids):
    guessed = guess_ids(list(map(PurePosixPath, paths.split())))
    assert ["/".join(pair) for pair in guessed] == ids.split()


def test_joins_chapters_into_one_row(tmp_path):
    chaptered = [["GH010042.MP4", "GH020042.MP4"], ["GOPR0007.MP4", "GP010007.MP4"]]
    chaptered += [["talk_part9.mov", "talk_part10.mov"]]
    single = [["GH010043.MP4"], ["MVI_0001.MOV"], ["MVI_0002.MOV"], ["C0003.MP4"]]
    for number, second in enumerate(["00", "02", "30"], 1):  # each lasts two seconds
        write_video_with_audio(
            tmp_path / f"C000{number}.MP4",
            create_black_frames(2),
            1,
            creation_time=f"2026-01-01T10:00:{second}Z",
        )
    files, output = draft_sheet(
        tmp_path, *(name for names in chaptered + single[:-1] for name in names)
    )
    assert files == sorted([*chaptered, *single, ["C0001.MP4", "C0002.MP4"]])
    assert "Joined as one recording: GH010042.MP4, GH020042.MP4" in output


def test_joins_files_with_continuous_timestamps(tmp_path):
    for number, first_pts in enumerate([25, 75, 25]):
        with av.open(tmp_path / f"0000{number}.MTS", "w", "mpegts") as container:
            stream = container.add_stream("libx264", 25, width=32, height=32)
            for pts, image in enumerate(create_black_frames(50), first_pts):
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts, frame.time_base = pts, Fraction(1, 25)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    assert draft_sheet(tmp_path)[0] == [["00000.MTS", "00001.MTS"], ["00002.MTS"]]


def test_joins_file_at_size_limit_with_next(tmp_path, monkeypatch):
    full_file = write_video(tmp_path / "MVI_0001.MOV", create_black_frames(200))
    monkeypatch.setattr(recordings, "_FILE_SIZE_LIMITS", [full_file.stat().st_size + 10])
    files, _ = draft_sheet(tmp_path, "MVI_0002.MOV", "MVI_0003.MOV")
    assert files == [["MVI_0001.MOV", "MVI_0002.MOV"], ["MVI_0003.MOV"]]


def test_escapes_or_skips_unusual_file_names(tmp_path):
    names = ["=1+1.mp4", "<script>.mp4", "a b;c.mp4", "A B,C.mp4", "~.mp4", "#é 模型.mp4", " x.mp4"]
    (tmp_path / "broken.mov").write_text("no video")
    (tmp_path / "._a b;c.mp4").write_text("macOS leaves these on memory cards")
    files, output = draft_sheet(tmp_path, *names, "a|b.mp4", "results/exports/overlay.mp4")
    assert files == sorted([name] for name in names)
    assert output.count("Left out") == 2
    assert "broken.mov: cannot be read" in output
    assert "a|b" in output
    cells = (tmp_path / "recordings.tsv").read_text("utf-8-sig").split()
    assert "./=1+1.mp4" in cells
    assert not any(cell[0] in "=+-@" for cell in cells)


def test_accepts_external_video_directory_and_exports_only_csv(tmp_path):
    write_video_with_audio(tmp_path / "card/1.mp4", create_black_frames(2), 1)
    assert draft_sheet(tmp_path / "study", videos=tmp_path / "card")[0] == [["1.mp4"]]
    assert parse_config(read_yaml(tmp_path / "study/config/config.yaml")).exports == ["csv"]


def test_guessed_ids_are_valid_in_any_script(tmp_path):
    names = ["01_cam1", "01_cam2", "1_cam1", "1_cam2", "प्रिया", "น้ำฝน", "語" * 80, "O'Brien"]
    draft_sheet(tmp_path, *(f"{name}.mp4" for name in names))
    participants = {entry.key.participant for entry in read_sheet(tmp_path / "recordings.tsv")}
    assert len(participants) == 8
    assert {"प्रिया", "น้ำฝน", "語" * 33, "O_Brien"} < participants


def test_instructions_for_two_person_video_give_valid_sheet(tmp_path):
    _, output = draft_sheet(tmp_path, "wide.mp4")
    assert "its own participant, and set region to left in one, right in the other" in output
    sheet = tmp_path / "recordings.tsv"
    header, row = sheet.read_text().splitlines()
    copy = row.replace("talk\twide", "talk\tben")
    sheet.write_text(f"{header}\n{row}left\n{copy}right\n")
    people = {str(entry.key): entry.person.region.x0 for entry in read_sheet(sheet)}
    assert people == {"wide/talk/wide": 0, "wide/talk/ben": 0.5}
