"""A linear probe on every layer, against scikit-learn's cross-validation on the same arrays."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler

import probing
from benchmarks import english
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least
from benchmarks.harness.measure import cores, empty_cache, timed

TARGETS = {"Tense": 4, "upos": 10}
ROUNDS = {"Tense": 5, "upos": 1}  # a single run of a few seconds can be off by a factor of two
PENALTIES, FOLDS = 10, 5
TRIAL_PENALTIES = 3  # the products have the same shapes, and take a third of the time
QUICK = {"layers": "0,1", "max_examples": 200, "min_class_count": FOLDS}
COLUMNS = ("Property", "Method", "Seconds", "Best layer", "Fits not converged")


class Validated(NamedTuple):
    log_likelihood: float
    unconverged: int


Way = Callable[[Sequence[np.ndarray], np.ndarray, int], list[Validated]]


def layers(run: Run) -> Findings:
    _import_ours(run.scratch / "toy.npz")
    rows, trials = [], []
    for name, target in TARGETS.items():
        file = run.scratch / f"{name}.npz"
        options = english.options(run, name) | run.size({}, quick=QUICK)
        (written,) = probing.extract(**options, save=str(file)).files
        with np.load(file) as stored:
            arrays, y = [stored[each.name] for each in written.arrays], stored["labels"]
        trial, times = _trial(arrays, y), []
        way = min(trial, key=trial.__getitem__)
        for _ in range(run.size(ROUNDS[name], quick=1)):
            with empty_cache():
                result, fast = timed(_rank, file)
            theirs, slow = timed(WAYS[way], arrays, y, PENALTIES)
            times.append((fast, slow))
        fast, slow = np.median(times, axis=0)

        ours = [each for each in result.candidates if not each.baseline]
        best = next(each.layer for each in written.arrays if each.name == ours[0].encoder)
        scores, unconverged = zip(*theirs, strict=True)

        title = f"{name}: {len(y):,} examples, {len(set(y))} classes"
        our_failures = f"{sum(not each.converged for each in ours)} of {len(ours)}"
        failures = f"{sum(unconverged)} of {len(arrays) * PENALTIES * FOLDS}"
        rows += [
            [title, "Occam", f"{fast:.1f}", best, our_failures],
            ["", f"`LogisticRegressionCV`, {way}", f"{slow:.1f}", np.argmax(scores), failures],
        ]
        trials.append([name, *(f"{seconds:.2f}" for seconds in trial.values())])
        what = f"All {len(arrays)} layers on {name}, against `LogisticRegressionCV`"
        yield at_least(what, slow / fast, target, "x")
    yield Table(COLUMNS, rows)
    yield Table(["The peer's short trial, seconds a layer", *map(str.capitalize, WAYS)], trials)


def _rank(file: Path) -> probing.RankResult:
    return probing.rank(representations=str(file), probe="linear", device="cpu")


def _import_ours(file: Path) -> None:
    x, y = _toy()
    np.savez(file, labels=y, first=x, second=x**2)
    _rank(file)


def _toy() -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) % 3


def validate(x: np.ndarray, y: np.ndarray, penalties: int, jobs: int | None = None) -> Validated:
    """The score and the two last settings are the defaults that scikit-learn has announced."""
    model = LogisticRegressionCV(
        Cs=penalties,
        cv=FOLDS,
        n_jobs=jobs,
        scoring="neg_log_loss",
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # counted instead
        model.fit(StandardScaler().fit_transform(x), y)
    return Validated(model.scores_.mean(axis=0).max(), np.sum(model.n_iter_ >= model.max_iter))


def threaded(arrays: Sequence[np.ndarray], y: np.ndarray, penalties: int) -> list[Validated]:
    return [validate(x, y, penalties) for x in arrays]


def by_folds(arrays: Sequence[np.ndarray], y: np.ndarray, penalties: int) -> list[Validated]:
    return [validate(x, y, penalties, jobs=cores()) for x in arrays]


def by_layers(arrays: Sequence[np.ndarray], y: np.ndarray, penalties: int) -> list[Validated]:
    return Parallel(cores())(delayed(validate)(x, y, penalties) for x in arrays)


WAYS: dict[str, Way] = {
    "threaded products": threaded,
    "folds in parallel": by_folds,
    "layers in parallel": by_layers,
}


def _trial(arrays: Sequence[np.ndarray], y: np.ndarray) -> dict[str, float]:
    """Each way's seconds a layer, judged by the middle one. A toy starts its workers first."""
    middle, (toy_x, toy_y), seconds = arrays[len(arrays) // 2], _toy(), {}
    for name, way in WAYS.items():
        at_once = min(cores(), len(arrays)) if way is by_layers else 1
        way([toy_x] * cores(), toy_y, TRIAL_PENALTIES)
        _, a_round = timed(way, [middle] * at_once, y, TRIAL_PENALTIES)
        seconds[name] = a_round * math.ceil(len(arrays) / at_once) / len(arrays)
    return seconds
