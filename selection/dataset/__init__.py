"""From a table to what a selection job fits: a target and typed features over the same rows.

    spec              the options of every job that takes a table
    build             `build_dataset`, which runs the steps below, and `read_features` for new rows
    records           `Dataset`, `Feature`, `Target`, `GroupColumn` and `Ordering`
    target            which column is the target, and its task
    outcome           the target with its `events`, exposure, `row_weights` and `ordered_classes`
    survival_tables   tables that call for `--event`
    censoring         targets that are only bounds in some rows
    feature_columns   every other column as a feature, or the reason to leave it out
    roles             what a column's name and values say that it is for
    outliers          codes for missing values, and gross errors
    duplicate_rows    rows that are copies, and `duplicate_columns`
    groups            rows that belong to one subject or site
    orderings         orders in time, as opposed to those that `sorting` has made
    leakage           columns that restate the target, with `identities` and `tolerance`

Names are imported when first used, so that `selection.dataset.spec` loads neither NumPy nor polars.
"""

from typing import TYPE_CHECKING

from occam.lazy import lazy_names
from selection.dataset.spec import TableSpec

if TYPE_CHECKING:
    from selection.dataset.build import build_dataset, load_dataset, open_table, read_features
    from selection.dataset.leakage import find_leaks

__all__ = [
    "TableSpec",
    "build_dataset",
    "find_leaks",
    "load_dataset",
    "open_table",
    "read_features",
]
_HOMES = {
    "build_dataset": "build",
    "find_leaks": "leakage",
    "load_dataset": "build",
    "open_table": "build",
    "read_features": "build",
}
__getattr__ = lazy_names(__name__, _HOMES)
