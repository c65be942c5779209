"""Whether `select features` stays right on rows that are not independent and normal."""

import json
from collections import Counter
from functools import partial
from time import process_time

import numpy as np
import polars as pl

from benchmarks.data import BIKES, WDBC
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, Verdict, at_least, at_most
from benchmarks.harness.measure import cpu_timed, program, whole_command, worker_pool
from benchmarks.noise_tables import faulty_table
from selection import load_model, select_features

SEEDS = 20
BOTH = ("number", "classes")
CASES = {
    "Nothing unusual": ((), BOTH),
    "One target typed 100 times too large": (("typo",), BOTH),
    "-999 in 3% of the targets": (("code",), BOTH),
    "Rows in time order": (("series",), BOTH),
    "100 subjects with a numeric id": (("subjects",), BOTH),
    "30 sites, with `--group-by`": (("sites",), BOTH),
    "Overdispersed, with `--task poisson`": ((), ("counts",)),
    "Every row four times": (("copies",), BOTH),
    "Two columns act only as a product": (("product",), BOTH),
    "Sorted by the target": (("sorted",), BOTH),
    "A series with a typo": (("series", "typo"), BOTH),
    "A series of overdispersed counts": (("series",), ("counts",)),
    "Subjects, and -999": (("subjects", "code"), BOTH),
    "Sites, and a product": (("sites", "product"), BOTH),
    "Copies, and a typo": (("copies", "typo"), BOTH),
}
PLAIN = {"noise": "independent", "interactions": 0}
WALKS = 10


def faults(run: Run) -> Findings:
    seeds, rows, misses, falses = range(run.size(SEEDS, quick=1)), [], {}, {}
    cases = list(CASES.items())[: run.size(None, quick=2)]
    with worker_pool() as pool:
        for title, (named, kinds) in cases:
            for kind in kinds:
                trials = pool.map(partial(_on_faulty, named, kind, {}), seeds)
                missed, false, seconds, names = zip(*trials, strict=True)
                key, (name, count) = f"{title} ({kind})", Counter(names).most_common(1)[0]
                misses[key], falses[key] = 100 * np.mean(missed), np.mean(false)
                figures = f"{misses[key]:.1f}%", f"{falses[key]:.2f}", f"`{name}` ({count})"
                rows.append([title, kind, *figures, f"{np.mean(seconds):.1f}"])
                if not named and kind != "counts":
                    plain = [it[1] for it in pool.map(partial(_on_faulty, (), kind, PLAIN), seeds)]
                    what = "false columns, against independent rows without pairs"
                    yield at_most(
                        f"Clean table of {kind}: {what}", falses[key], np.mean(plain), digits=2
                    )
    columns = "The table has", "Target", "True missed", "False a table", "Usual noise model"
    yield Table([*columns, "Seconds"], rows)
    worst = max(misses, key=misses.get)
    yield Verdict(f"Most missed: {worst}", "under 5%", f"{misses[worst]:.1f}%", misses[worst] < 5)
    worst = max(falses, key=falses.get)
    yield at_most(f"Most false columns: {worst}", falses[worst], 0.3, digits=2)


def _on_faulty(named: tuple, kind: str, options: dict, seed: int) -> tuple[float, int, float, str]:
    """Return the share of true columns missed, the false ones, the seconds and the noise model."""
    table = faulty_table(named, kind, seed)
    result, seconds = cpu_timed(lambda: select_features(table.frame, **table.options | options))
    found, true = set(result.selected), table.true
    return len(true - found) / len(true), len(found - true), seconds, result.noise.chosen.name


def intervals(run: Run) -> Findings:
    rows, worst = [], 0.0
    for title, additive in ("Factors multiply", False), ("Effects add, noise grows", True):
        for label, options in ("Default", {}), ("`--noise independent`", PLAIN):
            shares = []
            for seed in range(run.size(SEEDS, quick=1)):
                (train, _), (new, mean) = (_prices(additive, [seed, at]) for at in range(2))
                select_features(train, save=run.scratch / "model", **options)
                found = load_model(run.scratch / "model").predict(new).frame
                inside = (found["lower"] <= new["price"]) & (new["price"] <= found["upper"])
                shares.append(100 * inside.to_numpy()[np.argsort(mean)].reshape(5, -1).mean(axis=1))
            fifths = np.mean(shares, axis=0)
            rows.append([title, label, *(f"{each:.1f}%" for each in fifths)])
            worst = worst if options else max(worst, np.abs(fifths - 95).max())
    yield Table(["Prices", "Fit", "Cheapest fifth", "2nd", "3rd", "4th", "Dearest fifth"], rows)
    yield at_most("A fifth's coverage, from 95%", worst, 2, " points")


def _prices(additive: bool, seed: list[int]) -> tuple[pl.DataFrame, np.ndarray]:
    """Return 1,000 sales whose noise is a fifth of the price, and their expected prices."""
    random = np.random.default_rng(seed)
    x = random.random((6, 1000))
    mean = 40 + 200 * x[0] + 150 * x[1] ** 2 if additive else 40 * np.exp(1.5 * x[0] + x[1] ** 2)
    price = mean * (
        1 + random.normal(size=1000) / 5 if additive else random.lognormal(0, 0.2, 1000)
    )
    return pl.DataFrame({**{f"x{at}": each for at, each in enumerate(x)}, "price": price}), mean


def bikes(run: Run) -> Findings:
    table, rows, times, wrong = pl.read_csv(run.data / BIKES.path), [], [], 0
    table, file = table.head(run.size(len(table), quick=300)), run.scratch / "bikes.csv"
    for seed in range(run.size(3, quick=1)):
        steps = np.random.default_rng(seed).normal(size=(WALKS, len(table)))
        walks = {f"walk{at}": each.cumsum().round(3) for at, each in enumerate(steps)}
        table.with_columns(**walks).write_csv(file)
        done = whole_command(
            program(), "select", "features", file, "--target", "cnt", "--json", "--quiet"
        )
        result = json.loads(done.output)
        wrong += len({*walks, "casual", "registered"}.intersection(result["selected"]))
        chance = max(it["probability"] for it in result["features"] if it["name"] in walks)
        noise, selected = result["noise"]["chosen"]["name"], " ".join(result["selected"])
        rows.append([seed, f"{done.seconds:.0f}", f"`{noise}`", f"{chance:.2f}", selected])
        times.append(done.seconds)
    yield Table(["Walks' seed", "Seconds", "Noise model", "Highest P of a walk", "Selected"], rows)
    yield at_most("Leaks and walks selected", wrong, 0, digits=0)
    yield at_most("The slowest whole command", max(times), 60, " s", 0)


def sampler(run: Run) -> Findings:
    rows, chances, converged, seeds = [], [], 0, run.size(5, quick=1)
    for seed in range(seeds):
        start, effort = process_time(), run.size(1, quick=0.01)
        result = select_features(run.data / WDBC.path, target="diagnosis", seed=seed, effort=effort)
        rows.append([seed, f"{result.probability_stderr:.3f}", f"{process_time() - start:.0f}"])
        chances.append([it.probability for it in result.features if it.verdict != "excluded"])
        converged += all(note.code != "sampler_not_converged" for note in result.notes)
    yield Table(["Seed", "Stated Monte Carlo error", "Seconds"], rows)
    if seeds > 1:
        spread = np.std(chances, axis=0, ddof=1).max()
        yield f"The largest standard deviation of a column's P between these seeds is {spread:.3f}."
    yield at_least("Runs that converge", converged, seeds, digits=0)
