"""The public functions: each checks its arguments, and hands the work to the pipeline."""
