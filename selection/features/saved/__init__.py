"""Using a selection: the reduced table, and the saved model with its predictions."""

from occam.saved.kind import ModelKind

FEATURES_MODEL = ModelKind("select.features", "selection.features.saved.model:restore")
