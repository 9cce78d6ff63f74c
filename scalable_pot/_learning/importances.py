"""Which columns lift the best rows above the others.

Pair one of the best rows with a random row, and swap a random half of the columns between the two.
A column's importance is by how much the row that has the best row's value in it then outscores the
other, on average: its Banzhaf value. One batch of pairs serves all columns, however many.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from scalable_pot._data.matrices import cells_per_row
from scalable_pot._learning.quality import HeldOut
from scalable_pot._learning.sampling import affordable_rows
from scalable_pot._types import Array, Floats, Ints

_PAIRS = 4_096
_SIGNIFICANT = 2  # standard errors, below which an effect is taken for noise


def importances(
    score: Callable[[Array], Floats],
    rows: Array,
    held_out: HeldOut,
    share: float,
    groups: Ints | None,
    seed: int,
) -> Floats:
    """Return shares that sum to 1 (or all 0), by column, or by group if each column has one."""
    rng, size = np.random.default_rng(seed), affordable_rows(2 * cells_per_row(rows), _PAIRS)
    order = np.argsort(-held_out.unlabeled, kind="stable")
    below = np.cumsum(held_out.weights[order]) / held_out.weights.sum()
    # A list of most of the rows is explained by its better half.
    top = min(share, 0.5)
    best, random = (
        rows[order[below[:-1].searchsorted(rng.random(size) * end)]] for end in (top, 1)
    )

    count = rows.shape[1] if groups is None else int(groups.max()) + 1
    change = csr_array(best - random)
    pair = np.repeat(np.arange(size), np.diff(change.indptr))
    group = change.indices if groups is None else groups[change.indices]
    cells, cell = np.unique(pair * count + group, return_inverse=True)
    swapped = rng.random(len(cells)) < 0.5
    change.data *= swapped[cell]
    lead = score(random + change) - score(best - change)

    differing, place = np.unique(cells % count, return_inverse=True)
    leads = np.where(swapped, 1, -1) * lead[cells // count]
    effects, errors = np.bincount(place, leads), np.sqrt(np.bincount(place, leads**2))
    clear = effects > _SIGNIFICANT * errors
    shares = np.zeros(count)
    shares[differing[clear]] = effects[clear] / effects[clear].sum()
    return shares
