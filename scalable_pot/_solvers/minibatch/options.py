"""The settings of the mini-batch method."""

from dataclasses import dataclass, fields

from scalable_pot._checks import check_count


@dataclass(frozen=True, kw_only=True)
class MiniBatch:
    """Solve small random parts of the problem exactly, and score all rows at their mean prices.

    One scan compares each row with up to 8,192 positives, so the work per row does not grow with
    their number. Where that is all of them, the result has `prices`, `lower_bound` and `gap`.

    Parameters
    ----------
    batch_size
        How many rows a batch has.
    positives_per_batch
        About how many positives a batch meets. With this and `batch_size` at their defaults, both
        are raised where the positives are few enough for that to be cheap.
    epochs
        How many times rows and positives are dealt into batches. Prices are the mean over these.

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
