"""Predictions averaged over subsets, the columns that they need, and curves beyond their range."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from scipy.special import logit

import selection
from occam import InputError
from occam.store.models import read_model, write_model
from selection import EvidenceSelector, select_features
from selection.features.averaging import thinned


def saved(table, folder, **options):
    result = select_features(table, save=str(folder), **options)
    return result, selection.load_model(folder)


def codes(predictions):
    return [note.code for note in predictions.notes]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two measurements of the one cause, between which the rows cannot decide."""
    random = np.random.default_rng(0)
    cause, error, noise = random.normal(size=(3, 60))
    half = pl.DataFrame({"a": cause + error / 20, "b": cause - error / 20})
    swapped = half.select(a="b", b="a")
    y = np.r_[2 * cause + noise, 2 * cause + noise + random.normal(size=60) / 10]
    table = pl.concat([half, swapped]).with_columns(y=y)
    folder = tmp_path_factory.mktemp("twins")
    options = {"family": "linear", "noise": "independent", "max_features": 1}
    return table, options, *saved(table, folder / "model", **options), folder


def test_the_average_has_the_moments_of_the_mixture_of_separate_fits(twins):
    table, options, result, model, folder = twins
    new = pl.DataFrame({"a": [1.0, 2.0, -1.0], "b": [1.0, -2.0, 0.5]})
    alone, logs = [], []
    for each in result.candidates:
        if len(each.features) == 1:
            rest = sorted({"a", "b"}.difference(each.features))
            _, own = saved(table, folder / "own", keep=each.features, exclude=rest, **options)
            alone.append(own.predict(new).frame["prediction", "sd"].to_numpy())
            logs.append(each.log_evidence + each.log_prior)
    chances, (means, sds) = np.exp(logs - np.logaddexp.reduce(logs)), np.transpose(alone)
    found = model.predict(new).frame
    assert len(chances) == 2
    assert found["prediction"].to_numpy() == pytest.approx(means @ chances, abs=0.1)
    variance = (means**2 + sds**2) @ chances - (means @ chances) ** 2
    assert found["sd"].to_numpy() == pytest.approx(np.sqrt(variance), rel=0.03)
    assert found["sd"][1] > 3 * found["sd"][0]


@pytest.mark.parametrize("other", ["absent", "unreadable"])
def test_the_selected_columns_are_enough(twins, other):
    table, options, result, model, folder = twins
    (rival,) = {"a", "b"}.difference(result.selected)
    assert list(model.features) == result.selected
    assert rival in model.optional
    new = table[result.selected]
    found = model.predict(new if other == "absent" else new.with_columns(pl.lit("?x").alias(rival)))
    _, alone = saved(table[[*result.selected, "y"]], folder / "alone", **options)
    expected = alone.predict(new).frame.to_numpy()
    assert found.frame.to_numpy() == pytest.approx(expected, abs=0.02)
    assert codes(found) == ["fewer_subsets"]
    assert repr(rival) in found.notes[0].message
    with pytest.raises(InputError, match="which the model needs"):
        model.predict(table.drop(result.selected))


def test_a_clear_answer_reads_no_dropped_column(tmp_path):
    result, model = saved("configs/rents.csv", tmp_path)
    assert (set(model.features), model.optional) == (set(result.selected), ())


@pytest.mark.parametrize("name", ["rival_weights", "rival_covariances"])
def test_damaged_rivals_are_refused(twins, tmp_path, name):
    stored = read_model(twins[-1] / "model")
    arrays = {**stored.arrays, name: stored.arrays[name][:-1]}
    write_model(tmp_path, stored.kind, stored.description, arrays)
    with pytest.raises(InputError, match="do not fit"):
        selection.load_model(tmp_path)


def test_a_known_group_is_not_counted_twice(tmp_path):
    """A doubtful column that describes the groups takes a part of their effects where it is in."""
    random = np.random.default_rng(3)
    group, size = np.repeat(np.arange(12), 30), random.normal(size=12)
    level = 0.5 * size + 3 * random.normal(size=12)
    x = random.normal(size=360)
    y = x + level[group] + random.normal(size=360) / 4
    table = pl.DataFrame({"g": [f"g{it}" for it in group], "size": size[group], "x": x, "y": y})
    result, model = saved(table, tmp_path, group_by="g", family="linear")
    assert 0.15 < next(it.probability for it in result.features if it.name == "size") < 0.85
    found = model.predict(table, explain=True).frame
    assert np.abs(found["prediction"].to_numpy() - x - level[group]).max() < 0.2
    assert found["total"].to_numpy() == pytest.approx(found["prediction"].to_numpy())
    assert found["effect(g)"].std() > 1


