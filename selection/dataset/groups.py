"""Which rows belong together: by `--group-by`, or by a column that looks like a repeating id."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from occam.data.column_types import read_categories
from occam.data.raw_columns import columns_of
from occam.data.rules import UNSEEN, LevelRule
from occam.data.table import Table
from occam.errors import InputError
from occam.record import Note
from occam.wording import counted
from selection.dataset.duplicate_columns import partition_digest
from selection.dataset.duplicate_rows import find_replicates, row_hashes, tie_chance
from selection.dataset.feature_columns import TypedColumn, restrict
from selection.dataset.records import Feature, GroupColumn, cells
from selection.dataset.roles import may_name_a_size, names_subjects
from selection.dataset.spec import Overrides

Role = Literal["identifier", "category", "number"]

MIN_UNITS = 5  # one for each fold of a cross-validation
MIN_ID_LEVELS = 20  # with fewer, a category's own term costs little, and shows each level
MIN_NUMBERED_IDS = 5  # a curve through subjects 1 to 5 already means nothing
MAX_TERM_LEVELS = 256  # a category's own term tells no more levels apart
MIN_NUMBER_VALUES = 25  # a curve can follow fewer values nearly one by one
MAX_NUMBER_GROUPINGS = 20  # each costs a fit, and a table of pixels or counts has hundreds
MIN_REPEATS, MIN_REPEAT_SHARE = 5, 0.05  # fewer shared values say nothing of a group variance
UNEVEN = 4  # largest group over smallest: sizes of households thin out faster than ids do
MAX_FALSE_MATCH = 0.05  # the chance that a row of a new group has the features of a known one


def given_groupings(
    table: Table, names: Sequence[str], rows: NDArray[np.int64], features: Sequence[Feature] = ()
) -> tuple[list[GroupColumn], list[Note]]:
    """Return the groupings of `--group-by` over `rows`. Cells are compared as levels are.

    A row whose cell is missing joins the group that its `features` identify, if there is one.
    """
    groupings, notes = [], []
    for column in columns_of(table, names) if names else ():
        reading = restrict(read_categories(column), rows)
        assert isinstance(reading.rule, LevelRule)
        assert reading.codes is not None
        named = len(reading.rule.levels)
        if named < 2:
            state = "has one value" if named else "is empty"
            raise InputError(
                f"--group-by: column {column.name!r} of {table.source} {state}, so no group could "
                "be held out. Name a column that tells subjects, batches or sites apart."
            )
        blank = reading.codes == named
        codes = _with_blanks_matched(column.name, np.where(blank, UNSEEN, reading.codes), features)
        rule = reading.rule.model_copy(update={"has_missing": False})
        groupings.append(GroupColumn(column.name, "given", rule, codes))
        if len(missing := rows[blank]):
            message = (
                f"--group-by: {column.name!r} is missing in {counted(len(missing), 'row')}, the "
                f"first on {table.place(int(missing[0]))}. Such rows are kept."
            )
            if matched := np.count_nonzero(codes[blank] >= 0):
                message += (
                    f" The columns that are constant within groups identify the group of "
                    f"{matched:,} of them."
                )
            if matched < len(missing):
                message += (
                    f" {'The others' if matched else 'They'} share no group's effect, and are held "
                    "out together."
                )
            notes.append(Note(code="missing_groups", message=message))
    return groupings, notes


def _with_blanks_matched(
    name: str, codes: NDArray[np.int32], features: Sequence[Feature]
) -> NDArray[np.int32]:
    """Return `codes`, with each -1 replaced by the one group whose constant features the row has.

    Left apart from its group, such a row would let curves of those features stand in for the id.
    """
    known, blank = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
    if not len(blank):
        return codes
    groups, first, inverse = np.unique(codes[known], return_index=True, return_inverse=True)
    if len(known) - len(groups) < MIN_REPEATS:
        return codes
    heads = known[first]
    columns = (cells(each) for each in features if each.excluded is None and each.name != name)
    constant = [it for it in columns if np.array_equal(it[known], it[heads[inverse]], True)]
    by_chance = len(groups) * math.prod(tie_chance(each[heads]) for each in constant)
    if not constant or by_chance > MAX_FALSE_MATCH:
        return codes
    hashes = row_hashes(constant)
    profiles, owners, counts = np.unique(hashes[heads], return_index=True, return_counts=True)
    if counts[counts > 1].sum() > 2 * MAX_FALSE_MATCH * len(groups):  # correlated columns tie more
        return codes
    at = np.searchsorted(profiles, hashes[blank]).clip(max=len(profiles) - 1)
    matches = (profiles[at] == hashes[blank]) & (counts[at] == 1)
    codes = codes.copy()
    codes[blank[matches]] = groups[owners[at[matches]]]
    return codes


def held_out_units(given: Sequence[GroupColumn], n: int) -> NDArray[np.int64]:
    """Return, for each of `n` rows, the unit that stays on one side of every split."""
    # Any two rows without a group may be of one subject, so none may help to score another.
    units = [np.where(each.codes < 0, len(each.rule.levels), each.codes) for each in given]
    return joined_groups(units) if given else np.arange(n)


def joined_groups(groupings: Sequence[NDArray[np.integer[Any]]]) -> NDArray[np.int64]:
    """Return the smallest units that cut no group in two, numbered from 0.

    Nested groupings give the outer one. Crossed ones join nearly all rows, and then the first
    grouping stands alone.
    """
    first = groupings[0].astype(np.int64)
    if len(groupings) == 1:
        return first
    from scipy.sparse import coo_array, csgraph  # slow to import

    starts = np.cumsum([0, *(int(codes.max()) + 1 for codes in groupings)])
    others = np.concatenate([codes + at for codes, at in zip(groupings, starts, strict=False)][1:])
    ends = (np.tile(first, len(groupings) - 1), others)
    links = coo_array((np.ones(len(others)), ends), shape=(starts[-1], starts[-1]))
    count, components = csgraph.connected_components(links, directed=False)
    return np.asarray(components[first], np.int64) if count >= MIN_UNITS else first


def likely_groupings(
    features: Sequence[Feature],
    typed: Mapping[str, TypedColumn],
    overrides: Overrides,
    given: Sequence[GroupColumn],
) -> list[GroupColumn]:
    """Return the columns that may group the rows though no flag says so, identifiers first."""
    found: dict[Role, list[Feature]] = {"identifier": [], "category": [], "number": []}
    for feature in features:
        if not overrides.settles(feature.name) and (role := _role(feature, typed[feature.name])):
            found[role].append(feature)
    found["identifier"].sort(key=lambda each: each.excluded is not None)
    found["number"].sort(key=lambda each: (-_evenness(typed[each.name].sizes), each.name))
    del found["number"][MAX_NUMBER_GROUPINGS:]
    groupings, seen = [], {partition_digest(each.codes) for each in given}
    for role, members in found.items():
        for feature in members:
            grouping = _grouping(feature.name, role, typed[feature.name], features)
            digest = partition_digest(grouping.codes)
            # A usable identifier is always listed, since that is what keeps it from the features.
            if digest not in seen or (role == "identifier" and feature.excluded is None):
                groupings.append(grouping)
            seen.add(digest)
    return groupings + _replicates(features, [*given, *groupings])


def _replicates(features: Sequence[Feature], offered: Sequence[GroupColumn]) -> list[GroupColumn]:
    """Return the grouping of rows that share their features, unless it is `offered` already."""
    codes = find_replicates([cells(each) for each in features if each.excluded is None])
    if codes is None:
        return []
    alone = -1 - np.arange(len(codes))
    own, *others = (
        partition_digest(np.where(each < 0, alone, each))
        for each in (codes, *(it.codes for it in offered))
    )
    grouping = GroupColumn("repeated rows", "replicates", LevelRule(levels=()), codes)
    return [] if own in others else [grouping]


def _role(feature: Feature, typed: TypedColumn) -> Role | None:
    """Return the kind of grouping that a column may be, or None if too few of its values repeat."""
    sizes = typed.sizes
    groups, rows = len(sizes), int(sizes.sum())
    if rows - groups < max(MIN_REPEATS, MIN_REPEAT_SHARE * rows):
        return None
    if typed.exclusion:
        return "identifier"
    is_number = typed.reading.codes is None
    if names_subjects(feature.name):
        a_size = may_name_a_size(feature.name) and sizes.max() > UNEVEN * sizes.min()
        if groups >= (MIN_NUMBERED_IDS if is_number and not a_size else MIN_ID_LEVELS):
            return "identifier"
    if feature.excluded is not None:
        return None
    if is_number:
        return "number" if MIN_NUMBER_VALUES <= groups <= rows / 2 else None
    return "category" if groups > MAX_TERM_LEVELS else None


def _evenness(sizes: NDArray[np.int64]) -> float:
    """Return 1 for groups of one size, as ids tend to have, and less the more they differ."""
    return float(sizes.mean() ** 2 / np.mean(sizes.astype(np.float64) ** 2))


def _grouping(
    name: str, role: Role, typed: TypedColumn, features: Sequence[Feature]
) -> GroupColumn:
    labels, rule = typed.labels, typed.reading.rule
    assert labels is not None
    present = ~np.isnan(labels)
    values, inverse = np.unique(labels[present], return_inverse=True)
    codes = np.full(len(labels), UNSEEN, np.int32)
    codes[present] = inverse
    codes = _with_blanks_matched(name, codes, features)
    if isinstance(rule, LevelRule):
        return GroupColumn(name, role, rule.model_copy(update={"has_missing": False}), codes)
    levels = tuple(str(int(value)) for value in values.tolist())
    return GroupColumn(name, role, LevelRule(levels=levels, numeric=True), codes)
