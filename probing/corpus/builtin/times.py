"""Adverbials of time."""

from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import NUMBERS, adverb, determined, preposition
from probing.corpus.builtin.inflection import PAST, adjective, noun
from probing.corpus.builtin.lexicon import nouns
from probing.corpus.builtin.phrases import THE, noun_phrase
from probing.corpus.builtin.trees import Tree, word

Adverbial = tuple[str, Tree]
"""A relation to the verb, and a phrase."""

_BARE = "obl:unmarked"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def place(dice: Dice, adverbial: Adverbial, clause: Tree) -> Tree:
    """Put `adverbial` at the front or the end of `clause`."""
    return clause.left(*adverbial) if dice.chance(0.5) else clause.right(*adverbial)


def period(dice: Dice, tense: str) -> Adverbial:
    """When a habit holds. It settles the tense, which `now`, `today` or `every day` would not."""
    if tense == PAST:
        return dice.pick(
            [
                (_BARE, _last(dice.word("year summer winter"))),
                ("advmod", adverb("then").left("advmod", adverb("back"))),
                ("obl", preposition("in", determined("those", noun("day", plural=True)))),
                ("obl", preposition("in", determined("the", noun("past")))),
            ]
        )
    nowadays = ("advmod", adverb("nowadays"))
    these_days = (_BARE, determined("these", noun("day", plural=True)))
    at_present = ("obl", preposition("at", noun("present")))
    return at_present if dice.chance(0.08) else dice.pick((nowadays, these_days))


def past_moment(dice: Dice) -> Adverbial:
    span = determined(dice.word(NUMBERS), noun(dice.word("day week month"), plural=True))
    return dice.pick(
        [
            (_BARE, noun("yesterday")),
            (_BARE, _last(dice.word("night week month"))),
            ("advmod", adverb("ago").left(_BARE, span)),
        ]
    )


def any_moment(dice: Dice) -> Adverbial:
    """A time that goes with any tense."""
    if dice.chance(0.15):
        return "obl", preposition("on", word(dice.word(_DAYS), "PROPN", "Number=Sing"))
    occasion = noun_phrase(
        dice, dice.pick(nouns("OUTING GATHERING game match race show play")), THE, False
    )
    return "obl", preposition(dice.word("before after"), occasion)


def frequency(dice: Dice) -> Tree:
    return adverb(dice.word("often often rarely usually always never sometimes seldom"))


def _last(unit: str) -> Tree:
    return noun(unit).left("amod", adjective("last"))
