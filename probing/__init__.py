"""Which encoder, layer and probe explain a linguistic property best."""

from typing import Any

from probing.kinds import RANK
from probing.result import ProbeCandidate, RankResult
from probing.spec import RankSpec

__all__ = ["ProbeCandidate", "RankResult", "RankSpec", "rank"]


def rank(**options: Any) -> RankResult:
    """Rank encoders, layers and probes by evidence, as `probe rank` does.

        result = probing.rank(model="bert-base", property="tense")
        best = result.candidates[0]

    The options are the fields of `RankSpec`: the command's flags, with underscores. A mistake in
    them or in the input raises `occam.InputError`.
    """
    return RANK.run(RankSpec.build(options))
