"""Keeps two live runs off one output, without locks and without comparing clocks.

Each run keeps rewriting a file of its own. A newcomer writes its file first and then watches the
others: one that changes belongs to a live run, and one that stands still to a dead one.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import dask.config

from scalable_pot._errors import InputError, RunError
from scalable_pot._stores.folder import Folder

_LAPSE_SECONDS = 5.0
_BEATS_PER_LAPSE = 10


class Lease:
    def __init__(self, folder: Folder, subject: str) -> None:
        self._folder, self._subject = folder, subject
        self._name = f"{uuid.uuid4().hex}.json"
        self._lapse = float(dask.config.get("scalable-pot.lease-seconds", _LAPSE_SECONDS))
        self._held = False
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, name="lease", daemon=True)

    def acquire(self) -> None:
        self._beat()
        self._heart.start()
        try:
            self._outlast_others()
            self.verify()
        except BaseException:
            self.release()
            raise
        self._held = True

    def is_ours(self) -> bool:
        return self._folder.read(self._name) is not None

    def verify(self) -> None:
        if not self.is_ours():
            raise RunError(f"another run took over {self._subject} while this one stood still")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):  # it will lapse
            self._folder.delete([self._name])
            self._folder.delete_if_empty()

    def _outlast_others(self) -> None:
        first = latest = self._others()
        deadline = time.monotonic() + self._lapse
        while latest:
            expired = time.monotonic() > deadline
            for name, claim in latest.items():
                # Of two runs that start together, the one whose name sorts first goes on.
                has_priority = claim.get("held") or name < self._name or expired
                if claim != first.setdefault(name, claim) and has_priority:
                    raise InputError(
                        f"another run is writing {self._subject} (process {claim.get('process')} "
                        f"on {claim.get('host')}); wait for it, or choose another output"
                    )
            if expired:
                break
            time.sleep(self._lapse / _BEATS_PER_LAPSE)
            latest = self._others()
        self._folder.delete(list(latest))

    def _others(self) -> dict[str, dict[str, Any]]:
        names = [name for name in self._folder.names() if name.endswith(".json")]
        return {name: self._folder.read(name) or {} for name in names if name != self._name}

    def _keep_beating(self) -> None:
        while not self._released.wait(self._lapse / _BEATS_PER_LAPSE):
            with suppress(Exception):  # the run itself reports a full disk or a lost connection
                if not self.is_ours():
                    return
                self._beat()

    def _beat(self) -> None:
        claim = {"host": socket.gethostname(), "process": os.getpid(), "held": self._held}
        self._folder.write(self._name, {**claim, "beat": time.monotonic_ns()})
