"""What every curvature method returns."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Determinant:
    log_value: float
    """log det(I + D^-1 G)"""
    effective_parameters: Callable[[], float]
    """tr(G (G + D)^-1). A function, since it can cost as much again and a search needs none."""
    stderr: float = 0.0
    converged: bool = True
