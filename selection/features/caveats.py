"""The notes on what was left out of a selection, and on what might make it mislead."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from occam.data.raw_columns import columns_of
from occam.record import Note
from occam.subsets.block_design import Array
from occam.wording import counted, listed
from selection.dataset.feature_columns import cells_at
from selection.dataset.records import Dataset, Feature, Target, cells
from selection.features.additive.curve_shapes import is_rough
from selection.features.result import Effect


def leak_notes(dataset: Dataset, leaks: Mapping[str, str]) -> Iterator[Note]:
    """Yield a note on the leaks that were left out, and one on those that --keep keeps."""
    forced = [each.name for each in dataset.usable if each.forced and each.name in leaks]
    target = repr(dataset.target.name)
    if left := [repr(name) for name in leaks if name not in forced]:
        why = f"from which {target} can be read off"
        if dataset.target.task == "survival":
            why = "which can be known only once a row's follow-up has ended"
        message = (
            f"Left out {listed(left)}, {why}. If that is known when you predict, --keep brings a "
            "column back."
        )
        yield Note(code="leakage", message=message)
    if forced:
        message = f"{target} can be read off {listed(map(repr, forced))}, which --keep keeps in."
        yield Note(code="leakage", message=message)


def gross_error_notes(dataset: Dataset, rows: list[int]) -> Iterator[Note]:
    """Yield a note on the rows that were set aside, if there are any."""
    if rows:
        column = next(columns_of(dataset.table, [dataset.target.name]))
        yield Note(
            code="outlier",
            message=f"Set aside {counted(len(rows), 'row')} whose target lies far from what the "
            f"other rows predict: {cells_at(column, rows)}. The result lists all under "
            "noise.set_aside. A --noise without +robust keeps them in.",
        )


def rough_curve_notes(effects: Sequence[Effect], features: Sequence[Feature]) -> Iterator[Note]:
    """Yield a note if a column whose values repeat has a jagged curve, which may fit clusters."""
    values = {each.name: cells(each) for each in features}
    rough = [
        effect.feature
        for effect in effects
        if effect.part == "value"
        and effect.x
        and any(is_rough(np.array(band.mean)) for band in effect.bands)
        and 2 * len(np.unique(values[effect.feature])) <= len(values[effect.feature])
    ]
    if rough:
        yield Note(
            code="rough_curve",
            message=f"The effect of {listed(map(repr, rough))} is jagged, and many rows share "
            "each value. If those rows come from one batch, subject or day, the bends fit the "
            "clusters and not the column: name the column that tells them apart with --group-by.",
        )


def separation_notes(target: Target, fitted: Array, selected: Sequence[str]) -> Iterator[Note]:
    """Yield a note if the selected columns set a class apart without error."""
    apart = [
        name
        for at, name in enumerate(target.classes)
        if fitted[target.values == at, at].min(initial=1) > fitted[target.values != at, at].max()
    ]
    if apart and selected:
        which = (
            "The classes are"
            if len(apart) == len(target.classes)
            else f"{listed(map(repr, apart))}:"
        )
        yield Note(
            code="separation",
            message=f"{which} perfectly separated by {listed(map(repr, selected))}. The evidence "
            "is finite, but the prior, not the data, limits the size of the effects. Check that "
            "the target was not defined from these columns.",
        )
