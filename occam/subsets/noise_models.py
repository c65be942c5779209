"""Noise models: how a target scatters about the sum of its terms.

A `NoiseModel` names the parts: a distribution, a scale for the target, a deviation that follows the
mean or grows where a column is missing, random intercepts and serial correlation.
`observations` joins it to a target.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, takewhile
from typing import Literal, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from occam.subsets.block_design import Array, Indices
from occam.subsets.glm_likelihoods import (
    MAX_LOG_RATE,
)
from occam.subsets.survival_times import (
    FLEXIBLE,
    TIME_LAWS,
    FollowUp,
    TimeDistribution,
    TimeTransform,
)

Distribution = Literal[
    "normal", "poisson", "negative binomial", "categorical", "ordinal", TimeDistribution
]
ScaleName = Literal["identity", "sqrt", "log", "logit", "asinh"]

SHIFT_QUANTILE = 0.1  # of the positive values. A smaller shift would make a far spike of the zeros
SCORE_QUANTILES = np.linspace(0.01, 0.99, 33)  # of the fitted means; a spread is flat beyond them
HORIZON = 10  # steps of a series, over which its variance is measured
MAX_LOG_DEVIATION = 3.0  # of a row against a typical one, so that no few rows take all the weight


# The keys of `NoiseModel.values`.
DISPERSION, DEVIATION = "log dispersion", "log deviation"
SPREAD_SLOPE, SPREAD_BEND = "spread slope", "spread bend"
SERIAL_SD, SERIAL_LENGTH = "log serial sd", "log serial length"
GAP_SD, ZERO_ODDS = "log gap sd", "log odds of an extra zero"
DRIFT_SD, DRIFT_LENGTH = "log drift sd", "log drift length"
TIME_SLOPE, HAZARD_BENDS = "log time slope", tuple(f"hazard bend {at}" for at in range(1, 5))


@dataclass(frozen=True)
class TargetTransform:
    """A rising transform of the target, on which the terms add up and the noise is normal."""

    name: ScaleName = "identity"
    constant: float = 0.0
    """What sqrt and log add first, or the unit of asinh."""

    @classmethod
    def suited_to(cls, target: Array) -> list[Self]:
        """Return the scales on which all of `target` has a finite value and slope."""
        if target.min() < 0:
            return [cls(), cls("asinh", float(np.median(np.abs(target[target != 0]))))]
        shift = 0.0 if target.min() > 0 else float(np.quantile(target[target > 0], SHIFT_QUANTILE))
        shares = [cls("logit")] if not shift and target.max() < 1 else []
        return [cls(), cls("log", shift), cls("sqrt", shift), *shares]

    def forward(self, y: Array) -> Array:
        """Return the transform, which is NaN or infinite outside its domain."""
        with np.errstate(divide="ignore", invalid="ignore"):
            match self.name:
                case "identity":
                    return y
                case "sqrt":
                    return np.sqrt(y + self.constant)
                case "log":
                    return np.log(y + self.constant)
                case "logit":
                    return np.asarray(logit(y))
                case "asinh":
                    return np.arcsinh(y / self.constant)

    def inverse(self, z: Array) -> Array:
        """Return the target's values at these transformed ones."""
        match self.name:
            case "identity":
                return z
            case "sqrt":
                return np.maximum(np.square(np.maximum(z, 0)) - self.constant, 0)
            case "log":
                return np.maximum(np.exp(np.minimum(z, MAX_LOG_RATE)) - self.constant, 0)
            case "logit":
                return np.asarray(expit(z))
            case "asinh":
                return self.constant * np.sinh(np.clip(z, -MAX_LOG_RATE, MAX_LOG_RATE))

    def log_jacobian(self, y: Array) -> Array:
        """Return the log of the transform's slope, which turns a density into one of the target."""
        match self.name:
            case "identity":
                return np.zeros(len(y))
            case "sqrt":
                return -np.log(4 * (y + self.constant)) / 2
            case "log":
                return -np.log(y + self.constant)
            case "logit":
                return -np.log(y * (1 - y))
            case "asinh":
                return -np.log(np.hypot(y, self.constant))


