"""The settings of the mini-batch method."""

from dataclasses import dataclass, fields

from scalable_pot._checks import check_count


@dataclass(frozen=True, kw_only=True)
class MiniBatch:
    """Solve small random parts of the problem exactly, and average their plans.

    The work per row does not grow with the number of positives. The plan is feasible, but there is
    no certificate of how far its cost is above the optimum.

    Parameters
    ----------
    batch_size
        About how many rows a batch has.
    positives_per_batch
        About how many positives a batch meets. It is raised where the batches of one epoch would
        not otherwise meet them all.
    epochs
        How many times the rows are dealt into batches. The time grows in proportion.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> method = MiniBatch(batch_size=2000, epochs=8)
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [1.0]], 0.5, method=method).labels.tolist()
    [1, 0, 1, 0]
    """

    batch_size: int = 1000
    positives_per_batch: int = 250
    epochs: int = 4

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, check_count(field.name, getattr(self, field.name)))
