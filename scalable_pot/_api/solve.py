"""`solve_pu` and `solve_pu_from_costs`: from rows and a prior or a count to labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from scalable_pot._checks import check_choice
from scalable_pot._costs import METRICS
from scalable_pot._data.scaling import SCALES
from scalable_pot._data.tables import Columns
from scalable_pot._errors import InputError
from scalable_pot._job import Location, start_job
from scalable_pot._pipeline.prepare import Inputs
from scalable_pot._pipeline.run import run
from scalable_pot._pipeline.settings import Settings
from scalable_pot._results.result import Result
from scalable_pot._solvers.registry import METHODS, Options

if TYPE_CHECKING:
    from distributed import Client


def solve_pu(
    unlabeled: Any,
    positives: Any,
    prior: float | Literal["auto"] | None = None,
    *,
    count: int | None = None,
    method: str | Options = "exact",
    noise: float = 0.0,
    metric: str = "euclidean",
    scale: str | None = None,
    refine: bool = False,
    cover: bool = False,
    reviewed: Any = None,
    columns: Columns | None = None,
    out: Location | None = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
    seed: int = 0,
) -> Result:
    """Find the positives among unlabeled rows, by partial optimal transport.

    With n unlabeled rows, m positives, prior s and noise a, this solves::

        minimise <C, T>  over T >= 0,  row sums <= (1 - a) / n,
                         column sums <= (s + a) / m,  total mass = s

    and gives label 1 to the ``round(s * n)`` rows that move most.

    Parameters
    ----------
    unlabeled, positives
        Dense or sparse arrays, frames, Dask collections, Zarr arrays, paths or URLs. Tables may
        hold categories, dates and gaps. `positives` may also be a list or a file of ids, or None
        where ``columns.label_column`` marks them within one table.
    prior
        The share of the unlabeled rows that is positive, or "auto" for `estimate_prior`'s upper
        bound.
    count
        How many rows to label. The transport then moves ``s = count / n``. A prior is not needed
        beside it, but with `refine` it adds the list's precision and each row's probability.
    method
        "exact", "minibatch", "sliced", "tree-sliced" or "gromov", or options such as
        ``Exact(tol=1e-8)``.
    noise
        How much of the positives' mass may stay unused, from 0 to ``1 - prior``.
    metric
        "euclidean", "sqeuclidean", "cosine" or "cityblock".
    scale
        "auto", "minmax", "standard" or "rank", fitted to both inputs together, or "none". By
        default "auto" for a table that has text, dates or a column that drowns the others, and
        otherwise "none".
    refine
        Rank the rows again with classifiers that are trained on a sample. That is usually more
        accurate, and gives `quality`, `importances` and `probabilities`. The unrefined result is
        then `result.transport`. Not for "gromov".
    cover
        Choose rows that are likely positive and that also give each known positive its share, so
        that no kind of positive is lost. It implies `refine`, needs the exact method, and takes one
        copy of each row, up to a million rows.
    reviewed
        Rows that people have judged: a table of ids (or row numbers) and outcomes, such as a
        filled-in export, or a list of such tables, oldest first. These rows are left out of the
        result, and `refine` learns from up to 100,000 outcomes. The prior still refers to the whole
        table.
    columns
        Which columns of a table to use, and how to read it.
    out
        A Zarr store for the result. An interrupted run resumes, and a finished one is only opened.
    workdir
        Where staged tables go. By default beside `out`, or in a temporary folder.
    overwrite
        Replace a result at `out` that came from other inputs or settings.
    client
        A Dask client. By default the current one if there is one, else local threads.
    seed
        Decides samples and ties. The same seed gives the same answer on any cluster.

    Examples
    --------
    >>> solve_pu([[0.1], [5.0], [0.9], [7.0]], [[0.0], [1.0]], prior=0.5).labels.tolist()
    [1, 0, 1, 0]
    """
    check_choice("metric", metric, METRICS)
    check_choice("scale", scale, (None, *SCALES))
    settings = Settings.checked(
        method,
        prior,
        noise,
        seed,
        count=count,
        metric=metric,
        scale=scale,
        refine=refine,
        cover=cover,
    )
    with start_job(
        out=out,
        workdir=workdir,
        overwrite=overwrite,
        client=client,
        inputs=(unlabeled, positives, reviewed),
    ) as job:
        return run(Inputs(unlabeled, positives, columns, reviewed), settings, job)


def solve_pu_from_costs(
    costs: Any,
    prior: float | None = None,
    *,
    count: int | None = None,
    method: str | Options = "exact",
    noise: float = 0.0,
    reviewed: Any = None,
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
    prior, count, noise, reviewed, out, workdir, overwrite, client, seed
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
        out=out, workdir=workdir, overwrite=overwrite, client=client, inputs=(costs, reviewed)
    ) as job:
        return run(Inputs(costs, reviewed=reviewed), settings, job)
