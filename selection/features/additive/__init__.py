"""The additive model: a sum of one term for each column, and one for each interacting pair.

`terms` builds the basis columns, and `term_space` hands them to `occam.subsets`. `pair_screen` and
`interactions` find the pairs worth a term. A fitted subset becomes a `predictor`, from which
`term_effects` and `curve_shapes` describe each effect. `subset_parameters` keeps what was learned,
for the criteria. `refinement` gives selected columns finer curves, and `averaged_model` mixes
subsets' predictors.
"""
