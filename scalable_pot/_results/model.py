"""What new rows are judged by: the input's layout and scaling, a score function and a cut."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy.sparse

from scalable_pot._data.matrices import Matrix, dense, sparse
from scalable_pot._data.rows import check_values
from scalable_pot._data.scaling import Scaling
from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError
from scalable_pot._learning.calibration import Calibration
from scalable_pot._results.fields import Fields, under, within
from scalable_pot._solvers.problem import Scorer
from scalable_pot._types import Array, Floats

NEW_DATA = "the new data"  # as messages call it
Takes = Literal["dense", "sparse", "costs"]  # the rows that a scaling and a scorer expect


@dataclass(frozen=True)
class Model:
    width: int
    layout: Layout
    scaling: Scaling
    scorer: Scorer
    cut: float
    takes: Takes
    calibration: Calibration | None = None
    id_name: str | None = None  # of the run's id column, which the run's summary stores

    @property
    def dtypes(self) -> dict[str, Any]:
        """Of the per-row arrays that it gives."""
        calibrated = {"probabilities": np.float32} if self.calibration else {}
        return {"labels": np.int8, "scores": np.float64, **calibrated}

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise InputError(f"the new rows have {width} columns and the result has {self.width}")

    def keeps_sparse(self, matrix: Matrix) -> bool:
        return self.takes != "dense" and scipy.sparse.issparse(matrix)

    def scores(self, block: Any, first_row: int = 0) -> Floats:
        # Costs keep their form, since an absent entry forbids its pair and a zero does not.
        convert = sparse if self.takes == "sparse" or self.keeps_sparse(block) else dense
        values = check_values(convert(block), NEW_DATA, first_row, allow_inf=self.takes == "costs")
        return self.scorer(self.scaling(values))

    def labels(self, scores: Floats) -> Array:
        return (scores >= self.cut).astype(np.int8)

    def decisions(self, scores: Floats) -> Floats:
        # A row at the cut is positive, and scikit-learn takes zero for negative.
        return scores - float(np.nextafter(self.cut, -np.inf))

    def probabilities(self, scores: Floats) -> Array:
        assert self.calibration is not None
        return self.calibration(scores).astype(np.float32)

    def fields(self) -> Fields:
        """Nothing stored is ever unpickled or run."""
        return {
            "width": self.width,
            **self.layout.fields(),
            "cut": self.cut,
            "takes": self.takes,
            **under("scaling/", self.scaling._asdict()),
            **under("scorer/", self.scorer._asdict()),
            **under("calibration/", self.calibration._asdict() if self.calibration else {}),
        }

    @staticmethod
    def from_fields(
        fields: Fields, scorer: Callable[..., Scorer], id_name: str | None = None
    ) -> "Model":
        calibration = within("calibration/", fields)
        return Model(
            fields["width"],
            Layout.from_fields(fields),
            Scaling(**within("scaling/", fields)),
            scorer(**within("scorer/", fields)),
            fields["cut"],
            fields["takes"],
            Calibration(**calibration) if calibration else None,
            id_name,
        )
