"""What goes into an extraction and what comes out. All of it can be pickled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from occam.cache.arrays import StoredArray
from occam.result import Note

Pooling = Literal["mean", "first", "last"]


@dataclass(frozen=True)
class Encoder:
    name: str
    """As typed."""
    source: str
    """A hub id, or the absolute path of a folder."""
    revision: str
    """The hub's commit, or a hash of the folder's weights, config and tokenizer."""
    depth: int
    """Layers are 0..depth; 0 is the embeddings."""
    width: int

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_absolute()


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    """A sentence's running text."""
    spans: tuple[tuple[int, int], ...]
    """The words wanted from it, each `text[start:end]`."""


@dataclass(frozen=True)
class Extraction:
    layers: dict[int, StoredArray]
    """One float32 row a span, in the order given."""
    notes: tuple[Note, ...]
    precision: str
    """What the model computed in: `float32` or `bfloat16`."""
    cached: bool
    """Whether every layer came from the cache, so that no model was loaded."""
