"""What the neural families of `select features` keep, as a Markdown table.

    python -m benchmarks.features_neural [--seeds 2] [--only noise xor]

All tables are simulated. The additive family runs beside them, for reference.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from benchmarks import features_simulations as simulate
from benchmarks.features import THREAD_SETTINGS, markdown
from selection import select_features

FAMILIES = ("additive", "nam", "mlp")
HEADER = ("Table", "Family", "Seeds", "True", "False", "Unconverged", "Seed spread", "CPU seconds")


def pair(seed: int, xor: bool) -> pl.DataFrame:
    """Neither x0 nor x1 has an effect of its own. XOR has one label in twenty flipped."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(600, 30))
    if xor:
        same = (x[:, 0] * x[:, 1] > 0) ^ (random.random(len(x)) < 0.05)
        return simulate.frame(x, np.where(same, "same", "different"))
    return simulate.frame(x, x[:, 0] * x[:, 1] + 0.5 * random.normal(size=len(x)))


@dataclass(frozen=True)
class Case:
    title: str
    table: Callable[[int], pl.DataFrame]
    true: frozenset[str]
    interactions: int = 0
    """For the additive families. `mlp` never gets the flag."""
    repeats: int = 1
    """Multiplies the number of seeds."""


_friedman, _FIVE = partial(simulate.friedman, 1000, 50), simulate.FRIEDMAN_TRUTH
_TWO = frozenset({"x0", "x1"})
CASES = {
    "friedman": Case("Friedman #1, 1,000 x 50", _friedman, _FIVE),
    "two": Case("The same in 2 classes", partial(_friedman, classes=2), _FIVE),
    "four": Case("The same in 4 classes", partial(_friedman, classes=4), _FIVE),
    "noise": Case("Noise, 500 x 20", partial(simulate.noise, 500, 20), frozenset(), repeats=5),
    "product": Case("x0 x1, 600 x 30", partial(pair, xor=False), _TWO, interactions=1),
    "xor": Case("XOR, 600 x 30", partial(pair, xor=True), _TWO, interactions=1),
}


def run(name: str, family: str, seed: int) -> tuple[int, int, bool, float, float]:
    case = CASES[name]
    table, start = case.table(seed), time.process_time()
    interactions = 0 if family == "mlp" else case.interactions
    result = select_features(table, family=family, interactions=interactions, seed=seed)
    best = next(each for each in result.candidates if each.selected)
    return (
        len(case.true.intersection(result.selected)),
        len(set(result.selected) - case.true),
        not best.converged,
        best.seed_spread or 0.0,
        time.process_time() - start,
    )


def summary(name: str, family: str, runs: np.ndarray) -> list[object]:
    true, false, unconverged, spread, seconds = runs.T
    return [
        CASES[name].title,
        family,
        len(runs),
        f"{true.mean():.1f} of {len(CASES[name].true)}",
        f"{false.mean():.1f}",
        int(unconverged.sum()),
        f"{spread.max():.1f}" if family != "additive" else "",
        f"{np.median(seconds):.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=2, help="tables of each kind")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            (name, family): [
                pool.submit(run, name, family, seed)
                for seed in range(options.seeds * CASES[name].repeats)
            ]
            for name, family in product(options.only, FAMILIES)
        }
        rows = [summary(*key, np.array([job.result() for job in its])) for key, its in jobs.items()]
    print(markdown(HEADER, rows))
    print("\nTrue and false are means, the spread is the largest in nats, and time is the median.")


if __name__ == "__main__":
    main()
