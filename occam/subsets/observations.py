"""A target under a noise model: the priors of that model's parameters, and its likelihood."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from occam.subsets.block_design import Array, Indices
from occam.subsets.censored_likelihood import CensoredResponse, censored_standardising
from occam.subsets.glm_likelihoods import (
    INTERCEPT_VARIANCE,
    CategoricalResponse,
    GaussianResponse,
    Likelihood,
    LogConcaveResponse,
    NegativeBinomialResponse,
    PoissonResponse,
    ZeroInflatedResponse,
)
from occam.subsets.interval_likelihood import IntervalResponse
from occam.subsets.noise_models import (
    DEVIATION,
    DISPERSION,
    DRIFT_LENGTH,
    DRIFT_SD,
    GAP_SD,
    HAZARD_BENDS,
    SERIAL_LENGTH,
    SERIAL_SD,
    SPREAD_BEND,
    SPREAD_SLOPE,
    TIME_SLOPE,
    ZERO_ODDS,
    NoiseModel,
    class_width,
    group_sd,
)
from occam.subsets.random_effects import EffectSets, Incidence, Tridiagonal
from occam.subsets.survival_times import FLEXIBLE

LEAST_GAP = 1e-3  # of a series' usual step: closer times would make its precision singular
CLASS_RANGE = 6.0  # logits that ordered classes span a priori: from 5% to 95% of the rows
# The deviation of a class's log width. A width is nearly its class's share, so a narrower prior
# would charge a rare grade far more than plain classes pay for it.
WIDTH_SD = 2.0


@dataclass(frozen=True)
class NoiseParameter:
    """A normal prior on one number of a noise model, and the range that is searched."""

    mean: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Observations:
    """A target under a noise model."""

    noise: NoiseModel
    target: NDArray[Any]
    classes: int = 0
    censored: NDArray[np.int8] | None = None
    scaling: tuple[float, float] | None = None
    """The centre and the spread of the latent values, in place of these rows' own."""
    exposure: Array | None = None
    """What multiplies each row's rate to give its expected count."""
    powers: Array | None = None
    """How many rows each row counts for. Its likelihood is raised to this power."""
    precisions: Array | None = None
    """What divides each row's variance of normal noise."""

    def on(self, rows: Indices) -> Self:
        """Return the observations of these rows alone."""
        names = "target", "censored", "exposure", "powers", "precisions"
        arrays = {name: getattr(self, name) for name in names}
        kept = {name: each[rows] for name, each in arrays.items() if each is not None}
        return replace(self, noise=self.noise.on(rows), **kept)

    @cached_property
    def parameters(self) -> dict[str, NoiseParameter]:
        """Each parameter's prior. A deviation is a multiple of the noise's, or in latent units."""
        noise, found = self.noise, self.threshold_parameters
        normal = noise.distribution == "normal"
        typical, largest = (-1.0, 1.5) if noise.is_of_counts else (-0.3, 7.0 if normal else 2.5)
        if noise.distribution == "negative binomial":
            found[DISPERSION] = NoiseParameter(-1.5, 2.0, -12.0, 5.0)
        if noise.zeros:
            found[ZERO_ODDS] = NoiseParameter(-1.0, 1.5, -8.0, 4.0)
        if self.censored is not None and normal:
            found[DEVIATION] = NoiseParameter(-1.0, 2.0, -7.0, 3.0)
        if noise.spread is not None:
            found[SPREAD_SLOPE] = NoiseParameter(0.0, 0.4, -2.0, 2.0)
            found[SPREAD_BEND] = NoiseParameter(0.0, 0.1, -0.3, 0.3)
        if noise.gaps:
            found[GAP_SD] = NoiseParameter(0.0, 1.5, -6.0, largest)
        for groups in noise.groups:
            found[group_sd(groups.name)] = NoiseParameter(typical, 1.2, -6.0, largest)
        if noise.series:  # a normal series may have next to no white noise
            found[SERIAL_SD] = NoiseParameter(
                *((1.0, 1.8) if normal else (typical, 1.2)), -6.0, largest
            )
            longest = math.log(len(self.target)) + 1
            found[SERIAL_LENGTH] = NoiseParameter(2.0, 2.0, -1.0, longest)
            if noise.series.drift:
                found[DRIFT_SD] = NoiseParameter(typical - 0.5, 1.2, -6.0, largest)
                found[DRIFT_LENGTH] = NoiseParameter(1.5, 1.5, -1.0, longest)
        return found

    @property
    def threshold_parameters(self) -> dict[str, NoiseParameter]:
        """The priors of what places the thresholds of ordered classes or of times."""
        if self.noise.distribution == "ordinal":
            width = NoiseParameter(math.log(CLASS_RANGE / self.classes / 2), WIDTH_SD, -12.0, 4.0)
            return {class_width(code): width for code in range(1, self.classes - 1)}
        if self.noise.follow_up is None:
            return {}
        bends = HAZARD_BENDS if self.noise.distribution == FLEXIBLE else ()
        return {TIME_SLOPE: NoiseParameter(0.0, 1.0, -4.0, 5.0)} | {
            key: NoiseParameter(0.0, 0.7 / order**0.5, -3.0, 3.0)
            for order, key in enumerate(bends, 1)
        }

    @property
    def point(self) -> Array:
        """The noise model's own values of the parameters, as a vector within their bounds."""
        values, priors = self.noise.values, self.parameters.items()
        return np.array([np.clip(values.get(key, it.mean), it.low, it.high) for key, it in priors])

    @property
    def bounds(self) -> Array:
        """The least value of each parameter, and in a second row the greatest."""
        return np.array([(it.low, it.high) for it in self.parameters.values()]).reshape(-1, 2).T

    def noise_at(self, point: Array) -> NoiseModel:
        """Return the noise model with these values of the parameters."""
        return replace(self.noise, values=dict(zip(self.parameters, point.tolist(), strict=True)))

    def log_prior(self, point: Array) -> float:
        """Return the log density of the parameters."""
        return -sum(
            ((value - it.mean) / it.sd) ** 2 / 2 + math.log(it.sd * math.sqrt(math.tau))
            for value, it in zip(point.tolist(), self.parameters.values(), strict=True)
        )

    def at(self, point: Array) -> tuple[Likelihood, EffectSets | None]:
        """Return the likelihood given the random effects, and the prior of those."""
        noise = self.noise_at(point)
        deviations = None if noise.spread is None else noise.deviations(noise.spread)
        return self._likelihood(noise, deviations), self._effects(noise, deviations)

    def _likelihood(self, noise: NoiseModel, deviations: Array | None) -> Likelihood:
        if noise.distribution == "normal":
            return self._normal(noise, deviations)
        return self._other(noise).raised_to(self.powers)

    def _other(self, noise: NoiseModel) -> LogConcaveResponse:
        if noise.distribution == "categorical":
            return CategoricalResponse(self.target.astype(np.intp), self.classes)
        if noise.distribution == "ordinal":
            edges, codes = np.r_[-np.inf, noise.cutpoints(), np.inf], self.target.astype(np.intp)
            return IntervalResponse(
                "logistic", np.array([edges[codes], edges[codes + 1]]), INTERCEPT_VARIANCE
            )
        if noise.follow_up and (distribution := noise.time_distribution):
            sides = np.zeros(len(self.target), np.int8) if self.censored is None else self.censored
            return noise.follow_up.likelihood(
                distribution, noise.time_transform(), self.target, sides
            )
        given = self.scaling[0] if self.scaling else None, self.exposure
        counts = (
            PoissonResponse(self.target, *given)
            if noise.distribution == "poisson"
            else NegativeBinomialResponse(self.target, math.exp(noise.values[DISPERSION]), *given)
        )
        return ZeroInflatedResponse(counts, noise.zero_share) if noise.zeros else counts

    def _normal(self, noise: NoiseModel, deviations: Array | None) -> Likelihood:
        weights = np.ones(len(self.target)) if deviations is None else deviations**-2
        if self.precisions is not None:
            weights *= self.precisions
        if noise.series:
            weights[noise.series.states[0] >= 0] *= 1 + math.exp(2 * noise.values[SERIAL_SD])
        if noise.gaps:
            weights = 1 / (1 / weights + math.exp(2 * noise.values[GAP_SD]) * noise.gaps.totals)
        values, log_jacobian = self._transformed
        exact = GaussianResponse(values, self._scaling, weights, log_jacobian, self.powers)
        if self.censored is None:
            return exact
        deviation = math.exp(noise.values[DEVIATION])
        return CensoredResponse(exact, self.censored, deviation).raised_to(self.powers)

    def _effects(self, noise: NoiseModel, deviations: Array | None) -> EffectSets | None:
        if self._incidence is None:
            return None
        variances, counts = noise.effect_variances(), np.diff(self._incidence.edges).tolist()
        priors = list(map(Tridiagonal.independent, counts[: len(noise.groups)], variances))
        for series, variance in zip(noise.autoregressions, variances[len(priors) :], strict=True):
            gaps = np.maximum(series.states[1], LEAST_GAP)
            length = math.exp(
                noise.values[SERIAL_LENGTH if series is noise.series else DRIFT_LENGTH]
            )
            scale: Array | float = 1.0
            if deviations is not None and series is noise.series:
                codes = series.states[0] + 1
                scale = np.bincount(codes, deviations**2)[1:] / np.bincount(codes)[1:]
            priors.append(Tridiagonal.autoregressive(gaps, scale * variance, length))
        return EffectSets(self._incidence, priors)

    @cached_property
    def _transformed(self) -> tuple[Array, Array]:
        return self.noise.scale.forward(self.target), self.noise.scale.log_jacobian(self.target)

    @cached_property
    def _scaling(self) -> tuple[float, float] | None:
        if self.scaling or self.censored is None:
            return self.scaling
        return censored_standardising(self._transformed[0], self.censored)

    @cached_property
    def _incidence(self) -> Incidence | None:
        codes = [each.codes for each in self.noise.groups]
        codes += [each.states[0] for each in self.noise.autoregressions]
        return Incidence(codes) if codes else None
