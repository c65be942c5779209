"""Examples from a table: its typed columns or, with --shape, its cells as pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from occam import limits
from occam.data.cells import quoted
from occam.data.number_columns import read_numbers
from occam.data.raw_columns import columns_of
from occam.data.table import Table
from occam.errors import InputError
from occam.learner import Rows
from occam.record import Note
from occam.result import Data
from occam.wording import MAX_NAMED, counted, first_few, listed
from selection.dataset.build import build_dataset
from selection.dataset.duplicate_rows import COPY, copies_note, duplicate_rows
from selection.dataset.groups import given_groupings, held_out_units
from selection.dataset.outliers import gross_errors, many_errors
from selection.dataset.records import Dataset, Feature, Target, cells
from selection.dataset.spec import Overrides
from selection.dataset.target import FoundTarget, find_target
from selection.model_inputs import Input
from selection.networks.inputs.array_examples import are_classes, classes_note, refuse_options
from selection.networks.inputs.preprocessing import ExampleLayout
from selection.networks.inputs.raw_examples import RawExamples
from selection.networks.network_specs import NetworkSpec

BINS = 10  # of a number: a tenth of the rows, the most that can be errors, then fill one
UNRELATED = 0.002  # the chance that some column seems to explain errors that fell at random


def from_table(table: Table, spec: NetworkSpec, as_given: bool = False) -> RawExamples:
    """Return a table's examples. Inputs `as_given`, for a user's own module, are not screened."""
    if (shape := spec.image_shape()) is not None:
        return _images(table, spec, shape)
    dataset = build_dataset(table, spec, screening=not as_given)
    inputs = tuple(map(Input.of, dataset.usable))
    layout = _layout(table, dataset.target, (len(inputs),)).model_copy(update={"inputs": inputs})
    x, y = torch.from_numpy(matrix_of(dataset.usable)), torch.tensor(dataset.target.values)
    notes = (*dataset.notes, *_excluded_notes(dataset.features))
    examples = RawExamples(x, y, dataset.groups, layout, dataset.data, notes)
    if dataset.target.classes or dataset.target.name in Overrides.of(spec, table).numeric:
        return examples
    return _without_gross_errors(examples, dataset)


def _without_gross_errors(examples: RawExamples, dataset: Dataset) -> RawExamples:
    """Return the examples less those whose target is far off. No network's likelihood has them."""
    y, table, rows = examples.y.numpy(), dataset.table, dataset.rows
    wrong, many = (np.isin(y, find(np.sort(y))) for find in (gross_errors, many_errors))
    if many.any() and not _is_explained(many, dataset.usable):
        wrong |= many
    if not (count := int(wrong.sum())):
        return examples
    shown = [f"{each:.15g}" for each in np.unique(y[wrong])]
    values = listed(shown, "or") if len(shown) <= MAX_NAMED else first_few(shown, MAX_NAMED, ", ")
    message = (
        f"Left out {counted(count, 'row')} whose target {examples.layout.target!r} is {values}, so "
        f"far from the rest that it looks like a gross error: {table.places(rows[wrong])}. If it "
        "is real, give the target to --numeric."
    )
    return examples.only(
        np.flatnonzero(~wrong),
        "gross error in the target",
        Note(code="gross_target", message=message),
    )


def _is_explained(marked: NDArray[np.bool_], features: Sequence[Feature]) -> bool:
    """Return whether the marked rows gather in some levels or deciles of a feature (Pearson)."""
    from scipy.special import chdtrc

    share = marked.mean()
    for feature in features:
        values = cells(feature)
        if feature.codes is None and len(np.unique(values)) > BINS:
            edges = np.nanquantile(values, np.arange(1, BINS) / BINS)
            # Both sides, so that a pile of zeros at an edge gets a bin to itself.
            bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
            values = np.where(np.isnan(values), -1, bins)
        _, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
        excess = np.bincount(places, marked) - share * sizes
        statistic = (excess**2 / sizes).sum() / (share * (1 - share))
        if chdtrc(len(sizes) - 1, statistic) < UNRELATED / len(features):
            return True
    return False


def matrix_of(features: Sequence[Feature]) -> NDArray[np.float64]:
    """Return the features' cells as rows x columns."""
    return np.array([*map(cells, features)], dtype=np.float64).T.copy()


