"""Write a sample of each stored format into samples/VERSION, with what it must go on giving.

python -m tests.compatibility.write_samples [--unreleased]
"""

import argparse
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import cli
from occam import __version__
from occam.service.database import Database
from occam.store.cache import read_sealed, write_sealed
from occam.store.models import read_model, write_model
from tests.compatibility.sample_inputs import JOB_FILES, write_inputs
from tests.compatibility.stored import SAMPLES, json_of, occam, predicted
from tests.service.servers import Server

ELSEWHERE = "/elsewhere"
"""Stands for the folder that the samples were written in, as if they had been moved since."""

_TARGETS = ("price", "sold", "grade", "visits")
_TEXTS = "--model words.vec --data reviews.csv --text-column text --min-class-count 2"
_WORDS = "--model encoder --data tiny.conllu --min-class-count 2"
_BRIEFLY = "--restarts 1 --epochs 20 --polish-steps 20"


def _houses(target, *unused):
    """A saved selection grows with the square of its weights, so each leaves some columns out."""
    others = " ".join(f"--exclude {name}" for name in (*_TARGETS, *unused) if name != target)
    return f"houses.csv --target {target} {others}"


def _trial(*used):
    unused = {"twin", "b", "c", "months", "dead", "pain", "yield", "load"}.difference(used)
    return f"trial.csv --target {used[0]} {' '.join(f'--exclude {it}' for it in sorted(unused))}"


# --max-features also rules out the dense model, which with pairs allowed is large.
MODELS = {
    "additive": f"select features {_houses('price', 'day')} --interactions 1 --max-features 2",
    "linear": f"select features {_houses('grade', 'day')} --family linear",
    "counts": f"select features {_houses('visits')} --family linear --task poisson --keep day "
    "--max-features 1",
    "grouped": f"select features {_houses('price', 'day')} --family linear --group-by city "
    "--noise asinh",
    "nam": f"select features {_houses('sold', 'day')} --family nam --interactions 0 --keep size",
    "mlp": f"select features {_houses('price', 'day', 'city')} --family mlp --keep size",
    "survival": f"select features {_trial('months', 'dead')} --event dead --noise flexible-hazard",
    "averaged-grades": f"select features {_trial('pain', 'twin')} --family linear --task ordinal",
    "joint": f"select features {_trial('yield', 'b', 'c')} --max-features 3",
    "dense": f"select features {_trial('load', 'twin', 'b', 'c')} --interactions 0",
    "network": f"select model {_houses('grade')} --model mlp:4 {_BRIEFLY} --checkpoint checkpoint",
    "process": f"select model {_houses('price')} --model gp --max-examples 30",
    "pruned": "select prune images.npz --model cnn:2 --sparsity 0.5 --epochs 20",
    "images": f"select invariance images.npz --model mlp:3 --copies 4 {_BRIEFLY}",
    "words": f"probe rank {_WORDS} --property upos --property deprel --layers mix --probe linear",
    "heads": f"probe rank {_WORDS} --property upos --layers last --site heads --probe linear",
    "attention": "probe rank --model encoder --data reviews.csv --text-column text --property mood "
    "--min-class-count 2 --layers last --probe attention --restarts 1",
    "texts": f"probe rank {_TEXTS} --property mood --probe mlp:3 --restarts 1",
    "amounts": f"probe rank {_TEXTS} --property stars --probe rbf --max-examples 20",
    "pairs": f"probe rank {_TEXTS} --text-column reply --pairs compared --property stance "
    "--probe quadratic --max-examples 20",
}
_NEW_ROWS = {
    "houses.csv": "new-houses.csv",
    "trial.csv": "new-trial.csv",
    "images.npz": "new-images.npz",
    "reviews.csv": "new-reviews.csv",
    "tiny.conllu": "new.conllu",
}
_WITH_RESULT = ("additive", "network", "pruned", "images")
_OTHER_RESULTS = (
    f"probe rank {_TEXTS} --property mood --probe linear --also cv --audit",
    f"probe neurons {_TEXTS} --property mood",
    f"probe extract {_TEXTS} --property mood --control random --save extracted.npz",
)


