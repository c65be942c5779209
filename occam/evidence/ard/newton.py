"""Laplace posteriors for classes and counts, with the mode found by Newton's method."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from occam.evidence.ard.design import Array, Design
from occam.evidence.ard.likelihoods import Smooth
from occam.evidence.ard.mode import Mode, Outside, Precision
from occam.evidence.ard.moments import latent_variance, weighted_product

MAX_STEPS = 100
MAX_HALVINGS = 40
DECREMENT = 1e-5  # twice the nats left to gain at which the mode counts as found
STEP_OVERHEAD = 2e6  # the interpreter's share of a step, as operations

Chunks = Iterable[tuple[slice, Array]]


class Newton:
    intercept_variance = 10.0
    largest_scale = 30.0  # logits: separated classes would otherwise push the scale up for ever
    exact = False

    def __init__(self, design: Design, likelihood: Smooth) -> None:
        self.design, self.likelihood, self.work = design, likelihood, 0.0
        self.typical_scale = likelihood.typical_scale

    def mode(self, blocks: Sequence[int], prior: Array, start: Array) -> Mode:
        held = list(self.design.chunks(blocks)) if self.design.held else None

        def chunks() -> Chunks:
            return held or self.design.chunks(blocks)

        def posterior(weights: Array) -> tuple[float, float]:
            return self._fit(chunks(), weights), float(weights @ (weights / prior)) / 2

        weights, (fit, penalty) = start, posterior(start)
        for steps_left in reversed(range(MAX_STEPS)):
            gradient, gram = self._derivatives(chunks(), weights)
            gradient -= weights / prior
            precision = Precision(gram, prior)
            step = precision.solve(gradient)
            converged = bool(step @ gradient < DECREMENT + 1e-12 * abs(fit))
            if converged or not steps_left:
                break
            for _ in range(MAX_HALVINGS):
                new_fit, new_penalty = posterior(weights + step)
                if new_fit - new_penalty >= fit - penalty:
                    break
                step /= 2
            else:
                break
            weights, fit, penalty = weights + step, new_fit, new_penalty
        return Mode(blocks, weights, precision, fit, penalty, converged)

    def outside(self, mode: Mode, blocks: Sequence[int]) -> Outside:
        outputs, count = self.likelihood.outputs, len(blocks)
        inside, size = len(mode.weights) // outputs, self.design.blocks[blocks[0]].width * outputs
        own, cross = np.zeros((count, size, size)), np.zeros((inside * outputs, count * size))
        gradient = np.zeros((count, size))
        for rows, columns in self.design.chunks([*mode.blocks, *blocks]):
            latent = self._latent(columns[:inside], mode.weights)
            slope, curvature = self.likelihood.derivatives(latent, rows)
            stacked = columns[inside:].reshape(count, -1, columns.shape[1])
            own += weighted_product(stacked, stacked, curvature)
            cross += weighted_product(columns[:inside], columns[inside:], curvature)
            gradient += (columns[inside:] @ slope.T).reshape(count, size)
        self.work += 2 * self.design.rows * count * size * (len(mode.weights) + 4 * size)
        return Outside(own, cross, gradient)

    def gain(self, mode: Mode, explained: Array) -> Array:
        return explained / 2

    def drift(self, mode: Mode) -> Array:
        total = np.zeros_like(mode.weights)
        for _, columns in self.design.chunks(mode.blocks):
            variance = latent_variance(columns, mode.precision.covariance)
            skew = self.likelihood.skew(self._latent(columns, mode.weights), variance)
            total -= (columns @ skew.T).ravel() / 2
        self.work += 2 * self.design.rows * len(total) ** 2 + STEP_OVERHEAD
        return total

    def leave_one_out(self, mode: Mode) -> Float[Array, " rows"]:
        """At the mode that one Newton step gives without the row: f - (I - V W)^-1 V g."""
        scores = np.empty(self.design.rows)
        for rows, columns in self.design.chunks(mode.blocks):
            latent = self._latent(columns, mode.weights)
            slope, curvature = self.likelihood.derivatives(latent, rows)
            variance = latent_variance(columns, mode.precision.covariance).transpose(2, 0, 1)
            free = np.eye(len(latent)) - variance @ curvature.transpose(2, 0, 1)
            shift = np.linalg.solve(free, variance @ slope.T[:, :, None])
            scores[rows] = self.likelihood.log_density(latent - shift[:, :, 0].T, rows)
        return scores

    def _latent(self, columns: Array, weights: Array) -> Array:
        return weights.reshape(len(columns), -1).T @ columns

    def _fit(self, chunks: Chunks, weights: Array) -> float:
        return sum(
            float(self.likelihood.log_density(self._latent(columns, weights), rows).sum())
            for rows, columns in chunks
        )

    def _derivatives(self, chunks: Chunks, weights: Array) -> tuple[Array, Array]:
        gradient, gram = np.zeros(len(weights)), np.zeros((len(weights), len(weights)))
        for rows, columns in chunks:
            slope, curvature = self.likelihood.derivatives(self._latent(columns, weights), rows)
            gradient += (columns @ slope.T).ravel()
            gram += weighted_product(columns, columns, curvature)
        self.work += (2 * self.design.rows + len(weights)) * len(weights) ** 2 + STEP_OVERHEAD
        return gradient, gram
