"""A pretend CUDA card, under which the tests marked `cuda` run where there is no real one.

    with pretend_card():
        torch.ones(2, device="cuda") + torch.ones(2)    # raises, as it would on a card

Every tensor stays on the CPU. The card is a set of storages, so a view is where its base is. A
tensor in that set says that it is on cuda:0, and calls on it keep CUDA's rules on mixing devices.
Occam's branches for CUDA are therefore taken, but none of CUDA's kernels runs: this shows nothing
about speed, rounding or missing operations. It counts the waits for the card, which
blocking copies either way cause too. It works only in the thread that entered it.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import curvlinops.kfac  # noqa: F401 (it must be imported before torch is patched)
import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
_ROOMY = 80 * 2**30
_ATTRIBUTES = {"device": CARD, "is_cuda": True, "is_cpu": False}
_TENSOR_ATTRIBUTES = {"grad", "data", "T", "mT", "mH", "real"}
_SHAPE_ONLY = {"dim", "size", "numel", "stride", "__len__", "is_floating_point", "requires_grad_"}
_FOLLOW_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as", "new_tensor", "__deepcopy__"}
_UNCHECKED = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__", "device"}
_MOVES = {"to", "cuda", "cpu", "type_as"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_NO_HOST_SCALARS = {"stack", "cat", "equal"}
_WAITING = {"item", "tolist", "__float__", "__int__", "__bool__", "__index__", "equal", "nonzero"}
_WAITING |= {"unique", "bincount", "linalg_eigh", "linalg_solve", "linalg_cholesky", "linalg_svd"}
_IN_PLACE_OPERATORS = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__"}


class MixUpError(AssertionError):
    """What CUDA would refuse. Occam catches a `RuntimeError` in places, and would hide one."""


def _tensors(values):
    found = []
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += _tensors(each)
    return found


def _is_in_place(name):
    return name in _IN_PLACE_OPERATORS or (name[-1] == "_" and name[-2] != "_")


def _storage(tensor):
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor.untyped_storage()


class PretendCard(TorchFunctionMode):
    """Sees each call of torch from Python, checks it, and notes where its results are."""

    def __init__(self, capacity):
        super().__init__()
        self.capacity, self._storages = capacity, weakref.WeakSet()
        self.waits = self.kernels = 0
        """How often the host has waited for the card, and the calls that have made it compute."""
        self._hooks = weakref.WeakSet()  # each lives as long as its graph, unlike its tensor

    def allocated(self, device=None):
        return sum(each.nbytes() for each in self._storages)

    def holds(self, tensor):
        return _storage(tensor) in self._storages

    def take(self, result, but=()):
        """Put the tensors of `result` on the card, except views of those in `but`."""
        for each in _tensors([result]):
            storage = _storage(each)
            if not any(storage is _storage(other) for other in but):
                self._storages.add(storage)
        if self.capacity != _ROOMY and self.allocated() > self.capacity:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name not in _MOVES and not self._storages and "device" not in kwargs:
            return func(*args, **kwargs)  # the card is empty, as in a test's run on the CPU
        if name == "__get__":
            return self._attribute(func, *args)
        if name in _SHAPE_ONLY or name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in _MOVES:
            return self._move(name, *args, **kwargs)
        if kwargs.get("device") is not None or name in ("tensor", "as_tensor"):
            return self._make(func, args, kwargs)
        return self._compute(name, func, args, kwargs)

    def _compute(self, name, func, args, kwargs):
        given = _tensors([*args, *kwargs.values()])
        host = [each for each in given if not self.holds(each)]
        on_card = len(host) < len(given)
        _check_generator(name, kwargs, on_card)
        if not on_card:
            return func(*args, **kwargs)
        is_masked = name in _INDEXING and getattr(args[1], "dtype", None) == torch.bool
        self.waits += name in _WAITING or is_masked
        if name in _FOLLOW_THE_FIRST:
            result = func(*args, **kwargs)
            return self.take(result) if self.holds(args[0]) else result
        if name in ("numpy", "__array__"):
            raise MixUpError("A tensor on cuda:0 is no NumPy array. Call .cpu() first.")
        if name == "get_device":
            return CARD.index
        if host:
            self._check_mixing(name, args, host)
        if name == "register_hook":
            args = args[0], partial(args[1])
            self._hooks.add(args[1])
        has_hooks = name == "backward" or (name == "grad" and self._hooks)
        with _Backward(self) if has_hooks else nullcontext():
            result = func(*args, **kwargs)
        is_new = any(_storage(each) not in self._storages for each in _tensors([result]))
        self.kernels += is_new or name == "__setitem__" or _is_in_place(name)
        return self.take(result, but=host)

    def _attribute(self, getter, tensor):
        name = getter.__self__.__name__
        if name in _ATTRIBUTES and self.holds(tensor):
            return _ATTRIBUTES[name]
        value = getter(tensor)
        return self.take(value) if name in _TENSOR_ATTRIBUTES and self.holds(tensor) else value

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cuda", "cpu"):
            device, dtype = torch.device(name), None
        elif isinstance(other := next(iter(args), None), Tensor):
            device, dtype = CARD if self.holds(other) else HOST, other.dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        was_on_card = self.holds(tensor)
        on_card = was_on_card if device is None else device.type == "cuda"
        self.waits += on_card != was_on_card and not kwargs.get("non_blocking")
        moved = tensor.to(HOST if on_card else device, dtype, copy=copy or on_card != was_on_card)
        return self.take(moved) if on_card else moved

    def _make(self, func, args, kwargs):
        """Call a function that is told its device, or that builds a tensor from any data."""
        source, device = next(iter(args), None), kwargs.get("device")
        was_on_card = isinstance(source, Tensor) and self.holds(source)
        on_card = was_on_card if device is None else torch.device(device).type == "cuda"
        _check_generator(func.__name__, kwargs, on_card)
        self.waits += on_card != was_on_card and func.__name__ in ("tensor", "as_tensor")
        result = func(*args, **kwargs | ({"device": HOST} if on_card else {}))
        if func.__name__ == "as_tensor" and on_card != was_on_card:
            result = result.clone()
        return self.take(result) if on_card else result

    def _check_mixing(self, name, args, host):
        """CUDA takes single numbers from the host, and indices into a tensor of its own."""
        if name == "__setitem__" and not _tensors(args[1:2]):
            return  # a slice is filled by copying
        if name in _INDEXING and self.holds(args[0]):
            host = [each for each in _tensors(args[2:]) if not self.holds(each)]
        elif name in _INDEXING and all(not each.ndim for each in _tensors(args[1:])):
            return
        elif name in _INDEXING or (_is_in_place(name) and any(args[0] is each for each in host)):
            raise MixUpError(f"{name}: a tensor on the CPU is given one on cuda:0.")
        if any(each.ndim or name in _NO_HOST_SCALARS for each in host):
            raise MixUpError(f"{name}: some of its tensors are on cuda:0, and some on the CPU.")


class _Backward(TorchDispatchMode):
    """Puts on the card what a backward pass makes, since its hooks may keep that."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        host = [each for each in _tensors(args) if not self._card.holds(each)]
        return self._card.take(func(*args, **kwargs or {}), but=host)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = CARD if torch.device(device).type == "cuda" else HOST

    @property
    def device(self):
        return self._device


