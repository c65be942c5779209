"""Linear models and tanh networks: the model behind every probe.

With the right inputs a linear model covers more. Columns divided by the roots of their own
precisions give any diagonal prior, and a Cholesky factor of a kernel gives a Gaussian process.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor, nn

from occam.laplace.approximations.dense import needs_float64
from occam.laplace.approximations.kronecker import FactoredCurvature
from occam.laplace.approximations.laplace_torch import Backend, GGNMeter
from occam.laplace.curvature import CurvatureCost, Method, Structure
from occam.laplace.groups import CoupledRoot
from occam.laplace.likelihoods import Gaussian, Likelihood, Outputs, noise_precision
from occam.laplace.lockstep import number, upload
from occam.laplace.matmul import lower_product, product
from occam.laplace.model import Coordinates, Effort, LabelledData, Mode, Model, Preconditioner
from occam.laplace.models import dense_layers, logistic
from occam.laplace.models.dense_layers import DenseLayers, Precisions
from occam.laplace.prior import INTERCEPT_PRECISION, GaussianPrior, Weights
from occam.laplace.solver import lbfgs

HIDDEN_BIAS_PRECISION = 1.0
"""It keeps a tanh unit within its working range."""
WEAK_PRECISION = 0.04
"""In `precision_unit`s. A network first trains under this prior, because under a strong one its
weights fall into the mode at zero and do not come out again."""
ROUGH_STEPS = 400
"""The most steps to a mode that is only on the way to another."""

_FINAL_STEPS = 5000
# A mode that is wanted this roughly takes only so many steps under the weak prior.
_SCREENING_NATS, _FIRST_STEPS = 0.1, 30
_NOISY_OUTPUTS = 30_000  # from so many, Lanczos errs by several nats, so a mode may be rougher
_FIRST_SPREAD = 0.5  # of the summed input of a unit, before training
_MAX_AXES = 4096  # past this, finding the principal axes costs more than it saves
_LEADING_COLUMNS = 1024  # of graded inputs: the rest are too small to need turning

_ROTATED: WeakKeyDictionary[LabelledData, tuple[Tensor, LabelledData] | None] = WeakKeyDictionary()
"""Turning data costs a third as much as tuning a prior on them, so it is done once."""


@dataclass(frozen=True)
class TanhNetwork(Model):
    """Dense layers with tanh between them. Two `widths`, inputs and outputs, make a linear model.

    The weights lie in the order of `torch.nn.Sequential.parameters()`. Its closed forms need a
    prior with one precision for each tensor, as `prior` makes it.
    """

    widths: tuple[int, ...]
    graded: bool = False
    """Whether the inputs' columns fall in size, as those of a pivoted Cholesky factor do."""

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self.widths) - 1

    @property
    def size(self) -> int:
        return sum(dense_layers.tensor_sizes(self.widths))

    @property
    def is_linear(self) -> bool:
        return self.depth == 1

    def is_logistic(self, data: LabelledData) -> bool:
        """Return whether this is a logistic regression whose curvature is cheap to factorise."""
        return self._has_small_factor(len(data)) and not data.y.is_floating_point()

    def _has_small_factor(self, count: int) -> bool:
        is_plain = self.is_linear and self.widths[-1] == 1 and not self.graded
        return is_plain and min(count, self.widths[0]) <= _MAX_AXES

    def layers(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return views of each layer's matrix (units x inputs) and biases."""
        return dense_layers.split_layers(self.widths, weights)

    def module(self, weights: Weights) -> nn.Sequential:
        stack: list[nn.Module] = []
        for fan_in, units in pairwise(self.widths):  # on `meta`, so no random number is drawn
            stack += [nn.Linear(fan_in, units, device="meta"), nn.Tanh()]
        module = nn.Sequential(*stack[:-1]).to_empty(device=weights.device).to(weights)
        nn.utils.vector_to_parameters(weights.clone(), module.parameters())
        return module

    def outputs(self, weights: Weights, x: Tensor) -> Outputs:
        return self.linearise(weights, x).outputs

    def linearise(self, weights: Weights, x: Tensor) -> DenseLayers:
        return DenseLayers.forward(self.widths, weights, x)

    def has_intercepts(self, weights: Weights, x: Tensor) -> bool:
        return True

    # Its prior

    @property
    def usual_bias_precisions(self) -> tuple[float, ...]:
        """The precision of each layer's biases, unless those are tuned too."""
        return (HIDDEN_BIAS_PRECISION,) * (self.depth - 1) + (INTERCEPT_PRECISION,)

    def prior(self, weights: Sequence[float], biases: Sequence[float] = ()) -> GaussianPrior:
        """Return the prior with these precisions for the layers' matrices and biases."""
        pairs = list(zip(weights, biases or self.usual_bias_precisions, strict=True))
        precisions = torch.tensor(pairs, dtype=torch.float64).flatten()
        is_bias = torch.tensor([False, True] * self.depth)
        return GaussianPrior(precisions, dense_layers.tensor_sizes(self.widths), is_bias)

    def precision_unit(self, likelihood: Likelihood, data: LabelledData) -> float:
        """Return the precision that suits these data as 1 suits standardised ones."""
        energy = number(data.x.norm()) ** 2 / len(data) or 1.0
        return math.exp(math.log(energy / label_variance(likelihood, data)) / self.depth)

    # Finding its mode

    def initial_weights(self, data: LabelledData, seed: int) -> Weights:
        """Return zeros for a linear model. A network's units start spread over the bend of tanh."""
        weights = torch.zeros(self.size, dtype=torch.float64)
        if not self.is_linear:
            generator = torch.Generator().manual_seed(seed)
            norm = number(data.x.norm()) / math.sqrt(len(data)) or 1.0
            for index, (matrix, bias) in enumerate(self.layers(weights)):
                spread = _FIRST_SPREAD / norm if index == 0 else matrix.shape[1] ** -0.5
                matrix.normal_(0, spread, generator=generator)
                if index < self.depth - 1:
                    bias.normal_(0, _FIRST_SPREAD, generator=generator)
        return upload(weights, data.x)

    def start_afresh(self, mode: Mode, seed: int, effort: Effort) -> Mode:
        prior, mode = mode.prior, super().start_afresh(mode, seed, effort)
        if self.is_logistic(mode.data):
            return logistic.approach_mode(mode, self._diagonal(mode))
        if not self.is_linear:
            typical = math.prod(weight for weight, _ in _precisions(mode)) ** (1 / self.depth)
            excess = typical / (WEAK_PRECISION * self.precision_unit(mode.likelihood, mode.data))
            if excess > 1.001:
                steps = ROUGH_STEPS if effort.rough < _SCREENING_NATS else _FIRST_STEPS
                mode = lbfgs(mode.moved(prior=prior.scaled(1 / excess)), effort.rough, steps)
        return lbfgs(mode.moved(prior=prior), effort.rough, ROUGH_STEPS)

    def has_noisy_determinant(self, count: int, method: Method) -> bool:
        """Return whether Lanczos errs by so many nats that a tenth of one is not worth finding."""
        return method == "lanczos" and count * self.widths[-1] >= _NOISY_OUTPUTS

    def effort(self, data: LabelledData, method: Method) -> Effort:
        if self.has_noisy_determinant(len(data), method):
            return Effort(1e-4 if self.is_linear else 1e-3, _FINAL_STEPS, rough=1e-2)
        if not self.is_linear:
            return Effort(1e-5, _FINAL_STEPS)
        effort = Effort(1e-11 if data.x.dtype == torch.float64 else 1e-7, _FINAL_STEPS)
        # A few more steps cost less than a second determinant at the best prior.
        return replace(effort, rough=effort.tolerance) if self.is_logistic(data) else effort

    def coordinates(self, data: LabelledData) -> Coordinates:
        if self.is_logistic(data):
            return Coordinates()
        if data not in _ROTATED:
            _ROTATED[data] = _on_principal_axes(data, _LEADING_COLUMNS if self.graded else None)
        rotated = _ROTATED[data]
        return Coordinates() if rotated is None else PrincipalAxes(self, data, *rotated)

    def preconditioner(self, mode: Mode) -> Preconditioner:
        if self.is_logistic(mode.data):
            return logistic.LogisticCurvature(mode).solve
        return self._diagonal(mode)

    def solve(self, start: Mode, effort: Effort) -> Mode | None:
        return logistic.find_mode(start, effort) if self.is_logistic(start.data) else None

    def _diagonal(self, mode: Mode) -> Preconditioner:
        return dense_layers.layer_preconditioner(_pass(mode), mode.hessian_root, _precisions(mode))

    # Its curvature

    def curvature_cost(self, count: int, outputs: int) -> CurvatureCost:
        size, values = self.size, count * outputs
        dense = values**2 * sum(self.widths[1:]) + values**3 / 3
        if size <= values:
            dense = count * size**2 + size**3 / 3
        cost = replace(super().curvature_cost(count, outputs), dense=dense)
        # Its solver has needed a factor or the principal axes, which cost as much.
        return replace(cost, negligible=math.inf) if self._has_small_factor(count) else cost

    def tangent_kernel(self, mode: Mode, a: Tensor, b: Tensor) -> Float[Tensor, "m c n c"]:
        first, second = (self.linearise(mode.weights.double(), x.double()) for x in (a, b))
        return dense_layers.tangent_kernel(first, second, _precisions(mode))

    def whitened_ggn(self, mode: Mode) -> Float[Tensor, "m m"] | None:
        terms = _pass(mode), mode.hessian_root, _precisions(mode)
        if isinstance(root := mode.hessian_root, CoupledRoot):
            matrix = dense_layers.coupled_ggn(_pass(mode), root, _precisions(mode), mode.data)
            if matrix is None:
                return None
        elif self.size > mode.outputs.numel():
            matrix = dense_layers.ggn_in_function_space(*terms, mode.data.gram)
        else:
            matrix = dense_layers.ggn_in_weight_space(*terms)
        if needs_float64(matrix, mode.weights.dtype):
            del matrix
            return self.whitened_ggn(_in_float64(mode))
        return matrix

    def factored_curvature(self, mode: Mode, structure: Structure) -> FactoredCurvature:
        mode = _in_float64(mode)
        module = self.module(mode.weights)
        # BackPACK spares a diagonal the whole Jacobians, but has no Kronecker factors of one logit.
        backend: Backend = "backpack" if structure == "diag" else "reference"
        ggn = GGNMeter(module, mode.likelihood, structure, mode.data, backend)()
        parts = (part for layer in self.layers(mode.precision) for part in layer)
        precision = dict(zip(ggn, parts, strict=True))
        return FactoredCurvature(ggn, precision, noise_precision(mode.likelihood))


def label_variance(likelihood: Likelihood, data: LabelledData) -> float:
    """Return the variance of real labels. For other labels, and constant ones, return 1."""
    is_real = isinstance(likelihood, Gaussian)
    return (number(data.y.double().var(correction=0)) if is_real else 0.0) or 1.0


@dataclass(frozen=True, eq=False)
class PrincipalAxes(Coordinates):
    """The inputs on their principal axes, where a diagonal preconditioner does best.

    The prior on the first layer is isotropic, so the posterior is the same in other coordinates.
    With fewer examples than inputs, the axes span only the examples.
    """

    network: TanhNetwork
    data: LabelledData
    axes: Tensor
    rotated: LabelledData

    def enter(self, mode: Mode) -> Mode:
        network = TanhNetwork((self.rotated.x.shape[1], *self.network.widths[1:]))
        return _turn(mode, network, self.rotated, self.axes)

    def restore(self, mode: Mode) -> Mode:
        return _turn(mode, self.network, self.data, self.axes.T)

    def restore_inputs(self, x: Tensor) -> Tensor:
        """Return rows that lie on the principal axes in the original coordinates."""
        return _turned(x, self.axes.T)


def principal_axes(x: Float[Tensor, "n d"]) -> Float[Tensor, "d d"]:
    """Return the eigenvectors of x'x as columns."""
    scatter = lower_product(x.T)
    try:
        axes: Tensor = torch.linalg.eigh(scatter).eigenvectors
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        # Where most eigenvalues are zero, as for templated texts, float32 can underflow on the way.
        axes = torch.linalg.eigh(scatter.double()).eigenvectors.to(scatter)
    return axes


def _on_principal_axes(
    data: LabelledData, columns: int | None
) -> tuple[Tensor, LabelledData] | None:
    """Return orthonormal axes that span the first `columns` of the inputs, and the data on them."""
    x = data.x[:, :columns]
    count, width = x.shape
    if min(count, width) > _MAX_AXES:
        return None
    span = torch.linalg.qr(x.T).Q if count < width else None
    centred = x - x.mean(0) if span is None else (x - x.mean(0)) @ span
    axes = principal_axes(centred)
    axes = axes if span is None else span @ axes
    return axes, LabelledData(_turned(data.x, axes), data.y, groups=data.groups)


def _turn(mode: Mode, network: TanhNetwork, data: LabelledData, axes: Tensor) -> Mode:
    matrix, _ = cast("TanhNetwork", mode.model).layers(mode.weights)[0]
    weights = torch.cat([_turned(matrix, axes).flatten(), mode.weights[matrix.numel() :]])
    prior = replace(mode.prior, sizes=dense_layers.tensor_sizes(network.widths))
    data = data.regrouped(mode.data.groups)  # a search may have changed their spread
    return mode.moved(model=network, prior=prior, data=data, weights=weights)


def _turned(matrix: Tensor, axes: Tensor) -> Tensor:
    """Return the rows on `axes`, stored column by column. Columns beyond the axes stay the same."""
    turned, rest = product(axes.T, matrix[:, : len(axes)].T), matrix[:, len(axes) :].T
    return (torch.cat([turned, rest]) if len(rest) else turned).T


def _pass(mode: Mode) -> DenseLayers:
    return cast("DenseLayers", mode.linearisation)


def _precisions(mode: Mode) -> Precisions:
    return [(weight, bias) for weight, bias in mode.prior.precisions.view(-1, 2).tolist()]


def _in_float64(mode: Mode) -> Mode:
    data = LabelledData(mode.data.x.double(), mode.data.y, groups=mode.data.groups)
    return mode.moved(data=data, weights=mode.weights.double())
