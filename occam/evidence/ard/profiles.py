"""How the evidence would change with one block's prior, all else as it is at a mode.

Exact for a Gaussian likelihood. Otherwise the log-likelihood is taken as quadratic about the mode.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from occam.evidence.ard.design import Array, Design, Indices
from occam.evidence.ard.mode import Mode, Solver
from occam.evidence.ard.scales import Scales, Spectrum

Profile = Float[Array, "blocks shapes scales"]
Setting = tuple[int, int]
"""A block's prior: the index of its shape and that of its scale."""

CALL_OVERHEAD = 4e6  # the interpreter's share of a batch, as operations


class Profiler:
    """Profiles include the log hyperprior, so that one sums to a Bayes factor."""

    def __init__(self, design: Design, solver: Solver, outputs: int, scales: Scales) -> None:
        self.design, self.solver, self.outputs, self.scales = design, solver, outputs, scales
        self._shapes = [np.repeat(block.shapes, outputs, axis=1) for block in design.blocks]

    def prior(self, settings: dict[int, Setting]) -> Float[Array, " m"]:
        """The variances of the intercept's weights, then those of each block in turn."""
        variances = (
            self._shapes[at][shape] * self.scales.variances[scale]
            for at, (shape, scale) in settings.items()
        )
        return np.concatenate([np.full(self.outputs, self.solver.intercept_variance), *variances])

    def places(self, blocks: Sequence[int]) -> dict[int, slice]:
        """Where each block's weights lie in a model of `blocks`."""
        places, start = {}, self.outputs
        for at in blocks:
            places[at] = slice(start, start := start + self._shapes[at].shape[1])
        return places

    def log_hyperprior(self, at: int, setting: Setting) -> float:
        return float(self.scales.log_weights[setting[1]] - np.log(len(self._shapes[at])))

    def of_outsiders(self, mode: Mode, batch: Sequence[int]) -> Profile:
        """For adding each block of `batch`, against the mode's own evidence."""
        outside = self.solver.outside(mode, batch)
        shared = (outside.cross.T @ mode.precision.root.T).reshape(*outside.gradient.shape, -1)
        spectrum = self._spectrum(outside.own - shared @ shared.swapaxes(1, 2), batch)
        gain = self.solver.gain(mode, spectrum.form(outside.gradient, outside.gradient))
        self.solver.work += 2 * shared.size * len(mode.weights)
        return self._weighted(gain - spectrum.log_determinant() / 2)

    def of_members(self, mode: Mode, settings: dict[int, Setting]) -> dict[int, Array]:
        """For each block in the model, against the mode's own evidence: shapes x scales."""
        covariance, places = mode.precision.covariance, self.places(mode.blocks)
        drift = self.solver.drift(mode)
        pull = None if drift is None else covariance @ drift
        self.solver.work += 2 * len(covariance) ** 3
        profiles: dict[int, Array] = {}
        for batch in self.design.batches(mode.blocks):
            at = np.array([np.arange(places[each].start, places[each].stop) for each in batch])
            now = (np.arange(len(batch)), *np.array([settings[each] for each in batch]).T)
            profiles.update(zip(batch, self._members(mode, batch, at, now, pull), strict=True))
        return profiles

    def _members(
        self,
        mode: Mode,
        batch: Sequence[int],
        at: Indices,
        now: tuple[Indices, ...],
        pull: Array | None,
    ) -> Profile:
        # With S the covariance, a block's precision given the rest is S_jj^-1 - L^-1. Written as
        # S_jj^-1 (S G)_jj it has no subtraction to lose the weights whose prior is narrow.
        covariance, roots = mode.precision.covariance, np.sqrt(mode.precision.prior[at])
        outer = roots[:, :, None] * roots[:, None]
        inverse = np.linalg.inv(covariance[at[:, :, None], at[:, None]] / outer) / outer
        precision = inverse @ (covariance[at] @ mode.precision.gram[at].swapaxes(1, 2))
        spectrum = self._spectrum((precision + precision.swapaxes(1, 2)) / 2, batch)
        gradient = (inverse @ mode.weights[at][..., None])[..., 0]
        explained = spectrum.form(gradient, gradient)
        profile = self.solver.gain(mode, explained - explained[now][:, None, None])
        profile -= spectrum.log_determinant() / 2
        if pull is not None:  # the curvature moves with the mode, which moves with the prior
            profile += spectrum.form((inverse @ pull[at][..., None])[..., 0], gradient)
        return self._weighted(profile - profile[now][:, None, None])

    def _spectrum(self, precision: Array, batch: Sequence[int]) -> Spectrum:
        shapes = np.array([self._shapes[at] for at in batch])
        width = shapes.shape[2]
        self.solver.work += CALL_OVERHEAD + shapes.size * (2e4 + 2e3 * width + 10 * width**2)
        return Spectrum.of(precision, shapes, self.scales)

    def _weighted(self, profile: Profile) -> Profile:
        weighted: Array = profile + self.scales.log_weights - np.log(profile.shape[1])
        return weighted
