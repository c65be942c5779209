"""The joint term, on tables whose effects of three columns or more are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import selection
from benchmarks.noise_tables import faulty_table
from selection import select_features
from selection.features.joint import offer
from tests.compatibility.stored import occam

ROWS, TIMES = 400, " \N{MULTIPLICATION SIGN} "
THREE = ["x0", "x1", "x2"]


def draw(columns=8, rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(-2, 2, (columns, rows)), random


def table(x, **more):
    return pl.DataFrame({**{f"x{at}": column for at, column in enumerate(x)}, **more})


def product(x):
    return np.tanh(x[0]) * np.tanh(x[1]) * np.tanh(x[2])


def by_name(result):
    return {each.name: each for each in result.features}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A product of three columns, beside a fourth that acts alone."""
    folder, (x, random) = tmp_path_factory.mktemp("joint"), draw()
    table(x, y=3 * product(x) + x[3] + random.normal(size=ROWS) / 3).write_csv(folder / "t.csv")
    return select_features(folder / "t.csv", save=str(folder / "model")), folder


def test_three_columns_without_effects_of_their_own(fitted):
    result, _ = fitted
    assert result.selected == [*THREE, "x3"]
    assert (result.joint.features, result.joint.verdict) == (THREE, "keep")
    assert not result.interactions
    for each in result.joint.columns:
        column = by_name(result)[each.name]
        assert (each.verdict, column.verdict) == ("keep", "keep")
        assert min(each.log_bayes_factor, column.log_bayes_factor) > 100
    (best,) = result.chosen()
    assert best.joint == THREE
    assert best.name.endswith(f"x3 + {TIMES.join(THREE)}")
    assert [each.feature for each in result.effects if each.size > 0.1] == ["x3"]


def test_the_map_has_the_signs_of_the_product(fitted):
    grid = fitted[0].joint.map
    means = np.reshape(np.array(grid.means, float), [len(each) for each in grid.bins])
    signs = np.sign([-1, -1, -1, 1, 1, 1])
    assert sum(grid.counts) == ROWS
    for panel, sign in (means[0], -1), (means[-1], 1):
        assert np.nanmean(sign * np.outer(signs, signs) * panel) > 0.8


def test_a_saved_model_predicts_and_explains_new_rows(fitted):
    x, random = draw(seed=1)
    found = selection.load_model(fitted[1] / "model").predict(table(x), explain=True).frame
    truth = 3 * product(x)
    assert np.std(found[f"effect({TIMES.join(THREE)})"].to_numpy() - truth) < 0.25 * truth.std()
    y = truth + x[3] + random.normal(size=ROWS) / 3
    assert 0.91 < np.mean((found["lower"].to_numpy() < y) & (y < found["upper"].to_numpy())) < 0.99


