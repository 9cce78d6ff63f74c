"""The result of a run."""

import os
from functools import cached_property
from typing import Any

import dask.array as da
import scipy.sparse

from scalable_pot._api.contents import Contents, StoredContents
from scalable_pot._api.model import Model
from scalable_pot._api.new_rows import predict_labels
from scalable_pot._api.sample import Sample
from scalable_pot._solvers.registry import METHODS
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
        The prior that was used, whether given or estimated.
    """

    def __init__(self, contents: Contents, *, model: Model | None = None, path: str = "") -> None:
        self._contents = contents
        self._path = path  # of the labels, scores, model and sample within the contents
        self._summary = contents.fields("summary/")
        if path:
            self._summary |= {**contents.fields(f"{path}summary/"), "refine": False}
        if model is not None:  # which spares a refined result from training again
            self._model = model
        self.cost: float = self._summary["cost"]
        self.lower_bound: float | None = self._summary["lower_bound"]
        self.gap: float | None = self._summary["gap"]
        self.prior: float = self._summary["prior"]

    @cached_property
    def labels(self) -> Array | da.Array:
        """1 for exactly `round(prior * n)` rows, and 0 for the others."""
        return self._contents.per_row(f"{self._path}labels")

    @cached_property
    def scores(self) -> Array | da.Array:
        """Higher for more positive rows. No row with label 0 is above one with label 1."""
        return self._contents.per_row(f"{self._path}scores")

    @cached_property
    def mass(self) -> Array | da.Array:
        """The share of each row's mass that moved."""
        return self._contents.per_row("mass")

    @cached_property
    def prices(self) -> Floats | None:
        """The certificate: one price per positive."""
        return self._contents.fields("certificate/").get("prices")

    @cached_property
    def transport(self) -> "Result | None":
        """On a refined result, the unrefined one. The two share their plan and certificate."""
        return Result(self._contents, path="transport/") if self._summary["refine"] else None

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
        refined = ", refined" if summary["refine"] else ""
        return (
            f"<Result: {summary['labelled']:,} of {summary['rows']:,} rows positive, "
            f"method {summary['method']}{refined}, cost {self.cost:.6g}{gap}>"
        )

    def _repr_html_(self) -> str:
        # Notebooks look for this hook on the object itself, hence the one import from above.
        from scalable_pot._report import notebook_view

        return notebook_view(self)

    @cached_property
    def _model(self) -> Model:
        fields = self._contents.fields(f"{self._path}model/")
        if not self._summary["refine"]:
            return Model.from_fields(fields, METHODS[self._summary["method"]].scorer)
        from scalable_pot._learning.refine import RefinedScorer  # scikit-learn is slow to import

        return Model.from_fields(fields, RefinedScorer.fit)

    @property
    def _sample(self) -> Sample:
        return Sample(**self._contents.fields(f"{self._path}sample/"))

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
