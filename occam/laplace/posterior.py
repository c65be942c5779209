"""`fit`, and what it returns: the Laplace posterior N(w, (G + D)^-1) with its evidence."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from occam.laplace.approximations import Approximation
from occam.laplace.approximations.dense import CHUNK_VALUES, DenseCurvature, dense_curvature
from occam.laplace.approximations.lanczos import MAX_SOLVER_STEPS, Lanczos, require_convergence
from occam.laplace.caching import cached_property
from occam.laplace.curvature import Curvature, CurvatureCost
from occam.laplace.fold_refits import refit_folds
from occam.laplace.groups import Fitted, Prediction
from occam.laplace.leave_out import (
    fold_steps,
    leave_folds_out,
    leave_grouped_folds_out,
    leave_groups_out,
    random_folds,
)
from occam.laplace.likelihoods import Gaussian, Labels, Likelihood, Outputs, OutputVectors
from occam.laplace.lockstep import on_host
from occam.laplace.model import (
    Effort,
    IntegratedEffects,
    LabelledData,
    Linearisation,
    Mode,
    Model,
    OutputCovariance,
)
from occam.laplace.predictive import average_likelihood
from occam.laplace.prior import GaussianPrior, Weights, WeightVectors
from occam.laplace.solver import find_mode
from occam.learner import FittedModel, NotApplicableError, Rows, Scored

Edge = Literal["strong prior", "weak prior", "noise floor"]

# A dense covariance may cost tenths of a second. With one output it may cost far more, since
# conjugate gradients then save less, and a regression has no other leave-one-out.
_DENSE_OPERATIONS, _DENSE_OPERATIONS_ONE_OUTPUT = 2e9, 1e12
_COVARIANCE_DRAWS = 48  # they give each variance to a fifth, and the errors average out
_FOLDS, _FOLD_SHARE = 16, 0.02  # groups are left out in so many sets, since each costs a solve
# An error bar needs only one or two digits. But an unfinished solve falls short of the step, and at
# a share of 0.1 the bar of a nearly separable problem can be a fifth too narrow.
ROUGH_SHARE, _ROUGH_STEPS = 0.05, 100
_START_SHARE = 0.1  # of a step from which a refit goes on
_DRAW_ELEMENTS = 2**20
_MAX_DRAWS = 2**20  # so that the batches of two seeds never share a stream


@dataclass(frozen=True)
class Evidence:
    """The Laplace approximation to log p(y), in total nats: log_evidence = fit + occam."""

    fit: float
    """log p(y | w) at the mode w."""
    occam_prior: float
    """-(w - m)' D (w - m) / 2: the penalty for weights that are far from the prior's mean."""
    occam_curvature: float
    """-log det(I + D^-1 G) / 2: the penalty for a posterior that is narrower than the prior."""
    effective_parameters: float
    curvature: str
    """The method that computed the determinant."""
    converged: bool
    """Whether the mode, the determinant and any search for the prior all converged."""
    edge: Edge | None = None
    """The boundary on which the search for the prior ended, if it did."""
    stderr: float = 0.0

    @property
    def at_edge(self) -> bool:
        """Whether the search for the prior ended on a boundary."""
        return self.edge is not None

    @property
    def occam(self) -> float:
        """The whole Occam penalty, which is never positive."""
        return self.occam_prior + self.occam_curvature

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        return self.fit + self.occam


def evidence_at(mode: Mode, approximation: Approximation) -> Evidence:
    """Return the Laplace evidence at `mode`, as it stands."""
    curvature = approximation.at(mode)
    return Evidence(
        fit=mode.fit,
        occam_prior=mode.occam_prior,
        occam_curvature=-curvature.log_det / 2,
        effective_parameters=curvature.effective_parameters,
        curvature=approximation.method,
        converged=mode.converged and curvature.converged,
        stderr=curvature.stderr / 2,
    )


def fit(
    model: Model,
    likelihood: Likelihood,
    prior: GaussianPrior,
    data: LabelledData,
    rows: Rows | None = None,
    *,
    approximation: Approximation | None = None,
    effort: Effort | None = None,
    start: Weights | None = None,
    seed: int = 0,
) -> "Posterior":
    """Return the Laplace posterior of a model's weights under a given prior.

    It is fitted to `rows` of the data, by default all, and can predict the others. The solver sets
    out from the weights `start`, or else afresh from `seed`. By default the problem's size chooses
    between exact and Lanczos curvature, and the model chooses the `effort`.
    """
    if rows is not None:
        rows = np.ascontiguousarray(rows)  # torch cannot index by a reversed view
    fitted = data if rows is None else data[rows]
    approximation = approximation or cheapest_approximation(model, likelihood, len(fitted))
    needed = effort or model.effort(fitted, approximation.method)
    coordinates = model.coordinates(fitted)
    weights = model.zeros(fitted) if start is None else start
    mode = coordinates.enter(Mode(model, likelihood, prior, fitted, weights))
    if start is None:
        mode = mode.model.start_afresh(mode, seed, needed)
    mode = find_mode(mode, needed)
    rows = np.arange(len(data)) if rows is None else rows
    return Posterior(coordinates.restore(mode), data, rows, approximation, effort, solved=mode)


def cheapest_approximation(model: Model, likelihood: Likelihood, count: int) -> Approximation:
    """Return the cheaper of exact and Lanczos curvature for `count` examples."""
    return Approximation(model.curvature_cost(count, likelihood.outputs).method)


@dataclass(frozen=True, eq=False)
class Posterior(FittedModel):
    """The Gaussian at a mode, with its evidence and its predictions for any rows of `data`.

    Predictions that average over it use the model linearised at the mode (Immer, Korzepa and
    Bauer, 2021).
    """

    mode: Mode
    """Its own data are `data[rows]`."""
    data: LabelledData
    """Every row, held-out ones included, under one scaling."""
    rows: Rows
    approximation: Approximation
    effort: Effort | None = None
    """The effort of a `refit`. By default the model chooses it."""
    known: Evidence | None = None
    """The evidence, if it has been computed before."""
    solved: Mode | None = None
    """The mode in the solver's coordinates, where a full determinant is the same but cheaper."""

    # The evidence

    @cached_property
    def evidence(self) -> Evidence:
        """The evidence of `data.y` at `rows`. It is computed when first asked for."""
        mode = self.solved if self.solved and self.approximation.is_full else self.mode
        return self.known or evidence_at(mode, self.approximation)

    @property
    def log_evidence(self) -> float:
        return self.evidence.log_evidence + float(self.data.log_jacobian(self.rows).sum())

    @property
    def converged(self) -> bool:
        needs_evidence = self.known or self.approximation.method == "lanczos"
        return self.evidence.converged if needs_evidence else self.mode.converged

    @property
    def stderr(self) -> float:
        return self.evidence.stderr

    def flagged(self, converged: bool, edge: Edge | None = None) -> "Posterior":
        """Return the posterior with the outcome of the search that chose its hyperparameters."""
        converged = converged and self.evidence.converged
        return replace(self, known=replace(self.evidence, converged=converged, edge=edge))

    def under(self, approximation: Approximation) -> "Posterior":
        """Return the same mode under another approximation of the curvature."""
        return replace(self, approximation=approximation, known=None)

    def refit(self, rows: Rows, strength: float = 1.0, seed: int | None = None) -> "Posterior":
        """Return the fit to other rows, with the prior's tuned precisions times `strength`.

        The scaling and the noise stay. It sets out from this mode, or afresh from `seed`.
        """
        return fit(
            self.model,
            self.likelihood,
            self.mode.prior.scaled(strength),
            self.data,
            rows,
            approximation=self.approximation,
            effort=self.effort,
            start=self.weights if seed is None else None,
            seed=seed or 0,
        )

    # The model at the mode

    @property
    def model(self) -> Model:
        """The model whose weights these are."""
        return self.mode.model

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, with its fitted noise."""
        return self.mode.likelihood

    @property
    def weights(self) -> Weights:
        """The most probable weights."""
        return self.mode.weights

    @property
    def effects(self) -> IntegratedEffects | None:
        """The random effects that were integrated out, if there are any."""
        return self.mode.effects

    def labels(self, rows: Rows) -> Labels:
        """Return the rows' labels as the likelihood reads them."""
        return self.data.y[rows]

    def outputs(self, weights: Weights, rows: Rows) -> Outputs:
        """Return the rows' outputs, as a differentiable function of the weights."""
        return self.model.outputs(weights, self.data.x[rows])

    def linearise(self, rows: Rows) -> Linearisation:
        """Return the model linearised at the mode, on these rows."""
        return self.mode.linearise(self.mode.data.x if rows is self.rows else self.data.x[rows])

    def log_likelihoods(self, weights: Weights, rows: Rows) -> Float[Tensor, " n"]:
        """Return the log-likelihood of each row on its own, differentiably in the weights."""
        self.data.require_independent("training in minibatches")
        f, y = self.outputs(weights, rows), self.labels(rows)
        if self.effects is None:
            return self.likelihood.log_prob(f, y)
        return average_likelihood(self.likelihood, f, self.effects.prior_covariance(rows), y)[0]

    # The covariance

    @cached_property
    def curvature(self) -> Curvature:
        """The curvature behind draws and predictions, chosen for the many solves that they take."""
        mode, outputs = self.mode, self.likelihood.outputs
        if mode.effects:
            return mode.effects.curvature
        if not (self.approximation.is_full or self.model.affords_full_covariance):
            return self.approximation.at(mode)
        values = len(self.rows) * outputs
        side = min(len(self.weights), values)
        negligible = _DENSE_OPERATIONS_ONE_OUTPUT if outputs == 1 else _DENSE_OPERATIONS
        if CurvatureCost(values * side**2, 0, 8 * side**2, negligible).method == "exact":
            return dense_curvature(mode)
        return Lanczos(mode, effective_parameters=self.evidence.effective_parameters)

    def output_covariance(self, rows: Rows) -> OutputCovariance:
        """Return J (G + D)^-1 J' for each row in float64: exactly if dense, and else from draws."""
        if isinstance(self.curvature, DenseCurvature):
            parts = torch.split(self.data.x[rows], max(1, CHUNK_VALUES // self.likelihood.outputs))
            return torch.cat([self.curvature.output_covariance(x, 1) for x in parts])
        draws = self.linearise(rows).jvp(self._covariance_draws).double()
        return draws.mT @ draws / _COVARIANCE_DRAWS

    def draws(self, rows: Rows, count: int, seed: int) -> Iterator[OutputVectors]:
        """Yield batches of the model's own outputs in float64, under weights that are drawn."""
        values = max(len(self.rows), len(rows)) * self.likelihood.outputs
        size = max(1, _DRAW_ELEMENTS // max(len(self.weights), values))
        linearised = self.linearise(rows) if self.model.is_linear else None
        for start in range(0, count, size):
            steps = self.curvature.sample(min(size, count - start), seed * _MAX_DRAWS + start)
            steps = steps.to(self.weights)
            with torch.no_grad():
                if linearised is None:
                    f = torch.stack([self.outputs(self.weights + each, rows) for each in steps], 1)
                else:
                    f = linearised.outputs[:, None] + linearised.jvp(steps)
            yield f.double()

    @cached_property
    def _covariance_draws(self) -> WeightVectors:
        return self.curvature.sample(_COVARIANCE_DRAWS, seed=0).to(self.weights)

    # Predictions

    def at_mode(self, rows: Rows) -> Scored:
        if self.effects:
            return self._shifted(rows, *self.effects.predicted(rows, averaged=False))
        if self.data.groups is not None:
            return self.scored(
                rows, self._in_groups(rows, self.weights.new_zeros(1, len(self.weights)))
            )
        return self._scored(rows, self.linearise(rows).outputs.double())

    def averaged(self, rows: Rows) -> Scored:
        if self.effects:
            return self._shifted(rows, *self.effects.predicted(rows, averaged=True))
        if self.data.groups is not None:
            draws = self._covariance_draws
            return self.scored(rows, self._in_groups(rows, torch.cat([draws, -draws])))
        covariance = self.output_covariance(rows)
        return self._scored(rows, self.linearise(rows).outputs.double(), covariance)

    def predict(self, rows: Rows) -> Scored:
        is_averaged = self.effects or isinstance(self.likelihood, Gaussian)
        return self.averaged(rows) if is_averaged else self.at_mode(rows)

    def leave_one_out(self, groups: Rows) -> Scored:
        if self.effects:
            return self._shifted(self.rows, *self.effects.left_out(groups))
        if self.data.groups is not None:
            folds = torch.as_tensor(random_folds(groups, _FOLDS), device=self.weights.device)
            found = leave_grouped_folds_out(self.mode, folds, _FOLD_SHARE, MAX_SOLVER_STEPS)
            return self.scored(self.rows, found)
        is_gaussian = isinstance(self.likelihood, Gaussian)
        if isinstance(self.curvature, DenseCurvature):
            f, covariance = leave_groups_out(self.mode, self.curvature, groups)
            return self._scored(self.rows, f, covariance if is_gaussian else None)
        if is_gaussian:
            raise NotApplicableError("the closed form needs too large a matrix here. Use cv.")
        folds = torch.as_tensor(random_folds(groups, _FOLDS), device=self.weights.device)
        f, converged = leave_folds_out(self.mode, folds, _FOLD_SHARE, MAX_SOLVER_STEPS)
        require_convergence(converged)
        return self._scored(self.rows, f)

    @property
    def leave_one_out_caveat(self) -> str | None:
        if self.data.groups is not None:
            return f"the examples depend on each other, so they were taken out in {_FOLDS} sets"
        if self.curvature.method == "exact":
            return None
        return f"too large for the closed form, so groups were taken out in {_FOLDS} sets"

    def held_out_scores(self, folds: Rows, share: float = ROUGH_SHARE) -> NDArray[np.float64]:
        """Return roughly each fitted row's log score without its fold, in the labels' own units.

        They give the paired error of a gap in evidence. `share` is the solver's relative error.
        """
        return self.held_out_predictions(folds, share).log_prob

    def scored(self, rows: Rows, prediction: Prediction) -> Scored:
        """Return a prediction that the data's groups made for these rows, in their own units."""
        assert self.data.groups is not None
        (log_prob, response), y = prediction, self.labels(rows)
        scores = log_prob.cpu().numpy() + self.data.log_jacobian(rows)
        if response.ndim == 1:
            return Scored(scores, *self.data.in_own_units(rows, response, response[:, None], None))
        guess = self.data.groups[rows].guess(response, y)
        return Scored(scores, guess.cpu().numpy(), y.cpu().numpy())

    def _in_groups(self, rows: Rows, steps: WeightVectors) -> Prediction:
        """Return the rows' prediction within their groups, averaged over steps from the mode."""
        assert self.data.groups is not None
        assert self.mode.data.groups is not None
        groups, y, fitted = self.data.groups[rows], self.labels(rows), self.mode.data
        new, own = (
            (each.outputs[:, None] + each.jvp(steps)).double().unbind(1)
            for each in (self.linearise(rows), self.mode.linearisation)
        )
        parts = [
            groups.predict(self.likelihood, f, y, Fitted(self.mode.data.groups, seen, fitted.y))
            for f, seen in zip(new, own, strict=True)
        ]
        log_probs, responses = (torch.stack(each) for each in zip(*parts, strict=True))
        shared = groups.scored_together
        log_mean = (shared * log_probs).logsumexp(0) - math.log(len(steps))
        return log_mean / shared, responses.mean(0)

    def _shifted(self, rows: Rows, shift: Outputs, covariance: OutputCovariance) -> Scored:
        return self._scored(rows, self.outputs(self.weights, rows) + shift, covariance)

    def _scored(self, rows: Rows, f: Outputs, covariance: OutputCovariance | None = None) -> Scored:
        """Return the predictions of these outputs, averaged over their covariance if given."""
        y = self.labels(rows)
        if covariance is None:
            log_prob, response = self.likelihood.log_prob(f, y), self.likelihood.response(f)
        else:
            log_prob, response = average_likelihood(self.likelihood, f, covariance, y)
        if response.ndim == 2:
            scores, *classes = (
                it.numpy() for it in on_host(log_prob, response.argmax(1), y.long())
            )
            return Scored(scores + self.data.log_jacobian(rows), *classes)
        scores = on_host(log_prob)[0].numpy() + self.data.log_jacobian(rows)
        return Scored(scores, *self.data.in_own_units(rows, response, f, covariance))

    def held_out_predictions(self, folds: Rows, share: float = _FOLD_SHARE) -> Scored:
        """Return each fitted row's prediction after one Newton step that takes its fold out."""
        mode, folds_here = (
            self.in_solver_coordinates,
            torch.tensor(folds, device=self.weights.device),
        )
        if mode.data.groups is not None:
            found = leave_grouped_folds_out(mode, folds_here, share, _ROUGH_STEPS)
            return self.scored(self.rows, found)
        return self._scored(self.rows, leave_folds_out(mode, folds_here, share, _ROUGH_STEPS)[0])

    def refitted_predictions(self, folds: Rows, effort: Effort, warm: bool) -> Scored:
        """Return each fitted row's prediction after a refit without its fold.

        The model is linear and the rows are independent. `warm` refits go on from a Newton step,
        and others set out from zero.
        """
        mode = self.in_solver_coordinates
        folds_here = torch.tensor(folds, device=self.weights.device)
        if warm:
            starts = mode.weights + fold_steps(mode, folds_here, _START_SHARE, _ROUGH_STEPS)[0]
        else:
            starts = mode.weights.new_zeros(int(folds.max()) + 1, len(mode.weights))
        return self._scored(self.rows, refit_folds(mode, folds_here, starts, effort).double())

    @property
    def in_solver_coordinates(self) -> Mode:
        """The mode in the coordinates in which refits are quickest."""
        return self.solved or self.model.coordinates(self.mode.data).enter(self.mode)
