"""GPU discovery, and the choice of torch's device."""

import os
import subprocess
from functools import cache
from typing import TYPE_CHECKING

from dyadcast.errors import DyadcastError

if TYPE_CHECKING:
    import torch

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
# Set in a job that has reserved a GPU. A back end's child process inherits it.
GPU_RESERVED_VARIABLE = "DYADCAST_GPU_RESERVED"


def choose_device(name: str) -> torch.device:
    """Return the torch device for the setting `name`, which is auto, cpu or cuda.

    `auto` falls back to the CPU, except in a job that has reserved a GPU.
    """
    import torch

    is_reserved = GPU_RESERVED_VARIABLE in os.environ
    if name == "cpu" or (name == "auto" and not is_reserved and not torch.cuda.is_available()):
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").item()  # also fails if torch has no kernels for this GPU
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        context = "This job has reserved a GPU" if name == "auto" else "The device is cuda"
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise DyadcastError(
            f"{context}, but torch {torch.__version__} cannot use a GPU: {cause}. "
            "To run on the CPU, set train.device and extract.device to cpu."
        ) from None
    return torch.device("cuda")


def resolves_to_gpu(name: str) -> bool:
    """Return whether the device setting `name` means a GPU here, without importing torch."""
    return name == "cuda" or (name == "auto" and bool(list_gpus()))


def list_gpus() -> dict[str, str]:
    """Return the UUIDs of the GPUs that this process may use, by their CUDA device names.

    An index alone is ambiguous: on a cluster node, every job has a GPU 0.
    """
    installed = _query_driver()
    visible = os.environ.get(VISIBLE_DEVICES_VARIABLE, ",".join(installed))
    return {
        name: installed.get(name, name.replace("/", "_"))
        for name in visible.replace(" ", "").split(",")
        if name in installed or (installed and name.startswith(("GPU-", "MIG-")))
    }


@cache
def _query_driver() -> dict[str, str]:
    """Return the UUID of each installed GPU, by index."""
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        return {}
    return {str(index): gpu_id for index, gpu_id in enumerate(output.split())}