def write_models_and_results():
    for name, command in MODELS.items():
        words = [*command.split(), "--save", f"models/{name}", "--device", "cpu"]
        result = json_of(*words)
        if name in _WITH_RESULT:
            _keep(result)
        new_rows = _NEW_ROWS[result["spec"]["data"]]
        properties = result["spec"].get("property", [None])
        answers = [predicted(f"models/{name}", new_rows, each) for each in properties]
        _write_json(f"predictions/{name}.json", answers)
    for command in _OTHER_RESULTS:
        _keep(json_of(*command.split(), "--device", "cpu"))


def _keep(document):
    """All but the report and the tables, which are drawn from the result."""
    (kind,) = (each for each in cli.KINDS if each.name == document["kind"])
    result, folder = kind.result.model_validate(document), Path("results", kind.name)
    for path in result.write(folder):
        if path.name not in ("result.json", "ranking.csv"):
            path.unlink()
    _write_json(folder / "chosen.json", [each.name for each in result.chosen()])


def write_batch():
    for name in JOB_FILES:
        _write_json(f"plans/{Path(name).stem}.json", json_of("run", name, "--dry-run"))
    occam("run", "matrix.yaml", "--out", "batch", exit_code=1)
    shutil.rmtree("batch/.staging")


def write_state(folder):
    """The queued job is put in once the server is gone, which would otherwise start it."""
    with closing(Server(folder, program="cli:occam").start()) as server:
        data, model = (
            "file:" + server.upload(name, Path(name).read_bytes()).json()["id"]
            for name in ("reviews.csv", "words.vec")
        )
        job = {"data": data, "model": model, "text_column": "text", "min_class_count": 2}
        for name in ("mood", "absent"):
            fields = job | {"kind": "probe.extract", "property": name, "max_examples": 12}
            sent = server.post({"Idempotency-Key": name}, **fields)
            _write_json(f"answers/{name}.json", server.finished(sent.json()["id"]))
        server.process.terminate()
        server.process.wait()
    path = folder / "state/jobs.sqlite3"
    queued = {"data": data, "target": "stars", "family": "linear"}
    Database(path).add("0" * 32, "select.features", json.dumps(queued, sort_keys=True), None)
    ignored = shutil.ignore_patterns("jobs.sqlite3*", "*.lock", ".staging")
    shutil.copytree(folder / "state", "state", ignore=ignored)
    with (
        closing(sqlite3.connect(path)) as live,
        closing(sqlite3.connect("state/jobs.sqlite3")) as copy,
    ):
        live.backup(copy)  # one file, with all that the write-ahead log held


def keep_cache(cache):
    """The entries of the word vectors."""
    for path in cache.glob("arrays-*/*/entry.json"):
        if read_sealed(path)["description"]["model"].endswith("words.vec"):
            shutil.copytree(path.parent, "cache" / path.parent.relative_to(cache))


def move(here):
    """Puts `ELSEWHERE` for `here`, and renews the checksums over it."""

    def moved(content):
        return json.loads(json.dumps(content).replace(str(here), ELSEWHERE))

    for stored in map(read_model, Path("models").iterdir()):
        write_model(stored.manifest.parent, stored.kind, moved(stored.description), stored.arrays)
    for path in Path("cache").rglob("entry.json"):
        write_sealed(path, moved(read_sealed(path)))
    for path in (*Path("results").glob("*/result.json"), *Path("plans").iterdir()):
        path.write_bytes(path.read_bytes().replace(os.fsencode(here), ELSEWHERE.encode()))


def _write_json(path, content):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", action="store_true", help="replace this version's samples")
    replace, target = parser.parse_args(arguments).unreleased, SAMPLES / __version__
    if target.exists() and not replace:
        raise SystemExit(
            f"{target} exists, and a release's samples never change. Raise occam.__version__, or "
            "pass --unreleased if this version is not out yet."
        )
    with tempfile.TemporaryDirectory() as scratch:
        here, cache, server = (Path(scratch, name).resolve() for name in ("new", "cache", "server"))
        here.mkdir()
        server.mkdir()
        os.environ["OCCAM_CACHE_DIR"] = str(cache)
        with chdir(here):
            write_inputs()
            write_models_and_results()
            ranked = json_of(
                "probe", "rank", "--representations", "extracted.npz", "--probe=linear"
            )
            _write_json("extracted.json", {key: ranked[key] for key in ("data", "rankings")})
            write_batch()
            keep_cache(cache)
            write_state(server)
            move(here)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(here, target)


if __name__ == "__main__":
    main()
