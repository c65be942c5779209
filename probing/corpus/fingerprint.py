"""A name for the content of a corpus that does not depend on how it was stored."""

import hashlib
from collections.abc import Mapping

from probing.corpus.sentences import Sentence, Word

_VERSION = b"occam-corpus-1\n"


def fingerprint(splits: Mapping[str, tuple[Sentence, ...]]) -> str:
    digest = hashlib.sha256(_VERSION)
    for name in sorted(splits):
        if len(splits) > 1:  # a lone split is named after its file, and a renamed file is the same
            digest.update(f"{name}\n\n".encode())
        for sentence in splits[name]:
            lines = [sentence.id, sentence.text, *map(_line, sentence.words), "\n"]
            digest.update("\n".join(lines).encode())
    return digest.hexdigest()


def _line(word: Word) -> str:
    features = "|".join(map("=".join, sorted(word.features.items())))
    head = "" if word.head is None else word.head
    return (
        f"{word.form}\t{word.start}\t{word.end}\t{word.lemma or ''}\t{word.upos or ''}\t"
        f"{features}\t{head}\t{word.deprel or ''}"
    )
