"""A ranking as a table."""

from collections.abc import Sequence

from occam.report.page import Column, Table
from probing.result import ProbeCandidate, RankResult

_COLUMNS = (
    Column("#", numeric=True),
    Column("Encoder"),
    Column("Layer", numeric=True),
    Column("Probe"),
    Column("Log\nevidence", numeric=True),
    Column("Fit", numeric=True),
    Column("Occam", numeric=True),
    Column("Gap", numeric=True),
    Column("Prob.", numeric=True),
)


def title(result: RankResult, name: str) -> str:
    ranking = result.rankings[name]
    classes = f", {len(ranking.class_counts)} classes" if ranking.class_counts else ""
    return f"{name} in {result.data.source}: {ranking.n:,} examples{classes}"


def ranking_table(candidates: Sequence[ProbeCandidate]) -> Table:
    return Table(
        _COLUMNS,
        [_row(candidate) for candidate in candidates],
        emphasised=frozenset({0}),
        muted=frozenset(index for index, each in enumerate(candidates) if each.baseline),
    )


def legend(candidates: Sequence[ProbeCandidate]) -> str:
    text = "In nats: log evidence = fit + Occam. The gap to the best has one standard error."
    if not all(candidate.converged for candidate in candidates):
        text += " ! did not converge."
    return text


def _row(candidate: ProbeCandidate) -> list[str]:
    gap = "" if candidate.rank == 1 else nats(candidate.gap)
    if gap and candidate.gap_stderr is not None:
        gap += f"±{candidate.gap_stderr:.{0 if candidate.gap_stderr >= 9.95 else 1}f}"
    return [
        f"{'' if candidate.converged else '!'}{candidate.rank}",
        candidate.encoder,
        "" if candidate.layer is None else str(candidate.layer),
        "" if candidate.baseline else candidate.probe,
        nats(candidate.log_evidence),
        nats(candidate.fit),
        nats(candidate.occam),
        gap,
        f"{candidate.probability:.2f}",
    ]


def nats(value: float) -> str:
    return f"{value:z.{0 if abs(value) >= 9999.95 else 1}f}"
