"""`PointCloud`: costs that are given by two sets of points, in place of a matrix."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import scipy.sparse

from scalable_pot._checks import check_choice
from scalable_pot._costs import METRICS, Costs, point_costs
from scalable_pot._data.limits import MAX_POSITIVES, check_limits
from scalable_pot._data.matrices import Matrix, cells_per_row, open_matrix, sparse
from scalable_pot._data.rows import Rows, survey
from scalable_pot._data.scaling import Scaling
from scalable_pot._errors import InputError
from scalable_pot._job import Job
from scalable_pot._pipeline.inputs import check_workers


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The costs M[i, j] = metric(x[i], y[j]) for `partial_wasserstein`, computed as it needs them.

    Parameters
    ----------
    x, y
        n x d and m x d: NumPy, SciPy sparse, Dask or Zarr arrays, or paths or URLs. The one with
        more points is read in blocks, and the other is held in memory.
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


@dataclass(frozen=True)
class OpenCloud:
    """A cloud whose shapes are checked. Either set of points can be the rows."""

    rows: Matrix
    columns: Matrix
    metric: str
    names: str = "xy"

    @staticmethod
    def of(cloud: PointCloud) -> "OpenCloud":
        x, y = open_matrix(cloud.x, "x"), open_matrix(cloud.y, "y")
        if x.shape[1] != y.shape[1]:
            raise InputError(f"x has {x.shape[1]} columns and y has {y.shape[1]}; they must match")
        return OpenCloud(x, y, cloud.metric)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], self.columns.shape[0]

    def transposed(self) -> "OpenCloud":
        return OpenCloud(self.columns, self.rows, self.metric, self.names[::-1])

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
        check_workers(job, rows, columns, positives=m, positive_cells=cells, is_sparse=is_sparse)

        runner = job.runner
        read = partial(survey, runner=runner, seed=seed, fingerprints=False, keep_sparse=is_sparse)
        held = read(columns, other_name).gathered(1.0, runner).values
        costs = point_costs(sparse(held) if is_sparse else held, self.metric, Scaling())
        return read(job.within_reach(rows, name), name, large_reserve=True), costs
