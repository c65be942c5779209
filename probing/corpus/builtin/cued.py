"""Sentences in which only the context tells the tense of `put` or the number of `sheep`."""

from probing.corpus.builtin import times
from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import (
    AND,
    COMMA,
    NT,
    QUESTION_MARK,
    accusative,
    adverb,
    determined,
    nominative,
)
from probing.corpus.builtin.inflection import (
    PAST,
    PRESENT,
    SAME_PAST,
    SAME_PLURAL,
    adjective,
    finite,
    infinitive,
    noun,
)
from probing.corpus.builtin.lexicon import (
    ALLOWED,
    EVENTS,
    NOUNS,
    STATES,
    STEPS,
    Frame,
    Noun,
    by_ambiguity,
    is_person,
    nouns,
)
from probing.corpus.builtin.phrases import (
    ANY,
    DEFINITE,
    GENERIC,
    KNOWN,
    Reference,
    completed,
    located,
    noun_phrase,
    predicate,
    pronoun_for,
    subject,
    with_attractor,
)
from probing.corpus.builtin.trees import Tree, word
from probing.corpus.builtin.verb_tables import FIRST_STEPS

# The commonest of these verbs, or those with few frames, are drawn more often.
_WEIGHTS = {"cost": 4, "cut": 2, "hit": 2, "hurt": 2, "put": 2, "shut": 2}
_FRAMES = tuple(
    frame
    for frame in EVENTS + STATES
    if frame.verb in SAME_PAST
    for _ in range(_WEIGHTS.get(frame.verb, 1))
)
_STEPS = tuple(frame for frame in STEPS if frame.verb in SAME_PAST)
_PARTNERS = by_ambiguity(frame for frame in STEPS if frame.verb not in SAME_PAST)
_UNCOUNTED = tuple(entry for entry in NOUNS.values() if entry.lemma in SAME_PLURAL)
# Agreement and moments can show only the past, so the other cues lean to the present.
_PRESENT_SHARE = 0.6


def habit(dice: Dice) -> Tree:
    """`Nowadays they rarely read novels`; `We cut the bread back then`."""
    frame, tense = dice.pick(_FRAMES), _tense(dice)
    if is_person(frame.subjects):
        who = subject(dice, frame, third_singular=False)
    else:
        who = noun_phrase(dice, dice.pick(nouns(frame.subjects)), GENERIC, plural=True)
    clause = predicate(dice, frame, finite(frame.verb, tense, who), GENERIC)
    if is_person(frame.subjects) and dice.chance(0.6):
        clause = clause.left("advmod", times.frequency(dice))
    elif frame.verb in ("burst", "hurt", "shed", "upset"):
        clause = clause.left("advmod", adverb(dice.word("often rarely sometimes")))
    return times.place(dice, times.period(dice, tense), clause.left("nsubj", who))


def past_event(dice: Dice) -> Tree:
    """`We shut the gate last night`."""
    frame = dice.pick(_FRAMES)
    clause = _clause(dice, frame, PAST, subject(dice, frame, third_singular=False), ANY)
    return times.place(dice, times.past_moment(dice), clause)


def past_by_agreement(dice: Dice) -> Tree:
    """`The man with the dogs shut the gate`: the present would be `shuts`."""
    frame = dice.pick(_FRAMES)
    if dice.chance(0.4):
        who = with_attractor(dice, dice.pick(nouns(frame.subjects)), plural=False)
    else:
        who = subject(dice, frame, third_singular=True)
    return _clause(dice, frame, PAST, who, ANY)


def tag_question(dice: Dice) -> Tree:
    """`You read the letters, don't you?`"""
    frame, tense = dice.pick(_FRAMES), _tense(dice)
    who = subject(dice, frame, third_singular=False)
    echo = nominative(pronoun_for(who))
    tag = finite("do", tense, echo, "AUX").right("advmod", NT).right("nsubj", echo)
    clause = _clause(dice, frame, tense, who, GENERIC).right("parataxis", tag.left("punct", COMMA))
    return clause.right("punct", QUESTION_MARK)


def permission(dice: Dice) -> Tree:
    """`These days we let the children play outside`."""
    frame, tense = dice.pick(ALLOWED), _tense(dice)
    who = subject(dice, Frame("let", "ADULT", "", ()), third_singular=False)
    allowed = noun_phrase(dice, dice.pick(nouns("CHILD dog puppy")), KNOWN, plain=True)
    clause = finite("let", tense, who).left("nsubj", who).right("obj", allowed)
    clause = clause.right("xcomp", completed(dice, frame, infinitive(frame.verb)))
    return clause.left(*times.period(dice, tense))


