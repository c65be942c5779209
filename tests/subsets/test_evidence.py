"""The engine's evidences against dense computations that share none of its algebra."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from occam.errors import LimitError
from occam.subsets import mode_solvers
from occam.subsets.block_design import Block, BlockDesign
from occam.subsets.glm_likelihoods import (
    NOISE_FLOOR,
    CategoricalResponse,
    GaussianResponse,
    PoissonResponse,
)
from occam.subsets.subset_evidence import SubsetFitter

ROWS = 60
BOTH = frozenset({0, 1})


def problem(seed=0, rows=ROWS, **options):
    """Three blocks of unequal width. The first two carry the signal."""
    random = np.random.default_rng(seed)
    matrices = [random.normal(size=(width, rows)) for width in (3, 2, 3)]
    matrices = [each - each.mean(axis=1, keepdims=True) for each in matrices]
    blocks = [
        Block(lambda rows, each=each: each[:, rows], random.uniform(0.05, 1, (2, len(each))))
        for each in matrices
    ]
    signal = matrices[0][0] - 0.5 * matrices[0][1] + 0.7 * matrices[1][0]
    return BlockDesign(blocks, rows, **options), signal, random


def columns_and_prior(subsets, settings):
    """Rows x columns, and each column's prior variance."""
    blocks, rows = subsets.design.blocks, slice(0, subsets.design.rows)
    columns = [np.ones((1, rows.stop)), *(blocks[at].columns(rows) for at in settings)]
    variances = [[subsets.likelihood.intercept_variance]] + [
        blocks[at].shapes[shape] * subsets.scales.variances[scale]
        for at, (shape, scale) in settings.items()
    ]
    return np.concatenate(columns).T, np.concatenate(variances)


def dense_gaussian(subsets, settings, y):
    x, prior = columns_and_prior(subsets, settings)
    kernel = np.eye(len(y)) + (x * prior) @ x.T
    centred = y - y.mean()
    noise = max(centred @ np.linalg.solve(kernel, centred) / len(y), NOISE_FLOOR * y.var())
    return stats.multivariate_normal(cov=noise * kernel).logpdf(centred)


def averaged(subsets, settings, at, evidence):
    """The log of the mean evidence over the hyperprior of block `at`."""
    shapes, weights = len(subsets.design.blocks[at].shapes), subsets.scales.log_weights
    terms = [
        evidence(dict(sorted((settings | {at: (shape, scale)}).items()))) + weight - np.log(shapes)
        for shape in range(shapes)
        for scale, weight in enumerate(weights)
    ]
    return special.logsumexp(terms)


@pytest.fixture(params=["held", "streamed", "on demand"])
def gaussian(request, monkeypatch):
    if request.param == "on demand":
        monkeypatch.setattr(mode_solvers, "HELD_GRAM_WIDTH", 0)
    monkeypatch.setattr("occam.subsets.block_design.CHUNK_ROWS", 17)
    design, signal, random = problem(**({"held_bytes": 0} if request.param == "streamed" else {}))
    y = 40 + 7 * (signal + random.normal(size=ROWS))
    return SubsetFitter(design, GaussianResponse(y)), y


@pytest.mark.parametrize("subset", [(), (0,), (0, 1), (0, 1, 2)])
def test_gaussian_evidence_is_the_dense_closed_form(gaussian, subset):
    subsets, y = gaussian
    fit = subsets.fit(frozenset(subset))

    def evidence(settings):
        return dense_gaussian(subsets, settings, y)

    at_best = evidence(fit.settings)
    prices = sum(averaged(subsets, fit.settings, at, evidence) - at_best for at in subset)
    assert fit.fit + fit.occam_prior + fit.occam_curvature == pytest.approx(at_best, abs=1e-6)
    assert fit.log_evidence == pytest.approx(at_best + prices, abs=1e-6)
    assert fit.occam < 0


def test_gaussian_fit_is_the_likelihood_in_the_targets_units(gaussian):
    subsets, y = gaussian
    mode, (x, _) = subsets.mode(BOTH), columns_and_prior(subsets, subsets.fit(BOTH).settings)
    density = stats.norm(y.mean() + y.std() * x @ mode.weights, y.std() * mode.noise**0.5)
    assert mode.fit == pytest.approx(density.logpdf(y).sum())


def test_a_scan_is_a_difference_of_dense_evidences(gaussian):
    subsets, y = gaussian
    settings = subsets.fit(frozenset({0})).settings
    expected = [
        averaged(subsets, settings, at, lambda each: dense_gaussian(subsets, each, y))
        - dense_gaussian(subsets, settings, y)
        for at in (1, 2)
    ]
    assert subsets.scan(frozenset({0}), [1, 2]) == pytest.approx(expected, abs=1e-6)


def test_integrating_priors_one_at_a_time_is_close_to_integrating_them_jointly():
    design, signal, random = problem(rows=40)
    y = signal + random.normal(size=40)
    subsets = SubsetFitter(design, GaussianResponse(y))

    def over_second(settings):
        return averaged(subsets, settings, 1, lambda each: dense_gaussian(subsets, each, y))

    joint = averaged(subsets, {}, 0, over_second)
    assert subsets.fit(BOTH).log_evidence == pytest.approx(joint, abs=0.1)


