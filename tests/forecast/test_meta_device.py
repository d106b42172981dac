"""Training on the meta device, which detects tensors that stay on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import make_swaying_track, save_track_file
from torch.fx.experimental import _config as fx_config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dyadcast.config import TrainSettings
from dyadcast.features.context import FeatureSeries
from dyadcast.forecast import trainer
from dyadcast.forecast.papers.tcn import Tcn, TcnGru, TcnMlp
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import MODELS, list_models

pytestmark = pytest.mark.slow

NETWORK_CLASSES = [MODELS.load_class(name) for name in list_models("network")]
SETTINGS = {"width": 1 / 32, "batch_size": 2, "horizon": 2, "goal": "challenge", "partner": True}
SETTINGS |= {"metadata": "v2", "audio": "v1", "transcript": "v2"}
# CUDA allows CPU indices, and a copy between devices.
MIXED_DEVICE_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_", "copy_"}


class SameDeviceMode(TorchDispatchMode):
    """Rejects operands on different devices, as CUDA does. Most meta kernels do not check."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.ndim}
        if len(devices) > 1 and function.overloadpacket.__name__ not in MIXED_DEVICE_OPERATORS:
            raise RuntimeError(f"{function} has operands on different devices")
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return True  # a meta tensor has no value, so enter each data-dependent branch
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def tracks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tracks")
    times, path = np.arange(0.2, 7, 0.2), directory / "series.npz"
    FeatureSeries(times, np.random.default_rng(0).random((len(times), 8), np.float32)).save_npz(
        path
    )
    context = {"metadata": {"age": "30"}, "audio": path, "transcript": path}
    return [
        replace(
            save_track_file(directory, f"{split}/t/{split}", make_swaying_track(7), split),
            **context,
        )
        for split in ("train", "val")
    ]


def create_trainer(model_class, tracks, monkeypatch):
    monkeypatch.setattr(trainer, "choose_device", lambda _: torch.device("meta"))
    model = model_class(TrainSettings(**SETTINGS))
    data = TrainingSet(tracks, model.settings, 0, live_copy_frames=model.live_copy_frames)
    model.coder = data.coder
    # The fused optimisers have no meta kernel.
    model.optimiser = lambda: torch.optim.SGD(model.network.parameters())
    return trainer.Trainer(model, data, 0)


@pytest.mark.parametrize("model_class", NETWORK_CLASSES)
def test_training_step_runs_on_the_meta_device(model_class, tracks, monkeypatch):
    meta_trainer = create_trainer(model_class, tracks, monkeypatch)
    with SameDeviceMode(), fx_config.patch(meta_nonzero_assume_all_nonzero=True):
        loss = meta_trainer.run_step(1, meta_trainer.data.train[:2])
        meta_trainer.network.eval()
        with torch.no_grad():
            batch = meta_trainer.data.get_batch(meta_trainer.data.val)
            validation_loss, _ = meta_trainer.model.compute_horizon_loss(batch)
    assert validation_loss.is_meta
    assert loss.is_meta
    assert loss.ndim == 0
    gradients = [weights.grad for weights in meta_trainer.network.parameters()]
    assert {gradient.device.type for gradient in gradients if gradient is not None} == {"meta"}


def test_batches_are_cut_from_poses_on_the_meta_device(tracks, monkeypatch):
    data = create_trainer(MODELS.load_class("dyadnet"), tracks, monkeypatch).data
    expected = [(array.shape, array.dtype) for array in data.get_batch(data.val).list_arrays()]
    data._buffer.load_tensors(torch.device("meta"))  # as for a corpus that fits a GPU
    with SameDeviceMode():
        arrays = data.get_batch(data.val).list_arrays()
    assert [(array.shape, array.dtype) for array in arrays if array.is_meta] == expected


@pytest.mark.parametrize("model_class", [TcnGru, Tcn])  # a recurrent and a direct decoder
def test_validation_mpjpe_runs_on_the_meta_device(model_class, tracks, monkeypatch):
    meta_trainer = create_trainer(model_class, tracks, monkeypatch)
    with SameDeviceMode(), torch.no_grad():
        total, count = meta_trainer.model.sum_distances(meta_trainer.data.get_batch(np.array([99])))
    assert total.is_meta
    assert count.is_meta


def test_same_device_mode_rejects_a_cpu_tensor(tracks, monkeypatch):
    class FaultyModel(TcnMlp):
        def loss(self, batch):
            return super().loss(replace(batch, observed=batch.observed @ torch.eye(3)))

    meta_trainer = create_trainer(FaultyModel, tracks, monkeypatch)
    with SameDeviceMode(), pytest.raises(RuntimeError, match="different devices"):
        meta_trainer.run_step(1, meta_trainer.data.train[:2])
