"""From a table to what a selection job fits.

    load_dataset(spec) -> Dataset             read `spec.data`
    build_dataset(table, spec) -> Dataset     a table in memory; `spec.data` is not opened
    read_features(table, rules) -> NewRows    new rows, by {name: Feature.rule}

Names are imported when first used, so that `selection.dataset.spec` stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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
    "TableSpec": "spec",
    "build_dataset": "build",
    "load_dataset": "build",
    "read_features": "new_rows",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'records')}"), name)
