"""The exact curvature, by a Cholesky factor in float64.

With B = L' J D^-1/2, Sylvester's identity gives det(I + D^-1 G) = det(I + B'B) = det(I + BB').
The first matrix is in weight space, with a row for each weight. The second is in function space,
with a row for each output of each example. The smaller one is factorised.
"""

from abc import abstractmethod
from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from occam.errors import OccamError
from occam.laplace.caching import cached_property
from occam.laplace.curvature import Curvature
from occam.laplace.groups import CoupledRoot
from occam.laplace.lockstep import number
from occam.laplace.model import Mode
from occam.laplace.prior import WeightVectors
from occam.laplace.triangles import factorise

CHUNK_VALUES = 1024
"""The outputs whose Jacobian, or whose rows of the kernel, are held at a time."""
_GRAM_BLOCK = 512  # rows of a product at a time, so that half of it can be skipped
_INVERSE_BLOCK = 256
_MAX_ROUNDING = 1e-2  # of trace x machine epsilon; above it, float32 could move a nat


class IllConditionedError(OccamError):
    """The curvature is singular to rounding."""


class CholeskyCurvature(Curvature):
    """G + D from the matrix G. A leading batch dimension makes it block diagonal."""

    method = "exact"

    def __init__(self, whitened: Float[Tensor, "*b p p"], precision: Float[Tensor, "*b p"]) -> None:
        """`whitened` is D^-1/2 G D^-1/2 in float64, or its lower triangle. It is overwritten."""
        self.factor, self._scale = cholesky_in_place(whitened), precision.double().rsqrt()

    @classmethod
    def of(
        cls, ggn: Float[Tensor, "*b p p"], precision: Float[Tensor, "*b p"]
    ) -> "CholeskyCurvature":
        """Return the curvature of the matrix G under a prior with this precision."""
        scale = precision.double().rsqrt()
        return cls((ggn * scale[..., None]).mul_(scale[..., None, :]), precision)

    @property
    def log_det(self) -> float:
        return log_det_of(self.factor)

    @property
    def effective_parameters(self) -> float:
        return float(self.determined.sum())

    @property
    def determined(self) -> Float[Tensor, "*b p"]:
        """The diagonal of G (G + D)^-1: how far the data, and not the prior, fix each weight."""
        return 1 - self.covariance.diagonal(dim1=-2, dim2=-1) / self._scale.square()

    @cached_property
    def covariance(self) -> Float[Tensor, "*b p p"]:
        """(G + D)^-1 as a matrix."""
        inverse = torch.cholesky_inverse(self.factor)
        return inverse.mul_(self._scale[..., None]).mul_(self._scale[..., None, :])

    def half_solve(self, vectors: Float[Tensor, "*b k p"]) -> Float[Tensor, "*b k p"]:
        """Return R v for each vector v, where R'R = (G + D)^-1."""
        scaled = (vectors * self._scale[..., None, :]).mT
        half: Tensor = torch.linalg.solve_triangular(self.factor, scaled, upper=False)
        return half.mT

    def solve(self, vectors: Float[Tensor, "*b k p"]) -> Float[Tensor, "*b k p"]:
        return self._transposed_half_solve(self.half_solve(vectors)).to(vectors)

    def sample(self, count: int, seed: int) -> Float[Tensor, "*b k p"]:
        *batch, size = self._scale.shape
        noise = _normal(torch.Generator().manual_seed(seed), self.factor, *batch, count, size)
        return self._transposed_half_solve(noise)

    def _transposed_half_solve(self, vectors: Tensor) -> Tensor:
        white = torch.linalg.solve_triangular(self.factor, vectors, upper=False, left=False)
        return torch.mul(white, self._scale[..., None, :])


class DenseCurvature(Curvature):
    """The exact curvature of a model at a mode, which also gives the covariance of its outputs."""

    method = "exact"

    def __init__(self, mode: Mode) -> None:
        self._mode = mode

    @abstractmethod
    def output_covariance(self, x: Tensor, size: int) -> Float[Tensor, "g mc mc"]:
        """Return J (G + D)^-1 J' within each run of `size` consecutive examples of `x`."""

    @property
    def log_det(self) -> float:
        return log_det_of(self._fastest_factor)

    @property
    def effective_parameters(self) -> float:
        return len(self._fastest_factor) - _trace_of_inverse(self._fastest_factor)

    @property
    @abstractmethod
    def _factor(self) -> Float[Tensor, "m m"]:
        """The Cholesky factor of I + B'B, or of I + BB'."""

    @cached_property
    def _fastest_factor(self) -> Float[Tensor, "m m"]:
        matrix = self._mode.model.whitened_ggn(self._mode)
        return self._factor if matrix is None else cholesky_in_place(matrix)


