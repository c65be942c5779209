"""The eigenvalues of D^-1 G at a mode, and the evidence there under other curvatures.

An eigenvalue above 1 belongs to a direction that the data fix more than the prior does. The
Kronecker and diagonal curvatures, the Lanczos recurrence and the rule for exact or iterative are
the engine's. Its quadrature is not used, since it splits the intercepts off and keeps only a
determinant, whereas the audit shows the eigenvalues of the whole matrix.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal
from torch import Tensor

from occam.laplace import Approximation, Posterior
from occam.laplace.approximations.lanczos import lanczos_steps
from occam.laplace.curvature import CurvatureCost
from occam.learner import NotApplicableError
from occam.ranking.audit import LOW_RANK, LogEstimate
from occam.ranking.audit.budget import BUDGET, gradient_operations, require_affordable
from occam.result import Spectrum

_Array = NDArray[np.float64]

_BATCH = 32  # vectors whose activations are held at a time
_VECTORS, _TYPICAL_STEPS, _MAX_STEPS, _CHECK_EVERY = 8, 50, 300, 5  # of Lanczos quadrature
_SETTLED_NATS, _SETTLED_SHARE = 0.02, 0.05  # it ends on so small a change, plus a share of stderr
_OVERSAMPLING, _POWER_STEPS = 14, 4  # of subspace iteration
_NEGLIGIBLE_OPERATIONS = 1e11  # a second or two, which an answer without random error is worth
_PLACES = 60  # enough for a smooth curve on a logarithmic axis
_TINY = 1e-12  # keeps the logarithm of an eigenvalue finite
_WHAT = "the eigenvalues"


@dataclass(frozen=True)
class SpectralDensity:
    """Eigenvalues, largest first: one row if exact, or else each random vector's Ritz values."""

    values: _Array
    counts: _Array
    """How many eigenvalues each of `values` stands for."""

    @property
    def is_exact(self) -> bool:
        """Whether these are the eigenvalues themselves."""
        return len(self.values) == 1

    @property
    def log_det(self) -> LogEstimate:
        """log det(I + D^-1 G), with its random error."""
        each = (self.counts * np.log1p(self.values)).sum(1)
        stderr = 0.0 if self.is_exact else float(each.std(ddof=1)) / math.sqrt(len(each))
        return LogEstimate(float(each.mean()), stderr)

    @property
    def resolved(self) -> int:
        """How many places are known. The last Ritz value only stands for all that are smaller."""
        return math.ceil(float((self.counts.sum(1) - self.counts[:, -1] / 2).mean()))

    def at(self, places: NDArray[np.int64]) -> _Array:
        """Return the eigenvalue at each place, from 1. A Ritz value is amid those it stands for."""
        middles, logs = self.counts.cumsum(1) - self.counts / 2, np.log(self.values + _TINY)
        rows = [np.interp(places - 0.5, *each) for each in zip(middles, logs, strict=True)]
        return np.asarray(np.exp(np.mean(rows, axis=0)))


