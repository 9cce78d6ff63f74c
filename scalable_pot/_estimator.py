"""`solve_pu` as a scikit-learn classifier."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from scalable_pot._api.solve import solve_pu
from scalable_pot._data.scaling import drowning_column
from scalable_pot._errors import InputError
from scalable_pot._types import Array, Bools, Floats

if TYPE_CHECKING:
    from distributed import Client

    from scalable_pot._data.tables import Columns
    from scalable_pot._solvers.registry import Options


class PUTransportClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from known positives and unlabeled rows, by partial optimal transport.

    `X` is an array, a sparse matrix or a frame, which may hold text, dates and gaps. It is held in
    memory; for more rows than that, call `solve_pu`. To tune it, search with `pu_scorer`.

    Parameters
    ----------
    prior : float or "auto"
        The share of the unlabeled rows that is positive. "auto" estimates an upper bound.
    count : int, optional
        How many unlabeled rows to label. No prior is then estimated, but one that is given counts.
    method, noise, metric, scale, refine, cover, columns, seed
        As for `solve_pu`. `predict_proba` needs `refine` and a prior.
    client : distributed.Client, optional
        Where to solve. Clones share it, and pickles leave it out.

    Attributes
    ----------
    labels_ : ndarray
        For each row of `X`: 1 for a known positive, else the label that the solve gave it.
    prior_ : float or None
        The prior that was used; None beside a count alone.
    result_ : Result
        The result for the unlabeled rows, in their order, with its `quality` and `importances`.
    classes_ : ndarray
        Always 0 and 1.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [0.1], [5.0], [0.9], [7.0]], [1, 1, 0, 0, 0, 0]
    >>> model = PUTransportClassifier(prior=0.5).fit(X, y)
    >>> model.labels_.tolist(), model.predict([[0.05], [6.0]]).tolist()
    ([1, 1, 1, 0, 1, 0], [1, 0])
    """

    def __init__(
        self,
        prior: float | Literal["auto"] = "auto",
        *,
        count: int | None = None,
        method: str | Options = "exact",
        noise: float = 0.0,
        metric: str = "euclidean",
        scale: str | None = None,
        refine: bool = False,
        cover: bool = False,
        columns: Columns | None = None,
        client: Client | None = None,
        seed: int = 0,
    ) -> None:
        self.prior = prior
        self.count = count
        self.method = method
        self.noise = noise
        self.metric = metric
        self.scale = scale
        self.refine = refine
        self.cover = cover
        self.columns = columns
        self.client = client
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        """Solve, where `y` is 1 for a known positive and 0 or -1 for an unlabeled row."""
        if self.columns is not None and (self.columns.skip_known or self.columns.label_column):
            raise InputError("y marks the known positives, so skip_known and label_column cannot")
        is_frame = isinstance(X, pd.DataFrame)
        self._reads_tables = self.columns is not None or _is_mixed(X)
        X, y = validate_data(self, X, y, accept_sparse="csr", skip_check_array=self._is_table(X))
        check_consistent_length(X, y)
        known = _known_positives(column_or_1d(y, warn=True))
        settings = self.get_params(deep=False)
        if self.count is not None and self.prior == "auto":  # the default gives way
            settings["prior"] = None
        if self.columns is not None:  # every row of X needs its label
            settings["columns"] = replace(self.columns, skip_known=False)
        if is_frame and not self._reads_tables and self.scale is None:
            settings["scale"] = "auto" if drowning_column(X, np.arange(X.shape[1])) else None
        self.result_ = solve_pu(X[~known], X[known], **settings)
        importances = self.result_.importances
        if importances is not None and not self._is_table(X):
            importances.index = getattr(self, "feature_names_in_", importances.index)
        self.prior_ = self.result_.prior
        self.classes_ = np.array([0, 1])
        self.labels_ = known.astype(int)
        self.labels_[~known] = self.result_.labels
        return self

    def decision_function(self, X: Any) -> Floats:
        """Each row's score less the cut: above zero for a positive, and not a probability."""
        X = self._new_rows(X)
        return np.asarray(self.result_.decision_function(X))

    def predict(self, X: Any) -> Array:
        """0 or 1 for each row on its own, so the share of ones is not forced to the prior."""
        return (self.decision_function(X) > 0).astype(int)

    @available_if(
        lambda self: (self.refine or self.cover) and (self.count is None or self.prior != "auto")
    )  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """For each row, the chances that it is negative and that it is positive.

        `predict` follows the cut that the prior sets, which need not lie at a chance of one half.
        """
        X = self._new_rows(X)
        positive = np.asarray(self.result_.predict_proba(X), np.float64)
        return np.column_stack([1 - positive, positive])

    def _is_table(self, X: Any) -> bool:
        return self._reads_tables and isinstance(X, pd.DataFrame)

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        as_it_is = self._is_table(X)
        return validate_data(self, X, accept_sparse="csr", reset=False, skip_check_array=as_it_is)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        detached = copy.copy(self)  # through __getstate__, since a client cannot be copied
        clone: Self = BaseEstimator.__sklearn_clone__(detached)
        clone.client = self.client
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


def pu_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Score a classifier on PU labels, as ``GridSearchCV(..., scoring=pu_scorer)`` needs.

    Accuracy counts every hidden positive that is found as a mistake, and so favours the smallest
    prior. This is Lee and Liu's criterion, r^2 / s, for the shares r of the known positives and s
    of the unlabeled rows that are predicted positive. It estimates precision x recall over the
    true prior, which is the same for all candidates.

    Parameters
    ----------
    estimator
        A fitted classifier or pipeline that predicts 1 for a positive.
    X, y
        Held-out rows, with 1 for a known positive and 0 or -1 for an unlabeled row.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [0.25], [5.0], [1.25], [7.0]], [1, 1, 0, 0, 0, 0]
    >>> pu_scorer(PUTransportClassifier(prior=0.5).fit(X, y), X, y)
    2.0
    """
    known, chosen = _known_positives(column_or_1d(y)), np.asarray(estimator.predict(X)) == 1
    # A list too short to hold an unlabeled row counts as holding one.
    share = max(chosen[~known].sum(), 1) / np.count_nonzero(~known)
    return float(chosen[known].mean() ** 2 / share)


def _is_mixed(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not all(map(pd.api.types.is_numeric_dtype, X.dtypes))


def _known_positives(y: Array) -> Bools:
    check_classification_targets(y)
    if others := set(np.unique(y).tolist()) - {1, 0, -1}:
        raise InputError(
            "Only binary classification is supported. y must be 1 for a known positive and "
            f"0 or -1 for an unlabeled row, not {min(others)!r}"
        )
    known: Bools = y == 1
    if known.all() or not known.any():
        raise InputError("y holds one class; it needs known positives (1) and unlabeled rows")
    return known
