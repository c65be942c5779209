"""Random choices that are the same on every version of Python."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


class Dice:
    """Built on `Random.random` alone: Python promises a stable sequence for no other method."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed).random

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def pick(self, options: Sequence[T]) -> T:
        """An option that is listed twice is twice as likely."""
        return options[int(self._random() * len(options))]

    def word(self, words: str) -> str:
        return self.pick(words.split())
