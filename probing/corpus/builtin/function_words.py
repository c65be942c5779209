"""The closed classes, labelled as in UD English."""

from probing.corpus.builtin.inflection import adjective
from probing.corpus.builtin.trees import Tree, word

AND = word("and", "CCONJ")
BUT = word("but", "CCONJ")
COMMA = word(",", "PUNCT")
FULL_STOP = word(".", "PUNCT")
QUESTION_MARK = word("?", "PUNCT")
NOT = word("not", "PART", "Polarity=Neg")
NT = word("n't", "PART", "Polarity=Neg", "not")
TO = word("to", "PART")
NUMBERS = "two three four five six ten"

# Nominative, accusative, possessive.
_PRONOUNS = {
    "I": ("me", "my", "Number=Sing|Person=1"),
    "you": ("you", "your", "Person=2"),
    "he": ("him", "his", "Gender=Masc|Number=Sing|Person=3"),
    "she": ("her", "her", "Gender=Fem|Number=Sing|Person=3"),
    "it": ("it", "its", "Gender=Neut|Number=Sing|Person=3"),
    "we": ("us", "our", "Number=Plur|Person=1"),
    "they": ("them", "their", "Number=Plur|Person=3"),
}
_DETERMINERS = {
    "the": word("the", "DET", "Definite=Def|PronType=Art"),
    "a": word("a", "DET", "Definite=Ind|PronType=Art"),
    "this": word("this", "DET", "Number=Sing|PronType=Dem"),
    "that": word("that", "DET", "Number=Sing|PronType=Dem"),
    "these": word("these", "DET", "Number=Plur|PronType=Dem", "this"),
    "those": word("those", "DET", "Number=Plur|PronType=Dem", "that"),
    "some": word("some", "DET", "PronType=Ind"),
    "which": word("which", "DET", "PronType=Int"),
}
_ADVERB_FEATURES = {
    **dict.fromkeys(("there", "then"), "PronType=Dem"),
    **dict.fromkeys(("when", "why"), "PronType=Int"),
    **dict.fromkeys(("early", "late", "fast", "hard", "well"), "Degree=Pos"),
    "always": "PronType=Tot",
    "sometimes": "PronType=Ind",
    "never": "PronType=Neg",
}


def nominative(lemma: str) -> Tree:
    return word(lemma, "PRON", f"Case=Nom|{_PRONOUNS[lemma][2]}|PronType=Prs")


def accusative(lemma: str) -> Tree:
    form, _, features = _PRONOUNS[lemma]
    return word(form, "PRON", f"Case=Acc|{features}|PronType=Prs", lemma)


def possessive(lemma: str) -> Tree:
    _, form, features = _PRONOUNS[lemma]
    return word(form, "PRON", f"Case=Gen|{features}|Poss=Yes|PronType=Prs")


def demonstrative(form: str) -> Tree:
    return _DETERMINERS[form]._replace(upos="PRON")


def adverb(form: str) -> Tree:
    return word(form, "ADV", _ADVERB_FEATURES.get(form, ""))


def preposition(form: str, nominal: Tree) -> Tree:
    return nominal.left("case", word(form, "ADP"))


def determined(form: str, nominal: Tree) -> Tree:
    """Put a determiner, a quantity or a pronoun's possessive before `nominal`; `-` is nothing."""
    if form == "-":
        return nominal
    if form in _DETERMINERS:
        return nominal.left("det", _DETERMINERS[form])
    if form in _PRONOUNS:
        return nominal.left("nmod:poss", possessive(form))
    if form in ("several", "many"):
        return nominal.left("amod", adjective(form))
    return nominal.left("nummod", word(form, "NUM", "NumForm=Word|NumType=Card"))
