"""The fitted additive model: its predictions with their uncertainty, and its stored form.

The terms give the mean and the variance of each row's latent values. `FittedNoise` turns those
into the mean, the deviation and the interval of the target.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from occam.errors import InputError
from occam.subsets.block_design import Array
from occam.subsets.posterior_mode import latent_variance
from selection.dataset.records import Feature, cells
from selection.dataset.spec import Task
from selection.features.additive.terms import RARE_ROWS, Columns, Line, Term
from selection.features.explanations import Explanation
from selection.features.fitted_noise import FittedNoise
from selection.features.result import scaled
from selection.predictions import Prediction

PREDICTED_ROWS = 2048  # at a time: the columns of all terms over them are held at once
USUAL_VALUES = 24  # that stand for a blank number: they have 99% of a normal's variance
TOGETHER = "all columns together"  # the dense model's joint term, whose names would fill a page


class AdditiveDescription(BaseModel):
    """All that is stored of an additive model but its arrays.

    Latent values are `centre` plus the terms: the target on its scale, logits or a log rate.
    """

    version: Literal[1, 2] = 2
    task: Task
    outputs: int
    centre: float
    noise_variance: float
    terms: list[Term]
    term_variances: list[float]
    """Each term's prior variance, which a row that is novel to the term has in addition."""
    noise: FittedNoise = FittedNoise()
    lines: dict[str, Line] = {}
    """The line of each number whose effect levels off beyond its range."""
    usual: dict[str, list[float]] = {}
    """The means of equal parts of each number that was hardly ever blank, in a random order."""


@dataclass(frozen=True)
class TermColumns:
    """A chunk of new rows. It builds each term's columns once, however many subsets share it."""

    data: Columns
    rows: slice
    _built: dict[int, Array] = field(default_factory=dict)
    _unknown: dict[int, Array] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self.rows.stop - self.rows.start)

    def of(self, term: Term) -> Array:
        """Return the columns of `term`."""
        if id(term) not in self._built:
            self._built[id(term)] = term.columns(self.data, self.rows)
        return self._built[id(term)]

    def unknown(self, term: Term) -> Array:
        """Return the share of the term's prior variance that its weights say nothing about."""
        if id(term) not in self._unknown:
            far = term.uncovered(self.data, self.rows) if term.kind == "joint" else 0.0
            self._unknown[id(term)] = np.maximum(term.novel(self.data, self.rows), far)
        return self._unknown[id(term)]


