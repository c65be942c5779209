"""The examples of a job, whether they come from a corpus or from arrays."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from occam.result import Ranking

Codes = NDArray[np.int64]


class Vectors(Protocol):
    """An N x d array that is read only when a task needs it."""

    def load(self) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Representation:
    encoder: str
    layer: int | None
    width: int
    vectors: Vectors

    @property
    def name(self) -> str:
        return self.encoder if self.layer is None else f"{self.encoder} layer {self.layer}"


@dataclass(frozen=True, eq=False)
class Labels:
    values: NDArray[Any]
    """Class numbers, or real numbers where `classes` is None."""
    classes: tuple[str, ...] | None = None

    @classmethod
    def of_classes(cls, names: Sequence[str]) -> Self:
        return cls(encode(names), tuple(dict.fromkeys(names)))

    @property
    def spread(self) -> float:
        """The standard deviation of real labels, however large or small they are."""
        largest = np.abs(self.values).max()
        return float(largest * (self.values / largest).std())

    def summary(self) -> Ranking:
        listed = self.values.tolist()
        if self.classes is not None:
            listed = [self.classes[code] for code in listed]
        return Ranking(
            n=len(listed),
            class_counts=dict(Counter(listed).most_common()) if self.classes else None,
            fingerprint=hashlib.sha256(json.dumps(listed).encode()).hexdigest(),
        )


@dataclass(frozen=True, eq=False)
class Examples:
    """What every candidate of one ranking sees."""

    property: str
    labels: Labels
    rows: Codes
    """Each example's row in a representation."""
    units: Codes
    """Each example's independent unit: its sentence, or itself."""
    forms: Codes | None = None
    """Each example's lower-cased word form, where there is a corpus."""


def encode(values: Sequence[object]) -> Codes:
    """Number the distinct values as they first appear, so that renaming them changes nothing."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)
