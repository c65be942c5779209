"""How well each criterion ranks an encoder's layers by log-likelihood on unseen sentences.

The peers are LogME and H-score from transformer-ranker. Times include the fits.
"""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

from benchmarks.criteria_tasks import CHOOSING, ENCODERS, SCORED, Task, layers_of, task_of, treebank
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, Verdict
from benchmarks.harness.measure import cpu_timed, worker_pool
from occam.learner import FittedModel, Rows
from occam.ranking.criteria import CRITERIA
from occam.ranking.criteria.scoring import compute_criteria
from occam.wording import listed
from probing.architectures import LINEAR
from probing.data.examples import ProbeExamples, Representation
from probing.probe_plan import ProbePlan
from probing.probes.fitting import Probe, learn_probe
from probing.probes.inputs import ProbeInputs
from probing.probes.task import ProbeTask
from probing.spec import RankSpec

PEERS = ("LogME", "H-score")
# What may be recommended: cv is the yardstick, and mdl and pac-bayes cost over a third of it.
CHEAP = ("evidence", "clml", "validation", "bma", "loo", "tse", "tse-e")
SEEN, HALVINGS = 1200, 20
MEAN_TARGET, CEILING_TARGET = 0.8, 0.9


class Billed:
    """Makes each fit once, and charges its time to every criterion that uses it."""

    def __init__(self, task: ProbeTask) -> None:
        self.task, self.owed = task, 0.0
        self.fits: dict[bytes, tuple[FittedModel, float]] = {}
        self.probes: list[Probe] = []

    def fitted(self) -> FittedModel:
        return self.learn(self.task.evidence_rows)

    def learn(self, rows: Rows) -> FittedModel:
        if (key := rows.tobytes()) in self.fits:
            self.owed += self.fits[key][1]
        else:
            self.fits[key] = cpu_timed(lambda: self._fit(rows))
        return self.fits[key][0]

    def _fit(self, rows: Rows) -> FittedModel:
        probe, inputs = learn_probe(self.task, rows)
        self.probes.append(probe)
        return probe.posterior(inputs)


def measure(task: Task, layer: Representation, names: tuple[str, ...]) -> dict[str, Any]:
    from transformer_ranker.estimators import HScore, LogME

    labels, seen = replace(task.labels, values=task.labels.values[: task.seen]), slice(task.seen)
    examples = ProbeExamples("y", labels, task.rows[seen], task.sentences[seen])
    probe = ProbePlan(examples, RankSpec(model=["m"], property=["y"])).task(layer, LINEAR)
    learner, splits = Billed(probe), examples.splits(seed=0)
    model, seconds = cpu_timed(learner.fitted)
    found = {"evidence": (model.log_evidence, seconds)}
    for name in names[1:]:
        learner.owed = 0.0
        figures, seconds = cpu_timed(lambda name=name: compute_criteria(learner, splits, [name]))
        sign = 1 if figures[name].higher_is_better else -1
        found[name] = sign * figures[name].value, seconds + learner.owed
    x, y = torch.tensor(layer.vectors.load()[examples.rows]), torch.tensor(labels.values)
    for name, peer in zip(PEERS, (LogME, HScore), strict=True):
        found[name] = cpu_timed(lambda peer=peer: peer().fit(embeddings=x, labels=y))

    # The same fit, with the unseen examples beside it.
    tuned, unseen = learner.probes[0], np.arange(task.seen, len(task.rows))
    inputs = ProbeInputs(replace(probe, rows=task.rows, labels=task.labels), tuned.design)
    scores = tuned.posterior(inputs).at_mode(unseen).log_prob
    sentences = task.sentences[unseen]
    sides = np.random.default_rng(0).integers(2, size=(HALVINGS, sentences.max() + 1))
    return {
        "criteria": found,
        "unseen": scores.sum(),
        "halves": (sides[:, sentences] @ scores).tolist(),
    }


def criteria(run: Run) -> Findings:
    pairs = run.size((*CHOOSING, *SCORED), quick=(CHOOSING[0], SCORED[0]))
    files = {corpus: treebank(run, corpus) for corpus, _ in pairs}
    with worker_pool() as pool:
        pending = {
            (f"{corpus} {name}", encoder): pool.submit(
                _by_layer, run, files[corpus], name, encoder, (corpus, name) in SCORED
            )
            for encoder, (corpus, name) in product(run.size(ENCODERS, quick=ENCODERS[:1]), pairs)
        }
    yield from report({key: each.result() for key, each in pending.items()})


