"""On a long table a sample of the rows steers the search. The figures are those of all rows."""

import numpy as np
import pytest
from scipy.special import softmax

from occam.subsets import row_sample
from occam.subsets.block_design import Block, BlockDesign
from occam.subsets.glm_likelihoods import CategoricalResponse, PoissonResponse
from occam.subsets.newton import Newton
from occam.subsets.row_sample import RowSample
from occam.subsets.row_threads import row_threads
from occam.subsets.subset_evidence import SubsetFitter

ROWS, RARE = 30_000, 20
STRONG, COPY, SPARSE, IDLE = range(4)


def design_and_signal():
    """A strong curve, a near copy of it, an indicator of 20 rows that matters, and noise."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3, ROWS))
    x[1] = x[0] + 0.01 * x[1]
    strong, copy, idle = (np.array([each, np.sin(2 * each), np.cos(each)]) for each in x)
    sparse = (np.arange(ROWS) < RARE)[None].astype(float)
    matrices = [it - it.mean(axis=1, keepdims=True) for it in (strong, copy, sparse, idle)]
    blocks = [Block(lambda rows, it=it: it[:, rows], np.ones((1, len(it)))) for it in matrices]
    return BlockDesign(blocks, ROWS), strong[0] / 2 + strong[1] / 2 + 3 * sparse[0], random


def response(kind, signal, random):
    if kind == "counts":
        return PoissonResponse(random.poisson(np.exp(signal)).astype(float))
    chances = softmax(np.outer([0, 1, -1][:kind], signal), axis=0)
    return CategoricalResponse((random.random(ROWS) > chances.cumsum(axis=0)).sum(axis=0), kind)


@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_evidences_and_scans_are_those_of_all_rows(kind, monkeypatch):
    design, signal, random = design_and_signal()
    likelihood, base = response(kind, signal, random), frozenset({STRONG})

    def figures():
        subsets = SubsetFitter(design, likelihood)
        fits = [subsets.fit(base | {at}, base).log_evidence for at in range(4)]
        return np.array(fits), subsets.scan(base, [COPY, SPARSE, IDLE])

    fits, scans = figures()
    monkeypatch.setattr(row_sample, "LONG", 10**6)
    exact_fits, exact_scans = figures()
    assert fits == pytest.approx(exact_fits, abs=0.05)
    assert scans == pytest.approx(exact_scans, abs=0.3, rel=0.02)
    assert not np.array_equal(scans, exact_scans)


def test_the_rows_of_a_rare_level_are_all_drawn():
    sample = RowSample(design_and_signal()[0], np.ones((1, 1, ROWS)), weights=10)
    assert np.array_equal(sample.rows[:RARE], np.arange(RARE))
    assert (sample.chances[:RARE] == 1).all()
    assert (1 / sample.chances).sum() == pytest.approx(ROWS, rel=0.03)


def test_the_few_rows_that_have_curvature_are_all_drawn():
    design, curvature = design_and_signal()[0], np.ones((1, 1, ROWS))
    even = RowSample(design, curvature, weights=10)
    assert np.array_equal(even.under(2 * curvature, weights=10).rows, even.rows)
    curvature[..., 200:] = 1e-4
    assert np.array_equal(even.under(curvature, weights=10).rows[:200], np.arange(200))


@pytest.mark.parametrize("seed", range(3))
def test_the_sample_is_unrelated_to_a_column_simulated_from_a_small_seed(seed):
    x = np.random.default_rng(seed).random((ROWS, 1))
    sample = RowSample(BlockDesign.of_columns(x), np.ones((1, 1, ROWS)), weights=2)
    assert x[sample.rows].mean() == pytest.approx(0.5, abs=0.02)


def curves_and_signal():
    """Two curves that all but separate classes, a copy of one, a rare level and idle curves."""
    random = np.random.default_rng(1)
    x = random.random((9, ROWS))
    x[2] = x[0] + 0.002 * random.normal(size=ROWS)
    orders = np.arange(1, 13)
    matrices = [np.cos(np.pi * orders[:, None] * each) for each in x]
    matrices[3] = (np.arange(ROWS) < RARE)[None] - RARE / ROWS
    blocks = [
        Block(lambda rows, it=it: it[:, rows], orders[: len(it)] ** -np.array([[1.0], [4.0]]))
        for it in matrices
    ]
    signal = 2 * matrices[0][0] + matrices[0][2] + matrices[1][1] + 0.02 * matrices[4][0]
    return BlockDesign(blocks, ROWS), signal + 0.7 * matrices[3][0], random


@pytest.mark.parametrize(("kind", "strength"), [(2, 1), (2, 4), (3, 2), ("counts", 1)])
def test_subsets_near_a_known_one_have_the_evidence_of_all_rows(kind, strength, monkeypatch):
    design, signal, random = curves_and_signal()
    likelihood, best = response(kind, strength * signal, random), frozenset({0, 1})
    others = [best, *(best ^ {at} for at in range(9)), frozenset({1, 2}), frozenset(range(9))]
    hessians, exact_hessian = [], Newton._hessian

    def counted(*args):
        hessians.append(len(args[1]))
        return exact_hessian(*args)

    def figures():
        subsets = SubsetFitter(design, likelihood)
        subsets.fit(best)
        hessians.clear()
        fits = [subsets.fit(each, best).log_evidence for each in others]
        held_out = [subsets.leave_one_out(each) for each in (best, best | {4}, best | {3})]
        return fits, np.array(held_out), sum(blocks > 1 for blocks in hessians)

    monkeypatch.setattr(Newton, "_hessian", counted)
    fits, held_out, count = figures()
    monkeypatch.setattr(row_sample, "LONG", 10**6)
    exact_fits, exact_held_out, exact_count = figures()
    assert fits == pytest.approx(exact_fits, abs=0.3)
    assert held_out == pytest.approx(exact_held_out, abs=0.02, rel=0.05)
    errors = [np.linalg.norm(it[1:] - it[0], axis=1) for it in (held_out, exact_held_out)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)  # they are the errors of gaps
    assert count <= exact_count / 3


def test_threads_change_no_figure():
    def figures(threads):
        with row_threads(threads):
            design, signal, random = curves_and_signal()
            subsets, best = SubsetFitter(design, response(2, signal, random)), frozenset({0, 1})
            return [subsets.fit(best).log_evidence, *subsets.scan(best, range(2, 9))]

    assert figures(3) == figures(1)


def test_a_mode_under_another_likelihood_is_only_a_start():
    design, signal, random = curves_and_signal()
    first, second = (response(2, strength * signal, random) for strength in (1, 2))
    known, best = SubsetFitter(design, first), frozenset({0, 1})
    settings, mode = known.fit(best).settings, known.mode(best)
    for likelihood in first, second:
        cold, warm = (
            SubsetFitter(design, likelihood).fit_from(settings, it) for it in (None, mode)
        )
        assert warm.log_evidence == pytest.approx(cold.log_evidence, abs=0.05)
