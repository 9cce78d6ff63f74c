"""One solve on a cluster, and its figures: time, memory, rounds, tasks and idle time."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask.config
from dask.typing import Key
from dask.utils import key_split
from distributed import Client, Scheduler, SchedulerPlugin

from scalable_pot._api.solve import solve_pu
from scalable_pot._benchmark import mixture
from scalable_pot._benchmark.resources import Peaks, peak_memory
from scalable_pot._data.blocking import block_rows
from scalable_pot._errors import InputError
from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._stores.folder import Folder

_MARKER = "scalable-pot-benchmark.json"
_PROCESS = uuid.uuid4().hex


class Span(NamedTuple):
    """One task's time on a worker, by the scheduler's clock."""

    start: float
    stop: float
    worker: str
    name: str


class TimedRound(NamedTuple):
    """One graph sent to the scheduler, with any tasks that later took over blocks from it."""

    stage: str
    submitted: float
    spans: list[Span]


@dataclass
class Activity:
    seconds: float = math.nan
    cpu_seconds: float = math.nan  # of the coordinator and the scheduler together
    rounds: list[TimedRound] = field(default_factory=list)

    @property
    def spans(self) -> list[Span]:
        return [span for each in self.rounds for span in each.spans]

    @property
    def task_seconds(self) -> float:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def idle_seconds(self) -> float:
        """The time in which no worker runs a task."""
        return max(self.seconds - covered(self.spans), 0.0)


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


def covered(spans: list[Span]) -> float:
    """The length of the spans' union."""
    total, reached = 0.0, -math.inf
    for span in sorted(spans):
        total += max(span.stop - max(span.start, reached), 0.0)
        reached = max(reached, span.stop)
    return total


@contextmanager
def record_activity(client: Client) -> Iterator[Activity]:
    """Filled in after the block. Other clients' tasks do not count."""
    log, activity = _TaskLog(client.id), Activity()
    client.register_plugin(log)
    try:
        cpu_before, started = _cpu_seconds(client), time.perf_counter()
        yield activity
        activity.seconds = time.perf_counter() - started
        activity.cpu_seconds = _cpu_seconds(client) - cpu_before
    finally:
        if client.status == "running":
            activity.rounds = client.run_on_scheduler(_take_rounds, log.name)


class _TaskLog(SchedulerPlugin):
    def __init__(self, client: str) -> None:
        self.name = f"scalable-pot-benchmark-{uuid.uuid4().hex}"
        self.rounds: list[TimedRound] = []
        self._client = client
        self._name_of_last: str | None = None
        self._round_of: dict[Key, TimedRound] = {}

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: list[Key], **_: Any
    ) -> None:
        if client == self._client:
            new = [key for key in tasks if key not in self._round_of]
            # A stage's name has a capital, so it sorts before those of the tasks that serve it.
            name = min((str(key[0] if isinstance(key, tuple) else key) for key in new), default="")
            if name != self._name_of_last:
                self.rounds.append(TimedRound(key_split(name), time.time(), []))
            self._name_of_last = name
            self._round_of.update(dict.fromkeys(new, self.rounds[-1]))

    def transition(self, key: Key, start: str, finish: str, *_: Any, **details: Any) -> None:
        if (start, finish) == ("processing", "memory") and key in self._round_of:
            self._round_of[key].spans.extend(
                Span(step["start"], step["stop"], details["worker"], key_split(key))
                for step in details.get("startstops", ())
                if step["action"] == "compute"
            )

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:  # a benchmark that is killed leaves nothing on the scheduler
            scheduler.remove_plugin(self.name)


def _take_rounds(name: str, dask_scheduler: Scheduler) -> list[TimedRound]:
    log = dask_scheduler.plugins[name]
    assert isinstance(log, _TaskLog)
    dask_scheduler.remove_plugin(name)
    return log.rounds


def _cpu_seconds(client: Client) -> float:
    """A local scheduler shares the coordinator's process, which must count once."""
    return float(sum(dict([_process_clock(), client.run_on_scheduler(_process_clock)]).values()))


def _process_clock() -> tuple[str, float]:
    return _PROCESS, time.process_time()
