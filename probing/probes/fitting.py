"""Fitting one probe: its prior and weights by `occam.laplace.tune`, and its held-out scores."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from occam.device import side_by_side
from occam.laplace import (
    ROUGH_EFFORT,
    Bernoulli,
    Effort,
    Evidence,
    Gaussian,
    GaussianPrior,
    LabelledData,
    Likelihood,
    Mode,
    Outputs,
    Posterior,
    RandomEffects,
    TanhNetwork,
    WithSpread,
    evidence_at,
    find_mode,
    tune,
)
from occam.laplace.leave_out import predict_grouped_folds
from occam.laplace.lockstep import abreast
from occam.laplace.posterior import ROUGH_SHARE
from occam.laplace.solver import conjugate_gradients
from occam.learner import Rows, Scored
from probing.kernels import Floats
from probing.probes import fine_prior
from probing.probes.input_choice import choose_inputs
from probing.probes.inputs import Design, ProbeInputs, tune_inputs, with_pooling
from probing.probes.task import ProbeTask, likelihood_of

# The tolerance of a refit without a fold, as a share of the prior's penalty, which grows with what
# a fold has taught. It leaves under 2% of that.
_FOLD_SHARE = 1e-4
_SLIGHT_PENALTY = 10.0  # nats; under it, what a fold has taught is too little to measure so
_SLOPE_PRECISION = 0.04  # on standardised scores: it keeps separable ones under about 20 logits
_STEPS, _STEP_SHARE = 100, 0.02  # a slope and a threshold need only two digits
_LEAST_SLOPE = 1e-3  # so that the order of a set's texts is never reversed


@dataclass(frozen=True, eq=False)
class Probe:
    """A learned probe without its data, so that it is small enough to send between processes.

    For numeric labels, all of it is in units of `design.unit`.
    """

    design: Design
    weight_precisions: tuple[float, ...]
    bias_precisions: tuple[float, ...]
    """Both for each layer. Under a fine prior, they are where its search set out."""
    likelihood: Likelihood
    weights: Floats
    """As `ProbeInputs.store` gives them."""
    evidence: Evidence
    fine_precision: Floats | None = None
    """The precision of every weight, under a prior for each unit or weight."""

    def mode(self, inputs: ProbeInputs) -> Mode:
        """Return the probe's mode on its training rows."""
        return self._mode(inputs, inputs.training)

    def posterior(self, inputs: ProbeInputs) -> Posterior:
        """Return the probe's posterior, which can predict any of the task's rows."""
        data, rows = inputs.everything, self.design.rows
        effort = None if self.fine_precision is None else fine_prior.EFFORT
        mode = self._mode(inputs, data[rows])
        return Posterior(mode, data, rows, inputs.task.approximation, effort, self.evidence)

    def with_evidence(self, evidence: Evidence) -> "Probe":
        """Return the probe with another evidence, and the flags of the search for its prior."""
        converged = evidence.converged and self.evidence.converged
        evidence = replace(evidence, converged=converged, edge=self.evidence.edge)
        return replace(self, evidence=evidence)

    def _mode(self, inputs: ProbeInputs, data: LabelledData) -> Mode:
        network = inputs.network(data)
        prior = network.prior(self.weight_precisions, self.bias_precisions)
        weights = inputs.recall(self.weights, network)
        mode = Mode(network, self.likelihood, prior, data, weights, self.evidence.converged)
        if self.fine_precision is None:
            return mode
        return fine_prior.under_fine_prior(mode, torch.tensor(self.fine_precision))


class _Learned(NamedTuple):
    probe: Probe
    inputs: ProbeInputs
    posterior: Posterior
    """On the training rows, with all that its solver has computed."""


def learn_probe(task: ProbeTask, rows: Rows) -> tuple[Probe, ProbeInputs]:
    """Return a probe whose inputs, prior and weights are all learned from these rows alone."""
    return _learn(task, rows)[:2]


