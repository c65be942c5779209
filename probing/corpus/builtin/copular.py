"""Ordinary sentences around `be`."""

from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import (
    NOT,
    QUESTION_MARK,
    adverb,
    demonstrative,
    determined,
    preposition,
)
from probing.corpus.builtin.inflection import SAME_PAST, adjective, finite, graded, noun
from probing.corpus.builtin.lexicon import NOUNS, VAGUE_KINDS, Noun, nouns
from probing.corpus.builtin.phrases import (
    KNOWN,
    NEW,
    THE,
    completed,
    noun_phrase,
    predicate,
    subject,
    with_attractor,
)
from probing.corpus.builtin.trees import Tree, word
from probing.corpus.builtin.verbal import ACTIONS, any_tense

_UNDESCRIBED = ("KIN", "READ", *VAGUE_KINDS)
_DESCRIBED = nouns(
    " ".join(n.lemma for n in NOUNS.values() if n.adjectives and n.kind not in _UNDESCRIBED)
)
_PLACED = tuple(entry for entry in _DESCRIBED if entry.places)
_PORTABLE = nouns(
    "TOOL DISH CLOTHES LINEN CONTAINER DEVICE TIMER DRINK FRUIT PET HERD FISH PICTURE"
)
_JUDGED = nouns("OUTING GATHERING CONTEST PROPOSAL PLEDGE OUTLOOK SONG SHOW MESSAGE DOCUMENT")
_SPELLED_AS_VERBS = nouns("read cut cast beat set split upset hit bet forecast broadcast")
_GRADABLE = ("small", "large", "old", "new", "long", "short", "cheap", "light", "heavy", "fast")
_COMPARED = tuple(n for n in _DESCRIBED if not n.mass and set(n.adjectives) & set(_GRADABLE))
_RELATIVE = tuple(frame for frame in ACTIONS if frame.objects and frame.verb not in SAME_PAST)


def description(dice: Dice) -> Tree:
    """`The brushes on the shelf are not clean`."""
    entry = dice.pick(_PLACED)
    who = with_attractor(dice, entry, _plural(dice, entry))
    quality = adjective(dice.pick(entry.adjectives))
    if dice.chance(0.2):
        quality = quality.left("advmod", NOT)
    return _be(who, any_tense(dice), quality)


def verdict(dice: Dice) -> Tree:
    """`Those were long walks`; `That is a deep cut`."""
    like_a_verb = dice.chance(0.45)
    entry = dice.pick(_SPELLED_AS_VERBS if like_a_verb else _JUDGED)
    plural = not like_a_verb and dice.chance(0.3)
    thing = noun(entry.lemma, plural).left("amod", adjective(dice.pick(entry.adjectives)))
    who = demonstrative(dice.word("these those" if plural else "that that this"))
    return _be(who, any_tense(dice), thing if plural else determined("a", thing))


def comparison(dice: Dice) -> Tree:
    """`This drill is lighter than that saw`; `That lock was the cheapest`."""
    entry = dice.pick(_COMPARED)
    quality = dice.pick([lemma for lemma in entry.adjectives if lemma in _GRADABLE])
    who = determined(dice.word("this that"), noun(entry.lemma))
    if dice.chance(0.35):
        return _be(who, any_tense(dice), determined("the", graded(quality, "Sup")))
    other = noun("one").left("amod", adjective("other"))
    standard = preposition("than", determined("the", other))
    return _be(who, any_tense(dice), graded(quality, "Cmp").right("obl", standard))


def existence(dice: Dice) -> Tree:
    """`There were two sheep in the field`; `Is there a light on the desk?`"""
    entry = dice.pick(_PORTABLE)
    thing = noun_phrase(dice, entry, NEW)
    verb, there = finite("be", any_tense(dice), thing), word("there", "PRON")
    marker, places = dice.pick(entry.places)
    place = preposition(marker, determined("the", noun(dice.word(places))))
    asking = dice.chance(0.25)
    clause = verb.right("expl", there) if asking else verb.left("expl", there)
    clause = clause.right("nsubj", thing).right("obl", place)
    return clause.right("punct", QUESTION_MARK) if asking else clause


def object_relative(dice: Dice) -> Tree:
    """`The films that we watch are funny`."""
    frame, tense = dice.pick(_RELATIVE), any_tense(dice)
    entry = dice.pick(nouns(frame.objects))
    doer = subject(dice, frame)
    relative = completed(dice, frame, finite(frame.verb, tense, doer)).left("nsubj", doer)
    relative = relative.left("obj", word("that", "PRON", "PronType=Rel"))
    who = determined("the", noun(entry.lemma, _plural(dice, entry))).right("acl:relcl", relative)
    return _be(who, tense, adjective(dice.pick(entry.adjectives or ("important",))))


def subject_relative(dice: Dice) -> Tree:
    """`The guide who books the tours is very kind`."""
    frame, tense = dice.pick(_RELATIVE), any_tense(dice)
    entry = dice.pick(nouns("WORKER"))
    who = noun_phrase(dice, entry, THE, dice.chance(0.5), plain=True)
    relative = predicate(dice, frame, finite(frame.verb, tense, who), KNOWN)
    relative = relative.left("nsubj", word(dice.word("who who that"), "PRON", "PronType=Rel"))
    quality = adjective(dice.pick(entry.adjectives))
    if dice.chance(0.2):
        quality = quality.left("advmod", adverb("very"))
    return _be(who.right("acl:relcl", relative), tense, quality)


def _plural(dice: Dice, entry: Noun) -> bool:
    return not entry.mass and dice.chance(0.5)


def _be(who: Tree, tense: str, complement: Tree) -> Tree:
    return complement.left("cop", finite("be", tense, who, "AUX")).left("nsubj", who)
