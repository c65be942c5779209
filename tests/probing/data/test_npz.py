import json
from pathlib import Path

import numpy as np
import pytest

import probing
from occam import InputError, LimitError
from probing.data.npz import NpzArray

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 3))
ALL_CONTROLS = {
    "version": 1,
    "arrays": [{"name": "x", "encoder": "random", "layer": None, "width": 3, "control": "random"}],
}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": Y, "bad": np.where(X > 2, np.nan, X)}, r"'bad' has NaN .* first in row \d+"),
        ({"labels": Y, "bad": np.where(X > 2, np.inf, X)}, "'bad' has NaN or infinity"),
        ({"labels": np.where(Y, np.nan, 1), "x": X}, "'labels' has NaN"),
        ({"labels": Y, "short": X[:50]}, r"'short' has shape \(50, 3\).*\(60, d\)"),
        ({"labels": Y, "flat": X[:, 0]}, "'flat' has shape"),
        ({"labels": Y, "empty": X[:, :0]}, "'empty' has shape"),
        ({"labels": Y, "text": X.astype(str)}, "'text' has shape"),
        ({"labels": X, "x": X}, "'labels' has shape"),
        ({"labels": Y.astype(object), "x": X}, r"Python objects.*astype"),
        ({"label": Y, "x": X}, "no array named 'labels'. Did you mean 'label'"),
        ({"labels": Y}, "no representation"),
        ({"labels": Y, "x": X, "occam": '{"version": 2, "task": 0}'}, "format version 2.*Upgrade"),
        ({"labels": Y, "x": X, "occam": '{"property": "p"}'}, "'occam' is not the description"),
        ({"labels": Y, "occam": X}, "'occam' is not the description"),
        ({"labels": Y, "x": X, "occam": json.dumps(ALL_CONTROLS)}, "only controls"),
        ({"labels": 0 * Y, "x": X}, "only one class"),
        ({"labels": 0.5 + 0 * Y, "x": X}, "all equal"),
        ({"labels": np.arange(60) < 5, "x": X}, "only one class left.*--min-class-count"),
    ],
)
def test_bad_arrays_are_named(npz, arrays, message):
    with pytest.raises(InputError, match=message):
        probing.rank(representations=npz(**arrays))


def test_missing_foreign_and_damaged_files(npz, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        probing.rank(representations=tmp_path / "absent.npz")
    np.save(tmp_path / "one.npy", X)
    with pytest.raises(InputError, match=r"not an \.npz file"):
        probing.rank(representations=tmp_path / "one.npy")
    path = Path(npz(labels=Y, x=X))
    content = bytearray(path.read_bytes())
    content[-400] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="'x' is damaged"):
        probing.rank(representations=path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("order", "dtype"), [("C", "<f4"), ("F", ">f8")])
def test_a_large_array_is_read_whole_and_checked(tmp_path, save, order, dtype):
    x, path = (
        np.random.default_rng(0).normal(size=(600, 500)).astype(dtype, order),
        tmp_path / "a.npz",
    )
    save(path, first=x[:3], x=x, last=x[:3])
    assert np.array_equal(NpzArray(path, "x").load(), x)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="'x' is damaged"):
        NpzArray(path, "x").load()


@pytest.mark.parametrize(
    "setting",
    ["OCCAM_MAX_INPUT_BYTES", "OCCAM_MAX_COLUMNS", "OCCAM_MAX_CLASSES", "OCCAM_MAX_MATRIX_BYTES"],
)
def test_a_limit_names_its_setting(npz, monkeypatch, setting):
    monkeypatch.setenv(setting, "1")
    with pytest.raises(LimitError, match=setting):
        probing.rank(representations=npz(labels=Y, x=X))


def test_exact_curvature_that_cannot_fit_is_refused_at_once(npz, monkeypatch):
    monkeypatch.setenv("OCCAM_MAX_MATRIX_BYTES", str(2**30))
    path = npz(labels=np.arange(2000) % 40, x=np.ones((2000, 768), dtype=np.float16))
    with pytest.raises(LimitError, match="--curvature lanczos"):
        probing.rank(representations=path, curvature="exact")


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.array(["NA", "None"])[Y], ["NA", "None"]),
        (np.array([b"a", b"b"])[Y], ["a", "b"]),
        (Y[:, None].astype(float), ["0", "1"]),
    ],
)
def test_labels_keep_their_names(rank_arrays, labels, names):
    result = rank_arrays(labels, {"x": X.astype(np.float16)}, probe="linear")
    assert result.rankings["labels"].class_counts == dict.fromkeys(names, 30)


def test_rows_stay_with_their_labels_through_sampling(rank_arrays):
    y = np.random.default_rng(0).choice(3, size=500, p=[0.49, 0.49, 0.02])
    result = rank_arrays(y, {"x": np.eye(3)[y]}, probe="linear", max_examples=100)
    assert result.data.n == 100
    assert result.data.n + sum(each.count for each in result.data.left_out) == 500
    assert result.candidates[0].fit > -1


@pytest.mark.parametrize("name", ["random", "identity"])
def test_an_array_may_not_share_its_name_with_a_control(npz, name):
    with pytest.raises(InputError, match=f"--control {name} would have the same name"):
        probing.rank(representations=npz(labels=Y, forms=Y, **{name: X}), control=name)
