"""Inclusion probabilities, by Markov chains over subsets with add, remove and swap moves.

Where many subsets fit about equally well, a sweep costs a fit for every block and still moves the
chain only a little. The chains then switch to surrogate transitions (Liu, 2001): many free steps
under a quadratic model of the log posterior, and one fit to accept or reject them all. The model
only proposes, so the chains' target is the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from occam.subsets.block_design import Array, Subset
from occam.subsets.subset_evidence import SubsetFit
from occam.subsets.subset_search import SubsetPosterior

BURN_IN = 2  # sweeps: few will do, since one chain starts at the best subset
ROUND = 4  # sweeps of each chain between checks
THOROUGH = 8  # one sweep in this many visits every block
MIN_ROUNDS, MAX_ROUNDS = 4, 2000  # the work budget overrides the first
BATCHES = 8  # of each chain at most, for the Monte Carlo error
TARGET_STDERR = 0.02  # of a probability, at which the chains stop
CHEAP = 0.05  # until this share of the budget is spent, the target is half of that
ACCEPTED_STDERR = 0.05  # beyond this a run is reported as not converged
WORK = 1e11  # operations after which only a run that is about to converge goes on
OVERTIME = 5.0  # and for how many times as long
SAFE_STDERR = 0.035  # ends the overtime: an estimated error is itself uncertain by a fifth
DECISIVE = 12.0  # nats: a block so far ahead of its absence and of every rival is visited seldom
CERTAIN = 200.0  # nats, in the best subset and by an estimate in the chain's: such a block stays
LONG_SHOT = 3.5  # nats: so is one this far behind the best subset, added or swapped in
SCAN_MARGIN = 1.0  # an addition is refitted unless its scan misses acceptance by this many nats
SCAN_AHEAD = 32  # blocks scanned in one call: most will be reached before the subset changes
OVERLAP = 1.0  # nats that a block must gain from another's absence to be swapped with it
MAX_RIVALS = 16  # that one block is swapped with
SWAPS = 3  # for each set of rivals in a sweep
SWAP_TEMPER = 0.6  # flattens proposals, since a scan can overstate a lead

PILOT_FITS = 200  # from so many subsets a quadratic predicts others to a nat or two
MIN_JUMPS = 600  # that the rest of the budget must pay for: fewer would not converge
MODELLED = 48  # blocks in the surrogate at most, since its coefficients grow as their square
DOUBTFUL = 0.02  # a probability nearer to 0 or 1 is estimated better by the sweeps' conditionals
COVERED = 0.7  # the share of the probabilities' variance that the modelled blocks must hold
TRAINING_FITS = 1500  # the latest ones; the cost is cubic in them
RETRAIN = 1.2  # the growth in fits between trainings, so that the adaptation dies away
# Prior variances in nats squared: of a block's effect, of two blocks' joint effect, and of what the
# quadratic misses. The last grows for subsets over RELEVANT nats below those that the chains visit.
EFFECT_VARIANCE, COUPLING_VARIANCE, MISFIT_VARIANCE, RELEVANT = 4.0, 0.025, 0.2, 2.0
TEMPER = 0.85  # flattens the surrogate: a chain sticks at a subset that it undervalues
JUMPS = 32  # surrogate transitions of each chain in a round
STEPS_PER_BLOCK = 16  # of a transition at most: by then it has forgotten where it began
FEW_ACCEPTED, MANY_ACCEPTED = 0.15, 0.3  # shares at which transitions are halved, and doubled
JUMP_WORK = 2e7  # the interpreter's share of a transition, as operations


@dataclass(frozen=True)
class Draws:
    """The chains' states: one row for each sweep, or else each surrogate transition."""

    members: Bool[NDArray[np.bool_], "draws blocks"]
    conditionals: Float[Array, "draws blocks"]
    """The probability of each block given the others, when the sweep reached it. For a block of a
    surrogate transition, its probability after that transition."""
    stderr: float
    """The largest Monte Carlo error of a probability, from batch means."""

    @cached_property
    def probabilities(self) -> Float[Array, " blocks"]:
        """Each block's inclusion probability: the mean of its conditionals (Rao-Blackwellised)."""
        mean: Array = self.conditionals.mean(axis=0)
        return mean

    @property
    def converged(self) -> bool:
        """Whether every probability's Monte Carlo error is acceptable."""
        return self.stderr <= ACCEPTED_STDERR

    def any_of(self, blocks: list[int]) -> float:
        """Return the probability that at least one of `blocks` is in, bounded by their own."""
        estimate, each = self.members[:, blocks].any(axis=1).mean(), self.probabilities[blocks]
        return float(np.clip(estimate, each.max(), min(each.sum(), 1.0)))


