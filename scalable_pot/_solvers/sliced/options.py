"""The settings of the sliced method."""

from dataclasses import dataclass

from scalable_pot._checks import check_count


@dataclass(frozen=True, kw_only=True)
class Sliced:
    """Solve the problem along many lines, and score each row by how often it moves.

    This is the fastest method, and its work per row does not grow with the number of positives.
    It can be far less accurate than the others where the classes form many interleaved clusters,
    which no line separates.

    Parameters
    ----------
    directions
        How many lines the rows are projected onto. More cost time, but no further pass.
    bins
        How many bins, of equal shares of the rows, each line is cut into.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = Sliced(directions=500)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [0.8]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    directions: int = 200
    bins: int = 128

    def __post_init__(self) -> None:
        object.__setattr__(self, "directions", check_count("directions", self.directions))
        object.__setattr__(self, "bins", check_count("bins", self.bins, 2))
