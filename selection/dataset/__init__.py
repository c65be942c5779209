"""From a table to what a selection job fits.

    load_dataset(spec) -> Dataset             read `spec.data`
    build_dataset(table, spec) -> Dataset     a table in memory; `spec.data` is not opened
    read_features(table, rules) -> NewRows    new rows, by {name: Feature.rule}

Names are imported when first used, so that `selection.dataset.spec` stays light.
"""

from typing import TYPE_CHECKING

from occam.lazy import lazy_names

if TYPE_CHECKING:
    from selection.dataset.build import build_dataset, load_dataset
    from selection.dataset.new_rows import read_features
    from selection.dataset.records import Dataset, Feature, NewRows, Target
    from selection.dataset.spec import TableSpec

__all__ = [
    "Dataset",
    "Feature",
    "NewRows",
    "TableSpec",
    "Target",
    "build_dataset",
    "load_dataset",
    "read_features",
]
_HOMES = {
    "Dataset": "records",
    "Feature": "records",
    "NewRows": "records",
    "TableSpec": "spec",
    "Target": "records",
    "build_dataset": "build",
    "load_dataset": "build",
    "read_features": "new_rows",
}
__getattr__ = lazy_names(__name__, _HOMES)
