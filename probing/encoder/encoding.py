"""The work that the cache saves: load the model, run the batches, write the words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float32, Int

from occam import progress
from occam.cache.arrays import RowWriter
from occam.errors import InputError, OccamError
from occam.result import Note
from probing.encoder import hub
from probing.encoder.alignment import Window, align
from probing.encoder.batches import Budget, Pool, model_inputs, take_batch
from probing.encoder.chatter import quiet_transformers
from probing.encoder.checkpoint import folder_revision
from probing.encoder.loading import load_model, load_tokenizer
from probing.encoder.network import Network
from probing.encoder.notes import alignment_notes
from probing.encoder.pieces import Frame, Splitter
from probing.encoder.records import Encoder, Passage, Pooling

CPU_BUDGET = Budget(tokens=1024, padding=32)  # larger matrices multiply no faster
GPU_BUDGET = Budget(tokens=16_384, padding=2048)  # a GPU idles on less


def encode(
    encoder: Encoder,
    passages: Sequence[Passage],
    writers: Mapping[int, RowWriter],
    pooling: Pooling,
    device: torch.device,
    dtype: torch.dtype,
) -> list[Note]:
    folder = _folder(encoder)
    with quiet_transformers():
        with progress.stage(f"Loading {encoder.name}"):
            splitter = Splitter(load_tokenizer(encoder.name, folder))
            model = load_model(encoder.name, folder, dtype).to(device)
            network = Network(encoder, model, splitter, dtype)
            windows, tally = align(passages, splitter, network.reach, pooling)
        _run(encoder, network, windows, splitter.frame, writers)
    return alignment_notes(tally, network.window)


def _folder(encoder: Encoder) -> Path:
    if not encoder.is_local:
        return hub.model_folder(encoder)
    folder = Path(encoder.source)
    if folder_revision(folder) != encoder.revision:  # or its vectors would get the old one's key
        raise InputError(f"--model {encoder.name}: {folder} changed during the run. Run again.")
    return folder


def _run(
    encoder: Encoder,
    network: Network,
    windows: Sequence[Window],
    frame: Frame,
    writers: Mapping[int, RowWriter],
) -> None:
    """The longest go first, so that a lack of memory shows at once."""

    def tokens(some: Sequence[Window]) -> int:
        return sum(len(window.ids) + len(frame) for window in some)

    budget = CPU_BUDGET if network.device.type == "cpu" else GPU_BUDGET
    budget = budget if network.can_pad else replace(budget, padding=0)
    queue = sorted(windows, key=lambda window: len(window.ids))
    with progress.stage(f"Encoding with {encoder.name}", tokens(queue)) as advance:
        while queue:
            batch = take_batch(queue, frame, budget)
            try:
                rows, vectors = _word_vectors(network, batch, frame, writers.keys())
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                budget = replace(budget, tokens=len(batch) // 2 * tokens(batch[:1]))
                queue.extend(reversed(batch))
                continue
            for layer, values in sorted(vectors.items()):
                _check_finite(encoder, layer, values)
                writers[layer].write(rows, values)
            advance(tokens(batch))


def _word_vectors(
    network: Network, batch: Sequence[Window], frame: Frame, layers: Collection[int]
) -> tuple[Int[np.ndarray, " words"], dict[int, Float32[np.ndarray, "words width"]]]:
    pool = Pool(batch, frame, network.device)
    states = network.states(model_inputs([window.ids for window in batch], frame), layers)
    return pool.rows, {layer: pool(state).cpu().numpy() for layer, state in states.items()}


def _check_finite(encoder: Encoder, layer: int, values: Float32[np.ndarray, "n width"]) -> None:
    if not np.isfinite(values).all():
        raise OccamError(
            f"--model {encoder.name} gave NaN or infinity at layer {layer}. "
            "Check its weights, or choose earlier layers with --layers."
        )
