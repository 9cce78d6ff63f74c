"""`partial_wasserstein`: partial optimal transport between any two sets of weights."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from scalable_pot._checks import check_choice, check_count, check_number
from scalable_pot._costs import METRICS, Costs, point_costs
from scalable_pot._data.limits import MAX_POSITIVES, check_limits
from scalable_pot._data.matrices import Matrix, cells_per_row, dense, open_matrix, sparse
from scalable_pot._data.rows import Rows, check_values, survey
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._job import Job, start_job
from scalable_pot._pipeline.prepare import check_workers, open_costs, prepare_costs
from scalable_pot._solvers.exact import Exact, solve_exact
from scalable_pot._solvers.problem import Answer, Problem
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._types import Array, Floats

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The costs M[i, j] = metric(x[i], y[j]) for `partial_wasserstein`, computed as it needs them.

    Parameters
    ----------
    x, y
        n x d and m x d: NumPy, SciPy sparse, Dask or Zarr arrays, or paths or URLs. The one with
        more points is read in blocks, and the other is held in memory. A flat array is points on
        a line.
    metric
        "sqeuclidean", "euclidean", "cosine" or "cityblock".

    Examples
    --------
    >>> from scalable_pot import partial_wasserstein
    >>> partial_wasserstein(None, None, PointCloud([[0.0], [4.0]], [[1.0], [7.0]])).cost
    5.0
    """

    x: Any = field(repr=False)
    y: Any = field(repr=False)
    metric: str = "sqeuclidean"

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)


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
    prices, row_prices : numpy.ndarray
        The certificate: a price g per column and f <= 0 per row, with f[i] + g[j] <= M[i, j]. No
        plan costs less than ``a @ f + b @ g - (sum(b) - mass) * max(g)``.
    """

    cost: float
    lower_bound: float
    gap: float
    prices: Floats = field(repr=False)
    row_prices: Floats = field(repr=False)
    _plan: scipy.sparse.csr_array = field(repr=False)

    def plan(self) -> scipy.sparse.csr_array:
        """The plan T as a sparse n x m array."""
        return self._plan.copy()


def partial_wasserstein(
    a: ArrayLike | None,
    b: ArrayLike | None,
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
        Non-negative weights of the n rows and of the m columns. Their totals may differ. None or
        an empty list means equal weights that add up to 1.
    M
        A `PointCloud`, or the n x m costs as for `solve_pu_from_costs`. An infinite cost forbids
        its pair, and a SciPy sparse matrix lists the allowed pairs.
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
        source = _Clouds.of(M) if isinstance(M, PointCloud) else _CostMatrix(open_costs(M, "M"))
        (p, p_slack), (q, q_slack) = map(_checked_weights, "ab", (a, b), source.shape)
        if options.whole_rows and p.min() < p.max():
            raise InputError("whole_rows needs all the weights in a to be equal")
        mass = _checked_mass(mass, min(p.sum(), q.sum()), max(p_slack, q_slack))
        # No weight can bind above the mass, and round-off in a large total would swamp it.
        p, q = np.minimum(p, 2 * mass), np.minimum(q, 2 * mass)

        # The solver has an unknown for each column, and only streams the rows.
        if len(p) < len(q) and not options.whole_rows and (turned := source.transposed()):
            problem = Problem(*turned.survey(job, seed), q, p, mass)
            return _transposed(_solve(problem, options, job.runner))
        return _solve(Problem(*source.survey(job, seed), p, q, mass), options, job.runner)


@dataclass(frozen=True)
class _Clouds:
    """A cloud whose shapes are checked. Either set of points can be the rows."""

    rows: Matrix
    columns: Matrix
    metric: str
    names: str = "xy"

    @staticmethod
    def of(cloud: PointCloud) -> _Clouds:
        x, y = _open_points(cloud.x, "x"), _open_points(cloud.y, "y")
        if x.shape[1] != y.shape[1]:
            raise InputError(f"x has {x.shape[1]} columns and y has {y.shape[1]}; they must match")
        return _Clouds(x, y, cloud.metric)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], self.columns.shape[0]

    def transposed(self) -> _Clouds:
        return _Clouds(self.columns, self.rows, self.metric, self.names[::-1])

    def survey(self, job: Job, seed: int) -> tuple[Rows, Costs]:
        rows, columns, (name, other_name) = self.rows, self.columns, list(self.names)
        (m, width), is_sparse = columns.shape, scipy.sparse.issparse(rows)
        if m > MAX_POSITIVES:
            raise InputError(
                f"{other_name} has {m:,} points, and only the larger set may have more than "
                f"{MAX_POSITIVES:,}; use a random sample of them"
            )
        check_limits(columns=width, is_sparse=is_sparse)
        cells = m * (cells_per_row(columns) if is_sparse else width)
        check_workers(job, rows, columns, positives=m, positive_cells=cells, keep_sparse=is_sparse)

        runner = job.runner
        read = partial(survey, runner=runner, seed=seed, fingerprints=False, keep_sparse=is_sparse)
        held = read(columns, other_name).gathered(1.0, runner).values
        costs = point_costs(sparse(held) if is_sparse else held, self.metric, Scaling())
        return read(job.within_reach(rows, name), name, large_reserve=True), costs


def _open_points(points: Any, name: str) -> Matrix:
    if not isinstance(points, str | os.PathLike) and not hasattr(points, "shape"):
        with suppress(ValueError):  # `open_matrix` says what is wrong with ragged rows
            points = np.asarray(points)
    if len(getattr(points, "shape", ())) == 1:
        points = (points if isinstance(points, da.Array) else dense(points))[:, None]
    return open_matrix(points, name)


@dataclass(frozen=True)
class _CostMatrix:
    """Stored costs, with the methods of `_Clouds`."""

    matrix: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.matrix.shape)

    def transposed(self) -> _CostMatrix | None:
        """Not of a store, whose chunks would each be read for every block."""
        if isinstance(self.matrix, StoredMatrix | da.Array):
            return None
        as_block = sparse if scipy.sparse.issparse(self.matrix) else dense
        # Checked here, so that an error names the caller's row and column.
        values = check_values(as_block(self.matrix), "M", allow_inf=True)
        return _CostMatrix(as_block(values.T))

    def survey(self, job: Job, seed: int) -> tuple[Rows, Costs]:
        data = prepare_costs(self.matrix, "M", job, seed, is_exact=True)
        return data.rows, data.costs


def _checked_options(method: object) -> Exact:
    if not isinstance(method, Exact | None):
        raise InputError(f"method must be options such as Exact(tol=1e-8), not {method!r}")
    return method or Exact()


def _checked_weights(name: str, weights: ArrayLike | None, size: int) -> tuple[Floats, float]:
    """The weights, and how far round-off in their own precision may have moved their total."""
    try:
        given = np.asarray([] if weights is None else weights)
    except ValueError as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if given.shape == (0,):
        given = np.full(size, 1 / size)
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


def _solve(problem: Problem, options: Exact, runner: Runner) -> Transport:
    if problem.mass == 0:
        return _nothing_moves(problem, runner)
    solution = solve_exact(problem, options, runner)
    assert solution.lower_bound is not None
    assert solution.gap is not None
    assert solution.prices is not None
    rows, prices = problem.rows, solution.prices
    gains = rows.values.map(_gains, runner.share(problem.costs), prices)
    parts = runner.gather("Collecting", solution.answers.map(_part, gains, Blocks.of(rows.spans)))
    row, column, flow, row_prices = map(np.concatenate, zip(*parts, strict=True))
    plan = scipy.sparse.csr_array((flow, (row, column)), shape=(len(rows), len(prices)))
    return Transport(solution.cost, solution.lower_bound, solution.gap, prices, row_prices, plan)


def _nothing_moves(problem: Problem, runner: Runner) -> Transport:
    # At prices no higher than any cost, no row gains by moving, and the bound is 0.
    n, m = len(problem.rows), len(problem.costs)
    gains = problem.rows.values.map(_gains, runner.share(problem.costs), np.zeros(m))
    prices = np.full(m, -runner.fold("Certifying", gains.map(np.max), max))
    return Transport(0.0, 0.0, 0.0, prices, np.zeros(n), scipy.sparse.csr_array((n, m)))


def _gains(block: Array, costs: Costs, prices: Floats) -> Floats:
    """What each row gains by its best choice, which may be to stay."""
    return np.maximum(costs.margins(block, prices), 0)


def _part(answer: Answer, gains: Floats, span: range) -> tuple[Array, Array, Array, Array]:
    return answer.row.astype(np.int64) + span.start, answer.column, answer.flow, 0 - gains


def _transposed(moved: Transport) -> Transport:
    """The two sides' prices change places, and shift so that the rows' are again at most 0."""
    top = moved.prices.max()
    prices, row_prices = moved.row_prices + top, moved.prices - top
    return replace(moved, prices=prices, row_prices=row_prices, _plan=moved._plan.T.tocsr())
