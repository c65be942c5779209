"""Logistic regression, the commonest probe: its curvature and its solver.

With one output, a Cholesky factor of the whole curvature costs only a few dozen gradients. One
factor then serves three ends: it gives the determinant, it preconditions the solver under the next
prior, and it preconditions the refits without each fold. No principal axes are needed.
"""

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from occam.laplace.approximations.dense import (
    cholesky_in_place,
    dense_curvature,
    log_det_of,
    needs_float64,
)
from occam.laplace.caching import cached_property
from occam.laplace.curvature import Curvature
from occam.laplace.groups import CoupledRoot
from occam.laplace.likelihoods import HessianRoot
from occam.laplace.lockstep import batched, is_stacked, number, upload
from occam.laplace.matmul import large_empty, lower_product, product
from occam.laplace.model import Effort, Mode, Preconditioner
from occam.laplace.prior import Weights, WeightVectors
from occam.laplace.solver import lbfgs
from occam.laplace.triangles import trace_of_inverse

_APPROACH_STEPS, _APPROACH_NATS = 15, 0.1  # a factor from further away would soon be out of date
_STEPS_A_FACTOR = 20  # a solver that needs more is better off with a new factor
_BLOCK = 64  # rows of a kernel, which then stay in the processor's cache
_TRACE_VECTORS = 16  # they count 200 effective parameters to about 2%
_CHUNK_ELEMENTS = 2**22  # of the weighted inputs that are held at a time


def approach_mode(start: Mode, cheap: Preconditioner) -> Mode:
    """Return weights near enough to the mode for the curvature there to be worth factorising."""
    return lbfgs(start, _APPROACH_NATS, _APPROACH_STEPS, cheap)


def find_mode(start: Mode, effort: Effort) -> Mode:
    """Return the mode, by L-BFGS under the start's `guide` for as long as that serves."""
    mode, guide = start.at(start.weights, converged=False), start.guide
    for done in range(0, effort.steps, _STEPS_A_FACTOR):
        steps, before = min(_STEPS_A_FACTOR, effort.steps - done), mode.weights
        mode = lbfgs(mode, effort.tolerance, steps, guide or LogisticCurvature(mode).solve)
        if mode.converged or (guide is None and mode.weights is before):
            break
        guide = None
    return mode.at(mode.weights, exact=LogisticCurvature(mode))


class LogisticCurvature(Curvature):
    """The exact curvature of a linear model with one output, in the smaller of its two spaces.

    The factor is in the inputs' own dtype, unless its rounding could show in the determinant.
    """

    method = "exact"

    def __init__(self, mode: Mode) -> None:
        self._mode, self._is_wide = mode, len(mode.weights) > len(mode.data)

    @property
    def log_det(self) -> float:
        return log_det_of(self._factored[0])

    @cached_property
    def effective_parameters(self) -> float:
        factor, *_ = self._factored
        return max(0.0, len(factor) - number(trace_of_inverse(factor)))

    @property
    def rough_effective_parameters(self) -> float:
        """Hutchinson's estimate, which spares inverting the factor."""
        factor, *_ = self._factored
        bits = np.random.default_rng(0).integers(2, size=(len(factor), _TRACE_VECTORS))
        return max(0.0, len(factor) - number(_sampled_trace(factor, 2.0 * bits - 1)))

    def solve(self, vectors: WeightVectors) -> WeightVectors:
        factor, x, root, variance = self._factored
        if self._is_wide:
            return _solve_in_function_space(factor, x, root, variance, vectors)
        return _solve_in_weight_space(factor, variance, vectors)

    def sample(self, count: int, seed: int) -> WeightVectors:
        return dense_curvature(self._mode).sample(count, seed)

    @cached_property
    def _factored(self) -> tuple[Float[Tensor, "m m"], Tensor, HessianRoot, Float[Tensor, " p"]]:
        """The factor of I + B'B or of I + BB', with the inputs, L and D^-1 in its dtype."""
        mode, (weight, bias) = self._mode, self._mode.prior.precisions.tolist()
        for dtype in (mode.weights.dtype, torch.float64):
            x, root = mode.data.x.to(dtype), mode.hessian_root_in(dtype)
            if self._is_wide:
                gram = mode.data.gram if x is mode.data.x else lower_product(x)
                matrix = _in_function_space(gram, root, weight, bias)
            else:
                matrix = _in_weight_space(x, root, weight, bias)
            if not needs_float64(matrix, dtype):
                break
        return cholesky_in_place(matrix), x, root, 1 / mode.prior.diagonal(matrix)


