"""The plots of one ranking. `candidates` are best first, and include the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from occam.report import drawing
from occam.report.style import MARKERS, MUTED, PALETTE
from probing.result import LABELS_ONLY, RANDOM_VECTORS, WORD_IDENTITY, ProbeCandidate

_DASHES = {LABELS_ONLY: "-", RANDOM_VECTORS: ":", WORD_IDENTITY: "--"}
_GAP = "Relative to the best (nats)"


@dataclass(frozen=True)
class Plots:
    """An encoder has one colour and a probe one marker, in every plot of a ranking."""

    candidates: Sequence[ProbeCandidate]
    encoders: Sequence[str]
    probes: Sequence[str]

    @cached_property
    def series(self) -> dict[str, list[ProbeCandidate]]:
        """By label: the layers of one encoder under one probe. Arrays share a series."""
        found: dict[str, list[ProbeCandidate]] = {}
        models = [each for each in self.candidates if not each.baseline]
        for each in sorted(models, key=self._order):
            label = f"{each.probe} probe" if each.layer is None else f"{each.encoder}, {each.probe}"
            found.setdefault(label, []).append(each)
        return found

    @property
    def baselines(self) -> list[ProbeCandidate]:
        return [each for each in self.candidates if each.baseline]

    def by_layer(self, figure: Figure) -> None:
        axes = self._layer_axes(figure, gaps=False)
        axes.set_ylabel("Log evidence (nats)")
        axes.yaxis.set_major_formatter(FuncFormatter(drawing.number))

    def gap_by_layer(self, figure: Figure) -> None:
        axes = self._layer_axes(figure, gaps=True)
        axes.set_ylabel(_GAP)
        drawing.nats_scale(axes, "y", _reach(self.candidates))

    def gaps(self, figure: Figure) -> None:
        axes = figure.subplots()
        for row, each in enumerate(self.candidates):
            axes.errorbar(-each.gap, row, xerr=each.gap_stderr, elinewidth=0.9, **self._look(each))
        drawing.name_rows(axes, [it.encoder if it.baseline else it.name for it in self.candidates])
        drawing.nats_scale(axes, "x", _reach(self.candidates))
        axes.set_xlabel(_GAP)
        axes.grid(axis="x")

    def fit_against_occam(self, figure: Figure) -> None:
        axes = figure.subplots()
        for each in reversed(self.candidates):
            axes.plot(each.occam, each.fit, markersize=5, **self._look(each))
        axes.set(xlabel="Occam (nats): simpler to the right", ylabel="Fit (nats)")
        axes.margins(x=0.1, y=0.14)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(drawing.round_ticks(5))
            axis.set_major_formatter(FuncFormatter(drawing.number))
        drawing.equal_sums(axes, self.candidates[0].log_evidence)
        keys = {name: Line2D([], [], **self._look(run[0])) for name, run in self.series.items()}
        drawing.legend(figure, keys)
        first = sorted(self.candidates, key=lambda each: not each.baseline and each.rank > 1)
        drawing.label_points(axes, [(each.occam, each.fit, _tag(each)) for each in first])

    def _layer_axes(self, figure: Figure, gaps: bool) -> Axes:
        axes = figure.subplots()
        keys: dict[str, Artist] = {}
        for label, run in self.series.items():
            look = self._look(run[0])
            look["linestyle"] = "-" if run[0].probe == "linear" else "--"
            axes.errorbar(
                [each.layer or 0 for each in run],
                [-each.gap if gaps else each.log_evidence for each in run],
                [each.gap_stderr or 0.0 for each in run] if gaps else None,
                elinewidth=0.7,
                **look,
            )
            keys[label] = Line2D([], [], **look)
        for each in self.baselines:
            height, dashes = -each.gap if gaps else each.log_evidence, _DASHES.get(each.encoder)
            (keys[each.encoder],) = axes.plot(
                [0, 1],
                [height] * 2,
                transform=axes.get_yaxis_transform(),
                color=MUTED,
                linewidth=0.9,
                linestyle=dashes or "-.",
            )
        axes.set_xlabel("Layer")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 4, 10]))
        axes.grid(axis="y")
        drawing.legend(figure, keys)
        return axes

    def _order(self, each: ProbeCandidate) -> tuple[int, int, int]:
        encoder = 0 if each.layer is None else self.encoders.index(each.encoder)
        return encoder, self.probes.index(each.probe), each.layer or 0

    def _look(self, each: ProbeCandidate) -> dict[str, Any]:
        if each.baseline:
            return {"color": MUTED, "marker": "x", "linestyle": ""}
        encoder, probe, _ = self._order(each)
        return {
            "color": PALETTE[encoder % len(PALETTE)],
            "marker": MARKERS[(probe + 2 * (encoder // len(PALETTE))) % len(MARKERS)],
            "markerfacecolor": None if each.probe == "linear" else "white",
            "linestyle": "",
        }


def _reach(candidates: Sequence[ProbeCandidate]) -> list[float]:
    return [-it.gap + side * (it.gap_stderr or 0.0) for it in candidates for side in (-1, 1)]


def _tag(each: ProbeCandidate) -> str:
    return each.encoder if each.layer is None else str(each.layer)
