"""Matrix products, by whichever of oneDNN, NumPy and torch is fastest at them."""

import threading
from collections.abc import Hashable
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from threadpoolctl import threadpool_info
from torch import Tensor

from occam.laplace.lockstep import is_stacked

_KERNEL_ROWS = 8  # OpenBLAS multiplies 16 rows in two thirds of the time that it takes for 15
_FEW_ROWS = 64
_SMALL = 2**16  # multiply-adds that take less time than handing them to NumPy
_SMALL_FOR_ONEDNN = 2**22  # and than compiling a kernel, which oneDNN does for each new shape
_PACKED_ROWS = 1024  # the usual number of inputs, which oneDNN asks for in choosing a layout
_TRANSPOSING = 3  # times as slow as packing a matrix
_GRAM_BLOCKS, _LEAST_BLOCK = 8, 192  # rows at a time, so that what is over the diagonal is skipped

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
"""With AVX-512, oneDNN multiplies by a narrow matrix without first copying the wide one. It has
twice the rate of MKL on AMD's processors, and of OpenBLAS under OPENBLAS_CORETYPE=Haswell."""


def product(a: Float[Tensor, "m k"], b: Float[Tensor, "k n"]) -> Float[Tensor, "m n"]:
    """Return a @ b. It is fastest with the narrow matrix first.

    torch's own MKL keeps its best kernels for Intel's processors. NumPy serves only on one core,
    since on several the two libraries' threads would spin against each other.
    """
    if _suits_onednn(a, b):
        return _by_onednn(a, b).contiguous()
    if not suits_openblas(a, b):
        return a @ b
    rows = len(a)
    if _KERNEL_ROWS // 2 < rows < _FEW_ROWS and rows % _KERNEL_ROWS:
        a = torch.cat([a, a.new_zeros(-rows % _KERNEL_ROWS, a.shape[1])])
    with np.errstate(all="ignore"):  # as in torch: a line search may overflow, and then steps back
        return torch.from_numpy(a.numpy() @ b.numpy())[:rows]


def lower_product(a: Float[Tensor, "m k"]) -> Float[Tensor, "m m"]:
    """Return a matrix with the lower triangle of a @ a.T, for about half the work.

    The rest of it is finite. It is fastest where `a` is stored row by row.
    """
    size = max(_LEAST_BLOCK, -(-len(a) // _GRAM_BLOCKS))
    is_by_onednn = _suits_onednn(a, a.T) and a.is_contiguous() and not _openblas_has_avx512()
    if suits_openblas(a, a.T) and not is_by_onednn:
        with np.errstate(all="ignore"):  # NumPy sees that the two factors are one array
            return torch.from_numpy(a.numpy() @ a.numpy().T)
    if len(a) <= size or not a.is_cpu:
        return product(a, a.T)
    matrix = a.new_zeros(len(a), len(a))
    for start in range(0, len(a), size):
        stop = start + size
        matrix[start:stop, :stop] = product(a[start:stop], a[:stop].T)
    return matrix


def large_empty(like: Tensor) -> Tensor:
    """Return `torch.empty_like`. NumPy asks for huge pages, which are far quicker to fill."""
    if not (_are_plain(like, like) and like.dtype in (torch.float32, torch.float64)):
        return torch.empty_like(like)
    return torch.from_numpy(np.empty_like(like.numpy()))


def affine(
    x: Float[Tensor, "n d"], matrix: Float[Tensor, "c d"], bias: Float[Tensor, " c"]
) -> Float[Tensor, "n c"]:
    """Return x @ matrix.T + bias. It is fastest where `x` is stored column by column."""
    if len(matrix) > _FEW_ROWS or _suits_onednn(x, matrix.T):
        return product(x, matrix.T).add_(bias)
    return product(matrix, x.T).T.contiguous().add_(bias)


class PackedLayers:
    """Linear layers whose matrices never change, so that oneDNN can pack each one only once.

    That saves a tenth of a product's time, for a second copy of the matrix. Any thread may call it.
    """

    def __init__(self, room: int) -> None:
        """`room` is how many bytes the copies may take."""
        self._room, self._lock = room, threading.Lock()
        self._packed: dict[Hashable, tuple[Tensor, Tensor]] = {}

    def affine(self, x: Tensor, matrix: Tensor, bias: Tensor | None, is_lasting: bool) -> Tensor:
        """Return x @ matrix.T + bias. The matrix is packed only if it `is_lasting`."""
        if not (x.is_contiguous() and _suits_onednn(x, matrix.T)):
            outputs = product(x, matrix.T)
            return outputs if bias is None else outputs.add_(bias)
        packed = self._pack(matrix) if is_lasting else matrix
        found: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")
        return found

    def _pack(self, matrix: Tensor) -> Tensor:
        key = matrix.data_ptr(), matrix.shape, matrix.stride()
        with self._lock:
            if key not in self._packed and matrix.nbytes <= self._room:
                self._room -= matrix.nbytes
                packed = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), _PACKED_ROWS)
                self._packed[key] = matrix, packed  # while it is held, no other takes its address
        return self._packed.get(key, (matrix, matrix))[1]


@cache
def _openblas_has_avx512() -> bool:
    """Its symmetric product then beats oneDNN's general one. The environment can forbid it."""
    kernels = {each.get("architecture") for each in threadpool_info()}
    return not kernels.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def _by_onednn(a: Tensor, b: Tensor) -> Tensor:
    """Take a b or (b' a')', whichever moves less memory.

    oneDNN packs its second factor, and its first must be stored row by row.
    """
    linear = torch.ops.mkldnn._linear_pointwise
    first, second = (_TRANSPOSING * it.numel() * (not it.is_contiguous()) for it in (a, b.T))
    if first + b.numel() <= second + a.numel() + _TRANSPOSING * len(a) * b.shape[1]:
        found: Tensor = linear(a, b.T, None, "none", [], "")
        return found
    swapped: Tensor = linear(b.T, a, None, "none", [], "")
    return swapped.T


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and len(a) * b.numel() >= _SMALL_FOR_ONEDNN
        and min(*a.shape, *b.shape) > 1
        and a.dtype == torch.float32
        and _are_plain(a, b)
        and all(it.is_contiguous() or it.T.is_contiguous() for it in (a, b))
    )


def suits_openblas(a: Tensor, b: Tensor) -> bool:
    """Return whether NumPy or SciPy can work on these matrices' memory, and are worth calling."""
    return (
        len(a) * b.numel() >= _SMALL
        and a.dtype in (torch.float32, torch.float64)
        and _are_plain(a, b)
        and 1 in a.stride()
        and 1 in b.stride()
        and torch.get_num_threads() == 1
    )


def _are_plain(a: Tensor, b: Tensor) -> bool:
    return (
        a.is_cpu
        and a.dtype == b.dtype
        and not (a.requires_grad or b.requires_grad)
        and not is_stacked()
    )
