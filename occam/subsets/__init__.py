"""Bayesian variable selection over blocks of basis columns, in NumPy. Arrays in, numbers out.

A `BlockDesign` holds the blocks, and each has a prior scale of its own (automatic relevance
determination). `SubsetFitter` gives the Laplace evidence of any subset of them, and `select_subset`
finds the most probable subset and each block's inclusion probability.

From the bottom up:

- `block_design`, `glm_likelihoods`, `censored_likelihood` and `random_effects` are a model's parts.
- `interval_likelihood` and `survival_times` are those for ordered classes and times to an event.
- `gaussian_process` makes a block of a kernel, and tunes its length scales.
- `posterior_mode` and `mode_solvers` fit it under a fixed prior, by least squares or `newton`.
- `row_sample` and `sampled_newton` spare a long table most of its Hessians.
- `row_threads` shares out the chunks of such a table.
- `block_priors` and `subset_evidence` tune the priors, and give a subset's evidence.
- `noise_models`, `observations`, `noise_parameters` and `noise_tuning` do the same for the noise.
- `subset_search`, `subset_sampler` and `inclusion` work on the posterior over subsets.
- `signals` finds the credible sets and the discoveries in draws from it.
"""

from occam.subsets.block_design import Block, BlockDesign
from occam.subsets.glm_likelihoods import (
    CategoricalResponse,
    GaussianResponse,
    Likelihood,
    PoissonResponse,
)
from occam.subsets.inclusion import SubsetSelection, select_subset
from occam.subsets.subset_evidence import SubsetFit, SubsetFitter
from occam.subsets.subset_search import BetaBinomial, SubsetPrior, Uniform

__all__ = [
    "BetaBinomial",
    "Block",
    "BlockDesign",
    "CategoricalResponse",
    "GaussianResponse",
    "Likelihood",
    "PoissonResponse",
    "SubsetFit",
    "SubsetFitter",
    "SubsetPrior",
    "SubsetSelection",
    "Uniform",
    "select_subset",
]