@dataclass(frozen=True, eq=False)
class RandomIntercepts:
    """Rows that share a random intercept."""

    name: str
    codes: Indices
    """The group of each row; -1 for none."""
    is_column: bool = True
    """Whether `name` is that of a column, from which a new row's group can be read."""

    def on(self, rows: Indices) -> Self:
        """Return the groups of these rows alone."""
        return replace(self, codes=self.codes[rows])


@dataclass(frozen=True, eq=False)
class Missingness:
    """Rows that are noisier because a number that explains the target is missing in them."""

    shares: Mapping[str, float]
    """What each such column adds to a row's variance, up to one factor."""
    totals: Array
    """Their sum over the columns that each row lacks."""

    def on(self, rows: Indices) -> Self:
        """Return the extra variances of these rows alone."""
        return replace(self, totals=self.totals[rows])


@dataclass(frozen=True, eq=False)
class Series:
    """Rows whose noise is a first-order autoregression in continuous time, plus white noise."""

    name: str | None
    """The column of times, or None for the order of the rows."""
    times: Array
    """Each row's time, in median steps between neighbours. NaN is an unknown time."""
    within: RandomIntercepts | None = None
    """Each of these groups is a series of its own."""
    drift_step: float | None = None
    """If there is a second, slower autoregression: the usual steps that one of its states lasts."""

    @classmethod
    def along(cls, name: str | None, times: Array, within: RandomIntercepts | None = None) -> Self:
        """Return the series, with `times` in units of the median step between neighbours."""
        gaps = cls(name, times, within).states[1]
        steps = gaps[np.isfinite(gaps)]
        return cls(name, times / (float(np.median(steps)) if len(steps) else 1.0), within)

    def on(self, rows: Indices) -> Self:
        """Return the series over these rows alone."""
        return replace(self, times=self.times[rows], within=self.within and self.within.on(rows))

    @cached_property
    def drift(self) -> "Series | None":
        """The slower autoregression, if there is one."""
        if self.drift_step is None:
            return None
        return Series(self.name, np.floor(self.times / self.drift_step), self.within)

    @cached_property
    def states(self) -> tuple[Indices, Array]:
        """The state of each row or -1, and the gaps between states: infinite between series."""
        panel = self.within.codes if self.within else np.zeros(len(self.times), np.intp)
        known = np.flatnonzero(~np.isnan(self.times) & (panel >= 0))
        order = known[np.lexsort((self.times[known], panel[known]))]
        gaps = np.where(np.diff(panel[order]) == 0, np.diff(self.times[order]), np.inf)
        codes = np.full(len(self.times), -1)
        codes[order] = np.r_[0, np.cumsum(gaps > 0)][: len(order)]
        return codes, gaps[gaps > 0]


def class_width(code: int) -> str:
    """Return the key of the distance between the cutpoints on either side of an ordered class."""
    return f"log width of class {code}"


def marginal_widths(counts: Array) -> dict[str, float]:
    """Return the parameters under which ordered classes have about these counts."""
    cutpoints = logit(np.cumsum(counts + 0.5)[:-1] / (counts + 0.5).sum())
    return {class_width(code): math.log(it) for code, it in enumerate(np.diff(cutpoints), 1)}


