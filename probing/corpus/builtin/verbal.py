"""Ordinary sentences around a verb. Each shows its tense, if it has one, in a word's form."""

from probing.corpus.builtin import times
from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import (
    BUT,
    COMMA,
    NOT,
    NT,
    QUESTION_MARK,
    TO,
    adverb,
    determined,
    preposition,
)
from probing.corpus.builtin.inflection import (
    PAST,
    PRESENT,
    SAME_PAST,
    SAME_PLURAL,
    finite,
    imperative,
    infinitive,
    noun,
    past_participle,
    present_participle,
)
from probing.corpus.builtin.lexicon import (
    EVENTS,
    STATES,
    TRANSFERS,
    Frame,
    by_ambiguity,
    is_person,
    nouns,
)
from probing.corpus.builtin.phrases import (
    ANY,
    DEFINITE,
    GENERIC,
    KNOWN,
    THE,
    completed,
    nominal,
    noun_phrase,
    predicate,
    subject,
)
from probing.corpus.builtin.trees import Tree, word
from probing.corpus.builtin.verb_tables import TAKING_CLAUSE, TAKING_INFINITIVE, UNBIDDEN

_UNBIDDEN = frozenset(UNBIDDEN.split())
_EVENTS = by_ambiguity(EVENTS)
_ALL = by_ambiguity(EVENTS + STATES + STATES)
_REGULAR = tuple(frame for frame in _ALL if frame.verb not in SAME_PAST)
ACTIONS = tuple(f for f in _EVENTS if is_person(f.subjects) and f.verb not in _UNBIDDEN)
_TRANSITIVE = tuple(frame for frame in ACTIONS if frame.objects)
_CONTRASTED = tuple(
    f for f in _TRANSITIVE if not (f.verb in SAME_PAST or f.complements or f.article)
)
_PAST_SHARE = 0.52  # makes up for the cued sentences, which lean to the present
_PERSON = Frame("", "PERSON", "", ())


def any_tense(dice: Dice) -> str:
    return PAST if dice.chance(_PAST_SHARE) else PRESENT


def simple(dice: Dice) -> Tree:
    """`The nurse often waters the plants`; `Omar walked to the park after the lesson`."""
    frame, tense = dice.pick(_REGULAR), PAST if dice.chance(0.4) else PRESENT
    who = subject(dice, frame)
    verb = finite(frame.verb, tense, who)
    if frame in STATES:
        return predicate(dice, frame, verb).left("nsubj", who)
    if tense == PRESENT:
        clause = predicate(dice, frame, verb, GENERIC).left("advmod", times.frequency(dice))
        return clause.left("nsubj", who)
    clause = predicate(dice, frame, verb).left("nsubj", who)
    if dice.chance(0.4):
        return times.place(dice, times.past_moment(dice), clause)
    return (
        times.place(dice, times.any_moment(dice), clause) if is_person(frame.subjects) else clause
    )


def ditransitive(dice: Dice) -> Tree:
    """`She gave him a drink`; `They send the reports to the judge`."""
    frame = dice.pick(TRANSFERS)
    who, tense = subject(dice, frame), any_tense(dice)
    clause = finite(frame.verb, tense, who)
    if tense == PRESENT:
        clause = clause.left("advmod", times.frequency(dice))
    clause = clause.left("nsubj", who)
    recipient, thing = nominal(dice, "PERSON", THE), nominal(dice, frame.objects, ANY)
    if dice.chance(0.35):
        return clause.right("iobj", recipient).right("obj", thing)
    return clause.right("obj", thing).right("obl", preposition("to", recipient))


def negation(dice: Dice) -> Tree:
    """`He didn't lock the door`."""
    frame = dice.pick(_ALL)
    who = subject(dice, frame)
    clause = predicate(dice, frame, infinitive(frame.verb), KNOWN)
    clause = clause.left("advmod", dice.pick((NOT, NT)))
    return clause.left("aux", finite("do", any_tense(dice), who, "AUX")).left("nsubj", who)


def question(dice: Dice) -> Tree:
    """`Do you like that song?`; `Why did they park the van there?`"""
    frame = dice.pick(_ALL)
    who = subject(dice, frame)
    clause = predicate(dice, frame, infinitive(frame.verb)).left("nsubj", who)
    clause = clause.left("aux", finite("do", any_tense(dice), who, "AUX"))
    if dice.chance(0.35):
        clause = clause.left("advmod", adverb("why" if frame in STATES else dice.word("why when")))
    return clause.right("punct", QUESTION_MARK)


