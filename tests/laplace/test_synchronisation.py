"""Each number that is read back from a GPU makes the host wait, so the solvers read few."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from occam.laplace import Approximation, Effort, MatchedSets, Mode, effects_for, find_mode
from occam.laplace.models.dense_layers import DenseLayers
from tests.laplace.cases import planted, tuned

READS = {"item", "tolist", "cpu", "__float__", "__int__", "__bool__", "__index__"}
READS |= {"nonzero", "unique", "bincount", "equal", "linalg_eigh", "linalg_solve"}


class Reads(TorchFunctionMode):
    """Counts the calls that need a tensor's values on the host, and the solver's gradients."""

    count = steps = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        on_host = any(getattr(each, "on_host", False) for each in tree_leaves(args))
        self.count += (name in READS or is_masked) and not on_host
        found = func(*args, **(kwargs or {}))
        found = found.clone() if name == "cpu" else found
        if on_host or name == "cpu":  # whatever is made from a copy on the host is there too
            for each in tree_leaves(found):
                if isinstance(each, torch.Tensor):
                    each.on_host = True
        return found


@contextmanager
def counting():
    vjp = DenseLayers.vjp

    def counted(layers, vectors):
        reads.steps += 1
        return vjp(layers, vectors)

    with Reads() as reads, patch.object(DenseLayers, "vjp", counted):
        yield reads


def start_of(kind, groups=None, **shape):
    network, likelihood, data = planted(kind, n=200, d=30, **shape)
    data = replace(data, x=data.x * torch.logspace(0.5, -1, 30), groups=groups)
    prior = network.prior([0.01] * network.depth)
    return Mode(network, likelihood, prior, data, network.initial_weights(data, 0))


def test_the_count_sees_a_read():
    with counting() as reads:
        x = torch.ones(3)
        float(x.sum()), x.tolist(), bool(x[0] > 0), x[x > 0], x + 1
    assert reads.count == 4


@pytest.mark.parametrize(
    ("kind", "hidden"), [("bernoulli", ()), ("categorical", ()), ("categorical", (8,))]
)
def test_a_step_to_the_mode_reads_a_few_times(kind, hidden):
    start = start_of(kind, hidden=hidden)
    with counting() as reads:
        find_mode(start, Effort(1e-12, 150))
    assert reads.steps > 12
    assert reads.count < 4.5 * reads.steps


@pytest.mark.parametrize(("grouping", "most"), [("sets", 4.5), ("effects", 8)])
def test_so_does_a_step_with_groups(grouping, most):
    codes, start = torch.arange(200) // 4, start_of("bernoulli", hidden=(8,))
    groups = MatchedSets(codes, 50) if grouping == "sets" else effects_for(start.likelihood, codes)
    with counting() as reads:
        find_mode(start_of("bernoulli", groups, hidden=(8,)), Effort(1e-12, 100))
    assert reads.count < most * reads.steps


def test_so_does_a_step_of_lanczos():
    mode = start_of("categorical", hidden=(8,))
    with counting() as reads:
        assert Approximation("lanczos").at(mode).log_det > 0
    assert reads.count < 2.5 * reads.steps


def test_twenty_folds_read_as_seldom_as_four():
    posterior, counts = tuned(planted("categorical", n=200, d=10), precision=0.1), []
    for folds in (4, 20):
        with counting() as reads:
            posterior.refitted_predictions(np.arange(200) % folds, Effort(1e-6, 100), warm=True)
        counts.append(reads.count)
    assert counts[1] < 1.2 * counts[0]
