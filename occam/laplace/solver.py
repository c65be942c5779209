"""The two iterative solvers: L-BFGS for the mode, and conjugate gradients for G + D."""

import math
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from occam.laplace.likelihoods import HessianRoot
from occam.laplace.lockstep import batched, number, on_host, regroup, upload
from occam.laplace.matmul import product
from occam.laplace.model import Effort, Linearisation, Mode, Preconditioner
from occam.laplace.prior import Weights, WeightVectors

_MEMORY = 12  # pairs of steps that L-BFGS remembers
_FIRST_REFRESH = 5  # the preconditioner is rebuilt after this many steps, then ever more rarely
_REFRESH_GROWTH = 2.5
_SUFFICIENT_INCREASE = 1e-4  # Armijo's constant
_MAX_BACKTRACKS = 30
_DECREMENT_STEPS, _DECREMENT_SHARE = 40, 0.1  # one digit is enough to compare with a tolerance


def find_mode(start: Mode, effort: Effort) -> Mode:
    """Return the mode that is reached from `start`. Its `converged` says whether it is one."""
    mode = start.model.solve(start, effort) or lbfgs(start, effort.tolerance, effort.steps)
    if effort.check is None:
        return mode
    return replace(mode, converged=newton_decrement(mode) < effort.check)


def newton_decrement(mode: Mode) -> float:
    """Return g' (G + D)^-1 g / 2: the nats of log posterior that a Gauss-Newton step promises."""
    gradient = mode.gradient[None]
    step, _ = conjugate_gradients(mode, gradient, _DECREMENT_STEPS, share=_DECREMENT_SHARE)
    return number((step * gradient).sum()) / 2


def lbfgs(
    start: Mode, tolerance: float, max_steps: int, preconditioner: Preconditioner | None = None
) -> Mode:
    """Maximise the log posterior by preconditioned L-BFGS (Nocedal and Wright, 2006, chapter 7).

    It stops when the gradient promises less than `tolerance` nats. torch's L-BFGS can do neither
    that nor take a preconditioner. Unless one is given, the model's own is rebuilt on the way.
    """
    mode, refresh, memory, converged = start, 0, _Memory(start.weights), False
    for step in range(max_steps):
        if step == refresh:
            memory.rebuild(preconditioner or mode.preconditioner, mode.gradient)
            later = max(_FIRST_REFRESH, math.ceil(step * _REFRESH_GROWTH))
            refresh = max_steps if preconditioner else later
        shares, slope = memory.step()
        if max(slope, memory.promise) / 2 < tolerance:
            converged = True
            break
        following = _backtrack(mode, memory.combined(shares), slope)
        if following is None:
            break
        memory.add(following.weights - mode.weights, mode.gradient, following.gradient)
        mode = following
    regroup()
    return mode.at(mode.weights, converged=converged)


class _Memory:
    """The latest steps s and falls y of the gradient g, under a preconditioner P.

    Every L-BFGS step is a sum of P g, the s and the P y. The two-loop recursion needs only their
    inner products, which come back from the device together, once a step. P is applied once a
    step too.
    """

    def __init__(self, like: Weights) -> None:
        places = _MEMORY + 1  # a new pair is written before it is known to be of use
        self._basis = like.new_empty(1 + 2 * places, len(like))
        self._falls = like.new_empty(places, len(like))
        self._s_y, self._y_p_y = np.zeros((places, places)), np.zeros((places, places))
        self._kept: list[int] = []
        self._rows = 1

    @property
    def promise(self) -> float:
        """g' P g."""
        return float(self._with_gradient[0])

    def rebuild(self, precondition: Preconditioner, gradient: Weights) -> None:
        """Take another preconditioner, and keep the steps."""
        self._precondition, self._scale = precondition, 1.0
        self._basis[0], used = precondition(gradient), self._rows // 2
        for place in range(used):
            self._basis[2 + 2 * place] = precondition(self._falls[place])
        products = self._products(gradient, *self._falls[:used])
        self._with_gradient, self._y_p_y[:used, :used] = products[0], products[1:, 2::2]

    def add(self, move: Weights, before: Weights, gradient: Weights) -> None:
        """Record a step, with the gradients before and after it."""
        place = min(set(range(_MEMORY + 1)) - set(self._kept))
        self._rows, scaled = max(self._rows, 3 + 2 * place), self._precondition(gradient)
        self._basis[1 + 2 * place], self._basis[2 + 2 * place] = move, self._basis[0] - scaled
        self._basis[0], self._falls[place] = scaled, before - gradient
        self._with_gradient, with_fall = self._products(gradient, self._falls[place])
        used = self._rows // 2
        self._s_y[:used, place] = with_fall[1::2]
        self._y_p_y[:used, place] = self._y_p_y[place, :used] = with_fall[2::2]
        curvature, size = self._s_y[place, place], self._y_p_y[place, place]
        if curvature > 0 and size > 0:
            self._kept, self._scale = [*self._kept, place][-_MEMORY:], curvature / size
        else:  # the log posterior is convex along this step, so longer ones are in order
            self._scale *= 2

    def step(self) -> tuple[NDArray[np.float64], float]:
        """Return the share of each vector in the next step, and the slope along that step."""
        kept, shares = np.array(self._kept, dtype=int), np.zeros(self._rows)
        shares[0] = self._scale
        if len(kept):
            upper, y_p_y = np.triu(self._s_y[kept][:, kept]), self._y_p_y[kept][:, kept]
            first = np.linalg.solve(upper, self._with_gradient[1 + 2 * kept])
            with_falls = self._scale * (self._with_gradient[2 + 2 * kept] - y_p_y @ first)
            shares[1 + 2 * kept] = np.linalg.solve(upper.T, upper.diagonal() * first - with_falls)
            shares[2 + 2 * kept] = -self._scale * first
        return shares, float(shares @ self._with_gradient)

    def combined(self, shares: NDArray[np.float64]) -> Weights:
        """Return the sum of the vectors in these shares."""
        return _combined(shares, self._basis[: self._rows])

    def _products(self, *vectors: Weights) -> NDArray[np.float64]:
        return on_host(_inner_products(vectors, self._basis[: self._rows]))[0].double().numpy()