@batched
def _solve_in_weight_space(factor: Tensor, variance: Weights, vectors: Tensor) -> Tensor:
    stack, scale = vectors.reshape(-1, len(variance)).to(factor), variance.sqrt()
    return (_solve(factor, stack * scale) * scale).to(vectors).reshape(vectors.shape)


@batched
def _solve_in_function_space(
    factor: Tensor, x: Tensor, root: HessianRoot, variance: Weights, vectors: Tensor
) -> Tensor:
    """(G + D)^-1 v = D^-1 v - D^-1 J' L (I + L' J D^-1 J' L)^-1 L' J D^-1 v (Woodbury)."""
    scaled = vectors.reshape(-1, len(variance)).to(factor) * variance
    outputs = product(scaled[:, :-1].contiguous(), x.T) + scaled[:, -1:]
    observed = root.transposed_times(outputs.T[:, :, None])[:, :, 0].T
    back = root.times(_solve(factor, observed).T[:, :, None])[:, :, 0].T.contiguous()
    solved = scaled - variance * torch.cat([product(back, x), back.sum(1, keepdim=True)], 1)
    return solved.to(vectors).reshape(vectors.shape)


@batched
def _in_weight_space(x: Tensor, root: HessianRoot, weight: float, bias: float) -> Tensor:
    """Return the lower triangle of B'B, where B = L' J D^-1/2."""
    count, width = x.shape
    if isinstance(root, CoupledRoot):
        columns = torch.cat([x * weight**-0.5, torch.full_like(x[:, :1], bias**-0.5)], dim=1)
        return lower_product(root.on_columns(columns).T)
    size, total = max(width, _CHUNK_ELEMENTS // width), None
    for start in range(0, count, size):
        scale = root.scale[start : start + size, 0, 0]
        rows = x.new_empty(width + 1, len(scale))
        if is_stacked():
            rows[:-1] = x[start : start + size].T * (scale * weight**-0.5)
        else:
            torch.mul(x[start : start + size].T, scale * weight**-0.5, out=rows[:-1])
        rows[-1] = scale * bias**-0.5
        total = lower_product(rows) if total is None else total.add_(lower_product(rows))
    return x.new_zeros(width + 1, width + 1) if total is None else total


@batched
def _in_function_space(gram: Tensor, root: HessianRoot, weight: float, bias: float) -> Tensor:
    """Return the lower triangle of BB' from that of x x'."""
    if isinstance(root, CoupledRoot):
        kernel = (gram / weight).add_(1 / bias)
        return root.on_both_sides(kernel.tril_() + kernel.tril(-1).T)
    matrix, scale = large_empty(gram).zero_(), root.scale[:, 0, 0] * weight**-0.5
    size = _BLOCK if gram.is_cpu else len(gram)
    for start in range(0, len(gram), size):
        rows, upto = slice(start, start + size), slice(0, start + size)
        block = (gram[rows, upto] + weight / bias).mul_(scale[upto])
        matrix[rows, upto] = block.mul_(scale[rows, None])
    return matrix


@batched
def _sampled_trace(factor: Float[Tensor, "m m"], signs: NDArray[np.float64]) -> Float[Tensor, ""]:
    """Return the mean of z' (L L')^-1 z over the columns z of `signs`."""
    half = torch.linalg.solve_triangular(
        factor, upload(torch.as_tensor(signs), factor), upper=False
    )
    total: Tensor = half.double().square().sum() / signs.shape[1]
    return total


def _solve(factor: Float[Tensor, "m m"], vectors: Float[Tensor, "k m"]) -> Float[Tensor, "k m"]:
    """Do as `torch.cholesky_solve` does, without its copy of the factor."""
    half = torch.linalg.solve_triangular(factor, vectors.T, upper=False)
    whole: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
    return whole.T
