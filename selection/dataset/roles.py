"""What a column is for, by its name and values: a measurement, a category, an id or a time."""

import re

import numpy as np
from numpy.typing import NDArray

from occam.data.level_columns import padded_cell
from occam.data.raw_columns import ParsedColumn, RawColumn, name_words
from occam.data.rules import LevelRule, NumberRule
from selection.dataset.records import FeatureType

Exclusion = tuple[FeatureType, str]
"""The type of a column that is no feature, and the reason."""

ROW_NUMBERS: Exclusion = "identifier", "row numbers"
SAVED_INDEX: Exclusion = "identifier", "a saved index, which numbers the rows of an earlier table"
MIN_DISTINCT = 10  # fewer values can all differ, or run on, by chance
DENSE = 0.9  # of a range of whole numbers, each taken once: no measurement does that
LONG_CODE_DIGITS = 10  # as many as a telephone or account number has
MAX_KIND_LEVELS = 60  # `region` may number states or provinces; with more it is a quantity
SENTENCE_WORDS = 4  # on average, from which levels read as prose
RARE_TEXTS = 0.3  # stock phrases repeat, whereas many remarks are written only once
FEW_CODES = 20  # so few padded numbers lose little by being levels, even if they are measurements
FILLED_GRID = 0.8  # of the steps in its range, that a padded measurement takes and codes do not
RISING = 0.9  # of the steps of an index that starts again, as in tables joined end to end

# What pandas, R and Spark call an index that had no name.
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: ?0(?:\.\d+)*|level_0|\.\.\.1|_c0")
_CODING = frozenset({"icd", "dx", "diag", "diagnosis", "nace", "naics", "sic", "dewey", "ddc"})

# Words in the names of codes, serial numbers, categories, counts, axes and free text.
_IDENTIFIER = frozenset({"id", "uid", "uuid", "guid", "identifier", "code", "key", "pk", "sku"})
_IDENTIFIER |= {"zip", "zipcode", "postcode", "fips", "ssn", "isbn", "mrn", "phone"}
_JOINED_ID = re.compile(r"(?:user|customer|patient|subject|row|record|order|item|case|sample)id")
_SERIAL = frozenset({"number", "no", "nr", "serial", "row", "rownames", "unnamed"})
_KIND = frozenset({"type", "category", "cat", "class", "group", "kind", "status", "cluster"})
_KIND |= {"region", "zone", "district", "state", "country", "county", "city", "site", "store"}
_KIND |= {"season", "weekday", "dow", "sector", "industry", "department", "batch", "brand"}
_KIND |= {"race", "ethnicity", "occupation", "species", "colour", "color", "hospital", "school"}
_COUNT = frozenset({"n", "num", "count", "total", "per", "of", "in", "at", "to", "days", "years"})
_AXIS = frozenset({"year", "yr", "age", "time", "timestamp", "epoch", "day", "week", "month"})
_AXIS |= {"hour", "minute", "second", "t", "x", "dose", "rank", "ts", "date", "created", "updated"}
_MEASURES = _AXIS | _COUNT | {"hh", "mm", "dd", "yy", "ss", "mo", "min", "sec", "score"}
_REMARKS = frozenset({"comment", "comments", "note", "notes", "remark", "remarks", "description"})

# Words in the names of subjects and sites.
_ID = frozenset({"id", "uid", "uuid", "guid", "identifier", "mrn", "ssn", "pid"})
_SUBJECT = frozenset({"subject", "subj", "patient", "participant", "person", "respondent", "user"})
_SUBJECT |= {"customer", "client", "household", "family", "animal", "plot", "cluster", "child"}
_SUBJECT |= {"individual", "student", "pupil", "mouse", "rat", "chick", "cow", "litter", "pair"}
_SUBJECT |= {"donor", "speaker", "rater", "employee", "player", "volunteer", "dyad", "twin", "herd"}
_ALSO_SIZES = frozenset({"household", "family", "person", "child", "litter", "herd"})
_ID_SUFFIX = frozenset({"no", "nr", "num", "number", "code", "key", "name", "index", "idx"})
_JOINED_SUBJECT = re.compile(rf"u?(?:{'|'.join(sorted(_SUBJECT))}|hh|pat|pt|fam|site|school)id")
_CLASSIFYING = frozenset({"type", "category", "cat", "class", "kind", "status", "zip", "sku"})

