"""The options of `select features`."""

from typing import Annotated, Literal

from pydantic import Field

from occam.jobs.spec import Flag
from selection.dataset.spec import TableSpec

FamilyName = Literal["additive", "linear"]


class FeaturesSpec(TableSpec):
    """A table, and the kind of model whose evidence chooses among its columns."""

    family: FamilyName = "additive"
    """The kind of model: a smooth curve for each column, or a straight line."""
    max_features: Annotated[int | None, Field(ge=1), Flag("K")] = None
    """Select at most this many columns, those of --keep included."""
    interactions: Annotated[int, Field(ge=0), Flag("K")] = 0
    """Screen all pairs of columns, and keep up to this many that pay for the search."""
    effort: Annotated[float, Field(gt=0)] = 1.0
    """Multiply the work that the sampler may do before it gives up on converging."""
