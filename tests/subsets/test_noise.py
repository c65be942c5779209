"""Evidences under each noise model, against dense computations that share none of its algebra."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from occam.subsets import mode_solvers, noise_tuning
from occam.subsets.block_design import Block, BlockDesign
from occam.subsets.glm_likelihoods import ALL
from occam.subsets.noise_models import (
    HORIZON,
    NoiseModel,
    RandomIntercepts,
    Series,
    TargetTransform,
    group_sd,
)
from occam.subsets.noise_tuning import NoiseTuningFitter, first_anchor
from occam.subsets.observations import Observations

ROWS = 48
BOTH = frozenset({0, 1})
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 3))
WARD = RandomIntercepts("ward", RANDOM.integers(-1, 5, ROWS))
NURSE = RandomIntercepts("nurse", RANDOM.permutation(ROWS) % 7)
TIMES = RANDOM.integers(30, size=ROWS).astype(float)  # unordered, uneven and tied
LATENT = X[:, 0] - 0.6 * X[:, 1] + RANDOM.normal(size=7)[NURSE.codes]
NUMBERS = np.exp(2 + (LATENT + RANDOM.normal(size=ROWS)) / 3)
VALUES = {
    "log sd of ward": -0.4,
    "log sd of nurse": 0.2,
    "log serial sd": 0.3,
    "log serial length": 1.2,
    "log drift sd": -0.5,
    "log drift length": 0.4,
    "log dispersion": -1.0,
    "log deviation": -0.6,
    "log odds of an extra zero": -0.5,
    "spread slope": 0.3,
    "spread bend": 0.1,
}
STRUCTURES = {
    "independent": {},
    "groups": {"groups": (WARD,)},
    "crossed": {"groups": (WARD, NURSE)},
    "series": {"series": Series("t", TIMES)},
    "panel": {"groups": (NURSE,), "series": Series("t", TIMES, NURSE)},
    "drift": {"series": Series("t", TIMES, drift_step=4)},
}


def covariances(noise):
    """Of the rows' random effects, and of their white noise."""
    shared, white = np.zeros((ROWS, ROWS)), np.ones(ROWS)
    for groups in noise.groups:
        same = (groups.codes[:, None] == groups.codes) & (groups.codes >= 0)
        shared += np.exp(2 * VALUES[f"log sd of {groups.name}"]) * same
    if series := noise.series:
        near, length = np.exp(2 * VALUES["log serial sd"]), np.exp(VALUES["log serial length"])
        if noise.distribution == "normal":
            near, white = near / (1 + near), white / (1 + near)
        same = series.within.codes[:, None] == series.within.codes if series.within else 1
        lags = np.abs(TIMES[:, None] - TIMES)
        shared += near / (1 - np.exp(-2 * HORIZON / length)) * np.exp(-lags / length) * same
        if series.drift_step:
            lags = np.abs(TIMES[:, None] // 4 - TIMES // 4) / np.exp(VALUES["log drift length"])
            shared += np.exp(2 * VALUES["log drift sd"] - lags)
    return shared, white


def fitted(noise, y, **options):
    """The evidences, the mode of BOTH, and the prior covariance of its terms."""
    observations = Observations(replace(noise, values=VALUES), y, **options)
    subsets = NoiseTuningFitter(BlockDesign.of_columns(X), observations)
    mode = subsets.mode(BOTH)
    x = np.c_[np.ones(ROWS), stats.zscore(X)[:, :2]]
    return subsets, mode, x * mode.precision.prior[:: subsets.likelihood.outputs] @ x.T


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_normal_evidence_is_the_dense_density(structure, held, monkeypatch):
    monkeypatch.setattr("occam.subsets.block_design.CHUNK_ROWS", 17)
    monkeypatch.setattr(mode_solvers, "HELD_GRAM_WIDTH", 100 * held)
    noise, z = (
        NoiseModel("normal", TargetTransform("log"), **STRUCTURES[structure]),
        np.log(NUMBERS),
    )
    subsets, mode, terms = fitted(noise, NUMBERS)
    shared, white = covariances(noise)

    def evidence(kernel):
        variance = (z - z.mean()) @ np.linalg.solve(kernel, z - z.mean()) / ROWS
        return stats.multivariate_normal(cov=variance * kernel).logpdf(z - z.mean()) - z.sum()

    kernel, third = terms + shared + np.diag(white), stats.zscore(X[:, 2])
    assert mode.log_evidence == pytest.approx(evidence(kernel))
    added = [evidence(kernel + it * np.outer(third, third)) for it in subsets.scales.variances]
    expected = special.logsumexp(added + subsets.scales.log_weights) - evidence(kernel)
    assert subsets.scan(BOTH, [2]) == pytest.approx([expected])


@pytest.mark.parametrize("structure", ["groups", "series"])
def test_leaving_a_row_out_gives_its_conditional_density(structure):
    noise = NoiseModel("normal", **STRUCTURES[structure])
    subsets, mode, terms = fitted(noise, NUMBERS)
    shared, white = covariances(noise)
    inverse = np.linalg.inv((terms + shared + np.diag(white)) * mode.noise * NUMBERS.var())
    residuals = inverse @ (NUMBERS - NUMBERS.mean()) / inverse.diagonal()
    expected = stats.norm(0, inverse.diagonal() ** -0.5).logpdf(residuals)
    assert subsets.leave_one_out(BOTH) == pytest.approx(expected)


def test_a_spread_scales_white_noise_and_innovations_but_not_groups():
    scores = stats.zscore(LATENT)
    noise = NoiseModel(
        "normal", spread=scores, groups=(NURSE,), series=Series(None, np.arange(48.0))
    )
    _, mode, terms = fitted(noise, NUMBERS)
    sd, rho = np.exp(0.3 * scores + 0.1 * (scores**2 - 1)), np.exp(-np.exp(-1.2))
    share, lags = special.expit(0.6), np.arange(ROWS)[:, None] - np.arange(ROWS)
    shocks = np.tril(rho ** np.abs(lags)) * sd * np.sqrt(np.r_[1, [1 - rho**2] * (ROWS - 1)])
    kernel = terms + covariances(replace(noise, series=None))[0] + np.diag((1 - share) * sd**2)
    kernel += share / (1 - rho ** (2 * HORIZON)) * shocks @ shocks.T
    density = stats.multivariate_normal(cov=mode.noise * NUMBERS.var() * kernel)
    assert mode.log_evidence == pytest.approx(density.logpdf(NUMBERS - NUMBERS.mean()))


def case(kind):
    """A noise model's distribution, its target, and each row's log density at a latent value."""
    random = np.random.default_rng(1)
    if kind == "censored":
        sides = (NUMBERS > 12).astype(np.int8) - (NUMBERS < 5)
        y, unit = np.clip(NUMBERS, 5, 12), 3 * np.exp(-0.6)

        def density(f, white=1.0):
            normal = stats.norm(8 + unit * f, unit * np.sqrt(white))
            return np.choose(sides + 1, [normal.logcdf(y), normal.logpdf(y), normal.logsf(y)])

        return "normal", y, {"censored": sides, "scaling": (8.0, 3.0)}, density
    if kind == "classes":
        y = (LATENT + random.logistic(size=ROWS) > 0).astype(int)
        return "categorical", y, {"classes": 2}, lambda f, _=1: special.log_expit((2 * y - 1) * f)
    y = random.poisson(np.exp(1 + LATENT / 2)).astype(float)
    if kind == "poisson":
        return kind, y, {}, lambda f, _=1: stats.poisson.logpmf(y, y.mean() * np.exp(f))
    size = np.exp(1)
    return (
        kind,
        y,
        {},
        lambda f, _=1: stats.nbinom.logpmf(y, size, size / (size + y.mean() * np.exp(f))),
    )


KINDS = ["censored", "classes", "poisson", "negative binomial"]


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_laplace_evidence_is_that_of_one_dense_gaussian_process(kind, structure):
    distribution, y, options, density = case(kind)
    noise = NoiseModel(distribution, **STRUCTURES[structure])
    _, mode, terms = fitted(noise, y, **options)
    (shared, white), f, step = covariances(noise), np.zeros(ROWS), 1e-4
    kernel = terms + shared
    for _ in range(40):  # Newton's method in function space, on differences of the density
        below, here, above = (density(f + each, white) for each in (-step, 0, step))
        slope, weights = (above - below) / (2 * step), (2 * here - below - above) / step**2
        stretch = np.eye(ROWS) + weights[:, None] * kernel
        f = (f + kernel @ np.linalg.solve(stretch, weights * f + slope)) / 2
    expected = here.sum() - f @ slope / 2 - np.linalg.slogdet(stretch)[1] / 2
    assert mode.converged
    assert mode.log_evidence == pytest.approx(expected, abs=5e-3)


def test_each_of_three_classes_has_its_own_random_effects():
    y = np.digitize(LATENT + np.random.default_rng(1).normal(size=ROWS), [-0.7, 0.7])
    noise = NoiseModel("categorical", groups=(WARD, NURSE))
    _, mode, terms = fitted(noise, y, classes=3)
    values, vectors = np.linalg.eigh(terms + covariances(noise)[0])
    root = vectors[:, values > 1e-9] * np.sqrt(values[values > 1e-9])

    def loss(white):
        logs = special.log_softmax(root @ white.reshape(-1, 3), axis=1)
        return white @ white / 2 - logs[np.arange(ROWS), y].sum()

    found = optimize.minimize(loss, np.zeros(3 * root.shape[1]), tol=1e-9)
    p = special.softmax(root @ found.x.reshape(-1, 3), axis=1)
    curvature = p[:, :, None] * (np.eye(3) - p[:, None])
    gram = np.einsum("ni,nab,nj->iajb", root, curvature, root).reshape(len(found.x), -1)
    expected = -found.fun - np.linalg.slogdet(np.eye(len(gram)) + gram)[1] / 2
    assert mode.log_evidence == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("kind", ["poisson", "negative binomial"])
def test_extra_zeros_are_a_mixture_with_the_derivatives_of_its_density(kind):
    _, y, _, usual = case(kind)
    likelihood, share = fitted(NoiseModel(kind, zeros=True), y)[0].likelihood, special.expit(-0.5)

    def density(f):
        return np.log(share * (y == 0) + (1 - share) * np.exp(usual(f)))

    f = LATENT - 1
    below, here, above = (density(f + step) for step in (-1e-4, 0, 1e-4))
    found, slope = likelihood.density_and_slope(f[None], ALL)
    assert found == pytest.approx(here)
    assert slope[0] == pytest.approx((above - below) / 2e-4, abs=1e-5)
    bends = np.maximum((2 * here - below - above) / 1e-8, 0)
    assert likelihood.curvature(f[None])[0, 0] == pytest.approx(bends, abs=1e-4)
    up, down = (likelihood.curvature(f[None] + step)[0] for step in (1e-5, -1e-5))
    skew = likelihood.skew(f[None], np.ones((1, 1, ROWS)), ALL)
    assert skew == pytest.approx((up - down) / 2e-5, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_skew_is_the_slope_of_the_curvature(kind):
    distribution, y, options, _ = case(kind)
    likelihood = fitted(NoiseModel(distribution), y, **options)[0].likelihood
    above, below = (likelihood.curvature(LATENT[None] + step)[0] for step in (1e-5, -1e-5))
    found = likelihood.skew(LATENT[None], np.ones((1, 1, ROWS)), ALL)
    assert found == pytest.approx((above - below) / 2e-5, abs=1e-5)


@pytest.mark.parametrize("target", [NUMBERS, NUMBERS - 7, np.maximum(NUMBERS - 7, 0), NUMBERS / 99])
def test_every_scale_has_the_inverse_and_the_jacobian_of_its_transform(target):
    for scale in TargetTransform.suited_to(target):
        slopes = (scale.forward(target + 1e-7) - scale.forward(target - 1e-7)) / 2e-7
        assert scale.inverse(scale.forward(target)) == pytest.approx(target, abs=1e-9)
        assert scale.log_jacobian(target) == pytest.approx(np.log(slopes), abs=1e-5)


def anchored(design, observations, subset):
    """The evidences after the noise has been tuned at `subset`."""
    anchor = first_anchor(observations)
    for _ in range(3):
        tuned = NoiseTuningFitter(design, observations, anchor=anchor).tuned(subset)
        observations, anchor = replace(observations, noise=tuned.noise), tuned.anchor
    subsets = NoiseTuningFitter(design, observations, anchor=anchor)
    subsets.retune(subset)
    return subsets


@pytest.mark.parametrize("subset", [(), (0,), (1,), (0, 1), (0, 1, 2)])
def test_each_subset_integrates_over_the_variance_between_groups(subset):
    random, site = np.random.default_rng(2), np.arange(300) // 10
    x = np.c_[random.normal(size=300), random.normal(size=(30, 2))[site]]
    y = x[:, 0] + 1.5 * x[:, 1] + random.normal(size=30)[site] + random.normal(size=300)
    design, noise = (
        BlockDesign.of_columns(x),
        NoiseModel("normal", groups=(RandomIntercepts("site", site),)),
    )

    def evidence(log_sd):
        held = Observations(replace(noise, values={"log sd of site": log_sd}), y)
        return NoiseTuningFitter(design, held).fit(frozenset(subset)).log_evidence

    grid = np.linspace(-2, 2, 41)
    logs = np.array([*map(evidence, grid)]) + stats.norm(-0.3, 1.2).logpdf(grid)
    expected = logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), grid))
    found = anchored(design, Observations(noise, y), BOTH).fit(frozenset(subset), BOTH)
    assert found.log_evidence == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("subset", [(0,), (0, 1), (0, 1, 2)])
