"""How events, orders, weights and exposures are read, and which tables are taken for survival."""

import numpy as np
import pandas as pd
import pytest

from occam.data import table_from
from occam.errors import InputError
from selection.dataset import build_dataset, find_leaks
from selection.features.spec import FeaturesSpec

ROWS = 120
RANDOM = np.random.default_rng(0)
X, TIMES = RANDOM.normal(size=ROWS), RANDOM.exponential(200, ROWS).round() + 1
ENDED = RANDOM.random(ROWS) < 0.6


def build(columns, **flags):
    spec = FeaturesSpec.build({"data": "-", **flags})
    return build_dataset(table_from({"x": X, **columns}), spec, censoring=True)


def coded(event, other):
    return [event if each else other for each in ENDED]


@pytest.mark.parametrize(
    ("name", "event", "other"),
    [
        ("status", 1, 0),
        ("status", 2, 1),
        ("status", 1.0, 0.0),
        ("status", True, False),
        ("status", "TRUE", "FALSE"),
        ("status", "Yes", "No"),
        ("status", "Dead", "Alive"),
        ("status", "D", "A"),
        ("status", "1:DECEASED", "0:LIVING"),
        ("status", "event", "no event"),
        ("status", "relapse", "relapse-free"),
        ("status", "rearrested", "censored"),
        ("status", "not censored", "censored"),
        ("censored", 0, 1),
        ("CNSR", 0, 1),
        ("is_alive", "no", "yes"),
        ("event_free", 0, 1),
        ("ongoing", 0, 1),
        ("not_censored", 1, 0),
        ("progression_free_survival_event", 1, 0),
        ("Disease-Free Survival Status", 1, 0),
    ],
)
def test_a_status_is_read_as_people_code_it(name, event, other):
    found = build({"time": TIMES, name: coded(event, other)}, event=name)
    assert (found.target.name, found.target.task) == ("time", "survival")
    assert found.target.events.tolist() == ENDED.tolist()
    assert [each.name for each in found.usable] == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", [0, 1, 2]),
        ("status", ["left", "right"]),
        ("status", ["dead", "relapse", "alive"]),
        ("status", [-1, 1]),
        ("cens", [0, 1]),
        ("censor_status", [0, 1]),
        ("relapse_free_status", [0, 1]),
        ("death_censored_graft_failure", [0, 1]),
        ("no_show", [0, 1]),
        ("lost", [0, 1]),
    ],
)
def test_an_ambiguous_status_needs_its_value(name, values):
    columns = {"time": TIMES, name: np.resize(values, ROWS)}
    with pytest.raises(InputError, match="Name it with --event-value"):
        build(columns, event=name)
    found = build(columns, event=name, event_value=values[1])
    assert found.target.events.tolist() == (columns[name] == values[1]).tolist()


def test_rows_without_a_status_are_left_out():
    status = [None, "-999", "unknown", *coded("dead", "alive")[3:]]
    found = build({"time": TIMES, "status": status}, event="status")
    assert found.rows.tolist() == list(range(3, ROWS))
    assert [(each.reason, each.count) for each in found.left_out] == [("no event", 3)]


def test_times_that_mark_their_own_censoring_need_no_event():
    times = [f"{'' if ended else '>'}{time:g}" for time, ended in zip(TIMES, ENDED, strict=True)]
    assert build({"time": times}, task="survival").target.events.tolist() == ENDED.tolist()


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"e": [0] * ROWS}, {"event": "e"}, "no row has the event"),
        ({"e": [1] + [0] * (ROWS - 1)}, {"event": "e"}, "only rows of one time have the event"),
        ({"e": ENDED}, {"event": "e", "event_value": "dead"}, "has no value 'dead'"),
        ({"e": ENDED, "time": TIMES - 50}, {"event": "e"}, "no time to an event"),
        ({"e": ENDED, "time": TIMES.astype("M8[D]")}, {"event": "e"}, "holds dates"),
        ({"e": ENDED}, {"event": "time"}, "not plain which"),
        ({"e": ENDED}, {"event": "e", "target": "e"}, "cannot be given to --event"),
        ({"e": ENDED}, {"event": "e", "keep": "e"}, "given to --event and --keep"),
        ({"e": ENDED}, {"event": "e", "task": "binary"}, "--event is for --task survival"),
        ({"e": ENDED}, {"event": "e", "exposure": "x"}, "for different targets"),
        ({}, {"task": "survival"}, "Name it with --event"),
        ({"e": ENDED, "start": TIMES / 2, "stop": TIMES}, {"event": "e", "target": "stop"}, "late"),
        ({}, {"weights": "x"}, "cannot be negative"),
        ({"w": np.zeros(ROWS)}, {"weights": "w"}, "No row"),
        ({"w": X**2}, {"weights": "w", "weight_kind": "frequency"}, "no count of rows"),
        ({"w": 1.0 * ENDED}, {"exposure": "w"}, "Nothing can be counted without exposure"),
        ({"w": TIMES}, {"exposure": "w", "target": "x"}, "not a count"),
        ({"y": np.resize([*"pqr"], ROWS)}, {"task": "ordinal", "target": "y"}, "with --levels"),
        ({"y": np.resize([*"pqr"], ROWS)}, {"levels": "r,p", "target": "y"}, "also has 'q'"),
    ],
)
def test_mistakes(columns, flags, message):
    with pytest.raises(InputError, match=message):
        build({"time": TIMES, **columns}, **{"target": "time", **flags})


