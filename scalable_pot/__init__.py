"""Positive-unlabeled learning by partial optimal transport, on Dask and Zarr."""

from scalable_pot._errors import ConvergenceWarning, InputError, RunError

__all__ = ["ConvergenceWarning", "InputError", "RunError"]
