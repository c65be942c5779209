"""Extraction on onnxruntime, in float32 and int8, against torch in float32."""

from collections.abc import Sequence
from itertools import product

import numpy as np

import probing
from benchmarks import english
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least
from benchmarks.harness.measure import empty_cache, in_fresh_process, timed
from probing.encoders.encoder import Passage
from probing.encoders.extraction import extract, resolve_encoder

SENTENCES, EXAMPLES = 400, 600
ROUNDS = 5  # the ratio of two single runs can be off by a third
PROPERTIES = ("Tense", "upos")
ENGINES = (("torch", "float32"), ("onnx", "float32"), ("onnx", "int8"))


def speed(run: Run) -> Findings:
    """In each round every engine first encodes one word, which exports its graph."""
    passages, model = english.passages(english.treebank(run))[:SENTENCES], english.model(run)
    one = [Passage("One", whole=True)]
    times, vectors = {engine: [] for engine in run.size(ENGINES, quick=ENGINES[::2])}, {}
    for _, engine in product(range(run.size(ROUNDS, quick=1)), times):
        with empty_cache():
            export, _ = in_fresh_process(_extracted, model, one, *engine).output
            seconds, vectors[engine] = in_fresh_process(_extracted, model, passages, *engine).output
        times[engine].append((seconds, export))
    medians = {engine: np.median(each, axis=0) for engine, each in times.items()}
    gains = {engine: medians[ENGINES[0]][0] / seconds for engine, (seconds, _) in medians.items()}
    exact, rows = vectors[ENGINES[0]], []
    for engine, (seconds, export) in medians.items():
        error = np.linalg.norm(vectors[engine] - exact) / np.linalg.norm(exact - exact.mean(axis=0))
        extra = [f"{error:.2g}", f"{export:.0f} s"] if "onnx" in engine else ["", ""]
        rows.append([", ".join(engine), f"{seconds:.1f}", f"{gains[engine]:.2f}x", *extra])
    title = f"Backend, on {len(exact):,} words"
    yield Table([title, "Seconds", "Speed", "Error at the last layer", "Export, once"], rows)
    if ENGINES[1] in gains:
        yield at_least("`--backend onnx`, against torch", gains[ENGINES[1]], 1, "x", 2)
    yield at_least("int8, against torch", gains[ENGINES[-1]], 1.5, "x", 2)


def _extracted(
    model: str, passages: Sequence[Passage], backend: str, precision: str
) -> tuple[float, np.ndarray]:
    # Imports are not timed, and transformers makes its slow ones when these names are first used.
    from transformers import AutoTokenizer, BertModel  # noqa: F401

    import probing.encoders.onnx_export  # noqa: F401

    encoder = resolve_encoder(model)
    options = {"backend": backend, "precision": precision, "device": "cpu"}
    found, seconds = timed(extract, encoder, passages, layers=range(encoder.depth + 1), **options)
    return seconds, np.array(found.layers[encoder.depth].load())


def layers(run: Run) -> Findings:
    options = english.options(run, "") | {"property": list(PROPERTIES), "probe": "linear"}
    options |= run.size({"max_examples": EXAMPLES}, quick={"max_examples": 100, "layers": "0-2"})
    results = [probing.rank(precision=each, **options) for each in ("float32", "int8")]
    rows = []
    for name in results[0].rankings:
        exact, rounded = (english.by_layer(result, name) for result in results)
        change = max(abs(rounded[layer] - exact[layer]) for layer in exact)
        before, after = english.best_layers(exact), english.best_layers(rounded)
        same = "yes" if before == after else "reordered" if {*before} == {*after} else "no"
        leaders = english.leaders(exact), english.leaders(rounded)
        rows.append([name, *leaders, f"{change:.1f} nats", same])
    yield Table(
        ["Property", "Best in float32", "Best in int8", "Largest change of a layer", "Same three"],
        rows,
    )
    agreeing = sum(row[-1] != "no" for row in rows)
    yield at_least("Properties with the same three layers", agreeing, len(rows), digits=0)
