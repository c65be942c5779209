"""Inclusion probabilities, by Markov chains over subsets with add, remove and swap moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from occam.evidence.ard.design import Array, Subset
from occam.evidence.ard.search import Landscape

BURN_IN = 2
ROUND = 4  # sweeps of each chain between checks
THOROUGH = 8  # one sweep in this many visits every block
MIN_ROUNDS, MAX_ROUNDS = 4, 2000  # the work budget overrides the first
BATCHES = 8  # of each chain at most, for the Monte Carlo error
TARGET_STDERR = 0.02
CHEAP = 0.05  # until this share of the budget is spent, the target is half of that
ACCEPTED_STDERR = 0.05
WORK = 1e11  # operations after which no further round begins
DECISIVE = 12.0  # nats: a block so far ahead of its absence and of every rival is visited seldom
LONG_SHOT = 3.5  # nats: so is one this far behind the best subset, added or swapped in
SCAN_MARGIN = 1.0  # an addition is refitted unless its scan misses acceptance by this many nats
SCAN_AHEAD = 32  # blocks scanned in one call: most will be reached before the subset changes
OVERLAP = 1.0  # nats that a block must gain from another's absence to be swapped with it
TEAM = 16
SWAPS = 3  # for each team in a sweep
SWAP_TEMPER = 0.6  # flattens proposals, since a scan can overstate a lead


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
        """The probability that at least one of `blocks` is in, bounded by their own."""
        estimate, each = self.members[:, blocks].any(axis=1).mean(), self.probabilities[blocks]
        return float(np.clip(estimate, each.max(), min(each.sum(), 1.0)))


@dataclass(frozen=True)
class _Plan:
    """Fixed before the chains start. It rests on the data, not on the order of the blocks."""

    order: list[int]
    settled: Subset
    frequent: list[int]
    """The blocks of every sweep."""
    teams: list[dict[int, float]]
    """Blocks that can replace each other, each with its log weight in the proposals of swaps."""


def sample(
    landscape: Landscape, best: Subset, seed: int, effort: float, advance: Callable[[float], None]
) -> Draws:
    """One chain starts at `best` and one without its doubtful blocks."""
    plan, random = _plan(landscape, best), np.random.default_rng(seed)
    chains = [_Chain(landscape, plan, at, random) for at in (best, plan.settled | landscape.forced)]
    landscape.height(chains[1].state, best)
    solver, done = landscape.subsets.solver, 0.0
    start = solver.work
    for chain in chains:
        chain.run(BURN_IN)
    for rounds in count(1):
        for chain in chains:
            chain.run(ROUND)
        stderr = _stderr(chains)
        share = min(max((solver.work - start) / WORK, rounds / MAX_ROUNDS) / effort, 1.0)
        advance(share - done)
        done = share
        target = TARGET_STDERR if share > CHEAP else TARGET_STDERR / 2
        if share == 1 or (rounds >= MIN_ROUNDS and stderr <= target):
            break
    return Draws(
        np.concatenate([chain.members[BURN_IN:] for chain in chains]),
        np.concatenate([chain.conditionals[BURN_IN:] for chain in chains]),
        stderr,
    )


def _plan(landscape: Landscape, best: Subset) -> _Plan:
    level, outside = landscape.height(best, best), landscape.outside(best)
    beside = landscape.additions(best, outside) - level
    loss = {at: level - landscape.height(best - {at}, best) for at in best - landscape.forced}
    inside = sorted(loss, key=lambda at: -loss[at])
    promise, settled, teams = beside, set(), []
    for at in inside:
        # A scan understates a strong block, so rivals are measured against the block's own scan.
        own = min(level, float(landscape.additions(best - {at}, [at])[0]))
        instead = landscape.additions(best - {at}, outside) - own
        promise = np.maximum(promise, instead)
        close = (instead > -DECISIVE) & (instead + loss[at] > beside + OVERLAP)
        places = [place for place in np.argsort(-instead) if close[place]][:TEAM]
        if places:
            weights = SWAP_TEMPER * np.minimum(instead[places], 0)
            teams.append({at: 0.0} | {outside[p]: w for p, w in zip(places, weights, strict=True)})
        elif loss[at] > DECISIVE:
            settled.add(at)
    order = inside + [outside[place] for place in np.argsort(-promise, kind="stable")]
    likely = order[: len(inside) + int((promise > -LONG_SHOT).sum())]
    return _Plan(order, frozenset(settled), [at for at in likely if at not in settled], teams)


def _stderr(chains: list["_Chain"]) -> float:
    kept = [np.array(chain.conditionals[BURN_IN:]) for chain in chains]
    batches = min(BATCHES, len(kept[0]) // 2)
    means = np.array([part.mean(axis=0) for each in kept for part in np.array_split(each, batches)])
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
            thorough = len(self.members) % THOROUGH == BURN_IN
            order = self.plan.order if thorough else self.plan.frequent
            for place, threshold in enumerate(-self.random.exponential(size=len(order))):
                self._flip(order, place, float(threshold))
            members = np.zeros(len(self._odds), np.bool_)
            members[list(self.state)] = True
            self.members.append(members)
            self.conditionals.append(np.exp(-np.logaddexp(0, -self._odds)))
            for team in SWAPS * self.plan.teams:
                self._swap(team)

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

    def _swap(self, team: dict[int, float]) -> None:
        """A Metropolis-Hastings step that exchanges two blocks of a team."""
        inside = [at for at in team if at in self.state]
        outside = [at for at in team if at not in self.state]
        if not inside:
            return
        leaving = inside[self.random.integers(len(inside))]
        # The leaver may be drawn again. So poor rivals are seldom fitted, and the reverse move
        # draws from the same blocks.
        options = [leaving, *outside]
        noisy = np.array([team[at] for at in options]) + self.random.gumbel(size=len(options))
        entering = options[int(noisy.argmax())]
        other, height = self.state - {leaving} | {entering}, self.landscape.height
        rise = height(other, self.state) - height(self.state, self.state)
        if rise + team[leaving] - team[entering] > -self.random.exponential():
            self.state = other