@batched
def _combined(shares: NDArray[np.float64], basis: WeightVectors) -> Weights:
    return product(upload(torch.as_tensor(shares), basis)[None], basis)[0]


@batched
def _inner_products(vectors: tuple[Weights, ...], basis: WeightVectors) -> Float[Tensor, "m k"]:
    return torch.cat([product(each[None], basis.T) for each in vectors])


def _backtrack(mode: Mode, direction: Weights, slope: float) -> Mode | None:
    """Shorten a full step until it gains. Where rounding hides the gain, the gradient decides."""
    rounding = 100 * torch.finfo(direction.dtype).eps * (1 + abs(mode.log_posterior))
    length = 1.0
    for _ in range(_MAX_BACKTRACKS):
        trial = mode.at(mode.weights.add(direction, alpha=length))
        loss = mode.log_posterior - trial.log_posterior
        if loss <= -_SUFFICIENT_INCREASE * length * slope:
            return trial
        if loss <= rounding and number(trial.gradient @ direction) > -0.8 * slope:
            return trial
        parabola = slope * length / (2 * (loss + slope * length)) if loss > 0 else 0.5
        length *= min(0.5, max(0.1, parabola))
    return None


def conjugate_gradients(
    mode: Mode,
    targets: WeightVectors,
    max_steps: int,
    *,
    share: float = 0.0,
    enough: float = 0.0,
    kept: Float[Tensor, "n k 1"] | None = None,
) -> tuple[WeightVectors, bool]:
    """Return (G + D)^-1 t for each target t, and whether the iteration converged.

    It stops when the residuals have fallen to `share` of their first size, or their mean squared
    size to `enough`, in the preconditioner's norm. With `kept`, each target has a G of its own,
    from the examples at which `kept` is 1.
    """
    solution, residual = torch.zeros_like(targets), targets
    direction = mode.preconditioner(residual)
    size = (residual * direction).sum(1, keepdim=True)
    left = number(size.mean())
    goal = max(share**2 * left, enough)
    for _ in range(max_steps):
        if left <= goal:
            break
        curved = _curved(mode.linearisation, mode.hessian_root, mode.precision, direction, kept)
        solution, residual = _advanced(solution, residual, direction, curved, size)
        direction, size = _conjugate(direction, size, residual, mode.preconditioner(residual))
        left = number(size.mean())
    regroup()
    return solution, left <= goal


@batched
def _curved(
    linearised: Linearisation,
    root: HessianRoot,
    precision: Weights,
    vectors: WeightVectors,
    kept: Tensor | None,
) -> WeightVectors:
    """Return (G + D) v for each vector v."""
    changes = root.hessian_times(linearised.jvp(vectors))
    return linearised.vjp(changes if kept is None else changes * kept) + precision * vectors


@batched
def _advanced(
    solution: Tensor, residual: Tensor, direction: Tensor, curved: Tensor, size: Tensor
) -> tuple[WeightVectors, WeightVectors]:
    """Return the solutions and their residuals at the minimum along each direction."""
    bend = (direction * curved).sum(1, keepdim=True)
    length = size / bend.clamp(min=torch.finfo(bend.dtype).tiny)
    return solution + length * direction, residual - length * curved


@batched
def _conjugate(
    direction: Tensor, previous: Tensor, residual: Tensor, scaled: Tensor
) -> tuple[WeightVectors, Tensor]:
    """Return the next directions, and the residuals' squared sizes in the preconditioner's norm."""
    size = (residual * scaled).sum(1, keepdim=True)
    return scaled + size / previous.clamp(min=torch.finfo(size.dtype).tiny) * direction, size
