"""Users' tables as finite feature arrays.

`sources` cuts a table into parts (`delimited`, `parquet`, `frames`) that yield Arrow batches.
`selection` gives each column its role and `formats` its kind. In `staging`, the workers turn
`cells` into `pieces` of numbers. `fitting` makes the `layout` that encodes those, block by block.
`read` puts the steps together for one table, and `pair` for both inputs of a run.
"""

from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.options import Columns, as_flags
from scalable_pot._data.tables.pair import read_pair
from scalable_pot._data.tables.read import read_table
from scalable_pot._data.tables.readers import input_files, is_table
from scalable_pot._data.tables.table import Compute, Table

__all__ = [
    "Columns",
    "Compute",
    "Layout",
    "Table",
    "as_flags",
    "input_files",
    "is_table",
    "read_pair",
    "read_table",
]
