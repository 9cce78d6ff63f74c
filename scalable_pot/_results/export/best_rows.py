"""The rows with the highest scores, best first, as the pieces of an export."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._numerics.hashing import lottery
from scalable_pot._results.export.pieces import ROWS_AT_ONCE, STAGE, Labelled, Step
from scalable_pot._solvers.labels import Cut, find_cut
from scalable_pot._types import Array, Floats

T = TypeVar("T")


@dataclass(frozen=True)
class BestRows:
    """Cuts the scores as the run did for its labels, so only the wanted rows leave the workers."""

    source: Labelled
    runner: Runner
    count: int
    seed: int

    def __len__(self) -> int:
        return max(math.ceil(self.count / ROWS_AT_ONCE), 1)

    def map(self, step: Step[T], *, gives_rows: bool) -> Iterator[T]:
        source, spans = self.runner.share(self.source), Blocks.of(self.source.spans)
        scores, upper = spans.map(_scores, source), Cut(math.inf, 0, self.seed)
        for number in range(len(self)):
            rank = min((number + 1) * ROWS_AT_ONCE, self.count)
            lower = find_cut(scores, self.source.spans, rank, self.seed, self.runner)
            between = scores.map(_between, spans, lower, upper, source)
            rows, tables = zip(*self.runner.gather(STAGE, between), strict=True)
            table = pa.concat_tables(tables)
            tickets = lottery(np.concatenate(rows), self.seed)
            order = np.lexsort([tickets, table["label"].to_numpy(), table["score"].to_numpy()])
            yield step(table.take(order[::-1]), number)
            upper = lower


def _scores(span: range, source: Labelled) -> Floats:
    scores: Floats = source.columns["score"][span.start : span.stop]
    return np.nan_to_num(scores)  # a cut needs them finite


def _between(
    scores: Floats, span: range, lower: Cut, upper: Cut, source: Labelled
) -> tuple[Array, pa.Table]:
    wanted = np.flatnonzero(lower.labels(scores, span) > upper.labels(scores, span))
    return span.start + wanted, source.table(span).take(wanted)
