"""The evidence of any subset of blocks, with each block's prior tuned and then integrated out.

    log evidence = log p(y | w)                   fit, at the mode w
                   - w' L^-1 w / 2                occam_prior
                   - log det(I + L G) / 2         occam_curvature
                   + sum over blocks of log m_j   occam_scales

L is the weights' prior covariance and G the curvature of the log-likelihood. The first three lines
are Laplace's approximation at the best priors. m_j is the mean evidence over block j's hyperprior,
as a share of the evidence at its best prior, with the other blocks at theirs.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from jaxtyping import Float

from occam.errors import LimitError
from occam.hyperprior import Hyperprior
from occam.subsets.block_design import Array, BlockDesign, Subset
from occam.subsets.block_priors import BlockPrior, PriorGrid, ScalePrior, log_sum
from occam.subsets.glm_likelihoods import Likelihood
from occam.subsets.mode_solvers import leave_one_out, solver_for
from occam.subsets.posterior_mode import ModeSolver, PosteriorMode
from occam.subsets.random_effects import EffectSets
from occam.subsets.sampled_newton import SampledNewton

TOLERANCE = 0.3  # nats left to gain by tuning; the sums over the grids make up most of the rest
MAX_ROUNDS = 40  # of tuning the priors; a fit that needs more is marked as not converged
MAX_BYTES = 2**31  # of one matrix, unless the caller sets another limit
KEPT_MODE_BYTES = 2**26  # of the latest modes, from which scans start
SCAN_NUMBERS = 2**22  # in the largest array of one batch of a scan

Weights = Sequence[Array]
"""Those of the intercept, and then of each block in ascending order."""


@dataclass(frozen=True)
class SubsetFit:
    """One subset at its best priors, with the terms of its log evidence in nats."""

    settings: dict[int, BlockPrior]
    """The best prior of each block, in ascending order of the blocks."""
    weights: Float[Array, " m"]
    noise: float
    """The variance of Gaussian noise in standard units, and 1 under any other likelihood."""
    fit: float
    """The log-likelihood at the mode, with any random effects integrated out."""
    occam_prior: float
    """Minus the prior penalty on the weights."""
    occam_curvature: float
    """Minus half the log determinant of the posterior precision over the prior's."""
    occam_scales: float
    """What tuning the priors costs, and any parameters of the noise."""
    converged: bool
    supports: dict[int, float]
    """For each block, an estimate of its log Bayes factor given the others, with nothing refitted:
    the mean evidence over its hyperprior, against the evidence at its smallest scale."""

    @property
    def occam(self) -> float:
        """The log Occam factor, which is never positive."""
        return min(self.occam_prior + self.occam_curvature + self.occam_scales, 0.0)

    @property
    def log_evidence(self) -> float:
        """The fit plus the Occam term."""
        return self.fit + self.occam


