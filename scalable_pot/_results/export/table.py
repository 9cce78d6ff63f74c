"""From a result store or a prediction store to a table of labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from scalable_pot._checks import check_choice, check_count
from scalable_pot._errors import InputError
from scalable_pot._job import Location, start_job
from scalable_pot._results.export.best_rows import BestRows
from scalable_pot._results.export.destination import Destination
from scalable_pot._results.export.formats import write_table
from scalable_pot._results.export.pieces import (
    COLUMNS,
    EXTRA_COLUMNS,
    InInputOrder,
    Labelled,
    Pieces,
)
from scalable_pot._stores import result_store as store
from scalable_pot._stores.locations import absolute
from scalable_pot._stores.output import read_attributes
from scalable_pot._stores.overlap import Sources

if TYPE_CHECKING:
    from distributed import Client

_FORMATS = store.FORMAT, store.PREDICTION_FORMAT
_WHO_HAS = {
    "probability": "a run with --refine and a prior, or a prediction from one",
    "match": "a result, not a prediction, of version 0.2 or later",
    "mass": "a result, not a prediction",
}


def check_export(destination: str, inputs: Iterable[object], extra: Sequence[str] = ()) -> None:
    """Refuse an export that could not be written, or would land on one of these inputs."""
    for name in extra:
        check_choice("--with", name, tuple(EXTRA_COLUMNS))
    Destination.parse(destination).check(Sources.of(inputs).and_theirs())


def export_store(
    path: Location,
    destination: str,
    *,
    only_positives: bool = False,
    top: int | None = None,
    extra: Sequence[str] = (),
    client: Client | None = None,
) -> int:
    """Write the columns row (or the id column), label, score and `extra`. Returns the rows written.

    Rows are in input order or, with `top`, only that many are written, best first.
    """
    attributes = read_attributes(path, _FORMATS)
    url, values = absolute(path), attributes["values"]
    store.verify(url, attributes["stored_bytes"])
    check_export(destination, [url], extra)
    source = _labelled(url, attributes, extra)
    rows = int(values["summary/labelled" if only_positives else "summary/rows"])
    with start_job(out=None, workdir=None, overwrite=False, client=client) as job:
        job.check_workers(visible=[url], block_bytes=0, shared_bytes=0)
        pieces: Pieces = InInputOrder(source, job.runner, only_positives)
        if top is not None:
            rows = min(rows, check_count("top", top, 1))
            pieces = BestRows(source, job.runner, rows, values.get("summary/seed", 0))
        write_table(pieces, Destination.parse(destination))
    return rows


def _labelled(url: str, attributes: Mapping[str, Any], extra: Sequence[str]) -> Labelled:
    stored = attributes["stored_bytes"]
    for name in extra:
        if EXTRA_COLUMNS[name] not in stored:
            raise InputError(f"{url} has no {name} to export, which takes {_WHO_HAS[name]}")
    arrays = COLUMNS | {name: EXTRA_COLUMNS[name] for name in extra}
    columns = {name: store.RowValues.open(url, path, attributes) for name, path in arrays.items()}
    names_matches = "match" in extra and "positive_ids" in stored
    return Labelled(
        columns,
        block_rows=columns["label"].array.chunks[0],
        id_name=attributes["values"]["summary/id_name"],
        ids=store.RowValues.open(url, "ids", attributes) if "ids" in stored else None,
        positive_ids=store.read_small(url, "positive_ids") if names_matches else None,
    )
