"""Dependency trees, built outwards from the head, and their conversion to sentences."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from probing.corpus.running_text import Row, build_sentence
from probing.corpus.sentences import Sentence

_NO_SPACE_BEFORE = (".", ",", "?", "n't")


class Tree(NamedTuple):
    form: str
    lemma: str
    upos: str
    features: Mapping[str, str]
    before: tuple[tuple[str, "Tree"], ...] = ()
    after: tuple[tuple[str, "Tree"], ...] = ()
    size: int = 1

    def left(self, deprel: str, dependent: "Tree") -> "Tree":
        """Add a dependent in front of all that is there."""
        form, lemma, upos, features, before, after, size = self
        before = ((deprel, dependent), *before)
        return Tree(form, lemma, upos, features, before, after, size + dependent.size)

    def right(self, deprel: str, dependent: "Tree") -> "Tree":
        """Add a dependent behind all that is there."""
        form, lemma, upos, features, before, after, size = self
        after = (*after, (deprel, dependent))
        return Tree(form, lemma, upos, features, before, after, size + dependent.size)


@cache
def word(form: str, upos: str, features: str = "", lemma: str = "") -> Tree:
    """`features` is written as in CoNLL-U. The lemma is the form unless given."""
    pairs = (pair.partition("=") for pair in sorted(features.split("|")) if pair)
    return Tree(form, lemma or form, upos, {name: value for name, _, value in pairs})


def to_sentence(name: str, tree: Tree) -> Sentence:
    nodes = list(_in_order(tree, "root", head=0, offset=0))
    following = [node.form for node, _, _ in nodes[1:]] + [""]
    rows: list[Row] = []
    for (node, deprel, head), after in zip(nodes, following, strict=True):
        # No word of the lexicon is an exception, as `hour` or `useful` would be.
        form = "an" if node.form == "a" and after[0] in "aeiou" else node.form
        if not rows:
            form = form.capitalize()
        spaced = after not in _NO_SPACE_BEFORE
        rows.append(Row(form, node.lemma, node.upos, node.features, head, deprel, spaced))
    return build_sentence(name, rows, {})


def _in_order(tree: Tree, deprel: str, head: int, offset: int) -> Iterator[tuple[Tree, str, int]]:
    """Each word with its relation and its head's position, where `offset` words come before."""
    position = offset + 1 + sum(dependent.size for _, dependent in tree.before)
    for relation, dependent in tree.before:
        yield from _in_order(dependent, relation, position, offset)
        offset += dependent.size
    yield tree, deprel, head
    offset += 1
    for relation, dependent in tree.after:
        yield from _in_order(dependent, relation, position, offset)
        offset += dependent.size
