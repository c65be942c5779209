"""Words in, vectors out: frozen Hugging Face models, read at any layer, behind a cache."""

from occam.cache.arrays import StoredArray
from probing.encoder.extraction import extract
from probing.encoder.records import Encoder, Extraction, Passage, Pooling
from probing.encoder.resolve import resolve_encoder

__all__ = [
    "Encoder",
    "Extraction",
    "Passage",
    "Pooling",
    "StoredArray",
    "extract",
    "resolve_encoder",
]
