"""The ranking on arrays whose structure is known."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

from probing import ranking
from probing.architectures import ProbeArchitecture
from probing.conclusions import ranking_conclusion
from probing.kinds import RANK
from probing.spec import RankSpec


def evidence(result):
    return {each.name: each.log_evidence for each in result.candidates}


def codes(result):
    return {note.code for note in result.notes}


def classes(count, n=240, d=12, seed=0, strength=0.6):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % count
    return y, strength * rng.normal(size=(count, d))[y] + rng.normal(size=(n, d))


@pytest.mark.parametrize(("count", "curvature"), [(2, "exact"), (4, "exact"), (4, "lanczos")])
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 999), shift=st.floats(-1e4, 1e4), power=st.integers(-200, 200))
def test_shift_scale_rotation_and_class_names_change_nothing(
    rank_arrays, count, curvature, seed, shift, power
):
    y, x = classes(count, seed=seed)
    rotation = stats.ortho_group.rvs(12, random_state=seed)
    arrays = {"same": x, "shifted": x + shift, "scaled": x * 10.0**power, "rotated": x @ rotation}
    options = {"probe": "linear", "curvature": curvature}
    renamed = rank_arrays(np.array(["z", "NA", "b", "a"])[y], {"same": x}, **options)
    for name in arrays:
        found = evidence(rank_arrays(y, {name: arrays[name]}, **options))[f"{name} linear"]
        assert found == pytest.approx(evidence(renamed)["same linear"], abs=0.005)


def test_per_dimension_scaling_ignores_a_huge_dimension(rank_arrays):
    y, x = classes(2)
    arrays = {"plain": x, "rogue": x * np.array([1e4] + [1] * 11)}
    each = evidence(rank_arrays(y, arrays, probe="linear", scale="per-dimension"))
    overall = evidence(rank_arrays(y, arrays, probe="linear", scale="global"))
    chosen = rank_arrays(y, arrays, probe="linear")
    assert evidence(chosen)["plain linear"] == overall["plain linear"]
    assert evidence(chosen)["rogue linear"] == pytest.approx(each["rogue linear"] - np.log(2))
    assert "dominant_dimension" not in codes(chosen)
    assert each["rogue linear"] == pytest.approx(each["plain linear"], abs=0.005)
    assert overall["rogue linear"] < overall["plain linear"] - 3


def test_the_search_reaches_past_a_huge_dimension_and_points_it_out(rank_arrays):
    y, x = classes(2)
    arrays = {"rogue": x * np.array([1e5] + [1] * 11)}
    result = rank_arrays(y, arrays, probe="linear", scale="global")
    fixed = rank_arrays(y, arrays, probe="linear", scale="global", prior_precision=1e-10)
    assert evidence(result)["rogue linear"] > evidence(fixed)["rogue linear"] - 0.5
    assert "dominant_dimension" in codes(result)
    for name in ("baseline random-vectors", "baseline labels-only"):
        assert evidence(fixed)[name] == evidence(result)[name]


def test_the_best_of_many_useless_arrays_is_not_called_a_winner(rank_arrays):
    rng = np.random.default_rng(0)
    arrays = {f"r{index}": rng.normal(size=(200, 4)) for index in range(20)}
    result = rank_arrays(np.arange(200) % 2, arrays, probe="linear")
    assert not result.candidates[0].baseline
    assert ranking_conclusion(result.candidates, 200)[0].startswith("No representation explains")


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_finds_xor_in_many_dimensions(rank_arrays, monkeypatch, seed):
    monkeypatch.setattr(ranking, "MLP", ProbeArchitecture((1,)))  # only the choice is of interest
    rng = np.random.default_rng(seed)
    arrays = {f"r{index}": rng.normal(size=(1000, 64)) for index in range(8)}
    y = arrays["r6"][:, 0] * arrays["r6"][:, 1] > 0
    for name in arrays.keys() - {"r6"}:
        arrays[name][:, 0] += 0.4 * y
    assert "r6 mlp:1" in evidence(rank_arrays(y, arrays, restarts=1))


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_a_perfect_regression_is_said_to_be_on_the_noise_floor(rank_arrays, unit):
    x = np.random.default_rng(0).integers(9, size=(60, 3))
    result = rank_arrays(unit * x.sum(1), {"x": x}, probe="linear", task="regression")
    assert "floor under the noise" in result.notes[-1].message


@pytest.mark.parametrize(("count", "curvature"), [(2, "auto"), (6, "auto"), (6, "lanczos")])
@pytest.mark.parametrize("seed", range(3))
def test_random_vectors_do_not_beat_the_labels_alone(rank_arrays, count, curvature, seed):
    y, noise = classes(count, n=400, d=48, seed=seed, strength=0)
    result = rank_arrays(y, {"noise": noise}, probe="linear", curvature=curvature, seed=seed)
    found = evidence(result)
    for name in ("baseline random-vectors", "noise linear"):
        assert -0.1 < found[name] - found["baseline labels-only"] < 3


def test_equal_rows_get_the_evidence_of_the_labels_alone(rank_arrays):
    y = np.arange(300) % 3 == 0
    result = rank_arrays(y, {"flat": np.full((300, 5), 0.1)})
    b = np.linspace(-4, 4, 4001)
    joint = 100 * b - 300 * np.logaddexp(0, b) + stats.norm(0, math.sqrt(10)).logpdf(b)
    for candidate in result.candidates:
        if candidate.encoder != "random-vectors":
            expected = np.logaddexp.reduce(joint) + math.log(0.002)
            assert candidate.log_evidence == pytest.approx(expected, abs=0.01)
    assert "constant_representation" in codes(result)
    assert ranking_conclusion(result.candidates, 300)[0].startswith("No representation explains")


def test_an_mlp_wins_on_xor(rank_arrays):
    x = np.random.default_rng(0).normal(size=(400, 8))
    result = rank_arrays(x[:, 0] * x[:, 1] > 0, {"x": x})
    best = result.candidates[0]
    assert (best.name, best.converged) == ("x mlp", True)
    assert best.seed_spread < 5
    assert result.candidates[1].gap > 50
    assert "It takes a non-linear probe" in ranking_conclusion(result.candidates, 400)[1]


@pytest.mark.parametrize("rivals", [0.0, 0.8])
def test_the_default_search_finds_xor_among_ten_representations(rank_arrays, rivals):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(600, 16))
    y = x[:, 0] * x[:, 1] > 0
    arrays = {f"r{index}": rng.normal(size=x.shape) for index in range(10)}
    for array in arrays.values():
        array[:, 0] += rivals * y  # so that every other representation is ahead on a linear probe
    result = rank_arrays(y, arrays | {"r6": x}, restarts=1)
    assert result.candidates[0].name == "r6 mlp"
    assert sum(each.probe == "mlp" for each in result.candidates) == 3
    assert "mlp_not_tried" in codes(result)


@pytest.mark.parametrize(
    ("d", "noise", "margin"), [(2, 0, 0), (16, 0, 0), (16, 0, 1), (16, 0.5, 0)]
)
def test_an_mlp_does_not_win_on_linear_labels(rank_arrays, d, noise, margin):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, d))
    y = x[:, 0] + noise * rng.logistic(size=300) > 0
    x[:, 0] += margin * (2 * y - 1)
    found = evidence(rank_arrays(y, {"x": x}, restarts=1))
    assert found["x mlp"] < found["x linear"] + 3


def test_an_explicit_probe_runs_on_every_representation(rank_arrays):
    y, x = classes(2, n=80, d=3)
    result = rank_arrays(y, {f"r{k}": x + k for k in range(4)}, probe="mlp:4x3", restarts=1)
    assert [each.probe for each in result.candidates if not each.baseline] == ["mlp:4x3"] * 4
    assert "mlp_not_tried" not in codes(result)


def test_a_lucky_run_of_a_network_is_not_reported(rank_arrays, monkeypatch):
    y, x = classes(2, n=100, d=3)
    honest = evidence(rank_arrays(y, {"x": x}, probe="mlp:8"))["x mlp:8"]
    fit_probe = ranking.fit_probe

    def lucky(task):
        fit = fit_probe(task)
        luck = 40 if task.architecture.hidden else 0
        evidence = replace(fit.evidence, fit=fit.evidence.fit + luck)
        return replace(fit, probe=replace(fit.probe, evidence=evidence))

    monkeypatch.setattr(ranking, "fit_probe", lucky)
    result = rank_arrays(y, {"x": x}, probe="mlp:8")
    assert evidence(result)["x mlp:8"] == pytest.approx(honest, abs=2)
    assert result.candidates[0].seed_spread > 35
    assert "seed_spread" in codes(result)


def test_close_leaders_get_more_random_vectors(rank_arrays):
    y, x = classes(5, d=30)
    options = {"probe": "linear", "curvature": "lanczos"}
    alone = rank_arrays(y, {"a": x}, **options).candidates[0]
    first, second = rank_arrays(y, {"a": x, "b": x + 1}, **options).candidates[:2]
    assert first.stderr < 0.75 * alone.stderr
    assert second.gap < 0.01  # the vectors are shared, so the errors are too


def test_regression_evidence_is_in_the_labels_own_units(rank_arrays):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(120, 4))
    y = 1000 * (x[:, 0] + 0.5 * rng.normal(size=120)) + 7
    best = rank_arrays(y, {"x": x}, probe="linear").candidates[0]
    x -= x.mean(0)
    kernel = x @ x.T / (x**2).sum(1).mean() / best.hyperparameters["prior_precision"] + 10
    covariance = y.var() * kernel + best.hyperparameters["noise"] ** 2 * np.eye(120)
    expected = stats.multivariate_normal(np.full(120, y.mean()), covariance).logpdf(y)
    assert best.log_evidence == pytest.approx(expected, abs=1e-5)
    assert best.hyperparameters["noise"] == pytest.approx(500, rel=0.2)


@pytest.mark.parametrize("curvature", ["kron", "diag"])
def test_cheap_curvature_is_not_mixed_with_full(rank_arrays, curvature):
    y, x = classes(3, n=90, d=4)
    result = rank_arrays(y, {"x": x}, probe="linear", curvature=curvature)
    assert {each.curvature for each in result.candidates} == {curvature}
    assert "approximate_curvature" in codes(result)


def test_an_unconverged_fit_is_flagged(rank_arrays, monkeypatch):
    monkeypatch.setattr("occam.laplace.tuning.prior_families.ROUGH_STEPS", 1)
    monkeypatch.setattr("occam.laplace.models.tanh_network.ROUGH_STEPS", 1)
    monkeypatch.setattr("occam.laplace.models.tanh_network._FINAL_STEPS", 1)
    y, x = classes(2)
    result = rank_arrays(y, {"x": x}, probe="linear", prior_precision=0.01)
    assert not result.candidates[0].converged
    assert "not_converged" in codes(result)
    assert "did not converge" in ranking_conclusion(result.candidates, len(y))[0]


def test_tasks_survive_a_trip_to_another_executor(npz):
    class Shipping(ThreadPoolExecutor):
        def map(self, work, tasks):
            copied = super().map(*pickle.loads(pickle.dumps((work, tasks))))
            return (pickle.loads(pickle.dumps(answer)) for answer in copied)

    y, x = classes(2, n=80, d=3)
    spec = RankSpec(representations=npz(labels=y, x=x), probe=["linear", "mlp:4"])
    with Shipping(1) as executor:
        assert evidence(RANK.run(spec, executor)) == pytest.approx(evidence(RANK.run(spec)))


@pytest.mark.cuda
def test_a_ranking_on_cuda_agrees_with_the_cpus(rank_arrays):
    y, x = classes(2)
    arrays, brief = {f"r{k}": x[:, :k] for k in range(1, 5)}, {"max_examples": 60, "restarts": 1}
    cpu, cuda = (evidence(rank_arrays(y, arrays, device=it, **brief)) for it in ("cpu", "cuda"))
    for name in cpu.keys() & cuda.keys():
        assert cuda[name] == pytest.approx(cpu[name], abs=5 if "mlp" in name else 0.1)


@pytest.mark.parametrize(
    ("curvature", "room", "workers"),
    [("exact", 2**20, 3), ("exact", 100_000, 1), ("lanczos", 2**20, 1)],
)
def test_fits_run_side_by_side_where_memory_allows(
    rank_arrays, threads, monkeypatch, curvature, room, workers
):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=(200, 8)) for name in "abcd"}
    labels = (arrays["b"][:, :3] + rng.normal(size=(200, 3))).argmax(1)
    threads(1)
    alone = rank_arrays(labels, arrays, probe="linear", curvature=curvature)
    threads(3)
    monkeypatch.setenv("OCCAM_MAX_MATRIX_BYTES", str(room))
    asked, run = [], ranking.side_by_side
    monkeypatch.setattr(ranking, "side_by_side", lambda *a: asked.append(a[2]) or run(*a))
    together = rank_arrays(labels, arrays, probe="linear", curvature=curvature)
    assert max(asked) == workers
    assert evidence(together) == pytest.approx(evidence(alone), abs=0.01)


def test_a_control_takes_neither_the_mlp_nor_the_restarts_of_a_real_array(rank_arrays):
    forms, random = np.arange(200) % 10, np.random.default_rng(0)
    labels = forms < 5
    arrays = {name: random.normal(size=(200, 6)) + 0.5 * labels[:, None] for name in "abc"}
    result = rank_arrays(labels, arrays | {"forms": forms}, control="identity,random", restarts=2)
    mlps = [each for each in result.candidates if each.probe == "mlp"]
    assert sorted(each.encoder for each in mlps) == ["a", "b", "c", "identity", "random"]
    assert mlps[0].control == "identity"
    assert next(each for each in mlps if each.control is None).seed_spread is not None


def test_pairs_of_bags_that_share_most_words_are_fitted(rank_arrays):
    # Most columns vanish within pairs, and LAPACK's float32 eigensolver then fails to converge.
    rng, pairs = np.random.default_rng(0), np.arange(786) // 2
    x = np.eye(583)[rng.integers(190, size=786)][:, rng.permutation(583)]
    arrays = {"bags": x, "matched_sets": pairs}
    best = rank_arrays(np.arange(786) % 2, arrays, probe="linear", scale="global").chosen()[0]
    assert best.log_evidence == pytest.approx(393 * np.log(0.5), abs=3)
