"""The options of every job that takes a table."""

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from occam.data.rules import DateOrder, separator
from occam.errors import InputError
from occam.jobs.spec import Flag, NameOrNumber, Names, Repeated, Spec, Text

if TYPE_CHECKING:
    from occam.data.table import Table

Task = Literal["regression", "binary", "multiclass", "ordinal", "poisson", "survival"]
TaskChoice = Literal[
    "auto", "regression", "classification", "binary", "multiclass", "ordinal", "poisson", "survival"
]
IN_MEMORY = "-"
"""The `data` of a table in memory. The command that repeats such a run reads it from a pipe."""


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _a_path(text: str | None) -> str | None:
    if text in ("", "-"):
        raise ValueError(f"{text!r} is not a path. Name where to write.")
    return text


def _as_names(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


def _as_stored(names: list[str]) -> list[str] | str | None:
    return names if len(names) > 1 else names[0] if names else None


def _as_values(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(each) if isinstance(each, numbers.Real) else each for each in values]


RepeatedValues = Annotated[
    list[str], BeforeValidator(_as_values, json_schema_input_type=list[str | float] | str | float)
]
"""Cells of a table, which a job file or a Python call may give as numbers."""
Destination = Annotated[Text | None, AfterValidator(_a_path)]
GroupColumns = Annotated[
    list[str],
    BeforeValidator(_as_names, json_schema_input_type=list[str] | str | None),
    PlainSerializer(_as_stored),
    Field(json_schema_extra={"default": None}),
]
"""A list, stored as null for none and as a string for one, so that batch keys do not change."""


class TableSpec(Spec):
    """Which table, which target, and what overrides the inferred column types."""

    heading = "Reading a table"

    data: Annotated[Text, Flag("DATA", positional=True), Names.DATA]
    """The table: CSV or other delimited text, JSON Lines, Parquet, xlsx, xls, ods, ARFF, or a file
    of Stata, SPSS or SAS. - is standard input."""
    target: Annotated[str | None, Flag("COLUMN")] = None
    """The column to explain. Default: one named target, label, class or y, else the last."""
    task: Annotated[TaskChoice, BeforeValidator(_lower)] = "auto"
    """What kind of target it is. poisson is for counts, for which select features also tries
    count likelihoods under auto. ordinal and survival are for select features."""
    categorical: Annotated[Repeated, Flag("COLUMN")] = []
    """Read this column as categories. Repeatable, or separate the names with commas."""
    numeric: Annotated[Repeated, Flag("COLUMN")] = []
    """Read this column as numbers. Repeatable."""
    exclude: Annotated[Repeated, Flag("COLUMN")] = []
    """Leave this column out. Repeatable."""
    keep: Annotated[Repeated, Flag("COLUMN")] = []
    """Force this column into the model, even if it looks like an identifier. Repeatable."""
    group_by: Annotated[GroupColumns, Flag("COLUMN")] = []
    """Rows that share this column's value, such as a patient's, are not independent, and are held
    out together. Repeatable, for crossed or nested groups."""
    sep: Annotated[str | None, Flag("CHAR")] = None
    """What separates the cells: one character, tab or space. Default: found from the file."""
    header: bool | None = None
    """Whether the first row holds the column names. Default: found from the file."""
    sheet: Annotated[NameOrNumber, Flag("NAME")] = None
    """Which sheet of an xlsx, xls or ods workbook: its name, or its number from 1. Default: the
    first that is not much smaller than the others."""
    date_order: DateOrder | None = None
    """How to read a date such as 01/02/03 where its column does not settle it."""

    @field_validator("sep")
    @classmethod
    def _one_character(cls, sep: str | None) -> str | None:
        return sep if sep is None else separator(sep)

    @classmethod
    def for_data(cls, data: object, options: Mapping[str, Any]) -> Self:
        """Return the spec of a Python call, whose `data` is a path or is in memory."""
        if data is None:
            raise InputError("The data are None. Give a path, a DataFrame or a pair (x, y).")
        is_path = isinstance(data, str | os.PathLike)
        return cls.build({"data": data if is_path else IN_MEMORY, **options})


class OutcomeSpec(TableSpec):
    """The columns that complete a target, and the order of its classes."""

    heading = "Survival times, ordered classes, rates and weights"

    event: Annotated[str | None, Flag("COLUMN")] = None
    """The target is the time to an event, and this column says whether the event came or the row
    was censored: 0/1, 1/2, true/false, or words such as dead and alive."""
    event_value: Annotated[RepeatedValues, Flag("VALUE")] = []
    """The value of --event that is the event. All others are censored. Repeatable."""
    levels: Annotated[RepeatedValues, Flag("A,B,C")] = []
    """The target's classes, from lowest to highest. Default: the order of numbers, or of usual
    words such as low, medium and high."""
    exposure: Annotated[str | None, Flag("COLUMN")] = None
    """The target is a count, and this column is the time or the population that it was counted
    in. The columns then explain the rate."""
    weights: Annotated[str | None, Flag("COLUMN")] = None
    """How many identical rows each row stands for, its precision, or its weight in a survey."""
    weight_kind: Literal["auto", "frequency", "precision", "sampling"] = "auto"
    """Frequency weights count rows, precision weights divide a row's variance, and sampling weights
    say how much a row matters. auto goes by the table and the evidence, and says what it took."""

    @model_validator(mode="after")
    def _one_kind_of_target(self) -> Self:
        tasks = {
            "--event": (self.event is not None, "survival"),
            "--exposure": (self.exposure is not None, "poisson"),
            "--levels": (bool(self.levels), "ordinal"),
        }
        asked = {flag: task for flag, (given, task) in tasks.items() if given}
        if len(asked) > 1:
            raise ValueError(f"{' and '.join(asked)} are for different targets. Leave one out.")
        for flag, task in asked.items():
            if self.task not in ("auto", task):
                raise ValueError(f"{flag} is for --task {task}, not {self.task}. Leave one out.")
        if self.event_value and self.event is None:
            raise ValueError("--event-value needs the column that has it. Name that with --event.")
        if self.weight_kind != "auto" and self.weights is None:
            raise ValueError("--weight-kind needs a column of weights. Name it with --weights.")
        if self.weight_kind == "precision" and (asked or self.task not in ("auto", "regression")):
            raise ValueError(
                "--weight-kind precision is for a regression, whose noise has a variance of its "
                "own. Use frequency or sampling."
            )
        return self

    def leaves_task_open(self) -> bool:
        """Return whether no other option settles what kind of target this is."""
        return True


@dataclass(frozen=True)
class Overrides:
    """The columns that the flags name, as the table spells them."""

    categorical: frozenset[str]
    numeric: frozenset[str]
    exclude: frozenset[str]
    """Includes the columns of `group_by` and of `outcome`."""
    keep: frozenset[str]
    group_by: tuple[str, ...]
    order_by: tuple[str, ...]
    """The columns that together give one time, as in `year,month`."""
    date_order: DateOrder | None
    outcome: Mapping[str, str]
    """The columns that complete the target, each with its flag, such as `--event`."""

    @classmethod
    def of(cls, spec: TableSpec, table: "Table", order_by: str | None = None) -> "Overrides":
        """Return the columns that `spec` names, refusing unknown ones and flags that conflict."""
        flags = ("categorical", "numeric", "exclude", "keep")
        named = {f: frozenset(_columns(table, getattr(spec, f), f"--{f}")) for f in flags}
        for one, other in (("categorical", "numeric"), ("exclude", "keep")):
            if both := named[one] & named[other]:
                raise InputError(f"{min(both)!r} is given to --{one} and --{other}. Choose one.")
        group_by = _columns(table, spec.group_by, "--group-by")
        if both := named["keep"].intersection(group_by):
            raise InputError(f"{min(both)!r} is given to --group-by and --keep. Choose one.")
        outcome: dict[str, str] = {}
        for option in ("event", "exposure", "weights") if isinstance(spec, OutcomeSpec) else ():
            if (given := getattr(spec, option)) is not None:
                name = table.find(given, flag := f"--{option}")
                taken = dict.fromkeys(named["keep"], "--keep") | dict.fromkeys(
                    group_by, "--group-by"
                )
                if rival := (taken | outcome).get(name):
                    raise InputError(f"{name!r} is given to {flag} and {rival}. Choose one.")
                outcome[name] = flag
        named["exclude"] |= {*group_by, *outcome}
        order = _columns(table, [] if order_by is None else [order_by], "--order-by")
        return cls(
            **named, group_by=group_by, order_by=order, date_order=spec.date_order, outcome=outcome
        )

    def settles(self, name: str) -> bool:
        """Return whether a flag says what the column is, so that nothing is guessed about it."""
        flags = (self.categorical, self.numeric, self.exclude, self.keep)
        return any(name in flag for flag in flags)


def _columns(table: "Table", given: Sequence[str], flag: str) -> tuple[str, ...]:
    """Return the columns in `given`. `a,b` is two names, unless a column is called that."""
    whole = {name.casefold() for name in table.names}
    parts = (
        each for text in given for each in ([text] if text.casefold() in whole else text.split(","))
    )
    return tuple(dict.fromkeys(table.find(name, flag) for name in parts if name.strip()))