def object_question(dice: Dice) -> Tree:
    """`Which film did you watch?`"""
    frame = dice.pick(_TRANSITIVE)
    who, entry = subject(dice, frame), dice.pick(nouns(frame.objects))
    if entry.mass or entry.lemma in SAME_PLURAL:  # nothing would show the number of `which sheep`
        asked = word("what", "PRON", "PronType=Int")
    else:
        asked = determined("which", noun(entry.lemma, frame.article == "many" or dice.chance(0.4)))
    clause = completed(dice, frame, infinitive(frame.verb)).left("nsubj", who)
    clause = clause.left("aux", finite("do", any_tense(dice), who, "AUX")).left("obj", asked)
    return clause.right("punct", QUESTION_MARK)


def modal(dice: Dice) -> Tree:
    """`We should book a room`; `Can you light the fire?`"""
    frame = dice.pick(ACTIONS)
    who, clause = subject(dice, frame), predicate(dice, frame, infinitive(frame.verb))
    if dice.chance(0.25):
        asking = word(dice.word("can could will should"), "AUX", "VerbForm=Fin")
        return clause.left("nsubj", who).left("aux", asking).right("punct", QUESTION_MARK)
    if dice.chance(0.45):
        clause = clause.right(*times.any_moment(dice))
    auxiliary = word(dice.word("can could will will should must might"), "AUX", "VerbForm=Fin")
    return clause.left("aux", auxiliary).left("nsubj", who)


def command(dice: Dice) -> Tree:
    """`Please water the plants before the trip`."""
    frame = dice.pick(ACTIONS)
    clause = predicate(dice, frame, imperative(frame.verb), KNOWN)
    if dice.chance(0.5):
        clause = clause.right(*times.any_moment(dice))
    return clause.left("discourse", word("please", "INTJ")) if dice.chance(0.7) else clause


def perfect(dice: Dice) -> Tree:
    """`They have already cut the cake`."""
    frame = dice.pick(_EVENTS)
    who, clause = subject(dice, frame), predicate(dice, frame, past_participle(frame.verb))
    if dice.chance(0.4):
        clause = clause.left("advmod", adverb(dice.word("already just")))
    return clause.left("aux", finite("have", any_tense(dice), who, "AUX")).left("nsubj", who)


def progressive(dice: Dice) -> Tree:
    """`The boys were painting the fence`."""
    frame = dice.pick(ACTIONS)
    who, clause = subject(dice, frame), predicate(dice, frame, present_participle(frame.verb))
    return clause.left("aux", finite("be", any_tense(dice), who, "AUX")).left("nsubj", who)


def passive(dice: Dice) -> Tree:
    """`The report was signed by the judge`."""
    frame = dice.pick(_TRANSITIVE)
    thing = noun_phrase(dice, dice.pick(nouns(frame.objects)), DEFINITE)
    clause = completed(dice, frame, past_participle(frame.verb, passive=True))
    clause = clause.right("obl:agent", preposition("by", nominal(dice, "WORKER", THE)))
    tense = any_tense(dice)
    if tense == PRESENT:
        clause = clause.left("advmod", times.frequency(dice))
    clause = clause.left("aux:pass", finite("be", tense, thing, "AUX"))
    return clause.left("nsubj:pass", thing)


def intention(dice: Dice) -> Tree:
    """`I plan to visit the museum`."""
    frame = dice.pick(ACTIONS)
    who = subject(dice, frame)
    aim = predicate(dice, frame, infinitive(frame.verb)).left("mark", TO)
    tense = any_tense(dice)
    verb = finite(dice.word(TAKING_INFINITIVE[tense]), tense, who)
    return verb.left("nsubj", who).right("xcomp", aim)


def report(dice: Dice) -> Tree:
    """`She says that we can wait outside`."""
    tense, who, frame = any_tense(dice), subject(dice, _PERSON), dice.pick(ACTIONS)
    auxiliary = dice.word("could would" if tense == PAST else "can will")
    said = predicate(dice, frame, infinitive(frame.verb))
    said = said.left("aux", word(auxiliary, "AUX", "VerbForm=Fin"))
    said = said.left("nsubj", subject(dice, frame)).left("mark", word("that", "SCONJ"))
    return finite(dice.word(TAKING_CLAUSE), tense, who).left("nsubj", who).right("ccomp", said)


def contrast(dice: Dice) -> Tree:
    """`Anna plants trees, but we plant roses`."""
    frame = dice.pick(_CONTRASTED)
    tense = any_tense(dice)
    first, second = (_habit(dice, frame, tense, singular) for singular in (True, False))
    return first.right("conj", second.left("cc", BUT).left("punct", COMMA))


def _habit(dice: Dice, frame: Frame, tense: str, third_singular: bool) -> Tree:
    who = subject(dice, frame, third_singular)
    return predicate(dice, frame, finite(frame.verb, tense, who), GENERIC).left("nsubj", who)
