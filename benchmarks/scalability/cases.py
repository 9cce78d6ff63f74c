"""What is run, and on which input."""

from dataclasses import dataclass, replace
from pathlib import Path

import dask.array as da
import numpy as np

from benchmarks import draws

MILLION = 1_000_000
_CHUNK_ROWS = 2**15


@dataclass(frozen=True)
class Case:
    method: str = "exact"
    n: int = MILLION
    m: int = 1_000
    d: int = 32
    workers: int = 2
    source: str = "zarr"  # the mixture in a store; or "lazy", or "connect4"
    refine: bool = False
    through_costs: bool = False

    def toy(self) -> "Case":
        """So small that many cases become the same one."""
        d = 12 if self.source == "connect4" else 4
        return replace(self, n=300 if self.n <= 2 * MILLION else 600, m=20, d=d, workers=2)


def prepare(case: Case, data: Path | None, folder: Path) -> tuple[str | None, np.ndarray, float]:
    """The store of unlabeled rows (None if made on demand), the positives and the prior."""
    if case.source == "connect4":
        draw = draws.large(data, "connect4") if data else _random_boards(case)
        rows = _changed_boards(draw.unlabeled.astype(np.uint8), case.n)
        positives, prior = draw.positives, draw.prior
    else:
        rows = draws.lazy_mixture(case.n, case.d)
        positives, prior = draws.mixture_positives(case.m, case.d), draws.MIXTURE_PRIOR
    if case.source == "lazy":
        return None, positives, prior
    path = folder / f"{case.source}-{case.n}-{case.d}.zarr"
    if not path.exists():
        rows.to_zarr(str(path), compute=False).compute(scheduler="threads")
    return str(path), positives, prior


def _changed_boards(boards: np.ndarray, n: int) -> da.Array:
    """Boards drawn with replacement, two cells of each given another of their three states."""
    states = boards.reshape(len(boards), -1, 3).argmax(axis=2).astype(np.uint8)
    cells = states.shape[1]

    def chunk(block_info):
        (rows, _), (index, _) = block_info[None]["chunk-shape"], block_info[None]["chunk-location"]
        rng = np.random.default_rng([2, index])
        drawn, first = states[rng.integers(len(states), size=rows)], rng.integers(cells, size=rows)
        for cell in first, (first + rng.integers(1, cells, rows)) % cells:
            drawn[np.arange(rows), cell] += rng.integers(1, 3, rows, np.uint8)
        return np.eye(3, dtype=np.uint8)[drawn % 3].reshape(rows, -1)

    chunks = da.core.normalize_chunks((_CHUNK_ROWS, -1), (n, boards.shape[1]))
    return da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0), np.uint8))


def _random_boards(case: Case) -> draws.Draw:
    states = np.random.default_rng(0).integers(3, size=(case.n + case.m, case.d // 3))
    boards = np.eye(3)[states].reshape(len(states), -1)
    return draws.Draw(boards[case.m :], boards[: case.m], 0.5, np.empty(0))
