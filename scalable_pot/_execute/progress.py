"""What a run is doing: bars on a terminal or in a notebook, log lines anywhere else."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scalable_pot._errors import log

_SECONDS_BEFORE_BARS = 0.5  # a quick solve prints nothing
_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Reports each stage's blocks, time left and gap, and keeps the time that it took."""

    def __init__(self) -> None:
        self.gap: float | None = None
        self.seconds: dict[str, float] = defaultdict(float)
        self._started = time.monotonic()
        self._logged: dict[str, float] = {}
        self._interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._bars: Any = None

    @contextmanager
    def stage(self, name: str, total: int = 1) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the number of blocks done so far."""
        started = time.monotonic()

        def report(done: int) -> None:
            left = (time.monotonic() - started) * (total - done) / done if done else None
            # A log gets no line for a stage that has only just begun, since it would say nothing.
            if done or self._interactive or time.monotonic() - started >= _SECONDS_BETWEEN_LINES:
                self._show(name, done, total, left)

        report(0)
        yield report
        self.seconds[name] += time.monotonic() - started

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()

    def _show(self, name: str, done: int, total: int, left: float | None) -> None:
        status = f"{done}/{total} blocks"
        status += "" if left is None else f", {left:.0f} s left"
        status += "" if self.gap is None else f", gap {self.gap:.1e}"
        now = time.monotonic()
        if not self._interactive:
            if now - self._logged.get(name, -_SECONDS_BETWEEN_LINES) >= _SECONDS_BETWEEN_LINES:
                self._logged[name] = now
                log.info("%s: %s", name, status)
        elif now - self._started >= _SECONDS_BEFORE_BARS:
            self._bars = self._bars or _start_bars()
            bar = self._bars.task_ids[0]
            self._bars.update(bar, description=name, completed=done, total=total, status=status)


def _start_bars() -> Any:
    from rich import console, progress  # most runs never draw a bar

    bars = progress.Progress(
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.add_task("", status="")
    bars.start()
    return bars
