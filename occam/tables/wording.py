"""Pieces of the messages about a table."""

from collections.abc import Sequence

MAX_NAMED = 5
MAX_QUOTED = 40  # characters of one cell


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], joint: str = ", ") -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - MAX_NAMED:,} more" if len(items) > MAX_NAMED else ""
    return joint.join(items[:MAX_NAMED]) + more


def quoted(cell: str) -> str:
    """A cell on one short line."""
    return repr(cell if len(cell) <= MAX_QUOTED else cell[:MAX_QUOTED] + "...")
