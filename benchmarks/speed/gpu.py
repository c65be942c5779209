"""A CUDA card: whether it agrees with the CPU, and how fast it extracts, fits and ranks."""

from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import probing
from benchmarks import english
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least, at_most
from benchmarks.harness.measure import cores, empty_cache, stage_seconds, timed
from benchmarks.speed.extraction import operations
from benchmarks.speed.made_up_language import PROPERTY, write_encoder, write_treebank
from benchmarks.speed.matmul import rate_on
from occam.wording import counted
from probing.probe_plan import ProbePlan

NO_CARD = "The CUDA path has not been measured: this machine has no card."
LAYERS, WIDTH = 24, 1024  # those of BERT-large
WORDS, CHECKED_WORDS = 100_000, 3000
GOAL_SECONDS = 60  # on an H100
SAME_NATS = 0.5
SAME_VECTORS = 1e-3  # in float32, as for an exported graph
TIE_NATS = 1.0  # `probe rank` does not tell closer candidates apart
PROBES = {"probe": "linear", "max_examples": 0}


def gpu(run: Run) -> Findings:
    """Without a card, a quick run takes the same steps on the CPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        yield f"On one {torch.cuda.get_device_name()}, with CUDA {torch.version.cuda}."
    elif not run.quick:
        yield NO_CARD
        return
    encoder = run.scratch / "encoder"
    write_encoder(encoder, run.size(LAYERS, quick=2), run.size(WIDTH, quick=16))
    yield from _agreement(run, encoder, device)  # first, so that the card has loaded its kernels
    yield from _speed(run, encoder, device)


def _options(encoder: Path, treebank: Path) -> dict[str, object]:
    return {"model": str(encoder), "data": treebank, "property": PROPERTY, "max_examples": 0}


def _agreement(run: Run, encoder: Path, device: str) -> Findings:
    treebank, file = run.scratch / "checked.conllu", run.scratch / "checked.npz"
    write_treebank(treebank, run.size(CHECKED_WORDS, quick=100))

    def answers(device: str, precision: str) -> tuple[dict[int, float], np.ndarray]:
        options = _options(encoder, treebank) | {"device": device, "precision": precision}
        with empty_cache():
            evidence = english.by_layer(probing.rank(**options | PROBES), PROPERTY)
            written = probing.extract(**options, layers="last", save=file).files[0]
        with np.load(file) as arrays:
            return evidence, arrays[written.arrays[0].name]

    (reference, exact), rows = answers("cpu", "float32"), []
    for precision in ("float32", "auto"):
        evidence, vectors = answers(device, precision)
        error = np.linalg.norm(vectors - exact) / np.linalg.norm(exact)
        change = max(abs(evidence[layer] - reference[layer]) for layer in reference)
        at = f"`--precision {precision}`"
        rows.append([at, f"{error:.0e}", f"{change:.2f} nats", english.leaders(evidence)])
        if precision == "float32":
            yield at_most("Error of a vector in float32", 100 * error, 100 * SAME_VECTORS, "%", 3)
            yield at_most("Change of an evidence in float32", change, SAME_NATS, " nats", 2)
        swapped = reversals(reference, evidence)
        yield at_most(f"Pairs of layers in another order, at {at}", swapped, 0, digits=0)
    columns = "Error at the last layer", "Largest change of an evidence", "Best layers"
    yield Table([f"{device} against the CPU, on {len(exact):,} words", *columns], rows)


def reversals(reference: Mapping[int, float], found: Mapping[int, float]) -> int:
    """Among the pairs that `reference` tells apart."""
    return sum(
        reference[ahead] - reference[behind] > TIE_NATS and found[ahead] <= found[behind]
        for ahead, behind in permutations(reference, 2)
    )


def _speed(run: Run, encoder: Path, device: str) -> Findings:
    treebank, file = run.scratch / "whole.conllu", run.scratch / "whole.npz"
    lengths = write_treebank(treebank, run.size(WORDS, quick=200))
    options = _options(encoder, treebank) | {"device": device}
    with empty_cache():
        with stage_seconds() as stages:
            result, whole = timed(probing.rank, **options | PROBES)
        _, batched = timed(probing.rank, **options | PROBES)
        with patch.object(ProbePlan, "batch_room", return_value=1):
            _, single = timed(probing.rank, **options | PROBES)
        layers = len(english.by_layer(result, PROPERTY))
        probing.extract(**options, layers=[1, layers // 2, layers - 1], save=file)
    (encoded,) = result.provenance.models.values()
    dtype = getattr(torch, encoded["precision"])
    most = rate_on(torch.device(device), dtype, run.size(16_384, quick=64))
    rate = operations(encoder, lengths) / stages["Encoding"]

    (there, quick), (here, slow) = (
        timed(probing.rank, representations=file, device=each, **PROBES) for each in (device, "cpu")
    )
    reference = {each.name: each.log_evidence for each in here.candidates}
    change = max(abs(each.log_evidence - reference[each.name]) for each in there.candidates)
    yield Table(
        [f"On {result.data.n:,} words", "Seconds", "Beside"],
        [
            [f"All {layers} layers ranked", f"{whole:.1f}", ""],
            [
                f"Of that, encoding in {encoded['precision']}",
                f"{stages['Encoding']:.1f}",
                f"{rate / most:.0%} of the matrix-multiply rate, {most / 1e12:.3g} TFLOP/s",
            ],
            ["Again, from cached vectors", f"{batched:.1f}", f"{single:.1f} s one fit at a time"],
            [
                "Probes of three layers, from a file",
                f"{quick:.1f}",
                f"{slow:.1f} s on {counted(cores(), 'core')}",
            ],
        ],
    )
    yield at_most("All layers ranked (the goal is for an H100)", whole, GOAL_SECONDS, " s")
    yield at_least("Batches of probes, against one at a time", single / batched, 1, "x")
    yield at_least("Probes, against the CPU", slow / quick, 1, "x")
    yield at_most("Change of their evidence", change, SAME_NATS, " nats", 2)
