"""The families of priors that `tune` can search, each as a box of log precisions.

`LayerPriors` gives a tanh network one precision, or one for each layer. `ScaledPriors` keeps the
shape of a prior that some other method has learned, and varies only its overall strength.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from occam.hyperprior import Hyperprior
from occam.laplace.curvature import Method
from occam.laplace.likelihoods import NOISE_FLOOR, Gaussian, Likelihood
from occam.laplace.lockstep import numbers
from occam.laplace.model import Effort, Mode, Model, Preconditioner
from occam.laplace.models.tanh_network import (
    ROUGH_STEPS,
    WEAK_PRECISION,
    TanhNetwork,
    label_variance,
)
from occam.laplace.posterior import Edge
from occam.laplace.prior import GaussianPrior, Weights
from occam.laplace.solver import find_mode
from occam.laplace.tuning.line_search import Evaluation

Point = NDArray[np.float64]
"""The logs of the precisions that a family varies."""

# In `TanhNetwork.precision_unit`s.
_LINEAR_START, _LINEAR_RANGE, _NETWORK_RANGE = 0.02, (1e-12, 1e7), (1e-4, 1e3)
# A network's extreme priors saturate its units, where Laplace flatters it. A normal hyperprior on
# each log precision steers the search away from them. Its density is not part of the evidence.
_HYPERPRIOR_CENTRE, _HYPERPRIOR_WIDTH = 0.3, 2.0
_BIAS_RANGE = (1e-4, 1e4)
FIRST_NOISE, _MOST_NOISE = 0.5, 2.0  # as shares of the labels' deviation
_TOUCHING = 1e-6  # in log precision: so near a boundary is on it
_MAX_RESCALING = 5.0  # in log precision, of a prior and the noise together
_CLIMB_NATS = 0.2  # that are not worth one more determinant of a large problem
CLIMB_OPERATIONS = 2e8  # of a determinant. Under this, a bracket costs next to nothing


@dataclass(frozen=True)
class Resolution:
    """How finely a family is searched: as finely as the answer can show."""

    step: float
    """The first distance between log precisions."""
    gain: float
    """Nats of evidence that are not worth another refit."""
    share: float = 0.0
    """The share of the evidence that is not worth another cycle of line searches either."""
    vectors: int = 4
    """Shared random vectors make a Lanczos error nearly constant along the search, so few do."""
    repeats: bool = True
    """Whether several directions are searched again, until a cycle of them gains nothing."""


_LINEAR = Resolution(step=1.6, gain=0.05)
_NOISY_LINEAR = Resolution(step=1.3, gain=0.5, share=3e-3, vectors=1)
_NETWORK = Resolution(step=1.2, gain=0.3, share=5e-3)
_NOISY_NETWORK = replace(_NETWORK, gain=1.0, vectors=1)
ROUGH_NATS = 10.0
"""What a rough search may leave. One Lanczos vector errs by several times as much."""
_ROUGH = Resolution(step=1.3, gain=ROUGH_NATS, vectors=1, repeats=False)
ROUGH_EFFORT = Effort(0.3, ROUGH_STEPS, rough=0.5)
"""The effort of the modes in such a search, and at its end."""


@dataclass(frozen=True, eq=False)
class Visit:
    """One prior that a search has tried, with the mode refitted under it."""

    asked: Point
    point: Point
    """`asked`, or that rescaled together with the noise."""
    mode: Mode
    log_posterior: float
    occam_curvature: float
    objective: float
    """The log evidence plus the log hyperprior."""
    effective_parameters: float | None = None
    """They are counted only in a space that `climbs`."""


class SearchSpace(ABC):
    """A family of priors on one problem: its box, and how a mode is refitted at a point of it."""

    start: Point
    low: Point
    high: Point
    stages: list[list[Point]]
    """Sets of directions. Each set is searched until a whole cycle of it gains nothing."""
    resolution: Resolution
    climbs: bool = False
    """Whether the effective number of parameters is to guide the search."""
    polishes: bool = False
    """Whether its refits are as close as a final fit, and each one's factor guides the next."""

    @abstractmethod
    def refit(self, asked: Point, visits: Sequence[Visit]) -> tuple[Point, Mode]:
        """Return `asked` at its best scale, and a rough mode there."""

    @abstractmethod
    def log_hyperprior(self, point: Point, mode: Mode) -> float:
        """Return the term that steers the search, and is not part of the evidence."""

    @abstractmethod
    def evaluation(self, visit: Visit, direction: Point) -> Evaluation:
        """Return all that a line search along `direction` can learn from a visit."""

    @abstractmethod
    def edge(self, asked: Point, point: Point) -> Edge | None:
        """Return the boundary on which a search ended, if it did."""

    def rivals(self, best: Point) -> list[Point]:
        """Return far points that may lie under another peak. A better one restarts the search."""
        return []


