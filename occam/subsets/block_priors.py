"""Each block's prior, and the evidence over the whole grid of priors that the block could have.

A block's prior is one of its shapes times one scale from a geometric grid. With everything else
held at a mode, one eigendecomposition gives the evidence at every scale. That is exact for a
Gaussian likelihood. Any other is taken as quadratic about the mode.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float

from occam.errors import InputError
from occam.hyperprior import Hyperprior
from occam.subsets.block_design import Array, BlockDesign, Indices
from occam.subsets.posterior_mode import ModeSolver, PosteriorMode

# A scale is the standard deviation of a block's term: in noise deviations, logits or log rates.
SMALLEST_SCALE = 0.002  # about the least that a million rows can show
SCALE_STEP = 1.6  # the ratio of neighbouring scales; the evidence is smooth at this resolution
STEPS_ASIDE = 30  # of the grid, from a given median: all scales, or else 30 deviations


GridValues = Float[Array, "blocks shapes scales"]
"""A figure for each block, at each of the priors that it could have."""
BlockPrior = tuple[int, int]
"""A block's prior: the index of its shape and that of its scale."""

CALL_OVERHEAD = 4e6  # the interpreter's share of a batch, as operations


@dataclass(frozen=True)
class ScalePrior:
    """The hyperprior on a block's scale: a grid of variances, and their log probabilities."""

    variances: Float[Array, " scales"]
    log_weights: Float[Array, " scales"]

    @classmethod
    def of(cls, hyperprior: Hyperprior | None, typical: float, largest: float) -> Self:
        """Return the default hyperprior, or a given one on the precision scale^-2, up to `largest`.

        By default the density of the log scale rises as scale^2 up to `typical`, and then falls as
        a Cauchy's does. Little mass near zero lets the data speak against a block, and not merely
        fail to speak for it. The heavy tail makes a strong effect cheap.
        """
        if hyperprior is None:
            scales = np.exp(np.arange(np.log(SMALLEST_SCALE), np.log(largest), np.log(SCALE_STEP)))
            weights = (scales / typical) ** 2 / (1 + (scales / typical) ** 2) ** 1.5
            return cls(scales**2, np.log(weights / weights.sum()))
        low, high = largest**-2, SMALLEST_SCALE**-2
        if not low <= hyperprior.median <= high:
            raise InputError(
                f"--hyperprior: a median of {hyperprior.median:g} is beyond the precisions that "
                f"this model tries. Give one between {low:.3g} and {high:,.0f}."
            )
        step = min(2 * np.log(SCALE_STEP), hyperprior.width)
        logs = np.log(hyperprior.median) + step * np.arange(STEPS_ASIDE, -STEPS_ASIDE - 1, -1)
        logs = logs[(np.log(low) <= logs) & (logs <= np.log(high))]
        density = hyperprior.log_density(logs)
        return cls(np.exp(-logs), density - np.logaddexp.reduce(density))


@dataclass(frozen=True)
class BlockSpectrum:
    """Blocks' precision matrices M, given all other blocks, diagonalised under each prior shape.

    With L the prior covariance, one eigendecomposition serves every scale.
    """

    vectors: Float[Array, "blocks shapes width width"]
    eigenvalues: Float[Array, "blocks shapes scales width"]
    """Those of I + L M."""
    variances: Float[Array, " scales"]

    @classmethod
    def of(
        cls,
        precision: Float[Array, "blocks width width"],
        shapes: Float[Array, "blocks shapes width"],
        scales: ScalePrior,
    ) -> Self:
        """Return the eigendecompositions of each block's `precision` under each of its `shapes`."""
        roots = np.sqrt(shapes)[..., None]
        values, vectors = np.linalg.eigh(roots * precision[:, None] * roots.swapaxes(2, 3))
        eigenvalues = 1 + scales.variances[:, None] * np.maximum(values, 0)[:, :, None]
        return cls(roots * vectors, eigenvalues, scales.variances)

    def log_determinant(self) -> Float[Array, "blocks shapes scales"]:
        """Return log det(I + L M) under every prior."""
        total: Array = np.log(self.eigenvalues).sum(axis=-1)
        return total

    def form(
        self, left: Float[Array, "blocks width"], right: Float[Array, "blocks width"]
    ) -> Float[Array, "blocks shapes scales"]:
        """Return left' (M + L^-1)^-1 right under every prior."""
        product = (left[:, None, None] @ self.vectors) * (right[:, None, None] @ self.vectors)
        form: Array = self.variances * (self._inverses @ product.swapaxes(2, 3))[..., 0]
        return form

    @cached_property
    def _inverses(self) -> Array:
        return 1 / self.eigenvalues


