"""The rows of a result or a prediction, and the passes that take them to a frame or a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.delayed import delayed

from scalable_pot._checks import check_count
from scalable_pot._data.array_origin import ArrayOrigin, load_origin
from scalable_pot._data.blocking import block_rows, spans_of, split
from scalable_pot._data.matrices import stack
from scalable_pot._data.tables import Excerpt, Origin
from scalable_pot._errors import InputError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._job import Job, Location, start_job
from scalable_pot._results.columns import IDS, ROW_COLUMNS, RowColumn
from scalable_pot._results.contents import Contents, StoredContents
from scalable_pot._results.export.best_rows import Slab, best_of_groups, best_overall
from scalable_pot._results.export.builder import ALL, REASONS, Builder, Explainer, input_column
from scalable_pot._results.export.destination import Destination
from scalable_pot._results.export.formats import is_delimited
from scalable_pot._results.model import Model
from scalable_pot._types import Array, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

T = TypeVar("T")

_STAGE = "Exporting labels"
_BLOCKS_AT_ONCE = 8  # whose rows the coordinator may hold
_EXPLAINED_AT_ONCE = 64  # rows, which take some tenths of a second
_KEPT_SCORES = 100_000


class Exported(NamedTuple):
    rows: int
    scores: Floats | None  # with `top`, those of the rows, or of an even sample of many


class RowTable:
    """The rows of a result or a prediction, in memory or in a store.

    `path` is that of a ranking within the contents. A run passes the `origin` and the `inputs` that
    it has at hand, since those may be in memory, where no store leads back to them.
    """

    def __init__(
        self,
        contents: Contents,
        path: str = "",
        origin: Origin | ArrayOrigin | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self.contents, self.path, self.inputs = contents, path, list(inputs)
        self.location: str | None = None
        if origin is not None:
            self.origin = origin
        if isinstance(contents, StoredContents):
            self.location, named = contents.location, contents.attributes.get("inputs", ())
            # Version 0.2 named each input a second time, by its path from the store.
            self.inputs += [self.location, *(name for name in named if not name.startswith("."))]

    @cached_property
    def origin(self) -> Origin | ArrayOrigin | None:
        return load_origin(self.contents.fields("origin/"))

    @cached_property
    def columns(self) -> list[RowColumn]:
        """Those of its own that it has."""
        return [each for each in ROW_COLUMNS if each.is_shown and self.contents.has(self._at(each))]

    def ranking_at(self, path: str) -> RowTable:
        return RowTable(self.contents, path, self.origin, self.inputs)

    def per_row(self, column: RowColumn) -> Array | da.Array:
        values = self.contents.per_row(self._at(column))
        if self.path and column.counts_positives:  # only refining matches rows that moved no mass
            return np.where(self.contents.per_row("mass") > 0, values, column.dtype(-1))
        return values

    def arrays(self, columns: Sequence[RowColumn]) -> dict[str, Any]:
        """Those of these columns, and any ids, by their names in a store."""
        ids = {IDS: self.contents.per_row(IDS)} if self.contents.has(IDS) else {}
        return {column.array: self.per_row(column) for column in columns} | ids

    def field(self, path: str) -> Any:
        return self.contents.fields(path).get("")

    def to_frame(self) -> Any:
        """All of its own columns: a pandas frame, or a Dask frame where the arrays are lazy."""
        names = self.field("summary/id_name"), self.field("positive_ids")
        builder, arrays = Builder.for_frame(self.columns, *names), self.arrays(self.columns)
        if not isinstance(labels := arrays["labels"], da.Array):
            return _frame(builder, arrays, 0)

        import dask.dataframe as dd

        shared = delayed(builder, traverse=False)
        *starts, rows = accumulate(labels.chunks[0], initial=0)
        blocks = zip(*(values.to_delayed() for values in arrays.values()), strict=True)
        parts = [
            delayed(_frame)(shared, dict(zip(arrays, block, strict=True)), start)
            for start, block in zip(starts, blocks, strict=True)
        ]
        empty = {name: np.empty(0, values.dtype) for name, values in arrays.items()}
        return dd.from_delayed(parts, _frame(builder, empty, 0), divisions=(*starts, rows - 1))

    def export(
        self,
        destination: Location,
        *,
        top: int | None = None,
        per: str | None = None,
        extra: Iterable[str] = (),
        only_positives: bool = False,
        overwrite: bool = False,
        keep_edited: bool = False,
        workdir: Location | None = None,
        client: Client | None = None,
    ) -> Exported:
        """As `Result.export`. With `keep_edited`, even `overwrite` spares a filled-in export."""
        builder = self._builder(extra)
        target = check_export(
            destination, self.inputs, top=top, per=per, overwrite=overwrite, keep_edited=keep_edited
        )
        group = None if per is None else self._grouping(str(per))
        with start_job(workdir=workdir, client=client, beside=self.location) as job:
            if overwrite and isinstance(self.origin, Origin):
                target.refuse_moved_input(self.origin, job.runner)
            typed = not is_delimited(target.suffix)
            export = _Export(self, builder, job, top, group, only_positives, typed)
            target.write(export.pieces, list(builder.columns))
        return Exported(export.count, None if top is None else np.concatenate(export.scores))

    def best(self, top: int, extra: Iterable[str] = ()) -> pa.Table:
        """What an export of a few top rows would hold."""
        with start_job() as job:
            export = _Export(self, self._builder(extra), job, top)
            return pa.concat_tables(export.pieces(lambda table, _: table, gives_rows=True))

    def _at(self, column: RowColumn) -> str:
        return self.path * column.is_ranked + column.array

    def _builder(self, extra: Iterable[str]) -> Builder:
        names = self.field("summary/id_name"), self.field("positive_ids")
        return Builder.for_export(extra, self.columns, *names, self.origin, self._explainer)

    def _grouping(self, name: str) -> str | RowColumn:
        """As in `extra`, the names that every export has mean the input's column if it has one."""
        own = next((column for column in self.columns if column.name == name), None)
        if own and (own.who_has or not (self.origin and self.origin.find(name))):
            return own
        return input_column(name, self.origin)

    def _explainer(self) -> Explainer:
        if self.path or not self.field("summary/refine") or self.origin is None:
            raise InputError(
                "there are no reasons to export, which takes a run with --refine (refine=True), "
                "or a prediction from one; a store of version 0.2 or earlier has none"
            )
        return Explainer(Model.load(self.contents), self.origin.feature_columns)