class PriorFamily(Protocol):
    """A set of priors among which the evidence chooses."""

    def first_prior(self, model: Model) -> GaussianPrior:
        """Return any member of the family."""
        ...

    def space(self, start: Mode, method: Method, seed: int | None) -> SearchSpace:
        """Return the family on the problem of `start`. With a `seed`, weights start afresh."""
        ...


@dataclass(frozen=True)
class LayerPriors:
    """The priors of a `TanhNetwork`, together with the noise of a Gaussian likelihood."""

    precision: float | None = None
    """Fixes the precision of all weights but the biases."""
    structure: Literal["scalar", "layer", "tensor"] = "scalar"
    """One precision for all weight matrices, one for each, or one for each bias vector as well."""
    noise: float | None = None
    """Fixes a Gaussian likelihood's standard deviation."""
    hyperprior: Hyperprior | None = None
    """On each searched precision. By default a linear model has none, and a network a wide one."""
    guess: float | None = None
    """A precision from which the search sets out."""
    rough: bool = False
    """Whether the search may stop `ROUGH_NATS` short, which is enough to screen a candidate."""

    def first_prior(self, model: Model) -> GaussianPrior:
        assert isinstance(model, TanhNetwork)
        return model.prior([1.0] * model.depth)

    def space(self, start: Mode, method: Method, seed: int | None) -> SearchSpace:
        return _LayerSpace(self, start, method, seed)


@dataclass(frozen=True, eq=False)
class ScaledPriors:
    """Multiples of one prior, for any model. Its `fixed` groups are left as they are.

    MacKay's updates hold the mode still and see only factored curvature. They find the ratios of
    the precisions, but leave their common strength tens of nats short of the best.
    """

    prior: GaussianPrior
    log_hyperprior: Callable[[Weights], float]
    """A function of every weight's precision."""
    effort: Effort
    """The effort of each refit."""
    gain: float = 1.0
    """Nats that are not worth another refit. A network's seeds differ by more than the default."""
    reach: float = 6.0
    """The furthest that the log of the strength may move."""
    tunes_noise: bool = True

    def first_prior(self, model: Model) -> GaussianPrior:
        return self.prior

    def space(self, start: Mode, method: Method, seed: int | None) -> SearchSpace:
        if seed is not None:
            start = start.model.start_afresh(start, seed, self.effort)
        return _StrengthSpace(self, start)