def test_on_a_wide_table_the_average_beats_the_selected_columns():
    random = np.random.default_rng(0)
    y = np.arange(1040) % 2
    x = random.normal(size=(1040, 120))
    x[:, :30] += 1.1 * y[:, None]
    selector = EvidenceSelector("linear", interactions=0, effort=0.1).fit(x[:40], y[:40])
    kept = {f"x{at}": x[40:, at] for at in selector.get_support(indices=True)}
    alone = selector.model_.predict(kept).frame["prediction"].cast(int).to_numpy()
    assert np.mean(selector.predict(x[40:]) == y[40:]) > np.mean(alone == y[40:]) + 0.04
    odds = logit(selector.predict_proba(x[40:])[:, 1])
    assert selector.explain(x[40:])["total"].to_numpy() == pytest.approx(odds)


@pytest.mark.parametrize("most", [4, 30, 500])
def test_thinning_keeps_the_large_chances_and_the_mass_of_every_stretch(most):
    chances = np.r_[0.4, np.sort(np.random.default_rng(0).dirichlet(np.ones(300)))[::-1] * 0.6]
    kept = thinned(chances, most)
    assert kept[0] == 0.4
    assert np.count_nonzero(kept) <= most
    assert np.abs(np.cumsum(kept - chances)).max() <= kept[1:].max() / 2 + 1e-12


def rising(scale):
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 300)
    return pl.DataFrame({"x": x, "y": scale(x / 3 + random.normal(size=300) / 10)})


@pytest.mark.parametrize(
    ("family", "scale"), [("additive", np.asarray), ("additive", np.exp), ("nam", np.asarray)]
)
def test_far_outside_its_range_a_curve_levels_off_and_its_band_widens(tmp_path, family, scale):
    _, model = saved(rising(scale), tmp_path, family=family)
    x = np.array([-60, -30, 9.0, 10.5, 30, 60])
    found = model.predict({"x": x}).frame
    mean, lower, upper = found["prediction", "lower", "upper"].to_numpy().T
    assert mean[2:4] == pytest.approx(scale(x[2:4] / 3), rel=0.05)
    assert mean[[0, 5]] == pytest.approx(mean[[1, 4]], rel=0.01)
    assert mean[3] < mean[5] < 1.05 * scale(15 / 3)
    assert (np.diff((upper - lower)[2:]) > 0).all()
    covered = (lower < scale(x / 3)) & (scale(x / 3) < upper)
    assert covered[2:4].all() if scale is np.exp else covered.all()


@pytest.mark.parametrize("kind", ["log", "counts", "times"])
def test_on_a_log_scale_the_band_levels_off_too(tmp_path, kind):
    random = np.random.default_rng(0)
    x = random.uniform(0, 3, 300)
    columns, options = {
        "log": ({"y": np.exp(x + random.normal(size=300) / 4)}, {}),
        "counts": ({"y": random.poisson(np.exp(1 + x))}, {}),
        "times": (
            {"y": np.exp(x) * random.weibull(3, 300), "event": random.random(300) < 0.9},
            {"target": "y", "event": "event"},
        ),
    }[kind]
    _, model = saved(pl.DataFrame({"x": x, **columns}), tmp_path, **options)
    found = model.predict({"x": [-1e9, 6.0, 1e3, 1e9]}).frame
    mean, lower, upper = found["prediction", "lower", "upper"].to_numpy().T
    assert ((lower <= mean) & (5 * mean < upper) & (upper < 200 * mean)).all()
    assert upper[1] > np.exp(6 + (kind == "counts"))  # a range further out, the trend may go on
    assert upper[3] == pytest.approx(upper[2])


