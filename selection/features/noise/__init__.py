"""Choosing the noise model of a selection by its evidence.

`noise_choice` takes turns between `noise_search` and the searches for interactions. Each step of
the former fits, with `noise_fit`, a model that `noise_proposals` or `gross_errors` suggests. The
models themselves are in `occam.subsets.noise_models`.
"""
