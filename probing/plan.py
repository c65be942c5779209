"""Turning a spec and one set of examples into probe tasks."""

from dataclasses import replace

import numpy as np

from occam import limits
from occam.evidence.curvature import Curvature, cheapest_full, exact_bytes
from occam.evidence.hyperparameters import Options
from probing import baselines
from probing.architectures import LINEAR, MLP, Architecture
from probing.probes import ProbeTask, network_of
from probing.spec import RankSpec
from probing.study import Examples, Representation

_FOLDS = 5
_WORKING_COPIES = 32  # of the weights, in the optimiser's memory


class Plan:
    def __init__(self, examples: Examples, spec: RankSpec) -> None:
        self.examples, self.spec = examples, spec
        self.architectures = [Architecture.parse(name) for name in spec.probe] or [LINEAR]
        """Those that run on every representation."""
        units = np.random.default_rng(spec.seed).permutation(examples.units.max() + 1)
        self.folds = units[examples.units] % _FOLDS

    def task(self, representation: Representation, architecture: Architecture) -> ProbeTask:
        spec = self.spec
        return ProbeTask(
            representation=representation,
            rows=self.examples.rows,
            labels=self.examples.labels,
            folds=self.folds,
            architecture=architecture,
            scale=spec.scale,
            options=Options(spec.prior_precision, spec.prior_structure),
            curvature=self._curvature(representation.width, architecture),
            seed=spec.seed,
            device=spec.device,
        )

    def baseline_tasks(self, width: int) -> list[ProbeTask]:
        """Labels only, and random vectors as wide as the widest representation.

        Neither follows `--prior-precision`, which could only weaken it.
        """
        count = len(self.examples.rows)
        only = self.task(baselines.labels_only(count), LINEAR)
        noise = self.task(baselines.random_vectors(count, width, self.spec.seed), LINEAR)
        rows = np.arange(count)
        return [
            replace(only, rows=rows, options=Options(precision=1.0)),
            replace(noise, rows=rows, options=Options(), scale="global"),
        ]

    def check_memory(self, name: str, width: int) -> None:
        """Refuse what will not fit, before anything is extracted."""
        count, limit = len(self.examples.rows), limits.dense_matrix()
        for architecture in self.architectures if self.spec.probe else (LINEAR, MLP):
            network = network_of(width, architecture, self.examples.labels)
            what = f"The {architecture.name} probe of {name} on {count:,} examples"
            working = 8 * max(count * max(network.widths), _WORKING_COPIES * network.size)
            limit.check(working, f"{what} (see --max-examples)")
            if self._curvature(width, architecture).method == "exact":
                matrix = exact_bytes(network, count)
                limit.check(matrix, f"{what}: its exact curvature (see --curvature lanczos)")

    def _curvature(self, width: int, architecture: Architecture) -> Curvature:
        method = self.spec.curvature
        if method == "auto":
            network = network_of(width, architecture, self.examples.labels)
            return Curvature(cheapest_full(network, len(self.examples.rows)), seed=self.spec.seed)
        return Curvature(method, seed=self.spec.seed)
