"""The `additive` and `linear` families: a block of basis columns for each feature or pair."""
