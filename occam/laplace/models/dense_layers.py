"""Closed forms for a stack of dense tanh layers: its Jacobian, its curvature and a preconditioner.

For one example, the Jacobian in a layer's matrix is an outer product: of what the layer reads, and
of the outputs' sensitivity to its units. So nothing here has to form the Jacobian.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from occam.laplace.caching import cached_property
from occam.laplace.groups import CoupledRoot
from occam.laplace.likelihoods import HessianRoot, Outputs, OutputVectors, identity
from occam.laplace.lockstep import batched, is_stacked, stackable, upload
from occam.laplace.matmul import affine, large_empty, lower_product, product
from occam.laplace.model import LabelledData, Preconditioner
from occam.laplace.prior import Weights, WeightVectors

Precisions = Sequence[tuple[float, float]]
"""For each layer, the prior precision of its matrix and that of its biases."""

_BLOCK = 256  # rows of a curvature built at a time: only blocks on or under the diagonal are
_GGN_ELEMENTS = 2**24  # the most that a chunk of examples may hold, in building a curvature
_PRECONDITIONER_ELEMENTS = 2**22  # and in building a preconditioner
_SKETCHED_OUTPUTS = 30_000  # from so many, a random sum of each example's serves a preconditioner
_MAX_ROTATED_OUTPUTS = 32  # past this, rotating the outputs costs more than the steps it saves


def tensor_sizes(widths: Sequence[int]) -> tuple[int, ...]:
    """Return the sizes of the first layer's matrix and biases, then of the next layer's."""
    return tuple(size for fan_in, units in pairwise(widths) for size in (units * fan_in, units))


def split_layers(widths: Sequence[int], weights: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return views of each layer's matrix (units x inputs) and biases, along the last axis."""
    parts = torch.split(weights, list(tensor_sizes(widths)), dim=-1)
    shapes = [(units, fan_in) for fan_in, units in pairwise(widths)]
    return [
        (torch.unflatten(matrix, -1, shape), bias)
        for matrix, bias, shape in zip(parts[::2], parts[1::2], shapes, strict=True)
    ]


@stackable
@dataclass(frozen=True, eq=False)
class DenseLayers:
    """A forward pass through the layers, which is their `Linearisation`."""

    widths: tuple[int, ...]
    weights: Weights
    inputs: list[Tensor]
    """What each layer reads."""
    outputs: Outputs

    @staticmethod
    @batched
    def forward(widths: tuple[int, ...], weights: Weights, x: Tensor) -> "DenseLayers":
        """Return the pass on `x`. Every layer but the last ends in tanh."""
        values, layers = [x], split_layers(widths, weights)
        for count, (matrix, bias) in enumerate(layers, start=1):
            summed = affine(values[-1], matrix, bias)
            values.append(summed if count == len(layers) else summed.tanh_())
        return DenseLayers(widths, weights, values[:-1], values[-1])

    def __getitem__(self, rows: slice) -> "DenseLayers":
        inputs = [each[rows] for each in self.inputs]
        return DenseLayers(self.widths, self.weights, inputs, self.outputs[rows])

    def sensitivities(self, vectors: OutputVectors) -> list[Float[Tensor, "n k units"]]:
        """Return `vectors` propagated back to the summed input of each layer's units."""
        found = [vectors]
        for matrix, slope in zip(self._matrices[:0:-1], self._slopes[::-1], strict=True):
            found.insert(0, _times(found[0], matrix).mul_(slope))
        return found

    @batched
    def jvp(self, vectors: WeightVectors) -> OutputVectors:
        """Return J v for each vector v."""
        layers = zip(self.inputs, split_layers(self.widths, vectors), strict=True)
        total, *later = (
            affine(inputs, matrix.flatten(0, 1), bias.flatten()).view(-1, *bias.shape)
            for inputs, (matrix, bias) in layers
        )
        for change, matrix, slope in zip(later, self._matrices[1:], self._slopes, strict=True):
            total = change + _times(total.mul_(slope), matrix.T)
        return total

    @batched
    def vjp(self, vectors: OutputVectors) -> WeightVectors:
        """Return J' v for each vector v."""
        parts = []
        for inputs, delta in zip(self.inputs, self.sensitivities(vectors), strict=True):
            _, count, units = delta.shape
            matrix = product(delta.flatten(1).T, inputs)
            parts += [matrix.reshape(count, units * inputs.shape[1]), delta.sum(0)]
        return torch.cat(parts, dim=1)

    @cached_property
    def _matrices(self) -> list[Tensor]:
        return [matrix for matrix, _ in split_layers(self.widths, self.weights)]

    @cached_property
    def _slopes(self) -> list[Float[Tensor, "n 1 units"]]:
        return [(1 - hidden.square())[:, None] for hidden in self.inputs[1:]]


def _times(vectors: Float[Tensor, "n k a"], matrix: Float[Tensor, "a b"]) -> Float[Tensor, "n k b"]:
    return product(vectors.flatten(0, 1), matrix).view(*vectors.shape[:2], matrix.shape[1])


