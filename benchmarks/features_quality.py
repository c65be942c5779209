"""What `select features` keeps, and how honest its probabilities are."""

from functools import partial

import numpy as np
import polars as pl
from scipy.stats import sem

from benchmarks import features_peers as peers
from benchmarks import features_simulations as simulate
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least, at_most
from benchmarks.harness.measure import (
    timed,
    worker_pool,
)
from selection import select_features
from selection.features.result import KEEP

BINS = 5
SEEDS = {"Occam": 100, "LassoCV": 20, "Boruta": 1, "mgcv bam": 1}
"""Occam's false features are so rare that 20 tables give their mean only to about 0.1."""
FIRST_FRESH_SEED = 1000  # the priors were tuned on those below
CALIBRATION_TABLES = 1000  # the thinnest bin then has a standard error of about 0.025
FRIEDMAN_TABLES = ((200, 50, 0), (1000, 50, 0), (500, 500, 0), (1000, 50, 2), (1000, 50, 4))
"""Rows, columns, and the classes that the target is cut into."""
NOISE_SIZES = ((100, 10), (200, 50), (500, 20), (1000, 50))


def ours(table: pl.DataFrame) -> peers.Choice:
    result, seconds = timed(select_features, table)
    return frozenset(result.selected), seconds


METHODS = {"Occam": ours, "LassoCV": peers.lasso, "Boruta": peers.boruta, "mgcv bam": peers.bam}


def friedman(run: Run) -> Findings:
    tables = run.size(FRIEDMAN_TABLES, quick=((60, 5, 0), (60, 5, 2)))
    with worker_pool() as pool:
        pending = {
            (method, *table): [
                pool.submit(_on_friedman, method, *table, seed)
                for seed in range(run.size(SEEDS[method], quick=1))
            ]
            for table in tables
            for method in _methods(*table)
        }
    rows, our_counts = [], []
    for (method, count, columns, cut), runs in pending.items():
        counts = np.array([each.result() for each in runs])
        true, false = counts.mean(axis=0)
        error = f" ± {sem(counts[:, 1]):.2f}" if len(runs) > 1 else ""
        title = f"{count:,} x {columns}" + (f", {cut} classes" if cut else "")
        rows.append([title, method, len(runs), f"{true:.2f}", f"{false:.2f}{error}"])
        if method == "Occam":
            our_counts.append((cut, true, false))
    yield Table(["Table", "Method", "Seeds", "True, of 5", "False"], rows)
    cut, true, false = np.transpose(our_counts)
    yield at_least("True features, on the worst table", true[cut == 0].min(), 4.9, digits=2)
    yield at_least("The same, with classes", true[cut > 0].min(), 4.5, digits=2)
    yield at_most("False features, on the worst table", false.max(), 0.2, digits=2)


def _methods(rows: int, columns: int, cut: int) -> list[str]:
    if cut:
        return ["Occam", "Boruta"]
    return [name for name in METHODS if name != "mgcv bam" or rows > columns * peers.MGCV_BASIS]


def _on_friedman(method: str, rows: int, columns: int, cut: int, seed: int) -> tuple[int, int]:
    kept, _ = METHODS[method](simulate.friedman(rows, columns, seed, cut))
    return len(kept & simulate.FRIEDMAN_TRUTH), len(kept - simulate.FRIEDMAN_TRUTH)


def noise(run: Run) -> Findings:
    seeds = range(run.size(100, quick=2))
    with worker_pool() as pool:
        kept = {it: list(pool.map(partial(_on_noise, it), seeds)) for it in ("Occam", "LassoCV")}
    yield Table(
        ["Method", "Seeds", "Nothing selected", "Mean selected"],
        [[method, len(its), its.count(0), f"{np.mean(its):.2f}"] for method, its in kept.items()],
    )
    yield at_least("Nothing selected", 100 * kept["Occam"].count(0) / len(seeds), 95, "%", 0)


def _on_noise(method: str, seed: int) -> int:
    return len(METHODS[method](simulate.noise(*NOISE_SIZES[seed % len(NOISE_SIZES)], seed))[0])


def calibration(run: Run) -> Findings:
    seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + run.size(CALIBRATION_TABLES, quick=3))
    with worker_pool() as pool:
        found = list(pool.map(_on_mixed, seeds))
    chances, true, strong, kept = np.concatenate(found).T
    bins, rows, misses = np.minimum((chances * BINS).astype(int), BINS - 1), [], []
    for at in np.unique(bins):
        inside = bins == at
        claimed, share = chances[inside].mean(), true[inside].mean()
        error = np.sqrt(share * (1 - share) / inside.sum())
        span = f"{at / BINS:.1f} to {(at + 1) / BINS:.1f}"
        figures = f"{claimed:.2f}", f"{share:.2f} ± {error:.2f}", f"{share - claimed:+.2f}"
        rows.append([span, inside.sum(), *figures])
        misses.append(abs(share - claimed))
    yield Table(["Bin", "Features", "Mean probability", "Share true", "Difference"], rows)
    yield at_most("The largest difference", max(misses), 0.05, digits=2)
    what = f"Of {strong.sum():.0f} strong true features, those kept alone or with their group"
    yield at_least(what, 100 * kept[strong > 0].mean(), 90, "%")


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
