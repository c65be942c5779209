"""Training the candidates of `select model` and `select invariance`, and reporting their runs.

An `Estimator` trains one candidate on any rows. `train_candidates` runs each as a task, and the
leader again from other seeds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import JsonValue
from torch import nn

from occam import progress
from occam.device import fitting_device
from occam.errors import InputError, OccamError
from occam.jobs.executor import Executor
from occam.jobs.journal import Journal
from occam.laplace import Approximation, Evidence, Gaussian, Likelihood, Posterior
from occam.laplace.approximations.dense import IllConditionedError
from occam.laplace.layers import ByName
from occam.laplace.leave_out import random_folds
from occam.learner import NotApplicableError, Rows
from occam.ranking.comparison import FittedCandidate
from occam.result import Ranking
from occam.wording import listed
from selection.networks.export.selected_model import SelectedModel
from selection.networks.inputs.raw_examples import RawExamples, ScaledExamples
from selection.networks.network_results import ModelCandidate, Trace
from selection.networks.network_specs import ScoredSpec

_FOLDS = 5
_SEEDS = 2**32
_LARGE_SPREAD = 5.0  # nats between seeds, which is enough to change a ranking
_EDGES = {
    "strong prior": "at a prior that switches the weights off: it found nothing.",
    "weak prior": "at the weakest prior, so the evidence may be higher beyond it.",
    "noise floor": "at the floor under the noise: it reproduces the target almost exactly.",
}


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """What one run leaves. It holds no examples, lies on the CPU and can be pickled."""

    rows: Rows
    evidence: Evidence
    """The evidence of the labels divided by `unit`."""
    unit: float
    likelihood: Likelihood
    module: nn.Module
    """The network at its mode, or a Gaussian process's kernel."""
    precision: ByName
    """The prior precision of each weight. A process has none."""
    tuned: int
    """How many hyperparameters were fitted to the evidence, beside any noise."""
    hyperparameters: dict[str, JsonValue]
    trace: Trace | None = None
    promised_gain: float | None = None
    tuned_on: int | None = None
    """How many examples chose the hyperparameters, if not all."""
    scores: NDArray[np.float64] | None = None
    """A held-out log score for each group of examples, for the error of a gap."""

    @property
    def log_evidence(self) -> float:
        """The log evidence of the labels in their own units."""
        return self.evidence.log_evidence - len(self.rows) * math.log(self.unit)


@dataclass(frozen=True, eq=False)
class Estimator(ABC):
    """One candidate, with all that is needed to train it in any process."""

    name: str
    family: str
    spec: ScoredSpec
    examples: RawExamples
    curvature: Approximation

    @abstractmethod
    def train(self, rows: Rows, seed: int) -> tuple[TrainedModel, Posterior]:
        """Learn the scaling, the hyperparameters and the weights from these rows alone."""

    @abstractmethod
    def restore(self, model: TrainedModel) -> Posterior:
        """Return the posterior that `train` gave with `model`, without training again."""

    def for_export(self, model: TrainedModel) -> SelectedModel:
        """Return the model as --save and --export take it."""
        scaled, rows = self.examples.scaled(model.rows), model.rows
        return SelectedModel(
            self.name, model.module, scaled, model.likelihood, rows, model.precision
        )

    def scaled(self, rows: Rows) -> ScaledExamples:
        """Return all examples on the job's device, scaled by what `rows` show."""
        return self.examples.scaled(rows, fitting_device(self.spec.device))


