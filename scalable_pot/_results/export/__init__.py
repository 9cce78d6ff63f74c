"""The rows of a result or a prediction as a frame, or as files.

`table` runs the passes, in which `best_rows` chooses the rows of a short list and the one `builder`
puts the columns together. `formats` turns a table into bytes, and `destination` puts those in
place, whole or not at all.
"""

from scalable_pot._results.export.builder import check_columns
from scalable_pot._results.export.table import Exported, RowTable, check_export

__all__ = ["Exported", "RowTable", "check_columns", "check_export"]
