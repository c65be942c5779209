"""The evidence's choice of a sentence pooling and of a scale, and what it pays for choosing.

The options are listed from the vectors alone, so their prior p(option) owes nothing to the labels.
It is uniform over the poolings, and then over the scales of each. The reported evidence is

    log p(y, option) = log p(y | option) + log p(option)

for the best option, which is a lower bound on the evidence with the options summed out.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from occam.laplace import RoughEvidence, preview_evidence
from occam.laplace.lockstep import abreast
from occam.laplace.tuning.prior_families import CLIMB_OPERATIONS
from occam.learner import Rows
from probing.architectures import LINEAR
from probing.probes.inputs import (
    Choice,
    ProbeInputs,
    RawVectors,
    read_vectors,
    scaled_inputs,
    with_pooling,
)
from probing.probes.scaling import Moments
from probing.probes.task import ProbeTask, likelihood_of, network_of
from probing.result import RejectedOption
from probing.spec import Scale

Fit = TypeVar("Fit")

DOMINANCE = 100.0
"""The variance of one dimension over a typical one's, from which both scales are on offer. Under
it, they differed by a few nats in the layers of language models; over it, by up to fifty."""

# How far behind a preview may be, in nats and as a share of the leader's, and still get a full fit.
# A linear probe's preview errs only by its prior, and the leader's error is added.
_LINEAR_MARGIN, _OTHER_MARGIN = (5.0, 0.03), (10.0, 0.1)
_TIE_NATS = 0.01  # rounding must not decide between options that find nothing


@dataclass(frozen=True)
class Option:
    """One way to turn a representation into a probe's inputs."""

    pooling: str | None
    scale: Scale
    log_prior: float
    raw: RawVectors = field(compare=False)

    def inputs(self, task: ProbeTask, rows: Rows) -> ProbeInputs:
        """Return the task's inputs as they are when flags name this option."""
        fixed = replace(with_pooling(task, self.pooling), scale=self.scale)
        return scaled_inputs(fixed, rows, self.raw)


_Previews = dict[Option, RoughEvidence]
"""Rough values of log p(y, option)."""


def options_on_offer(task: ProbeTask, rows: Rows) -> list[Option]:
    """Return the poolings and scales among which these rows may choose, with their prior."""
    poolings = _distinct_poolings(task, rows)
    scales = {name: _scales(task, raw) for name, raw in poolings.items()}
    return [
        Option(name, scale, -math.log(len(scales) * len(own)), poolings[name])
        for name, own in scales.items()
        for scale in own
    ]


def choose_inputs(
    task: ProbeTask, rows: Rows, learn: Callable[[ProbeInputs], tuple[Fit, float]]
) -> tuple[Fit, Choice]:
    """Return what `learn` makes of the option with the most evidence on these rows, and the choice.

    `learn` takes scaled inputs, and returns a full fit with its log evidence. It is called only for
    the options that a preview leaves in doubt.
    """
    options = options_on_offer(task, rows)
    if len(options) == 1:
        return learn(options[0].inputs(task, rows))[0], Choice()
    if _previews_save_nothing(task, rows):
        return _fit_each(task, rows, options, learn)
    previews, of_linear, (leader, inputs) = _preview(task, rows, options)
    best, value = learn(inputs)
    del inputs
    chosen, fitted = leader, {leader: value + leader.log_prior}
    shortfall = max(0.0, fitted[leader] - previews[leader].log_evidence)
    if is_linear := _is_plain_linear(task):
        close = _close(previews, *_LINEAR_MARGIN, shortfall)
    else:  # one prior can suit a network better on one option than on another
        close = _close(previews, *_OTHER_MARGIN) | _close(of_linear, *_LINEAR_MARGIN)
    rivals = [each for each in options if each in close and each != leader]
    fits = abreast(lambda option: learn(option.inputs(task, rows)), rivals)
    for option, (rival, value) in zip(rivals, fits, strict=True):
        fitted[option] = value + option.log_prior
        if fitted[option] > fitted[chosen]:
            best, chosen = rival, option

    def rejected(option: Option) -> RejectedOption:
        estimate = previews[option].log_evidence + (0.0 if is_linear else shortfall)
        gap = max(0.0, fitted[chosen] - fitted.get(option, estimate))
        return RejectedOption(
            pooling=option.pooling, scale=option.scale, gap=gap, rough=option not in fitted
        )

    others = sorted((rejected(it) for it in options if it != chosen), key=lambda it: it.gap)
    return best, Choice(chosen.log_prior, tuple(others))


