"""Ordered classes: the fit against direct maximum likelihood, and the choice of the reading."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit, gammaln

from selection import load_model, select_features

WORDS = np.array(["none", "mild", "moderate", "severe"])
CUTS = np.array([-2.0, -1.5, 1.5])


def table(rows=800, seed=0):
    random = np.random.default_rng(seed)
    x, idle = random.normal(size=(2, rows))
    grade = np.searchsorted(CUTS, 1.2 * x + random.logistic(size=rows))
    return pl.DataFrame({"x": x, "idle": idle, "y": grade})


def test_the_probabilities_and_their_intervals_are_those_of_maximum_likelihood(tmp_path):
    frame, at = table(5000).drop("idle"), np.array([-1.0, 0.2, 2.0])
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()

    def chances(point, x):
        below = expit(np.r_[-np.inf, point[1:], np.inf][:, None] - point[0] * x)
        return np.diff(below, axis=0)

    def logs(point):
        return np.log(np.maximum(chances(point, x)[y, np.arange(len(y))], 1e-300))

    best = optimize.minimize(lambda point: -logs(point).sum(), [1, *CUTS]).x
    scores = optimize.approx_fprime(best, logs)
    draws = np.random.default_rng(0).multivariate_normal(
        best, np.linalg.inv(scores.T @ scores), 4000
    )
    lower, upper = np.quantile([chances(each, at) for each in draws], [0.025, 0.975], axis=0)
    words = frame.with_columns(y=WORDS[y])
    result = select_features(words, task="ordinal", family="linear", save=tmp_path / "model")
    found = load_model(tmp_path / "model").predict(pl.DataFrame({"x": at})).frame
    assert result.classes == WORDS.tolist()
    assert len(result.effects[0].bands) == 1
    shares = found.select(f"p({name})" for name in WORDS).to_numpy().T
    assert shares == pytest.approx(chances(best, at), abs=0.003)
    likeliest = shares.argmax(axis=0), np.arange(3)
    widths = (found["upper"] - found["lower"]).to_numpy()
    assert widths == pytest.approx((upper - lower)[likeliest], rel=0.15)


def test_unevenly_spaced_grades_are_read_as_ordered(tmp_path):
    result = select_features(table())
    assert (result.task, result.selected) == ("ordinal", ["x"])
    assert {each.task for each in result.task_choice} > {"ordinal", "multiclass"}
    result.write(tmp_path)
    assert "is read as ordered classes" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_numbers_that_are_read_as_ordered_are_still_predicted_and_scored_as_numbers(tmp_path):
    amounts, at = np.array([1, 2, 5, 10]), np.array([-1.0, 0.0, 1.0])
    frame = table(2000).with_columns(y=amounts[table(2000)["y"].to_numpy()])

    def moments(x):
        chances = np.diff(expit(np.r_[-np.inf, CUTS, np.inf] - 1.2 * x[:, None]))
        return chances @ amounts, np.sqrt(chances @ amounts**2 - (chances @ amounts) ** 2)

    result = select_features(frame, interactions=0, save=tmp_path / "model")
    assert (result.task, result.amounts) == ("ordinal", [1, 2, 5, 10])
    errors = frame["y"].to_numpy() - moments(frame["x"].to_numpy())[0]
    assert result.held_out.measure == "RMSE"
    assert result.held_out.score == pytest.approx(errors.std(), rel=0.02)
    assert result.held_out.baseline == pytest.approx(frame["y"].std(ddof=0))
    assert result.explained == pytest.approx(1 - errors.var() / frame["y"].var(), abs=0.02)
    predictions = load_model(tmp_path / "model").predict(pl.DataFrame({"x": at}))
    found = predictions.frame
    assert found.columns[:6] == ["row", "prediction", "sd", "lower", "upper", "p(1)"]
    assert found["prediction"].to_numpy() == pytest.approx(moments(at)[0], abs=0.3)
    assert found["sd"].to_numpy() == pytest.approx(moments(at)[1], abs=0.2)
    assert found.select("lower", "upper").rows()[1:] == [(1, 10), (1, 10)]
    for _ in range(2):  # the file is known as Occam's own, and so replaced
        predictions.write(tmp_path / "predictions.csv")


def test_a_rating_keeps_its_order_although_one_column_departs_from_proportional_odds(tmp_path):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 1500))
    y = np.searchsorted([-2, 0, 2], 3 * x + random.logistic(size=1500))
    y = np.where((y == 1) | (y == 2), 1 + (1.2 * z + random.logistic(size=1500) > 0), y)
    result = select_features(pl.DataFrame({"x": x, "z": z, "y": y}), family="linear")
    assert result.task != "multiclass"
    assert [len(each.bands) for each in result.effects] == [1, 1]
    assert (result.task_choice[-1].task, result.task_choice[-1].gap < 0) == ("multiclass", True)
    result.write(tmp_path)
    assert "Plain classes would gain" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_rare_grades_alone_do_not_make_numbers_plain_classes():
    random = np.random.default_rng(4)
    y = random.permutation(np.repeat([1, 2, 3, 4, 5], [55, 3, 85, 2, 55]))
    assert select_features(pl.DataFrame({"x": random.normal(size=200), "y": y})).task == "ordinal"


@pytest.mark.parametrize("counts", [[100, 1, 100], [300, 1, 2, 3, 200, 2, 1, 300]], ids=str)
def test_rare_middle_grades_cost_no_more_than_under_a_flat_prior_on_the_shares(counts):
    random, rows = np.random.default_rng(0), sum(counts)
    x, grades = random.normal(size=rows), np.repeat(np.arange(len(counts)), counts)
    y = grades[np.argsort(np.argsort(x + random.logistic(size=rows)))]
    result = select_features(pl.DataFrame({"x": x, "y": y}), interactions=0)
    flat = gammaln(len(counts)) + gammaln(np.add(counts, 1)).sum() - gammaln(rows + len(counts))
    assert result.task == "ordinal"
    assert next(it.log_evidence for it in result.candidates if not it.features) > flat - 1


@pytest.mark.parametrize("names", [np.arange(4), WORDS], ids=["numbers", "words"])
def test_classes_that_only_look_ordered_stay_plain(names):
    frame = table()
    shuffled = names[np.array([1, 3, 0, 2])[frame["y"].to_numpy()]]
    result = select_features(frame.with_columns(y=shuffled), interactions=0)
    assert (result.task, result.selected) == ("multiclass", ["x"])


@pytest.mark.parametrize("step", [1, 10])
def test_a_rounded_quantity_stays_one_in_any_unit(step):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 600)
    frame = pl.DataFrame({"x": x, "y": step * np.round(x + 0.7 * random.normal(size=600)) - 50})
    first, *others = select_features(frame).task_choice
    assert first.task == "regression"
    # Each evidence is a probability of the values, a little below that under the true model.
    gaps = (frame["y"].to_numpy() + 50) / step - x
    truth = np.log(stats.norm.cdf(gaps + 0.5, 0, 0.7) - stats.norm.cdf(gaps - 0.5, 0, 0.7)).sum()
    assert truth - 15 < first.log_evidence < truth
    assert truth - 45 < others[0].log_evidence < truth


@pytest.mark.parametrize(
    "options", [{"task": "regression"}, {"numeric": "y"}, {"noise": "normal"}], ids=str
)
def test_a_flag_settles_the_reading(options):
    result = select_features(table(200), **options)
    assert (result.task, result.task_choice) == ("regression", [])


@pytest.mark.parametrize("family", ["additive", "nam", "mlp"])
def test_every_family_and_the_criteria_use_the_order(family):
    result = select_features(table(150), task="ordinal", family=family, also="loo", interactions=0)
    best = result.chosen()[0]
    assert result.selected == ["x"]
    assert best.log_evidence < best.criteria["loo"] < best.fit
