"""The joint term: a low-rank Gaussian process over several features, less their separate effects.

Each feature is an axis of the kernel, with a length scale of its own. The function's average along
any one feature, over the others, is taken out, as in a functional analysis of variance. That part
stays with the main terms, so their curves keep their meaning. The fitted rows themselves would not
do for the average: in a sample, a strong joint effect seems to have separate ones by chance.

A kernel levels off between its landmarks and the corners, where a product of numbers is largest.
Its misses there would pass for long tails, or for errors. So a few numbers have that product as one
more column, and the evidence chooses between a prior in which it leads and one without it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count as count_from
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import ndtr, ndtri

from occam.subsets.block_design import Array
from occam.subsets.gaussian_process import matern, whitening
from selection.dataset.records import Feature, cells

AXIS_KNOTS = 129  # of the map from a value to its position
AXIS_LEVELS = 24  # the commonest ones; the others lie at the origin
FEW_ROWS = 2  # a level, or a blank, in no more rows than these says nothing of its own
FARTHEST = 4.0  # deviations from the mean, so that no stray value has a landmark to itself
BENDS = 10.0 ** np.arange(-3, 0.6, 0.5)  # where a logarithm turns straight, in shares of the range
CHANCE_LIKENESS = 1.0  # over the rows: the correlation that a bend may gain on a normal sample
OWN_WAVES = 4  # the cosines that, with a line, stand for a number's separate effect
INDEPENDENT_ROWS, CENTRING_ROWS = 4096, 8192  # over which averages and means are taken
LEAST_VARIANCE = 1e-8  # of a term whose features never vary together
MOST_FACTORS = 5  # the screen finds no product of more
BESIDE_PRODUCT, NO_PRODUCT = (0.03, 1e-4), 1e-10  # shares of the variance, for the part that trails

Data = Mapping[str, NDArray[Any]]


class _Axis(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    feature: str


class NumberAxis(_Axis):
    """A number on the scale on which it is most nearly normal. It levels off beyond its range."""

    kind: Literal["number"] = "number"
    knots: list[float]
    positions: list[float]
    blanks: bool
    """Whether a second coordinate marks the missing values."""

    @classmethod
    def fit(cls, name: str, values: Array, count: int = AXIS_KNOTS) -> Self:
        """Return the axis of these values: as they are, or with one tail or both drawn in."""
        present = np.sort(values[~np.isnan(values)])
        knots = present[np.linspace(0, len(present) - 1, count).round().astype(int)]
        unit = knots / (np.abs(knots).max() or 1.0)  # differences of huge values would overflow
        unit = (unit - unit[0]) / (np.ptp(unit) or 1.0)
        bends, middle = BENDS[:, None], unit - np.median(unit)
        scales = np.vstack(
            [unit, np.log(unit + bends), -np.log(1 - unit + bends), np.arcsinh(middle / bends)]
        )
        scales -= scales.mean(axis=1, keepdims=True)
        scales /= np.maximum(scales.std(axis=1, keepdims=True), np.finfo(float).tiny)
        likeness = scales @ ndtri((np.arange(count) + 0.5) / count)
        likeness[0] += CHANCE_LIKENESS * count / len(present)
        best = scales[likeness.round(6).argmax()].clip(-FARTHEST, FARTHEST)
        knots, places = np.unique(knots, return_index=True)
        blanks = len(values) - len(present) > FEW_ROWS
        return cls(feature=name, knots=knots, positions=best[places], blanks=blanks)

    def coordinates(self, values: NDArray[Any]) -> Array:
        """Return the positions, as coordinates x rows. A missing value lies at the mean."""
        missing = np.isnan(values)
        positions = np.where(missing, 0.0, np.interp(values, self.knots, self.positions))
        return np.array([positions, 2.0 * missing] if self.blanks else [positions])

    def own_basis(self, coordinates: Array) -> Array:
        """Return a basis for smooth functions of this feature alone."""
        waves = np.arange(1, min(OWN_WAVES, len(self.knots) - 2) + 1)[:, None]
        return np.vstack([coordinates, np.cos(np.pi * waves * ndtr(coordinates[0]))])

    def novel(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return the rows that are blank, if the fit knows nothing of blanks."""
        return np.asarray(np.isnan(values) & (not self.blanks))