@dataclass(frozen=True)
class _Schedule:
    """Which blocks a sweep visits and swaps. It is fixed before the chains start.

    It rests on the data, not on the order of the blocks.
    """

    order: list[int]
    """All free blocks: those of the best subset, then the others by their promise."""
    settled: Subset
    """The blocks of the best subset that lead decisively, and have no rival."""
    certain: Subset
    """Those of them whose lead is so large that no subset without them need be fitted."""
    frequent: list[int]
    """The blocks of every sweep."""
    swap_sets: list[dict[int, float]]
    """Blocks that can replace each other, each with its log weight in the proposals of swaps."""


def sample_subsets(
    posterior: SubsetPosterior,
    best: Subset,
    seed: int,
    effort: float,
    advance: Callable[[float], None],
) -> Draws:
    """Return draws from the posterior over subsets, by two Metropolis-Hastings chains.

    One starts at `best`, and one without its doubtful blocks. They run until the Monte Carlo error
    is small or the budget, which `effort` multiplies, is spent.
    """
    schedule, random = _schedule(posterior, best), np.random.default_rng(seed)
    chains = [
        _Chain(posterior, schedule, at, random)
        for at in (best, schedule.settled | posterior.forced)
    ]
    posterior.log_posterior(chains[1].state, best)
    subsets, done = posterior.subsets, 0.0
    start, known = subsets.solver.work, len(subsets.fits)
    surrogate: _Surrogate | None = None
    jumps = checks = 0
    for chain in chains:
        chain.run(BURN_IN)
        chain.forget()
    for rounds in count(1):
        for chain in chains:
            if surrogate:
                chain.run_with(surrogate)
                jumps += JUMPS
            else:
                chain.run(ROUND)
        stderr, checks = _stderr(chains), checks + 1
        work = subsets.solver.work - start + jumps * JUMP_WORK
        spent = max(work / WORK, rounds / MAX_ROUNDS) / effort
        share = min(spent / (OVERTIME if surrogate else 1), 1.0)
        advance(max(share - done, 0.0))
        done = max(share, done)
        if rounds >= MAX_ROUNDS * effort or _finished(stderr, spent, checks, bool(surrogate)):
            break
        if surrogate:
            surrogate.adapt(chains)
        elif _needs_surrogate(stderr, spent, len(subsets.fits) - known) and (
            blocks := _doubtful(schedule, chains)
        ):
            surrogate, checks = _Surrogate(posterior, blocks), 0
            surrogate.adapt(chains)
            for chain in chains:
                chain.forget()
    return Draws(
        np.concatenate([chain.members for chain in chains]),
        np.concatenate([chain.conditionals for chain in chains]),
        stderr,
    )


def _finished(stderr: float, spent: float, rounds: int, jumping: bool) -> bool:
    """Return whether to stop. `spent` is the share of the budget, and passes 1 in overtime."""
    if spent >= OVERTIME:
        return True
    if jumping:  # a round is then too short for its batches to be independent
        return rounds >= BATCHES and stderr <= (TARGET_STDERR if spent < 1 else SAFE_STDERR)
    if spent >= 1:
        hopeless = rounds > 1 and stderr * math.sqrt(spent / OVERTIME) > ACCEPTED_STDERR
        return hopeless or stderr <= min(SAFE_STDERR * math.sqrt(spent), ACCEPTED_STDERR)
    return rounds >= MIN_ROUNDS and stderr <= TARGET_STDERR / (1 if spent > CHEAP else 2)


