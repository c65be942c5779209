"""The additive and linear families, from a problem to its selection.

They build a term for each column, choose the noise model and the pairs, search the subsets, and
describe the best ones. The neural families start from the same noise model.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from occam import limits, progress
from occam.record import Note
from occam.subsets.block_design import Array, Subset
from occam.subsets.inclusion import SubsetSelection
from selection.features.additive.averaged_model import AveragedModel
from selection.features.additive.interactions import search_pairs
from selection.features.additive.subset_parameters import with_roles
from selection.features.additive.term_effects import main_effects
from selection.features.additive.term_effects import pair_effects as pair_effects_of
from selection.features.additive.term_space import TermSpace, main_terms
from selection.features.additive.terms import MAX_LEVELS, MainTerm, PairTerm
from selection.features.averaging import averaged_model
from selection.features.discoveries import ColumnSelection
from selection.features.families import (
    FULL_WEIGHTS,
    LISTED,
    Selection,
    block_relevance,
    candidate_fields,
    feature_relevance,
    name_subsets,
    neighbours_converged,
    pooling_notes,
    sampler_notes,
)
from selection.features.held_out.reselection import TermReselection
from selection.features.joint.findings import joint_findings
from selection.features.joint.offer import offer_joint
from selection.features.noise.noise_choice import choose_noise
from selection.features.partial_residuals import with_residuals
from selection.features.problem import ChosenNoise, FeatureProblem, threads_for
from selection.features.result import SubsetCandidate, subset_name


@dataclass(frozen=True)
class Additive:
    """The family of additive models, whose numbers get smooth curves or else straight lines."""

    smooth: bool

    def select(self, problem: FeatureProblem) -> Selection:
        """Return the best subset of the problem's features, with all that is reported about it."""
        with threads_for(problem):
            space, noise = self.choose_noise_and_pairs(problem, joint=self.smooth)
            return selection_of(space, space.search(), noise, smooth=self.smooth)

    @contextmanager
    def subset_space(self, problem: FeatureProblem) -> Iterator[TermSpace]:
        """Yield the terms under their noise model, ready to search."""
        with threads_for(problem):
            space, _ = self.choose_noise_and_pairs(problem, joint=self.smooth)
            space.subsets.retune(space.start)
            yield space

    def choose_noise_and_pairs(
        self, problem: FeatureProblem, joint: bool = False
    ) -> tuple[TermSpace, ChosenNoise]:
        """Return the terms, the pairs and any `joint` term under the noise model that wins."""
        with progress.stage("Building terms"):
            space = TermSpace(problem, main_terms(problem, self.smooth))
        with progress.stage("Choosing the noise model and the pairs"):
            add_pairs = partial(search_pairs, smooth=self.smooth)
            return choose_noise(space, add_pairs, offer_joint if joint else None)

    def restore(self, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> AveragedModel:
        """Return the model whose `state` this is."""
        return AveragedModel.restore(description, arrays)


ADDITIVE, LINEAR = Additive(smooth=True), Additive(smooth=False)


def selection_of(
    space: TermSpace,
    found: ColumnSelection,
    noise: ChosenNoise,
    model_type: type[AveragedModel] = AveragedModel,
    smooth: bool = False,
) -> Selection:
    """Return what is reported about a search of additive terms, whatever their bases.

    If `smooth`, predictions may gain a joint term at full resolution, and the dense model.
    """
    predictor: AveragedModel | None = None
    additions: list[Note] = []
    if space.problem.predicts:
        with progress.stage("Averaging over the subsets"):
            predictor, additions = averaged_model(space, found, model_type, smooth)
            predictor = predictor.with_usual_values(space.problem.features)
    names = [term.feature for term in space.mains]
    with progress.stage("Comparing the best subsets"):
        listed, notes = _listed_subsets(space, found)
        candidates, scores = [], {}
        for name, subset in listed.items():
            candidates.append(_candidate(space, found, name, subset))
            scores[name] = space.subsets.leave_one_out(subset)
        model = space.effects_model(found.best)
        effects, fit = main_effects(model, space.problem), space.subsets.solution(found.best)
        at_mode = fit.likelihood, fit.solver.expansion(fit.mode), fit.mode.noise
        figures = feature_relevance(found)
        joint = joint_findings(space, found, model, figures)
        return Selection(
            selected=space.features(found.best),
            figures=joint.figures,
            joint=joint.joint,
            candidates=candidates,
            scores=scores,
            models=with_roles(space, listed, found.best.union(range(len(names)))),
            effects=list(with_residuals(effects, space.problem, *at_mode)),
            pair_effects=list(pair_effects_of(model, space.problem)),
            predictor=model_type.of(space.model(found.best), []),
            averaged=predictor,
            noise=noise,
            reselect=TermReselection.of(space, found),
            interactions={
                pair.features: block_relevance(found, [at])
                for at, pair in enumerate(space.pairs, len(names))
                if at in found.best and isinstance(pair, PairTerm)
            },
            signals=found.signals,
            probability_stderr=found.draws.stderr,
            notes=[*_notes(space, found), *notes, *additions],
        )


def _notes(space: TermSpace, found: SubsetSelection) -> Iterator[Note]:
    yield from sampler_notes(found)
    if not neighbours_converged(found):
        yield Note(
            code="not_converged",
            message="A fit behind the Bayes factors stopped short of its optimum, so they are "
            "rough. Look for extreme values, or try --family linear.",
        )
    yield from pooling_notes(space.problem, MAX_LEVELS)


def _listed_subsets(
    space: TermSpace, found: SubsetSelection
) -> tuple[dict[str, Subset], list[Note]]:
    """Return the most probable subsets, the empty one and the full one, by name.

    Where the full model is too large to fit, a note says so.
    """
    full = found.best.union(range(len(space.mains)))
    subsets = [*found.posterior.ranked()[:LISTED], found.best, frozenset[int]()]
    weights, notes = space.subsets.size(full), []
    affordable = weights <= FULL_WEIGHTS and 8 * weights**2 <= limits.dense_matrix().value
    if affordable or full in space.subsets.fits:
        subsets.append(full)
    else:
        message = (
            f"The model with all {len(space.mains):,} columns has {weights:,} weights, too many to "
            "fit for reference, so it is not among the candidates. No verdict depends on it."
        )
        notes.append(Note(code="full_model_skipped", message=message))
    return name_subsets(
        subsets, full, lambda each: subset_name(*_mains_and_pairs(space, each))
    ), notes


def _candidate(
    space: TermSpace, found: SubsetSelection, name: str, subset: Subset
) -> SubsetCandidate:
    """Return one subset as the result lists it."""
    subsets = space.subsets
    fit, model = subsets.fit(subset, found.best), space.effects_model(subset).description
    scales = {
        subset_name(*_mains_and_pairs(space, frozenset({at}))): variance**0.5
        for at, variance in zip(fit.settings, model.term_variances, strict=True)
    }
    noise = {"noise": model.noise_variance**0.5} if model.task == "regression" else {}
    precision, last = subsets.solution(subset).mode.precision, len(subsets.scales.variances) - 1
    return SubsetCandidate(
        ranking=space.problem.target.name,
        name=name,
        features=[each.feature for each in space.mains if each.feature in space.features(subset)],
        interactions=[it.features for it in model.terms if isinstance(it, PairTerm)],
        joint=[name for it in model.terms if it.kind == "joint" for name in it.features],
        **candidate_fields(found, subset),
        at_edge=any(scale in (0, last) for _, scale in fit.settings.values()),
        hyperparameters={**noise, "prior_sd": {**scales}},
        effective_parameters=precision.effective_parameters,
    )


def _mains_and_pairs(space: TermSpace, subset: Subset) -> tuple[list[str], list[Sequence[str]]]:
    terms = [space.terms[at] for at in sorted(subset)]
    mains = [term.feature for term in terms if isinstance(term, MainTerm)]
    return mains, [term.features for term in terms if not isinstance(term, MainTerm)]
