"""The answer as the report shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from occam.report.drawing import LINEAR_NATS, ROW_INCHES, legend_inches
from occam.report.page import Block, Column, Folded, Page, Paragraph, Plot, Section, Table
from occam.report.style import PALETTE
from probing.result import ProbeCandidate, RankResult
from probing.views.plots import Plots
from probing.views.table import legend, ranking_table, title
from probing.views.verdict import verdict

_WIDTH, _AXES_HEIGHT = 4.4, 2.9
_OPEN_ROWS = 40  # a longer table starts folded, under its leaders
_LEADERS, _CLOSE_UP = 12, 8
_SCALE = f"Where gaps are large, the scale is logarithmic beyond {LINEAR_NATS} nats."
_DIAGONALS = "Evidence is equal along a diagonal, and grows towards the upper right."


def page(result: RankResult) -> Page:
    models = [each for each in result.candidates if not each.baseline]
    encoders = list(dict.fromkeys(each.encoder for each in models))
    probes = sorted({each.probe for each in models}, key=lambda name: (name != "linear", name))
    sections = [
        section
        for name in result.rankings
        for section in _sections(result, name, Plots(result.of(name), encoders, probes))
    ]
    return Page(
        title=f"What best explains {', '.join(result.rankings)}?",
        subtitle=f"{', '.join(encoders)} on {result.data.source}",
        sections=sections,
    )


def _sections(result: RankResult, name: str, plots: Plots) -> Iterator[Section]:
    def heading(text: str) -> str:
        return f"{name}: {text.lower()}" if len(result.rankings) > 1 else text

    sentences = verdict(plots.candidates, result.rankings[name].n)
    blocks: list[Block] = [
        Paragraph(" ".join(sentences), "answer"),
        Paragraph(f"{title(result, name)}.", "aside"),
        *_evidence_plots(name, plots),
        *_fit_plots(name, plots),
    ]
    yield Section(heading("Verdict"), blocks)
    yield Section(heading("Ranking"), [*_ranking(plots.candidates), *_classes(result, name)])


def _evidence_plots(name: str, plots: Plots) -> Iterator[Plot]:
    if len({each.layer for each in plots.candidates} - {None}) < 2:
        shown = replace(plots, candidates=_leaders(plots.candidates, 2 * _LEADERS))
        yield Plot(
            f"{name} evidence",
            f"How far each candidate lies behind the best, with one standard error. {_SCALE}",
            shown.gaps,
            (_WIDTH, 0.7 + 1.3 * ROW_INCHES * len(shown.candidates)),
        )
        return
    for start in range(0, len(plots.encoders), len(PALETTE)):
        chosen = plots.encoders[start : start + len(PALETTE)]
        part = replace(
            plots, candidates=[it for it in plots.candidates if it.baseline or it.encoder in chosen]
        )
        size = _size([*part.series, *(each.encoder for each in part.baselines)])
        caption = "Log evidence by layer, against the baselines. Higher is better."
        yield Plot(f"{name} evidence by layer", caption, part.by_layer, size)
        caption = f"The same as a gap to the best, with one standard error. {_SCALE}"
        yield Plot(f"{name} gap by layer", caption, part.gap_by_layer, size)


def _fit_plots(name: str, plots: Plots) -> Iterator[Plot]:
    numbers = " Numbers are layers." if any(it.layer is not None for it in plots.candidates) else ""
    yield Plot(
        f"{name} fit against Occam",
        f"What each candidate gains in fit, against the price of its complexity. {_DIAGONALS}",
        plots.fit_against_occam,
        _size(list(plots.series)),
    )
    close = replace(
        plots, candidates=[it for it in plots.candidates if not it.baseline][:_CLOSE_UP]
    )
    if len(close.candidates) > 2 and 2 * _reach(close.candidates) < _reach(plots.candidates):
        yield Plot(
            f"{name} fit against Occam leaders",
            f"A closer look at the best {len(close.candidates)}, without the baselines.{numbers}",
            close.fit_against_occam,
            _size(list(close.series)),
        )


def _reach(candidates: Sequence[ProbeCandidate]) -> float:
    return candidates[-1].gap - candidates[0].gap


def _size(labels: Sequence[str]) -> tuple[float, float]:
    return _WIDTH, _AXES_HEIGHT + legend_inches(labels, _WIDTH)


def _ranking(candidates: Sequence[ProbeCandidate]) -> Iterator[Block]:
    if len(candidates) <= _OPEN_ROWS:
        yield ranking_table(candidates)
    else:
        yield ranking_table(_leaders(candidates, _LEADERS))
        yield Folded(f"All {len(candidates):,} candidates", [ranking_table(candidates)])
    yield Paragraph(legend(candidates), "aside")


def _leaders(candidates: Sequence[ProbeCandidate], count: int) -> list[ProbeCandidate]:
    """The first `count`, and the best of every encoder, which takes in the baselines."""
    best = {each.encoder: each.rank for each in reversed(candidates)}
    return [each for each in candidates if each.rank <= count or each.rank == best[each.encoder]]


def _classes(result: RankResult, name: str) -> Iterator[Block]:
    if counts := result.rankings[name].class_counts:
        rows = [(label, f"{count:,}") for label, count in counts.items()]
        table = Table([Column("Class"), Column("Examples", numeric=True)], rows)
        yield Folded("Examples in each class", [table])
