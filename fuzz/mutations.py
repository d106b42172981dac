"""Random mutations of a file: of its bytes, and of its structure, with valid checksums."""

import io
import json
import math
import re
import struct
import zipfile
from pathlib import PurePosixPath

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

NUMBERS = [0, 1, -1, 2, 0.5, 1e-9, 1e-300, 255, 4096, 2**31, 10**12, -(10**12), 2**63, 10**400]
NUMBERS += [1e39, 1e308, math.nan, math.inf, -math.inf]
WORDS = [*map(str, NUMBERS), "", " ", "NA", "é", "²", "٣", "\0", "\ufeff", "\x1b", "1,500", "1e999"]
WORDS += ['"', "'", "\n", "\r", "\t", ",", ";", "|", "#", ":", ".", "..", "~", "~nobody", "/", "\\"]
WORDS += ["1:2:3:4", "99:59:59", "-0:01", "1/0", "0x0", "99999x99999"]
WORDS += ["-->", "=1+1", "true", "null"]
WORDS += ["[", "]", "{", "}", "&a", "*a", "<<", "!!int", "!!bool x", "!!set", "!!timestamp 1", "? "]
WORDS += ["0x" + "f" * 5000, "2026-13-45", "A1048576", "XFD1", "&amp;", "\\ud800"]
VALUES = [*NUMBERS, None, True, "", "x", "1", "\ud800", [], {}, [[]], [None], {"": {}}, [1, 2, 3]]
DTYPES = ["?", "i1", "u8", "f2", ">f8", "c8", "S3", "U2", "M8[s]", "V7", "i4,f4"]
TEXT_SUFFIXES = {".csv", ".tsv", ".srt", ".json", ".yaml", ".xml", ".rels"}


def mutate_file(rng, suffix, content):
    """Return `content` after one or more mutations. A mutator's repetitions are its weight."""
    text_mutators = [mutate_text] * 3 if suffix in TEXT_SUFFIXES else []
    mutators = [mutate_bytes, *text_mutators, *STRUCTURE_MUTATORS.get(suffix, [])]
    content = rng.choice(mutators)(rng, content)
    while rng.random() < 0.25:
        content = (mutate_text if suffix in TEXT_SUFFIXES else mutate_bytes)(rng, content)
    return content


def mutate_bytes(rng, content):
    # Favour offsets near the start and the end, where headers and indexes are.
    distance = min(int(rng.expovariate(1 / 300)), len(content))
    offset = rng.choice(
        [distance, len(content) - distance, *rng.choices(range(len(content) + 1), k=2)]
    )
    before, after = content[:offset], content[offset:]
    boundary_value = rng.choice([0, 1, -1, 2**15 - 1, 2**24, 2**31 - 1, -(2**31)])
    number = struct.pack(rng.choice("<>") + rng.choice("iq"), boundary_value)
    match rng.randrange(8):
        case 0:  # truncate
            return before
        case 1:  # delete
            return before + after[rng.randrange(1, 50) :]
        case 2:  # repeat
            return before + after[: rng.randrange(1, 200)] * rng.choice([1, 100]) + after
        case 3 | 4:  # overwrite an integer
            return before + number + after[len(number) :]
        case _:  # overwrite a byte
            return before + rng.randbytes(1) + after[1:]


def mutate_text(rng, content):
    if rng.random() < 0.03:
        text = content.decode(errors="replace")
        return text.encode(rng.choice(["utf-16", "utf-16-be", "utf-32", "cp1252"]), "replace")
    line_or_word = rb"(\n)" if rng.random() < 0.2 else rb"([\w.]+)"
    tokens = re.split(line_or_word, content)
    index = rng.randrange(len(tokens))
    word = rng.choice(WORDS).encode()
    tokens[index] = rng.choice(
        [word, word, tokens[index] + word, rng.choice(tokens), tokens[index] * 2, word[:9] * 20_000]
    )
    return b"".join(tokens)


def mutate_value(rng, value):
    """Replace, remove or rename one item of nested lists and dicts, possibly in place."""
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.1:
        return rng.choice([*VALUES, [value], [value] * 20])
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        removed = value.pop(key)
        if isinstance(value, dict) and rng.random() < 0.5:
            value[rng.choice(WORDS)] = removed
    else:
        value[key] = mutate_value(rng, value[key])
    return value


def mutate_json(rng, content):
    return json.dumps(mutate_value(rng, json.loads(content))).encode()


def mutate_yaml(rng, content):
    return yaml.dump(mutate_value(rng, yaml.safe_load(content))).encode()