class PriorGrid:
    """The change in log evidence under every prior of a block, with nothing refitted.

    Each figure includes the log hyperprior, so that `log_sum` over a grid integrates the prior out.
    """

    def __init__(
        self, design: BlockDesign, solver: ModeSolver, outputs: int, scales: ScalePrior
    ) -> None:
        self.design, self.solver, self.outputs, self.scales = design, solver, outputs, scales
        self._shapes = [np.repeat(block.shapes, outputs, axis=1) for block in design.blocks]

    def prior(self, settings: dict[int, BlockPrior]) -> Float[Array, " m"]:
        """Return the prior variances of the intercept's weights, then of each block's in turn."""
        variances = (
            self._shapes[at][shape] * self.scales.variances[scale]
            for at, (shape, scale) in settings.items()
        )
        return np.concatenate(
            [np.full(self.outputs, self.solver.likelihood.intercept_variance), *variances]
        )

    def places(self, blocks: Sequence[int]) -> dict[int, slice]:
        """Return where each block's weights lie in a model of `blocks`."""
        places, start = {}, self.outputs
        for at in blocks:
            places[at] = slice(start, start := start + self._shapes[at].shape[1])
        return places

    def log_hyperprior(self, at: int, setting: BlockPrior) -> float:
        """Return the log probability of one prior for block `at`."""
        return float(self.scales.log_weights[setting[1]]) - math.log(len(self._shapes[at]))

    def of_outsiders(self, mode: PosteriorMode, batch: Sequence[int]) -> GridValues:
        """Return the grid for adding each block of `batch`, against the mode's own evidence."""
        outside = self.solver.outside(mode, batch)
        shared = (outside.cross.T @ mode.precision.root.T).reshape(*outside.gradient.shape, -1)
        spectrum = self._spectrum(outside.own - shared @ shared.swapaxes(1, 2), batch)
        gain = self.solver.gain(mode, spectrum.form(outside.gradient, outside.gradient))
        self.solver.work += 2 * shared.size * len(mode.weights)
        return self._weighted(gain - spectrum.log_determinant() / 2)

    def of_members(self, mode: PosteriorMode, settings: dict[int, BlockPrior]) -> dict[int, Array]:
        """Return the grid of each block in the model, against the mode's own evidence."""
        covariance, places = mode.precision.covariance, self.places(mode.blocks)
        slope = self.solver.determinant_gradient(mode)
        mode_shift = None if slope is None else covariance @ slope
        self.solver.work += 2 * len(covariance) ** 3
        grids: dict[int, Array] = {}
        for batch in self.design.batches(mode.blocks):
            at = np.array([np.arange(places[each].start, places[each].stop) for each in batch])
            now = (np.arange(len(batch)), *np.array([settings[each] for each in batch]).T)
            grids.update(zip(batch, self._members(mode, batch, at, now, mode_shift), strict=True))
        return grids

    def _members(
        self,
        mode: PosteriorMode,
        batch: Sequence[int],
        at: Indices,
        now: tuple[Indices, ...],
        mode_shift: Array | None,
    ) -> GridValues:
        # With S the covariance, a block's precision given the rest is S_jj^-1 - L^-1. Written as
        # S_jj^-1 (S G)_jj it has no subtraction to lose the weights whose prior is narrow.
        covariance, roots = mode.precision.covariance, np.sqrt(mode.precision.prior[at])
        outer = roots[:, :, None] * roots[:, None]
        inverse = np.linalg.inv(covariance[at[:, :, None], at[:, None]] / outer) / outer
        precision = inverse @ (covariance[at] @ mode.precision.gram[at].swapaxes(1, 2))
        spectrum = self._spectrum((precision + precision.swapaxes(1, 2)) / 2, batch)
        gradient = (inverse @ mode.weights[at][..., None])[..., 0]
        explained = spectrum.form(gradient, gradient)
        values = self.solver.gain(mode, explained - explained[now][:, None, None])
        values -= spectrum.log_determinant() / 2
        if mode_shift is not None:  # the curvature moves with the mode, which moves with the prior
            values += spectrum.form((inverse @ mode_shift[at][..., None])[..., 0], gradient)
        return self._weighted(values - values[now][:, None, None])

    def _spectrum(self, precision: Array, batch: Sequence[int]) -> BlockSpectrum:
        shapes = np.array([self._shapes[at] for at in batch])
        width = shapes.shape[2]
        self.solver.work += CALL_OVERHEAD + shapes.size * (2e4 + 2e3 * width + 10 * width**2)
        return BlockSpectrum.of(precision, shapes, self.scales)

    def _weighted(self, values: GridValues) -> GridValues:
        weighted: Array = values + self.scales.log_weights - np.log(values.shape[1])
        return weighted


def log_sum(values: Float[Array, "blocks shapes scales"]) -> Float[Array, " blocks"]:
    """Return the log of the sum of exp(`values`) over each block's grid."""
    top = values.max(axis=(1, 2))
    total: Array = top + np.log(np.exp(values - top[:, None, None]).sum(axis=(1, 2)))
    return total