def check_export(
    destination: Location,
    inputs: Sequence[object],
    *,
    top: int | None = None,
    per: str | None = None,
    overwrite: bool = False,
    keep_edited: bool = False,
) -> Destination:
    """Refuse an export that could not be written, or must not be. It needs no finished run."""
    if top is not None:
        check_count("top", top)
    elif per is not None:
        raise InputError("--per (per=) needs --top (top=), the number of rows for each value")
    if per in (ALL, REASONS):
        raise InputError(f"--per (per=) takes one column; the input's {per!r} is {per}_input")
    target = Destination.parse(destination)
    target.check(inputs, overwrite, keep_edited)
    return target


@dataclass
class _Export:
    """The passes of one export.

    A list of chosen rows is put together on the coordinator, a bounded run at a time, and only
    those rows are taken from the input. Any other export is built block by block on the workers.
    """

    table: RowTable
    builder: Builder
    job: Job
    top: int | None
    per: str | RowColumn | None = None  # a column of the input, or of the result
    only_positives: bool = False
    typed: bool = True  # whether the numbers in a text input come as numbers

    def __post_init__(self) -> None:
        table, builder, self._runner = self.table, self.builder, self.job.runner
        self._names = builder.from_input
        self._layout = builder.explainer.model.layout if builder.explainer else None
        self._shows_input = bool(self._names or self._layout)
        self._origin: Any = table.origin if self._shows_input or isinstance(self.per, str) else None
        if table.location is not None:
            self.job.check_workers(visible=[table.location], block_bytes=0, shared_bytes=0)

        arrays = table.arrays(builder.own)
        size, n = self._block_rows(arrays["labels"]), len(arrays["labels"])
        self._spans, self._at_once = spans_of(n, size), _BLOCKS_AT_ONCE * size
        blocks = (split(values, self._spans, self._runner) for values in arrays.values())
        self._slabs = Blocks.of(self._spans).map(_slab, list(arrays), *blocks)
        self.count = table.field("summary/labelled") if self.only_positives else n
        self.scores: list[Floats] = []

    def pieces(self, step: Callable[[pa.Table, int], T], *, gives_rows: bool) -> Iterator[T]:
        """`step(piece, number)` for each piece of the table, of which there is at least one."""
        self._check_input()
        if self.top is None and not (self._origin and self.count <= self._at_once):
            yield from self._on_the_workers(step, gives_rows)
        else:
            for number, slab in enumerate(self._chosen_rows()):
                self.scores.append(slab.arrays["scores"][:: self.count // _KEPT_SCORES + 1])
                yield step(self._table_of(slab), number)
        self._check_input()  # it may have changed while it was read

    def _block_rows(self, labels: Array | da.Array) -> int:
        """A store's chunk, or fewer rows where the input's columns make them wide."""
        width = len(self._names)
        if self._shows_input:  # a column of vectors is as wide as its features
            width = max(width, len(self.table.field("model/names") or ()))
        most = block_rows(len(labels), max(width, 1))
        if isinstance(self._origin, ArrayOrigin):  # whose rows are read whole
            most = min(most, self._origin.block_rows)
        return min(int(labels.chunksize[0]), most) if isinstance(labels, da.Array) else most

    @cached_property
    def _excerpts(self) -> Blocks[Excerpt]:
        return self._input_blocks(self._names, typed=self.typed, layout=self._layout)

    def _input_blocks(self, names: Sequence[str], **how: Any) -> Blocks[Excerpt]:
        origin: Origin | ArrayOrigin = self._origin
        return origin.blocks(self._spans, names, self._runner, self.job.workdir, **how)

    def _groups(self, per: str | RowColumn) -> Blocks[pa.ChunkedArray]:
        if isinstance(per, str):
            return self._input_blocks([per]).map(lambda excerpt: excerpt.columns[0])
        values = split(self.table.per_row(per), self._spans, self._runner)
        return values.map(lambda block: pa.chunked_array([block]))

    def _check_input(self) -> None:
        if self._origin is not None:
            self._origin.check(self._runner)

    def _chosen_rows(self) -> Iterator[Slab]:
        slabs, runner, seed = self._slabs, self._runner, self.table.field("summary/seed") or 0
        if self.top is None:
            wanted = slabs.map(_positives) if self.only_positives else slabs
            yield Slab.join(runner.gather(_STAGE, wanted))
        elif self.per is None:
            self.count = min(self.count, self.top)
            yield from best_overall(slabs, self._spans, self.count, self._at_once, seed, runner)
        else:
            groups = self._groups(self.per)
            best = best_of_groups(slabs, groups, self.top, self.only_positives, seed, runner)
            self.count = len(best.rows)
            for first in range(0, max(self.count, 1), self._at_once):
                yield best.take(slice(first, first + self._at_once))

    def _table_of(self, slab: Slab) -> pa.Table:
        builder, runner = self.builder, self._runner
        if not self._shows_input:
            return builder.table(slab)
        excerpt = self._excerpt_of(slab.rows)
        if self._layout is None or not len(slab.rows):
            return builder.table(slab, excerpt)
        places = [np.array(span) for span in spans_of(len(slab.rows), _EXPLAINED_AT_ONCE)]
        parts = runner.spread([(slab.take(at), _excerpt_at(excerpt, at)) for at in places])
        return pa.concat_tables(
            runner.gather("Explaining", parts.map(_built, runner.share(builder)))
        )

    def _excerpt_of(self, rows: Ints) -> Excerpt:
        """A long list parses a table once for all its runs, whose columns then have like types."""
        origin, runner = self._origin, self._runner
        if isinstance(origin, Origin) and self.count <= self._at_once:
            return origin.take(rows, self._names, runner, typed=self.typed, layout=self._layout)
        wanted, order = np.unique(rows, return_inverse=True)
        blocks, places = np.divmod(wanted, len(self._spans[0]))
        used, firsts = np.unique(blocks, return_index=True)
        chosen = self._excerpts.pick(used.tolist() or [0])
        parts = chosen.map(_excerpt_at, Blocks.of(np.split(places, firsts[1:])))
        columns, features = zip(*runner.gather(_STAGE, parts), strict=True)
        joined = Excerpt(pa.concat_tables(columns), stack(features) if self._layout else None)
        return _excerpt_at(joined, order)

    def _on_the_workers(self, step: Callable[[pa.Table, int], T], gives_rows: bool) -> Iterator[T]:
        runner, numbers = self._runner, range(len(self._spans))
        excerpts = self._excerpts if self._shows_input else None
        parts = self._slabs.map(_part, excerpts, self.only_positives)
        done = parts.map(_built, runner.share(self.builder)).map(step, Blocks.of(numbers))
        for run in spans_of(len(numbers), _BLOCKS_AT_ONCE if gives_rows else len(numbers)):
            yield from runner.gather(_STAGE, done.pick(run))


def _slab(span: range, names: Sequence[str], *arrays: Array) -> Slab:
    return Slab(np.arange(span.start, span.stop), dict(zip(names, arrays, strict=True)))


def _positives(slab: Slab) -> Slab:
    return slab.take(slab.positives())


def _excerpt_at(excerpt: Excerpt, places: Ints) -> Excerpt:
    columns, features = excerpt
    columns = columns.take(places) if columns.num_columns else columns
    return Excerpt(columns, None if features is None else features[places])


def _part(slab: Slab, excerpt: Excerpt | None, only_positives: bool) -> tuple[Slab, Excerpt | None]:
    if not only_positives:
        return slab, excerpt
    return _positives(slab), excerpt and _excerpt_at(excerpt, slab.positives())


def _built(part: tuple[Slab, Excerpt | None], builder: Builder) -> pa.Table:
    return builder.table(*part)


def _frame(builder: Builder, arrays: Mapping[str, Array], start: int) -> pd.DataFrame:
    """Its index counts the rows from 0."""
    span = range(start, start + len(arrays["labels"]))
    return builder.frame(_slab(span, list(arrays), *arrays.values())).set_axis(span)
