"""The orders along which a table's rows may form series: by `--order-by`, by time, or as filed.

An order that was made by sorting on the target is never offered. Each row's neighbours would give
its value away, and a model of serial noise would explain the target with no feature at all.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occam.data.cells import quoted
from occam.data.column_types import infer_type
from occam.data.raw_columns import columns_of
from occam.data.rules import DateRule, LevelRule
from occam.data.table import Table
from occam.errors import InputError
from selection.dataset.duplicate_columns import partition_digest
from selection.dataset.feature_columns import TypedColumn
from selection.dataset.records import Feature, Ordering, Target, cells
from selection.dataset.roles import (
    ROW_NUMBERS,
    may_be_cyclic,
    names_calendar,
    names_subjects,
    names_time,
    time_unit,
)
from selection.dataset.sorting import in_blocks, is_monotone, is_sorted, sorted_by_target
from selection.dataset.spec import Overrides
from selection.dataset.target import FoundTarget

Times = NDArray[np.float64]
Panels = tuple[tuple[str, NDArray[np.int32]], ...]

MAX_COLUMN_ORDERS, MAX_PANELS = 3, 2  # each costs a fit
MIN_TIMES = 3  # two points in time are two groups
MIN_KNOWN = 0.5  # of the rows; a date that most rows lack marks an event, not the row's time
MAX_CLASHES = 0.05  # rows of one series at one time, over what an unrelated column would give
MIN_EXPECTED_CLASHES = 7  # an unrelated column then has none once in a thousand times
MIN_REGULAR = 0.8  # of the gaps between the rows of one series, where series take turns
# How many of each finer unit a unit holds. A mean length keeps the order, with nearly even steps.
SUBDIVISIONS: dict[str | None, dict[str | None, float]] = {
    "year": {"quarter": 4, "month": 12, "week": 365.25 / 7, "day": 365.25},
    "month": {"day": 365.25 / 12},
    "week": {"day": 7},
    "day": {"hour": 24},
    "hour": {"minute": 60},
    "minute": {"second": 60},
}
_REMEDY = "Name the column of dates or numbers that says when each row was recorded."
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NAMED_PARTS = {
    name: at for names in (MONTHS, ("q1", "q2", "q3", "q4")) for at, name in enumerate(names)
}


def find_orderings(
    table: Table,
    found: FoundTarget,
    features: Sequence[Feature],
    typed: Mapping[str, TypedColumn],
    overrides: Overrides,
    shuffled: bool,
) -> tuple[Ordering, ...]:
    """Return the order that `--order-by` names, or else those that may be of time, best first.

    The order of a file that is known to be `shuffled` is not among them.
    """
    if overrides.order_by:
        name, times = ", ".join(overrides.order_by), _given_times(table, found, typed, overrides)
        panels = _panels(name, times, typed)
        return (Ordering(name, times, True, _sorted_by(name, times, features), panels),)
    orderings: list[Ordering] = []
    for parts, times in _column_times(typed, overrides, found.target):
        name, coarsest = ", ".join(parts), typed[parts[0]]
        if len(orderings) == MAX_COLUMN_ORDERS:
            break
        if any(_same_order(times, each.times) for each in orderings):
            continue
        panels = _panels(name, times, typed)
        own = _numbers(parts[0], coarsest)
        assert own is not None
        wraps = may_be_cyclic(parts[0], own) and not is_monotone(times[~np.isnan(times)])
        is_date = isinstance(coarsest.reading.rule, DateRule)
        if is_date or not wraps or panels or not _has_ties(times):
            orderings.append(
                Ordering(name, times, False, _sorted_by(name, times, features), panels)
            )
    places = found.rows.astype(np.float64)
    is_new = not any(_same_order(places, each.times) for each in orderings)
    if is_new and not shuffled and not _is_from_target(places, found.target, typed):
        panels = _panels(None, places, typed)
        orderings.append(Ordering(None, places, False, _sorted_by(None, places, features), panels))
    return tuple(orderings)


def _given_times(
    table: Table, found: FoundTarget, typed: Mapping[str, TypedColumn], overrides: Overrides
) -> Times:
    """Return the time that the columns of `--order-by` give, the coarsest of them first."""
    names = overrides.order_by
    times, *finer = (_given_part(table, name, found, typed, overrides) for name in names)
    for (outer, inner), part in zip(pairwise(names), finer, strict=True):
        steps = np.diff(np.unique(part[~np.isnan(part)]))
        length = _length(_unit(outer, typed[outer]), _unit(inner, typed[inner]), part)
        if len(steps):  # in units of no calendar, a time's last part is one step before the next
            ranks = np.where(np.isnan(times), np.nan, np.unique(times, return_inverse=True)[1])
            times = times * length if length else ranks * (steps.sum() + steps.min())
            times = times + part - np.nanmin(part)
    what = f"--order-by: column {', '.join(names)!r} of {table.source}"
    if len(np.unique(times[~np.isnan(times)])) < 2:
        raise InputError(f"{what} has fewer than two values, so it orders nothing. {_REMEDY}")
    if _sorts_as_target(times, found.target):
        raise InputError(
            f"{what} sorts the rows exactly as the target {found.target.name!r} does, so each "
            "row's neighbours would give it away. Leave --order-by out or, if the target is a "
            "running total, explain its changes instead."
        )
    return times


def _given_part(
    table: Table,
    name: str,
    found: FoundTarget,
    typed: Mapping[str, TypedColumn],
    overrides: Overrides,
) -> Times:
    """Return the times in one column of `--order-by`."""
    if name == found.target.name:
        raise InputError(f"--order-by: {name!r} is the target. {_REMEDY}")
    column = next(columns_of(table, [name]))
    what = f"--order-by: column {name!r} of {table.source}"
    values = infer_type(column, overrides.date_order).values
    if values is None:
        if (named := _named_parts(name, typed[name])) is not None:
            return named
        row = next((at for at in np.flatnonzero(np.isnan(column.plain)) if column.cell(int(at))), 0)
        cell = f"{table.place(int(row))} has {quoted(column.cell(int(row)))}"
        raise InputError(f"{what} holds neither dates nor numbers; {cell}. {_REMEDY}")
    return values[found.rows]


def _column_times(
    typed: Mapping[str, TypedColumn], overrides: Overrides, target: Target
) -> Iterator[tuple[tuple[str, ...], Times]]:
    """Yield dates, then numbers named like times, then row numbers; of each the finest first.

    Each comes with its columns, which are several where they hold the parts of one time.
    """
    columns = {}
    for name, each in typed.items():
        is_date = isinstance(each.reading.rule, DateRule)
        if name in overrides.exclude or name in overrides.categorical:
            continue
        if is_date or each.exclusion == ROW_NUMBERS or names_time(name) or time_unit(name):
            times = _numbers(name, each)
            if times is not None and np.mean(~np.isnan(times)) >= MIN_KNOWN:
                columns[name] = times
    units = {name: _unit(name, typed[name]) for name in columns}
    refined = [_refined((name,), times, columns, units) for name, times in columns.items()]
    inner = {name for parts, _ in refined for name in parts[1:]}
    found = []
    for parts, times in refined:
        name = parts[0]
        is_date = isinstance(typed[name].reading.rule, DateRule)
        numbers_rows = typed[name].exclusion == ROW_NUMBERS
        known = times[~np.isnan(times)]
        if name in inner or (distinct := len(np.unique(known))) < MIN_TIMES:
            continue
        if not (is_date or numbers_rows or names_time(name)):
            continue
        if numbers_rows and (is_monotone(known) or _is_from_target(times, target, typed)):
            continue
        if is_date or not _sorts_as_target(times, target):
            found.append(((not is_date, numbers_rows, -distinct, parts), times))
    found.sort(key=lambda each: each[0])
    return ((rank[-1], times) for rank, times in found)


def _refined(
    parts: tuple[str, ...],
    times: Times,
    columns: Mapping[str, Times],
    units: Mapping[str, str | None],
) -> tuple[tuple[str, ...], Times]:
    """Return `parts` and their `times`, with the finer columns that tell most moments apart."""
    options = [(parts, times)]
    for name, part in columns.items():
        if length := _length(units[parts[-1]], units[name], part):
            finer = times * length + part - np.nanmin(part)
            if np.mean(~np.isnan(finer)) >= MIN_KNOWN:
                options.append(_refined((*parts, name), finer, columns, units))
    return max(options, key=lambda each: len(np.unique(each[1][~np.isnan(each[1])])))


def _unit(name: str, typed: TypedColumn) -> str | None:
    """Return the unit of the calendar that a column counts. Dates without a time count days."""
    reading = typed.reading
    if isinstance(reading.rule, DateRule) and reading.values is not None:
        return None if (reading.values % 1 > 0).any() else "day"
    return time_unit(name)


def _length(outer: str | None, inner: str | None, part: Times) -> float | None:
    """Return how many `inner` units an `outer` one holds, if the values of `part` divide it."""
    length = SUBDIVISIONS.get(outer, {}).get(inner)
    if length is None or np.isnan(part).all():
        return None
    low, high = np.nanmin(part), np.nanmax(part)
    of_a_month = (outer, inner) == ("year", "day") and high <= 31
    return length if 0 < high - low < length and high < length + 1 and not of_a_month else None


def _named_parts(name: str, typed: TypedColumn) -> Times | None:
    """Return the numbers of months or quarters that are written as `March` or `Q1`."""
    rule = typed.reading.rule
    if not isinstance(rule, LevelRule) or time_unit(name) not in ("month", "quarter"):
        return None
    numbers = [NAMED_PARTS.get(level[:3].casefold(), np.nan) for level in rule.levels]
    return None if np.isnan(numbers).any() else np.array([*numbers, np.nan])[typed.reading.codes]


def _numbers(name: str, typed: TypedColumn) -> Times | None:
    """Return a column's numbers, also where a name such as `visit_id` made levels of them."""
    reading = typed.reading
    if (named := _named_parts(name, typed)) is not None:
        return named
    rule = reading.rule
    if not (isinstance(rule, LevelRule) and (rule.numeric or rule.form == "code")):
        return reading.values
    if not names_time(name):
        return None
    numbers = [float(level) if level.isdecimal() else np.nan for level in rule.levels]
    return np.array([*numbers, np.nan])[reading.codes]


