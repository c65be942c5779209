"""The search for pairs: a screen of score tests on the residuals, then fits of the few that pass.

A pair needs no main effects. The screen and the fits each have a budget of operations, so the
search is bounded on any table, and its result does not depend on the machine's speed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from occam.subsets.block_design import Array, Subset
from occam.subsets.subset_search import REFIT_MARGIN
from selection.dataset.records import Feature
from selection.features.additive.term_space import TermSpace, main_waves, pair_prior
from selection.features.additive.terms import (
    PAIR_WAVES,
    Columns,
    MainTerm,
    PairTerm,
    SharedTerm,
    SmoothCurve,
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
NEAR_COPIES = 0.95  # the correlation from which a product is a square, which is a main effect

SCREEN_WAVES = 1
MINOR_COMPONENT = 0.05  # of the mean variance: a line and a line in ranks are nearly one column
SCREEN_SIGNAL = 30.0  # the squared z-score of the interactions that the screen is tuned to
# Beside a flag or a few levels, a curve can be fine and the pair still small. It needs to be: rush
# hours on working days only are lost on a coarse curve of the hour.
FEW_LEVELS, FINE_WAVES = 4, 22
SCREEN_WORK = 3e10  # operations of one screen in single precision: about a second
ENTRY_WORK = 1500  # of turning one product's sums into evidence, as operations
MIN_PROMISING = 4  # features that are paired with all others, whatever that costs
TILE_COLUMNS, TILE_ROWS = 1024, 4096  # the screen's arrays are no larger than this either way

FIT_WORK = 2e11  # operations that pairs may add to the fits of a search: some ten seconds
FITS_PER_TERM = 3  # that a search makes: to add the term, to remove it and to exchange it
PASSES = 12  # operations of a fit for each cubed weight, or for each row and squared weight


Singles = NDArray[np.float32]
Scores = dict[tuple[int, int], float]
"""Log Bayes factors, by the places of two features in ascending order."""


def search_pairs(space: TermSpace, smooth: bool) -> TermSpace:
    """Return `space` with the pairs that pay their way, their substitutes and a few runners-up."""
    problem, count = space.problem, len(space.mains)
    if count < 2 or not problem.interactions:
        return space
    best = space.greedy_subset()
    screen, budget = _PairScreen(space, smooth), _budget(space, best)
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
            _residuals(candidates, best), candidates.features(best), penalty - WIDE_MARGIN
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
    if any(map(_is_narrow, factors)):
        factors = [factor_of(each, smooth, _fine_waves(space)) for each in (first, second)]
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


def _fine_waves(space: TermSpace) -> int:
    return min(FINE_WAVES, main_waves(space.problem, smooth=True))


def _is_curve(factor: MainTerm) -> bool:
    return isinstance(factor.parts[0], SmoothCurve)


def _is_narrow(factor: MainTerm) -> bool:
    """Return whether a factor is a line or has few levels."""
    return not _is_curve(factor) and factor.shapes().shape[1] <= FEW_LEVELS


# Fitting the pairs that pass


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


# The screen


def _residuals(space: TermSpace, best: Subset) -> Array:
    """Return the residuals of `best` at unit size, less what powers of its columns explain.

    A curve on ranks bends too little in a long tail. The product of its column with a correlated
    one would make up for that, and pass for an interaction.
    """
    residuals = np.array(space.residuals(best))
    for at in sorted(best):
        term = space.terms[at]
        if not isinstance(term, MainTerm) or not _is_curve(term):
            continue
        chunks = _row_chunks(space.problem.n)
        gram, moment = np.zeros(()), np.zeros(())
        for rows in chunks:
            columns = _with_powers(term.columns(space.data, rows))
            gram, moment = gram + columns @ columns.T, moment + columns @ residuals[:, rows].T
        # A ridge of one row: a curve may have more columns than its feature has values.
        weights = np.linalg.solve(gram + np.diag(1 + 1e-9 * gram.diagonal()), moment)
        for rows in chunks:
            residuals[:, rows] -= weights.T @ _with_powers(term.columns(space.data, rows))
    sizes = np.sqrt((residuals**2).mean(axis=1, keepdims=True))
    return np.asarray(residuals / np.where(sizes > 0, sizes, 1.0))


def _with_powers(columns: Array) -> Array:
    line = columns[0]
    square = line * line
    return np.vstack([np.ones_like(line), columns, square, square * line, square * square])


def _row_chunks(rows: int) -> list[slice]:
    return [slice(at, min(at + TILE_ROWS, rows)) for at in range(0, rows, TILE_ROWS)]


@dataclass(frozen=True)
class _Factor:
    """The principal components of a feature's basis under its prior, the largest first.

    They are uncorrelated, so the score tests of their products nearly are too.
    """

    at: int
    term: MainTerm
    rotation: Array
    """The map from the basis to components of unit variance."""
    shares: Array
    """Each component's share of the prior variance."""

    @classmethod
    def of(cls, at: int, term: MainTerm, space: TermSpace) -> "_Factor":
        roots, rows = np.sqrt(term.shapes().mean(axis=0)), space.problem.n
        chunks = (term.columns(space.data, each) for each in _row_chunks(rows))
        covariance = np.sum([columns @ columns.T for columns in chunks], axis=0) / rows
        values, vectors = np.linalg.eigh(roots[:, None] * covariance * roots)
        kept = np.flatnonzero(values > MINOR_COMPONENT * values.sum() / len(values))[::-1]
        rotation = (roots[:, None] * vectors[:, kept] / np.sqrt(values[kept])).T
        return cls(at, term, rotation, values[kept] / values[kept].sum())

    def columns(self, data: Columns, rows: slice) -> Array:
        return self.rotation @ self.term.columns(data, rows)

    def straightened(self) -> "_Factor":
        """Return the first component alone, which for a curve is nearly its line."""
        return _Factor(self.at, self.term, self.rotation[:1], np.ones(1))