class WhitenedCurvature:
    """The smaller of B'B and BB', where B = L' J D^-1/2. Both have the eigenvalues of D^-1 G.

    L L' is the Hessian in the outputs. For the `empirical` Fisher, L is the gradient in them.
    """

    def __init__(self, posterior: Posterior, seed: int = 0, empirical: bool = False) -> None:
        mode = posterior.mode
        if empirical and mode.effects:
            raise NotApplicableError(
                "it takes the examples as independent, and these share random effects"
            )
        if empirical:
            mode.data.require_independent("it")
        self._mode, self._seed, self._scale = mode, seed, mode.precision.rsqrt()
        self._gradients = mode.residuals[:, None] if empirical else None
        rows = len(mode.data) if empirical else mode.outputs.numel()
        self._size = len(mode.weights) if mode.effects else min(len(mode.weights), rows)
        self._product_cost = self._size**2 if mode.effects else gradient_operations(posterior)

    @property
    def has_cheap_matrix(self) -> bool:
        """Whether the whole matrix is worth forming, by the engine's rule."""
        dense = self._size * self._product_cost + 4 * self._size**3
        iterative = min(BUDGET, _VECTORS * _TYPICAL_STEPS * self._product_cost)
        cost = CurvatureCost(dense, iterative, 8 * self._size**2, _NEGLIGIBLE_OPERATIONS)
        return cost.method == "exact"

    @cached_property
    def density(self) -> SpectralDensity:
        """All the eigenvalues if the matrix is cheap, and otherwise their Lanczos estimate."""
        if not self.has_cheap_matrix:
            return self.lanczos_density()
        values = _eigenvalues(self._times(torch.eye(self._size, device=self._scale.device)))[None]
        return SpectralDensity(values, np.ones_like(values))

    @cached_property
    def largest(self) -> _Array:
        """The `LOW_RANK` largest eigenvalues."""
        if self.has_cheap_matrix:
            return self.density.values[0, :LOW_RANK]
        return self.subspace_iteration(LOW_RANK)

    def subspace_iteration(self, count: int) -> _Array:
        """Return lower bounds on the largest eigenvalues (Halko, Martinsson and Tropp, 2011)."""
        require_affordable(_POWER_STEPS * (count + _OVERSAMPLING) * self._product_cost, _WHAT)
        block = self._random_signs(min(count + _OVERSAMPLING, self._size))
        for _ in range(_POWER_STEPS):
            basis = torch.linalg.qr(block.T).Q.T
            block = self._times(basis)
        return _eigenvalues(block @ basis.T)[:count]

    def lanczos_density(self) -> SpectralDensity:
        """Return the density by stochastic Lanczos quadrature (Ubaru, Chen and Saad, 2017)."""
        step_cost = _VECTORS * self._product_cost
        require_affordable(_TYPICAL_STEPS * step_cost, _WHAT)
        start = self._random_signs(_VECTORS).T[:, :, None] / math.sqrt(self._size)
        steps = lanczos_steps(lambda vectors: self._times(vectors[:, :, 0].T).T[:, :, None], start)
        diagonals, couplings, last = [], [], math.inf
        for step in islice(steps, min(_MAX_STEPS, int(2 * BUDGET / step_cost))):
            diagonals.append(step.diagonal.tolist())
            couplings.append(step.coupling.tolist())
            if len(diagonals) % _CHECK_EVERY == 0:
                density = _quadrature(np.array(diagonals), np.array(couplings[:-1]), self._size)
                log_det = density.log_det
                if abs(last - log_det.value) <= _SETTLED_NATS + _SETTLED_SHARE * log_det.stderr:
                    return density
                last = log_det.value
        raise NotApplicableError("the Lanczos iteration did not converge")

    def _times(self, vectors: Float[Tensor, "k size"]) -> Float[Tensor, "k size"]:
        if effects := self._mode.effects:
            return (vectors * self._scale) @ effects.ggn * self._scale
        parts = torch.split(vectors.to(self._scale), _BATCH)
        if self._size == len(self._scale):
            return torch.cat([self._transposed_root(self._root(it)) for it in parts]).double()
        return torch.cat([self._root(self._transposed_root(it)) for it in parts]).double()

    def _root(self, vectors: Float[Tensor, "k p"]) -> Float[Tensor, "k rows"]:
        """Return B v for each vector v."""
        changes = self._mode.linearisation.jvp(vectors * self._scale)
        if self._gradients is not None:
            return (changes * self._gradients).sum(-1).T
        return self._mode.hessian_root.transposed_times(changes).transpose(0, 1).flatten(1)

    def _transposed_root(self, vectors: Float[Tensor, "k rows"]) -> Float[Tensor, "k p"]:
        """Return B' v for each vector v."""
        mode = self._mode
        each = vectors.reshape(len(vectors), len(mode.data), -1).transpose(0, 1).contiguous()
        each = mode.hessian_root.times(each) if self._gradients is None else each * self._gradients
        return mode.linearisation.vjp(each) * self._scale

    def _random_signs(self, count: int) -> Float[Tensor, "count size"]:
        bits = np.random.default_rng(self._seed).integers(2, size=(count, self._size))
        return torch.from_numpy(2.0 * bits - 1).to(self._scale.device)


class OtherCurvatures:
    """What a posterior's evidence would be under each curvature, at the same mode and prior."""

    def __init__(self, posterior: Posterior, seed: int = 0) -> None:
        self._posterior, self._seed = posterior, seed
        self._whitened = WhitenedCurvature(posterior, seed)

    def evidence(self, curvature: str) -> LogEstimate:
        """Return the log evidence under one of `CURVATURES`."""
        log_det = self._log_det(curvature)
        at_mode = self._posterior.log_evidence - self._posterior.evidence.occam_curvature
        return LogEstimate(at_mode - log_det.value / 2, log_det.stderr / 2)

    def spectrum(self, name: str) -> Spectrum:
        """Return the record of the named candidate's eigenvalues, at evenly spread log places."""
        density, largest = self._whitened.density, self._whitened.largest
        places = np.unique(np.geomspace(1, density.resolved, _PLACES).round().astype(np.int64))
        values, known = density.at(places), places <= len(largest)
        values[known] = largest[places[known] - 1]
        return Spectrum(
            candidate=name,
            parameters=len(self._posterior.weights),
            effective_parameters=self._posterior.evidence.effective_parameters,
            places=places.tolist(),
            eigenvalues=[float(f"{each:.4g}") for each in np.minimum.accumulate(values)],
            exact=density.is_exact,
        )

    def _log_det(self, curvature: str) -> LogEstimate:
        posterior, own = self._posterior, self._posterior.evidence
        if curvature in ("kron", "diag"):
            factored = Approximation("kron" if curvature == "kron" else "diag")
            return LogEstimate(factored.at(posterior.mode).log_det)
        if curvature == "low-rank":
            return LogEstimate(float(np.log1p(self._whitened.largest).sum()))
        if curvature == "empirical-fisher":
            return WhitenedCurvature(posterior, self._seed, empirical=True).density.log_det
        # The ranking's own full determinant stands, unless it is random and an exact one is cheap.
        is_random = own.curvature == "lanczos"
        if own.curvature == "exact" or (is_random and not self._whitened.has_cheap_matrix):
            return LogEstimate(-2 * own.occam_curvature, 2 * own.stderr)
        return self._whitened.density.log_det


def _quadrature(diagonals: _Array, couplings: _Array, size: int) -> SpectralDensity:
    """Return each random vector's Ritz values, weighted by how much of it lies along them."""
    bands = zip(diagonals.T, couplings.T, strict=True)
    rules = [eigh_tridiagonal(*each, lapack_driver="stev") for each in bands]
    values = np.array([nodes for nodes, _ in rules]).clip(min=0)
    counts = size * np.array([vectors[0] for _, vectors in rules]) ** 2
    return SpectralDensity(values[:, ::-1], counts[:, ::-1])


def _eigenvalues(matrix: Tensor) -> _Array:
    return np.asarray(torch.linalg.eigvalsh((matrix + matrix.T) / 2).flip(0).clamp(min=0).cpu())
