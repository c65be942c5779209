"""The mix of constructions that makes `builtin:en-v1`."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from occam.result import Note
from probing.corpus.builtin import copular, cued, verbal
from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import FULL_STOP
from probing.corpus.builtin.trees import Tree, to_sentence
from probing.corpus.fingerprint import fingerprint
from probing.corpus.sentences import Corpus, Sentence, Word

SEED = 1
MAX_WORDS = 14  # longer sentences cost encoding time and add no labels of a new kind
_NAMING = ("NOUN", "PROPN", "ADJ")
_NEGATIVE = frozenset(("not", "never", "rarely", "seldom"))
_ASSERTIVE = frozenset(("some", "several"))

# How many sentences of each kind. Nearly half are cued, so that the word alone is not enough.
MIX: tuple[tuple[Callable[[Dice], Tree], int], ...] = (
    (cued.habit, 355),
    (cued.past_event, 70),
    (cued.past_by_agreement, 115),
    (cued.tag_question, 60),
    (cued.permission, 25),
    (cued.coordinated_steps, 150),
    (cued.ordered_steps, 120),
    (cued.conditional, 12),
    (cued.number_by_agreement, 85),
    (verbal.simple, 90),
    (verbal.ditransitive, 55),
    (verbal.negation, 45),
    (verbal.question, 45),
    (verbal.object_question, 25),
    (verbal.modal, 90),
    (verbal.command, 125),
    (verbal.perfect, 30),
    (verbal.progressive, 20),
    (verbal.passive, 30),
    (verbal.intention, 115),
    (verbal.report, 70),
    (verbal.contrast, 15),
    (copular.description, 35),
    (copular.verdict, 130),
    (copular.comparison, 18),
    (copular.existence, 92),
    (copular.object_relative, 45),
    (copular.subject_relative, 22),
)

SYNTHETIC = Note(
    code="synthetic_corpus",
    message="The built-in corpus is synthetic: a small grammar generated its sentences and labels. "
    "For results on real text, get a treebank from universaldependencies.org and pass "
    "--data path/to/treebank.",
)


def english(source: str) -> Corpus:
    dice = Dice(SEED)
    waiting = [construction for construction, count in MIX for _ in range(count)]
    sentences: dict[str, Sentence] = {}
    while waiting:
        # In random order, so that any stretch of the corpus is a fair sample of it.
        construction = waiting.pop(dice.pick(range(len(waiting))))
        name = f"en-v1-{len(sentences) + 1}"
        while True:
            sentence = to_sentence(name, _punctuated(construction(dice)))
            if sentence.text not in sentences and _reads_well(sentence):
                break
        sentences[sentence.text] = sentence
    splits = {"all": tuple(sentences.values())}
    return Corpus(source, splits, fingerprint(splits), (SYNTHETIC,))


def _punctuated(tree: Tree) -> Tree:
    ended = tree.after and tree.after[-1][0] == "punct"
    return tree if ended else tree.right("punct", FULL_STOP)


def _reads_well(sentence: Sentence) -> bool:
    words = sentence.words
    return len(words) <= MAX_WORDS and not (_repeats(words) or _clashes(words))


def _repeats(words: Sequence[Word]) -> bool:
    """`The cook cooks`, `these days these boys`, `let them in in the past`."""
    lemmas = [w.lemma for w in words if w.upos in _NAMING or w.lemma in ("this", "that")]
    lemmas += {w.lemma for w in words if w.upos == "VERB"}  # a contrast says its verb twice
    return len(set(lemmas)) < len(lemmas) or any(a.form == b.form for a, b in pairwise(words))


def _clashes(words: Sequence[Word]) -> bool:
    """`We help me`, `he does not drink some tea`."""
    persons = {(word.features.get("Person"), word.features.get("Case")) for word in words}
    lemmas = {word.lemma for word in words}
    reflexive = any({(person, "Nom"), (person, "Acc")} <= persons for person in "12")
    return reflexive or bool(lemmas & _NEGATIVE and lemmas & _ASSERTIVE)
