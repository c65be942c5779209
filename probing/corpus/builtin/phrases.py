"""Noun phrases, and a verb with its object and complement."""

from typing import NamedTuple

from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import (
    NUMBERS,
    accusative,
    adverb,
    determined,
    nominative,
    preposition,
)
from probing.corpus.builtin.inflection import SAME_PLURAL, adjective, noun
from probing.corpus.builtin.lexicon import (
    OWNED_KINDS,
    VAGUE_KINDS,
    Complement,
    Frame,
    Noun,
    is_person,
    nouns,
)
from probing.corpus.builtin.noun_tables import NAMES
from probing.corpus.builtin.trees import Tree, word


class Reference(NamedTuple):
    """The determiners of one way to refer. `-` is none, and `POSS` a possessive."""

    singular: str
    plural: str
    mass: str
    plural_share: float


KNOWN = Reference("the the the this that POSS", "the the the these those POSS", "the the that", 0.4)
ANY = Reference("the the a a that POSS", "the the the some two several POSS", "the some", 0.35)
NEW = Reference("a", "some two three several many", "some", 0.45)
GENERIC = Reference("the", "- - the", "- - the", 0.9)
DEFINITE = Reference("the the that", "the the the these those", "the", 0.6)
THE = Reference("the", "the", "the", 0.0)
_BARE = Reference("", "-", "-", 1.0)
_BY_ARTICLE = {
    "a": Reference("a", "", "some", 0.0),
    "the": Reference("the the the that this", "", "the", 0.0),
    "some": NEW._replace(mass="- some"),
    "many": Reference("", "the the these those", "", 1.0),
}

_ADJECTIVE_SHARE = 0.1
_POSSESSORS = "I I you he she we they"


def noun_phrase(
    dice: Dice, entry: Noun, reference: Reference, plural: bool | None = None, plain: bool = False
) -> Tree:
    """A noun with its determiner and, unless `plain`, sometimes an adjective."""
    if entry.kind == "MONEY":
        return determined(dice.word(f"{NUMBERS} twenty fifty"), noun(entry.lemma, plural=True))
    if entry.lemma in SAME_PLURAL:
        reference = _counting(reference)
    if plural is None:
        plural = not entry.mass and (entry.lemma == "leaf" or dice.chance(reference.plural_share))
    phrase = noun(entry.lemma, plural)
    plain = plain or reference is THE
    # Rude questions upset people; questions as such do not.
    needed = entry.kind in VAGUE_KINDS or (entry.kind == "REMARK" and reference is GENERIC)
    if needed or (entry.adjectives and not plain and dice.chance(_ADJECTIVE_SHARE)):
        phrase = phrase.left("amod", adjective(dice.pick(entry.adjectives)))
    return determined(_determiner(dice, entry, reference, plural), phrase)


def _counting(reference: Reference) -> Reference:
    """`sheep` and its like get a determiner that shows their number."""
    if "a" in reference.singular.split():
        return Reference("a", "two three several many", "", reference.plural_share)
    return Reference("this that", "these those", "", reference.plural_share)


def _determiner(dice: Dice, entry: Noun, reference: Reference, plural: bool) -> str:
    if entry.kind == "BODY":
        return dice.word("I he she")
    if entry.kind in ("KIN", "RIVAL"):
        return dice.word(_POSSESSORS)
    form = dice.word(
        reference.mass if entry.mass else reference.plural if plural else reference.singular
    )
    if form == "POSS":
        return dice.word(_POSSESSORS) if entry.kind in OWNED_KINDS else "the"
    return form


def subject(dice: Dice, frame: Frame, third_singular: bool | None = None) -> Tree:
    """A subject for `frame`; `third_singular` demands or forbids one like `she`."""
    if third_singular is None:
        third_singular = dice.chance(0.5)
    if is_person(frame.subjects) and dice.chance(0.5):
        if not third_singular:
            return nominative(dice.word("I I I we we you they they"))
        return name(dice) if dice.chance(0.5) else nominative(dice.word("he she"))
    reference = KNOWN if is_person(frame.subjects) else DEFINITE
    return noun_phrase(dice, dice.pick(nouns(frame.subjects)), reference, not third_singular)


def name(dice: Dice) -> Tree:
    return word(dice.word(NAMES), "PROPN", "Number=Sing")


def with_attractor(dice: Dice, entry: Noun, plural: bool) -> Tree:
    """`the box near the doors`: mostly, the noun nearer the verb has the other number."""
    phrase = noun_phrase(dice, entry, THE, plural, plain=True)
    return located(dice, entry, phrase) if entry.places else phrase


def located(dice: Dice, entry: Noun, phrase: Tree) -> Tree:
    marker, words = dice.pick(entry.places)
    plural = phrase.features["Number"] == "Plur"
    # One thing can be near several doors, but not in several boxes.
    free = plural or marker in ("near", "with", "about")
    place = noun(dice.word(words), plural=free and plural != dice.chance(0.8))
    return phrase.right("nmod", preposition(marker, determined("the", place)))


def nominal(dice: Dice, names: str, reference: Reference) -> Tree:
    """An object of a verb or a preposition."""
    if is_person(names) and dice.chance(0.45):
        return name(dice) if dice.chance(0.3) else accusative(dice.word("I you he she we they"))
    return noun_phrase(dice, dice.pick(nouns(names)), reference)


def predicate(dice: Dice, frame: Frame, verb: Tree, reference: Reference = ANY) -> Tree:
    """`verb` with what follows it in `frame`."""
    if (frame.article, reference) == ("some", GENERIC):
        reference = _BARE
    elif frame.article:
        reference = _BY_ARTICLE[frame.article]
    if frame.objects:
        verb = verb.right("obj", nominal(dice, frame.objects, reference))
    return completed(dice, frame, verb)


def completed(dice: Dice, frame: Frame, verb: Tree) -> Tree:
    """`verb` with one of the complements of `frame`, if it has any."""
    return _complement(dice, dice.pick(frame.complements), verb) if frame.complements else verb


def _complement(dice: Dice, complement: Complement, verb: Tree) -> Tree:
    marker, words = complement
    if marker == "-":
        return verb
    if marker == "adv":
        return verb.right("advmod", adverb(dice.word(words)))
    if marker == "prt":
        return verb.right("compound:prt", word(dice.word(words), "ADP"))
    return verb.right("obl", preposition(marker, nominal(dice, words, THE)))


def pronoun_for(phrase: Tree) -> str:
    """The lemma of the pronoun that refers back to a pronoun, a plural or a thing."""
    if phrase.upos == "PRON":
        return phrase.lemma
    return "they" if phrase.features["Number"] == "Plur" else "it"
