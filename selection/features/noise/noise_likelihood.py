"""A noise model of the subset search as a `Likelihood` of the torch engine.

The search's likelihoods are written in NumPy and hold their own target, which lets a row have more
than a value: a weight, or the side on which it is censored. So the labels here are row numbers.
This is the only module of its package that loads torch.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float
from scipy.linalg import cholesky_banded
from torch import Tensor

from occam.laplace import Labels, Likelihood, Outputs
from occam.laplace.caching import cached_property
from occam.laplace.likelihoods import HessianRoot, MatrixHessianRoot
from occam.subsets.block_design import Array
from occam.subsets.glm_likelihoods import (
    ALL,
    Curvature,
    GaussianResponse,
    Latent,
    LogConcaveResponse,
    Which,
)
from occam.subsets.newton import MAX_HALVINGS, MAX_ROUNDS
from occam.subsets.posterior_mode import Expansion
from occam.subsets.random_effects import Effects, EffectSets

RowMatrices = Float[Tensor, "n c c"]

_JITTER = 1e-12  # a row that is classified beyond doubt has no curvature to factorise
_TOLERANCE = 1e-7  # nats; far below a network's own, whose line search compares these fits


@dataclass(frozen=True, eq=False)
class NoiseLikelihood(Likelihood):
    """p(y | f) for latent values f in standard units, and the prior of any random effects.

    The engine's methods take the effects as zero, and `integrated` integrates them out.
    """

    target: GaussianResponse | LogConcaveResponse
    variance: float = 1.0
    """The variance of normal noise, censored or not. It multiplies that of the random effects."""
    effects: EffectSets | None = None
    offset: Latent | None = None
    """What terms that are held fixed add to every row's latent values."""
    _last: dict[str, Effects] = field(default_factory=dict)
    """The random effects that were found last, from which the next search starts."""
    is_narrow = True

    @property
    def outputs(self) -> int:
        return self.target.outputs

    @property
    def max_log_prob(self) -> float:
        return math.inf

    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        density, slope = self._density_and_slope(self._latent(f, y.numpy()), y.numpy())
        if f.requires_grad:  # the second term is zero, and carries the gradient
            return f.new_tensor(density) + (f.new_tensor(slope.T) * (f - f.detach())).sum(1)
        return torch.as_tensor(density, device=f.device)

    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        slope = self._density_and_slope(self._latent(f, y.numpy()), y.numpy())[1]
        return torch.as_tensor(slope.T, device=f.device)

    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        rows = ALL if y is None else y.numpy()
        root = _root(f.new_tensor(self._curvature(self._latent(f, rows), rows) / self.variance))
        return HessianRoot(root) if self.outputs == 1 else MatrixHessianRoot(root)

    def response(self, f: Outputs) -> Float[Tensor, " n"]:
        """Return the first output itself. Only the owner of the target knows its units."""
        return f[:, 0]

    def held_out_log_prob(self, f: Outputs, unexplained: RowMatrices) -> Float[Array, " n"]:
        """Return the log density of each row, at latent values that were fitted without it.

        `unexplained` is one less the row's leverage. With normal noise the result is exact.
        """
        latent, target = self._latent(f), self.target
        if not isinstance(target, GaussianResponse):
            return self._density_and_slope(latent)[0]
        variance = self.variance / (target.weights * unexplained[:, 0, 0].cpu().numpy())
        return target.row_densities(target.standard - latent[0], variance)

    def integrated(self, f: Outputs) -> "IntegratedLikelihood":
        """Return the likelihood of every row's `f`, with any random effects integrated out."""
        terms = self._latent(f)
        if self.effects:
            return IntegratedLikelihood(self, *self._at_best_effects(terms, self.effects), f)
        density, slope = self._density_and_slope(terms)
        expansion = Expansion(terms, terms, self.variance * slope, self._curvature(terms))
        return IntegratedLikelihood(self, expansion, float(density.sum()), f)

    def _at_best_effects(self, terms: Latent, effects: EffectSets) -> tuple[Expansion, float]:
        """Return the expansion and the penalised fit at the effects' mode, by Newton's method."""

        def evaluate(u: Effects) -> tuple[float, Latent, Latent]:
            density, slope = self._density_and_slope(latent := terms + effects.at_rows(u))
            penalty = float((u * effects.precision_times(u)).sum()) / (2 * self.variance)
            return float(density.sum()) - penalty, latent, self.variance * slope

        found = self._last.get("effects", np.zeros((len(terms), effects.count)))
        (fit, latent, slope), precision = evaluate(found), None
        for _ in range(MAX_ROUNDS):
            if precision is None or not isinstance(self.target, GaussianResponse):
                precision = effects.posterior_precision(curvature := self._curvature(latent))
            gradient = effects.sums(slope) - effects.precision_times(found)
            step = precision.solve(gradient.reshape(1, -1)).reshape(found.shape)
            if float((step * gradient).sum()) < _TOLERANCE * self.variance:
                self._last["effects"] = found
                break
            trials = (found + step / 2**halved for halved in range(MAX_HALVINGS))
            better = next(((u, there) for u in trials if (there := evaluate(u))[0] > fit), None)
            if better is None:
                break
            found, (fit, latent, slope) = better
        return Expansion(terms, latent, slope, curvature, found, precision), fit

    def _latent(self, f: Outputs, rows: Which = ALL) -> Latent:
        latent: Latent = f.detach().cpu().numpy().T
        return latent if self.offset is None else latent + self.offset[:, rows]

    def _density_and_slope(self, latent: Latent, rows: Which = ALL) -> tuple[Array, Latent]:
        if isinstance(self.target, GaussianResponse):
            residual = self.target.standard[rows] - latent
            slope = residual * self.target.weights[rows] / self.variance
            return self._peak_densities[rows] - (residual * slope)[0] / 2, slope
        density, slope = self.target.density_and_slope(latent / self.variance**0.5, rows)
        return density, slope / self.variance**0.5

    def _curvature(self, latent: Latent, rows: Which = ALL) -> Curvature:
        """Return W, minus the Hessian of each row's log density, times `variance`."""
        if isinstance(self.target, GaussianResponse):
            return self.target.weights[None, None, rows]
        return self.target.curvature(latent / self.variance**0.5, rows)

    @cached_property
    def _peak_densities(self) -> Float[Array, " rows"]:
        assert isinstance(self.target, GaussianResponse)
        variances = self.variance / self.target.weights
        return self.target.row_densities(np.zeros_like(variances), variances)


