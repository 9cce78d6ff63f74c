"""`estimate_prior`: what share of the unlabeled rows is positive."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scalable_pot._checks import check_choice, check_count
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import SCALES, Scaling
from scalable_pot._data.tables import Columns
from scalable_pot._execute.progress import log
from scalable_pot._execute.runner import Runner
from scalable_pot._job import start_job
from scalable_pot._learning.sampling import sample_size
from scalable_pot._pipeline.inputs import read_inputs
from scalable_pot._types import Floats

if TYPE_CHECKING:
    from distributed import Client

_CONDITION = (
    "it equals the prior only if no negative looks like the most typical positives, which the data "
    "cannot show"
)
_OVERLAPPING = (
    "the known positives are hard to tell from the other rows, so it is only an upper bound: "
)
_FALLING = "the best rows alone give a lower figure still, so it is only an upper bound: "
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
        An estimated upper bound on the share of positives among the unlabeled rows.
    interval : tuple of float
        A 95 % interval for that bound. It starts at 0 where the data show the bound to be loose.
    caveat : str
        The condition under which the bound is the prior, and any sign that it does not hold.
    """

    prior: float
    interval: tuple[float, float]
    caveat: str | None = _CONDITION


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
        inputs = read_inputs(
            unlabeled, positives, job, columns=columns, scale=scale, seed=seed, takes_sparse=True
        )
        assert inputs.positives is not None
        scaling = inputs.scaling
        estimate = estimate_from(inputs.rows, scaling(inputs.positives), scaling, job.runner)
    announce(estimate, stacklevel=2)
    return estimate


def estimate_from(rows: Rows, positives: Floats, scaling: Scaling, runner: Runner) -> PriorEstimate:
    from scalable_pot._learning.prior import best_bin_estimate  # scipy.stats is slow to import

    sample = scaling(rows.sample(sample_size(rows.width, rows.cells), runner).values)
    with runner.progress.stage("Estimating the prior"):
        found = best_bin_estimate(sample, positives, rows.seed)
    sign = _OVERLAPPING if found.overlapping else _FALLING if found.falling else ""
    caveat = _UNMATCHED if found.unmatched else sign + _CONDITION
    return PriorEstimate(found.prior, (found.low, found.high), caveat)


def announce(estimate: PriorEstimate, stacklevel: int) -> None:
    """Warn where the data show more reason for doubt than the condition that always applies."""
    if estimate.caveat == _CONDITION:
        log.info("The prior is at most %.3g; %s", estimate.prior, _CONDITION)
    else:
        message = f"the prior is estimated at {estimate.prior:.3g}, but {estimate.caveat}"
        warnings.warn(message, stacklevel=stacklevel + 1)
