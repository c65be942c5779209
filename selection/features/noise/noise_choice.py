"""The order in which the noise model, the pairs and a joint term are chosen.

Each can hide or fake the others: on a wrong scale an additive target calls for interactions, and an
interaction that is left out passes for long tails. So they are searched in turn, and a search is
repeated if a later one has changed what it assumed. On a large table each is made once.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

from selection.features.additive.joint_term import JointTerm
from selection.features.additive.term_space import TermSpace
from selection.features.noise.gross_errors import gross_errors_of
from selection.features.noise.noise_fit import NoiseFit, allows
from selection.features.noise.noise_names import noise_name
from selection.features.noise.noise_proposals import distributions_and_scales
from selection.features.noise.noise_search import (
    CLOSE,
    CLOSE_A_ROW,
    RULED_OUT_A_ROW,
    NoiseSearch,
    has_kind,
    with_dependence_of,
)
from selection.features.problem import ChosenNoise

FEW_ASIDE = 0.005  # of a large table's rows: too few to change how a joint term is shaped


def choose_noise(
    space: TermSpace,
    add_pairs: Callable[[TermSpace], TermSpace],
    add_joint: Callable[[TermSpace], TermSpace] | None = None,
) -> tuple[TermSpace, ChosenNoise]:
    """Return the space under the best noise model, with its pairs, and what was compared.

    A problem that has a noise model keeps it, and only its parameters are tuned.
    """
    search = NoiseSearch(space)
    best = search.refined(search.start())
    for _ in range(2):  # pairs can change the noise model, and that the pairs
        screened = best
        if space.problem.interactions:
            best = search.refined(search.fitter.with_pairs(best, add_pairs))
        best = search.converge(best)
        if search.is_large or not _is_worth_a_new_screen(screened, best):
            break
    # A joint term comes last, since on a wrong scale even an additive target calls for one.
    for _ in range(2):
        screened, before = best, search.fitter.space_of(best)
        if add_joint is None or (joined := add_joint(before)) is before:
            break
        best = search.converge(search.fitter.with_terms_of(best, joined))
        if search.is_large or not _is_worth_a_new_joint_term(screened, best):
            break
    if add_joint and any(isinstance(each, JointTerm) for each in best.whole.pairs):
        best = _with_plainer_joint(search, best, add_joint)
    final = search.fitter.space_of(best)
    return final, search.outcome(best, final)


def _is_worth_a_new_screen(before: NoiseFit, after: NoiseFit) -> bool:
    """Return whether the noise has changed in a way that can hide or fake a pair."""
    names = [
        noise_name(replace(each.noise, spread=None, gaps=None), False) for each in (before, after)
    ]
    return names[0] != names[1]


def _is_worth_a_new_joint_term(before: NoiseFit, after: NoiseFit) -> bool:
    """Return whether the noise has another scale or a new dependence, so that columns may idle."""
    old, new = before.noise, after.noise
    dependent = len(new.groups) > len(old.groups) or (new.series is not None and not old.series)
    return dependent or not has_kind(after, old)


def _with_plainer_joint(
    search: NoiseSearch, best: NoiseFit, add_joint: Callable[[TermSpace], TermSpace]
) -> NoiseFit:
    """Return `best`, or a better fit whose joint term was shaped under plain noise.

    Until there is a term for it, a joint effect passes for long tails or gross errors. A term
    shaped on that scale, or without those rows, fits the others badly and so confirms it.
    """
    if search.is_settled or not (plain := _plainer(search, best)):
        return best
    fitter = copy(search.fitter)
    rival = fitter.with_terms_of(plain, add_joint(fitter.space_of(plain)))
    if search.rank(rival) > search.rank(best):
        search.fitter = fitter
        return search.converge(rival)
    if best.aside.any() and fitter.log_posterior(rival) > fitter.log_posterior(best) - CLOSE:
        # A row that so close a rival explains shows the term's lack of fit, and is no error.
        search.possible_errors = gross_errors_of(rival, search.possible_errors)
        aside = best.aside & (search.possible_errors | ~allows(best.noise, search.target))
        if (aside != best.aside).any():
            return search.converge(search.fitter.fit(best.noise, aside, best.settings, best))
    return best


def _plainer(search: NoiseSearch, best: NoiseFit) -> NoiseFit | None:
    """Return a close rival with even, untransformed noise, and if possible with all rows."""
    kinds = [
        each
        for each in distributions_and_scales(search.problem, search.target[best.rows])
        if each.distribution in ("normal", "poisson") and each.scale.name == "identity"
    ]
    is_even = best.noise.spread is None and not best.noise.zeros
    is_plain = is_even and any(has_kind(best, each) for each in kinds)
    if is_plain and search.is_large and best.aside.mean() < FEW_ASIDE:
        return None
    least = search.fitter.log_posterior(best) - CLOSE - RULED_OUT_A_ROW * search.problem.n
    least -= CLOSE_A_ROW * best.aside.sum()
    for aside in [search.nothing_aside] * bool(best.aside.any()) + [best.aside] * (not is_plain):
        fits = (
            search.fitter.fit(with_dependence_of(each, best.noise), aside, best.settings, best)
            for each in kinds
            if allows(each, search.target[~aside]).all()
        )
        found = max(fits, key=search.rank, default=None)
        if found and aside is best.aside and search.fitter.log_posterior(found) <= least:
            found = search.with_errors_reviewed(found)  # a scale can hide an error
        if found and search.fitter.log_posterior(found) > least:
            return found
    return None
