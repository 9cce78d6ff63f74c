"""What a method is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from scalable_pot._costs import Costs
from scalable_pot._data.rows import Rows
from scalable_pot._data.scaling import Scaling
from scalable_pot._execute.blocks import Blocks
from scalable_pot._solvers.labels import Cut
from scalable_pot._types import Array, Floats, Ints


@dataclass(frozen=True)
class Features:
    """The positives, and how rows are compared with them."""

    positives: Floats  # scaled
    scaling: Scaling  # of the unlabeled rows
    metric: str


@dataclass(frozen=True)
class Problem:
    """Minimise <C, T> over T >= 0 with row sums <= p, column sums <= q and a total of `mass`."""

    rows: Rows
    costs: Costs
    row_weights: float | Floats  # p: one for all rows, or the caller's array
    column_weights: Floats  # q
    mass: float
    features: Features | None = None  # None where the costs are stored

    @property
    def seed(self) -> int:
        return self.rows.seed

    @property
    def row_total(self) -> float:
        return float(np.mean(self.row_weights)) * len(self.rows)


class Entries(NamedTuple):
    """The entries of a plan, or of a part of one: T[row[k], column[k]] = flow[k]."""

    row: Ints
    column: Ints
    flow: Floats


class Answer(NamedTuple):
    """A method's answer for one block: its scores, and the entries of its part of the plan."""

    scores: Floats  # finite; the highest get label 1, and a seeded hash breaks ties
    row: Ints  # within the block
    column: Ints
    flow: Floats


class Scorer(Protocol):
    """Scores new rows. A named tuple of arrays and JSON values, which is how it is stored."""

    def __call__(self, rows: Floats) -> Floats:
        """From scaled float64 rows."""

    def _asdict(self) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class Solution:
    answers: Blocks[Answer]  # held or saved, since several passes read them
    longest_plan: int  # no block's answer has more entries
    cost: float
    scorer: Scorer
    # What the scorer gives these rows, where the answers' scores also use how much of each moved.
    scores_as_new: Blocks[Floats] | None = None
    prices: Floats | None = None
    lower_bound: float | None = None
    gap: float | None = None
    history: list[dict[str, float]] = field(default_factory=list)  # one entry per iteration
    known_cuts: dict[int, Cut] = field(default_factory=dict)  # by the number of rows that pass


def moved_share(answer: Answer, row_weight: float) -> Array:
    """The share of each row's mass that moved."""
    share = np.bincount(answer.row, answer.flow, len(answer.scores)) / row_weight
    return np.where(share > 1 - 1e-9, 1.0, share)
