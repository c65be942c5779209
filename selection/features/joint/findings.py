"""What a result says of the selected joint term: its evidence, each column's, and its shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from occam.subsets.block_design import Array, Indices
from occam.subsets.glm_likelihoods import contrasts
from occam.subsets.inclusion import SubsetSelection
from occam.subsets.noise_tuning import TunedNoise
from selection.dataset.records import Feature, cells
from selection.features.additive.joint_term import JointTerm
from selection.features.additive.predictor import AdditiveModel
from selection.features.additive.term_effects import value_label
from selection.features.additive.term_space import TermSpace
from selection.features.joint.column_search import ColumnSearch, WorkingRegression, without
from selection.features.joint.variants import Variants
from selection.features.problem import JointEvidence, Relevance
from selection.features.result import JointMap

MAP_BINS = 3, 6, 6  # of the column that has a panel for each bin, and of the two along the sides
MAP_ROWS = 20_000  # of a longer table, which fill every cell that is not rare


@dataclass(frozen=True)
class JointFindings:
    """The selected joint term, if there is one, and the columns' figures with it allowed for."""

    joint: JointEvidence | None
    figures: Mapping[str, Relevance]


def joint_findings(
    space: TermSpace, found: SubsetSelection, model: AdditiveModel, figures: Mapping[str, Relevance]
) -> JointFindings:
    """Return the evidence for the joint term of the best subset, whose posterior is `model`.

    A column's Bayes factor in `figures` is for whole blocks. But the joint term can stay when one
    of its columns goes, so the factors of those are found again.
    """
    offered = {at: it for at, it in enumerate(space.terms) if isinstance(it, JointTerm)}
    if not (chosen := found.best.intersection(offered)):
        return JointFindings(None, figures)
    term, features = offered[min(chosen)], space.problem.features
    inputs = {each.axis.feature: each for each in term.inputs}
    axes = {at: inputs[it.name].axis for at, it in enumerate(features) if it.name in inputs}
    search = ColumnSearch(space, WorkingRegression.of(space, found.best), axes)
    variants, lengths = Variants(space, found.best, search), search.lengths_of(term)
    whole, landmarks = variants.fit(term), search.landmarks(lengths)

    def against(other: TunedNoise, like: Relevance) -> Relevance:
        return replace(like, delta_fit=whole.fit - other.fit, delta_occam=whole.occam - other.occam)

    inside, figures = {}, dict(figures)
    for at in lengths:
        name = features[at].name
        fewer = variants.narrower(term, search.retuned(without(lengths, [at]), landmarks).lengths)
        chance = found.draws.any_of([it for it in offered if name in offered[it].features])
        inside[name] = against(rest := variants.fit(fewer), Relevance(chance, 0.0, 0.0))
        own = frozenset(it for it in found.best - chosen if name in space.terms[it].features)
        figures[name] = against(variants.fit(fewer, own) if own else rest, figures[name])
    factor = found.bayes_factor(chosen)
    together = Relevance(found.draws.any_of(list(offered)), factor.delta_fit, factor.delta_occam)
    strongest = sorted(inside, key=lambda it: -inside[it].delta_fit - inside[it].delta_occam)
    scales = {name: inputs[name].length for name in strongest}
    shape = _map(space, model, term, strongest[: len(MAP_BINS)])
    return JointFindings(JointEvidence(together, inside, scales, term.rank, shape), figures)


def _map(space: TermSpace, model: AdditiveModel, term: JointTerm, names: Sequence[str]) -> JointMap:
    """Return the term's mean over the rows in each cell of a grid of these features.

    Only rows that exist enter, so that correlated columns are never shown where they never meet.
    """
    problem, about = space.problem, model.description
    rows = np.linspace(0, problem.n - 1, min(problem.n, MAP_ROWS)).astype(int)
    before = about.terms[: [it.kind for it in about.terms].index(term.kind)]
    start = 1 + sum(it.shapes().shape[1] for it in before)
    weights = model.weights.reshape(-1, about.outputs)[start : start + term.shapes().shape[1]]
    data = {name: space.data[name][rows] for name in term.features}
    values = weights.T @ term.columns(data, slice(None))
    values = contrasts(about.outputs + 1) @ values if about.outputs > 1 else values
    shown = int(values.std(axis=1).argmax())
    features = [next(it for it in problem.features if it.name == name) for name in reversed(names)]
    features.sort(key=lambda it: min(len(np.unique(cells(it))), max(MAP_BINS)))
    binned = [_bins(*it, rows) for it in zip(features, MAP_BINS[-len(names) :], strict=True)]
    codes, shape = np.array([it for it, _ in binned]), [len(labels) for _, labels in binned]
    inside = (codes >= 0).all(axis=0)
    cell = np.ravel_multi_index(tuple(codes[:, inside]), shape)
    counts, sums = (np.bincount(cell, it, np.prod(shape)) for it in (None, values[shown, inside]))
    return JointMap(
        features=[it.name for it in features],
        bins=[labels for _, labels in binned],
        means=[total / count if count else None for total, count in zip(sums, counts, strict=True)],
        counts=counts.tolist(),
        of=problem.target.classes[shown] if about.outputs > 1 else None,
        size=float(values[shown].std()),
    )


def _bins(feature: Feature, most: int, rows: Indices) -> tuple[Indices, list[str]]:
    """Return each row's bin, or -1, and the bins' labels: levels, values or equally full ranges."""
    values: Array = cells(feature)[rows]
    if feature.codes is not None:
        counts = np.bincount(feature.codes, minlength=len(feature.levels))
        common = np.sort(np.argsort(-counts, kind="stable")[:most])
        places = np.full(len(counts), -1)
        places[common] = np.arange(len(common))
        return places[feature.codes[rows]], [feature.levels[code] for code in common]
    present = np.sort(values[~np.isnan(values)])
    if len(lows := np.unique(present)) > most:
        lows = np.unique(present[len(present) * np.arange(most) // most])
    highs = present[np.searchsorted(present, [*lows[1:], np.inf]) - 1]
    ends = (
        [value_label(feature, float(it)) for it in each] for each in zip(lows, highs, strict=True)
    )
    codes = np.where(np.isnan(values), -1, np.searchsorted(lows, values, "right") - 1)
    return codes, [" to ".join(dict.fromkeys(each)) for each in ends]
