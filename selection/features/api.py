"""`selection.select_features`."""

import os
from typing import Any

from occam.jobs.executor import InPlace
from occam.jobs.journal import Journal
from occam.tables import table_from
from occam.tables.source import STANDARD_INPUT
from selection.dataset import build_dataset
from selection.features.job import analyse, run
from selection.features.result import FeaturesResult
from selection.features.spec import FeaturesSpec


def select_features(data: Any, **options: Any) -> FeaturesResult:
    """Find which columns of a table matter, how surely, and in what shape.

    `data` is a path, or a pandas or polars DataFrame. `options` are the flags of
    `occam select features`, such as `target="price"`, `exclude=["notes"]` or `interactions=3`.
    """
    if isinstance(data, str | os.PathLike):
        return run(FeaturesSpec.build({"data": data, **options}), InPlace())
    journal = Journal()
    with journal.timed("read"):
        table = table_from(data)
        # No file holds these rows, so the command that repeats this run reads them from a pipe.
        spec = FeaturesSpec.build({"data": STANDARD_INPUT, **options})
        dataset = build_dataset(table, spec)
    return analyse(dataset, spec, journal=journal).result
