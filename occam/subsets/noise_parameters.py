"""The parameters of a noise model: their best values, their covariance and their Occam factor.

Each value that is tried changes the rows' weights, and so needs a new fit. That is affordable in a
reduced model, whose few columns span the fit of a subset. The directions that it leaves out still
have an Occam factor, which changes with the noise too. A few draws from their posterior track that.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from occam.subsets.block_design import Array, Block, BlockDesign
from occam.subsets.censored_likelihood import CensoredResponse
from occam.subsets.glm_likelihoods import Likelihood
from occam.subsets.mode_solvers import solver_for
from occam.subsets.newton import Newton
from occam.subsets.observations import Observations
from occam.subsets.posterior_mode import ModeSolver, PosteriorMode, WeightPrecision
from occam.subsets.random_effects import EffectSets

REDUCED_OPERATIONS = 1e6  # rows x columns^2 of a reduced model, beyond a column for each term
INFORMED = 0.05  # a direction whose curvature is a smaller share of its prior's is left out of it
SPARE_DIRECTIONS = 16  # with which one step of subspace iteration finds the leading ones
DRAWS = 6  # they give the growth of 100 directions' information to within a few percent of it
LEAST_LEVERAGE = 0.3  # of all that is left out: less cannot move an evidence by much
MOST_LEVERAGE = 0.999  # of a typical direction, so that losing all information stays finite
SHUT = 1e-14  # the prior variance of a weight that is to stay at zero
FEW_TERMS = 8  # where more do not fit into that, their sum is the one column
EVALUATION_OVERHEAD = 5e6  # the interpreter's share of one evidence, as operations
MAX_STEPS, MAX_HALVINGS = 30, 6  # of BFGS, which starts near the peak with a good Hessian
LONGEST_STEP = 1.5  # of any parameter, nearly all of which are logarithms
DIFFERENCE_STEP = 0.2  # of a finite difference, in posterior deviations

Objective = Callable[[Array], float]
Covariance = Float[Array, "parameters parameters"]


@dataclass(frozen=True)
class _LeftOut:
    """The directions that a reduced model leaves out, by their leverages h at the first noise.

    If their information grows by the factor c, the log determinant gains sum log(1 + h (c - 1)).
    The reduced model's last `weights` have no prior variance, and only measure that information.
    """

    weights: int
    information: float
    total: float
    """The sum of the leverages."""
    typical: float
    """The sum of their squares over that."""

    def log_determinant(self, gram: Array, prior: Array) -> float:
        """Return what the directions add to the log determinant, beyond what they did at first."""
        growth = _information(gram, prior, self.weights) / self.information
        return self.total / self.typical * math.log1p(self.typical * (growth - 1))


def _information(gram: Array, prior: Array, count: int) -> float:
    """Return the trace of the curvature in the last `count` weights, given the others."""
    shared = WeightPrecision(gram[:-count, :-count], prior[:-count]).root @ gram[:-count, -count:]
    return max(float(gram[-count:, -count:].trace() - (shared**2).sum()), 0.0)


class ReducedModel:
    """A few combinations of a subset's columns, whose weights are standard normal a priori."""

    def __init__(
        self,
        observations: Observations,
        columns: Float[Array, "width rows"],
        weights: Array,
        left_out: _LeftOut | None,
        effects: Array | None,
        max_bytes: int,
    ) -> None:
        block = Block(lambda rows: columns[:, rows], np.ones((1, len(columns))))
        self._design = BlockDesign([block], columns.shape[1])
        self._observations, self._max_bytes, self.work = observations, max_bytes, 0.0
        self._weights, self._left_out, self._effects = weights, left_out, effects
        self._known: dict[bytes, float] = {}
        self._unit: float | None = None
        self.solver: ModeSolver | None = None

    def mode(self, likelihood: Likelihood, effects: EffectSets | None) -> PosteriorMode:
        """Return the posterior, found from the last one."""
        if isinstance(likelihood, CensoredResponse):  # its latent unit is its deviation
            self._weights = self._weights * (self._unit or likelihood.unit) / likelihood.unit
            self._unit = likelihood.unit
        last = self.solver
        self.solver = solver_for(self._design, likelihood, self._max_bytes, effects, self._effects)
        if isinstance(last, Newton) and isinstance(self.solver, Newton):
            self.solver.follow(last)
        prior = np.ones(len(self._weights))
        prior[: likelihood.outputs] = likelihood.intercept_variance
        if self._left_out:
            prior[-self._left_out.weights :] = SHUT
        mode = self.solver.mode([0], prior, self._weights)
        if self._left_out:
            mode = replace(mode, precision=copy(mode.precision))
            mode.precision.log_determinant += self._left_out.log_determinant(
                mode.precision.gram, prior
            )
        self._weights = mode.weights
        self._effects = self._effects if mode.effects is None else mode.effects
        self.work += self.solver.work + EVALUATION_OVERHEAD
        return mode

    def log_posterior(self, point: Array) -> float:
        """Return the log of evidence times prior, at these values of the noise's parameters."""
        if (key := point.tobytes()) not in self._known:
            evidence = self.mode(*self._observations.at(point)).log_evidence
            self._known[key] = evidence + self._observations.log_prior(point)
        return self._known[key]


