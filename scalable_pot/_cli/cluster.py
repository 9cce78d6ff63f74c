"""The cluster that a command runs on: the user's, or a local one that it starts and stops."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from scalable_pot._cli.flags import ClusterFlags
from scalable_pot._cli.program import log
from scalable_pot._cli.signals import interruptions_deferred
from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.cluster.workers import patience

_LOOPBACK = "127.0.0.1"  # an open Dask port runs anyone's code
_POLL_SECONDS = 0.2


@contextmanager
def connect(flags: ClusterFlags, default_workers: int = CPU_COUNT) -> Iterator[Client | None]:
    """Yields the client, which is also the default one, or None to run on threads."""
    workers = default_workers if flags.workers is None else flags.workers
    with ExitStack() as stack:
        if flags.wait is not None:
            stack.enter_context(dask.config.set({"scalable-pot.wait": flags.wait}))
        if not flags.verbose:
            stack.enter_context(_quiet_dask())
        if address := _scheduler_address(flags):
            yield stack.enter_context(_dial(address))
        elif workers == 0:
            yield None
        else:
            with interruptions_deferred():
                cluster = stack.enter_context(_start_local(workers, flags))
                client = stack.enter_context(Client(cluster))
            yield client


def _scheduler_address(flags: ClusterFlags) -> str | None:
    """Flags come before Dask's configuration, which includes DASK_SCHEDULER_ADDRESS."""
    if flags.scheduler or flags.workers is not None:
        return flags.scheduler
    if flags.scheduler_file:
        return _read_address(Path(flags.scheduler_file))
    if file := dask.config.get("scheduler-file", None):
        return _read_address(Path(file))
    return str(dask.config.get("scheduler-address", None) or "") or None


def _read_address(file: Path) -> str:
    """Dask would wait for the file for ever."""
    deadline = time.monotonic() + patience()
    while True:
        try:
            return str(json.loads(file.read_text())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if time.monotonic() > deadline:
                raise RunError(
                    f"found no scheduler's address in {file} within {patience():g} s ({error}); "
                    "--wait allows more time"
                ) from error
        time.sleep(_POLL_SECONDS)


def _dial(address: str) -> Client:
    try:
        return Client(address, timeout=patience())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot use the scheduler address {address}: {error}") from error
    except OSError as error:
        cause = error.__cause__ or error
        raise RunError(
            f"cannot reach the scheduler at {address} within {patience():g} s ({cause}); "
            "check the address and any TLS settings, or allow more time with --wait"
        ) from error


def _start_local(workers: int, flags: ClusterFlags) -> LocalCluster:
    # Dask lets workers inherit these, and a worker with several BLAS threads fights its peers.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host=_LOOPBACK,
        dashboard_address=None,
        worker_dashboard_address=None,
        # The scheduler serves HTTP even without a dashboard.
        scheduler_kwargs={"dashboard": flags.dashboard, "dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.WARNING if flags.verbose else logging.CRITICAL,
    )
    if flags.dashboard:
        log.info("Dask's dashboard is at %s", cluster.dashboard_link)
    return cluster


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs a traceback for each failure that the run survives, or explains in one line."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