@pytest.mark.parametrize("shape", ["line", "curve", "many small lines"])
def test_the_band_of_a_row_with_a_blank_holds_what_the_blank_may_hide(tmp_path, shape):
    random = np.random.default_rng(0)
    x = np.c_[np.tile(random.normal(size=400), 3), random.normal(size=(1200, 7))]
    hidden = 3 * np.sin(2 * x[:, 0]) if shape == "curve" else 3 * x[:, 0]
    others = 0.3 * x[:, 1:].sum(axis=1) * (shape == "many small lines")
    table = pl.DataFrame(x).with_columns(y=hidden + others + random.normal(size=1200))
    _, model = saved(table[:400], tmp_path)
    found = model.predict(table[400:].with_columns(column_0=np.nan)).frame
    assert found["sd"].mean() == pytest.approx(np.hypot(hidden.std(), 1), rel=0.06)
    assert table["y"][400:].is_between(found["lower"], found["upper"]).mean() > 0.93


def test_a_straight_line_goes_on(tmp_path):
    _, model = saved(rising(np.asarray), tmp_path, family="linear")
    assert model.predict({"x": [300.0]}).frame["prediction"][0] == pytest.approx(100, rel=0.02)


def test_a_wide_tables_curves_are_refined(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(size=(1400, 60))
    mean = 3 * x[:, 0] + np.sin(2 * np.pi * 9 * x[:, 0]) + x[:, 1]
    table = pl.DataFrame(x).with_columns(y=mean + random.normal(size=1400) / 5)
    result, model = saved(table[:900], tmp_path)
    assert result.selected == ["column_0", "column_1"]
    errors = model.predict(table[900:]).frame["prediction"].to_numpy() - mean[900:]
    assert np.sqrt(np.mean(errors**2)) < 0.2  # a curve that missed the waves would have 0.7


def test_under_fdr_the_selected_columns_are_still_enough(twins, tmp_path):
    table, options, *_ = twins
    result, model = saved(table, tmp_path, fdr=0.05, **(options | {"max_features": None}))
    assert len(result.selected) == 1
    found = model.predict(table[result.selected]).frame["prediction"]
    assert np.corrcoef(found, table["y"])[0, 1] > 0.8


def test_a_fine_joint_term_predicts_a_surface_that_a_pair_cannot(tmp_path):
    random = np.random.default_rng(0)
    u, v = random.uniform(-1, 1, (2, 800))
    mean = u + v + np.cos(9 * np.hypot(u, v)) / 2
    y = mean + random.normal(size=800) / 20
    table = pl.DataFrame({"u": u, "v": v, "y": y})
    result, model = saved(table[:300], tmp_path, noise="normal")
    found = model.predict(table[300:], explain=True).frame
    assert "fine_term" in codes(result)
    assert np.sqrt(np.mean((found["prediction"].to_numpy() - mean[300:]) ** 2)) < 0.08
    assert 0.9 < found.select(pl.lit(y[300:]).is_between("lower", "upper").mean()).item() < 0.995
    assert found["total"].to_numpy() == pytest.approx(found["prediction"].to_numpy())


@pytest.mark.parametrize("seed", range(2))
def test_no_fine_term_repeats_a_series_through_columns_that_wander(tmp_path, seed):
    steps = np.random.default_rng(seed).normal(size=(3, 300))
    u, v, noise = lfilter([0.2], [1, -0.98], steps)
    result, _ = saved(pl.DataFrame({"u": u, "v": v, "y": 2 * u + 2 * v + noise}), tmp_path)
    assert (result.selected, result.noise.chosen.order is None) == (["u", "v"], False)
    assert "fine_term" not in codes(result)


def test_one_more_repeat_of_a_recipe_gets_that_recipes_own_effect(tmp_path):
    """Without it the error would be 1, the deviation of the effect."""
    random = np.random.default_rng(0)
    recipes, own = np.repeat(random.normal(size=(150, 2)), 4, axis=0), random.normal(size=150)
    age = random.uniform(size=600)
    mean = 2 * recipes.sum(axis=1) + 3 * age + np.repeat(own, 4)
    table = pl.DataFrame(recipes).with_columns(age=age, y=mean + random.normal(size=600) / 5)
    order = random.permutation(600)
    result, model = saved(table[order[:500]], tmp_path, effort=0.2)
    assert "repeated rows" in result.noise.chosen.description
    found = model.predict(table[order[500:]]).frame["prediction"].to_numpy()
    assert np.sqrt(np.mean((found - mean[order[500:]]) ** 2)) < 0.4
