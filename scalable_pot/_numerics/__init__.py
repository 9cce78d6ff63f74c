"""Array mathematics on one process. Nothing here knows of Dask or Zarr."""
