"""Ordering the candidates of one ranking: ranks, gaps, their errors and probabilities."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from occam.result import Candidate, CriterionInfo

C = TypeVar("C", bound=Candidate)


def rank_candidates(
    candidates: Sequence[C], scores: Mapping[str, NDArray[np.float64]], n: int
) -> list[C]:
    """Sort candidates on the same `n` labels by evidence, and fill in how they compare.

    `scores` maps a candidate's name to its held-out log score on each independent unit of the
    data (a sentence, a row). A candidate without scores gets no `gap_stderr`.
    """
    ordered = sorted(candidates, key=lambda candidate: -candidate.log_evidence)
    best = ordered[0]
    joint = np.array([candidate.log_evidence + candidate.log_prior for candidate in ordered])
    probabilities = np.exp(joint - np.logaddexp.reduce(joint))
    return [
        candidate.model_copy(
            update={
                "rank": place + 1,
                "gap": best.log_evidence - candidate.log_evidence,
                "gap_stderr": gap_stderr(best, candidate, scores),
                "probability": float(probabilities[place]),
                "criteria": {"evidence": candidate.log_evidence, **candidate.criteria},
                "criteria_info": {
                    "evidence": CriterionInfo(n=n, stderr=candidate.stderr),
                    **candidate.criteria_info,
                },
            }
        )
        for place, candidate in enumerate(ordered)
    ]


def gap_stderr(
    first: Candidate, second: Candidate, scores: Mapping[str, NDArray[np.float64]]
) -> float | None:
    """The error of a difference in evidence: from the sample, random determinants and seeds.

    Leaving a unit out changes the log evidence by that unit's held-out score, so the jackknife
    variance of a gap is the number of units times the variance of the paired score differences.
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
    return math.sqrt(sampling + own)
