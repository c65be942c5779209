"""A fitted noise model, which turns the latent values of new rows into predictions of the target.

The terms of a model give the mean and the variance of each row's latent values. What follows from
those is the same for every family: the mean, the deviation and the interval of the target.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from occam.subsets.block_design import Array
from occam.subsets.censored_likelihood import CensoredResponse
from occam.subsets.glm_likelihoods import (
    GaussianResponse,
    Likelihood,
    PoissonResponse,
    contrasts,
    log_softmax,
)
from occam.subsets.interval_likelihood import IntervalResponse
from occam.subsets.noise_models import (
    DISPERSION,
    GAP_SD,
    SPREAD_BEND,
    SPREAD_SLOPE,
    NoiseModel,
    TargetTransform,
    relative_deviations,
    score_knots,
)
from occam.subsets.posterior_mode import Expansion
from selection.dataset.records import Target
from selection.dataset.spec import Task
from selection.features.fitted_thresholds import FittedThresholds
from selection.predictions import BAND, EXPOSURE, TIMES, PredictionFields, predicted_counts

QUADRATURE_POINTS = 33  # of Gauss-Hermite, for the mean of a transformed target
LOGISTIC_FLATTENING = 0.346  # (16 sqrt(3) / (15 pi))^2: Zeger, Liang and Albert, 1988
MOST_WIDENING = 100.0  # the factor by which a trend that might go on can stretch an interval


@dataclass(frozen=True)
class Scaling:
    """The target, its logits or its log rate is `centre` + `unit` times the latent values."""

    centre: float = 0.0
    unit: float = 1.0
    noise: float = 0.0
    """The variance of normal noise, in latent units: 1 beside thresholds, and 0 for plain classes
    and counts."""

    @classmethod
    def of(cls, likelihood: Likelihood, noise: float) -> Self:
        """Return the scaling of a likelihood's latent values, at a fitted variance of the noise."""
        if isinstance(likelihood, GaussianResponse):
            return cls(likelihood.centre, likelihood.spread, noise)
        if isinstance(likelihood, CensoredResponse):
            return cls(likelihood.centre, likelihood.unit / noise**0.5, noise)
        if isinstance(likelihood, IntervalResponse):
            return cls(*likelihood.scaling, 1.0)
        return cls(likelihood.offset) if isinstance(likelihood, PoissonResponse) else cls()


class Spread(BaseModel):
    """How the noise's deviation follows the mean. It levels off beyond the fitted means."""

    means: list[float]
    scores: list[float]
    """The normal score of each of `means` among the fitted rows."""
    slope: float = 0.0
    bend: float = 0.0
    level: float = 1.0

    @classmethod
    def among(cls, means: Array) -> Self:
        """Return the map from a mean to its score among `means`."""
        knots, scores = score_knots(means)
        return cls(means=knots.tolist(), scores=scores.tolist())

    @classmethod
    def of(cls, noise: NoiseModel, at: Expansion, means: Array) -> Self:
        """Return the spread of a new row, whose series has gathered its neighbours' innovations."""
        assert noise.spread is not None
        spread = cls.among(means)
        if not (noise.series and at.effect_precision):
            values = {"slope": noise.values[SPREAD_SLOPE], "bend": noise.values[SPREAD_BEND]}
            return spread.model_copy(update=values)
        codes, serial = noise.series.states[0], at.effect_precision.effects.priors[-1].variances()
        white = noise.deviations(noise.spread) ** 2 * np.where(codes < 0, 1, 1 - noise.serial_share)
        even = 1 - noise.serial_share + noise.effect_variances()[-1]
        ratios = (white + serial[codes] * (codes >= 0)) / even
        powers = np.c_[noise.spread, noise.spread**2 - 1, np.ones(len(ratios))]
        slope, bend, _ = np.linalg.lstsq(powers, np.log(ratios) / 2)[0].tolist()
        level = np.sqrt(np.mean(ratios / relative_deviations(noise.spread, slope, bend) ** 2))
        return spread.model_copy(update={"slope": slope, "bend": bend, "level": float(level)})

    def scores_of(self, means: Array) -> Array:
        """Return the normal score of each of `means` among the fitted rows."""
        return np.asarray(np.interp(means, self.means, self.scores))


