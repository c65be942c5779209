"""The vectors of chosen words at chosen layers, from the cache or from the model."""

import gc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np

from occam.cache.arrays import RowWriter
from occam.cache.layout import content_key
from occam.cache.manifest import Description
from occam.cache.store import fetch
from occam.errors import InputError, OccamError, suggest
from occam.result import Note
from probing.encoder.names import SHORT_NAMES
from probing.encoder.records import Encoder, Extraction, Passage, Pooling

if TYPE_CHECKING:
    import torch

RULES_VERSION = 1  # of the way that text becomes vectors; a part of every cache key
_REPAIRED = Note(code="cache_rebuilt", message="its cached vectors were damaged, and were rebuilt.")


def extract(
    encoder: Encoder,
    passages: Sequence[Passage],
    *,
    layers: Sequence[int],
    pooling: Pooling = "mean",
    device: str = "auto",
) -> Extraction:
    """One row for each span of each passage, in order, at each of `layers`."""
    _check(encoder, passages, layers, pooling)
    from occam.device import resolve_device

    target = resolve_device(device)
    precision = _precision(target)
    wanted = [(each.text, np.array(each.spans).tolist()) for each in passages if each.spans]
    short_names = [name for name, source in SHORT_NAMES.items() if source == encoder.source]
    description = Description(
        model=short_names[0] if short_names else encoder.source,
        aliases=(encoder.name, encoder.source, *short_names),
        revision=encoder.revision,
        words=sum(len(passage.spans) for passage in passages),
        width=encoder.width,
        pooling=pooling,
        precision=precision,
    )
    fetched = fetch(
        content_key(RULES_VERSION, encoder.revision, pooling, precision, wanted),
        description,
        [int(layer) for layer in layers],
        lambda writers: _compute(encoder, passages, writers, pooling, target, precision),
    )
    notes = (*fetched.notes, _REPAIRED) if fetched.repaired else fetched.notes
    named = tuple(Note(code=note.code, message=f"{encoder.name}: {note.message}") for note in notes)
    return Extraction(fetched.layers, named, precision, fetched.cached)


def _precision(device: "torch.device") -> str:
    import torch

    if device.type != "cuda":
        return "float32"
    with torch.cuda.device(device):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"


def _compute(
    encoder: Encoder,
    passages: Sequence[Passage],
    writers: Mapping[int, RowWriter],
    pooling: Pooling,
    device: "torch.device",
    precision: str,
) -> list[Note]:
    import torch

    from probing.encoder.encoding import encode  # imports transformers, which takes seconds

    try:
        return encode(encoder, passages, writers, pooling, device, getattr(torch, precision))
    except torch.OutOfMemoryError:
        pass  # raised below, once the traceback has let go of the model
    finally:
        if device.type == "cuda":
            gc.collect()  # a card has no room to wait for the next collection
            torch.cuda.empty_cache()
    raise OccamError(
        f"--model {encoder.name} does not fit in the memory of {device}, even one sentence at a "
        "time. Use --device cpu, or a smaller model."
    )


def _check(
    encoder: Encoder, passages: Sequence[Passage], layers: Sequence[int], pooling: str
) -> None:
    if pooling not in get_args(Pooling):
        raise InputError(f"--pooling {pooling} is unknown. {suggest(pooling, get_args(Pooling))}")
    absent = [str(layer) for layer in layers if not 0 <= layer <= encoder.depth]
    if absent or len(layers) == 0:
        raise InputError(
            f"--layers {','.join(absent) or 'is empty'}: {encoder.name} has layers 0 to "
            f"{encoder.depth}. Choose among those."
        )
    if not any(passage.spans for passage in passages):
        raise InputError("There are no words to encode. Give a passage with at least one span.")
    for number, passage in enumerate(passages, start=1):
        for start, end in passage.spans:
            if not 0 <= start <= end <= len(passage.text):
                raise InputError(
                    f"Passage {number} has {len(passage.text):,} characters, so ({start}, {end}) "
                    "is not a span of it. Give character offsets, start before end."
                )
