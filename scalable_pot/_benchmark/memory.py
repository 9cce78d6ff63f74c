"""The peak resident memory of each process that takes part in a run."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Peaks:
    """In GB. A local scheduler lives in the coordinator's process, so the two are then equal."""

    coordinator: float = 0.0
    scheduler: float = 0.0
    worker: float = 0.0  # the largest

    @property
    def largest(self) -> float:
        return max(self.coordinator, self.scheduler, self.worker)


@contextmanager
def peak_memory(
    client: "Client | None" = None, workers: list[str] | None = None
) -> Iterator[Peaks]:
    """Filled in after the block. Memory that a process held before the block counts."""
    _forget_peak()
    if client:
        client.run_on_scheduler(_forget_peak)
        client.run(_forget_peak, workers=workers)
    yield (peaks := Peaks())
    peaks.coordinator = peak_bytes() / 1e9
    if client:
        peaks.scheduler = client.run_on_scheduler(peak_bytes) / 1e9
        peaks.worker = max(client.run(peak_bytes, workers=workers).values()) / 1e9


def peak_bytes() -> int:
    """This process's peak resident memory, as the kernel records it."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would also count the process that this one was forked from.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _forget_peak() -> None:
    with suppress(OSError):  # where it cannot be reset, the peak is only overstated
        Path("/proc/self/clear_refs").write_text("5")
