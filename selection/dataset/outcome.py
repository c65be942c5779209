"""The target together with the columns that complete it: its event, its exposure and its weights.

A row that lacks any of them is left out, and none of them is a feature.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from occam.data.cells import quoted
from occam.data.raw_columns import RawColumn, columns_of, name_words
from occam.data.rules import DateRule
from occam.data.table import Table
from occam.errors import InputError
from occam.record import Note
from occam.result import LeftOut
from occam.wording import counted, listed
from selection.dataset.events import EventColumn, read_events
from selection.dataset.feature_columns import as_numbers
from selection.dataset.ordered_classes import given_order, in_order, known_order
from selection.dataset.records import EventCoding, Target
from selection.dataset.row_weights import RowWeights
from selection.dataset.spec import OutcomeSpec, Overrides, TableSpec, TaskChoice
from selection.dataset.survival_tables import PLAIN, time_score
from selection.dataset.target import FoundTarget, find_target

MAX_GRADES = 11  # a scale from 0 to 10; more whole values are a quantity
ROWS_A_GRADE = 5  # on average; with fewer, whole numbers are few because the table is short
_ENTRIES = frozenset({"start", "tstart", "entry", "enter", "begin"})
_EXITS = frozenset({"stop", "tstop", "exit", "end"})


def find_outcome(
    table: Table, spec: TableSpec, overrides: Overrides, censoring: bool
) -> FoundTarget:
    """Return the target and its rows, with all that the options of an `OutcomeSpec` add to it."""
    if not isinstance(spec, OutcomeSpec):
        return find_target(table, spec, overrides, censoring)
    columns = {flag: next(columns_of(table, [name])) for name, flag in overrides.outcome.items()}
    events = read_events(columns["--event"], spec.event_value) if "--event" in columns else None
    amounts = {flag: read_amounts(it, flag) for flag, it in columns.items() if flag != "--event"}
    usable = {flag: each > 0 for flag, each in amounts.items()}
    usable |= {"--event": events.known} if events else {}
    wanted = np.all([np.ones(len(table), bool), *usable.values()], axis=0)
    if not wanted.any():
        raise InputError(
            f"No row of {table.source} has a usable {listed(usable)}. Check those columns."
        )
    name = spec.target if spec.target or not events else _time_column(table, overrides)
    plain = spec.model_copy(update={"target": name, "task": _plain_task(spec)})
    found = find_target(table, plain, overrides, censoring, wanted)
    found.notes.extend(_unusable_notes(columns, usable))
    if not wanted.all():
        reason = f"no {listed((it[2:] for it in usable if not usable[it].all()), 'or')}"
        found.left_out.append(LeftOut(reason=reason, count=int((~wanted).sum())))
    if "--exposure" in amounts:
        found = _with_exposure(found, columns["--exposure"], amounts["--exposure"])
    if "--weights" in amounts:
        kind = None if spec.weight_kind == "auto" else spec.weight_kind
        values = amounts["--weights"][found.rows]
        weights = RowWeights.of(columns["--weights"], values, kind, found.target.name)
        notes = [
            it for it in found.notes if (it.code, weights.kind) != ("rare_classes", "frequency")
        ]
        target = weights.given_to(found.target)
        found = replace(found, target=target, weights=weights, notes=[*notes, weights.note()])
    if events or spec.task == "survival":
        return _as_survival(found, columns.get("--event"), events)
    return _with_order(found, spec, overrides)


def read_amounts(column: RawColumn, flag: str) -> NDArray[np.float64]:
    """Return a column of weights or exposures, which may be missing or 0 but not negative."""
    values = as_numbers(column, flag).values
    assert values is not None
    if len(rows := np.flatnonzero(values < 0)):
        raise InputError(
            f"{flag}: {column.name!r} is {quoted(column.cell(int(rows[0])))} on "
            f"{column.table.place(int(rows[0]))} of {column.table.source}, and cannot be negative. "
            "Correct it, or leave the cell blank."
        )
    return values


def _plain_task(spec: OutcomeSpec) -> TaskChoice:
    """Return the task under which the target's own column is read."""
    if spec.event is not None or spec.task == "survival":
        return "regression"
    if spec.levels or spec.task == "ordinal":
        return "classification"
    if spec.weight_kind == "precision":
        return "regression"
    return spec.task if spec.exposure is None else "poisson"


def _time_column(table: Table, overrides: Overrides) -> str:
    """Return the one column that is named like a follow-up time."""
    names = [it for it in table.names if it not in overrides.exclude and time_score(it) >= PLAIN]
    if len(names) != 1:
        hint = f", such as {listed(map(repr, names), 'or')}" if names else ""
        raise InputError(f"--event needs the column of times{hint}. Name it with --target.")
    return names[0]


def _unusable_notes(
    columns: dict[str, RawColumn], usable: dict[str, NDArray[np.bool_]]
) -> Iterator[Note]:
    for flag, mask in usable.items():
        if len(rows := np.flatnonzero(~mask)):
            column, state = columns[flag], "missing" if flag == "--event" else "missing or 0"
            message = (
                f"Left out {counted(len(rows), 'row')} whose {column.name!r}, the column of "
                f"{flag}, is {state}, the first on {column.table.place(int(rows[0]))}."
            )
            yield Note(code="missing_target", message=message)


