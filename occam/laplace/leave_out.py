"""Each example's outputs had its group not been seen, by one Newton step from the mode.

Nothing is refitted, and the prior stays as it was tuned. For a linear model with Gaussian noise
the step is exact. Otherwise it is the approximate leave-one-out of Rad and Maleki (2020).
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from occam.laplace.approximations.dense import CHUNK_VALUES, DenseCurvature
from occam.laplace.fold_refits import own_outputs
from occam.laplace.groups import Fitted, Prediction
from occam.laplace.likelihoods import Outputs
from occam.laplace.lockstep import number
from occam.laplace.model import Mode, OutputCovariance
from occam.laplace.prior import WeightVectors
from occam.laplace.solver import conjugate_gradients
from occam.learner import NotApplicableError, Rows

_MAX_GROUP_VALUES = 8192  # the outputs of one group: their joint covariance then takes 512 MiB


def leave_groups_out(
    mode: Mode, curvature: DenseCurvature, groups: Rows
) -> tuple[Outputs, OutputCovariance]:
    """Return the mean and covariance of each example's outputs without its group, in float64.

    With S the posterior covariance of a group's outputs, W their Hessian and g their gradient,
    the covariance becomes S' = (I - S W)^-1 S, and the outputs move by -S' g.
    """
    fitted, y, outputs = mode.outputs.double(), mode.data.y, mode.likelihood.outputs
    gradient = mode.likelihood.gradient(fitted, y)
    roots = mode.likelihood.hessian_root(fitted, y).transposed()
    hessians = roots.mT @ roots
    f, covariance = fitted.clone(), torch.empty_like(hessians)
    for members in _batches_of_groups(groups, outputs):
        count, size = members.shape
        joint = curvature.output_covariance(mode.data.x[members.ravel()], size)
        by_row = joint.view(count, -1, size, outputs)
        taken = torch.einsum("gamc,gmcd->gamd", by_row, hessians[members]).reshape(joint.shape)
        without = torch.linalg.solve(torch.eye(size * outputs).to(joint) - taken, joint)
        f[members] -= (without @ gradient[members].view(count, -1, 1)).view(count, size, -1)
        blocks = without.reshape(count, size, outputs, size, outputs)
        covariance[members] = blocks.diagonal(dim1=1, dim2=3).movedim(-1, 1)
    return f, covariance


def leave_folds_out(
    mode: Mode, folds: Int[Tensor, " n"], share: float, max_steps: int
) -> tuple[Outputs, bool]:
    """Return each example's outputs without its fold, by one linear solve for each fold.

    The second value says whether conjugate gradients brought the residuals down to `share`.
    """
    steps, converged = fold_steps(mode, folds, share, max_steps)
    return (mode.outputs + own_outputs(mode.linearisation.jvp(steps), folds)).double(), converged


def fold_steps(
    mode: Mode, folds: Int[Tensor, " n"], share: float, max_steps: int
) -> tuple[WeightVectors, bool]:
    """Return the Newton step that takes each fold out, and whether their solves converged."""
    count = int(number(folds.max())) + 1
    inside = torch.nn.functional.one_hot(folds, count).to(mode.outputs)[:, :, None]
    lost = mode.linearisation.vjp(mode.residuals[:, None] * inside)
    return conjugate_gradients(mode, -lost, max_steps, share=share, kept=1 - inside)


def predict_grouped_folds(
    mode: Mode, folds: Int[Tensor, " n"], outputs_without: Callable[[Mode], Outputs]
) -> Prediction:
    """Return each example's prediction from the other folds, for labels that have groups.

    `outputs_without` gets the mode with the other folds' data, and gives the outputs of all the
    examples once it has been refitted. A fold's groups may have examples in the other folds too.
    """
    data, places, parts = mode.data, [], []
    assert data.groups is not None
    for fold in torch.unique(folds):
        inside = folds == fold
        rest = data[~inside]
        f = (outputs_without(mode.moved(data=rest)) if len(rest) else mode.outputs).double()
        seen = Fitted(data.groups[~inside], f[~inside], rest.y)
        parts.append(data.groups[inside].predict(mode.likelihood, f[inside], data.y[inside], seen))
        places.append(inside.nonzero()[:, 0])
    back = torch.cat(places).argsort()
    log_prob, response = (torch.cat(each)[back] for each in zip(*parts, strict=True))
    return log_prob, response


def leave_grouped_folds_out(
    mode: Mode, folds: Int[Tensor, " n"], share: float, max_steps: int
) -> Prediction:
    """Return `predict_grouped_folds` with one Newton step in place of each refit."""

    def stepped(rest: Mode) -> Outputs:
        rest = rest.moved(guide=mode.preconditioner)  # a fold changes the curvature little
        step, _ = conjugate_gradients(rest, rest.gradient[None], max_steps, share=share)
        return mode.outputs + mode.linearisation.jvp(step)[:, 0]

    return predict_grouped_folds(mode, folds, stepped)


def random_folds(groups: Rows, count: int) -> Rows:
    """Return a fold from 0 to `count` - 1 for each example, the same within a group."""
    codes = np.unique(groups, return_inverse=True)[1]
    folds: Rows = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % count
    return folds


def check_group_size(examples: int, outputs: int) -> None:
    """Refuse to leave out a group whose joint covariance is too large to hold."""
    if examples * outputs > _MAX_GROUP_VALUES:
        raise NotApplicableError(
            f"a group of {examples:,} examples is too large for the closed form. Use cv."
        )


def _batches_of_groups(groups: Rows, outputs: int) -> Iterator[Int[np.ndarray, "g m"]]:
    """Yield the positions of the members of some groups, which are all of one size."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    check_group_size(int(sizes.max()), outputs)
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        count = max(1, CHUNK_VALUES // (outputs * int(size)))
        yield from (members[start : start + count] for start in range(0, len(members), count))
