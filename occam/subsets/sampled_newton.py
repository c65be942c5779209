"""Newton's method on a long table, with as few Hessians of all rows as the evidence allows.

The fit and the gradient always come from all rows. The steps to a mode use the curvature of a
sample. The determinant at the mode comes from all rows too, unless an earlier mode lies so near
that its curvature can be carried over. That is so for most subsets of a search, which differ from
the best one by columns that explain next to nothing.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from occam.errors import OccamError
from occam.subsets.block_design import Array, BlockDesign, Indices, combined
from occam.subsets.glm_likelihoods import LEAST_WEIGHT, Curvature, Latent, LogConcaveResponse
from occam.subsets.newton import CALL_OVERHEAD, ROUNDING, Hessian, Iterate, Newton, newton_steps
from occam.subsets.posterior_mode import (
    CandidateCurvature,
    Expansion,
    PosteriorMode,
    WeightPrecision,
    latent_variance,
    weighted_product,
)
from occam.subsets.row_sample import ROWS_A_WEIGHT, RowSample

DECREMENT = 0.01  # on a long table, so short a step no longer moves the determinant
FAR = 300.0  # the decrement from which the sample is fitted first, to find a better start
SAMPLED_ROUNDS = 10  # of steps under the curvature of a sample, before that of all rows
FEW_WEIGHTS = 24  # with fewer, a Hessian of all rows costs no more than a gradient does
KEPT_MODES, TRIED_MODES = 8, 2  # whose curvature is kept, and is tried for one new mode
NEAR_NATS = 150.0  # by the quadratic: a mode that is farther is not even checked
SMALL_DRIFT = 1.0  # a correction of first order leaves an error of at most a quarter of the drift
MOST_DRIFT = 4.0  # up to this, the sample gives the whole change to within about 0.15 nat
# A model with fewer effective parameters is allowed less in proportion. Its drift lies in a few
# directions, whose wrong curvature would misjudge the other priors of their block.
MANY_PARAMETERS = 100.0
NEW_LEVERAGE = 0.008  # of the sample's size: new blocks with less are off by under 0.1 nat
PEAK_SHARE = 0.002  # of a column's sum of squares, from which a row's own leverage is worked out
STEEP_ROWS = 2000  # so is that of the rows that fit worst, whose densities depend most on it
RIDGE = 1e-8  # of a regression on columns that may be collinear


@dataclass(frozen=True)
class _Change:
    """How the curvature at one mode differs from that at another, as far as a sample shows."""

    curvature: Curvature
    """The weighted difference in each sampled row."""
    growth: float
    """The ratio of the total leverages: the factor on G that is right to first order."""
    drift: float
    """The rows' squared changes in log curvature or latent value, weighted by their leverages."""


