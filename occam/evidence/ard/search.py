"""The most probable subset, by adding, removing and swapping one block at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from occam.evidence.ard.design import Array, Subset
from occam.evidence.ard.evidences import Evidences
from occam.evidence.ard.sparsity import SubsetPrior

REFITTED = 3  # of the moves that a scan ranks best
REFIT_MARGIN = 4.0  # nats by which a scan may understate a move


@dataclass(frozen=True)
class Landscape:
    """The posterior over subsets. Each holds the blocks of `forced`."""

    subsets: Evidences
    prior: SubsetPrior
    forced: Subset
    free: Sequence[int]

    def height(self, subset: Subset, near: Subset) -> float:
        """The log of evidence times prior."""
        prior = self.prior(subset)
        return prior if prior == -math.inf else prior + self.subsets.fit(subset, near).log_evidence

    def additions(self, subset: Subset, blocks: Sequence[int]) -> Float[Array, " blocks"]:
        """The heights, estimated by a scan, of `subset` with each of `blocks` added."""
        priors = np.array([self.prior(subset | {at}) for at in blocks])
        heights: Array = priors + self.subsets.scan(subset, blocks)
        return heights + self.subsets.fit(subset).log_evidence

    def outside(self, subset: Subset) -> list[int]:
        return [at for at in self.free if at not in subset]

    def ranked(self) -> list[Subset]:
        """All allowed subsets that have been fitted, most probable first."""
        allowed = self.forced.union(self.free)
        heights = {
            each: self.height(each, each)
            for each in self.subsets.fits
            if self.forced <= each <= allowed
        }
        possible = (each for each, height in heights.items() if height > -math.inf)
        return sorted(possible, key=lambda each: -heights[each])


def climb(landscape: Landscape, start: Subset, swaps: bool = True) -> Subset:
    """A subset that no single move improves. Swaps cost most, so they are tried last."""
    current = start
    while True:
        level = landscape.height(current, landscape.forced)
        for moves in (_additions, _removals, _swaps)[: 3 if swaps else 2]:
            heights = {to: landscape.height(to, near) for to, near in moves(landscape, current)}
            if heights and max(heights.values()) > level:
                current = max(heights, key=heights.__getitem__)
                break
        else:
            return current


Moves = Iterator[tuple[Subset, Subset]]
"""Subsets to try, each with the one to start its fit from."""


def _additions(landscape: Landscape, current: Subset) -> Moves:
    yield from _best_additions(landscape, current, current)


def _removals(landscape: Landscape, current: Subset) -> Moves:
    for at in sorted(current - landscape.forced):
        yield current - {at}, current


def _swaps(landscape: Landscape, current: Subset) -> Moves:
    for at in sorted(current - landscape.forced):
        yield from _best_additions(landscape, current - {at}, current)


def _best_additions(landscape: Landscape, base: Subset, current: Subset) -> Moves:
    blocks = landscape.outside(current)
    heights = landscape.additions(base, blocks)
    level = landscape.height(current, current)
    if base != current and not landscape.subsets.solver.exact:
        # A quadratic understates a strong block, so a rival is judged against the scan of the
        # block that it would replace.
        level = min(level, float(landscape.additions(base, list(current - base))[0]))
    for place in np.argsort(-heights)[:REFITTED]:
        if heights[place] > level - REFIT_MARGIN:
            yield base | {blocks[place]}, base
