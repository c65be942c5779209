"""Users' text, kept as text wherever it is shown."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import takewhile

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


def spelled(text: str) -> str:
    """With control characters spelled out: they move a cursor, and XML cannot hold them."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """About `most` small letters wide. The middle goes: long names often differ at the end."""
    text = spelled(text)
    width = sum(map(_width, text))
    if width <= most + 1:
        return text
    kept = int(len(text) * (most - 1) / width)
    return f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"


def shortened_apart(names: Sequence[str], most: int) -> list[str]:
    """Where shortening would make two names alike, what they share at each end goes instead."""
    short = [shortened(name, most) for name in names]
    for label in set(short):
        rows = [row for row, each in enumerate(short) if each == label]
        alike = [names[row] for row in rows]
        if len(set(alike)) > 1:
            start = max(0, _shared_start(alike) - most // 3)
            end = max(0, _shared_start([name[::-1] for name in alike]) - most // 3)
            for row, name in zip(rows, alike, strict=True):
                middle = name[start : len(name) - end]
                short[row] = shortened("…" * bool(start) + middle + "…" * bool(end), most)
    return short


def _shared_start(names: Sequence[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))


def _width(letter: str) -> float:
    if letter in "MW@%" or unicodedata.east_asian_width(letter) in "WF":
        return 1.7
    return 1.2 if letter.isupper() else 1.0


def as_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return value if _NUMBER.fullmatch(value) else f"'{value}"
    return value
