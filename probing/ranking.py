"""`probe rank`, once the vectors exist: fit every probe, look again at the leaders, and rank.

    _fit_probes          a linear probe on every layer, an MLP on a few, and the baselines
    _refine_leaders      on large problems, a full fit for whatever a cheap pass leaves in doubt
    _rank                the order by evidence or another criterion, with gaps and their errors
    _score_held_out      each candidate's held-out accuracy, and what the winner gets wrong
    _rank_given          the same again beside an effect of the word, or of a column

`probe_plan` says what is fitted, and `fit_probe` fits one probe.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple, TypeVar

from occam import progress
from occam.device import side_by_side
from occam.jobs.executor import Executor, InPlace
from occam.jobs.journal import Journal
from occam.laplace.lockstep import in_lockstep
from occam.learner import Learner, Rows, Scored
from occam.memory import halving
from occam.ranking.comparison import FittedCandidate, compare_candidates
from occam.ranking.gaps import gap_stderr
from probing.architectures import LINEAR, MLP, ProbeArchitecture
from probing.candidates import note_caveats, probe_candidate, word_identity_candidate
from probing.data.examples import EncodedExamples, ProbeExamples, Representation
from probing.data.given import given_examples
from probing.held_out import (
    HeldOut,
    HeldOutTask,
    predict_candidate,
    summarise_predictions,
    with_held_out,
    with_selectivity,
)
from probing.nonlinearity import MLP_LAYERS, nonlinearity_scores, pick_layers
from probing.probe_plan import ProbePlan, scored_examples
from probing.probes.fitting import ProbeFit, fit_probe, rescore_probe, retrain_probe
from probing.probes.screening import found_precision, in_doubt, refine_probe, screen_probe
from probing.probes.task import ProbeTask
from probing.result import ProbeCandidate, ProbeRanking, competes
from probing.spec import RankSpec

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_MORE_VECTORS = 4  # times as many Lanczos vectors for close leaders, which halves their error
_MAX_CLOSE = 4  # leaders that may be rescored; a rank below these decides nothing
_NEGLIGIBLE_STDERR = 0.25  # nats: a Bayes factor of 1.3, not worth more vectors


@dataclass(frozen=True)
class ProbeRankings:
    """The rankings of one job by name, and the candidates of them all."""

    rankings: dict[str, ProbeRanking]
    candidates: list[ProbeCandidate]
    winners: dict[str, ProbeFit]
    """For each property: its best probe that is no baseline or control."""
    learners: dict[str, dict[str, Learner]]
    """What is behind every candidate, by its ranking and then by its name."""


@dataclass(frozen=True)
class _Stages:
    """Runs the stages of one ranking, each a batch of tasks with a timing and a progress bar."""

    plan: ProbePlan
    representations: Sequence[Representation]
    executor: Executor
    journal: Journal
    guesses: Mapping[str, float | None] = field(default_factory=dict)
    """For a representation, a precision from which the cheap pass of its linear probe sets out."""

    def run(
        self, stage: str, work: Callable[[Task], Answer], tasks: Sequence[Task]
    ) -> list[Answer]:
        """Return `work(task)` for each task: on workers, in a GPU's batches, or on threads."""
        name, answers = self.plan.examples.ranking(), []
        with self.journal.timed(stage), progress.stage(f"{name}: {stage}", len(tasks)) as advance:
            for answer in self._map(work, tasks):
                answers.append(answer)
                advance(1)
        return answers

    def _map(self, work: Callable[[Task], Answer], tasks: Sequence[Task]) -> Iterator[Answer]:
        if not isinstance(self.executor, InPlace):
            return self.executor.map(work, tasks)
        if (room := self.plan.batch_room(len(tasks), self.representations)) > 1:
            return _in_batches(work, tasks, room)
        return side_by_side(work, tasks, self.plan.threads(len(tasks), self.representations))


def _in_batches(
    work: Callable[[Task], Answer], tasks: Sequence[Task], room: int
) -> Iterator[Answer]:
    """Yield `map(work, tasks)` from even batches in lockstep, which shrink if memory runs out."""
    waiting = list(tasks)

    def first_batch(room: int) -> list[Answer]:
        batches = math.ceil(len(waiting) / room)
        return in_lockstep(work, waiting[: math.ceil(len(waiting) / batches)], room)

    while waiting:
        answers, room = halving(first_batch, room)
        del waiting[: len(answers)]
        yield from answers