class _LayerSpace(SearchSpace):
    """A point has the layers' matrices, under `tensor` their biases, and last the noise."""

    def __init__(self, family: LayerPriors, start: Mode, method: Method, seed: int | None) -> None:
        assert isinstance(start.model, TanhNetwork)
        self._family, self._first, self._seed = family, start, seed
        self._network = network = start.model
        self._depth = depth = network.depth
        self._effort = network.effort(start.data, method)
        self.polishes = network.is_logistic(start.data)
        resolutions = (_LINEAR, _NOISY_LINEAR) if depth == 1 else (_NETWORK, _NOISY_NETWORK)
        self.resolution = resolutions[network.has_noisy_determinant(len(start.data), method)]
        if family.rough:
            self.resolution, self._effort = _ROUGH, ROUGH_EFFORT

        self._log_unit = math.log(network.precision_unit(start.likelihood, start.data))
        variance = label_variance(start.likelihood, start.data)
        biases = np.array(network.usual_bias_precisions if family.structure == "tensor" else ())

        def point(precision: float, bias: Point, noise_share: float) -> Point:
            weights = [self._log_unit + math.log(precision)] * depth
            return np.array([*weights, *np.log(bias), -math.log(variance * noise_share**2)])

        limits = _LINEAR_RANGE if depth == 1 else _NETWORK_RANGE
        if len(network.widths) == 2:  # without hidden units, one prior must switch the weights off
            limits = limits[0], _LINEAR_RANGE[1]
        self.low = point(limits[0], np.full_like(biases, _BIAS_RANGE[0]), _MOST_NOISE)
        self.high = point(limits[1], np.full_like(biases, _BIAS_RANGE[1]), NOISE_FLOOR)
        self.start = point(_LINEAR_START if depth == 1 else WEAK_PRECISION, biases, FIRST_NOISE)
        if family.rough and depth > 1:
            self.start[:depth] = self._log_unit + math.log(_HYPERPRIOR_CENTRE)
        if family.guess is not None:
            self.start[:depth] = np.clip(math.log(family.guess), self.low[0], self.high[0])
        if family.precision is not None:
            self.start[:depth] = math.log(family.precision)
        if family.noise is not None:
            self.start[-1] = -2 * math.log(family.noise)

        is_gaussian = isinstance(start.likelihood, Gaussian)
        free_noise = is_gaussian and family.noise is None
        self._free = np.array(
            [family.precision is None] * depth + [True] * len(biases) + [free_noise]
        )
        # Where prior and noise are both searched, only their ratio needs refits.
        is_plain = family.hyperprior is None and family.structure != "tensor"
        self._has_free_scale = is_plain and bool(self._free.all())
        # Then the modes lie on one smooth path, along which the log posterior has a known slope.
        self._has_one_path = depth == 1 and not is_gaussian
        self.stages = self._stages()
        cost = network.curvature_cost(len(start.data), start.likelihood.outputs)
        is_smooth = (self._has_one_path or (family.rough and not is_gaussian)) and is_plain
        is_full = method in ("exact", "lanczos")
        self.climbs = is_smooth and is_full and cost.operations > CLIMB_OPERATIONS
        if self.climbs:
            self.resolution = replace(self.resolution, gain=max(self.resolution.gain, _CLIMB_NATS))

    def refit(self, asked: Point, visits: Sequence[Visit]) -> tuple[Point, Mode]:
        """Start from the nearest mode so far, and for a network from one under a prior as weak."""

        def remoteness(visit: Visit) -> tuple[bool, float]:
            offset = visit.asked - asked
            is_stronger = offset[: self._depth].mean() - offset[-1] > 1e-9
            return is_stronger and self._depth > 1, float(np.abs(offset).sum())

        point = asked
        if visits:
            nearest = min(visits, key=remoteness)
            point = asked + nearest.point - nearest.asked
            weights = _interpolated(asked, visits) if self._has_one_path else nearest.mode.weights
            mode = self._rough_mode(point, weights, visits[-1].mode.guide)
        elif self._seed is None:
            mode = self._rough_mode(point, self._first.weights)
        else:
            mode = self._at(point, self._first.weights)
            mode = self._network.start_afresh(mode, self._seed, self._effort)
            if self.polishes:
                mode = self._rough_mode(point, mode.weights)
        if self._has_free_scale:
            point = point + min(_best_log_scale(mode), float(self.high[-1] - point[-1]))
            mode = self._rough_mode(point, mode.weights)
        return point, mode

    def log_hyperprior(self, point: Point, mode: Mode) -> float:
        if (chosen := self._family.hyperprior) is not None:
            searched = point[:-1][self._free[:-1]]
            is_shared = self._family.structure == "scalar"
            return float(sum(map(chosen.log_density, searched[:1] if is_shared else searched)))
        if self._depth == 1:
            return 0.0
        offsets = point[: self._depth] - self._log_unit - math.log(_HYPERPRIOR_CENTRE)
        return -0.5 * float(np.mean(offsets**2)) / _HYPERPRIOR_WIDTH**2

    def evaluation(self, visit: Visit, direction: Point) -> Evaluation:
        if not (direction[: self._depth] == 1).all() or direction[self._depth : -1].any():
            return Evaluation(visit.objective)
        # A stronger prior cannot raise the log posterior, and a weaker seldom flattens the mode.
        best_fit = len(visit.mode.data) * self._likelihood(self.high).max_log_prob
        ceiling, term = best_fit + visit.occam_curvature, None
        if self._has_one_path or self.climbs:  # the slope is the matrices' part of the penalty
            layers = self._network.layers(visit.mode.weights)
            squares = numbers(*(matrix.square().sum() for matrix, _ in layers))
            penalty = float(np.dot(visit.mode.prior.precisions[::2].tolist(), squares)) / 2
            term = visit.log_posterior, -penalty
        # At a fixed curvature, the Occam factor would rise by half of these, less the biases.
        effective, biases = visit.effective_parameters, visit.mode.likelihood.outputs
        rise = None if effective is None else (effective - biases) / 2
        return Evaluation(visit.objective, ceiling, visit.log_posterior, term, rise)

    def edge(self, asked: Point, point: Point) -> Edge | None:
        if self._free[0] and (self.high - asked)[: self._depth].min() < _TOUCHING:
            return "strong prior"
        if self._free[-1] and self.high[-1] - point[-1] < _TOUCHING:
            return "noise floor"
        if self._free[0] and (asked - self.low)[: self._depth].min() < _TOUCHING:
            return "weak prior"
        return None

    def _stages(self) -> list[list[Point]]:
        """Tensors get their own precisions last, so that they can only improve on a shared one.

        Biases are few and hardly move the rest, so each has one line search.
        """
        axes, depth = np.eye(len(self.start)), self._depth
        shared, contrasts = [axes[-1]] if self._free[-1] else [], []
        if self._free[0]:
            together = axes[:depth].sum(0)
            with_noise = self._free[-1] and not self._has_free_scale
            shared = [together, together + axes[-1]] if with_noise else [together]
            if self._family.structure != "scalar":
                contrasts = [axes[index] - axes[index + 1] for index in range(depth - 1)]
        by_layer = [contrasts + shared] if contrasts else []
        return [shared, *by_layer, *([axis] for axis in axes[depth:-1])]

    def _rough_mode(
        self, point: Point, weights: Weights, guide: Preconditioner | None = None
    ) -> Mode:
        start = self._at(point, weights).moved(guide=guide)
        return find_mode(start, Effort(self._effort.rough, ROUGH_STEPS))

    def _at(self, point: Point, weights: Weights) -> Mode:
        matrices = [self._family.precision or math.exp(each) for each in point[: self._depth]]
        prior = self._network.prior(matrices, [math.exp(each) for each in point[self._depth : -1]])
        return self._first.moved(likelihood=self._likelihood(point), prior=prior, weights=weights)

    def _likelihood(self, point: Point) -> Likelihood:
        if isinstance(self._first.likelihood, Gaussian):
            return Gaussian(self._family.noise or math.exp(-point[-1] / 2))
        return self._first.likelihood


