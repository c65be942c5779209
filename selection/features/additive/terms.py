"""The terms of an additive model, and the bases that they are made of.

A feature's main term has one basis or a few; a pair's term is the product of two. Each is a small
record, so that a saved model can rebuild it. Its `columns` are width x rows and centred, and a
missing value gives zeros, which is the feature's average effect. Its `shapes` are the priors among
which the evidence chooses; see `occam.subsets.Block`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from occam.subsets.block_design import CHUNK_ROWS, Array, Block
from selection.dataset.records import Feature, cells
from selection.features.additive.joint_term import JointTerm
from selection.features.additive.pooled_term import PooledTerm

YEAR = 365.2425  # days, on average in the Gregorian calendar
KNOTS = 257  # of the map from a value to its rank
RANK_CELLS = 4096  # of the grid on which ranks are looked up: one in 16 has a knot
CENTRING_POINTS = 4096  # quantiles that stand for the rows in a column's mean
MAX_LEVELS = 256  # past this the rarest levels share one effect: the cost is cubic in levels
# An effect that rests on so few rows would soak up a gross error among them. Among many such
# levels none can, since they share one prior.
RARE_ROWS, MANY_RARE = 2, 10
NEGLIGIBLE = 1e-10  # the variance of a column that a shape leaves out; it must be positive

# A curve's prior shapes: the shares of variance for the line, the line in ranks and the waves, then
# the knee and the order of the waves' Matern spectrum (1 + (k / knee)^2)^-order.
CURVE_SHAPES = {
    "straight": (1.0, NEGLIGIBLE, NEGLIGIBLE, 2.0, 1.0),
    "gentle": (0.47, 0.47, 0.06, 2.0, 2.0),
    "smooth": (0.25, 0.25, 0.5, 2.0, 2.5),
    "rough": (0.2, 0.2, 0.6, 3.0, 1.0),
}

MIN_WAVES, MAX_WAVES = 8, 40  # the cosines of a curve, of which the evidence uses what it needs
MIN_CLASS_WAVES = 6  # a label says less than a number, so classes get about half the waves
ALL_WAVES = 640  # over all features and classes, where MIN_WAVES each does not exceed it
ROWS_PER_WAVE = 2  # over all features, so that a short table has fewer weights than rows
PAIR_WAVES, PAIR_LEVELS = 3, 24  # of each factor of a pair: the product has the square of this
MINOR_PART = 0.03  # the prior variance of a part of a term, where another part leads
REACH = 0.5  # of a number's range: the farthest that its line is followed beyond either end


Cells = NDArray[Any]
"""The numbers or the level codes of one feature."""
Columns = Mapping[str, Cells]
"""The cells of each feature, by name."""


def quantiles(values: Array, most: int) -> Array:
    """Return up to `most` evenly spaced quantiles of the values that are not missing."""
    return evenly(np.sort(values[~np.isnan(values)]), most)


def evenly(ordered: Array, most: int) -> Array:
    """Return up to `most` evenly spaced entries of `ordered`, the first and the last included."""
    places = np.linspace(0, len(ordered) - 1, min(most, len(ordered)))
    return np.asarray(ordered[places.round().astype(int)])


class _Basis(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Line(_Basis):
    """A straight line: the standardised value. It may level off beyond the fitted values."""

    kind: Literal["line"] = "line"
    mean: float
    sd: float
    ends: tuple[float, float] | None = None
    """The least and the greatest standardised value, or None for a line that goes on for ever."""

    @classmethod
    def fit(cls, present: Array, levels_off: bool = False) -> Self:
        """Return the line that standardises these values, of which none is missing."""
        size = float(np.abs(present).max()) or 1.0  # squares of huge values would overflow
        scaled = present / size
        mean, sd = float(scaled.mean()) * size, float(scaled.std()) * size or size
        ends = (float(present.min()) - mean) / sd, (float(present.max()) - mean) / sd
        return cls(mean=mean, sd=sd, ends=ends if levels_off and ends[0] < ends[1] else None)

    def at(self, values: Cells) -> Array:
        """Return the line at `values`. A distance d beyond an end counts as r tanh(d / r).

        So the slope goes on from the end without a kink, and dies away within the reach r.
        """
        line: Array = (values - self.mean) / self.sd
        if self.ends is not None:
            low, high = self.ends
            if len(beyond := np.flatnonzero((line < low) | (line > high))):
                end, reach = line[beyond].clip(low, high), REACH * (high - low)
                line[beyond] = end + reach * np.tanh((line[beyond] - end) / reach)
        return line

    def overshoot(self, values: Cells) -> Array:
        """Return how much of each standardised value is lost by levelling off; 0 if missing."""
        return np.where(np.isnan(values), 0.0, (values - self.mean) / self.sd - self.at(values))

    def columns(self, values: Cells) -> Array:
        """Return the basis at `values`, as width x rows."""
        return _zero_missing(self.at(values)[None], values)

    def shapes(self) -> Array:
        """Return the one prior shape, of variance 1."""
        return np.ones((1, 1))


class SmoothCurve(_Basis):
    """A line, and a smooth function of the rank u: u itself and cos(k pi u) from k = 2."""

    kind: Literal["curve"] = "curve"
    line: Line
    knots: list[float]
    ranks: list[float]
    offsets: list[float]
    """The mean of each column."""

    @classmethod
    def fit(cls, ordered: Array, waves: int) -> Self:
        """Return a curve of up to `waves` cosines for the values that are present, ascending."""
        knots = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
        if len(knots) > KNOTS:
            knots = np.unique(evenly(ordered, KNOTS))
        below, up_to = (np.searchsorted(ordered, knots, side) for side in ("left", "right"))
        ranks = (below + up_to) / (2 * len(ordered))
        width = 2 + min(waves, 2 * len(knots))
        line = Line.fit(ordered, levels_off=waves > 0)
        raw = cls(line=line, knots=knots, ranks=ranks, offsets=[0.0] * width)
        means = raw.columns(evenly(ordered, CENTRING_POINTS)).mean(axis=1)
        return raw.model_copy(update={"offsets": [0.0, *means[1:].tolist()]})

    @property
    def waves(self) -> int:
        """The number of cosines."""
        return len(self.offsets) - 2

    def rank(self, values: Cells) -> Array:
        """Return the rank of each value, between 0 and 1. That of a missing one means nothing.

        A search among the knots is slow. So many values are placed on an even grid, and only those
        in a cell with a knot are searched for.
        """
        knots, width = np.array(self.knots), self.knots[-1] - self.knots[0]
        if len(values) < RANK_CELLS or not 1e-100 < width < 1e100:
            return np.asarray(np.interp(values, knots, self.ranks))
        places, knots = (
            (np.fmin(np.fmax(each, knots[0]), knots[-1]) - knots[0]) * (RANK_CELLS / width)
            for each in (values, knots)
        )
        edges = np.interp(np.arange(RANK_CELLS + 2), knots, self.ranks)
        rises, cell = np.diff(edges), places.astype(np.intp)
        rises[knots.astype(np.intp)] = np.nan
        rank: Array = edges[cell] + rises[cell] * (places - cell)
        bent = np.flatnonzero(np.isnan(rank))
        rank[bent] = np.interp(places[bent], knots, self.ranks)
        return rank

    def columns(self, values: Cells) -> Array:
        """Return the basis at `values`, as width x rows."""
        rank = self.rank(values)
        columns = np.empty((len(self.offsets), len(values)))
        columns[0] = self.line.at(values)
        columns[1] = np.sqrt(12) * rank
        twice = 2 * np.cos(np.pi * rank)
        before, last = np.sqrt(2), twice / np.sqrt(2)
        for wave in columns[2:]:  # cos(k t) = 2 cos(t) cos((k - 1) t) - cos((k - 2) t)
            np.subtract(twice * last, before, out=wave)
            before, last = last, wave
        columns -= np.array(self.offsets)[:, None]
        return _zero_missing(columns, values)

    def shapes(self) -> Array:
        """Return the prior variances of the columns under each of CURVE_SHAPES."""
        return _curve_shapes(len(self.offsets)).copy()


@cache
def _curve_shapes(width: int) -> Array:
    orders, rows = np.arange(2, width), []
    for line, rank, waves, knee, order in CURVE_SHAPES.values():
        spectrum = (1 + (orders / knee) ** 2) ** -order
        rows.append([line, rank, *(waves * spectrum / spectrum.sum())])
    return np.array(rows)


class Cycle(_Basis):
    """Harmonics of a calendar period. Values are days since 1970."""

    kind: Literal["weekday", "season", "hour"]
    offsets: list[float]

    @classmethod
    def fit(cls, kind: Literal["weekday", "season", "hour"], present: Array) -> Self:
        """Return the harmonics of one period, centred on these dates."""
        raw = cls(kind=kind, offsets=[0.0] * 2 * {"weekday": 3, "season": 6, "hour": 8}[kind])
        phases = quantiles(raw.phase(present), CENTRING_POINTS)
        return raw.model_copy(update={"offsets": raw.at_phase(phases).mean(axis=1).tolist()})

    def phase(self, days: Cells) -> Array:
        """Return the share of the period that has passed since Monday, New Year or midnight."""
        if self.kind == "weekday":
            return np.asarray((np.floor(days) + 3) % 7 / 7)  # 1 January 1970 was a Thursday
        return np.asarray(days / YEAR % 1 if self.kind == "season" else days % 1)

    def at_phase(self, phase: Array) -> Array:
        """Return the basis at these shares of the period."""
        angles = 2 * np.pi * np.arange(1, len(self.offsets) // 2 + 1)[:, None] * phase
        waves = np.sqrt(2) * np.concatenate([np.cos(angles), np.sin(angles)])
        return np.asarray(waves - np.array(self.offsets)[:, None])

    def columns(self, values: Cells) -> Array:
        """Return the basis at `values`, as width x rows."""
        return _zero_missing(self.at_phase(self.phase(values)), values)

    def shapes(self) -> Array:
        """Return the one prior shape: even for weekdays, and else falling as 1 / k^2."""
        spectrum = np.tile(np.arange(1.0, len(self.offsets) // 2 + 1), 2)
        spectrum **= 0 if self.kind == "weekday" else -2
        return np.asarray(spectrum / spectrum.sum())[None]


class Missing(_Basis):
    """An indicator that a number is missing, as it is in `share` of the rows."""

    kind: Literal["missing"] = "missing"
    share: float

    def columns(self, values: Cells) -> Array:
        """Return the basis at `values`, as width x rows."""
        return 2 * (np.isnan(values) - self.share)[None]  # a difference of 2, as across a line

    def shapes(self) -> Array:
        """Return the one prior shape, of variance 1."""
        return np.ones((1, 1))


class Levels(_Basis):
    """A column for each level, all with one prior: a level with few rows shrinks to the average."""

    kind: Literal["levels"] = "levels"
    slots: list[int]
    """The column of each level; -1 for one that is too rare for an effect of its own."""
    shares: list[float]
    """For each column, its share of the rows that have one."""
    unseen: Literal["typical", "prior"] = "prior"
    """What a level without a column predicts: the average over the rows or, in a model saved by
    release 0.1.0, the mean of the levels' prior."""

    @classmethod
    def fit(cls, codes: Cells, levels: int, most: int = MAX_LEVELS) -> Self:
        """Return the basis of a category. Beyond `most` columns, the rarest levels share one."""
        counts = np.bincount(codes, minlength=levels)
        rare = counts <= RARE_ROWS
        if np.count_nonzero(counts[rare]) >= MANY_RARE or 2 * counts[rare].sum() > len(codes):
            rare = np.zeros(levels, np.bool_)
        # Levels that tie are pooled or not together, so that their names decide nothing.
        own = ~rare & (counts > (np.sort(counts)[-most] if levels > most else -1))
        slots = np.where(rare, -1, np.where(own, np.cumsum(own) - 1, own.sum()))
        shares = np.bincount(slots[~rare], weights=counts[~rare]) / counts[~rare].sum()
        return cls(slots=slots.tolist(), shares=shares.tolist(), unseen="typical")

    def slots_of(self, values: Cells) -> Cells:
        """Return each row's column, or -1. The code of an unseen level is negative."""
        return np.where(values < 0, -1, np.array(self.slots)[values])

    def columns(self, values: Cells) -> Array:
        """Return the centred indicators of the level codes in `values`, as width x rows."""
        slots = self.slots_of(values)
        columns = (np.arange(len(self.shares))[:, None] == slots) - np.array(self.shares)[:, None]
        return np.asarray(columns * (slots >= 0) if self.unseen == "typical" else columns)

    def shapes(self) -> Array:
        """Return the one prior shape. Two levels then differ as much as across a line."""
        return np.full((1, len(self.shares)), 2.0 if len(self.shares) == 2 else 1.0)