def read_pixels(table: Table, names: Sequence[str], rows: Rows) -> NDArray[np.float32]:
    """Return these columns at these rows, having checked that every cell is a finite number."""
    limits.dense_matrix().check(4 * len(rows) * len(names), f"{table.source}, as numbers,")
    pixels = np.empty((len(names), len(rows)), np.float32)
    for at, column in enumerate(columns_of(table, names)):
        values = read_numbers(column)[0].values
        assert values is not None
        with np.errstate(over="ignore"):
            pixels[at] = values[rows]
        if len(wrong := rows[~np.isfinite(pixels[at])]):
            cell = column.cell(int(wrong[0]))
            raise InputError(
                f"{table.source}, {table.place(int(wrong[0]))}: the pixel {column.name!r} is "
                f"{quoted(cell) if cell else 'blank'}. Give a number for every pixel, or "
                "--exclude a column that is not one."
            )
    return pixels.T.copy()


def _images(table: Table, spec: NetworkSpec, shape: tuple[int, ...]) -> RawExamples:
    """Return rows as images. Every column is a pixel, even one that is constant or a copy."""
    refuse_options(spec, ("categorical", "keep"), "pixels, which --shape makes of the columns")
    overrides = Overrides.of(spec, table)
    _check_width(table, len(table.names) - len(overrides.exclude) - 1, spec, shape)
    found, notes = _image_target(table, spec, overrides)
    names = tuple(n for n in table.names if n != found.target.name and n not in overrides.exclude)
    pixels = read_pixels(table, names, found.rows)
    given, group_notes = given_groupings(table, overrides.group_by, found.rows)
    data = Data(
        source=table.source, fingerprint=table.fingerprint, n=len(pixels), left_out=found.left_out
    )
    examples = RawExamples(
        torch.from_numpy(pixels).reshape(-1, *shape),
        torch.tensor(found.target.values),
        held_out_units(given, len(pixels)),
        _layout(table, found.target, shape).model_copy(update={"pixels": names}),
        data,
        (*table.notes, *notes, *group_notes),
    )
    copies = duplicate_rows([*pixels.T, *(each.codes for each in given)], found.target)
    if not len(copies):
        return examples
    kept = np.delete(np.arange(len(pixels)), copies)
    return examples.only(kept, COPY, copies_note(table, found.rows[copies]))


def _image_target(
    table: Table, spec: NetworkSpec, overrides: Overrides
) -> tuple[FoundTarget, list[Note]]:
    """Return the target. Small whole numbers are classes, as they would be in an .npz."""
    found = find_target(table, spec, overrides)
    target = found.target
    open_to_doubt = spec.task == "auto" and target.name not in overrides.numeric
    if target.classes or not open_to_doubt or not are_classes(target.values):
        return found, list(found.notes)
    found = find_target(table, spec.model_copy(update={"task": "classification"}), overrides)
    return found, [classes_note(target.name, len(found.target.classes)), *found.notes]


def _check_width(table: Table, width: int, spec: NetworkSpec, shape: tuple[int, ...]) -> None:
    if width == (needed := math.prod(shape)):
        return
    remedy = "Correct --shape, or --exclude the columns that are not pixels."
    for channels in (1, 3):
        if (side := math.isqrt(max(width, 0) // channels)) > 1 and channels * side**2 == width:
            remedy = f"Did you mean --shape {channels}x{side}x{side}?"
    if width == needed - 1:
        remedy = "Add a column of labels."
    raise InputError(
        f"--shape {spec.shape} needs {counted(needed, 'pixel')}, and {table.source} has "
        f"{counted(width, 'column')} beside the target. {remedy}"
    )


def _layout(table: Table, target: Target, shape: tuple[int, ...]) -> ExampleLayout:
    return ExampleLayout(
        target=target.name,
        task=target.task,
        classes=target.classes,
        shape=shape,
        columns=table.names,
        has_header=table.has_header,
    )


def _excluded_notes(features: Sequence[Feature]) -> list[Note]:
    reasons = [f"{each.name!r} ({each.excluded})" for each in features if each.excluded]
    message = f"These columns are not inputs: {first_few(reasons, MAX_NAMED, '; ')}."
    return [Note(code="excluded_columns", message=message)] if reasons else []
