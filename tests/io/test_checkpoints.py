"""Pickled arrays, and checkpoints in the non-zip format of torch before 1.6."""

import pickle

import numpy as np
import pytest
import torch

from dyadcast import DyadcastError
from dyadcast.io.checkpoints import (
    load_checkpoint,
    load_network,
    load_pickled_arrays,
    wrap_weights_errors,
)


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_pickled_arrays_round_trip_in_any_memory_layout(tmp_path, protocol):
    matrix = np.arange(6).reshape(2, 3)
    expected = {
        "c_order": matrix / 4,
        "fortran_order": matrix.T,
        "big_endian": matrix.astype(">f4"),
        "scalar": np.float32(2.5),
        "list": [np.float64(1), 2.0],
    }
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps(expected | {"objects": np.array([{}])}, protocol))
    np.testing.assert_equal(load_pickled_arrays(path), expected)


def test_published_pickle_matches_unrestricted_load(shared_data):
    path = shared_data.parent / "weights/param_mean_std_62d_120x120.pkl"
    expected = pickle.loads(path.read_bytes(), encoding="latin1")
    np.testing.assert_equal(load_pickled_arrays(path), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"mean": np.ones(2)}, protocol=2).replace(b"f8", b"O8"), "OBJECT"),
        (pickle.dumps({"mean": np.load}), "the global numpy.load is not allowed"),
        (b"(dp1000000\n.", "memo index 1000000 at byte 2 is too large"),
        (b"}r\x40\x42\x0f\x00.", "memo index 1000000 at byte 1 is too large"),
    ],
    ids=["bytes as objects", "function", "text memo index", "binary memo index"],
)
def test_rejects_invalid_pickle(tmp_path, content, cause):
    path = tmp_path / "a.pkl"
    path.write_bytes(content)
    with (
        pytest.raises(DyadcastError, match=rf"a\.pkl: is damaged.*{cause}"),
        wrap_weights_errors(path, "a dict of arrays"),
    ):
        load_pickled_arrays(path)


def save_legacy_checkpoint(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_tensors_round_trip(tmp_path):
    matrix = torch.arange(12.0).reshape(3, 4)
    expected = torch.nn.BatchNorm1d(2).state_dict() | {
        "transposed": matrix.T,
        "slice": matrix[1:, 2:],
        "parameter": torch.nn.Parameter(matrix.double()),
        "half": matrix.half(),
        "mask": matrix > 5,
        "empty": torch.empty(0),
    }
    content = load_checkpoint(
        save_legacy_checkpoint({"epoch": 3, "state": expected}, tmp_path / "a.pth")
    )
    assert content["epoch"] == 3
    torch.testing.assert_close(content["state"], expected, rtol=0, atol=0)


def test_disallowed_global_is_rejected(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match=r"\.print is not allowed"):
        load_checkpoint(save_legacy_checkpoint({"callback": print}, tmp_path / "a.pth"))


def test_storage_larger_than_file_is_rejected(tmp_path):
    path = save_legacy_checkpoint({"weight": torch.zeros(10_000)}, tmp_path / "a.pth")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(pickle.UnpicklingError, match="exceeds the file's size"):
        load_checkpoint(path)


@pytest.mark.slow
def test_truncation_at_any_length_raises_dyadcast_error(tmp_path):
    layer = torch.nn.Linear(3, 2)
    path = save_legacy_checkpoint(layer.state_dict(), tmp_path / "a.pth")
    content = path.read_bytes()
    assert torch.equal(load_network(torch.nn.Linear(3, 2), path, "a layer").weight, layer.weight)
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(DyadcastError, match=r"a\.pth"):
            load_network(layer, path, "a layer")


def test_stored_attributes_are_not_set(tmp_path):
    state = torch.nn.Linear(3, 2).state_dict()
    state.keys = "shadows the method"
    content = load_checkpoint(save_legacy_checkpoint(state, tmp_path / "a.pth"))
    assert list(content.keys()) == ["weight", "bias"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({}, "tensor weight is missing"),
        ({"weight": torch.ones(1, 2), "bias": torch.ones(1)}, "tensor bias is not part of"),
        ({"weight": torch.ones(2, 1)}, r"tensor weight has shape \[2, 1\], expected \[1, 2\]"),
        ({"weight": torch.full((1, 2), torch.nan)}, "tensor weight is not finite"),
    ],
)
def test_rejects_state_that_does_not_fit_the_network(tmp_path, state, cause):
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(DyadcastError, match=cause):
        load_network(torch.nn.Linear(2, 1, bias=False), tmp_path / "a.pth", "a layer")
