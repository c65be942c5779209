"""From raw vectors to a probe's inputs: the scaling, then any mix of layers, then any kernel.

Each step is learned from the rows that the probe may see, and from no others. `input_choice` says
which pooling and scale they start from.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from occam.device import fitting_device
from occam.errors import InputError
from occam.laplace import (
    Approximation,
    AttentionPooling,
    LabelledData,
    TanhNetwork,
    Tokens,
    estimate_best_prior,
)
from occam.laplace.lockstep import on_host
from occam.laplace.prior import Weights
from occam.laplace.tuning.line_search import Evaluation, maximise
from occam.learner import Rows
from probing.kernels import Floats, Kernel, KernelFeatures
from probing.probes.layer_mix import learn_mix
from probing.probes.scaling import Moments, VectorScaling
from probing.probes.task import ProbeTask, likelihood_of, network_of, units_of
from probing.result import RejectedOption
from probing.spec import Scale

_MAX_UNSCALED = 1e9  # the squares of larger entries, summed, would overflow float32
_MAX_FLOAT32_IMBALANCE = 1e7
# In root mean squared norms. At the first every example stands alone; the second is nearly linear.
_LOG_WIDTHS = (math.log(0.02), math.log(10))
_WIDTH_STEP, _WIDTH_NATS = 0.7, 0.5
_MAX_EXACT_WIDTH_SEARCH = 500  # examples; past that, shared random vectors compare widths faster
_SCORE_SPREAD = 0.5  # of the attention's logits within a text, under a query of precision 1


@dataclass(frozen=True)
class Choice:
    """What the choice of a pooling and a scale costs, and what it passed over."""

    log_prior: float = 0.0
    """The log prior probability of the chosen option. It is zero if there was no other."""
    rejected: tuple[RejectedOption, ...] = ()


@dataclass(frozen=True, eq=False)
class Design:
    """How raw vectors and labels become a probe's inputs and targets, as learned from `rows`."""

    rows: Rows
    scalings: tuple[VectorScaling, ...]
    """One for each layer that is read, with its share of a mix. Their results are summed."""
    unit: float
    centre: float
    """Numeric labels become (label - centre) / unit."""
    pooling: str | None = None
    """The sentence pooling that is read. None where there is none, as for words."""
    scale: Scale = "global"
    choice: Choice = Choice()
    imbalance: float = 1.0
    """The variance of the largest dimension, or the squared mean, over a typical dimension's."""
    double: bool = False
    """Whether the probe is fitted in float64."""
    mix: tuple[float, ...] | None = None
    kernel: Kernel | None = None
    converged: bool = True
    """Whether the searches for the mix and for the kernel's width converged."""
    width_at_edge: bool = False
    spread: float | None = None
    """That of the task's random effects, once it has been tuned."""

    @property
    def constant(self) -> bool:
        """Whether the representation's rows were all equal."""
        return not any(each.factor.any() for each in self.scalings)

    @property
    def rejected_poolings(self) -> list[str]:
        """The poolings that were on offer and not chosen, best first."""
        others = (each.pooling for each in self.choice.rejected if each.pooling != self.pooling)
        return list(dict.fromkeys(filter(None, others)))

    def vectors(self, task: ProbeTask, rows: Rows) -> Floats:
        """Return the rows' vectors under the design's pooling, scaled and mixed."""
        pairs = zip(self.scalings, with_pooling(task, self.pooling).layers(rows), strict=True)
        return reduce(np.add, (scaling(layer) for scaling, layer in pairs))