@dataclass(frozen=True, eq=False)
class IntegratedLikelihood:
    """The log-likelihood to second order in f, with the random effects u integrated out.

    Z, Q and A are as in `occam.subsets.random_effects`. The curvature in f is the Schur complement
    M = W - W Z A^-1 Z'W. With u(f) = A^-1 Z'W f and W = L L', the map
    f -> [L'(f - Z u(f)); Q^1/2 u(f)] is a root of M. Its values are called whitened. They have an
    entry for each row, and then one for each effect.
    """

    likelihood: NoiseLikelihood
    expansion: Expansion
    penalised_fit: float
    """log p(y | f + Z u) - u'Q u / 2, at the effects' mode."""
    f: Outputs

    @property
    def log_likelihood(self) -> float:
        """log p(y | f): exact for normal noise, and else Laplace's approximation over u."""
        precision = self.expansion.effect_precision
        return self.penalised_fit - (precision.log_determinant / 2 if precision else 0.0)

    @property
    def latent(self) -> Outputs:
        """f + Z u, at the effects' mode."""
        return self.f.new_tensor(self.expansion.latent.T)

    @cached_property
    def gradient(self) -> Outputs:
        """The gradient of `penalised_fit` in f."""
        return self.f.new_tensor(self.expansion.slope.T / self.likelihood.variance)

    @cached_property
    def root(self) -> RowMatrices:
        """L of each row."""
        return _root(self.f.new_tensor(self.expansion.curvature / self.likelihood.variance))

    @cached_property
    def residual(self) -> Float[Tensor, "whitened c"]:
        """r, whose product with a whitened change in f is the change in `penalised_fit`."""
        slope, found = self.gradient[..., None], self.expansion.effects
        rows = slope / self.root if slope.shape[1] == 1 else torch.linalg.solve(self.root, slope)
        return (rows if found is None else torch.cat([rows, self._whitened(found[None])]))[..., 0]

    @property
    def effect_leverage(self) -> RowMatrices:
        """Each row's leverage through its own random effects."""
        precision = self.expansion.effect_precision
        if precision is None:
            return torch.zeros_like(self.root)
        variances = self.f.new_tensor(self.likelihood.variance * precision.row_variances())
        return variances[:, None, None] * self.root.mT @ self.root

    def whiten(self, rooted: Float[Tensor, "n c k"]) -> Float[Tensor, "whitened_c k"]:
        """Return k changes in f whitened, as columns, given their products with L'."""
        if effects := self.likelihood.effects:
            absorbed = self.absorbed(rooted)
            at_rows = effects.at_rows(absorbed.reshape(-1, absorbed.shape[2]))
            taken = self.f.new_tensor(at_rows).view(rooted.shape[::-1]).permute(2, 1, 0)
            rooted = torch.cat([rooted - self.root.mT @ taken, self._whitened(absorbed)])
        return rooted.flatten(0, 1)

    def absorbed(self, rooted: Float[Tensor, "n c k"]) -> Float[Array, "k c effects"]:
        """Return u(f) for k changes in f, given their products with L'."""
        precision, (rows, outputs, count) = self.expansion.effect_precision, rooted.shape
        assert precision is not None
        weighted = (self.root @ rooted).permute(2, 1, 0).reshape(-1, rows).cpu().numpy()
        sums, size = (
            precision.effects.sums(self.likelihood.variance * weighted),
            precision.effects.count,
        )
        return precision.solve(sums.reshape(count, outputs * size)).reshape(count, outputs, size)

    def _whitened(self, effects: Float[Array, "k c effects"]) -> Float[Tensor, "effects c k"]:
        """Return Q^1/2 times the effects."""
        assert self.likelihood.effects is not None
        beside, diagonal = prior_root(self.likelihood.effects) / self.likelihood.variance**0.5
        product = diagonal * effects
        product[..., :-1] += beside[1:] * effects[..., 1:]
        return self.f.new_tensor(product).permute(2, 1, 0)


def prior_root(effects: EffectSets) -> Float[Array, "2 effects"]:
    """Return the upper bidiagonal R with R'R = Q, in LAPACK's banded form."""
    bands = [[np.r_[0.0, each.beside], each.diagonal] for each in effects.priors]
    return np.asarray(cholesky_banded(np.concatenate(bands, axis=1)))


def _root(curvature: Float[Tensor, "c c n"]) -> RowMatrices:
    """Return for each row the lower triangular L with L L' = W."""
    matrices = curvature.permute(2, 0, 1) + _JITTER * torch.eye(len(curvature)).to(curvature)
    return matrices.sqrt() if len(curvature) == 1 else torch.linalg.cholesky(matrices)
