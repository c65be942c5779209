"""Fitting many models as one batch, with the same code that fits one.

A GPU is slow to start a small kernel, and each number that is read back makes the host wait for
all of them. So `in_lockstep` runs each fit as a coroutine, which pauses at three kinds of call:

    a `batched` function    the calls of all fits become one, on stacked tensors, by `torch.vmap`
    `on_host`, `numbers`    once no fit can go on without, all their values come back in one copy
    `regroup`               a fit that has left a loop waits there for the others

Each fit keeps its own control flow: its line search, its number of steps and the priors that it
tries. Outside `in_lockstep`, all of these act at once.
"""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, fields
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from greenlet import getcurrent, greenlet
from torch import Tensor

Task = TypeVar("Task")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")
Class = TypeVar("Class", bound=type)

_LARGE = 2**16  # elements, from which a stack is worth keeping for the next call
_CONSTANTS = (int, bool, str, float, type(None), torch.dtype)
_FIELDS: dict[type, tuple[str, ...]] = {}


def in_lockstep(
    work: Callable[[Task], Answer], tasks: Sequence[Task], room: int | None = None
) -> list[Answer]:
    """Return `work(task)` for each task, with all of them advancing together in this thread.

    `room` is how many fits memory can hold at once. What the tasks leave of it goes to `abreast`.
    The first error ends them all.
    """
    return _Batch((room or len(tasks)) - len(tasks)).run(work, tasks)


def abreast(work: Callable[[Task], Answer], tasks: Sequence[Task]) -> Iterator[Answer]:
    """Return `map(work, tasks)`, whose tasks join this fit's batch if that has room for them."""
    if len(tasks) < 2 or not has_room(len(tasks)):
        return map(work, tasks)
    fit = _current()
    assert fit is not None
    return iter(fit.batch.fork(fit, work, tasks))


def has_room(count: int) -> bool:
    """Return whether this fit is in a batch, and may divide into `count` fits."""
    return (fit := _current()) is not None and count - 1 <= fit.batch.spare


def stackable(cls: Class) -> Class:
    """Let `batched` functions take and return this dataclass, though not its subclasses.

    Its tensors are stacked. Fits share a call only if its other fields are equal.
    """
    _FIELDS[cls] = tuple(each.name for each in fields(cls))
    return cls


