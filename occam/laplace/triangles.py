"""Cholesky factors and their inverses, by whichever of SciPy's LAPACK and torch's is faster.

On one core, the OpenBLAS of SciPy takes under half the time of torch's MKL on AMD's processors. It
is called through `scipy.linalg.cython_lapack`, since the Python wrappers hold the interpreter's
lock, and fits on other threads would wait.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import torch
from jaxtyping import Float
from scipy.linalg import cython_lapack
from torch import Tensor

from occam.laplace.likelihoods import identity
from occam.laplace.lockstep import batched, is_stacked
from occam.laplace.matmul import product, suits_openblas

_SMALL_TRIANGLE = 128
_PREFIXES = {torch.float32: "s", torch.float64: "d"}


@batched
def factorise(lower: Float[Tensor, "*b m m"]) -> tuple[Float[Tensor, "*b m m"], Tensor]:
    """Return the Cholesky factor of I + `lower`, and whether that failed.

    The factor takes the matrix's own memory, whose transpose is in LAPACK's order. Only a stack
    of several fits' matrices is copied.
    """
    if is_stacked():
        factor, status = torch.linalg.cholesky_ex(lower + identity(lower.shape[-1], lower))
        return factor, status.any()
    lower.diagonal(dim1=-2, dim2=-1).add_(1)
    if _suits_scipy(lower):
        has_failed = _in_place("potrf", lower, b"U") or not lower.diagonal().isfinite().all()
        return lower.tril_(), torch.tensor(bool(has_failed))
    status = torch.empty(lower.shape[:-2], dtype=torch.int32, device=lower.device)
    torch.linalg.cholesky_ex(lower.mT, upper=True, out=(lower.mT, status))
    return lower, status.any()


@batched
def trace_of_inverse(factor: Float[Tensor, "m m"]) -> Float[Tensor, ""]:
    """Return the trace of the inverse of the matrix that has this Cholesky factor, in float64."""
    return _inverse(factor).pow_(2).sum(1).double().sum()


def _inverse(factor: Float[Tensor, "m m"]) -> Float[Tensor, "m m"]:
    """Several cores invert a triangle by halves, so that products do nearly all the work."""
    size, half = len(factor), len(factor) // 2
    if _suits_scipy(factor):
        _in_place("trtri", inverse := factor.clone(), b"U", b"N")
        return inverse
    if size <= _SMALL_TRIANGLE or not factor.is_cpu:
        whole: Tensor = torch.linalg.solve_triangular(factor, identity(size, factor), upper=False)
        return whole
    first, second = _inverse(factor[:half, :half]), _inverse(factor[half:, half:])
    inverse = factor.new_zeros(size, size)
    inverse[:half, :half], inverse[half:, half:] = first, second
    inverse[half:, :half] = product(second, product(factor[half:, :half].neg(), first))
    return inverse


def _suits_scipy(matrix: Tensor) -> bool:
    is_large = matrix.ndim == 2 and len(matrix) > _SMALL_TRIANGLE
    return is_large and matrix.is_contiguous() and suits_openblas(matrix, matrix)


def _in_place(name: str, matrix: Float[Tensor, "m m"], *options: bytes) -> int:
    """Return LAPACK's status. Integers of 64 bits also serve a routine that reads only 32."""
    size, status = ctypes.byref(ctypes.c_int64(len(matrix))), ctypes.c_int64(0)
    routine = _routine(_PREFIXES[matrix.dtype] + name, len(options) + 4)
    routine(*options, size, matrix.data_ptr(), size, ctypes.byref(status))
    return status.value


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = address_of(("PyCapsule_GetPointer", api))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
