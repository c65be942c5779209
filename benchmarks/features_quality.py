"""What `select features` keeps, how honest its probabilities are, and how well it predicts."""

import time
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from benchmarks import features_peers as peers
from benchmarks import features_simulations as simulate
from occam.tables import table_from
from selection import select_features
from selection.dataset import build_dataset, read_features
from selection.features.job import analyse
from selection.features.result import KEEP
from selection.features.spec import FeaturesSpec

BINS = 5
NOISE_SIZES = ((100, 10), (200, 50), (500, 20), (1000, 50))


@dataclass(frozen=True)
class Report:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    remark: str


def ours(table: pl.DataFrame) -> peers.Choice:
    start = time.perf_counter()
    return frozenset(select_features(table).selected), time.perf_counter() - start


METHODS = {"Occam": ours, "LassoCV": peers.lasso, "Boruta": peers.boruta, "mgcv bam": peers.bam}


def size_of(text: str) -> tuple[int, int]:
    rows, columns = map(int, text.split("x"))
    return rows, columns


def friedman(options: Namespace, pool: Executor) -> Report:
    runs = [
        (method, *size_of(size), 0)
        for size, method in product(options.sizes, METHODS)
        if method != "mgcv bam" or size_of(size)[0] > size_of(size)[1] * peers.MGCV_BASIS
    ]
    remark = (
        "Target: at least 4.9 true and at most 0.2 false. Occam's are its `selected`. "
        "mgcv is run only where there are more rows than coefficients."
    )
    return _counts("Friedman #1", runs, remark, options, pool)


def classes(options: Namespace, pool: Executor) -> Report:
    size = size_of(options.size)
    runs = [(method, *size, count) for count in (2, 4) for method in ("Occam", "Boruta")]
    remark = "Target: at least 4.5 true and at most 0.2 false."
    return _counts("Friedman #1 cut into classes", runs, remark, options, pool)


def _counts(
    title: str,
    runs: list[tuple[str, int, int, int]],
    remark: str,
    options: Namespace,
    pool: Executor,
) -> Report:
    slow = min(options.peer_seeds, options.seeds)
    seeds = {"Occam": options.seeds, "LassoCV": options.seeds if slow else 0}
    pending = {
        run: [pool.submit(_on_friedman, *run, seed) for seed in range(seeds.get(run[0], slow))]
        for run in sorted(runs, key=lambda run: run[0] in seeds)  # the slowest first
    }
    rows = []
    for run in filter(pending.get, runs):
        method, count, columns, cut = run
        true, false = np.mean([each.result() for each in pending[run]], axis=0)
        table = f"{count:,} x {columns}" + (f", {cut} classes" if cut else "")
        rows.append([table, method, len(pending[run]), f"{true:.2f}", f"{false:.2f}"])
    return Report(title, ["Table", "Method", "Seeds", "True, of 5", "False"], rows, remark)


def _on_friedman(method: str, rows: int, columns: int, cut: int, seed: int) -> tuple[int, int]:
    kept, _ = METHODS[method](simulate.friedman(rows, columns, seed, cut))
    return len(kept & simulate.FRIEDMAN_TRUTH), len(kept - simulate.FRIEDMAN_TRUTH)


def noise(options: Namespace, pool: Executor) -> Report:
    rows = []
    for method in ("Occam", "LassoCV") if options.peer_seeds else ("Occam",):
        seeds = range(options.noise_seeds)
        kept = list(pool.map(_on_noise, [method] * len(seeds), seeds))
        rows.append([method, len(kept), kept.count(0), f"{np.mean(kept):.2f}"])
    sizes = ", ".join(f"{count:,} x {columns}" for count, columns in NOISE_SIZES)
    header = ["Method", "Seeds", "Nothing selected", "Mean selected"]
    return Report("A target of pure noise", header, rows, f"Target: 95%. In turn: {sizes}.")


def _on_noise(method: str, seed: int) -> int:
    return len(METHODS[method](simulate.noise(*NOISE_SIZES[seed % len(NOISE_SIZES)], seed))[0])


def calibration(options: Namespace, pool: Executor) -> Report:
    seeds = range(options.first_seed, options.first_seed + options.simulations)
    found = list(pool.map(_on_mixed, seeds))
    chances, true, strong, kept = np.concatenate(found).T
    bins, rows = np.minimum((chances * BINS).astype(int), BINS - 1), []
    for at in np.unique(bins):
        inside = bins == at
        claimed, share = chances[inside].mean(), true[inside].mean()
        error = np.sqrt(share * (1 - share) / inside.sum())
        span = f"{at / BINS:.1f} to {(at + 1) / BINS:.1f}"
        figures = f"{claimed:.2f}", f"{share:.2f} ± {error:.2f}", f"{share - claimed:+.2f}"
        rows.append([span, inside.sum(), *figures])
    remark = (
        f"Target: within 0.1. Of {strong.sum():.0f} strong true features, "
        f"{kept[strong > 0].mean():.1%} were kept, or their group was (target: 90%)."
    )
    header = ["Bin", "Features", "Mean probability", "Share true", "Difference"]
    title = f"Calibration over {len(found)} mixed simulations, from seed {seeds.start}"
    return Report(title, header, rows, remark)


def _on_mixed(seed: int) -> np.ndarray:
    case = simulate.mixed(seed)
    result = select_features(case.table)
    kept = {each.name for each in result.features if each.verdict == "keep"}
    kept.update(*(group.features for group in result.groups if group.probability >= KEEP))
    return np.array(
        [
            [each.probability or 0.0, *(each.name in it for it in (case.true, case.strong, kept))]
            for each in result.features
        ]
    )


def concrete(options: Namespace, pool: Executor) -> Report:
    from sklearn.model_selection import KFold

    places = [options.data / "concrete.csv", options.data / "tables" / "concrete.csv"]
    table = pl.read_csv(
        next(filter(lambda it: it.exists(), places), places[0]), infer_schema_length=None
    )
    table = simulate.frame(table[:, :-1].to_numpy(), table[:, -1].to_numpy())
    folds = list(KFold(5, shuffle=True, random_state=0).split(table))[: options.folds]
    runs = [("Occam", 0), ("Occam", options.interactions)]
    if options.peer_seeds:
        runs += [("EBM", 0), ("EBM", options.interactions), ("mgcv gam", 0)]
    pending = {
        run: [pool.submit(_fold_error, *run, table[train], table[test]) for train, test in folds]
        for run in runs
    }
    rows = [
        [*run, len(folds), f"{np.mean([each.result() for each in errors]):.2f}"]
        for run, errors in pending.items()
    ]
    remark = "Target: 5.4, and 4.9 with interactions. Selection is done inside each fold."
    return Report("concrete.csv", ["Method", "Interactions", "Folds", "Mean RMSE"], rows, remark)


def _fold_error(method: str, interactions: int, train: pl.DataFrame, test: pl.DataFrame) -> float:
    if method == "EBM":
        predicted = peers.ebm_predictions(train, test, interactions)
    elif method == "mgcv gam":
        predicted = peers.gam_predictions(train, test)
    else:
        spec = FeaturesSpec(data="concrete.csv", interactions=interactions)
        dataset = build_dataset(table_from(train), spec)
        new = read_features(table_from(test), {each.name: each.rule for each in dataset.usable})
        predicted = analyse(dataset, spec).predictor.predict(new.features, len(test)).mean
    return float(np.sqrt(np.mean((predicted - test["y"].to_numpy()) ** 2)))
