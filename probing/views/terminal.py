"""The answer as the terminal shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult

from occam.report.page import Table
from occam.report.terminal import plain, rich_table
from probing.result import ProbeCandidate, RankResult
from probing.views.chart import layer_charts
from probing.views.table import legend, ranking_table, title
from probing.views.verdict import verdict

_MAX_LEADERS = 20
_FULL_WIDTH = 80


@dataclass(frozen=True)
class _FittedTable:
    """Short of room, it closes up, then (under 80 columns) drops two columns, then folds names."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table, room = self.table, options.max_width
        if options.ascii_only:
            rows = [[cell.replace("±", "+-") for cell in row] for row in table.rows]
            table = replace(table, rows=rows)
        shown = rich_table(table)
        needed = console.measure(shown, options=options.update_width(10 * room)).maximum
        if needed > room:
            if room < min(_FULL_WIDTH, needed - len(table.columns) + 1):
                shown = rich_table(_without_terms(table))
            shown.padding = 0
        yield shown


def _without_terms(table: Table) -> Table:
    kept = [at for at, column in enumerate(table.columns) if column.title not in ("Fit", "Occam")]
    rows = [[row[at] for at in kept] for row in table.rows]
    return replace(table, columns=[table.columns[at] for at in kept], rows=rows)


def view(result: RankResult) -> RenderableType:
    return Group(*(part for name in result.rankings for part in _ranking(result, name)))


def _ranking(result: RankResult, name: str) -> Iterator[RenderableType]:
    candidates = result.of(name)
    shown = _worth_showing(candidates)
    yield ""
    yield plain(title(result, name), "bold")
    yield ""
    yield _FittedTable(ranking_table(shown))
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
