"""Word-level examples from a corpus, and the passages that an encoder has to read for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from occam.jobs.journal import Journal
from probing.corpus import Corpus, Sentence
from probing.encoder import Passage
from probing.properties import choose_split, count_labels, label_of, resolve_property
from probing.sampling import choose_examples, list_counts
from probing.spec import RankSpec
from probing.study import Examples, Labels, encode

_FORM_DECIDES = 0.9  # the share of examples that their form's commonest label gets right
_MIN_REPEATED = 20  # examples of repeated forms, under which that share means little


@dataclass(frozen=True)
class WordStudy:
    split: str
    examples: list[Examples]
    passages: list[Passage]
    """Only sentences that hold an example. Their spans, in order, are a representation's rows."""


@dataclass(frozen=True)
class _Example:
    place: tuple[int, int]
    """The index of the sentence, and of the word in it."""
    label: str
    form: str


def study_words(corpus: Corpus, spec: RankSpec, journal: Journal) -> WordStudy:
    split, sentences = choose_split(corpus, spec.split)
    counts = count_labels(sentences)
    source = corpus.source if len(corpus.splits) == 1 else f"{corpus.source} (split {split})"
    names = dict.fromkeys(resolve_property(name, list(counts), source) for name in spec.property)
    chosen = {name: _choose(name, sentences, spec, journal) for name in names}
    if sum(map(len, corpus.splits.values())) > len(sentences):
        _note_other_splits(corpus, split, {name: counts[name] for name in names}, journal)

    places = sorted({example.place for examples in chosen.values() for example in examples})
    rows = {place: row for row, place in enumerate(places)}
    passages = []
    for index, group in groupby(places, key=lambda place: place[0]):
        words = [sentences[index].words[position] for _, position in group]
        passages.append(Passage(sentences[index].text, tuple((w.start, w.end) for w in words)))
    examples = [
        Examples(
            property=name,
            labels=Labels.of_classes([example.label for example in found]),
            rows=np.array([rows[example.place] for example in found]),
            units=encode([example.place[0] for example in found]),
            forms=encode([example.form for example in found]),
        )
        for name, found in chosen.items()
    ]
    return WordStudy(split, examples, passages)


def _choose(
    name: str, sentences: Sequence[Sentence], spec: RankSpec, journal: Journal
) -> list[_Example]:
    labelled = [
        _Example((index, position), label, word.form.lower())
        for index, sentence in enumerate(sentences)
        for position, word in enumerate(sentence.words)
        if (label := label_of(word, name)) is not None
    ]
    labels, forms = [each.label for each in labelled], [each.form for each in labelled]
    several = Counter(label for label in labels if "," in label)
    if several:
        journal.note(
            "multi_valued",
            f"{name}: {several.total():,} words have several values. Each combination is a class "
            f"of its own: {list_counts(several)}.",
        )
    indices = choose_examples(name, len(labelled), spec, journal, classes=labels, forms=forms)
    chosen = [labelled[index] for index in indices]
    _note_if_form_decides(name, chosen, journal)
    return chosen


def _note_if_form_decides(name: str, examples: Sequence[_Example], journal: Journal) -> None:
    """A form seen once is always "right", so only repeated forms count."""
    by_form: dict[str, Counter[str]] = {}
    for example in examples:
        by_form.setdefault(example.form, Counter())[example.label] += 1
    repeated = [labels for labels in by_form.values() if labels.total() > 1]
    total = sum(labels.total() for labels in repeated)
    right = sum(max(labels.values()) for labels in repeated)
    majority = max(sum(repeated, Counter()).values(), default=0)
    informative = right - majority >= (total - majority) / 2 > 0
    if total >= _MIN_REPEATED and right >= _FORM_DECIDES * total and informative:
        journal.note(
            "form_decides",
            f"{name}: the word's form alone nearly decides the label (a repeated form's commonest "
            f"label is right {right / total:.1%} of the time), so a probe can win by knowing the "
            "word. --one-per-type keeps one example of each form.",
        )


def _note_other_splits(
    corpus: Corpus, split: str, used: dict[str, Counter[str]], journal: Journal
) -> None:
    others = {name: sentences for name, sentences in corpus.splits.items() if name != split}
    journal.note(
        "split", f"Using the split {split}, not {' or '.join(others)}. --split changes this."
    )
    elsewhere = count_labels(sentence for sentences in others.values() for sentence in sentences)
    for name, counts in used.items():
        found = elsewhere.get(name, Counter())
        journal.leave_out("in another split (--split)", found.total(), name)
        unseen = Counter({label: count for label, count in found.items() if label not in counts})
        if unseen:
            journal.note(
                "unseen_classes",
                f"{name}: left out the classes that occur only outside {split}: "
                f"{list_counts(unseen)}.",
            )