class _StrengthSpace(SearchSpace):
    """A point has one entry, which is the log of the strength."""

    def __init__(self, family: ScaledPriors, start: Mode) -> None:
        self._family, self._first = family, find_mode(start, family.effort)
        self.start, self.stages = np.zeros(1), [[np.ones(1)]]
        self.low, self.high = self.start - family.reach, self.start + family.reach
        self.resolution = Resolution(step=1.0, gain=family.gain)

    def refit(self, asked: Point, visits: Sequence[Visit]) -> tuple[Point, Mode]:
        """A network starts each refit from one mode, so that none gains by coming later."""
        nearest = min(visits, key=lambda each: abs(each.asked[0] - asked[0]), default=None)
        if nearest and np.array_equal(nearest.asked, asked):
            return asked, nearest.mode
        start = nearest.mode if nearest and self._first.model.is_linear else self._first
        prior = self._first.prior.scaled(math.exp(asked[0]))
        start = self._first.moved(prior=prior, weights=start.weights)
        return asked, self._with_best_noise(find_mode(start, self._family.effort))

    def log_hyperprior(self, point: Point, mode: Mode) -> float:
        return self._family.log_hyperprior(mode.precision)

    def evaluation(self, visit: Visit, direction: Point) -> Evaluation:
        """A network's refits are dear and noisy, so its search turns back at the first fall."""
        ceiling = math.inf if visit.mode.model.is_linear else visit.objective
        return Evaluation(visit.objective, ceiling, ceiling)

    def edge(self, asked: Point, point: Point) -> Edge | None:
        if abs(asked[0]) < self._family.reach:
            return None
        return "strong prior" if asked[0] > 0 else "weak prior"

    def _with_best_noise(self, mode: Mode) -> Mode:
        """Scale the prior's and the noise's precisions alike, as `_best_log_scale` explains."""
        if not (self._family.tunes_noise and isinstance(mode.likelihood, Gaussian)):
            return mode
        noise, count, misfit = mode.likelihood.noise, len(mode.data), _misfit(mode)

        def loss(log_scale: float) -> float:
            precision = mode.prior.scaled(math.exp(log_scale)).diagonal(mode.weights)
            steering = self._family.log_hyperprior(precision)
            return math.exp(log_scale) * misfit - (count - 1) * log_scale / 2 - steering

        most = min(_MAX_RESCALING, max(0.0, 2 * math.log(noise / NOISE_FLOOR)))
        scale = math.exp(minimize_scalar(loss, bounds=(-_MAX_RESCALING, most), method="bounded").x)
        likelihood = Gaussian(noise / math.sqrt(scale))
        return mode.moved(likelihood=likelihood, prior=mode.prior.scaled(scale))


