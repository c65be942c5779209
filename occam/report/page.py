"""What a report says, apart from how it looks. A job kind builds a `Page` from its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False


@dataclass(frozen=True)
class Table:
    """Cells are plain text, already formatted. The terminal and the report both show these."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    emphasised: frozenset[int] = frozenset()
    muted: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its file when it is saved."""
    caption: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (6.4, 4.0)
    """In inches."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Paragraph | Table | Plot]


@dataclass(frozen=True)
class Page:
    """The notes, spec and provenance of the result are added after the sections."""

    title: str
    subtitle: str
    sections: Sequence[Section]