def _needs_surrogate(stderr: float, spent: float, fits: int) -> bool:
    """Return whether sweeps are slow, have fitted enough to learn from, and leave enough work."""
    return (
        stderr > SAFE_STDERR and fits >= PILOT_FITS and fits * (OVERTIME / spent - 1) >= MIN_JUMPS
    )


def _doubtful(schedule: _Schedule, chains: list["_Chain"]) -> list[int]:
    """Return the blocks for a surrogate, or none if the doubt is spread over too many."""
    chances = np.concatenate([chain.conditionals for chain in chains]).mean(axis=0)
    variances = chances * (1 - chances)
    blocks = sorted(schedule.order, key=lambda at: -variances[at])[:MODELLED]
    blocks = [at for at in blocks if variances[at] > DOUBTFUL]
    return blocks if len(blocks) > 1 and variances[blocks].sum() > COVERED * variances.sum() else []


def _schedule(posterior: SubsetPosterior, best: Subset) -> _Schedule:
    """Return the schedule that scans about the best subset suggest."""
    reference, outside = posterior.log_posterior(best, best), posterior.outside(best)
    beside = posterior.additions(best, outside) - reference
    loss = {
        at: reference - posterior.log_posterior(best - {at}, best) for at in best - posterior.forced
    }
    inside = sorted(loss, key=lambda at: -loss[at])
    promise, settled, swap_sets = beside, set(), []
    for at in inside:
        # A scan understates a strong block, so rivals are measured against the block's own scan.
        own = min(reference, float(posterior.additions(best - {at}, [at])[0]))
        instead = posterior.additions(best - {at}, outside) - own
        promise = np.maximum(promise, instead)
        close = (instead > -DECISIVE) & (instead + loss[at] > beside + OVERLAP)
        places = [place for place in np.argsort(-instead) if close[place]][:MAX_RIVALS]
        if places:
            weights = SWAP_TEMPER * np.minimum(instead[places], 0)
            swap_sets.append(
                {at: 0.0} | {outside[p]: w for p, w in zip(places, weights, strict=True)}
            )
        elif loss[at] > DECISIVE:
            settled.add(at)
    order = inside + [outside[place] for place in np.argsort(-promise, kind="stable")]
    likely = order[: len(inside) + int((promise > -LONG_SHOT).sum())]
    certain = frozenset(at for at in settled if loss[at] > CERTAIN)
    frequent = [at for at in likely if at not in settled]
    return _Schedule(order, frozenset(settled), certain, frequent, swap_sets)


def _support(posterior: SubsetPosterior, subset: Subset, block: int) -> float:
    """Return an estimate of a member's log Bayes factor, or 0 if its family has none."""
    fit = posterior.subsets.fit(subset)
    return fit.supports[block] if isinstance(fit, SubsetFit) else 0.0


