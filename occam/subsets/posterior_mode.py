"""The Laplace posterior of one subset's weights under a fixed prior, and its linear algebra.

X is the design, w the weights and L their diagonal prior covariance. W is the curvature of the
log-likelihood in the latent values, and G = X'WX that in the weights. Z, u and A belong to the
random effects; see `random_effects`. Weights are ordered by column, then by output.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from occam.errors import OccamError
from occam.subsets.block_design import Array, BlockDesign, Indices
from occam.subsets.glm_likelihoods import Curvature, Latent, Likelihood
from occam.subsets.random_effects import EffectPrecision, Effects
from occam.subsets.row_threads import threaded

PRODUCT_ROWS = 48  # of a symmetric product, formed at once; the part below them is skipped
INERT = 1e-4  # a weight with less prior variance and leverage than this moves no row


class WeightPrecision:
    """The weights' posterior precision G + L^-1, factorised as I + L^1/2 G L^1/2.

    That form stays well conditioned however small a prior variance is, and its log determinant is
    the one in the evidence.
    """

    def __init__(self, gram: Float[Array, "m m"], prior: Float[Array, " m"]) -> None:
        self.gram, self.prior, self._roots = gram, prior, np.sqrt(prior)
        whitened = self._roots[:, None] * gram * self._roots
        whitened.flat[:: len(prior) + 1] += 1
        self._factor, failed = lapack.dpotrf(whitened.T, lower=True, overwrite_a=True)
        if failed:
            raise OccamError("A posterior is singular to rounding. Exclude near-copied columns.")
        self.log_determinant = 2 * float(np.log(self._factor.diagonal()).sum())

    def solve(self, vector: Float[Array, " m"]) -> Float[Array, " m"]:
        """Return (G + L^-1)^-1 times `vector`."""
        solution: Array = lapack.dpotrs(self._factor, self._roots * vector, lower=True)[0]
        return self._roots * solution

    @cached_property
    def root(self) -> Float[Array, "m m"]:
        """The lower triangular R for which R'R is the posterior covariance."""
        inverse: Array = lapack.dtrtri(self._factor, lower=True)[0]
        return inverse * self._roots

    @cached_property
    def covariance(self) -> Float[Array, "m m"]:
        """The weights' posterior covariance, (G + L^-1)^-1."""
        return self.root.T @ self.root

    def live(self, outputs: int) -> tuple[Indices | slice, Array]:
        """Return the columns that add to the rows' variances, and the covariance of their weights.

        The others have next to no prior variance, as the waves of a straight curve do.
        """
        strengths = (self.prior * self.gram.diagonal()).reshape(-1, outputs).max(axis=1)
        live = (strengths > INERT) | (self.prior[::outputs] > INERT)
        if live.all():
            return slice(None), self.covariance
        at = np.flatnonzero(np.repeat(live, outputs))
        return np.flatnonzero(live), self.covariance[at[:, None], at]

    @property
    def effective_parameters(self) -> float:
        """The number of weights that the data determine, tr((G + L^-1)^-1 G)."""
        return float((self.covariance * self.gram).sum())


@dataclass(frozen=True)
class PosteriorMode:
    """The most probable weights of the intercept and `blocks`, and the curvature there."""

    blocks: Sequence[int]
    weights: Float[Array, " m"]
    precision: WeightPrecision
    fit: float
    """The log-likelihood, with any random effects integrated out."""
    penalty: float
    """The prior penalty w' L^-1 w / 2."""
    converged: bool = True
    noise: float = 1.0
    """The variance of Gaussian noise in standard units. It multiplies prior and covariance."""
    misfit: float = 0.0
    """The penalised sum of squares of a Gaussian likelihood."""
    effects: Array | None = None
    """The mode of the random effects, where finding it takes a search."""

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation: fit - w' L^-1 w / 2 - log det(I + L G) / 2."""
        return self.fit - self.penalty - self.precision.log_determinant / 2


