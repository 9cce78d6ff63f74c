"""The result of a run."""

import os
from functools import cached_property
from typing import Any

import dask.array as da
import scipy.sparse

from scalable_pot._api.contents import Contents, StoredContents
from scalable_pot._api.model import Model
from scalable_pot._api.new_rows import predict_labels
from scalable_pot._methods.registry import METHODS
from scalable_pot._types import Array, Floats


class Result:
    """One label per unlabeled row, and the transport that chose it.

    Returned by `solve_pu`, `solve_pu_from_costs` and `open_result`. Per-row values are in input
    order: NumPy arrays, or lazy Dask arrays where the result is in a store.

    Attributes
    ----------
    cost : float
        <C, T> of the plan. For the Gromov method, its loss.
    lower_bound, gap : float or None
        What `prices` prove about the optimum, and how far `cost` is above that, relative to the
        larger of the two. None where the method has no certificate.
    prior : float
        The prior that was used.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._summary = contents.fields("summary/")
        self.cost: float = self._summary["cost"]
        self.lower_bound: float | None = self._summary["lower_bound"]
        self.gap: float | None = self._summary["gap"]
        self.prior: float = self._summary["prior"]

    @cached_property
    def labels(self) -> Array | da.Array:
        """1 for exactly `round(prior * n)` rows, and 0 for the others."""
        return self._contents.per_row("labels")

    @cached_property
    def scores(self) -> Array | da.Array:
        """Higher for more positive rows. No row with label 0 is above one with label 1."""
        return self._contents.per_row("scores")

    @cached_property
    def mass(self) -> Array | da.Array:
        """The share of each row's mass that moved."""
        return self._contents.per_row("mass")

    @cached_property
    def prices(self) -> Floats | None:
        """The certificate: one price per positive."""
        return self._contents.fields("certificate/").get("prices")

    def plan(self) -> scipy.sparse.csr_array:
        """The plan T as a sparse n x m array, in this process's memory."""
        row, column, flow = map(self._contents.plan_entries, ("row", "column", "flow"))
        shape = self._summary["rows"], self._summary["positives"]
        return scipy.sparse.csr_array((flow, (row, column)), shape=shape)

    def predict(self, X: Any) -> Array | da.Array:
        """Labels for new rows, by the stored score function and cut. Lazy on lazy input.

        Nothing is solved again, so the share of positives is not forced to the prior. A result
        that was solved from stored costs takes rows of costs.
        """
        return predict_labels(self._model, X)

    def __repr__(self) -> str:
        summary = self._summary
        gap = "" if self.gap is None else f", gap {self.gap:.1e}"
        return (
            f"<Result: {summary['labelled']:,} of {summary['rows']:,} rows positive, "
            f"method {summary['method']}, cost {self.cost:.6g}{gap}>"
        )

    @cached_property
    def _model(self) -> Model:
        scorer = METHODS[self._summary["method"]].scorer
        return Model.from_fields(self._contents.fields("model/"), scorer)

    @property
    def _ids(self) -> Array | da.Array | None:
        return self._contents.per_row("ids") if self._summary["has_ids"] else None


def open_result(path: str | os.PathLike[str]) -> Result:
    """Open a result store, from a path or an fsspec URL.

    Raises
    ------
    InputError
        If the store is missing, unfinished or damaged.
    """
    return Result(StoredContents.open(path))