def _check_generator(name, kwargs, on_card):
    generator = kwargs.get("generator")
    if generator is not None and (generator.device == CARD) != on_card:
        raise MixUpError(f"{name}: the generator is on another device than the tensor.")


@contextmanager
def pretend_card(capacity=_ROOMY):
    """Give torch one card of `capacity` bytes, which has bfloat16, and yield it."""
    card, reduce = PretendCard(capacity), Tensor._reduce_ex_internal

    def pickled(tensor, protocol):
        if tensor.is_cuda:
            raise MixUpError("A tensor on cuda:0 is pickled, and would not load without a card.")
        return reduce(tensor, protocol)

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: CARD.index,
        "device": nullcontext,
        "get_device_name": lambda device=None: "pretend card",
        "get_device_capability": lambda device=None: (9, 0),
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device=None: (capacity - card.allocated(), capacity),
        "memory_allocated": card.allocated,
        "memory_reserved": card.allocated,
        "synchronize": lambda device=None: None,
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        for name in ("torch.Generator", "curvlinops.kfac.Generator"):
            stack.enter_context(patch(name, _Generator))
        stack.enter_context(patch("torch.accelerator.current_accelerator", lambda **options: None))
        stack.enter_context(patch("torch.backends.cudnn.is_acceptable", lambda tensor: False))
        stack.enter_context(patch.object(Tensor, "_reduce_ex_internal", pickled))
        yield stack.enter_context(card)
