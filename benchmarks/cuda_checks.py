"""Correctness checks that need a CUDA device, and so cannot be in the test suite.

`python -m benchmarks.cuda_checks [NAME ...]` checks the named models and `vggish`, by default all.
It exits with status 1 if a check fails. `--device cpu` only shows that the checks themselves run.
"""

import argparse
import copy
import csv
import gc
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

import dyadcast
from benchmarks.training import generate_tracks
from dyadcast.config import TrainSettings
from dyadcast.corpus import TrackFile
from dyadcast.features.context import FeatureSeries
from dyadcast.features.vggish import PATCH_SAMPLES, Vggish
from dyadcast.forecast import trainer
from dyadcast.forecast.trainer import Trainer
from dyadcast.forecast.training_set import TrainingSet
from dyadcast.registry import MODELS, list_models
from dyadcast.stages import train

DEVICE = "cuda"
SETTINGS = {"width": 1, "batch_size": 64, "max_steps": 60, "validate_every": 20, "val_stride": 20}
SETTINGS |= {"validation_metric": "loss"}  # so that the initial weights are never kept
FUSION_SETTINGS = {"partner": True, "metadata": "v2", "audio": "v1", "transcript": "v2"}
MEMORY_LIMITS_MIB = (768, 1024, 1536, 2048, 4096)


