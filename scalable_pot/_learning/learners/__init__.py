"""Models that tell known positives from unlabeled rows. Each `fit_...` returns a `Fit`."""
