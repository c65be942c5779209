"""The interface of the posterior's curvature, and the rule for exact or iterative.

The Laplace posterior is N(w, (G + D)^-1). D is the prior's precision. G = J' L L' J is the
generalised Gauss-Newton matrix (GGN): J is the Jacobian of the outputs in the weights, and L L' is
the Hessian of the negative log-likelihood in the outputs. `approximations` implements the
interface.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from occam.laplace.prior import WeightVectors

Structure = Literal["kron", "diag"]
Method = Literal["exact", "lanczos"] | Structure

LANCZOS_VECTORS = 16
"""The random vectors behind a reported determinant."""
_MAX_DENSE_BYTES = 2**30


class Curvature(ABC):
    """G + D at a mode, or an approximation of it. Nothing is computed until it is asked for."""

    method: Method

    @property
    @abstractmethod
    def log_det(self) -> float:
        """log det(I + D^-1 G), which is minus twice the curvature's part of the Occam penalty."""

    @property
    @abstractmethod
    def effective_parameters(self) -> float:
        """tr(G (G + D)^-1): how many directions the data, and not the prior, determine."""

    @abstractmethod
    def solve(self, vectors: WeightVectors) -> WeightVectors:
        """Return (G + D)^-1 v for each vector v."""

    @abstractmethod
    def sample(self, count: int, seed: int) -> WeightVectors:
        """Return `count` draws from N(0, (G + D)^-1)."""

    @property
    def rough_effective_parameters(self) -> float:
        """`effective_parameters` to a few per cent, with an error that nearby modes share."""
        return self.effective_parameters

    @property
    def stderr(self) -> float:
        """The standard error of `log_det`, which is zero unless that is estimated at random."""
        return 0.0

    @property
    def converged(self) -> bool:
        """Whether the iteration behind `log_det`, if there is one, converged."""
        return True


@dataclass(frozen=True)
class CurvatureCost:
    """What the full curvature costs by each method, in floating-point operations.

    Work is counted and not timed, so that every machine makes the same choice.
    """

    dense: float
    iterative: float
    dense_bytes: int
    negligible: float
    """So many operations are always worth an answer without random error."""

    @property
    def method(self) -> Literal["exact", "lanczos"]:
        """`exact` if the matrix fits in memory and costs little or less, and else `lanczos`."""
        is_cheap = self.dense <= max(self.iterative, self.negligible)
        return "exact" if is_cheap and self.dense_bytes <= _MAX_DENSE_BYTES else "lanczos"

    @property
    def operations(self) -> float:
        """The cost of `method`."""
        return self.dense if self.method == "exact" else self.iterative