# Words in the names of times. A part of the calendar has its greatest value.
_CALENDAR = {"quarter": 4, "qtr": 4, "month": 12, "mnth": 12, "week": 53, "wk": 53, "day": 31}
_CALENDAR |= {"hour": 24, "hr": 24, "minute": 60, "second": 60}
_UNITS = {"yr": "year", "qtr": "quarter", "mnth": "month", "wk": "week", "hr": "hour"}
_CYCLES = frozenset({"weekday", "dow", "doy", "dayofweek", "dayofyear", "season"})
_TIME = frozenset({"year", "yr", "t", "time", "period", "step", "visit", "wave", "timestamp", "ts"})
_TIME |= {"date", "datetime", "epoch", "timepoint", "timestep", "trial", "session", "round", "tick"}
_TIME |= {"cycle", "frame", "occasion", "seq", "sequence", "days", "weeks", "months", *_CALENDAR}
_BESIDE_TIME = frozenset({"id", "index", "idx", "no", "nr", "num", "number", "stamp", "point"})
_BESIDE_TIME |= {"unix", "utc", "s", "sec", "ms", "min", "h", "d", "seconds", "minutes", "hours"}
_BESIDE_TIME |= {"obs", "observation", "study", "calendar", "fiscal", "survey", "sample", "event"}
_BESIDE_TIME |= {"measurement", "record", "elapsed", "sale", "sold", "order", "trading", "sim"}


def is_code(column: RawColumn, reading: ParsedColumn) -> bool:
    """Return whether numbers stand for categories, by the column's name or by leading zeros."""
    if is_padded_code(column, reading):
        return True
    values = whole_values(reading)
    if values is None:
        return False
    name = name_words(column.name)
    kind = bool(name) and name[-1] in _KIND and _COUNT.isdisjoint(name)
    if is_identifier_name(name):
        return True
    return kind and len(np.unique(values)) <= min(MAX_KIND_LEVELS, len(values) / 2)


def is_padded_code(column: RawColumn, reading: ParsedColumn, strict: bool = False) -> bool:
    """Return whether numbers with leading zeros, such as `00501` or `007.1`, are codes.

    An instrument pads its readings too, and `07` may be an hour or a month. So decimals and numbers
    of two digits are codes only if their name, uneven digits or few or sparse values say so. Where
    a mistake costs more, `strict` asks the same of all numbers.
    """
    rule, values = reading.rule, reading.values
    if values is None or not isinstance(rule, NumberRule) or rule.unit:
        return False
    if (cell := padded_cell(column, values)) is None:
        return False
    name = name_words(column.name)
    if is_identifier_name(name) or not _CODING.isdisjoint(name):
        return True
    if cell.isdecimal() and len(cell) > 2 and not strict:
        return True
    if not _MEASURES.isdisjoint(name) or names_calendar(column.name):
        return False
    written = [text for text in column.distinct.texts if text[:1].isdecimal()]
    decimals = {len(text.partition(".")[2]) for text in written}
    if len(decimals) > 1 and len(set(map(len, written))) > 1:  # no fixed format wrote these
        return True
    distinct = np.unique(present := values[~np.isnan(values)])
    if 2 * len(distinct) > len(present):
        return False
    low, high = np.quantile(distinct, [0.25, 0.75])
    filled = len(distinct) / 2 * np.diff(distinct).min(initial=np.inf) >= FILLED_GRID * (high - low)
    return len(distinct) <= FEW_CODES or not filled


def is_saved_index(column: RawColumn, values: NDArray[np.float64]) -> bool:
    """Return whether whole numbers are the index that a data frame was saved with.

    Filtering, shuffling and joining leave it with gaps, in any order, or with repeats.
    """
    names = column.table.names
    if column.name.startswith("__index_level_"):
        return True
    if column.name == "index" and values[0] == 0:  # as `reset_index` leaves it
        return bool(np.mean(np.diff(values) == 1) >= RISING)
    # R reads an untitled column as X, which in a table without a Y is no coordinate.
    from_r = column.name == "X" and "X" in names[:2] and len(names) > 2 and "Y" not in names
    if not (column.name in column.table.untitled or _INDEX.fullmatch(column.name) or from_r):
        return False
    if values.min() < 0 or len(values) < len(column.plain):
        return False
    distinct = len(np.unique(values))
    if from_r:
        return bool(np.array_equal(np.sort(values), np.arange(1, len(values) + 1)))
    runs_on = distinct >= MIN_DISTINCT and np.mean(np.diff(values) > 0) >= RISING
    return bool(runs_on or 2 * distinct > len(values))


def names_index(name: str) -> bool:
    """Return whether a column has a name that programs give to a saved index."""
    return bool(_INDEX.fullmatch(name))


def numeric_exclusion(column: RawColumn, reading: ParsedColumn) -> Exclusion | None:
    """Return why a column of numbers only tells rows apart, or None if it may be a measurement."""
    values, name = whole_values(reading), name_words(column.name)
    if values is None:
        return None
    is_index = is_saved_index(column, values)
    if not (is_index or _AXIS.isdisjoint(name)):
        return None
    distinct = np.unique(values)
    dense = len(distinct) >= DENSE * (distinct[-1] - distinct[0] + 1)
    if is_index:
        return ROW_NUMBERS if dense and len(distinct) == len(values) else SAVED_INDEX
    if len(distinct) < MIN_DISTINCT:
        return None
    serial = name in (["index"], ["idx"]) or (bool(name) and name[-1] in _SERIAL)
    if len(distinct) == len(values):
        if dense:
            return ROW_NUMBERS
        if serial or _are_long_codes(distinct):
            return "identifier", "a different code in every row"
    elif serial and dense and len(distinct) >= max(len(values) / 3, 5 * MIN_DISTINCT):
        return "identifier", "serial numbers that seldom repeat"
    return None


