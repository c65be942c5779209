"""Hold a checkout against the recorded answers and times of a spread of jobs.

    python -m benchmarks.recorded DATA            # every job
    python -m benchmarks.recorded DATA probe gp   # the jobs whose names start so
    python -m benchmarks.recorded DATA --record   # replace the record

The jobs use only the public Python functions, so the same file runs on any commit. Times are
processor seconds on one thread. They can be compared only with a record made on the same machine.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import probing
import selection
from benchmarks.data import BANKING_TEST, BIKES, CONCRETE, DIGITS, EWT, WDBC
from benchmarks.harness.measure import cpu_timed, empty_cache
from occam.result import Result

RECORD = Path(__file__).with_suffix(".json")
ROUNDING = 0.05
"""Nats by which an evidence may move beyond its stated error: the solvers stop within this."""
CRITERION_SHARE = 2e-3
"""The share of its size by which another criterion may move beyond its stated error."""
PATH_DEPENDENT = {
    "probe-kernels": 0.2,
    "probe-numbers": 0.2,
    "probe-mix": 0.4,
    "nam": 8.0,
    "mlp": 30.0,
    "model-numbers": 5.0,
    "model-own": 0.5,
}
"""Further nats for jobs whose search is not convex, so that rounding decides where it stops.

The recorded commit itself moves by about as much on another processor, under `MKL_CBWR=AVX`, or
when its learning rate changes by a millionth.
"""

Answer = dict[str, Any]


def jobs(data: Path) -> dict[str, Callable[[], Result]]:
    """Return the jobs by name. Between them they use every model, curvature and criterion."""
    concrete, wdbc, bikes = (data / each.path for each in (CONCRETE, WDBC, BIKES))
    wine, penguins = data / "tables/winequality-red.csv", data / "tables/penguins_raw.csv"
    words = {"model": "minilm", "data": data / EWT.path, "layers": "4", "max_examples": 600}
    tense, upos = words | {"property": "tense"}, words | {"property": "upos"}
    depth = words | {"property": "tree_depth", "task": "regression"}
    texts = {"model": "minilm", "data": data / BANKING_TEST.path, "layers": "last"}
    small = {"max_examples": 300, "restarts": 1, "epochs": 100}
    cancer = {"target": "diagnosis"}
    digits = np.loadtxt(data / DIGITS.path, delimiter=",", dtype=np.float32)[::16]
    images = digits[:, :-1].reshape(-1, 1, 28, 28)[..., 2::3, 2::3], digits[:, -1].astype(int)

    def own_module() -> torch.nn.Module:
        torch.manual_seed(0)
        layers = torch.nn.Linear(2, 8), torch.nn.LayerNorm(8), torch.nn.Tanh()
        return torch.nn.Sequential(*layers, torch.nn.Linear(8, 2))

    def bind(function: Callable[..., Result]) -> Callable[..., Callable[[], Result]]:
        return lambda *arguments, **options: lambda: function(*arguments, **options)

    rank, neurons = bind(probing.rank), bind(probing.neurons)
    features, model = bind(selection.select_features), bind(selection.select_model)
    prune, invariance = bind(selection.select_prune), bind(selection.select_invariance)
    # fmt: off
    return {
        "probe-default": rank(model="minilm", property="tense", max_examples=600),
        "probe-lanczos": rank(**upos | {"max_examples": 2000}, probe="linear", curvature="lanczos"),
        "probe-classes": rank(**upos, probe=["linear", "mlp:10"], restarts=1),
        "probe-kernels": rank(**tense, probe=["quadratic", "rbf", "mlp:20x20"], restarts=1),
        "probe-numbers": rank(**depth, probe=["linear", "rbf", "mlp:10"], restarts=1, also="loo"),
        "probe-kron": rank(**tense, probe=["linear", "mlp:10"], curvature="kron", restarts=1),
        "probe-diag": rank(**tense, probe="linear", curvature="diag"),
        "probe-priors": rank(**tense, probe="mlp:10", prior_structure="layer", restarts=1),
        "probe-fine-prior": rank(**tense, probe="linear", prior_structure="weight"),
        "probe-mix": rank(**tense | {"layers": "mix"}, probe="linear", hyperprior="1,2"),
        "probe-criteria": rank(**tense, probe="linear", also="all"),
        "probe-audit": rank(**tense | {"layers": "0,4"}, probe="linear", audit=True),
        "probe-texts": rank(**texts, probe="linear", max_examples=2000),
        "neurons": neurons(**tense, also="cv"),
        "features-wdbc": features(wdbc, **cancer),
        "features-wine": features(wine),
        "features-penguins": features(penguins, target="Species"),
        "features-counts": features(bikes, target="cnt", family="linear", interactions=0),
        "features-criteria": features(concrete, noise="independent", interactions=0, also="all"),
        "features-audit": features(wdbc, **cancer, family="linear", audit=True),
        "nam": features(concrete, family="nam", noise="independent", interactions=0),
        "mlp": features(concrete, family="mlp", noise="independent", interactions=0),
        "model-moons": model("builtin:moons", model=["linear", "mlp:10"], restarts=1, also="loo"),
        "model-numbers": model(concrete, model=["linear", "mlp:10:gelu"], **small, also="clml"),
        "model-kron": model(wdbc, **cancer, model="mlp:10", curvature="kron", **small),
        "model-lanczos": model(wdbc, **cancer, model="mlp:10", curvature="lanczos", **small),
        "model-cnn": model(images, model="cnn:4", **small | {"epochs": 30, "polish_steps": 100}),
        "model-own": model("builtin:moons", module=own_module(), model="linear", **small),
        "gp-numbers": model(concrete, model=["gp", "deep-kernel"], **small),
        "gp-classes": model("builtin:moons", model="gp", **small, also="loo"),
        "prune-weights": prune(concrete, model="mlp:16:gelu", sparsity="0.5,0.9", epochs=100),
        "prune-units": prune(wdbc, **cancer, model="mlp:16", sparsity="0.5", structured=True,
                             epochs=100),
        "invariance": invariance(images, model="mlp:8", copies=4, epochs=30, polish_steps=50),
    }
    # fmt: on


def answer_of(result: Result) -> Answer:
    """Return what is compared: the selection, the notes, and each figure with its stated error."""
    figures = {}
    for each in result.candidates[:25]:
        error = 3 * each.stderr + (each.seed_spread or 0) + ROUNDING
        figures[each.name] = [round(each.log_evidence, 3), round(error, 3)]
        for name, value in each.criteria.items():
            if value is not None:
                info = each.criteria_info.get(name)
                error = 3 * ((info and info.random_error) or 0) + CRITERION_SHARE * abs(value)
                figures[f"{each.name}: {name}"] = [round(value, 5), round(error + 1e-3, 5)]
    return {
        "chosen": [each.name for each in result.chosen()],
        "notes": sorted({note.code for note in result.notes}),
        "figures": figures,
    }


def differences(recorded: Answer, now: Answer, slack: float) -> Iterator[str]:
    """Yield a line for each way in which `now` is not the recorded answer."""
    for key in ("chosen", "notes"):
        if now[key] != recorded[key]:
            yield f"{key}: {now[key]}, recorded {recorded[key]}"
    for name, (value, error) in recorded["figures"].items():
        found = now["figures"].get(name, [None])[0]
        if found is None or abs(found - value) > error + slack:
            yield f"{name}: {found}, recorded {value} ± {error}"


def main(arguments: list[str]) -> int:
    """Run the jobs that were named, and return 1 if an answer differs from its record."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("names", nargs="*", default=[""], help="the starts of jobs' names")
    parser.add_argument("--record", action="store_true", help="record, and compare nothing")
    parser.add_argument("--file", type=Path, default=RECORD, help="the record to use")
    parser.add_argument("--keep", type=Path, help="a folder for each job's whole result")
    options = parser.parse_args(arguments)
    record = json.loads(options.file.read_text()) if options.file.exists() else {}
    torch.set_num_threads(1)
    failed = False
    for name, job in jobs(options.data).items():
        if not name.startswith(tuple(options.names)):
            continue
        with empty_cache():
            result, seconds = cpu_timed(job)
        answer = answer_of(result) | {"seconds": round(seconds, 2)}
        if options.keep:
            (options.keep / name).mkdir(parents=True, exist_ok=True)
            (options.keep / name / "result.json").write_text(result.to_json())
        if options.record:
            record[name] = answer
            lines = (f"{json.dumps(key)}: {json.dumps(each)}" for key, each in record.items())
            options.file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        found = list(differences(record[name], answer, PATH_DEPENDENT.get(name, 0.0)))
        ratio = seconds / record[name]["seconds"]
        print(f"{name:<18} {'DIFFERS' if found else 'same':<8} {seconds:6.1f} s  {ratio:.2f}x")
        print("".join(f"    {line}\n" for line in found), end="", flush=True)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
