"""Evidence by layer, as a small bar chart for the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult

from occam.report.terminal import plain
from probing.result import ProbeCandidate
from probing.views.table import nats

_HEIGHT = 4
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ...::::#"
_STEPS = len(_BLOCKS) - 1


@dataclass(frozen=True)
class LayerChart:
    """The layers of one encoder under one probe. The axis runs from the worst to the best."""

    candidates: Sequence[ProbeCandidate]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        bars = sorted(self.candidates, key=lambda each: each.layer or 0)
        values = [each.log_evidence for each in bars]
        low, high = min(values), max(values)
        ticks = [nats(high), *[""] * (_HEIGHT - 2), nats(low)]
        margin = max(map(len, [*ticks, "layer"]))
        pitch = max(1, min(4, (options.max_width - margin - 1) // len(bars)))
        blocks = _ASCII_BLOCKS if options.ascii_only else _BLOCKS
        heights = [
            1 + round((each - low) / (high - low or 1) * (_HEIGHT * _STEPS - 1)) for each in values
        ]

        yield plain(f"Log evidence by layer: {bars[0].encoder}, {bars[0].probe} probe")
        for row, tick in zip(reversed(range(_HEIGHT)), ticks, strict=True):
            line = plain(f"{tick:>{margin}} ")
            for value, height in zip(values, heights, strict=True):
                block = blocks[min(_STEPS, max(0, height - row * _STEPS))]
                bar = (block * max(1, pitch - 1)).ljust(pitch)
                line.append(bar, "green" if value == high else "cyan")
            line.rstrip()
            yield line
        every = 1 if pitch > 2 else 4 // pitch
        labels = "".join(
            f"{each.layer:^{max(1, pitch - 1)}}".ljust(pitch * every) for each in bars[::every]
        )
        yield plain(f"{'layer':>{margin}} {labels}".rstrip())


def layer_charts(candidates: Sequence[ProbeCandidate]) -> list[LayerChart]:
    """For each encoder with several layers, the probe that was tried on most of them."""
    series: dict[str, dict[str, list[ProbeCandidate]]] = {}
    for each in candidates:
        if each.layer is not None:
            series.setdefault(each.encoder, {}).setdefault(each.probe, []).append(each)
    longest = [max(probes.values(), key=len) for probes in series.values()]
    return [LayerChart(layers) for layers in longest if len(layers) > 1]
