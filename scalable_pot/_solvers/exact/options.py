"""The exact method's options."""

from dataclasses import dataclass

from scalable_pot._checks import check_count, check_number
from scalable_pot._errors import InputError


@dataclass(frozen=True, kw_only=True)
class Exact:
    """Solve the problem to optimality, and prove it.

    Parameters
    ----------
    tol
        The largest certified gap, relative both to the cost and to a typical (median) cost.
    max_passes
        After this many rounds of solving and checking against all rows, the first feasible plan is
        returned with its true gap, and with a `ConvergenceWarning` if that is above `tol`.
    whole_rows
        Move each row entirely or not at all, but for one row where the mass is not a whole number
        of rows. `cost` is then that plan's, and `tol` applies to the solve that precedes it.

    Examples
    --------
    >>> Exact(tol=1e-8).tol
    1e-08
    """

    tol: float = 1e-6
    max_passes: int = 50
    whole_rows: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "tol", check_number("tol", self.tol, 0, 1))
        object.__setattr__(self, "max_passes", check_count("max_passes", self.max_passes))
        if not isinstance(self.whole_rows, bool):
            raise InputError(f"whole_rows must be True or False, not {self.whole_rows!r}")
