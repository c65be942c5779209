"""Windows into batches, and a batch's hidden states into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import embedding_bag

from probing.encoder.alignment import Window
from probing.encoder.pieces import Frame

Inputs = dict[str, Int[Tensor, "batch length"]]


@dataclass(frozen=True)
class Budget:
    tokens: int
    """In one batch, padding included. A longer window goes alone."""
    padding: int
    """The padding that costs as much as starting another batch."""


def take_batch(queue: list[Window], frame: Frame, budget: Budget) -> list[Window]:
    """Remove the longest windows from `queue`, which is sorted with the longest last."""
    batch = [queue.pop()]
    longest, padding = len(batch[0].ids), 0
    while queue and (len(batch) + 1) * (longest + len(frame)) <= budget.tokens:
        padding += longest - len(queue[-1].ids)
        if padding > budget.padding:
            break
        batch.append(queue.pop())
    return batch


def model_inputs(texts: Sequence[Int[np.ndarray, " _"]], frame: Frame) -> Inputs:
    """Padding goes on the right, where it moves no piece's position."""
    lengths = np.array([len(ids) + len(frame) for ids in texts])
    mask = np.arange(lengths.max()) < lengths[:, None]

    def padded(rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        table = np.full(mask.shape, filler, dtype=np.int64)
        table[mask] = list(chain.from_iterable(rows))
        return torch.from_numpy(table)

    framed = [(*frame.before, *ids.tolist(), *frame.after) for ids in texts]
    inputs = {
        "input_ids": padded(framed, frame.pad),
        "attention_mask": torch.from_numpy(mask).long(),
    }
    if (types := frame.types) is not None:
        at = len(frame.before)
        typed = [types[:at] + (types[at],) * len(ids) + types[at + 1 :] for ids in texts]
        inputs["token_type_ids"] = padded(typed, 0)
    return inputs


class Pool:
    """Averages the pieces of all the words of a batch at once."""

    def __init__(self, batch: Sequence[Window], frame: Frame, device: torch.device) -> None:
        length = max(len(window.ids) for window in batch) + len(frame)
        bags = [
            [index * length + len(frame.before) + place for place in places]
            for index, window in enumerate(batch)
            for places in window.places
        ]
        self.rows = np.array([row for window in batch for row in window.rows])
        self._tokens = torch.tensor(list(chain.from_iterable(bags)), device=device)
        self._offsets = torch.tensor([0, *map(len, bags[:-1])], device=device).cumsum(0)

    def __call__(self, state: Float[Tensor, "batch length width"]) -> Float[Tensor, "words width"]:
        return embedding_bag(self._tokens, state.flatten(0, 1).float(), self._offsets, mode="mean")
