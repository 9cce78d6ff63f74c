"""Tree-sliced transport: exact problems on random trees in place of one in many dimensions."""

from scalable_pot._solvers.tree_sliced.options import TreeSliced
from scalable_pot._solvers.tree_sliced.scores import TreeScorer, fit_trees
from scalable_pot._solvers.tree_sliced.solve import solve_tree_sliced

__all__ = ["TreeScorer", "TreeSliced", "fit_trees", "solve_tree_sliced"]
