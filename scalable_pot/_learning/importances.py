"""Which columns lift the best rows above the others.

Pair one of the best rows with a random row, and swap a random half of the columns between the two.
A column's importance is by how much the row that has the best row's value in it then outscores the
other, on average: its Banzhaf value. One batch of pairs serves all columns, however many.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from scalable_pot._types import Array, Floats, Ints


def importances(
    score: Callable[[Array], Floats],
    best: Array,
    random: Array,
    groups: Ints | None,
    rng: np.random.Generator,
) -> Floats:
    """Return shares that sum to 1 (or all 0), by column, or by group if each column has one."""
    count = best.shape[1] if groups is None else int(groups.max()) + 1
    change = csr_array(best - random)
    pair = np.repeat(np.arange(best.shape[0]), np.diff(change.indptr))
    group = change.indices if groups is None else groups[change.indices]
    cells, cell = np.unique(pair * count + group, return_inverse=True)
    swapped = rng.random(len(cells)) < 0.5
    change.data *= swapped[cell]
    lead = score(random + change) - score(best - change)
    effects = np.bincount(cells % count, np.where(swapped, 1, -1) * lead[cells // count], count)
    raising = np.flatnonzero(effects > 0)
    shares = np.zeros(count)
    shares[raising] = effects[raising] / effects[raising].sum()
    return shares