def coordinated_steps(dice: Dice) -> Tree:
    """`They wash the apples and cut them`."""
    first, second, entry = _two_steps(dice)
    tense, who = _tense(dice), _doer(dice, first, second)
    thing = noun_phrase(dice, entry, DEFINITE)
    later = _step(dice, second, tense, who, accusative(pronoun_for(thing))).left("cc", AND)
    return _step(dice, first, tense, who, thing).left("nsubj", who).right("conj", later)


def ordered_steps(dice: Dice) -> Tree:
    """`We read the forms before we sign them`; `After I dry the cups, I set them on the shelf`."""
    first, second, entry = _two_steps(dice)
    tense, who = _tense(dice), _doer(dice, first, second)
    link = "after" if first.verb in FIRST_STEPS.split() else dice.word("before before after")
    main, other = (first, second) if link == "before" else (second, first)
    fronted = dice.chance(0.25)
    thing = noun_phrase(dice, entry, DEFINITE, plain=True)
    named, echoed = (who, thing), (nominative(pronoun_for(who)), accusative(pronoun_for(thing)))
    (main_who, main_thing), (other_who, other_thing) = (
        (echoed, named) if fronted else (named, echoed)
    )
    clause = _step(dice, main, tense, main_who, main_thing).left("nsubj", main_who)
    adverbial = _step(dice, other, tense, other_who, other_thing).left("nsubj", other_who)
    adverbial = adverbial.left("mark", word(link, "SCONJ"))
    if fronted:
        return clause.left("advcl", adverbial.right("punct", COMMA))
    return clause.right("advcl", adverbial)


def conditional(dice: Dice) -> Tree:
    """`If you wash the apples, I will cut them`: here `cut` has no tense at all."""
    first, second, entry = _two_steps(dice)
    while first.verb in SAME_PAST:  # `if you cut the apples` could be either tense
        first, second, entry = _two_steps(dice)
    who, thing = subject(dice, first), noun_phrase(dice, entry, DEFINITE, plain=True)
    condition = _step(dice, first, PRESENT, who, thing).left("nsubj", who)
    condition = condition.left("mark", word("if", "SCONJ")).right("punct", COMMA)
    clause = infinitive(second.verb).right("obj", accusative(pronoun_for(thing)))
    clause = completed(dice, second, clause).left("aux", word("will", "AUX", "VerbForm=Fin"))
    return clause.left("nsubj", subject(dice, second)).left("advcl", condition)


def number_by_agreement(dice: Dice) -> Tree:
    """`The sheep near the gate are hungry`; `Was the aircraft fast?`"""
    entry = dice.pick(_UNCOUNTED)
    who = determined("the", noun(entry.lemma, plural=dice.chance(0.5)))
    copula = finite("be", dice.pick((PAST, PRESENT)), who, "AUX")
    quality = adjective(dice.pick(entry.adjectives))
    if quality.form not in ("white", "brown") and dice.chance(0.3):
        quality = quality.left("advmod", adverb(dice.word("very quite rather")))
    if dice.chance(0.4):
        who = located(dice, entry, who)
    if dice.chance(0.35):
        return quality.left("nsubj", who).left("cop", copula).right("punct", QUESTION_MARK)
    return quality.left("cop", copula).left("nsubj", who)


def _tense(dice: Dice) -> str:
    return PRESENT if dice.chance(_PRESENT_SHARE) else PAST


def _clause(dice: Dice, frame: Frame, tense: str, who: Tree, reference: Reference) -> Tree:
    return predicate(dice, frame, finite(frame.verb, tense, who), reference).left("nsubj", who)


def _two_steps(dice: Dice) -> tuple[Frame, Frame, Noun]:
    """Two things done to one noun, in order. Just one of the verbs shows its tense."""
    while True:
        silent, telling = dice.pick(_STEPS), dice.pick(_PARTNERS)
        entry = dice.pick(nouns(silent.objects))
        if entry in nouns(telling.objects):
            first, second = sorted((silent, telling), key=STEPS.index)
            return first, second, entry


def _doer(dice: Dice, first: Frame, second: Frame) -> Tree:
    return subject(dice, first if first.subjects == "ADULT" else second, third_singular=False)


def _step(dice: Dice, frame: Frame, tense: str, who: Tree, thing: Tree) -> Tree:
    return completed(dice, frame, finite(frame.verb, tense, who).right("obj", thing))
