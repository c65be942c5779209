"""Blocks that are left out of the best subset only because another carries the same signal."""

from collections.abc import Sequence

import numpy as np

from occam.evidence.ard.explore import Exploration

WOULD_MATTER = 1.0  # the log Bayes factor that a stand-in must reach once its rival is gone
MIN_OVERLAP = 2.0  # nats of that which the rival's presence takes away
SURE = 0.97  # a block this probable needs no group
CONTENDER = 0.01  # the probability from which a stand-in is in a group
CLOSE = 5.0  # nats that the best subset may lose by the exchange


def rivals(found: Exploration, blocks: Sequence[int]) -> dict[int, int]:
    """For each of `blocks` outside the best subset that has one, the member that covers it."""
    subsets, best = found.landscape.subsets, found.best
    members = [at for at in blocks if at in best]
    outside = [at for at in blocks if at not in best]
    if not members or not outside:
        return {}
    for at in members:
        subsets.fit(best - {at}, best)
    beside = subsets.scan(best, outside)
    freed = np.array([subsets.scan(best - {at}, outside) for at in members])
    own = np.array([subsets.scan(best - {at}, [at]) for at in members])
    covered = (freed > WOULD_MATTER) & (freed - beside > np.maximum(MIN_OVERLAP, freed / 2))
    nearest = np.where(covered, freed - own, -np.inf).argmax(axis=0)
    return {outside[at]: members[nearest[at]] for at in np.flatnonzero(covered.any(axis=0))}


def groups(found: Exploration, covered: dict[int, int]) -> list[list[int]]:
    """Each is a member of the best subset, then those that could take its place."""
    chances, best, height = found.draws.probabilities, found.best, found.landscape.height
    together: dict[int, list[int]] = {}
    for at in sorted(covered, key=lambda at: -chances[at]):
        rival = covered[at]
        if chances[rival] >= SURE or chances[at] < CONTENDER:
            continue
        if height(best ^ {rival, at}, best) > height(best, best) - CLOSE:
            together.setdefault(rival, [rival]).append(at)
    return list(together.values())