class SubsetFitter:
    """Fits subsets on demand, each from a neighbour's solution, and remembers them."""

    def __init__(
        self,
        design: BlockDesign,
        likelihood: Likelihood,
        hyperprior: Hyperprior | None = None,
        max_bytes: int = MAX_BYTES,
        effects: EffectSets | None = None,
        like: "SubsetFitter | None" = None,
    ) -> None:
        """Fit the empty subset. No matrix will take more than `max_bytes`.

        `like` is a fitter of the same likelihood and effects, whose design shares some columns.
        """
        self.design, self.likelihood, self._max_bytes = design, likelihood, max_bytes
        known = like.solver if like else None
        self.solver: ModeSolver = solver_for(design, likelihood, max_bytes, effects, like=known)
        self.scales = ScalePrior.of(hyperprior, likelihood.typical_scale, likelihood.largest_scale)
        self.grid = PriorGrid(design, self.solver, likelihood.outputs, self.scales)
        self.fits: dict[Subset, SubsetFit] = {}
        self._modes: OrderedDict[Subset, PosteriorMode] = OrderedDict()
        self._scans: dict[Subset, dict[int, tuple[float, BlockPrior]]] = {}
        self._tune(frozenset(), {}, np.zeros(likelihood.outputs))

    def fit(self, subset: Subset, near: Subset = frozenset()) -> SubsetFit:
        """Return the fit of `subset`. A new one starts from `near`: the more alike, the quicker."""
        if subset not in self.fits:
            self._check_size(self.size(subset))
            known = self.fit(near)
            starts = known.settings | self._starting_priors(
                sorted(subset - near), near, near - subset
            )
            settings = {at: starts[at] for at in sorted(subset)}
            self._tune(subset, settings, self._starting_weights(known, list(settings)))
        return self.fits[subset]

    def fit_from(
        self, settings: dict[int, BlockPrior], like: PosteriorMode | Weights | None = None
    ) -> SubsetFit:
        """Return the fit of these blocks, starting from priors that another model found.

        Under about the same likelihood, `like` is that model's mode if it has the same columns, or
        else its `weights_of` these blocks. A block that has gained columns has them at its end.
        """
        subset, last = frozenset(settings), len(self.scales.variances) - 1
        if subset not in self.fits:
            self._check_size(self.size(subset))
            starts = {
                at: (shape, min(size, last)) for at, (shape, size) in sorted(settings.items())
            }
            weights = self._starting_weights(self.fits[frozenset()], list(starts))
            if isinstance(like, PosteriorMode):
                weights = like.weights
                if isinstance(self.solver, SampledNewton):
                    self.solver.adopt(replace(like, blocks=list(starts)))
            elif like:
                places = [slice(0, self.likelihood.outputs), *self.grid.places([*starts]).values()]
                for place, part in zip(places, like, strict=True):
                    weights[place][: len(part)] = part
            self._tune(subset, starts, weights)
        return self.fits[subset]

    def weights_of(self, subset: Subset, blocks: Subset) -> Weights:
        """Return the intercept's weights in a subset's fit, then those of some of its `blocks`."""
        weights, places = self.fit(subset).weights, self.grid.places(sorted(subset))
        return [weights[: self.likelihood.outputs], *(weights[places[at]] for at in sorted(blocks))]

    def scan(self, subset: Subset, blocks: Sequence[int]) -> Float[Array, " blocks"]:
        """Return the log Bayes factor for adding each of `blocks`, with nothing refitted."""
        known = self._scans.setdefault(subset, {})
        for alike in self.design.batches([at for at in blocks if at not in known]):
            width = self.design.blocks[alike[0]].width * self.likelihood.outputs
            self._check_size(width)
            mode = self.mode(subset)
            step = max(1, SCAN_NUMBERS // (width * (4 * width + len(mode.weights) + 128)))
            for start in range(0, len(alike), step):
                batch = alike[start : start + step]
                grids = self.grid.of_outsiders(mode, batch)
                for at, total, grid in zip(batch, log_sum(grids), grids, strict=True):
                    known[at] = float(total) + self.design.blocks[at].log_occam, _best_prior(grid)
        return np.array([known[at][0] for at in blocks])

    def scanned(self, subset: Subset, block: int) -> float | None:
        """Return what `scan` would give for one block, if that is already known."""
        known = self._scans.get(subset, {}).get(block)
        return known[0] if known else None

    def mode(self, subset: Subset) -> PosteriorMode:
        """Return the posterior of a subset's weights at its best priors."""
        fit = self.fit(subset)
        if subset not in self._modes:
            self._cache_mode(subset, self._solve(fit.settings, fit.weights))
        self._modes.move_to_end(subset)
        return self._modes[subset]

    def leave_one_out(self, subset: Subset) -> Float[Array, " rows"]:
        """Return the log density of each row given the others, at the subset's best priors."""
        return leave_one_out(self.likelihood, self.solver, self.mode(subset))

    def effective_parameters(self, subset: Subset) -> float:
        """Return how many of a subset's weights the data determine."""
        return self.mode(subset).precision.effective_parameters

    def size(self, subset: Subset) -> int:
        """Return the number of weights in a subset's model."""
        return (1 + sum(self.design.blocks[at].width for at in subset)) * self.likelihood.outputs

    def _starting_priors(self, new: list[int], near: Subset, gone: Subset) -> dict[int, BlockPrior]:
        """Return first priors for `new`: a scan's best, or in a swap the replaced block's."""
        if len(new) == len(gone) == 1 and len(self.design.batches([*new, *gone])) == 1:
            return {new[0]: self.fits[near].settings[min(gone)]}
        self.scan(near, new)
        return {at: self._scans[near][at][1] for at in new}

    def _tune(self, subset: Subset, settings: dict[int, BlockPrior], start: Array) -> None:
        """Move the blocks' priors to their best, refitting the mode, and record the fit."""
        mode, settled = self._solve(settings, start), False
        for rounds_left in reversed(range(MAX_ROUNDS)):
            grids = self.grid.of_members(mode, settings)
            absent = {
                at: it[0, 0] - self.grid.log_hyperprior(at, (0, 0)) for at, it in grids.items()
            }
            gains = {at: float(each.max() - each[settings[at]]) for at, each in grids.items()}
            settled = sum(gains.values()) < TOLERANCE
            if settled or not rounds_left:
                break
            better = self._improve(mode, settings, grids, gains)
            if better is None:  # refitting denies the gains that the grids promise
                grids = {at: np.minimum(it, it[settings[at]]) for at, it in grids.items()}
                settled = True
                break
            mode, settings = better
        self._cache_mode(subset, mode)
        log_means = {
            at: float(np.logaddexp.reduce(it, axis=None)) + self.design.blocks[at].log_occam
            for at, it in grids.items()
        }
        self.fits[subset] = SubsetFit(
            settings=settings,
            weights=mode.weights,
            noise=mode.noise,
            fit=mode.fit,
            occam_prior=-mode.penalty,
            occam_curvature=-mode.precision.log_determinant / 2,
            occam_scales=sum(log_means.values()),
            converged=settled and mode.converged,
            supports={at: log_mean - float(absent[at]) for at, log_mean in log_means.items()},
        )

    def _improve(
        self,
        mode: PosteriorMode,
        settings: dict[int, BlockPrior],
        grids: dict[int, Array],
        gains: dict[int, float],
    ) -> tuple[PosteriorMode, dict[int, BlockPrior]] | None:
        """Return a better mode and its priors, or None if no move of the priors gains.

        All blocks first move to their best priors; failing that only the block with most to gain,
        and failing that this block by one step of its scale.
        """
        wanted = {at: _best_prior(grids[at]) for at in settings}
        leading = max(gains, key=gains.__getitem__)
        shape, scale = settings[leading]
        nudged = shape, scale + int(np.sign(wanted[leading][1] - scale))
        tried = [settings]
        for trial in wanted, settings | {leading: wanted[leading]}, settings | {leading: nudged}:
            if trial not in tried:
                tried.append(trial)
                moved = self._solve(trial, mode.weights)
                if self._objective(moved, trial) > self._objective(mode, settings):
                    return moved, trial
        return None

    def _objective(self, mode: PosteriorMode, settings: dict[int, BlockPrior]) -> float:
        return mode.log_evidence + sum(self.grid.log_hyperprior(*it) for it in settings.items())

    def _solve(self, settings: dict[int, BlockPrior], start: Array) -> PosteriorMode:
        return self.solver.mode(list(settings), self.grid.prior(settings), start)

    def _starting_weights(self, known: SubsetFit, blocks: Sequence[int]) -> Array:
        """Return weights for `blocks`: those of `known` where it has them, and else zero."""
        places, outputs = self.grid.places(list(known.settings)), self.likelihood.outputs
        parts = (
            known.weights[places[at]]
            if at in places
            else np.zeros(self.design.blocks[at].width * outputs)
            for at in blocks
        )
        return np.concatenate([known.weights[:outputs], *parts])

    def _cache_mode(self, subset: Subset, mode: PosteriorMode) -> None:
        self._modes[subset] = mode
        room = max(2, KEPT_MODE_BYTES // (4 * mode.precision.gram.nbytes + 2**16))
        while len(self._modes) > room:
            self._modes.popitem(last=False)

    def _check_size(self, weights: int) -> None:
        if 8 * weights**2 > self._max_bytes:
            raise LimitError(
                f"A model of {weights:,} weights needs a matrix of {8 * weights**2:,} bytes, over "
                f"the limit of {self._max_bytes:,}. Set OCCAM_MAX_MATRIX_BYTES to raise it."
            )


def _best_prior(grid: Float[Array, "shapes scales"]) -> BlockPrior:
    return divmod(int(grid.argmax()), int(grid.shape[1]))


class EvidenceTerms(Protocol):
    """The evidence of one subset, in nats. `SubsetFit` defines each term."""

    @property
    def fit(self) -> float: ...
    @property
    def occam(self) -> float: ...
    @property
    def occam_curvature(self) -> float: ...
    @property
    def occam_scales(self) -> float: ...
    @property
    def log_evidence(self) -> float: ...
    @property
    def converged(self) -> bool: ...


class WorkCounter(Protocol):
    """What the sampler's budget reads from a solver."""

    work: float
    """Floating-point operations so far, roughly."""
    exact: bool
    """Whether the log-likelihood is quadratic."""


class HasBlocks(Protocol):
    """A design, of which a search needs only the number of blocks."""

    @property
    def blocks(self) -> Sized: ...


class SubsetScorer(Protocol):
    """What the search and the sampler need of a family of models, linear in its weights or not.

    `SubsetFitter` is the linear one, and documents each member.
    """

    @property
    def design(self) -> HasBlocks: ...
    @property
    def solver(self) -> WorkCounter: ...
    @property
    def fits(self) -> Mapping[Subset, EvidenceTerms]: ...

    def fit(self, subset: Subset, near: Subset = ...) -> EvidenceTerms: ...

    def scan(self, subset: Subset, blocks: Sequence[int]) -> Float[Array, " blocks"]: ...

    def scanned(self, subset: Subset, block: int) -> float | None: ...
