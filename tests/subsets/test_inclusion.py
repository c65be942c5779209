from itertools import combinations

import numpy as np
import pytest
from scipy import special, stats

from occam.subsets import subset_sampler
from occam.subsets.block_design import BlockDesign
from occam.subsets.glm_likelihoods import CategoricalResponse, GaussianResponse
from occam.subsets.inclusion import select_subset
from occam.subsets.signals import find_signals
from occam.subsets.subset_evidence import SubsetFitter
from occam.subsets.subset_search import BetaBinomial, LearnedShare

COUNT = 7
EVERY = [frozenset(it) for size in range(COUNT + 1) for it in combinations(range(COUNT), size)]


def subsets_of(kind):
    """Block 0 is strong, 1 and 2 are near-copies, 3 is weak and the rest are noise."""
    random = np.random.default_rng(3)
    x = random.normal(size=(150, COUNT))
    x[:, 2] = x[:, 1] + 0.05 * x[:, 2]
    y = x[:, 0] + 0.4 * (x[:, 1] + x[:, 2]) + 0.2 * x[:, 3] + random.normal(size=150)
    likelihood = (
        GaussianResponse(y) if kind == "gaussian" else CategoricalResponse((y > 0).astype(int), 2)
    )
    return SubsetFitter(BlockDesign.of_columns(x), likelihood)


@pytest.mark.parametrize("kind", ["gaussian", "binary"])
@pytest.mark.parametrize(("most", "forced"), [(None, ()), (2, ()), (None, (5,))])
def test_sampling_agrees_with_enumeration(kind, most, forced):
    prior, forced, brute = BetaBinomial(COUNT, most), frozenset(forced), subsets_of(kind)
    allowed = [subset for subset in EVERY if forced <= subset]
    logs = [brute.fit(it).log_evidence + prior(it) for it in allowed]
    chances = special.softmax(logs)
    members = np.array([[at in subset for at in range(COUNT)] for subset in allowed])

    found = select_subset(subsets_of(kind), prior, forced)
    assert found.log_evidence == pytest.approx(special.logsumexp(logs), abs=0.2)
    assert found.draws.converged
    assert found.draws.probabilities == pytest.approx(chances @ members, abs=0.06)
    assert found.draws.any_of([1, 2]) == pytest.approx(chances @ members[:, 1:3].any(1), abs=0.03)
    assert chances[allowed.index(found.best)] > 0.9 * chances.max()
    listed = dict(found.probable_subsets)
    assert list(listed.values()) == sorted(listed.values(), reverse=True)
    assert sum(listed.values()) == pytest.approx(1)
    assert [listed.get(it, 0.0) for it in allowed] == pytest.approx(chances, abs=0.03)


def test_near_copies_form_a_signal():
    found = select_subset(subsets_of("gaussian"), BetaBinomial(COUNT))
    blocks, selected = {str(at): [at] for at in range(COUNT)}, set(map(str, found.best))
    signals = find_signals(found.draws, blocks, selected, lambda *_: 0.7)
    (group,) = (each for each in signals if len(each.members) > 1)
    assert sorted(group.members) == ["1", "2"]
    assert group.lead in selected


def test_a_bayes_factor_is_the_difference_of_two_evidences():
    found, fresh = (
        select_subset(subsets_of("gaussian"), BetaBinomial(COUNT)),
        subsets_of("gaussian"),
    )
    for at in range(COUNT):
        larger, smaller = fresh.fit(found.best | {at}), fresh.fit(found.best - {at})
        expected = larger.log_evidence - smaller.log_evidence
        assert found.bayes_factor(frozenset({at})).log == pytest.approx(expected, abs=0.05)


def test_a_sampler_cut_short_says_so():
    found = select_subset(
        subsets_of("gaussian"), BetaBinomial(COUNT), effort=1 / subset_sampler.MAX_ROUNDS
    )
    assert not found.draws.converged


@pytest.mark.parametrize("most", [None, 3])
def test_the_sparsity_prior_is_a_beta_binomial(most):
    sizes = np.bincount([len(it) for it in EVERY], np.exp([*map(BetaBinomial(COUNT, most), EVERY)]))
    expected = stats.betabinom(COUNT, 1, COUNT).pmf(np.arange(COUNT + 1))
    expected[(most or COUNT) + 1 :] = 0
    assert sizes == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize(("count", "most"), [(0, None), (7, None), (7, 3), (90, None), (90, 0)])
def test_the_learned_share_is_a_distribution_that_never_favours_a_larger_subset(count, most):
    logs = np.array([LearnedShare(count, most).of_size(size) for size in range(count + 1)])
    assert special.comb(count, np.arange(count + 1)) @ np.exp(logs) == pytest.approx(1)
    assert np.isfinite(logs).sum() == 1 + (count if most is None else most)
    assert (np.diff(logs[np.isfinite(logs)]) < 0).all()


def test_the_learned_share_follows_the_table():
    """With one block in five found, the next has odds near 1 to 4. A beta-binomial agrees."""
    logs, sizes = np.array([LearnedShare(60).of_size(size) for size in range(16)]), np.arange(16)
    expected = stats.betabinom(60, 0.5, 4).logpmf(sizes) - np.log(special.comb(60, sizes))
    assert np.diff(logs) == pytest.approx(np.diff(expected))
    assert np.exp(logs[13] - logs[12]) == pytest.approx(1 / 4, abs=0.01)


def test_five_planted_columns_are_found_among_768():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 768))
    labels = (x[:, :5].sum(axis=1) + random.logistic(size=600) > 0).astype(int)
    found = select_subset(
        SubsetFitter(BlockDesign.of_columns(x), CategoricalResponse(labels, 2)), BetaBinomial(768)
    )
    assert found.best == frozenset(range(5))


def rival_subsets():
    """Ten noisy readings of two signals, so that many subsets fit about equally well."""
    random = np.random.default_rng(0)
    signals = random.normal(size=(120, 2))
    x = np.tile(signals, 5) + 0.4 * random.normal(size=(120, 10))
    return SubsetFitter(
        BlockDesign.of_columns(x), GaussianResponse(signals.sum(axis=1) + random.normal(size=120))
    )


@pytest.fixture(scope="module")
def enumerated():
    subsets = rival_subsets()
    every = [frozenset(it) for size in range(11) for it in combinations(range(10), size)]
    return {it: subsets.fit(it, it - {max(it, default=0)}).log_evidence for it in every}


@pytest.mark.parametrize(("most", "modelled"), [(None, 10), (3, 10), (None, 6)])
def test_surrogate_transitions_agree_with_enumeration(enumerated, monkeypatch, most, modelled):
    """The errors are also of the size that the sampler states."""
    monkeypatch.setattr(subset_sampler, "_needs_surrogate", lambda *_: True)
    monkeypatch.setattr(subset_sampler, "MODELLED", modelled)
    monkeypatch.setattr(subset_sampler, "COVERED", 0.0)
    prior, subsets = BetaBinomial(10, most), rival_subsets()
    chances = special.softmax([evidence + prior(it) for it, evidence in enumerated.items()])
    expected = chances @ np.array([[at in it for at in range(10)] for it in enumerated])
    draws = [select_subset(subsets, prior, seed=seed).draws for seed in range(4)]
    errors = np.array([each.probabilities - expected for each in draws])
    assert all(
        each.converged and len(each.members) % (2 * subset_sampler.JUMPS) == 0 for each in draws
    )
    assert np.abs(errors.mean(axis=0)).max() < 0.035
    assert np.sqrt((errors**2).mean()) < np.mean([each.stderr for each in draws])
