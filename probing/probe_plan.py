"""What one ranking fits: a task for each probe and baseline, with its curvature and its memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from occam import limits
from occam.device import at_once, fitting_device
from occam.errors import InputError
from occam.laplace import Approximation, LayerPriors, TanhNetwork
from occam.laplace.curvature import LANCZOS_VECTORS
from probing.architectures import LINEAR, MLP, ProbeArchitecture
from probing.attention import for_attention
from probing.data.bag_of_words import bag_of_words
from probing.data.controls import GaussianVectors
from probing.data.examples import ProbeExamples, Representation
from probing.data.given import given_examples
from probing.probes.fitting import learn_probe
from probing.probes.screening import can_screen
from probing.probes.task import ProbeTask, network_of
from probing.representations import PreparedData
from probing.result import LABELS_ONLY, RANDOM_VECTORS
from probing.spec import RankSpec

_FOLDS = 5  # behind a gap's error and the winner's mistakes; --folds is only for --also cv
_WORKING_COPIES = 32  # copies of the weights that the optimiser keeps
_LARGE_ARRAYS = 5  # copies of its inputs that a fit holds: raw, scaled, rotated and weighted
_LANCZOS_BYTES = 1600  # for each example and unit, as measured: 50 arrays of 8 random vectors
_KERNEL_COPIES = 4  # the kernel, its factor, and that in the probe's own order and precision
_MANY_OUTPUTS = 100_000  # examples x outputs at which half the Lanczos vectors err by under 1%
_MANY_CLASSES = 32  # Lanczos has no error on intercepts alone, and from here on it is faster
_FITS_A_TASK = 6  # its poolings and scales, its folds, or the priors that it tries at once
_NOISE_START = 10.0  # the first precision tried on random vectors, whose best prior is strong


_RANDOM_STREAM = 0x0CCA  # keeps the baseline apart from vectors that a user drew from the same seed


class ProbePlan:
    """Turns a spec and one set of examples into the tasks that `fit_probe` takes."""

    def __init__(self, examples: ProbeExamples, spec: RankSpec) -> None:
        self.examples, self.joined, self.spec = examples, examples.joined(), spec
        self.architectures = [ProbeArchitecture.parse(name) for name in spec.probe] or [LINEAR]
        """The probes that are fitted to every representation."""
        units = np.random.default_rng(spec.seed).permutation(examples.units.max() + 1)
        self.folds = units[examples.units] % _FOLDS
        """The fold of each example that feeds the evidence. A unit is never split."""
        self.is_brief = examples.given is not None and spec.given is None
        """Whether it is the view given the word that nobody asked for, which has to be quick."""
        if not spec.takes_groups() and examples.likelihood():
            raise InputError(_no_groups_message(examples, spec))

    def task(self, representation: Representation, architecture: ProbeArchitecture) -> ProbeTask:
        """Return the task that fits `architecture` to `representation`."""
        task = self._task(representation, architecture)
        return task if task.effect is None else replace(task, spread=self._spread_alone)

    def screens(self, task: ProbeTask) -> bool:
        """Return whether the task first gets a cheap pass, which only the evidence can judge."""
        spec = self.spec
        return spec.criterion == "evidence" and not (spec.also or spec.audit) and can_screen(task)

    @cached_property
    def _spread_alone(self) -> float:
        """The spread of the random effects with no vectors, from which every search sets out."""
        only = self._labels_only()
        return learn_probe(only, only.evidence_rows)[0].design.spread or only.spread

    def _task(self, representation: Representation, architecture: ProbeArchitecture) -> ProbeTask:
        spec, structure = self.spec, self.spec.prior_structure
        priors = LayerPriors(spec.prior_precision, hyperprior=spec.precision_hyperprior())
        task = ProbeTask(
            representation=representation,
            rows=self.joined.rows,
            labels=self.joined.labels,
            folds=self.folds,
            architecture=architecture,
            scale=spec.scale,
            priors=priors,
            approximation=self._curvature(representation.width, architecture),
            seed=spec.seed,
            device=spec.device,
            matched_sets=self.joined.matched_sets,
            effect=None if self.joined.effect is None else self.joined.effect.codes,
            refits_folds=self.examples.held_out is None
            and "cv" not in (spec.criterion, *spec.also),
        )
        if architecture.attends:  # a query and a readout have no scale in common
            own = replace(priors, structure="layer")
            tokens = for_attention(representation, self.spec.device)
            return replace(task, representation=tokens, priors=own)
        if structure == "unit" or structure == "weight":
            return replace(task, fine_prior=structure)
        return replace(task, priors=replace(priors, structure=structure))

    def baseline_tasks(self, width: int) -> list[ProbeTask]:
        """Return the baselines' tasks: labels only, random vectors of `width`, and a bag of words.

        None follows `--prior-precision` or `--hyperprior`, which could only weaken it. The
        random vectors do follow `--prior-structure`, and so show what it can gain from noise.
        """
        count, only = len(self.joined.rows), self._labels_only()
        rows, free = only.rows, LayerPriors(structure=only.priors.structure)
        tasks = [only if only.effect is None else replace(only, spread=self._spread_alone)]
        if not self.is_brief:
            vectors = GaussianVectors((count, width), (self.spec.seed, _RANDOM_STREAM))
            noise = self.task(Representation(RANDOM_VECTORS, None, width, vectors), LINEAR)
            priors = replace(free, guess=_NOISE_START)
            tasks.append(replace(noise, rows=rows, priors=priors, scale="global"))
        if (bag := bag_of_words(self.examples)) is not None:
            words = self.task(bag, LINEAR)
            tasks.append(replace(words, rows=rows, priors=free, scale="global", fine_prior=None))
        return tasks

    def _labels_only(self) -> ProbeTask:
        count = len(self.joined.rows)
        only = self._task(Representation(LABELS_ONLY, None, 1, _Zeros(count)), LINEAR)
        if self.spec.curvature == "auto" and len(self.joined.labels.classes or ()) > _MANY_CLASSES:
            only = replace(only, approximation=Approximation("lanczos", vectors=2))
        priors = LayerPriors(precision=1.0, structure=only.priors.structure)
        return replace(only, rows=np.arange(count), priors=priors, fine_prior=None)

    def check_memory(self, name: str, width: int, layers: int = 1) -> None:
        """Raise `LimitError` if a probe of the encoder `name` would need too large a matrix.

        `layers` is the number of layers that one probe holds, which is several for a mix.
        """
        count, limit = len(self.joined.rows), limits.dense_matrix(fitting_device(self.spec.device))
        if layers > 1:
            what = f"The mix of {layers} layers of {name} on {count:,} examples"
            limit.check(8 * layers * count * width, f"{what} (see --max-examples and --layers)")
        for architecture in self._possible_architectures:
            what = f"The {architecture.name} probe of {name} on {count:,} examples"
            working, matrix = self._bytes(width, architecture)
            limit.check(working, f"{what} (see --max-examples)")
            limit.check(matrix, f"{what}: its exact curvature (see --curvature lanczos)")

    def threads(self, tasks: int, representations: Sequence[Representation]) -> int:
        """Return how many of `tasks` fits may run at once in this process, within its memory."""
        device = fitting_device(self.spec.device)
        return at_once(min(tasks, self._room(representations, device)), device)

    def batch_room(self, tasks: int, representations: Sequence[Representation]) -> int:
        """Return how many fits may advance in lockstep: `tasks`, and those that they divide into.

        That is one on the CPU, where stacking costs more than it saves, at any size.
        """
        device = fitting_device(self.spec.device)
        if device.type == "cpu":
            return 1
        return min(_FITS_A_TASK * tasks, self._room(representations, device))

    def _room(self, representations: Sequence[Representation], device: torch.device) -> int:
        spec = self.spec
        if spec.curvature in ("kron", "diag") or spec.prior_structure in ("unit", "weight"):
            return 1  # laplace-torch and torch.func keep state for the whole process
        if spec.needs_tokens():
            return 1  # a fit holds every token, and how many those are is not known here
        width = max(each.width * max(1, len(each.mixed or ())) for each in representations)
        needed = max(self._peak_bytes(width, each) for each in self._possible_architectures)
        return max(1, limits.dense_matrix(device).value // needed)

    @property
    def _possible_architectures(self) -> Sequence[ProbeArchitecture]:
        return self.architectures if self.spec.probe else (LINEAR, MLP)

    def _peak_bytes(self, width: int, architecture: ProbeArchitecture) -> int:
        working, matrix = self._bytes(width, architecture)
        units = len(self.folds) * max(self._network(width, architecture).widths[1:])
        return _LARGE_ARRAYS * working + (matrix or _LANCZOS_BYTES * units)

    def _bytes(self, width: int, architecture: ProbeArchitecture) -> tuple[int, int]:
        """Return the size of a fit's largest array, and of its exact curvature (or 0)."""
        count, network = len(self.joined.rows), self._network(width, architecture)
        kernel = _KERNEL_COPIES * count**2 if architecture.kernel else 0
        working = max(count * max(width, *network.widths), _WORKING_COPIES * network.size, kernel)
        is_exact = self._curvature(width, architecture).method == "exact"
        cost = network.curvature_cost(len(self.folds), network.widths[-1])
        return 8 * working, cost.dense_bytes if is_exact else 0

    def _network(self, width: int, architecture: ProbeArchitecture) -> TanhNetwork:
        """Return the probe's network. A kernel probe has up to one feature for each example."""
        inputs = len(self.folds) if architecture.kernel else width
        return network_of(inputs, architecture, self.examples.labels)

    def _curvature(self, width: int, architecture: ProbeArchitecture) -> Approximation:
        network, count = self._network(width, architecture), len(self.folds)
        asked = self.spec.curvature
        method = (
            network.curvature_cost(count, network.widths[-1]).method if asked == "auto" else asked
        )
        halved = count * network.widths[-1] >= _MANY_OUTPUTS
        return Approximation(
            method, LANCZOS_VECTORS // 2 if halved else LANCZOS_VECTORS, self.spec.seed
        )


