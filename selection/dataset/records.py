"""What a selection job fits: a target and typed features, over the same rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from occam.data.rules import ColumnRule, LevelRule
from occam.data.table import Table
from occam.record import Note
from occam.result import Data, LeftOut, Ranking
from occam.subsets.noise_models import NoiseModel
from occam.subsets.observations import Observations
from selection.dataset.spec import Task

WeightKind = Literal["frequency", "sampling", "precision"]
FeatureType = Literal["numeric", "categorical", "date", "identifier", "text", "constant"]


@dataclass(frozen=True, eq=False)
class Feature:
    """One input column. One that is not excluded has `values` or `codes`, and is not constant."""

    name: str
    type: FeatureType
    rule: ColumnRule
    values: NDArray[np.float64] | None = None
    """The numbers of a numeric or date column, NaN where missing. Dates are days since 1970."""
    codes: NDArray[np.int32] | None = None
    """The indices into `levels` of a categorical column. In new rows, -1 is an unseen level."""
    excluded: str | None = None
    """Why the column takes no part."""
    forced: bool = False
    """Whether `--keep` puts it in every model."""
    apart: tuple[float, ...] = ()
    """Missing-value codes and gross errors among its numbers. They are NaN in `values`."""
    copy_of: str | None = None
    """If it is excluded as a copy, the column that takes part in its place."""

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels, in an order that does not depend on the rows. `(missing)` comes last."""
        return self.rule.names if isinstance(self.rule, LevelRule) else ()

    def on(self, rows: NDArray[np.int64]) -> "Feature":
        """Return this usable feature over these rows alone. Levels keep their numbers."""
        if self.codes is None:
            return replace(self, values=cells(self)[rows])
        return replace(self, codes=self.codes[rows])


def cells(feature: Feature) -> NDArray[Any]:
    """Return the numbers, or the codes of the levels, of a feature that is not excluded."""
    found = feature.values if feature.codes is None else feature.codes
    assert found is not None
    return found


def ranking_of(
    labels: NDArray[Any], classes: Sequence[str], censored: NDArray[np.int8] | None = None
) -> Ranking:
    """Return the record of which labels a ranking is on: their count, classes and digest."""
    counts = None
    if classes:
        tally = np.bincount(labels, minlength=len(classes)).tolist()
        counts = dict(zip(classes, tally, strict=True))
    sides = b"" if censored is None else censored.tobytes()
    fingerprint = hashlib.sha256(labels.tobytes() + sides).hexdigest()
    return Ranking(n=len(labels), class_counts=counts, fingerprint=fingerprint)


@dataclass(frozen=True)
class EventCoding:
    """The column of `--event`, with the values that were taken as the event and as censoring."""

    column: str
    events: tuple[str, ...]
    others: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Target:
    """The column to explain. None of it is missing."""

    name: str
    task: Task
    values: NDArray[np.float64] | NDArray[np.int64]
    """Numbers, or indices of `classes` where there are any. Ordinal classes run upwards."""
    classes: tuple[str, ...]
    censored: NDArray[np.int8] | None = None
    """-1 where the true number lies below its entry in `values`, 1 above it, and 0 at it. None
    where every row is exact. A survival time that has no event lies above its entry."""
    event: EventCoding | None = None
    exposure: NDArray[np.float64] | None = None
    """What each count was counted in, from the column `exposure_name`."""
    exposure_name: str | None = None
    weights: NDArray[np.float64] | None = None
    """How many rows each row counts for. None where each counts once, as in an expanded table."""
    amounts: tuple[float, ...] = ()
    """The number that each class is, where a numeric target is fitted as classes unasked. Such a
    target is still predicted and scored as a number."""
    precisions: NDArray[np.float64] | None = None
    """What divides each row's variance of normal noise. The variances have a mean of 1."""

    @property
    def events(self) -> NDArray[np.bool_]:
        """Whether each row's value is exact, as the time of an event is."""
        return np.ones(len(self.values), bool) if self.censored is None else self.censored == 0

    @property
    def row_weights(self) -> NDArray[np.float64]:
        """How many rows each row counts for."""
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @property
    def unordered_classes(self) -> int:
        """The number of classes that each have effects of their own; 0 for any other target."""
        return 0 if self.task == "ordinal" else len(self.classes)

    def as_quantity(self) -> "Target":
        """Return a target that has `amounts` as those numbers."""
        values = np.array(self.amounts)[self.values.astype(np.intp)]
        return replace(self, task="regression", values=values, classes=(), amounts=())

    def under(self, noise: NoiseModel, scaling: tuple[float, float] | None = None) -> Observations:
        """Return the target under a noise model."""
        return Observations(
            noise,
            self.values,
            len(self.classes),
            self.censored,
            scaling,
            self.exposure,
            self.weights,
            self.precisions,
        )

    def on(self, rows: NDArray[np.int64]) -> "Target":
        """Return the target of these rows alone. Classes keep their numbers."""
        censored = None if self.censored is None else self.censored[rows]
        if censored is not None and not censored.any():
            censored = None
        arrays = {name: getattr(self, name) for name in ("exposure", "weights", "precisions")}
        kept = {name: each[rows] for name, each in arrays.items() if each is not None}
        return replace(self, values=self.values[rows], censored=censored, **kept)

    def with_precisions(self, precisions: NDArray[np.float64]) -> "Target":
        """Return the target whose rows count once, with variances inverse to `precisions`."""
        shares = precisions / precisions.max()
        return replace(self, weights=None, precisions=shares * np.mean(1 / shares))


