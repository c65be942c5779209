"""The evidence of a linear probe under each kind of curvature, beside laplace-torch."""

from typing import Any

import numpy as np
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import english
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least, at_most
from benchmarks.harness.measure import timed
from benchmarks.scripts.plain_probing import EXAMPLE_BATCH
from occam.jobs.executor import InPlace
from occam.jobs.journal import Journal
from occam.laplace import Approximation, LabelledData, Mode, Posterior, evidence_at
from probing.architectures import LINEAR, ProbeArchitecture
from probing.probe_plan import ProbePlan
from probing.probes.fitting import learn_probe
from probing.probes.inputs import scaled_inputs
from probing.probes.task import ProbeTask
from probing.representations import prepare
from probing.spec import RankSpec

EXACT = Approximation("exact")
LANCZOS_SEEDS = 10


def tasks(run: Run, name: str, probe: ProbeArchitecture, **options: Any) -> list[ProbeTask]:
    """One for each layer, as `probe rank` would plan them."""
    spec = RankSpec.build(english.options(run, name) | {"scale": "global"} | options)
    (study,) = prepare(spec, Journal()).represent(InPlace(), Journal())
    plan = ProbePlan(study.examples, spec)
    return [plan.task(representation, probe) for representation in study.representations]


def build_problem(task: ProbeTask) -> LabelledData:
    return scaled_inputs(task, task.evidence_rows).training


def tune(task: ProbeTask) -> Posterior:
    probe, inputs = learn_probe(task, task.evidence_rows)
    return probe.posterior(inputs)


def full_laplace(mode: Mode) -> float:
    posterior = Laplace(
        mode.model.module(mode.weights.double()),
        "bernoulli",
        subset_of_weights="all",
        hessian_structure="full",
        prior_precision=mode.prior.precisions,
    )
    examples = TensorDataset(mode.data.x.double(), mode.data.y[:, None].double())
    posterior.fit(DataLoader(examples, batch_size=EXAMPLE_BATCH))
    return float(posterior.log_marginal_likelihood())


def curvature(run: Run) -> Findings:
    """Tense, with a tuned prior. The other columns rescore the same weights."""
    rows = []
    for task in tasks(run, "tense", LINEAR, layers=run.size("all", quick="1")):
        fit = tune(task)
        cheap = [
            evidence_at(fit.mode, Approximation(name)).log_evidence for name in ("kron", "diag")
        ]
        values = [fit.evidence.log_evidence, full_laplace(fit.mode), *cheap]
        precision = f"{fit.mode.prior.precisions[0]:.3f}"
        rows.append([task.representation.layer, precision, *(f"{value:.1f}" for value in values)])
    yield Table(
        ["Layer", "Precision", "Exact", "laplace-torch, full", "Kronecker", "Diagonal"], rows
    )


def lanczos(run: Run) -> Findings:
    layers, examples = run.size(("0,4,12", 4000), quick=("1", 60))
    options = {"max_examples": examples, "min_class_count": 1, "prior_precision": 0.005}
    rows, errors, gains = [], [], []
    for task in tasks(run, "upos", LINEAR, layers=layers, **options):
        mode = tune(task).mode
        dense, slow = timed(lambda mode=mode: EXACT.at(mode).log_det)
        truth = mode.fit + mode.occam_prior - dense / 2
        runs = [
            timed(evidence_at, mode, Approximation("lanczos", seed=seed))
            for seed in range(LANCZOS_SEEDS)
        ]
        error = np.sqrt(np.mean([(each.log_evidence - truth) ** 2 for each, _ in runs]))
        reported = np.mean([each.stderr for each, _ in runs])
        fast = np.mean([seconds for _, seconds in runs])
        errors.append(100 * error / -truth)
        gains.append(slow / fast)
        values = f"{truth:.0f}", f"{error:.1f} ({errors[-1]:.2f}%)", f"{reported:.1f}"
        times = f"{slow:.1f}", f"{fast:.2f}", f"{gains[-1]:.0f}x"
        rows.append([task.representation.layer, *values, *times])
    yield Table(
        ["Layer", "Dense", "RMS error", "Reported error", "Dense s", "Lanczos s", "Speed-up"], rows
    )
    yield at_most("The largest error", max(errors), 1.5, "%", 2)
    yield at_least("The least speed-up", min(gains), 5, "x", 0)
