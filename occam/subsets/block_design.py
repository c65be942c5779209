"""The design matrix, as blocks of basis columns that enter or leave a model together.

A small design is held in memory. A large one holds the blocks of its latest subsets, and rebuilds
the others a chunk of rows at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from occam.subsets.row_threads import threaded

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Subset = frozenset[int]
"""A set of blocks, by their numbers in a design."""

HELD_BYTES = 2**30  # of a design's columns, so that memory does not go on growing with the rows
CHUNK_BYTES = 2**23  # larger arrays come as fresh pages, whose faults cost more than the sums
CHUNK_ROWS = 8192  # a chunk's columns stay in the processor's cache while they are built
PEAK = 20.0  # times a column's mean square, which a normal one passes in 1 row of 100,000

Peaks = tuple[Indices, Array]
"""The rows in which some column is far larger than usual, and their share of its sum of squares."""


@dataclass(frozen=True)
class Block:
    """Columns that enter a model together, with independent Gaussian weights.

    A weight's prior variance is the block's squared scale times an entry of one row of `shapes`.
    The data choose both the scale and the row, which for a curve is its smoothness.
    """

    columns: Callable[[slice], Float[Array, "width rows"]]
    """Builds the columns over a slice of the rows. They are centred, and scaled so that under
    each shape the block's term has a prior variance near 1."""
    shapes: Float[Array, "shapes width"]
    """The weights' relative prior variances, all positive. The rows are equally likely a priori."""
    built: Float[Array, "width rows"] | None = None
    """The columns over all rows, where a design holds them."""
    log_occam: float = 0.0
    """What the evidence pays for any parameters of the columns that were tuned on the target."""
    peaks: Peaks | None = None
    """The peaks of the columns, where a design has found them."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.shapes.shape[1])


class BlockDesign:
    """A column of ones, then the columns of all blocks. Matrices are columns x rows."""

    def __init__(self, blocks: Sequence[Block], rows: int, held_bytes: int = HELD_BYTES) -> None:
        self.blocks, self.rows = list(blocks), rows
        edges = np.cumsum([1, *(block.width for block in blocks)])
        self.width = int(edges[-1])
        self.spans = [np.arange(edges[at], edges[at + 1]) for at in range(len(blocks))]
        self._room = held_bytes // (8 * max(rows, 1))  # in columns
        self._held: dict[int, Array] = {}  # by block, the latest last
        self._peaks = [block.peaks for block in blocks]
        self._latest: tuple[list[int], Array] | None = None  # a subset that is one chunk
        self._hold(range(len(blocks)))

    @classmethod
    def of_columns(cls, matrix: Float[Array, "rows blocks"]) -> Self:
        """Return the design in which each column of `matrix`, standardised, is a block."""
        spread = matrix.std(axis=0)
        columns = ((matrix - matrix.mean(axis=0)) / np.where(spread > 0, spread, 1.0)).T

        def block(at: int) -> Block:
            return Block(lambda rows: columns[at : at + 1, rows], np.ones((1, 1)))

        return cls([block(at) for at in range(len(columns))], len(matrix))

    @property
    def held(self) -> bool:
        """Whether all columns are kept in memory."""
        return self.width <= self._room

    def block(self, at: int) -> Block:
        """Return a block for another design, which need not build its columns again."""
        if (held := self._held.get(at)) is None:
            return replace(self.blocks[at], peaks=self._peaks[at])
        return replace(
            self.blocks[at], columns=lambda rows: held[:, rows], built=held, peaks=self._peaks[at]
        )

    def shared_with(self, other: "BlockDesign") -> dict[int, int]:
        """Return the blocks whose very columns `other` holds too, with their numbers there."""
        theirs = {id(columns): at for at, columns in other._held.items()}
        return {at: theirs[id(it)] for at, it in sorted(self._held.items()) if id(it) in theirs}

    def indices(self, blocks: Sequence[int]) -> Indices:
        """Return where the intercept and the columns of `blocks` lie among all columns."""
        return np.concatenate([np.zeros(1, np.intp), *(self.spans[at] for at in blocks)])

    def chunks(self, blocks: Sequence[int]) -> Iterator[tuple[slice, Float[Array, "width rows"]]]:
        """Yield slices of the rows, each with its intercept and its columns of `blocks`."""
        for rows, parts in self.parts(blocks):
            yield rows, parts[0] if len(parts) == 1 else np.concatenate(parts)

    def parts(self, blocks: Sequence[int]) -> Iterator[tuple[slice, list[Array]]]:
        """Yield the same chunks, each as consecutive parts that need no copy.

        The blocks of a short design are joined, and the latest such subset is kept.
        """
        if self._latest and self._latest[0] == list(blocks):
            yield slice(0, self.rows), [self._latest[1]]
            return
        if not self.held:
            self._hold(blocks)
        sources = [(self.blocks[at], self._held.get(at)) for at in blocks]
        step = max(1, min(CHUNK_ROWS, CHUNK_BYTES // (8 * self._width_of(blocks))))
        for start in range(0, self.rows, step):
            rows = slice(start, min(start + step, self.rows))
            parts = [np.ones((1, rows.stop - start))]
            parts += [it.columns(rows) if held is None else held[:, rows] for it, held in sources]
            if self.rows <= step:
                parts = [np.concatenate(parts)]
                parts[0].flags.writeable = False
                self._latest = list(blocks), parts[0]
            yield rows, parts

    def times(self, blocks: Sequence[int], weights: Array) -> Float[Array, "outputs rows"]:
        """Return X w, where `weights` run over the intercept and `blocks`, then over outputs."""
        return np.hstack([combined(parts, weights) for _, parts in self.parts(blocks)])

    def transposed_times(self, at: int, values: Float[Array, "outputs rows"]) -> Array:
        """Return X' values for one block, ordered by column and then by output."""
        if (held := self._held.get(at)) is not None:
            return np.ravel(held @ values.T)
        return np.ravel(np.sum([it @ values[:, run].T for run, it in self.runs(at)], axis=0))

    def taken(self, at: int, rows: Indices) -> Float[Array, "width taken"]:
        """Return the columns of one block in some rows, which ascend."""
        if (held := self._held.get(at)) is not None:
            return held.take(rows, axis=1)
        inside = np.zeros(self.rows, np.bool_)
        inside[rows] = True
        return np.hstack([columns[:, inside[run]] for run, columns in self.runs(at)])

    def peaks(self, at: int) -> Peaks:
        """Return the rows that hold much of some column of a block, as those of a rare level do."""
        if (known := self._peaks[at]) is None:
            totals = np.sum([np.einsum("kn,kn->k", it, it) for _, it in self.runs(at)], axis=0)
            least, shares = np.sqrt(PEAK * totals / self.rows), np.zeros(self.rows)
            for run, columns in self.runs(at):
                high = np.maximum(columns.max(axis=1), -columns.min(axis=1)) > least
                shares[run] = (columns[high] ** 2 / totals[high, None]).max(axis=0, initial=0.0)
            rows = np.flatnonzero(shares > PEAK / self.rows)
            known = self._peaks[at] = rows, shares[rows]
        return known

    def runs(self, at: int) -> Iterator[tuple[slice, Float[Array, "width rows"]]]:
        """Yield slices of the rows, each with the columns of one block, which are not copied."""
        columns = self.block(at).columns
        for start in range(0, self.rows, CHUNK_ROWS):
            rows = slice(start, min(start + CHUNK_ROWS, self.rows))
            yield rows, columns(rows)

    def batches(self, blocks: Sequence[int]) -> list[list[int]]:
        """Return `blocks` grouped by size, so that each group's algebra is one stacked call."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for at in blocks:
            groups.setdefault(self.blocks[at].shapes.shape, []).append(at)
        return list(groups.values())

    def _width_of(self, blocks: Iterable[int]) -> int:
        return 1 + sum(len(self.spans[at]) for at in blocks)

    def _hold(self, blocks: Sequence[int]) -> None:
        """Keep the columns of `blocks` if they fit together, in place of those longest unused."""
        if (width := self._width_of(blocks)) > self._room:
            return
        kept = {at: self._held.pop(at) for at in blocks if at in self._held}
        while width + self._width_of(self._held) - 1 > self._room:
            del self._held[next(iter(self._held))]
        new = [at for at in blocks if at not in kept]
        kept |= zip(new, threaded(self._build, new), strict=True)
        self._held |= {at: kept[at] for at in blocks}

    def _build(self, at: int) -> Float[Array, "width rows"]:
        if (built := self.blocks[at].built) is None:
            built = np.empty((self.blocks[at].width, self.rows))
            for rows, columns in self.runs(at):
                built[:, rows] = columns
        return built


def combined(parts: Sequence[Array], weights: Array) -> Float[Array, "outputs rows"]:
    """Return X w over one chunk, from the parts of its columns."""
    by_column, start = weights.reshape(sum(map(len, parts)), -1), len(parts[0])
    total: Array = by_column[:start].T @ parts[0]
    for part in parts[1:]:
        total += by_column[start : (start := start + len(part))].T @ part
    return total