def _order(times: Times) -> NDArray[np.intp]:
    """Return the rows whose time is known, earliest first, and in the file's order at ties."""
    return np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]


def _has_ties(times: Times) -> bool:
    return bool((np.diff(np.sort(times)) == 0).any())


def _same_order(one: Times, other: Times) -> bool:
    """Return whether two orders, ties and all, are the same or each other's reverse."""
    if not np.array_equal(np.isnan(one), np.isnan(other)):
        return False
    order = _order(one)
    steps, others = np.sign(np.diff(one[order])), np.sign(np.diff(other[order]))
    return np.array_equal(steps, others) or np.array_equal(steps, -others)


def _sorts_as_target(times: Times, target: Target) -> bool:
    """Return whether sorting the rows by `times` sorts the target too."""
    known = ~np.isnan(times)
    times, y = times[known], target.values[known]
    along = [y[np.lexsort((sign * y, times))] for sign in (1, -1)]
    return any(map(is_monotone, along)) or (bool(target.classes) and in_blocks(along[0]))


def _is_from_target(numbers: Times, target: Target, typed: Mapping[str, TypedColumn]) -> bool:
    """Return whether rows were given these whole `numbers` after a sort by the target."""
    order = _order(numbers)
    columns = (
        each.reading.values if each.labels is None else each.labels for each in typed.values()
    )
    keys = (each[order] for each in columns if each is not None)
    places = numbers[order].astype(np.int64)
    return sorted_by_target(target.values[order], bool(target.classes), places, keys)


