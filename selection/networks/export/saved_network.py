"""A saved network or Gaussian process: what is stored with its graph, and its predictions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel
from scipy import special

from occam.data import Table, table_from
from occam.data.rules import NumberRule
from occam.errors import InputError
from occam.predictions import Predictions
from occam.record import Note
from occam.store.documents import damaged
from occam.store.models import WHAT, Stored
from occam.subsets.block_design import Array
from selection.dataset.build import read_file
from selection.dataset.spec import TableSpec
from selection.kinds import NETWORK_MODEL
from selection.model_inputs import (
    Input,
    SavedDescription,
    description_of,
    open_rows,
    read_inputs,
    reading_spec,
)
from selection.networks.export.onnx_graph import OnnxSession
from selection.networks.inputs.array_examples import checked_inputs, is_npz, read_npz, reshaped
from selection.networks.inputs.preprocessing import ExampleLayout
from selection.networks.inputs.table_examples import matrix_of, read_pixels
from selection.predictions import (
    BAND,
    Prediction,
    check_finite,
    copied_columns,
    predicted_counts,
    predictions,
)

_CAVEATS = {
    "last layer": " It covers doubt about the last layer's weights only.",
    "none": " It leaves out doubt about the weights.",
}


class SavedNetwork(BaseModel):
    """The description that is stored beside the graph."""

    version: Literal[1] = 1
    candidate: str
    layout: ExampleLayout
    unit: float
    centre: float
    """A real target is `centre + unit * output`."""
    noise: float
    """The noise in units of the output. It is 0 for classes and counts."""
    uncertainty: str
    """Where the outputs' variance comes from: `model`, `last layer` or `none`."""
    fitted_on: dict[str, str | int]


@dataclass(frozen=True)
class _NewRows:
    source: str
    x: Any
    copied: Sequence[pl.Series] = field(default_factory=list)
    notes: Sequence[Note] = ()


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """The model that `select model`, `select prune` or `select invariance` saved."""

    _about: SavedNetwork
    _session: OnnxSession
    _directions: Array

    @property
    def target(self) -> str:
        """The name of what it predicts."""
        return self._about.layout.target

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that new rows must have. Empty if it was fitted on arrays."""
        return self._about.layout.names

    def predict(
        self,
        data: Any,
        *,
        copy: str | Sequence[str] = (),
        sep: str | None = None,
        header: bool | None = None,
        sheet: str | int | None = None,
        date_order: str | None = None,
    ) -> Predictions:
        """Predict every row of `data`: the path of a table or an .npz, a frame or an array.

        The options are the flags of `occam predict`.
        """
        about = self._about
        spec = reading_spec(sep, header, sheet, date_order)
        rows = self._read(data, [copy] if isinstance(copy, str) else copy, spec)
        with np.errstate(all="ignore"):
            f, variances = (each.astype(np.float64) for each in self._session.run(rows.x))
            prediction = _prediction(f, variances, self._directions, about)
        check_finite(prediction, rows.source, lambda row: f"row {row + 1}")
        head = {"kind": NETWORK_MODEL.name, "source": rows.source, "candidate": about.candidate}
        caveat = _CAVEATS.get(about.uncertainty, "")
        found = predictions(prediction, self._description(), rows.copied, rows.notes, head, caveat)
        return found.made_from(data)

    def _read(self, data: Any, copy: Sequence[str], spec: TableSpec) -> _NewRows:
        is_path = isinstance(data, str | os.PathLike)
        if is_path and is_npz(data):
            return self._from_arrays(os.fspath(data), read_npz(data, ["x", *copy]), copy)
        is_frame = hasattr(data, "columns") or hasattr(data, "keys")
        if not is_path and not is_frame and not self._about.layout.inputs:
            return self._from_arrays("data", {"x": data}, copy)
        return self._from_table(data, copy, spec)

    def _from_arrays(self, source: str, arrays: dict[str, Any], copy: Sequence[str]) -> _NewRows:
        layout = self._about.layout
        if any(not isinstance(each.rule, NumberRule) for each in layout.inputs):
            raise InputError(
                f"The model reads categories or dates, which {source} cannot hold. Give a table."
            )
        x = reshaped(checked_inputs(arrays["x"], source), layout.shape, source, "The model")
        for name in copy:
            if np.shape(arrays.get(name, ())) != (len(x),):
                raise InputError(f"--copy: {source} has no {name!r} with a value for each example.")
        return _NewRows(source, x, [pl.Series(name, arrays[name]).cast(pl.String) for name in copy])

    def _from_table(self, data: Any, copy: Sequence[str], spec: TableSpec) -> _NewRows:
        layout, about = self._about.layout, self._description()
        if not layout.names:
            return self._from_unnamed(data, copy, spec)
        table = open_rows(data, about, spec)
        if layout.pixels:
            return self._as_numbers(table, [table.find(name) for name in layout.pixels], copy)
        rows, copied = read_inputs(table, about, spec), copied_columns(table, copy)
        return _NewRows(table.source, matrix_of(rows.features), copied, rows.notes)

    def _from_unnamed(self, data: Any, copy: Sequence[str], spec: TableSpec) -> _NewRows:
        """Read a table's columns by their order, for a model that was fitted on arrays."""
        table = read_file(data, spec) if isinstance(data, str | os.PathLike) else table_from(data)
        others = {self.target, *(table.find(name, "--copy") for name in copy)}
        return self._as_numbers(table, [name for name in table.names if name not in others], copy)

    def _as_numbers(self, table: Table, names: Sequence[str], copy: Sequence[str]) -> _NewRows:
        flat = read_pixels(table, names, np.arange(len(table)))
        x = reshaped(flat, self._about.layout.shape, table.source, "The model")
        return _NewRows(table.source, x, copied_columns(table, copy), table.notes)

    def _description(self) -> SavedDescription:
        """Return the fitted table as the reader of new rows takes it."""
        layout = self._about.layout
        return SavedDescription(
            **layout.model_dump(include={"target", "task", "classes", "columns", "has_header"}),
            inputs=[*layout.inputs, *(Input(name=n, rule=NumberRule()) for n in layout.pixels)],
            leaks=[],
            fitted_on=self._about.fitted_on,
            family="network",
            predictor={},
        )


