"""Gaussian random effects with a sparse precision, which a Schur complement integrates out.

The rows' latent values are X w + Z u, with u ~ N(0, Q^-1). An intercept for each group has a
diagonal Q, and a first-order autoregression a tridiagonal one, so the cost is linear in the number
of effects. With W the curvature of the log-likelihood, the effects' posterior precision is
A = Q + Z'WZ, and integrating them out turns W into W - W Z A^-1 Z'W.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from occam.subsets.block_design import Array, Indices
from occam.subsets.glm_likelihoods import Curvature, Latent

_SYMMETRIC = {  # no pivoting, so that the factor is a Cholesky's; its supernodes are small
    "diag_pivot_thresh": 0.0,
    "relax": 1,
    "panel_size": 1,
    "options": {"SymmetricMode": True},
}
SOLVED_AT_ONCE = 2**18  # numbers: so many stay in the processor's cache

Effects = Float[Array, "outputs effects"]


@dataclass(frozen=True)
class Tridiagonal:
    """The prior precision of one set of effects."""

    diagonal: Array
    beside: Array
    log_determinant: float

    @classmethod
    def independent(cls, count: int, variance: float) -> Self:
        """Return the precision of `count` independent effects."""
        return cls(np.full(count, 1 / variance), np.zeros(count - 1), -count * np.log(variance))

    @classmethod
    def autoregressive(cls, gaps: Array, variance: Array | float, length: float) -> Self:
        """Return the precision of states whose covariance is variance * exp(-distance / length).

        `gaps` are the distances between neighbours. An infinite one begins a new series. Where
        each state has a `variance` of its own, that scales its innovation.
        """
        correlation = np.exp(-gaps / length)
        innovation = variance * np.r_[1.0, -np.expm1(-2 * gaps / length)]
        diagonal = 1 / innovation + np.r_[correlation**2 / innovation[1:], 0.0]
        return cls(diagonal, -correlation / innovation[1:], -float(np.log(innovation).sum()))

    def variances(self, added: Array | float = 0.0) -> Array:
        """Return the diagonal of the inverse, once `added` is added to the diagonal.

        That is 1 / (f + b - d), where d is the diagonal, and f and b are the pivots of eliminating
        the matrix forwards and backwards.
        """
        diagonal = self.diagonal + added
        if not self.beside.any():
            return 1 / diagonal
        forwards = lapack.dpttrf(diagonal, self.beside)[0]
        backwards = lapack.dpttrf(diagonal[::-1], self.beside[::-1])[0][::-1]
        return np.asarray(1 / (forwards + backwards - diagonal))


@dataclass(frozen=True)
class _RowsByEffect:
    """The order in which some rows sum into one set of effects. Slices spare a copy."""

    order: Indices | slice
    places: Indices | slice
    adder: sparse.csr_array | None
    """The matrix that adds up each effect's rows, unless each has just one."""

    @classmethod
    def of(cls, codes: Indices, edge: int) -> Self:
        order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        places, starts = np.unique(codes[order] + edge, return_index=True)
        entries, shape = (
            (np.ones(len(order)), order, [*starts, len(order)]),
            (len(places), len(codes)),
        )
        adder = sparse.csr_array(entries, shape) if len(places) < len(order) else None
        return cls(_as_slice(order), _as_slice(places), adder)

    def sums(self, values: Array) -> Array:
        if self.adder is not None:
            return np.asarray((self.adder @ values.T).T)
        order = self.order
        return values[:, order] if isinstance(order, slice) else values.take(order, axis=1)


def _as_slice(places: Indices) -> Indices | slice:
    is_run = len(places) and (np.diff(places) == 1).all()
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places


