"""An input over a limit is rejected cheaply, with the file, the value and the limit named."""

import io
import json
import re
import shutil
import signal
import struct
import wave
import zipfile
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from multiprocessing import get_context
from pathlib import Path

import av
import cv2
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from keypoint_files import create_keypoints, write_mediapipe
from releases import write_with_h5py
from stored.reading import HERE
from support import ROOT, make_still_track, write_video

from dyadcast import DyadcastError, load, load_model
from dyadcast.config import KeypointSettings
from dyadcast.corpus import Source
from dyadcast.evaluate.challenge.submission import read_submission
from dyadcast.features.vggish import Vggish
from dyadcast.io import checkpoints, limits, parquet
from dyadcast.io.audio import read_audio
from dyadcast.io.config_file import read_yaml
from dyadcast.io.keypoints.formats import check_keypoints, read_keypoints
from dyadcast.io.media import read_video_header
from dyadcast.io.srt import read_srt
from dyadcast.io.tables.segment_list import count_segment_rows
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.io.udiva.annotations import read_annotations
from dyadcast.io.udiva.release import read_time_intervals
from dyadcast.io.video import Video

pytest.importorskip("resource", reason="memory is capped as Linux does it")

MAX_CPU_SECONDS = 10
MAX_EXTRA_MEGABYTES = 400  # beyond what the test process has mapped
SHEET_HEADER = "session,task,participant,source,start,offset,fps,size\n"
POINTS = create_keypoints(np.random.default_rng(0), 2)
BLACK_FRAMES = np.zeros((2, 16, 16, 3), np.uint8)


def write_text(name, content):
    Path(name).write_text(content)
    return Path(name)


def write_sparse_file(name, size):
    """Write a file of `size` bytes that uses no disk space."""
    with Path(name).open("wb") as file:
        file.truncate(size)
    return Path(name)


def write_zip(name, members, method=zipfile.ZIP_DEFLATED, declared_size=None):
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
        archive.filelist[0].file_size = declared_size or archive.filelist[0].file_size
    return Path(name)


def write_sheet(cells):
    write_text("v.mp4", "video")
    return write_text("a.csv", f"{SHEET_HEADER}1,t,p,v.mp4,{cells}")


def write_workbook(rows):
    empty = io.BytesIO()
    openpyxl.Workbook().save(empty)
    with zipfile.ZipFile(empty) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    member = "xl/worksheets/sheet1.xml"
    members[member] = re.sub(
        rb"<sheetData.*?>(</sheetData>)?",
        b"<sheetData>%s</sheetData>" % rows.encode(),
        members[member],
    )
    return write_zip("a.xlsx", members)


def write_npz(shape=None, **arrays):
    if not shape:
        np.savez("a.npz", **{"keypoints": POINTS, "fps": 25} | arrays)
        return Path("a.npz")
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, header)
    return write_zip("a.npz", {"keypoints.npy": member.getvalue()})


def write_openpose_frames(*numbers, content='{"people": []}'):
    Path("a").mkdir()
    for number in numbers:
        write_text(f"a/{number}_keypoints.json", content)
    return Path("a")


def write_mediapipe_rows(rows):
    path = write_mediapipe(Path(), POINTS, 25, (1280, 720))
    return write_text(path, path.read_text() + rows)


def write_track(**changes):
    result = make_still_track(2)
    for name, value in changes.items():
        if name in result.columns:
            result[name][-1] = value
        else:
            setattr(result, name, value)
    parquet.save_track(result, "a.parquet")
    return Path("a.parquet")


def write_long_track(rows):
    """Write a track that compresses to a few kB, since its columns are all zeros."""
    table = pa.table({"time": np.zeros(rows), "frame": np.zeros(rows, int)})
    metadata = pq.read_schema(write_track()).metadata
    pq.write_table(table.replace_schema_metadata(metadata), "a.parquet")
    return Path("a.parquet")


def write_hdf5(name="00000", **dataset):
    with h5py.File(write_with_h5py(make_still_track(1), Path("a.hdf5")), "r+") as file:
        if dataset:
            del file["00000/face/landmarks"]
            file.create_dataset("00000/face/landmarks", dtype="f4", **dataset)
        file.move("00000", name)
    return Path("a.hdf5")


