"""The full curvature without its matrix: stochastic Lanczos quadrature and conjugate gradients.

log det A = tr log A is the mean of z' log(A) z over random signs z, and a few Lanczos steps give
each of those (Ubaru, Chen and Saad, 2017). Here A = I + L' J D^-1 J' L is in function space. There
every model of the same labels can share the same random vectors, and the estimate ignores
rotations of the inputs. Random signs also get the diagonal of log A without error, and in function
space much of it lies there.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from occam.laplace.caching import cached_property
from occam.laplace.curvature import LANCZOS_VECTORS, Curvature
from occam.laplace.likelihoods import HessianRoot, OutputVectors
from occam.laplace.lockstep import batched, number, on_host, regroup, upload
from occam.laplace.model import Linearisation, Mode
from occam.laplace.prior import Weights, WeightVectors
from occam.laplace.solver import conjugate_gradients
from occam.learner import NotApplicableError

MAX_SOLVER_STEPS = 400

_BATCH = 8  # random vectors that go through a product together
_STREAM = 0x1A2C  # keeps the signs apart from labels that were drawn with the same seed
_MAX_STEPS = 600
_FLOOR = 0.999  # just under the eigenvalues of A, which are at least 1
_BRACKET_NATS, _BRACKET_SHARE = 0.02, 2e-4  # a quadrature this narrow is always enough
_BRACKET_ERRORS = 0.2  # so is one whose midpoint errs by at most a tenth of the random error
_LONE_SHARE = 3e-3  # a single vector, whose random error is unknown, only ever steers a search
_SOLVE_SHARE = 1e-4  # of the first residual, a little above what float32 can reach
_SAMPLE_BATCH = 16
_SAMPLE_ERROR = 0.001  # squared, as a share of the directions that the data determine


class _Estimate(NamedTuple):
    log_det: float
    effective_parameters: float
    stderr: float
    converged: bool


class Lanczos(Curvature):
    """The full curvature from products with the Jacobian alone.

    More `vectors` with the same `seed` extend the same sequence. Draws are made as accurate as the
    effective number of parameters asks for, and a caller who knows that can give it.
    """

    method = "lanczos"

    def __init__(
        self,
        mode: Mode,
        vectors: int = LANCZOS_VECTORS,
        seed: int = 0,
        effective_parameters: float | None = None,
    ) -> None:
        self._mode, self._vectors, self._seed = mode, vectors, seed
        self._effective = effective_parameters

    @property
    def log_det(self) -> float:
        return self._estimate.log_det

    @property
    def effective_parameters(self) -> float:
        return self._estimate.effective_parameters if self._effective is None else self._effective

    @property
    def stderr(self) -> float:
        return self._estimate.stderr

    @property
    def converged(self) -> bool:
        return self._estimate.converged

    def solve(self, vectors: WeightVectors) -> WeightVectors:
        return self._solve(vectors, share=_SOLVE_SHARE)

    def sample(self, count: int, seed: int) -> WeightVectors:
        """Return (G + D)^-1 z, where z = J' L e + D^1/2 e' has the covariance G + D."""
        mode, generator, draws = self._mode, torch.Generator().manual_seed(seed), []
        enough = _SAMPLE_ERROR * max(1.0, self.effective_parameters)
        for start in range(0, count, _SAMPLE_BATCH):
            size, (rows, outputs) = min(_SAMPLE_BATCH, count - start), mode.outputs.shape
            in_outputs, in_weights = (
                torch.randn(shape, generator=generator).to(mode.weights)
                for shape in [(rows, size, outputs), (size, len(mode.weights))]
            )
            targets = mode.linearisation.vjp(mode.hessian_root.times(in_outputs))
            draws.append(self._solve(targets + mode.precision.sqrt() * in_weights, enough=enough))
        return torch.cat(draws)

    def _solve(self, targets: WeightVectors, share: float = 0, enough: float = 0) -> WeightVectors:
        solution, converged = conjugate_gradients(
            self._mode, targets, MAX_SOLVER_STEPS, share=share, enough=enough
        )
        require_convergence(converged)
        return solution

    @cached_property
    def _estimate(self) -> _Estimate:
        operator, count = _DeflatedKernel(self._mode), self._vectors
        groups = (range(count)[start : start + _BATCH] for start in range(0, count, _BATCH))
        batches = [_quadrature(operator, self._random_signs(each), count) for each in groups]
        logs, squares, traces = map(torch.cat, zip(*(each[:3] for each in batches), strict=True))
        trace, spread = float(traces.mean()), float(logs.std()) if count > 1 else math.inf
        if 1 < count < _BATCH:
            spread = _greatest_spread(logs, squares, self._mode.outputs.numel())
        intercepts = operator.spectrum
        return _Estimate(
            log_det=float(intercepts.log1p().sum()) + max(0.0, float(logs.mean())),
            effective_parameters=float((intercepts / (1 + intercepts)).sum()) + max(0.0, trace),
            stderr=spread / math.sqrt(count),
            converged=all(converged for *_, converged in batches),
        )

    def _random_signs(self, indices: range) -> OutputVectors:
        """Draw by NumPy, so that the signs are the same on every device."""
        shape = tuple(self._mode.outputs.shape)
        streams = (np.random.default_rng([self._seed, index, _STREAM]) for index in indices)
        bits = [stream.integers(2, size=shape) for stream in streams]
        return upload(torch.from_numpy(2 * np.stack(bits, axis=1) - 1), self._mode.weights)


def require_convergence(converged: bool) -> None:
    """Raise unless conjugate gradients converged within `MAX_SOLVER_STEPS`."""
    if not converged:
        raise NotApplicableError(
            f"solving for the posterior's covariance did not converge in {MAX_SOLVER_STEPS} steps. "
            "validation and cv do not need it."
        )


class LanczosStep(NamedTuple):
    """The newest basis vectors, and the entries that they add to the tridiagonal matrices."""

    vectors: OutputVectors
    diagonal: Float[Tensor, " k"]
    coupling: Float[Tensor, " k"]
    """The entry beside the diagonal, which joins these vectors to the next."""


def lanczos_steps(
    times: Callable[[OutputVectors], OutputVectors], start: OutputVectors
) -> Iterator[LanczosStep]:
    """Yield the Lanczos recurrence of a symmetric matrix for ever, from `k` unit vectors."""
    current, previous, coupling = start, torch.zeros_like(start), start.new_zeros(start.shape[1])
    while True:
        following, diagonal, coupling = _orthonormal(times(current), current, previous, coupling)
        yield LanczosStep(current, diagonal, coupling)
        previous, current = current, following


@batched
def _orthonormal(
    product: OutputVectors, current: OutputVectors, previous: OutputVectors, coupling: Tensor
) -> tuple[OutputVectors, Float[Tensor, " k"], Float[Tensor, " k"]]:
    """Return the next basis vectors, with the diagonal entries and couplings that lead to them."""
    product = product.addcmul(previous, -coupling[:, None])
    diagonal = _dot(product, current)
    product = product.addcmul(current, -diagonal[:, None])
    coupling = _dot(product, product).sqrt()
    norms = coupling.clamp(min=torch.finfo(product.dtype).eps)
    return product.div_(norms[:, None]), diagonal, coupling


class _DeflatedKernel:
    """M in I + L' J D^-1 J' L = B^1/2 (I + M) B^1/2, where B is the intercepts' part.

    The intercepts have the largest eigenvalues, and B is of low rank and handled exactly. So a
    model whose weights do nothing gets the evidence of the labels alone, with no random error.
    """

    def __init__(self, mode: Mode) -> None:
        self._mode, self._precision, outputs = mode, math.inf, mode.likelihood.outputs
        if mode.model.has_intercepts(mode.weights, mode.data.x):
            self._precision = number(mode.precision[-outputs:].max())
        (summed,) = on_host(mode.hessian_root.summed_hessian())
        spectrum, self._axes = torch.linalg.eigh(summed / self._precision)
        self.spectrum = spectrum.clamp(min=1e-12)
        """The eigenvalues of B - I."""
        self._variance = 1 / mode.precision
        self._variance[-outputs:] -= 1 / mode.precision.new_full((), self._precision)
        self._half = self._core(-0.5)

    def intercept_inverse(self, vectors: OutputVectors) -> OutputVectors:
        """Return B^-1 v for each vector v."""
        root = self._mode.hessian_root
        shift = root.times(vectors).sum(0, keepdim=True) @ self._core(-1)
        return vectors + root.transposed_times(shift)

    def __call__(self, vectors: OutputVectors) -> OutputVectors:
        """Return M v for each vector v."""
        mode = self._mode
        return _deflated(mode.linearisation, mode.hessian_root, self._variance, self._half, vectors)

    def _core(self, power: float) -> Float[Tensor, "c c"]:
        """Return C, such that B^power v = v + L' C (the sum of L v over the examples)."""
        factors = torch.expm1(power * self.spectrum.log1p()) / self.spectrum / self._precision
        core: Tensor = (self._axes * factors) @ self._axes.T
        return upload(core, self._variance)