def tangent_kernel(
    a: DenseLayers, b: DenseLayers, precisions: Precisions
) -> Float[Tensor, "m c n c"]:
    """Return J(a) D^-1 J(b)': a sum over layers of the elementwise product of two Gram matrices."""
    units = identity(a.outputs.shape[1], a.outputs)
    left, right = (it.sensitivities(units.expand(len(it.outputs), -1, -1)) for it in (a, b))
    total = a.outputs.new_zeros(*a.outputs.shape, *b.outputs.shape)
    for x, u, z, v, (weight, bias) in zip(a.inputs, left, b.inputs, right, precisions, strict=True):
        coupling = (u.flatten(0, 1) @ v.flatten(0, 1).T).view(total.shape)
        total.addcmul_(coupling, (x @ z.T / weight + 1 / bias)[:, None, :, None])
    return total


def ggn_in_function_space(
    layers: DenseLayers, root: HessianRoot, precisions: Precisions, gram: Float[Tensor, "n n"]
) -> Float[Tensor, "nc nc"]:
    """Return the lower triangle of L' J D^-1 J' L. `gram` is that of the first layer's inputs."""
    count, outputs = layers.outputs.shape
    matrix = gram.new_zeros(count, outputs, count, outputs, dtype=torch.float64)
    size = max(1, _BLOCK // outputs)
    parts = zip(layers.inputs, _unit_roots(layers, root), precisions, strict=True)
    for index, (x, roots, (weight, bias)) in enumerate(parts):
        for start in range(0, count, size):
            rows, upto = slice(start, start + size), slice(0, start + size)
            inner = gram[rows, upto] if index == 0 else product(x[rows], x[upto].T)
            coupling = product(roots[rows].flatten(0, 1), roots[upto].flatten(0, 1).T)
            coupling = coupling.view(len(inner), outputs, -1, outputs)
            matrix[rows, :, upto] += coupling.mul_((inner / weight + 1 / bias)[:, None, :, None])
    return matrix.view(count * outputs, count * outputs)


def ggn_in_weight_space(
    layers: DenseLayers, root: HessianRoot, precisions: Precisions
) -> Float[Tensor, "p p"]:
    """Return the lower triangle of D^-1/2 G D^-1/2, with each unit's bias after its weights."""
    size, (count, outputs) = len(layers.weights), layers.outputs.shape
    matrix = layers.weights.new_zeros(size, size, dtype=torch.float64)
    chunk = max(1, _GGN_ELEMENTS // max(size, outputs * max(layers.widths[1:])))
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        if layers.widths[1:] == (1,):
            _add_one_unit(matrix, layers.inputs[0][rows], root.scale[rows, 0], *precisions[0])
            continue
        inputs = [
            torch.cat([x[rows] * weight**-0.5, torch.full_like(x[rows, :1], bias**-0.5)], dim=1)
            for x, (weight, bias) in zip(layers.inputs, precisions, strict=True)
        ]
        _add_unit_blocks(matrix, inputs, _unit_roots(layers[rows], root[rows]))
    return matrix


def coupled_ggn(
    layers: DenseLayers, root: CoupledRoot, precisions: Precisions, data: LabelledData
) -> Float[Tensor, "m m"] | None:
    """Return either form of the curvature under a root that couples examples, if one is fast."""
    if len(layers.weights) > len(data):
        unit = HessianRoot(torch.ones_like(root.scale))
        lower = ggn_in_function_space(layers, unit, precisions, data.gram).tril_()
        return root.on_both_sides(lower + lower.tril(-1).T)
    if len(precisions) > 1:
        return None
    ((weight, bias),) = precisions
    inputs = torch.cat([data.x * weight**-0.5, torch.full_like(data.x[:, :1], bias**-0.5)], dim=1)
    rooted = root.on_columns(inputs)
    return lower_product(rooted.T).double()


def _unit_roots(layers: DenseLayers, root: HessianRoot) -> list[Float[Tensor, "n c units"]]:
    """Return B for each layer, where B'B is one example's curvature in the units' summed inputs."""
    return layers.sensitivities(root.transposed())


def _add_one_unit(matrix: Tensor, x: Tensor, root: Tensor, weight: float, bias: float) -> None:
    """A linear model with one output needs only one symmetric product."""
    inputs, constant = x * (root * weight**-0.5), root * bias**-0.5
    matrix[:-1, :-1] += lower_product(inputs.T)
    matrix[-1:, :-1] += product(constant.T, inputs)
    matrix[-1, -1] += constant.square().sum()


def _add_unit_blocks(matrix: Tensor, inputs: list[Tensor], roots: list[Tensor]) -> None:
    """Units u and v, which read a and b, have the block sum_n (B_u . B_v)_n a_n b_n'."""
    sizes = [x.shape[1] * root.shape[2] for x, root in zip(inputs, roots, strict=True)]
    offsets = [0, *accumulate(sizes)]
    for layer, (a, root) in enumerate(zip(inputs, roots, strict=True)):
        for unit in range(root.shape[2]):
            top = offsets[layer] + unit * a.shape[1]
            for earlier in range(layer + 1):
                others = roots[earlier][:, :, : unit + 1] if earlier == layer else roots[earlier]
                coupling = (root[:, :, unit, None] * others).sum(1)
                weighted = (coupling[:, :, None] * inputs[earlier][:, None]).flatten(1)
                _add_lower(matrix, top, offsets[earlier], a, weighted)


def _add_lower(matrix: Tensor, top: int, left: int, a: Tensor, b: Tensor) -> None:
    """Add a'b at (top, left), skipping the blocks above the diagonal."""
    for start in range(0, a.shape[1], _BLOCK):
        stop = min(start + _BLOCK, a.shape[1])
        width = min(b.shape[1], top + stop - left)
        matrix[top + start : top + stop, left : left + width] += product(
            a[:, start:stop].T, b[:, :width]
        )


def layer_preconditioner(
    layers: DenseLayers, root: HessianRoot, precisions: Precisions
) -> Preconditioner:
    """Return the inverse of each layer's diagonal, with inputs centred and units decorrelated."""
    return partial(_precondition, layers.widths, _diagonals(layers, root, precisions))


@batched
def _diagonals(
    layers: DenseLayers, root: HessianRoot, precisions: Precisions
) -> list["_LayerDiagonal"]:
    parts = zip(layers.inputs, _unit_curvatures(layers, root), precisions, strict=True)
    return [_LayerDiagonal.of(x, *units, *precision) for x, units, precision in parts]


@batched
def _precondition(
    widths: tuple[int, ...], diagonals: list["_LayerDiagonal"], vectors: Tensor
) -> Tensor:
    pairs = zip(diagonals, split_layers(widths, vectors), strict=True)
    return torch.cat([part for each, layer in pairs for part in each.solve(*layer)], dim=-1)


@stackable
@dataclass(frozen=True)
class _LayerDiagonal:
    centre: Float[Tensor, " inputs"]
    basis: Float[Tensor, "units units"]
    of_matrix: Float[Tensor, "units inputs"]
    of_bias: Float[Tensor, " units"]

    @classmethod
    def of(cls, x: Tensor, basis: Tensor, curvature: Tensor, weight: float, bias: float) -> Self:
        importance = curvature.sum(1)
        centre = importance @ x / (importance.sum() + bias)
        centred = x - centre if is_stacked() else torch.sub(x, centre, out=large_empty(x))
        matrix = product(curvature.T, centred.pow_(2))
        return cls(centre, basis, matrix + weight + bias * centre.square(), curvature.sum(0) + bias)

    def solve(self, matrix: Tensor, bias: Tensor) -> list[Tensor]:
        centred = matrix - bias[..., None] * self.centre
        matrix = self.basis @ (self.basis.T @ centred).div_(self.of_matrix)
        bias = (bias @ self.basis / self.of_bias) @ self.basis.T - matrix @ self.centre
        return [matrix.flatten(-2), bias]


def _unit_curvatures(layers: DenseLayers, root: HessianRoot) -> list[tuple[Tensor, Tensor]]:
    """Return for each layer a basis for its units, and each example's curvature along it."""
    (count, outputs), widths, like = layers.outputs.shape, layers.widths[1:], layers.weights
    if len(widths) == 1:
        basis = identity(outputs, like)
        if 1 < outputs <= _MAX_ROTATED_OUTPUTS:
            basis = torch.linalg.eigh(root.summed_hessian()).eigenvectors.to(like)
        return [(basis, root.hessian_along(basis))]
    if count * outputs >= _SKETCHED_OUTPUTS and outputs > 1:
        bits = torch.randint(2, (count, 1, outputs), generator=torch.Generator().manual_seed(0))
        deltas = [it[:, 0] for it in layers.sensitivities(root.times(upload(2 * bits - 1, like)))]
        bases = [torch.linalg.eigh(product(it.T, it).double())[1].to(it) for it in deltas]
        return [(it, product(delta, it).pow_(2)) for it, delta in zip(bases, deltas, strict=True)]
    size = max(1, _PRECONDITIONER_ELEMENTS // (outputs * max(widths)))
    chunks = [slice(start, start + size) for start in range(0, count, size)]
    moments = [like.new_zeros(units, units) for units in widths]
    for rows in chunks:
        for moment, roots in zip(moments, _unit_roots(layers[rows], root[rows]), strict=True):
            moment += product(roots.flatten(0, 1).T, roots.flatten(0, 1))
    bases = [torch.linalg.eigh(each.double())[1].to(each) for each in moments]
    found = [like.new_empty(count, units) for units in widths]
    for rows in chunks:
        chunk = _unit_roots(layers[rows], root[rows])
        for curvature, basis, roots in zip(found, bases, chunk, strict=True):
            curvature[rows] = (roots @ basis).pow_(2).sum(1)
    return list(zip(bases, found, strict=True))