@dataclass(frozen=True)
class AdditiveModel:
    """The Gaussian posterior of a subset's weights, with the terms and the noise that they need."""

    description: AdditiveDescription
    weights: Array
    """The posterior mean: the intercept's, then each term's; by column, then by output."""
    covariance: Array
    described_by: ClassVar[type[AdditiveDescription]] = AdditiveDescription

    @classmethod
    def restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Return the model whose `state` this is, or raise `InputError` if it is damaged."""
        try:
            about = cls.described_by.model_validate(description)
            model = cls(about, arrays["weights"], arrays["covariance"])
        except (ValidationError, KeyError):
            raise InputError(
                "The saved model is damaged, or from a newer version of Occam. Save it again."
            ) from None
        if model.weights.shape != (model.size,) or model.covariance.shape != (model.size,) * 2:
            raise damaged_arrays()
        return model

    @property
    def size(self) -> int:
        """The number of weights that the description calls for."""
        widths = (term.shapes().shape[1] for term in self.description.terms)
        return int(1 + sum(widths)) * self.description.outputs

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return a description that fits JSON, and the arrays, for `restore`."""
        arrays = {"weights": self.weights, "covariance": self.covariance}
        return self.description.model_dump(mode="json"), arrays

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the model needs."""
        names = (name for term in self.description.terms for name in term.features)
        return tuple(dict.fromkeys(names))

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns whose random effects the model knows."""
        return tuple(each.name for each in self.description.noise.groups)

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that the model uses where new rows have them."""
        return ()

    def given(self, names: Collection[str]) -> Self:
        """Return the model for rows that have these columns."""
        return self

    def predict(
        self, features: Sequence[Feature], rows: int, groups: Columns | None = None
    ) -> Prediction:
        """Return predictions for `rows` new rows, as `SubsetPredictor.predict` describes."""
        data = self._cells(features)
        model, parts = self.given(data), []
        about = model.description
        for columns, known in _chunks(data, rows, groups or {}):
            mean, variance = model.moments(columns, known)
            model.allow_for_blanks(variance, columns, known)
            for name, extra in about.noise.gaps.items():
                variance += extra * np.isnan(data[name][columns.rows]) if name in data else 0.0
            found = about.noise.predict(about.task, mean, variance, about.noise_variance, known)
            if about.noise.scale.name != "identity" and any(
                term.kind == "joint" for term in about.terms
            ):
                # In its corners a joint term is so unsure that the mean would be all tail.
                capped = np.minimum(variance, about.noise_variance)
                calm = about.noise.predict(about.task, mean, capped, about.noise_variance, known)
                found = (calm[0], *found[1:])
            if np.any(wider := model.widening(data, columns.rows)):
                # On a log scale the variance raises the mean, which then would not level off.
                moments = mean, variance, about.noise_variance
                wide = about.noise.predict_wider(about.task, *moments, known, wider)
                found = (found[0], *wide[1:])
            parts.append(found)
        return Prediction(*(np.concatenate(each) for each in zip(*parts, strict=True)))

    def explain(
        self, features: Sequence[Feature], rows: int, groups: Columns | None = None
    ) -> Explanation:
        """Return what each term adds to the latent values from which `predict` sets out."""
        data = self._cells(features)
        model, about = self.given(data), self.description
        parts: dict[tuple[str, ...], Array] = defaultdict(lambda: np.zeros((about.outputs, rows)))
        for columns, known in _chunks(data, rows, groups or {}):
            for names, values in model.contributions(columns, known):
                parts[names][:, columns.rows] += values
        scale = about.noise.scale
        return Explanation(model.baseline(), dict(parts), scaled("{}", scale.name, scale.constant))

    def moments(self, columns: TermColumns, groups: Columns) -> tuple[Array, Array]:
        """Return the mean and the covariance of the latent values, without the random effects."""
        about = self.description
        design = np.concatenate([np.ones((1, columns.count)), *map(columns.of, about.terms)])
        variance = latent_variance(design, self.covariance)
        for term, extra_variance in zip(about.terms, about.term_variances, strict=True):
            variance += extra_variance * np.eye(about.outputs)[:, :, None] * columns.unknown(term)
        return about.centre + self.weights.reshape(len(design), -1).T @ design, variance

    def with_usual_values(self, features: Sequence[Feature]) -> Self:
        """Return the model that knows what a blank may hide, among these fitted `features`."""
        random, read, usual = np.random.default_rng(0), {*self.features, *self.optional}, {}
        for each in features:
            if each.name in read and each.values is not None:
                present = each.values[~np.isnan(each.values)]
                if len(each.values) - len(present) <= RARE_ROWS:
                    ordered = np.sort(present).repeat(1 + 10 * USUAL_VALUES // len(present))
                    means = [part.mean() for part in np.array_split(ordered, USUAL_VALUES)]
                    usual[each.name] = random.permutation(means).tolist()
        return replace(self, description=self.description.model_copy(update={"usual": usual}))

    def allow_for_blanks(self, variance: Array, columns: TermColumns, groups: Columns) -> None:
        """Give the rows with a blank, in `variance`, the variance over the values that it may hide.

        A term's prior variance is no guide to that: too small for a line, too large for a curve.
        """
        usual = {name: it for name, it in self.description.usual.items() if name in columns.data}
        blanks = {name: np.isnan(columns.data[name][columns.rows]) for name in usual}
        if not len(rows := np.flatnonzero(np.any([*blanks.values()], axis=0))):
            return
        data = {name: values[columns.rows][rows] for name, values in columns.data.items()}
        known, found = {name: codes[rows] for name, codes in groups.items()}, []
        for values in zip(*usual.values(), strict=True):
            filled = {
                name: np.where(blanks[name][rows], value, data[name])
                for name, value in zip(usual, values, strict=True)
            }
            found.append(self.moments(TermColumns(data | filled, slice(0, len(rows))), known))
        means, variances = map(np.array, zip(*found, strict=True))
        gaps = means - means.mean(axis=0)
        variance[:, :, rows] = (variances + gaps[:, :, None] * gaps[:, None]).mean(axis=0)

    def baseline(self) -> Array:
        """Return the latent values at which all terms have their average."""
        return self.description.centre + self.weights[: self.description.outputs]

    def contributions(
        self, columns: TermColumns, groups: Columns
    ) -> Iterator[tuple[tuple[str, ...], Array]]:
        """Yield the columns of each term and random effect, and what it adds to the baseline."""
        weights, start = self.weights.reshape(-1, self.description.outputs), 1
        pooled = False
        for term in self.description.terms:
            basis = columns.of(term)
            own = weights[start : (start := start + len(basis))]
            if term.kind == "pooled":
                pooled, effects = True, term.effects(columns.data, columns.rows, own)
                yield from (((name,), values) for name, values in effects)
            else:
                yield (TOGETHER,) if pooled else term.features, own.T @ basis
        yield from self.group_effects(groups).items()

    def group_effects(self, groups: Columns) -> dict[tuple[str, ...], Array]:
        """Return the random effects of the rows, for each column in `groups`."""
        effects = (each for each in self.description.noise.groups if each.name in groups)
        return {(each.name,): each.of(groups[each.name])[0] for each in effects}

    def widening(self, data: Columns, rows: slice) -> Array | float:
        """Return the variance that values outside the fitted range add to each row."""
        return self.widened_by(self.overshoots(data, rows))

    def overshoots(self, data: Columns, rows: slice) -> dict[str, Array]:
        """Return by how many deviations the columns that leave their range were drawn in."""
        lines = (each for each in self.description.lines.items() if each[0] in data)
        found = {name: line.overshoot(data[name][rows]) for name, line in lines}
        return {name: values for name, values in found.items() if values.any()}

    def widened_by(self, overshoots: Mapping[str, Array]) -> Array | float:
        """Return the variance of the trends that levelling off leaves out.

        Each may go on after all, with a slope that has its term's prior.
        """
        about = self.description
        return sum(
            variance * overshoots[name] ** 2 / (len(term.axes) if term.kind == "pooled" else 1)
            for term, variance in zip(about.terms, about.term_variances, strict=True)
            for name in overshoots.keys() & term.features
        )

    def _cells(self, features: Sequence[Feature]) -> Columns:
        """Return the cells of the features that the model can use, which must hold all it needs."""
        usable = {*self.features, *self.optional}
        data = {each.name: cells(each) for each in features if each.name in usable}
        if absent := [name for name in self.features if name not in data]:
            raise InputError(f"The model needs the column {absent[0]!r}. Add it to the table.")
        return data


def damaged_arrays() -> InputError:
    """Return the error for stored arrays of the wrong size."""
    return InputError("The saved model's arrays do not fit its terms. Save it again.")


def _chunks(data: Columns, count: int, groups: Columns) -> Iterator[tuple[TermColumns, Columns]]:
    """Yield the rows a chunk at a time, with their groups."""
    for start in range(0, max(count, 1), PREDICTED_ROWS):
        rows = slice(start, min(start + PREDICTED_ROWS, count))
        yield TermColumns(data, rows), {name: codes[rows] for name, codes in groups.items()}
