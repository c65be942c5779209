"""The likelihood of ordered classes and of survival times, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import integrate, stats

from occam.subsets import BlockDesign, SubsetFitter
from occam.subsets.glm_likelihoods import ALL
from occam.subsets.interval_likelihood import IntervalResponse
from occam.subsets.noise_models import NoiseModel
from occam.subsets.noise_tuning import NoiseTuningFitter
from occam.subsets.observations import Observations
from occam.subsets.survival_times import FollowUp

ERRORS = {"logistic": stats.logistic, "normal": stats.norm, "extreme value": stats.gumbel_l}
TIMES = {
    "weibull": lambda scale, sd: stats.weibull_min(1 / sd, scale=scale),
    "log-logistic": lambda scale, sd: stats.fisk(1 / sd, scale=scale),
    "log-normal": lambda scale, sd: stats.lognorm(sd, scale=scale),
}
INF = np.inf
MIXED = np.array([[-INF, -1.0, 0.3, 0.8, -2.0, 1.5], [-0.5, 0.4, 0.3, INF, -2.0, 1.51]])


def sample(rows=200, seed=0):
    random = np.random.default_rng(seed)
    times, limits = 40 * random.weibull(1.5, rows), random.uniform(0, 90, rows)
    return np.minimum(times, limits), (times > limits).astype(np.int8)


def under(distribution, times, censored, **values):
    noise = NoiseModel(distribution, follow_up=FollowUp.of(times, censored == 0), values=values)
    observations = Observations(noise, times, censored=censored)
    return observations.at(observations.point)[0], observations.noise_at(observations.point)


@pytest.mark.parametrize("law", ERRORS)
@pytest.mark.parametrize("columns", [slice(None), slice(2, 5)], ids=["intervals", "none"])
def test_the_density_and_its_three_derivatives(law, columns):
    thresholds, errors = MIXED[:, columns], ERRORS[law]
    powers = np.linspace(0.5, 2, thresholds.shape[1])
    response = IntervalResponse(law, thresholds, 10.0).raised_to(powers)
    latent, step = np.linspace(-1, 1.5, thresholds.shape[1])[None], 1e-5

    def slope_of(function):
        return np.ravel(function(latent + step) - function(latent - step)) / (2 * step)

    low, high = thresholds - latent
    chances = np.where(low == high, errors.pdf(low), errors.cdf(high) - errors.cdf(low))
    density, slope = response.density_and_slope(latent, ALL)
    assert density == pytest.approx(powers * np.log(chances))
    assert slope[0] == pytest.approx(slope_of(lambda f: response.density_and_slope(f, ALL)[0]))
    bend = slope_of(lambda f: -response.density_and_slope(f, ALL)[1])
    assert response.curvature(latent).ravel() == pytest.approx(bend, abs=1e-5)
    skew = response.skew(latent, np.ones_like(latent)[None])
    assert skew[0] == pytest.approx(slope_of(response.curvature), abs=1e-5)


@pytest.mark.parametrize("law", ERRORS)
@pytest.mark.parametrize("far", [-900.0, -40.0, 40.0, 900.0])
def test_a_wild_step_gives_finite_numbers(law, far):
    response, latent = IntervalResponse(law, MIXED, 10.0), np.full((1, 6), far)
    assert np.isfinite(np.vstack(response.density_and_slope(latent, ALL))).all()
    assert np.isfinite(response.curvature(latent)).all()


@pytest.mark.parametrize("distribution", TIMES)
def test_times_have_the_density_of_their_named_distribution(distribution):
    times, censored = sample()
    response, latent = under(distribution, times, censored)[0], np.linspace(-1, 1, len(times))
    centre, unit = response.scaling
    law = TIMES[distribution](np.exp(centre + unit * latent), unit)
    expected = np.where(censored, law.logsf(times), law.logpdf(times))
    assert response.density_and_slope(latent[None], ALL)[0] == pytest.approx(expected)


def test_a_flexible_density_integrates_to_its_own_survival():
    bends = {f"hazard bend {at}": value for at, value in enumerate([-0.6, 0.4, -0.3, 0.2], 1)}
    noise, grid = under("flexible hazard", *sample(), **bends)[1], np.linspace(0.5, 120, 40_001)

    def chances(censored):
        observations = Observations(noise, grid, censored=np.full(len(grid), censored, np.int8))
        response = observations.at(observations.point)[0]
        return np.exp(response.density_and_slope(np.full((1, len(grid)), 0.3), ALL)[0])

    lost = integrate.cumulative_trapezoid(chances(0), grid, initial=0)
    assert chances(1)[0] - lost == pytest.approx(chances(1), abs=1e-4)


def test_tied_times_are_intervals_since_the_last_visit():
    times = np.repeat([0.0, 3.0, 6.0, 12.0, 12.0], 10)
    censored = (np.arange(50) >= 40).astype(np.int8)
    response = under("weibull", times, censored)[0]
    chances = np.exp(response.density_and_slope(np.zeros((1, 50)), ALL)[0])
    assert chances[::10].sum() == pytest.approx(1)


def test_the_evidence_of_survival_times_is_that_of_quadrature():
    times, censored = sample(120)
    noise = under("weibull", times, censored)[1]
    observations = Observations(noise, times, censored=censored)
    found = NoiseTuningFitter(BlockDesign([], len(times)), observations).tuned(frozenset())
    slopes, shifts = np.linspace(-1.5, 1.5, 121), np.linspace(-2, 2, 161)
    logs = []
    for slope in slopes:
        centre, unit = noise.follow_up.transform("weibull", slope).line
        law = TIMES["weibull"](np.exp(centre + unit * shifts[:, None]), unit)
        fit = np.where(censored, law.logsf(times), law.logpdf(times)).sum(axis=1)
        logs.append(fit + stats.norm.logpdf(shifts, scale=10) + stats.norm.logpdf(slope))
    exact = np.logaddexp.reduce(logs, axis=None) + np.log(0.025**2)
    assert found.log_evidence == pytest.approx(exact, abs=0.1)


def test_the_evidence_of_ordered_classes_is_that_of_quadrature():
    counts = np.array([40, 25, 55])
    observations = Observations(NoiseModel("ordinal"), np.repeat(np.arange(3), counts), classes=3)
    found = NoiseTuningFitter(BlockDesign([], 120), observations).tuned(frozenset())
    width, shift = np.meshgrid(np.linspace(-2, 2, 201), np.linspace(-2, 2, 201))
    low, high = (stats.logistic.cdf(side * np.exp(width) / 2 - shift) for side in (-1, 1))
    logs = np.tensordot(counts, np.log([low, high - low, 1 - high]), 1)
    logs += stats.norm.logpdf(shift, scale=10**0.5) + stats.norm.logpdf(width, 0, 2)
    exact = np.logaddexp.reduce(logs, axis=None) + np.log(0.02**2)
    assert found.log_evidence == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize(
    "distribution", ["normal", "censored", "poisson", "negative binomial", "categorical", "ordinal"]
)
def test_whole_powers_give_the_evidence_of_repeated_rows(distribution):
    random = np.random.default_rng(1)
    x, powers = random.normal(size=(60, 2)), random.integers(1, 5, 60)
    y = np.clip(np.round(1 + x[:, 0] + random.normal(size=60)), 0, 2)
    classes = 3 * (distribution in ("categorical", "ordinal"))
    sides = (y == 2).astype(np.int8) if distribution == "censored" else None
    noise = NoiseModel(distribution.replace("censored", "normal"))
    exposure = random.uniform(1, 3, 60) if noise.is_of_counts else None
    every = Observations(noise, y, classes, sides, (0.5, 1.0), exposure)
    design, rows = BlockDesign.of_columns(x), np.repeat(np.arange(60), powers)
    blocks = [
        type(it)(lambda run, it=it: it.columns(slice(None))[:, rows[run]], it.shapes)
        for it in design.blocks
    ]
    weighted = Observations(noise, y, classes, sides, (0.5, 1.0), exposure, powers.astype(float))
    pairs = (design, weighted), (BlockDesign(blocks, len(rows)), every.on(rows))
    fits = [SubsetFitter(it, of.at(of.point)[0]).fit(frozenset({0, 1})) for it, of in pairs]
    assert fits[0].log_evidence == pytest.approx(fits[1].log_evidence, abs=1e-4)
    assert fits[0].weights == pytest.approx(fits[1].weights, abs=1e-4)