class GroupEffects(BaseModel):
    """The random intercepts of one column, in the latent values' own units."""

    name: str
    variance: float
    """The variance of a new group's intercept."""
    means: list[list[float]]
    """The posterior means, as outputs x groups."""
    variances: list[float]
    """The posterior variance of each group's intercept."""

    def of(self, codes: NDArray[Any]) -> tuple[Array, Array]:
        """Return the mean and the variance of each row's intercept."""
        places = np.where((codes < 0) | (codes >= len(self.variances)), -1, codes)
        means = np.pad(np.array(self.means), ((0, 0), (0, 1)))
        return means[:, places], np.array([*self.variances, self.variance])[places]


class FittedNoise(BaseModel):
    """A noise model as new rows need it. The default is independent noise on the target's scale."""

    scale: TargetTransform = TargetTransform()
    spread: Spread | None = None
    dispersion: float = 0.0
    """That of a negative binomial; 0 for any other distribution."""
    zero_share: float = 0.0
    groups: list[GroupEffects] = []
    serial_variance: float = 0.0
    """The variance of a series, less what the variance of normal noise already holds."""
    drift_variance: float = 0.0
    gaps: dict[str, float] = {}
    """The variance that a row gains where each of these columns is missing."""
    thresholds: FittedThresholds | None = None
    """Those of ordered classes, or of survival times."""

    @classmethod
    def of(
        cls,
        noise: NoiseModel,
        at: Expansion,
        scaling: Scaling,
        target: Target,
        explained: float = 0.0,
    ) -> Self:
        """Return what a fit of `target` under `noise` knows about new rows.

        `explained` is the share of the autoregressions' variance that the terms predict.
        """
        unit = scaling.noise * scaling.unit**2 or 1.0
        variances, left = noise.effect_variances(), 1 - explained
        counted = noise.serial_share if noise.series and noise.distribution == "normal" else 0.0
        gap = unit * np.exp(2 * noise.values.get(GAP_SD, -np.inf))
        shares = noise.gaps.shares if noise.gaps else {}
        fitted = scaling.centre + scaling.unit * at.terms[0]
        return cls(
            scale=noise.scale,
            spread=None if noise.spread is None else Spread.of(noise, at, fitted),
            dispersion=np.exp(noise.values.get(DISPERSION, -np.inf)),
            zero_share=noise.zero_share,
            groups=list(_group_effects(noise, at, scaling.unit, unit)),
            serial_variance=unit * (left * variances[-1] - counted) if noise.series else 0.0,
            drift_variance=unit * left * variances[-2] if len(noise.autoregressions) > 1 else 0.0,
            gaps={name: gap * share for name, share in shares.items()},
            thresholds=FittedThresholds.of(target.under(noise), at),
        )

    def deviations(self, means: Array) -> Array:
        """Return the noise's deviation at these sums of terms, against a typical row's."""
        if self.spread is None:
            return np.ones(len(means))
        return self.spread.level * relative_deviations(
            self.spread.scores_of(means), self.spread.slope, self.spread.bend
        )

    def predict(
        self,
        task: Task,
        mean: Array,
        variance: Array,
        noise_variance: float,
        groups: Mapping[str, NDArray[Any]],
    ) -> PredictionFields:
        """Return predictions from the mean and the posterior variance of the terms' sum.

        `groups` has the rows' codes by column. It may also have their exposures under EXPOSURE, and
        under TIMES the times at which their survival is asked for, as rows x times.
        """
        deviations, count = self.deviations(mean[0]), mean.shape[1]
        unknown = np.full(count, self.drift_variance)
        for effects in self.groups:
            shift, extra_variance = effects.of(groups.get(effects.name, np.full(count, -1)))
            mean, unknown = mean + shift, unknown + extra_variance
        if task == "regression":
            own = (noise_variance + self.serial_variance) * deviations**2
            return _predicted_numbers(self.scale, mean[0], np.sqrt(variance[0, 0] + own + unknown))
        unknown += self.serial_variance
        if self.thresholds:
            return self.thresholds.predict(mean[0], variance[0, 0], unknown, groups.get(TIMES))
        if task == "poisson":
            mean = mean + np.log(groups.get(EXPOSURE, 1.0))
            excess = variance[0, 0] + unknown + np.log1p(self.dispersion)
            return predicted_counts(mean[0] + unknown / 2, excess, self.zero_share)
        flattening = 1 + LOGISTIC_FLATTENING * unknown
        return _predicted_classes(mean / np.sqrt(flattening), variance / flattening)

    def predict_wider(
        self,
        task: Task,
        mean: Array,
        variance: Array,
        noise_variance: float,
        groups: Mapping[str, NDArray[Any]],
        extra: Array | float,
    ) -> PredictionFields:
        """Return what `predict` does where the terms' sum has a further variance `extra`.

        Where that sum is a logarithm, the further deviation levels off, or the interval would grow
        exponentially with it.
        """
        sd = np.sqrt(extra)
        if task in ("poisson", "survival") or self.scale.name in ("log", "asinh"):
            most = np.log(MOST_WIDENING) / BAND
            sd = most * np.tanh(sd / most)
        wider = variance + sd**2 * np.eye(len(mean))[:, :, None]
        found = self.predict(task, mean, wider, noise_variance, groups)
        if task != "poisson":
            return found
        # A negative binomial of so much variance has nearly all of its mass at 0.
        below, above = (
            self.predict(task, mean + side * BAND * sd, variance, noise_variance, groups)
            for side in (-1, 1)
        )
        return found[0], found[1], below[2], above[3]


