"""Former names, for callers that have not moved yet."""

from scalable_pot._costs import METRICS, Costs, StoredCosts, embedding
from scalable_pot._costs import LowRankCosts as product_costs
from scalable_pot._costs import point_costs as feature_costs
from scalable_pot._types import Array

__all__ = ["METRICS", "Costs", "embedding", "feature_costs", "product_costs", "stored_costs"]


def stored_costs(some_rows: Array) -> Costs:
    return StoredCosts(some_rows.shape[1])