def write_model(name, **changes):
    directory = shutil.copytree(HERE / "models-1" / name, Path("a"))
    header = json.loads((directory / "model.json").read_text())
    for key, values in changes.items():
        header[key] |= values
    return write_text("a/model.json", json.dumps(header)).parent


def write_png_video(width, height, valid_frame_count=0):
    """Write a PNG video whose last frame declares the given size, after some valid frames."""
    png = cv2.imencode(".png", BLACK_FRAMES[0])[1].tobytes()
    with av.open("a.mov", "w") as container:
        stream = container.add_stream("png", 25)
        encoder = stream.codec_context
        encoder.width, encoder.height = (16, 16) if valid_frame_count else (width, height)
        encoder.pix_fmt = "rgb24"
        last_png = png[:16] + struct.pack(">II", width, height) + png[24:]
        # The size of a later frame is known only after decoding, so it must be a valid image.
        if valid_frame_count and width * height < 10**8:
            last_png = cv2.imencode(".png", np.zeros((height, width), np.uint8))[1].tobytes()
        for number, content in enumerate([png] * valid_frame_count + [last_png]):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 25), True
            packet.pts, packet.dts, packet.duration = number, number, 1
            container.mux(packet)
    return Path("a.mov")


def write_wide_pixel_video():
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(255)

    images = np.zeros((1, 400, 400, 3), np.uint8)
    return write_video(Path("a.mp4"), images, preset="ultrafast", prepare=set_aspect_ratio)


def write_wav(rate):
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 1, rate, 0, "NONE", ""))
        file.writeframes(bytes(80_000))
    return Path("a.wav")


def write_audio_with_gap(timestamp):
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        for seconds in 0, timestamp:
            packet = av.Packet(bytes(1600))
            packet.stream, packet.pts, packet.time_base = stream, seconds, Fraction(1)
            container.mux(packet)
    return Path("a.mkv")


def write_yaml_aliases(levels, width):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(levels)]
    return write_text("a.yaml", "\n".join(["a0: &a0 [x]", *lines]))


def import_keypoints(path):
    source = Source((path,), 25, None if path.suffix == ".npz" else (1280, 720))
    check_keypoints(source, None)
    read_keypoints(source, None, KeypointSettings())


def decode_video(path):
    video = Video(path)
    return [frame.rgb for frame in video.decode_frames(range(len(video)))]


def decode_audio(path):
    read_audio([path], 8000, [0])


def read_interval_file(path):
    read_time_intervals([path])


def load_linear_layer(path):
    checkpoints.load_network(torch.nn.Linear(1, 1), path, "a layer")


def read_mean_array(path):
    with checkpoints.wrap_weights_errors(path, "some arrays"):
        return checkpoints.load_pickled_arrays(path)["mean"]


def format_limit_pattern(value, limit):
    return f"reaches {value}.*, over the limit of {limit}"


