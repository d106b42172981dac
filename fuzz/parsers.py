"""The parsers under test.

Each `prepare_*` function writes sample files into a directory, and returns a function that parses
one of them. Where it is fast, that function also runs the steps that consume the result, since
they must handle whatever the parser accepts.
"""

import json
import pickle
import shutil
import zipfile
from datetime import time

import numpy as np
import openpyxl
import torch
from keypoint_files import create_keypoints, write_mediapipe, write_openpose
from releases import write_intervals, write_sessions, write_with_h5py
from scenes import create_black_frames, write_video_with_audio
from stored.reading import HERE, compute_forecasts
from support import ROOT, make_still_track, write_video

from dyadcast import DyadcastError, load_model
from dyadcast.clean.labels import apply_labels
from dyadcast.config import KeypointSettings, RepairSettings, SmoothSettings
from dyadcast.corpus import Person, Source, TrackFile, TrackKey
from dyadcast.evaluate.challenge.scores import score_files
from dyadcast.features.context import Context, ContextEncoder
from dyadcast.io import checkpoints, parquet
from dyadcast.io.audio import stream_audio
from dyadcast.io.config_file import load_config
from dyadcast.io.keypoints.formats import check_keypoints
from dyadcast.io.media import read_video_header
from dyadcast.io.srt import read_srt
from dyadcast.io.tables.editor import TableEdit, apply_edit
from dyadcast.io.tables.labels import parse_label_table, read_labels
from dyadcast.io.tables.metadata import read_metadata
from dyadcast.io.tables.reader import read_table_bytes
from dyadcast.io.tables.segment_list import read_segment_list
from dyadcast.io.tables.sheet import read_sheet
from dyadcast.io.udiva.release import read_release
from dyadcast.io.video import Video
from dyadcast.segments.windows import Poses
from dyadcast.skeleton import POSE_PARTS
from dyadcast.stages import finish
from dyadcast.stages.export import export
from dyadcast.stages.finish import FinishOptions

torch.set_num_threads(1)
KEYS = [TrackKey("01", "talk", "a"), TrackKey("01", "talk", "b")]
POINTS = create_keypoints(np.random.default_rng(0), 4)
LABELS = (
    "part,label,start,end,participant,note\nall,correct,0,0:00.2,a,\n"
    'hands,switched,0.3,0.4,b,"a, b"\nleft_hand,interpolate,0.44,0.5,a,\n'
)


def write_tables(directory, text):
    (directory / "a.csv").write_text(text)
    (directory / "b.csv").write_text("Title\r\n" + text.replace(",", ";").replace("\n", "\r\n"))


def prepare_sheet(directory):
    (directory.parent / "v.mp4").write_text("video")
    np.savez(directory.parent / "k.npz", keypoints=POINTS)
    write_tables(
        directory,
        "session,task,participant,split,source,start,end,offset,region,fps,size,view,mirrored\n"
        "01,talk,a,train,../v.mp4|../v.mp4,1:23.5,90,,left,,,FC1,yes\n"
        "01,talk,b,train,../k.npz,,,-0.25,0 0 0.5 1,30000/1001,1920x1080,FC2,no\n"
        "02,talk,c,test,../v.mp4,90,100 s,,left,,,,\n",
    )
    return read_sheet


def prepare_workbook(directory):
    book = openpyxl.Workbook()
    worksheet = book.create_sheet()
    for row in ["part", "label", "start", "end", "n"], ["face", "mild", 0.5, time(0, 0, 2), 7]:
        worksheet.append(row)
    worksheet["E2"].number_format = "000"
    book.save(directory / "a.xlsx")
    return edit_table


def edit_table(path):
    content = read_table_bytes(path)
    table = parse_label_table(path, content)
    added = [{"part": "body", "label": "mild", "new": 1}]
    replaced = {row.number: [{"end": 1.5}, {"start": 2.25}] for row in table.rows[:1]}
    apply_edit(path, content, table, TableEdit(added, replaced))