@dataclass
class _RankedProbes:
    """One ranking, with the fits behind its candidates, by the candidates' names."""

    ranking: ProbeRanking
    candidates: list[ProbeCandidate]
    probes: dict[str, ProbeFit]
    learners: dict[str, Learner]
    """Those of the baselines too."""
    cross_validated: dict[str, HeldOut]
    """The predictions behind the criterion `cv`, if that was asked for."""

    @property
    def winner(self) -> ProbeFit:
        return self.probes[next(each.name for each in self.candidates if competes(each))]

    @property
    def mlp_representations(self) -> set[str]:
        tasks = (fit.task for fit in self.probes.values())
        return {task.representation.name for task in tasks if task.architecture.hidden}


def rank_probes(
    encoded: Sequence[EncodedExamples], spec: RankSpec, executor: Executor, journal: Journal
) -> ProbeRankings:
    """Return a ranking of probes and baselines for each set of examples in `encoded`.

    A control task must come after the property whose labels it replaces. It gets the same
    probes, so that every candidate of the property has a selectivity.
    """
    ranked: dict[str, _RankedProbes] = {}
    for each in encoded:
        examples = scored_examples(each.examples, spec)
        if examples is not each.examples:
            journal.note(
                "no_random_effect",
                f"{examples.ranking()}: factored curvature and fine priors take no random effect, "
                "so groups are only held out together, and count as independent in the evidence.",
            )
        stages = _Stages(ProbePlan(examples, spec), each.representations, executor, journal)
        if examples.is_control:
            real = ranked[examples.property]
            found = _rank(stages, *_fit_probes(stages, real.mlp_representations))
            _score_held_out(stages, found, real.winner.name)
            real.candidates = with_selectivity(real.candidates, found.candidates)
        else:
            found = _rank(stages, *_fit_probes(stages))
            _score_held_out(stages, found, found.winner.name)
        ranked[examples.ranking()] = found
        if (given := given_examples(examples, spec)) is not None:
            ranked[given.ranking()] = _rank_given(stages, given, found.probes.values())
    return ProbeRankings(
        rankings={name: each.ranking for name, each in ranked.items()},
        candidates=[candidate for each in ranked.values() for candidate in each.candidates],
        winners={
            name: it.winner
            for name, it in ranked.items()
            if it.ranking.control_of is None and it.ranking.given is None
        },
        learners={name: each.learners for name, each in ranked.items()},
    )


def _rank_given(plain: _Stages, given: ProbeExamples, fits: Collection[ProbeFit]) -> _RankedProbes:
    """Rank the same representations by what they add to an effect of the word, or of a column.

    The view that comes by default has linear probes and the evidence, and nothing else.
    """
    spec = plain.plan.spec
    if spec.given is None:
        brief = {"probe": [LINEAR.name], "criterion": "evidence", "also": [], "audit": False}
        spec = spec.model_copy(update=brief)
    linear = (fit for fit in fits if fit.task.architecture == LINEAR)
    guesses = {fit.task.representation.name: found_precision(fit) for fit in linear}
    stages = replace(plain, plan=ProbePlan(given, spec), guesses=guesses)
    found = _rank(stages, *_fit_probes(stages))
    if not stages.plan.is_brief:
        _score_held_out(stages, found, found.winner.name)
    return found


def _fit_probes(
    stages: _Stages, mlp_representations: Collection[str] | None = None
) -> tuple[list[ProbeFit], list[ProbeFit]]:
    """Return the fitted baselines, and the fitted probes.

    Without `--probe`, every representation gets a linear probe and a few get an MLP: those named
    in `mlp_representations`, or else those that look most non-linear.
    """
    plan, representations, fits = stages.plan, stages.representations, []
    baseline_tasks = plan.baseline_tasks(max(it.width for it in representations if not it.control))
    has_rivals = len(representations) * len(plan.architectures) > 1 or not plan.spec.probe

    def first_pass(each: Representation, probe: ProbeArchitecture) -> _FirstPass:
        task, guess = plan.task(each, probe), stages.guesses.get(each.name)
        return _FirstPass(
            task, has_rivals and plan.screens(task), guess if probe == LINEAR else None
        )

    for architecture in plan.architectures:
        tasks = [first_pass(each, architecture) for each in representations]
        if architecture is plan.architectures[-1]:
            # They are quick, and fill the cores that the last probes leave.
            tasks += [_FirstPass(each) for each in baseline_tasks]
        fits += stages.run(f"{architecture.name} probes", _fit_or_screen, tasks)
    probes, baselines = fits[: -len(baseline_tasks)], fits[-len(baseline_tasks) :]
    probes = _refine_leaders(stages, probes)
    if not plan.spec.probe:
        if mlp_representations is None:
            mlp_representations = _choose_mlp_representations(stages, probes)
        tasks = [first_pass(it, MLP) for it in representations if it.name in mlp_representations]
        probes = _refine_leaders(stages, probes + stages.run("mlp probes", _fit_or_screen, tasks))
    return baselines, _rescore_close_leaders(stages, _restart_leading_mlp(stages, probes))