def group_sd(name: str) -> str:
    """Return the key of a random intercept's parameter."""
    return f"log sd of {name}"


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """The parts of one noise model and the values of its parameters, over the fitted rows."""

    distribution: Distribution
    scale: TargetTransform = TargetTransform()
    spread: Array | None = None
    """If the deviation follows the mean: the normal score of each row's fitted mean.

    They must come from the model's own terms. Another model's would tell it about columns that it
    has not paid for. The deviation scales the white noise and a series' innovations, but no lasting
    effect, which it would turn into a second copy of the fitted mean."""
    groups: tuple[RandomIntercepts, ...] = ()
    series: Series | None = None
    gaps: Missingness | None = None
    zeros: bool = False
    """Whether counts have extra zeros."""
    follow_up: FollowUp | None = None
    """Where the events lie, if the distribution is one of times."""
    values: Mapping[str, float] = field(default_factory=dict)
    """The parameters. One that is absent is at its prior's mean; unknown keys are ignored."""

    def on(self, rows: Indices) -> Self:
        """Return the same model over these rows alone."""
        return replace(
            self,
            spread=None if self.spread is None else self.spread[rows],
            groups=tuple(each.on(rows) for each in self.groups),
            series=self.series and self.series.on(rows),
            gaps=self.gaps and self.gaps.on(rows),
        )

    def deviations(self, scores: Array) -> Array:
        """Return the deviation of rows with these normal scores, against a typical row's."""
        slope, bend = (self.values.get(key, 0.0) for key in (SPREAD_SLOPE, SPREAD_BEND))
        return relative_deviations(scores, slope, bend)

    @property
    def is_of_counts(self) -> bool:
        """Whether the distribution is one of counts."""
        return self.distribution in {"poisson", "negative binomial"}

    @property
    def time_distribution(self) -> TimeDistribution | None:
        """The distribution, if it is one of times to an event."""
        return next((name for name in TIME_LAWS if name == self.distribution), None)

    def time_transform(self) -> TimeTransform:
        """Return the function of time that a distribution of times has at these parameters."""
        assert self.follow_up is not None
        assert self.time_distribution is not None
        bends = [self.values[key] for key in HAZARD_BENDS if self.distribution == FLEXIBLE]
        return self.follow_up.transform(self.time_distribution, self.values[TIME_SLOPE], bends)

    def cutpoints(self) -> Array:
        """Return the logits that part ordered classes. The intercept has their mean."""
        keys = takewhile(self.values.__contains__, map(class_width, count(1)))
        points = np.r_[0.0, np.cumsum(np.exp([self.values[key] for key in keys]))]
        return np.asarray(points - points.mean())

    @property
    def zero_share(self) -> float:
        """The share of the counts that are zero whatever their rate."""
        return float(expit(self.values[ZERO_ODDS])) if self.zeros else 0.0

    @property
    def serial_share(self) -> float:
        """The series' share of the variance of normal noise.

        Only what the series wanders within HORIZON steps counts. Priors are multiples of the noise
        variance, which for a random walk would otherwise grow without bound.
        """
        return float(expit(2 * self.values[SERIAL_SD]))

    @property
    def autoregressions(self) -> list[Series]:
        """The drift and the series, as far as the model has them."""
        return [each for each in (self.series and self.series.drift, self.series) if each]

    def effect_variances(self) -> list[float]:
        """Return the variance of each set of groups, then of each autoregression.

        They are multiples of the variance of normal noise, or else in latent units.
        """
        variances = [math.exp(2 * self.values[group_sd(each.name)]) for each in self.groups]
        if self.series and self.series.drift:
            variances.append(math.exp(2 * self.values[DRIFT_SD]))
        if self.series:
            normal = self.distribution == "normal"
            near = self.serial_share if normal else math.exp(2 * self.values[SERIAL_SD])
            variances.append(
                near / -math.expm1(-2 * HORIZON / math.exp(self.values[SERIAL_LENGTH]))
            )
        return variances


def score_knots(means: Array) -> tuple[Array, Array]:
    """Return some quantiles of the rows' fitted means, and the normal score of each."""
    ordered = np.sort(means)
    knots = np.unique(np.quantile(ordered, SCORE_QUANTILES, method="nearest"))
    below, up_to = (np.searchsorted(ordered, knots, side) for side in ("left", "right"))
    return knots, ndtri((below + up_to) / (2 * len(means)))


def normal_scores(means: Array) -> Array:
    """Return the normal score of each fitted mean among all. The outermost ones share theirs."""
    return np.asarray(np.interp(means, *score_knots(means)))


def relative_deviations(scores: Array, slope: float, bend: float) -> Array:
    """Return exp(slope s + bend (s^2 - 1)) for the normal scores s of the rows' means."""
    logs = slope * scores + bend * (scores**2 - 1)
    return np.asarray(np.exp(np.clip(logs, -MAX_LOG_DEVIATION, MAX_LOG_DEVIATION)))