def _are_long_codes(distinct: NDArray[np.float64]) -> bool:
    """Return whether numbers have many digits, all as many. Large amounts vary, or are round."""
    digits = {len(f"{each:.0f}") for each in distinct[[0, -1]]}
    long = len(digits) == 1 and min(digits) >= LONG_CODE_DIGITS
    return long and distinct[0] > 0 and distinct[-1] < 2**53 and bool(np.any(distinct % 10))


def level_exclusion(name: str, reading: ParsedColumn) -> Exclusion | None:
    """Return why a column's levels are codes or prose, or None if they are categories."""
    rule = reading.rule
    if not isinstance(rule, LevelRule) or reading.codes is None or len(rule.levels) < 3:
        return None
    counts = np.bincount(reading.codes)[: len(rule.levels)]
    length = np.mean([level.count(" ") + 1 for level in rule.levels])
    unique = len(counts) == counts.sum()
    scattered = len(counts) * 2 > counts.sum() and (
        len(counts) >= MIN_DISTINCT or len(counts) == len(reading.codes)
    )
    rare = np.count_nonzero(counts == 1) >= max(RARE_TEXTS * len(counts), 3)
    remarks = not _REMARKS.isdisjoint(name_words(name)) and length > 2
    if remarks or (scattered and length > 2) or (rare and length >= SENTENCE_WORDS):
        return "text", "free text"
    if scattered and rule.form == "list":
        return "text", "ticked answers whose sets seldom repeat; give each answer its own column"
    if scattered and unique:
        return "identifier", "a different code in every row"
    if scattered:
        return "identifier", f"codes that seldom repeat: {len(counts):,} in {counts.sum():,} rows"
    return None


def is_identifier_name(name: list[str]) -> bool:
    """Return whether the words of a name are those of a code, such as `zip` or `order id`."""
    if not name or not _COUNT.isdisjoint(name):
        return False
    joined = _JOINED_ID.fullmatch(name[-1]) or _JOINED_SUBJECT.fullmatch(name[-1])
    return name[-1] in _IDENTIFIER | _ID or name[0] == "id" or bool(joined)


def names_subjects(name: str) -> bool:
    """Return whether a column is named like the id of subjects or sites, and not of kinds."""
    parts = name_words(name)
    if len(parts) == 2 and parts[0] in _SUBJECT and parts[1] in _ID_SUFFIX:
        return True
    if not parts or not _COUNT.isdisjoint(parts) or not _CLASSIFYING.isdisjoint(parts):
        return False
    joined = _JOINED_ID.fullmatch(parts[-1]) or _JOINED_SUBJECT.fullmatch(parts[-1])
    alone = len(parts) == 1 and parts[0] in _SUBJECT
    return (alone or bool(joined) or parts[-1] in _ID or parts[0] == "id") and not names_time(name)


def may_name_a_size(name: str) -> bool:
    """Return whether a name such as `household` may as well stand over a number of members."""
    return name.casefold() in _ALSO_SIZES


def names_time(name: str) -> bool:
    """Return whether a column is named like a point in time: `visit_no`, but not `wait_time`."""
    parts = set(name_words(name))
    return not _TIME.isdisjoint(parts) and parts <= _TIME | _BESIDE_TIME


def names_calendar(name: str) -> bool:
    """Return whether a column is named like a time or a part of one, such as `day_of_week`."""
    parts = set(name_words(name)) - {"of"}
    return bool(parts) and (names_time(name) or parts <= _TIME | _CYCLES)


def time_unit(name: str) -> str | None:
    """Return the one unit of the calendar that a column is named for: `month` for `sale_mnth`."""
    parts = name_words(name)
    if parts in (["doy"], ["dayofyear"], ["day", "of", "year"], ["day", "of", "month"]):
        return "day"
    units = {_UNITS.get(each, each) for each in parts} & {"year", *_CALENDAR}
    return units.pop() if len(units) == 1 and names_time(name) else None


def may_be_cyclic(name: str, times: NDArray[np.float64]) -> bool:
    """Return whether times are named like a part of the calendar, and stay within its range."""
    cycles = [_CALENDAR[word] for word in name_words(name) if word in _CALENDAR]
    return bool(cycles) and bool(np.nanmax(times) <= max(cycles))


def whole_values(reading: ParsedColumn) -> NDArray[np.float64] | None:
    """Return the numbers that are present, if all of them are whole and have no unit."""
    if not isinstance(reading.rule, NumberRule) or reading.rule.unit or reading.values is None:
        return None
    if reading.values[0] % 1 > 0:  # spares most measurements the full look
        return None
    values = reading.values[~np.isnan(reading.values)]
    return values if len(values) and np.array_equal(values, np.rint(values)) else None
