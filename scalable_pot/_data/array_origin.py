"""The way back from a result's rows to an input that is an array. A table has `Origin` for this."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_pot._data.blocking import spans_of, split, without_rows
from scalable_pot._data.limits import check_limits
from scalable_pot._data.matrices import BlockedArray, dense, open_matrix
from scalable_pot._data.rows import Rows, read_again
from scalable_pot._data.tables import Excerpt, Layout, Origin
from scalable_pot._errors import InputError, is_redacted, redact
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.locations import absolute, is_url
from scalable_pot._types import Array, Ints


@dataclass(frozen=True)
class ArrayOrigin:
    """It has the methods of `Origin` but for `take`, which `blocks` does as cheaply.

    Its columns go by their numbers, from 0.
    """

    source: Any = field(repr=False)  # a location, the caller's own array, or None if that is lost
    shape: tuple[int, int]  # without the rows that are left out
    left_out: Ints
    is_sparse: bool
    block_rows: int
    checksums: Sequence[int]

    feature_columns = ()  # the features are the input's own values

    @staticmethod
    def of(source: Any, rows: Rows, left_out: Ints | None = None) -> "ArrayOrigin":
        """`rows` are those of `source`, less the ones at the ascending positions `left_out`."""
        return ArrayOrigin(
            source=absolute(source) if isinstance(source, str | os.PathLike) else source,
            shape=(len(rows), rows.width),
            left_out=np.empty(0, np.int64) if left_out is None else left_out,
            is_sparse=rows.is_sparse,
            block_rows=len(rows.spans[0]),
            checksums=rows.checksums,
        )

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values by name."""
        return {
            "array": self.name if isinstance(self.source, str) else None,
            "shape": list(self.shape),
            "left_out": self.left_out if len(self.left_out) else None,
            "is_sparse": self.is_sparse,
            "block_rows": self.block_rows,
            "checksums": np.array(self.checksums, np.int64),
        }

    @staticmethod
    def from_fields(fields: Mapping[str, Any]) -> "ArrayOrigin":
        return ArrayOrigin(
            source=fields["array"],
            shape=tuple(fields["shape"]),
            left_out=np.empty(0, np.int64) if fields["left_out"] is None else fields["left_out"],
            is_sparse=fields["is_sparse"],
            block_rows=fields["block_rows"],
            checksums=fields["checksums"].tolist(),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled result does not take the caller's array along."""
        return ArrayOrigin.from_fields, (self.fields(),)

    @property
    def name(self) -> str:
        if not isinstance(self.source, str):
            return "the input"
        return redact(self.source) if is_url(self.source) else self.source

    @property
    def columns(self) -> tuple[str, ...]:
        check_limits(columns=self.shape[1])
        return tuple(map(str, range(self.shape[1])))

    def find(self, name: str) -> str | None:
        return str(int(name)) if name.isdecimal() and int(name) < self.shape[1] else None

    def check(self, runner: Runner) -> None:
        """Refuse an input that has changed or gone."""
        runner.run("Reading the input again", self._values(runner))

    def blocks(
        self,
        spans: Sequence[range],
        names: Sequence[str],
        runner: Runner,
        workdir: Callable[[], str],
        *,
        typed: bool = False,
        layout: Layout | None = None,
    ) -> Blocks[Excerpt]:
        """These columns, and with `layout` the features. A block is read only when it is used."""
        values = BlockedArray(self.shape, np.dtype(float), self._spans, self._values(runner))
        return split(values, spans, runner).map(_excerpt, names, layout is not None)

    @property
    def _spans(self) -> list[range]:
        return spans_of(self.shape[0], self.block_rows)

    def _values(self, runner: Runner) -> Blocks[Array]:
        if self.source is None or (isinstance(self.source, str) and is_redacted(self.source)):
            what = "an array in Python" if self.source is None else "a URL with a password or query"
            raise InputError(
                f"the input was {what}, which a store cannot read again; export from the result "
                "that the run returned, or run on a file"
            )
        matrix = open_matrix(self.source, self.name)
        if matrix.shape != (self.shape[0] + len(self.left_out), self.shape[1]):
            raise InputError(f"{self.name} has changed since the run: its shape is {matrix.shape}")
        if len(self.left_out):
            matrix = without_rows(matrix, self.left_out, runner)
        return read_again(
            matrix, self.name, self._spans, self.checksums, runner, as_sparse=self.is_sparse
        )


def load_origin(fields: Mapping[str, Any]) -> Origin | ArrayOrigin | None:
    """From the `fields` of either kind. An earlier release's store has none."""
    if not fields:
        return None
    return ArrayOrigin.from_fields(fields) if "array" in fields else Origin.from_fields(fields)


def _excerpt(values: Array, names: Sequence[str], has_features: bool) -> Excerpt:
    cells = dense(values[:, [int(name) for name in names]])
    return Excerpt(pa.table(list(cells.T), list(names)), values if has_features else None)
