"""Every family gives the vectors of a plain forward pass."""

import gc
import threading
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers

from occam import progress
from occam.errors import OccamError
from occam.laplace import matmul
from probing.encoders import batching, torch_backend
from probing.encoders.batching import BatchBudget
from probing.encoders.encoder import Passage
from tests.probing.encoders.plain import assert_same, run, stacked, word_states, words_of
from tests.tiny_models import FAMILIES

TEXTS = [
    "Dogs bark",
    "the cat sat on the xylophone , unbothered",
    "cats",
    "the dog sits on a mat",
    "Quick dogs bark",
    "the dog sits on the cat",
]
PASSAGES = [words_of(text) for text in TEXTS]


def plain_vectors(model, pooling="mean"):
    return np.concatenate([word_states(model, text, pooling) for text in TEXTS], axis=1)


@pytest.fixture
def batch_shapes(monkeypatch):
    shapes, states = [], torch_backend.TorchBackend.run

    def watched(self, inputs, *rest):
        shapes.append(tuple(inputs["input_ids"].shape))
        return states(self, inputs, *rest)

    monkeypatch.setattr(torch_backend.TorchBackend, "run", watched)
    return shapes


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_vectors_equal_a_plain_pass_over_each_sentence(tiny, family, batch_shapes):
    assert_same(stacked(run(tiny(family), PASSAGES)), plain_vectors(tiny(family)))
    if family != "convbert":  # which padding would disturb
        assert len(batch_shapes) <= 3


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "gpt2"])
@pytest.mark.parametrize("pooling", ["first", "last"])
def test_pooling(tiny, family, pooling):
    ours = run(tiny(family), PASSAGES, pooling=pooling)
    assert_same(stacked(ours), plain_vectors(tiny(family), pooling))


def test_batched_equals_unbatched_without_a_pad_token(tiny, monkeypatch, tmp_path, batch_shapes):
    assert transformers.AutoTokenizer.from_pretrained(tiny("gpt2")).pad_token is None
    monkeypatch.setattr(batching, "CPU_BUDGET", BatchBudget(tokens=10_000, padding=10_000))
    batched = stacked(run(tiny("gpt2"), PASSAGES))
    monkeypatch.setattr(batching, "CPU_BUDGET", BatchBudget(tokens=1, padding=0))
    monkeypatch.setenv("OCCAM_CACHE_DIR", str(tmp_path))
    assert_same(stacked(run(tiny("gpt2"), PASSAGES)), batched)
    assert [size for size, _ in batch_shapes] == [6, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_pass_stops_early_with_the_vectors_of_a_full_one(tiny, family, on_load, monkeypatch):
    calls, states = [], torch_backend.TorchBackend.run

    def count_calls(model):
        for module in model.modules():
            module.register_forward_hook(lambda *_: calls.append(1))

    def count_one_batch(*args):
        calls.clear()
        return states(*args)

    on_load(count_calls)
    monkeypatch.setattr(torch_backend.TorchBackend, "run", count_one_batch)
    expected, work = plain_vectors(tiny(family)), []
    for layer in (0, 1, 2):
        assert_same(stacked(run(tiny(family), PASSAGES, layers=[layer])), expected[[layer]])
        work.append(len(calls))
    assert work[0] < work[1] < work[2]


def test_a_model_whose_blocks_are_not_found_runs_in_full(tiny, monkeypatch):
    monkeypatch.setattr(torch_backend, "_find_blocks", lambda *_: None)
    ours = run(tiny("gpt2"), PASSAGES, layers=[1, 3])
    assert_same(stacked(ours), plain_vectors(tiny("gpt2"))[[1, 3]])


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_only_the_encoder_runs(tiny, family, on_load):
    names = []
    on_load(lambda model: names.extend(name for name, _ in model.named_modules()))
    run(tiny(family), PASSAGES)
    assert names
    assert not any(
        part in name for name in names for part in ("decoder", "encoder_attn", "EncDecAttention")
    )


def test_a_t5_saved_without_its_decoder(tiny, tmp_path):
    transformers.T5EncoderModel.from_pretrained(tiny("t5")).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny("t5")).save_pretrained(tmp_path)
    assert_same(stacked(run(tmp_path, PASSAGES)), plain_vectors(tiny("t5")))


def test_rows_follow_the_spans_and_a_repeated_text_is_encoded_once(tiny, batch_shapes):
    text = "the cat sat"
    passages = [Passage(text, ((8, 11), (0, 3))), Passage("dogs", ()), Passage(text, ((4, 7),) * 2)]
    assert_same(stacked(run(tiny(), passages)), word_states(tiny(), text)[:, [2, 0, 1, 1]])
    assert batch_shapes == [(1, 5)]


def test_batches_keep_to_the_budget_and_progress_is_in_tokens(tiny, batch_shapes):
    ticks, totals = [], {}

    @contextmanager
    def reporter(label, total):
        totals[label.split()[0]] = total
        yield ticks.append

    lengths = np.random.default_rng(0).integers(1, 40, size=300)
    passages = [words_of(" ".join([*f"{i:03}", *["cat"] * n])) for i, n in enumerate(lengths)]
    with progress.reporting(reporter):
        run(tiny(), passages, layers=[0])
    tokens = (lengths + 3 + 2).sum()
    assert totals["Encoding"] == sum(ticks) == tokens
    assert max(size * length for size, length in batch_shapes) <= batching.CPU_BUDGET.tokens
    assert sum(size * length for size, length in batch_shapes) < 1.1 * tokens
    assert len(batch_shapes) < 30


