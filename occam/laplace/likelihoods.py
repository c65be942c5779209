"""Likelihoods p(y | f) of labels given a model's outputs, with their first two derivatives.

Shapes are written with n for examples, c for the outputs of one example, and k for vectors.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn.functional import logsigmoid

from occam.laplace.lockstep import batched, stackable

NOISE_FLOOR = 1e-3
"""The least noise, as a share of the labels' deviation. It gives a perfect fit finite evidence."""

Outputs = Float[Tensor, "n c"]
Labels = Shaped[Tensor, " n"]
OutputVectors = Float[Tensor, "n k c"]
"""`k` vectors, each with an entry for every output of every example."""


@stackable
@dataclass(frozen=True)
class HessianRoot:
    """For each example, a matrix L such that L L' is the Hessian of -log p(y | f) in f.

    L = diag(scale) - mean scale'. Only the softmax has a `mean`: its class probabilities, which
    are the square of `scale`.
    """

    scale: Float[Tensor, "n 1 c"]
    mean: Float[Tensor, "n 1 c"] | None = None

    def __getitem__(self, rows: slice) -> "HessianRoot":
        return HessianRoot(self.scale[rows], None if self.mean is None else self.mean[rows])

    @batched
    def times(self, vectors: OutputVectors) -> OutputVectors:
        """Return L v for each vector v."""
        scaled = self.scale * vectors
        return scaled if self.mean is None else scaled.addcmul(self.mean, _total(scaled), value=-1)

    @batched
    def transposed_times(self, vectors: OutputVectors) -> OutputVectors:
        """Return L' v for each vector v."""
        if self.mean is not None:
            vectors = vectors - _total(self.mean * vectors)
        return self.scale * vectors

    @batched
    def hessian_times(self, vectors: OutputVectors) -> OutputVectors:
        """Return L L' v for each vector v."""
        if self.mean is None:
            return self.scale.square() * vectors
        weighted = self.mean * vectors
        return weighted.addcmul(self.mean, _total(weighted), value=-1)

    def transposed(self) -> Float[Tensor, "n c c"]:
        """Return L' of each example as a matrix."""
        count, _, outputs = self.scale.shape
        return self.times(identity(outputs, self.scale).expand(count, -1, -1))

    def hessian_along(self, basis: Float[Tensor, "c c"]) -> Float[Tensor, "n c"]:
        """Return the diagonal of basis' L L' basis for each example."""
        along = self.scale[:, 0].square() @ basis.square()
        return along if self.mean is None else (along - (self.mean[:, 0] @ basis) ** 2).clamp(min=0)

    @batched
    def summed_hessian(self) -> Float[Tensor, "c c"]:
        """Return the sum of L L' over the examples, in float64."""
        total = self.scale.double().square().sum((0, 1)).diag_embed()
        if self.mean is not None:
            total -= self.mean[:, 0].double().T @ self.mean[:, 0].double()
        return total


@dataclass(frozen=True)
class MatrixHessianRoot(HessianRoot):
    """A root without that structure: `scale` holds the whole matrix L of each example."""

    scale: Float[Tensor, "n c c"]

    def __getitem__(self, rows: slice) -> "MatrixHessianRoot":
        return MatrixHessianRoot(self.scale[rows])

    def times(self, vectors: OutputVectors) -> OutputVectors:
        return vectors @ self.scale.mT

    def transposed_times(self, vectors: OutputVectors) -> OutputVectors:
        return vectors @ self.scale

    def hessian_times(self, vectors: OutputVectors) -> OutputVectors:
        return self.times(self.transposed_times(vectors))

    def hessian_along(self, basis: Float[Tensor, "c c"]) -> Float[Tensor, "n c"]:
        return (basis.T @ self.scale).square().sum(2)

    def summed_hessian(self) -> Float[Tensor, "c c"]:
        return torch.einsum("nak,nbk->ab", self.scale.double(), self.scale.double())


def identity(size: int, like: Tensor) -> Float[Tensor, "size size"]:
    """Return the identity matrix in the dtype and on the device of `like`."""
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _total(vectors: OutputVectors) -> Float[Tensor, "n k 1"]:
    """Sum over the outputs by a product, which on so short an axis is several times faster."""
    return vectors @ vectors.new_ones(vectors.shape[-1], 1)


