"""Runs a function in a fresh process, on chosen cores, under limits of time and memory."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from unittest import mock

import psutil

THREAD_CAPS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_POLL_SECONDS = 0.25
_EXIT_SECONDS = 2


class GaveOut(Exception):
    """The function raised, died or passed a limit. The message fits a table's cell."""


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def isolated(
    function: Callable,
    *arguments: object,
    cores: int | None = None,
    seconds: float = float("inf"),
    memory: float | None = None,
):
    """The value of `function(*arguments)`, which must be importable, or `GaveOut`.

    The process gets the first `cores` cores (by default all) and as many BLAS threads. `memory`
    bounds the resident bytes of it and its children: by default, most of what is free.
    """
    memory = memory or 0.85 * psutil.virtual_memory().available
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_call, args=(sender, function, arguments))
    with _inherited(usable_cores()[:cores]), sender:
        process.start()
    child = psutil.Process(process.pid)
    try:
        _watch(receiver, child, seconds, memory)
        outcome = receiver.recv()
        process.join(_EXIT_SECONDS)
    except EOFError:
        process.join()
        raise GaveOut(f"died with status {process.exitcode}") from None
    finally:
        for member in _family(child):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.join()
        receiver.close()
    if isinstance(outcome, GaveOut):
        raise outcome
    return outcome


@contextmanager
def _inherited(cores: list[int]) -> Iterator[None]:
    """BLAS sizes its pool on import, so the child must be born with its cores and thread caps.

    The caps are always set, because Dask's nanny leaves its own behind in this environment.
    """
    before = usable_cores()
    pin = getattr(os, "sched_setaffinity", lambda *_: None)
    with mock.patch.dict(os.environ, dict.fromkeys(THREAD_CAPS, str(len(cores)))):
        pin(0, cores)
        try:
            yield
        finally:
            pin(0, before)


def _watch(receiver: Connection, child: psutil.Process, seconds: float, memory: float) -> None:
    deadline = time.monotonic() + seconds
    while not receiver.poll(_POLL_SECONDS):
        if time.monotonic() > deadline:
            raise GaveOut(f"over {seconds:g} s")
        with suppress(psutil.NoSuchProcess):
            if sum(member.memory_info().rss for member in _family(child)) > memory:
                raise GaveOut(f"over {memory / 1e9:.3g} GB")


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _call(sender: Connection, function: Callable, arguments: tuple) -> None:
    try:
        sender.send(function(*arguments))
    except Exception as error:
        traceback.print_exc()
        sender.send(GaveOut(" ".join(f"{type(error).__name__}: {error}".split())[:160]))