def test_the_expansion_for_long_tables_keeps_the_evidence(subset, monkeypatch):
    random, site = np.random.default_rng(3), np.arange(2000) // 20
    x = random.normal(size=(2000, 3))
    rate = np.exp(1 + x[:, :2] @ [0.5, 0.3] + random.normal(size=100)[site] / 2)
    y = random.poisson(rate * random.gamma(3, 1 / 3, 2000)).astype(float)
    observations = Observations(
        NoiseModel("negative binomial", groups=(RandomIntercepts("site", site),)), y
    )
    exact = anchored(BlockDesign.of_columns(x), observations, BOTH)
    monkeypatch.setattr(noise_tuning, "EXPANDED_ROWS", 100)
    expanded = anchored(BlockDesign.of_columns(x), observations, BOTH)
    assert (exact.solver.exact, expanded.solver.exact) == (False, True)
    evidences = [each.fit(frozenset(subset), BOTH).log_evidence for each in (exact, expanded)]
    assert evidences[1] == pytest.approx(evidences[0], abs=0.5)


def rough_curves_in_groups():
    """Return a design whose fit has far more effective parameters than a reduced model has."""
    random, rows, orders = np.random.default_rng(3), 1000, np.arange(1, 31)
    matrices = [np.cos(np.pi * orders[:, None] * each) for each in random.random((6, rows))]
    blocks = [Block(lambda rows, it=it: it[:, rows], np.ones((1, 30)) / 30) for it in matrices]
    codes = np.arange(rows) // 2
    target = sum(random.normal(size=30) @ each for each in matrices) / 5
    target += random.normal(size=rows) + random.normal(size=rows // 2)[codes]
    return BlockDesign(blocks, rows), target, RandomIntercepts("g", codes)


def test_tuning_the_noise_leads_to_the_best_evidence_and_never_overstates_it():
    design, target, groups = rough_curves_in_groups()
    every = frozenset(range(6))

    def fitter(log_sd):
        noise = NoiseModel("normal", groups=(groups,), values={group_sd("g"): log_sd})
        return NoiseTuningFitter(design, Observations(noise, target))

    log_sds = np.linspace(-0.5, 0.5, 21)
    evidences = np.array([fitter(each).fit(every).log_evidence for each in log_sds])
    best = log_sds[evidences.argmax()]
    at_best = fitter(best).tuned(every)
    assert at_best.noise.values[group_sd("g")] == pytest.approx(best, abs=0.04)
    for start in best - 0.3, best + 0.15, best + 0.3:
        tuned = fitter(start).tuned(every)
        assert -2 * tuned.moved < tuned.log_evidence - at_best.log_evidence < 0.3


def test_a_wider_design_takes_over_the_products_of_a_narrower_one():
    design, target, groups = rough_curves_in_groups()
    observations = Observations(NoiseModel("normal", groups=(groups,)), target)
    narrow = BlockDesign([design.block(at) for at in (5, 0, 2, 3)], design.rows)
    extended = NoiseTuningFitter(design, observations, like=NoiseTuningFitter(narrow, observations))
    fresh, every = NoiseTuningFitter(design, observations), frozenset(range(6))
    assert extended.solver.work < fresh.solver.work
    assert extended.fit(every).log_evidence == pytest.approx(fresh.fit(every).log_evidence)
