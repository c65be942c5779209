"""What a saved model knows of the table that it was fitted on, and how it reads new rows.

Saved selections and saved networks both find their columns here, and say what the fit never saw.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from occam.data import Table, read_table, table_from
from occam.data.raw_columns import columns_of
from occam.data.rules import ColumnRule
from occam.errors import InputError
from occam.record import Note
from occam.store.documents import M, validated
from occam.store.models import WHAT, Stored
from occam.wording import counted, listed
from selection.dataset.build import read_features
from selection.dataset.outcome import read_amounts
from selection.dataset.records import Feature, NewRows
from selection.dataset.spec import TableSpec, Task


class Input(BaseModel):
    """A column that the model needs: how to read it, and what the fit saw of it."""

    name: str
    rule: ColumnRule
    span: tuple[float, float] | None = None
    """The least and the greatest value of a number or a date."""
    had_missing: bool = False
    apart: tuple[float, ...] = ()
    """Missing-value codes and gross errors of the fit, which new rows read as missing too."""

    @classmethod
    def of(cls, feature: Feature) -> Self:
        """Return the record of a feature as it was fitted."""
        if feature.values is None:
            return cls(name=feature.name, rule=feature.rule)
        return cls(
            name=feature.name,
            rule=feature.rule,
            span=(np.nanmin(feature.values), np.nanmax(feature.values)),
            had_missing=bool(np.isnan(feature.values).any()),
            apart=feature.apart,
        )


class SavedFollowUp(BaseModel):
    """How long the rows of a survival model were followed."""

    longest: float
    times: list[float]
    """The times at which survival is predicted."""


class SavedDescription(BaseModel):
    """All that is stored with a model of a table, but for its arrays."""

    version: Literal[1, 2] = 2
    """Version 1 has no noise model, no groups and no values apart."""
    target: str
    task: Task
    classes: tuple[str, ...]
    inputs: list[Input]
    columns: tuple[str, ...]
    """All columns of the fitted table, in order. They name those of a file without a header."""
    has_header: bool
    leaks: list[str]
    """The inputs that gave the target away."""
    fitted_on: dict[str, str | int]
    family: str
    predictor: dict[str, Any]
    """The family's own description."""
    groups: list[Input] = []
    """The columns that have random effects. New rows need not have them."""
    exposure: str | None = None
    """The column that a count is a rate of."""
    follow_up: SavedFollowUp | None = None
    outcome: tuple[str, ...] = ()
    """The columns of --event and --weights, which new rows need no more than the target."""
    optional: list[Input] = []
    """The columns of other probable subsets. New rows need not have those either."""
    effect_unit: str = ""
    """As in the result."""
    amounts: tuple[float, ...] = ()
    """The number that each class is, for a numeric target that was fitted as classes."""


def description_of(stored: Stored, record: type[M]) -> M:
    """Return a stored description as `record`, unless it is from a newer version of Occam."""
    version = stored.description.get("version")
    if isinstance(version, int) and version > record.model_fields["version"].default:
        raise InputError(f"{stored.manifest} is from a newer version of Occam. Upgrade Occam.")
    return validated(record, stored.description, stored.manifest, WHAT)


def reading_spec(
    sep: str | None, header: bool | None, sheet: str | int | None, date_order: str | None
) -> TableSpec:
    """Return the options with which `predict` reads new rows, checked as those of a job are."""
    options = {"sep": sep, "header": header, "sheet": sheet, "date_order": date_order}
    return TableSpec.build({"data": "", **options})


def open_rows(data: Any, about: SavedDescription, spec: TableSpec) -> Table:
    """Return `data` as a table in which every input of the model can be found by name."""
    if isinstance(data, Table):
        table, named = data, True
    elif isinstance(data, str | os.PathLike):
        # A few new rows may be too few to tell a header by.
        expected = True if about.has_header else None
        header = expected if spec.header is None else spec.header
        table = read_table(data, sep=spec.sep, header=header, sheet=spec.sheet)
        named = table.has_header
    else:
        table, named = table_from(data), hasattr(data, "columns") or hasattr(data, "keys")
    table = replace(table, notes=(*table.notes, *_gap_notes(table)))
    has_layout = len(table.names) in _layouts(about)
    if not named and (about.inputs or about.groups or (about.optional and has_layout)):
        return _by_position(table, about)
    if absent := [each.name for each in about.inputs if not _has(table, each.name)]:
        raise _lacks(table, absent, about)
    return table


def with_optional(
    table: Table, about: SavedDescription, spec: TableSpec
) -> tuple[SavedDescription, list[Note]]:
    """Return the description with those optional columns as inputs that `table` can supply."""
    # A name that differs only in its case may be that of another fitted column.
    names, fitted = set(table.names), set(about.columns)
    spare = {name.casefold() for name in names - fitted}
    present = [it for it in about.optional if it.name in names or it.name.casefold() in spare]
    usable = _readable(table, present, spec)
    read = {each.name for each in usable}
    lacking = [repr(each.name) for each in about.optional if each.name not in read]
    message = (
        f"{table.source} has no usable column {listed(lacking, 'or')}, so the predictions average "
        f"over the subsets that do without {'it' if len(lacking) == 1 else 'them'}."
    )
    notes = [Note(code="fewer_subsets", message=message)] if lacking else []
    return about.model_copy(update={"inputs": [*about.inputs, *usable]}), notes