class ProbeInputs:
    """A task's examples under a design, as `occam.laplace` takes them."""

    def __init__(self, task: ProbeTask, design: Design, raw: NDArray[Any] | None = None) -> None:
        """`raw` spares reading the design's rows again, if they are of one layer."""
        self.task, self.design, self._raw = task, design, raw
        self.features = KernelFeatures(design.kernel, self.vectors) if design.kernel else None

    def redesigned(self, design: Design, task: ProbeTask | None = None) -> "ProbeInputs":
        """Return the same scaled vectors under another kernel, spread or probe."""
        found = copy(self)
        vars(found).pop("everything", None)
        found.task, found.design = task or self.task, design
        if design.kernel is not self.design.kernel:
            found.features = KernelFeatures(design.kernel, self.vectors) if design.kernel else None
        if (
            found.features
            or self.features
            or found.task.is_grouped
            or self.task.architecture.attends
        ):
            vars(found).pop("training", None)
        return found

    @cached_property
    def vectors(self) -> Floats:
        """The design's own rows, scaled and mixed."""
        if self._raw is None:
            return self.design.vectors(self.task, self.design.rows)
        return self.design.scalings[0](self._raw)

    @cached_property
    def training(self) -> LabelledData:
        """The design's own rows. No other row touches them, so none can change what is learned."""
        task, design = self.task, self.design
        if self.features or task.architecture.attends or len(design.scalings) > 1:
            return self._data(self._x, design.rows)
        raw = self._raw
        if raw is None:
            (raw,) = with_pooling(task, design.pooling).layers(design.rows)
        stored = design.scalings[0].stored(raw, self._dtype, fitting_device(task.device))
        return self._data(stored, design.rows)

    @property
    def _x(self) -> Floats:
        if self.task.architecture.attends:  # its model holds the tokens, and is told whose to read
            return self.design.rows[:, None].astype(np.float64)
        return self.features.features if self.features else self.vectors

    @cached_property
    def everything(self) -> LabelledData:
        """Every row. A kernel needs more columns for the rows that it was not built on."""
        design, rows = self.design, np.arange(len(self.task.rows))
        if self.task.architecture.attends:
            return self._data(rows[:, None].astype(np.float64), rows)
        if np.array_equal(rows, design.rows):
            return self.training
        others = np.setdiff1d(rows, design.rows)
        rest = design.vectors(self.task, others) if len(others) else self._x[:0]
        if self.features and len(others):
            rest = self.features.extended(rest)
        x = np.zeros((len(rows), rest.shape[1]))
        x[design.rows, : self._x.shape[1]], x[others] = self._x, rest
        return self._data(x, rows)

    def with_default_kernel(self) -> "ProbeInputs":
        """Return the inputs under the probe's kernel, if it has one, at a width not yet tuned."""
        if (name := self.task.architecture.kernel) is None:
            return self
        return self.redesigned(replace(self.design, kernel=Kernel(name, _spread(self.vectors))))

    def network(self, data: LabelledData) -> TanhNetwork:
        """Return the probe's model for `training` or for `everything`."""
        if self.task.architecture.attends:
            return self.attention
        return network_of(data.x.shape[1], self.task.architecture, self.task.labels)

    @cached_property
    def attention(self) -> AttentionPooling:
        """The model of an attention probe, with the scaled tokens of every row."""
        (scaling,), rows = self.design.scalings, self.design.rows
        parts = [self._tensor(scaling(own)) for own in self.task.tokens()]
        spread = sum(float((parts[at] - parts[at].mean(0)).square().sum(1).mean()) for at in rows)
        counts = torch.tensor(list(map(len, parts)), device=parts[0].device)
        return AttentionPooling(
            (len(scaling.factor), likelihood_of(self.task.labels).outputs),
            tokens=Tokens(torch.cat(parts), counts),
            sharpness=_SCORE_SPREAD / math.sqrt(spread / len(rows)) if spread else 0.0,
        )

    def store(self, weights: Weights) -> Floats:
        """Return weights for `training` in a form that means the same on any machine."""
        stored = on_host(weights.detach().double())[0]
        if self.features is None:
            return stored.numpy()
        matrix, bias = self.network(self.training).layers(stored)[0]
        return np.concatenate([self.features.dual(matrix.numpy()).ravel(), bias.numpy()])

    def recall(self, stored: Floats, network: TanhNetwork) -> Weights:
        """Return stored weights as those of one of the two networks."""
        if self.features is None:
            return self._tensor(stored.copy())
        width, outputs = network.widths
        matrix = np.zeros((outputs, width))
        matrix[:, : self._x.shape[1]] = stored[:-outputs].reshape(outputs, -1) @ self._x
        return self._tensor(np.concatenate([matrix.ravel(), stored[-outputs:]]))

    def _data(self, x: Floats | Tensor, rows: Rows) -> LabelledData:
        labels, design, inputs = self.task.labels, self.design, self._tensor(x)
        y = labels.values[rows]
        if labels.classes is None:
            y = y / design.unit - design.centre / design.unit
        data = LabelledData(
            inputs, torch.tensor(y, device=inputs.device), design.unit, design.centre
        )
        return self.task.grouped(data, rows, design.spread)

    def _tensor(self, values: Floats | Tensor) -> Tensor:
        return torch.as_tensor(values).to(fitting_device(self.task.device), self._dtype)

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float64 if self.design.double else torch.float32


def with_pooling(task: ProbeTask, pooling: str | None) -> ProbeTask:
    """Return the task with the vectors of this pooling. The others stay on offer."""
    offer = task.representation
    if pooling is None or pooling not in offer.poolings:
        return task
    chosen = offer.pooled(pooling)
    chosen = replace(chosen, poolings=offer.poolings, mixed_poolings=offer.mixed_poolings)
    return replace(task, representation=chosen)


class RawVectors(NamedTuple):
    """Some rows of a representation under one pooling, as they have been read."""

    moments: tuple[Moments, ...]
    """One for each layer."""
    values: NDArray[Any] | None
    """The rows themselves, unless they are of several layers or were not worth keeping."""


def read_vectors(task: ProbeTask, rows: Rows) -> RawVectors:
    """Return these rows of the task's representation, with their moments."""
    moments = []
    for layer in task.layers(rows):
        moments.append(Moments.of(layer))
    return RawVectors(tuple(moments), layer if len(moments) == 1 else None)