def _width(factors: Sequence[_Factor]) -> int:
    return sum(len(each.shares) for each in factors)


def _leading(factors: Sequence[_Factor], columns: float) -> list[_Factor]:
    """Return the first factors, with up to about so many columns."""
    widths = np.cumsum([len(each.shares) for each in factors])
    return list(factors[: max(MIN_PROMISING, int(np.searchsorted(widths, columns, "right")))])


class _PairScreen:
    """A log Bayes factor for each pair, from the score tests of its products.

    A product with the z-score z and the prior signal s adds (z^2 s / (1 + s) - log(1 + s)) / 2, as
    if the tests were independent.
    """

    def __init__(self, space: TermSpace, smooth: bool) -> None:
        self._data, self._chunks = space.data, _row_chunks(space.problem.n)
        features = space.problem.features
        terms = [factor_of(each, smooth, SCREEN_WAVES) for each in features]
        factors = (_Factor.of(at, term, space) for at, term in enumerate(terms))
        self._coarse = [each for each in factors if len(each.shares)]
        self._narrow = {each.at for each in self._coarse if _is_narrow(each.term)}
        waves = _fine_waves(space)
        self._fine = {
            each.at: _Factor.of(each.at, factor_of(features[each.at], smooth, waves), space)
            for each in self._coarse
            if self._narrow and _is_curve(each.term)
        }
        self._work = SCREEN_WORK * space.problem.effort

    def scores(self, residuals: Array, selected: frozenset[str], least: float) -> Scores:
        """Return the best scores above `least`, of all pairs or as many as the budget allows.

        Past the budget, promising features are paired with all others, and as many features as
        possible with each other by their straight lines. A curve is screened again, finely,
        against each narrow factor.
        """
        outputs, rows = residuals.shape
        entries = self._work / (outputs * (4 * rows + ENTRY_WORK))
        coarse, fine = self._coarse, self._fine
        narrow = _width([each for each in coarse if each.at in self._narrow])
        if _width(coarse) ** 2 / 2 + narrow * _width([*fine.values()]) > entries:
            coarse = self._most_promising_first(residuals, selected)
        sides: list[tuple[list[_Factor], list[_Factor]]] = [(coarse, coarse)]
        if _width(coarse) ** 2 / 2 > entries:
            lines = _leading([each.straightened() for each in coarse], math.sqrt(2 * entries))
            sides = [(_leading(coarse, entries / 2 / _width(coarse)), coarse), (lines, lines)]
        if fine:
            curves = _leading([fine[it.at] for it in coarse if it.at in fine], entries / FEW_LEVELS)
            flags = [each for each in coarse if each.at in self._narrow]
            sides.append((_leading(flags, entries / 2 / _width(curves)), curves))
        found: Scores = {}
        single, most = residuals.astype(np.float32), TILE_COLUMNS / math.sqrt(outputs)
        for firsts, seconds in sides:
            lefts, rights = list(_tiles(firsts, most)), list(_tiles(seconds, most))
            for place, left in enumerate(lefts):
                for right in lefts[place:] if firsts is seconds else rights:
                    for pair, score in self._best_of_tile(single, left, right, least):
                        found[pair] = max(score, found.get(pair, least))
        return found

    def _most_promising_first(self, residuals: Array, selected: frozenset[str]) -> list[_Factor]:
        """Order by selection, then by how the residuals' size varies with the feature.

        Both columns of a pair that the model lacks change the residuals' variance.
        """
        sizes = np.sqrt((residuals**2).sum(axis=0))
        sizes -= sizes.mean()

        def promise(factor: _Factor) -> tuple[bool, float]:
            score, variance = np.zeros(()), np.full((), np.finfo(float).tiny)
            for rows in self._chunks:
                weighted = factor.columns(self._data, rows) * sizes[rows]
                score, variance = score + weighted.sum(1), variance + (weighted**2).sum(1)
            return factor.term.feature in selected, float((score**2 / variance).max())

        return sorted(self._coarse, key=promise, reverse=True)

    def _columns(self, factors: Sequence[_Factor], rows: slice) -> Singles:
        parts = [each.columns(self._data, rows) for each in factors]
        return np.concatenate(parts, dtype=np.float32)

    def _best_of_tile(
        self, residuals: Singles, firsts: list[_Factor], seconds: list[_Factor], least: float
    ) -> Iterator[tuple[tuple[int, int], float]]:
        """Yield the best pairs of one factor from each list, with their scores above `least`."""
        shape = _width(firsts), _width(seconds)
        scores, robust = np.zeros((2, len(residuals), *shape), np.float32)
        plain = np.zeros(shape, np.float32)
        starts = [
            np.cumsum([0, *(len(it.shares) for it in each[:-1])]) for each in (firsts, seconds)
        ]
        products = np.zeros((len(firsts), len(seconds)))
        for rows in self._chunks:
            left = self._columns(firsts, rows)
            right = left if seconds is firsts else self._columns(seconds, rows)
            left_squares, right_squares = left**2, right**2
            plain += left_squares @ right_squares.T
            for score, variance, residual in zip(scores, robust, residuals[:, rows], strict=True):
                score += (left * residual) @ right.T
                variance += (left_squares * residual**2) @ right_squares.T
            products += left[starts[0]] @ right[starts[1]].T
        shares = (np.concatenate([it.shares for it in each]) for each in (firsts, seconds))
        signal = np.outer(*shares).astype(np.float32) * np.float32(SCREEN_SIGNAL)
        # A strong pair inflates its own robust variance, and confident classes the plain one. The
        # floor is for a product that is nonzero in next to no row.
        variances = np.maximum(np.minimum(robust, plain), np.minimum(plain, 1) + np.float32(1e-30))
        evidence = (scores**2 / variances).sum(axis=0) * (signal / (1 + signal))
        evidence -= len(residuals) * np.log1p(signal)
        by_pair = np.add.reduceat(np.add.reduceat(evidence, starts[0]), starts[1], axis=1) / 2
        a, b = (np.array([it.at for it in each]) for each in (firsts, seconds))
        lines = [
            np.array([it.term.parts[0].kind != "levels" for it in x]) for x in (firsts, seconds)
        ]
        copies = (np.abs(products) > NEAR_COPIES * residuals.shape[1]) & np.outer(*lines)
        by_pair[copies | (a[:, None] == b)] = -np.inf
        passed = np.flatnonzero(by_pair > least)
        for place in passed[np.argsort(-by_pair.flat[passed])[: 4 * ROUNDS * FITTED_A_ROUND]]:
            i, j = divmod(int(place), len(b))
            yield (int(min(a[i], b[j])), int(max(a[i], b[j]))), float(by_pair[i, j])


def _tiles(factors: Sequence[_Factor], columns: float) -> Iterator[list[_Factor]]:
    """Yield the factors in runs of about so many columns."""
    while factors:
        yield (tile := _leading(factors, columns))
        factors = factors[len(tile) :]
