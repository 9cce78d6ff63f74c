"""The steps of a run: prepare, score, select, write. `run.py` puts them together."""
