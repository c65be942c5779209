"""`--backend onnx`: running an exported graph from the cache, with no need of transformers."""

import json
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import onnx
import onnxruntime
import torch
from tokenizers import Tokenizer

from occam import progress
from occam.device import at_once
from occam.errors import OccamError
from occam.record import Note
from occam.store.cached_graphs import BuildGraph, fetch_graph
from probing.encoders.batching import CPU_BUDGET, Inputs, ModelTraits, Take
from probing.encoders.encoder import ExtractionRequest, Place, Reading
from probing.encoders.sentence_poolings import has_summary_token
from probing.encoders.tokenization import OffsetTokenizer, SpecialTokens

GRAPH, WEIGHTS = "graph.onnx", "graph.weights"
TOKENIZER, SETTINGS = "graph.tokenizer.json", "graph.settings.json"
FILES = (GRAPH, WEIGHTS, TOKENIZER, SETTINGS)
_CHARACTERS_A_TOKEN, _LEAST_ROUNDS = 5, 2
_FATAL_ONLY = 4  # onnxruntime's log level; its errors are raised as exceptions too
_REPAIRED = Note(code="cache_rebuilt", message="its exported graph was damaged, and was rebuilt.")


def open_onnx_backend(
    request: ExtractionRequest, layers: Collection[int], export: BuildGraph, notes: list[Note]
) -> tuple["OnnxBackend", OffsetTokenizer]:
    """Return the encoder's graph, cut down to `layers`, and its tokenizer.

    `export` is called if the cache lacks the graph. `notes` gets a note if it was damaged.
    """
    description = request.description(Reading("residual", "mean")).model_copy(
        update={"words": 0, "pooling": ""}
    )
    fetched = fetch_graph(request.graph_key(), description, export)
    with progress.stage(f"Loading {request.encoder.name}"):
        try:
            tokenizer, traits = _read_settings(fetched.folder)
            backend = OnnxBackend(fetched.folder, layers, traits, _fills_every_core(request))
        except FileNotFoundError as error:
            raise OccamError(
                f"{fetched.folder} was cleared while in use. Run again to rebuild it."
            ) from error
    has_summary_token(request.encoder, tokenizer)  # so that no later run needs transformers for it
    notes += [_REPAIRED] if fetched.repaired else []
    return backend, tokenizer


def _fills_every_core(request: ExtractionRequest) -> bool:
    """Return whether there is text enough for every core to run several batches of its own."""
    tokens = sum(len(each.text) for each in request.passages) // _CHARACTERS_A_TOKEN
    rounds = tokens // (_LEAST_ROUNDS * CPU_BUDGET.tokens)
    return at_once(rounds, OnnxBackend.device) == torch.get_num_threads()


class OnnxBackend:
    """An exported graph as a `LoadedModel`.

    With `side_by_side`, each batch has one core, so that none idles while another's vectors are
    pooled and written. Otherwise onnxruntime spreads each batch over the cores.
    """

    device = torch.device("cpu")

    def __init__(
        self, folder: Path, layers: Collection[int], traits: ModelTraits, side_by_side: bool = False
    ) -> None:
        self.traits, self.thread_safe = traits, side_by_side
        model = onnx.load(folder / GRAPH, load_external_data=False)
        _keep_only(model.graph, {output_name(layer) for layer in layers})
        options = session_options()
        if side_by_side:
            options.intra_op_num_threads = 1
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(folder)
        )
        # Without VNNI, x86's fastest product of bytes overflows 16 bits. This takes an exact one.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = open_session(model.SerializeToString(), options)

    def run(self, inputs: Inputs, places: Collection[Place], take: Take) -> None:
        """Run a batch, and hand its hidden states at each of `places` to `take`."""
        outputs = run_session(self._session, [output_name(each.layer) for each in places], inputs)
        for place, state in zip(places, outputs, strict=True):
            take(place, state)


def _keep_only(graph: onnx.GraphProto, outputs: set[str]) -> None:
    """Remove the nodes that `outputs` do not need, since onnxruntime runs all that are there.

    Nodes are stored in running order, so one pass from the end finds those that are needed.
    """
    if any(field.HasField("g") for node in graph.node for field in node.attribute):
        return  # a branch reads values that its node does not list
    needed = set(outputs)
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[index].output)):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)
    for listed, kept in ((graph.output, outputs), (graph.initializer, needed)):
        for index in reversed(range(len(listed))):
            if listed[index].name not in kept:
                del listed[index]


def output_name(layer: int) -> str:
    """Return the name of the graph's output that holds a layer's hidden states."""
    return f"layer_{layer}"


def session_options() -> onnxruntime.SessionOptions:
    """Return the options under which a graph is both fused and run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()  # which heeds OMP_NUM_THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch pools in between
    # The last level adds only what suits this processor alone.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return options


def open_session(
    graph: Path | bytes, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """Return a session on the CPU, for a graph's file or its bytes."""
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_session(
    session: onnxruntime.InferenceSession, names: list[str], inputs: Inputs
) -> list[torch.Tensor]:
    """Return the outputs called `names` for one batch."""
    feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
    return [torch.from_numpy(output) for output in session.run(names, feed)]


def write_settings(folder: Path, tokenizer: OffsetTokenizer, traits: ModelTraits) -> None:
    """Write the tokenizer and the traits beside a graph, so that it runs without transformers."""
    (folder / TOKENIZER).write_text(tokenizer.to_json(), encoding="utf-8")
    settings = {"specials": asdict(tokenizer.specials), "traits": asdict(traits)}
    (folder / SETTINGS).write_text(json.dumps(settings))


def _read_settings(folder: Path) -> tuple[OffsetTokenizer, ModelTraits]:
    settings = json.loads((folder / SETTINGS).read_bytes())
    backend = Tokenizer.from_buffer((folder / TOKENIZER).read_bytes())
    return OffsetTokenizer(backend, SpecialTokens(**settings["specials"])), ModelTraits(
        **settings["traits"]
    )