SURVIVAL_TABLES = [
    ("time", "status", (2, 1)),
    ("futime", "fustat", (1, 0)),
    ("time", "DEATH_EVENT", (1, 0)),
    ("OS_MONTHS", "OS_STATUS", ("1:DECEASED", "0:LIVING")),
    ("Survival Months", "Status", ("Dead", "Alive")),
    ("T", "E", (True, False)),
    ("duration", "outcome", ("rearrested", "censored")),
    ("days", "cens", (1, 0)),
]


@pytest.mark.parametrize(("time", "status", "values"), SURVIVAL_TABLES)
@pytest.mark.parametrize("explained", [0, 1], ids=["time", "status"])
def test_a_survival_table_without_the_flag_is_refused(time, status, values, explained):
    columns, (target, other) = (
        {time: TIMES, status: coded(*values)},
        (time, status)[:: 1 - 2 * explained],
    )
    with pytest.raises(InputError, match=f"--target '?{time}'? --event {status}"):
        build(columns, target=target)
    assert other in [each.name for each in build(columns, target=target, keep=other).usable]
    assert "survival_table" in [
        it.code for it in build(columns, target=target, exclude=other).notes
    ]


def test_a_study_that_closed_on_one_day_is_known_by_its_values():
    with pytest.raises(InputError, match="--target week --event arrest"):
        build({"week": np.where(ENDED, TIMES % 52, 52), "arrest": 1 * ENDED}, target="week")


def test_a_target_without_a_telling_name_is_only_warned_of():
    for columns in {"y": TIMES, "event": 1 * ENDED}, {"los": TIMES, "censored": 1 * ENDED}:
        found = build(columns, target=next(iter(columns)))
        assert "survival_table" in [note.code for note in found.notes]


