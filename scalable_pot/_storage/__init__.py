"""Inputs as row blocks, and the stores that this package writes."""