def test_every_report_says_so(fitted):
    result, folder = fitted
    (folder / "result.json").write_text(result.model_dump_json())
    printed = occam("select", "features", folder / "t.csv").stdout
    assert "3 columns act together" in " ".join(printed.split())
    occam("report", folder / "result.json", "--out", folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Length scale" in page
    assert "What the joint term adds" in page


@pytest.mark.parametrize("size", [3, 4])
def test_the_parity_of_flags_among_many(size):
    x, random = draw(30)
    flags = np.where(x > 0, "on", "off")
    odd = ((x[5 : 5 + size] > 0).sum(axis=0) % 2 == 1) ^ (random.random(ROWS) < 0.05)
    result = select_features(table(flags, y=np.where(odd, "odd", "even")))
    assert result.selected == result.joint.features == [f"x{5 + at}" for at in range(size)]


TARGETS = {
    "counts": lambda f, random: {"y": random.poisson(np.exp(1 + 2 * f))},
    "three classes": lambda f, random: {
        "y": np.array(["p", "q", "r"])[
            (np.outer([6, 0, -6], f) + random.gumbel(size=(3, len(f)))).argmax(axis=0)
        ]
    },
    "survival": lambda f, random: {
        "status": (random.random(len(f)) < 0.8).astype(int),
        "y": random.exponential(np.exp(3 * f)),
    },
}


@pytest.mark.parametrize("kind", TARGETS)
def test_other_likelihoods(kind):
    x, random = draw(5)
    options = {"event": "status", "target": "y"} if kind == "survival" else {}
    result = select_features(table(x, **TARGETS[kind](product(x), random)), **options)
    assert result.selected == result.joint.features == THREE


def test_categories_blanks_and_unseen_levels(tmp_path):
    x, random = draw(4)
    level = random.integers(3, size=ROWS)
    y = np.tanh(x[0]) * np.tanh(x[1]) * np.array([-2, 0, 2])[level] + random.normal(size=ROWS) / 4
    x[0, :20] = np.nan
    frame = table(x, kind=np.array(["a", "b", "c"])[level], y=y)
    assert select_features(frame, save=str(tmp_path)).joint.features == ["x0", "x1", "kind"]
    new = table(np.full((4, 3), 1.5), kind=["a", "c", "never seen"])
    found = selection.load_model(tmp_path).predict(new).frame
    assert found["prediction"][:2].to_list() == pytest.approx([-1.64, 1.64], abs=0.4)
    assert found["sd"][2] > 2 * found["sd"][0]


def test_a_near_copy_shares_a_columns_probability():
    x, random = draw(5)
    y = 2 * product(x) + random.normal(size=ROWS) / 2
    x[[2, 4]] = x[2] + random.normal(size=(2, ROWS)) / 50
    found = by_name(select_features(table(x, y=y)))
    chances = found["x2"].probability, found["x4"].probability
    assert 0.1 < min(chances) < max(chances) < 0.9
    assert sum(chances) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("signal", [0.0, 1.0])
def test_none_is_offered_for_noise_or_a_sum(monkeypatch, seed, signal):
    x, random = draw(12, seed=seed)
    y = signal * (np.sin(2 * x[0]) + x[1] ** 2 + np.sign(x[2]) + x[3]) + random.normal(size=ROWS)
    monkeypatch.delattr(offer.ColumnSearch, "best")
    assert select_features(table(x, y=y)).joint is None


def test_past_the_gate_noise_still_earns_no_term(monkeypatch):
    x, random = draw()
    monkeypatch.setattr(offer, "_promising", lambda *_: [range(8)])
    result = select_features(table(x, y=x[0] + x[1] ** 2 + x[2] + random.normal(size=ROWS)))
    assert (result.joint, result.selected) == (None, THREE)


@pytest.mark.parametrize(
    "options", [{"interactions": 0}, {"family": "linear"}, {"max_features": 2}]
)
def test_options_that_rule_it_out(fitted, options):
    result = select_features(fitted[1] / "t.csv", **options)
    assert (result.joint, result.selected) == (None, ["x3"])


def test_max_features_counts_its_columns():
    x, random = draw(5)
    result = select_features(
        table(x, y=expit(8 * product(x)) + x[3] / 10 + random.normal(size=ROWS) / 10),
        max_features=3,
    )
    assert result.selected == result.joint.features == THREE


def test_the_criteria_can_score_it():
    x, random = draw(4, rows=150)
    frame = table(x, y=3 * product(x) + random.normal(size=150) / 3)
    result = select_features(frame, also=["loo", "validation"], noise="normal")
    (best,), empty = result.chosen(), next(it for it in result.candidates if not it.features)
    assert best.joint == THREE
    assert all(best.criteria[it] > empty.criteria[it] + 5 for it in ("loo", "validation"))


def normal_product(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(6, ROWS))
    return x, x[:3].prod(axis=0), random


@pytest.mark.parametrize("seed", [2, 4])
def test_the_long_tails_of_a_product_are_no_errors_and_inflate_no_prediction(seed):
    x, effect, random = normal_product(seed)
    result = select_features(table(x, y=effect + random.normal(size=ROWS) / 10))
    assert (result.joint.features, result.noise.set_aside) == (THREE, [])
    assert result.held_out.score < result.held_out.baseline


def test_counts_that_a_product_explains_come_back():
    x, effect, random = normal_product(1)
    result = select_features(table(x, y=random.poisson(np.exp(1 + effect / 2))))
    assert (result.joint.features, result.noise.set_aside) == (THREE, [])
    assert result.noise.chosen.distribution == "poisson"


def test_a_typo_in_a_corner_is_still_set_aside():
    x, effect, random = normal_product(2)
    y = effect + random.normal(size=ROWS) / 10
    y[typo := np.argsort(-np.abs(effect))[8]] *= 100
    result = select_features(table(x, y=y))
    assert (result.joint.features, result.noise.set_aside) == (THREE, [typo + 1])
    assert result.noise.chosen.scale == "identity"
    assert result.held_out.score < 0.4


def test_columns_that_wander_like_the_noise_stay_out_of_the_term():
    frame = faulty_table(["series"], "number", 3).frame
    effect = 3 * product(frame.select(THREE).to_numpy().T)
    result = select_features(frame.with_columns(y=frame["y"] + effect), target="y")
    assert result.selected == result.joint.features == THREE


@pytest.mark.parametrize("seed", range(4))
def test_the_scale_is_weighed_again_beside_a_product(seed):
    x, effect, random = normal_product(seed)
    result = select_features(table(x, y=effect + 0.3 * random.normal(size=ROWS)))
    assert (result.joint.features, result.noise.chosen.scale) == (THREE, "identity")
    assert result.held_out.score < 0.35  # the noise alone gives 0.3