@pytest.mark.parametrize(
    "columns",
    [
        {"hours_per_week": np.where(ENDED, 5 + TIMES % 30, 40), "part_time": 1 * ENDED},
        {"hours": np.where(ENDED, 5 + TIMES % 30, 40), "contract": coded("part", "full")},
        {"term_months": np.where(ENDED, 12 + TIMES % 200, 360), "secured": 1 * ~ENDED},
        {"duration": TIMES, "os": np.resize([0, 1, 2], ROWS)},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_a_table_that_only_resembles_survival_data_is_answered(columns):
    for target, other in (columns, reversed(columns)):
        assert other in [each.name for each in build(columns, target=target).usable]


@pytest.mark.parametrize(
    ("levels", "is_known"),
    [
        (["0-6 months", "6-12 months", "1-2 years", "over 3 years"], False),
        (["$500-1k", "$1k-5k", "$5k+"], False),
        (["100-500 MB", "1-2 GB", "2-4 GB"], False),
        (["0", "under 5k", "5-20k", "20k+"], True),
        (["<18", "18-64", "65+ years"], True),
    ],
)
def test_ranges_are_ordered_by_their_numbers_only_in_one_unit(levels, is_known):
    columns = {"y": np.resize(levels, ROWS)}
    if is_known:
        assert list(build(columns, task="ordinal").target.classes) == levels
    else:
        assert build(columns).target.task == "multiclass"
        with pytest.raises(InputError, match="with --levels"):
            build(columns, task="ordinal")


def test_churn_is_classified_with_a_warning_and_explains_no_tenure():
    columns = {"tenure": TIMES, "Churn": coded("Yes", "No")}
    assert "survival_table" in [note.code for note in build(columns, target="Churn").notes]
    with pytest.raises(InputError, match="--target tenure --event Churn"):
        build(columns, target="tenure")


@pytest.mark.parametrize(
    "columns",
    [
        {"time": TIMES, "status": np.resize([200, 404, 500], ROWS)},
        {"time": TIMES, "status": coded("married", "single")},
        {"time": TIMES, "marital_status": 1 * ENDED},
        {"time": TIMES, "event": coded("click", "view")},
        {"time": np.arange(ROWS) / 10, "status": 1 * ENDED},
        {"time": np.resize(np.arange(6), ROWS), "status": 1 * ENDED},
        {"time": 1.7e9 + TIMES, "event": 1 * ENDED},
        {"response_time": TIMES, "status": 1 * ENDED},
        {"duration": TIMES, "default": 1 * ENDED},
        {"age_years": TIMES, "died": 1 * ENDED},
        {"age": TIMES, "survived": 1 * ENDED},
        {"event_time": 1.7e9 + TIMES, "status": 1 * ENDED},
        {"event_year": 1990 + TIMES % 30, "status": 1 * ENDED},
        {"event_month": 1 + TIMES % 12, "status": 1 * ENDED},
        {"months_since_last_failure": TIMES, "failure": 1 * ENDED},
        {"days_since_event": TIMES, "churn": 1 * ENDED},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_an_ordinary_table_is_neither_refused_nor_warned_of(columns):
    for target in columns:
        assert "survival_table" not in [note.code for note in build(columns, target=target).notes]


@pytest.mark.parametrize(
    "levels",
    [
        ["Low", "Medium", "High"],
        ["very_low", "low", "high", "very_high"],
        ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"],
        ["very dissatisfied", "somewhat dissatisfied", "somewhat satisfied", "very satisfied"],
        ["Poor", "Fair", "Good", "Very good", "Excellent"],
        ["never", "rarely", "sometimes", "often", "always"],
        ["Stage I", "Stage II", "Stage III", "Stage IV"],
        ["<18", "18-25", "26-100", "100+"],
        ["1 = worst", "2 = middling", "10 = best"],
        ["-2", "-1", "0.5", "10"],
    ],
    ids=lambda levels: levels[0],
)
def test_usual_levels_show_their_order(levels):
    y = np.resize(levels[::-1], ROWS)
    target = build({"y": y}, task="ordinal").target
    assert target.classes == tuple(levels)
    assert np.take(levels, target.values).tolist() == y.tolist()


@pytest.mark.parametrize(
    "levels", [["red", "green", "blue"], ["low", "high", "unsure"], ["type1", "type2", "type3"]]
)
def test_other_levels_stay_plain(levels):
    found = build({"y": np.resize(levels, ROWS)})
    assert (found.target.task, found.rivals) == ("multiclass", ())


def test_an_order_is_given_by_a_flag_or_by_an_ordered_type():
    y = np.resize([*"pqr"], ROWS)
    assert build({"y": y}, levels="R, p,unused,q").target.classes == (*"rpq",)
    ordered = pd.Series(pd.Categorical(y, [*"rpq"], ordered=True))
    assert build({"y": ordered}).target.classes == (*"rpq",)


@pytest.mark.parametrize(
    ("name", "values", "rows"),
    [
        ("n", [1, 2, 3], 48),
        ("w", [1, 2, 3], 48),
        ("Freq", [10, 21, 29], 480),
        ("w", [10, 20, 30], None),
        ("count", [1000, 2000, 3000], None),
        ("w", [0.5, 1, 1.5], None),
        ("weight", [1201, 2400, 3599], None),
        ("survey_weight", [1, 2, 3], None),
    ],
)
def test_only_weights_that_look_like_counts_add_rows(name, values, rows):
    cells = {"x": np.repeat([*"abcdefghijkl"], 2), "y": ["no", "yes"] * 12}
    found = build({"row": np.arange(24), **cells, name: np.resize(values, 24)}, weights=name)
    assert found.n == (rows or 24)
    assert found.target.row_weights.sum() == pytest.approx(rows or 24 * 36 / 42, rel=1e-3)
    assert [each.name for each in found.usable] == ["x"]


@pytest.mark.parametrize("name", ["n", "count", "Freq"])
@pytest.mark.parametrize("y", [TIMES, np.resize(["no", "yes"], ROWS)], ids=["numbers", "classes"])
def test_no_name_makes_counts_of_weights_beside_measurements(name, y):
    assert build({"y": y, name: np.resize([1, 2, 3], ROWS)}, weights=name).n == ROWS


def test_the_weights_of_a_contingency_table_are_counts_under_any_name():
    cells = {"x": np.repeat([*"pqr"], 2), "y": ["no", "yes"] * 3, "w": [1, 9, 14, 6, 20, 3]}
    assert build(cells, weights="w").n == 53
    assert build({name: [*each, *each] for name, each in cells.items()}, weights="w").n == 12


def test_what_is_known_only_after_the_follow_up_is_a_leak():
    relapsed = RANDOM.random(ROWS) < 0.4
    later = {
        "cause": [("heart", "lung")[at % 2] if it else None for at, it in enumerate(ENDED)],
        "days_to_relapse": np.where(relapsed, TIMES * RANDOM.random(ROWS), TIMES),
        "relapsed": 1 * relapsed,
    }
    found = build({"time": TIMES, "status": ENDED, **later}, target="time", event="status")
    assert find_leaks(found.usable, found.target).keys() == later.keys()
