import json
import shlex

import numpy as np
import polars as pl
import pytest
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from typer.testing import CliRunner

import cli
import selection
from occam.jobs.appendix import rerun_command
from occam.report.html import render_html
from selection import select_features
from selection.features.result import Findings
from selection.kinds import FEATURES

pytestmark = pytest.mark.filterwarnings("error")

NAMES = [
    "<script>alert(1)</script>",
    "[bold]x",
    "$x^$",
    "_x",
    "काल",
    "long " * 60 + "end",
    "a\x01b",
]


def drawn(result, name):
    plot = next(each for each in FEATURES.describe(result).plots() if each.name == name)
    plot.draw(figure := Figure(plot.size, layout="constrained"))
    return figure.axes[0]


def test_the_page_is_self_contained(mixed, parse):
    html = render_html(FEATURES.describe(mixed))
    page = parse(html)
    assert not {"script", "img", "iframe", "object", "image"} & set(page.tags)
    assert "://" not in html
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    links = {value for name, value in page.attributes if name in ("href", "src")} - {"data:,"}
    assert links
    assert links <= {f"#{each}" for each in ids}


def test_the_page_says_what_the_result_says(mixed, parse):
    page = parse(render_html(FEATURES.describe(mixed)))
    cells = page.within("td")
    for feature in mixed.features:
        assert feature.name in cells
        assert feature.reason in cells
        if feature.verdict != "excluded":
            assert f"{feature.log_bayes_factor:+,.1f}" in cells
    assert mixed.notes
    assert all(note.message in page.text() for note in mixed.notes)
    assert "missing target" in cells
    assert mixed.data.fingerprint in page.text()


def test_a_stored_result_gives_the_same_page(mixed):
    again = FEATURES.result.model_validate_json(mixed.to_json())
    assert render_html(FEATURES.describe(again)) == render_html(FEATURES.describe(mixed))


def test_a_curve_is_drawn_with_its_band_and_its_rug(mixed):
    effect = next(each for each in mixed.effects if each.feature == "size")
    axes, band = drawn(mixed, "effect size"), effect.bands[0]
    curve, *dots, rug, _ = axes.lines
    assert sorted(x for each in dots for x in each.get_xdata()) == effect.residuals.x
    np.testing.assert_array_equal(curve.get_xydata().T, [effect.x, band.mean])
    assert set(rug.get_xdata()) == set(effect.rug)
    outline = axes.collections[0].get_paths()[0].vertices
    assert set(outline[:, 1]) == {*band.lower, *band.upper}


def test_levels_and_dates_are_labelled(mixed):
    labels = drawn(mixed, "effect city").get_yticklabels()
    assert [label.get_text() for label in labels] == ["Bern", "Lima", "Oslo"]
    days = drawn(mixed, "effect day: trend").lines[0].get_xdata()
    assert (num2date(days[0]).year, num2date(days[-1]).year) == (2021, 2023)


def test_bayes_factors_stand_beside_their_names(mixed):
    axes = drawn(mixed, "Bayes factors")
    names = [label.get_text() for label in axes.get_yticklabels()]
    shown = {name: line.get_xdata()[1] for name, line in zip(names, axes.lines, strict=False)}
    assert shown == {it.name: it.log_bayes_factor for it in mixed.features if it.name != "id"}


def test_users_text_stays_text(parse, capfd):
    rng = np.random.default_rng(1)
    columns = {name: rng.normal(size=200) for name in NAMES}
    score = sum(columns.values())
    classes = np.array(["_low", "$m^$", "</svg>"])[np.digitize(score, [-1, 1])]
    result = selection.select_features(columns | {"<b>y": classes}, family="linear")
    assert len(result.selected) == len(NAMES)
    page = parse(render_html(FEATURES.describe(result)))
    assert not {"script", "b"} & set(page.tags)
    assert {"[bold]x", "$x^$", "_x", "काल", "_low", "$m^$", "</svg>"} <= set(page.within("svg"))
    assert set(NAMES[:-1]) <= set(page.within("td"))
    assert capfd.readouterr().err == ""


def test_an_empty_selection_among_500_columns(parse):
    rng = np.random.default_rng(2)
    result = selection.select_features(rng.normal(size=(100, 501)), family="linear")
    assert not result.selected
    page = parse(render_html(FEATURES.describe(result)))
    assert {f"c{at}" for at in range(1, 501)} <= set(page.within("td"))
    assert page.tags.count("svg") == 2
    assert "Effects" not in page.within("h2")


@pytest.mark.parametrize("others", [True, False])
def test_a_stored_selection_without_a_leak_is_shown(others, parse):
    rng = np.random.default_rng(3)
    x = rng.normal(size=150)
    y = x + rng.normal(size=150)
    table = {"copy": 2 * y, **({"x": x} if others else {}), "y": y}
    clean = selection.select_features(table).model_dump(include={*Findings.model_fields, "leaks"})
    stored = selection.select_features(table, keep="copy").model_dump(exclude={"noise", "leaks"})
    result = selection.FeaturesResult.model_validate(stored | {"without_leakage": clean})
    page = parse(render_html(FEATURES.describe(result)))
    assert {"Verdicts with the leak", "Verdicts without the leak"} <= set(page.within("h2"))
    assert ("Effects without the leak" in page.within("h2")) == others


@pytest.fixture
def table():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 150))
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": 2 * a + b + noise})


def test_the_selected_subset_is_listed_first_whatever_its_rank(table):
    result = select_features(table, max_features=1)
    assert [it.rank for it in result.candidates] == list(range(1, len(result.candidates) + 1))
    assert not result.candidates[0].selected
    section = next(it for it in FEATURES.describe(result).sections if it.title == "Best subsets")
    first, *_, last = section.blocks[0].rows
    assert first[:2] == ["Selected: a", "1.00"]
    assert last[:3] == ["All columns", "0.00", "ruled out"]


def test_a_frame_can_be_piped_into_the_command_of_its_report(table):
    result = select_features(table, exclude="b")
    words = shlex.split(rerun_command(FEATURES.name, FEATURES.spec, result.spec))[1:]
    again = CliRunner().invoke(cli.occam, [*words, "--json"], input=table.write_csv())
    assert json.loads(again.stdout)["selected"] == result.selected == ["a"]


def test_a_partial_dependence_is_called_one(table):
    result = select_features(table)
    result.effects[0].kind = "partial dependence"
    captions = {plot.name: plot.caption for plot in FEATURES.describe(result).plots()}
    assert captions["effect a"].startswith("Partial dependence. Rises")
    assert captions["effect b"].startswith("Rises")
