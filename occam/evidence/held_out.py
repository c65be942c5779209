"""Each example's score under a model that did not see its fold, without refitting.

These give the paired error of a gap in evidence. They reuse the tuned prior and take one
Gauss-Newton step from the mode, so they are not a measure of generalisation.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from occam.evidence.preconditioner import Preconditioner
from occam.evidence.problem import Mode

_RESIDUAL_SHARE = 0.05  # an error bar needs one or two digits
_MAX_STEPS = 100

_Steps = Float[Tensor, "k p"]


def held_out_scores(mode: Mode, folds: Int[Tensor, " n"]) -> Float[Tensor, " n"]:
    """log p(y | f), where f is the output after the example's own fold is taken out."""
    inside = torch.nn.functional.one_hot(folds).to(mode.weights)[:, :, None]
    tangent, root = mode.tangent, mode.root

    def curvature_without_fold(steps: _Steps) -> _Steps:
        changes = root.times(root.transposed_times(tangent.push_forward(steps)))
        return tangent.pull_back(changes * (1 - inside)) + mode.precision * steps

    lost_pull = tangent.pull_back(mode.residuals[:, None] * inside)
    steps = _conjugate_gradients(curvature_without_fold, -lost_pull, Preconditioner(mode))
    outputs = tangent.outputs + (tangent.push_forward(steps) * inside).sum(1)
    return mode.likelihood.log_prob(outputs.double(), mode.problem.y)


def _conjugate_gradients(
    times: Callable[[_Steps], _Steps], targets: _Steps, precondition: Preconditioner
) -> _Steps:
    tiny = torch.finfo(targets.dtype).tiny
    solution, residual = torch.zeros_like(targets), targets
    direction = precondition(residual)
    size = (residual * direction).sum(1, keepdim=True)
    goal = _RESIDUAL_SHARE**2 * size.sum()
    for _ in range(_MAX_STEPS):
        if size.sum() <= goal:
            break
        product = times(direction)
        length = size / (direction * product).sum(1, keepdim=True).clamp(min=tiny)
        solution, residual = solution + length * direction, residual - length * product
        scaled = precondition(residual)
        previous, size = size, (residual * scaled).sum(1, keepdim=True)
        direction = scaled + size / previous.clamp(min=tiny) * direction
    return solution
