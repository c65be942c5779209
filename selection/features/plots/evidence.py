"""The evidence for each column: its Bayes factor, and the fit and the price that make it up."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from occam.report import drawing
from occam.report.page import Plot
from occam.report.style import BLUE, GREY, INK, MUTED, ORANGE
from selection.features.result import Judged
from selection.features.summary import chance

Named = Sequence[tuple[str, Judged]]

_WIDTH, _MIN_HEIGHT = 4.4, 3.3
_MIN_BARS, _MAX_BARS, _RUNNERS_UP = 16, 60, 4
_MAX_LABELS = 16
_LOOKS: dict[str, dict[str, Any]] = {
    "keep": {"color": BLUE, "marker": "o"},
    "unsure": {"color": ORANGE, "marker": "D"},
    "drop": {"color": GREY, "marker": "x"},
}


def evidence_plots(named: Named, selected: int, prefix: str) -> Iterator[Plot]:
    """`named` starts with the `selected` columns and pairs, and goes on with the surest."""
    bars = named[: min(max(selected + _RUNNERS_UP, _MIN_BARS), _MAX_BARS)]
    some = f" The first {len(bars)} of {len(named):,} are shown." if len(bars) < len(named) else ""
    height = 1.0 + drawing.ROW_INCHES * len(bars)
    yield Plot(
        f"{prefix}Bayes factors",
        "The evidence for each column, given the other selected ones, and its probability (P) of "
        f"being in the model. Selected columns are in bold.{some}",
        partial(_bayes_factors, bars, selected),
        (_WIDTH, max(height, min(_MIN_HEIGHT, 1.5 * height))),
    )
    yield Plot(
        f"{prefix}fit against Occam",
        "What each column adds to the fit, against the price of its complexity. Above the dashed "
        f"line it pays for itself. Beyond {drawing.LINEAR_NATS} nats a long axis is logarithmic.",
        partial(_fit_against_occam, named),
        (_WIDTH, _MIN_HEIGHT),
    )


def _bayes_factors(named: Named, selected: int, figure: Figure) -> None:
    axes = figure.subplots()
    factors = [each.log_bayes_factor or 0.0 for _, each in named]
    for row, (_, each) in enumerate(named):
        look = _LOOKS[each.verdict]
        axes.plot([0, factors[row]], [row, row], markevery=[1], solid_capstyle="butt", **look)
    drawing.name_rows(axes, [name for name, _ in named])
    for label in axes.get_yticklabels()[:selected]:
        label.set_fontweight("bold")
    drawing.margin_column(axes, "P", [chance(each) for _, each in named])
    axes.axvline(0, color=INK, linewidth=0.6, zorder=1)
    drawing.nats_scale(axes, "x", factors)
    axes.set_xlabel("Log Bayes factor (nats)")
    axes.grid(axis="x")
    _key(figure, named)


def _fit_against_occam(named: Named, figure: Figure) -> None:
    axes = figure.subplots()
    prices = [-(each.delta_occam or 0.0) for _, each in named]
    gains = [each.delta_fit or 0.0 for _, each in named]
    for verdict, look in reversed(_LOOKS.items()):
        rows = [row for row, (_, each) in enumerate(named) if each.verdict == verdict]
        axes.plot([prices[it] for it in rows], [gains[it] for it in rows], linestyle="", **look)
    drawing.nats_scale(axes, "x", prices)
    drawing.nats_scale(axes, "y", gains)
    scale = axes.xaxis.get_transform()
    left, right = scale.transform(np.array(axes.get_xlim()))
    even = scale.inverted().transform(np.linspace(left, right, 100))
    axes.plot(even, even, "--", color=MUTED, linewidth=0.8, zorder=1)
    axes.set(xlabel="Occam price paid (nats)", ylabel="Fit gained (nats)")
    axes.grid()
    _key(figure, named)
    names = [name if each.verdict != "drop" else "" for name, each in named[:_MAX_LABELS]]
    drawing.label_points(axes, list(zip(prices, gains, names, strict=False)))


def _key(figure: Figure, named: Named) -> None:
    given = {str(each.verdict) for _, each in named}
    keys = {it: Line2D([], [], linestyle="", **look) for it, look in _LOOKS.items() if it in given}
    drawing.legend(figure, keys)
