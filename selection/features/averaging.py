"""The model that predicts new rows: an average over as many subsets as a budget allows."""

from collections import defaultdict

import numpy as np

from occam.record import Note
from occam.subsets.block_design import Array, Subset
from occam.subsets.inclusion import SubsetSelection
from occam.wording import listed
from selection.features.additive.averaged_model import AveragedModel
from selection.features.additive.term_space import TermSpace
from selection.features.dense_model import DenseModel, dense_model
from selection.features.joint.fine_term import fine_term
from selection.features.result import DROP

# Nats of a term's own Bayes factor. With less, its prior shrinks its effect to next to nothing.
SUPPORTED = 1.0
MOST_SUBSETS = 200  # a sample of so many has the mean to within 7% of the subsets' disagreement
FEWEST_SUBSETS = 2
LEAST_CHANCE = 1e-9  # of the selected subset, which under --fdr need not be a probable one
STORED_NUMBERS = 2**22  # of all rivals' covariances and random effects: 32 MiB
WORK = 4e9  # rows x weights^2 over all rivals, which is what fitting and predicting cost


def averaged_model(
    space: TermSpace, found: SubsetSelection, model_type: type[AveragedModel], smooth: bool
) -> tuple[AveragedModel, list[Note]]:
    """Return the model that predicts new rows, with notes on what it has beside the subsets.

    Only a `smooth` one may have a fine joint term, or be averaged with the dense model.
    """
    chances, shared, notes = _without_idle_terms(space, found), frozenset[int](), []
    top = found.posterior.ranked()[0]
    to_all = found.log_evidence - space.subsets.fit(top).log_evidence
    if smooth and (fine := fine_term(space, found.best)):
        space, shared = fine.space, fine.block
        message = (
            f"Predictions add a fine joint term of {listed(map(repr, fine.term.features))}, which "
            f"gains {fine.log_bayes_factor:.0f} nats. The effects and the held-out score lack it."
        )
        notes.append(Note(code="fine_term", message=message))
    best = max(chances.pop(found.best, 0.0), LEAST_CHANCE)
    rivals = {each | shared: chance for each, chance in chances.items()}
    subsets = sorted(rivals, key=lambda each: (-rivals[each], sorted(each)))
    shares = thinned(np.array([rivals[each] for each in subsets]), _room(space, rivals))
    models = []
    for subset, share in zip(subsets, shares.tolist(), strict=True):
        if share:
            space.subsets.fit(subset, found.best | shared)
            models.append((space.model(subset), share / best))
    space.subsets.fit(top | shared, found.best | shared)
    if smooth and (dense := dense_model(space, top | shared, to_all)):
        odds = dense.share / (1 - dense.share)
        models.append((dense.model, odds * (1 + sum(each for _, each in models))))
        notes.append(_dense_note(dense))
    return model_type.of(space.model(found.best | shared), models), notes


def _dense_note(dense: DenseModel) -> Note:
    gain = dense.log_bayes_factor
    message = (
        f"Predictions give {dense.share:.0%} of their weight to a dense model, in which all "
        f"{len(dense.model.features):,} columns matter a little. Its evidence is {abs(gain):.1f} "
        f"nats {'above' if gain > 0 else 'below'} that of all subsets together. It is used for "
        "new rows that have every column. The effects and the held-out score lack it."
    )
    return Note(code="dense_model", message=message)


def _without_idle_terms(space: TermSpace, found: SubsetSelection) -> dict[Subset, float]:
    """Return the posterior, where a subset with an idle term counts for the subset without it.

    A term is idle if it is improbable, and the data say little for it. So where the answer is
    clear, no prediction reads a dropped column.
    """
    doubtful = found.best.union(np.flatnonzero(found.draws.probabilities > DROP).tolist())
    chances: dict[Subset, float] = defaultdict(float)
    for subset, chance in found.probable_subsets:
        supports = space.subsets.fit(subset, found.best).supports
        kept = frozenset(at for at in subset if at in doubtful or supports[at] > SUPPORTED)
        chances[kept] += chance
    return chances


def _room(space: TermSpace, chances: dict[Subset, float]) -> int:
    """Return how many subsets of the usual size the budgets allow."""
    problem, total = space.problem, sum(chances.values()) or 1.0
    squares = sum(chance * space.subsets.size(it) ** 2 for it, chance in chances.items()) / total
    groups = problem.noise.groups if problem.noise else ()
    stored = 1 + squares + 8 * sum(int(each.codes.max()) for each in groups)  # those are text
    room = min(STORED_NUMBERS / stored, problem.effort * WORK / (1 + problem.n * squares))
    return int(np.clip(room, FEWEST_SUBSETS, MOST_SUBSETS))


def thinned(chances: Array, most: int) -> Array:
    """Return descending `chances` with at most `most` of them left above zero.

    Those above a threshold stay. The others are sampled systematically, and each that is drawn
    gets the threshold (Fearnhead and Clifford, 2003). A rest too small to matter is dropped.
    """
    threshold = 1 / MOST_SUBSETS
    if len(chances) > most:
        rests = np.cumsum(chances[::-1])[::-1][:most]
        threshold = max(threshold, float((rests / np.arange(most, 0, -1)).min()))
    small = chances < threshold
    drawn = np.diff(np.floor(np.cumsum(chances * small) / threshold + 0.5), prepend=0.0)
    return np.asarray(np.where(small, threshold * drawn, chances))
