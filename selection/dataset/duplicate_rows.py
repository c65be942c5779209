"""Rows that are copies of others, as opposed to equal by chance.

Equal rows are natural where columns have few values, and within a subject whose features never
change. So rows count as copies on one of three proofs:

1. Every distinct row occurs a multiple of k times.
2. The features repeat far beyond chance, and the target never differs where they do.
3. A finely measured target ties, among rows with equal features, far beyond chance.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occam.data.table import Table
from occam.record import Note
from occam.wording import counted
from selection.dataset.records import Target

Array = NDArray[Any]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

COPY = "copy of an earlier row"
"""The reason in a result's `left_out`."""

MIN_DISTINCT_ROWS = 14  # the counts of so many rows are all even once in 10,000 tables
MIN_EQUAL_ROWS = 30  # where all counts are equal, as in the cells of a small balanced design
BEYOND_CHANCE = 3.0  # times the number expected, so that most of the rows left out are copies
LOG_CHANCE = math.log(0.01)  # how seldom chance may give as many repeats
CORRELATED = 5.0  # how much more often a column may tie given the others than on its own
MAX_DISAGREEMENT = 0.03  # over that of unrelated rows; even very alike subjects show 0.1 or more
MIN_TARGET_VALUES = 20  # fewer are classes or small counts, which tie all the time
MAX_SHARED = 5  # a target value that more kinds of row have is a pile, such as a floor of 0
MIN_REPEATED = 0.05  # of the rows; fewer twins or copies sway no evidence
FAR = 0.05  # of the rows; an entry that was sent twice lies nearer than this to the first
_MIXERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # those of SplitMix64
_SALT = 0x9E3779B97F4A7C15


def duplicate_rows(columns: Sequence[Array], target: Target) -> Rows:
    """Return the rows that copy an earlier one. Rows that differ in `columns` are no copies."""
    outcome = _hashed(target.values, 0)
    if target.censored is not None:
        outcome += target.censored.astype(np.uint64)
    features = np.zeros_like(outcome)
    for at, column in enumerate(columns):
        if at & (at - 1) == 0 and not _count_repeats(features + outcome):  # at 0, 1, 2, 4, ...
            return np.empty(0, np.intp)
        features += _hashed(column, at + 1)
    _, kinds, counts = np.unique(features + outcome, return_inverse=True, return_counts=True)
    if len(counts) == len(kinds):
        return np.empty(0, np.intp)
    turn = _occurrences(kinds, counts)
    counts //= _common_factor(counts)
    rows = np.flatnonzero(turn < counts[kinds])
    if counts.max() > 1:
        own = [column[rows] for column in columns]
        beyond = _repeat_beyond_chance(own, features[rows])
        if beyond and _target_agrees(features[rows], outcome[rows]):
            counts[kinds[rows[~_are_blank(own)]]] = 1
        else:
            counts[kinds[rows[_tie_beyond_chance(features[rows], target.values[rows], beyond)]]] = 1
    return np.flatnonzero(turn >= counts[kinds])


def copies_are_shuffled(columns: Sequence[Array], target: Target) -> bool:
    """Return whether many copies lie scattered among the other rows, and not in pasted blocks.

    The file's order then means nothing, but the first of many copies tends to come early, which
    makes a trend of an oversampled class.
    """
    _, first, kinds = np.unique(
        row_hashes([target.values, *columns]), return_index=True, return_inverse=True
    )
    n, origins = len(kinds), first[kinds]
    later = np.flatnonzero(origins < np.arange(n))
    follows_on = kinds[later - 1] == kinds[origins[later] - 1]
    scattered = (later - origins[later] > FAR * n) & (later < first.max()) & ~follows_on
    return bool(scattered.sum() > max(len(later) / 2, MIN_REPEATED * n))


def copies_note(table: Table, copies: Rows) -> Note:
    """Return the note on the rows of `table` that were left out as copies."""
    message = (
        f"Left out {counted(len(copies), 'copy', 'copies')} of earlier rows, the first on "
        f"{table.place(int(copies[0]))}: the rows repeat far more than chance explains, so they "
        "count once. If they are separate observations, name a column that tells them apart with "
        "--group-by."
    )
    return Note(code="repeated_rows", message=message)


def find_replicates(columns: Sequence[Array]) -> NDArray[np.int32] | None:
    """Return the groups of rows that share all `columns`, or all but one, far beyond chance.

    A row without a twin gets -1.
    """
    least = MIN_REPEATED * len(columns[0]) / 2
    # Twins agree in all of the even columns or in all of the odd ones, so a few rule most out.
    if len(columns) < 2 or all(
        _count_repeats(row_hashes(columns[at:8:2])) < least for at in (0, 1)
    ):
        return None
    whole = row_hashes(columns)
    repeats = [_count_repeats(whole - _hashed(each, at)) for at, each in enumerate(columns, 1)]
    odd, exact = int(np.argmax(repeats)), _count_repeats(whole)
    others = [*columns[:odd], *columns[odd + 1 :]]
    for shared, gain in (others, repeats[odd] - exact), (columns, exact):
        if gain >= least and _repeat_beyond_chance(shared, hashes := row_hashes(shared)):
            _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
            return np.where(counts > 1, np.cumsum(counts > 1) - 1, -1)[kinds].astype(np.int32)
    return None