def _group_effects(
    noise: NoiseModel, at: Expansion, mean_unit: float, variance_unit: float
) -> Iterator[GroupEffects]:
    """Yield the posterior of each set of random intercepts."""
    if at.effect_precision is None or at.effects is None:
        return
    means = np.split(at.effects, at.effect_precision.effects.incidence.edges[1:], axis=1)
    priors, posteriors = noise.effect_variances(), at.effect_precision.variances()
    for groups, prior, mean, posterior in zip(
        noise.groups, priors, means, posteriors, strict=False
    ):
        yield GroupEffects(
            name=groups.name,
            variance=variance_unit * prior,
            means=(mean_unit * mean).tolist(),
            variances=(variance_unit * posterior).tolist(),
        )


def _predicted_numbers(scale: TargetTransform, mean: Array, sd: Array) -> PredictionFields:
    """Return the moments and the quantiles of a target that is normal on `scale`."""
    lower, upper = scale.inverse(mean - BAND * sd), scale.inverse(mean + BAND * sd)
    if scale.name == "identity":
        return mean, sd, lower, upper
    nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_POINTS)
    values, weights = scale.inverse(mean[:, None] + sd[:, None] * nodes), weights / weights.sum()
    expected = values @ weights
    return expected, np.sqrt((values - expected[:, None]) ** 2 @ weights), lower, upper


def _predicted_classes(mean: Array, variance: Array) -> PredictionFields:
    """Return the probabilities at the mode, with intervals from each class's log odds."""
    to_logits = contrasts(len(mean) + 1)
    logs = log_softmax(to_logits @ mean)
    odds, spread = np.empty_like(logs), np.empty_like(logs)
    for at in range(len(logs)):
        others = np.delete(logs, at, axis=0)
        odds[at] = logs[at] - np.logaddexp.reduce(others, axis=0)
        slope = to_logits[at, :, None] - np.delete(to_logits, at, 0).T @ np.exp(log_softmax(others))
        spread[at] = np.sqrt(np.einsum("an,abn,bn->n", slope, variance, slope))
    lower, below, above, upper = (
        np.exp(-np.logaddexp(0, -odds - shift * spread)).T for shift in (-BAND, -1, 1, BAND)
    )
    return np.exp(logs).T, (above - below) / 2, lower, upper
