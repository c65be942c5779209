"""Which rule a column's cells call for, and reading a column by a stored rule."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from occam.tables.column import Column, Reading
from occam.tables.dates import split_compact_date, split_date
from occam.tables.levels import read_levels
from occam.tables.missing import is_missing_number
from occam.tables.names import words
from occam.tables.numbers import parse_number
from occam.tables.numeric import read_numbers
from occam.tables.rules import ColumnRule, DateOrder, DateRule, LevelRule, NumberRule
from occam.tables.temporal import read_dates

TYPO_SHARE = 0.05
DIRTY_SHARE = 0.2  # read as levels, a measurement with many values would be lost altogether
FEW_VALUES = 10  # with no more, `1`, `2`, `3+` are answers on a scale, and `3+` is no typo
MAX_REMARKS = 5  # a measurement may have a few stock remarks, such as `<0.5`, in many cells
_SAMPLE = 200
_DATE_WORDS = frozenset({"date", "datum", "day", "dt", "dob", "yyyymmdd"})


def infer(column: Column, date_order: DateOrder | None = None) -> Reading:
    """Dates or numbers if all but a few stray cells are; levels otherwise."""
    if column.cells.dtype in (pl.Categorical, pl.Enum):
        return read_levels(column, numeric=_mostly(column, parse_number))
    is_plain = np.count_nonzero(np.isnan(column.plain)) * 2 < len(column.plain)
    named = not _DATE_WORDS.isdisjoint(words(column.name))
    if (named or not is_plain) and _mostly(column, split_compact_date if named else split_date):
        reading, strays = read_dates(column, order=date_order)
        if _holds(reading, strays):
            return reading
    if is_plain or _mostly(column, parse_number) or column.cells.dtype == pl.Duration:
        reading, strays = read_numbers(column)
        if _holds(reading, strays):
            return reading
    return read_levels(column)


def read_by(column: Column, rule: ColumnRule, date_order: DateOrder | None = None) -> Reading:
    """Read a column of a new table as `rule` read an earlier one."""
    if isinstance(rule, NumberRule):
        return read_numbers(column, rule)[0]
    if isinstance(rule, DateRule):
        return read_dates(column, rule, date_order)[0]
    return read_levels(column, rule) if isinstance(rule, LevelRule) else Reading(rule)


def _mostly(column: Column, parse: Callable[[str], object]) -> bool:
    """A quick look, to spare parsing all of a column of words."""
    cells = column.distinct
    step = len(cells.texts) // _SAMPLE + 1
    sample = zip(cells.texts[::step], cells.counts[::step], strict=True)
    votes = [
        count if parse(text) else -count for text, count in sample if not is_missing_number(text)
    ]
    return bool(votes) and sum(votes) >= 0


def _holds(reading: Reading, strays: Counter[str]) -> bool:
    """Whether the cells that could not be read are the exception."""
    assert reading.values is not None
    if not strays:
        return True
    read = reading.values[~np.isnan(reading.values)]
    if len(np.unique(read)) > FEW_VALUES:
        return len(strays) <= MAX_REMARKS or strays.total() <= DIRTY_SHARE * len(read)
    typos = strays.total() <= max(1, TYPO_SHARE * len(read)) and max(strays.values()) <= 2
    return typos and len(read) > strays.total()
