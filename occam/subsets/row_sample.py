"""A weighted sample of a long design's rows, whose curvature stands in for that of all rows.

Curvature costs rows x weights^2, and a gradient only rows x weights. So gradients always come from
all rows, and curvature from a sample wherever its error of 1 or 2% cannot matter.
"""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache, partial

import numpy as np

from occam.subsets.block_design import Array, Block, BlockDesign
from occam.subsets.glm_likelihoods import Curvature
from occam.subsets.posterior_mode import (
    CandidateCurvature,
    Expansion,
    PosteriorMode,
    WeightPrecision,
    gram_and_coupling,
    latent_variance,
    outside_from_rows,
)
from occam.subsets.row_threads import threaded

SAMPLED_ROWS = 8192  # they give a curvature to within about 2%
LONG = 3  # times as many rows, from which the sample saves more than it costs
ROWS_A_COLUMN = 50  # at least, among those in which a sparse column is large
ROWS_A_WEIGHT = 25  # at least, for which a large model gets a larger sample
EVEN = 0.1  # of the sample is drawn whatever the curvature, so that no row's weight is huge
SUITED = 0.3  # of its size must be effective, for a sample to steer under another curvature
RUN_ROWS = 2200  # of a product, so that the usual sample is four tasks for threads
KEPT_BLOCKS = 64  # whose sampled columns are kept
SEED = 0x5A3F1E  # simulated columns often come from a small seed, and would then decide the draw


def is_long(design: BlockDesign) -> bool:
    """Return whether a design has so many rows that a sample of them saves time."""
    return design.rows >= LONG * SAMPLED_ROWS


class RowSample:
    """Rows drawn with known probabilities, and weighted by their inverses (Horvitz-Thompson).

    A row's chance follows its curvature, since rows whose class is beyond doubt have next to none.
    A row that holds much of some column, as that of a rare level does, is always drawn.
    """

    def __init__(self, whole: BlockDesign, curvature: Curvature, weights: int) -> None:
        """Draw enough rows for a model of so many `weights`."""
        self.whole, self.size = whole, max(SAMPLED_ROWS, ROWS_A_WEIGHT * weights)
        chances = self.size * ((1 - EVEN) * _shares(curvature) + EVEN / whole.rows)
        for at in range(len(whole.blocks)):
            rows, peaks = whole.peaks(at)
            chances[rows] = np.maximum(chances[rows], ROWS_A_COLUMN * peaks)
        self.rows = np.flatnonzero(np.random.default_rng(SEED).random(whole.rows) < chances)
        self.chances = np.minimum(chances[self.rows], 1.0)
        self.curvature = curvature[:, :, self.rows] / self.chances
        """The weighted curvature of the rows that were drawn."""
        self._runs = [slice(at, at + RUN_ROWS) for at in range(0, len(self.rows), RUN_ROWS)]
        self._kept = lru_cache(KEPT_BLOCKS)(partial(whole.taken, rows=self.rows))

    def under(self, curvature: Curvature, weights: int) -> "RowSample":
        """Return these rows under another curvature, or new ones if too few of them carry it."""
        shares = _shares(curvature)[self.rows] / self.chances
        needed = SUITED * max(SAMPLED_ROWS, ROWS_A_WEIGHT * weights)
        if needed * self._variance(shares) > 1 or abs(shares.sum() - 1) > 4 / needed**0.5:
            return RowSample(self.whole, curvature, weights)
        other = copy(self)
        other.curvature = curvature[:, :, self.rows] / self.chances
        return other

    @property
    def variance(self) -> float:
        """The relative variance of the sample's total curvature: one over its effective size."""
        return self._variance(_shares(self.curvature))

    def columns(self, blocks: Sequence[int]) -> Array:
        """Return the intercept and the columns of `blocks`, over the rows that were drawn."""
        return np.concatenate([np.ones((1, len(self.rows))), *map(self._kept, blocks)])

    def gram(self, blocks: Sequence[int]) -> Array:
        """Return an estimate of X'WX."""
        return self.product(self.columns(blocks), self.curvature)

    def product(self, columns: Array, curvature: Curvature) -> Array:
        """Return X'WX over the rows that were drawn, given their columns and weighted curvature."""
        chunks = ((run, columns[:, run]) for run in self._runs)
        return gram_and_coupling(chunks, len(columns), curvature, None)[0]

    def variances(self, columns: Array, precision: WeightPrecision) -> Curvature:
        """Return var(X w) in each row that was drawn, given its `columns`."""
        live, covariance = precision.live(len(self.curvature))
        parts = threaded(lambda run: latent_variance(columns[live, run], covariance), self._runs)
        return np.concatenate(list(parts), axis=2)

    def outside(
        self, mode: PosteriorMode, blocks: Sequence[int], at: Expansion
    ) -> CandidateCurvature:
        """Return the exact gradient of `blocks`, and an estimate of their curvature.

        What counts is the curvature that is left beside the model's own blocks, a difference of
        large numbers. So it is taken within the sample, and then set on the mode's exact precision.
        """
        rows, prior = self.rows, mode.precision.prior
        design = BlockDesign([*map(self._block, range(len(self.whole.blocks)))], len(rows), 0)
        sampled = Expansion(
            at.terms[:, rows], at.latent[:, rows], at.slope[:, rows], self.curvature
        )
        found = outside_from_rows(design, mode, blocks, sampled)
        regression = WeightPrecision(self.gram(mode.blocks), prior).covariance @ found.cross
        cross = mode.precision.gram @ regression + regression / prior[:, None]
        shape = found.gradient.shape
        left, right = (each.T.reshape(*shape, -1) for each in (regression, cross - found.cross))
        gradient = list(threaded(partial(self.whole.transposed_times, values=at.slope), blocks))
        own = found.own + left @ right.swapaxes(1, 2)
        return CandidateCurvature(own, cross, np.reshape(gradient, shape))

    def _variance(self, shares: Array) -> float:
        return float((1 - self.chances) @ shares**2)

    def _block(self, at: int) -> Block:
        return Block(lambda rows: self._kept(at)[:, rows], self.whole.blocks[at].shapes)


def _shares(curvature: Curvature) -> Array:
    """Return each row's share of the curvature, in which every direction counts alike."""
    metric = np.linalg.pinv(curvature.sum(axis=2)) / len(curvature)
    return np.asarray(metric.ravel() @ curvature.reshape(metric.size, -1))
