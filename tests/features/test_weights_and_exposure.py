"""Weighted rows and rates, against expanded tables and scikit-learn's weighted fits."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from occam.errors import InputError
from selection import EvidenceSelector, load_model, select_features

LINEAR = {"family": "linear", "interactions": 0}
NEW = pl.DataFrame({"x": [-1.0, 0.5]})


def cells(seed=0):
    """Return 900 answers to three questions, and the same as a table of counts."""
    random = np.random.default_rng(seed)
    a, b = random.integers(0, 3, (2, 900))
    y = np.array(["no", "yes"])[(a - 1 + random.logistic(size=900) > 0).astype(int)]
    rows = pl.DataFrame({"a": np.array([*"pqr"])[a], "b": np.array([*"uvw"])[b], "y": y})
    return rows, rows.group_by(pl.all(), maintain_order=True).len("n")


def survey(rows=3000, seed=0):
    """Return rows whose slope is 2 where they weigh much, and else 0."""
    random = np.random.default_rng(seed)
    x, heavy = random.normal(size=rows), random.random(rows) < 0.3
    y = 2 * x * heavy + random.normal(size=rows)
    return pl.DataFrame({"x": x, "w": np.where(heavy, 7.3, 1.1), "y": y})


def factors(result):
    return [each.log_bayes_factor for each in result.features if each.verdict != "excluded"]


def test_frequency_weights_give_the_answer_of_the_expanded_table():
    rows, counted = cells()
    empty = pl.DataFrame([["z"], ["u"], ["maybe"], [0]], counted.schema)
    whole, short = select_features(rows), select_features(pl.concat([counted, empty]), weights="n")
    assert (short.data.n, short.classes, short.selected) == (900, ["no", "yes"], ["a"])
    assert short.chosen()[0].log_evidence == pytest.approx(whole.chosen()[0].log_evidence, abs=1e-3)
    assert factors(short) == pytest.approx(factors(whole), abs=1e-3)


def test_counts_too_large_to_expand_still_count_in_full():
    counted = cells()[1].with_columns(pl.col("n") * 1001 + pl.int_range(pl.len()))
    result = select_features(counted, weights="n", interactions=0)
    shares = counted.group_by("y").agg(pl.col("n").sum())["n"].to_numpy()
    empty = next(each for each in result.candidates if not each.features)
    assert empty.fit == pytest.approx(shares @ np.log(shares / shares.sum()), abs=0.01)


@pytest.mark.parametrize("factor", [1e-3, 10, 1e4])
def test_the_unit_of_sampling_weights_changes_nothing(factor):
    frame = survey(300)
    one, other = (
        select_features(frame.with_columns((pl.col("w") * it).round(9)), weights="w", **LINEAR)
        for it in (1, factor)
    )
    assert factors(other) == pytest.approx(factors(one), abs=1e-4)


@pytest.mark.parametrize("unit", [500, 3], ids=["survey", "small whole numbers"])
def test_uneven_sampling_weights_find_no_more_noise_than_even_ones(unit):
    found = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        frame = pl.DataFrame(random.normal(size=(400, 6)), [*"abcde", "y"])
        weighted = frame.with_columns(
            w=np.round(unit * random.lognormal(0, 1.2, 400)) + 1 + 19 * (unit > 3)
        )
        found += len(select_features(weighted, weights="w", noise="normal", **LINEAR).selected)
    assert found <= 1


@pytest.mark.parametrize("kind", ["numbers", "classes", "counts"])
def test_sampling_weights_give_the_weighted_fit(kind, tmp_path):
    frame = survey()
    y = frame["y"].to_numpy()
    y, peer, options = {
        "numbers": (y, LinearRegression(), {"noise": "normal"}),
        "classes": (y > 0, LogisticRegression(C=1e6), {}),
        "counts": (np.round(np.exp(y / 4)), PoissonRegressor(alpha=0), {"noise": "poisson"}),
    }[kind]
    select_features(frame.with_columns(y=y), weights="w", save=tmp_path / "m", **options, **LINEAR)
    peer.fit(frame.select("x").to_numpy(), y, sample_weight=frame["w"])
    found = load_model(tmp_path / "m").predict(NEW).frame
    if kind == "classes":
        assert found[:, -1].to_numpy() == pytest.approx(
            peer.predict_proba(NEW.to_numpy())[:, 1], abs=0.005
        )
    else:
        assert found["prediction"].to_numpy() == pytest.approx(peer.predict(NEW.to_numpy()), 0.01)


def means_of_samples(seed, common=0.0, rows=200):
    """Return rows that are each the mean of n draws, and in which only `a` matters."""
    random = np.random.default_rng(seed)
    x, n = random.normal(size=(rows, 6)), np.ceil(random.lognormal(2.5, 1.1, rows))
    y = x[:, 0] / 2 + np.sqrt(9 / n + common) * random.normal(size=rows)
    return pl.DataFrame(x, [*"abcdef"]).with_columns(n=n.astype(int), y=y)


def weights_note(result):
    return next(each.message for each in result.notes if each.code == "weights")


@pytest.mark.parametrize("common", [0.0, 0.3])
def test_the_sizes_of_samples_are_read_as_precisions_and_find_no_noise(common):
    results = [select_features(means_of_samples(it, common), weights="n") for it in range(6)]
    assert all(it.data.n == 200 and "holds precisions" in weights_note(it) for it in results)
    assert all("a" in it.selected for it in results)
    assert sum(len(it.selected) - 1 for it in results) <= 1
    shared = sum("that all rows have" in weights_note(it) for it in results)
    assert shared == 6 if common else shared <= 2


def test_survey_weights_are_not_read_as_precisions():
    assert "holds sampling weights" in weights_note(select_features(survey(400), weights="w"))


def test_precisions_give_weighted_least_squares(tmp_path):
    frame = means_of_samples(0, rows=2000).select("n", "y", x="a")
    x, y, n = frame.select("x").to_numpy(), frame["y"].to_numpy(), frame["n"].to_numpy()
    peer = LinearRegression().fit(x, y, sample_weight=n)
    options = {"weights": "n", "weight_kind": "precision", "target": "y"}
    result = select_features(frame, save=tmp_path / "m", **options, **LINEAR)
    found, variance = load_model(tmp_path / "m").predict(NEW).frame, n @ (y - peer.predict(x)) ** 2
    assert found["prediction"].to_numpy() == pytest.approx(peer.predict(NEW.to_numpy()), abs=2e-3)
    assert found["sd"][0] ** 2 == pytest.approx(variance / 2000 * np.mean(1 / n), rel=0.01)
    greatest = np.log(n * 2000 / (2 * np.pi * np.e * variance)).sum() / 2
    assert result.chosen()[0].fit == pytest.approx(greatest, abs=0.5)


def test_only_a_regression_has_precisions():
    with pytest.raises(InputError, match="precision is for a regression"):
        select_features(survey(50), weights="w", weight_kind="precision", task="binary")


@pytest.mark.parametrize("options", [{"family": "mlp"}, {"also": "cv"}, {"audit": True}], ids=str)
def test_what_cannot_use_sampling_weights_refuses_them(options):
    with pytest.raises(InputError, match="can use --weights only if they count rows"):
        select_features(survey(50), weights="w", **options)


def claims(rows=500, seed=0):
    """Return counts whose rate follows x, and whose exposure follows `size`."""
    random = np.random.default_rng(seed)
    x, size = random.normal(size=(2, rows))
    years = np.exp(2 + size + 0.3 * random.normal(size=rows))
    counts = random.poisson(years * np.exp(0.5 * x - 1))
    return pl.DataFrame({"x": x, "size": size, "years": years, "y": counts})


def test_an_exposure_is_an_offset_in_the_fit_and_in_predictions(tmp_path):
    frame = claims()
    result = select_features(frame, exposure="years", save=tmp_path / "m", **LINEAR)
    assert (result.task, result.selected, result.noise.chosen.name) == ("poisson", ["x"], "poisson")
    assert result.held_out.score < 4 < result.held_out.baseline
    rates = frame["y"] / frame["years"]
    peer = PoissonRegressor(alpha=0).fit(frame.select("x").to_numpy(), rates, frame["years"])
    model, expected = load_model(tmp_path / "m"), peer.predict(NEW.to_numpy())
    found = model.predict(NEW.with_columns(years=np.array([100.0, 0.0]))).frame
    assert found["prediction"].to_numpy() == pytest.approx([100 * expected[0], 0], 0.01, 1e-9)
    assert found["sd"][0] == pytest.approx(np.sqrt(100 * expected[0]), 0.05)
    bare = model.predict(NEW)
    assert bare.frame["prediction"].to_numpy() == pytest.approx(expected, 0.01)
    assert [note.code for note in bare.notes] == ["unit_exposure"]
    with pytest.raises(InputError, match="lacks the exposure 'years'"):
        model.predict(NEW.with_columns(years=pl.Series([1.0, None])))


@pytest.mark.parametrize("family", ["additive", "nam", "mlp"])
def test_every_family_and_the_criteria_use_the_exposure(family):
    result = select_features(claims(120), exposure="years", family=family, also="cv")
    assert result.selected == ["x"]
    assert result.chosen()[0].criteria["cv_rmse"] < 4


def test_a_column_that_is_the_rate_is_a_leak():
    frame = claims().with_columns(per_year=pl.col("y") / pl.col("years"))
    assert select_features(frame, exposure="years", **LINEAR).leaks == ["per_year"]


def test_the_selector_takes_both_from_x():
    frame = claims().with_columns(w=np.resize([0.5, 1.5], 500))
    selector = EvidenceSelector(exposure="years", weights=-1).fit(frame.drop("y"), frame["y"])
    assert selector.get_feature_names_out().tolist() == ["x"]
