"""`solve_pu_from_costs`: labels from a cost matrix that is never held whole."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import dask.array as da
import scipy.sparse

from scalable_pot._costs import StoredCosts
from scalable_pot._data.limits import check_limits
from scalable_pot._data.matrices import Matrix, open_matrix
from scalable_pot._data.rows import Rows, survey
from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError
from scalable_pot._job import Job, Location, start_job
from scalable_pot._pipeline.inputs import Inputs, check_workers
from scalable_pot._pipeline.run import run
from scalable_pot._pipeline.settings import Settings
from scalable_pot._results.result import Result
from scalable_pot._solvers.registry import METHODS, Options
from scalable_pot._stores.cost_store import CostStore, recognise

if TYPE_CHECKING:
    from distributed import Client


def solve_pu_from_costs(
    costs: Any,
    prior: float | None = None,
    *,
    count: int | None = None,
    method: str | Options = "exact",
    noise: float = 0.0,
    out: Location | None = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
    seed: int = 0,
) -> Result:
    """Like `solve_pu`, from the cost of moving each unlabeled row to each positive.

    Parameters
    ----------
    costs
        An n x m matrix of costs, of any sign: a store from `cost_matrix`, or any NumPy, Dask or
        Zarr array, or a path or URL of one. For the exact method, an infinite cost forbids its
        pair, and a SciPy sparse matrix lists the allowed pairs, explicit zeros among them.
    method
        "exact" or "minibatch", or their options.
    prior, count, noise, out, workdir, overwrite, client, seed
        As in `solve_pu`.

    Examples
    --------
    >>> solve_pu_from_costs([[1, 9], [8, 7], [9, 2], [6, 6]], prior=0.5).labels.tolist()
    [1, 0, 1, 0]
    """
    settings = Settings.checked(method, prior, noise, seed, count=count)
    if not METHODS[settings.method].takes_stored_costs:
        able = " or ".join(name for name, entry in METHODS.items() if entry.takes_stored_costs)
        raise InputError(f"method {settings.method} needs features; from costs, use {able}")
    with start_job(
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=[costs]
    ) as job:
        matrix = open_costs(costs, "costs")
        rows = survey_costs(
            matrix, "costs", job, settings.seed, is_exact=settings.method == "exact"
        )
        inputs = Inputs(rows, None, Layout(None))
        if isinstance(matrix, CostStore) and matrix.id_name is not None:
            ids = matrix.ids(), matrix.id_name, matrix.identity["ids"]
            inputs = Inputs(rows, None, Layout(None), *ids)
        return run(inputs, StoredCosts(rows.width), None, settings, job)


def open_costs(source: Any, name: str) -> Matrix:
    if isinstance(source, da.Array) and scipy.sparse.issparse(source._meta):
        warnings.warn(
            f"{name} is a Dask array of sparse chunks, whose absent entries are costs of 0; "
            "to forbid those pairs, pass one SciPy sparse matrix, or make them infinite",
            stacklevel=3,
        )
    return recognise(source) or open_matrix(source, name, zeros_count=True)


def survey_costs(matrix: Matrix, name: str, job: Job, seed: int, *, is_exact: bool) -> Rows:
    """Only the exact method takes forbidden pairs, and only it gains from a large reserve."""
    m, is_sparse = matrix.shape[1], scipy.sparse.issparse(matrix)
    if is_sparse and not is_exact:
        raise InputError(f"{name} is sparse, so it forbids pairs, which needs the exact method")
    check_limits(positives=m)
    check_workers(job, matrix, positives=m, positive_cells=0, is_sparse=is_sparse)
    return survey(
        job.within_reach(matrix, name),
        name,
        job.runner,
        seed=seed,
        ids=matrix.ids() if isinstance(matrix, CostStore) and matrix.id_name is not None else None,
        fingerprints=job.out is not None,
        large_reserve=is_exact,
        keep_sparse=True,
        allow_inf=is_exact,
    )