PIXEL_LIMIT, TIME_LIMIT, FRAME_LIMIT, UNPACKED_LIMIT = (
    "35,389,440 pixels",
    "86,400 s",
    "3,000,000",
    "4,000,000,000 bytes",
)
DEEP_NESTING = "[" * 10_000
# Per case: the reader, the file's writer, and a pattern for the message after the file's name.
CASES = {
    "frame": (
        decode_video,
        lambda: write_png_video(8000, 8000),
        format_limit_pattern("64,000,000", PIXEL_LIMIT),
    ),
    "frame later": (
        decode_video,
        lambda: write_png_video(6000, 6000, 2),
        format_limit_pattern("36,000,000", PIXEL_LIMIT),
    ),
    "huge frame": (
        decode_video,
        lambda: write_png_video(16000, 16000),
        f"far over the limit of {PIXEL_LIMIT}",
    ),
    "huge frame later": (
        decode_video,
        lambda: write_png_video(16000, 16000, 2),
        f"far over the limit of {PIXEL_LIMIT}",
    ),
    "other shape later": (decode_video, lambda: write_png_video(16, 8, 2), "is 16x8 at 0.08 s"),
    "wide pixels": (
        decode_video,
        write_wide_pixel_video,
        format_limit_pattern("40,800,000", PIXEL_LIMIT),
    ),
    "late frame": (
        decode_video,
        lambda: write_video(Path("a.mkv"), BLACK_FRAMES, codec="ffv1", times=[0, 10**6]),
        format_limit_pattern("1,000,000", TIME_LIMIT),
    ),
    "long video": (
        read_video_header,
        lambda: write_video(Path("a.mkv"), BLACK_FRAMES, codec="ffv1", times=[0, 10**5]),
        format_limit_pattern("100,000", TIME_LIMIT),
    ),
    "late audio": (
        decode_audio,
        lambda: write_audio_with_gap(10**6),
        format_limit_pattern("1,000,000", TIME_LIMIT),
    ),
    "pause in audio": (
        decode_audio,
        lambda: write_audio_with_gap(80_000),
        format_limit_pattern("79,999", "7,200 s"),
    ),
    "pause in video": (
        decode_video,
        lambda: write_video(Path("a.mkv"), BLACK_FRAMES, codec="ffv1", times=[0, 80_000]),
        format_limit_pattern("80,000", "7,200 s"),
    ),
    "pause in track": (
        load,
        lambda: write_track(time=80_000),
        format_limit_pattern("80,000", "7,200 s"),
    ),
    "slow audio": (decode_audio, lambda: write_wav(1), "is 1 Hz, under the limit of 1,000 Hz"),
    "table bytes": (
        read_sheet,
        lambda: write_sparse_file("a.csv", 10**10),
        format_limit_pattern("10,000,000,000", "200,000,000"),
    ),
    "table rows": (
        read_sheet,
        lambda: write_sheet("\n1" * 3 * 10**6),
        format_limit_pattern("3,000,001", "2,000,000"),
    ),
    "table line": (
        read_sheet,
        lambda: write_sheet("," * 10**7),
        format_limit_pattern("1,000,001", "1,000,000"),
    ),
    "sheet start": (
        read_sheet,
        lambda: write_sheet("1e12"),
        format_limit_pattern("1,000,000,000,000", TIME_LIMIT),
    ),
    "sheet offset": (
        read_sheet,
        lambda: write_sheet(",-25:00:00"),
        format_limit_pattern("90,000", TIME_LIMIT),
    ),
    "sheet rate": (
        read_sheet,
        lambda: write_sheet(",,1e-9"),
        "is 1e-09 fps, under the limit of 1 fps",
    ),
    "sheet size": (
        read_sheet,
        lambda: write_sheet(",,,99999x99999"),
        format_limit_pattern("9,999,800,001", PIXEL_LIMIT),
    ),
    "workbook bytes": (
        read_sheet,
        lambda: write_zip("a.xlsx", {"a": ""}, declared_size=10**9),
        format_limit_pattern("1,000,000,000", "200,000,000"),
    ),
    "workbook rows": (
        read_sheet,
        lambda: write_workbook('<row r="2000000000"/>'),
        format_limit_pattern("2,000,001", "2,000,000"),
    ),
    "workbook cells": (
        read_sheet,
        lambda: write_workbook(
            "".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(1, 9999))
        ),
        format_limit_pattern("10,0", "10,000,000"),
    ),
    "transcript": (
        read_srt,
        lambda: write_text("a.srt", "0:00:01,0 --> 999:00:00,0"),
        format_limit_pattern("3,596,400", TIME_LIMIT),
    ),
    "segment bytes": (
        count_segment_rows,
        lambda: write_sparse_file("a.csv", 10**10),
        format_limit_pattern("10,", "1,000,000,000"),
    ),
    "segment rows": (
        count_segment_rows,
        lambda: write_text("a.csv", "\n" * 26 * 10**6),
        format_limit_pattern("26,000,000", "25,000,000"),
    ),
    "npz frames": (
        import_keypoints,
        lambda: write_npz((10**12, 133, 3)),
        format_limit_pattern("1,000,000,000,000", FRAME_LIMIT),
    ),
    "npz claim": (import_keypoints, lambda: write_npz((10**6, 133, 3)), "too few for its shape"),
    "npz bytes": (
        import_keypoints,
        lambda: write_zip("a.npz", {"keypoints.npy": ""}, declared_size=10**10),
        format_limit_pattern("10,", UNPACKED_LIMIT),
    ),
    "npz rate": (
        import_keypoints,
        lambda: write_npz(fps=1e-9),
        "is 1e-09 fps, under the limit of 1 fps",
    ),
    "npz size": (
        import_keypoints,
        lambda: write_npz(size=[np.inf, 720]),
        format_limit_pattern("inf", PIXEL_LIMIT),
    ),
    "openpose frame": (
        import_keypoints,
        lambda: write_openpose_frames(10**12),
        format_limit_pattern("1,000,000,000,001", FRAME_LIMIT),
    ),
    "openpose span": (
        import_keypoints,
        lambda: write_openpose_frames(0, 1_999_999),
        format_limit_pattern("1,000,000", "100"),
    ),
    "openpose people": (
        import_keypoints,
        lambda: write_openpose_frames(0, content=json.dumps({"people": [0] * 10**6})),
        format_limit_pattern("1,000,000", "1,000"),
    ),
    "openpose nesting": (
        import_keypoints,
        lambda: write_openpose_frames(0, content=DEEP_NESTING),
        format_limit_pattern("10,000", "50"),
    ),
    "mediapipe time": (
        import_keypoints,
        lambda: write_mediapipe_rows("1e15"),
        format_limit_pattern("1,000,000,000,000", TIME_LIMIT),
    ),
    "mediapipe rows": (
        import_keypoints,
        lambda: write_mediapipe_rows("1\n" * 4 * 10**6),
        format_limit_pattern("3,", FRAME_LIMIT),
    ),
    "track rows": (
        load,
        lambda: write_long_track(3_000_001),
        format_limit_pattern("3,000,001", FRAME_LIMIT),
    ),
    "track claim": (
        load,
        lambda: write_long_track(1_000_000),
        "times or frame numbers are not strictly increasing",
    ),
    "track time": (
        load,
        lambda: write_track(time=1e12),
        format_limit_pattern("1,000,000,000,000", TIME_LIMIT),
    ),
    "track frame": (
        load,
        lambda: write_track(frame=10**12),
        format_limit_pattern("1,000,000,000,001", FRAME_LIMIT),
    ),
    "track size": (
        load,
        lambda: write_track(size=(10**5, 10**5)),
        format_limit_pattern("10,000,000,000", PIXEL_LIMIT),
    ),
    "track's video": (
        load,
        lambda: write_track(provenance={"detect": {"frames": 10**9}}),
        format_limit_pattern("1,000,000,000", FRAME_LIMIT),
    ),
    "hdf5 bytes": (
        read_annotations,
        lambda: write_sparse_file("a.hdf5", 10**10),
        format_limit_pattern("10,", UNPACKED_LIMIT),
    ),
    "hdf5 zip": (
        read_annotations,
        lambda: write_zip("a.zip", {"a.hdf5": ""}, declared_size=10**10),
        format_limit_pattern("10,", UNPACKED_LIMIT),
    ),
    "hdf5 bzip2": (
        read_annotations,
        lambda: write_zip("a.zip", {"a.hdf5": ""}, zipfile.ZIP_BZIP2),
        "unsupported compression method",
    ),
    "hdf5 frame": (
        read_annotations,
        lambda: write_hdf5("9" * 12),
        format_limit_pattern("1,000,000,000,000", FRAME_LIMIT),
    ),
    "hdf5 shape": (
        read_annotations,
        lambda: write_hdf5(shape=(10**12, 3), chunks=True),
        r"is \(1000000000000, 3\)",
    ),
    "hdf5 chunk": (
        read_annotations,
        lambda: write_hdf5(shape=(68, 3), maxshape=(None, 3), chunks=(10**8, 3)),
        format_limit_pattern("300,000,000", "100,000"),
    ),
    "spans bytes": (
        read_interval_file,
        lambda: write_sparse_file("a.json", 10**9),
        format_limit_pattern("1,000,000,000", "50,000,000"),
    ),
    "spans nesting": (
        read_interval_file,
        lambda: write_text("a.json", DEEP_NESTING),
        format_limit_pattern("10,000", "50"),
    ),
    "spans time": (
        read_interval_file,
        lambda: write_text("a.json", '{"1": {"talk": [[0, 1e12]]}}'),
        format_limit_pattern("1,000,000,000,000", TIME_LIMIT),
    ),
    "submission bytes": (
        read_submission,
        lambda: write_sparse_file("a.json", 10**10),
        format_limit_pattern("10,", "2,000,000,000"),
    ),
    "submission nesting": (
        read_submission,
        lambda: write_text("a.json", DEEP_NESTING),
        format_limit_pattern("10,000", "50"),
    ),
    "config bytes": (
        read_yaml,
        lambda: write_sparse_file("a.yaml", 10**7),
        format_limit_pattern("10,000,000", "1,000,000"),
    ),
    "config nesting": (
        read_yaml,
        lambda: write_text("a.yaml", DEEP_NESTING),
        format_limit_pattern("51", "50"),
    ),
    "config aliases": (
        read_yaml,
        lambda: write_yaml_aliases(9, 10),
        format_limit_pattern("1", "100,000"),
    ),
    "config alias nesting": (
        read_yaml,
        lambda: write_yaml_aliases(2000, 1),
        format_limit_pattern("51", "50"),
    ),
    "config value": (
        read_yaml,
        lambda: write_text("a.yaml", "seed: 0x" + "f" * 5000),
        format_limit_pattern("5,002", "2,000"),
    ),
    "config recursive alias": (
        read_yaml,
        lambda: write_text("a.yaml", "a: &a {b: *a}"),
        "is recursive",
    ),
    "checkpoint bytes": (
        load_linear_layer,
        lambda: write_zip("a.pt", {"a/data/0": ""}, declared_size=10**10),
        format_limit_pattern("10,", UNPACKED_LIMIT),
    ),
    "vggish bytes": (
        lambda path: Vggish(path, True, None, "cpu"),
        lambda: write_zip("a.pt", {"a": ""}, declared_size=10**10),
        format_limit_pattern("10,", UNPACKED_LIMIT),
    ),
    "pickle's index": (
        read_mean_array,
        lambda: write_text("a.pkl", "(dp2000000000\n."),
        "memo index 2000000000 .* is too large",
    ),
    "dyadnet's width": (
        load_model,
        lambda: write_model("dyadnet", settings={"width": 8}),
        "not a readable dyadcast model .*shape",
    ),
    "paper's width": (
        load_model,
        lambda: write_model("seq2seq_gru", settings={"width": 8}),
        "its weights do not match its settings",
    ),
    "model's fusion": (
        load_model,
        lambda: write_model("seq2seq_gru", settings={"metadata_size": 10**7}),
        "its weights do not match its settings",
    ),
}


def read_with_resource_limits(case, path):
    from memory_cap import cap_memory

    cap_memory(MAX_EXTRA_MEGABYTES)
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # which kills the process
    with pytest.raises(DyadcastError) as caught:
        CASES[case][0](path)
    return str(caught.value)


# fork avoids importing torch for each case. Native libraries' thread pools trigger the warning.
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_rejects_input_within_time_and_memory_budget(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, write_file, message = CASES[case]
    path = write_file()
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        error = executor.submit(read_with_resource_limits, case, path).result()
    assert re.match(rf"{re.escape(str(path))}\b.*{message}", error)


def test_docs_list_every_limit():
    page = (ROOT / "docs/inputs.md").read_text().partition("## Limits")[2]
    factors = {"MB": 10**6, "GB": 10**9, "hours": 3600, "million": 10**6}
    documented = [
        float(number.replace(",", "")) * factors.get(unit, 1)
        for number, unit in re.findall(r"^\|[^|]+\| (?:\S+ to )?([\d,]+) ?(\w*)", page, re.M)
    ]
    actual = [limit.maximum for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert documented == actual