Basis = Annotated[Line | SmoothCurve | Cycle | Missing | Levels, Field(discriminator="kind")]


def _zero_missing(columns: Array, values: Cells) -> Array:
    columns[:, np.isnan(values)] = 0.0
    return columns


class MainTerm(BaseModel):
    """A feature's own effect.

    The first part follows its value. Others follow the calendar, or whether the value is missing.
    """

    kind: Literal["main"] = "main"
    feature: str
    parts: list[Basis]

    @classmethod
    def fit(cls, feature: Feature, waves: int) -> Self:
        """Return the term of a feature. With no `waves`, a number gets a straight line."""
        values = cells(feature)
        if feature.codes is not None:
            return cls(feature=feature.name, parts=[Levels.fit(values, len(feature.levels))])
        present = np.sort(values[~np.isnan(values)])
        parts: list[Basis] = [_trend(present, waves)]
        if feature.type == "date":
            parts += _calendar(present)
        if len(values) - len(present) > RARE_ROWS:
            parts.append(Missing(share=1 - len(present) / len(values)))
        return cls(feature=feature.name, parts=parts)

    @property
    def features(self) -> tuple[str, ...]:
        """The name of the feature, alone in a tuple."""
        return (self.feature,)

    @property
    def line(self) -> Line | None:
        """The line of a number or a date."""
        first = self.parts[0]
        return (
            first.line
            if isinstance(first, SmoothCurve)
            else first
            if isinstance(first, Line)
            else None
        )

    def columns(self, data: Columns, rows: slice) -> Array:
        """Return the columns of all parts over `rows`."""
        blocks = [part.columns(data[self.feature][rows]) for part in self.parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def shapes(self) -> Array:
        """Return the prior shapes, which differ in the part that has most of the variance.

        The first part leads under each of its own shapes, each other part leads in one, and in the
        last all are equal.
        """
        first, *others = (part.shapes() for part in self.parts)
        rows = [np.hstack([shape, *(MINOR_PART * each[0] for each in others)]) for shape in first]
        for leader in others:
            rest = (each[0] * (1 if each is leader else MINOR_PART) for each in others)
            rows.append(np.hstack([MINOR_PART * first[len(first) // 2], *rest]))
        if others:
            even = np.hstack([first[len(first) // 2], *(each[0] for each in others)])
            rows.append(even / len(self.parts))
        return np.array(rows)

    def novel(self, data: Columns, rows: slice) -> NDArray[np.bool_]:
        """Return the rows that the fit knows nothing of: rare or unseen levels, or rare blanks."""
        values = data[self.feature][rows]
        if isinstance(self.parts[0], Levels):
            return self.parts[0].slots_of(values) < 0
        return np.isnan(values) & (not isinstance(self.parts[-1], Missing))


class PairTerm(BaseModel):
    """An interaction: all products of a coarse basis for each feature."""

    kind: Literal["pair"] = "pair"
    factors: tuple[MainTerm, MainTerm]
    offsets: list[float] = []
    """The mean of each product."""

    @classmethod
    def fit(cls, first: MainTerm, second: MainTerm, data: Columns) -> Self:
        """Return the products of two bases, centred on the rows of `data`."""
        count = len(data[first.feature])
        chunks = (slice(at, at + CHUNK_ROWS) for at in range(0, count, CHUNK_ROWS))
        total = np.sum([first.columns(data, it) @ second.columns(data, it).T for it in chunks], 0)
        return cls(factors=(first, second), offsets=(total.ravel() / count).tolist())

    @property
    def features(self) -> tuple[str, str]:
        """The names of the two features."""
        return self.factors[0].feature, self.factors[1].feature

    def columns(self, data: Columns, rows: slice) -> Array:
        """Return the centred products over `rows`."""
        first, second = (factor.columns(data, rows) for factor in self.factors)
        products = (first[:, None] * second).reshape(-1, first.shape[1])
        products -= np.array(self.offsets or [0.0])[:, None]
        return np.asarray(products)

    def shapes(self) -> Array:
        """Return the prior shapes, each the product of one of either factor's."""
        first, second = (factor.shapes() for factor in self.factors)
        products = first[:, :, None] * second[:, None]  # equally smooth both ways
        return np.asarray(np.maximum(products.reshape(len(products), -1), NEGLIGIBLE))

    def novel(self, data: Columns, rows: slice) -> NDArray[np.bool_]:
        """Return the rows that are novel to either factor."""
        return self.factors[0].novel(data, rows) | self.factors[1].novel(data, rows)


SharedTerm = PairTerm | JointTerm | PooledTerm
"""A term of several features."""
Term = Annotated[MainTerm | SharedTerm, Field(discriminator="kind")]


def block_of(term: Term, data: Columns) -> Block:
    """Return a term over the rows of `data`, as a block of a design."""
    tuning = term.log_occam if isinstance(term, JointTerm) else 0.0
    return Block(lambda rows: term.columns(data, rows), term.shapes(), log_occam=tuning)


def factor_of(feature: Feature, smooth: bool, waves: int = PAIR_WAVES) -> MainTerm:
    """Return the coarse basis with which a feature enters a pair."""
    values = cells(feature)
    if feature.codes is not None:
        part: Basis = Levels.fit(values, len(feature.levels), PAIR_LEVELS)
    else:
        part = _trend(np.sort(values[~np.isnan(values)]), waves if smooth else 0)
    return MainTerm(feature=feature.name, parts=[part])


def waves_for(rows: int, curves: int, classes: int) -> int:
    """Return how many cosines each of `curves` curves may have.

    The evidence smooths a curve, so this bounds only the cost.
    """
    affordable = min(rows // ROWS_PER_WAVE, ALL_WAVES) // max(curves * max(classes, 1), 1)
    return min(max(affordable, MIN_CLASS_WAVES if classes else MIN_WAVES), MAX_WAVES)


def _trend(ordered: Array, waves: int) -> Line | SmoothCurve:
    bends = waves > 0 and np.count_nonzero(np.diff(ordered)) > 1
    return SmoothCurve.fit(ordered, waves) if bends else Line.fit(ordered, levels_off=waves > 0)


def _calendar(days: Array) -> list[Cycle]:
    """Return the cycles that the dates run through often enough to tell them from the trend."""
    span = days[-1] - days[0]
    cycles = [
        Cycle.fit("weekday", days) if span >= 14 else None,
        Cycle.fit("season", days) if span >= 1.5 * 365 else None,
        Cycle.fit("hour", days) if span >= 2 else None,
    ]
    return [
        cycle
        for cycle in cycles
        if cycle
        and np.ptp(cycle.columns(days[:: 1 + len(days) // CENTRING_POINTS]), axis=1).max() > 0.5
    ]
