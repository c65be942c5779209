"""The mix of constructions that makes `builtin:en-v1`."""

from collections.abc import Callable

from occam.result import Note
from probing.corpus.builtin import copular, cued, verbal
from probing.corpus.builtin.dice import Dice
from probing.corpus.builtin.function_words import FULL_STOP
from probing.corpus.builtin.trees import Tree, to_sentence
from probing.corpus.fingerprint import fingerprint
from probing.corpus.sentences import Corpus, Sentence

SEED = 1
MAX_WORDS = 14  # longer sentences cost encoding time and add no labels of a new kind

# How many sentences of each kind. Nearly half are cued, so that knowing the word is not enough.
MIX: tuple[tuple[Callable[[Dice], Tree], int], ...] = (
    (cued.habit, 345),
    (cued.past_event, 70),
    (cued.past_by_agreement, 115),
    (cued.tag_question, 60),
    (cued.permission, 25),
    (cued.coordinated_steps, 150),
    (cued.ordered_steps, 120),
    (cued.number_by_agreement, 80),
    (verbal.simple, 130),
    (verbal.ditransitive, 50),
    (verbal.negation, 55),
    (verbal.question, 55),
    (verbal.object_question, 25),
    (verbal.modal, 100),
    (verbal.command, 105),
    (verbal.perfect, 35),
    (verbal.progressive, 25),
    (verbal.passive, 35),
    (verbal.intention, 110),
    (verbal.report, 65),
    (verbal.contrast, 15),
    (copular.description, 40),
    (copular.verdict, 100),
    (copular.comparison, 20),
    (copular.existence, 65),
    (copular.object_relative, 45),
    (copular.subject_relative, 25),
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
    """False for `the cook cooks`, `that that boy`, `we help me` and very long sentences."""
    words = sentence.words
    content = [word.lemma for word in words if word.upos in ("NOUN", "PROPN", "ADJ")]
    content += {word.lemma for word in words if word.upos == "VERB"}
    persons = {(word.features.get("Person"), word.features.get("Case")) for word in words}
    reflexive = any({(person, "Nom"), (person, "Acc")} <= persons for person in "12")
    content += [word.lemma for word in words if word.lemma in ("this", "that")]
    return len(words) <= MAX_WORDS and len(set(content)) == len(content) and not reflexive