def _stderr(chains: list["_Chain"]) -> float:
    """Return the largest Monte Carlo error of a probability, by batch means over all chains."""
    kept = [np.array(chain.conditionals) for chain in chains]
    batches = min(BATCHES, len(kept[0]) // 2)
    means = np.array([part.mean(axis=0) for each in kept for part in np.array_split(each, batches)])
    return float(means.std(axis=0, ddof=1).max(initial=0.0) / math.sqrt(len(means)))


class _Surrogate:
    """A quadratic in the indicators of some blocks that approximates the log posterior."""

    def __init__(self, posterior: SubsetPosterior, blocks: list[int]) -> None:
        self.posterior, self.blocks = posterior, blocks
        self.proposed = self.accepted = 0.0
        self._steps, self._trained = STEPS_PER_BLOCK * len(blocks), 0
        self._effects, self._couplings = np.zeros(len(blocks)), np.zeros((len(blocks),) * 2)
        self._exchanges = np.ones(len(blocks) ** 2)

    def adapt(self, chains: list["_Chain"]) -> None:
        """Learn from the fits so far, and from how many transitions were accepted."""
        if len(self.posterior.subsets.fits) < RETRAIN * self._trained:
            return
        self._trained = len(self.posterior.subsets.fits)
        if self.accepted < FEW_ACCEPTED * self.proposed:
            self._steps = max(self._steps // 2, 1 + len(self.blocks) // 4)
        elif self.accepted > MANY_ACCEPTED * self.proposed:
            self._steps = min(2 * self._steps, STEPS_PER_BLOCK * len(self.blocks))
        self.proposed = self.accepted = 0.0
        self._train(float(np.median([each for chain in chains for each in chain.log_posteriors])))

    def propose(self, state: Subset, random: np.random.Generator) -> tuple[Subset, float]:
        """Return where Metropolis steps under the quadratic lead, and its rise on the way."""
        size, couplings = len(self.blocks), self._couplings
        inside = [at in state for at in self.blocks]
        gains, total = self._effects + couplings @ np.array(inside), 0.0
        firsts, seconds = np.divmod(random.choice(size**2, self._steps, p=self._exchanges), size)
        thresholds = -random.exponential(size=self._steps)
        # A prior forbids only subsets that hold too much.
        prior = self.posterior.prior
        is_limited = prior(state.union(self.blocks)) == -math.inf
        for a, b, threshold in zip(firsts.tolist(), seconds.tolist(), thresholds, strict=True):
            if a != b and inside[a] == inside[b]:
                continue
            sign = -1 if inside[a] else 1
            rise = sign * gains[a] if a == b else sign * (gains[a] - gains[b]) - couplings[a, b]
            if rise <= threshold:
                continue
            other = state ^ {self.blocks[a], self.blocks[b]}
            if not is_limited or prior(other) > -math.inf:
                state, total = other, total + rise
                gains += sign * (couplings[a] if a == b else couplings[a] - couplings[b])
                inside[a], inside[b] = not inside[a], not inside[b]
        return state, float(total)

    def _train(self, reference: float) -> None:
        """Fit by kernel ridge regression. `reference` is the log posterior of a typical draw."""
        posterior = self.posterior
        latest = list(posterior.subsets.fits)[-TRAINING_FITS:]
        subsets = [
            it for it in latest if posterior.forced <= it and posterior.prior(it) > -math.inf
        ]
        log_posteriors = (
            np.array([posterior.log_posterior(each, each) for each in subsets]) - reference
        )
        seen = [*self.blocks, *sorted(frozenset().union(*subsets).difference(self.blocks))]
        x = np.array([[at in each for at in seen] for each in subsets], np.float64)
        misfit = MISFIT_VARIANCE * (1 + (np.minimum(log_posteriors, 0) / RELEVANT) ** 2)
        centre = np.average(x, axis=0, weights=1 / misfit)
        x -= centre
        modelled = x[:, : len(self.blocks)]
        kernel = EFFECT_VARIANCE * (1 + x @ x.T) + COUPLING_VARIANCE * (modelled @ modelled.T) ** 2
        dual = np.linalg.solve(kernel + np.diag(misfit), TEMPER * log_posteriors)
        couplings = 2 * COUPLING_VARIANCE * (modelled.T * dual) @ modelled
        self._effects = EFFECT_VARIANCE * dual @ modelled - couplings @ centre[: len(self.blocks)]
        self._effects += couplings.diagonal() / 2  # an indicator is its own square
        np.fill_diagonal(couplings, 0.0)
        self._couplings = couplings
        # Half the steps flip one block. The others swap two, mostly those that replace each other.
        swaps = np.minimum(couplings, 0) ** 2 + COUPLING_VARIANCE * (1 - np.eye(len(couplings)))
        self._exchanges = (swaps / swaps.sum() + np.eye(len(swaps)) / len(swaps)).ravel() / 2


class _Chain:
    """One Markov chain over subsets, and its draws so far."""

    def __init__(
        self,
        posterior: SubsetPosterior,
        schedule: _Schedule,
        state: Subset,
        random: np.random.Generator,
    ) -> None:
        self.posterior, self.schedule, self.state, self.random = posterior, schedule, state, random
        self.members: list[NDArray[np.bool_]] = []
        self.conditionals: list[Array] = []
        self.log_posteriors: list[float] = []
        self._sweeps = 0
        self._odds = np.full(len(posterior.subsets.design.blocks), -math.inf)
        self._odds[list(state)] = math.inf

    def forget(self) -> None:
        """Take the draws so far as burn-in."""
        self.members, self.conditionals, self.log_posteriors = [], [], []

    def run(self, sweeps: int) -> None:
        for _ in range(sweeps):
            self._sweep(frozenset())
            self._record()
            for swap_set in SWAPS * self.schedule.swap_sets:
                self._swap(swap_set)

    def run_with(self, surrogate: _Surrogate) -> None:
        """Sweep the blocks that `surrogate` leaves out, then move the others by its transitions.

        The thorough sweeps still visit every block, and so reach what the surrogate undervalues.
        """
        blocks, log_posterior = surrogate.blocks, self.posterior.log_posterior
        self._sweep(frozenset(blocks))
        for swap_set in self.schedule.swap_sets:
            if not swap_set.keys() <= set(blocks):
                self._swap(swap_set)
        for _ in range(JUMPS):
            state = self.state
            other, expected = surrogate.propose(state, self.random)
            chance = math.exp(
                min(log_posterior(other, state) - log_posterior(state, state) - expected, 0.0)
            )
            surrogate.proposed += 1
            surrogate.accepted += chance
            if self.random.random() < chance:
                self.state = other
            self._record()
            self.conditionals[-1][blocks] = [
                chance * (at in other) + (1 - chance) * (at in state) for at in blocks
            ]

    def _sweep(self, skipped: Subset) -> None:
        thorough = self._sweeps % THOROUGH == BURN_IN
        self._sweeps += 1
        frequent = [at for at in self.schedule.frequent if at not in skipped]
        order = self.schedule.order if thorough else frequent
        for place, threshold in enumerate(-self.random.exponential(size=len(order))):
            self._flip(order, place, float(threshold))

    def _record(self) -> None:
        members = np.zeros(len(self._odds), np.bool_)
        members[list(self.state)] = True
        self.members.append(members)
        self.conditionals.append(np.exp(-np.logaddexp(0, -self._odds)))
        self.log_posteriors.append(self.posterior.log_posterior(self.state, self.state))

    def _flip(self, order: list[int], place: int, threshold: float) -> None:
        """Take a Metropolis step that adds or removes one block. `threshold` is a log uniform."""
        at, state, posterior = order[place], self.state, self.posterior
        other = state ^ {at}
        if at in state and at in self.schedule.certain and _support(posterior, state, at) > CERTAIN:
            self._odds[at] = math.inf
            return
        if at not in state and other not in posterior.subsets.fits:
            self._odds[at] = (
                self._scan(order, place) + posterior.prior(other) - posterior.prior(state)
            )
            if self._odds[at] + SCAN_MARGIN < threshold:
                return
        rise = posterior.log_posterior(other, state) - posterior.log_posterior(state, state)
        self._odds[at] = -rise if at in state else rise
        if rise > threshold:
            self.state = other

    def _scan(self, order: list[int], place: int) -> float:
        subsets = self.posterior.subsets
        known = subsets.scanned(self.state, order[place])
        if known is not None:
            return known
        ahead = [at for at in order[place : place + SCAN_AHEAD] if at not in self.state]
        return float(subsets.scan(self.state, ahead)[0])

    def _swap(self, swap_set: dict[int, float]) -> None:
        """Take a Metropolis-Hastings step that exchanges two blocks of a set of rivals."""
        inside = [at for at in swap_set if at in self.state]
        outside = [at for at in swap_set if at not in self.state]
        if not inside:
            return
        leaving = inside[self.random.integers(len(inside))]
        # The leaver may be drawn again. So poor rivals are seldom fitted, and the reverse move
        # draws from the same blocks.
        options = [leaving, *outside]
        noisy = np.array([swap_set[at] for at in options]) + self.random.gumbel(size=len(options))
        entering = options[int(noisy.argmax())]
        other, log_posterior = self.state - {leaving} | {entering}, self.posterior.log_posterior
        rise = log_posterior(other, self.state) - log_posterior(self.state, self.state)
        if rise + swap_set[leaving] - swap_set[entering] > -self.random.exponential():
            self.state = other
