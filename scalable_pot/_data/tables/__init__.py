"""Users' tables as finite feature arrays.

`sources` cuts a frame or some `files` into parts, which `text` and `typed` read as Arrow batches.
`selection` gives each column its role, and `formats` its kind: `numerals`, `dates`, `levels` or
`vectors`. In `staging`, the workers turn cells into pieces of numbers, which a `layout` encodes
block by block. `read` puts these steps together for one table, and `pair` for both inputs of a run.
`ids` and `verdicts` find rows by name, and an `origin` leads from them back to the input.

A column's *position* is where it stands in one part's header. A feature's *place* is where it
stands among the staged features, which is the same for all parts and for both tables of a run.
"""

from scalable_pot._data.tables.ids import locate, warn_of_unknown
from scalable_pot._data.tables.layout import Layout
from scalable_pot._data.tables.origin import Excerpt, Origin
from scalable_pot._data.tables.pair import read_pair
from scalable_pot._data.tables.read import Table, read_table
from scalable_pot._data.tables.selection import Columns, as_flags, name_key
from scalable_pot._data.tables.sources import is_table
from scalable_pot._data.tables.verdicts import read_verdicts

__all__ = [
    "Columns",
    "Excerpt",
    "Layout",
    "Origin",
    "Table",
    "as_flags",
    "is_table",
    "locate",
    "name_key",
    "read_pair",
    "read_table",
    "read_verdicts",
    "warn_of_unknown",
]
