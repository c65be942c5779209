"""The order of a ranking's candidates: their ranks, gaps, errors of gaps and probabilities."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from occam.result import Candidate, CriterionInfo

C = TypeVar("C", bound=Candidate)
GroupScores = Mapping[str, NDArray[np.float64]]
"""By a candidate's name: its score on each independent group of the data, such as a sentence or a
row. Higher is better."""


def rank_candidates(
    candidates: Sequence[C], scores: GroupScores, n: int, criterion: str = "evidence"
) -> list[C]:
    """Return candidates of the same `n` labels, best first by `criterion`, with their gaps.

    Those to which the criterion does not apply come last, by evidence, and one without `scores`
    gets no `gap_stderr`. The probabilities are the softmax of log evidence plus log prior.
    """
    ordered = sorted(
        (_with_evidence(each, n) for each in candidates),
        key=lambda each: (-merit(each, criterion), -each.log_evidence),
    )
    best = ordered[0]
    joint = np.array([candidate.log_evidence + candidate.log_prior for candidate in ordered])
    probabilities = np.exp(joint - np.logaddexp.reduce(joint))

    def placed(place: int, candidate: C) -> C:
        gap = merit(best, criterion) - merit(candidate, criterion)
        applies = math.isfinite(gap)
        update = {
            "rank": place + 1,
            "gap": gap if applies else None,
            "gap_stderr": gap_stderr(best, candidate, scores, criterion) if applies else None,
            "probability": float(probabilities[place]),
        }
        return candidate.model_copy(update=update)

    return [placed(place, candidate) for place, candidate in enumerate(ordered)]


def merit(candidate: Candidate, criterion: str) -> float:
    """Return a criterion signed so that higher is better, or minus infinity if it has no value."""
    value = candidate.criteria.get(criterion)
    if value is None:
        return -math.inf
    return value if candidate.criteria_info[criterion].higher_is_better else -value


def having(candidates: Sequence[C], *criteria: str) -> list[C]:
    """Return the candidates that have a value of each of these criteria."""
    return [it for it in candidates if all(it.criteria.get(each) is not None for each in criteria)]


def with_criteria(candidate: C, entries: Mapping[str, tuple[float | None, CriterionInfo]]) -> C:
    """Return a copy of the candidate with the value and the description of more criteria."""
    update = {
        "criteria": candidate.criteria | {name: value for name, (value, _) in entries.items()},
        "criteria_info": candidate.criteria_info | {name: it for name, (_, it) in entries.items()},
    }
    return candidate.model_copy(update=update)


def gap_stderr(
    first: Candidate, second: Candidate, scores: GroupScores, criterion: str = "evidence"
) -> float | None:
    """Return the standard error of a gap, from the sample, random determinants and seeds.

    Leaving a group out changes the log evidence by that group's held-out score, so the jackknife
    variance of a gap is the number of groups times the variance of the paired score differences.
    The spread over seeds is known only for the evidence.
    """
    if first is second:
        return 0.0
    if first.name not in scores or second.name not in scores:
        return None
    differences = scores[first.name] - scores[second.name]
    if len(differences) < 2:
        return None
    sampling = len(differences) * float(differences.var(ddof=1))
    own = sum(each.stderr**2 + ((each.seed_spread or 0.0) / 2) ** 2 for each in (first, second))
    if criterion != "evidence":
        infos = (each.criteria_info.get(criterion, CriterionInfo()) for each in (first, second))
        own = sum((info.random_error or 0.0) ** 2 for info in infos)
    return math.sqrt(sampling + own)


def _with_evidence(candidate: C, n: int) -> C:
    """Return the candidate with its evidence as the first of its criteria."""
    info = CriterionInfo(n=n, stderr=candidate.stderr)
    return candidate.model_copy(
        update={
            "criteria": {"evidence": candidate.log_evidence, **candidate.criteria},
            "criteria_info": {"evidence": info, **candidate.criteria_info},
        }
    )
