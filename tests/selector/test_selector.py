import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import selection
from selection import EvidenceSelector


@estimator_checks.parametrize_with_checks([EvidenceSelector()])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_of_names(name):
    getattr(estimator_checks, name)("EvidenceSelector", EvidenceSelector(keep=[0]))


@pytest.fixture(scope="module")
def mixed():
    rng, n = np.random.default_rng(0), 300
    size, city = rng.normal(size=n), rng.integers(0, 3, n)
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
            "size": np.where(rng.random(n) < 0.03, np.nan, size),
            "y": pd.array(rng.integers(0, 50, n), dtype="Int64"),
            "city": pd.Categorical(np.array(["a", "b", "c"])[city]),
            "code": [f"K{at:04}" for at in rng.permutation(n)],
        },
        index=np.arange(n)[::-1] + 1000,
    )
    frame.iloc[3, 2] = frame.iloc[4, 3] = frame.iloc[5, 0] = None
    return frame, 2 * size + 2 * city + rng.normal(0, 0.5, n)


def test_a_mixed_frame_keeps_its_names_types_and_index(mixed):
    frame, y = mixed
    selector = EvidenceSelector().set_output(transform="pandas")
    pd.testing.assert_frame_equal(selector.fit_transform(frame, y), frame[["size", "city"]])
    assert list(selector.get_feature_names_out()) == ["size", "city"]
    assert list(selector.verdicts_[[1, 3, 4]]) == ["keep", "keep", "excluded"]
    assert np.isnan(selector.probabilities_[4])
    assert selector.set_output(transform="default").transform(frame).shape == (300, 2)


def test_it_finds_what_the_job_finds(mixed):
    frame, y = mixed
    selector = EvidenceSelector().fit(frame, y)
    result = selection.select_features(frame.assign(target=y), target="target")
    assert selector.result_.features == result.features
    assert list(selector.log_bayes_factors_[:4]) == [
        each.log_bayes_factor for each in result.features[:4]
    ]


def test_polars_in_and_out(mixed):
    frame, y = mixed
    frame = pl.DataFrame({"size": frame["size"].to_numpy(), "city": list(map(str, frame["city"]))})
    selector = EvidenceSelector().set_output(transform="polars")
    assert selector.fit_transform(frame, pl.Series(y)).equals(frame)


def test_in_a_cross_validated_pipeline(mixed):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        (SimpleImputer(), make_column_selector(dtype_include="number")),
    )
    pipeline = make_pipeline(EvidenceSelector().set_output(transform="pandas"), encoder, Ridge())
    assert cross_val_score(pipeline, *mixed, cv=3).min() > 0.85


def test_options_take_positions_and_labels_may_be_text():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(200, 5))
    labels = np.where(rows[:, 1] + rows[:, 2] + rng.normal(0, 0.5, 200) > 0, "yes", "no").tolist()
    selector = EvidenceSelector(exclude=[1], keep=-1, max_features=2).fit(rows, labels)
    assert list(selector.get_feature_names_out()) == ["x2", "x4"]
    assert selector.result_.task == "binary"
    with pytest.raises(ValueError, match="positions from 0 to 4"):
        EvidenceSelector(exclude=[5]).fit(rows, labels)


def test_a_leak_is_a_warning():
    rows = np.random.default_rng(2).normal(size=(80, 3))
    with pytest.warns(UserWarning, match="'x1'"):
        EvidenceSelector().fit(rows, 3 * rows[:, 1])
