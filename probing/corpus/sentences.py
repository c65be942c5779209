"""A corpus in memory, whatever it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass

from occam.result import Note


@dataclass(frozen=True, slots=True)
class Word:
    """A syntactic word. A field that its source leaves blank is None."""

    form: str
    start: int
    end: int
    """`text[start:end]` of its sentence is what an encoder reads for this word."""
    lemma: str | None
    upos: str | None
    features: Mapping[str, str]
    """As written: the value of `Case=Acc,Dat` is `Acc,Dat`."""
    head: int | None
    """Counted from 1; 0 is the root."""
    deprel: str | None


@dataclass(frozen=True, slots=True)
class Sentence:
    id: str
    text: str
    """Running text, with its original spacing."""
    words: tuple[Word, ...]


@dataclass(frozen=True)
class Corpus:
    source: str
    splits: Mapping[str, tuple[Sentence, ...]]
    """`train`, `dev` and `test` where the source names them, else `all`."""
    fingerprint: str
    """SHA-256 of the parsed content: the same for a clean file and its CRLF or gzip twin."""
    notes: tuple[Note, ...] = ()
