"""Reading files into tables of cells, and cells into typed columns.

    read_table(source, sep=None, header=None) -> Table     a path, or - for standard input
    table_from(data, names=None) -> Table                  a polars or pandas frame, or an array
    write_table(table, path, columns) -> list[Note]        some columns, cells as they were

Names are imported when first used, so that `occam.tables.rules` stays light.
"""

from typing import TYPE_CHECKING

from occam.lazy import lazy_names

if TYPE_CHECKING:
    from occam.tables.frames import table_from
    from occam.tables.read import read_table
    from occam.tables.rules import ColumnRule
    from occam.tables.table import Table
    from occam.tables.write import write_table

__all__ = ["ColumnRule", "Table", "read_table", "table_from", "write_table"]
_HOMES = {
    "ColumnRule": "rules",
    "Table": "table",
    "read_table": "read",
    "table_from": "frames",
    "write_table": "write",
}
__getattr__ = lazy_names(__name__, _HOMES)