class _KnownMode:
    """A mode with the curvature G of all rows, and what is needed to carry that to other subsets.

    Other columns are regressed on the mode's own within a sample, as X T + E. Their curvature is
    then T'G T + E'W E, of which only the second part is an estimate.
    """

    def __init__(self, solver: Newton, mode: PosteriorMode, latent: Latent) -> None:
        self.mode, self.latent = mode, latent
        self._design, self._likelihood = solver.design, solver.likelihood
        self._gradients: dict[int, Array] = {}

    @cached_property
    def sample(self) -> RowSample:
        curvature = self._likelihood.curvature(self.latent)
        return RowSample(self._design, curvature, len(self.mode.weights))

    def places(self, blocks: Sequence[int]) -> tuple[Indices, Indices]:
        """Return where the shared weights lie: among those of `blocks`, and among the mode's."""
        outputs, indices = self._likelihood.outputs, self._design.indices
        _, *both = np.intersect1d(indices(blocks), indices(self.mode.blocks), True, True)
        theirs, own = ((it[:, None] * outputs + np.arange(outputs)).ravel() for it in both)
        return theirs, own

    def least_nats(self, blocks: Sequence[int]) -> float:
        """Return what the quadratic loses without the blocks that `blocks` lacks."""
        gone = np.delete(np.arange(len(self.mode.weights)), self.places(blocks)[1])
        weights, covariance = self.mode.weights[gone], self.mode.precision.covariance
        return float(weights @ np.linalg.solve(covariance[gone[:, None], gone], weights)) / 2

    def quadratic(self, blocks: Sequence[int], size: int) -> tuple[Array, Array, Indices]:
        """Return G and b, where b'w - w'G w / 2 expands the fit of `blocks`, and the new places."""
        (theirs, own), known = self.places(blocks), self.mode
        new = np.delete(np.arange(size), theirs)
        regression = np.zeros((len(known.weights), size))
        regression[own, theirs] = 1.0
        gradient = np.concatenate([self._gradient(at) for at in [-1, *blocks]])
        left = np.zeros((0, 0))
        if len(new):
            sample, added = self.sample, [at for at in blocks if at not in known.blocks]
            columns = sample.columns(added)[1:]
            cross = weighted_product(columns, self._columns, sample.curvature)
            whitened = self._sampled.root @ cross.T
            regression[:, new] = self._sampled.root.T @ whitened
            left = weighted_product(columns, columns, sample.curvature) - whitened.T @ whitened
            # The regression uses up more of the sample's degrees of freedom than of all rows'.
            left /= 1 - len(self._columns) * sample.variance
        shared = known.precision.gram @ regression
        gram = regression.T @ shared
        gram[new[:, None], new] += left
        return gram, gradient + known.weights @ shared, new

    def change(self, variances: Curvature, latent: Latent) -> _Change:
        """Return how the curvature differs where the sampled rows have these latent values."""
        sample = self.sample
        curvature = self._likelihood.curvature(latent, sample.rows) / sample.chances
        before, after = ((variances * it).sum(axis=(0, 1)) for it in (sample.curvature, curvature))
        floor = LEAST_WEIGHT * before.mean() + np.finfo(float).tiny
        moves = ((latent - self.latent[:, sample.rows]) ** 2).sum(axis=0)
        squares = np.maximum(np.log((after + floor) / (before + floor)) ** 2, moves)
        growth = float((after.sum() + floor) / (before.sum() + floor))
        return _Change(curvature - sample.curvature, growth, np.maximum(before, after) @ squares)

    def _gradient(self, at: int) -> Array:
        """Return the gradient of the log-likelihood in a block's weights, or the intercept's."""
        if at not in self._gradients:
            slope, design = self._slope, self._design
            self._gradients[at] = slope.sum(1) if at < 0 else design.transposed_times(at, slope)
        return self._gradients[at]

    @cached_property
    def _slope(self) -> Latent:
        return self._likelihood.density_and_slope(self.latent, slice(None))[1]

    @cached_property
    def _columns(self) -> Array:
        return self.sample.columns(self.mode.blocks)

    @cached_property
    def _sampled(self) -> WeightPrecision:
        gram = self.sample.gram(self.mode.blocks)
        return WeightPrecision(gram, 1 / (RIDGE * np.maximum(gram.diagonal(), 1.0)))


@dataclass(frozen=True)
class _Sampled:
    """A mode, with a sample that suits its curvature and the variances of those rows' latents."""

    mode: PosteriorMode
    sample: RowSample
    columns: Array
    variances: Curvature


