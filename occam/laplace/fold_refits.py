"""The refits of a linear model without each of its folds, found together.

They are independent problems on the same inputs, so they are stacked into one. Each step then
reads the inputs once, and waits for the device as seldom as the step of a single fit does.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from occam.laplace.likelihoods import Outputs, OutputVectors
from occam.laplace.lockstep import batched, stackable
from occam.laplace.model import Effort, LabelledData, Linearisation, Mode, Model, Preconditioner
from occam.laplace.prior import GaussianPrior, Weights, WeightVectors
from occam.laplace.solver import lbfgs


def refit_folds(
    whole: Mode, folds: Int[Tensor, " n"], starts: WeightVectors, effort: Effort
) -> Outputs:
    """Return each example's outputs at the mode without its fold, under the prior of `whole`.

    `starts` has the weights from which each fold sets out. The tolerance is on their sum.
    """
    count, device = len(starts), folds.device
    others = torch.arange(count - 1, device=device)
    firsts = count * torch.arange(len(folds), device=device)[:, None]
    kept = (firsts + others + (others >= folds[:, None])).flatten()
    mean = None if whole.prior.mean is None else whole.prior.mean.repeat(count)
    prior = GaussianPrior(whole.precision.repeat(count), mean=mean)
    data = LabelledData(kept, whole.data.y[kept // count])
    start = Mode(_Stack(whole, count), whole.likelihood, prior, data, starts.flatten())
    found = lbfgs(start, effort.tolerance, effort.steps, start.preconditioner)
    return own_outputs(whole.linearisation.jvp(found.weights.view(count, -1)), folds)


def own_outputs(outputs: Float[Tensor, "n k c"], folds: Int[Tensor, " n"]) -> Outputs:
    """Return for each example the outputs that belong to its own fold."""
    return outputs[torch.arange(len(folds), device=folds.device), folds]


@dataclass(frozen=True, eq=False)
class _Stack(Model):
    """`count` copies of a linear model. Input i * count + j is example i, for the j-th copy."""

    whole: Mode
    count: int

    @property
    def size(self) -> int:
        return self.count * len(self.whole.weights)

    def outputs(self, weights: Weights, x: Tensor) -> Outputs:
        return self.linearise(weights, x).outputs

    def linearise(self, weights: Weights, x: Tensor) -> "_StackPass":
        return _stack_pass(self.whole.linearisation, self.count, weights, x)

    def preconditioner(self, mode: Mode) -> Preconditioner:
        """Return that of the whole, from which a fold differs little."""
        own, size = self.whole.preconditioner, len(self.whole.weights)
        return lambda vectors: own(vectors.view(-1, size)).reshape(vectors.shape)


@batched
def _stack_pass(whole: Linearisation, count: int, weights: Weights, x: Tensor) -> "_StackPass":
    outputs = whole.jvp(weights.view(count, -1)).flatten(0, 1)
    return _StackPass(whole, count, x, outputs.index_select(0, x))


@stackable
@dataclass(frozen=True, eq=False)
class _StackPass:
    whole: Linearisation
    copies: int
    inputs: Int[Tensor, " m"]
    outputs: Outputs

    def jvp(self, vectors: WeightVectors) -> OutputVectors:
        changes = (self.whole.jvp(each.view(self.copies, -1)).flatten(0, 1) for each in vectors)
        return torch.stack([each[self.inputs] for each in changes], dim=1)

    def vjp(self, vectors: OutputVectors) -> WeightVectors:
        count, outputs = self.whole.outputs.shape
        found = []
        for each in vectors.unbind(1):
            spread = each.new_zeros(count * self.copies, outputs)
            spread = spread.scatter_add(0, self.inputs[:, None].expand_as(each), each)
            found.append(self.whole.vjp(spread.view(count, self.copies, outputs)).flatten())
        return torch.stack(found)
