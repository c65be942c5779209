"""`occam cache`: list or clear the stored representations and exported models."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated

import typer
from rich.filesize import decimal

from occam import limits
from occam.cli.app import JsonFlag, QuietFlag, StrictCommand, examples_epilog, option
from occam.cli.console import clean_errors, print_text, stdout
from occam.errors import InputError, suggest
from occam.report.document import Column, TextTable
from occam.report.terminal import plain, rich_table
from occam.store.cache import EntryDescription, forget_facts, sweep
from occam.store.eviction import CacheEntry, entries, remove
from occam.store.files import cache_folder
from occam.store.receipts import forget_missing
from occam.wording import counted

_COLUMNS = (
    Column("Model"),
    Column("Rows", numeric=True),
    Column("Layers"),
    Column("Pooling"),
    Column("Precision"),
    Column("Size", numeric=True),
    Column("Last used"),
)
_Model = Annotated[
    str | None, option("M", "Delete only this model's: a short name, a hub id or a folder.")
]

cache_app = typer.Typer(
    help="OCCAM_CACHE_DIR moves them. Past OCCAM_MAX_CACHE_BYTES, the least recently used go.",
    epilog=examples_epilog(["occam cache", "occam cache clear --model bert-base"]),
    add_completion=False,
    rich_markup_mode=None,
)


@cache_app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand is None:
        list_entries(as_json)


@cache_app.command("list")
def list_entries(as_json: JsonFlag = False) -> None:
    """Show the entries, the most recently used first."""
    with clean_errors():
        found, size = entries(), limits.CACHE_BYTES.value
        if as_json:
            _print_json("cache", entries=found)
            return
        if found:
            stdout().print(rich_table(TextTable(_COLUMNS, [_cells(entry) for entry in found])), "")
        _say(f"{_amount(found)} of at most {decimal(size)} in {cache_folder()}")


@cache_app.command(cls=StrictCommand)
def clear(model: _Model = None, as_json: JsonFlag = False, quiet: QuietFlag = False) -> None:
    """Delete the entries. Downloaded models and other files in the folder stay."""
    with clean_errors():
        chosen = entries() if model is None else _of_model(entries(), model)
        removed = remove(chosen)
        sweep()
        forget_missing()
        if model is None:
            forget_facts()
        busy = [entry for entry in chosen if entry not in removed]
        if as_json:
            _print_json("cache.clear", cleared=removed, kept=busy)
            return
        if not quiet:
            _say(f"Cleared {_amount(removed)} from {cache_folder()}")
        if busy:
            _say(f"Kept {_amount(busy)} that a running job needs.")


def _of_model(found: Sequence[CacheEntry], model: str) -> list[CacheEntry]:
    chosen = [entry for entry in found if entry.is_of(model)]
    models = sorted({entry.description.model for entry in found if entry.description})
    if models and not chosen:
        raise InputError(f"--model {model}: the cache holds none of it. {suggest(model, models)}")
    return chosen


def _print_json(kind: str, **groups: Sequence[CacheEntry]) -> None:
    lists = {name: [_fields(each) for each in group] for name, group in groups.items()}
    document = {"schema": 1, "kind": kind, "folder": str(cache_folder())}
    document |= {"max_bytes": limits.CACHE_BYTES.value, **lists}
    print_text(json.dumps(document, indent=2) + "\n")


def _say(line: str) -> None:
    stdout().print(plain(line), soft_wrap=True)


def _amount(found: Sequence[CacheEntry]) -> str:
    size = decimal(sum(entry.size for entry in found))
    return f"{counted(len(found), 'entry', 'entries')} ({size})"


def _fields(entry: CacheEntry) -> dict[str, object]:
    known = entry.description.model_dump() if entry.description else {}
    return {
        **{name: known.get(name) for name in EntryDescription.model_fields if name != "aliases"},
        "kind": entry.kind,
        "layers": entry.layers,
        "bytes": entry.size,
        "last_used": entry.last_used.isoformat(timespec="seconds"),
        "folder": str(entry.folder),
    }


def _cells(entry: CacheEntry) -> list[str]:
    stored = [decimal(entry.size), f"{entry.last_used.astimezone():%Y-%m-%d}"]
    if (held := entry.description) is None:
        return ["(unfinished or damaged)", "", "", "", "", *stored]
    precision = f"{held.precision} onnx" if held.backend == "onnx" else held.precision
    if entry.kind == "graph":
        return [f"{held.model} (graph)", "", "all", "", precision, *stored]
    rows = f"{held.words:,}"
    return [held.model, rows, _ranges(entry.layers), held.pooling, precision, *stored]


def _ranges(layers: Sequence[int]) -> str:
    """Return layers as ranges: 0, 1, 2 and 8 give `0-2,8`."""
    runs = groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0])
    members = ([layer for _, layer in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in members)
