"""`select features` against its targets and its peers, as Markdown tables.

    python -m benchmarks.features DATA_DIR                    every part
    python -m benchmarks.features DATA_DIR friedman noise     some parts; --help lists the sizes

DATA_DIR, or its folder `tables`, holds concrete.csv: I-Cheng Yeh's Concrete Compressive Strength
set from the UCI repository, with the strength last. Everything else is simulated.
Peers need `pip install -e '.[bench]'` and Debian's r-cran-mgcv; --peer-seeds 0 leaves them out.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import features_quality as quality
from benchmarks import features_speed as speed

PARTS: dict[str, Callable[..., quality.Report]] = {
    "friedman": quality.friedman,
    "classes": quality.classes,
    "noise": quality.noise,
    "calibration": quality.calibration,
    "concrete": quality.concrete,
    "time": speed.against_peers,
    "scaling": speed.scaling,
}
TIMED = ("time", "scaling")
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA_DIR")
    add("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    add("--seeds", type=int, default=20, help="tables of each Friedman size")
    add("--peer-seeds", type=int, default=1, help="of those, how many Boruta and mgcv get")
    add("--sizes", nargs="+", default=["200x50", "1000x50", "500x500"], help="of friedman")
    add("--size", default="1000x50", help="of classes and time")
    add("--noise-seeds", type=int, default=100)
    add("--simulations", type=int, default=200, help="of calibration")
    add("--first-seed", type=int, default=1000, help="of calibration; priors were tuned below it")
    add("--folds", type=int, default=5, help="of concrete's five, how many to run")
    add("--interactions", type=int, default=10, help="of concrete")
    add("--rows", type=int, nargs=2, default=[100_000, 1_000_000], help="of scaling")
    add("--workers", type=int, default=os.cpu_count(), help="for the parts that are not timed")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)!r}; there are {', '.join(PARTS)}")
    return options


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def run_part(name: str, options: argparse.Namespace) -> quality.Report:
    """Timed parts have the machine to themselves. The others share it, a thread to a worker."""
    if name in TIMED:
        return PARTS[name](options)
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    try:
        with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
            return PARTS[name](options, pool)
    finally:
        os.environ.clear()
        os.environ.update(before)


def main() -> None:
    options = arguments()
    for name in options.parts or PARTS:
        start = time.perf_counter()
        report = run_part(name, options)
        print(f"### {report.title}\n\n{markdown(report.header, report.rows)}\n\n{report.remark}")
        print(f"\n<!-- {name}: {time.perf_counter() - start:.0f} s -->\n", flush=True)


if __name__ == "__main__":
    main()
