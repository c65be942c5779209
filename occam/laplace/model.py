"""What the engine asks of a model, and a model with its data, likelihood and prior at a mode.

A new model needs only `size`, `outputs` and `linearise`. The other methods have general defaults,
which a model overrides where its structure gives a faster way.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor, nn

from occam.laplace.caching import cached_property
from occam.laplace.curvature import LANCZOS_VECTORS, Curvature, CurvatureCost, Method, Structure
from occam.laplace.groups import CoupledRoot, Groups, GroupTerms
from occam.laplace.likelihoods import HessianRoot, Labels, Likelihood, Outputs, OutputVectors
from occam.laplace.lockstep import batched, number, on_host
from occam.laplace.matmul import lower_product
from occam.laplace.prior import GaussianPrior, Weights, WeightVectors
from occam.learner import NotApplicableError, Rows

Jacobian = Float[Tensor, "n c p"]
OutputCovariance = Float[Tensor, "n c c"]
"""The covariance among each example's own outputs."""
Preconditioner = Callable[[Tensor], Tensor]
"""A cheap approximation of (G + D)^-1, for one vector of weights or a stack of them."""

_JACOBIAN_ROWS = 16  # each of their outputs takes a backward pass through all of them
_KERNEL_VECTORS = 64  # that go through one product with the Jacobian
_TYPICAL_LANCZOS_STEPS = 25
_NEGLIGIBLE_OPERATIONS = 5e9  # tenths of a second, for each of the determinants of a search
_CHECKED_TOLERANCE = 2e-3  # nats, by the solver's own estimate, which can fall ten times short
_AT_THESE_WEIGHTS = ("precision", "linearisation", "_group_terms", "gradient")