class LevelAxis(_Axis):
    """A category, any two of whose levels lie as far apart as those of a standardised flag."""

    kind: Literal["levels"] = "levels"
    codes: list[int]
    """The levels that have a coordinate."""

    @classmethod
    def fit(cls, name: str, codes: NDArray[Any]) -> Self:
        """Return the axis of these level codes. Levels that tie are kept or not together."""
        counts = np.bincount(codes)
        least = np.sort(counts)[-AXIS_LEVELS - 1] if len(counts) > AXIS_LEVELS else 0
        return cls(feature=name, codes=np.flatnonzero(counts > max(least, FEW_ROWS)).tolist())

    def coordinates(self, values: NDArray[Any]) -> Array:
        """Return the scaled indicators of the levels, as coordinates x rows."""
        return np.asarray(np.sqrt(2) * (np.array(self.codes or [-2])[:, None] == values))

    def own_basis(self, coordinates: Array) -> Array:
        """Return a basis for functions of this feature alone."""
        return coordinates

    def novel(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return the rows whose level was never seen."""
        return np.asarray(values < 0)


Axis = Annotated[NumberAxis | LevelAxis, Field(discriminator="kind")]


def axis_of(feature: Feature, knots: int = AXIS_KNOTS) -> Axis:
    """Return the axis along which a feature enters the joint term."""
    if feature.codes is None:
        return NumberAxis.fit(feature.name, cells(feature), knots)
    return LevelAxis.fit(feature.name, cells(feature))


class JointInput(BaseModel):
    """One feature of a joint term."""

    axis: Axis
    length: float
    """The length scale, in deviations of the feature along its axis."""
    log_occam: float
    """What tuning the length scale costs, in nats of evidence."""
    landmarks: list[list[float]]
    """Where the landmarks lie on the axis, as coordinates x landmarks."""


class JointTerm(BaseModel):
    """A smooth function of several features together, with a column for each landmark."""

    kind: Literal["joint"] = "joint"
    inputs: list[JointInput]
    projection: list[list[float]] = []
    """Each column's coefficients on a constant and on the features' own bases."""
    variance: float = 1.0
    """The mean sum of the columns' squares, which the prior divides out."""
    captured: float = 0.0
    """The mean share of the kernel's variance that the landmarks carry, in the fitted rows."""
    has_product: bool = False
    """Whether a last column holds the product of the features."""

    @classmethod
    def fit(cls, inputs: Sequence[JointInput], data: Data) -> Self:
        """Return the term of these inputs, less their separate effects, centred on `data`."""
        multiplies = len(inputs) <= MOST_FACTORS and all(
            each.axis.kind == "number" for each in inputs
        )
        raw, count = (
            cls(inputs=list(inputs), has_product=multiplies),
            len(data[inputs[0].axis.feature]),
        )
        kernel, own = raw._bases(_independent(data, raw.features), slice(None))
        gram = own @ own.T + np.eye(len(own))  # a basis may outnumber its feature's values
        projection = np.linalg.solve(gram, own @ kernel.T).T
        raw = raw.model_copy(update={"projection": projection.tolist()})
        sample = slice(None, None, 1 + count // CENTRING_ROWS)
        columns = raw.columns(data, sample)
        projection[:, 0] += columns.mean(axis=1)
        variance = max(float(columns[: raw.rank].var(axis=1).sum()), LEAST_VARIANCE)
        found = {"variance": variance, "captured": float(raw._carried(data, sample).mean())}
        return raw.model_copy(update={"projection": projection.tolist(), **found})

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(each.axis.feature for each in self.inputs)

    @property
    def rank(self) -> int:
        """The number of landmarks."""
        return len(self.inputs[0].landmarks[0])

    @property
    def log_occam(self) -> float:
        """What tuning the length scales costs, in nats of evidence."""
        return sum(each.log_occam for each in self.inputs)

    def columns(self, data: Data, rows: slice) -> Array:
        """Return the centred basis over `rows`."""
        kernel, own = self._bases(data, rows)
        return np.asarray(kernel - np.array(self.projection) @ own)

    def shapes(self) -> Array:
        """Return the prior shapes, under which the term's variance is about 1 on average."""
        kernel = np.full(self.rank, 1 / self.variance)
        if not self.has_product:
            return kernel[None]
        return np.array(
            [np.r_[kernel, NO_PRODUCT], *(np.r_[it * kernel, 1] for it in BESIDE_PRODUCT)]
        )

    def novel(self, data: Data, rows: slice) -> NDArray[np.bool_]:
        """Return the rows that are novel to any feature."""
        each = [it.axis.novel(data[it.axis.feature][rows]) for it in self.inputs]
        return np.asarray(np.any(each, axis=0))

    def uncovered(self, data: Data, rows: slice) -> Array:
        """Return the prior variance that the landmarks miss in each row, where the term's is 1.

        What they miss in a typical fitted row does not count, since the noise has taken that up.
        """
        return np.asarray(np.maximum(self.captured - self._carried(data, rows), 0) / self.variance)

    def _carried(self, data: Data, rows: slice) -> Array:
        return np.asarray((self._bases(data, rows)[0][: self.rank] ** 2).sum(axis=0))

    def _bases(self, data: Data, rows: slice) -> tuple[Array, Array]:
        """Return the whitened kernel and any product, and a constant with the own bases."""
        placed = [(it, it.axis.coordinates(data[it.axis.feature][rows])) for it in self.inputs]
        points = np.vstack([at / it.length for it, at in placed])
        own = [np.ones(points.shape[1]), *(it.axis.own_basis(at) for it, at in placed)]
        columns = self._nystrom[1] @ matern(self._nystrom[0], points)[0]
        if self.has_product:
            columns = np.vstack([columns, np.prod([at[0] for _, at in placed], axis=0)])
        return columns, np.vstack(own)

    @cached_property
    def _nystrom(self) -> tuple[Array, Array]:
        landmarks = np.vstack([np.array(it.landmarks) / it.length for it in self.inputs])
        return landmarks, whitening(landmarks)


def _independent(data: Data, names: Sequence[str]) -> Data:
    """Return rows in which each feature has its own distribution, whatever the others' values.

    They follow the Kronecker sequence of the square roots of the primes, which leaves far smaller
    chance effects than a shuffle would.
    """
    primes = (it for it in count_from(2) if all(it % other for other in range(2, it)))
    steps, rows = np.arange(1, INDEPENDENT_ROWS + 1), len(data[names[0]])
    return {
        name: np.sort(data[name])[(steps * prime**0.5 % 1 * rows).astype(int)]
        for name, prime in zip(names, primes, strict=False)
    }