@dataclass(frozen=True)
class CandidateCurvature:
    """Curvature and gradient, at a mode, for equally wide blocks that are not in its model."""

    own: Float[Array, "blocks width width"]
    cross: Float[Array, "m blocks_width"]
    gradient: Float[Array, "blocks width"]


@dataclass(frozen=True)
class Expansion:
    """The log-likelihood to second order in the rows' latent values, at a mode.

    Under Gaussian noise, slope and curvature are those for a noise variance of 1.
    """

    terms: Latent
    """The sum of the terms, X w."""
    latent: Latent
    """That and the random effects, X w + Z u."""
    slope: Latent
    curvature: Curvature
    effects: Effects | None = None
    """The mode u of the random effects."""
    effect_precision: EffectPrecision | None = None


class ModeSolver(Protocol):
    """Finds the posterior of any blocks of one design under one likelihood."""

    design: BlockDesign
    exact: bool
    """Whether the log-likelihood is quadratic."""
    work: float
    """Floating-point operations so far, roughly: a clock that is the same on every machine."""

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, with its target."""
        ...

    def mode(self, blocks: Sequence[int], prior: Array, start: Array) -> PosteriorMode:
        """Return the posterior of `blocks` under the variances `prior`, searching from `start`."""
        ...

    def expansion(self, mode: PosteriorMode) -> Expansion:
        """Return the rows' latent values, slopes and curvatures at a mode."""
        ...

    def outside(self, mode: PosteriorMode, blocks: Sequence[int]) -> CandidateCurvature:
        """Return the curvature and gradient of equally wide blocks that the mode's model lacks."""
        ...

    def gain(self, mode: PosteriorMode, explained: Array) -> Array:
        """Return the rise in fit less penalty when the penalised deviance falls by `explained`."""
        ...

    def determinant_gradient(self, mode: PosteriorMode) -> Array | None:
        """Return the gradient of -log det(I + L G) / 2 in the weights, or None if it is zero."""
        ...

    def held_out_latents(self, mode: PosteriorMode) -> tuple[Latent, Latent]:
        """Return each row's latent values in the fit without that row, and their variances."""
        ...


Chunks = Iterable[tuple[slice, Array]]


def weighted_product(
    left: Float[Array, "*batch a rows"], right: Float[Array, "*batch b rows"], weights: Curvature
) -> Float[Array, "*batch a_outputs b_outputs"]:
    """Return the sum over rows of (left right') kron weights. `left` should be the smaller."""
    outputs, transposed = len(weights), right.swapaxes(-1, -2)
    if outputs == 1 and left is right:  # A A' takes BLAS half the work
        scaled = left * np.sqrt(np.maximum(weights[0, 0], 0))
        return np.asarray(scaled @ scaled.swapaxes(-1, -2))
    if outputs == 1:
        return np.asarray((left * weights[0, 0]) @ transposed)
    *batch, size, _ = left.shape
    product = np.empty((*batch, size, outputs, right.shape[-2], outputs))
    for first, second in combinations_with_replacement(range(outputs), 2):
        part = (left * weights[first, second]) @ transposed
        product[..., first, :, second] = product[..., second, :, first] = part
    return product.reshape(*batch, size * outputs, -1)


def latent_variance(
    columns: Float[Array, "width rows"], covariance: Float[Array, "weights weights"]
) -> Curvature:
    """Return the covariance of each row's latent values, given that of the weights."""
    width, rows = columns.shape
    outputs = len(covariance) // width
    parts = covariance.reshape(width, outputs, width, outputs)
    variance = np.empty((outputs, outputs, rows))
    for first, second in combinations_with_replacement(range(outputs), 2):
        spread = np.ascontiguousarray(parts[:, first, :, second]) @ columns
        variance[first, second] = variance[second, first] = np.einsum("kn,kn->n", spread, columns)
    return variance