@batched
def _deflated(
    linearised: Linearisation,
    root: HessianRoot,
    variance: Weights,
    half: Float[Tensor, "c c"],
    vectors: OutputVectors,
) -> OutputVectors:
    rooted = root.times(vectors)
    rooted += root.hessian_times(rooted.sum(0, keepdim=True) @ half)
    changes = linearised.jvp(linearised.vjp(rooted).mul_(variance))
    shift = root.hessian_times(changes).sum(0, keepdim=True) @ half
    return root.transposed_times(changes + shift)


def _quadrature(
    operator: _DeflatedKernel, signs: OutputVectors, vectors: int
) -> tuple[Tensor, Tensor, Tensor, bool]:
    """Return z' log(A) z, z' log(A)^2 z and z' B^-1 (I - A^-1) z, and whether they converged.

    Here A = I + M. Gauss quadrature of the logarithm errs upward, and Gauss-Radau with a node under
    the spectrum errs downward, so together they say when to stop (Golub and Meurant, 2010).
    `signs` are some of all the `vectors`.
    """
    size = signs[:, 0].numel()
    start = signs / math.sqrt(size)
    damped = operator.intercept_inverse(start)
    # One array for all steps: small ones that stay would split the heap's large free blocks.
    entries, check_at = start.new_empty(_MAX_STEPS, 3, start.shape[1]), 2
    for count, step in enumerate(lanczos_steps(operator, start), start=1):
        torch.stack(
            [step.diagonal, step.coupling, _dot(damped, step.vectors)], out=entries[count - 1]
        )
        if count < min(check_at, _MAX_STEPS):
            continue
        check_at = count + 1 + count // 20
        diagonal, coupling, overlap = on_host(entries[:count])[0].double().permute(1, 2, 0)
        diagonal = 1 + diagonal
        tridiagonal = _tridiagonal(diagonal, coupling[:, :-1])
        upper, squares = _log_integrals(tridiagonal)
        lower, _ = _log_integrals(_tridiagonal(_radau(diagonal, coupling), coupling))
        allowed = _allowed_bracket(lower, upper, squares, size, vectors)
        converged = float((upper - lower).mean()) <= allowed
        if converged or count == _MAX_STEPS:
            break
    regroup()
    trace = overlap[:, 0] - torch.linalg.solve(tridiagonal, overlap[:, :, None])[:, 0, 0]
    return size * (upper + lower) / 2, size * squares, size * trace, converged


