import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from occam.evidence.dirichlet import fit_lookup, held_out_lookup


def urn(groups, labels, concentration):
    """The evidence as a product of predictions, one example at a time."""
    cells, totals, total = Counter(), Counter(), 0.0
    for group, label in zip(groups, labels, strict=True):
        share = totals[group] + (max(labels) + 1) * concentration
        total += math.log((cells[group, label] + concentration) / share)
        cells[group, label] += 1
        totals[group] += 1
    return total


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=60))
def test_the_evidence_is_the_urns_at_the_best_concentration(pairs):
    groups, labels = np.array([*pairs, (0, 1)]).T
    found = fit_lookup(groups, labels)
    assert found.log_evidence == pytest.approx(urn(groups, labels, found.concentration), abs=1e-5)
    assert found.log_evidence > max(urn(groups, labels, a) for a in np.logspace(-5, 5, 60)) - 0.01
    assert found.log_evidence <= found.fit <= 0


def test_held_out_scores_count_only_the_other_folds():
    groups, labels, folds = np.array([[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, 0]])
    scores = held_out_lookup(groups, labels, folds, concentration=0.5)
    np.testing.assert_allclose(np.exp(scores), [1.5 / 3, 1.5 / 2, 0.5 / 2, 0.5])
