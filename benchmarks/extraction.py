"""Extraction against padded batches of 32 in corpus order, and against the machine's own rate.

    python -m benchmarks.extraction DATA_DIR [--sentences N]

DATA_DIR/treebanks/en_ewt holds the dev split of UD English-EWT (Silveira and others, CC BY-SA 4.0,
https://github.com/UniversalDependencies/UD_English-EWT). Each method runs on the CPU in a fresh
process, and gives all 13 layers of bert-base for every word. Its time runs from loading the model
to the last vector; imports are not counted.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer, BertModel

from occam import progress
from occam.cache.manifest import checksum
from probing.corpus import load_corpus
from probing.encoder import Encoder, Passage, extract, resolve_encoder
from probing.encoder.chatter import quiet_transformers
from probing.encoder.hub import model_folder
from probing.encoder.onednn import fast_linear_layers

MODEL = "bert-base"
PLAIN_BATCH = 32
SPEED_TARGET = 2.5
MEMORY_TARGET_GIB = 4
RATE_SECONDS = 3  # for each library


@dataclass(frozen=True)
class Run:
    seconds: float
    encoding_seconds: float
    """Without loading the model."""
    peak_gib: float
    last_layer: np.ndarray


def peak_gib() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def ours(encoder: Encoder, passages: Sequence[Passage]) -> Run:
    stages = {}

    @contextmanager
    def timer(label: str, total: float | None) -> Iterator[progress.Advance]:
        opened = time.perf_counter()
        yield lambda amount: None
        stages[label.split()[0]] = time.perf_counter() - opened

    with tempfile.TemporaryDirectory() as empty_cache, progress.reporting(timer):
        os.environ["OCCAM_CACHE_DIR"] = empty_cache
        start = time.perf_counter()
        found = extract(encoder, passages, layers=range(encoder.depth + 1), device="cpu")
        seconds, peak = time.perf_counter() - start, peak_gib()
        return Run(seconds, stages["Encoding"], peak, np.array(found.layers[encoder.depth].load()))


def padded_batches(encoder: Encoder, passages: Sequence[Passage]) -> Run:
    """The script that one would write first, with its pooling vectorised."""
    folder = model_folder(encoder)
    start = time.perf_counter()
    with quiet_transformers():
        tokenizer, model = AutoTokenizer.from_pretrained(folder), BertModel.from_pretrained(folder)
    loaded, vectors = time.perf_counter(), []
    for first in range(0, len(passages), PLAIN_BATCH):
        batch = passages[first : first + PLAIN_BATCH]
        texts = [passage.text for passage in batch]
        inputs = tokenizer(texts, padding=True, return_offsets_mapping=True, return_tensors="pt")
        offsets = inputs.pop("offset_mapping")
        with torch.inference_mode():
            states = torch.stack(model(**inputs, output_hidden_states=True).hidden_states, dim=1)
        for passage, state, pieces in zip(batch, states, offsets, strict=True):
            spans = torch.tensor(passage.spans)
            own = ((pieces[:, 0] < spans[:, 1:]) & (pieces[:, 1] > spans[:, :1])).float()
            vectors.append(own / own.sum(dim=1, keepdim=True) @ state)
    end, peak = time.perf_counter(), peak_gib()
    return Run(end - start, end - loaded, peak, torch.cat([each[-1] for each in vectors]).numpy())


def in_fresh_process(
    method: Callable[[Encoder, Sequence[Passage]], Run],
    encoder: Encoder,
    passages: Sequence[Passage],
) -> Run:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(method, encoder, passages).result()


def matmul_rate(*, onednn: bool) -> float:
    """The best floating-point operations a second, on the shape of BERT's widest layer."""
    inputs, weight = torch.randn(2048, 768), torch.randn(3072, 768)
    times: list[float] = []
    with fast_linear_layers(torch.device("cpu")) if onednn else nullcontext():
        while sum(times) < RATE_SECONDS:
            start = time.perf_counter()
            torch.nn.functional.linear(inputs, weight)
            times.append(time.perf_counter() - start)
    return 2 * len(inputs) * weight.numel() / min(times)


def operations(folder: Path, lengths: Sequence[int]) -> int:
    """In the linear layers and the attention, for sentences of these lengths, unpadded."""
    config = AutoConfig.from_pretrained(folder)
    width = config.hidden_size
    weights = 4 * width**2 + 2 * width * config.intermediate_size
    return int(config.num_hidden_layers * sum(2 * n * weights + 4 * n**2 * width for n in lengths))


def read_passages(data: Path, limit: int | None) -> list[Passage]:
    splits = load_corpus(str(data / "treebanks" / "en_ewt")).splits.values()
    sentences = [sentence for split in splits for sentence in split][:limit]
    return [Passage(s.text, tuple((word.start, word.end) for word in s.words)) for s in sentences]


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA_DIR")
    parser.add_argument("--sentences", type=int, metavar="N", help="only the first N")
    arguments = parser.parse_args()
    passages, encoder = read_passages(arguments.data, arguments.sentences), resolve_encoder(MODEL)
    folder = model_folder(encoder)
    checksum(folder / "model.safetensors")  # read once, so that neither waits for the disk
    encoded = AutoTokenizer.from_pretrained(folder)([each.text for each in passages]).input_ids
    tokens, distinct = sum(map(len, encoded)), set(map(tuple, encoded))

    fast, plain = (in_fresh_process(each, encoder, passages) for each in (ours, padded_batches))
    default_rate, onednn_rate = matmul_rate(onednn=False), matmul_rate(onednn=True)
    rate = max(default_rate, onednn_rate)
    least_seconds = operations(folder, [len(ids) for ids in distinct]) / rate

    print(
        f"{MODEL}, 13 layers of {len(fast.last_layer):,} words in {len(passages):,} sentences "
        f"({tokens:,} tokens); threads: {torch.get_num_threads()}.\n"
    )
    print("| Method | Seconds | Tokens a second | Share of the matrix-multiply rate | Peak GiB |")
    print("|---|--:|--:|--:|--:|")
    for name, run in (("Occam", fast), (f"Padded batches of {PLAIN_BATCH} in corpus order", plain)):
        print(
            f"| {name} | {run.seconds:.1f} | {tokens / run.seconds:,.0f} "
            f"| {least_seconds / run.encoding_seconds:.0%} | {run.peak_gib:.2f} |"
        )
    gain = plain.seconds / fast.seconds
    print(
        f"\n- Speed: {gain:.2f}x; target {SPEED_TARGET}x, {verdict(gain >= SPEED_TARGET)}."
        f"\n- Peak memory: {fast.peak_gib:.2f} GiB; target under {MEMORY_TARGET_GIB} GiB, "
        f"{verdict(fast.peak_gib < MEMORY_TARGET_GIB)}."
        f"\n- Matrix-multiply rate: {default_rate / 1e9:.0f} GFLOP/s by torch's default, "
        f"{onednn_rate / 1e9:.0f} through oneDNN. The share is of the higher, counts a repeated "
        "sentence once and padding not at all, and leaves out loading the model."
        "\n- Largest difference between the two methods at the last layer: "
        f"{np.abs(fast.last_layer - plain.last_layer).max():.1e}."
    )


if __name__ == "__main__":
    main()
