"""From a result store or a prediction store to a table of labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scalable_pot._api.job import Location, start_job
from scalable_pot._api.predict import FORMAT as PREDICTION
from scalable_pot._data.export import export_labels
from scalable_pot._stores import result_store as store
from scalable_pot._stores.output import absolute, read_attributes

if TYPE_CHECKING:
    from distributed import Client


def export_store(
    path: Location, destination: str, *, only_positives: bool = False, client: Client | None = None
) -> int:
    """Write the columns row (or the id column), label and score. Returns the rows written."""
    attributes = read_attributes(path, (store.FORMAT, PREDICTION))
    url, values = absolute(path), attributes["values"]
    store.verify(url, attributes["stored_bytes"])
    with start_job(out=None, workdir=None, overwrite=False, client=client) as job:
        job.check_workers(visible=[url], block_bytes=0, shared_bytes=0)
        export_labels(
            store.lazy_array(url, "labels"),
            store.lazy_array(url, "scores"),
            store.lazy_array(url, "ids") if values["summary/has_ids"] else None,
            values["summary/id_name"],
            destination,
            only_positives=only_positives,
            compute=job.runner.compute,
        )
    return int(values["summary/labelled" if only_positives else "summary/rows"])
