"""What a fit returns."""

from dataclasses import dataclass
from typing import Literal

Edge = Literal["strong prior", "weak prior", "noise floor"]


@dataclass(frozen=True)
class Evidence:
    """Total nats: log_evidence = fit + occam."""

    fit: float
    """log p(y | w) at the mode w."""
    occam_prior: float
    """-1/2 w'Dw: the price of the weights under their prior."""
    occam_curvature: float
    """-1/2 log det(I + D^-1 G): the price of a sharp mode."""
    effective_parameters: float
    curvature: str
    converged: bool
    """Whether the mode, the search for the prior and the determinant all did."""
    edge: Edge | None = None
    """The boundary on which the search for the prior ended, if it did."""
    stderr: float = 0.0

    @property
    def at_edge(self) -> bool:
        return self.edge is not None

    @property
    def occam(self) -> float:
        return self.occam_prior + self.occam_curvature

    @property
    def log_evidence(self) -> float:
        return self.fit + self.occam
