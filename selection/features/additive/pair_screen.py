"""The screen of pairs: score tests of the products of two columns' bases, on a fit's residuals.

It has a budget of operations. Past that, only the more promising columns are paired with all.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from occam.subsets.block_design import Array, Subset
from selection.features.additive.term_space import TermSpace, main_waves
from selection.features.additive.terms import (
    Columns,
    MainTerm,
    SmoothCurve,
    factor_of,
)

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
KEPT_PAIRS = 168  # of a tile: four times as many as a search can fit
HELD_CELLS = 2**23  # rows x features, up to which the coarse components are built only once

Singles = NDArray[np.float32]
Scores = dict[tuple[int, int], float]
"""Log Bayes factors, by the places of two features in ascending order."""


def fine_waves(space: TermSpace) -> int:
    return min(FINE_WAVES, main_waves(space.problem, smooth=True))


def _is_curve(factor: MainTerm) -> bool:
    return isinstance(factor.parts[0], SmoothCurve)


def is_narrow(factor: MainTerm) -> bool:
    """Return whether a factor is a line or has few levels."""
    return not _is_curve(factor) and factor.shapes().shape[1] <= FEW_LEVELS


def screened_residuals(space: TermSpace, best: Subset) -> Array:
    """Return the residuals of `best` at unit size, less what powers of its columns explain.

    A curve on ranks bends too little in a long tail. The product of its column with a correlated
    one would make up for that, and pass for an interaction.
    """
    residuals = np.array(space.residuals(best))
    for at in sorted(best):
        term = space.terms[at]
        if not isinstance(term, MainTerm) or not _is_curve(term):
            continue
        gram, moment = np.zeros(()), np.zeros(())
        for rows, own in space.design.runs(at):
            columns = _with_powers(own)
            gram, moment = gram + columns @ columns.T, moment + columns @ residuals[:, rows].T
        # A ridge of one row: a curve may have more columns than its feature has values.
        weights = np.linalg.solve(gram + np.diag(1 + 1e-9 * gram.diagonal()), moment)
        for rows, own in space.design.runs(at):
            residuals[:, rows] -= weights.T @ _with_powers(own)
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
    held: Singles | None = None
    """The components over all rows, if they are kept."""

    @classmethod
    def of(cls, at: int, term: MainTerm, space: TermSpace, keep: bool = False) -> "_Factor":
        roots, rows = np.sqrt(term.shapes().mean(axis=0)), space.problem.n
        built = (term.columns(space.data, each) for each in _row_chunks(rows))
        chunks = list(built) if keep else built
        covariance = np.sum([columns @ columns.T for columns in chunks], axis=0) / rows
        values, vectors = np.linalg.eigh(roots[:, None] * covariance * roots)
        kept = np.flatnonzero(values > MINOR_COMPONENT * values.sum() / len(values))[::-1]
        rotation = (roots[:, None] * vectors[:, kept] / np.sqrt(values[kept])).T
        held = np.hstack([rotation @ each for each in chunks], dtype=np.float32) if keep else None
        return cls(at, term, rotation, values[kept] / values[kept].sum(), held)

    def columns(self, data: Columns, rows: slice) -> Array | Singles:
        if self.held is not None:
            return self.held[: len(self.shares), rows]
        return self.rotation @ self.term.columns(data, rows)

    def straightened(self) -> "_Factor":
        """Return the first component alone, which for a curve is nearly its line."""
        return _Factor(self.at, self.term, self.rotation[:1], np.ones(1), self.held)


def _width(factors: Sequence[_Factor]) -> int:
    return sum(len(each.shares) for each in factors)


def _leading(factors: Sequence[_Factor], columns: float) -> list[_Factor]:
    """Return the first factors, with up to about so many columns."""
    widths = np.cumsum([len(each.shares) for each in factors])
    return list(factors[: max(MIN_PROMISING, int(np.searchsorted(widths, columns, "right")))])


class PairScreen:
    """A log Bayes factor for each pair, from the score tests of its products.

    A product with the z-score z and the prior signal s adds (z^2 s / (1 + s) - log(1 + s)) / 2, as
    if the tests were independent.
    """

    def __init__(self, space: TermSpace, smooth: bool) -> None:
        self._data, self._chunks = space.data, _row_chunks(space.problem.n)
        features = space.problem.features
        terms = [factor_of(each, smooth, SCREEN_WAVES) for each in features]
        keep = space.problem.n * len(features) <= HELD_CELLS
        factors = (_Factor.of(at, term, space, keep) for at, term in enumerate(terms))
        self._coarse = [each for each in factors if len(each.shares)]
        self._narrow = {each.at for each in self._coarse if is_narrow(each.term)}
        waves = fine_waves(space)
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
        for place in passed[np.argsort(-by_pair.flat[passed])[:KEPT_PAIRS]]:
            i, j = divmod(int(place), len(b))
            yield (int(min(a[i], b[j])), int(max(a[i], b[j]))), float(by_pair[i, j])


def _tiles(factors: Sequence[_Factor], columns: float) -> Iterator[list[_Factor]]:
    """Yield the factors in runs of about so many columns."""
    while factors:
        yield (tile := _leading(factors, columns))
        factors = factors[len(tile) :]
