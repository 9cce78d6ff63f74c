"""`estimate_prior`: what share of the unlabeled rows is positive."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scalable_pot._api.inputs import fit_scaling, read_inputs
from scalable_pot._api.job import start_job
from scalable_pot._checks import check_choice, check_count
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import SCALES, Scaling
from scalable_pot._data.tables import Columns
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import Runner
from scalable_pot._types import Floats

if TYPE_CHECKING:
    from distributed import Client

_OVERLAPPING = (
    "the known positives are hard to tell from the other rows, so it is only an upper bound"
)
_UNMATCHED = (
    "almost no unlabeled row resembles half of the known positives: either positives are too "
    "rare to count, or the known ones are not a random sample of them and it is far too low"
)


@dataclass(frozen=True)
class PriorEstimate:
    """What `estimate_prior` returns.

    Attributes
    ----------
    prior : float
        The estimated share of positives among the unlabeled rows.
    interval : tuple of float
        A 95 % interval for the sampling error. Negatives that look like positives add to that.
    caveat : str or None
        Why the estimate should not be trusted, if the data show a reason.
    """

    prior: float
    interval: tuple[float, float]
    caveat: str | None = None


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
    """Estimate the share of positives among unlabeled rows, from a bounded random sample.

    Classifiers learn to tell the two inputs apart. Above a high score nearly all rows are
    positive, so the estimate is (share of unlabeled rows there) / (share of positives there).
    The known positives must be a random sample of all positives. The arguments are those of
    `solve_pu`.

    Warns
    -----
    UserWarning
        If the classes overlap so much that the estimate is only an upper bound, or if almost no
        unlabeled row resembles the known positives.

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
        inputs = read_inputs(unlabeled, positives, job, columns=columns, scale=scale, seed=seed)
        assert inputs.positives is not None
        scaling = fit_scaling(scale, inputs.rows, inputs.positives, job)
        estimate = estimate_from(inputs.rows, scaling(inputs.positives), scaling, job.runner)
    announce(estimate, stacklevel=2)
    return estimate


def estimate_from(rows: Rows, positives: Floats, scaling: Scaling, runner: Runner) -> PriorEstimate:
    from scalable_pot._learning import prior  # scikit-learn is slow to import

    sample = scaling(rows.sample(prior.sample_size(rows.width), runner).values)
    with runner.progress.stage("Estimating the prior"):
        found = prior.best_bin_estimate(sample, positives, rows.seed)
    caveat = _UNMATCHED if found.unmatched else _OVERLAPPING if found.overlapping else None
    return PriorEstimate(found.prior, (found.low, found.high), caveat)


def announce(estimate: PriorEstimate, stacklevel: int) -> None:
    log.info("Estimated prior: %.3f (from %.3f to %.3f)", estimate.prior, *estimate.interval)
    if estimate.caveat:
        message = f"the prior is estimated at {estimate.prior:.3g}, but {estimate.caveat}"
        warnings.warn(message, stacklevel=stacklevel + 1)
