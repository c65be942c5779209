"""Running a transformers model, only as far as the deepest place that is wanted.

Layer k is `hidden_states[k]` of the full pass. Short of the last, that is the input of block k, so
a hook can take it there and end the pass, and no final norm is applied where it should not be.
Rather than keep a list of architectures, each model is tried on a sample: one that keeps its states
elsewhere runs in full, and one that padding disturbs is never padded.
"""

import copy
import inspect
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from occam import progress
from occam.errors import InputError
from occam.laplace.matmul import PackedLayers
from occam.memory import free_memory, is_out_of_memory
from probing.encoders.batching import Inputs, ModelTraits, Take, check_vocabulary, model_inputs
from probing.encoders.checkpoints import encoder_folder
from probing.encoders.encoder import Encoder, Place
from probing.encoders.large_models import (
    compute_in_float32,
    drop_blocks_after,
    module_lists,
    place_weights,
    room_on_cards,
)
from probing.encoders.model_loading import (
    float32_buffers,
    load_model,
    load_tokenizer,
    round_stray_weights,
    stored_dtype,
    text_config,
    untrained_model,
)
from probing.encoders.pooled_rows import State
from probing.encoders.quiet import first_line
from probing.encoders.sites import find_site, hooked_site
from probing.encoders.tokenization import OffsetTokenizer
from probing.spec import Site

RELATIVE_WINDOW = 512  # T5 and XLNet have no last position, but were trained on this many tokens
_MOST_PACKED, _PACKED_SHARE = 2**31, 0.2  # the bytes of a model, and a share of those free
_SAMPLE = "a b c d e f g h i j k l"
_SAMPLE_PIECES = 8
_ROUNDING = {torch.float32: 1e-4, torch.bfloat16: 3e-2}  # relative error after many layers


class _StopForward(Exception):  # noqa: N818
    """Ends a forward pass."""


@dataclass(frozen=True)
class _Blocks:
    """The blocks whose inputs, call by call, are the hidden states."""

    blocks: nn.ModuleList
    time_major: bool  # as in XLNet

    def state(self, handed: Tensor) -> State:
        return handed.transpose(0, 1) if self.time_major else handed


def open_torch_backend(
    encoder: Encoder, device: torch.device, dtype: torch.dtype, places: Collection[Place] = ()
) -> tuple["TorchBackend", OffsetTokenizer]:
    """Return the encoder's model, loaded on `device` to compute in `dtype`, and its tokenizer.

    Given `places`, it takes the least memory that serves them. Else it is the plain, whole model.
    """
    folder = encoder_folder(encoder)
    with progress.stage(f"Loading {encoder.name}"):
        tokenizer = load_tokenizer(encoder.name, folder)
        backend = None
        if places and encoder.untrained_seed is None:
            last = max(place.layer for place in places)
            backend = _lean_backend(encoder, folder, tokenizer, device, dtype, last)
        if backend is None:
            seed = encoder.untrained_seed
            load = load_model if seed is None else partial(untrained_model, seed=seed)
            model = load(encoder.name, folder, dtype)
            place_weights(model, device, room_on_cards(device))
            backend = TorchBackend(encoder, model, tokenizer, dtype, encoder.depth)
        backend.find_sites({place.site for place in places} - {"residual"})
        return backend, tokenizer


def _lean_backend(
    encoder: Encoder,
    folder: Path,
    tokenizer: OffsetTokenizer,
    device: torch.device,
    dtype: torch.dtype,
    last: int,
) -> "TorchBackend | None":
    """Return the model in its checkpoint's own precision, without the blocks past layer `last`.

    Returns None if that saves nothing, or if the model does not run so.
    """
    stored = stored_dtype(encoder.name, folder) if dtype == torch.float32 else dtype
    if stored == dtype and last == encoder.depth:
        return None
    model = load_model(encoder.name, folder, stored)
    blocks = drop_blocks_after(model, encoder.depth, max(last, 1))
    if stored != dtype:
        compute_in_float32(model, partial(float32_buffers, encoder.name, folder))
    place_weights(model, device, room_on_cards(device))
    if blocks is not None and last:
        blocks.append(blocks[-1])  # layer `last` is read on the way into it, so it never runs
    try:
        depth = encoder.depth if blocks is None else len(blocks)
        backend = TorchBackend(encoder, model, tokenizer, dtype, depth)
    except InputError as error:
        if is_out_of_memory(error):  # the whole model would need more still
            raise
        return None
    return backend if blocks is None or backend.stops_early else None


