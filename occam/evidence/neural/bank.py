"""Many small networks whose outputs are summed, trained as one batch (Bouchiat and others, 2024).

Each network is evaluated at a fixed set of points, and each row reads its nearest point, so the
cost of the networks does not grow with the rows. The prior is centred on the starting weights,
whose output layer is zero. A network that explains nothing therefore stays where it started, and
its Jacobian is neither fitted to the noise nor, as at zero weights, empty.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from occam.evidence.neural.observed import Latent, Observed
from occam.evidence.neural.units import gelu, tuned_variance

UNITS = 64
HIDDEN_VARIANCE = 1.0  # a unit may move its bend by about its own width
SHARPNESS = (2.0, 24.0)  # of a unit's bend: from gentle over the whole range to a tenth of it
SETTLED = 0.05  # the change in a log scale below which it counts as tuned
MAX_ROUNDS = 80
STEPS = 8  # of L-BFGS between updates of the curvature and the priors
DECREMENT = 0.01  # nats left to gain, for each network, at which the mode counts as found

Weights = Float[Tensor, "networks p"]
"""Each network's distance from its start: the hidden layer by input, then the output layer."""


@dataclass(frozen=True, eq=False)
class Bank:
    points: Float[Tensor, "networks points inputs"]
    """Between -1 and 1."""
    centring: Float[Tensor, "networks points points"]
    """Removes from a network's values what belongs to other terms, such as their mean."""
    cells: Int[Tensor, "networks n"]
    """The point of each row. One past the last point stands for a missing value, and reads 0."""
    outputs: int
    seed: int = 0

    @property
    def size(self) -> int:
        """The weights of one network."""
        return UNITS * (self.points.shape[2] + 1 + self.outputs)

    def start(self) -> Weights:
        return self.points.new_zeros(len(self.points), self.size)

    def prior(self, variances: Float[Tensor, " networks"]) -> Weights:
        """The variance of each weight, from that of each network's output layer.

        The hidden layer's is fixed. Were it tuned along, a strong effect would free the units to
        wander, and training would not settle.
        """
        prior = torch.full_like(self.start(), HIDDEN_VARIANCE)
        prior[:, self.outer] = variances[:, None]
        return prior

    @property
    def outer(self) -> slice:
        """Where the output layer lies among a network's weights."""
        return slice(-UNITS * self.outputs, None)

    def values(self, weights: Weights) -> Float[Tensor, "networks points c"]:
        summed, outer = self._layers(weights)
        units = torch.nn.functional.gelu(summed) / self._hidden[1]
        return self.centring @ (units @ outer) / math.sqrt(UNITS)

    def latent(self, weights: Weights) -> Latent:
        padded = torch.nn.functional.pad(self.values(weights), (0, 0, 0, 1))
        return padded.gather(1, self.cells[..., None].expand(-1, -1, self.outputs)).sum(0)

    def jacobian(self, weights: Weights) -> Float[Tensor, "networks points c p"]:
        summed, outer = self._layers(weights)
        units, slopes = (each / self._hidden[1] for each in gelu(summed))
        hidden = torch.einsum("fgi,fgk,fkc->fgcik", self._inputs, slopes, outer)
        identity = torch.eye(self.outputs).to(weights)
        last = torch.einsum("fgk,ca->fgcka", units, identity)
        raw = torch.cat([hidden.flatten(3), last.flatten(3)], dim=3) / math.sqrt(UNITS)
        return (self.centring @ raw.flatten(2)).view_as(raw)

    def gram(
        self, weights: Weights, curvature: Float[Tensor, "n c c"]
    ) -> Float[Tensor, "networks p p"]:
        """Each network's own block of the Gauss-Newton matrix."""
        count, points = self.points.shape[:2]
        summed = weights.new_zeros(count, points + 1, self.outputs, self.outputs)
        for total, cells in zip(summed, self.cells, strict=True):
            total.index_add_(0, cells, curvature)
        jacobian = self.jacobian(weights)
        return jacobian.flatten(1, 2).mT @ (summed[:, :points] @ jacobian).flatten(1, 2)

    def kernel(
        self, weights: Weights, variances: Float[Tensor, " networks"]
    ) -> Float[Tensor, "networks points points"]:
        """The prior covariance of the linearised networks' values, averaged over outputs."""
        flat = (self.jacobian(weights) * self.prior(variances).sqrt()[:, None, None]).flatten(2)
        return flat @ flat.mT / self.outputs

    def _layers(self, weights: Weights) -> tuple[Tensor, Tensor]:
        start = self._hidden[0]
        hidden, outer = weights[:, : start.numel()], weights[:, self.outer]
        summed = self._inputs @ (start + hidden.reshape(-1, *start.shape))
        return summed, outer.reshape(-1, UNITS, self.outputs)

    @cached_property
    def _inputs(self) -> Tensor:
        return torch.nn.functional.pad(self.points, (0, 1), value=1.0)

    @cached_property
    def _hidden(self) -> tuple[Float[Tensor, "inputs_and_bias units"], Float[Tensor, " units"]]:
        """The starting hidden layer, and each unit's slope, by which its output is divided.

        The same for every network and device, so that the order of columns decides nothing.
        """
        random = torch.Generator().manual_seed(self.seed)
        directions = torch.randn(self.points.shape[2], UNITS, generator=random)
        bends = 2 * (torch.arange(UNITS) + torch.rand(UNITS, generator=random)) / UNITS - 1
        low, high = SHARPNESS
        sharpness = low * (high / low) ** torch.rand(UNITS, generator=random)
        start = torch.cat([directions / directions.norm(dim=0), bends[None]]) * sharpness
        return start.to(self.points), sharpness.to(self.points)


