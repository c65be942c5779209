"""log det(I + D^-1 G) at a mode: one method a file, and the choice between them."""

from dataclasses import dataclass
from typing import Literal

from occam.evidence.curvature import exact, factored, lanczos
from occam.evidence.curvature.determinant import Determinant
from occam.evidence.network import Network
from occam.evidence.problem import Mode

Method = Literal["exact", "lanczos", "kron", "diag"]

LANCZOS_VECTORS = 16
_TYPICAL_LANCZOS_STEPS = 25
_NEGLIGIBLE_OPERATIONS = 5e9  # tenths of a second, which an answer without random error is worth
_MAX_AUTO_BYTES = 2**30


@dataclass(frozen=True)
class Curvature:
    method: Method
    vectors: int = LANCZOS_VECTORS
    seed: int = 0
    """`vectors` and `seed` give the random vectors of `lanczos`."""

    @property
    def is_full(self) -> bool:
        return self.method in ("exact", "lanczos")

    def determinant(self, mode: Mode) -> Determinant:
        if self.method == "exact":
            return exact.determinant(mode)
        if self.method == "lanczos":
            return lanczos.determinant(mode, self.vectors, self.seed)
        return factored.determinant(mode, self.method)


def cheapest_full(network: Network, count: int) -> Method:
    """Chosen by operation count from the problem's size alone, so the same on every machine."""
    size, values = network.size, count * network.widths[-1]
    if size <= values:
        direct = count * size**2 + size**3 / 3
    else:
        direct = values**2 * sum(network.widths[1:]) + values**3 / 3
    stochastic = LANCZOS_VECTORS * _TYPICAL_LANCZOS_STEPS * 4 * count * size
    fits = exact_bytes(network, count) <= _MAX_AUTO_BYTES
    return "exact" if fits and direct <= max(stochastic, _NEGLIGIBLE_OPERATIONS) else "lanczos"


def exact_bytes(network: Network, count: int) -> int:
    """The size of the matrix that `exact` factorises for `count` examples."""
    return 8 * min(network.size, count * network.widths[-1]) ** 2
