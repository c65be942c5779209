import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from occam.evidence.search import Trial, maximise


def search(function):
    seen = []

    def trial(at):
        seen.append(at)
        return Trial(function(at))

    return maximise(trial, low=-12, high=12, step=1.6, tolerance=0.05), seen


@given(peak=st.floats(-9, 9), sharpness=st.floats(0.5, 5000), side=st.sampled_from([-1, 1]))
def test_it_finds_the_top_of_a_skewed_peak(peak, sharpness, side):
    def evidence_like(at):
        offset = side * (at - peak)
        return sharpness * (offset + 1 - math.exp(offset))

    found, seen = search(evidence_like)
    assert found.converged
    assert found.value > -0.5
    assert len(seen) <= 20


def test_it_crosses_a_shallow_dip_to_a_higher_maximum():
    found, _ = search(lambda at: 8 * math.exp(-(at**2)) + 20 * math.exp(-((at + 6) ** 2) / 3))
    assert found.position == pytest.approx(-6, abs=0.2)


def test_a_plateau_ends_on_the_boundary():
    found, _ = search(lambda at: -math.exp(-at))
    assert found.position == 12