def mutate_zip(rng, content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, *(name for name in members if "worksheets" in name)])
    if rng.random() < 0.05:
        del members[name]
    else:
        members[name] = mutate_file(rng, PurePosixPath(name).suffix, members[name])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return buffer.getvalue()


def mutate_array(rng, array):
    flat = np.array(array, float).ravel()
    match rng.randrange(4):
        case 0:
            return np.zeros(np.shape(array), rng.choice(DTYPES))
        case 1:
            return rng.choice([flat, flat[:0], np.transpose(array), np.array([array] * 2), flat[0]])
        case _:
            start = rng.randrange(len(flat))
            number = rng.choice(NUMBERS)
            if number == 10**400:  # overflows float
                number = 1e308
            flat[start : rng.choice([start + 1, None])] = number
            return flat.reshape(np.shape(array))


def mutate_npy(rng, content):
    array = np.load(io.BytesIO(content))
    buffer = io.BytesIO()
    if rng.random() < 0.2:
        shape = rng.choice([10**6, 10**12, -1]), *array.shape[1:]
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(buffer, header)
        return buffer.getvalue() + array.tobytes()
    np.save(buffer, mutate_array(rng, array))
    return buffer.getvalue()


def mutate_parquet(rng, content):
    table = pq.ParquetFile(io.BytesIO(content)).read(use_threads=False)
    index = rng.choice([0, 1, *rng.choices(range(table.num_columns), k=3)])
    name, column = table.column_names[index], table[index].combine_chunks()
    if rng.random() < 0.4:
        header = mutate_json(rng, table.schema.metadata[b"dyadcast"])
        table = table.replace_schema_metadata({"dyadcast": header})
    elif rng.random() < 0.3:
        replacements = [pa.nulls(len(table), column.type), rng.choice(table.columns)]
        table = rng.choice(
            [table.slice(0, rng.randrange(3)), table.remove_column(index)]
            + [table.set_column(index, name, replacement) for replacement in replacements]
        )
    elif pa.types.is_dictionary(column.type):
        words = [rng.choice([word, word, "x"]) for word in column.to_pylist()]
        table = table.set_column(index, name, pa.array(words).dictionary_encode().cast(column.type))
    else:
        values = getattr(column, "values", column).to_numpy(zero_copy_only=False).copy()
        values[rng.randrange(len(values)) :] = np.array(rng.choice(NUMBERS[:12] + NUMBERS[14:]))
        rows = values.reshape(len(table), -1) if hasattr(column, "values") else values
        table = table.set_column(index, name, pa.array(rows.tolist(), column.type))
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=rng.choice([7, 100]))
    return buffer.getvalue()


def mutate_hdf5(rng, content):
    buffer = io.BytesIO(content)
    with h5py.File(buffer, "r+") as file:
        names = []
        file.visit(names.append)
        name = rng.choice(names)
        item = file[name]
        if item.attrs and rng.random() < 0.5:
            key = rng.choice(list(item.attrs))
            value = mutate_array(rng, item.attrs[key])
            item.attrs[key] = rng.choice(WORDS[:19]) if value.dtype.kind in "UM" else value
        elif rng.random() < 0.3:
            file.move(name, rng.choice(["7", "007", "2000000", "9" * 12, "9" * 400, "x"]))
        else:
            value = mutate_array(rng, item[()] if isinstance(item, h5py.Dataset) else np.ones(3))
            del file[name]
            if rng.random() < 0.3:
                file.create_dataset(name, (10**9, 3), "f4", chunks=(10**6, 3))
            elif value.dtype.kind in "UM" or rng.random() < 0.2:
                file[name] = h5py.SoftLink(rng.choice([f"/{name}", "/", "/nowhere"]))
            else:
                file[name] = value
    return buffer.getvalue()


def mutate_safetensors(rng, content):
    header_end = 8 + int.from_bytes(content[:8], "little")
    header = rng.choice([mutate_json, mutate_text])(rng, content[8:header_end])
    return len(header).to_bytes(8, "little") + header + content[header_end:]


STRUCTURE_MUTATORS = {
    ".json": [mutate_json] * 4,
    ".yaml": [mutate_yaml] * 2,
    ".npy": [mutate_npy] * 3,
    ".parquet": [mutate_parquet],
    ".hdf5": [mutate_hdf5] * 2,
    ".safetensors": [mutate_safetensors],
    **{suffix: [mutate_zip] * 3 for suffix in (".xlsx", ".npz", ".zip", ".pt")},
}
