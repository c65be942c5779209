import numpy as np
import pytest
import torch

from tests.laplace.cases import log_likelihood, planted, tuned


@pytest.mark.parametrize(("kind", "tolerance"), [("gaussian", 1e-4), ("categorical", 0.02)])
def test_scores_match_refitting_without_the_fold(kind, tolerance):
    case = planted(kind, n=200, d=10, strength=2)
    mode = (posterior := tuned(case, precision=1.0, noise=0.7)).mode
    folds = torch.arange(200) % 5
    expected = torch.empty(200, dtype=torch.float64)
    for fold in range(5):
        rest = case.on(x=case.data.x[folds != fold], y=case.data.y[folds != fold])
        weights = tuned(rest, precision=1.0, noise=0.7).mode.weights
        outputs = case.network.module(weights)(case.data.x).detach()
        expected[folds == fold] = log_likelihood(mode, outputs)[folds == fold]
    assert (
        np.abs(posterior.held_out_scores(folds.numpy(), 1e-8) - expected.numpy()).mean() < tolerance
    )
    assert expected.sum() < mode.fit - 5


def test_rough_scores_vary_as_much_as_exact_ones_on_nearly_separable_classes():
    generator, folds = torch.Generator().manual_seed(0), np.arange(1500) % 5
    z = torch.randn(1500, 300, generator=generator)
    y = (z[:, :40].sum(1) + 0.5 * torch.randn(1500, generator=generator) > 0).long()
    x = (z * torch.arange(1, 301) ** -0.7).double()
    posterior = tuned(planted("bernoulli", d=300).on(x=x, y=y), precision=0.02)
    exact = posterior.held_out_scores(folds, 1e-4).std()
    assert posterior.held_out_scores(folds).std() == pytest.approx(exact, rel=0.03)


def test_the_paired_error_covers_the_spread_of_a_gap_over_fresh_samples():
    gaps, variances = [], []
    for seed in range(30):
        generator = torch.Generator().manual_seed(seed)
        case = planted("bernoulli", n=200, d=6, seed=seed)
        y = (case.data.x[:, 0] > 0).long()
        views = [case.data.x + 0.3 * torch.randn(200, 6, generator=generator) for _ in range(2)]
        fits = [tuned(case.on(x=x, y=y), precision=0.1) for x in views]
        first, second = (fit.held_out_scores(np.arange(200) % 5) for fit in fits)
        gaps.append(fits[0].evidence.log_evidence - fits[1].evidence.log_evidence)
        variances.append(200 * (first - second).var(ddof=1))
    assert 0.8 < np.sqrt(np.mean(variances)) / np.std(gaps, ddof=1) < 1.6