def test_gaussian_leave_one_out_is_the_conditional_density(gaussian):
    subsets, y = gaussian
    x, prior = columns_and_prior(subsets, subsets.fit(BOTH).settings)
    covariance = subsets.mode(BOTH).noise * y.var() * (np.eye(ROWS) + (x * prior) @ x.T)

    def density(rows):
        return stats.multivariate_normal(cov=covariance[rows][:, rows]).logpdf((y - y.mean())[rows])

    every = np.arange(ROWS)
    expected = [density(every) - density(np.delete(every, row)) for row in range(5)]
    assert subsets.leave_one_out(BOTH)[:5] == pytest.approx(expected)


def test_an_exact_fit_has_finite_evidence():
    design, signal, _ = problem()
    subsets = SubsetFitter(design, GaussianResponse(signal))
    assert subsets.mode(BOTH).noise == NOISE_FLOOR
    assert np.isfinite(subsets.fit(BOTH).log_evidence)


def labelled(kind, **options):
    """Subsets, the number of logits, and the log-likelihood of each row given those logits."""
    design, signal, random = problem(**options)
    if kind == "counts":
        y = random.poisson(2 * np.exp(signal / 2))
        subsets = SubsetFitter(design, PoissonResponse(y.astype(float)))
        return subsets, 1, lambda f: stats.poisson.logpmf(y, y.mean() * np.exp(f[:, 0]))
    noisy = signal + random.normal(size=len(signal))
    y = np.digitize(noisy, np.quantile(noisy, np.arange(1, kind) / kind))
    subsets = SubsetFitter(design, CategoricalResponse(y, kind))
    if kind == 2:
        return subsets, 1, lambda f: special.log_expit((2 * y - 1) * f[:, 0])
    return subsets, kind, lambda f: special.log_softmax(f, axis=1)[np.arange(len(y)), y]


def dense_laplace(subsets, settings, logits, log_likelihood, rows=slice(None)):
    """By a general optimiser and a Hessian from finite differences, with a logit for each class."""
    x, prior = columns_and_prior(subsets, settings)

    def latent(whitened):
        return (x * np.sqrt(prior)) @ whitened.reshape(-1, logits)

    def loss(whitened):
        return whitened @ whitened / 2 - log_likelihood(latent(whitened))[rows].sum()

    found = optimize.minimize(loss, np.zeros(len(prior) * logits), tol=1e-9)
    steps, w = 1e-3 * np.eye(len(found.x)), found.x
    hessian = [
        [loss(w + a + b) - loss(w + a - b) - loss(w - a + b) + loss(w - a - b) for a in steps]
        for b in steps
    ]
    evidence = -found.fun - np.linalg.slogdet(np.array(hessian) / 4e-6)[1] / 2
    return evidence, log_likelihood(latent(w))


@pytest.mark.parametrize("held_bytes", [0, 2**20])
@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_laplace_evidence_matches_a_dense_computation(kind, held_bytes, monkeypatch):
    monkeypatch.setattr("occam.subsets.block_design.CHUNK_ROWS", 17)
    subsets, *model = labelled(kind, held_bytes=held_bytes)
    fit = subsets.fit(BOTH)
    evidence, densities = dense_laplace(subsets, fit.settings, *model)
    assert fit.converged
    assert fit.fit == pytest.approx(densities.sum(), abs=5e-3)
    assert fit.fit + fit.occam_prior + fit.occam_curvature == pytest.approx(evidence, abs=5e-3)


@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_integrating_a_prior_agrees_with_refitting_the_mode_at_each_value(kind):
    subsets, *_ = labelled(kind, rows=150)
    fit = subsets.fit(frozenset({0}))

    def refitted(settings):
        return subsets.solver.mode([0], subsets.grid.prior(settings), fit.weights).log_evidence

    assert fit.log_evidence == pytest.approx(averaged(subsets, {}, 0, refitted), abs=0.15)


@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_drift_is_the_gradient_of_the_determinant(kind):
    subsets, *_ = labelled(kind)
    mode, likelihood = subsets.mode(BOTH), subsets.likelihood
    x, _ = columns_and_prior(subsets, subsets.fit(BOTH).settings)

    def term(weights):
        curvature = likelihood.curvature((x @ weights.reshape(x.shape[1], -1)).T)
        gram = np.einsum("ni,abn,nj->iajb", x, curvature, x).reshape(len(weights), -1)
        return -np.linalg.slogdet(gram + np.diag(1 / mode.precision.prior))[1] / 2

    expected = optimize.approx_fprime(mode.weights, term, 1e-6)
    assert subsets.solver.determinant_gradient(mode) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_laplace_leave_one_out_is_close_to_refitting(kind):
    subsets, *model = labelled(kind)
    first, scores = frozenset({0}), subsets.leave_one_out(frozenset({0}))
    for row in np.argsort(scores)[[2, 30]]:
        others = np.arange(ROWS) != row
        _, densities = dense_laplace(subsets, subsets.fit(first).settings, *model, others)
        assert scores[row] == pytest.approx(densities[row], rel=0.02)


def test_a_matrix_over_the_limit_is_refused():
    design, signal, _ = problem()
    subsets = SubsetFitter(design, GaussianResponse(signal), max_bytes=8 * 5**2)
    with pytest.raises(LimitError, match="OCCAM_MAX_MATRIX_BYTES"):
        subsets.fit(BOTH)
