"""How well a saved selection predicts: against EBM on real tables, and L1 on wide ones."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
from sklearn.model_selection import KFold

from benchmarks import features_peers as peers
from benchmarks import real_tables
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least, at_most
from benchmarks.harness.measure import worker_pool
from selection import EvidenceSelector

FOLDS, FEW_PAIRS = 5, 10
SIMULATED_ROWS, SIMULATED_COLUMNS, NEW_ROWS, SEEDS = 80, 500, 1000, 5
BLOCK, WITHIN = 20, 0.5  # columns that are correlated with each other, and how closely

Split = tuple[pl.DataFrame, pl.DataFrame]
Method = Callable[[pl.DataFrame, pl.DataFrame], np.ndarray]
"""Returns predictions for the second table: numbers, or the probabilities of the sorted classes."""


def _fitted(model, train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    x, new = (each.drop("y").to_pandas() for each in (train, test))
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, train["y"].to_numpy())
        return model.predict_proba(new) if _has_classes(train) else model.predict(new)


def _has_classes(table: pl.DataFrame) -> bool:
    return table["y"].dtype == pl.String


def occam(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    """With default flags. Where it takes numbers as ordered classes, their mean is predicted."""
    selector = EvidenceSelector()
    found = _fitted(selector, train, test)
    if hasattr(selector, "classes_") and not _has_classes(train):
        return selector.predict_proba(test.drop("y").to_pandas()) @ selector.classes_
    return found


def ebm(train: pl.DataFrame, test: pl.DataFrame, **options: int) -> np.ndarray:
    from interpret import glassbox

    kind = "Classifier" if _has_classes(train) else "Regressor"
    model = getattr(glassbox, f"ExplainableBoosting{kind}")(n_jobs=1, random_state=0, **options)
    return _fitted(model, train, test)


def ebm_of_few_pairs(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    return ebm(train, test, interactions=FEW_PAIRS)


def l1_logistic(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = LogisticRegressionCV(l1_ratios=[1], solver="liblinear", random_state=0)
    return _fitted(make_pipeline(StandardScaler(), model), train, test)


def scores(method: Method, train: pl.DataFrame, test: pl.DataFrame) -> list[float]:
    """The RMSE of numbers; or the log loss and the accuracy of classes."""
    predicted, y = method(train, test), test["y"].to_numpy()
    if not _has_classes(train):
        return [float(np.sqrt(np.mean((predicted - y) ** 2)))]
    codes = np.searchsorted(np.unique(train["y"].to_numpy()), y)
    loss = -np.log(predicted[np.arange(len(y)), codes]).mean()
    return [float(loss), float(np.mean(predicted.argmax(axis=1) == codes))]


def _compared(
    methods: Mapping[str, Method], cases: Mapping[str, Sequence[Split]]
) -> dict[tuple[str, str], np.ndarray]:
    """The mean scores over the splits, weighted by their test rows, by case and method."""
    with worker_pool() as pool:
        pending = {
            (case, name): [pool.submit(scores, method, *split) for split in splits]
            for case, splits in cases.items()
            for name, method in methods.items()
        }
    return {
        key: np.average([it.result() for it in runs], 0, [len(new) for _, new in cases[key[0]]])
        for key, runs in pending.items()
    }


def _folds(table: pl.DataFrame, count: int) -> list[Split]:
    folds = KFold(count, shuffle=True, random_state=0).split(table)
    return [(table[train], table[test]) for train, test in folds]


def concrete(run: Run) -> Findings:
    table = real_tables.NARROW["concrete"](run.data)
    splits = _folds(run.size(table, quick=table[::10, -3:]), FOLDS)[: run.size(FOLDS, quick=1)]
    peer = f"EBM, {FEW_PAIRS} pairs"
    methods = {"Occam": occam, peer: ebm_of_few_pairs, "mgcv gam": peers.gam_predictions}
    errors = {name: it[0] for (_, name), it in _compared(methods, {"": splits}).items()}
    rows = [[name, len(splits), f"{error:.2f}"] for name, error in errors.items()]
    yield Table(["Method", "Folds", "Mean RMSE"], rows)
    yield at_most("Occam's RMSE, against EBM's", errors["Occam"], round(errors[peer], 2), digits=2)


def narrow(run: Run) -> Findings:
    tables = {name: read(run.data) for name, read in real_tables.NARROW.items()}
    tables = run.size(tables, quick={"diabetes": tables["diabetes"][::5, -3:]})
    halves = {name: _folds(table, 2)[: run.size(2, quick=1)] for name, table in tables.items()}
    found, rows, ahead = _compared({"Occam": occam, "EBM": ebm}, halves), [], 0
    for name, table in tables.items():
        ours, theirs = found[name, "Occam"][0], found[name, "EBM"][0]
        measure, ahead = "log loss" if _has_classes(table) else "RMSE", ahead + (ours < theirs)
        size = f"{table.height:,} x {table.width - 1}"
        rows.append([name, size, measure, f"{ours:#.4g}", f"{theirs:#.4g}", f"{ours / theirs:.2f}"])
    yield Table(["Table", "Size", "Measure", "Occam", "EBM", "Ratio"], rows)
    yield at_least("Tables on which Occam predicts better", ahead, len(tables) // 2 + 1, digits=0)


def _simulated(true: int, columns: int, seed: int) -> Split:
    """Two classes whose log odds, of deviation 4, add up one column from each of `true` blocks."""
    random, rows = np.random.default_rng(seed), SIMULATED_ROWS + NEW_ROWS
    shared = np.repeat(random.normal(size=(rows, columns // BLOCK)), BLOCK, axis=1)
    x = np.sqrt(WITHIN) * shared + np.sqrt(1 - WITHIN) * random.normal(size=(rows, columns))
    odds = 4 * x[:, : true * BLOCK : BLOCK].sum(axis=1) / np.sqrt(true)
    table = pl.DataFrame(x).with_columns(y=np.where(odds > random.logistic(size=rows), "b", "a"))
    return table[:SIMULATED_ROWS], table[SIMULATED_ROWS:]


def wide(run: Run) -> Findings:
    colon, columns = real_tables.colon(), run.size(SIMULATED_COLUMNS, quick=2 * BLOCK)
    colon = run.size(colon, quick=colon[:, -20:])
    cases = {f"colon, 62 x {colon.width - 1:,}": _folds(colon, FOLDS)[: run.size(FOLDS, quick=1)]}
    for true in run.size((3, 10), quick=(2,)):
        splits = [_simulated(true, columns, seed) for seed in range(run.size(SEEDS, quick=1))]
        cases[f"{SIMULATED_ROWS} x {columns}, {true} true columns"] = splits
    found = _compared({"Occam": occam, "L1 logistic": l1_logistic}, cases)
    yield Table(
        ["Table", "Method", "Splits", "Accuracy", "Log loss"],
        [
            [case, name, len(cases[case]), f"{right:.1%}", f"{loss:.3f}"]
            for (case, name), (loss, right) in found.items()
        ],
    )
    for case in cases:
        lead = 100 * (found[case, "Occam"][1] - found[case, "L1 logistic"][1]).round(9) + 0.0
        yield at_least(f"Occam's lead in accuracy: {case}", lead, 0, " points")