def row_hashes(columns: Sequence[Array]) -> Hashes:
    """Return a hash of each row: the sum of those of its cells, with places from 1."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for at, column in enumerate(columns, 1):
        hashes += _hashed(column, at)
    return hashes


def tie_chance(values: Array) -> float:
    """Return the probability that two different rows have one value."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1)) / max(len(values) * (len(values) - 1), 1)


def _hashed(column: Array, place: int) -> Hashes:
    """Return hashes that add up to a row's, so that a column can be taken out again."""
    values = column.astype(np.float64) + 0.0  # adding 0 makes -0 into 0
    values[np.isnan(values)] = np.nan
    hashes: Hashes = values.view(np.uint64) + np.uint64((place + 1) * _SALT % 2**64)
    for mixer in _MIXERS:
        hashes ^= hashes >> np.uint64(32)
        hashes *= mixer
    return hashes ^ (hashes >> np.uint64(32))


def _count_repeats(hashes: Hashes) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _occurrences(kinds: Rows, counts: Rows) -> Rows:
    """Return, for each row, how many rows of its kind come before it."""
    turn = np.empty_like(kinds)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    turn[np.argsort(kinds, kind="stable")] = np.arange(len(kinds)) - starts
    return turn


def _common_factor(counts: Rows) -> int:
    """Return k if every distinct row occurs a multiple of k times beyond chance, and else 1."""
    least = MIN_EQUAL_ROWS if counts.min() == counts.max() else MIN_DISTINCT_ROWS
    return int(np.gcd.reduce(counts)) if len(counts) >= least else 1


def _exceeds(observed: int, expected: float) -> bool:
    """Return whether a count is far above a Poisson mean, by Chernoff's bound on its tail."""
    if not observed or observed < BEYOND_CHANCE * expected:
        return False
    ratio = max(expected / observed, 1e-300)
    return observed * (1 - ratio + math.log(ratio)) < LOG_CHANCE


def _repeat_beyond_chance(columns: Sequence[Array], features: Hashes) -> bool:
    """Return whether more rows have equal features than their columns' values explain.

    Independent columns give one measure of chance. Correlated ones repeat more often than that,
    but then many rows also differ in a single column, which copies do not.
    """
    _, first, counts = np.unique(features, return_index=True, return_counts=True)
    n, distinct = len(features), features[first]
    independent, near = n * (n - 1) / 2, 0.0
    for at, column in enumerate(columns):
        chance = max(tie_chance(column[first]), 1 / len(first))
        independent *= chance
        misses = _count_repeats(distinct - _hashed(column[first], at + 1))
        near += misses * min(CORRELATED * chance, 1) / 2
    return _exceeds(n - len(first), independent) and _exceeds(int((counts > 1).sum()), near)


def _target_agrees(features: Hashes, outcome: Hashes) -> bool:
    """Return whether rows with equal features all but never differ in their target."""
    agreement = tie_chance(features + outcome) / tie_chance(features)
    return 1 - agreement <= MAX_DISAGREEMENT * (1 - tie_chance(outcome))


def _are_blank(columns: Sequence[Array]) -> Mask:
    """Return the rows of only zeros and gaps. Idle cases are all alike without being copies."""
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        if column.dtype.kind == "f" and len(np.unique(column)) > MIN_TARGET_VALUES:
            blank &= (column == 0) | np.isnan(column)
    return blank if not blank.all() else ~blank


def _tie_beyond_chance(features: Hashes, y: Array, rare_features: bool) -> Mask:
    """Return the rows whose target ties with that of an equal row, if chance cannot explain it.

    By chance, equal values of the target would share their features about as often as
    neighbouring values do.
    """
    none = np.zeros(len(y), bool)
    cells = np.unique(features, return_inverse=True)[1]
    (grid, values), n_cells = np.unique(y, return_inverse=True), int(cells.max()) + 1
    pairs, kinds, counts = np.unique(
        values * n_cells + cells, return_inverse=True, return_counts=True
    )
    value = pairs // n_cells
    sharing = np.bincount(value)
    if len(sharing) <= MIN_TARGET_VALUES:
        return none
    is_fine = sharing <= MAX_SHARED
    tied = (counts > 1) & is_fine[value]
    # Where common features fix the target, as a product does its price, ties say nothing.
    if not rare_features and 2 * (len(pairs) - n_cells) < tied.sum():
        return none
    follows = np.isin(pairs + n_cells, pairs)
    neighbours, steps = int(follows.sum()), np.diff(grid)
    others = max(int(sharing[1:] @ sharing[:-1]) - neighbours, 1)
    across = float((sharing * (sharing - 1))[is_fine].sum()) / 2
    # On a grid, a tie is half as likely as a difference of one step, which may go either way.
    one_step = int((steps[value[follows]] < 1.5 * steps.min()).sum())
    expected = (across + 1) * (neighbours + 1) / others + max(one_step - 1, 0) / 2
    return np.asarray(tied[kinds]) if _exceeds(int(tied.sum()), expected) else none
