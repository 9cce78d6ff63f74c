"""What new rows are judged by: the input's layout and scaling, a score function and a cut."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from scalable_pot._data.array_origin import load_origin
from scalable_pot._data.matrices import Matrix, dense, is_sparse, sparse
from scalable_pot._data.rows import check_values
from scalable_pot._data.scaling import Scaling
from scalable_pot._data.tables import Layout, Origin
from scalable_pot._errors import InputError
from scalable_pot._learning.calibration import Calibration
from scalable_pot._learning.cover import Cover, RowCosts
from scalable_pot._learning.refine import load_scorer
from scalable_pot._numerics.hashing import lottery
from scalable_pot._results.contents import Contents, Fields, under, within
from scalable_pot._results.profile import Profile
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.problem import Scorer
from scalable_pot._solvers.registry import METHODS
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
    cover: Cover | None = None
    # These are stored beside the model, and not under `model/`.
    id_name: str | None = None  # of the run's id column
    origin: Origin | None = None  # of the run's table
    seed: int = 0
    share: float = 0.0  # of the run's rows that have label 1
    profile: Profile | None = None  # of the run's columns

    @property
    def per_row(self) -> "PerRow":
        return PerRow(self.calibration, self.cover.bonus if self.cover else 0.0)

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise InputError(f"the new rows have {width} columns and the result has {self.width}")

    def keeps_sparse(self, matrix: Matrix) -> bool:
        return self.takes != "dense" and is_sparse(matrix)

    def scores(self, block: Any, first_row: int = 0) -> Floats:
        # Costs keep their form, since an absent entry forbids its pair and a zero does not.
        convert = sparse if self.takes == "sparse" or self.keeps_sparse(block) else dense
        values = check_values(convert(block), NEW_DATA, first_row, allow_inf=self.takes == "costs")
        scores = self.scorer(rows := self.scaling(values))
        span = range(first_row, first_row + len(scores))
        return self.cover(rows, scores, span, self.seed) if self.cover else scores

    def labels(self, scores: Floats, rows: Ints) -> Array:
        """Rows that tie at the cut draw lots, by their numbers in `rows`."""
        labels, tied = scores > self.cut, np.flatnonzero(scores == self.cut)
        labels[tied] = lottery(rows[tied], self.seed, _TIE_STREAM) < self.tie_share
        return labels.astype(np.int8)

    def decisions(self, scores: Floats, rows: Ints) -> Floats:
        # scikit-learn takes zero for negative, so a row that wins at the cut must stay above it.
        just_below = np.nextafter(self.cut, -np.inf)
        return scores - np.where(self.labels(scores, rows), just_below, self.cut)

    def probabilities(self, scores: Floats, rows: Ints) -> Array:
        return self.per_row.arrays(scores, self.labels(scores, rows))["probabilities"]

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
            **under("cover/", _cover_fields(self.cover) if self.cover else {}),
        }

    @staticmethod
    def load(contents: Contents, path: str = "") -> "Model":
        """From a result, or from a prediction, which keeps its result's model."""
        fields, summary = contents.fields(f"{path}model/"), contents.fields("summary/")
        calibration, cover = within("calibration/", fields), within("cover/", fields)
        origin = load_origin(contents.fields("origin/"))
        is_learned = summary["refine"] and not path
        scorer = load_scorer if is_learned else METHODS[summary["method"]].scorer
        return Model(
            width=fields["width"],
            layout=Layout.from_fields(fields),
            takes=fields.get("takes") or ("dense" if summary["metric"] else "costs"),
            scaling=Scaling(**within("scaling/", fields)),
            scorer=scorer(**within("scorer/", fields)),
            cut=fields["cut"],
            tie_share=fields.get("tie_share", 1.0),
            calibration=Calibration(**calibration) if calibration else None,
            cover=_load_cover(cover) if cover else None,
            id_name=summary["id_name"] if summary["has_ids"] else None,
            origin=origin if isinstance(origin, Origin) else None,
            seed=summary["seed"],
            share=summary["labelled"] / summary["rows"],
            profile=Profile.from_fields(contents.fields(f"{path}profile/all/")),
        )


class PerRow(NamedTuple):
    """Makes the arrays that a result and a prediction both have. It is small, unlike a model."""

    calibration: Calibration | None
    bonus: float  # that a cover adds to the learned score of each row with label 1

    def arrays(self, scores: Floats, labels: Array) -> dict[str, Array]:
        arrays = {"labels": labels, "scores": scores}
        if self.calibration:
            learned = scores - self.bonus * labels
            arrays["probabilities"] = self.calibration(learned).astype(np.float32)
        return arrays

    @property
    def names(self) -> list[str]:
        return list(self.arrays(np.empty(0), np.empty(0, np.int8)))


def _cover_fields(cover: Cover) -> Fields:
    return {
        **under("row_costs/", cover.row_costs._asdict()),
        **under("margins/", cover.margins._asdict()),
        "least_margin": cover.least_margin,
        "share_taken": cover.share_taken,
        "bound": cover.bound,
    }


def _load_cover(fields: Fields) -> Cover:
    row_costs, margins = within("row_costs/", fields), within("margins/", fields)
    return Cover(
        RowCosts(**row_costs),
        MarginScorer(**margins),
        fields["least_margin"],
        fields["share_taken"],
        fields["bound"],
    )
