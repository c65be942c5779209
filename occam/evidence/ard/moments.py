"""Weighted products of columns. Weights are ordered by column, then by output."""

from itertools import combinations_with_replacement

import numpy as np
from jaxtyping import Float

from occam.evidence.ard.design import Array
from occam.evidence.ard.likelihoods import Curvature


def weighted_product(
    left: Float[Array, "*batch a rows"], right: Float[Array, "*batch b rows"], weights: Curvature
) -> Float[Array, "*batch a_outputs b_outputs"]:
    """The sum over rows of (left right') kron weights. `left` should be the smaller."""
    outputs, transposed = len(weights), right.swapaxes(-1, -2)
    if outputs == 1 and left is right:  # A A' takes BLAS half the work
        scaled = left * np.sqrt(np.maximum(weights[0, 0], 0))
        return np.asarray(scaled @ scaled.swapaxes(-1, -2))
    if outputs == 1:
        return np.asarray((left * weights[0, 0]) @ transposed)
    *batch, size, _ = left.shape
    product = np.empty((*batch, size, outputs, right.shape[-2], outputs))
    for first, second in combinations_with_replacement(range(outputs), 2):
        part = (left * weights[first, second]) @ transposed
        product[..., first, :, second] = product[..., second, :, first] = part
    return product.reshape(*batch, size * outputs, -1)


def latent_variance(
    columns: Float[Array, "width rows"], covariance: Float[Array, "weights weights"]
) -> Curvature:
    """The covariance of each row's latent values."""
    width, rows = columns.shape
    outputs = len(covariance) // width
    parts = covariance.reshape(width, outputs, width, outputs)
    variance = np.empty((outputs, outputs, rows))
    for first, second in combinations_with_replacement(range(outputs), 2):
        spread = np.ascontiguousarray(parts[:, first, :, second]) @ columns
        variance[first, second] = variance[second, first] = np.einsum("kn,kn->n", spread, columns)
    return variance