class SampledNewton(Newton):
    """Newton's method for a long design without random effects."""

    def __init__(self, design: BlockDesign, likelihood: LogConcaveResponse) -> None:
        super().__init__(design, likelihood)
        self._tolerance = DECREMENT
        self._known: list[_KnownMode] = []  # the one that served last comes first
        self._latest: _Sampled | None = None
        self._steering: RowSample | None = None

    def adopt(self, mode: PosteriorMode) -> None:
        """Take over another solver's mode of the same columns, if it had this likelihood too."""
        here = self._point(mode.blocks, mode.precision.prior, mode.weights)
        if math.isclose(here.fit, mode.fit, rel_tol=ROUNDING):
            self._remember(mode, here.latent)

    def mode(self, blocks: Sequence[int], prior: Array, start: Array) -> PosteriorMode:
        """Return the posterior of `blocks`, from a mode nearby or else from the weights `start`."""
        if not self._is_worth_a_sample(len(prior), FEW_WEIGHTS):
            return super().mode(blocks, prior, start)
        for known in self._known:
            if known.mode.blocks == blocks and np.array_equal(known.mode.precision.prior, prior):
                self._last_mode = known.mode, known.latent
                return known.mode
        near = [each for each in self._known if each.least_nats(blocks) < NEAR_NATS]
        near.sort(key=lambda each: len({*blocks}.symmetric_difference(each.mode.blocks)))
        for known in near[:TRIED_MODES]:
            with suppress(OccamError):  # an estimate need not be positive definite
                if mode := self._from_known(known, blocks, prior):
                    self._known.remove(known)
                    self._known.insert(0, known)
                    return mode
        mode = super().mode(blocks, prior, start)
        self._remember(mode, self._terms(mode))
        return mode

    def outside(self, mode: PosteriorMode, blocks: Sequence[int]) -> CandidateCurvature:
        """Return the curvature and gradient of equally wide blocks that the mode's model lacks."""
        size = self.design.blocks[blocks[0]].width * self.likelihood.outputs
        if not self._is_worth_a_sample(weights := len(mode.weights) + size):
            return super().outside(mode, blocks)
        at = self.expansion(mode)
        sample = self._sample(at.curvature, weights)
        self.work += (
            2 * len(blocks) * size * (sample.size * (weights + 3 * size) + self.design.rows)
        )
        return sample.outside(mode, blocks, at)

    def determinant_gradient(self, mode: PosteriorMode) -> Array:
        """Return an estimate of the gradient of -log det(I + L G) / 2, which only tunes priors."""
        if not self._is_worth_a_sample(len(mode.weights)):
            return super().determinant_gradient(mode)
        latent, found = self._terms(mode), self._latest
        if found is None or found.mode is not mode:
            sample = self._sample(self.likelihood.curvature(latent), len(mode.weights))
            columns = sample.columns(mode.blocks)
            found = _Sampled(mode, sample, columns, sample.variances(columns, mode.precision))
        rows = found.sample.rows
        skew = self.likelihood.skew(latent[:, rows], found.variances, rows) / found.sample.chances
        self.work += 2 * len(rows) * len(mode.weights) ** 2 + CALL_OVERHEAD
        return np.asarray(-(found.columns @ skew.T).ravel() / 2)

    def _is_worth_a_sample(self, weights: int, fewest: int = 0) -> bool:
        return fewest <= weights <= self.design.rows / (2 * ROWS_A_WEIGHT)

    def _remember(self, mode: PosteriorMode, latent: Latent) -> None:
        others = [each for each in self._known if each.mode.blocks != mode.blocks]
        if len(others) == KEPT_MODES:  # a search stays about the best subsets
            others.remove(min(others, key=lambda each: each.mode.log_evidence))
        self._known = [_KnownMode(self, mode, latent), *others]

    def _sample(self, curvature: Curvature, weights: int) -> RowSample:
        """Return a sample that is good enough to steer by: the last one, if it still is."""
        last = self._steering
        self._steering = (
            last.under(curvature, weights) if last else RowSample(self.design, curvature, weights)
        )
        return self._steering

    def _row_variances(
        self, mode: PosteriorMode, at: Expansion
    ) -> Iterable[tuple[slice, Curvature]]:
        """Return each row's own variance where that can matter, and elsewhere their average."""
        design, outputs = self.design, self.likelihood.outputs
        if not self._is_worth_a_sample(len(mode.weights), FEW_WEIGHTS):
            return super()._row_variances(mode, at)
        peaks = map(design.peaks, range(len(design.blocks)))
        steepest = np.argpartition(-(at.slope**2).sum(axis=0), STEEP_ROWS)[:STEEP_ROWS]
        rows = np.unique(np.concatenate([steepest, *(it[size > PEAK_SHARE] for it, size in peaks)]))
        columns = np.vstack([np.ones(len(rows)), *(design.taken(it, rows) for it in mode.blocks)])
        own = latent_variance(columns, mode.precision.covariance)
        left = mode.precision.effective_parameters - (own * at.curvature[:, :, rows]).sum()
        rest = np.delete(at.curvature, rows, axis=2).sum(axis=2)
        average = max(left, 0.0) / outputs * np.linalg.pinv(rest)
        variances = np.repeat(average[:, :, None], design.rows, axis=2)
        variances[:, :, rows] = own
        return [(slice(None), variances)]

    def _first_steps(self, here: Iterate, blocks: Sequence[int], prior: Array) -> Iterate:
        """Return where steps under a sample's curvature lead, so that one exact Hessian will do."""
        here, point = super()._first_steps(here, blocks, prior), partial(self._point, blocks, prior)
        for _ in range(SAMPLED_ROUNDS * self._is_worth_a_sample(len(prior), FEW_WEIGHTS)):
            sample = self._sample(self.likelihood.curvature(here.latent), len(prior))
            hessian, before = Hessian(WeightPrecision(sample.gram(blocks), prior)), here
            if hessian.decrement(here) > FAR:
                found = point(self._sampled_mode(sample, blocks, here, hessian))
                if found.log_posterior > here.log_posterior:
                    here = found
                    continue
            here = newton_steps(point, here, hessian, 5 * self._tolerance)
            if here is before or hessian.decrement(here) < self._tolerance / 2:
                break
        return here

    def _sampled_mode(
        self, sample: RowSample, blocks: Sequence[int], start: Iterate, hessian: Hessian
    ) -> Array:
        """Return roughly the mode of the sample, tilted to have all rows' gradient at `start`.

        That is the surrogate likelihood of Jordan, Lee and Yang (2019).
        """
        columns, rows, prior = sample.columns(blocks), sample.rows, hessian.weights.prior

        def point(tilt: Array, weights: Array) -> Iterate:
            latent = combined([columns], weights)
            density, slope = self.likelihood.density_and_slope(latent, rows)
            fit = float(density @ (1 / sample.chances) + tilt @ weights)
            gradient = (columns @ (slope / sample.chances).T).ravel() + tilt - weights / prior
            return Iterate(weights, latent, fit, float(weights @ (weights / prior)) / 2, gradient)

        tilted = partial(point, start.gradient - point(0 * prior, start.position).gradient)
        here = tilted(start.position)
        for _ in range(SAMPLED_ROUNDS):
            before, here = here, newton_steps(tilted, here, hessian, FAR / 10)
            if here is before or hessian.decrement(here) < FAR / 100:
                break
            curvature = self.likelihood.curvature(here.latent, rows) / sample.chances
            hessian = Hessian(WeightPrecision(sample.product(columns, curvature), prior))
            self.work += len(rows) * len(prior) ** 2 + CALL_OVERHEAD
        return here.position

    def _from_known(
        self, known: _KnownMode, blocks: Sequence[int], prior: Array
    ) -> PosteriorMode | None:
        """Return the mode under the curvature of a known one, or None if it lies too far."""
        gram, moment, new = known.quadratic(blocks, len(prior))
        precision, sample = WeightPrecision(gram, prior), known.sample
        weights, columns = precision.solve(moment), sample.columns(blocks)
        self.work += 4 * len(sample.rows) * len(prior) ** 2 + CALL_OVERHEAD
        if (precision.covariance[new] * gram[new]).sum() > NEW_LEVERAGE * sample.size:
            return None
        variances = sample.variances(columns, precision)
        share = min(precision.effective_parameters / MANY_PARAMETERS, 1.0)
        if known.change(variances, combined([columns], weights)).drift > share * MOST_DRIFT:
            return None
        point, hessian = partial(self._point, blocks, prior), Hessian(precision)
        here = newton_steps(point, point(weights), hessian, 10 * self._tolerance)
        change = known.change(variances, here.latent[:, sample.rows])
        if change.drift > share * MOST_DRIFT or hessian.decrement(here) > self._tolerance:
            return None
        if change.drift < share * SMALL_DRIFT:
            gram *= change.growth
        else:
            gram += weighted_product(columns, columns.view(), change.curvature)
        mode = self._found(blocks, here, Hessian(WeightPrecision(gram, prior)))
        self._latest = _Sampled(mode, sample, columns, variances)
        return mode
