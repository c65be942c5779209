"""The tables of nouns and verbs, parsed into lists to draw from."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from probing.corpus.builtin import noun_tables, verb_tables
from probing.corpus.builtin.inflection import SAME_PLURAL

# Words that only their context can label are drawn more often than the rest.
_NOUN_WEIGHT = 5
_VERB_WEIGHT = 14
_ARTICLES = ("a", "the", "some", "many")


class Noun(NamedTuple):
    lemma: str
    kind: str
    mass: bool
    adjectives: tuple[str, ...]
    places: "tuple[Complement, ...]"


class Complement(NamedTuple):
    marker: str
    """A preposition, `adv`, `prt`, or `-` for no complement."""
    words: str


class Frame(NamedTuple):
    """One use of a verb. Its subjects and objects are names for `nouns`."""

    verb: str
    subjects: str
    objects: str
    complements: tuple[Complement, ...]
    article: str = ""
    """Set if the verb limits how its object is referred to."""


@cache
def nouns(names: str) -> tuple[Noun, ...]:
    """The nouns that lemmas and class names stand for, ambiguous ones several times."""
    return tuple(
        NOUNS[lemma]
        for lemma in _lemmas(names)
        for _ in range(_NOUN_WEIGHT if lemma in _HOMOGRAPHS or lemma in SAME_PLURAL else 1)
    )


def by_ambiguity(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    """The frames, several times if the verb is also a noun, an adjective or an auxiliary."""
    return tuple(
        frame
        for frame in frames
        for _ in range(_VERB_WEIGHT if frame.verb in _AMBIGUOUS_VERBS else 1)
    )


def is_person(names: str) -> bool:
    return names in ("PERSON", "ADULT")


def _entries(table: str) -> Iterator[tuple[str, list[str]]]:
    """Each entry's name and fields. An indented line continues the one above."""
    for entry in re.split(r"\n(?! )", table.strip()):
        name, _, rest = entry.partition(":")
        yield name, [" ".join(field.split()) for field in rest.split("|")]


def _complements(field: str) -> tuple[Complement, ...]:
    options = (option.strip().partition(" ") for option in field.split("/"))
    return tuple(Complement(marker, words) for marker, _, words in options if marker)


def _frames(table: str) -> tuple[Frame, ...]:
    frames = []
    for verbs, (subjects, objects, complements) in _entries(table):
        article, _, rest = objects.partition(" ")
        article, objects = (article, rest) if article in _ARTICLES else ("", objects)
        options = _complements(complements)
        frames += [Frame(verb, subjects, objects, options, article) for verb in verbs.split()]
    return tuple(frames)


def _read_nouns() -> Iterator[Noun]:
    for kind, (words, adjectives, places) in _entries(noun_tables.CLASSES):
        for entry in words.split():
            lemma = entry.removesuffix("~")
            yield Noun(lemma, kind, lemma != entry, tuple(adjectives.split()), _complements(places))


def _lemmas(names: str) -> Iterator[str]:
    for name in names.split():
        if name in _GROUPS:
            yield from _lemmas(_GROUPS[name])
        elif name.isupper():
            yield from (noun.lemma for noun in NOUNS.values() if noun.kind == name)
        else:
            yield name


NOUNS = {noun.lemma: noun for noun in _read_nouns()}
OWNED_KINDS = frozenset(noun_tables.OWNED.split())
VAGUE_KINDS = frozenset(noun_tables.VAGUE.split())
STEPS = _frames(verb_tables.STEPS)
EVENTS = STEPS + _frames(verb_tables.EVENTS)
STATES = _frames(verb_tables.STATES)
TRANSFERS = _frames(verb_tables.TRANSFERS)
ALLOWED = _frames(verb_tables.ALLOWED)

_GROUPS = {name: members for name, (members,) in _entries(noun_tables.GROUPS)}
_VERBS = {frame.verb for frame in EVENTS + STATES + TRANSFERS}
_ADJECTIVES = {adjective for noun in NOUNS.values() for adjective in noun.adjectives}
_HOMOGRAPHS = frozenset((_VERBS & set(NOUNS)) | (_ADJECTIVES & (_VERBS | set(NOUNS))))
_AMBIGUOUS_VERBS = _HOMOGRAPHS | {"do", "have"}
