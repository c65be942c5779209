"""What a selection writes for `--save` and `--write-selected`, and the saved model read back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from occam.data.writers import check_selected_file, write_table
from occam.errors import InputError
from occam.predictions import Predictions
from occam.record import Note
from occam.store.files import user_path
from occam.store.models import Stored, check_model_folder, write_model
from occam.wording import counted, listed
from selection.dataset.records import Dataset
from selection.features import FEATURES_MODEL
from selection.features.explanations import explained
from selection.features.families import SubsetPredictor, find_family
from selection.features.result import FeaturesResult
from selection.features.spec import FeaturesSpec
from selection.model_inputs import (
    Input,
    SavedDescription,
    SavedFollowUp,
    description_of,
    open_rows,
    read_exposure,
    read_groups,
    read_inputs,
    reading_spec,
    with_optional,
)
from selection.predictions import EXPOSURE, TIMES, check_finite, copied_columns, predictions


@dataclass(frozen=True)
class FeaturesModel:
    """A selection's model, averaged over subsets, with the rules that read its columns."""

    _about: SavedDescription
    _predictor: SubsetPredictor

    @property
    def target(self) -> str:
        """The name of the column that the model predicts."""
        return self._about.target

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that new rows must have."""
        return tuple(each.name for each in self._about.inputs)

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns of other probable subsets, which are used where new rows have them."""
        return tuple(each.name for each in self._about.optional)

    def predict(
        self,
        data: Any,
        *,
        copy: str | Sequence[str] = (),
        explain: bool = False,
        sep: str | None = None,
        header: bool | None = None,
        sheet: str | int | None = None,
        date_order: str | None = None,
        times: str | float | Sequence[str | float] | None = None,
    ) -> Predictions:
        """Return a prediction for every row of `data`: a path, a DataFrame or an array.

        The options are the flags of `occam predict`.
        """
        about = self._about
        if times is not None:
            about = _at_times(about, times)
        spec = reading_spec(sep, header, sheet, date_order)
        table = open_rows(data, about, spec)
        copied = copied_columns(table, [copy] if isinstance(copy, str) else copy)
        about, lacking = with_optional(table, about, spec)
        rows = read_inputs(table, about, spec)
        groups, notes = read_groups(table, about)
        if about.exposure is not None:
            groups[EXPOSURE], more = read_exposure(table, about.exposure)
            notes += more
        if follow_up := about.follow_up:
            groups[TIMES] = np.broadcast_to(follow_up.times, (len(table), len(follow_up.times)))
            notes += _late_time_notes(follow_up)
        with np.errstate(all="ignore"):
            prediction = self._predictor.predict(rows.features, len(table), groups)
        check_finite(prediction, table.source, table.place)
        head = {"kind": FEATURES_MODEL.name, "source": table.source}
        found = predictions(prediction, about, copied, [*rows.notes, *lacking, *notes], head)
        if explain:
            parts = self._predictor.explain(rows.features, len(table), groups)
            found = explained(found, prediction, parts, about, groups.get(EXPOSURE))
        return found.made_from(data)

    @classmethod
    def of(cls, dataset: Dataset, result: FeaturesResult, predictor: SubsetPredictor) -> Self:
        """Return the model that `--save` would store, without storing it."""
        return cls(_describe(dataset, result, predictor, {}), predictor)


def _at_times(
    about: SavedDescription, given: str | float | Sequence[str | float]
) -> SavedDescription:
    """Return the description of a survival model that predicts at the times of `--times`."""
    if about.follow_up is None:
        raise InputError("--times is for a model that was fitted with --event. Leave it out.")
    try:
        times = [float(it) for each in np.ravel(given) for it in str(each).split(",")]
    except ValueError:
        times = []
    if not times or not all(0 < each < np.inf for each in times):
        raise InputError(
            f"--times takes positive numbers in the units of {about.target!r}, such as "
            f"{','.join(f'{each:g}' for each in about.follow_up.times)}."
        )
    follow_up = about.follow_up.model_copy(update={"times": sorted(set(times))})
    return about.model_copy(update={"follow_up": follow_up})


