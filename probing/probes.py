"""The tasks that fit probes. Each is self-contained, so it can run in any process."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from occam.device import fitting_device
from occam.errors import InputError
from occam.evidence.curvature import Curvature
from occam.evidence.held_out import held_out_scores
from occam.evidence.hyperparameters import Options
from occam.evidence.likelihoods import Gaussian, Likelihood, for_classes
from occam.evidence.network import Network, Prior
from occam.evidence.problem import Mode, Problem
from occam.evidence.record import Evidence
from occam.evidence.tuning import Fit, Tuner, score
from probing.architectures import Architecture
from probing.scaling import imbalance, normalise
from probing.spec import Scale
from probing.study import Codes, Labels, Representation

_MAX_UNSCALED = 1e9  # the squares of larger entries, summed, would overflow float32
_MAX_FLOAT32_IMBALANCE = 1e7


@dataclass(frozen=True, eq=False)
class ProbeTask:
    representation: Representation
    rows: Codes
    labels: Labels
    folds: Codes
    architecture: Architecture
    scale: Scale
    options: Options
    curvature: Curvature
    seed: int
    device: str


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """For numeric labels, all but `evidence.fit` is in units of the labels' standard deviation."""

    task: ProbeTask
    evidence: Evidence
    prior: Prior
    likelihood: Likelihood
    weights: NDArray[np.floating]
    scores: NDArray[np.float64]
    """Each example's held-out log score."""
    constant: bool
    """Whether the representation's rows were all equal."""
    imbalance: float
    """See `scaling.imbalance`."""
    seed_spread: float | None = None


def fit_probe(task: ProbeTask) -> ProbeFit:
    problem = build_problem(task)
    tuner = Tuner(problem, likelihood_of(task.labels), task.curvature, task.options)
    return _summarise(task, tuner.tune(task.seed))


def retrain_probe(start: tuple[ProbeFit, int]) -> ProbeFit:
    """Train a fitted probe again under its prior, from another seed."""
    first, seed = start
    task = first.task
    tuner = Tuner(build_problem(task), first.likelihood, task.curvature, task.options)
    return _summarise(task, tuner.retrain(first.likelihood, first.prior, seed), first.evidence)


def mode_of(fit: ProbeFit) -> Mode:
    problem = build_problem(fit.task)
    return Mode(problem, fit.likelihood, fit.prior, torch.tensor(fit.weights).to(problem.x))


def rescore_probe(fit: ProbeFit) -> ProbeFit:
    """The same weights, under the curvature that `fit.task` now names."""
    evidence = score(mode_of(fit), fit.task.curvature)
    return replace(fit, evidence=_reported(evidence, fit.task.labels, fit.evidence))


def likelihood_of(labels: Labels) -> Likelihood:
    return Gaussian() if labels.classes is None else for_classes(len(labels.classes))


def network_of(width: int, architecture: Architecture, labels: Labels) -> Network:
    return Network((width, *architecture.hidden, likelihood_of(labels).outputs))


def build_problem(task: ProbeTask) -> Problem:
    """In float32, unless small noise or one huge dimension could make it too stiff for that."""
    x = normalise(task.representation.vectors.load()[task.rows], task.scale)
    largest = max(x.max(), -x.min())
    if largest > _MAX_UNSCALED or 0 < largest < 1 / _MAX_UNSCALED:
        raise InputError(
            f"{task.representation.name} has entries of size {largest:.0e}, too extreme to be "
            "used unscaled. Use --scale global."
        )
    inputs, y = torch.from_numpy(x), task.labels.values
    stiff = task.labels.classes is None or imbalance(inputs) > _MAX_FLOAT32_IMBALANCE
    dtype = torch.float64 if stiff else torch.float32
    if task.labels.classes is None:
        y = y / task.labels.spread
        y -= y.mean()
    device = fitting_device(task.device)
    network = network_of(x.shape[1], task.architecture, task.labels)
    return Problem(network, inputs.to(device, dtype), torch.tensor(y, device=device))


def _summarise(task: ProbeTask, fit: Fit, searched: Evidence | None = None) -> ProbeFit:
    mode = fit.mode
    scores = held_out_scores(mode, torch.tensor(task.folds, device=mode.weights.device))
    return ProbeFit(
        task=task,
        evidence=_reported(fit.evidence, task.labels, searched),
        prior=mode.prior,
        likelihood=mode.likelihood,
        weights=mode.weights.cpu().numpy(),
        scores=scores.cpu().numpy(),
        constant=not bool(mode.problem.x.any()),
        imbalance=imbalance(mode.problem.x),
    )


def _reported(evidence: Evidence, labels: Labels, searched: Evidence | None) -> Evidence:
    """In the labels' own units, and with the flags of the search that chose the prior."""
    if labels.classes is None:
        units = len(labels.values) * math.log(labels.spread)
        evidence = replace(evidence, fit=evidence.fit - units)
    if searched is None:
        return evidence
    converged = evidence.converged and searched.converged
    return replace(evidence, converged=converged, edge=searched.edge)
