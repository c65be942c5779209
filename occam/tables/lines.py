"""Bytes as lines of text, in the encoding that they turn out to have."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from occam.errors import InputError, LimitError
from occam.limits import Limit
from occam.result import Note
from occam.tables.source import Source
from occam.tables.table import Dialect, Table

LINE_LENGTH = Limit("OCCAM_MAX_LINE_LENGTH", 2**25, "characters")
"""Without it, a file with no line ends would be taken into memory whole."""
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LEGACY = {"cp1252": "Windows-1252", "latin-1": "Latin-1"}  # the last reads any bytes
_PROBE_BYTES = 4096


def decoded(source: Source, read: Callable[[Dialect], Table]) -> Table:
    """Call `read` with the first encoding in which all of the file makes sense."""
    dialect = declared(source)
    try:
        return read(dialect)
    except UnicodeDecodeError:
        if dialect != Dialect():
            raise InputError(
                f"{source.name} starts as {dialect.encoding.upper()} but has bytes that are not. "
                "Save it again as UTF-8."
            ) from None
    try:
        table, encoding = read(Dialect(encoding="cp1252")), "cp1252"
    except UnicodeDecodeError:
        table, encoding = read(Dialect(encoding="latin-1")), "latin-1"
    message = (
        f"{source.name} is not UTF-8 and was read as {_LEGACY[encoding]}. "
        "If letters look wrong, save it as UTF-8."
    )
    return replace(table, notes=(Note(code="encoding", message=message), *table.notes))


def declared(source: Source) -> Dialect:
    """The encoding that the first bytes show."""
    head = source.head(_PROBE_BYTES)
    for mark, encoding in _BOMS.items():
        if head.startswith(mark):
            return Dialect(encoding=encoding, bom=True)
    # Digits and Latin letters in UTF-16 have a zero for every other byte.
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if head[high::2].count(0) > len(head) / 4 and not head[low::2].count(0):
            return Dialect(encoding=encoding)
    return Dialect()


@contextmanager
def open_lines(source: Source, dialect: Dialect) -> Iterator[Iterator[str]]:
    """The lines from the start, with their ends. Only LF, CRLF and CR end a line."""
    source.stream.seek(len("\ufeff".encode(dialect.encoding)) if dialect.bom else 0)
    text = io.TextIOWrapper(source.stream, dialect.encoding, newline="")
    try:
        yield _checked(text, source.name)
    finally:
        text.detach()


def _checked(text: io.TextIOBase, name: str) -> Iterator[str]:
    longest, number = LINE_LENGTH.value, 0
    while line := text.readline(longest + 1):
        number += 1
        if len(line) > longest:
            raise LimitError(
                f"{name}, line {number}: over the limit of {longest:,} characters a line. "
                f"Set {LINE_LENGTH.setting} to raise it."
            )
        if "\0" in line:
            raise InputError(
                f"{name}, line {number}: a NUL byte, so the file is damaged or is not text. "
                "Save it again as CSV, Parquet, JSON Lines or xlsx."
            )
        yield line
