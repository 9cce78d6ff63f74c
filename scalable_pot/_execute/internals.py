"""The one module that uses private parts of Dask, each because no public one does the job."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from itertools import cycle
from typing import TYPE_CHECKING, Any

from dask._task_spec import convert_legacy_graph

if TYPE_CHECKING:  # a run on threads never imports it
    from distributed import Client, Scheduler, Worker

RUN_ANNOTATION = "scalable_pot_run"  # marks the tasks of one run


def as_task_objects(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """A collection's graph may still spell a task as a tuple, which hides what it depends on."""
    return dict(convert_legacy_graph(dict(graph)))


def in_background(client: Client, call: Callable[[], Any]) -> Future[Any]:
    """Start a call of the client without waiting, since its methods have no time-out.

    On the client's own event loop they return at once, with something to await.
    """

    async def awaited() -> Any:
        return await call()

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(awaited(), loop.asyncio_loop)


async def describe_workers(client: Client) -> dict[str, dict[str, Any]]:
    """As in `Client.scheduler_info`, which on the event loop gives only a stale copy."""
    scheduler: Any = client.scheduler
    return dict((await scheduler.identity())["workers"])


async def retry(client: Client, futures: Sequence[Any]) -> None:
    """As `Client.retry`, which fails where the task at fault has no future of its own."""
    failed = [future.key for future in futures]
    for key in failed:
        client.futures[key].retry()  # or it shows its old error until the scheduler's news arrives
    scheduler: Any = client.scheduler
    await scheduler.retry(keys=failed, client=client.id)


def is_cancelled(worker: Worker, key: Any) -> bool:
    """Dask cannot stop a running task, and does not tell it that its result is unwanted."""
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled"


def move_tasks(
    run: str, usable: Sequence[str], leaving: Collection[str], dask_scheduler: Scheduler
) -> None:
    """On the scheduler: give a run's tasks new workers, where theirs are gone or are to be left.

    A task that was placed on a worker, and once found no worker at all, would wait for ever.
    """
    usable_set, homes, moves = set(usable), cycle(usable), {}
    for task in dask_scheduler.tasks.values():
        if (task.annotations or {}).get(RUN_ANNOTATION) != run:
            continue
        if task.worker_restrictions and not task.worker_restrictions & usable_set:
            task.worker_restrictions = {next(homes)}
        if task.state == "no-worker":
            moves[task.key] = "processing"
        elif task.processing_on and task.processing_on.address in leaving:
            task.worker_restrictions, moves[task.key] = {next(homes)}, "released"
    dask_scheduler.transitions(moves, f"move-{run}")  # type: ignore[arg-type]
