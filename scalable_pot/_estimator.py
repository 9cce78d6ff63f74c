"""`solve_pu` as a scikit-learn classifier."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_pot._api.new_rows import score_rows
from scalable_pot._api.solve import solve_pu
from scalable_pot._errors import InputError
from scalable_pot._types import Array, Bools, Floats

if TYPE_CHECKING:
    from distributed import Client

    from scalable_pot._solvers.registry import Options


class PUTransportClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from known positives and unlabeled rows, by partial optimal transport.

    It holds `X` in memory, as scikit-learn does. For more rows than that, call `solve_pu`.

    Parameters
    ----------
    prior : float or "auto"
        The share of the unlabeled rows that is positive.
    method, noise, metric, scale, refine, seed
        As for `solve_pu`.
    client : distributed.Client, optional
        Where to solve. Clones share it, and pickles leave it out.

    Attributes
    ----------
    labels_ : ndarray
        For each row of `X`: 1 for a known positive, else the label that the solve gave it.
    prior_ : float
        The prior that was used.
    result_ : Result
        The result for the unlabeled rows, in their order.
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
        method: str | Options = "exact",
        noise: float = 0.0,
        metric: str = "euclidean",
        scale: str | None = None,
        refine: bool = False,
        client: Client | None = None,
        seed: int = 0,
    ) -> None:
        self.prior = prior
        self.method = method
        self.noise = noise
        self.metric = metric
        self.scale = scale
        self.refine = refine
        self.client = client
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        """Solve, where `y` is 1 for a known positive and 0 or -1 for an unlabeled row."""
        X, y = validate_data(self, X, y, accept_sparse="csr")
        known = _known_positives(y)
        self.result_ = solve_pu(X[~known], X[known], **self.get_params(deep=False))
        self.prior_ = self.result_.prior
        self.classes_ = np.array([0, 1])
        self.labels_ = known.astype(int)
        self.labels_[~known] = self.result_.labels
        return self

    def decision_function(self, X: Any) -> Floats:
        """Each row's score less the cut: above zero for a positive, and not a probability."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        model = self.result_._model
        # A row at the cut is positive, and scikit-learn takes zero for negative.
        return score_rows(model, X) - float(np.nextafter(model.cut, -np.inf))

    def predict(self, X: Any) -> Array:
        """0 or 1 for each row on its own, so the share of ones is not forced to the prior."""
        return (self.decision_function(X) > 0).astype(int)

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
