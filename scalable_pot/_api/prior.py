"""`estimate_prior`: what share of the unlabeled rows is positive."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from scalable_pot._checks import check_choice, check_count
from scalable_pot._data.scaling import SCALES
from scalable_pot._data.tables import Columns
from scalable_pot._job import start_job
from scalable_pot._pipeline.prepare import Inputs, prepare_features, without_giveaways
from scalable_pot._pipeline.target import PriorEstimate, announce, bound_prior

if TYPE_CHECKING:
    from distributed import Client


def estimate_prior(
    unlabeled: Any,
    positives: Any,
    *,
    scale: str | None = None,
    columns: Columns | None = None,
    workdir: str | os.PathLike[str] | None = None,
    client: Client | None = None,
    seed: int = 0,
) -> PriorEstimate:
    """Estimate an upper bound on the share of positives among the unlabeled rows.

    Classifiers learn to tell the two inputs apart, on a bounded random sample. The bound is the
    share of the unlabeled rows above a high score, over the share of the positives there. It is
    the prior only if no negative scores so high: on business tables it is often several times too
    large. The known positives must be a random sample of all positives. The arguments are those of
    `solve_pu`.

    Warns
    -----
    UserWarning
        If the data show that the bound is loose, or if almost no unlabeled row resembles the known
        positives.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> unlabeled = np.vstack([rng.normal(0, 1, (300, 2)), rng.normal(8, 1, (700, 2))])
    >>> round(estimate_prior(unlabeled, rng.normal(0, 1, (200, 2))).prior, 1)
    0.3
    """
    check_choice("scale", scale, (None, *SCALES))
    seed = check_count("seed", seed, 0)
    with start_job(out=None, workdir=workdir, overwrite=False, client=client) as job:
        inputs = Inputs(unlabeled, positives, columns)
        data = prepare_features(inputs, job, "euclidean", scale, seed, takes_sparse=True)
        if data.is_scaled_table:
            data = without_giveaways(data, None, None, job.runner)
        estimate = bound_prior(data, job.runner)
    announce(estimate)
    return estimate