def _best_log_scale(mode: Mode) -> float:
    """Return the log of the best s by which to multiply the prior's and the noise's precisions.

    That leaves a linear model's mode and determinant as they are, and a network's nearly so. The
    evidence then changes as (n - 1)/2 log s - s Q, where Q is the penalised misfit. The intercept,
    whose prior stays fixed, takes up one of the n labels.
    """
    return math.log(max(len(mode.data) - 1, 1) / (2 * max(_misfit(mode), 1e-300)))


def _misfit(mode: Mode) -> float:
    best = len(mode.data) * mode.likelihood.max_log_prob
    best += 0.0 if mode.data.groups is None else mode.data.groups.log_normaliser
    return best - mode.fit - mode.occam_prior


def _interpolated(asked: Point, visits: Sequence[Visit]) -> Weights:
    """Return weights on the line through the two nearest modes, or the two on either side."""
    first, *others = sorted(visits, key=lambda each: np.abs(each.asked - asked).sum())
    if not others:
        return first.mode.weights
    beyond = [each for each in others if (each.asked - asked) @ (first.asked - asked) < 0]
    second = (beyond or others)[0]
    step = second.asked - first.asked
    share = max(-1.0, float((asked - first.asked) @ step / (step @ step)))
    return first.mode.weights.lerp(second.mode.weights, share)
