"""The probes that can be asked for, by name."""

import re
from dataclasses import dataclass
from typing import Self

from occam.errors import suggest

_NAMED: dict[str, tuple[int, ...]] = {"linear": (), "mlp": (100,)}


@dataclass(frozen=True)
class Architecture:
    hidden: tuple[int, ...]
    """The widths of the tanh layers."""

    @classmethod
    def parse(cls, name: str) -> Self:
        folded = name.strip().lower()
        if folded in _NAMED:
            return cls(_NAMED[folded])
        if re.fullmatch(r"mlp:[1-9][0-9]{0,4}(x[1-9][0-9]{0,4}){0,7}", folded):
            return cls(tuple(map(int, folded.removeprefix("mlp:").split("x"))))
        raise ValueError(f"{name!r} is not a probe. {suggest(name, [*_NAMED, 'mlp:100x100'])}")

    @property
    def name(self) -> str:
        short = (name for name, hidden in _NAMED.items() if hidden == self.hidden)
        return next(short, "mlp:" + "x".join(map(str, self.hidden)))


LINEAR, MLP = Architecture.parse("linear"), Architecture.parse("mlp")
