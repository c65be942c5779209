"""The model in which all columns matter a little, and its weight in predictions."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize_scalar
from sklearn.linear_model import BayesianRidge

import selection
from selection import select_features
from selection.features.additive.joint_term import NumberAxis
from selection.features.additive.pooled_term import VARIANCE, PooledTerm
from selection.features.dense_model import stacking


def saved(table, folder, **options):
    result = select_features(table, save=str(folder), **{"effort": 0.1, **options})
    return result, selection.load_model(folder)


def has_dense(result):
    return "dense_model" in [note.code for note in result.notes]


def many_small_effects(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    return x, x @ random.choice([-1.0, 1.0], columns) / np.sqrt(columns), random


def test_principal_components_give_the_prior_of_a_line_for_each_column():
    x = np.random.default_rng(0).normal(size=(90, 50))
    data = {f"x{at}": each for at, each in enumerate(x)}
    fitted = {name: each[:20] for name, each in data.items()}
    axes = [NumberAxis.fit(*each) for each in fitted.items()]
    term = PooledTerm.fit(axes, fitted, most=100)
    lines = np.vstack([it.coordinates(data[it.feature]) for it in axes])
    lines -= lines[:, :20].mean(axis=1, keepdims=True)
    expected = VARIANCE * lines[:, :20].T @ lines / lines[:, :20].var(axis=1).sum()
    columns = term.columns(data, slice(None))
    assert len(columns) == 19
    assert columns[:, :20].T * term.shapes() @ columns == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("total", [-200.0, -4.0, 3.0, 200.0])
def test_the_share_is_that_of_the_best_mixture(total):
    gains = np.random.default_rng(0).normal(size=300) / 3
    ratios = np.exp(gains - gains.mean() + total / 300)
    best = minimize_scalar(lambda w: -np.log(w * ratios + 1 - w).sum(), bounds=(0, 1))
    assert stacking(gains + 5, total) == pytest.approx((best.x, -best.fun), abs=0.01)


@pytest.fixture(scope="module")
def shared_work(tmp_path_factory):
    x, mean, random = many_small_effects(1080, 40)
    table = pl.DataFrame(x).with_columns(y=mean + random.normal(size=1080) / 2)
    folder = tmp_path_factory.mktemp("dense")
    return table, mean, folder, *saved(table[:80], folder, noise="normal")


def test_many_small_effects_are_predicted_nearly_as_by_ridge_regression(shared_work):
    table, mean, _, result, model = shared_work
    x, y = table.drop("y").to_numpy(), table["y"].to_numpy()
    ridge = np.std(BayesianRidge().fit(x[:80], y[:80]).predict(x[80:]) - mean[80:])
    found = model.predict(table[80:]).frame
    alone = model.predict(table[80:][[*result.selected, "y"]]).frame
    assert has_dense(result)
    assert np.std(found["prediction"].to_numpy() - mean[80:]) < 1.25 * ridge
    assert np.std(alone["prediction"].to_numpy() - mean[80:]) > 1.5 * ridge
    assert 0.9 < found.select(pl.lit(y[80:]).is_between("lower", "upper").mean()).item() < 0.99


def test_each_column_has_its_own_effect_in_an_explanation(shared_work):
    table, _, _, _, model = shared_work
    found = model.predict(table[80:], explain=True).frame
    assert found["total"].to_numpy() == pytest.approx(found["prediction"].to_numpy())
    for name in table.drop("y").columns:
        assert abs(np.corrcoef(found[f"effect({name})"], table[80:][name])[0, 1]) > 0.7


def test_a_few_strong_effects_leave_it_no_weight(tmp_path):
    x, _, random = many_small_effects(200, 30)
    table = pl.DataFrame(x).with_columns(y=x[:, 0] - x[:, 1] + random.normal(size=200) / 2)
    assert not has_dense(saved(table, tmp_path)[0])


def test_a_cap_on_the_columns_holds_for_predictions(shared_work, tmp_path):
    assert not has_dense(saved(shared_work[0][:80], tmp_path, max_features=5)[0])


def test_a_mild_function_of_all_columns_is_found_without_storing_a_row(tmp_path):
    x, mean, random = many_small_effects(700, 8)
    mean += (mean**2 - 1) / 5
    table = pl.DataFrame(x).with_columns(y=mean + random.normal(size=700) / 2)
    _, model = saved(table[:150], tmp_path, noise="normal")
    found = model.predict(table[150:], explain=True).frame
    assert np.corrcoef(found["effect(all columns together)"], mean[150:] ** 2)[0, 1] > 0.3
    terms = json.loads((tmp_path / "model.json").read_text())["model"]["predictor"]["other_terms"]
    landmarks = np.vstack([each["landmarks"] for each in terms[-1]["inputs"]]).T
    assert np.linalg.norm(landmarks[:, None] - x[:150], axis=2).min() > 0.4


@pytest.mark.parametrize("target", ["classes", "ordinal", "counts", "survival"])
def test_it_helps_with_every_target_beside_levels_and_blanks(tmp_path, target):
    x, mean, random = many_small_effects(900, 24)
    noisy = 2 * mean + random.logistic(size=900) / 2
    grades = np.digitize(noisy, [-1, 1])
    y, options = {
        "classes": (np.array(["low", "mid", "high"])[grades], {"task": "multiclass"}),
        "ordinal": (grades, {"task": "ordinal"}),
        "counts": (random.poisson(np.exp(mean / 2 + 0.5)), {"task": "poisson"}),
        "survival": (np.exp(noisy / 2), {"event": "seen"}),
    }[target]
    x[random.uniform(size=x.shape) < 0.03] = np.nan
    table = pl.DataFrame(x).with_columns(kind=random.choice(list("abc"), 900), y=y)
    if target == "survival":
        table = table.with_columns(seen=random.uniform(size=900) < 0.8)
    result, model = saved(table[:100], tmp_path, target="y", effort=0.05, **options)
    new = table[100:].with_columns(kind=pl.lit("unseen"))

    def agreement(rows):
        found = model.predict(rows, explain=True).frame
        score = found["p(high)"] - found["p(low)"] if target == "classes" else found["total"]
        return abs(np.corrcoef(score, mean[100:])[0, 1]) if score.std() else 0.0

    assert has_dense(result)
    assert agreement(new) > max(0.65, agreement(new[[*result.selected, "y"]]))


def test_both_sides_pay_for_the_parameters_of_the_noise(tmp_path):
    """Ten thresholds cost some 15 nats, which would hand the dense model all the weight."""
    x, _, random = many_small_effects(500, 12)
    grades = np.digitize(2 * x[:, 0] + random.logistic(size=500), np.linspace(-4, 4, 10))
    assert not has_dense(saved(pl.DataFrame(x).with_columns(y=grades), tmp_path, task="ordinal")[0])
