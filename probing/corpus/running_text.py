"""The text that an encoder reads, and each word's place in it."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from probing.corpus.sentences import Sentence, Word

BLANK = "_"


class Row(NamedTuple):
    """A word that has no place in a text yet."""

    form: str
    lemma: str | None
    upos: str | None
    features: Mapping[str, str]
    head: int | None
    deprel: str | None
    space_after: bool


class Multiword(NamedTuple):
    """One written token that stands for `size` words."""

    surface: str
    size: int
    space_after: bool


class Layout(Enum):
    """How the words of a multiword token appear in the text."""

    SPLIT = auto()
    """`it's` is `it` + `'s`: the surface stays, and each word has its part of it."""
    WRITTEN_OUT = auto()
    """`im` is `in` + `dem`, `cannot` is `can` + `not`: the words replace the surface."""
    SHARED = auto()
    """A word has no form: the surface stays, and every word has all of it."""


def layout(token: Multiword, rows: Sequence[Row]) -> Layout:
    forms = [row.form for row in rows]
    if "".join(forms) == token.surface:
        # Tokenizers break at punctuation. Between two letters, one piece could cover both words.
        fused = any(
            _is_letter(left[-1]) and _is_letter(right[0]) for left, right in pairwise(forms)
        )
        return Layout.WRITTEN_OUT if fused else Layout.SPLIT
    return Layout.SHARED if BLANK in forms else Layout.WRITTEN_OUT


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def build_sentence(name: str, rows: Sequence[Row], multiwords: Mapping[int, Multiword]) -> Sentence:
    """Join `rows` into a text. `multiwords` is keyed by the index of each token's first row."""
    pieces: list[str] = []
    words = []
    start, gap = 0, ""
    for form, sharers, space_after in _pieces(rows, multiwords):
        pieces += gap, form
        end = start + len(form)
        for _, lemma, upos, features, head, deprel, _ in sharers:
            words.append(Word(form, start, end, lemma, upos, features, head, deprel))
        gap = " " if space_after else ""
        start = end + len(gap)
    return Sentence(name, "".join(pieces), tuple(words))


def _pieces(
    rows: Sequence[Row], multiwords: Mapping[int, Multiword]
) -> Iterator[tuple[str, Sequence[Row], bool]]:
    """Each stretch of text, the words that it stands for, and whether a space follows."""
    index = 0
    while index < len(rows):
        token = multiwords.get(index)
        if token is None:
            row = rows[index]
            yield row.form, (row,), row.space_after
            index += 1
        else:
            yield from _token_pieces(token, rows[index : index + token.size])
            index += token.size


def _token_pieces(
    token: Multiword, rows: Sequence[Row]
) -> Iterator[tuple[str, Sequence[Row], bool]]:
    # SpaceAfter belongs on the token's own line, but some files put it on its last word.
    space_after = token.space_after and rows[-1].space_after
    how = layout(token, rows)
    if how is Layout.SHARED:
        yield token.surface, rows, space_after
        return
    for row in rows[:-1]:
        yield row.form, (row,), how is Layout.WRITTEN_OUT
    yield rows[-1].form, rows[-1:], space_after