class CpuRandomMode(TorchFunctionMode):
    """Draws dropout masks and noise from the CPU's generator, so that devices get equal values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.nn.functional.dropout:
            return args[0] * function(torch.ones(args[0].shape), *args[1:], **kwargs).to(args[0])
        if function is torch.randn_like:
            return torch.randn(args[0].shape).to(args[0])
        if function is torch.randn and "device" in kwargs:
            return function(*args).to(kwargs["device"])
        return function(*args, **kwargs)


def train_model(name: str, tracks: list[TrackFile], output_directory: Path, **settings) -> float:
    """Train and store a model, and predict with it on the CPU. Returns the last validation loss."""
    train.train_model(
        name, tracks, output_directory, TrainSettings(**SETTINGS | settings), 0, DEVICE
    )
    context = {key: getattr(tracks[0], key) for key in ("metadata", "audio", "transcript")}
    forecast = dyadcast.load_model(output_directory).predict(
        dyadcast.load(tracks[0].path), 200, **context
    )
    assert np.isfinite(forecast).all(), "The forecast has non-finite values."
    with (output_directory / "losses.csv").open() as file:
        losses = [float(row["val_loss"]) for row in csv.DictReader(file)]
    return losses[-1] if losses else np.nan


def check_storage(name: str, tracks: list[TrackFile], directory: Path) -> str:
    train_model(name, tracks, directory / "stored")
    return "trained, stored and loaded"


def check_resume(name: str, tracks: list[TrackFile], directory: Path, accelerate: bool) -> str:
    """A training that is interrupted at step 31 ends with the loss of an uninterrupted one."""
    expected = train_model(name, tracks, directory / "complete", accelerate=accelerate)
    run_step, steps = Trainer.run_step, []

    def interrupt_step(self: Trainer, step: int, rows: np.ndarray) -> torch.Tensor:
        steps.append(step)
        trainer.CHECKPOINT_SECONDS = 0 if step == 30 else np.inf
        if len(steps) == 31:
            raise KeyboardInterrupt
        return run_step(self, step, rows)

    with (
        patch.object(Trainer, "run_step", interrupt_step),
        patch.object(trainer, "CHECKPOINT_SECONDS"),
    ):
        try:
            train_model(name, tracks, directory / "resumed", accelerate=accelerate)
        except KeyboardInterrupt:
            actual = train_model(name, tracks, directory / "resumed", accelerate=accelerate)
    assert steps[31:] == list(range(31, 61)), f"Expected steps 31 to 60, got {steps[31:]}."
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    return f"validation loss {expected:.6g}, resumed {actual:.6g}"


def check_cpu_agreement(name: str, tracks: list[TrackFile], directory: Path) -> str:
    """One step's loss and gradient, from trained weights: an untrained output layer is zero."""
    train_model(name, tracks, directory / "trained")
    trained_model = dyadcast.load_model(directory / "trained")
    frame_count = trained_model.live_copy_frames
    data = TrainingSet(tracks, trained_model.settings, 0, live_copy_frames=frame_count)
    losses, gradients = [], []
    for device in map(torch.device, ("cpu", DEVICE)):
        model = copy.deepcopy(trained_model)
        model.network.to(device).train()
        data.move_to(device)
        torch.manual_seed(0)
        with CpuRandomMode():
            total, count = model.loss(data.get_batch(data.train[:: len(data.train) // 8]))
        (total / count).backward()
        losses.append((total / count).item())
        parameters = [p for p in model.network.parameters() if p.grad is not None]
        gradients.append(torch.cat([p.grad.flatten().cpu() for p in parameters]))
    loss_error = abs(losses[1] / losses[0] - 1)
    gradient_error = ((gradients[1] - gradients[0]).norm() / gradients[0].norm()).item()
    summary = f"relative error of the loss {loss_error:.1e}, of the gradient {gradient_error:.1e}"
    assert loss_error < 1e-3, summary
    assert gradient_error < 0.05, summary
    return summary


def check_fusion(name: str, tracks: list[TrackFile], directory: Path) -> str:
    """Every context input, with a short horizon and the challenge's loss, in both precisions."""
    times, series_path = np.arange(0.2, 120, 0.2), directory / "series.npz"
    FeatureSeries(times, np.random.default_rng(0).random((len(times), 8), np.float32)).save_npz(
        series_path
    )
    tracks = [
        replace(track, metadata={"age": str(index)}, audio=series_path, transcript=series_path)
        for index, track in enumerate(tracks)
    ]
    settings = FUSION_SETTINGS | {"horizon": 10, "goal": "challenge", "max_steps": 10}
    settings |= {"validation_metric": "mpjpe"}
    expected, actual = (
        train_model(name, tracks, directory / str(accelerate), accelerate=accelerate, **settings)
        for accelerate in (False, True)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    return f"validation loss {expected:.6g}, accelerated {actual:.6g}"


def check_memory_fallback(
    name: str, tracks: list[TrackFile], directory: Path, accelerate: bool, limit_mib: int
) -> str:
    """Batches of 512 train and validate while the allocator is limited to `limit_mib`."""
    settings = TrainSettings(max_steps=3, validate_every=2, val_stride=5, accelerate=accelerate)
    data, model = TrainingSet(tracks, settings, 0), MODELS.load_class(name)(settings)
    torch.cuda.set_per_process_memory_fraction(limit_mib * 2**20 / torch.cuda.mem_get_info()[1])
    try:
        limited_trainer = Trainer(model, data, 0)
        loss = limited_trainer.train_network()[-1]["val_loss"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    return f"{limited_trainer.microbatch_count} microbatches, validation loss {loss:.6g}"


def check_vggish(directory: Path) -> str:
    """Embeddings from random weights of VGGish's shapes agree between the devices."""
    channels = pairwise((1, 64, 128, 256, 256, 512, 512))
    shapes = {
        f"features.{index}": (outputs, inputs, 3, 3)
        for index, (inputs, outputs) in zip((0, 3, 6, 8, 11, 13), channels, strict=True)
    }
    shapes |= {"embeddings.0": (4096, 12288), "embeddings.2": (4096, 4096)}
    shapes |= {"embeddings.4": (128, 4096)}
    torch.manual_seed(0)
    weights = {}
    for layer, shape in shapes.items():
        weights[f"{layer}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(shape))
        weights[f"{layer}.bias"] = 0.1 * torch.randn(shape[0])
    torch.save(weights, directory / "vggish.pth")
    patches = np.random.default_rng(0).uniform(-1, 1, (16, PATCH_SAMPLES)).astype(np.float32)
    expected, actual = (
        Vggish(directory / "vggish.pth", True, None, torch.device(device)).embed_patches(patches)
        for device in ("cpu", DEVICE)
    )
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < 0.01, f"Relative error is {error:.1e}, expected under 0.01."
    return f"relative error {error:.1e}"


def list_checks(name: str, tracks: list[TrackFile]) -> dict[str, Callable[[Path], str]]:
    if name == "vggish":
        return {"embedding": check_vggish}
    if name in list_models("fitted"):
        return {"storage": partial(check_storage, name, tracks)}
    checks = {
        "CPU agreement": partial(check_cpu_agreement, name, tracks),
        "fusion": partial(check_fusion, name, tracks),
    }
    for accelerate in (False, True) if MODELS.load_class(name).supports_cuda_graph else (False,):
        checks[f"resume, {accelerate=}"] = partial(
            check_resume, name, tracks, accelerate=accelerate
        )
        if DEVICE == "cuda" and name in {"seq2seq_lstm", "tcn", "stgnn", "transformer_st"}:
            for limit_mib in MEMORY_LIMITS_MIB:
                checks[f"{limit_mib} MiB, {accelerate=}"] = partial(
                    check_memory_fallback, name, tracks, accelerate=accelerate, limit_mib=limit_mib
                )
    return checks


def run_checks(names: list[str], tracks: list[TrackFile], label_filter: str) -> int:
    """Print each check's result, and return the number of failures."""
    failure_count = 0
    for name in names:
        for label, check in list_checks(name, tracks).items():
            if label_filter not in label:
                continue
            with tempfile.TemporaryDirectory() as directory:
                try:
                    print(f"ok     {name}, {label}: {check(Path(directory))}", flush=True)
                except Exception:
                    failure_count += 1
                    print(f"FAILED {name}, {label}\n{traceback.format_exc()}", flush=True)
            gc.collect()
            torch.cuda.empty_cache()
    return failure_count


def main() -> None:
    global DEVICE
    all_names = [*list_models("fitted", "network"), "vggish"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda_checks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(all_names))
    parser.add_argument("--filter", default="", help="run the checks whose label contains this")
    parser.add_argument("--device", choices=["cuda", "cpu"], default=DEVICE)
    arguments = parser.parse_args()
    DEVICE = arguments.device
    if DEVICE == "cpu":
        SETTINGS.update(width=1 / 16, batch_size=4, val_stride=500)
    if DEVICE == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    with tempfile.TemporaryDirectory() as directory:
        tracks = generate_tracks(Path(directory))
        sys.exit(bool(run_checks(arguments.names or all_names, tracks, arguments.filter)))


if __name__ == "__main__":
    main()