@dataclass(frozen=True, eq=False)
class SeedRuns:
    """A candidate's runs from one or more seeds. It is the `Learner` that criteria ask for."""

    estimator: Estimator
    attempts: Sequence[TrainedModel | str]
    """For each seed, the model or the reason why there is none."""

    @property
    def models(self) -> list[TrainedModel]:
        """The runs that gave an evidence."""
        return [each for each in self.attempts if not isinstance(each, str)]

    @property
    def failures(self) -> list[str]:
        """The reasons why the other runs gave none."""
        return [each for each in self.attempts if isinstance(each, str)]

    @property
    def median(self) -> TrainedModel:
        """The run that is reported. Of two it is the lower, so that luck never helps."""
        return sorted(self.models, key=lambda each: each.log_evidence)[(len(self.models) - 1) // 2]

    @property
    def spread(self) -> float | None:
        """The highest log evidence less the lowest, if there are several."""
        values = [each.log_evidence for each in self.models]
        return max(values) - min(values) if len(values) > 1 else None

    def fitted(self) -> Posterior:
        return self.estimator.restore(self.median)

    def learn(self, rows: Rows) -> Posterior:
        trained = _try_training(self.estimator, rows, self.estimator.spec.seed)
        if isinstance(trained, str):
            raise NotApplicableError(f"it failed on part of the examples. {trained}")
        return trained[1]

    def for_export(self) -> SelectedModel:
        """Return the median run as --save and --export take it."""
        return self.estimator.for_export(self.median)

    def as_candidate(self, charge: float = 0.0) -> FittedCandidate[ModelCandidate]:
        """Return the median run for ranking. Its model prior pays `charge` a hyperparameter."""
        estimator, model, noise = self.estimator, self.median, {}
        if isinstance(model.likelihood, Gaussian):
            noise["noise"] = model.likelihood.noise * model.unit
        tuned = model.tuned + len(noise)
        candidate = ModelCandidate(
            **evidence_fields(model.evidence, len(model.rows), model.unit),
            ranking=estimator.examples.layout.target,
            name=estimator.name,
            family=estimator.family,
            log_prior=-charge * tuned or 0.0,
            seed_spread=self.spread,
            hyperparameters=model.hyperparameters | noise,
            parameters=sum(each.numel() for each in model.precision.values()),
            tuned=tuned,
            runs=[each.log_evidence for each in self.models],
            promised_gain=model.promised_gain,
        )
        return FittedCandidate(candidate, self, model.scores, tuned)


def train_candidates(
    estimators: Sequence[Estimator], executor: Executor, journal: Journal, charge: float = 0.0
) -> dict[str, SeedRuns]:
    """Train every candidate once, and the leaders from --restarts seeds. Note what needs care.

    One leader has the most evidence, and one the most after `charge` nats a hyperparameter.
    """
    seed, restarts = estimators[0].spec.seed, estimators[0].spec.restarts
    with journal.timed("train"):
        first = _run_tasks("Candidates", [(each, seed) for each in estimators], executor)
        runs = {it.name: SeedRuns(it, [run]) for it, run in zip(estimators, first, strict=True)}
        # A median can fall behind another candidate's first run, whose turn it then is.
        while leader := _leader_to_repeat(runs.values(), charge, restarts):
            estimator = leader.estimator
            tasks = [(estimator, (seed + more) % _SEEDS) for more in range(1, restarts)]
            others = _run_tasks(f"Other seeds of {estimator.name}", tasks, executor)
            runs[estimator.name] = SeedRuns(estimator, [*leader.attempts, *others])
    _note_caveats(runs, journal)
    return runs


def most_probable(ranked: Sequence[ModelCandidate], ranking: Ranking) -> str:
    """Return the name of the likeliest candidate or, under another criterion, of the first."""
    if ranking.criterion != "evidence":
        return ranked[0].name
    return max(ranked, key=lambda each: each.probability).name


def evidence_fields(evidence: Evidence, count: int, unit: float) -> dict[str, Any]:
    """Return a candidate's fields, given the evidence of `count` labels divided by `unit`."""
    rescaling = count * math.log(unit)
    return {
        "log_evidence": evidence.log_evidence - rescaling,
        "fit": evidence.fit - rescaling,
        "occam": evidence.occam,
        "occam_prior": evidence.occam_prior,
        "occam_curvature": evidence.occam_curvature,
        "stderr": evidence.stderr,
        "curvature": evidence.curvature,
        "converged": evidence.converged,
        "at_edge": evidence.at_edge,
        "effective_parameters": evidence.effective_parameters,
    }


def _leader_to_repeat(runs: Iterable[SeedRuns], charge: float, restarts: int) -> SeedRuns | None:
    if not (finished := [each for each in runs if each.models]):
        return None
    for nats in (0.0, charge):
        leader = finished[
            np.argmax([it.median.log_evidence - nats * it.median.tuned for it in finished])
        ]
        if leader.estimator.family != "linear" and len(leader.attempts) < restarts:
            return leader
    return None


def _run_tasks(
    label: str, tasks: Sequence[tuple[Estimator, int]], executor: Executor
) -> list[TrainedModel | str]:
    attempts = []
    with progress.stage(label, len(tasks)) as advance:
        for attempt in executor.map(_train_and_score, tasks):
            attempts.append(attempt)
            advance(1)
    return attempts


def _train_and_score(task: tuple[Estimator, int]) -> TrainedModel | str:
    estimator, seed = task
    trained = _try_training(estimator, estimator.examples.rows, seed)
    if isinstance(trained, str):
        return trained
    (model, posterior), groups = trained, estimator.examples.groups
    scores = np.bincount(groups, _held_out_scores(posterior, groups)).astype(np.float64)
    return replace(model, scores=scores if np.isfinite(scores).all() else None)


def _try_training(
    estimator: Estimator, rows: Rows, seed: int
) -> tuple[TrainedModel, Posterior] | str:
    """Return the reason in place of a numerical failure, so that other candidates are not lost."""
    try:
        model, posterior = estimator.train(rows, seed)
    except InputError:
        raise
    except OccamError as error:
        return str(error)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        return "Its curvature could not be factorised."
    return (model, posterior) if np.isfinite(model.log_evidence) else "Its evidence is not finite."


def _held_out_scores(posterior: Posterior, groups: Rows) -> NDArray[np.float64]:
    # Numbers need the posterior's spread, since a tiny noise alone would inflate every error.
    if isinstance(posterior.likelihood, Gaussian):
        try:
            return posterior.leave_one_out(groups).log_prob
        except (NotApplicableError, IllConditionedError):
            pass  # too large for the closed form, and folds serve an error bar nearly as well
    return posterior.held_out_scores(random_folds(groups, _FOLDS))


def _note_caveats(runs: dict[str, SeedRuns], journal: Journal) -> None:
    def note(code: str, found: Iterable[str], message: str) -> None:
        if names := list(found):
            journal.note(code, message.format(listed(names)))

    for name, each in runs.items():
        if each.failures:
            lost = f"lost {len(each.failures)} of its runs" if each.models else "is not ranked"
            journal.note("diverged", f"{name} {lost}. {each.failures[0]}")
    models = {name: each.median for name, each in runs.items() if each.models}
    note(
        "not_converged",
        (name for name, each in models.items() if not each.evidence.converged),
        "{} did not converge, so that evidence is not to be relied on. For a network, raise "
        "--polish-steps or --epochs.",
    )
    for edge, meaning in _EDGES.items():
        found = (name for name, each in models.items() if each.evidence.edge == edge)
        note("prior_at_edge", found, f"For {{}} the search ended on its edge, {meaning}")
    spreads = {name: each.spread or 0 for name, each in runs.items()}
    note(
        "seed_spread",
        (f"{name} ({nats:.1f} nats)" for name, nats in spreads.items() if nats > _LARGE_SPREAD),
        "The evidence of {} varies with the seed. The median run is shown; --restarts adds runs.",
    )
    note(
        "tuned_on_sample",
        (f"{name} ({each.tuned_on:,})" for name, each in models.items() if each.tuned_on),
        "To save time, the kernel was tuned on some of the examples for {}. The evidence is of "
        "all of them, and could be a little higher.",
    )
    deep = (name for name in models if runs[name].estimator.family == "deep-kernel")
    note(
        "deep_kernel_overfits",
        (f"{name} ({runs[name].as_candidate().tuned:,})" for name in deep),
        "A deep kernel's weights are hyperparameters, which the evidence maximises over and does "
        "not pay for: {}. It can overfit like any network, and still rank first. "
        "Check with --also clml or --also cv.",
    )