def gram_and_coupling(
    chunks: Chunks, width: int, curvature: Curvature, effects: EffectPrecision | None
) -> tuple[Float[Array, "weights weights"], Float[Array, "weights effects"]]:
    """Return X'WX - X'WZ A^-1 Z'WX, and X'WZ A^-1: how far the effects yield to each weight."""
    gram = np.zeros((width * len(curvature),) * 2)
    coupling = effects.no_coupling(width) if effects else gram[:, :0]

    def of_chunk(chunk: tuple[slice, Array]) -> tuple[slice, Array, Array]:
        rows, columns = chunk
        return rows, columns, weighted_product(columns, columns, curvature[:, :, rows])

    for rows, columns, product in threaded(of_chunk, chunks):
        gram += product
        if effects:
            effects.add_coupling(coupling, columns, rows)
    if not effects:
        return gram, coupling
    solved = effects.solve(coupling)
    for start in range(0, len(gram), PRODUCT_ROWS):  # half of a symmetric product will do
        strip = slice(start, start + PRODUCT_ROWS)
        gram[strip, start:] -= coupling[strip] @ solved[start:].T
    return np.triu(gram) + np.triu(gram, 1).T, solved


def outside_from_rows(
    design: BlockDesign, mode: PosteriorMode, blocks: Sequence[int], at: Expansion
) -> CandidateCurvature:
    """Return the curvature and gradient of `blocks`, in one pass over the rows."""
    outputs, count, width = len(at.slope), len(blocks), design.blocks[blocks[0]].width
    inside, size, effects = len(mode.weights) // outputs, width * outputs, at.effect_precision
    own, cross = np.zeros((count, size, size)), np.zeros((inside * outputs, count * size))
    gradient = np.zeros((count, size))
    coupling = effects.no_coupling(inside + count * width) if effects else cross[:0]

    def of_chunk(chunk: tuple[slice, Array]) -> tuple[slice, Array, Array, Array]:
        rows, columns = chunk
        curvature, stacked = at.curvature[:, :, rows], columns[inside:].reshape(count, width, -1)
        crossed = weighted_product(columns[:inside], columns[inside:], curvature)
        return rows, columns, weighted_product(stacked, stacked, curvature), crossed

    chunks = design.chunks([*mode.blocks, *blocks])
    for rows, columns, square, crossed in threaded(of_chunk, chunks):
        own += square
        cross += crossed
        gradient += (columns[inside:] @ at.slope[:, rows].T).reshape(count, size)
        if effects:
            effects.add_coupling(coupling, columns, rows)
    if effects:
        members, others = np.split(coupling, [inside * outputs])
        solved = effects.solve(others)
        own -= others.reshape(count, size, -1) @ solved.reshape(count, size, -1).swapaxes(1, 2)
        cross -= members @ solved.T
    return CandidateCurvature(own, cross, gradient)


def posterior_variances(
    design: BlockDesign, mode: PosteriorMode, at: Expansion
) -> Iterator[tuple[slice, Float[Array, "width rows"], Curvature]]:
    """Yield runs of rows, their columns less what random effects absorb, and var(X w + Z u)."""
    outputs = len(at.slope)
    live, covariance = mode.precision.live(outputs)
    precision = at.effect_precision and at.effect_precision.one_output
    own = precision.row_variances() if precision else None
    for rows, _, free in net_chunks(design, mode.blocks, precision, len(mode.weights) // outputs):
        variance = latent_variance(free[live], covariance)
        yield (
            rows,
            free,
            variance if own is None else variance + np.eye(outputs)[..., None] * own[rows],
        )


def net_chunks(
    design: BlockDesign, blocks: Sequence[int], effects: EffectPrecision | None, count: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield the chunks of `blocks`, each with its last `count` columns less Z A^-1 Z'W times them.

    That is what the random effects of one output leave of those columns.
    """
    if effects is None:
        yield from ((rows, columns, columns[-count:]) for rows, columns in design.chunks(blocks))
        return
    coupling = effects.no_coupling(count)
    for rows, columns in design.chunks(blocks):
        effects.add_coupling(coupling, columns[-count:], rows)
    absorbed = effects.solve(coupling)
    for rows, columns in design.chunks(blocks):
        yield rows, columns, columns[-count:] - effects.effects.at_rows(absorbed, rows)
