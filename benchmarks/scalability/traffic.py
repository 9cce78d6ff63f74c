"""What a run asks of the cluster: rounds, tasks, bytes, and time in which every worker waits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
from distributed import Client, WorkerPlugin


class TaskLog(WorkerPlugin):
    """Kept on the workers, since the scheduler's task stream would swell the coordinator."""

    name = "benchmark-task-log"

    def setup(self, worker) -> None:
        self.worker, self.spans = worker, []
        self.sent_before = worker.transfer_outgoing_bytes_total

    def transition(self, key, start, finish, **_) -> None:
        if start == "executing" and finish == "memory":
            step = self.worker.state.tasks[key].startstops[-1]
            self.spans.append((step["start"], step["stop"]))


@contextmanager
def traffic(client: Client) -> Iterator[dict]:
    """A dict that, after the block, describes the work done within it."""
    figures, submit = {"rounds": 0}, client.get

    def counted(*arguments, **keywords):
        figures["rounds"] += 1
        return submit(*arguments, **keywords)

    client.register_plugin(TaskLog())
    sent_before = client.run_on_scheduler(_sent_to_workers)
    started, cpu_before = time.perf_counter(), time.process_time()
    with mock.patch.object(client, "get", counted):
        yield figures
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    logs, sent = zip(*client.run(_read_log).values(), strict=True)
    client.unregister_worker_plugin(TaskLog.name)
    spans = np.concatenate(logs)
    figures |= {
        "seconds": seconds,
        "tasks": len(spans),
        "task_seconds": float(np.diff(spans).sum()),
        "serial_seconds": max(seconds - covered(spans), 0.0),
        "coordinator_cpu": cpu,
        "to_workers": (client.run_on_scheduler(_sent_to_workers) - sent_before) / 1e6,
        "from_workers": sum(sent) / 1e6,
    }


def covered(spans: np.ndarray) -> float:
    """The length of the union of (start, stop) pairs."""
    start, stop = spans[np.argsort(spans[:, 0])].T
    reached = np.maximum.accumulate(stop)
    return float((reached - np.maximum(start, np.r_[start[0], reached[:-1]])).sum())


def _read_log(dask_worker) -> tuple[np.ndarray, int]:
    log = dask_worker.plugins[TaskLog.name]
    sent = dask_worker.transfer_outgoing_bytes_total - log.sent_before
    return np.reshape(log.spans, (-1, 2)), sent


def _sent_to_workers(dask_scheduler) -> int:
    return sum(stream.byte_count for stream in dask_scheduler.stream_comms.values())
