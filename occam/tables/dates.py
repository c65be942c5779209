"""One cell as a date: `2024-03-01T09:30Z`, `1/3/24 9:30 AM`, `01.03.2024`, `1 March 2024`."""

import datetime
import re
from typing import NamedTuple

from occam.tables.rules import DateOrder

SECONDS_A_DAY = 86_400
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_CENTURY_PIVOT = 69  # as POSIX has it: 68 is 2068, and 69 is 1969
_LONGEST = 64
_YEARS = range(1000, 3000)  # outside it, `4521-03-07` is more likely a code

# fmt: off
_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september",
           "october", "november", "december")
# fmt: on
_MONTH_NUMBERS = {name[:end]: at for at, name in enumerate(_MONTHS, 1) for end in (3, 4, 9)}
_TIME = re.compile(
    r"(?:t|,? +(?:at )?)([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))? ?([ap]m)?"
    r" ?(?:(z|utc|gmt)|(?:utc|gmt)?([-+])([0-9]{2}):?([0-9]{2})?)?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})\.?")
_MONTH_ONLY = re.compile(r"((?:19|20)[0-9]{2})[-/]([0-9]{2})|([0-9]{1,2})/((?:19|20)[0-9]{2})")
_DAY, _NAME, _YEAR = (
    r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?",
    r"(?P<month>[a-z]{3,9})",
    r"(?P<year>[0-9]{4}|[0-9]{2})",
)
_GAP = r"[-/., ]{1,2}"
_NAMED = [
    re.compile(f"{_DAY}(?:{_GAP})?{_NAME}(?:{_GAP})?{_YEAR}"),
    re.compile(f"{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}"),
    re.compile(f"(?P<year>[0-9]{{4}}){_GAP}{_NAME}{_GAP}{_DAY}"),
    re.compile(f"{_NAME}{_GAP}(?P<year>[0-9]{{4}})(?P<day>)"),
]


class Date(NamedTuple):
    """A date's three fields as written, and its time of day."""

    fields: tuple[int, int, int]
    orders: tuple[DateOrder, ...]
    """The orders that its form allows. With one, the cell says nothing about other cells."""
    seconds: float = 0.0
    utc_offset: int | None = None
    dotted: bool = False

    def days(self, order: DateOrder | None) -> float | None:
        """Since 1970 on the clock as written; None if there is no such day in this order."""
        order = self.orders[0] if len(self.orders) == 1 else order
        if order not in self.orders or order is None:
            return None
        year, month, day = (self.fields[order.index(letter)] for letter in "ymd")
        if year < 100:
            year += 2000 if year < _CENTURY_PIVOT else 1900
        try:
            ordinal = datetime.date(year, month, day).toordinal()
        except ValueError:
            return None
        return ordinal - _EPOCH + self.seconds / SECONDS_A_DAY if year in _YEARS else None


def split_date(cell: str) -> Date | None:
    if len(cell) > _LONGEST:
        return None
    text = " ".join(cell.lower().split())
    time = _TIME.search(text) if ":" in text else None
    date = _calendar_part(text[: time.start()] if time else text)
    if date is None or time is None:
        return date
    hour, minute, second, half, utc, sign, offset_hours, offset_minutes = time.groups()
    if int(hour) > (12 if half else 24):
        return None
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    seconds = hours * 3600 + int(minute) * 60 + float((second or "0").replace(",", "."))
    offset = 0 if utc else None
    if sign:
        offset = int(f"{sign}1") * (int(offset_hours) * 60 + int(offset_minutes or 0))
    return Date(date.fields, date.orders, seconds, offset, date.dotted)


def split_compact_date(cell: str) -> Date | None:
    """Also `20240301`, for a column that is known to hold dates."""
    if re.fullmatch(r"(?:19|20)[0-9]{6}", cell):
        return Date((int(cell[:4]), int(cell[4:6]), int(cell[6:])), ("ymd",))
    return split_date(cell)


def _calendar_part(text: str) -> Date | None:
    text = _WEEKDAY.sub("", text)
    if found := _NUMERIC.fullmatch(text):
        return _numeric(found[1], found[3], found[4], dotted=found[2] == ".")
    if found := _MONTH_ONLY.fullmatch(text):
        return Date((int(found[1] or found[4]), int(found[2] or found[3]), 1), ("ymd",))
    for pattern in _NAMED:
        if (found := pattern.fullmatch(text)) and found["month"] in _MONTH_NUMBERS:
            month = _MONTH_NUMBERS[found["month"]]
            return Date((int(found["year"]), month, int(found["day"] or 1)), ("ymd",))
    return None


def _numeric(first: str, second: str, third: str, dotted: bool) -> Date | None:
    fields = (int(first), int(second), int(third))
    if len(first) == 4 and len(third) <= 2:
        return Date(fields, ("ymd",))
    if len(first) <= 2 and len(third) == 4:
        return Date(fields, ("dmy", "mdy"), dotted=dotted)
    if len(first) <= 2 and len(third) == 2:
        return Date(fields, ("dmy", "mdy", "ymd"), dotted=dotted)
    return None