def reduced_model(
    design: BlockDesign,
    mode: PosteriorMode,
    observations: Observations,
    effects: Array | None,
    max_bytes: int,
) -> ReducedModel:
    """Return the model on the terms of `mode` as fitted, and the best-informed other directions.

    `effects` are the random effects from which its first search starts.
    """
    terms = len(mode.blocks)
    outputs = len(mode.weights) // len(design.indices(mode.blocks))
    roots = np.sqrt(mode.precision.prior[outputs::outputs])
    white = mode.weights.reshape(-1, outputs)[1:] / roots[:, None]
    basis, start = np.zeros((len(roots), terms * outputs)), 0
    for place, at in enumerate(mode.blocks):
        rows = slice(start, start := start + design.blocks[at].width)
        basis[rows, place * outputs : (place + 1) * outputs] = white[rows]
    room = math.isqrt(int(REDUCED_OPERATIONS / design.rows)) - basis.shape[1]
    if room < 0 and terms > FEW_TERMS:
        basis = white
    elif room > 0:
        gram = sum(mode.precision.gram[a::outputs, a::outputs] for a in range(outputs))
        values, vectors = _leading(roots[:, None] * np.asarray(gram)[1:, 1:] * roots, room)
        basis = np.c_[basis, vectors[:, values > INFORMED]]
    basis = np.linalg.qr(basis)[0] if basis.size else basis
    weights = np.r_[mode.weights[:outputs], (basis.T @ white).ravel()]
    draws, left_out = _left_out(mode, basis, outputs)
    mixtures = np.c_[basis, draws].T * roots
    columns = np.hstack([mixtures @ each[1:] for _, each in design.chunks(mode.blocks)])
    weights = np.r_[weights, np.zeros(draws.shape[1] * outputs)]
    return ReducedModel(observations, columns, weights, left_out, effects, max_bytes)