def _with_exposure(
    found: FoundTarget, column: RawColumn, values: NDArray[np.float64]
) -> FoundTarget:
    counts = found.reading.values
    assert counts is not None
    if len(rows := np.flatnonzero((values == 0) & (counts > 0))):
        raise InputError(
            f"--exposure: {column.name!r} is 0 on {column.table.place(int(rows[0]))} of "
            f"{column.table.source}, where {found.target.name!r} is {counts[rows[0]]:g}. Nothing "
            "can be counted without exposure: correct it, or leave the cell blank."
        )
    target = replace(found.target, exposure=values[found.rows], exposure_name=column.name)
    return replace(found, target=target)


def _as_survival(
    found: FoundTarget, column: RawColumn | None, events: EventColumn | None
) -> FoundTarget:
    """Return times as a survival target. A time written as `>365` is censored too."""
    target, table = found.target, found.column.table
    times, sides = target.values, np.zeros(len(found.rows), np.int8)
    sides = sides if target.censored is None else target.censored
    what = f"The target {target.name!r} of {table.source}"
    if isinstance(found.reading.rule, DateRule):
        raise InputError(
            f"{what} holds dates. --event needs how long each row was followed: add a column of "
            "the days from its start, and name that with --target."
        )
    if len(wrong := found.rows[(times < 0) | (sides < 0)]):
        raise InputError(
            f"{what} is {quoted(found.column.cell(int(wrong[0])))} on "
            f"{table.place(int(wrong[0]))}, which is no time to an event. Correct it, or leave "
            "the cell blank."
        )
    _check_entry(found)
    coding = None
    if column and events:
        sides = np.maximum(sides, ~events.happened[found.rows]).astype(np.int8)
        coding = EventCoding(column.name, events.events, events.others)
    elif not sides.any():
        raise InputError(
            "--task survival needs the column that says whether each row's event came. Name it "
            "with --event."
        )
    if len(np.unique(times[sides == 0])) < 2:
        state = "no row has" if sides.all() else "only rows of one time have"
        raise InputError(
            f"{what}: {state} the event, which is too little to learn its timing from. Check "
            "--event, and --event-value."
        )
    target = replace(target, task="survival", censored=sides, event=coding)
    notes = [*found.notes, *_zero_notes(target), *_competing_notes(coding)]
    return replace(found, target=target, notes=notes)


def _check_entry(found: FoundTarget) -> None:
    """Refuse rows that each cover an interval, since their time at risk does not start at 0."""
    table = found.column.table
    if not _EXITS.intersection(name_words(found.target.name)):
        return
    for column in columns_of(table, [it for it in table.names if _ENTRIES & set(name_words(it))]):
        starts = column.plain[found.rows]
        if np.any(starts > 0) and np.all(starts <= found.target.values):
            raise InputError(
                f"The rows of {table.source} run from {column.name!r} to {found.target.name!r}. "
                "--event takes every row as at risk from time 0, and cannot model late entry or "
                "columns that change over time. Give one row for each subject, with its whole time."
            )


def _competing_notes(coding: EventCoding | None) -> Iterator[Note]:
    if coding and len(coding.others) > 1:
        message = (
            f"{listed(map(quoted, coding.others))} in {coding.column!r} all count as censored. If "
            "one is a competing event, the effects are on this cause's own hazard, and a survival "
            "curve is that of a world without the other cause."
        )
        yield Note(code="competing_events", message=message)


def _zero_notes(target: Target) -> Iterator[Note]:
    if count := int((target.values == 0).sum()):
        half = target.values[target.values > 0].min() / 2
        message = (
            f"{target.name!r} is 0 in {counted(count, 'row')}. Such a row is kept, as an event "
            f"before {half:g} or as censored then: half the least positive time."
        )
        yield Note(code="zero_times", message=message)


def _with_order(found: FoundTarget, spec: OutcomeSpec, overrides: Overrides) -> FoundTarget:
    """Return the target as `--task ordinal` asks, or with the other readings that it allows."""
    target, column = found.target, found.column
    is_open = spec.task == "auto" and spec.leaves_task_open() and not overrides.settles(target.name)
    if not target.classes:
        return replace(found, rivals=_grades(target)) if is_open else found
    if not (spec.levels or spec.task == "ordinal" or (is_open and len(target.classes) > 2)):
        return found
    if spec.levels:
        order: list[str] | None = given_order(column, target.classes, spec.levels)
    else:
        order = known_order(column, target.classes)
    if order is None and spec.task == "ordinal":
        raise InputError(
            f"--task ordinal: nothing shows the order of {listed(map(quoted, target.classes))} in "
            f"{target.name!r}. Name them from lowest to highest with --levels."
        )
    if order is None:
        return found
    rivals = (target,) if spec.task == "auto" and len(order) > 2 else ()
    return replace(found, target=in_order(target, order), rivals=rivals)


def _grades(target: Target) -> tuple[Target, ...]:
    """Return a target of few whole values as ordered classes, and as plain ones."""
    values, codes = np.unique(target.values, return_inverse=True)
    few = 2 < len(values) <= min(MAX_GRADES, len(codes) / ROWS_A_GRADE)
    is_plain = target.task == "regression" and target.censored is None and target.precisions is None
    if not is_plain or not few or np.any(values % 1):
        return ()
    names = tuple(f"{each + 0.0:.0f}" for each in values)
    ordered = replace(target, task="ordinal", values=codes.astype(np.int64), classes=names)
    ordered = replace(ordered, amounts=tuple(values.tolist()))
    return ordered, replace(ordered, task="multiclass")
