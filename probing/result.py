"""The result of `probe rank`."""

from collections.abc import Sequence
from typing import Literal

from occam.result import Candidate, Result

LABELS_ONLY, RANDOM_VECTORS, WORD_IDENTITY = "labels-only", "random-vectors", "word-identity"


class ProbeCandidate(Candidate):
    property: str
    encoder: str
    """A model, an array, or a baseline: labels-only, random-vectors or word-identity."""
    layer: int | None
    """0 is the embeddings. Null for arrays and baselines."""
    probe: str
    baseline: bool
    probe_gap_stderr: float | None = None
    """As `gap_stderr`, but of the gap to the best candidate that is not a baseline."""


class RankResult(Result):
    kind: Literal["probe.rank"] = "probe.rank"
    candidates: Sequence[ProbeCandidate]

    def of(self, ranking: str) -> list[ProbeCandidate]:
        """The candidates of one ranking, best first."""
        return [candidate for candidate in self.candidates if candidate.ranking == ranking]