class TorchBackend:
    """A transformers model of `depth` blocks as a `LoadedModel`."""

    thread_safe = True

    def __init__(
        self,
        encoder: Encoder,
        model: nn.Module,
        tokenizer: OffsetTokenizer,
        dtype: torch.dtype,
        depth: int,
    ) -> None:
        self._thread, self._thread_copies = threading.get_ident(), threading.local()
        round_stray_weights(model, dtype)
        self.model, self._encoder, self._depth = model, encoder, depth
        self.device = next(model.parameters()).device
        self._layers = PackedLayers(0)  # the sample is too small to repay packing
        self._options = forward_options(model)
        self._vocabulary = getattr(text_config(model.config), "vocab_size", None)
        self._sites: dict[Site, list[nn.Module]] = {}
        tokens = _max_tokens(model)
        room = tokens - len(tokenizer.template)
        sample = next(tokenizer.split([_SAMPLE])).ids[: min(_SAMPLE_PIECES, room)]
        self._sample = model_inputs([tokenizer.template.around(sample)], tokenizer)
        try:
            self._stack, causal, can_pad = self._run_sample(sample, tokenizer, _ROUNDING[dtype])
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, LookupError, RuntimeError) as error:
            raise InputError(
                f"--model {encoder.name} does not turn text alone into a vector for each token "
                f"and layer ({first_line(error)}). Name a text model, such as bert-base."
            ) from error
        if sum(each.nbytes for each in model.parameters()) <= _MOST_PACKED:
            self._layers = PackedLayers(int(_PACKED_SHARE * free_memory().free))
        self.traits = ModelTraits(tokens, causal, can_pad, self._vocabulary)

    @property
    def stops_early(self) -> bool:
        """Whether the hidden states were found to be the inputs of its blocks."""
        return self._stack is not None

    def find_sites(self, sites: Collection[Site]) -> None:
        """Find the modules at which `sites` are read, or raise `InputError`."""
        run = partial(self._forward, self._sample, output_hidden_states=False)
        for site in sorted(sites):
            self._sites[site] = find_site(self._encoder, self.model, site, self._depth, run)

    def run(self, inputs: Inputs, places: Collection[Place], take: Take) -> None:
        """Run a batch, and hand its states at `places` to `take`. Any thread may call this."""
        own = self if threading.get_ident() == self._thread else self._thread_copy()
        own._run(inputs, places, take)

    def _thread_copy(self) -> "TorchBackend":
        """Return this thread's own modules on the same weights: a pass leaves hooks and caches."""
        if not hasattr(self._thread_copies, "backend"):
            shared = {id(weight): weight for weight in self.model.parameters()}
            self._thread_copies.backend = own = copy.copy(self)
            modules = (self.model, self._stack, self._sites)
            own.model, own._stack, own._sites = copy.deepcopy(modules, shared)
        found: TorchBackend = self._thread_copies.backend
        return found

    def _run(self, inputs: Inputs, places: Collection[Place], take: Take) -> None:
        (batch, length), awaited, stack = inputs["input_ids"].shape, set(places), self._stack

        def reach(site: Site, layers: Iterator[int], state: Tensor) -> None:
            if (place := Place(site, next(layers))) in awaited:
                awaited.remove(place)
                if state.ndim == 2:  # as in OPT's MLP
                    state = state.reshape(batch, -1, state.shape[-1])
                take(place, (stack.state(state) if stack else state)[:, :length])
            if not awaited:
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for site, modules in self._sites.items():
                hooks.enter_context(hooked_site(site, modules, partial(reach, site, count(1))))
            if stack is not None:
                hooks.enter_context(_hooked(stack.blocks, partial(reach, "residual", count())))
            output = self._forward(inputs, output_hidden_states=stack is None)
            for place in sorted(awaited):  # so that a fault is found at its first layer
                take(place, output[0] if stack else output.hidden_states[place.layer][:, :length])

    def _forward(self, inputs: Inputs, *, output_hidden_states: bool) -> Any:
        moved = {name: tensor.to(self.device) for name, tensor in inputs.items()}
        fast = _FastLinearMode(self._layers) if self.device.type == "cpu" else nullcontext()
        with torch.inference_mode(), fast:
            return self.model(**moved, **self._options, output_hidden_states=output_hidden_states)

    def _run_sample(
        self, sample: np.ndarray, tokenizer: OffsetTokenizer, rounding: float
    ) -> tuple[_Blocks | None, bool, bool]:
        """Return the model's blocks if they are found, whether it is causal, and if it can be
        padded.
        """
        encoder, half = self._encoder, len(sample) // 2
        short = tokenizer.template.around(sample[:half])
        inputs = model_inputs([tokenizer.template.around(sample), short], tokenizer)
        check_vocabulary(encoder.name, inputs, self._vocabulary)
        lists = list(module_lists(self.model).values())
        handed: list[list[Tensor]] = [[] for _ in lists]
        with ExitStack() as hooks:
            for blocks, seen in zip(lists, handed, strict=True):
                hooks.enter_context(_hooked(blocks, seen.append, clone=True))
            output = self._forward(inputs, output_hidden_states=True)
        shape = inputs["input_ids"].shape
        states = [state[:, : shape[1]].cpu() for state in output.hidden_states]
        widths = [encoder.width] * self._depth + [encoder.width_at("residual", encoder.depth)]
        if [state.shape for state in states] != [(*shape, width) for width in widths]:
            raise ValueError(f"its config promises {encoder.depth} layers of {encoder.width}")
        ends_there = torch.equal(output[0].cpu(), states[-1])
        stack = _find_blocks(lists, handed, states) if ends_there else None
        alone = self._forward(model_inputs([short], tokenizer), output_hidden_states=True)
        expected = alone.hidden_states[-1][0, : short.starts[0] + half].float().cpu()
        continued, padded = states[-1][:, : len(expected)].float()
        tolerance = rounding * expected.norm()
        return (
            stack,
            bool((continued - expected).norm() <= tolerance),
            bool((padded - expected).norm() <= tolerance),
        )


