"""Keeps two live runs off one output, without locks and without comparing clocks.

Claims are numbered, and the highest holds the lease. Each is written once, on condition that its
number is free, so a write that arrives late cannot bring back a claim that was lost. The holder
shows that it lives by rewriting another file. A newcomer watches the folder: if nothing in it
changes for a whole lapse, it claims the next number.
"""

import os
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import dask.config

from scalable_pot._errors import InputError, RunError
from scalable_pot._execute.progress import log
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import outages_as_os_errors

_LAPSE_ON_DISK = 5.0
# An object store may take seconds over one write, and allow one write a second to an object.
_LAPSE_IN_BUCKET = 30.0
_BEATS_PER_LAPSE = 10
_CLAIM = re.compile(r"claim-(\d+)\.json")


class Lease:
    def __init__(self, folder: Folder, subject: str) -> None:
        self._folder, self._subject = folder, subject
        token = uuid.uuid4().hex
        self._holder = {"host": socket.gethostname(), "process": os.getpid(), "token": token}
        self._claim, self._heartbeat = "", f"beat-{token}.json"
        lapse = _LAPSE_ON_DISK if folder.is_local else _LAPSE_IN_BUCKET
        self._lapse = float(dask.config.get("scalable-pot.lease-seconds", lapse))
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, name="lease", daemon=True)

    def acquire(self) -> None:
        lapsed = self._outlast_others()
        self._claim = f"claim-{_highest_claim(lapsed) + 1}.json"
        self._heart.start()
        try:
            self._folder.write_new(self._claim, self._holder)
            if not self.is_ours():
                raise self._taken(self._folder.read(self._claim) or {})
            self._folder.delete(lapsed)
        except BaseException:
            self.release()
            raise

    def is_ours(self) -> bool:
        is_highest = self._claim == f"claim-{_highest_claim(self._folder.names())}.json"
        return is_highest and self._folder.read(self._claim) == self._holder

    def verify(self) -> None:
        if not self.is_ours():
            raise RunError(f"another run took over {self._subject} while this one stood still")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError), outages_as_os_errors():  # it will lapse
            self._folder.delete([self._heartbeat])
            if self._folder.read(self._claim) == self._holder:
                self._folder.delete([self._claim])
            self._folder.delete_if_empty()

    def _outlast_others(self) -> list[str]:
        """Wait until the folder is empty or has stood still, and return the names in it."""
        first = latest = self._look()
        if first:
            log.info("Waiting up to %g s for an earlier claim on %s", self._lapse, self._subject)
        deadline, has_lapsed = time.monotonic() + self._lapse, False
        while latest and not has_lapsed:
            time.sleep(self._lapse / _BEATS_PER_LAPSE)
            has_lapsed = time.monotonic() > deadline
            latest = self._look()
            for name, holder in latest.items():
                if holder and holder != first.get(name):
                    raise self._taken(holder)
        return list(latest)

    def _look(self) -> dict[str, dict[str, Any] | None]:
        return {name: self._folder.read(name) for name in self._folder.names()}

    def _taken(self, holder: dict[str, Any]) -> InputError:
        who = f" (process {holder.get('process')} on {holder.get('host')})" if holder else ""
        return InputError(
            f"another run is writing {self._subject}{who}; wait for it, or choose another output"
        )

    def _keep_beating(self) -> None:
        while not self._released.wait(self._lapse / _BEATS_PER_LAPSE):
            with suppress(Exception):  # the run itself reports a full disk or a lost connection
                if self._folder.read(self._claim) == self._holder:
                    self._folder.write(self._heartbeat, {**self._holder, "at": time.monotonic()})


def _highest_claim(names: list[str]) -> int:
    return max((int(match[1]) for match in map(_CLAIM.fullmatch, names) if match), default=0)
