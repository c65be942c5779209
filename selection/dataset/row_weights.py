"""The column of `--weights`: how many observations a row stands for, how precise or how important.

A frequency weight says that so many identical rows were observed, and the table is expanded to
them. A sampling weight says only how much a row matters beside the others. Such weights are scaled
to add up to Kish's effective number of rows, (sum w)^2 / sum w^2, so that no choice of their unit
can add evidence, and each row's likelihood is raised to its weight. A precision weight divides the
variance of its row's noise, as the size of a sample does that of its mean.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from occam.data.raw_columns import RawColumn, name_words
from occam.data.table import as_text
from occam.errors import InputError
from occam.record import Note
from selection.dataset.feature_columns import as_numbers
from selection.dataset.records import Target, WeightKind

MAX_EXPANDED = 100_000  # rows that a table may gain; beyond, likelihoods are raised to the counts
SMALL_COUNT = 3  # a table of counts has some cell this small, and rounded survey weights have none
_COUNTS = frozenset({"n", "freq", "frequency", "count", "counts", "cases", "num", "number"})
_COUNTS |= {"fweight", "fw", "nobs"}
_SURVEY = frozenset({"survey", "sampling", "sample", "design", "pop", "population", "ipw", "iptw"})
_JOINED_SURVEY = re.compile(r"pw|\w+(?:wt|wgt|weight)|wt\w+")


@dataclass(frozen=True)
class RowWeights:
    """The weights of the rows that are used, all positive, and what they were taken to mean."""

    column: str
    kind: WeightKind
    values: NDArray[np.float64]
    is_open: bool = False
    """Whether they are sampling weights only for want of a sign that they are anything else."""

    @classmethod
    def of(
        cls, column: RawColumn, values: NDArray[np.float64], kind: WeightKind | None, target: str
    ) -> Self:
        """Return the weights as `kind` or, without one, as they and their table suggest."""
        whole = not np.any(values % 1) and values.max() < 2**53
        if kind == "frequency" and not whole:
            raise InputError(
                f"--weight-kind frequency: {column.name!r} holds "
                f"{values[(values % 1).argmax()]:g}, which is no count of rows. Use "
                "--weight-kind sampling."
            )
        if kind is None and whole and _are_counts(column, values, target):
            kind = "frequency"
        return cls(column.name, kind or "sampling", values, is_open=kind is None)

    @property
    def total(self) -> float:
        """How many rows' worth of evidence the weights amount to."""
        if self.kind == "frequency":
            return float(self.values.sum())
        shares = self.values / self.values.max()
        return float(shares.sum() ** 2 / (shares @ shares))

    @property
    def repeats(self) -> NDArray[np.intp] | None:
        """How often each row occurs in the expanded table, if there is to be one."""
        expands = self.kind == "frequency" and self.total - len(self.values) <= MAX_EXPANDED
        return self.values.astype(np.intp) if expands else None

    @property
    def powers(self) -> NDArray[np.float64] | None:
        """The power of each row's likelihood, unless the table is expanded or the powers are 1."""
        if self.repeats is not None or (self.kind != "frequency" and np.ptp(self.values) == 0):
            return None
        shares = self.values / self.values.max()
        return np.asarray(shares * (self.total / shares.sum()))

    def given_to(self, target: Target) -> Target:
        """Return `target` with these weights."""
        if self.kind != "precision":
            return replace(target, weights=self.powers)
        return target.with_precisions(self.values)

    def note(self) -> Note:
        """Return the note that says how the weights were taken, and how to have it otherwise."""
        if self.kind == "precision":
            return precision_note(self.column)
        rows = f"the {len(self.values):,} rows"
        if self.kind == "frequency":
            said = (
                f"counts identical rows, so {rows} stand for {self.total:,.0f} observations. If it "
                "holds survey or importance weights, pass --weight-kind sampling."
            )
        else:
            said = (
                f"holds sampling weights, of which only the ratios matter: {rows} carry the "
                f"evidence of {self.total:,.0f}."
            )
            if not np.any(self.values % 1):
                said += " If it counts identical rows, pass --weight-kind frequency."
        return Note(code="weights", message=f"{self.column!r} {said}")


def precision_note(column: str, share: float = 0.0, gain: float | None = None) -> Note:
    """Return the note on precision weights.

    `share` of the variance is common to all rows. `gain` is the evidence, if that chose them.
    """
    common = f", but for {share:.0%} that all rows have" if share else ""
    message = f"{column!r} holds precisions: a row's variance is inverse to its weight{common}."
    if gain is not None:
        message += (
            f" That wins by {gain:,.1f} nats over even noise. If it holds survey weights, pass "
            "--weight-kind sampling."
        )
    return Note(code="weights", message=message)


def _are_counts(column: RawColumn, values: NDArray[np.float64], target: str) -> bool:
    """Return whether whole numbers count rows. In doubt they do not, which claims less evidence.

    The table must show it. A name only tells large counts from the totals of a population.
    """
    words, factor = set(name_words(column.name)), int(np.gcd.reduce(values.astype(np.int64)))
    surveyed = words & _SURVEY or any(map(_JOINED_SURVEY.fullmatch, words))
    small = not surveyed and factor == 1 and values.min() <= SMALL_COUNT
    return (factor < 10 if words & _COUNTS else small) and _is_tabulated(column, target)


def _is_tabulated(weights: RawColumn, target: str) -> bool:
    """Return whether the other columns list the cells of a contingency table.

    Each cell is there once, while most of the weight lies on rows that share their target with some
    row, and all their other values with another. Measurements and means of samples fail this. A
    column that differs in every row, as row numbers do, is no side of such a table.
    """
    table, counts = weights.table, as_numbers(weights, "--weights").values
    assert counts is not None
    others = (as_text(table.column(it)) for it in table.names if it not in (target, weights.name))
    sides = [as_text(table.column(target)), *(it for it in others if not it.is_unique().all())]
    cells = pl.DataFrame({str(at): each for at, each in enumerate(sides)})
    if cells.width < 2 or cells.is_duplicated().any():
        return False
    shared = (it.is_duplicated().to_numpy() for it in (cells[:, :1], cells[:, 1:]))
    return all(2 * np.nansum(counts[each]) > np.nansum(counts) for each in shared)
