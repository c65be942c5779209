from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selection.dataset.duplicate_columns import exclude_duplicate_columns
from selection.dataset.records import Feature

TRUE = np.random.default_rng(0).normal(15, 8, 300)


def reasons(features):
    return {name: feature.excluded for name, feature in features.items()}


@pytest.mark.parametrize("order", list(permutations(["celsius", "celsius_copy", "fahrenheit"])))
def test_one_temperature_stays_whatever_the_order(features, order):
    columns = {"celsius": TRUE, "celsius_copy": TRUE, "fahrenheit": TRUE * 1.8 + 32}
    assert reasons(features({name: columns[name] for name in order})) == {
        "celsius": None,
        "celsius_copy": "a copy of 'celsius'",
        "fahrenheit": "a copy of 'celsius' on another scale",
    }


@pytest.mark.parametrize("c_digits", [0, 1, 2, 12])
@pytest.mark.parametrize("f_digits", [0, 1, 2])
@pytest.mark.parametrize("from_rounded", [False, True])
def test_rounding_does_not_hide_a_copy(features, c_digits, f_digits, from_rounded):
    c = TRUE.round(c_digits)
    f = ((c if from_rounded else TRUE) * 1.8 + 32).round(f_digits)
    found = reasons(features({"c": c, "f": f}))
    (kept,) = (name for name, reason in found.items() if reason is None)
    assert repr(kept) in (found["c"] or found["f"])


@given(st.integers(-200, 200), st.floats(-1e3, 1e3), st.sampled_from([-1, 1]))
def test_any_scale_is_a_copy(power, shift, sign):
    columns = {"a": TRUE, "b": sign * 10.0**power * (TRUE + shift)}
    found = exclude_duplicate_columns(
        [Feature(name, "numeric", None, x) for name, x in columns.items()]
    )
    assert [each.excluded is None for each in found] == [True, False]


def test_columns_that_are_only_alike_stay(features, rng):
    whole, flag = rng.integers(0, 100, 300), rng.integers(0, 2, 300)
    columns = {
        "a": TRUE,
        "noisy": TRUE + rng.normal(0, 0.02, 300),
        "curved": np.exp(TRUE / 100),
        "cut": (TRUE > 15).astype(int),
        "one_off": np.r_[TRUE[0] + 3, TRUE[1:]],
        "whole": whole,
        "whole_plus_flag": whole + flag,
        "flag": flag,
        "flag_but_one": np.r_[1 - flag[0], flag[1:]],
    }
    assert not any(reasons(features(columns)).values())


def test_relabelled_categories(features, rng):
    at = rng.integers(0, 3, 60)
    columns = {"size": np.array(["S", "M", "L"])[at], "taille": np.array([*"pmg"])[at], "k": at}
    columns |= {"k2": at * 2, "large": np.array(["no", "no", "yes"])[at]}
    copy = "a copy of 'size' under other labels"
    expected = {"size": None, "taille": copy, "k": copy, "k2": copy, "large": None}
    assert reasons(features(columns)) == expected


def test_keep_chooses_which_copy_stays(features):
    found = features({"c": TRUE, "f": TRUE * 1.8 + 32}, keep="f")
    assert reasons(found) == {"c": "a copy of 'f' on another scale", "f": None}


def test_copies_are_found_among_many_columns(rng):
    data = rng.normal(size=(1000, 30))
    data[::50] = 3 - 2 * data[1::50]
    found = exclude_duplicate_columns(
        [Feature(f"{at:03}", "numeric", None, x) for at, x in enumerate(data)]
    )
    assert [at for at, each in enumerate(found) if each.excluded] == list(range(1, 1000, 50))


def test_a_measurement_is_no_copy_of_the_thing_measured(features, rng):
    hospital = np.arange(60) % 12
    columns = {"hospital_id": hospital, "beds": rng.permutation(900)[hospital]}
    columns |= {"ref": [f"K{at}" for at in range(60)], "weight": rng.normal(size=60)}
    assert not any(reasons(features(columns, keep="ref")).values())
