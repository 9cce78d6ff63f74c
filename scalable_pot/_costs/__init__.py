"""One class per kind of cost. Each can shortlist the cheapest columns for a block of rows."""

from scalable_pot._costs.base import Best, Costs, Shortlist
from scalable_pot._costs.old import (
    METRICS,
    LowRankCosts,
    PointCosts,
    StoredCosts,
    embedding,
    point_costs,
)

__all__ = [
    "METRICS",
    "Best",
    "Costs",
    "LowRankCosts",
    "PointCosts",
    "Shortlist",
    "StoredCosts",
    "embedding",
    "point_costs",
]
