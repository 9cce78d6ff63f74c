"""What new rows are judged by: the input's layout and scaling, a score function and a cut."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from scalable_pot._data.matrices import Matrix, dense, is_sparse, sparse
from scalable_pot._data.rows import check_values
from scalable_pot._data.scaling import Scaling
from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError
from scalable_pot._learning.calibration import Calibration
from scalable_pot._numerics.hashing import lottery
from scalable_pot._results.fields import Fields, under, within
from scalable_pot._solvers.problem import Scorer
from scalable_pot._types import Array, Floats, Ints

NEW_DATA = "the new data"  # as messages call it
Takes = Literal["dense", "sparse", "costs"]  # the rows that a scaling and a scorer expect

_TIE_STREAM = 4


@dataclass(frozen=True, kw_only=True)
class Model:
    width: int
    layout: Layout
    takes: Takes
    scaling: Scaling
    scorer: Scorer
    cut: float
    tie_share: float = 1.0  # of the run's rows that tied at the cut, those with label 1
    calibration: Calibration | None = None
    id_name: str | None = None  # of the run's id column, which the run's summary stores
    seed: int = 0  # likewise

    @property
    def dtypes(self) -> dict[str, Any]:
        """Of the per-row arrays that it gives."""
        arrays = scored_arrays(np.empty(0), np.empty(0, np.int8), self.calibration)
        return {name: values.dtype for name, values in arrays.items()}

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise InputError(f"the new rows have {width} columns and the result has {self.width}")

    def keeps_sparse(self, matrix: Matrix) -> bool:
        return self.takes != "dense" and is_sparse(matrix)

    def scores(self, block: Any, first_row: int = 0) -> Floats:
        # Costs keep their form, since an absent entry forbids its pair and a zero does not.
        convert = sparse if self.takes == "sparse" or self.keeps_sparse(block) else dense
        values = check_values(convert(block), NEW_DATA, first_row, allow_inf=self.takes == "costs")
        return self.scorer(self.scaling(values))

    def labels(self, scores: Floats, rows: Ints) -> Array:
        """Rows that tie at the cut draw lots, by their numbers in `rows`."""
        labels, tied = scores > self.cut, np.flatnonzero(scores == self.cut)
        labels[tied] = lottery(rows[tied], self.seed, _TIE_STREAM) < self.tie_share
        return labels.astype(np.int8)

    def decisions(self, scores: Floats, rows: Ints) -> Floats:
        # scikit-learn takes zero for negative, so a row that wins at the cut must stay above it.
        just_below = np.nextafter(self.cut, -np.inf)
        return scores - np.where(self.labels(scores, rows), just_below, self.cut)

    def probabilities(self, scores: Floats, _: Ints | None = None) -> Array:
        assert self.calibration is not None
        return self.calibration(scores).astype(np.float32)

    def fields(self) -> Fields:
        """Nothing stored is ever unpickled or run."""
        return {
            "width": self.width,
            **self.layout.fields(),
            "cut": self.cut,
            "tie_share": self.tie_share,
            "takes": self.takes,
            **under("scaling/", self.scaling._asdict()),
            **under("scorer/", self.scorer._asdict()),
            **under("calibration/", self.calibration._asdict() if self.calibration else {}),
        }

    @staticmethod
    def from_fields(
        fields: Fields, scorer: Callable[..., Scorer], id_name: str | None, seed: int
    ) -> "Model":
        calibration = within("calibration/", fields)
        return Model(
            width=fields["width"],
            layout=Layout.from_fields(fields),
            takes=fields["takes"],
            scaling=Scaling(**within("scaling/", fields)),
            scorer=scorer(**within("scorer/", fields)),
            cut=fields["cut"],
            tie_share=fields.get("tie_share", 1.0),
            calibration=Calibration(**calibration) if calibration else None,
            id_name=id_name,
            seed=seed,
        )


def scored_arrays(
    scores: Floats, labels: Array, calibration: Calibration | None
) -> dict[str, Array]:
    """The per-row arrays that a result and a prediction both have."""
    calibrated = {"probabilities": calibration(scores).astype(np.float32)} if calibration else {}
    return {"labels": labels, "scores": scores, **calibrated}
