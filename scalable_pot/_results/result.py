"""The result of a run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError
from scalable_pot._learning.cover import coverage
from scalable_pot._learning.evidence import Evidence
from scalable_pot._learning.quality import Quality
from scalable_pot._results.columns import BY_NAME
from scalable_pot._results.contents import StoredContents
from scalable_pot._results.export import Exported, RowTable
from scalable_pot._results.model import Model
from scalable_pot._results.new_rows import apply_model
from scalable_pot._results.sample import Sample
from scalable_pot._results.summary import Summary
from scalable_pot._solvers.registry import METHODS
from scalable_pot._stores import result_store
from scalable_pot._types import Array, Floats

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

TRANSPORT = "transport/"  # where a refined result keeps the unrefined ranking


class Result:
    """One label per unlabeled row, how good the labels are, and the transport behind them.

    Returned by `solve_pu`, `solve_pu_from_costs` and `open_result`. Per-row values are in input
    order: NumPy arrays, or lazy Dask arrays where the result is in a store. What does not apply,
    or is absent from an older store, is None.

    Attributes
    ----------
    cost : float
        <C, T> of the plan. For the Gromov method, its loss.
    lower_bound, gap : float or None
        What `prices` prove about the optimum, and how far `cost` is above that, relative to the
        larger of the two. None where the method has no certificate.
    prior : float or None
        The prior that was used; an upper bound if it was estimated. None beside a count alone.
    """

    def __init__(self, rows: RowTable) -> None:
        self._rows = rows
        self._contents, self._path = contents, path = rows.contents, rows.path
        fields = contents.fields("summary/")
        if path:
            fields |= {**contents.fields(f"{path}summary/"), "refine": False}
        self._summary = Summary.from_fields(fields)
        self.cost = self._summary.cost
        self.lower_bound = self._summary.lower_bound
        self.gap = self._summary.gap
        self.prior = self._summary.prior

    @cached_property
    def labels(self) -> Array | da.Array:
        """1 for exactly `count` or `round(prior * n)` rows, and 0 for the others."""
        return self._contents.per_row(f"{self._path}labels")

    @cached_property
    def scores(self) -> Array | da.Array:
        """Higher for more positive rows. No row with label 0 is above one with label 1."""
        return self._contents.per_row(f"{self._path}scores")

    @cached_property
    def probabilities(self) -> Array | da.Array | None:
        """The chance that each row is positive, on a result that was refined with a prior."""
        return self._optional(f"{self._path}probabilities")

    @cached_property
    def ids(self) -> Array | da.Array | None:
        """Each row's id or, where some rows of the input are left out, its number there."""
        return self._optional("ids")

    @cached_property
    def mass(self) -> Array | da.Array:
        """The share of each row's mass that moved."""
        return self._contents.per_row("mass")

    @cached_property
    def match(self) -> Array | da.Array | None:
        """The known positive, counted from 0, that takes most of each row's mass.

        A refined pick that moved no mass has its nearest known positive, and any other row -1.
        """
        return self._rows.per_row(BY_NAME["match"]) if self._contents.has("match") else None

    @cached_property
    def row_costs(self) -> Array | da.Array | None:
        """On a cover, what each row adds to all its costs. The certificate is for those sums."""
        return self._optional("row_costs")

    @cached_property
    def coverage(self) -> float | None:
        """How evenly the list serves the known positives: the share that have a pick near them.

        A pick is near a known positive if it is as near as that one's known neighbours are. A list
        that is spread as the known positives are gets about 0.95 or more, whatever its length.
        None without a metric that both inputs share.
        """
        metric = self._summary.metric
        if metric is None or not METHODS[self._summary.method].shares_features:
            return None
        sample = self._sample
        return coverage(sample.values[np.flatnonzero(sample.labels)], sample.positives, metric)

    @cached_property
    def quality(self) -> Quality | None:
        """On a refined result, the recall, lift and precision that the labels are estimated at."""
        stored = self._field(f"{self._path}quality")
        return None if stored is None else Quality.from_json(stored)

    @cached_property
    def importances(self) -> pd.Series[float] | None:
        """On a refined result, each column's share in what sets the best rows apart, by name."""
        import pandas as pd

        stored = self._contents.fields(f"{self._path}importances/")
        return pd.Series(stored["values"], stored["columns"], name="importance") if stored else None

    @cached_property
    def prices(self) -> Floats | None:
        """The certificate: one price per positive."""
        prices: Floats | None = self._field("certificate/prices")
        return prices

    @cached_property
    def transport(self) -> Result | None:
        """On a refined result, the unrefined one. The two share their plan and certificate.

        None for a cover, which is a transport itself.
        """
        has_one = self._summary.refine and not self._summary.cover
        return Result(self._rows.ranking_at(TRANSPORT)) if has_one else None

    def plan(self) -> scipy.sparse.csr_array:
        """The plan T as a sparse n x m array, in this process's memory."""
        row, column, flow = map(self._contents.plan_entries, ("row", "column", "flow"))
        shape = self._summary.rows, self._summary.positives
        return scipy.sparse.csr_array((flow, (row, column)), shape=shape)

    def to_frame(self) -> Any:
        """The per-row values as a pandas frame, or as a Dask frame where they are in a store.

        The columns are the id (or `row`), `label`, `score`, `probability`, `mass`, `match` and
        `match_id`, the matched positive's id. Those that do not apply are left out.

        Examples
        --------
        >>> from scalable_pot import solve_pu
        >>> result = solve_pu([[0.1], [5.0], [0.9]], [[0.0], [1.0]], count=2)
        >>> result.to_frame()[["row", "label", "match"]]
           row  label  match
        0    0      1      0
        1    1      0     -1
        2    2      1      1
        """
        return self._rows.to_frame()

    def export(
        self,
        destination: str | os.PathLike[str],
        *,
        top: int | None = None,
        per: str | None = None,
        extra: Iterable[str] = (),
        only_positives: bool = False,
        overwrite: bool = False,
        workdir: str | os.PathLike[str] | None = None,
        client: Client | None = None,
    ) -> int:
        """Write each row's id (or `row`), `label` and `score` to a file, whole or not at all.

        Parameters
        ----------
        destination : str or path
            A `.csv`, `.tsv` or `.jsonl` file, each also as `.gz`; a `.parquet` file; or a folder
            for Parquet parts, with a slash at the end. It may be an fsspec URL.
        top : int, optional
            Write only this many rows, best first. By default all rows, in input order.
        per : str, optional
            A column of the input. `top` then counts within each of its values.
        extra : list of str
            More columns: `probability`, `match`, `mass`, `reasons`, any column of the input, or
            `all` of those of the input. The input's columns are read from it again.
        only_positives : bool
            Write only rows with label 1.
        overwrite : bool
            Also replace a file that is no earlier export, or one that has been filled in. An input
            of the run is never replaced.
        workdir : str or path, optional
            A scratch folder that all workers see, for `per` and for long exports with the input's
            columns. By default a temporary one.
        client : distributed.Client, optional
            The cluster that does the work. By default Dask's current client, or else threads.

        Returns
        -------
        int
            The number of rows written.

        Raises
        ------
        InputError
            If a column does not exist, if the input is needed and has changed or gone, or if the
            destination must not be replaced.
        RunError
            If the disk is full, or the cluster or the object store fails.

        Examples
        --------
        >>> result.export("best.csv", top=200, extra=["tenure", "reasons"])  # doctest: +SKIP
        200
        """
        return self._rows.export(
            destination,
            top=top,
            per=per,
            extra=extra,
            only_positives=only_positives,
            overwrite=overwrite,
            workdir=workdir,
            client=client,
        ).rows

    def predict(self, X: Any) -> Array | da.Array:
        """Labels for new rows, by the stored score function and cut. Lazy on lazy input.

        Nothing is solved again, so the share of positives is not forced to the prior. A result
        that was solved from stored costs takes rows of costs. Rows that tie at the cut get label 1
        as often as they did in the run. Unless the input is lazy, the log names each column that
        has moved far from the run's.
        """
        return apply_model(self._model, X, Model.labels)

    def decision_function(self, X: Any) -> Array | da.Array:
        """Each new row's score less the cut: above zero where `predict` gives 1."""
        return apply_model(self._model, X, Model.decisions)

    def predict_proba(self, X: Any) -> Array | da.Array:
        """The chance that each new row is positive, if it comes from the same source.

        Raises
        ------
        InputError
            If the result has no `probabilities`.
        """
        if self.probabilities is None:
            raise InputError("this result has no probabilities; solve with refine=True and a prior")
        return apply_model(self._model, X, Model.probabilities)

    def __repr__(self) -> str:
        summary = self._summary
        gap = "" if self.gap is None else f", gap {self.gap:.1e}"
        refined = ", covering" if summary.cover else ", refined" * summary.refine
        return (
            f"<Result: {summary.labelled:,} of {summary.rows:,} rows positive, "
            f"method {summary.method}{refined}, cost {self.cost:.6g}{gap}>"
        )

    def _repr_html_(self) -> str:
        # Notebooks look for this hook on the object itself, hence the one import from above.
        from scalable_pot._report import notebook_view

        return notebook_view(self)

    @cached_property
    def _model(self) -> Model:
        return Model.load(self._contents, self._path)

    def _quality_of(self, exported: Exported | None) -> Quality | None:
        """Of the best rows, where an export has only those."""
        if exported is None or exported.scores is None or not self._summary.refine:
            return self.quality
        if exported.rows in (0, self._summary.labelled):
            return self.quality
        if not (fields := self._contents.fields(f"{self._path}evidence/")):
            return None  # an older store knows only the quality of its own list
        evidence, scores = Evidence.from_fields(fields), exported.scores
        if self._summary.cover and (cover := self._model.cover):
            return evidence.quality_of(scores - cover.bonus * (scores > cover.cut), exported.rows)
        return evidence.quality(exported.rows, float(scores.min()))

    @property
    def _layout(self) -> Layout:
        return Layout.from_fields(self._contents.fields(f"{self._path}model/"))

    @property
    def _sample(self) -> Sample:
        return Sample(**self._contents.fields(f"{self._path}sample/"))

    @property
    def _positive_ids(self) -> Array | None:
        ids: Array | None = self._field("positive_ids")
        return ids

    def _field(self, path: str) -> Any:
        return self._contents.fields(path).get("")

    def _optional(self, name: str) -> Array | da.Array | None:
        return self._contents.per_row(name) if self._contents.has(name) else None


def open_result(path: str | os.PathLike[str]) -> Result:
    """Open a result store, from a path or an fsspec URL.

    Raises
    ------
    InputError
        If the store is missing, unfinished or damaged.
    """
    return Result(RowTable(StoredContents.open(path)))


def open_rows(path: str | os.PathLike[str]) -> RowTable:
    """The rows of a result store or a prediction store."""
    formats = result_store.FORMAT, result_store.PREDICTION_FORMAT
    return RowTable(StoredContents.open(path, formats))
