"""The search for pairs: fits of the few that pass `pair_screen`, in rounds.

A pair needs no main effects. The screen and the fits each have a budget of operations, so the
search is bounded on any table, and its result does not depend on the machine's speed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from occam.subsets.block_design import Subset
from occam.subsets.subset_search import REFIT_MARGIN
from selection.dataset.records import Feature
from selection.features.additive.pair_screen import (
    PairScreen,
    Scores,
    fine_waves,
    is_narrow,
    screened_residuals,
)
from selection.features.additive.term_space import TermSpace, pair_prior
from selection.features.additive.terms import (
    PAIR_WAVES,
    PairTerm,
    SharedTerm,
    factor_of,
)

ROUNDS = 3  # a strong pair hides weaker ones until it is fitted
FITTED_A_ROUND = 14  # in a round: several pairs, and the near-copies that could replace them
SPARE_PAIRS = 4  # runners-up that the sampler weighs beside the best subset's pairs
SCREEN_MARGIN = 1.5  # nats by which a pair's screen may fall short of its prior penalty
# Where several pass, the table has interactions, and the screen understates those of correlated
# columns, since it does not discount what main effects explain of a product.
MANY_PASSED, WIDE_MARGIN = 3, 6.0
SCAN_MARGIN = 2.0  # nats by which a term's scan may fall short, and the term still be fitted
RIVAL = 5.0  # nats behind a selected pair at which another is no substitute for it
IDLE = 1.0  # nats: a substitute adds less than this beside the pair that it could replace
# A pair in a design whose Gram matrix takes more operations than this must promise more nats.
COSTLY_GRAM, COSTLY_MARGIN = 3e10, 3.0
# Until a pair with so many nats is fitted, others seem to earn up to this share of them. In a table
# this long, another screen is cheaper than their columns.
OVERWHELMING, ECHO, COSTLY_ROWS = 200.0, 0.1, 20_000


FIT_WORK = 2e11  # operations that pairs may add to the fits of a search: some ten seconds
FITS_PER_TERM = 3  # that a search makes: to add the term, to remove it and to exchange it
PASSES = 12  # operations of a fit for each cubed weight, or for each row and squared weight


def search_pairs(space: TermSpace, smooth: bool) -> TermSpace:
    """Return `space` with the pairs that pay their way, their substitutes and a few runners-up."""
    problem, count = space.problem, len(space.mains)
    if count < 2 or not problem.interactions:
        return space
    best = space.greedy_subset()
    screen, budget = PairScreen(space, smooth), _budget(space, best)
    prior, tried = pair_prior(problem), set[tuple[int, int]]()
    candidates, wanted = space, list[int]()
    columns = sum(term.shapes().shape[1] for term in space.mains)
    surcharge = COSTLY_MARGIN if problem.n * columns**2 > COSTLY_GRAM else 0.0
    rounds = ROUNDS
    while rounds:
        kept = sum(at >= count for at in best)
        penalty = prior.of_size(kept) - prior.of_size(kept + 1) + surcharge
        if penalty == math.inf:
            break
        scores = screen.scores(
            screened_residuals(candidates, best), candidates.features(best), penalty - WIDE_MARGIN
        )
        leads = {pair: score - penalty for pair, score in scores.items() if pair not in tried}
        ranked = _promising(leads)[: max(FITTED_A_ROUND, problem.interactions + SPARE_PAIRS)]
        if waiting := _echoes(ranked, leads, problem.n):
            ranked = ranked[:-waiting]
        else:
            rounds -= 1
        tried.update(ranked)
        new = [pair_of(space, problem.features[a], problem.features[b], smooth) for a, b in ranked]
        if not (new := [pair for pair in new if budget.allows(candidates, best, pair)]):
            if waiting:
                continue
            break
        candidates, start = _narrowed(candidates, best, wanted, new)
        best = _grown(candidates, start, budget)
        wanted = _shortlist(candidates, best, budget)
        if sum(at >= count for at in best) == kept and not waiting:
            break
    if not wanted:
        return space
    spare = [at for at in range(count, len(candidates.terms)) if at not in wanted]
    # Idle pairs stay where they cost the search less than a new space would.
    cheap = surcharge > 0 or len(candidates.pairs) <= SPARE_PAIRS
    if not spare or (cheap and (candidates.subsets.scan(best, spare) < IDLE).all()):
        return candidates
    return _narrowed(candidates, best, wanted)[0]


def pair_of(space: TermSpace, first: Feature, second: Feature, smooth: bool) -> PairTerm:
    """Return the term for the interaction of two features."""
    factors = [factor_of(each, smooth) for each in (first, second)]
    if any(map(is_narrow, factors)):
        factors = [factor_of(each, smooth, fine_waves(space)) for each in (first, second)]
    return PairTerm.fit(factors[0], factors[1], space.data)


def _promising(leads: Scores) -> list[tuple[int, int]]:
    """Return the pairs worth a fit, best first, given their scores less the prior penalty."""
    ranked = sorted(leads, key=lambda pair: (-leads[pair], pair))
    passed = sum(lead > -SCREEN_MARGIN for lead in leads.values())
    return ranked if passed >= MANY_PASSED else ranked[:passed]


def _echoes(ranked: Sequence[tuple[int, int]], leads: Scores, rows: int) -> int:
    """Return how many of the last pairs of `ranked` wait until a far stronger one is fitted."""
    if rows < COSTLY_ROWS or not ranked or leads[ranked[0]] < OVERWHELMING:
        return 0
    return sum(leads[pair] < ECHO * leads[ranked[0]] for pair in ranked)


@dataclass(frozen=True)
class _Budget:
    """A bound on the work of the search that follows, which grows with the selected weights."""

    work: float

    def allows(self, space: TermSpace, subset: Subset, pair: SharedTerm) -> bool:
        """Return whether `subset` may gain `pair`. A first pair of two curves always may."""
        width: int = pair.shapes().shape[1]
        if max(subset, default=0) < len(space.mains) and width <= (2 + PAIR_WAVES) ** 2:
            return True
        weights = space.subsets.size(subset) + width * space.subsets.size(frozenset())
        return _search_work(space, weights, len(subset) + 1) <= self.work


def _budget(space: TermSpace, best: Subset) -> _Budget:
    """Return the work allowed: pairs may add a fixed amount, or on a large table a multiple."""
    plain = _search_work(space, space.subsets.size(best), len(best))
    return _Budget(plain + space.problem.effort * max(FIT_WORK, 2 * plain))


def _search_work(space: TermSpace, weights: int, terms: int) -> float:
    """Return the operations of a search about a subset of this many weights and terms."""
    rows = 0 if space.subsets.solver.exact else space.problem.n
    return FITS_PER_TERM * (terms + 1) * PASSES * (rows + weights) * float(weights) ** 2


def _narrowed(
    space: TermSpace, best: Subset, wanted: Sequence[int], new: Sequence[PairTerm] = ()
) -> tuple[TermSpace, Subset]:
    """Return the space of the `wanted` pairs and the `new` ones, and `best` as it is there."""
    count = len(space.mains)
    places = {at: place for place, at in enumerate(wanted, count)}
    start = frozenset(places.get(at, at) for at in best)
    return space.with_pairs([*(space.pairs[at - count] for at in wanted), *new], start), start


def _affordable(space: TermSpace, subset: Subset, budget: _Budget) -> list[int]:
    """Return the pairs that `subset` lacks, and that the budget lets it gain."""
    pairs = enumerate(space.pairs, len(space.mains))
    return [at for at, pair in pairs if at not in subset and budget.allows(space, subset, pair)]


def _grown(space: TermSpace, start: Subset, budget: _Budget) -> Subset:
    """Return `start` with the pairs that pay, and the main terms that those bring to light."""
    posterior, best, refused = space.posterior(), start, set[int]()
    to_beat = posterior.log_posterior(best, space.forced)
    while True:
        mains = [at for at in range(len(space.mains)) if at not in best and best != start]
        for blocks in _affordable(space, best, budget), mains:
            blocks = [at for at in blocks if at not in refused]
            values = posterior.additions(best, blocks)
            if blocks and values.max() > to_beat - SCAN_MARGIN:
                break
        else:
            return best
        at = blocks[int(values.argmax())]
        if (value := posterior.log_posterior(best | {at}, best)) > to_beat:
            best, to_beat = best | {at}, value
        else:
            refused.add(at)


def _shortlist(space: TermSpace, best: Subset, budget: _Budget) -> list[int]:
    """Return the pairs of `best`, those that could replace one, and runners-up if there is room.

    A pair that pays but has no place is left out, so that none is doubted for want of a place.
    Among many pairs, each further one doubles the costly subsets that the sampler must fit, so it
    is listed only if it bears on a column's probability.
    """
    posterior, count = space.posterior(), len(space.mains)
    kept = [at for at in sorted(best) if at >= count]
    rest = [at for at in range(count, len(space.terms)) if at not in best]
    if len(kept) > SPARE_PAIRS:
        certain = space.features(best.difference(kept))
        rest = [at for at in rest if not certain.issuperset(space.terms[at].features)]
    beside = dict(zip(rest, space.subsets.scan(best, rest), strict=True))
    idle, rivals = [at for at in rest if beside[at] < IDLE], []
    for at in kept:
        if all(set(space.terms[at].features).isdisjoint(space.terms[it].features) for it in idle):
            continue  # where a pair has substitutes, one of them shares a column with it
        space.subsets.fit(best - {at}, best)
        own, *instead = space.subsets.scan(best - {at}, [at, *idle])
        rivals += [
            it
            for it, gain in zip(idle, instead, strict=True)
            if gain > own - RIVAL and gain - beside[it] > own / 2
        ]
    open_to = [at for at in _affordable(space, best, budget) if at in beside]
    gaps = posterior.additions(best, open_to) - posterior.log_posterior(best, best)
    room = min(space.problem.interactions - len(kept), SPARE_PAIRS)
    runners_up = [open_to[it] for it in np.argsort(-gaps)[:room] if gaps[it] > -REFIT_MARGIN]
    return list(dict.fromkeys([*kept, *rivals, *runners_up]))