def forward_options(model: nn.Module) -> dict[str, bool]:
    """Return the keyword arguments under which a model gives named outputs and keeps no cache."""
    takes_cache = "use_cache" in inspect.signature(model.forward).parameters
    return {"return_dict": True} | ({"use_cache": False} if takes_cache else {})


def _find_blocks(
    lists: Sequence[nn.ModuleList], handed: Sequence[Sequence[Tensor]], states: Sequence[State]
) -> _Blocks | None:
    """Return the list of modules whose recorded inputs equal the hidden states, if there is one."""
    length = states[0].shape[1]
    for blocks, seen in zip(lists, handed, strict=True):
        if len(seen) != len(states) - 1 or any(each.ndim != states[0].ndim for each in seen):
            continue
        for stack in (_Blocks(blocks, time_major=False), _Blocks(blocks, time_major=True)):
            if all(map(torch.equal, (stack.state(each)[:, :length] for each in seen), states)):
                return stack
    return None


@contextmanager
def _hooked(
    blocks: nn.ModuleList, take: Callable[[Tensor], None], *, clone: bool = False
) -> Iterator[None]:
    """Pass to `take` the first tensor that each block is called with."""

    def hook(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        handed = args[0] if args else kwargs.get("hidden_states")
        if isinstance(handed, Tensor):
            take(handed.to("cpu", copy=True) if clone else handed)

    with ExitStack() as hooks:
        for block in blocks.children():
            hooks.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def _max_tokens(model: nn.Module) -> int:
    """Return the most tokens that the model takes at once."""
    text = text_config(model.config)
    positions = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", 0)
    if positions <= 0:
        return RELATIVE_WINDOW
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa counts from it: 514 rows, 512 tokens
    return int(positions if padding is None else positions - padding - 1)


class _FastLinearMode(TorchFunctionMode):
    """Sends linear layers through the fastest matrix product. Results differ only by rounding."""

    def __init__(self, layers: PackedLayers) -> None:
        super().__init__()
        self._layers = layers

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is linear and not kwargs and _is_plain_linear(*args):
            return self._linear(isinstance(args[1], nn.Parameter), *args)
        if func is torch.addmm and not kwargs and len(args) == 3:  # GPT-2's linear layer
            bias, inputs, weight = args
            if _is_plain_linear(inputs, weight.T, bias):
                return self._linear(isinstance(weight, nn.Parameter), inputs, weight.T, bias)
        return func(*args, **(kwargs or {}))

    def _linear(
        self, is_lasting: bool, inputs: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        outputs = self._layers.affine(inputs.flatten(0, -2), weight, bias, is_lasting)
        return outputs.view(*inputs.shape[:-1], len(weight))


def _is_plain_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    return (
        inputs.dtype == weight.dtype == torch.float32
        and inputs.ndim >= weight.ndim == 2
        and (bias is None or bias.shape == weight.shape[:1])
    )
