"""Linear layers through oneDNN, which torch ships but does not use for float32.

Its default, MKL, keeps its best kernels for Intel's processors. Results differ only by rounding.
"""

import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D


def fast_linear_layers(device: torch.device) -> AbstractContextManager[object]:
    return _ThroughOneDNN() if device.type == "cpu" and _usable() else nullcontext()


def lay_out_weights(model: nn.Module) -> None:
    """GPT-2 stores its matrices transposed. Keep the values, and store them as oneDNN reads."""
    for layer in model.modules():
        if isinstance(layer, Conv1D) and layer.weight.device.type == "cpu" and _usable():
            layer.weight.data = layer.weight.T.contiguous().T


class _ThroughOneDNN(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear and not kwargs and _plain(*args):
            return _linear(*args)
        if func is torch.addmm and not kwargs and len(args) == 3:  # GPT-2's linear layer
            bias, inputs, weight = args
            if _plain(inputs, weight.T, bias):
                return _linear(inputs, weight.T, bias)
        return func(*args, **(kwargs or {}))


def _plain(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    return (
        inputs.dtype == weight.dtype == torch.float32
        and inputs.ndim >= weight.ndim == 2
        and inputs.numel() > 0
        and weight.is_contiguous()  # or every call would copy it
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


@cache
def _usable() -> bool:
    """The operator is the one that torch.compile emits, and is private: try it before trusting."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    inputs, weight, bias = torch.arange(6.0).view(2, 3), torch.eye(2, 3), torch.ones(2)
    try:
        return torch.equal(_linear(inputs, weight, bias), linear(inputs, weight, bias))
    except (AttributeError, RuntimeError):
        return False