@dataclass(frozen=True)
class _Zeros:
    """A constant representation, on which a linear probe has only its intercepts."""

    count: int

    def load(self) -> NDArray[np.float32]:
        return np.zeros((self.count, 1), dtype=np.float32)


def _no_groups_message(examples: ProbeExamples, spec: RankSpec) -> str:
    flag = f"--prior-structure {spec.prior_structure}"
    if spec.curvature in ("kron", "diag"):
        flag = f"--curvature {spec.curvature}"
    what, remedy = "matched sets", "add --match-by none"
    if examples.matched_sets is None:
        what, remedy = "a random effect", "leave --given out"
    return (
        f"{flag} takes the examples one by one, and {examples.ranking()} has {what}. "
        f"Leave it out, or {remedy}."
    )


def scored_examples(examples: ProbeExamples, spec: RankSpec) -> ProbeExamples:
    """Return the examples without their random effect, if the options cannot have one."""
    return examples if examples.effect is None or spec.takes_groups() else examples.ungrouped()


def check_probe_memory(prepared: PreparedData, spec: RankSpec) -> None:
    """Raise `LimitError` if any probe of the job would not fit, before any vector is extracted."""
    held = {each.encoder.name: each.layers_held() for each in prepared.encoders}
    for examples in prepared.examples:
        plan = ProbePlan(scored_examples(examples, spec), spec)
        if (given := given_examples(examples, spec)) is not None:
            ProbePlan(given, spec)  # for its errors, which are best raised before the encoders run
        for name, width in prepared.widths(examples).items():
            plan.check_memory(name, width, held.get(name, 1))