def _left_out(mode: PosteriorMode, basis: Array, outputs: int) -> tuple[Array, _LeftOut | None]:
    """Return draws from the posterior of what `basis` leaves out, unless that hardly counts.

    `basis` is orthonormal, over the columns scaled to a prior variance of 1.
    """
    precision, spanned = mode.precision, np.kron(basis, np.eye(outputs))
    roots, nothing = np.sqrt(precision.prior[outputs:]), (basis[:, :0], None)

    def beside(matrix: Array) -> Array:
        return np.asarray(matrix - spanned @ (spanned.T @ matrix))

    covariance = precision.covariance[outputs:, outputs:] / np.outer(roots, roots)
    leverages = beside(beside(np.eye(len(roots)) - covariance).T)
    if (total := float(leverages.trace())) < LEAST_LEVERAGE:
        return nothing
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(precision.prior), DRAWS))
    draws = beside((precision.root.T @ signs)[outputs:] / roots[:, None])
    draws = draws.reshape(len(basis), outputs, DRAWS)[:, np.arange(DRAWS) % outputs, range(DRAWS)]
    combined = np.kron(np.c_[basis, draws] * roots[::outputs, None], np.eye(outputs))
    whole = block_diag(np.eye(outputs), combined)
    prior = np.r_[precision.prior[:outputs], np.ones(combined.shape[1])]
    information = _information(whole.T @ precision.gram @ whole, prior, DRAWS * outputs)
    typical = min(float((leverages**2).sum()) / total, MOST_LEVERAGE)
    return (
        (draws, _LeftOut(DRAWS * outputs, information, total, typical)) if information else nothing
    )


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues and their vectors, roughly if the matrix is large."""
    if len(matrix) <= 2 * (size := count + SPARE_DIRECTIONS):
        values, vectors = np.linalg.eigh(matrix)
        return values[-count:], vectors[:, -count:]
    span = np.linalg.qr(matrix[:, np.argsort(matrix.diagonal())[-size:]])[0]
    span = np.linalg.qr(matrix @ span)[0]
    values, vectors = np.linalg.eigh(span.T @ matrix @ span)
    return values[-count:], span @ vectors[:, -count:]


def maximise(
    objective: Objective, point: Array, covariance: Covariance, bounds: Array, tolerance: float
) -> Array:
    """Return the peak within `bounds`, by BFGS from the inverse Hessian `covariance`.

    It is `point` itself where a step would gain too little to matter.
    """
    curvature, inverse = np.linalg.inv(covariance).diagonal(), covariance
    sizes = DIFFERENCE_STEP / np.sqrt(curvature)
    bias = curvature * sizes / 2  # of a forward difference

    def gradient_at(at: Array) -> Array:
        rises = np.array([objective(at + step) - objective(at) for step in np.diag(sizes)])
        slope = rises / sizes + bias
        return np.where(np.where(slope > 0, at >= bounds[1], at <= bounds[0]), 0.0, slope)

    gradient = gradient_at(point)
    for _ in range(MAX_STEPS):
        step = inverse @ gradient
        if gradient @ step / 2 < tolerance:
            break
        step *= min(1.0, LONGEST_STEP / np.abs(step).max())
        trials = (np.clip(point + step / 2**halved, *bounds) for halved in range(MAX_HALVINGS))
        better = next((each for each in trials if objective(each) > objective(point)), None)
        if better is None:
            break
        moved, point, before, gradient = better - point, better, gradient, gradient_at(better)
        if (bend := moved @ (before - gradient)) > 0:
            turn = np.eye(len(point)) - np.outer(moved, before - gradient) / bend
            inverse = turn @ inverse @ turn.T + np.outer(moved, moved) / bend
        else:
            inverse = 4 * inverse
    return point


def parameter_covariance(
    objective: Objective, point: Array, observations: Observations, guess: Covariance, crossed: bool
) -> Covariance:
    """Return minus the inverse Hessian, by differences. It is never wider than the prior.

    Unless `crossed`, only the Hessian's diagonal is found, and `guess` gives its correlations.
    """
    widths = np.array([each.sd for each in observations.parameters.values()])
    precision, peak = np.linalg.inv(guess), objective(point)
    steps = np.diag(np.clip(precision.diagonal() ** -0.5, 0.01, 0.5))
    ups, downs = ([objective(point + sign * step) for step in steps] for sign in (1, -1))
    own = np.maximum(2 * peak - np.array(ups) - np.array(downs), (steps.diagonal() / widths) ** 2)
    roots = np.sqrt(own / precision.diagonal())
    curvature = precision * np.outer(roots, roots)
    for a, b in combinations(range(len(point)), 2) if crossed else ():
        both = objective(point + steps[a] + steps[b]) + objective(point - steps[a] - steps[b])
        curvature[a, b] = curvature[b, a] = (
            2 * peak - both - curvature[a, a] - curvature[b, b]
        ) / 2
    ratios = widths / steps.diagonal()
    values, vectors = np.linalg.eigh(curvature * np.outer(ratios, ratios))
    root = widths[:, None] * vectors / np.sqrt(np.maximum(values, 1.0))
    return np.asarray(root @ root.T)


def noise_occam_factor(observations: Observations, point: Array, covariance: Covariance) -> float:
    """Return the log Occam factor of the parameters, by Laplace's method at their best `point`.

    That is log p(point) + log det(2 pi covariance) / 2, and at most 0.
    """
    volume = np.linalg.slogdet(math.tau * covariance)[1] / 2
    return min(observations.log_prior(point) + float(volume), 0.0)
