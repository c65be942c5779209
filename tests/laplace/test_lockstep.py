"""Fits in one batch give the answers of single fits, and wait for a card as seldom as one does."""

import gc
import warnings
import weakref
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

import probing
from occam.laplace import (
    Approximation,
    Effort,
    LabelledData,
    LayerPriors,
    MatchedSets,
    Mode,
    WithSpread,
    effects_for,
    tune,
)
from occam.laplace.lockstep import abreast, batched, in_lockstep, number, on_host, regroup
from occam.laplace.solver import lbfgs
from occam.laplace.tuning.line_search import Evaluation, maximise
from probing.probe_plan import ProbePlan
from tests.laplace.cases import planted
from tests.pretend_card import pretend_card


@pytest.mark.parametrize(
    ("kind", "method", "shape", "grouping"),
    [
        ("bernoulli", "exact", {}, None),
        ("bernoulli", "exact", {"n": 20, "d": 30}, None),
        ("bernoulli", "exact", {}, "effects"),
        ("bernoulli", "exact", {}, "sets"),
        ("gaussian", "exact", {}, None),
        ("categorical", "exact", {}, None),
        ("categorical", "lanczos", {"dtype": torch.float32}, None),
        ("categorical", "lanczos", {}, "effects"),
        ("categorical", "lanczos", {"hidden": (3,)}, None),
    ],
)
def test_a_batch_agrees_with_single_fits(kind, method, shape, grouping):
    def fitted(seed):
        network, likelihood, data = planted(kind, seed=seed, strength=1.5 + seed / 2, **shape)
        codes, family = torch.arange(len(data)) // 4, LayerPriors()
        if grouping == "effects":
            data, family = replace(data, groups=effects_for(likelihood, codes)), WithSpread(family)
        elif grouping == "sets":
            data = replace(data, groups=MatchedSets(codes, len(data) // 4))
        found = tune(network, likelihood, family, data, approximation=Approximation(method))
        folds = codes.numpy() % 5
        if network.is_linear and grouping is None:
            scores = found.refitted_predictions(folds, Effort(1e-8, 200), warm=True).log_prob
        else:
            scores = found.held_out_scores(folds, share=1e-3)
        return found.log_evidence, found.converged, scores

    with warnings.catch_warnings(action="error"):  # as where vmap falls back on a loop
        together = in_lockstep(fitted, range(3))
    assert len({round(evidence) for evidence, *_ in together}) > 1
    for seed, (evidence, converged, scores) in enumerate(together):
        alone = fitted(seed)
        assert (evidence, converged) == (pytest.approx(alone[0], abs=0.01), alone[1])
        assert scores == pytest.approx(alone[2], abs=0.01, rel=0.02)


def start_on_card(seed, kind, hidden):
    network, likelihood, data = planted(kind, n=200, d=30, hidden=hidden, seed=seed)
    data = LabelledData((data.x * torch.logspace(0.5, -1, 30)).cuda(), data.y.cuda())
    prior = network.prior([0.01 * (1 + seed)] * network.depth)
    return Mode(network, likelihood, prior, data, network.initial_weights(data, seed))


@pytest.mark.parametrize(
    ("kind", "hidden"), [("bernoulli", ()), ("categorical", ()), ("categorical", (8,))]
)
def test_a_step_of_twelve_fits_waits_a_few_times(kind, hidden):
    steps, costs = 8, {}
    for count in (1, 12):
        with pretend_card() as card:
            starts = [start_on_card(seed, kind, hidden) for seed in range(count)]
            card.waits = card.kernels = 0
            modes = in_lockstep(lambda start: lbfgs(start, 0.0, steps), starts)
            costs[count] = card.waits, card.kernels
            assert all(
                a.log_posterior > b.log_posterior for a, b in zip(modes, starts, strict=True)
            )
    assert 2 * steps <= costs[1][0] <= costs[12][0] < 4.5 * steps
    assert costs[12][1] < 12 * costs[1][1] / 2


def test_a_step_of_lanczos_waits_once_for_them_all():
    waits = {}
    for count in (1, 12):
        with pretend_card() as card:
            modes = [start_on_card(seed, "categorical", ()) for seed in range(count)]
            card.waits = 0
            in_lockstep(lambda mode: Approximation("lanczos", 8).at(mode).log_det, modes)
            waits[count] = card.waits
    assert 5 < waits[12] <= waits[1]  # the first has the weakest prior, and so the most steps


def test_shapes_that_agree_share_a_call_and_the_others_do_not():
    calls = []

    @batched
    def scaled(x, factor):
        calls.append(len(x))
        return x, factor * x.sum()

    def work(size):
        x = torch.ones(size)
        same, total = scaled(x, float(len(calls) + size))
        return same is x, number(total)

    assert in_lockstep(work, [2, 3, 2, 2]) == [(True, 4), (True, 9), (True, 4), (True, 4)]
    assert calls == [2, 3]


def test_a_large_argument_is_stacked_again_once_it_has_changed():
    total = batched(torch.sum)

    def work(value):
        x, found = torch.full((300, 300), value), []
        for step in range(6):
            found.append(number(total(x)) / x.numel())
            if step == 3:
                x += 1
        return found

    assert in_lockstep(work, [1.0, 5.0]) == [[1] * 4 + [2] * 2, [5] * 4 + [6] * 2]


def test_values_of_every_type_come_back_as_they_were():
    with pretend_card() as card:
        sent = [torch.tensor([2**40 + 1]), torch.rand(2, 3), torch.tensor(True)]
        tensors = [each.cuda() for each in sent]
        card.waits = 0
        found = in_lockstep(lambda each: on_host(each)[0], tensors)
        assert card.waits == 1
    for before, after in zip(sent, found, strict=True):
        torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize(("room", "order"), [(1, [0, 1, 2, 3]), (2, [0, 1, -1, 2, 3])])
def test_a_search_walks_both_ways_at_once_where_there_is_room(room, order):
    asked = []

    def function(at):
        asked.append(at)
        return Evaluation(-abs(number(torch.tensor(at - 1.0))) * 12)

    (best,) = in_lockstep(lambda _: maximise(function, -9, 9, 1, 0.1, in_any_order=True), [0], room)
    assert asked[: len(order)] == order
    assert best.position == 1


def test_an_error_reaches_the_fit_that_divided_and_then_ends_the_batch():
    held = []

    def part(divisor):
        regroup()
        return 1 / divisor

    def work(fails):
        held.append(weakref.ref(x := torch.ones(1)))
        with pytest.raises(ZeroDivisionError):
            list(abreast(part, [1, 0]))
        while not fails:
            number(x)
        raise KeyError

    with pytest.raises(KeyError):
        in_lockstep(work, [True, False], room=4)
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_a_fit_without_gradients_leaves_the_others_theirs():
    def work(quiet):
        with torch.no_grad() if quiet else nullcontext():
            number(torch.ones(()))
            return torch.is_grad_enabled()

    assert in_lockstep(work, [False, True, False]) == [True, False, True]


@pytest.fixture
def layers(tmp_path):
    random = np.random.default_rng(0)
    z = random.normal(size=(120, 6))
    arrays = {f"layer {at}": z + random.normal(size=z.shape) * (0.3 + at / 8) for at in range(8)}
    labels = z[:, 0] + z[:, 1] + 0.3 * random.normal(size=len(z)) > 0
    np.savez(tmp_path / "layers.npz", labels=labels, **arrays)
    return str(tmp_path / "layers.npz")


def ranked(file, device="cuda", probe="linear", **options):
    result = probing.rank(representations=file, device=device, probe=probe, **options)
    return {each.name: each.log_evidence for each in result.candidates}


@pytest.mark.parametrize("options", [{}, {"probe": "mlp:2", "prior_precision": 2.0, "restarts": 3}])
def test_a_ranking_on_a_card_is_fitted_in_batches(layers, options):
    with pretend_card() as card:
        found, waits = ranked(layers, **options), card.waits
        with patch.object(ProbePlan, "batch_room", return_value=1):
            single = ranked(layers, **options)
    assert found == pytest.approx(single, abs=0.1)
    assert waits < (card.waits - waits) / 3


def test_batches_keep_to_the_limit_and_shrink_when_memory_runs_out(layers, monkeypatch):
    sizes, expected = [], ranked(layers, "cpu")

    def at_most_two(work, tasks, room):
        sizes.append(len(tasks))
        if len(tasks) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return in_lockstep(work, tasks, room)

    monkeypatch.setattr("probing.ranking.in_lockstep", at_most_two)
    monkeypatch.setenv("OCCAM_MAX_MATRIX_BYTES", "150000")  # each fit is reckoned at 29,192 bytes
    with pretend_card():
        assert ranked(layers) == pytest.approx(expected, abs=0.1)
    assert sizes[:6] == [5, 2, 2, 2, 2, 2]
