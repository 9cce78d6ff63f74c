"""Writing labels as one CSV or Parquet file, or as a folder of Parquet parts.

`pieces` makes the table from a store's arrays, `formats` encodes it, and `destination` puts it in
place, whole or not at all.
"""
