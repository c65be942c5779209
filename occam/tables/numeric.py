"""A column as numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from occam.tables.column import Column, Distinct, Reading
from occam.tables.missing import is_missing_number, is_usual_mark
from occam.tables.numbers import CLOCK, PERCENT, Number, parse_number
from occam.tables.rules import DecimalMark, NumberRule

_MARK_NAMES = {".": "point", ",": "comma"}


def read_numbers(column: Column, known: NumberRule | None = None) -> tuple[Reading, Counter[str]]:
    """The column as numbers, and the texts in it that are neither numbers nor missing marks."""
    rows = np.flatnonzero(np.isnan(column.plain))
    if not len(rows) and not (known and known.unit == PERCENT):
        return Reading(NumberRule(decimal=column.decimal), column.plain), Counter()
    rest = Distinct.of(column.cells.gather(rows))
    numbers = [parse_number(text) for text in rest.texts]
    if any(
        each and (each.proves not in (None, column.decimal) or each.unit == PERCENT)
        for each in numbers
    ):
        # The column has a convention of its own, which its bare numbers may share.
        rows, rest = np.arange(len(column.plain)), column.distinct
        numbers = [parse_number(text) for text in rest.texts]
    decimal, remarks = _decimal(column, numbers, rest)
    unit = _unit(numbers, rest, len(column.plain) - len(rows), known)
    parsed = np.array([_value(each, decimal, unit) for each in numbers], dtype=np.float64)
    if unit == PERCENT:
        parsed, remark = _fractions(parsed, numbers)
        remarks += remark
    elif known and known.unit == PERCENT:
        remarks += [("percent", "held percentages before and has no % now, so 0.12 is read as 12%")]
    elif unit and not known:
        remarks += [
            ("units", "read as hours" if unit == CLOCK else f"read as numbers, in {unit!r}")
        ]
    values = column.plain.copy()
    values[rows] = parsed[rest.index]
    unreadable, strays = strays_of(rest, np.isnan(parsed))
    rule = NumberRule(decimal=decimal, unit=unit)
    return Reading(rule, values, unreadable=rows[unreadable], remarks=tuple(remarks)), strays


def strays_of(cells: Distinct, failed: NDArray[np.bool_]) -> tuple[NDArray[np.intp], Counter[str]]:
    """Of the texts that `failed`: the cells to name in a note, and those that are no known mark."""
    named = np.zeros_like(failed)
    strays: Counter[str] = Counter()
    for at in np.flatnonzero(failed).tolist():
        named[at] = not is_usual_mark(cells.texts[at])
        if not is_missing_number(cells.texts[at]):
            strays[cells.texts[at]] += cells.counts[at]
    return np.flatnonzero(named[cells.index]), strays


def _decimal(
    column: Column, numbers: Sequence[Number | None], cells: Distinct
) -> tuple[DecimalMark, list[tuple[str, str]]]:
    """The column's own evidence comes first, then the table's."""
    votes = Counter(each.proves for each in numbers if each and each.proves)
    if votes:
        decimal = max(votes, key=lambda mark: (votes[mark], mark == column.decimal))
        remark = f"mixes decimal marks; where in doubt the {_MARK_NAMES[decimal]} is taken"
        return decimal, [("decimal_mark", remark)] if len(votes) > 1 else []
    doubtful = next((at for at, each in enumerate(numbers) if each and each.is_ambiguous), None)
    if doubtful is None or (column.decimal_is_proved and column.decimal == "."):
        return column.decimal, []
    number = numbers[doubtful]
    assert number is not None
    remark = (
        f"{cells.texts[doubtful]!r} is read as {number.value(column.decimal):.15g}; "
        "if that is wrong, save the numbers without thousands separators"
    )
    return column.decimal, [("decimal_mark", remark)]


def _unit(
    numbers: Sequence[Number | None], cells: Distinct, bare: int, known: NumberRule | None
) -> str:
    """The suffix that the column is written in. One `12x` among bare numbers is a typo."""
    units = Counter({"": bare})
    for number, count in zip(numbers, cells.counts, strict=True):
        if number:
            units[number.unit] += count
    if PERCENT in units:
        return PERCENT
    if known and known.unit != PERCENT:
        return known.unit
    usual = max(sorted(units), key=lambda unit: units[unit], default="")
    return usual if usual == CLOCK or units[usual] > 1 else ""


def _value(number: Number | None, decimal: DecimalMark, unit: str) -> float:
    return number.value(decimal) if number and number.unit in ("", unit) else np.nan


def _fractions(
    written: NDArray[np.float64], numbers: Sequence[Number | None]
) -> tuple[NDArray[np.float64], list[tuple[str, str]]]:
    """`12%` is 0.12. Bare numbers beside it take the scale on which they fit in better."""
    marked = np.array([bool(each and each.unit == PERCENT) for each in numbers])
    bare = ~marked & ~np.isnan(written) & (written != 0)
    if not bare.any():
        return written / 100, []
    # 10 is halfway between a ratio of 1 and one of 100.
    if np.median(np.abs(written[bare]) / 10) >= np.median(np.abs(written[marked]) / 100):
        return written / 100, [("percent", "only some cells have a %; all are read as percentages")]
    remark = "only some cells have a %; the others are read as fractions"
    return np.where(marked, written / 100, written), [("percent", remark)]
