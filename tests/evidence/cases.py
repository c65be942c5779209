"""Small problems, and a dense float64 reference that shares no code with the engine."""

import torch

from occam.evidence.curvature import Curvature
from occam.evidence.hyperparameters import Options
from occam.evidence.likelihoods import Bernoulli, Categorical, Gaussian
from occam.evidence.network import Network, Prior
from occam.evidence.problem import Mode, Problem
from occam.evidence.tuning import Tuner

LIKELIHOODS = {"gaussian": Gaussian(0.7), "bernoulli": Bernoulli(), "categorical": Categorical(4)}


def planted(kind, n=60, d=5, hidden=(), dtype=torch.float64, seed=0, strength=4.0):
    generator = torch.Generator().manual_seed(seed)
    likelihood = LIKELIHOODS[kind]
    x = torch.randn(n, d, generator=generator, dtype=torch.float64) / d**0.5
    f = strength * x @ torch.randn(d, likelihood.outputs, generator=generator, dtype=x.dtype)
    noisy = f + torch.randn(f.shape, generator=generator, dtype=x.dtype)
    if kind == "gaussian":
        y = noisy[:, 0].to(dtype)
    else:
        y = (noisy[:, 0] > 0).long() if kind == "bernoulli" else noisy.argmax(1)
    return Problem(Network((d, *hidden, likelihood.outputs)), x.to(dtype), y), likelihood


def arbitrary_mode(kind, **shape):
    """Random weights, and a different precision for every tensor."""
    problem, likelihood = planted(kind, **shape)
    depth = problem.network.depth
    weights = torch.randn(problem.network.size, generator=torch.Generator().manual_seed(1))
    prior = Prior((0.05, 0.4, 0.9)[:depth], (1.5, 0.7, 0.1)[-depth:])
    return Mode(problem, likelihood, prior, 0.7 * weights.to(problem.x))


def tuned(problem, likelihood, method="exact", seed=0, **options):
    return Tuner(problem, likelihood, Curvature(method), Options(**options)).tune(seed)


def log_likelihood(mode, f):
    y = mode.problem.y
    if isinstance(mode.likelihood, Gaussian):
        return torch.distributions.Normal(f[:, 0], mode.likelihood.noise).log_prob(y.double())
    if isinstance(mode.likelihood, Bernoulli):
        return torch.distributions.Bernoulli(logits=f[:, 0]).log_prob(y.double())
    return torch.distributions.Categorical(logits=f).log_prob(y)


def as_function(mode):
    """Outputs as a function of the flat weights, and the precision of each weight."""
    module = mode.problem.network.module(mode.weights.double())
    shapes = {name: tensor.shape for name, tensor in module.named_parameters()}
    sizes = [shape.numel() for shape in shapes.values()]

    def outputs(weights):
        parts = zip(shapes.items(), weights.split(sizes), strict=True)
        tensors = {name: part.view(shape) for (name, shape), part in parts}
        return torch.func.functional_call(module, tensors, mode.problem.x.double())

    precisions = torch.tensor([mode.prior.weights, mode.prior.biases], dtype=torch.float64)
    return outputs, precisions.T.flatten().repeat_interleave(torch.tensor(sizes))


def dense_eigenvalues(mode):
    """Of D^-1/2 G D^-1/2, by automatic differentiation."""
    outputs, precision = as_function(mode)
    weights = mode.weights.double()
    f = outputs(weights)
    jacobian = torch.func.jacrev(outputs)(weights).flatten(0, 1) / precision.sqrt()
    hessian = torch.autograd.functional.hessian(
        lambda f: -log_likelihood(mode, f).sum(), f, vectorize=True
    ).reshape(f.numel(), f.numel())
    return torch.linalg.eigvalsh(jacobian.T @ hessian @ jacobian)
