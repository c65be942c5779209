"""Which pieces make each word, and which window of a long sentence it is read from.

docs/encoders.md states the rules. Changing one changes vectors: raise `RULES_VERSION` in
extraction.py with it, so that old cache entries are not served.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from probing.encoder.pieces import Pieces, Splitter
from probing.encoder.records import Passage, Pooling

_POOLED = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}


@dataclass(slots=True)
class Window:
    """One input to the model, and the words that are read from it."""

    ids: Int[np.ndarray, " pieces"]
    rows: list[int] = field(default_factory=list)
    places: list[list[int]] = field(default_factory=list)
    """For each row, the places in `ids` whose mean it is."""


@dataclass
class Tally:
    """How many of the wanted words met each rule."""

    words: int = 0
    dropped: int = 0
    unknown: int = 0
    shared: int = 0
    windowed: int = 0
    cut: int = 0


@dataclass(frozen=True)
class Reach:
    """How much a model sees."""

    pieces: int
    """At once, special tokens apart."""
    causal: bool
    """Whether a piece sees only what comes before it."""

    def window_start(self, first: int, last: int, length: int) -> int:
        """Of windows that overlap by half, the one where pieces first..last have most context."""
        if length <= self.pieces:
            return 0
        starts = [*range(0, length - self.pieces, max(self.pieces // 2, 1)), length - self.pieces]
        holding = [start for start in starts if start <= first and last < start + self.pieces]
        if not holding:  # a word longer than the overlap gets a window of its own
            return min(first, length - self.pieces)
        if self.causal:
            return holding[0]
        return max(holding, key=lambda start: min(first - start, start + self.pieces - 1 - last))


def align(
    passages: Sequence[Passage], splitter: Splitter, reach: Reach, pooling: Pooling
) -> tuple[list[Window], Tally]:
    """Rows are numbered through the spans of all the passages, in order."""
    wanted: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    spans = ((passage.text, span) for passage in passages for span in passage.spans)
    for row, (text, (start, end)) in enumerate(spans):
        wanted[text].append((row, start, end))
    forms = (text[start:end] for text, words in wanted.items() for _, start, end in words)
    aligner = _Aligner(splitter, reach, pooling, splitter.dropped(forms))
    for (text, words), pieces in zip(wanted.items(), splitter.split(list(wanted)), strict=True):
        for row, start, end in words:
            aligner.add(row, text, pieces, start, end)
    return list(aligner.windows.values()), aligner.tally


@dataclass
class _Aligner:
    splitter: Splitter
    reach: Reach
    pooling: Pooling
    dropped: set[str]
    windows: dict[bytes, Window] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)

    def add(self, row: int, text: str, pieces: Pieces, start: int, end: int) -> None:
        self.tally.words += 1
        own = np.flatnonzero((pieces.starts < end) & (pieces.ends > start) & ~pieces.blank)
        if text[start:end] in self.dropped or not len(own):
            # In a copy of the sentence, so that no word's vector depends on which are wanted.
            self.tally.dropped += 1
            place = _place_between(pieces, start)
            self._read(row, np.insert(pieces.ids, place, self.splitter.stand_in), [place])
            return
        beyond = text[pieces.starts[own[0]] : start] + text[end : pieces.ends[own[-1]]]
        self.tally.shared += bool(beyond.strip())
        self.tally.unknown += self.splitter.unknown in pieces.ids[own].tolist()
        self._read(row, pieces.ids, own[_POOLED[self.pooling]].tolist())

    def _read(self, row: int, ids: Int[np.ndarray, " pieces"], places: list[int]) -> None:
        start = self.reach.window_start(places[0], places[-1], len(ids))
        seen = ids[start : start + self.reach.pieces]
        inside = [place - start for place in places if place - start < len(seen)]
        self.tally.windowed += len(seen) < len(ids)
        self.tally.cut += len(inside) < len(places)
        window = self.windows.setdefault(seen.tobytes(), Window(seen.copy()))
        window.rows.append(row)
        window.places.append(inside)


def _place_between(pieces: Pieces, character: int) -> int:
    """Just after the last piece of a word that ends by `character`."""
    earlier = np.flatnonzero((pieces.ends <= character) & ~pieces.blank)
    return int(earlier[-1]) + 1 if len(earlier) else 0
