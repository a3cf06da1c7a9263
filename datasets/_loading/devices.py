"""Which destination a loader's options ask for."""

from __future__ import annotations

import torch

from multiled.datasets._loading.cuda_destinations import CudaDevice, FedCudaDevice, PinnedHost
from multiled.datasets._loading.destinations import Host, PlainDevice
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option, subject


def checked_device(device: torch.device | str | int) -> torch.device:
    """Return the device, if this machine has it."""
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(
            f"{option('device', str(chosen))} needs CUDA, and torch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices here. Leave {subject('device')} out to use "
            "the CPU, or install a CUDA build of torch on a machine with a GPU."
        )
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise RuntimeError(
            f"{option('device', 'mps')} is not available here. Leave {subject('device')} out to "
            "use the CPU."
        )
    return chosen


def choose_destination(
    device: torch.device | str | int | None,
    dtype: torch.dtype,
    pin_memory: bool,
    data_on_device: bool,
) -> tuple[type[Host], torch.device | None]:
    """Return the kind of destination, and its device unless that is the host."""
    if device is None:
        device = "cuda" if data_on_device else "cpu"
    target = checked_device(device)
    if target.type == "mps" and dtype == torch.float64:
        raise InputError("device='mps' has no float64. Pass another dtype.")
    if target.type == "cuda":
        return CudaDevice if data_on_device else FedCudaDevice, target
    if target.type != "cpu" or data_on_device:
        return PlainDevice, target
    # Not is_available(), which would spoil CUDA for any process that is forked after it.
    return PinnedHost if pin_memory and torch.cuda.device_count() else Host, None
