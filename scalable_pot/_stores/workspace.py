"""The folder beside an output in which a run works, and from which it resumes.

    scalable-pot.json    marks the folder as ours
    lease/               the claim and the heartbeat of the live run
    scratch/             staged tables
    identity.json        the inputs and settings of the run, and the version that began it
    run-<digest>/        its checkpoints, and the store being built
    promotion.json       present while that store takes the output's place

The digest is the identity's, so that stray tasks of an abandoned run cannot write into a new one.
"""

import hashlib
import json
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config

from scalable_pot._errors import InputError, RunError, log
from scalable_pot._stores import output
from scalable_pot._stores.folder import DRAFT, Folder
from scalable_pot._stores.locations import outages_as_os_errors
from scalable_pot._version import __version__

MARKER = "scalable-pot.json"
_LEASE = "lease"
_IDENTITY = "identity.json"
_PROMOTION = "promotion.json"
_RUN = re.compile("run-[0-9a-f]{12}")
_NOTE = {"note": "An unfinished run. Repeat its command to resume it, or delete this folder."}
_LONGEST_SHOWN = 30

_LAPSE_ON_DISK = 5.0
# An object store may take seconds over one write, and allow one write a second to an object.
_LAPSE_IN_BUCKET = 30.0
_BEATS_PER_LAPSE = 10
_CLAIM = re.compile(r"claim-(\d+)\.json")