def prepare_table_edit(directory):
    write_tables(directory, LABELS)
    return edit_table


def prepare_labels(directory):
    write_tables(directory, LABELS)
    (directory / "c.csv").write_text(
        "part,label,start_frame,end_frame,participant\nface,mild,1,5,a"
    )
    return lambda path: apply_labels(make_still_track(), read_labels(path, KEYS)[KEYS[0]])


def prepare_transcript(directory):
    cue = "1\n00:00:01,000 --> 00:00:02,500\nPART.1: Hola, què\ntal?\n\n"
    (directory / "a.srt").write_text(cue * 3)
    return read_srt


def prepare_metadata(directory):
    write_tables(directory, "participant,session,age,language\na,,31,Catalan\nb,01,27.5,Spanish\n")

    def parse_file(path):
        tables = read_metadata(path, KEYS).values()
        encoder = ContextEncoder.from_contexts([Context(table) for table in tables])
        for table in tables:
            encoder.encode_metadata(table)

    return parse_file


def prepare_segment_list(directory):
    write_tables(directory, "session,task,init,end,participant,cluster\n01,talk,100,149,a,3\n" * 2)
    return lambda path: read_segment_list(path, [TrackFile(key, path) for key in KEYS])


def import_keypoint_file(path, fps=None):
    source = Source((path,), fps, (1280, 720)).with_sibling_files()
    output_path = path.parent / "out.parquet"
    settings = FinishOptions(), KeypointSettings(), RepairSettings(), SmoothSettings()
    check_keypoints(source)
    finish.import_keypoints(source, Person(), output_path, *settings)
    Poses.from_file(output_path).has_complete_window()
    output_path.unlink()


def prepare_openpose(directory):
    frames = [[person, person + np.array([500, 0, 0])] for person in POINTS[:2]]
    write_openpose(directory / "a", frames)
    return lambda path: import_keypoint_file(path.parent, 25)


def prepare_npz(directory):
    np.savez_compressed(directory / "a.npz", keypoints=POINTS, fps=30, size=[1280, 720])
    arrays = {"keypoints": POINTS, "is_valid_box": np.ones(4, bool)}
    np.savez(directory / "b.npz", **{f"boxes_and_keypoints:{k}": v for k, v in arrays.items()})
    return import_keypoint_file


def prepare_mediapipe_csv(directory):
    write_mediapipe(directory, POINTS, 25, (1280, 720))
    return import_keypoint_file


def prepare_track(directory):
    stored = parquet.load_track(HERE / "track-1/track.parquet")
    stored.provenance = {"detect": {"frames": 31}}
    parquet.save_track(stored.rows(slice(8)), directory / "a.parquet")

    def parse_file(path):
        import_keypoint_file(path)
        for name, format in {"a.csv": "deeplabcut", "a.hdf5": "udiva", "a.eaf": "elan"}.items():
            export(path, path.parent / "out" / name, format)

    return parse_file


