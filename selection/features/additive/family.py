"""Selection among additive terms, smooth or straight."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from occam import progress
from occam.evidence.ard import Exploration, explore, stand_ins
from occam.result import Note
from selection.features.additive.bases import MAX_LEVELS
from selection.features.additive.candidates import candidate, listed_subsets
from selection.features.additive.model import AdditiveModel
from selection.features.additive.pairs import with_pairs
from selection.features.additive.panels import effects_of
from selection.features.additive.slices import pair_effects_of
from selection.features.additive.space import Space, main_terms
from selection.features.family import Array, Figures, Problem, Selection
from selection.features.result import Group

THREADED_ROWS = 50_000  # with fewer, the matrices are so small that threads only get in the way
MATTERS_ALONE = 3.0  # nats


@dataclass(frozen=True)
class Additive:
    smooth: bool

    def select(self, problem: Problem) -> Selection:
        with threadpool_limits(1 if problem.n < THREADED_ROWS else None, user_api="blas"):
            with progress.stage("Building terms"):
                space = Space(problem, main_terms(problem, self.smooth))
            if problem.interactions:
                with progress.stage("Screening pairs"):
                    space = with_pairs(space, self.smooth)
            with progress.stage("Searching subsets", 1.0) as advance:
                found = explore(
                    space.subsets,
                    space.prior,
                    space.forced,
                    problem.seed,
                    problem.effort,
                    space.start,
                    advance,
                )
            with progress.stage("Comparing the best subsets"):
                return _selection(space, found)

    def restore(self, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> AdditiveModel:
        return AdditiveModel.restore(description, arrays)


ADDITIVE, LINEAR = Additive(smooth=True), Additive(smooth=False)


def _selection(space: Space, found: Exploration) -> Selection:
    names = [term.feature for term in space.mains]
    covered = stand_ins.rivals(found, range(len(names)))
    listed, notes = listed_subsets(space, found)
    candidates, scores = [], {}
    for name, subset in listed.items():
        candidates.append(candidate(space, found, name, subset))
        scores[name] = space.subsets.leave_one_out(subset)
    model = space.model(found.best)
    return Selection(
        selected=space.features(found.best),
        figures=dict(zip(names, _feature_figures(space, found, covered), strict=True)),
        candidates=candidates,
        scores=scores,
        effects=list(effects_of(model, space.problem)),
        pair_effects=list(pair_effects_of(model, space.problem)),
        predictor=model,
        interactions={
            pair.features: _figures(found, [at])
            for at, pair in enumerate(space.pairs, len(names))
            if at in found.best
        },
        groups=[
            Group(
                features=[names[at] for at in group],
                selected=names[group[0]],
                probability=found.draws.any_of(group),
            )
            for group in stand_ins.groups(found, covered)
        ],
        probability_stderr=found.draws.stderr,
        notes=[*_notes(space, found), *notes],
    )


def _feature_figures(
    space: Space, found: Exploration, covered: dict[int, int]
) -> Iterator[Figures]:
    count = len(space.mains)
    alone = space.subsets.scan(frozenset(), range(count))
    for at, term in enumerate(space.mains):
        pairs = [j for j, pair in enumerate(space.pairs, count) if term.feature in pair.features]
        rival = space.mains[covered[at]].feature if at in covered else None
        yield _figures(found, [at, *pairs], rival, bool(alone[at] > MATTERS_ALONE))


def _figures(
    found: Exploration, blocks: list[int], rival: str | None = None, alone: bool = False
) -> Figures:
    """The Bayes factor is for those of `blocks` that are selected, or else for the first."""
    factor = found.bayes_factor(found.best.intersection(blocks) or frozenset(blocks[:1]))
    return Figures(found.draws.any_of(blocks), factor.delta_fit, factor.delta_occam, rival, alone)


def _notes(space: Space, found: Exploration) -> Iterator[Note]:
    if not found.draws.converged:
        yield Note(
            code="sampler_not_converged",
            message="The sampler had not converged when its budget ran out: a probability may be "
            f"off by {2 * found.draws.stderr:.2f} (two standard errors). Many subsets fit about "
            "equally well. Raise --effort: four times the work halves the error.",
        )
    near = (fit for subset, fit in space.subsets.fits.items() if len(subset ^ found.best) <= 1)
    if not all(fit.converged for fit in near):
        yield Note(
            code="not_converged",
            message="A fit behind the Bayes factors stopped short of its optimum, so they are "
            "rough. Look for extreme values, or try --family linear.",
        )
    for feature in space.problem.features:
        if len(feature.levels) > MAX_LEVELS:
            yield Note(
                code="levels_pooled",
                message=f"Column {feature.name!r} has {len(feature.levels):,} levels. At most the "
                f"{MAX_LEVELS - 1} commonest get an effect of their own; the rest share one.",
            )
