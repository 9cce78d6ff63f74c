"""Measures runs: their time, memory and use of a cluster. `scaling` is the command's suite."""
