"""Positive-unlabeled learning by partial optimal transport, on Dask and Zarr."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from scalable_pot._errors import ConvergenceWarning, InputError, RunError
from scalable_pot._version import __version__

if TYPE_CHECKING:
    from scalable_pot._api.cost_matrix import cost_matrix
    from scalable_pot._api.prior import estimate_prior
    from scalable_pot._api.solve import solve_pu, solve_pu_from_costs
    from scalable_pot._api.wasserstein import PointCloud, Transport, partial_wasserstein
    from scalable_pot._data.tables import Columns
    from scalable_pot._estimator import PUTransportClassifier, pu_scorer
    from scalable_pot._learning.quality import Quality
    from scalable_pot._pipeline.target import PriorEstimate
    from scalable_pot._report import write_report
    from scalable_pot._results.result import Result, open_result
    from scalable_pot._solvers.exact import Exact
    from scalable_pot._solvers.gromov import Gromov
    from scalable_pot._solvers.minibatch import MiniBatch
    from scalable_pot._solvers.sliced import Sliced
    from scalable_pot._solvers.tree_sliced import TreeSliced

__all__ = [
    "Columns",
    "ConvergenceWarning",
    "Exact",
    "Gromov",
    "InputError",
    "MiniBatch",
    "PUTransportClassifier",
    "PointCloud",
    "PriorEstimate",
    "Quality",
    "Result",
    "RunError",
    "Sliced",
    "Transport",
    "TreeSliced",
    "__version__",
    "cost_matrix",
    "estimate_prior",
    "open_result",
    "partial_wasserstein",
    "pu_scorer",
    "solve_pu",
    "solve_pu_from_costs",
    "write_report",
]

# Loaded on first use, so that `scalable-pot --help` need not wait for Numba and Dask.
_HOMES = {
    "Columns": "_data.tables",
    "Exact": "_solvers.exact",
    "Gromov": "_solvers.gromov",
    "MiniBatch": "_solvers.minibatch",
    "PUTransportClassifier": "_estimator",
    "PointCloud": "_api.wasserstein",
    "PriorEstimate": "_pipeline.target",
    "Quality": "_learning.quality",
    "Result": "_results.result",
    "Sliced": "_solvers.sliced",
    "Transport": "_api.wasserstein",
    "TreeSliced": "_solvers.tree_sliced",
    "cost_matrix": "_api.cost_matrix",
    "estimate_prior": "_api.prior",
    "open_result": "_results.result",
    "partial_wasserstein": "_api.wasserstein",
    "pu_scorer": "_estimator",
    "solve_pu": "_api.solve",
    "solve_pu_from_costs": "_api.solve",
    "write_report": "_report",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
