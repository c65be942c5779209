"""Which rows of a table are held out together: those of a group, or those of a stretch of time."""

from dataclasses import dataclass

import numpy as np

from occam.learner import Rows
from occam.ranking.splits import Splits
from occam.subsets.noise_models import Series
from occam.wording import counted, listed
from selection.dataset.records import Dataset
from selection.features.families import Selection
from selection.features.result import Scheme

MIN_GROUPS = 10  # fewer that the noise model found are too few to resample, or to fill the folds


@dataclass(frozen=True)
class RowSplits:
    """The splits of the rows that a selection fitted, and what they keep together."""

    splits: Splits
    scheme: Scheme = "rows"
    units: str | None = None
    """A phrase for the groups or the blocks of time. None where each row stands alone."""
    column: str | None = None
    """The columns that make the groups or tell the time, in quotes."""


def row_splits(dataset: Dataset, selection: Selection, seed: int) -> RowSplits:
    """Return splits that keep dependent rows together.

    The groups of `--group-by` come first, then time if one series runs through all rows, and then
    the groups that the noise model found. A selected category is a column to predict by, so its
    levels are not held out.
    """
    rows, noise = selection.noise.rows, selection.noise.problem.noise
    assert noise is not None
    if given := [repr(each.name) for each in dataset.groupings if each.role == "given"]:
        return _by_groups(dataset.groups[rows], listed(given), seed)
    series, named = noise.series, [each for each in dataset.orderings if each.given]
    if series is None and named:
        series = Series(named[0].name, named[0].times[rows])
    if series is None or series.within:
        found = [*noise.groups, *([series.within] if series and series.within else [])]
        counts = {each: len(np.unique(each.codes)) for each in found}
        ids = [it for it in found if it.name not in selection.selected and counts[it] >= MIN_GROUPS]
        if ids:
            coarsest = min(ids, key=counts.__getitem__)
            alone = -1 - np.arange(len(rows))
            codes = np.where(coarsest.codes < 0, alone, coarsest.codes)
            roles = {each.name: each.role for each in dataset.groupings}
            scheme: Scheme = "repeats" if roles.get(coarsest.name) == "replicates" else "groups"
            return _by_groups(codes, repr(coarsest.name), seed, scheme)
    if series is None:
        return RowSplits(Splits.of(np.arange(len(rows)), seed))
    splits = Splits.in_time(series.times, seed)
    column = None if series.name is None else repr(series.name)
    blocks = counted(int(splits.groups.max()) + 1, "block")
    units = f"{blocks} of time along {column or 'the rows'}"
    return RowSplits(splits, "later" if column else "stretches", units, column)


def _by_groups(codes: Rows, names: str, seed: int, scheme: Scheme = "groups") -> RowSplits:
    groups, numbers = np.unique(codes, return_inverse=True)
    units = f"{counted(len(groups), 'group')} of {names}"
    return RowSplits(Splits.of(numbers, seed), scheme, units, names)