class Likelihood(ABC):
    """The distribution of one example's label, given its outputs."""

    is_narrow: ClassVar[bool] = False
    """Whether it can be too narrow in f for a fixed grid to integrate, as for a large count."""

    if TYPE_CHECKING:

        @property
        def outputs(self) -> int:
            """How many outputs a model needs for one example."""

    @property
    def max_log_prob(self) -> float:
        """An upper bound on `log_prob`: its value for an example that is fitted perfectly."""
        return 0.0

    @abstractmethod
    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        """Return log p(y | f) for each example."""

    @abstractmethod
    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        """Return the gradient of `log_prob` in f."""

    def log_prob_and_gradient(self, f: Outputs, y: Labels) -> tuple[Float[Tensor, " n"], Outputs]:
        """Return both, as each step of a solver needs them."""
        return self.log_prob(f, y), self.gradient(f, y)

    @abstractmethod
    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        """Return the root of minus the Hessian of `log_prob`. No canonical link needs `y`."""

    @abstractmethod
    def response(self, f: Outputs) -> Tensor:
        """Return each example's expected label, or the probabilities of all its classes."""


@stackable
@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Real labels y ~ N(f, noise^2)."""

    noise: float = 1.0
    outputs = 1

    @property
    def max_log_prob(self) -> float:
        return -math.log(self.noise * math.sqrt(math.tau))

    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        residual = (y - f[:, 0]) / self.noise
        return self.max_log_prob - 0.5 * residual.square()

    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        return (y[:, None] - f) / self.noise**2

    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        return HessianRoot(torch.full_like(f, 1 / self.noise)[:, None])

    def response(self, f: Outputs) -> Float[Tensor, " n"]:
        return f[:, 0]


@stackable
@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts y ~ Poisson(exp(f))."""

    outputs = 1

    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        return y * f[:, 0] - f[:, 0].exp() - torch.lgamma(y + 1.0)

    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        return y[:, None] - f.exp()

    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        return HessianRoot((f / 2).exp()[:, None])

    def response(self, f: Outputs) -> Float[Tensor, " n"]:
        return f[:, 0].exp()


@stackable
@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Labels 0 and 1, with p(y = 1) = sigmoid(f)."""

    outputs = 1

    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        return logsigmoid((2 * y - 1) * f[:, 0])

    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        sign = 2 * y[:, None] - 1
        return sign * torch.sigmoid(-sign * f)

    def log_prob_and_gradient(self, f: Outputs, y: Labels) -> tuple[Float[Tensor, " n"], Outputs]:
        sign = (2 * y[:, None] - 1).to(f.dtype)
        margins = sign * f
        return logsigmoid(margins[:, 0]), sign * torch.sigmoid(-margins)

    @batched
    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        return HessianRoot((torch.sigmoid(f) * torch.sigmoid(-f)).sqrt()[:, None])

    def response(self, f: Outputs) -> Float[Tensor, "n 2"]:
        return torch.cat([-f, f], dim=1).sigmoid()


@stackable
@dataclass(frozen=True)
class Categorical(Likelihood):
    """Labels 0 to `outputs` - 1, with the probabilities softmax(f)."""

    outputs: int = 2

    # torch takes a softmax faster down long columns than along short rows, hence the transposes.
    def log_prob(self, f: Outputs, y: Labels) -> Float[Tensor, " n"]:
        return f.T.log_softmax(0).gather(0, y[None])[0]

    def gradient(self, f: Outputs, y: Labels) -> Outputs:
        return self.log_prob_and_gradient(f, y)[1]

    def log_prob_and_gradient(self, f: Outputs, y: Labels) -> tuple[Float[Tensor, " n"], Outputs]:
        logs = f.T.log_softmax(0)
        gradient = logs.exp().neg().scatter_add(0, y[None], f.new_ones(1, len(f)))
        return logs.gather(0, y[None])[0], gradient.T

    @batched
    def hessian_root(self, f: Outputs, y: Labels | None = None) -> HessianRoot:
        p = f.softmax(-1)[:, None]
        return HessianRoot(p.sqrt(), p)

    def response(self, f: Outputs) -> Float[Tensor, "n c"]:
        return f.softmax(-1)


def for_classes(count: int) -> Likelihood:
    """Return the likelihood of `count` classes: two share one logit, and more have one each."""
    return Bernoulli() if count == 2 else Categorical(int(count))


def noise_precision(likelihood: Likelihood) -> float:
    """Return 1 / noise^2, by which a Gaussian likelihood's curvature scales; 1 for any other."""
    return likelihood.noise**-2 if isinstance(likelihood, Gaussian) else 1.0