@dataclass(frozen=True)
class Trained:
    weights: Weights
    variances: Float[Tensor, " networks"]
    """Of the prior of each network's output layer."""
    converged: bool

    @classmethod
    def untrained(cls, bank: Bank, typical: float = 1.0) -> Self:
        weights = bank.start()
        return cls(weights, weights.new_full((len(weights),), typical**2), False)


def train(
    bank: Bank,
    observed: Observed,
    offset: Latent,
    typical: float,
    advance: Callable[[float], None] = lambda share: None,
) -> Trained:
    """The mode, under priors tuned by the evidence with one block of curvature for each network.

    `offset` is added to the networks' sum. `typical` is the hyperprior's scale.
    """
    start = Trained.untrained(bank, typical)
    weights, variances = start.weights, start.variances
    identity = torch.eye(bank.size).to(weights)

    def loss_and_gradient(at: Weights) -> tuple[float, Weights]:
        at = at.detach().requires_grad_()
        with torch.enable_grad():
            latent = offset + bank.latent(at)
        density, slope = observed.density_and_slope(latent)
        pull = at.detach() / bank.prior(variances)
        gradient = pull - torch.autograd.grad(latent, at, slope)[0]
        return float((pull * at.detach()).sum()) / 2 - float(density.sum()), gradient

    for done in range(MAX_ROUNDS):
        gram = bank.gram(weights, observed.curvature(offset + bank.latent(weights)))
        factor = torch.linalg.cholesky(gram + identity / bank.prior(variances)[:, None])
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        if done:
            effective = (1 - root[..., bank.outer].square().sum(1) / variances[:, None]).sum(1)
            length = weights[:, bank.outer].square().sum(1)
            tuned = tuned_variance(variances, length, effective, typical)
            left = (root @ loss_and_gradient(weights)[1][..., None]).square().sum((1, 2)) / 2
            if left.max() < DECREMENT and (tuned / variances).log().abs().max() / 2 < SETTLED:
                advance(1 - done / MAX_ROUNDS)
                return Trained(weights, variances, True)
            variances = tuned
        weights = _descend(loss_and_gradient, weights, root)
        advance(1 / MAX_ROUNDS)
    return Trained(weights, variances, False)


def _descend(
    loss_and_gradient: Callable[[Weights], tuple[float, Weights]],
    start: Weights,
    root: Float[Tensor, "networks p p"],
) -> Weights:
    """L-BFGS in coordinates in which each network's own posterior is a standard normal."""
    moved = torch.zeros_like(start, requires_grad=True)

    def weights() -> Weights:
        return start + (moved.detach()[:, None] @ root)[:, 0]

    def closure() -> float:
        loss, gradient = loss_and_gradient(weights())
        moved.grad = (root @ gradient[..., None])[..., 0]
        return loss

    optimiser = torch.optim.LBFGS(
        [moved],
        max_iter=STEPS,
        max_eval=3 * STEPS,
        tolerance_change=DECREMENT / 10,
        line_search_fn="strong_wolfe",
    )
    optimiser.step(closure)  # type: ignore[no-untyped-call]
    return weights()