def _late_time_notes(follow_up: SavedFollowUp) -> Iterator[Note]:
    if late := [f"{each:g}" for each in follow_up.times if each > follow_up.longest]:
        message = (
            f"No fitted row was followed beyond {follow_up.longest:g}, so survival at "
            f"{listed(late)} rests on the shape of the distribution alone."
        )
        yield Note(code="extrapolation", message=message)


def restore(stored: Stored) -> FeaturesModel:
    """Return the model that `select features --save` stored."""
    about = description_of(stored, SavedDescription)
    try:
        predictor = find_family(about.family).restore(about.predictor, stored.arrays)
    except InputError as error:
        raise InputError(f"{stored.manifest}: {error}") from None
    return FeaturesModel(about, predictor)


def check_destinations(dataset: Dataset, spec: FeaturesSpec) -> None:
    """Raise `InputError` if an output cannot be written, before any work is spent on it."""
    if spec.save is not None:
        check_model_folder(user_path(spec.save), spec.guard())
    if spec.write_selected is None:
        return
    table = user_path(spec.write_selected)
    check_selected_file(dataset.table, table, "--write-selected", spec.guard())
    if spec.save is not None and user_path(spec.save).resolve().is_relative_to(table.resolve()):
        raise InputError(f"--save and --write-selected both need {table}. Name two places.")


def write_outputs(
    dataset: Dataset, spec: FeaturesSpec, result: FeaturesResult, predictor: SubsetPredictor
) -> Iterator[Note]:
    """Write what the spec asks for, and yield notes that say what was written."""
    leaks = [name for name in result.leaks if name in result.selected]
    caveat = ""
    if leaks:
        named = listed(map(repr, leaks))
        caveat = f" It includes the leak {named}, by --keep."
    if spec.save is not None:
        state, arrays = predictor.state()
        description = _describe(dataset, result, predictor, state)
        stored = description.model_dump(mode="json")
        write_model(user_path(spec.save), FEATURES_MODEL.name, stored, arrays)
        message = f"Saved the model to {spec.save}, for `occam predict`.{caveat}"
        yield Note(code="saved", message=message)
    if spec.write_selected is not None:
        wanted = {*result.selected, result.target, *dataset.outcome}
        names = [name for name in dataset.table.names if name in wanted]
        yield from write_table(dataset.table, spec.write_selected, names)
        message = (
            f"Wrote the target and {counted(len(result.selected), 'selected column')}, in "
            f"{counted(len(dataset.table), 'row')}, to {spec.write_selected}.{caveat}"
        )
        yield Note(code="wrote_selected", message=message)


def _describe(
    dataset: Dataset, result: FeaturesResult, predictor: SubsetPredictor, state: dict[str, Any]
) -> SavedDescription:
    needed, survival, exposure = predictor.features, result.survival, dataset.target.exposure_name
    optional = set(predictor.optional)
    groupings = [each for each in dataset.groupings if each.name in dataset.table.names]
    inputs = [Input.of(each) for each in dataset.usable if each.name in needed]
    return SavedDescription(
        target=dataset.target.name,
        task=result.task,
        classes=dataset.target.classes,
        amounts=dataset.target.amounts,
        inputs=inputs,
        optional=[Input.of(each) for each in dataset.usable if each.name in optional],
        columns=dataset.table.names,
        has_header=dataset.table.has_header,
        leaks=[name for name in result.leaks if name in needed],
        fitted_on=dataset.data.model_dump(include={"source", "fingerprint", "n"}),
        family=result.family,
        predictor=state,
        exposure=exposure,
        follow_up=survival
        and SavedFollowUp(longest=survival.longest, times=survival.reported_times),
        effect_unit=result.effect_unit,
        outcome=tuple(name for name in dataset.outcome if name != exposure),
        groups=[
            Input(name=it.name, rule=it.rule) for it in groupings if it.name in predictor.groups
        ],
    )
