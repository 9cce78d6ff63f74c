"""One class per kind of cost. Each can shortlist the cheapest columns for a block of rows."""

import scipy.sparse

from scalable_pot._costs.base import Best, Block, Costs, with_row_costs
from scalable_pot._costs.formulas import METRICS
from scalable_pot._costs.points import LowRankCosts, PointCosts, embedding
from scalable_pot._costs.shortlist import Shortlist
from scalable_pot._costs.sparse import SparsePointCosts
from scalable_pot._costs.stored import StoredCosts
from scalable_pot._data.scaling import Scaling

__all__ = [
    "METRICS",
    "Best",
    "Costs",
    "LowRankCosts",
    "Shortlist",
    "StoredCosts",
    "embedding",
    "point_costs",
    "with_row_costs",
]


def point_costs(positives: Block, metric: str, scaling: Scaling) -> Costs:
    """Distances under a metric, with both sides scaled. Rows take the form of the positives."""
    kind = SparsePointCosts if scipy.sparse.issparse(positives) else PointCosts
    return kind(positives, metric, scaling)
