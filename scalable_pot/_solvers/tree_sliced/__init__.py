"""Tree-sliced transport: exact problems on random trees in place of one in many dimensions."""

from scalable_pot._solvers.tree_sliced.solve import TreeSliced, solve_tree_sliced
from scalable_pot._solvers.tree_sliced.transport import TreeScorer

__all__ = ["TreeScorer", "TreeSliced", "solve_tree_sliced"]
