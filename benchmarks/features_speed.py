"""How long `select features` takes beside its peers, and how time and memory grow with rows."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import features_peers as peers
from benchmarks import features_simulations as simulate
from benchmarks.features_quality import Report, ours, size_of

REPEATS = 5
COLUMNS = 50


def against_peers(options: Namespace) -> Report:
    size = size_of(options.size)
    tables = [simulate.friedman(*size, seed) for seed in range(max(REPEATS, options.peer_seeds))]
    ours(tables[0].head(50))  # imports are not fitting
    few = tables[: options.peer_seeds]
    times = {
        "Occam": [ours(table)[1] for table in tables],
        "Boruta": [peers.boruta(table, cores=-1)[1] for table in few],
        "mgcv bam": [peers.bam(table)[1] for table in few],
    }
    medians = {method: statistics.median(each) for method, each in times.items() if each}
    rows = [
        [method, len(times[method]), f"{seconds:.2f}", f"{seconds / medians['Occam']:.0f}x"]
        for method, seconds in medians.items()
    ]
    remark = (
        "Target: 50x for Boruta, which gets every core, and 10x for mgcv. Occam's time runs from "
        "a DataFrame to the finished result."
    )
    header = ["Method", "Tables", "Median seconds", "Against Occam"]
    return Report(f"Fitting time on Friedman #1, {size[0]:,} x {size[1]}", header, rows, remark)


def scaling(options: Namespace) -> Report:
    measured = [_whole_command(count) for count in options.rows]
    rows = [
        [f"{count:,}", f"{whole:.1f}", f"{fit:.1f}", f"{memory:.2f}", " ".join(selected)]
        for count, (whole, fit, memory, selected) in zip(options.rows, measured, strict=True)
    ]
    small, large = measured
    remark = (
        f"Time grew {large[0] / small[0]:.1f}x, and fitting alone {large[1] / small[1]:.1f}x. "
        "Target: at most 12x for ten times the rows, under 4 GiB."
    )
    header = ["Rows", "Whole command, s", "Of that, fitting", "Peak GiB", "Selected"]
    return Report(f"Friedman #1 with {COLUMNS} columns, from a CSV file", header, rows, remark)


def _write(count: int, path: Path) -> None:
    simulate.friedman(count, COLUMNS, seed=0).write_csv(path, float_precision=5)


def _whole_command(count: int) -> tuple[float, float, float, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        table, output = Path(folder, "table.csv"), Path(folder, "result.json")
        # A child's peak memory starts at its parent's, so the table is made in another process.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(_write, count, table).result()
        command = [sys.executable, "-m", "cli", "select", "features", table, "--json", "--quiet"]
        start = time.perf_counter()
        with output.open("w") as stream, subprocess.Popen(command, stdout=stream) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"select features failed on {count:,} rows.")
        result = json.loads(output.read_text())
    fitting = sum(
        took for stage, took in result["provenance"]["seconds"].items() if stage != "read"
    )
    return seconds, fitting, usage.ru_maxrss / 2**20, result["selected"]
