"""One figure for each effect: a curve or a value for each level, with its band and its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from occam.report import drawing
from occam.report.page import Block, Folded, Plot
from occam.report.style import GREY, INK, MARKERS, PALETTE
from occam.report.text import shortened
from selection.features.family import Array
from selection.features.result import Band, Effect, Findings
from selection.features.summary import by_strength

WIDTH, HEIGHT = 3.4, 2.5
TITLE_LETTERS = 30
_MAX_LEVELS = 24
_FEW_POINTS = 2  # a column with so few values has no curve between them
_DASHES = ("-", "--", "-.", ":")
_MONTHS = {0: "Jan", 90: "Apr", 181: "Jul", 273: "Oct", 365: "Jan"}
_PARTS = {"hour": "hour of day", "season": "time of year"}


def effect_blocks(findings: Findings, unit: str, prefix: str) -> Iterator[Block]:
    """The surest column first. `unit` labels the axis of the effect."""
    folded: list[Plot] = []
    for feature in by_strength(findings):
        for effect in (each for each in findings.effects if each.feature == feature.name):
            plots = _plots(effect, feature.type == "date", unit, prefix)
            if effect.part == "value" or any(map(_leaves_zero, effect.bands)):
                yield from plots
            else:
                folded += plots
    if folded:
        yield Folded("Calendar terms and missing values whose effect could be zero", folded)


def pair_plots(findings: Findings, unit: str, prefix: str) -> Iterator[Plot]:
    dates = {each.name for each in findings.features if each.type == "date"}
    for effect in findings.pair_effects:
        along, given = (shortened(it, TITLE_LETTERS // 2) for it in (effect.feature, effect.given))
        bands = [it.model_copy(update={"label": f"{given} = {it.label}"}) for it in effect.bands]
        of = f" of {effect.of}" if effect.of and effect.of not in unit.split(" of ", 1)[1:] else ""
        panel = Panel(effect, bands, f"{along}, by {given}", unit + of, effect.feature in dates)
        caption = (
            f"{effect.feature} and {effect.given} together, with 95% bands. Without the "
            "interaction, these would be parallel."
        )
        name = f"{prefix}pair {effect.feature} {effect.given}{of}"
        yield Plot(name, caption, panel.draw, panel.size)


def _leaves_zero(band: Band) -> bool:
    return max(band.lower) > 0 or min(band.upper) < 0


def _plots(effect: Effect, dates: bool, unit: str, prefix: str) -> Iterator[Plot]:
    """Classes beyond the palette get further figures."""
    part = "trend" if dates and effect.part == "value" else _PARTS.get(effect.part, effect.part)
    suffix = "" if part == "value" else f": {part}"
    title = shortened(effect.feature, TITLE_LETTERS - len(suffix)) + suffix
    about = f" for {effect.about}" if len(effect.bands) > 1 else ""
    caption = f"{effect.shape[:1].upper()}{effect.shape[1:]}{about}. SD {effect.size:.3g}."
    if effect.kind != "term":
        caption = f"{effect.kind.capitalize()}. {caption}"
    if title != effect.feature + suffix:
        caption = f"{effect.feature}. {caption}"
    if len(effect.levels) > _MAX_LEVELS:
        caption += f" The {_MAX_LEVELS} commonest of {len(effect.levels):,} levels are shown."
    for start in range(0, len(effect.bands), len(PALETTE)):
        panel = Panel(effect, effect.bands[start : start + len(PALETTE)], title, unit, dates)
        described = any(band.label == effect.about for band in panel.bands)
        words = caption if described else f"{effect.feature}, for other classes."
        yield Plot(f"{prefix}effect {effect.feature}{suffix}", words, panel.draw, panel.size)


@dataclass(frozen=True)
class Panel:
    """Some of the bands of an effect, in one figure."""

    effect: Effect
    bands: Sequence[Band]
    title: str
    unit: str
    dates: bool

    @property
    def size(self) -> tuple[float, float]:
        row = drawing.ROW_INCHES * max(1, 0.45 * len(self.bands))
        height = max(HEIGHT, 0.9 + row * min(len(self.effect.levels), _MAX_LEVELS))
        return WIDTH, height + (drawing.legend_inches(self._labels, WIDTH) if self._labels else 0)

    @property
    def _labels(self) -> list[str]:
        return [band.label or "" for band in self.bands] if len(self.effect.bands) > 1 else []

    def draw(self, figure: Figure) -> None:
        axes = figure.subplots()
        figure.suptitle(self.title, x=0.01, ha="left")
        if self.effect.levels:
            self._levels(axes)
        else:
            self._curves(axes)
        if self._labels:
            keys = (Line2D([], [], **self._look(at)) for at in range(len(self.bands)))
            drawing.legend(figure, dict(zip(self._labels, keys, strict=True)))

    def _look(self, at: int) -> dict[str, Any]:
        if len(self.effect.x) > _FEW_POINTS:
            return {"color": PALETTE[at], "linestyle": _DASHES[at % len(_DASHES)]}
        return {"color": PALETTE[at], "marker": MARKERS[at], "linestyle": ""}

    def _curves(self, axes: Axes) -> None:
        x, rug = np.array(self.effect.x), np.unique(self.effect.rug)
        if self.dates and self.effect.part == "value":
            x, rug = _date_axis(axes, x), _date_axis(axes, rug)
        else:
            self._number_axis(axes)
        for at, band in enumerate(self.bands):
            if len(x) > _FEW_POINTS:
                axes.fill_between(x, band.lower, band.upper, color=PALETTE[at], alpha=0.18, lw=0)
                axes.plot(x, band.mean, **self._look(at))
            else:
                beside = x + 0.05 * np.ptp(x) * (at - (len(self.bands) - 1) / 2)
                axes.errorbar(beside, band.mean, _reach(band), **self._look(at))
        edge = axes.get_xaxis_transform()
        axes.plot(rug, 0 * rug + 0.02, "|", transform=edge, color=INK, alpha=0.45, mew=0.6, ms=6)
        axes.axhline(0, color=GREY, linewidth=0.6, zorder=1)
        axes.margins(x=0.03 if len(x) > _FEW_POINTS else 0.4, y=0.1)
        axes.yaxis.set_major_locator(drawing.round_ticks(5))
        axes.set_ylabel(shortened(self.unit, TITLE_LETTERS))

    def _number_axis(self, axes: Axes) -> None:
        if self.effect.part == "season":
            axes.set_xticks(list(_MONTHS), list(_MONTHS.values()))
        elif self.effect.part == "hour":
            axes.set_xticks(range(0, 25, 6))
        elif len(self.effect.x) <= _FEW_POINTS:
            axes.set_xticks(self.effect.x)
        else:
            whole = all(value.is_integer() for value in self.effect.x)
            bins = 3 if max(map(abs, self.effect.x)) >= 1e5 else 5
            axes.xaxis.set_major_locator(drawing.round_ticks(bins, whole))

    def _levels(self, axes: Axes) -> None:
        counts = np.array(self.effect.counts)
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LEVELS])
        rows = np.arange(len(shown))
        for at, band in enumerate(self.bands):
            beside = rows + 0.7 * (at - (len(self.bands) - 1) / 2) / len(self.bands)
            mean, reach = np.array(band.mean)[shown], _reach(band)[:, shown]
            axes.errorbar(mean, beside, xerr=reach, elinewidth=1, **self._look(at))
        drawing.name_rows(axes, [self.effect.levels[level] for level in shown], letters=16)
        drawing.margin_column(axes, "rows", [f"{count:,}" for count in counts[shown]])
        axes.axvline(0, color=GREY, linewidth=0.6, zorder=1)
        axes.xaxis.set_major_locator(drawing.round_ticks(4))
        axes.set_xlabel(shortened(self.unit, TITLE_LETTERS))


def _date_axis(axes: Axes, days: Array) -> Array:
    """Make the x axis show dates, and convert days since 1970 to its units."""
    axis, locator = axes.xaxis, AutoDateLocator(minticks=2, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))
    return np.asarray(days + date2num(np.datetime64("1970-01-01")))


def _reach(band: Band) -> Array:
    return np.array([np.subtract(band.mean, band.lower), np.subtract(band.upper, band.mean)])
