"""The settings of the tree-sliced method."""

from dataclasses import dataclass

from scalable_pot._checks import check_count


@dataclass(frozen=True, kw_only=True)
class TreeSliced:
    """Solve the problem on random trees, and score each row by how much of its leaves moved.

    The work per row grows with the logarithm of the number of positives. The labels are often more
    accurate than the optimal plan's, but the plan's cost is well above the optimum.

    Parameters
    ----------
    trees
        How many trees are grown. The time grows in proportion, and the accuracy ever more slowly.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = TreeSliced(trees=32)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [1.0]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    trees: int = 16

    def __post_init__(self) -> None:
        object.__setattr__(self, "trees", check_count("trees", self.trees))
