"""The forms of nouns, verbs and adjectives, in American spelling, with their UD features."""

from probing.corpus.builtin.trees import Tree, word

PAST, PRESENT = "Past", "Pres"

_VOWELS = "aeiou"
_SAME_PLURAL = "sheep deer moose bison fish salmon trout aircraft spacecraft series species"
_PLURALS = """child:children man:men woman:women foot:feet goose:geese knife:knives leaf:leaves
    scarf:scarves shelf:shelves wolf:wolves potato:potatoes tomato:tomatoes"""
_SAME_PAST = """bet broadcast burst cast cost cut forecast hit hurt let proofread put quit read
    reread reset set shed shut split spread upset"""
# Lemma, past, and the participle where it differs.
_PASTS = """beat:beat:beaten break:broke:broken bring:brought build:built
    buy:bought catch:caught do:did:done draw:drew:drawn drink:drank:drunk drive:drove:driven
    eat:ate:eaten feed:fed find:found fly:flew:flown forget:forgot:forgotten give:gave:given
    go:went:gone grow:grew:grown hang:hung have:had hear:heard hide:hid:hidden know:knew:known
    leave:left lend:lent light:lit lose:lost meet:met pay:paid ride:rode:ridden
    ring:rang:rung run:ran:run
    say:said see:saw:seen sell:sold send:sent show:showed:shown sing:sang:sung sit:sat sleep:slept
    stand:stood sweep:swept swim:swam:swum take:took:taken think:thought throw:threw:thrown
    wear:wore:worn write:wrote:written"""
_DOUBLING = """bag bet cut drop forget hit let map mop plan put quit reset run set shed ship shop
    shut sit split swim trap upset wrap"""

SAME_PLURAL = frozenset(_SAME_PLURAL.split())
_PLURAL = dict(entry.split(":") for entry in _PLURALS.split())
_PAST = {lemma: [lemma] for lemma in _SAME_PAST.split()} | {
    lemma: forms for lemma, *forms in (entry.split(":") for entry in _PASTS.split())
}
_DOUBLES = frozenset(_DOUBLING.split())
SAME_PAST = frozenset(lemma for lemma, forms in _PAST.items() if forms[0] == lemma)


def noun(lemma: str, plural: bool = False) -> Tree:
    if not plural:
        return word(lemma, "NOUN", "Number=Sing")
    form = lemma if lemma in SAME_PLURAL else _PLURAL.get(lemma) or _with_s(lemma)
    return word(form, "NOUN", "Number=Plur", lemma)


def adjective(lemma: str) -> Tree:
    return word(lemma, "ADJ", "Degree=Pos")


def graded(lemma: str, degree: str) -> Tree:
    """The comparative (`Cmp`) or superlative (`Sup`) of a short adjective."""
    form = _with_e(lemma) + ("r" if degree == "Cmp" else "st")
    return word(form, "ADJ", f"Degree={degree}", lemma)


def finite(lemma: str, tense: str, subject: Tree, upos: str = "VERB") -> Tree:
    """The verb that agrees with `subject`. After `you` nothing tells its number, so it has none."""
    person, number = subject.features.get("Person", "3"), subject.features.get("Number")
    features = f"Mood=Ind|Person={person}|Tense={tense}|VerbForm=Fin"
    if number:
        features += f"|Number={number}"
    return word(_finite_form(lemma, tense, person, number == "Sing"), upos, features, lemma)


def infinitive(lemma: str) -> Tree:
    return word(lemma, "VERB", "VerbForm=Inf")


def imperative(lemma: str) -> Tree:
    return word(lemma, "VERB", "Mood=Imp|VerbForm=Fin")


def past_participle(lemma: str, passive: bool = False) -> Tree:
    features = "Tense=Past|VerbForm=Part" + ("|Voice=Pass" if passive else "")
    return word(_past_forms(lemma)[-1], "VERB", features, lemma)


def present_participle(lemma: str) -> Tree:
    stem = _doubled(lemma).removesuffix("e")
    return word(f"{stem}ing", "VERB", "Tense=Pres|VerbForm=Part", lemma)


def _finite_form(lemma: str, tense: str, person: str, singular: bool) -> str:
    if lemma == "be":
        if tense == PAST:
            return "was" if singular else "were"
        return {"1": "am", "3": "is"}[person] if singular else "are"
    if tense == PAST:
        return _past_forms(lemma)[0]
    if singular and person == "3":
        return {"have": "has", "do": "does", "go": "goes"}.get(lemma) or _with_s(lemma)
    return lemma


def _past_forms(lemma: str) -> list[str]:
    return _PAST.get(lemma) or [f"{_with_e(_doubled(lemma))}d"]


def _doubled(lemma: str) -> str:
    return lemma + lemma[-1] if lemma in _DOUBLES else lemma


def _with_s(stem: str) -> str:
    needs_e = stem.endswith(("s", "x", "ch", "sh")) or _ends_in_consonant_y(stem)
    return f"{_with_e(stem) if needs_e else stem}s"


def _with_e(stem: str) -> str:
    return f"{stem[:-1]}ie" if _ends_in_consonant_y(stem) else f"{stem.removesuffix('e')}e"


def _ends_in_consonant_y(stem: str) -> bool:
    return stem.endswith("y") and stem[-2] not in _VOWELS
