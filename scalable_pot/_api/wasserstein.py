"""`partial_wasserstein`: partial optimal transport between any two sets of weights."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from scalable_pot._api.costs import open_costs, survey_costs
from scalable_pot._api.job import start_job
from scalable_pot._checks import check_count, check_number
from scalable_pot._data.rows import Rows
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact import Exact, solve_exact
from scalable_pot._solvers.problem import Answer, Problem
from scalable_pot._types import Array, Floats

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, eq=False)
class Transport:
    """The result of `partial_wasserstein`.

    Attributes
    ----------
    cost : float
        <M, T> of the plan.
    lower_bound, gap : float
        What `prices` prove about the optimum, and how far `cost` is above that, relative to the
        larger of the two.
    prices : numpy.ndarray
        The certificate: one price per column.
    """

    cost: float
    lower_bound: float
    gap: float
    prices: Floats = field(repr=False)
    _plan: scipy.sparse.csr_array = field(repr=False)

    def plan(self) -> scipy.sparse.csr_array:
        """The plan T as a sparse n x m array."""
        return self._plan.copy()


def partial_wasserstein(
    a: ArrayLike,
    b: ArrayLike,
    M: Any,
    mass: float | None = None,
    *,
    method: Exact | None = None,
    client: Client | None = None,
    seed: int = 0,
) -> Transport:
    """Move part of one set of weights onto another at the least cost, with a certificate.

    This solves::

        minimise <M, T>  over T >= 0,  row sums <= a,  column sums <= b,  total mass = mass

    Parameters
    ----------
    a, b
        Non-negative weights of the n rows and of the m columns. Their totals may differ.
    M
        The n x m costs, as for `solve_pu_from_costs`. It is fastest with the long side as rows.
    mass
        From 0 to the smaller total, which is the default.
    method
        The solver's options, such as ``Exact(tol=1e-8)``. `whole_rows` needs equal weights in `a`.
    client, seed
        As in `solve_pu`.

    Examples
    --------
    >>> partial_wasserstein([1, 1], [0.5, 1.5], [[1, 4], [3, 2]], mass=1).plan().toarray().tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """
    options, seed = _checked_options(method), check_count("seed", seed, 0)
    with start_job(out=None, workdir=None, overwrite=False, client=client) as job:
        matrix = open_costs(M, "M")
        (p, p_slack), (q, q_slack) = map(_checked_weights, "ab", (a, b), matrix.shape)
        if options.whole_rows and p.min() < p.max():
            raise InputError("whole_rows needs all the weights in a to be equal")
        mass = _checked_mass(mass, min(p.sum(), q.sum()), max(p_slack, q_slack))
        rows, costs = survey_costs(matrix, "M", job, seed, large_reserve=True)
        if mass == 0:
            return _nothing_moves(rows, job.runner)
        # No weight can bind above the mass, and round-off in a large total would swamp it.
        p, q = np.minimum(p, 2 * mass), np.minimum(q, 2 * mass)
        return _solve(Problem(rows, costs, p, q, mass), options, job.runner)


def _checked_options(method: object) -> Exact:
    if not isinstance(method, Exact | None):
        raise InputError(f"method must be options such as Exact(tol=1e-8), not {method!r}")
    return method or Exact()


def _checked_weights(name: str, weights: ArrayLike, size: int) -> tuple[Floats, float]:
    """The weights, and how far round-off in their own precision may have moved their total."""
    try:
        given = np.asarray(weights)
    except ValueError as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if given.shape != (size,) or given.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must hold {size} real weights to match M, "
            f"not {given.dtype} of shape {given.shape}"
        )
    values = given.astype(np.float64)
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1e100)))):
        raise InputError(f"{name}[{bad[0]}] is {values[bad[0]]}; weights must be from 0 to 1e100")
    precision = float(np.finfo(given.dtype).eps) if given.dtype.kind == "f" else 0.0
    return values, max(4 * precision, 1e-12)


def _checked_mass(mass: object, most: float, slack: float) -> float:
    wanted = check_number("mass", most if mass is None else mass, 0)
    if wanted > most * (1 + slack):
        raise InputError(f"mass must be at most the smaller total, {float(most)!r}, not {mass!r}")
    return float(min(wanted, most))


def _nothing_moves(rows: Rows, runner: Runner) -> Transport:
    # At prices no higher than any cost, no row gains by moving, and the bound is 0.
    lowest = runner.fold("Certifying", rows.values.map(np.min), min)
    prices = np.full(rows.width, float(lowest))
    return Transport(0.0, 0.0, 0.0, prices, scipy.sparse.csr_array((len(rows), rows.width)))


def _solve(problem: Problem, options: Exact, runner: Runner) -> Transport:
    solution = solve_exact(problem, options, runner)
    assert solution.lower_bound is not None
    assert solution.gap is not None
    assert solution.prices is not None
    entries = solution.answers.map(_entries, Blocks.of(problem.rows.spans))
    row, column, flow = map(np.concatenate, zip(*runner.gather("Collecting", entries), strict=True))
    shape = len(problem.rows), problem.rows.width
    plan = scipy.sparse.csr_array((flow, (row, column)), shape=shape)
    return Transport(solution.cost, solution.lower_bound, solution.gap, solution.prices, plan)


def _entries(answer: Answer, span: range) -> tuple[Array, Array, Array]:
    return answer.row.astype(np.int64) + span.start, answer.column, answer.flow