def _previews_save_nothing(task: ProbeTask, rows: Rows) -> bool:
    """Return whether the probe is a large logistic regression, whose preview is a whole search."""
    network = network_of(task.representation.width, task.architecture, task.labels)
    is_logistic = len(task.labels.classes or ()) == 2 and _is_plain_linear(task)
    is_large = network.curvature_cost(len(rows), 1).dense > CLIMB_OPERATIONS
    return is_logistic and is_large and task.effect is None


def _fit_each(
    task: ProbeTask,
    rows: Rows,
    options: Sequence[Option],
    learn: Callable[[ProbeInputs], tuple[Fit, float]],
) -> tuple[Fit, Choice]:
    best, chosen, values = None, options[0], {}
    fits = abreast(lambda option: learn(option.inputs(task, rows)), options)
    for option, (fit, value) in zip(options, fits, strict=True):
        values[option] = value + option.log_prior
        if best is None or values[option] > values[chosen] + _TIE_NATS:
            best, chosen = fit, option
    assert best is not None
    gaps = {it: max(0.0, values[chosen] - values[it]) for it in options if it != chosen}
    others = (
        RejectedOption(pooling=it.pooling, scale=it.scale, gap=gaps[it], rough=False)
        for it in sorted(gaps, key=gaps.__getitem__)
    )
    return best, Choice(chosen.log_prior, tuple(others))


def _preview(
    task: ProbeTask, rows: Rows, options: Sequence[Option]
) -> tuple[_Previews, _Previews, tuple[Option, ProbeInputs]]:
    """Return previews of the task's probe and of a linear one, and the leader with its inputs."""

    def preview(option: Option) -> tuple[ProbeInputs, RoughEvidence, RoughEvidence]:
        inputs = option.inputs(task, rows)
        found = _preview_of(inputs.with_default_kernel(), option)
        if task.architecture == LINEAR:
            return inputs, found, found
        plain = replace(inputs.task, architecture=LINEAR)
        return inputs, found, _preview_of(inputs.redesigned(inputs.design, plain), option)

    own: _Previews = {}
    of_linear: _Previews = {}
    leading = None
    for option, previewed in zip(options, abreast(preview, options), strict=True):
        inputs, own[option], of_linear[option] = previewed
        if leading is None or own[option].log_evidence > own[leading[0]].log_evidence + _TIE_NATS:
            leading = option, inputs
    assert leading is not None
    return own, of_linear, leading


def _preview_of(inputs: ProbeInputs, option: Option) -> RoughEvidence:
    task, data = inputs.task, inputs.training
    model, likelihood = inputs.network(data), likelihood_of(task.labels)
    found = preview_evidence(model, likelihood, task.priors, data, task.approximation, task.seed)
    is_idle = found.is_idle and not (task.representation.mixed or task.architecture.tunes_width)
    return RoughEvidence(found.log_evidence + option.log_prior, is_idle)


def _close(previews: _Previews, nats: float, share: float, slack: float = 0.0) -> set[Option]:
    """Return the options near the best. The idle ones all have the evidence of the labels alone."""
    best = max(each.log_evidence for each in previews.values())
    least = best - nats - share * abs(best) - slack
    return {key for key, it in previews.items() if it.log_evidence >= least and not it.is_idle}


def _is_plain_linear(task: ProbeTask) -> bool:
    return task.architecture == LINEAR and not (task.representation.mixed or task.fine_prior)


def _distinct_poolings(task: ProbeTask, rows: Rows) -> dict[str | None, RawVectors]:
    """Return each pooling's vectors, of which only their moments are kept if there are several.

    A pooling that repeats another is no option. Nor is one that is the same for every text, as the
    first token is in the embeddings, unless there is no other.
    """
    names: list[str | None] = [*task.representation.poolings]
    names = names or [task.representation.pooling]
    if len(names) == 1:
        return {names[0]: read_vectors(task, rows)}
    read: dict[bytes, tuple[str | None, RawVectors]] = {}
    for name in names:
        digest, moments = hashlib.sha256(), []
        for layer in with_pooling(task, name).layers(rows):
            digest.update(np.ascontiguousarray(layer).data)
            moments.append(Moments.of(layer))
        read.setdefault(digest.digest(), (name, RawVectors(tuple(moments), None)))
    varying = {name: raw for name, raw in read.values() if any(it.varies for it in raw.moments)}
    return varying or dict([next(iter(read.values()))])


def _scales(task: ProbeTask, raw: RawVectors) -> tuple[Scale, ...]:
    if task.scale != "auto":
        return (task.scale,)
    is_dominated = max(each.variance_ratio for each in raw.moments) > DOMINANCE
    return ("global", "per-dimension") if is_dominated else ("global",)