def restore(stored: Stored) -> NetworkModel:
    """Return the model of a folder that --save wrote."""
    about = description_of(stored, SavedNetwork)
    try:
        session = OnnxSession(stored.arrays["graph"].tobytes(), threads=0)
        return NetworkModel(about, session, stored.arrays["directions"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise damaged(stored.manifest, WHAT, str(error).partition("\n")[0]) from None


def _prediction(f: Array, variances: Array, directions: Array, about: SavedNetwork) -> Prediction:
    """Return predictions with 95% intervals. `variances` are those of `f @ directions`."""
    if about.layout.classes:
        return _class_prediction(f, variances, directions)
    if about.layout.task == "poisson":
        return Prediction(*predicted_counts(f[:, 0], variances[:, 0]))
    mean = about.centre + about.unit * f[:, 0]
    sd = about.unit * np.sqrt(variances[:, 0] + about.noise**2)
    return Prediction(mean, sd, mean - BAND * sd, mean + BAND * sd)


def _class_prediction(f: Array, variances: Array, directions: Array) -> Prediction:
    """Return the probabilities at the mode, with an interval for the likeliest class alone.

    The interval comes from the delta method on that class's log odds.
    """
    if f.shape[1] == 1:
        f, directions = np.hstack([np.zeros_like(f), f]), np.vstack([[0.0], directions])
    is_best = np.arange(f.shape[1]) == f.argmax(1, keepdims=True)
    rivals = np.where(is_best, -np.inf, f)
    odds = f.max(1, keepdims=True) - special.logsumexp(rivals, axis=1, keepdims=True)
    slope = (is_best - special.softmax(rivals, axis=1)) @ directions
    spread = np.sqrt((slope**2 * variances).sum(1, keepdims=True))
    p = special.softmax(f, axis=1)
    lower, upper = (np.where(is_best, special.expit(odds + z * spread), p) for z in (-BAND, BAND))
    return Prediction(p, (upper - lower) / (2 * BAND), lower, upper)
