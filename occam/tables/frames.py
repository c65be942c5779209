"""Tables from data whose columns have types: Parquet, data frames and arrays."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from occam import limits
from occam.errors import InputError
from occam.tables.cells import TypedCells
from occam.tables.names import column_names
from occam.tables.source import Source
from occam.tables.table import Table

_CELL_BYTES = 8
_SAMPLE_ROWS = 256


def table_from(data: Any, names: Sequence[str] | None = None, *, source: str = "data") -> Table:
    """A polars or pandas DataFrame, a dict of columns, or a two-dimensional array, as a table.

    `names` replace its own; an array's are c1, c2, ... A pandas index is not a column.
    """
    given, columns = _columns(data, source)
    if names is not None and len(names) != len(columns):
        raise InputError(f"{source} has {len(columns)} columns, but {len(names)} names are given.")
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"The columns of {source} differ in length. Give one value for each row.")
    given = given if names is None else list(names)
    return _table(source, given, columns, _fingerprint(given, columns))


def read_parquet(source: Source) -> Table:
    try:
        scan = pl.scan_parquet(source.stream)
        width = len(scan.collect_schema())
        limits.COLUMNS.check(width, source.name)
        height = scan.select(pl.len()).collect().item()
        what = f"{source.name}, unpacked,"
        limits.INPUT_BYTES.check(height * width * _CELL_BYTES, what)
        sample = scan.head(_SAMPLE_ROWS).collect()
        limits.INPUT_BYTES.check(int(sample.estimated_size() * height / max(len(sample), 1)), what)
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{source.name} is not a readable Parquet file ({cause}). Write it again."
        ) from None
    return _table(source.name, frame.columns, frame.get_columns(), source.fingerprint)


def as_text(column: pl.Series) -> pl.Series:
    """Any column's cells as strings, empty where they are null."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return _strings(column.to_list()).fill_null("")
    text = column if column.dtype == pl.String else column.cast(pl.String)
    return text.fill_null("") if text.has_nulls() else text


def _table(source: str, given: list[str], columns: list[pl.Series], fingerprint: str) -> Table:
    if not columns or not len(columns[0]):
        raise InputError(f"{source} is empty. Give a table with some rows.")
    names, notes = column_names(given, source)
    return Table(
        source=source,
        names=names,
        cells=TypedCells(columns),
        lines=np.arange(1, len(columns[0]) + 1),
        fingerprint=fingerprint,
        notes=tuple(notes),
        line_word="row",
    )


def _columns(data: Any, source: str) -> tuple[list[str], list[pl.Series]]:
    if isinstance(data, pl.DataFrame):
        limits.COLUMNS.check(data.width, source)
        return data.columns, data.get_columns()
    if hasattr(data, "keys") and getattr(data, "ndim", 2) == 2:  # pandas, or a dict
        limits.COLUMNS.check(len(data.keys()), source)
        return [str(key) for key in data], [_series(column) for _, column in data.items()]
    array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    if array.ndim != 2:
        raise InputError(f"{source} has {array.ndim} dimensions. Give rows by columns, or a frame.")
    limits.COLUMNS.check(array.shape[1], source)
    return [""] * array.shape[1], [_series(column) for column in np.asarray(array).T]


def _series(column: Any) -> pl.Series:
    """Without pyarrow, which polars would need for most pandas types."""
    if isinstance(column, pl.Series):
        return column
    if str(getattr(column, "dtype", "")) == "category":
        return _strings(column.to_numpy(dtype=object, na_value=None)).cast(pl.Categorical)
    values = np.asarray(column, dtype=None if hasattr(column, "dtype") else object)
    if values.dtype.kind in "biuf":
        return pl.Series(values.astype(np.float64) if values.dtype.kind == "f" else values)
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    return _strings(
        column.to_numpy(dtype=object, na_value=None) if hasattr(column, "isna") else values
    )


def _strings(values: Any) -> pl.Series:
    return pl.Series([None if each is None else str(each) for each in values], dtype=pl.String)


def _fingerprint(names: Sequence[str], columns: Sequence[pl.Series]) -> str:
    digest = hashlib.sha256(repr(list(names)).encode())
    for column in columns:
        if column.dtype.is_float() or column.dtype.is_integer():
            digest.update(column.to_numpy().tobytes())
        else:
            digest.update("\0".join([*as_text(column).to_list(), ""]).encode())
    return digest.hexdigest()
