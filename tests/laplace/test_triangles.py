"""Factors, inverses and packed products, by every library that may serve, against NumPy."""

import numpy as np
import pytest
import torch

from occam.laplace.approximations.dense import IllConditionedError, cholesky_in_place
from occam.laplace.matmul import PackedLayers, lower_product
from occam.laplace.triangles import trace_of_inverse


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [5, 300])
def test_a_factor_and_its_inverse_read_only_the_lower_triangle(threads, cores, dtype, size):
    threads(cores)
    x = np.random.default_rng(0).normal(size=(size, 200)) / 10
    whole = np.eye(size) + x @ x.T
    lower = lower_product(torch.tensor(x, dtype=dtype)).tril() + 7 * torch.ones(size, size).triu(1)
    factor = cholesky_in_place(lower)
    assert factor.numpy() == pytest.approx(np.linalg.cholesky(whole), abs=1e-4)
    assert float(trace_of_inverse(factor)) == pytest.approx(np.trace(np.linalg.inv(whole)), 1e-5)


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("entry", [-2.0, float("nan")])
def test_a_matrix_without_a_factor_is_refused(threads, cores, entry):
    threads(cores)
    matrix = torch.zeros(300, 300)
    matrix[200, 200] = entry
    with pytest.raises(IllConditionedError):
        cholesky_in_place(matrix)


@pytest.mark.parametrize("room", [0, 2**30])
def test_packed_layers_keep_their_matrices_apart(room):
    layers, generator = PackedLayers(room), torch.Generator().manual_seed(0)
    for rows in (200, 3, 333):
        x, square, bias = (
            torch.randn(shape, generator=generator) for shape in [(rows, 256), (256, 256), 256]
        )
        for matrix in (square, square.T, square[:128], square):
            own = bias[: len(matrix)]
            expected = x.double().numpy() @ matrix.double().numpy().T + own.numpy()
            found = layers.affine(x, matrix, own, is_lasting=True)
            np.testing.assert_allclose(found, expected, atol=1e-3)
