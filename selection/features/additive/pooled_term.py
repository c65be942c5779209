"""The pooled term: the separate effects of all features under one prior, as in ridge regression.

Each feature has the basis that a joint term leaves out, so the two together span a whole Gaussian
process. Where that makes too many weights, each feature has only a line. Where the lines too are
more than the rows, the term reads their principal components, which gives the same posterior.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from occam.subsets.block_design import Array
from selection.features.additive.joint_term import CENTRING_ROWS, Axis, Data

# The term's prior variance, in those of one feature's own term. It does the work of several.
VARIANCE = 4.0
BEND_SHARES = 1e-10, 0.05, 0.4  # of a number's variance under each shape; the line has the rest
COMPONENT_ROWS = 1000  # from which the principal components are taken
FAINT = 1e-8  # of the first component's variance: anything less is rounding
DIGITS = 6  # to which the loadings are stored


class PooledTerm(BaseModel):
    """The sum of a small effect of each feature."""

    kind: Literal["pooled"] = "pooled"
    axes: list[Axis]
    bends: bool
    """Whether a number has cosines beside its line."""
    offsets: list[float] = []
    """The mean of each column of the features' bases."""
    loadings: list[list[float]] = []
    """The principal components of those columns, if the term reads these instead."""
    priors: list[list[float]] = []
    """The prior variances of the weights, under each shape."""

    @classmethod
    def fit(cls, axes: Sequence[Axis], data: Data, most: int) -> Self:
        """Return the term of these features with at most `most` columns, centred on `data`."""
        count = len(data[axes[0].feature])
        rows = slice(None, None, 1 + count // CENTRING_ROWS)
        term = cls(axes=list(axes), bends=True)
        if sum(map(len, term._bases(data, slice(0, 1)))) > most:
            term = cls(axes=list(axes), bends=False)
        bases = list(term._bases(data, rows))
        stacked = np.vstack(bases)
        offsets, variances = stacked.mean(axis=1), stacked.var(axis=1)
        loadings, priors = np.empty((0, 0)), np.ones((1, len(stacked)))
        if term.bends:
            lines = [len(it.coordinates(data[it.feature][:1])) for it in axes]
            priors = np.hstack([*map(_shapes, lines, map(len, bases))])
        elif len(stacked) > min(most, count):
            some = stacked[:, :: 1 + (stacked.shape[1] - 1) // COMPONENT_ROWS] - offsets[:, None]
            loadings = _components(some, most)
            variances, priors = (loadings @ some).var(axis=1), np.ones((1, len(loadings)))
        priors *= VARIANCE / np.maximum(priors @ variances, FAINT)[:, None]
        found = {"offsets": offsets, "loadings": loadings, "priors": priors}
        return term.model_copy(update={name: each.tolist() for name, each in found.items()})

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(each.feature for each in self.axes)

    def columns(self, data: Data, rows: slice) -> Array:
        """Return the centred basis over `rows`."""
        centred = np.vstack([*self._bases(data, rows)]) - np.array(self.offsets)[:, None]
        return np.asarray(self._loadings @ centred if self.loadings else centred)

    def shapes(self) -> Array:
        """Return the prior shapes, from the straightest to the most bent."""
        return np.array(self.priors)

    def novel(self, data: Data, rows: slice) -> Array:
        """Return the share of the features to which each row is novel."""
        return np.asarray(np.mean([it.novel(data[it.feature][rows]) for it in self.axes], axis=0))

    def effects(self, data: Data, rows: slice, weights: Array) -> Iterator[tuple[str, Array]]:
        """Yield each feature's name and what it adds, for `weights` of columns x outputs."""
        weights, start = self._loadings.T @ weights if self.loadings else weights, 0
        for name, basis in zip(self.features, self._bases(data, rows), strict=True):
            own = slice(start, start := start + len(basis))
            yield name, weights[own].T @ (basis - np.array(self.offsets[own])[:, None])

    def _bases(self, data: Data, rows: slice) -> Iterator[Array]:
        for axis in self.axes:
            coordinates = axis.coordinates(data[axis.feature][rows])
            yield axis.own_basis(coordinates) if self.bends else coordinates

    @cached_property
    def _loadings(self) -> Array:
        return np.array(self.loadings)


def _shapes(lines: int, width: int) -> Array:
    """Return one feature's prior shapes. Its cosines follow its lines, and fade as 1 / k^2."""
    spectrum, shares = np.arange(1.0, width - lines + 1) ** -2, np.array(BEND_SHARES)[:, None]
    return np.hstack([np.tile(1 - shares, lines), 2 * shares * spectrum / spectrum.sum()])


def _components(centred: Array, most: int) -> Array:
    """Return up to `most` principal directions of columns x rows, as directions x columns."""
    directions, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    count = int(np.clip(np.count_nonzero(sizes**2 > FAINT * sizes[0] ** 2), 1, most))
    return np.asarray(directions[:, :count].T.round(DIGITS))