def prepare_udiva_hdf5(directory):
    write_with_h5py(make_still_track(2), directory / "annotations_raw.hdf5")
    with zipfile.ZipFile(directory / "annotations_raw.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(directory / "annotations_raw.hdf5", "annotations_raw.hdf5")
    return lambda path: finish.import_release(path, path.with_name("out.parquet"), FinishOptions())


def prepare_udiva_metadata(directory):
    write_sessions(directory, "train", ["001002", "003004"])
    write_intervals(directory, "task_limits.json", {"001002": {"talk": [[1, 20.5], [30, 40]]}})
    write_intervals(directory, "defective_segments.json", {"1002": {"talk": {"FC1": [[3, 4]]}}})
    (directory / "001002").mkdir()
    (directory / "001002/FC1_T.mp4").write_text("not read")
    return lambda path: read_release(next(p for p in path.parents if p.parent == directory.parent))


def prepare_challenge(directory):
    frame = {part: [[1, 2.5]] * (span.stop - span.start) for part, span in POSE_PARTS.items()}
    document = {"001002": {"FC1_T": {"00001": frame, "00002": frame | {"left_hand": -1}}}}
    names = "truth.json", "predictions.json", "distances.csv"
    for name in names[:2]:
        (directory / name).write_text(json.dumps(document))
    (directory / names[2]).write_text("session,task,interpupil,palm,head\n1002,FC1_T,50,50.5,100")
    return lambda path: score_files(*map(path.with_name, names), 0.25)


def prepare_model(directory):
    for name in "linear_prop", "dyadnet", "seq2seq_gru":
        shutil.copytree(HERE / "models-1" / name, directory / name)
        (directory / name / "losses.csv").unlink()

    def parse_file(path):
        loaded = load_model(path.parent)
        try:
            compute_forecasts(loaded, HERE / "models-1")
        except DyadcastError as error:  # concerns the arguments, and so names no file
            raise DyadcastError(f"{path}: {error}") from None

    return parse_file


def prepare_checkpoint(directory):
    content = {"state_dict": torch.nn.Linear(3, 2).state_dict()}
    torch.save(content, directory / "a.pt")
    torch.save(content, directory / "old.pth", _use_new_zipfile_serialization=False)
    (directory / "a.pkl").write_bytes(pickle.dumps({"mean": np.arange(6.0)}, protocol=2))

    def parse_file(path):
        if path.suffix != ".pkl":
            return checkpoints.load_network(torch.nn.Linear(3, 2), path, "a layer", "state_dict")
        with checkpoints.wrap_weights_errors(path, "a dict of arrays"):
            return checkpoints.load_pickled_arrays(path)["mean"].reshape(6)

    return parse_file


def prepare_config(directory):
    for name in "config.yaml", "udiva.yaml":
        shutil.copy(ROOT / "config" / name, directory)
    (directory / "custom.yaml").write_text(
        "recordings: a.tsv\ntrain: &a {width: 0.5, parts: [face]}\nextract:\n"
        "experiments:\n  b: {<<: *a, model: tcn}\nsegment_lists: {c: {stride: 5}}\n"
    )
    return lambda path: load_config([path], {}, use_study_config=False)


def prepare_video(directory):
    images = np.random.default_rng(0).integers(0, 255, (6, 32, 48, 3), np.uint8)
    for name in "a.mp4", "a.mkv", "a.avi", "a.mts":
        write_video(directory / name, images, g="3", crf="45")
    write_video(directory / "a.webm", images, codec="libvpx-vp9")
    write_video(directory / "b.avi", images[:3], codec="mjpeg", pixel_format="yuvj420p")

    def parse_file(path):
        read_video_header(path)
        video = Video(path)
        for frame in video.decode_frames(range(len(video))[:20]):
            assert frame.rgb.shape == (*video.size[::-1], 3)

    return parse_file


def prepare_audio(directory):
    for name in "a.mp4", "a.mkv":
        write_video_with_audio(
            directory / name, create_black_frames(1), 1, np.sin(np.arange(2000, dtype=np.float32))
        )
    return lambda path: sum(map(len, stream_audio([path], 8000, [0])))


PARSERS = {
    "sheet": prepare_sheet,
    "workbook": prepare_workbook,
    "table_edit": prepare_table_edit,
    "labels": prepare_labels,
    "transcript": prepare_transcript,
    "metadata": prepare_metadata,
    "segment_list": prepare_segment_list,
    "openpose": prepare_openpose,
    "npz": prepare_npz,
    "mediapipe_csv": prepare_mediapipe_csv,
    "track": prepare_track,
    "udiva_hdf5": prepare_udiva_hdf5,
    "udiva_metadata": prepare_udiva_metadata,
    "challenge": prepare_challenge,
    "model": prepare_model,
    "checkpoint": prepare_checkpoint,
    "config": prepare_config,
    "video": prepare_video,
    "audio": prepare_audio,
}
