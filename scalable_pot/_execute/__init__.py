"""Runs passes over row blocks, on threads or on a Dask cluster."""