def dense_curvature(mode: Mode) -> DenseCurvature:
    """Return the exact curvature, in the smaller of weight space and function space."""
    if len(mode.weights) <= mode.outputs.numel():
        return WeightSpace(mode)
    is_coupled = mode.data.groups is not None and isinstance(mode.hessian_root, CoupledRoot)
    return CoupledFunctionSpace(mode) if is_coupled else FunctionSpace(mode)


class WeightSpace(DenseCurvature):
    """The exact curvature by a factor of I + D^-1/2 G D^-1/2."""

    @cached_property
    def cholesky(self) -> CholeskyCurvature:
        """The factorised matrix, summed from the Jacobians of a few examples at a time."""
        mode = self._mode
        columns = (part.T for part in mode.whitened_jacobians())
        return CholeskyCurvature(lower_gram(columns, len(mode.weights), mode), mode.precision)

    def solve(self, vectors: WeightVectors) -> WeightVectors:
        return self.cholesky.solve(vectors)

    def sample(self, count: int, seed: int) -> WeightVectors:
        return self.cholesky.sample(count, seed).to(self._mode.weights)

    def output_covariance(self, x: Tensor, size: int) -> Float[Tensor, "g mc mc"]:
        jacobian = torch.cat(list(self._mode.model.jacobians(self._mode.weights, x)))
        return _grams(self.cholesky.half_solve(jacobian.flatten(0, 1).double()), len(x) // size)

    @property
    def _factor(self) -> Float[Tensor, "p p"]:
        return self.cholesky.factor


class FunctionSpace(DenseCurvature):
    """The exact curvature by a factor of I + L' K L, where K = J D^-1 J' is the tangent kernel."""

    def solve(self, vectors: WeightVectors) -> WeightVectors:
        """Return (G + D)^-1 v = D^-1 v - D^-1 J' L (I + L' K L)^-1 L' J D^-1 v (Woodbury)."""
        scaled = vectors.double() / self._mode.precision
        return self._conditioned(scaled, self._observed(scaled))

    def sample(self, count: int, seed: int) -> WeightVectors:
        """Return prior draws, less their regression on noisy outputs (Matheron's rule)."""
        generator, scale = (
            torch.Generator().manual_seed(seed),
            self._mode.precision.double().rsqrt(),
        )
        prior = _normal(generator, scale, count, len(scale)) * scale
        observed = self._observed(prior)
        return self._conditioned(prior, observed + _normal(generator, scale, *observed.shape))

    def output_covariance(self, x: Tensor, size: int) -> Float[Tensor, "g mc mc"]:
        mode, count = self._mode, len(x) // size
        half = torch.linalg.solve_triangular(self._factor, self._rooted_kernel(x).T, upper=False)
        side = size * mode.likelihood.outputs
        prior = mode.model.tangent_kernel(mode, x, x).reshape(count, side, count, side)
        return prior.diagonal(dim1=0, dim2=2).movedim(-1, 0) - _grams(half.T, count)

    @cached_property
    def _roots(self) -> Float[Tensor, "n c c"]:
        """L' of each example, in float64."""
        return self._mode.hessian_root_in(torch.float64).transposed()

    @cached_property
    def _factor(self) -> Float[Tensor, "nc nc"]:
        count, outputs = self._mode.outputs.shape
        matrix = self._roots.new_empty(count, outputs, count * outputs)
        size = max(1, CHUNK_VALUES // outputs)
        for start in range(0, count, size):
            rows = slice(start, start + size)
            cross = self._rooted_kernel(self._mode.data.x[rows])
            matrix[rows] = self._roots[rows] @ cross.view(-1, outputs, count * outputs)
        return cholesky_in_place(matrix.flatten(0, 1))

    def _rooted_kernel(self, x: Tensor) -> Float[Tensor, "mc nc"]:
        """Return K L, between these inputs and the fitted ones."""
        kernel = self._mode.model.tangent_kernel(self._mode, x, self._mode.data.x).flatten(0, 1)
        return torch.einsum("anc,nkc->ank", kernel, self._roots).flatten(1).contiguous()

    def _observed(self, vectors: WeightVectors) -> Float[Tensor, "nc k"]:
        """Return L' J v for each vector v."""
        changes = self._mode.linearisation.jvp(vectors.to(self._mode.weights))
        return (self._roots @ changes.double().mT).flatten(0, 1)

    def _conditioned(self, vectors: WeightVectors, observed: Tensor) -> WeightVectors:
        """Return v - D^-1 J' L (I + L' K L)^-1 observed."""
        mode = self._mode
        solved = torch.cholesky_solve(observed, self._factor).reshape(*mode.outputs.shape, -1)
        back = mode.linearisation.vjp(self._root_times(solved.mT).to(mode.weights))
        return (vectors - back / mode.precision.double()).to(mode.weights)

    def _root_times(self, vectors: Float[Tensor, "n k c"]) -> Float[Tensor, "n k c"]:
        return vectors @ self._roots


class CoupledFunctionSpace(FunctionSpace):
    """The same for examples of one output, whose root L couples those of a group."""

    @cached_property
    def _root(self) -> CoupledRoot:
        root = self._mode.hessian_root_in(torch.float64)
        assert isinstance(root, CoupledRoot)
        return root

    @cached_property
    def _factor(self) -> Float[Tensor, "n n"]:
        return cholesky_in_place(self._root.on_both_sides(self._kernel(self._mode.data.x)))

    def _kernel(self, x: Tensor) -> Float[Tensor, "m n"]:
        return self._mode.model.tangent_kernel(self._mode, x, self._mode.data.x)[:, 0, :, 0]

    def _rooted_kernel(self, x: Tensor) -> Float[Tensor, "m n"]:
        return self._root.on_columns(self._kernel(x).T).T

    def _observed(self, vectors: WeightVectors) -> Float[Tensor, "n k"]:
        changes = self._mode.linearisation.jvp(vectors.to(self._mode.weights))
        return self._root.on_columns(changes[:, :, 0].double())

    def _root_times(self, vectors: Float[Tensor, "n k 1"]) -> Float[Tensor, "n k 1"]:
        return self._root.times(vectors)


def lower_gram(parts: Iterable[Tensor], size: int, mode: Mode) -> Float[Tensor, "size size"]:
    """Return the sum of A A' over the parts A in float64, but only its lower triangle."""
    matrix = mode.weights.new_zeros(size, size, dtype=torch.float64)
    for part in map(Tensor.double, parts):
        for start in range(0, size, _GRAM_BLOCK):
            stop = start + _GRAM_BLOCK
            matrix[start:stop, :stop].addmm_(part[start:stop], part[:stop].T)
    return matrix


def needs_float64(whitened: Float[Tensor, "m m"], dtype: torch.dtype) -> bool:
    """Return whether the rounding of `dtype` could show in log det(I + `whitened`)."""
    rounding = number(whitened.diagonal().sum()) * torch.finfo(dtype).eps
    return rounding > _MAX_ROUNDING and dtype != torch.float64


def cholesky_in_place(lower: Float[Tensor, "*b m m"]) -> Float[Tensor, "*b m m"]:
    """Return the factor of I + `lower`, which may be overwritten with it."""
    factor, status = factorise(lower)
    if number(status):
        raise IllConditionedError(
            "The curvature is too ill-conditioned to factorise in float64. "
            "Scale the inputs, or use a larger prior precision."
        )
    return factor


def log_det_of(factor: Float[Tensor, "*b m m"]) -> float:
    """Return the log determinant of the matrix that has this Cholesky factor."""
    return 2 * number(factor.diagonal(dim1=-2, dim2=-1).double().log().sum())


def _trace_of_inverse(factor: Float[Tensor, "m m"]) -> float:
    """Return the squared norm of the factor's inverse, a block of columns at a time."""
    total, size = factor.new_zeros(()), max(_INVERSE_BLOCK, len(factor) // 8)
    for start in range(0, len(factor), size):
        rest = factor[start:, start:]
        columns = torch.eye(len(rest), min(size, len(rest)), dtype=rest.dtype, device=rest.device)
        total += torch.linalg.solve_triangular(rest, columns, upper=False).square().sum()
    return number(total)


def _grams(vectors: Tensor, count: int) -> Tensor:
    batches = vectors.reshape(count, -1, vectors.shape[1])
    return batches @ batches.mT


def _normal(generator: torch.Generator, like: Tensor, *shape: int) -> Tensor:
    """Draw on the CPU, so that every device gets the same numbers."""
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(like.device)
