"""The names of cell separators."""

from occam.errors import InputError

SPACES = " "
"""Stands for any run of spaces or tabs."""

_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": SPACES}
_ALIASES = {"\\t": "\t", "spaces": SPACES, "whitespace": SPACES}


def separator(given: str) -> str:
    """The character that `given` is, or names."""
    sep = (_NAMES | _ALIASES).get(given.lower(), given)
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0':
        raise InputError(
            f"{given!r} cannot separate cells. Give one character, or {', '.join(_NAMES)}."
        )
    return sep


def separator_name(sep: str) -> str:
    return next((name for name, each in _NAMES.items() if each == sep), repr(sep))
