"""Models fitted in memory on a bounded sample: the refinement stage and the prior estimate."""
