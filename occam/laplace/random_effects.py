"""A random effect for each group, added to the outputs of its examples and integrated out.

    p(y | f) = product over groups of the integral of p(u) p(the group's labels | f + u) du

Laplace's method would come out far too low for these integrals, since most groups hold too few
examples for a Gaussian posterior. Each kind of label has an accurate way of its own instead, and
only the model's weights are left to Laplace.
"""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from occam.laplace.caching import cached_property
from occam.laplace.groups import CoupledRoot, Fitted, Groups, GroupTerms, Prediction
from occam.laplace.likelihoods import (
    Bernoulli,
    Gaussian,
    Labels,
    Likelihood,
    Outputs,
    OutputVectors,
)
from occam.laplace.lockstep import batched, number
from occam.learner import Rows

_PerGroup = Float[Tensor, " g"]

_REACH = 6.5  # prior deviations on either side of a peak, beyond which no mass is left
_NODE_SPACING = 0.22  # in asinh units. A group's log integral then errs by under a thousandth
_BEND = 2.0  # logits: about the width of a sigmoid's turn, which the nodes must resolve
_PEAK_STEPS, _PEAK_TOLERANCE = 60, 0.05  # the peak only places the nodes, so it may be rough
_PEAK_CHECKS = 4  # steps between two looks at whether all are found, which wait for the device
_TINY = 1e-30
_TURNS = 2**31


@dataclass(frozen=True, eq=False)
class RandomEffects(Groups):
    """Groups that each have an effect of their own, whose size `spread` sets."""

    spread: float = 1.0
    spreads: ClassVar[tuple[float, float]]
    """The least and the greatest spread that a search may try."""

    def with_spread(self, spread: float) -> Self:
        """Return the same groups with effects of another size."""
        return replace(self, spread=spread)

    @property
    def dilution(self) -> float:
        """How much larger outputs must be than without the effects, to predict a new group."""
        return 1.0


def effects_for(likelihood: Likelihood, codes: Tensor, spread: float = 1.0) -> RandomEffects:
    """Return the kind of effect that suits `likelihood`, for groups that are numbered from 0."""
    count = int(codes.max()) + 1
    if isinstance(likelihood, Gaussian):
        return GaussianIntercepts(codes, count, spread)
    if isinstance(likelihood, Bernoulli):
        return LogisticIntercepts(codes, count, spread)
    # Unlike a permutation, these stay the same when more rows follow.
    turns = torch.randint(_TURNS, codes.shape, generator=torch.Generator().manual_seed(0))
    return DirichletEffects(codes, count, spread, turns=turns.to(codes))


@dataclass(frozen=True, eq=False)
class GaussianIntercepts(RandomEffects):
    """The linear mixed model, in closed form. `spread` is in units of the noise."""

    spreads = (1e-2, 1e3)

    @property
    def log_normaliser(self) -> float:
        return 0.5 * float(self._kept.log().sum())

    def terms(self, likelihood: Likelihood, f: Outputs, y: Labels) -> GroupTerms:
        assert isinstance(likelihood, Gaussian)
        residuals = y - f[:, 0]
        gradient = (residuals - self._means(residuals)[self.codes]) / likelihood.noise**2
        best = likelihood.max_log_prob + (self._kept.log() / self.sizes)[self.codes] / 2
        curvature = torch.full_like(residuals, likelihood.noise**-2)
        return GroupTerms(
            best - gradient * residuals / 2,
            gradient[:, None],
            lambda dtype: _InterceptRoot.of(self, curvature, self._kept, dtype),
        )

    def predict(self, likelihood: Likelihood, f: Outputs, y: Labels, seen: Fitted) -> Prediction:
        assert isinstance(likelihood, Gaussian)
        assert isinstance(seen.groups, GaussianIntercepts)
        mean = f[:, 0] + seen.groups._means(seen.y - seen.f[:, 0])[self.codes]
        variance = likelihood.noise**2 * (1 + self.spread**2 * seen.groups._kept[self.codes])
        return -0.5 * ((y - mean).square() / variance + (math.tau * variance).log()), mean

    @cached_property
    def _kept(self) -> _PerGroup:
        """The share of each effect's prior variance that its group's labels leave."""
        return 1 / (1 + self.spread**2 * self.sizes.double())

    def _means(self, residuals: Float[Tensor, " n"]) -> _PerGroup:
        return self.spread**2 * self._kept * self.total(residuals)


