import numpy as np
import pytest

import selection
from occam.report.html import render_html
from selection.kinds import FEATURES


def test_slices_and_their_bands_agree_with_least_squares(parse):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, 600), rng.uniform(-1, 1, 600).round(2)
    y = 3 * a * b + a + b + rng.normal(0, 0.2, 600)
    result = selection.select_features({"a": a, "b": b, "y": y}, family="linear", interactions=1)
    design = np.c_[a, b, a * b]
    centred = design - design.mean(axis=0)
    weights, (squares,), *_ = np.linalg.lstsq(centred, y - y.mean())
    covariance = squares / (600 - 4) * np.linalg.inv(centred.T @ centred)
    (effect,) = result.pair_effects
    assert (effect.feature, effect.given, len(effect.bands)) == ("a", "b", 3)
    for band in effect.bands:
        x, at = np.array(effect.x), float(band.label)
        rows = np.c_[x, at + 0 * x, at * x] - design.mean(axis=0)
        sd = np.sqrt(np.sum(rows @ covariance * rows, axis=1))
        np.testing.assert_allclose(band.mean, rows @ weights, atol=0.005)
        np.testing.assert_allclose(np.subtract(band.upper, band.mean), 1.96 * sd, rtol=0.03)
    assert f"b = {effect.bands[0].label}" in parse(render_html(FEATURES.describe(result))).within(
        "svg"
    )


@pytest.mark.filterwarnings("error")
def test_a_pair_of_categories_has_a_figure_for_each_class(parse):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 3, (2, 500))
    label = np.where(rng.random(500) < 0.8, (a + b) % 3, rng.integers(0, 3, 500))
    names = np.array(["p", "q", "r"])
    columns = {"a": names[a], "b": names[b], "y": np.array(["u", "v", "w"])[label]}
    result = selection.select_features(columns, interactions=1)
    assert [effect.of for effect in result.pair_effects] == ["u", "v", "w"]
    first = result.pair_effects[0]
    assert [int(np.argmax(band.mean)) for band in first.bands] == [0, 2, 1]
    assert "log odds of w" in parse(render_html(FEATURES.describe(result))).within("svg")
