"""What can be probed in a corpus: part of speech, and every morphological feature."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from occam.errors import InputError, suggest
from probing.corpus import Corpus, Sentence, Word

UPOS = "upos"
ALL_SPLITS = "all"


def label_of(word: Word, name: str) -> str | None:
    return word.upos if name == UPOS else word.features.get(name)


def count_labels(sentences: Iterable[Sentence]) -> dict[str, Counter[str]]:
    """For each property, `upos` first, how many words carry each of its values."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        for word in sentence.words:
            if word.upos is not None:
                counts[UPOS][word.upos] += 1
            for name, value in word.features.items():
                counts[name][value] += 1
    return {name: counts[name] for name in sorted(counts, key=lambda name: (name != UPOS, name))}


def resolve_property(name: str, available: Sequence[str], source: str) -> str:
    """The corpus's own spelling of `name`, which may be in any letter case."""
    if name in available:
        return name
    folded = {each.casefold(): each for each in available}
    wanted = UPOS if name.casefold() == "pos" else name.casefold()
    if wanted in folded:
        return folded[wanted]
    if not available:
        raise InputError(f"{source} has no UPOS tags and no features. Give a labelled treebank.")
    raise InputError(f"--property {name}: no word in {source} has it. {suggest(name, available)}")


def choose_split(corpus: Corpus, name: str | None) -> tuple[str, tuple[Sentence, ...]]:
    """By default `train` where there is one, else all that was given."""
    name = name or ("train" if "train" in corpus.splits else ALL_SPLITS)
    if name == ALL_SPLITS:
        return name, tuple(sentence for split in corpus.splits.values() for sentence in split)
    if name not in corpus.splits:
        known = dict.fromkeys([*corpus.splits, ALL_SPLITS])
        raise InputError(f"--split {name}: {corpus.source} has none. {suggest(name, known)}")
    return name, corpus.splits[name]