def _learn(task: ProbeTask, rows: Rows) -> _Learned:
    found, choice = choose_inputs(task, rows, _learn_on)
    design = replace(found.probe.design, choice=choice)
    return found._replace(probe=replace(found.probe, design=design))


def _learn_on(scaled: ProbeInputs) -> tuple[_Learned, float]:
    """Return the probe of one pooling and scale, and its log evidence."""
    task, inputs = scaled.task, tune_inputs(scaled)
    posterior = tune(
        inputs.network(inputs.training),
        likelihood_of(task.labels),
        task.priors if task.effect is None else WithSpread(task.priors),
        inputs.training,
        approximation=task.approximation,
        effort=ROUGH_EFFORT if task.priors.rough else None,
        seed=task.seed,
    )
    if isinstance(effects := posterior.data.groups, RandomEffects):
        inputs = inputs.redesigned(replace(inputs.design, spread=effects.spread))
    matrices, biases = _by_layer(posterior.mode.prior)
    precision = None
    if task.fine_prior is not None and not inputs.design.constant:
        posterior = fine_prior.learn_fine_prior(posterior, task)
        precision = inputs.store(posterior.mode.precision)
    evidence = posterior.flagged(inputs.design.converged, posterior.evidence.edge).evidence
    weights = inputs.store(posterior.weights)
    fitted = matrices, biases, posterior.likelihood, weights, evidence, precision
    return _Learned(Probe(inputs.design, *fitted), inputs, posterior), evidence.log_evidence


def _by_layer(prior: GaussianPrior) -> tuple[tuple[float, ...], tuple[float, ...]]:
    precisions = prior.precisions.tolist()
    return tuple(precisions[::2]), tuple(precisions[1::2])


@dataclass(frozen=True, eq=False)
class ProbeFit:
    """A probe that was fitted to a task's evidence rows. It is the task's `Learner`."""

    task: ProbeTask
    probe: Probe
    scores: Floats
    """Each example's held-out log score."""
    seed_spread: float | None = None
    held_out: Scored | None = None
    """Each example's prediction from the other folds, if the fit has made that on its way."""
    screened: bool = False
    """Whether it has had only the cheap pass of `screening`."""

    @property
    def name(self) -> str:
        """The candidate's name, as in `bert-base layer 7 linear`."""
        return f"{self.task.representation.name} {self.task.architecture.name}"

    @property
    def evidence(self) -> Evidence:
        """The evidence in the labels' own units, with the choice of pooling and scale paid for."""
        evidence, design = self.probe.evidence, self.probe.design
        evidence = replace(evidence, occam_prior=evidence.occam_prior + design.choice.log_prior)
        return replace(evidence, fit=evidence.fit - len(design.rows) * math.log(design.unit))

    def inputs(self) -> ProbeInputs:
        """Return the probe's inputs, read afresh."""
        return ProbeInputs(self.task, self.probe.design)

    def fitted(self) -> Posterior:
        """Return the posterior that the ranking reports."""
        return self.probe.posterior(self.inputs())

    def learn(self, rows: Rows) -> Posterior:
        """Return the posterior of the whole recipe on these rows alone."""
        probe, inputs = learn_probe(self.task, rows)
        return probe.posterior(inputs)


def fit_probe(task: ProbeTask) -> ProbeFit:
    """Return the task's probe, with the prior that has the most evidence."""
    probe, _, posterior = _learn(task, task.evidence_rows)
    return _with_scores(with_pooling(task, probe.design.pooling), probe, posterior)


def retrain_probe(start: tuple[ProbeFit, int]) -> ProbeFit:
    """Return a fitted probe trained again under its prior, from another seed."""
    (first, seed), inputs = start, start[0].inputs()
    found = first.probe.posterior(inputs).refit(first.probe.design.rows, seed=seed)
    probe = replace(first.probe, weights=inputs.store(found.weights)).with_evidence(found.evidence)
    return _with_scores(first.task, probe, found)