def scaled_inputs(task: ProbeTask, rows: Rows, raw: RawVectors | None = None) -> ProbeInputs:
    """Return the task's vectors, scaled as these rows alone say. The layers of a mix are summed."""
    assert task.scale != "auto"
    moments, values = raw or read_vectors(task, rows)
    scalings = tuple(VectorScaling.learn(each, task.scale) for each in moments)
    units, pooling = units_of(task.labels, rows), task.representation.pooling
    design = Design(rows, scalings, *units, pooling, task.scale)
    scaled = moments[0].under(scalings[0]) if len(moments) == 1 else None
    return _with_dtype(task, design, scaled, values)


def tune_inputs(inputs: ProbeInputs) -> ProbeInputs:
    """Return scaled inputs under the mix and the kernel, if any, that have the most evidence."""
    task = inputs.task
    if task.representation.mixed:
        inputs = _with_dtype(task, _with_mix(inputs))
    kernel = task.architecture.kernel
    return inputs if kernel is None else _with_kernel(inputs, kernel)


def _with_dtype(
    task: ProbeTask, design: Design, scaled: Moments | None = None, raw: NDArray[Any] | None = None
) -> ProbeInputs:
    """Take float32, unless small noise or one huge dimension could make the fit too stiff."""
    inputs = ProbeInputs(task, design, raw)
    scaled = scaled or Moments.of(inputs.vectors)
    largest, imbalance = scaled.largest, float(scaled.imbalance)
    if largest > _MAX_UNSCALED or 0 < largest < 1 / _MAX_UNSCALED:
        raise InputError(
            f"{task.representation.name} has entries of size {largest:.0e}, too extreme to be "
            "used unscaled. Use --scale global."
        )
    is_stiff = task.labels.classes is None or imbalance > _MAX_FLOAT32_IMBALANCE
    return inputs.redesigned(replace(design, imbalance=imbalance, double=is_stiff))


def _with_mix(plain: ProbeInputs) -> Design:
    """A kernel probe takes the mix of the linear one. The curvature is always the full one."""
    task, design, data = plain.task, plain.design, plain.training
    network, likelihood = replace(plain.network(data), graded=False), likelihood_of(task.labels)
    parts = data.x.new_empty((len(design.scalings), *data.x.shape))
    for part, scaling, layer in zip(parts, design.scalings, task.layers(design.rows), strict=True):
        part.copy_(torch.from_numpy(scaling(layer)))
    approximation, normalised = task.approximation, task.scale != "none"
    if task.architecture.kernel or not approximation.is_full:
        method = network.curvature_cost(len(data), likelihood.outputs).method
        approximation = replace(approximation, method=method)
    shares, converged = learn_mix(
        network,
        likelihood,
        task.priors,
        parts,
        data.y,
        approximation,
        normalised,
        task.seed,
        data.groups,
    )
    size = _spread(np.tensordot(shares, parts.cpu().numpy(), 1)) if normalised else 1.0
    pairs = zip(design.scalings, shares / size, strict=True)
    scalings = tuple(each.times(share) for each, share in pairs)
    return replace(design, scalings=scalings, mix=tuple(shares.tolist()), converged=converged)


def _with_kernel(plain: ProbeInputs, name: str) -> ProbeInputs:
    """Choose the kernel's width by the evidence, with the prior tuned at each width."""
    task, spread = plain.task, _spread(plain.vectors)

    def at(log_width: float, **flags: Any) -> ProbeInputs:
        kernel = Kernel(name, spread * math.exp(log_width))
        return plain.redesigned(replace(plain.design, kernel=kernel, **flags))

    if not task.architecture.tunes_width or plain.design.constant:
        return at(0.0)
    approximation = task.approximation
    if approximation.method == "exact" and len(plain.vectors) > _MAX_EXACT_WIDTH_SEARCH:
        approximation = Approximation("lanczos", seed=task.seed)
    precisions: dict[float, float] = {}

    def evaluate(log_width: float) -> Evaluation:
        nearest = min(precisions, key=lambda each: abs(each - log_width), default=None)
        priors = replace(task.priors, guess=None if nearest is None else precisions[nearest])
        data = at(log_width).training
        prior, objective = estimate_best_prior(
            plain.network(data), likelihood_of(task.labels), priors, data, approximation
        )
        precisions[log_width] = float(prior.precisions[0])
        return Evaluation(objective)

    best = maximise(evaluate, *_LOG_WIDTHS, _WIDTH_STEP, _WIDTH_NATS)
    converged = plain.design.converged and best.converged
    return at(best.position, converged=converged, width_at_edge=best.position in _LOG_WIDTHS)


def _spread(x: Floats) -> float:
    """Return the root mean squared distance from the mean, or 1 if there is none."""
    return math.sqrt(x.var(0).sum()) or 1.0
