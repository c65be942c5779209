"""Laplace evidence: likelihoods, priors, curvature and solvers. Tensors in, numbers out."""
