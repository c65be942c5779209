"""The joint term as one more block of the subset search, where the residuals call for it.

Its rank is the highest at which the search that follows keeps within a budget of operations. Where
one of its columns is in doubt, the same term without that column, or with another in its place, is
offered too. A subset has at most one of them, so the sampler weighs each column's place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np

from occam.subsets.block_design import Indices, Subset
from occam.subsets.subset_search import greedy_search
from selection.features.additive.joint_term import JointTerm, axis_of
from selection.features.additive.term_space import TermSpace
from selection.features.joint.column_search import (
    MOST_COLUMNS,
    ColumnSearch,
    WorkingRegression,
    even_lengths,
    without,
)
from selection.features.joint.screen import passing_products
from selection.features.joint.variants import Variants

FEWEST_COLUMNS = 3  # two columns are a pair
GATE_RANK, GATE_NATS = 64, 3.0  # of an untuned kernel: the landmarks, and the evidence that passes
PRODUCTS = 12  # of those that pass the screen, whose columns the search sets out from
ROUNDS = 2  # the second tunes about a fit that has the term, and lacks those that it replaced

RANK_WORK = 3e11  # operations that the term may add to the fits of a search
LEAST_WEIGHTS, LEAST_RANK, MOST_RANK = 96, 48, 144
FITS_PER_TERM, PASSES = 6, 12  # that a search makes, and of a fit for each row and squared weight

CLOSE = 5.0  # nats behind the best, within which a term stays on offer
DECISIVE = 25.0  # nats by which the working regression may misjudge a variant, at most
RIVALS = 4  # variants of the term that are offered beside it, at most
ALIKE = 0.8  # the correlation from which a column is tried in another's place


def offer_joint(space: TermSpace) -> TermSpace:
    """Return `space` with a joint term and its close rivals, in place of any earlier ones.

    If none comes close, it has none.
    """
    problem, plain = space.problem, [it for it in space.pairs if not isinstance(it, JointTerm)]
    if len(plain) < len(space.pairs):
        count = len(space.mains) + len(plain)
        space = space.with_pairs(plain, frozenset(at for at in space.start if at < count))
    room = min(len(space.mains), problem.max_features or MOST_COLUMNS)
    if not problem.interactions or room < FEWEST_COLUMNS:
        return space
    best = space.greedy_subset()
    regression = WorkingRegression.of(space, best)
    if not (sets := _promising(space, best, regression)):
        return space
    axes = {at: axis_of(each) for at, each in enumerate(problem.features)}
    search = ColumnSearch(space, regression, axes)
    lengths = search.first_lengths(sets)
    offers: list[_Offer] = []
    for _ in range(ROUNDS):
        kernel = search.best(lengths)
        if len(kernel.lengths) < FEWEST_COLUMNS or search.log_posterior(kernel) < -CLOSE:
            break
        lengths, rank = kernel.lengths, _rank(space, offers[-1].others if offers else best)
        landmarks = search.landmarks(lengths, rank)
        offers.append(offer := _Offer.of(space, best, search.term(lengths, landmarks), landmarks))
        search = ColumnSearch(space, WorkingRegression.of(offer.space, offer.subset), axes)
    if not offers:
        return space
    offer, to_beat = max(offers, key=lambda it: it.log_posterior), _log_posterior(space, best)
    if offer.log_posterior < to_beat - CLOSE:
        return space
    terms, gain = _with_rivals(offer, search)
    if not terms or (lead := offer.log_posterior + gain - to_beat) < -CLOSE:
        return space
    if lead < 0:
        return _narrowed(space, best, range(len(space.terms)), terms, False)
    kept = offer.others if lead > 2 * CLOSE else range(len(space.terms))
    return _narrowed(offer.space, offer.subset, sorted(kept), terms, True)


def _promising(space: TermSpace, best: Subset, regression: WorkingRegression) -> list[list[int]]:
    """Return sets of columns to set out from: none, if the residuals look like noise."""
    problem, selected = space.problem, space.strongest_first(best)
    products = passing_products(
        problem.features, regression.rows, regression.residuals, set(selected), problem.effort
    )
    if screened := list(islice(products, PRODUCTS)):
        sets = screened[0], chain(*screened), chain(*screened, selected)
        return [list(dict.fromkeys(each))[:MOST_COLUMNS] for each in sets]
    if len(selected := selected[:MOST_COLUMNS]) < FEWEST_COLUMNS:
        return []
    search = ColumnSearch(space, regression, {at: axis_of(problem.features[at]) for at in selected})
    lengths = even_lengths(selected)
    # Classes that are all but separated would pass for having little noise, and much structure.
    known = 1.0 if problem.target.classes else None
    gate = search.evidence.at(lengths, search.landmarks(lengths, GATE_RANK), noise=known)
    return [selected] if gate.log_bayes_factor > GATE_NATS else []


def _rank(space: TermSpace, others: Subset) -> int:
    """Return the most landmarks that the search can afford beside the terms `others`."""
    subsets, problem = space.subsets, space.problem
    outputs, weights = subsets.likelihood.outputs, subsets.size(others)
    fits = len(space.mains) + FITS_PER_TERM * (len(others) + 1)
    rows = 0 if subsets.solver.exact else problem.n

    def work(size: int) -> float:
        return fits * PASSES * (rows + size) * float(size) ** 2

    allowed = work(weights) + problem.effort * RANK_WORK
    least = max(LEAST_WEIGHTS // outputs, LEAST_RANK)
    ranks = range(least, int(MOST_RANK * max(problem.effort, 1) ** (1 / 3)) + 1, 8)
    return max((it for it in ranks if work(weights + it * outputs) <= allowed), default=least)


def _log_posterior(space: TermSpace, subset: Subset) -> float:
    return space.subsets.tuned(subset).log_evidence + space.prior(subset)


@dataclass(frozen=True)
class _Offer:
    """A joint term, last in its space, with the other terms that are best beside it."""

    term: JointTerm
    landmarks: Indices
    space: TermSpace
    subset: Subset
    log_posterior: float

    @classmethod
    def of(cls, plain: TermSpace, best: Subset, term: JointTerm, landmarks: Indices) -> Self:
        """Return the term among those of `plain`, searching from its subset `best`."""
        space, at = plain.with_pairs([*plain.pairs, term], frozenset()), len(plain.terms)
        fit = plain.subsets.fit(best)
        spare = [it for it in best - plain.forced if {*plain.terms[it].features} - {*term.features}]
        for it in sorted(spare, key=fit.supports.__getitem__):
            if space.prior(best | {at}) == -math.inf:  # --max-features leaves no room for both
                best -= {it}
        subset, subsets = best | {at}, space.subsets
        subsets.fit_from({it: fit.settings[it] for it in best})
        settings = subsets.fit(subset, best).settings
        if len(subsets.observations.point):  # the term takes over some of what was noise
            tuned = subsets.tuned(subset)
            space = space.with_noise(tuned.noise, tuned.anchor, subset)
            space.subsets.fit_from(settings)
        subset = greedy_search(space.subsets, space.prior, space.forced | {at}, subset)
        return cls(term, landmarks, space, subset, _log_posterior(space, subset))

    @property
    def others(self) -> Subset:
        return self.subset - {len(self.space.terms) - 1}


def _with_rivals(offer: _Offer, search: ColumnSearch) -> tuple[list[JointTerm], float]:
    """Return the term without the columns that do not pay, then its rivals, and the nats gained.

    The working regression chose the columns. Here each must pay under the true likelihood, and
    beside the random effects. No term is returned if fewer than three do.
    """
    variants, term = Variants(offer.space, offer.subset, search), offer.term

    def value(each: JointTerm) -> float:
        return variants.fit(each).log_evidence + offer.space.prior.of_joint(len(each.inputs))

    first = reached = value(term)
    doubtful = set(term.features)
    while True:
        fewer = [(value(it), it) for it in _removals(offer, variants, term, doubtful)]
        if not fewer or max(it for it, _ in fewer) <= reached:
            break
        close = (it for each, it in fewer if each > reached - 2 * CLOSE)
        doubtful = {name for it in close for name in term.features if name not in it.features}
        reached, term = max(fewer, key=lambda each: each[0])
        if len(term.inputs) < FEWEST_COLUMNS:
            return [], 0.0
    rivals = [*fewer, *((value(it), it) for it in _exchanges(offer, search, term))]
    rivals.sort(key=lambda each: -each[0])
    return [term, *(it for each, it in rivals[:RIVALS] if each > reached - CLOSE)], reached - first


def _removals(
    offer: _Offer, variants: Variants, term: JointTerm, names: set[str]
) -> Iterator[JointTerm]:
    """Yield the term without each of `names`, unless the working regression leaves no doubt."""
    search, lengths = variants.search, variants.search.lengths_of(term)
    to_match = search.log_posterior(search.evidence.at(lengths, offer.landmarks))
    noise = offer.space.subsets.observations.noise
    for at in (it for it in lengths if search.axes[it].feature in names):
        fewer = search.retuned(without(lengths, [at]), offer.landmarks)
        if noise.groups or noise.series or search.log_posterior(fewer) > to_match - DECISIVE:
            yield variants.narrower(term, fewer.lengths)


def _exchanges(offer: _Offer, search: ColumnSearch, term: JointTerm) -> Iterator[JointTerm]:
    """Yield the term with a column exchanged for the one most like it, where that comes close."""
    evidence, lengths = search.evidence, search.lengths_of(term)
    to_match = search.log_posterior(evidence.at(lengths, offer.landmarks))
    points = evidence.points - evidence.points.mean(axis=1, keepdims=True)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), np.finfo(float).tiny)
    outside = ~np.isin(evidence.groups, list(lengths))
    for at, length in lengths.items():
        likeness = np.abs(points[evidence.groups == at] @ points.T).max(axis=0) * outside
        if likeness.max() > ALIKE:
            other = {**without(lengths, [at]), int(evidence.groups[likeness.argmax()]): length}
            tuned = search.retuned(other, offer.landmarks)
            if search.log_posterior(tuned) > to_match - DECISIVE:
                yield search.term(tuned.lengths, offer.landmarks)


def _narrowed(
    space: TermSpace, best: Subset, kept: Sequence[int], terms: list[JointTerm], wins: bool
) -> TermSpace:
    """Return the space of the pairs in `kept` and then `terms`, with `best` as its start.

    If the first of `terms` `wins`, it takes the place of the last term of `space`.
    """
    count = len(space.mains)
    pairs = [at for at in kept if at >= count]
    old = [*pairs, len(space.terms) - 1] if wins else pairs
    places = {at: place for place, at in enumerate(old, count)}
    settings = {places.get(at, at): it for at, it in space.subsets.fit(best).settings.items()}
    offered = [*(space.pairs[at - count] for at in pairs), *terms]
    narrowed = space.with_pairs(offered, frozenset(settings))
    narrowed.subsets.fit_from(settings)
    return narrowed
