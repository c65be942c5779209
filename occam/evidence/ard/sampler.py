"""Inclusion probabilities, by Markov chains over subsets with add, remove and swap moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from occam.evidence.ard.design import Array, Subset
from occam.evidence.ard.search import Landscape

BURN_IN = 4
ROUND = 8  # sweeps of each chain between checks
MIN_ROUNDS, MAX_ROUNDS = 2, 250
BATCHES = 8  # of each chain, for the Monte Carlo error
TARGET_STDERR = 0.02
ACCEPTED_STDERR = 0.05
WORK = 1e11  # operations after which no further round begins
DECISIVE = 12.0  # nats: a block so far ahead of its absence and of every rival is visited seldom
LONG_SHOT = 3.5  # nats: so is one this far behind the best subset, added or swapped in
SCAN_MARGIN = 1.0  # an addition is refitted unless its scan misses acceptance by this many nats
SCAN_AHEAD = 32  # blocks scanned in one call: most will be reached before the subset changes
SWAP_POOL = 48
SWAP_TEMPER = 0.7  # flattens proposals, since a scan can overstate a lead


@dataclass(frozen=True)
class Draws:
    """One row for each sweep of each chain."""

    members: Bool[NDArray[np.bool_], "draws blocks"]
    conditionals: Float[Array, "draws blocks"]
    """The probability of each block given the others, when the sweep reached it."""
    stderr: float
    """The largest Monte Carlo error of a probability, from batch means."""

    @property
    def probabilities(self) -> Float[Array, " blocks"]:
        """Rao-Blackwellised: the mean of the conditionals."""
        mean: Array = self.conditionals.mean(axis=0)
        return mean

    @property
    def converged(self) -> bool:
        return self.stderr <= ACCEPTED_STDERR

    def any_of(self, blocks: list[int]) -> float:
        """The probability that at least one of `blocks` is in, Rao-Blackwellised on the first."""
        others = self.members[:, blocks[1:]].any(axis=1)
        estimate = np.where(others, 1.0, self.conditionals[:, blocks[0]]).mean()
        each = self.probabilities[blocks]
        return float(np.clip(estimate, each.max(), min(each.sum(), 1.0)))


@dataclass(frozen=True)
class _Plan:
    """Fixed before the chains start. It rests on the data, not on the order of the blocks."""

    order: list[int]
    settled: Subset
    frequent: list[int]
    """The blocks of every sweep. One sweep in a round visits all."""
    pool: list[int]
    """The blocks that swaps are between."""


def sample(
    landscape: Landscape, best: Subset, seed: int, advance: Callable[[float], None]
) -> Draws:
    """One chain starts at `best` and one without its doubtful blocks."""
    plan, random = _plan(landscape, best), np.random.default_rng(seed)
    chains = [_Chain(landscape, plan, at, random) for at in (best, plan.settled | landscape.forced)]
    landscape.height(chains[1].state, best)
    solver, done = landscape.subsets.solver, 0.0
    start = solver.work
    for chain in chains:
        chain.run(BURN_IN)
    for rounds in range(1, MAX_ROUNDS + 1):
        for chain in chains:
            chain.run(ROUND)
        stderr = _stderr(chains)
        share = min(max((solver.work - start) / WORK, rounds / MAX_ROUNDS), 1.0)
        advance(share - done)
        done = share
        if rounds >= MIN_ROUNDS and (stderr <= TARGET_STDERR or share == 1):
            break
    return Draws(
        np.concatenate([chain.members[BURN_IN:] for chain in chains]),
        np.concatenate([chain.conditionals[BURN_IN:] for chain in chains]),
        stderr,
    )


def _plan(landscape: Landscape, best: Subset) -> _Plan:
    level, outside = landscape.height(best, best), landscape.outside(best)
    promise, settled = landscape.additions(best, outside), set()
    for at in sorted(best - landscape.forced):
        without = landscape.height(best - {at}, best)
        rivals = landscape.additions(best - {at}, outside)
        own = min(level, float(landscape.additions(best - {at}, [at])[0]))
        promise = np.maximum(promise, rivals + level - own)
        if without < level - DECISIVE and rivals.max(initial=-math.inf) < own - DECISIVE:
            settled.add(at)
    inside = sorted(best - landscape.forced, key=lambda at: landscape.height(best - {at}, best))
    order = inside + [outside[place] for place in np.argsort(-promise, kind="stable")]
    likely = order[: len(inside) + int((promise > level - LONG_SHOT).sum())]
    frequent = [at for at in likely if at not in settled]
    pool = [at for at in order if at not in settled][: len(inside) + SWAP_POOL]
    return _Plan(order, frozenset(settled), frequent, pool if frequent else [])


def _stderr(chains: list["_Chain"]) -> float:
    batches = [np.split(np.array(chain.conditionals[BURN_IN:]), BATCHES) for chain in chains]
    means = np.concatenate(batches).mean(axis=1)
    return float(means.std(axis=0, ddof=1).max(initial=0.0) / math.sqrt(len(means)))


class _Chain:
    def __init__(
        self, landscape: Landscape, plan: _Plan, state: Subset, random: np.random.Generator
    ) -> None:
        self.landscape, self.plan, self.state, self.random = landscape, plan, state, random
        self.members: list[NDArray[np.bool_]] = []
        self.conditionals: list[Array] = []
        self._odds = np.full(len(landscape.subsets.design.blocks), -math.inf)
        self._odds[list(state)] = math.inf

    def run(self, sweeps: int) -> None:
        for _ in range(sweeps):
            thorough = len(self.members) % ROUND == BURN_IN
            order = self.plan.order if thorough else self.plan.frequent
            for place, threshold in enumerate(-self.random.exponential(size=len(order))):
                self._flip(order, place, float(threshold))
            members = np.zeros(len(self._odds), np.bool_)
            members[list(self.state)] = True
            self.members.append(members)
            self.conditionals.append(np.exp(-np.logaddexp(0, -self._odds)))
            for _ in range(len(self.state.intersection(self.plan.pool))):
                self._swap()

    def _flip(self, order: list[int], place: int, threshold: float) -> None:
        """A Metropolis step that adds or removes one block. `threshold` is a log uniform."""
        at, state, landscape = order[place], self.state, self.landscape
        other = state ^ {at}
        if at not in state and other not in landscape.subsets.fits:
            self._odds[at] = (
                self._scan(order, place) + landscape.prior(other) - landscape.prior(state)
            )
            if self._odds[at] + SCAN_MARGIN < threshold:
                return
        rise = landscape.height(other, state) - landscape.height(state, state)
        self._odds[at] = -rise if at in state else rise
        if rise > threshold:
            self.state = other

    def _scan(self, order: list[int], place: int) -> float:
        subsets = self.landscape.subsets
        known = subsets.scanned(self.state, order[place])
        if known is not None:
            return known
        ahead = [at for at in order[place : place + SCAN_AHEAD] if at not in self.state]
        return float(subsets.scan(self.state, ahead)[0])

    def _swap(self) -> None:
        """Take a block out and draw its successor from a scan, which the reverse move shares."""
        inside = [at for at in self.plan.pool if at in self.state]
        leaving = inside[self.random.integers(len(inside))]
        base, landscape = self.state - {leaving}, self.landscape
        landscape.subsets.fit(base, self.state)
        blocks = [at for at in self.plan.pool if at not in base]
        weights = SWAP_TEMPER * landscape.subsets.scan(base, blocks)
        place = int(np.argmax(weights + self.random.gumbel(size=len(blocks))))
        other = base | {blocks[place]}
        rise = landscape.height(other, base) - landscape.height(self.state, self.state)
        if rise + weights[blocks.index(leaving)] - weights[place] > -self.random.exponential():
            self.state = other
