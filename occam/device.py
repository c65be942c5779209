"""Turning `--device` into a device that exists."""

import torch

from occam.errors import InputError


def resolve_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, else the CPU. A device that is absent is an error."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} is not there: torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use --device auto or cpu."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps needs a Mac with Apple silicon. Use --device auto or cpu.")
    return device


def fitting_device(name: str) -> torch.device:
    """The device for evidence computations, which need the float64 that MPS lacks."""
    device = resolve_device(name)
    return torch.device("cpu") if device.type == "mps" else device
