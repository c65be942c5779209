"""The search for pairs, on tables whose interactions are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from selection import select_features
from selection.features.additive import pair_screen
from selection.features.additive.term_space import TermSpace

ROWS = 600


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def columns(random):
    return {name: random.normal(size=ROWS) for name in "abcdefgh"}


def select(columns, y, **options):
    return select_features(pl.DataFrame({**columns, "y": y}), **{"interactions": 10} | options)


def found(result):
    return {each.features for each in result.interactions}


def by_name(result):
    return {feature.name: feature for feature in result.features}


@pytest.mark.parametrize("binary", [False, True])
def test_a_product_without_main_effects(columns, random, binary):
    product = columns["b"] * columns["d"]
    y = random.random(ROWS) < expit(1.5 * product) if binary else product + random.normal(size=ROWS)
    result = select(columns, y)
    assert (result.selected, found(result)) == (["b", "d"], {("b", "d")})


def test_a_strong_pair_in_few_rows(random):
    columns = {name: random.normal(size=50) for name in "abcdefgh"}
    y = 3 * columns["a"] * columns["b"] + random.normal(size=50)
    assert found(select(columns, y)) == {("a", "b")}


def test_a_weak_pair_shows_once_a_strong_one_is_fitted(columns, random):
    a, b, c, d = (columns[name] for name in "abcd")
    y = 20 * a * b + 0.5 * c * d + random.normal(size=ROWS)
    assert found(select(columns, y)) == {("a", "b"), ("c", "d")}
    assert found(select(columns, y, interactions=1)) == {("a", "b")}


def test_an_additive_table_puts_no_pair_on_trial(columns, random, monkeypatch):
    monkeypatch.delattr(TermSpace, "with_pairs")
    y = columns["a"] + np.sin(2 * columns["b"]) + random.normal(size=ROWS)
    assert select(columns, y).selected == ["a", "b"]


@pytest.mark.parametrize("apart", [0.02, 0.4, 1.0])
def test_a_square_is_not_a_product_with_a_correlated_column(columns, random, apart):
    a = columns["a"]
    result = select(columns | {"b": a + apart * columns["b"]}, 5 * a**2 + random.normal(size=ROWS))
    assert not found(result)
    assert "a" in result.selected


@pytest.mark.parametrize("most", [1, 10])
def test_near_copies_share_the_probability_of_a_pair(columns, random, most):
    a, twin = (columns["a"] + sign * 0.001 * columns["c"] for sign in (-1, 1))
    y = columns["a"] * columns["b"] + random.normal(size=ROWS)
    result = select(columns | {"a": a, "c": twin}, y, interactions=most)
    features, (group,) = by_name(result), result.groups
    assert [features[name].probability for name in "ac"] == pytest.approx([0.5, 0.5], abs=0.15)
    assert features["b"].probability > 0.97
    assert (sorted(group.features), group.probability > 0.97) == (["a", "c"], True)
    assert sorted(result.selected) == sorted([group.selected, "b"])
    assert all("stand in" in each.reason for each in [features["a"], features["c"]])
    assert "stand in" in result.interactions[0].reason


def test_a_worse_proxy_in_a_pair_is_dropped(columns, random):
    y = 2 * columns["a"] * columns["b"] + random.normal(size=ROWS)
    result = select(columns | {"c": columns["a"] + 0.3 * columns["c"]}, y)
    assert (found(result), result.groups) == ({("a", "b")}, [])
    assert by_name(result)["c"].verdict == "drop"


@pytest.mark.parametrize("work", [pair_screen.SCREEN_WORK, 2e7])
def test_a_wide_table_is_screened_in_tiles_or_by_its_promising_columns(random, monkeypatch, work):
    monkeypatch.setattr(pair_screen, "SCREEN_WORK", work)
    monkeypatch.setattr(pair_screen, "TILE_COLUMNS", 64)
    monkeypatch.setattr(pair_screen, "TILE_ROWS", 256)
    wide = {f"x{at}": random.normal(size=ROWS) for at in range(150)}
    y = 2 * wide["x70"] * wide["x149"] + random.normal(size=ROWS)
    assert found(select(wide, y)) == {("x70", "x149")}


def test_a_single_column_has_no_pairs(columns, random):
    assert select({"a": columns["a"]}, columns["a"] + random.normal(size=ROWS)).selected == ["a"]