def _sorted_by(name: str | None, times: Times, features: Sequence[Feature]) -> tuple[str, ...]:
    """Return the features, other than measures of time, that this order sorts."""
    order = _order(times)
    return tuple(
        each.name
        for each in features
        if each.excluded is None
        and each.type != "date"
        and each.name != name
        and is_sorted(cells(each)[order])
        and not names_calendar(each.name)
    )


# Panels: several series in one table


def _panels(name: str | None, times: Times, typed: Mapping[str, TypedColumn]) -> Panels:
    """Return the columns that best divide the rows into series. Missing cells form one series."""
    if not _has_ties(times):
        return _panels_in_turn(times, typed) if is_monotone(times) else ()
    known = ~np.isnan(times)
    _, moments, crowds = np.unique(times[known], return_inverse=True, return_counts=True)
    pairs, ranked = float(crowds @ (crowds - 1)) / 2, []
    for other, labels, sizes in _dividers(typed):
        expected = pairs * float(sizes @ (sizes - 1)) / (len(times) * (len(times) - 1))
        if other == name or expected < MIN_EXPECTED_CLASHES or 2 * len(sizes) < np.median(crowds):
            continue
        series = np.unique(labels[known], return_inverse=True)[1]
        together = np.unique(series * len(crowds) + moments, return_counts=True)[1]
        if (clashes := float(together @ (together - 1)) / 2) <= MAX_CLASHES * expected:
            ranked.append(((clashes, not names_subjects(other), len(sizes), other), labels))
    return _best_panels(ranked)


def _panels_in_turn(times: Times, typed: Mapping[str, TypedColumn]) -> Panels:
    """Return the columns whose series follow one another in the file, or take turns in it."""
    ranked = [
        ((not names_subjects(name), typed[name].reading.codes is None, -len(sizes), name), labels)
        for name, labels, sizes in _dividers(typed)
        if in_blocks(labels) or _takes_turns(labels, times)
    ]
    return _best_panels(ranked)


def _dividers(
    typed: Mapping[str, TypedColumn],
) -> Iterator[tuple[str, NDArray[Any], NDArray[np.int64]]]:
    """Yield each column that could divide the rows into series, with its labels and their sizes."""
    for name, each in typed.items():
        labels, sizes = each.labels, each.sizes
        if labels is not None and 2 <= len(sizes) <= sizes.sum() / 2 and not names_calendar(name):
            yield name, labels, sizes


def _takes_turns(labels: NDArray[Any], times: Times) -> bool:
    """Return whether the labels alternate, each coming back at regular intervals."""
    if np.mean(labels[1:] != labels[:-1]) < MIN_REGULAR:
        return False
    order = np.argsort(labels, kind="stable")
    gaps = np.diff(times[order])[np.diff(labels[order]) == 0]
    return bool(np.mean(gaps == np.median(gaps)) >= MIN_REGULAR)


def _best_panels(ranked: Sequence[tuple[tuple[Any, ...], NDArray[Any]]]) -> Panels:
    """Return the first few that differ. Each rank ends in the column's name."""
    panels: dict[bytes, tuple[str, NDArray[np.int32]]] = {}
    for rank, labels in sorted(ranked, key=lambda each: each[0]):
        series = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        panels.setdefault(partition_digest(series), (rank[-1], series))
        if len(panels) == MAX_PANELS:
            break
    return tuple(panels.values())