def _allowed_bracket(
    lower: Tensor, upper: Tensor, squares: Tensor, size: int, vectors: int
) -> float:
    """Return how far the two quadratures may differ, for vectors of unit length."""
    share = _BRACKET_SHARE if vectors > 1 else _LONE_SHARE
    spread = float(min(lower.std(), upper.std())) if len(upper) == _BATCH else 0.0
    if 1 < vectors < _BATCH:
        spread = _greatest_spread(size * upper, size * squares, size) / size
    fixed = _BRACKET_NATS / size + share * float(upper.mean())
    return max(fixed, _BRACKET_ERRORS * spread / math.sqrt(vectors))


def _greatest_spread(logs: Tensor, squares: Tensor, size: int) -> float:
    """Return a bound on the deviation of z' log(A) z, for vectors so few that they may agree.

    The variance is twice the squared entries of log A off its diagonal, and at least the mean of
    that diagonal can be taken out.
    """
    return math.sqrt(2 * max(0.0, float(squares.mean() - logs.mean() ** 2 / size)))


@batched
def _dot(a: OutputVectors, b: OutputVectors) -> Float[Tensor, " k"]:
    return (a * b).sum(0).sum(-1)


def _tridiagonal(diagonal: Tensor, coupling: Tensor) -> Float[Tensor, "k steps steps"]:
    under = torch.diag_embed(coupling, -1)
    return torch.diag_embed(diagonal) + under + under.mT


def _log_integrals(tridiagonal: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first entry of the matrix logarithm, and that of its square."""
    nodes, vectors = torch.linalg.eigh(tridiagonal)
    weights, logs = vectors[:, 0].square(), nodes.clamp(min=_FLOOR).log()
    return (weights * logs).sum(1), (weights * logs.square()).sum(1)


def _radau(diagonal: Tensor, coupling: Tensor) -> Tensor:
    """Return the diagonal with one more entry, which makes `_FLOOR` an eigenvalue."""
    share = np.zeros(len(diagonal))
    for entry, link in zip(diagonal.numpy().T - _FLOOR, coupling.numpy().T ** 2, strict=True):
        share = link / np.maximum(entry - share, 1 - _FLOOR)
    return torch.cat([diagonal, torch.from_numpy(_FLOOR + share)[:, None]], dim=1)
