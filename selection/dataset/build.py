"""From a file, a frame or a pair of arrays to a dataset, and from new rows to its features."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from occam import limits
from occam.data.cells import quoted
from occam.data.column_types import apply_rule
from occam.data.raw_columns import columns_of
from occam.data.readers import read_table
from occam.data.rules import UNSEEN, ColumnRule, DateOrder, NumberRule, separator_name
from occam.data.table import Table, table_from
from occam.errors import InputError
from occam.result import LeftOut
from occam.wording import MAX_NAMED, first_few
from selection.dataset.duplicate_columns import exclude_duplicate_columns
from selection.dataset.duplicate_rows import COPY, copies_are_shuffled, copies_note, duplicate_rows
from selection.dataset.feature_columns import (
    ColumnNotes,
    TypedColumn,
    cells_at,
    feature_of,
    make_feature,
)
from selection.dataset.groups import given_groupings, held_out_units, likely_groupings
from selection.dataset.orderings import find_orderings
from selection.dataset.outcome import find_outcome
from selection.dataset.records import Dataset, Feature, GroupColumn, NewRows
from selection.dataset.spec import Overrides, TableSpec
from selection.dataset.survival_tables import check_survival_table
from selection.dataset.target import FoundTarget

S = TypeVar("S", bound=TableSpec)


@dataclass(frozen=True)
class _TypedTable:
    """Every column of a table, each read on its own."""

    found: FoundTarget
    features: list[Feature]
    typed: dict[str, TypedColumn]
    remarks: ColumnNotes


def read_file(path: str | os.PathLike[str], spec: TableSpec) -> Table:
    """Return the table in a file, read with the `sep`, `header` and `sheet` of `spec`."""
    return read_table(path, sep=spec.sep, header=spec.header, sheet=spec.sheet)


def open_table(data: Any, spec: S) -> tuple[Table, S]:
    """Return a path, a frame or a pair `(x, y)` as a table, and the spec to build it with.

    For a pair, that spec has `y` as its target.
    """
    if isinstance(data, str | os.PathLike):
        return read_file(data, spec), spec
    if not (isinstance(data, tuple) and len(data) == 2):
        return table_from(data), spec
    inputs, y = table_from(data[0], source="x"), data[1]
    if len(getattr(y, "shape", [0])) != 1 or not hasattr(y, "__len__") or len(y) != len(inputs):
        raise InputError(f"y does not fit x. Give one value for each of its {len(inputs):,} rows.")
    table = with_target([*map(inputs.column, inputs.names)], inputs.names, y, spec.target)
    return table, spec.model_copy(update={"target": table.names[-1]})


def with_target(
    columns: Sequence[Any],
    names: Sequence[str],
    y: Any,
    target: str | None = None,
    source: str = "data",
) -> Table:
    """Return a table of `columns` and then `y`, under a name that none of them has."""
    own = getattr(y, "name", None)
    target = target or (own if isinstance(own, str) and own else "y")
    while target.strip() in map(str.strip, names):
        target += "_"
    return table_from(dict(enumerate([*columns, y])), [*names, target], source=source)


def load_dataset(
    spec: TableSpec, *, order_by: str | None = None, censoring: bool = False
) -> Dataset:
    """Return the file `spec.data` made ready to fit, as by `build_dataset`."""
    return build_dataset(read_file(spec.data, spec), spec, order_by=order_by, censoring=censoring)


def build_dataset(
    table: Table,
    spec: TableSpec,
    *,
    order_by: str | None = None,
    censoring: bool = False,
    screening: bool = True,
) -> Dataset:
    """Return a table made ready to fit: its target, typed features, groups and orderings.

    The spec's `data`, `sep`, `header` and `sheet` are not used.
    `order_by` is the column or columns of `--order-by`. With `censoring`, a target such as `<14.3`
    stays in as a bound, and is else refused. Without `screening`, features keep their codes, gross
    errors and lone rows, for a model whose inputs are fixed.
    """
    _check_width(table)
    limits.dense_matrix().check(8 * len(table) * len(table.names), f"{table.source}, as numbers,")
    overrides = Overrides.of(spec, table, order_by)
    columns = _read_columns(table, spec, overrides, censoring, screening)
    compared, target = _compared_columns(columns, overrides), columns.found.target
    weights = columns.found.weights
    counted = weights is not None and weights.kind == "frequency"  # its rows are meant to repeat
    copies = columns.found.rows[[] if counted else duplicate_rows(compared, target)]
    shuffled = len(copies) > 0 and copies_are_shuffled(compared, target)
    kept, distinct = np.delete(np.arange(len(table)), copies), table
    if len(copies):  # they also hide row numbers and lone rows, so every column is read anew
        distinct = table.only(kept)
        columns = _read_columns(distinct, spec, overrides, censoring, screening)
    features = exclude_duplicate_columns(columns.features)
    _check_usable(table, features, target.name)
    likely = None
    if weights is not None and counted:
        columns, likely = _expanded(table, columns, features, overrides, screening)
        features = exclude_duplicate_columns(columns.features)
    found, typed = columns.found, columns.typed
    given, group_notes = given_groupings(distinct, overrides.group_by, found.rows, features)
    if likely is None:
        likely = likely_groupings(features, typed, overrides, given)
    survival = found.target.task == "survival"
    warnings = () if survival else check_survival_table(found, features, typed, overrides)
    # Copies of a row are neighbours in any order, and rows that came late were followed less long.
    may_be_series = bool(overrides.order_by) or not (counted or survival)
    for feature in features:
        columns.remarks.add_missing(feature)
    return Dataset(
        table=table,
        rows=kept[found.rows],
        target=found.target,
        features=tuple(features),
        groups=held_out_units(given, len(found.rows)),
        notes=(
            *table.notes,
            *found.notes,
            *warnings,
            *group_notes,
            *columns.remarks.notes(),
            *([copies_note(table, copies)] if len(copies) else []),
        ),
        left_out=(
            *found.left_out,
            *([LeftOut(reason=COPY, count=len(copies))] if len(copies) else []),
        ),
        groupings=(*given, *likely),
        orderings=find_orderings(distinct, found, features, typed, overrides, shuffled)
        if may_be_series
        else (),
        rivals=found.rivals,
        outcome=tuple(overrides.outcome),
        open_weights=weights.column if weights and weights.is_open else None,
    )


def read_features(
    table: Table,
    rules: Mapping[str, ColumnRule],
    *,
    date_order: DateOrder | None = None,
    apart: Mapping[str, Sequence[float]] | None = None,
) -> NewRows:
    """Return every row of `table`, read by the rules of an earlier dataset's features.

    `rules` is `{feature.name: feature.rule}`, and other columns are ignored. `apart` gives, by
    name, the numbers that the fit read as missing.
    """
    found = [table.find(name, "The model needs all of its columns") for name in rules]
    marks = [rule.decimal for rule in rules.values() if isinstance(rule, NumberRule)]
    columns = columns_of(table, found, max(sorted(set(marks)), key=marks.count, default=None))
    remarks, features = ColumnNotes(), []
    for column, (name, rule) in zip(columns, rules.items(), strict=True):
        reading = apply_rule(column, rule, date_order)
        unreadable = reading.unreadable.tolist()
        if reading.values is not None and len(unreadable) * 2 > max(len(table), 2):
            raise InputError(
                f"{table.source}: the model expects a {rule.kind} in each cell, but "
                f"{cells_at(column, unreadable)}. Write the column as it was when fitting."
            )
        remarks.add_reading(column, reading)
        if reading.codes is not None and len(rows := np.flatnonzero(reading.codes == UNSEEN)):
            remarks.add("unseen_levels", cells_at(column, rows.tolist()))
        codes = tuple((apart or {}).get(name, ()))
        if reading.values is not None and (marked := np.isin(reading.values, codes)).any():
            remarks.add("known_apart", cells_at(column, np.flatnonzero(marked).tolist()))
            reading = replace(reading, values=np.where(marked, np.nan, reading.values))
        features.append(replace(feature_of(name, replace(reading, rule=rule)), apart=codes))
    return NewRows(tuple(features), (*table.notes, *remarks.notes()))


def _read_columns(
    table: Table, spec: TableSpec, overrides: Overrides, censoring: bool, screening: bool
) -> _TypedTable:
    found = find_outcome(table, spec, overrides, censoring)
    if found.target.name in overrides.keep:
        raise InputError(
            f"--keep: {found.target.name!r} is the target. Name another target with --target."
        )
    return _typed_table(table, found, overrides, screening)


def _expanded(
    table: Table,
    columns: _TypedTable,
    features: list[Feature],
    overrides: Overrides,
    screening: bool,
) -> tuple[_TypedTable, list[GroupColumn]]:
    """Return the columns with each row as often as its weight says, and the likely groupings.

    Those are found before, since the copies of a row would pass for a group of their own.
    """
    found, groupings = columns.found, likely_groupings(features, columns.typed, overrides, ())
    groupings = [each for each in groupings if each.role in ("identifier", "category")]
    if found.weights is None or (repeats := found.weights.repeats) is None:
        return columns, groupings
    places = np.repeat(np.arange(len(repeats)), repeats)
    groupings = [replace(each, codes=each.codes[places]) for each in groupings]
    return _typed_table(table, found.on(places), overrides, screening), groupings


def _typed_table(
    table: Table, found: FoundTarget, overrides: Overrides, screening: bool
) -> _TypedTable:
    features, typed, remarks = [], {}, ColumnNotes()
    remarks.add_reading(found.column, found.reading)
    for column in columns_of(table, [name for name in table.names if name != found.target.name]):
        feature, typed[column.name] = make_feature(
            column, found.rows, overrides, remarks, screening
        )
        features.append(feature)
    return _TypedTable(found, features, typed, remarks)


def _compared_columns(columns: _TypedTable, overrides: Overrides) -> list[NDArray[Any]]:
    """Return the columns in which copies agree: all but those that only number or name rows."""
    named = {*overrides.group_by, *overrides.keep, *overrides.order_by}
    readings = (
        each.reading
        for name, each in columns.typed.items()
        if name in named or not each.exclusion or each.exclusion[0] != "identifier"
    )
    cells = (each.values if each.codes is None else each.codes for each in readings)
    return [each for each in cells if each is not None]


def _check_width(table: Table) -> None:
    if len(table.names) == 1:
        hint = ""
        if table.dialect:
            hint = f" If no {separator_name(table.dialect.sep)} separates its cells, pass --sep."
        raise InputError(
            f"{table.source} has one column, {quoted(table.names[0])}, and a target needs "
            f"features beside it.{hint}"
        )


def _check_usable(table: Table, features: list[Feature], target: str) -> None:
    if all(feature.excluded is not None for feature in features):
        reasons = [f"{feature.name!r}: {feature.excluded}" for feature in features]
        raise InputError(
            f"{table.source} has no column that could explain {target!r} "
            f"({first_few(reasons, MAX_NAMED, '; ')}). --keep takes a column in."
        )
