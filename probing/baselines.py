"""What every encoder has to beat: the labels alone, random vectors, and knowing the word."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from occam.evidence.dirichlet import fit_lookup, held_out_lookup
from probing.result import LABELS_ONLY, RANDOM_VECTORS, WORD_IDENTITY, ProbeCandidate
from probing.study import Codes, Examples, Representation

_RANDOM_STREAM = 0x0CCA  # keeps these vectors apart from any that a user drew with the same seed


@dataclass(frozen=True)
class _Zeros:
    count: int

    def load(self) -> NDArray[np.float32]:
        return np.zeros((self.count, 1), dtype=np.float32)


@dataclass(frozen=True)
class _Noise:
    shape: tuple[int, int]
    seed: int

    def load(self) -> NDArray[np.float32]:
        generator = np.random.default_rng([self.seed, _RANDOM_STREAM])
        return generator.standard_normal(self.shape, dtype=np.float32)


def labels_only(count: int) -> Representation:
    """A linear probe on this has only its intercepts."""
    return Representation(LABELS_ONLY, None, 1, _Zeros(count))


def random_vectors(count: int, width: int, seed: int) -> Representation:
    """An independent Gaussian vector for each example."""
    return Representation(RANDOM_VECTORS, None, width, _Noise((count, width), seed))


def word_identity(
    examples: Examples, forms: Codes, folds: Codes
) -> tuple[ProbeCandidate, NDArray[np.float64]]:
    """Class probabilities for each lower-cased form, and each example's held-out score."""
    labels = examples.labels.values
    lookup = fit_lookup(forms, labels)
    candidate = ProbeCandidate(
        ranking=examples.property,
        name=f"baseline {WORD_IDENTITY}",
        property=examples.property,
        encoder=WORD_IDENTITY,
        layer=None,
        probe="lookup",
        baseline=True,
        log_evidence=lookup.log_evidence,
        fit=lookup.fit,
        occam=lookup.log_evidence - lookup.fit,
        curvature="closed-form",
        converged=lookup.converged,
        at_edge=lookup.at_edge,
        hyperparameters={"concentration": lookup.concentration},
    )
    return candidate, held_out_lookup(forms, labels, folds, lookup.concentration)
