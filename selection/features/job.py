"""The job `select features`, from a table to its result.

It reads the table, leaves out the leaks, has a family select, checks the fit, ranks the best
subsets by any other criteria, and writes what was asked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from occam import progress
from occam.data import Table
from occam.errors import InputError
from occam.jobs.executor import Executor, InPlace
from occam.jobs.journal import Journal
from occam.jobs.spec import takes_options
from occam.record import Note
from occam.result import LeftOut
from occam.subsets.block_design import Array, Indices
from occam.subsets.signals import Signal, expected_false_share
from occam.subsets.survival_times import FLEXIBLE
from occam.wording import listed
from selection.dataset import build_dataset
from selection.dataset.build import open_table, read_file
from selection.dataset.leakage import find_leaks
from selection.dataset.records import Dataset, Target, ranking_of
from selection.dataset.row_weights import MAX_EXPANDED, precision_note
from selection.features.caveats import (
    gross_error_notes,
    leak_notes,
    rough_curve_notes,
    separation_notes,
)
from selection.features.families import Reselector, Selection, SubsetPredictor, find_family
from selection.features.held_out.concordance import concordant_pairs
from selection.features.held_out.cross_validation import cross_validate
from selection.features.held_out.row_splits import RowSplits, row_splits
from selection.features.learners.subset_learners import rank_subsets
from selection.features.problem import FeatureProblem, task_of
from selection.features.result import FeaturesResult, HeldOut, NoiseChoice, TaskCandidate
from selection.features.saved_model import check_destinations, write_outputs
from selection.features.spec import FeaturesSpec
from selection.features.survival_curves import summarise_survival
from selection.features.task_choice import choose_precisions, choose_task
from selection.features.verdicts import (
    column_verdict,
    interaction_verdicts,
    joint_verdict,
    signal_fields,
)
from selection.predictions import TIMES, Prediction, exposure_of, predicted_amounts

_COUNT_NOISE = frozenset({"poisson", "negative-binomial"})


@takes_options(FeaturesSpec)
def select_features(data: Any, **options: Any) -> FeaturesResult:
    """Find which columns of a table matter, how surely, and in what shape.

    `data` is a path, a pandas or polars DataFrame, or a pair `(x, y)`.
    """
    journal = Journal()
    with journal.timed("read"):
        table, spec = open_table(data, FeaturesSpec.for_data(data, options))
        dataset = dataset_of(table, spec)
    return analyse(dataset, spec, journal=journal, predicts=False).result


@dataclass(frozen=True)
class Analysis:
    """The result of a selection, and the model that can predict new rows."""

    result: FeaturesResult
    predictor: SubsetPredictor
    """It needs the columns of `result.selected`."""
    dataset: Dataset
    """The table, with its target as the evidence chose to read it."""


def run(spec: FeaturesSpec, executor: Executor) -> FeaturesResult:
    """Return the selection for the file that `spec` names."""
    journal = Journal()
    with journal.timed("read"):
        dataset = dataset_of(read_file(spec.data, spec), spec)
    return analyse(dataset, spec, executor, journal, predicts=False).result


def dataset_of(table: Table, spec: FeaturesSpec) -> Dataset:
    """Return the table made ready for a selection, which can use an order and censored rows."""
    return build_dataset(table, spec, order_by=spec.order_by, censoring=True)


def analyse(
    dataset: Dataset,
    spec: FeaturesSpec,
    executor: Executor | None = None,
    journal: Journal | None = None,
    predicts: bool = True,
) -> Analysis:
    """Return the selection among the features of `dataset`. `spec.data` is not opened.

    Unless it `predicts` or saves a model, its predictor is that of the best subset alone.
    """
    check_destinations(dataset, spec)
    _check_weights(dataset.target, spec)
    executor, journal = executor or InPlace(), journal or Journal()
    with journal.timed("leakage"), progress.stage("Looking for leaks"):
        leaks = find_leaks(dataset.usable, dataset.target)
    with journal.timed("select"):
        posed = _problem(dataset, spec, leaks)
        posed = replace(posed, predicts=predicts or spec.save is not None)
        readings: list[TaskCandidate] = []
        dataset = _with_weights_weighed(dataset, posed, spec, executor)
        posed = replace(posed, target=dataset.target)
        if dataset.rivals:
            with progress.stage("Choosing how to read the target"):
                task_of_readings = posed, dataset.rivals, spec.family != "linear"
                ((reading, readings),) = executor.map(_choose_task, [task_of_readings])
            dataset, posed = replace(dataset, target=reading), replace(posed, target=reading)
        family = spec.family if posed.features else "additive"  # a network needs an input
        (selection,) = executor.map(_select, [(family, posed)])
    selection = _with_large_categories(dataset, selection)
    problem, (chosen, *rivals) = selection.noise.problem, selection.noise.compared
    aside = np.delete(dataset.rows, selection.noise.rows)
    with journal.timed("check"):
        findings, warnings = _findings(dataset, spec, selection, leaks)
    target = problem.target
    apart = row_splits(dataset, selection, spec.seed)
    with journal.timed("held_out"), progress.stage("Scoring held-out rows"):
        task_of_folds = problem, selection.reselect, apart, sorted(selection.selected)
        ((held_out, unscored),) = executor.map(_cross_validate, [task_of_folds])
    candidates, ranking, cautions = rank_subsets(
        selection,
        apart,
        ranking_of(target.values, target.classes, target.censored),
        spec,
        executor,
        journal,
    )
    data, task = dataset.data, task_of(target, problem.noise or problem.plain_noise)
    if len(aside):
        data.n = problem.n
        data.left_out.append(LeftOut(reason="gross error", count=len(aside)))
    units = {
        "poisson": "log rate",
        "regression": f"{chosen.scale} target".removeprefix("identity "),
        "survival": "minus log hazard" if chosen.distribution == FLEXIBLE else "log target",
    }
    result = FeaturesResult(
        spec=spec.model_dump(mode="json"),
        data=data,
        rankings={target.name: ranking},
        candidates=candidates,
        notes=[
            *(
                it
                for it in dataset.notes
                if it.code != "numbers_as_amounts" or task == "regression"
            ),
            *leak_notes(dataset, leaks),
            *gross_error_notes(dataset, aside.tolist()),
            *warnings,
            *selection.notes,
            *unscored,
            *cautions,
        ],
        provenance=journal.provenance(selection.device, selection.libraries),
        target=target.name,
        task=task,
        classes=list(target.classes),
        family=family,
        effect_unit=units.get(task, "logit"),
        noise=NoiseChoice(
            chosen=chosen,
            rivals=rivals,
            fixed=spec.noise_parts() is not None,
            set_aside=dataset.table.lines[aside].tolist(),
        ),
        held_out=held_out,
        task_choice=readings,
        amounts=list(target.amounts),
        leaks=list(leaks),
        **findings,
    )
    predictor = selection.averaged or selection.predictor
    result.notes.extend(write_outputs(dataset, spec, result, predictor))
    return Analysis(result, predictor, dataset)


def _problem(dataset: Dataset, spec: FeaturesSpec, leaks: Mapping[str, str]) -> FeatureProblem:
    """Return the problem without the leaks. An id or a large category is only a grouping there."""
    forced = {each.name for each in dataset.usable if each.forced}
    if spec.max_features is not None and len(forced) > spec.max_features:
        raise InputError(
            f"--keep forces {len(forced)} columns, more than --max-features {spec.max_features}. "
            "Raise it, or keep fewer."
        )
    parts, gone = spec.noise_parts(), leaks.keys() - forced
    groupings = tuple(
        each
        for each in dataset.groupings
        if each.name not in gone
        and (each.role == "given" or parts is None or "groups" in parts)
        and not (each.role == "category" and spec.max_features)  # the cap counts only terms
    )
    gone |= {each.name for each in groupings if each.role != "number"}
    return FeatureProblem(
        tuple(each for each in dataset.usable if each.name not in gone),
        dataset.target,
        spec.max_features,
        spec.most_pairs(),
        spec.seed,
        spec.device,
        spec.effort,
        spec.precision_hyperprior(),
        uniform=spec.model_prior == "uniform",
        fdr=spec.fdr,
        groupings=groupings,
        orderings=tuple(it for it in dataset.orderings if it.given or it.name not in leaks),
        noise_parts=parts,
        may_count=spec.task == "auto",
    )


def _check_weights(target: Target, spec: FeaturesSpec) -> None:
    """Refuse what takes all rows alike, where rows count for more or for less."""
    asked = {
        "--family mlp": spec.family == "mlp",
        "--criterion and --also": bool(spec.criteria()),
        "--audit": spec.audit,
    }
    is_weighted = target.weights is not None or target.precisions is not None
    if is_weighted and (flags := [flag for flag in asked if asked[flag]]):
        raise InputError(
            f"{listed(flags)} can use --weights only if they count rows, and add at most "
            f"{MAX_EXPANDED:,} to the table. Leave out one or the other."
        )


def _with_weights_weighed(
    dataset: Dataset, problem: FeatureProblem, spec: FeaturesSpec, executor: Executor
) -> Dataset:
    """Return the dataset with its sampling weights as precisions, if the evidence says so."""
    target, column = dataset.target, dataset.open_weights
    may_be_normal = target.task == "regression" and not _COUNT_NOISE & (spec.noise_parts() or set())
    if column is None or target.weights is None or not may_be_normal:
        return dataset
    with progress.stage("Choosing how to read the weights"):
        (found,) = executor.map(_choose_precisions, [(problem, spec.family != "linear")])
    if found is None:
        return dataset
    target, share, gain = found
    note = precision_note(column, share, gain)
    notes = tuple(note if each.code == note.code else each for each in dataset.notes)
    return replace(dataset, target=target, notes=notes, rivals=())


def _choose_precisions(task: tuple[FeatureProblem, bool]) -> tuple[Target, float, float] | None:
    return choose_precisions(*task)


def _choose_task(
    task: tuple[FeatureProblem, Sequence[Target], bool],
) -> tuple[Target, list[TaskCandidate]]:
    return choose_task(*task)


def _select(task: tuple[str, FeatureProblem]) -> Selection:
    family, problem = task
    return find_family(family).select(problem)


def _cross_validate(
    task: tuple[FeatureProblem, Reselector, RowSplits, list[str]],
) -> tuple[HeldOut | None, list[Note]]:
    return cross_validate(*task)


def _with_large_categories(dataset: Dataset, selection: Selection) -> Selection:
    """Return the selection with the categories that entered as random effects, like any column.

    One that --fdr has no room for stays a random effect, and is not selected.
    """
    gains, has = selection.noise.gains, selection.noise.compared[0].groups
    names = [it.name for it in dataset.groupings if it.role == "category" and it.name in gains]
    chosen, signals, rate = [], list(selection.signals), selection.noise.problem.fdr
    found = [each for each in signals if each.lead in selection.selected]
    for name in sorted((it for it in names if it in has), key=lambda it: -gains[it].probability):
        signal = Signal((name,), gains[name].probability)
        if rate is None or expected_false_share([*found, signal]) <= rate:
            chosen.append(name)
            found.append(signal)
            signals.append(signal)
    chosen.sort(key=names.index)
    return replace(
        selection,
        selected=selection.selected.union(chosen),
        signals=sorted(signals, key=lambda each: -each.probability),
        figures={**selection.figures, **{name: gains[name] for name in names}},
        candidates=[
            each.model_copy(update={"features": [*each.features, *chosen]})
            for each in selection.candidates
        ],
    )


def _findings(
    dataset: Dataset, spec: FeaturesSpec, selection: Selection, leaks: Mapping[str, str]
) -> tuple[dict[str, Any], list[Note]]:
    """Return the fields of `Findings`, and notes on what might make them mislead."""
    problem, rows = selection.noise.problem, selection.noise.rows
    selected = [each.name for each in dataset.features if each.name in selection.selected]
    groups = {it.name: it.codes[rows] for it in dataset.groupings if it.name in selected}
    fitted = selection.predictor.predict(
        problem.features, problem.n, groups | exposure_of(problem.target)
    )
    capped = len(selected) == spec.max_features
    fields = {
        "selected": selected,
        "features": [column_verdict(each, selection, leaks, capped) for each in dataset.features],
        "interactions": interaction_verdicts(selection),
        "joint": joint_verdict(selection),
        **signal_fields(selection, dataset.features),
        "effects": list(selection.effects),
        "pair_effects": list(selection.pair_effects),
        "probability_stderr": selection.probability_stderr,
        "explained": _share_explained(problem.target, fitted),
    }
    if problem.target.task == "survival":

        def curves(some: Indices, times: Array) -> Prediction:
            known = {name: codes[some] for name, codes in groups.items()}
            known[TIMES] = np.broadcast_to(times, (len(some), len(times)))
            return selection.predictor.predict(problem.on(some).features, len(some), known)

        fields["survival"] = summarise_survival(problem.target, fitted.mean, curves)
    warnings = list(rough_curve_notes(selection.effects, problem.features))
    if not leaks.keys() & selection.selected:
        warnings[:0] = separation_notes(problem.target, fitted.mean, selected)
    return fields, warnings


def _share_explained(target: Target, fitted: Prediction) -> float:
    """Return the share of variance explained, of classes got right, or of times in order.

    Limits hide the variance of a censored target, so it is taken from the model: that of the
    predictions plus that about them (McKelvey and Zavoina, 1975).
    """

    def mean(values: Array) -> float:
        return float(np.average(values, weights=target.weights))

    if target.task == "survival":
        right, pairs = concordant_pairs(target, fitted.mean)
        return right / pairs
    if target.amounts:
        target, fitted = target.as_quantity(), predicted_amounts(fitted.mean, target.amounts)
    if target.classes:
        return mean(fitted.mean.argmax(axis=1) == target.values)
    if target.censored is not None:
        variance = mean((fitted.mean - mean(fitted.mean)) ** 2)
        return variance / (variance + mean(fitted.sd**2))
    values = target.values.astype(np.float64)
    return 1 - mean((values - fitted.mean) ** 2) / mean((values - mean(values)) ** 2)