def _with_scores(task: ProbeTask, probe: Probe, posterior: Posterior) -> ProbeFit:
    """Return the fit with each example's score without its fold, for the paired error of a gap."""
    if task.refits_folds and refits_together(task) and task.folds.min() < task.folds.max():
        refitted = _refitted_together(posterior, task)
        return ProbeFit(task, probe, refitted.log_prob, held_out=refitted)
    stepped = posterior.held_out_predictions(task.folds, ROUGH_SHARE)
    is_enough = task.priors.rough and bool(task.architecture.hidden)
    return ProbeFit(task, probe, stepped.log_prob, held_out=stepped if is_enough else None)


def rescore_probe(fit: ProbeFit) -> ProbeFit:
    """Return the same weights with the evidence of the approximation that the task now names."""
    evidence = evidence_at(fit.probe.mode(fit.inputs()), fit.task.approximation)
    return replace(fit, probe=fit.probe.with_evidence(evidence))


def remembers_its_start(mode: Mode) -> bool:
    """Return whether a refit that set out from `mode` would still know the examples it lacks.

    A network's units remember them. So do weights that a strong prior keeps near zero: all that
    they gain is less than the solver's tolerance, so they stay as they are, and their signs give
    the accuracy on the training examples.
    """
    return not mode.model.is_linear or -mode.occam_prior < _SLIGHT_PENALTY


def refits_together(task: ProbeTask) -> bool:
    """Return whether the probe is linear in its weights and its rows are independent."""
    is_linear = not (task.architecture.hidden or task.architecture.attends)
    return is_linear and not task.is_grouped and task.fine_prior is None


def cross_validate_together(fit: ProbeFit) -> Scored:
    """Return each example's prediction from the other folds, for a task that `refits_together`."""
    if fit.held_out is not None:
        return fit.held_out
    data = (inputs := fit.inputs()).training
    posterior = Posterior(
        fit.probe.mode(inputs), data, np.arange(len(data)), fit.task.approximation
    )
    return _refitted_together(posterior, fit.task)


def _refitted_together(posterior: Posterior, task: ProbeTask) -> Scored:
    mode, is_warm = posterior.mode, not remembers_its_start(posterior.mode)
    effort = mode.model.effort(mode.data, task.approximation.method)
    if is_warm:
        effort = replace(effort, tolerance=_fold_tolerance(mode) * len(set(task.folds.tolist())))
    return posterior.refitted_predictions(task.folds, effort, is_warm)


def _fold_tolerance(whole: Mode) -> float:
    return _FOLD_SHARE * -whole.occam_prior


def cross_validate(mode: Mode, task: ProbeTask, workers: int = 1) -> Outputs:
    """Return each example's outputs after a refit without its fold, under the prior of `mode`.

    `workers` folds run at once.
    """
    whole = mode.model.coordinates(mode.data).enter(mode)
    model, data = whole.model, whole.data
    effort = model.effort(data, task.approximation.method)

    def without(inside: Tensor) -> Outputs:
        found = _without_fold(whole.moved(data=data[~inside]), mode, task, effort)
        return model.outputs(found.weights, data.x[inside])

    folds = torch.tensor(task.folds, device=data.x.device)
    masks, outputs = [folds == fold for fold in torch.unique(folds)], torch.empty_like(mode.outputs)
    refits = side_by_side(without, masks, workers) if workers > 1 else abreast(without, masks)
    for inside, each in zip(masks, refits, strict=True):
        outputs[inside] = each
    return outputs