class _SparsePattern:
    """A symmetric sparse matrix whose values change, in an order that keeps its factor sparse."""

    def __init__(self, rows: Indices, columns: Indices, size: int) -> None:
        dominant = np.where(rows == columns, float(len(rows)), 1.0)
        matrix = sparse.csc_array((dominant, (rows, columns)), (size, size))
        self._places = splu(matrix, "MMD_AT_PLUS_A", **_SYMMETRIC).perm_c.astype(np.intp)
        self._order = np.argsort(self._places)
        keys = self._places[columns] * size + self._places[rows]
        entries, self._slots = np.unique(keys, return_inverse=True)
        starts = np.searchsorted(entries // size, np.arange(size + 1))
        self._structure = (entries % size).astype(np.int32), starts.astype(np.int32)

    def factorise(self, values: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return a solver and the pivots, where `values` add up at the rows and columns."""
        matrix = sparse.csc_array((np.bincount(self._slots, values), *self._structure))
        factor = splu(matrix, "NATURAL", **_SYMMETRIC)

        def solve(right: Array) -> Array:
            solved = factor.solve(right.T.take(self._order, axis=1).T)
            return np.asarray(solved.T.take(self._places, axis=1).T)

        return solve, factor.U.diagonal()


class Incidence:
    """The matrix Z, which says which effect of each set every row has."""

    def __init__(self, codes: Sequence[Indices]) -> None:
        """Take each row's effect in each set, numbered from 0, or -1 where it has none."""
        self.codes = codes
        self.edges = np.cumsum([0, *(max(int(each.max()), 0) + 1 for each in codes)])
        self._runs: dict[tuple[int, int], list[_RowsByEffect]] = {}
        self._layouts: dict[tuple[int, bytes], _SparsePattern] = {}

    def add_sums(
        self,
        sums: Float[Array, "k effects"],
        values: Array,
        rows: slice,
        weights: Array | float = 1.0,
    ) -> None:
        """Add each of `values`, which are k x `rows`, to the sums of its row's effects."""
        key, values = rows.indices(len(self.codes[0]))[:2], values * weights
        if key not in self._runs:
            sets = zip(self.codes, self.edges.tolist(), strict=False)
            self._runs[key] = [_RowsByEffect.of(codes[rows], edge) for codes, edge in sets]
        for run in self._runs[key]:
            sums[:, run.places] += run.sums(values)

    def layout(self, outputs: int, linked: Indices) -> _SparsePattern:
        """Return the sparsity pattern of Q + Z'WZ.

        Its entries are those of Z'WZ for each pair of outputs, then Q's three bands for each
        output. `linked` are the effects that Q joins to the next one.
        """
        if (key := (outputs, linked.tobytes())) not in self._layouts:
            count, (first, second, _) = int(self.edges[-1]), self.pattern
            starts, own = range(0, outputs * count, count), np.arange(count)
            bands = (own, own), (linked, linked + 1), (linked + 1, linked)
            places = [(first + a, second + b) for a, b in product(starts, repeat=2)]
            places += [(rows + a, columns + a) for a in starts for rows, columns in bands]
            rows, columns = map(np.concatenate, zip(*places, strict=True))
            self._layouts[key] = _SparsePattern(rows, columns, outputs * count)
        return self._layouts[key]

    @cached_property
    def pattern(self) -> tuple[Indices, Indices, sparse.csr_array]:
        """The rows and columns of the entries of Z'WZ, and the matrix that takes W to them."""
        count = int(self.edges[-1])
        places = [codes + edge for codes, edge in zip(self.codes, self.edges, strict=False)]
        keys, rows = [], []
        for a, b in product(range(len(places)), repeat=2):
            rows.append(np.flatnonzero((self.codes[a] >= 0) & (self.codes[b] >= 0)))
            keys.append((places[a] * count + places[b])[rows[-1]])
        entries, which = np.unique(np.concatenate(keys), return_inverse=True)
        shape = len(entries), len(self.codes[0])
        sums = sparse.csr_array((np.ones(len(which)), (which, np.concatenate(rows))), shape)
        return entries // count, entries % count, sums


class EffectSets:
    """Sets of effects under their priors. Each output has its own, under the same prior."""

    def __init__(self, incidence: Incidence, priors: Sequence[Tridiagonal]) -> None:
        self.incidence, self.priors, self.count = incidence, priors, int(incidence.edges[-1])
        self._diagonal = np.concatenate([each.diagonal for each in priors])
        self._beside = np.concatenate([np.r_[each.beside, 0.0] for each in priors])[:-1]

    def at_rows(self, effects: Float[Array, "k effects"], rows: slice = slice(None)) -> Latent:
        """Return Z u."""
        total = None
        for codes, edge in zip(self.incidence.codes, self.incidence.edges, strict=False):
            part = effects.take(codes[rows] + edge, axis=1)
            part[:, codes[rows] < 0] = 0.0
            total = part if total is None else np.add(total, part, out=total)
        return np.asarray(total)

    def sums(self, values: Latent) -> Effects:
        """Return Z' values."""
        sums = np.zeros((len(values), self.count))
        self.incidence.add_sums(sums, values, slice(None))
        return sums

    def precision_times(self, effects: Effects) -> Effects:
        """Return Q u."""
        result = self._diagonal * effects
        result[:, 1:] += self._beside * effects[:, :-1]
        result[:, :-1] += self._beside * effects[:, 1:]
        return result

    def posterior_precision(self, curvature: Curvature) -> "EffectPrecision":
        """Factorise Q + Z'WZ."""
        outputs = len(curvature)
        if outputs == len(self.priors) == 1 and self.count > 1:
            own = _totals(self.incidence.codes[0], curvature[0, 0], self.count)
            pivots, lower, _ = lapack.dpttrf(self._diagonal + own, self._beside)
            return EffectPrecision(
                self, curvature, lambda right: lapack.dpttrs(pivots, lower, right)[0], pivots
            )
        linked, sums = np.flatnonzero(self._beside), self.incidence.pattern[2]
        prior = [self._diagonal, self._beside[linked], self._beside[linked]]
        values = [sums @ each for each in curvature.reshape(outputs**2, -1)] + outputs * prior
        layout = self.incidence.layout(outputs, linked)
        return EffectPrecision(self, curvature, *layout.factorise(np.concatenate(values)))


class EffectPrecision:
    """The effects' posterior precision A = Q + Z'WZ, factorised.

    Its vectors run over the outputs, then over the effects.
    """

    def __init__(
        self,
        effects: EffectSets,
        curvature: Curvature,
        solve: Callable[[Array], Array],
        pivots: Array,
    ) -> None:
        self.effects, self._curvature, self._solve = effects, curvature, solve
        prior = len(curvature) * sum(each.log_determinant for each in effects.priors)
        self.log_determinant = float(np.log(pivots).sum()) - prior
        """log det(Q^-1 A): twice the nats that integrating the effects out costs."""

    def solve(self, vectors: Float[Array, "k size"]) -> Float[Array, "k size"]:
        """Return A^-1 times each vector."""
        solved, step = np.empty_like(vectors), max(1, SOLVED_AT_ONCE // vectors.shape[1])
        for start in range(0, len(vectors), step):
            solved[start : start + step] = self._solve(vectors[start : start + step].T).T
        return solved

    def no_coupling(self, width: int) -> Float[Array, "weights size"]:
        """Return the zeros that `add_coupling` adds to, for this many columns."""
        outputs = len(self._curvature)
        return np.zeros((width * outputs, outputs * self.effects.count))

    def add_coupling(self, coupling: Array, columns: Array, rows: slice) -> None:
        """Add these rows' share of X'WZ."""
        outputs, incidence = len(self._curvature), self.effects.incidence
        parts = coupling.reshape(len(columns), outputs, outputs, self.effects.count)
        for a, b in combinations_with_replacement(range(outputs), 2):
            incidence.add_sums(parts[:, a, b], columns, rows, self._curvature[a, b, rows])
            if a != b:
                parts[:, b, a] = parts[:, a, b]

    @cached_property
    def one_output(self) -> "EffectPrecision":
        """The same precision for a single output, under the outputs' mean curvature."""
        if len(self._curvature) == 1:
            return self
        mean = np.trace(self._curvature) / len(self._curvature)
        return self.effects.posterior_precision(mean[None, None])

    def variances(self) -> list[Array]:
        """Return each set's posterior variances, given the weights and the other sets."""
        effects, weights = self.effects, self.one_output._curvature[0, 0]
        return [
            prior.variances(_totals(codes, weights, len(prior.diagonal)))
            for codes, prior in zip(effects.incidence.codes, effects.priors, strict=True)
        ]

    def row_variances(self) -> Float[Array, " rows"]:
        """Return the variance of Z u given the weights: exact for one set, else a lower bound."""
        pairs = zip(self.variances(), self.effects.incidence.codes, strict=True)
        return np.asarray(np.max([each[codes] * (codes >= 0) for each, codes in pairs], axis=0))


def _totals(codes: Indices, values: Array, count: int) -> Array:
    return np.asarray(np.bincount(codes + 1, values, count + 1)[1:], dtype=np.float64)