def run_out_of_memory_above(monkeypatch, rows):
    tried, states = [], torch_backend.TorchBackend.run

    def cramped(self, inputs, *rest):
        tried.append(len(inputs["input_ids"]))
        if tried[-1] > rows:
            torch.empty(2**60, dtype=torch.uint8)
        return states(self, inputs, *rest)

    monkeypatch.setattr(torch_backend.TorchBackend, "run", cramped)
    return tried


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_either_matrix_product_gives_the_plain_vectors(tiny, monkeypatch, family, onednn):
    monkeypatch.setattr("occam.laplace.matmul._HAS_ONEDNN", onednn)
    monkeypatch.setattr("occam.laplace.matmul._SMALL_FOR_ONEDNN", 0)
    assert_same(stacked(run(tiny(family), PASSAGES)), plain_vectors(tiny(family)))


def test_batches_are_halved_when_memory_runs_out(tiny, monkeypatch):
    texts = [f"the cat {letter}" for letter in "abcdefgh"]
    tried = run_out_of_memory_above(monkeypatch, rows=2)
    ours = run(tiny(), [words_of(text) for text in texts])
    assert tried == [8, 4, 2, 2, 2, 2]
    assert_same(stacked(ours), np.concatenate([word_states(tiny(), t) for t in texts], axis=1))


def test_batches_on_threads_are_halved_too(tiny, monkeypatch, threads):
    texts = [f"the cat {first} {second}" for first in "abcdef" for second in "abcd"]
    expected = np.concatenate([word_states(tiny(), text) for text in texts], axis=1)
    threads(2)
    monkeypatch.setattr(batching, "CPU_BUDGET", batching.BatchBudget(tokens=48, padding=0))
    tried = run_out_of_memory_above(monkeypatch, rows=2)
    assert_same(stacked(run(tiny(), [words_of(text) for text in texts])), expected)
    assert (tried[0], tried[-1]) == (8, 2)


def test_no_memory_for_one_sentence_is_an_error(tiny, monkeypatch):
    run_out_of_memory_above(monkeypatch, rows=0)
    with pytest.raises(OccamError, match="even one sentence at a time"):
        run(tiny(), PASSAGES)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_model_is_freed(tiny, family, on_load):
    weights = []
    on_load(lambda model: weights.extend(map(weakref.ref, model.parameters())))
    gc.disable()
    try:
        run(tiny(family), PASSAGES, layers=[1])
        assert {weight() is None for weight in weights} == {True}
    finally:
        gc.enable()


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_linear_layers_take_the_fast_product(tiny, family, monkeypatch):
    shapes, product = set(), matmul.product
    monkeypatch.setattr(matmul, "product", lambda a, b: shapes.add(b.shape) or product(a, b))
    run(tiny(family), PASSAGES)
    assert (32, 32) in shapes


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_weights_give_the_same_vectors(tiny, family, monkeypatch):
    monkeypatch.setattr(matmul, "_SMALL_FOR_ONEDNN", 0)
    assert_same(stacked(run(tiny(family), PASSAGES)), plain_vectors(tiny(family)))


@pytest.mark.parametrize("family", FAMILIES)
def test_batches_side_by_side_give_the_same_vectors(tiny, family, threads, monkeypatch, on_load):
    threads(3)
    monkeypatch.setattr(batching, "CPU_BUDGET", BatchBudget(tokens=12, padding=2))
    used, pool, weights = set(), batching.model_inputs, []
    monkeypatch.setattr(
        batching, "model_inputs", lambda *a: used.add(threading.get_ident()) or pool(*a)
    )
    on_load(lambda model: weights.extend(map(weakref.ref, model.parameters())))
    ours = run(tiny(family), PASSAGES)
    assert used - {threading.get_ident()}
    gc.collect()
    assert {weight() is None for weight in weights} == {True}
    assert_same(stacked(ours), plain_vectors(tiny(family)))


def assert_close_in_bfloat16(actual, expected):
    assert actual.dtype == np.float32
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5", "xlnet"])
def test_bfloat16_is_close_and_cached_apart(tiny, family, monkeypatch):
    exact = run(tiny(family), PASSAGES)
    monkeypatch.setattr("probing.encoders.extraction._precision", lambda device: "bfloat16")
    rounded = run(tiny(family), PASSAGES)
    assert (exact.precision, rounded.precision, rounded.cached) == ("float32", "bfloat16", False)
    assert_close_in_bfloat16(stacked(rounded), stacked(exact))
    assert not np.array_equal(stacked(rounded), stacked(exact))


@pytest.mark.cuda
@pytest.mark.parametrize("family", FAMILIES)
def test_cuda_agrees_with_the_cpu(tiny, family):
    ours = run(tiny(family), PASSAGES, device="cuda")
    native = torch.cuda.get_device_capability()[0] >= 8
    assert ours.precision == ("bfloat16" if native else "float32")
    assert_close_in_bfloat16(stacked(ours), plain_vectors(tiny(family)))


@pytest.mark.cuda
def test_cuda_memory_is_given_back(tiny):
    run(tiny(), PASSAGES, layers=[2], device="cuda")  # cuBLAS keeps a workspace for good
    before = torch.cuda.memory_allocated()
    run(tiny(), PASSAGES, layers=[3], device="cuda")
    assert torch.cuda.memory_allocated() == before


@pytest.mark.hub
def test_a_real_model_by_its_short_name():
    expected = plain_vectors("sentence-transformers/all-MiniLM-L6-v2")
    assert_same(stacked(run("minilm", PASSAGES)), expected)
