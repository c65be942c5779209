import numpy as np
import pytest

from occam.errors import InputError

N = 120
RNG = np.random.default_rng(0)
CODES = RNG.choice(10**7, N, replace=False)
SMALL = RNG.integers(1, 6, N)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "reason"),
    [
        ("instant", np.arange(N), "identifier", "row numbers"),
        ("n", RNG.permutation(N) + 1000, "identifier", "row numbers"),
        ("id", CODES, "identifier", "a different code"),
        ("pid", CODES, "identifier", "a different code"),
        ("USUBJID", CODES, "identifier", "a different code"),
        ("PatientID", CODES, "identifier", "a different code"),
        ("account", CODES + 10**10, "identifier", "a different code"),
        ("ref", [f"K-{each}" for each in CODES], "identifier", "a different code"),
        ("bird", [f"N{at % 70}" for at in range(N)], "identifier", "seldom repeat"),
        ("Sample Number", np.arange(N) % 55, "identifier", "serial numbers"),
        ("story", [f"came in on day {each}" for each in CODES], "text", "free text"),
        (
            "Comments",
            ["", "", "no blood was taken", "nest was not seen"] * 29 + ["a b c"] * 4,
            "text",
            "free text",
        ),
        ("one", [3.5] * N, "constant", "constant"),
        ("one", ["a", "A "] * 60, "constant", "constant"),
        ("none", ["", "NA"] * 60, "constant", "empty"),
        ("hospital_id", RNG.integers(100, 130, N), "categorical", None),
        ("region", SMALL, "categorical", None),
        ("area", [f"00{each}" for each in SMALL], "categorical", None),
        ("ticked", ["1", ""] * 60, "categorical", None),
        (
            "answer",
            ["I do not agree at all", "I agree a little bit", "I agree in full"] * 40,
            "categorical",
            None,
        ),
        ("income", CODES, "numeric", None),
        ("revenue", (CODES + 10**7) * 1000, "numeric", None),
        ("weight", RNG.normal(size=N), "numeric", None),
        ("year", np.arange(N) + 1900, "numeric", None),
        ("children", RNG.integers(0, 10, N), "numeric", None),
        ("years_in_city", SMALL, "numeric", None),
        ("paid", SMALL, "numeric", None),
        ("uv_index", SMALL, "numeric", None),
    ],
)
def test_what_a_column_is(features, name, cells, kind, reason):
    feature = features({name: cells})[name]
    assert feature.type == kind
    assert reason in feature.excluded if reason else feature.excluded is None


def test_flags_override_types(features, rng):
    columns = {"visits": rng.integers(0, 10, N), "region": SMALL, "a,b": CODES, "c": CODES % 97}
    found = features(columns, categorical="visits", numeric="region", exclude=["a,b"])
    assert (found["visits"].levels, found["region"].type) == (tuple("0123456789"), "numeric")
    assert found["a,b"].excluded == "left out by --exclude"
    assert all(features(columns, exclude="c, visits")[name].excluded for name in ("c", "visits"))


def test_keep_rescues_and_forces(features):
    row = features({"row": np.arange(N)}, keep="row")["row"]
    assert (row.type, row.excluded, row.forced) == ("numeric", None, True)
    np.testing.assert_array_equal(row.values, np.arange(N))
    with pytest.raises(InputError, match="constant"):
        features({"one": [1] * N}, keep="one")


def test_unsettled_dates_can_be_settled_or_excluded(features):
    columns = {"when": ["01/02/2024", "01/03/2024"] * 5}
    assert np.ptp(features(columns, date_order="dmy")["when"].values) == 29
    assert features(columns, exclude="when")["when"].excluded


@pytest.mark.parametrize("stray", ["n/a", "4o", "about 3"])
def test_missing_cells_keep_their_rows_and_a_stray_is_named(build, rng, stray):
    x = ["", "?", "NA", stray, *rng.normal(size=26)]
    dataset = build({"x": x, "g": ["a", "", "b"] * 10, "y": rng.normal(size=30)})
    numbers, groups = dataset.features
    assert (dataset.n, np.isnan(numbers.values).sum()) == (30, 4)
    assert groups.levels == ("a", "b", "(missing)")
    assert f"'x' has {stray!r} on row 4." in dataset.notes[0].message


def test_names_that_look_like_markup_stay_as_they_are(features):
    odd = ["<script>", "=1+1", "[bold]x", "^.*$", "{}"]
    found = features({name: RNG.choice(odd, N) for name in odd})
    assert [feature.levels for feature in found.values()] == [tuple(odd)] * 5


def test_the_order_of_rows_and_columns_changes_nothing(features, rng):
    x = rng.normal(size=N)
    columns = {"row": np.arange(N), "x": x, "tiny": x * 1e-6, "g": rng.choice([*"aAbBc"], N)}
    columns["many"] = np.array([f"L{at % 30}" for at in range(N)])
    order = rng.permutation(N)
    before = features(columns)
    after = features({name: columns[name][order] for name in reversed(columns)})
    for name in columns:
        assert (before[name].rule, before[name].excluded) == (
            after[name].rule,
            after[name].excluded,
        )
    np.testing.assert_array_equal(before["many"].codes[order], after["many"].codes)


def test_more_columns_than_rows(features, rng):
    found = features({f"v{at}": rng.normal(size=40).round(1) for at in range(400)})
    assert not any(feature.excluded for feature in found.values())


@pytest.mark.parametrize(
    ("usual", "lone"), [(0, [1]), (0, [3, 7]), ("no", ["yes"]), ("a", ["b", "c"]), (None, [2.5, 4])]
)
def test_a_column_that_is_constant_but_for_a_row_or_two_is_excluded(features, usual, lone):
    cells = [*lone, *[usual] * 50]
    where = "row 1" if len(lone) == 1 else "rows 1 and 2"
    assert features({"flag": cells})["flag"].excluded == f"constant but for {where}"
    assert features({"flag": cells}, keep="flag")["flag"].excluded is None
    assert features({"flag": cells[:20]})["flag"].excluded is None


def test_three_rows_are_enough_for_a_flag(features):
    assert features({"flag": [1] * 3 + [0] * 50})["flag"].excluded is None


def test_a_common_stray_cell_hides_no_other(build):
    wind = ["n/a"] * 4 + ["sensor down", *map(str, RNG.normal(size=N - 5))]
    notes = {each.code: each.message for each in build({"wind": wind, "y": CODES / 7}).notes}
    assert notes["unreadable_cells"].count("'n/a'") == 1
    assert notes["unreadable_cells"].endswith("'sensor down' on row 5 and 3 more.")