class Workspace:
    def __init__(self, out: str, overwrite: bool) -> None:
        self.out = Folder.at(out)
        self.root = Folder.at(out + output.UNFINISHED)
        self.scratch = self.root / "scratch"
        self.identity: dict[str, Any] | None = None
        self._overwrite = overwrite
        self._lease = Lease(self.root / _LEASE, out)
        self._is_new_run = self._is_finished = False
        parents = Path(self.out.path).parents if self.out.is_local else ()
        self._new_parents = [str(parent) for parent in parents if not os.path.exists(parent)]

    @property
    def run(self) -> Folder:
        assert self.identity is not None, "the run has not begun"
        return self.root / f"run-{short_hash(json.dumps(self.identity, sort_keys=True))}"

    @property
    def checkpoints(self) -> Folder:
        return self.run / "checkpoint"

    @property
    def building(self) -> Folder:
        return self.run / "store"

    def open(self) -> None:
        """Claim the output, and complete a promotion that was cut short."""
        try:
            self._refuse_foreign()
            self.root.write(MARKER, _NOTE)
            self._lease.acquire()
        except OSError:
            self._remove_if_unused()
            raise
        try:
            self._promote()
            if self._unfinished()[1] not in (None, __version__):
                self.scratch.delete_all()  # staged tables are no stable format
        except BaseException:
            self._lease.release()
            raise

    def begin(self, identity: dict[str, Any]) -> bool:
        """Whether the output already is this run's. If not, start the run or resume it."""
        identity = json.loads(json.dumps(identity))
        self._lease.verify()
        finished = output.own_attributes(self.out)
        if finished is not None and not self._overwrite:
            self._refuse_other("a finished", finished.get("identity") or {}, identity)
            return True
        unfinished, version = self._unfinished()
        if unfinished is not None and not self._overwrite:
            self._refuse_other("an unfinished", unfinished, identity)
        if version not in (None, __version__):
            log.warning("Starting again: version %s began the run at %s", version, self.out.url)
        self._is_new_run = (unfinished, version) != (identity, __version__)
        if self._is_new_run:
            self._drop_run()
            self.root.write(_IDENTITY, {"version": __version__, "identity": identity})
        self.identity = identity
        return False

    def finish(self, attributes: dict[str, Any]) -> None:
        self._lease.verify()
        self._is_new_run = False  # from here on, the work is worth keeping whatever happens
        output.seal(self.building, {**attributes, "identity": self.identity})
        nodes = (output.own_attributes(self.out) or {}).get("nodes")
        nodes = nodes or output.nodes_of_damaged(self.out)
        old = output.files_to_replace(self.out, set(nodes), self.building)
        self._lease.verify()
        self.root.write(_PROMOTION, {"run": os.path.basename(self.run.path), "delete": old})
        self._promote()
        self._is_finished = True

    def close(self, *, resumable: bool) -> None:
        """Let go of the output. Unless `resumable`, keep only finished work."""
        try:
            if not resumable and self._lease.is_ours():
                has_no_work = self._is_new_run and not self.checkpoints.names()
                if has_no_work or self._is_finished or not self.has_run():
                    self._drop_run()  # also what a run left that was killed while it cleared up
                    self.scratch.delete_all()
        finally:
            self._lease.release()
        self._remove_if_unused()

    def has_run(self) -> bool:
        return self.root.read(_IDENTITY) is not None

    def _unfinished(self) -> tuple[dict[str, Any] | None, str | None]:
        """The identity of the run that was begun here, and the version that began it."""
        record = self.root.read(_IDENTITY)
        if record is None:
            return None, None
        return record.get("identity", {}), record.get("version", "unknown")

    def _refuse_foreign(self) -> None:
        if self.out.is_file():
            raise InputError(f"out={self.out.url} is a file; name a new folder, like run.zarr")
        # A task that outlives its run may write into the run's folder after the marker has gone.
        names = [name for name in self.root.names() if not name.endswith(DRAFT)]
        is_ours = MARKER in names or all(_RUN.fullmatch(name) or name == _LEASE for name in names)
        if self.root.is_file() or not is_ours:
            raise InputError(f"{self.root.url} is in the way; move it, or choose another output")
        if not self.out.names() or _PROMOTION in names or output.own_attributes(self.out):
            return
        if not output.nodes_of_damaged(self.out):
            raise InputError(
                f"out={self.out.url} is not empty and is not a store of scalable-pot, "
                "so it is never replaced; choose another output"
            )
        if not self._overwrite:
            raise InputError(
                f"the {output.METADATA} of {self.out.url} is damaged; "
                "replace the store with --overwrite (overwrite=True)"
            )

    def _promote(self) -> None:
        """Carry out the journal. Each step may be repeated, so that any can be interrupted."""
        if (journal := self.root.read(_PROMOTION)) is None:
            return
        if journal["delete"]:
            output.clear(self.out, journal["delete"])
            self.root.write(_PROMOTION, {**journal, "delete": []})
        output.move_store(self.root / journal["run"] / "store", self.out)
        with suppress(PermissionError):  # the store is whole, and the next run tries again
            self.root.delete([_IDENTITY])
            self.root.delete([_PROMOTION])

    def _drop_run(self) -> None:
        names = self.root.names()
        for name in filter(names.__contains__, (_IDENTITY, _PROMOTION)):
            self.root.delete([name])
        for name in filter(_RUN.fullmatch, names):
            (self.root / name).delete_all()

    def _remove_if_unused(self) -> None:
        names = self.root.names()
        if all(name == MARKER or name.endswith(DRAFT) for name in names):
            self.root.delete(names)
            self.root.delete_if_empty()
            for parent in self._new_parents:
                Folder.at(parent).delete_if_empty()

    def _refuse_other(self, state: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        if changes := list(_differences(old, new)):
            raise InputError(
                f"{self.out.url} holds {state} run with other inputs or settings: "
                f"{', '.join(changes)}; "
                "choose another output, or replace it with --overwrite (overwrite=True)"
            )


class Lease:
    """Keeps two live runs off one output, without locks and without comparing clocks.

    Claims are numbered, and the highest holds the lease. Each is written once, on condition that
    its number is free, so a write that arrives late cannot bring back a claim that was lost. The
    holder shows that it lives by rewriting another file. A newcomer watches the folder: if nothing
    in it changes for a whole lapse, it claims the next number.
    """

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
            with suppress(PermissionError):  # lower claims do no harm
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


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """In words, how an earlier run's identity differs from this one's."""
    for key in {**new, **old}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{key}.{difference}" for difference in _differences(before, after))
        elif before != after:
            is_short = max(len(repr(before)), len(repr(after))) <= _LONGEST_SHOWN
            yield f"{key} was {before!r} and is now {after!r}" if is_short else f"{key} changed"


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
