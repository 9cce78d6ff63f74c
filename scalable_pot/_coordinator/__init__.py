"""Runs one function over row blocks, on threads or on a cluster."""
