"""The answer as the terminal shows it."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from occam.report.terminal import plain, rich_table
from probing.result import ProbeCandidate, RankResult
from probing.views.chart import layer_charts
from probing.views.table import legend, ranking_table, title
from probing.views.verdict import verdict

_MAX_LEADERS = 20


def view(result: RankResult) -> RenderableType:
    return Group(*(part for name in result.rankings for part in _ranking(result, name)))


def _ranking(result: RankResult, name: str) -> Iterator[RenderableType]:
    candidates = result.of(name)
    shown = _worth_showing(candidates)
    yield ""
    yield plain(title(result, name), "bold")
    yield ""
    yield rich_table(ranking_table(shown))
    yield plain(legend(shown), "dim")
    if len(shown) < len(candidates):
        yield plain(f"--json and --out have the other {len(candidates) - len(shown)} rows.", "dim")
    for chart in layer_charts(candidates):
        yield ""
        yield chart
    yield ""
    yield plain(" ".join(verdict(candidates, result.rankings[name].n)))


def _worth_showing(candidates: Sequence[ProbeCandidate]) -> list[ProbeCandidate]:
    """The leaders, and the best of every encoder and probe, which takes in the baselines."""
    best = {(each.encoder, each.probe): each.rank for each in reversed(candidates)}
    return [each for each in candidates if each.rank <= _MAX_LEADERS or each.rank in best.values()]
