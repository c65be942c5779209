"""What the plots of all kinds share: scales for nats, legends, labels and lines of equal sum."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from occam.report.style import FAINT, GREY, INK, MUTED, SMALL
from occam.report.text import shortened, shortened_apart

ROW_INCHES = 0.19
"""The height of a named row, or of a line of a legend."""
LINEAR_NATS = 10
"""Differences are shown to scale up to here, where doubt ends, and by their logarithm beyond."""
_NAME_LETTERS, _LEGEND_LETTERS_AN_INCH = 24, 13
_MAX_DECADES = 5
_CLEARANCE = 3  # pixels around a label
# Points from a marker to its label: beside it, then above, then below.
_PLACES = ((5, -2.5), (-5, -2.5), (3, 4), (-3, 4), (3, -10), (-3, -10), (-1, -14))


def number(value: float, _position: int | None = None) -> str:
    """A tick's label."""
    text = f"{value:.0e}".replace("e+0", "e") if abs(value) >= 1e6 else f"{value:z,.10g}"
    return text.replace("-", "\N{MINUS SIGN}")


def round_ticks(most: int, whole: bool = False) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=3)


def nats_scale(axes: Axes, which: Literal["x", "y"], values: Sequence[float]) -> None:
    """An axis on which five nats and a thousand can both be read. It takes in 0 and `values`."""
    axis, low, high = getattr(axes, f"{which}axis"), min([0, *values]), max([0, *values])
    if max(-low, high) >= 10 * LINEAR_NATS:
        getattr(axes, f"set_{which}scale")("symlog", linthresh=LINEAR_NATS)
        decades = int(np.log10(max(-low, high)))
        powers = 10.0 ** np.arange(1, decades + 2, 1 + decades // _MAX_DECADES)
        axis.set_ticks([*-powers[::-1], 0, *powers])
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(round_ticks(5))
    axis.set_major_formatter(FuncFormatter(number))
    scale = axis.get_transform()
    ends = scale.transform(np.array([low, high], dtype=float))
    room = 0.05 * (np.ptp(ends) or 1.0) * np.array([-1, 1])
    getattr(axes, f"set_{which}lim")(*scale.inverted().transform(ends + room))


def name_rows(axes: Axes, names: Sequence[str], letters: int = _NAME_LETTERS) -> None:
    """Row 0 is at the top."""
    axes.set_yticks(range(len(names)), shortened_apart(names, letters), color=INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def margin_column(axes: Axes, title: str, cells: Sequence[str]) -> None:
    """A figure for each of the rows of `name_rows`, to their right."""
    write = partial(axes.text, transform=axes.get_yaxis_transform(), size=SMALL, color=MUTED)
    write(1.03, -0.6, title, va="bottom")
    for row, cell in enumerate(cells):
        write(1.03, row, cell, va="center")


def legend_inches(labels: Sequence[str], width: float) -> float:
    """The height that `legend` takes in a figure of that width."""
    return ROW_INCHES * -(-len(labels) // _legend_columns(labels, width))


def legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Under the axes. Labels are set afterwards, or one that starts with `_` would be hidden."""
    width = figure.get_figwidth()
    box = figure.legend(
        list(entries.values()),
        ["?"] * len(entries),
        loc="outside lower center",
        ncols=_legend_columns(list(entries), width),
    )
    labels = shortened_apart(list(entries), int(_LEGEND_LETTERS_AN_INCH * width) - 3)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)


def _legend_columns(labels: Sequence[str], width: float) -> int:
    letters = max(map(len, labels), default=0) + 5  # a handle is as wide as five
    return max(1, min(len(labels), int(_LEGEND_LETTERS_AN_INCH * 1.15 * width) // letters))


def label_points(axes: Axes, points: Sequence[tuple[float, float, str]]) -> None:
    """Label as many as fit without touching, the first first. Call it when all else is drawn."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    frame, taken = axes.get_window_extent().padded(4), []  # type: ignore[var-annotated]
    centres = axes.transData.transform([point[:2] for point in points] or np.empty((0, 2)))
    for x, y, label in (point for point in points if point[2]):
        for offset in _PLACES:
            text = axes.annotate(
                shortened(label, _NAME_LETTERS),
                (x, y),
                offset,
                textcoords="offset points",
                ha="left" if offset[0] > 0 else "right",
                fontsize=SMALL - 0.5,
                in_layout=False,
            )
            box = text.get_window_extent().padded(_CLEARANCE)
            inside = frame.count_contains(box.corners()) == 4
            if inside and not box.count_overlaps(taken) and not box.count_contains(centres):
                taken.append(box)
                break
            text.remove()


def equal_sums(axes: Axes, best: float) -> None:
    """Lines along which x + y is constant, with a darker one for `best`. The limits stay."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    ticks = MaxNLocator(8).tick_values(left + bottom, right + top)
    step, x = ticks[1] - ticks[0], np.array([left, right])
    for count in range(-len(ticks), len(ticks)):
        shade = GREY if count == 0 else FAINT
        axes.plot(x, best + count * step - x, color=shade, linewidth=0.7, zorder=0.5)
    axes.set(xlim=(left, right), ylim=(bottom, top))
