"""The job `probe.rank`: examples, then representations, then a ranking for each property.

The examples are chosen before torch is imported; models, layers and sizes are checked before any
weight is loaded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from occam import progress
from occam.jobs.executor import Executor
from occam.jobs.journal import Journal
from occam.result import Data
from probing.arrays import study_arrays
from probing.corpus import load_corpus
from probing.encoder import Encoder, Extraction, Passage, Pooling, extract, resolve_encoder
from probing.result import ProbeCandidate, RankResult
from probing.spec import RankSpec
from probing.study import Examples, Representation
from probing.words import study_words


@dataclass(frozen=True)
class _Inputs:
    spec: RankSpec
    source: str
    fingerprint: str
    examples: list[Examples]
    widths: dict[str, int]
    represent: Callable[[], list[Representation]]


@dataclass(frozen=True)
class ExtractTask:
    encoder: Encoder
    passages: Sequence[Passage]
    layers: Sequence[int]
    pooling: Pooling
    device: str


def run(spec: RankSpec, executor: Executor) -> RankResult:
    journal = Journal()
    with journal.timed("reading"):
        if spec.representations is not None:
            inputs = _from_arrays(spec.representations, spec, journal)
        else:
            inputs = _from_corpus(spec, executor, journal)
    with journal.timed("imports"):
        from occam.device import resolve_device
    device = resolve_device(spec.device)
    candidates = _rank(inputs, executor, journal)
    libraries = ["torch", "numpy", "scipy"]
    libraries += ["transformers", "tokenizers"] if spec.model else []
    if spec.curvature in ("kron", "diag"):
        libraries.append("laplace-torch")
        journal.note(
            "approximate_curvature",
            f"--curvature {spec.curvature} can be off by hundreds of nats and reorder the layers. "
            "Compare these figures only with others of the same curvature.",
        )
    return RankResult(
        spec=inputs.spec.model_dump(mode="json"),
        data=Data(
            source=inputs.source,
            fingerprint=inputs.fingerprint,
            n=sum(len(examples.rows) for examples in inputs.examples),
            left_out=journal.left_out,
        ),
        rankings={examples.property: examples.labels.summary() for examples in inputs.examples},
        candidates=candidates,
        notes=journal.notes,
        provenance=journal.provenance(str(device), libraries),
    )


def _rank(inputs: _Inputs, executor: Executor, journal: Journal) -> list[ProbeCandidate]:
    from probing.candidates import rank_fits
    from probing.contest import Contest
    from probing.plan import Plan

    plans = [Plan(examples, inputs.spec) for examples in inputs.examples]
    for plan in plans:
        for name, width in inputs.widths.items():
            plan.check_memory(name, width)
    representations = inputs.represent()
    candidates = []
    for plan in plans:
        contest = Contest(plan, executor, journal)
        baselines = contest.fit_baselines(max(inputs.widths.values()))
        candidates += rank_fits(plan, contest.fit_probes(representations), baselines, journal)
    return candidates


def _from_arrays(source: str, spec: RankSpec, journal: Journal) -> _Inputs:
    study = study_arrays(Path(source).expanduser(), spec, journal)
    widths = {each.name: each.width for each in study.representations}
    return _Inputs(
        spec, source, study.fingerprint, [study.examples], widths, lambda: study.representations
    )


def _from_corpus(spec: RankSpec, executor: Executor, journal: Journal) -> _Inputs:
    with progress.stage("Reading the corpus"):
        corpus = load_corpus(str(spec.data))
        journal.notes += corpus.notes
        study = study_words(corpus, spec, journal)
    tasks = []
    for name in spec.model:
        with progress.stage(f"Looking up {name}"):
            encoder = resolve_encoder(name)
        layers = spec.layers_of(name, encoder.depth)
        tasks.append(ExtractTask(encoder, study.passages, layers, spec.pooling, spec.device))
    return _Inputs(
        spec=spec.model_copy(update={"split": study.split}),
        source=corpus.source,
        fingerprint=corpus.fingerprint,
        examples=study.examples,
        widths={task.encoder.name: task.encoder.width for task in tasks},
        represent=partial(_represent, tasks, executor, journal),
    )


def _represent(
    tasks: Sequence[ExtractTask], executor: Executor, journal: Journal
) -> list[Representation]:
    with journal.timed("extraction"):
        extractions = list(executor.map(run_extraction, tasks))
    representations = []
    for task, extraction in zip(tasks, extractions, strict=True):
        encoder = task.encoder
        journal.notes += extraction.notes
        journal.models[encoder.name] = {
            "source": encoder.source,
            "revision": encoder.revision,
            "precision": extraction.precision,
            "vectors": "cached" if extraction.cached else "extracted",
        }
        representations += [
            Representation(encoder.name, layer, encoder.width, extraction.layers[layer])
            for layer in task.layers
        ]
    return representations


def run_extraction(task: ExtractTask) -> Extraction:
    return extract(
        task.encoder, task.passages, layers=task.layers, pooling=task.pooling, device=task.device
    )
