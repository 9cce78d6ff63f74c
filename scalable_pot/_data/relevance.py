"""How much each column of a table should count in a distance.

No unit says how many years of age a change of town is worth, so the data have to. A column's weight
is LEAST where the known positives are spread over it like the unlabeled rows, and grows with the
chi-squared distance between the two. The range is narrow, so that no column is lost or rules alone.
"""

import numpy as np

from scalable_pot._types import Array, Floats, Ints

LEAST, MOST = 0.5, 1.5

_BIN_EDGES = 0.05, 0.2, 0.4, 0.6, 0.8, 0.95  # as quantiles


def column_weights(rows: Array, positives: Array, owners: Ints) -> Floats:
    """One for each feature. The last ones are indicators or cycles of the columns `owners`."""
    numbers = rows.shape[1] - len(owners)
    edges = np.quantile(rows[:, :numbers], _BIN_EDGES, axis=0)
    ours, theirs = (_bin_shares(values[:, :numbers], edges) for values in (rows, positives))
    pooled = np.average([ours, theirs], axis=0, weights=[len(rows), len(positives)])
    squares, terms = _chi_squared(ours - theirs, pooled * (1 - pooled))

    extras = rows[:, numbers:], positives[:, numbers:]
    shifts, variances = (
        extras[0].mean(axis=0) - extras[1].mean(axis=0),
        np.vstack(extras).var(axis=0),
    )
    by_owner = [np.bincount(owners, each)[owners] for each in _chi_squared(shifts, variances)]
    squares, terms = np.r_[squares.sum(axis=0), by_owner[0]], np.r_[terms.sum(axis=0), by_owner[1]]

    # What two samples of one population would seldom exceed: the mean and two standard deviations.
    chance = (1 / len(rows) + 1 / len(positives)) * (terms + 2 * np.sqrt(2 * terms))
    weights: Floats = np.minimum(LEAST * (1 + np.sqrt(np.maximum(squares - chance, 0))), MOST)
    return weights


def _bin_shares(values: Array, edges: Floats) -> Floats:
    below = [(values <= edge).mean(axis=0) for edge in edges]
    return np.diff(below, axis=0, prepend=0, append=1)


def _chi_squared(shifts: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The terms of the distance, and which of them can differ from zero."""
    return shifts**2 / np.where(variances > 0, variances, np.inf), (variances > 0).astype(float)
