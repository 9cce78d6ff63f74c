"""Users' tables as finite feature arrays.

`sources` cuts a source into parts (`delimited`, `parquet`, `frames`) that yield Arrow batches.
`selection` gives each column its role, `cells` turns batches into arrays, `staging` keeps those
in Zarr, and `read` puts the steps together.
"""

from scalable_pot._data.tables.options import Columns, as_flags
from scalable_pot._data.tables.read import read_marked_table, read_table, split_columns
from scalable_pot._data.tables.sources import input_files, is_table
from scalable_pot._data.tables.table import Compute, Layout, Table

__all__ = [
    "Columns",
    "Compute",
    "Layout",
    "Table",
    "as_flags",
    "input_files",
    "is_table",
    "read_marked_table",
    "read_table",
    "split_columns",
]
