"""The words that describe the shape of an effect."""

import numpy as np
import pytest

from selection.features.additive.curve_shapes import curve_words, cycle_words


@pytest.mark.parametrize(
    ("curve", "words"),
    [
        (lambda x: -x, "falls steadily"),
        (lambda x: 1 - np.exp(-6 * x), "rises, levels off"),
        (lambda x: x**4, "rises late"),
        (lambda x: -((x - 0.4) ** 2), "peaks near 0.4"),
        (lambda x: np.sin(2 * np.pi * x), "peaks near 0.25, dips near 0.75"),
        (lambda x: np.cos(4 * np.pi * x), "dips near 0.25 and 0.75"),
        (lambda x: np.sin(15 * x), "wavy"),
        (lambda x: -((x - 0.67) ** 2), "rises to a peak near 0.67"),
        (lambda x: (x - 0.33) ** 2, "rises from a dip near 0.33"),
        (lambda x: x + 0.25 * np.sin(40 * x), "mostly rises"),
        (lambda x: 0 * x, "flat"),
    ],
)
def test_words_for_shapes(curve, words):
    x = np.linspace(0, 1, 101)
    assert curve_words(x, curve(x)) == words


def test_a_small_dip_among_crowded_rows_does_not_outweigh_a_long_rise():
    x = np.quantile(np.random.default_rng(0).lognormal(2.7, 0.6, 2000), np.linspace(0, 1, 101))
    heights = np.where(x < 20, (20 - x) / 40, (x - 20) / 25)
    assert np.mean(x < 20) > 2 / 3
    assert curve_words(x, heights) == "rises from a dip near 20"


def test_a_dip_at_the_edge_of_the_axis_does_not_outweigh_a_greater_rise():
    x = np.linspace(0, 1, 101)
    assert curve_words(x, np.interp(x, [0, 0.15, 1], [0.55, 0, 1])) == "rises from a dip near 0.15"
    assert curve_words(x, np.interp(x, [0, 0.45, 1], [0.55, 0, 1])) == "dips near 0.45"


def test_a_credible_tail_that_takes_back_most_of_a_rise_is_named():
    x = np.r_[np.linspace(0, 0.8, 99), 0.9, 1]
    heights = np.interp(x, [0, 0.8, 1], [0, 1, 0.2])
    assert curve_words(x, heights, margins=np.full(101, 0.2)) == "peaks near 0.8"
    assert curve_words(x, heights, margins=np.full(101, 1.0)) == "rises steadily"


@pytest.mark.parametrize(("margin", "words"), [(1.0, "rises late"), (20.0, "falls steadily")])
def test_a_tail_that_fills_the_plot_counts_only_if_it_is_credible(margin, words):
    x = np.r_[np.linspace(0, 1, 99), 1.2, 1.5]
    heights = np.where(x <= 1, -0.2 * x, 20 * (x - 1))
    assert curve_words(x, heights, margins=np.full(101, margin)) == words


@pytest.mark.parametrize(
    ("part", "top", "cycles", "words"),
    [
        ("hour", 6, 1, "peaks near 06:00"),
        ("hour", 0, 1, "peaks near 00:00"),
        ("hour", 8, 2, "peaks near 08:00 and 20:00"),
        ("hour", 1, 4, "wavy"),
        ("season", 230, 1, "peaks near 19 Aug"),
    ],
)
def test_words_for_cycles(part, top, cycles, words):
    x = np.arange(24.0 if part == "hour" else 365.0)
    assert cycle_words(x, np.cos(2 * np.pi * cycles * (x - top) / len(x)), part) == words
