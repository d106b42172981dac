"""Generated UDIVA releases, and plain h5py as the independent reader and writer."""

import json
import zipfile

import h5py
import numpy as np

LETTERS = {"talk": "T", "lego": "L", "ghost": "G", "animals": "A"}


def write_with_h5py(track, path, hand_valid=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for row in range(len(track)):
            frame = file.create_group(f"{row:05d}")
            frame.attrs["valid"] = track.valid[row]
            if track["masked"][row]:
                continue
            for part in ("face", "body", "left_hand", "right_hand"):
                is_hand = part.endswith("hand")
                group = frame.create_group(f"hands/{part[:-5]}" if is_hand else part)
                is_present = not np.isnan(track[part][row]).any()
                if is_hand:
                    group.attrs["visible"] = is_present
                if is_present:
                    group["landmarks"] = track[part][row].round().astype(np.int16)
                    group.attrs.update(confidence=0.9, valid=hand_valid or not is_hand)
            frame["face"].attrs["gaze"] = track.gaze[row]
    return path


def read_hdf5_contents(file):
    """Return every group, dataset and attribute of an HDF5 file or its zip, by path."""
    if file.suffix == ".zip":
        archive = zipfile.ZipFile(file)
        file = archive.open(archive.namelist()[0])
    contents = {}

    def record_item(name, item):
        is_dataset = isinstance(item, h5py.Dataset)
        contents[name] = (item.dtype, item[()].tolist()) if is_dataset else None
        for key, value in item.attrs.items():
            contents[f"{name}@{key}"] = np.array(value).tolist()

    with h5py.File(file, "r") as hdf5_file:
        hdf5_file.visititems(record_item)
    return contents


def write_sessions(root, split, sessions):
    """PART.1 is the second half of each id."""
    directory = root / split / "metadata"
    directory.mkdir(parents=True, exist_ok=True)
    rows = [f"{int(s)},{int(s[3:])},{int(s[:3])},Spanish,{int(s) % 2 == 0}" for s in sessions]
    (directory / f"sessions_{split}.csv").write_text(
        "\n".join(["ID,PART.1,PART.2,LANGUAGE,KNOWN", *rows])
    )
    people = [f"{int(p)},{20 + int(p)}" for session in sessions for p in (session[:3], session[3:])]
    (directory / f"parts_{split}.csv").write_text("\n".join(["ID,AGE", *people]))


def write_intervals(root, name, intervals):
    (root / name).write_text(json.dumps(intervals))


def get_view_directory(root, split, session, camera, task="talk"):
    view = f"FC{camera}_{LETTERS[task]}"
    return root / split / "annotations" / f"{task}_annotations_{split}" / session / view