class _FirstPass(NamedTuple):
    task: ProbeTask
    is_cheap: bool = False
    guess: float | None = None


def _fit_or_screen(asked: _FirstPass) -> ProbeFit:
    return screen_probe(asked.task, asked.guess) if asked.is_cheap else fit_probe(asked.task)


def _refine_leaders(stages: _Stages, fits: list[ProbeFit]) -> list[ProbeFit]:
    """Fit in full every screened probe that could be the best, until none is left."""
    while close := in_doubt(fits):
        # The leader comes first, since its smaller error may already rule the others out.
        leader = max(_competing(fits), key=lambda index: _log_evidence(fits[index]))
        close = [leader] if leader in close else close
        refined = stages.run("leaders in full", refine_probe, [fits[index] for index in close])
        for index, fit in zip(close, refined, strict=True):
            fits[index] = fit
    return fits


def _choose_mlp_representations(stages: _Stages, linear: Sequence[ProbeFit]) -> set[str]:
    """Return the names of a few layers of each model, or of a few of the arrays.

    Each control is a group of its own, so that it takes no real representation's place.
    """

    def group_of(fit: ProbeFit) -> tuple[str | None, str | None]:
        read = fit.task.representation
        return None if read.layer is None else read.encoder, read.control

    chosen, tried = [], []
    for (model, _), group in groupby(linear, key=group_of):
        fits = list(group)
        picked = [fit.task.representation for fit in fits]
        if len(fits) > MLP_LAYERS:
            scores = stages.run("non-linear screen", nonlinearity_scores, fits)
            picked = [picked[at] for at in pick_layers(list(map(_log_evidence, fits)), scores)]
        names = ", ".join(each.name.removeprefix(f"{model} layer ") for each in picked)
        tried.append(names if model is None else f"{model} layers {names}")
        chosen += picked
    if len(chosen) < len(linear):
        stages.journal.note(
            "mlp_not_tried",
            f"{stages.plan.examples.ranking()}: a quick non-linear screen picked "
            f"{'; '.join(tried)} for MLP probes, and left {len(linear) - len(chosen)} not tried "
            "with one. --probe linear --probe mlp tries them all.",
        )
    return {each.name for each in chosen}