@dataclass(frozen=True, eq=False)
class LogisticIntercepts(RandomEffects):
    """The logistic mixed model, with effects u ~ N(0, spread^2) integrated by quadrature.

    Where a group's labels all agree, its posterior is a wide Gaussian with one side cut off, which
    Gauss-Hermite nodes miss. So the rule is the trapezoid in t, with u = peak + width sinh(t).
    """

    spreads = (0.03, 50.0)

    @property
    def dilution(self) -> float:
        """E sigmoid(f + u) is close to sigmoid(f / dilution) (Zeger, Liang and Albert, 1988)."""
        return math.hypot(1, 16 * math.sqrt(3) / (15 * math.pi) * self.spread)

    def terms(self, likelihood: Likelihood, f: Outputs, y: Labels) -> GroupTerms:
        nodes, log_terms, log_right = self._quadrature(f, y)
        weights, sign = log_terms.softmax(1), 2 * y - 1
        wrong = log_right.expm1_().neg_()
        weighted = weights[self.codes].mul_(wrong)
        mean_wrong = weighted.sum(1)

        def root(dtype: torch.dtype) -> _InterceptRoot:
            """Take the mean curvature of each example, and the exact one along a shift of all."""
            curvature = (mean_wrong - (weighted * wrong).sum(1)).clamp(min=_TINY)
            whole, variance = self.total(curvature).clamp(min=_TINY), self.spread**2
            # Two forms of one quantity, each of which keeps its digits where the other cancels.
            by_slopes = whole - _variance(self.total(sign[:, None] * wrong), weights)
            by_effect = (1 - _variance(nodes, weights) / variance) / variance
            along = by_slopes.where(whole * variance < 1, by_effect)
            return _InterceptRoot.of(self, curvature, (along / whole).clamp(0, 1), dtype)

        log_prob = (log_terms.logsumexp(1) / self.sizes)[self.codes]
        return GroupTerms(log_prob, (sign * mean_wrong)[:, None], root)

    def predict(self, likelihood: Likelihood, f: Outputs, y: Labels, seen: Fitted) -> Prediction:
        assert isinstance(seen.groups, LogisticIntercepts)
        nodes, log_terms, _ = seen.groups._quadrature(seen.f, seen.y)
        logits, log_weights = f + nodes[self.codes], log_terms.log_softmax(1)[self.codes]
        both = [(logsigmoid(sign * logits) + log_weights).logsumexp(1) for sign in (-1, 1)]
        return both[1].where(y == 1, both[0]), torch.stack(both, dim=1).exp()

    def _quadrature(self, f: Outputs, y: Labels) -> tuple[Tensor, Tensor, Tensor]:
        """Return each group's nodes and log terms there, and each label's log probability."""
        peak, curvature = self._peaks(f[:, 0], y)
        width = curvature.rsqrt().clamp(max=_BEND)[:, None]
        reach = (_REACH * self.spread / width).asinh()
        half = math.ceil(number(reach.max()) / _NODE_SPACING)
        t = reach * torch.linspace(-1, 1, 2 * half + 1, dtype=f.dtype, device=f.device)
        nodes = peak[:, None] + width * t.sinh()
        log_weights = (width * t.cosh() * reach / (half * self.spread * math.sqrt(math.tau))).log()
        log_right = logsigmoid(nodes[self.codes].add_(f).mul_(2 * y[:, None] - 1))
        log_terms = self.total(log_right) + log_weights - (nodes / self.spread).square() / 2
        return nodes, log_terms, log_right

    def _peaks(self, f: Float[Tensor, " n"], y: Labels) -> tuple[_PerGroup, _PerGroup]:
        """Return each effect's mode and the curvature there, by Newton's method in a bracket."""
        variance, ones = self.spread**2, self.total(y.to(f))
        low, high = variance * (ones - self.sizes), variance * ones
        bracket = [torch.zeros_like(ones), low, high, torch.full_like(ones, math.inf)]
        for _ in range(_PEAK_STEPS // _PEAK_CHECKS):
            *bracket, curvature, is_far = _towards_peaks(f, self.codes, ones, variance, *bracket)
            if not number(is_far):
                break
        return bracket[0], curvature


@batched
def _towards_peaks(
    f: Float[Tensor, " n"],
    codes: Int[Tensor, " n"],
    ones: _PerGroup,
    variance: float,
    *bracket: _PerGroup,
) -> tuple[Tensor, ...]:
    """Return the bracket after `_PEAK_CHECKS` steps, the curvatures, and whether any peak moved."""
    peak, low, high, last = bracket
    for _ in range(_PEAK_CHECKS):
        chance, zeros = (f + peak[codes]).sigmoid_(), torch.zeros_like(ones)
        slope = ones - zeros.scatter_add(0, codes, chance) - peak / variance
        curvature = zeros.scatter_add(0, codes, chance * (1 - chance)) + 1 / variance
        is_far = slope.square() > _PEAK_TOLERANCE**2 * curvature
        low, high = peak.where(slope > 0, low), peak.where(slope < 0, high)
        step = slope / curvature
        is_safe = (low <= peak + step) & (peak + step <= high) & (step.abs() < last)
        step = step.where(is_safe, (low + high) / 2 - peak) * is_far
        peak, last = peak + step, (high - low) / 2
    return peak, low, high, last, curvature, is_far.any()


def _variance(values: Float[Tensor, "g k"], weights: Float[Tensor, "g k"]) -> _PerGroup:
    return (weights * (values - (weights * values).sum(1, keepdim=True)).square()).sum(1)


@dataclass(frozen=True, eq=False)
class DirichletEffects(RandomEffects):
    """Effects on three or more classes, where each has too many dimensions for a quadrature.

    The examples of a group are predicted in turn, as from Polya's urn. With n the classes' counts
    among the earlier ones, s the shares that all groups have in common, and the concentration
    a = 1 / spread^2, an example's logits are f + log(1 + n / (a s)). The product of these
    predictions needs no integral. With f = log s, it is exactly the probability of the labels when
    each group's class probabilities are Dirichlet(a s). With other f it depends a little on the
    order, which is a fixed shuffle.
    """

    turns: Int[Tensor, " n"] = field(kw_only=True)
    """A random number for each example, by which they are ordered."""
    spreads = (1e-2, 1e2)

    def __getitem__(self, rows: Rows | Tensor) -> Self:
        return replace(self, codes=self.codes[rows], turns=self.turns[rows])

    def terms(self, likelihood: Likelihood, f: Outputs, y: Labels) -> GroupTerms:
        offsets = self.offsets(y, likelihood.outputs)
        logits, log_prob, gradient = _shifted_terms(likelihood, f, offsets, y)
        return GroupTerms(
            log_prob, gradient, lambda dtype: likelihood.hessian_root(logits.to(dtype))
        )

    def predict(self, likelihood: Likelihood, f: Outputs, y: Labels, seen: Fitted) -> Prediction:
        counts = seen.groups.total(one_hot(seen.y, likelihood.outputs).double())
        logits = f + self._offsets(counts[self.codes], counts)
        return likelihood.log_prob(logits, y), likelihood.response(logits)

    def offsets(self, y: Labels, classes: int) -> Outputs:
        """Return what the earlier labels of its group add to each example's logits."""
        if self._known.get("y") is not y:
            order = (self.codes * _TURNS + self.turns).argsort(stable=True)
            labels = one_hot(y, classes).double()
            counts, earlier = self.total(labels), torch.empty_like(labels)
            earlier[order] = labels[order].cumsum(0) - labels[order]
            earlier -= (counts.cumsum(0) - counts)[self.codes]
            self._known.update(offsets=self._offsets(earlier, counts), y=y)
        return self._known["offsets"]

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        """The last labels and their offsets, which a solver asks for at every step."""
        return {}

    def _offsets(self, earlier: Outputs, counts: Float[Tensor, "g c"]) -> Outputs:
        shared = (counts > 0).sum(0).double()  # how many groups have each class
        return (earlier * (self.spread**2 * shared.sum() / shared.clamp(min=1))).log1p()


@batched
def _shifted_terms(
    likelihood: Likelihood, f: Outputs, offsets: Outputs, y: Labels
) -> tuple[Outputs, Float[Tensor, " n"], Outputs]:
    logits = f + offsets
    return logits, *likelihood.log_prob_and_gradient(logits, y)


@dataclass(frozen=True)
class _InterceptRoot(CoupledRoot):
    """L' v = W^1/2 (v - b m), where m is the mean of v in a group, weighted by the curvatures W."""

    groups: Groups = field(kw_only=True)
    roots: Float[Tensor, "n 1 1"] = field(kw_only=True)
    shares: Float[Tensor, "n 1 1"] = field(kw_only=True)
    """b times the example's weight in m."""

    @classmethod
    def of(cls, groups: Groups, curvature: Tensor, kept: _PerGroup, dtype: torch.dtype) -> Self:
        """Return the root that keeps the share `kept` of the curvature along a shift of a group."""
        weight, kept = curvature / groups.total(curvature)[groups.codes], kept[groups.codes]
        columns = curvature * (1 - weight * (1 - kept)), curvature, weight * (1 - kept.sqrt())
        diagonal, own, shares = (each[:, None, None] for each in columns)
        scale, roots = diagonal.sqrt().to(dtype), own.sqrt().to(dtype)
        return cls(scale, groups=groups, roots=roots, shares=shares.to(dtype))

    def times(self, vectors: OutputVectors) -> OutputVectors:
        scaled = self.roots * vectors
        return scaled - self.shares * self._totals(scaled)

    def transposed_times(self, vectors: OutputVectors) -> OutputVectors:
        return self.roots * (vectors - self._totals(self.shares * vectors))

    def _totals(self, vectors: OutputVectors) -> OutputVectors:
        return self.groups.total(vectors[:, :, 0].contiguous())[self.groups.codes][:, :, None]
