"""The onnxruntime backend."""

import json
import subprocess
import sys
import threading
import weakref

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from occam.cli.cache import cache_app
from occam.errors import InputError
from occam.store.leases import using_cache
from probing.encoders import onnx_backend, onnx_export
from probing.encoders.encoder import Passage
from probing.spec import EncodingSpec
from tests.probing.encoders.plain import assert_same, notes_of, run, stacked, words_of
from tests.tiny_models import FAMILIES

PASSAGES = [
    words_of("the cat sat on the xylophone , unbothered"),
    words_of("Dogs bark"),
    words_of("the dog"),
    words_of("cats"),
    Passage("the cat sat", whole=True, second="dogs bark"),
]

SECOND_RUN = """
import sys
from probing.encoders.encoder import Passage
from probing.encoders.extraction import extract, resolve_encoder
encoder = resolve_encoder({model!r})
found = extract(encoder, [Passage("new", whole=True)], layers=[1], backend="onnx")
print(found.cached, "transformers" in sys.modules)
"""


@pytest.fixture
def bert(tiny):
    """A tiny BERT whose graph is in this test's cache."""
    with using_cache():  # outside a job, the process would hold the graph for good
        run(tiny(), [words_of("mat")], backend="onnx")
    return tiny()


def fail(*args, **kwargs):
    raise RuntimeError("No such operator.\n\nThree pages.")


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "longformer"])
def test_onnx_equals_torch(tiny, family):
    model = tiny(family, layers=2)
    ours = run(model, PASSAGES, backend="onnx")
    np.testing.assert_allclose(stacked(ours), stacked(run(model, PASSAGES)), atol=1e-3)


@pytest.mark.parametrize("layers", [[0], [1, 2]])
def test_one_export_serves_any_layers_and_is_cached_apart(bert, layers, on_load):
    plain = run(bert, PASSAGES, layers=layers)
    on_load(lambda model: pytest.fail("exported again"))
    ours = run(bert, PASSAGES, layers=layers, backend="onnx")
    assert (ours.cached, ours.backend, ours.precision) == (False, "onnx", "float32")
    np.testing.assert_allclose(stacked(ours), stacked(plain), atol=1e-3)


def test_the_stored_graph_is_fused(bert, cache_dir):
    (path,) = cache_dir.rglob("graph.onnx")
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert {"FusedMatMul", "LayerNormalization", "BiasGelu"} <= operators
    assert not list(cache_dir.rglob("*draft*"))


def test_a_second_process_does_not_import_transformers(bert):
    script = SECOND_RUN.format(model=str(bert))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "False False\n", done.stderr


def test_a_damaged_graph_is_rebuilt_with_a_note_once(bert, cache_dir):
    (path,) = cache_dir.rglob("graph.weights")
    path.write_bytes(bytes(path.stat().st_size))
    ours = run(bert, PASSAGES, backend="onnx")
    assert "graph was damaged" in notes_of(ours)["cache_rebuilt"]
    np.testing.assert_allclose(stacked(ours), stacked(run(bert, PASSAGES)), atol=1e-3)
    assert run(bert, PASSAGES, backend="onnx").notes == ()


def test_the_cache_command_lists_and_clears_graphs(bert, cache_dir):
    listing = json.loads(CliRunner().invoke(cache_app, ["list", "--json"]).stdout)
    assert ("graph", "onnx") in [(each["kind"], each["backend"]) for each in listing["entries"]]
    assert "(graph)" in CliRunner().invoke(cache_app, []).stdout
    CliRunner().invoke(cache_app, ["clear", "--model", str(bert)])
    assert not list(cache_dir.rglob("graph.*"))


def test_a_failed_export_is_one_line_and_leaves_nothing(tiny, cache_dir, monkeypatch):
    monkeypatch.setattr("torch.onnx.export", fail)
    with pytest.raises(InputError, match=r"\(No such operator\). Use --backend torch.$"):
        run(tiny(), PASSAGES, backend="onnx")
    assert not list(cache_dir.glob("graphs-v1/*"))


def test_a_graph_that_holds_only_for_its_traced_length_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(onnx_export, "by_capture", fail)  # which fails on it too, but slowly
    with pytest.raises(InputError, match="cannot be run as ONNX"):
        run(tiny("longformer", layers=1), PASSAGES, backend="onnx")


def test_the_other_exporter_takes_over(tiny, monkeypatch):
    monkeypatch.setattr(onnx_export, "by_tracing", fail)
    ours = run(tiny(layers=1), PASSAGES, backend="onnx")
    np.testing.assert_allclose(stacked(ours), stacked(run(tiny(layers=1), PASSAGES)), atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_int8_is_close_and_does_not_depend_on_batch_mates(tiny, family, on_load):
    model, weights = tiny(family, width=64), []
    exact = stacked(run(model, PASSAGES))
    on_load(lambda model: weights.extend(map(weakref.ref, model.parameters())))
    ours = run(model, PASSAGES, precision="int8")
    assert (ours.backend, ours.precision) == ("onnx", "int8")
    assert 1e-4 < np.linalg.norm(stacked(ours) - exact) / np.linalg.norm(exact) < 0.1
    alone = [stacked(run(model, [each], precision="int8")) for each in PASSAGES]
    np.testing.assert_array_equal(np.concatenate(alone, axis=1), stacked(ours))
    assert {weight() is None for weight in weights} == {True}


def test_int8_does_not_go_with_torch():
    with pytest.raises(InputError, match="only on --backend onnx"):
        EncodingSpec.build({"precision": "int8", "backend": "torch"})


@pytest.mark.parametrize(("count", "is_shared_out"), [(5, False), (700, True)])
def test_much_text_runs_a_batch_on_each_core(bert, threads, monkeypatch, count, is_shared_out):
    threads(2)
    passages = [words_of(f"the cat {at} sat on the mat with the dog") for at in range(count)]
    used, run_session = set(), onnx_backend.run_session
    monkeypatch.setattr(
        onnx_backend, "run_session", lambda *a: used.add(threading.get_ident()) or run_session(*a)
    )
    assert_same(stacked(run(bert, passages, backend="onnx")), stacked(run(bert, passages)))
    assert bool(used - {threading.get_ident()}) == is_shared_out
