"""The settings of the Gromov method."""

from dataclasses import dataclass

from scalable_pot._checks import check_count, check_number
from scalable_pot._errors import InputError


@dataclass(frozen=True, kw_only=True)
class Gromov:
    """Find the rows whose distances among themselves best match those among the positives.

    The two inputs may have different columns. With D and E the squared Euclidean distances within
    the unlabeled rows and within the positives, this looks for the partial plan with the lowest::

        sum over i, j, k, l of (D[i, k] - E[j, l])^2 * T[i, j] * T[k, l]

    The loss is not convex, so the answer is a local minimum and has no certificate.

    Parameters
    ----------
    starts
        How many starting plans to try. The lowest loss wins. The first is the product plan, the
        second the Wasserstein plan if the inputs have equally many columns, and the others pair
        the positives with the rows around a random row.
    max_iter
        The most Frank-Wolfe steps in one descent.
    tol
        Stop when a step would lower the loss by no more than this share of it.
    normalize
        Divide D and E each by its mean, for inputs whose units have nothing to do with each other.

    Examples
    --------
    >>> from scalable_pot import solve_pu
    >>> unlabeled, positives = [[0, 0], [50, 9], [3, 4], [-20, 7]], [[10], [15]]
    >>> solve_pu(unlabeled, positives, 0.5, method=Gromov(starts=4)).labels.tolist()
    [1, 0, 1, 0]
    """

    starts: int = 5
    max_iter: int = 200
    tol: float = 1e-4
    normalize: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", check_count("starts", self.starts))
        object.__setattr__(self, "max_iter", check_count("max_iter", self.max_iter))
        object.__setattr__(self, "tol", check_number("tol", self.tol, 0, 1))
        if not isinstance(self.normalize, bool):
            raise InputError(f"normalize must be True or False, not {self.normalize!r}")
