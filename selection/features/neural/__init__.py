"""The neural families: `nam`, a network for each feature, and `mlp`, one network for all."""
