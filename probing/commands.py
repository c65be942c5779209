"""`probe properties`, which is not a job: it fits nothing."""

import json
from collections import Counter
from typing import Annotated

import typer
from rich.console import Group, RenderableType

from occam.command.console import clean_errors, show_notes, stdout
from occam.command.job import JsonFlag
from occam.report.page import Column, Table
from occam.report.terminal import plain, rich_table
from probing.spec import BUILTIN, RankSpec

_MAX_SHOWN = 6
_COLUMNS = (
    Column("Property"),
    Column("Words", numeric=True),
    Column("Classes", numeric=True),
    Column("Values"),
)


def properties(
    data: Annotated[str, typer.Option(metavar="D", help="A CoNLL-U file or folder.")] = BUILTIN,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help=RankSpec.model_fields["split"].description)
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List what can be probed in a corpus, with counts."""
    from probing.corpus import load_corpus
    from probing.properties import choose_split, count_labels

    with clean_errors():
        corpus = load_corpus(data)
        name, sentences = choose_split(corpus, split)
        counts = count_labels(sentences)
        words = sum(len(sentence.words) for sentence in sentences)
        show_notes(corpus.notes)
        if as_json:
            found = {
                each: {"n": labels.total(), "class_counts": dict(labels.most_common())}
                for each, labels in counts.items()
            }
            sizes = {"sentences": len(sentences), "words": words}
            head = {"schema": 1, "source": corpus.source, "split": name}
            print(json.dumps(head | sizes | {"properties": found}, indent=2))
            return
        title = f"{corpus.source}, split {name}: {len(sentences):,} sentences, {words:,} words"
        stdout().print(plain(title, "bold"))
        stdout().print(_table(counts))


def _table(counts: dict[str, Counter[str]]) -> RenderableType:
    minimum = RankSpec.model_fields["min_class_count"].default
    rows, scarce = [], set()
    for index, (name, labels) in enumerate(counts.items()):
        values = [f"{label} ({n:,})" for label, n in labels.most_common(_MAX_SHOWN)]
        more = ", ..." if len(labels) > _MAX_SHOWN else ""
        if sum(count >= minimum for count in labels.values()) < 2:
            scarce.add(index)
            name += " *"
        rows.append((name, f"{labels.total():,}", str(len(labels)), ", ".join(values) + more))
    table = rich_table(Table(_COLUMNS, rows, muted=frozenset(scarce)))
    footnote = f"* Has under two classes of {minimum} examples (see --min-class-count)."
    return Group(table, plain(footnote, "dim")) if scarce else table