@dataclass(frozen=True, eq=False)
class LabelledData:
    """Inputs and their labels. Products are taken in the dtype of `x`, and sums in float64."""

    x: Tensor
    y: Labels
    """Classes as integers, or numbers as (label - centre) / unit."""
    unit: float = 1.0
    centre: float = 0.0
    groups: Groups | None = None
    """Set if the labels are scored a group at a time, as matched sets are."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Rows | Tensor) -> "LabelledData":
        groups = None if self.groups is None else self.groups[rows]
        return LabelledData(self.x[rows], self.y[rows], self.unit, self.centre, groups)

    def regrouped(self, groups: Groups | None) -> "LabelledData":
        """Return the same inputs and labels under other groups."""
        if groups is self.groups:
            return self
        found = replace(self, groups=groups)
        if "gram" in vars(self):
            vars(found)["gram"] = self.gram
        return found

    def require_independent(self, what: str) -> None:
        """Raise `NotApplicableError` if the labels have groups, which `what` cannot score."""
        if self.groups is not None:
            raise NotApplicableError(
                f"{what} takes the examples one by one, and these are scored in groups"
            )

    @cached_property
    def gram(self) -> Float[Tensor, "n n"]:
        """The lower triangle of x x', which is kept because it is the same under every prior."""
        return lower_product(self.x)

    def log_jacobian(self, rows: Rows) -> NDArray[np.float64]:
        """Return what turns the log density of each `y` into that of the label in its own units."""
        return np.full(len(rows), -math.log(self.unit))

    def in_own_units(
        self, rows: Rows, expected: Tensor, f: Outputs, covariance: OutputCovariance | None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the predicted and the true numbers, given the `expected` values of `y`.

        Labels that were transformed in other ways also need the outputs' mean and covariance.
        """
        guess, truth = (np.asarray(each.double().cpu()) for each in (expected, self.y[rows]))
        return guess * self.unit + self.centre, truth * self.unit + self.centre


@dataclass(frozen=True)
class Effort:
    """How closely a mode is found. The determinant moves with the root of what is left."""

    tolerance: float
    """The solver stops when it estimates that fewer nats of log posterior than this are left."""
    steps: int
    """The most passes over the data. With none, the weights are judged where they stand."""
    check: float | None = None
    """If given, a mode has converged when a full Gauss-Newton step promises fewer nats."""
    rough: float = 1e-4
    """The tolerance of the modes on the way: under a weaker prior, or during a search."""

    @classmethod
    def checked(cls, check: float = 0.5, steps: int = 1000) -> Self:
        """Return an effort for a deep network, which can creep along a valley for ever.

        The solver aims far below `check`, but its own estimate does not decide convergence.
        """
        return cls(min(_CHECKED_TOLERANCE, check / 100), steps, check)


class Linearisation(Protocol):
    """A model's outputs on some inputs, and products with their Jacobian J in the weights."""

    @property
    def outputs(self) -> Outputs:
        """The outputs at the weights around which the model was linearised."""
        ...

    def jvp(self, vectors: WeightVectors) -> OutputVectors:
        """Return J v for each vector v."""
        ...

    def vjp(self, vectors: OutputVectors) -> WeightVectors:
        """Return J' v for each vector v."""
        ...


class Coordinates:
    """A change of weights and inputs that leaves the posterior as it is. This one is none."""

    def enter(self, mode: "Mode") -> "Mode":
        """Return the same mode in the coordinates in which the solver does best."""
        return mode

    def restore(self, mode: "Mode") -> "Mode":
        """Return the same mode in the model's own coordinates."""
        return mode


class Model(ABC):
    """A function from one flat vector of weights and some inputs to outputs."""

    affords_full_covariance: ClassVar[bool] = True
    """Whether predictions use the full curvature even where the evidence uses a factored one."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of weights."""

    @abstractmethod
    def outputs(self, weights: Weights, x: Tensor) -> Outputs:
        """Return the outputs, as a differentiable function of the weights."""

    @abstractmethod
    def linearise(self, weights: Weights, x: Tensor) -> Linearisation:
        """Return the model's first-order expansion around these weights."""

    @property
    def is_linear(self) -> bool:
        """Whether the outputs are linear in the weights, so that the posterior has one mode."""
        return False

    def has_intercepts(self, weights: Weights, x: Tensor) -> bool:
        """Return whether the last weights are intercepts, each added to its own output."""
        return False

    def module(self, weights: Weights) -> nn.Module:
        """Return the same function as a new torch module, which holds a copy of the weights."""
        raise NotApplicableError("this model is not a torch module")

    # Finding the mode

    def zeros(self, data: LabelledData) -> Weights:
        """Return weights of zero, in the dtype and on the device that suit these data."""
        return data.x.new_zeros(self.size)

    def initial_weights(self, data: LabelledData, seed: int) -> Weights:
        """Return the weights from which training on these data starts."""
        return self.zeros(data)

    def start_afresh(self, mode: "Mode", seed: int, effort: Effort) -> "Mode":
        """Return a point from which the solver can reach a good mode. It ignores `mode.weights`."""
        return mode.moved(weights=self.initial_weights(mode.data, seed))

    def effort(self, data: LabelledData, method: Method) -> Effort:
        """Return how closely a mode is found, unless the caller says otherwise."""
        return Effort.checked()

    def coordinates(self, data: LabelledData) -> Coordinates:
        """Return the coordinates in which the solver does best on these data."""
        return Coordinates()

    def preconditioner(self, mode: "Mode") -> Preconditioner:
        """Return a cheap approximation of (G + D)^-1. It changes speed, and never an answer."""
        precision = mode.precision
        return lambda vectors: vectors / precision

    def solve(self, start: "Mode", effort: Effort) -> "Mode | None":
        """Return the mode by a solver of the model's own, or None to leave it to L-BFGS."""
        return None

    # Its curvature

    def curvature_cost(self, count: int, outputs: int) -> CurvatureCost:
        """Return what one determinant costs for `count` examples with `outputs` outputs each."""
        small, large = sorted((self.size, count * outputs))
        iterative = LANCZOS_VECTORS * _TYPICAL_LANCZOS_STEPS * 4 * count * self.size
        dense = small**2 * (large + small / 3)
        return CurvatureCost(dense, iterative, 8 * small**2, _NEGLIGIBLE_OPERATIONS)

    def jacobians(self, weights: Weights, x: Tensor) -> Iterator[Jacobian]:
        """Yield the Jacobian, for a few examples at a time."""
        for part in torch.split(x, _JACOBIAN_ROWS):
            linearised = self.linearise(weights, part)
            count, outputs = linearised.outputs.shape
            units = torch.eye(count * outputs).to(weights).view(-1, count, outputs)
            yield linearised.vjp(units.transpose(0, 1).contiguous()).view(count, outputs, -1)

    def tangent_kernel(self, mode: "Mode", a: Tensor, b: Tensor) -> Float[Tensor, "m c n c"]:
        """Return J(a) D^-1 J(b)' in float64: the prior covariance of the linearised outputs."""
        vectors = torch.cat(list(self.jacobians(mode.weights, a))).flatten(0, 1) / mode.precision
        linearised = mode.linearise(b)
        columns = [linearised.jvp(each) for each in torch.split(vectors, _KERNEL_VECTORS)]
        return torch.unflatten(torch.cat(columns, 1).transpose(0, 1), 0, (len(a), -1)).double()

    def whitened_ggn(self, mode: "Mode") -> Float[Tensor, "m m"] | None:
        """Return a fast form of the curvature for its determinant, or None if there is none.

        That is the lower triangle, in float64, of any symmetric matrix that has the non-zero
        eigenvalues of D^-1 G.
        """
        return None

    def factored_curvature(self, mode: "Mode", structure: Structure) -> Curvature:
        """Return the Kronecker-factored or the diagonal approximation of the curvature."""
        raise NotApplicableError(f"this model has no {structure} curvature")


class IntegratedEffects(Protocol):
    """Random effects that examples share, integrated out. The examples are then dependent.

    Its shifts and covariances are of the outputs, in which a model leaves the effects out.
    """

    count: int

    @property
    def log_likelihood(self) -> float:
        """log p(y | w) with the effects integrated out."""
        ...

    @property
    def ggn(self) -> Float[Tensor, "p p"]:
        """G with the effects integrated out."""
        ...

    @property
    def curvature(self) -> Curvature:
        """The exact curvature that belongs to `ggn`."""
        ...

    def as_weights(self) -> tuple[Float[Tensor, "n count"], Float[Tensor, " n"]]:
        """Return columns for standard normal weights, and the effects' sum at the mode.

        It applies only to a model with one output.
        """
        ...

    def prior_covariance(self, rows: Rows) -> OutputCovariance:
        """Return the covariance that the effects give to rows of new groups."""
        ...

    def predicted(self, rows: Rows, averaged: bool) -> tuple[Outputs, OutputCovariance]:
        """Return the rows' shift and covariance, with the weights `averaged` over or fixed."""
        ...

    def left_out(self, groups: Rows) -> tuple[Outputs, OutputCovariance]:
        """Return each fitted row's shift and covariance once its group is taken out."""
        ...


@dataclass(frozen=True, eq=False)
class Mode:
    """Weights at, or on the way to, a mode of log p(y | w) + log p(w), with its terms there."""

    model: Model
    likelihood: Likelihood
    prior: GaussianPrior
    data: LabelledData
    weights: Weights
    converged: bool = True
    exact: Curvature | None = None
    """The exact curvature, if the model's own solver has factorised it already."""
    effects: IntegratedEffects | None = None
    """Any random effects. `likelihood` is then conditional on them."""
    guide: Preconditioner | None = None
    """The preconditioner of a mode nearby, where a new one would not be worth its cost."""

    def moved(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, and without what was computed from the old."""
        changes = {"exact": None, "effects": None, "guide": None} | changes
        return replace(self, **changes)

    def at(self, weights: Weights, **changes: Any) -> Self:
        """Return `moved` for a solver, which keeps whatever does not depend on its changes."""
        found = self.moved(weights=weights, **changes)
        known = _AT_THESE_WEIGHTS if weights is self.weights else ("precision",)
        vars(found).update({name: it for name, it in vars(self).items() if name in known})
        return found

    def linearise(self, x: Tensor) -> Linearisation:
        """Return the model linearised at these weights, on any inputs."""
        return self.linearisation if x is self.data.x else self.model.linearise(self.weights, x)

    @cached_property
    def linearisation(self) -> Linearisation:
        """The model linearised at these weights, on its own data."""
        return self.model.linearise(self.weights, self.data.x)

    @property
    def outputs(self) -> Outputs:
        """The model's outputs f on its own data."""
        return self.linearisation.outputs

    @cached_property
    def precision(self) -> Weights:
        """The diagonal of the prior's precision D."""
        return self.prior.diagonal(self.weights)

    @cached_property
    def hessian_root(self) -> HessianRoot:
        """L, such that G = J' L L' J."""
        return self.hessian_root_in(self.outputs.dtype)

    def hessian_root_in(self, dtype: torch.dtype) -> HessianRoot:
        """Return `hessian_root`, computed in another dtype."""
        if self._group_terms is not None:
            return self._group_terms.hessian_root(dtype)
        return self.likelihood.hessian_root(self.outputs.to(dtype), self.data.y)

    @cached_property
    def _group_terms(self) -> GroupTerms | None:
        if self.data.groups is None:
            return None
        return self.data.groups.terms(self.likelihood, self.outputs.double(), self.data.y)

    @cached_property
    def fit(self) -> float:
        """The log-likelihood log p(y | w)."""
        return self.effects.log_likelihood if self.effects else self._log_terms[0]

    @cached_property
    def occam_prior(self) -> float:
        """-(w - m)' D (w - m) / 2, the prior's part of the Occam penalty."""
        if "_log_terms" in vars(self):
            return self._log_terms[1]
        return number(_log_prior(self.precision, self.prior.departure(self.weights)))

    @cached_property
    def _log_terms(self) -> list[float]:
        """`fit` and `occam_prior`, for which one wait for the device is enough."""
        if self._group_terms is None:
            terms = self._plain_terms[0]
        else:
            log_prior = _log_prior(self.precision, self.prior.departure(self.weights))
            terms = torch.stack([self._group_terms.log_prob.sum(), log_prior])
        return on_host(terms)[0].tolist()

    @cached_property
    def _plain_terms(self) -> tuple[Float[Tensor, " 2"], Outputs]:
        """Those two terms and the residuals, for labels without groups."""
        departure = self.prior.departure(self.weights)
        return _plain_terms(self.likelihood, self.outputs, self.data.y, self.precision, departure)

    @property
    def log_posterior(self) -> float:
        """The log posterior density of the weights, up to a constant."""
        return self.fit + self.occam_prior

    @property
    def residuals(self) -> Outputs:
        """The gradient of the log-likelihood in the outputs."""
        if self._group_terms is not None:
            return self._group_terms.gradient.to(self.weights)
        return self._plain_terms[1]

    @cached_property
    def gradient(self) -> Weights:
        """The gradient of the log posterior in the weights."""
        departure = self.prior.departure(self.weights)
        return _gradient(self.linearisation, self.residuals, self.precision, departure)

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """The best approximation of (G + D)^-1 that is at hand."""
        return self.exact.solve if self.exact else self.guide or self.model.preconditioner(self)

    def expanded(self, f: Outputs) -> tuple[Float[Tensor, ""], HessianRoot]:
        """Return the log-likelihood and its Hessian's root, differentiably in outputs near these.

        For labels in groups it is the second-order expansion, whose Hessian does not move.
        """
        if self._group_terms is None:
            y = self.data.y
            return self.likelihood.log_prob(f, y).sum(), self.likelihood.hessian_root(f, y)
        step, root = f - self.outputs.detach(), self.hessian_root
        bend = root.transposed_times(step[:, None].to(self.outputs)).square().sum()
        return self.fit + (self._group_terms.gradient * step).sum() - bend / 2, root

    def whitened_jacobians(self) -> Iterator[Float[Tensor, "values p"]]:
        """Yield the rows of L' J D^-1/2, for a few examples at a time."""
        scale, start = self.precision.rsqrt(), 0
        if isinstance(self.hessian_root, CoupledRoot):
            whole = torch.cat(list(self.model.jacobians(self.weights, self.data.x)))[:, 0]
            yield self.hessian_root.on_columns(whole) * scale
            return
        for jacobian in self.model.jacobians(self.weights, self.data.x):
            root = self.hessian_root[start : (start := start + len(jacobian))]
            yield root.transposed_times(jacobian.mT).mT.flatten(0, 1) * scale


@batched
def _plain_terms(
    likelihood: Likelihood, f: Outputs, y: Labels, precision: Weights, departure: Weights
) -> tuple[Float[Tensor, " 2"], Outputs]:
    log_prob, gradient = likelihood.log_prob_and_gradient(f.double(), y)
    terms = torch.stack([log_prob.sum(), _log_prior(precision, departure)])
    return terms, gradient.to(departure.dtype)


@batched
def _log_prior(precision: Weights, departure: Weights) -> Float[Tensor, ""]:
    return -0.5 * (precision * departure.square()).sum(dtype=torch.float64)


@batched
def _gradient(
    linearised: Linearisation, residuals: Outputs, precision: Weights, departure: Weights
) -> Weights:
    return linearised.vjp(residuals[:, None])[0] - precision * departure