@dataclass(frozen=True, eq=False)
class GroupColumn:
    """A column whose equal cells may mark rows that share a random effect."""

    name: str
    role: Literal["given", "identifier", "category", "number", "replicates"]
    """`given` by `--group-by`. An `identifier` names subjects or sites, and is no feature. A
    `category` has too many levels for a term of its own. A `number` is a usable feature of whole,
    repeating values, which may be an id under another name. `replicates` are rows that share their
    features, and no column."""
    rule: LevelRule
    codes: NDArray[np.int32]
    """For each row, the index of its group in `rule.names`, or -1 for a row that is in none.
    The rule of `replicates` is empty, and their groups are numbered from 0."""


@dataclass(frozen=True, eq=False)
class Ordering:
    """An order of the rows, not made from the target, along which the noise may be correlated."""

    name: str | None
    """The column, several as in `year, month`, or None for the order of the file's rows."""
    times: NDArray[np.float64]
    """The time of each row. Rows may share one, and NaN is an unknown one."""
    given: bool = False
    """Whether `--order-by` names it."""
    sorted_by: tuple[str, ...] = ()
    """Features that are no measure of time, and by which this order sorts the rows."""
    panels: tuple[tuple[str, NDArray[np.int32]], ...] = ()
    """Columns that may divide the rows into separate series, each with the series of every row."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table made ready to fit."""

    table: Table
    rows: NDArray[np.int64]
    """The rows of `table` that are used. Every array here has one entry for each. A row
    occurs as often as its frequency weight says."""
    target: Target
    features: tuple[Feature, ...]
    """One for each column but the target, in the table's order."""
    groups: NDArray[np.int64]
    """Each row's group under `--group-by`, numbered from 0 without gaps; else the row's place."""
    notes: tuple[Note, ...]
    """The notes of every step of the reading, with the table's own first."""
    left_out: tuple[LeftOut, ...]
    groupings: tuple[GroupColumn, ...] = ()
    """The ways in which rows may be grouped, with those of `--group-by` first."""
    orderings: tuple[Ordering, ...] = ()
    """The orders along which rows may form series, best first."""
    rivals: tuple[Target, ...] = ()
    """Other readings of the target's column, such as ordered classes, for the evidence to weigh."""
    outcome: tuple[str, ...] = ()
    """The columns of `--event`, `--exposure` and `--weights`."""
    open_weights: str | None = None
    """The column of sampling weights that the evidence may yet read as precisions."""

    @property
    def n(self) -> int:
        """The number of rows that are used."""
        return len(self.rows)

    @property
    def usable(self) -> tuple[Feature, ...]:
        """The features that are not excluded. There is at least one."""
        return tuple(feature for feature in self.features if feature.excluded is None)

    @property
    def data(self) -> Data:
        """The `data` part of a result."""
        return Data(
            source=self.table.source,
            fingerprint=self.table.fingerprint,
            n=self.n,
            left_out=list(self.left_out),
        )


@dataclass(frozen=True, eq=False)
class NewRows:
    """Every row of another table, read by stored rules."""

    features: tuple[Feature, ...]
    """One for each rule, in the order of the rules."""
    notes: tuple[Note, ...]
