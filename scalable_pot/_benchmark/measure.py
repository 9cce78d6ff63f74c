"""One solve on a cluster, to a store, and its figures."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import dask.config
from distributed import Client

from scalable_pot._api.solve import solve_pu
from scalable_pot._benchmark import mixture
from scalable_pot._benchmark.activity import Activity, record_activity
from scalable_pot._benchmark.memory import Peaks, peak_memory
from scalable_pot._data.blocking import block_rows
from scalable_pot._errors import InputError
from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._stores.folder import Folder

_MARKER = "scalable-pot-benchmark.json"


@dataclass(frozen=True)
class Figures:
    activity: Activity
    peaks: Peaks
    gap: float | None

    @property
    def seconds(self) -> float:
        return self.activity.seconds

    def columns(self) -> dict[str, object]:
        """Those that most tables share."""
        return {
            "seconds": self.seconds,
            "no task running, %": 100 * self.activity.idle_seconds / self.seconds,
            "rounds": len(self.activity.rounds),
            "tasks": len(self.activity.spans),
            "coordinator GB": self.peaks.coordinator,
            "scheduler GB": self.peaks.scheduler,
            "worker GB": self.peaks.worker,
            "gap": self.gap,
        }


def generated(n: int, m: int, d: int) -> tuple[Any, Any]:
    """The mixture's two inputs. The workers generate the rows, a block at a time."""
    return mixture.unlabeled(n, d, block_rows(n, d)), mixture.positives(m, d)


def measure(
    inputs: tuple[Any, Any],
    client: Client,
    out: str,
    workers: list[str] | None = None,
    **options: Any,
) -> Figures:
    """`solve_pu` at the mixture's prior, on these workers or on all."""
    with (
        dask.config.set({"scalable-pot.workers": workers}),
        peak_memory(client, workers) as peaks,
        record_activity(client) as activity,
    ):
        result = solve_pu(*inputs, mixture.PRIOR, out=out, client=client, **options)
    return Figures(activity, peaks, result.gap)


@contextmanager
def scratch(workdir: str) -> Iterator[str]:
    """A new folder within a path or URL, deleted afterwards."""
    folder = Folder.at(workdir) / f"scratch-{uuid.uuid4().hex}"
    folder.write(_MARKER, {"note": "A benchmark's stores. Delete them if it is not running."})
    try:
        yield folder.url
    finally:
        folder.delete_all()


def usable_workers(client: Client, workdir: str) -> dict[str, int]:
    """Each worker's threads, once there is one, and all are known to see `workdir`."""
    with scratch(workdir) as folder, closing(ClusterRunner(client)) as runner:
        if not runner.all_see(f"{folder}/{_MARKER}"):
            raise InputError(
                f"some workers cannot see {workdir}; give --workdir a folder or URL that all share"
            )
    return dict(sorted(client.nthreads().items()))