def batched(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Let the fits of a batch share their calls of `function`, where their shapes agree.

    It must be open to `torch.vmap`, and change none of its arguments. Those may be tensors, NumPy
    arrays, floats, constants, and tuples, lists or `stackable` classes of these. In a shared call,
    arrays and floats arrive as tensors like the first that holds real numbers. A call with any
    other argument is made by its own fit.
    """

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        if (fit := _current()) is None or options:
            return function(*arguments, **options)
        leaves: list[Any] = []
        try:
            outline = _taken_apart(arguments, leaves)
        except _NotStackableError:
            outline = None
        if outline is None:
            return function(*arguments, **options)
        fit.batch.calls.setdefault((function, outline), []).append(_Call(fit, arguments, leaves))
        answer: Answer = fit.pause()
        return answer

    return call


def is_stacked() -> bool:
    """Return whether tensors stand for those of many fits, and so have no memory of their own."""
    return torch._C._are_functorch_transforms_active()


def on_host(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors on the CPU, after one wait for the device. Integers must fit a float64."""
    if (fit := _current()) is None:
        return _copied(tensors)
    fit.batch.reads.append((fit, tensors))
    found: list[Tensor] = fit.pause()
    return found


def numbers(*tensors: Tensor) -> list[float]:
    """Return the one value of each tensor, as `on_host` does."""
    return [float(each) for each in on_host(*tensors)]


def number(tensor: Tensor) -> float:
    """Return the one value of a tensor, as `on_host` does."""
    return numbers(tensor)[0]


def regroup() -> None:
    """Wait until no other fit of the batch can go on, so that they share the work that follows."""
    if (fit := _current()) is not None:
        fit.batch.resting.append(fit)
        fit.pause()


class _Fit(greenlet):  # type: ignore[misc]
    """One task of a batch, as a coroutine."""

    def __init__(self, batch: "_Batch", work: Callable[[], None]) -> None:
        super().__init__(lambda _: work(), batch.scheduler)
        self.batch, self.gr_context = batch, copy_context()
        batch.fits.append(self)
        batch.ready.append((self, None))

    def pause(self) -> Any:
        return self.batch.scheduler.switch()


def _current() -> _Fit | None:
    """Return the running fit, unless it must not pause: torch keeps its modes by the thread."""
    fit = getcurrent()
    if isinstance(fit, _Fit) and torch.is_grad_enabled() == fit.batch.has_gradients:
        return None if is_stacked() else fit
    return None


@dataclass(frozen=True)
class _Call:
    fit: _Fit
    arguments: tuple[Any, ...]
    leaves: list[Any]


class _Batch:
    """The scheduler: it resumes fits until all have paused, and then serves what they wait for."""

    def __init__(self, spare: int) -> None:
        self.scheduler, self.spare = getcurrent(), spare
        self.has_gradients = torch.is_grad_enabled()
        self.fits: list[_Fit] = []
        self.ready: deque[tuple[_Fit, Any]] = deque()
        self.calls: dict[tuple[Callable[..., Any], Hashable], list[_Call]] = {}
        self.reads: list[tuple[_Fit, Sequence[Tensor]]] = []
        self.resting: list[_Fit] = []
        self._kept: dict[Hashable, tuple[list[tuple[weakref.ref[Tensor], int]], Tensor | None]] = {}

    def run(self, work: Callable[[Task], Answer], tasks: Sequence[Task]) -> list[Answer]:
        answers: dict[int, Answer] = {}

        def answer(index: int) -> None:
            answers[index] = work(tasks[index])

        for index in range(len(tasks)):
            _Fit(self, functools.partial(answer, index))
        try:
            while self.ready or self._serve():
                fit, reply = self.ready.popleft()
                fit.switch(reply)
        finally:
            for fit in reversed(self.fits):
                fit.throw()  # one that has paused would keep its tensors for ever
            for held in (self.fits, self.ready, self.calls, self.reads, self.resting, self._kept):
                held.clear()
        return [answers[index] for index in range(len(tasks))]

    def fork(
        self, parent: _Fit, work: Callable[[Task], Answer], tasks: Sequence[Task]
    ) -> list[Answer]:
        answers: dict[int, Answer] = {}
        errors: dict[int, Exception] = {}

        def answer(index: int) -> None:
            try:
                answers[index] = work(tasks[index])
            except Exception as error:  # it is the parent's, which may expect it
                errors[index] = error
            if len(answers) + len(errors) == len(tasks):
                self.ready.append((parent, None))

        self.spare -= len(tasks) - 1
        for index in range(len(tasks)):
            _Fit(self, functools.partial(answer, index))
        parent.pause()
        self.spare += len(tasks) - 1
        if errors:
            raise errors[min(errors)]
        return [answers[index] for index in range(len(tasks))]

    def _serve(self) -> bool:
        """Make some fits ready, and return False if none is left. Reading waits for all else."""
        if self.calls:
            key = max(self.calls, key=lambda each: len(self.calls[each]))
            calls = self.calls.pop(key)
            self.ready.extend(zip((it.fit for it in calls), self._called(*key, calls), strict=True))
        elif self.reads:
            found = iter(_copied([each for _, tensors in self.reads for each in tensors]))
            self.ready.extend((fit, [next(found) for _ in tensors]) for fit, tensors in self.reads)
            self.reads.clear()
        else:
            self.ready.extend((fit, None) for fit in self.resting)
            self.resting.clear()
        return bool(self.ready)

    def _called(
        self, function: Callable[..., Any], outline: Hashable, calls: Sequence[_Call]
    ) -> list[Any]:
        """Return the answer to each call. An argument that is handed back stays the fit's own."""
        if len(calls) == 1:
            return [function(*calls[0].arguments)]
        shape: Hashable = None
        sources: list[int | None] = []

        def for_one(*given: Tensor) -> list[Tensor]:
            nonlocal shape
            made: list[Tensor] = []
            shape = _taken_apart(function(*_put_together(outline, iter(given))), made)
            places = {id(each): place for place, each in enumerate(given)}
            sources.extend(places.get(id(each)) for each in made)
            return [each for each in made if id(each) not in places]

        columns = list(zip(*(each.leaves for each in calls), strict=True))
        tensors = (each for each in calls[0].leaves if isinstance(each, Tensor))
        like = next((each for each in tensors if each.is_floating_point()), None)
        stacks = torch.vmap(for_one, randomness="same")(
            *(self._stacked(each, like) for each in columns)
        )
        made = iter(stacks)
        found = [next(made).unbind() if at is None else columns[at] for at in sources]
        return [_put_together(shape, iter(own)) for own in zip(*found, strict=True)]

    def _stacked(self, values: Sequence[Any], like: Tensor | None) -> Tensor:
        """Return the values along a new first axis. A stack that is asked for twice is kept."""
        first = values[0]
        if not isinstance(first, Tensor):
            assert like is not None
            return upload(torch.from_numpy(np.array(values)), like)
        if all(each is first for each in values):
            return first.expand(len(values), *first.shape)
        if first.numel() < _LARGE:
            return _stack(values)
        before, kept = self._kept.pop(first.shape, ([], None))
        is_same = len(before) == len(values) and all(
            (id(known()), version) == (id(each), each._version)
            for (known, version), each in zip(before, values, strict=True)
        )
        kept = kept if is_same else None
        stack = _stack(values) if kept is None else kept
        now = [(weakref.ref(each), each._version) for each in values]
        self._kept[first.shape] = now, stack if is_same else None
        return stack


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    """Matrices that are stored column by column stay so."""
    if tensors[0].ndim == 2 and tensors[0].stride(0) == 1:
        return torch.stack([each.T for each in tensors]).mT
    return torch.stack(list(tensors))


def upload(values: Tensor, like: Tensor) -> Tensor:
    """Return values in the dtype and on the device of `like`, without waiting for a card."""
    return values.to(like.device, like.dtype, non_blocking=like.is_cuda)


def _copied(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors on the CPU. Those that are not yet there travel end to end."""
    away = [each for each in tensors if not each.is_cpu]
    if len(away) < 2:
        return [each.cpu() for each in tensors]
    is_uniform = all(each.dtype == away[0].dtype for each in away)
    whole = torch.cat([it.flatten() if is_uniform else it.flatten().double() for it in away]).cpu()
    parts = iter(torch.split(whole, [each.numel() for each in away]))
    return [it if it.is_cpu else next(parts).view(it.shape).to(it.dtype) for it in tensors]


class _NotStackableError(Exception):
    """An argument is of a kind whose tensors cannot be found, or it needs its gradient."""


def _taken_apart(value: Any, leaves: list[Any], in_class: bool = False) -> Hashable:
    """Append to `leaves` what differs between fits, and return an outline of the rest."""
    kind = type(value)
    if kind is Tensor and not value.requires_grad:
        leaves.append(value)
        return Tensor, value.shape, value.dtype, value.is_cpu
    if kind is np.ndarray or (isinstance(value, float) and not in_class):
        leaves.append(value)
        return Tensor, np.shape(value)
    if kind in _FIELDS:
        return kind, *[_taken_apart(getattr(value, it), leaves, True) for it in _FIELDS[kind]]
    if kind is tuple or kind is list:
        return kind, *[_taken_apart(each, leaves, in_class) for each in value]
    if isinstance(value, _CONSTANTS):
        return None, value
    raise _NotStackableError


def _put_together(outline: Any, leaves: Iterator[Any]) -> Any:
    kind, *parts = outline
    if kind is Tensor:
        return next(leaves)
    if kind is None:
        return parts[0]
    values = [_put_together(each, leaves) for each in parts]
    return kind(*values) if kind in _FIELDS else kind(values)