def _restart_leading_mlp(stages: _Stages, fits: list[ProbeFit]) -> list[ProbeFit]:
    """Replace the best MLP by the median of `--restarts` runs, until the best is such a median.

    One run can be lucky, and the best of many layers' runs usually is. An MLP that a cheap pass
    has left far behind is not run again.
    """
    spec = stages.plan.spec
    mlps = [index for index in _competing(fits) if fits[index].task.architecture.hidden]
    while mlps and spec.restarts > 1:
        leader = max(mlps, key=lambda index: _log_evidence(fits[index]))
        if fits[leader].seed_spread is not None or fits[leader].screened:
            break
        starts = [(fits[leader], spec.seed + step) for step in range(1, spec.restarts)]
        runs = [fits[leader], *stages.run("other seeds", retrain_probe, starts)]
        runs.sort(key=_log_evidence)
        spread = _log_evidence(runs[-1]) - _log_evidence(runs[0])
        fits[leader] = replace(runs[(len(runs) - 1) // 2], seed_spread=spread)
        fits = _refine_leaders(stages, fits)
    return fits


def _rescore_close_leaders(stages: _Stages, fits: list[ProbeFit]) -> list[ProbeFit]:
    """Estimate log determinants again, with more vectors, where their errors could decide."""
    order = sorted(_competing(fits), key=lambda index: -_log_evidence(fits[index]))
    best = fits[order[0]].evidence
    close = [
        index
        for index in order[:_MAX_CLOSE]
        if best.log_evidence - _log_evidence(fits[index])
        <= 2 * math.hypot(best.stderr, fits[index].evidence.stderr)
    ]
    noisy = [index for index in close if fits[index].evidence.stderr > _NEGLIGIBLE_STDERR]
    if len(close) > 1 and noisy:
        tasks = [_with_more_vectors(fits[index]) for index in noisy]
        rescored = stages.run("close leaders", rescore_probe, tasks)
        for index, fit in zip(noisy, rescored, strict=True):
            fits[index] = fit
    return fits


def _with_more_vectors(fit: ProbeFit) -> ProbeFit:
    rough = fit.task.approximation
    finer = replace(rough, vectors=_MORE_VECTORS * rough.vectors)
    return replace(fit, task=replace(fit.task, approximation=finer))


def _competing(fits: Sequence[ProbeFit]) -> list[int]:
    """Return the indices of the fits that can win, which are those of no control."""
    return [index for index, fit in enumerate(fits) if fit.task.representation.control is None]


def _log_evidence(fit: ProbeFit) -> float:
    return fit.evidence.log_evidence


def _rank(
    stages: _Stages, baselines: Sequence[ProbeFit], probes: Sequence[ProbeFit]
) -> _RankedProbes:
    """Order the fits by the spec's criterion, and run any other criteria and the audit."""
    plan, examples, spec = stages.plan, stages.plan.examples, stages.plan.spec
    # Baselines come first, so that a probe that only ties with one does not rank above it.
    fitted = [probe_candidate(plan, fit, baseline=True) for fit in baselines]
    if plan.joined.forms is not None and not examples.likelihood():  # the table takes no groups
        fitted.append(word_identity_candidate(plan, plan.joined.forms))
    fitted += [probe_candidate(plan, fit, baseline=False) for fit in probes]
    summary, splits = examples.labels.summary(), examples.splits(spec.seed)
    predicted: dict[str, tuple[Rows, Scored]] = {}
    candidates, ranking = compare_candidates(
        fitted, summary, splits, spec, stages.executor, stages.journal, predicted
    )
    note_caveats(examples, candidates, probes, stages.journal)
    return _RankedProbes(
        ranking=ProbeRanking(
            **dict(examples.described(ranking)), **examples.likelihood(), level=examples.level
        ),
        candidates=_with_probe_gaps(candidates, fitted),
        probes={fit.name: fit for fit in probes},
        learners={each.candidate.name: each.learner for each in fitted},
        cross_validated={name: HeldOut(*each, "cv") for name, each in predicted.items()},
    )


def _with_probe_gaps(
    ranked: Sequence[ProbeCandidate], fitted: Sequence[FittedCandidate[ProbeCandidate]]
) -> list[ProbeCandidate]:
    """Return the candidates, each with its gain and the error of its gap to the best probe."""
    scores = {each.candidate.name: each.scores for each in fitted if each.scores is not None}
    best = max((each for each in ranked if competes(each)), key=lambda each: each.log_evidence)
    alone = fitted[0].candidate.log_evidence
    return [
        each.model_copy(
            update={
                "gain": each.log_evidence - alone,
                "probe_gap_stderr": gap_stderr(best, each, scores),
            }
        )
        for each in ranked
    ]


def _score_held_out(stages: _Stages, ranked: _RankedProbes, winner: str) -> None:
    """Give every candidate its held-out score, and a property's ranking its winner's mistakes.

    For a control task, `winner` is that of the property, whose selectivity is stated.
    """
    plan, examples, found = stages.plan, stages.plan.examples, ranked.cross_validated
    if examples.held_out is not None or found.keys() != ranked.learners.keys():
        tasks = [
            HeldOutTask(each, plan.folds, len(plan.joined.rows), retrain=name == winner)
            for name, each in ranked.learners.items()
        ]
        answers = stages.run("held-out predictions", predict_candidate, tasks)
        found = {name: it for name, it in zip(ranked.learners, answers, strict=True) if it}
    ranked.candidates = with_held_out(ranked.candidates, examples, found)
    if examples.is_control:
        if not found:
            message = f"{examples.property}: no selectivity: no example can be held out."
            stages.journal.note("no_selectivity", message)
    elif winner in found:
        predictions = summarise_predictions(winner, examples, found[winner])
        ranked.ranking = ranked.ranking.model_copy(update={"predictions": predictions})
