"""Writing of UDIVA's HDF5 annotation files.

A frame has six groups, a dozen attributes and four datasets, and creating them is slow. So each
distinct structure is created once, as a template in memory. A frame's values are written into its
template, which HDF5 then copies into the file in one call.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s, h5t

from dyadcast.io.deferred_file import write_deferred
from dyadcast.io.udiva.annotations import GROUP_NAMES
from dyadcast.skeleton import HANDS, PART_SHAPES
from dyadcast.track import CleaningStep, Quality, Track, UdivaFlag, is_present

# The columns of a track that `write_annotations` reads.
ANNOTATION_COLUMNS = (
    *("frame", "valid", "masked", "frame_flag", "gaze", *GROUP_NAMES),
    *(f"{part}_{suffix}" for part in GROUP_NAMES for suffix in ("confidence", "quality", "flag")),
    *(f"{hand}_visible" for hand in HANDS),
)
# With a page buffer, HDF5 calls the Python file object once per page instead of once per object.
_FILE_OPTIONS = {"fs_strategy": "page", "fs_page_size": 2**16, "page_buf_size": 2**20}
_COMMIT_INTERVAL = 512  # frames
_MAX_TEMPLATE_COUNT = 256
_LANDMARK_TYPES = {"int16": h5t.NATIVE_INT16, "float32": h5t.NATIVE_FLOAT}


class _PartStructure(NamedTuple):
    valid_flag: int  # a `UdivaFlag`, as is `visible_flag`
    visible_flag: int
    has_confidence: bool
    has_gaze: bool
    landmark_type: str  # a key of `_LANDMARK_TYPES`, or "" if the part is missing


class _FrameStructure(NamedTuple):
    valid_flag: int
    parts: tuple[_PartStructure, ...]  # in the order of `GROUP_NAMES`; empty if masked


# The arrays to write, by part and by an attribute's name or a key of `_LANDMARK_TYPES`.
type _Values = dict[tuple[str, str], np.ndarray]
# A frame's structure, the values of its batch, and its row in them.
type _Frame = tuple[_FrameStructure, _Values, int]

_INVALID_FRAME: _Frame = _FrameStructure(UdivaFlag.FALSE, ()), {}, 0


def write_annotations(track: Track | Iterable[Track], path: Path) -> None:
    """Write a track, or its batches, as an annotation file that the challenge's official kit reads.

    The file has a group for each frame of the source from 0 on. Those outside the track are marked
    invalid. The track needs only the `ANNOTATION_COLUMNS`.
    """
    batches = [track] if isinstance(track, Track) else track
    with (
        # The format of HDF5 1.8 stores a small group in its header, without a B-tree and a heap.
        h5py.File.in_memory(libver=("v108", "v108")) as template_file,
        write_deferred(path) as deferred_file,
        h5py.File(deferred_file, "w", libver=("earliest", "v110"), **_FILE_OPTIONS) as file,
    ):
        file.attrs["source_software"] = "dyadcast"
        get_template = lru_cache(_MAX_TEMPLATE_COUNT)(partial(_FrameTemplate, template_file))
        for number, (structure, values, row) in enumerate(_iter_frames(batches)):
            get_template(structure).copy_frame(values, row, file.id, b"%05d" % number)
            if number % _COMMIT_INTERVAL == 0:
                deferred_file.commit_writes()


def _iter_frames(batches: Iterable[Track]) -> Iterator[_Frame]:
    """Yield every frame of the source from 0 on."""
    next_number = video_frame_count = 0
    for batch in batches:
        video_frame_count = batch.provenance.get("detect", {}).get("frames", 0)
        structures, values = _convert_batch(batch)
        for row, number in enumerate(batch.frame.tolist()):
            yield from repeat(_INVALID_FRAME, number - next_number)
            yield structures[row], values, row
            next_number = number + 1
    yield from repeat(_INVALID_FRAME, video_frame_count - next_number)


class _FrameTemplate:
    """An anonymous group of one structure, whose datasets and numeric attributes stay open."""

    def __init__(self, template_file: h5py.File, structure: _FrameStructure) -> None:
        self._group = _create_group(template_file.id, None)
        self._attributes: list[tuple[tuple[str, str], h5a.AttrID]] = []
        self._datasets: list[tuple[tuple[str, str], h5d.DatasetID, h5t.TypeID]] = []
        _write_flag(self._group, "valid", structure.valid_flag)
        if structure.parts:
            _create_group(self._group, b"hands")
            for part, part_structure in zip(GROUP_NAMES, structure.parts, strict=True):
                self._add_part(part, part_structure)

    def copy_frame(self, values: _Values, row: int, parent: h5g.GroupID, name: bytes) -> None:
        """Write `row` of `values` into the template, and copy it to `name` in `parent`."""
        for key, attribute in self._attributes:
            attribute.write(values[key][row, ...], h5t.NATIVE_DOUBLE)
        for key, dataset, data_type in self._datasets:
            dataset.write(h5s.ALL, h5s.ALL, values[key][row], data_type)
        h5o.copy(self._group, b".", parent, name)

    def _add_part(self, part: str, structure: _PartStructure) -> None:
        group = _create_group(self._group, GROUP_NAMES[part])
        _write_flag(group, "valid", structure.valid_flag)
        _write_flag(group, "visible", structure.visible_flag)
        if structure.has_confidence:
            self._add_attribute(group, part, "confidence", ())
        if structure.has_gaze:
            self._add_attribute(group, part, "gaze", (3,))
        if structure.landmark_type:
            properties = h5p.create(h5p.DATASET_CREATE)
            properties.set_obj_track_times(False)
            properties.set_layout(h5d.COMPACT)
            data_type = _LANDMARK_TYPES[structure.landmark_type]
            space = h5s.create_simple(PART_SHAPES[part])
            dataset = h5d.create(group, b"landmarks", data_type, space, properties)
            self._datasets.append(((part, structure.landmark_type), dataset, data_type))

    def _add_attribute(self, group: h5g.GroupID, part: str, name: str, shape: tuple) -> None:
        attribute = h5a.create(group, name.encode(), h5t.NATIVE_DOUBLE, h5s.create_simple(shape))
        self._attributes.append(((part, name), attribute))


def _create_group(parent: h5g.GroupID, name: bytes | None) -> h5g.GroupID:
    # Without modification times, equal tracks give equal files.
    properties = h5p.create(h5p.GROUP_CREATE)
    properties.set_obj_track_times(False)
    return h5g.create(parent, name, gcpl=properties)


def _write_flag(group: h5g.GroupID, name: str, flag: int) -> None:
    if flag != UdivaFlag.UNSTATED:
        h5py.Group(group).attrs[name] = flag == UdivaFlag.TRUE


def _convert_batch(track: Track) -> tuple[list[_FrameStructure], _Values]:
    """Return the structure of each row, and the arrays to write."""
    valid_flags = _compute_valid_flags(track)
    values = {("face", "gaze"): np.ascontiguousarray(track.gaze, float)}
    part_structures = []
    for part in GROUP_NAMES:
        floats, integers = _convert_landmarks(track, part)
        confidence = track[f"{part}_confidence"].astype(float)
        values[part, "float32"], values[part, "int16"] = floats, integers
        values[part, "confidence"] = confidence
        visible_flags = np.full(len(track), UdivaFlag.UNSTATED)
        if part in HANDS:
            visible_flags = _convert_to_flags(track[f"{part}_visible"])
        has_gaze = is_present(track.gaze) & (part == "face")
        landmark_types = np.where((integers == floats).all(axis=(1, 2)), "int16", "float32")
        landmark_types[~is_present(track[part])] = ""
        fields = valid_flags[part], visible_flags, ~np.isnan(confidence), has_gaze, landmark_types
        field_lists = [field.tolist() for field in fields]
        part_structures.append(map(_PartStructure, *field_lists, strict=True))
    rows = zip(valid_flags["frame"].tolist(), track["masked"], *part_structures, strict=True)
    structures = [
        _FrameStructure(flag, () if is_masked else tuple(parts)) for flag, is_masked, *parts in rows
    ]
    return structures, values


def _compute_valid_flags(track: Track) -> dict[str, np.ndarray]:
    """Return the attribute `valid` of each row, for the frame and for each part.

    With labels, a part is valid if it is labelled correct. Without, a released track keeps its
    flags, and a part of any other track is valid if it is present.
    """
    has_labels = CleaningStep.LABELS in track.cleaning
    if CleaningStep.RELEASED in track.cleaning and not has_labels:
        return {name: track[f"{name}_flag"] for name in ("frame", *GROUP_NAMES)}
    masks = {"frame": track.valid}
    for part in GROUP_NAMES:
        masks[part] = is_present(track[part])
        if has_labels:
            masks[part] &= track[f"{part}_quality"] == Quality.CORRECT
    return {name: _convert_to_flags(mask) for name, mask in masks.items()}


def _convert_to_flags(mask: np.ndarray) -> np.ndarray:
    return np.where(mask, UdivaFlag.TRUE, UdivaFlag.FALSE)


def _convert_landmarks(track: Track, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the landmarks (T, N, 3) as float32, and as the release's int16."""
    floats = np.array(track[part], np.float32, order="C")
    if CleaningStep.RELEASED not in track.cleaning:
        floats.round(out=floats)
    if track.depth_unit == "none":
        floats[..., 2] = 0
    int16 = np.iinfo(np.int16)
    return floats, np.nan_to_num(floats).clip(int16.min, int16.max).astype(np.int16)
