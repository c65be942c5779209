"""`select features`: which columns of a table matter, how surely, and in what shape.

`job` runs it from top to bottom. It poses a `problem`, has one of the `families` solve it, and
turns the answer into `verdicts`, `caveats` and a `result`. The default family, `additive_family`,
builds its terms in `additive` and chooses its noise model in `noise`. `occam.subsets` searches.
`averaging` builds the model for new rows, `saved_model` stores it, and `explanations` splits it.
"""

from occam.jobs.kind import ModelKind

FEATURES_MODEL = ModelKind("select.features", "selection.features.saved_model:restore")