def _readable(table: Table, inputs: list[Input], spec: TableSpec) -> list[Input]:
    """Return the inputs that `table` can supply. Thousands are tried at once, and then halved."""
    try:
        read_features(table, {each.name: each.rule for each in inputs}, date_order=spec.date_order)
    except InputError:
        if not (half := len(inputs) // 2):
            return []
        return _readable(table, inputs[:half], spec) + _readable(table, inputs[half:], spec)
    return inputs


def read_inputs(table: Table, about: SavedDescription, spec: TableSpec) -> NewRows:
    """Return the model's inputs in every row of `table`, with notes on what the fit never saw."""
    rules = {each.name: each.rule for each in about.inputs}
    apart = {each.name: each.apart for each in about.inputs}
    rows = read_features(table, rules, date_order=spec.date_order, apart=apart)
    return replace(rows, notes=(*rows.notes, *_novelty_notes(table, rows.features, about)))


def read_groups(table: Table, about: SavedDescription) -> tuple[dict[str, Any], list[Note]]:
    """Return the rows' groups, for the columns with a random effect that `table` has."""
    rules = {each.name: each.rule for each in about.groups if _has(table, each.name)}
    codes = (
        {each.name: each.codes for each in read_features(table, rules).features} if rules else {}
    )
    new = [repr(each.name) for each in about.groups if each.name not in rules]
    for name, each in codes.items():
        new += _where(table, name, np.asarray(each) < 0)
    message = f"Rows of an unknown group are predicted as those of a typical one: {listed(new)}."
    return codes, [Note(code="new_groups", message=message)] if new else []


def read_exposure(table: Table, name: str) -> tuple[Any, list[Note]]:
    """Return each row's exposure. A table without that column gets 1, and so predicts rates."""
    if not _has(table, name):
        message = f"{table.source} has no {name!r}, so these are the counts for one unit of it."
        return np.ones(len(table)), [Note(code="unit_exposure", message=message)]
    values = read_amounts(next(columns_of(table, [table.find(name)])), "--exposure")
    if where := _where(table, name, np.isnan(values)):
        raise InputError(
            f"{table.source} lacks the exposure {where[0]}. Fill it in, or remove the column to "
            "predict the counts for one unit."
        )
    return values, []


def _gap_notes(table: Table) -> Iterator[Note]:
    """Yield a note if the reader skipped rows, where predictions pasted beside them would slip."""
    steps = np.diff(table.lines)
    if (steps == 1).all():
        return
    if table.dialect:  # a quoted cell may run over several lines
        for batch in table.batches(table.names):
            steps -= sum(it.str.count_matches(r"\r\n|\r|\n").to_numpy()[:-1] for it in batch)
    if len(rows := np.flatnonzero(steps > 1)):
        message = (
            f"{table.source} has blank or skipped rows between its data, first above "
            f"{table.place(int(rows[0]) + 1)}, and they get no prediction. To match predictions "
            "to rows, --copy an ID column; write NA in a row that is all missing."
        )
        yield Note(code="blank_rows", message=message)


def _layouts(about: SavedDescription) -> dict[int, tuple[str, ...]]:
    """Return the columns that a table without a header may have, by their number."""
    features = tuple(name for name in about.columns if name != about.target)
    bare = tuple(name for name in features if name not in about.outcome)
    return {len(each): each for each in (about.columns, features, bare)}


def _by_position(table: Table, about: SavedDescription) -> Table:
    """Return a table without a header under the names of the fitted table's columns."""
    layouts = _layouts(about)
    if len(table.names) not in layouts:
        raise InputError(
            f"{table.source} has {counted(len(table.names), 'column')} and no header. Give the "
            f"{len(about.columns):,} of the fitted table in order, with or without the target, "
            "or add a header."
        )
    names = layouts[len(table.names)]
    message = (
        f"{table.source} has no header, so its columns are taken to be those of the fitted table, "
        f"in order{'' if about.target in names else ', without the target'}."
    )
    notes = [note for note in table.notes if note.code != "no_header"]
    return replace(table, names=names, notes=(*notes, Note(code="by_position", message=message)))


def _has(table: Table, name: str) -> bool:
    try:
        table.find(name)
    except InputError:
        return False
    return True


def _lacks(table: Table, absent: Sequence[str], about: SavedDescription) -> InputError:
    remedy = f"Add or rename {'it' if len(absent) == 1 else 'them'}"
    if len(absent) == len(about.inputs) and table.dialect:
        remedy += "; if the file has no header, pass --no-header"
    return InputError(
        f"{table.source} has no column {listed(map(repr, absent), 'or')}, which the model needs. "
        f"{remedy}. It has {listed(map(repr, table.names))}."
    )


def _novelty_notes(
    table: Table, features: Sequence[Feature], about: SavedDescription
) -> Iterator[Note]:
    """Yield notes on what the fit never saw. `features` are in the order of the model's inputs."""
    outside, blank = [], []
    for feature, seen in zip(features, about.inputs, strict=True):
        if feature.values is None or seen.span is None:
            continue
        values = feature.values
        outside += _where(table, seen.name, (values < seen.span[0]) | (values > seen.span[1]))
        blank += _where(table, seen.name, np.isnan(values) & (not seen.had_missing))
    if outside:
        message = "Values lie outside the fitted range, where the model can only extrapolate: "
        yield Note(code="extrapolation", message=f"{message}{listed(outside)}.")
    if blank:
        message = "Values are missing where none was in the fit, and count as unknown: "
        yield Note(code="new_missing", message=f"{message}{listed(blank)}.")
    if about.leaks:
        message = (
            f"This model uses {listed(map(repr, about.leaks))}, which gave {about.target!r} away "
            "when it was fitted. Its intervals hold only if the same is true of these rows."
        )
        yield Note(code="leakage", message=message)


def _where(table: Table, name: str, marked: Any) -> list[str]:
    """Return the column's name with its first `marked` row, or nothing if none is marked."""
    rows = np.flatnonzero(marked)
    if not len(rows):
        return []
    count = f"{len(rows):,} rows, from " if len(rows) > 1 else ""
    return [f"{name!r} ({count}{table.place(int(rows[0]))})"]