def cross_validate_groups(fit: ProbeFit) -> Scored:
    """Return each example's prediction from the other folds, for labels that have groups.

    Matched sets are scored within themselves, and a group's effect comes from the other folds.
    """
    task, posterior = fit.task, fit.fitted()
    whole = posterior.in_solver_coordinates
    effort = whole.model.effort(whole.data, task.approximation.method)

    def refitted(start: Mode) -> Outputs:
        return whole.model.outputs(_without_fold(start, whole, task, effort).weights, whole.data.x)

    folds = torch.tensor(task.folds, device=whole.weights.device)
    return posterior.scored(posterior.rows, predict_grouped_folds(whole, folds, refitted))


def _without_fold(start: Mode, whole: Mode, task: ProbeTask, effort: Effort) -> Mode:
    """Return the mode of `start`, which has the weights of `whole` and a part of its data."""
    if not remembers_its_start(whole):
        guided = start.moved(guide=whole.preconditioner)
        return find_mode(guided, replace(effort, tolerance=_fold_tolerance(whole)))
    fresh = start.model.start_afresh(start, task.seed, effort)
    return find_mode(fresh, effort) if start.model.is_linear else fresh


def lone_probe(fit: ProbeFit) -> ProbeFit:
    """Return the probe as one of texts that come alone, with no set and from no known group.

    Matched sets fix a score only up to what a set shares. So a threshold and a slope are fitted to
    held-out scores afterwards, as Platt (1999) does. A random effect is averaged over its
    population. The weights keep their direction. The evidence and `scores` are still the ranking's.
    """
    if not fit.task.is_grouped:
        return fit
    task, probe = replace(fit.task, matched_sets=None, effect=None), fit.probe
    inputs = fit.inputs()
    groups, likelihood = inputs.training.groups, probe.likelihood
    if isinstance(groups, RandomEffects):
        slope, shift = 1 / groups.dilution, 0.0
        if isinstance(likelihood, Gaussian):
            likelihood = Gaussian(likelihood.noise * math.hypot(1, groups.spread))
    else:
        alone = probe.mode(ProbeInputs(task, probe.design))
        slope, shift = _calibration(_unseen_outputs(probe.mode(inputs), alone, task), alone.data.y)
    weights, outputs = probe.weights.copy(), likelihood.outputs
    last = (
        outputs * (task.architecture.hidden[-1] + 1) if task.architecture.hidden else len(weights)
    )
    last -= len(probe.design.scalings[0].factor) * task.architecture.attends  # spares the query
    weights[-last:] *= slope
    weights[-outputs:] += shift
    precisions = (*probe.weight_precisions[:-1], probe.weight_precisions[-1] / slope**2)
    probe = replace(probe, weights=weights, weight_precisions=precisions, likelihood=likelihood)
    return replace(fit, task=task, probe=probe, held_out=None)


def _unseen_outputs(within: Mode, alone: Mode, task: ProbeTask) -> Outputs:
    """Return each text's own output after a Newton step that takes its fold out of `within`.

    The outputs of the fit itself part the classes too well, even where it has found nothing.
    """
    folds, f = torch.tensor(task.folds, device=alone.weights.device), alone.outputs.clone()
    for inside in (folds == fold for fold in torch.unique(folds)):
        if not inside.all():
            rest = within.moved(data=within.data[~inside])
            step, _ = conjugate_gradients(rest, rest.gradient[None], _STEPS, share=_STEP_SHARE)
            f[inside] += alone.linearisation.jvp(step)[inside, 0]
    return f.double()


def _calibration(f: Outputs, y: Tensor) -> tuple[float, float]:
    """Return the slope and the shift of a logistic regression of the labels on the outputs."""
    # The outputs are logits. Scaling up those that barely vary would magnify their rounding.
    centre, size = float(f.mean()), max(float(f.std()), 1.0)
    line, data = TanhNetwork((1, 1)), LabelledData((f - centre) / size, y)
    start = Mode(line, Bernoulli(), line.prior([_SLOPE_PRECISION]), data, line.zeros(data))
    slope, shift = find_mode(start, line.effort(data, "exact")).weights.tolist()
    slope = max(slope, _LEAST_SLOPE) / size
    return slope, shift - slope * centre