def _by_layer(run: Run, file: Path, name: str, encoder: str, scored: bool) -> list[dict[str, Any]]:
    task, layers = task_of(file, name, run.size(SEEN, quick=60)), layers_of(file, encoder)
    names = tuple(CRITERIA) if scored else CHEAP
    return [measure(task, each, names) for each in run.size(layers, quick=layers[::6])]


def correlations(layers: list[dict[str, Any]]) -> dict[str, float]:
    """With the unseen log-likelihood; and between two halves of it."""
    unseen = np.array([each["unseen"] for each in layers])
    found = {
        name: _spearman([each["criteria"][name][0] for each in layers], unseen)
        for name in layers[0]["criteria"]
    }
    halves = np.array([each["halves"] for each in layers]).T
    agree = float(np.mean([spearmanr(half, unseen - half).statistic for half in halves]))
    # Spearman-Brown: what a perfect criterion could expect against both halves together.
    return found | {"halves": agree, "ceiling": (2 * max(agree, 0) / (1 + agree)) ** 0.5}


def _spearman(scores: list[float], unseen: np.ndarray) -> float:
    """Equal scores, as of a vacuous bound, order nothing."""
    return float(spearmanr(scores, unseen).statistic) if len(set(scores)) > 1 else 0.0


def report(groups: dict[tuple[str, str], list[dict[str, Any]]]) -> Findings:
    """From each layer's figures, by task and encoder."""
    found = {key: correlations(layers) for key, layers in groups.items()}
    scored = [key for pair in SCORED for key in found if key[0] == " ".join(pair)]
    choosing = [key for key in found if key not in scored]

    def mean(name: str, keys: list[tuple[str, str]]) -> float:
        return float(np.mean([found[key].get(name, np.nan) for key in keys]))

    def seconds(name: str) -> float:
        return float(np.mean([row["criteria"][name][1] for key in scored for row in groups[key]]))

    def best(keys: list[tuple[str, str]]) -> str:
        return max(CHEAP, key=lambda name: mean(name, keys))

    methods = [*CRITERIA, *PEERS]
    names = [*methods, "halves", "ceiling"]
    lines = {", ".join(key): [found[key][name] for name in names] for key in scored} | {
        "**Mean**": [mean(name, scored) for name in names],
        "Mean on the choosing tasks": [mean(name, choosing) for name in names],
        "Seconds a layer": [*map(seconds, methods), np.nan, np.nan],
        "Share of cv's time": [*(seconds(it) / seconds("cv") for it in methods), np.nan, np.nan],
    }
    yield Table(["Task", *names], [[title, *map(_cell, its)] for title, its in lines.items()])

    chosen = best(choosing)
    picks = {task: best([key for key in found if key[0] != task]) for task, _ in scored}
    tally = listed(f"`{name}` for {count}" for name, count in Counter(picks.values()).most_common())
    yield (
        f"Best on the choosing tasks: `{chosen}`. Choosing for each scored task on all the others "
        f"picks {tally}, and averages {np.mean([found[key][picks[key[0]]] for key in scored]):.2f}."
    )
    yield from _verdicts(chosen, {name: mean(name, scored) for name in names})
    share = seconds(chosen) / seconds("cv")
    yield Verdict("Its share of five-fold `cv`'s time", "a third", f"{share:.2f}", share <= 1 / 3)


def _verdicts(chosen: str, means: dict[str, float]) -> Findings:
    ours, share = means[chosen], means[chosen] / means["ceiling"]
    yield Verdict(
        f"Mean correlation of `{chosen}`",
        f"{MEAN_TARGET}, or {CEILING_TARGET:.0%} of the ceiling",
        f"{ours:.2f}, {share:.0%} of the ceiling",
        ours >= MEAN_TARGET or share >= CEILING_TARGET,
    )
    theirs = [means[name] for name in PEERS]
    against = f"{ours:.2f} against {listed(f'{each:.2f}' for each in theirs)}"
    yield Verdict(f"Against {listed(PEERS)}", "ahead", against, ours > max(theirs))


def _cell(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.2f}"
