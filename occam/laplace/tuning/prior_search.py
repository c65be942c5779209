"""`tune`: the prior and the noise that maximise the evidence (empirical Bayes, or type-II ML).

The mode is refitted under every prior that is tried. The usual fixed-point update holds the mode
still, and stops tens of nats short of the maximum.
"""

import math
from dataclasses import replace

import numpy as np

from occam.laplace.approximations import Approximation
from occam.laplace.likelihoods import Likelihood
from occam.laplace.lockstep import abreast, has_room, regroup
from occam.laplace.model import Effort, LabelledData, Mode, Model
from occam.laplace.posterior import Posterior, cheapest_approximation
from occam.laplace.prior import GaussianPrior, Weights
from occam.laplace.random_effects import RandomEffects
from occam.laplace.solver import find_mode
from occam.laplace.tuning.line_search import Optimum, maximise
from occam.laplace.tuning.prior_families import Point, PriorFamily, Visit
from occam.learner import Rows

_MAX_CYCLES = 8  # of line searches along the directions of one stage


def tune(
    model: Model,
    likelihood: Likelihood,
    family: PriorFamily,
    data: LabelledData,
    rows: Rows | None = None,
    *,
    approximation: Approximation | None = None,
    effort: Effort | None = None,
    start: Weights | None = None,
    seed: int = 0,
) -> Posterior:
    """Return the posterior under the member of `family` that has the most evidence.

    The other arguments are those of `fit`. The evidence says whether the search converged, and
    whether it ended on a boundary.
    """
    fitted = data if rows is None else data[rows]
    approximation = approximation or cheapest_approximation(model, likelihood, len(fitted))
    search = PriorSearch(model, likelihood, family, fitted, approximation, start, seed)
    best, converged = search.run()
    regroup()
    point, mode = search.polished(best, effort)
    rows = np.arange(len(data)) if rows is None else rows
    restored = search.coordinates.restore(mode)
    if isinstance(effects := mode.data.groups, RandomEffects) and effects is not fitted.groups:
        assert isinstance(data.groups, RandomEffects)
        data = data.regrouped(data.groups.with_spread(effects.spread))
    posterior = Posterior(restored, data, rows, approximation, effort, solved=mode)
    return posterior.flagged(converged, search.space.edge(best, point))


def estimate_best_prior(
    model: Model,
    likelihood: Likelihood,
    family: PriorFamily,
    data: LabelledData,
    approximation: Approximation,
) -> tuple[GaussianPrior, float]:
    """Return the prior that `tune` would find, and the objective that the search reached there.

    No mode is polished, so the figure is rough, but good enough to compare settings by.
    """
    search = PriorSearch(model, likelihood, family, data, approximation, start=None, seed=0)
    visit = search.visit(search.run()[0])
    return search.coordinates.restore(visit.mode).prior, visit.objective


class PriorSearch:
    """Line searches through a family's box, which remember every prior that they have visited."""

    def __init__(
        self,
        model: Model,
        likelihood: Likelihood,
        family: PriorFamily,
        data: LabelledData,
        approximation: Approximation,
        start: Weights | None,
        seed: int,
    ) -> None:
        self.coordinates = model.coordinates(data)
        weights = model.zeros(data) if start is None else start
        first = Mode(model, likelihood, family.first_prior(model), data, weights)
        afresh = seed if start is None else None
        self.space = family.space(self.coordinates.enter(first), approximation.method, afresh)
        self.visits: list[Visit] = []
        self._has_one_mode = model.is_linear  # so no visit depends on those before it
        self._polished: tuple[Visit, Mode] | None = None
        self._approximation = replace(approximation, vectors=self.space.resolution.vectors)

    def run(self) -> tuple[Point, bool]:
        """Return the best point, and whether every line search converged."""
        point, converged = self._run_from(self.space.start)
        rivals = self.space.rivals(point)
        if self._has_one_mode and has_room(len(rivals)):
            list(abreast(self.visit, rivals))
        for rival in rivals:
            if (
                self.visit(rival).objective
                > self.visit(point).objective + self.space.resolution.gain
            ):
                point, converged = self._run_from(rival)
        return point, converged

    def _run_from(self, point: Point) -> tuple[Point, bool]:
        converged = True
        for directions in self.space.stages:
            point, stage_converged = self._cycle(point, directions)
            converged &= stage_converged
        return point, converged

    def visit(self, asked: Point) -> Visit:
        """Return the evidence under one prior, with the mode refitted."""
        for visit in self.visits:
            if np.allclose(visit.asked, asked, rtol=0, atol=1e-9):
                return visit
        point, mode = self.space.refit(asked, self.visits)
        # A factored curvature, unlike a full one, depends on the coordinates.
        scored = mode if self._approximation.is_full else self.coordinates.restore(mode)
        curvature = self._approximation.at(scored)
        terms = mode.log_posterior, -curvature.log_det / 2
        effective = curvature.rough_effective_parameters if self.space.climbs else None
        objective = sum(terms) + self.space.log_hyperprior(point, mode)
        if self.visits:  # only the latest keeps its factor
            self.visits[-1] = replace(self.visits[-1], mode=self.visits[-1].mode.moved())
        guide = mode.exact.solve if mode.exact and self.space.polishes else None
        bare = mode.moved(guide=guide)  # without its other caches
        self.visits.append(Visit(asked, point, bare, *terms, objective, effective))
        if self.space.polishes and objective >= max(each.objective for each in self.visits):
            self._polished = self.visits[-1], mode
        return self.visits[-1]

    def polished(self, asked: Point, effort: Effort | None) -> tuple[Point, Mode]:
        """Return `asked` at its best scale, and the mode there as closely as `effort` says."""
        if self._polished is not None and effort is None:
            visit, mode = self._polished
            if mode.converged and np.array_equal(visit.asked, asked):
                return visit.point, mode
        point, mode = self.space.refit(asked, self.visits)
        effort = effort or mode.model.effort(mode.data, self._approximation.method)
        guide = self.visits[-1].mode.guide if self.visits else None
        return point, find_mode(mode.at(mode.weights, guide=guide), effort)

    def _cycle(self, point: Point, directions: list[Point]) -> tuple[Point, bool]:
        """Search along each direction in turn, until a whole cycle of them gains nothing."""
        resolution = self.space.resolution
        value = self.visit(point).objective if directions else -math.inf
        for _ in range(_MAX_CYCLES):
            before, converged = value, True
            for direction in directions:
                optimum = self._line_search(point, direction)
                point, value = self._moved(point, optimum.position * direction), optimum.value
                converged &= optimum.converged
            slight = resolution.gain + resolution.share * abs(value)
            if len(directions) < 2 or value - before < slight or not resolution.repeats:
                return point, converged
        return point, False

    def _line_search(self, origin: Point, direction: Point) -> Optimum:
        space, moving = self.space, direction != 0
        ends = (np.stack([space.low, space.high]) - origin)[:, moving] / direction[moving]
        return maximise(
            lambda by: space.evaluation(self.visit(self._moved(origin, by * direction)), direction),
            low=min(0.0, float(ends[:, -1].min())),
            high=max(0.0, float(ends[:, -1].max())),
            step=space.resolution.step,
            tolerance=space.resolution.gain,
            in_any_order=self._has_one_mode,
        )

    def _moved(self, point: Point, step: Point) -> Point:
        """Return point + step. A coordinate that meets the boundary slides along it."""
        return np.where(step == 0, point, np.clip(point + step, self.space.low, self.space.high))
