import pytest
import torch

import dyadcast
from dyadcast.runtime import device


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_auto_falls_back_to_the_cpu_unless_a_gpu_is_reserved(monkeypatch):
    assert device.choose_device("auto").type == "cpu"
    with pytest.raises(dyadcast.DyadcastError, match=r"is cuda, but torch .* use a GPU: \w"):
        device.choose_device("cuda")
    monkeypatch.setenv(device.GPU_RESERVED_VARIABLE, "1")
    assert device.choose_device("cpu").type == "cpu"
    with pytest.raises(dyadcast.DyadcastError, match=r"reserved a GPU, but torch .* a GPU: \w"):
        device.choose_device("auto")


@pytest.mark.parametrize(
    ("script", "visible", "expected"),
    [("echo GPU-a", "0", True), ("echo GPU-a", "", False), ("exit 9", "0", False)],
)
def test_auto_requests_only_a_gpu_that_is_visible(tmp_path, monkeypatch, script, visible, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(device, "_query_driver", device._query_driver.__wrapped__)
    assert device.resolves_to_gpu("auto") == expected
