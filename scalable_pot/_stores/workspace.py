"""The folder beside an output in which a run works, and from which it resumes.

    scalable-pot.json    marks the folder as ours
    lease/               the heartbeat of the live run
    scratch/             staged tables
    identity.json        the inputs and settings of the run
    run-<digest>/        its checkpoints, and the store being built
    promotion.json       present while that store takes the output's place

The digest is the identity's, so that stray tasks of an abandoned run cannot write into a new one.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scalable_pot._errors import InputError
from scalable_pot._stores import output
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.lease import Lease
from scalable_pot._stores.overlap import Sources

MARKER = "scalable-pot.json"
_IDENTITY = "identity.json"
_PROMOTION = "promotion.json"
_NOTE = {"note": "An unfinished run. Repeat its command to resume it, or delete this folder."}
_LONGEST_SHOWN = 30


class Workspace:
    def __init__(self, out: str, overwrite: bool, sources: Sources | None = None) -> None:
        self.out = Folder.at(out)
        self.root = Folder.at(out + output.UNFINISHED)
        self.scratch = self.root / "scratch"
        self.identity: dict[str, Any] | None = None
        self._overwrite = overwrite
        self._recorded = sources.attributes(out) if sources else {}
        self._lease = Lease(self.root / "lease", out)
        self._is_new_run = False
        parents = Path(self.out.path).parents if self.out.is_local else ()
        self._new_parents = [str(parent) for parent in parents if not os.path.exists(parent)]

    @property
    def run(self) -> Folder:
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
        except BaseException:
            self._lease.release()
            raise

    def begin(self, identity: dict[str, Any]) -> bool:
        """Whether the output already is this run's. If not, start the run or resume it."""
        identity = json.loads(json.dumps(identity))
        finished, unfinished = output.own_attributes(self.out), self.root.read(_IDENTITY)
        if finished is not None and not self._overwrite:
            if finished.get("identity") != identity:
                raise self._conflict("a finished", finished.get("identity") or {}, identity)
            return True
        if unfinished not in (None, identity) and not self._overwrite:
            raise self._conflict("an unfinished", unfinished or {}, identity)
        self._is_new_run = unfinished != identity
        if self._is_new_run:
            self._drop_run()
            self.root.write(_IDENTITY, identity)
        self.identity = identity
        return False

    def finish(self, attributes: dict[str, Any]) -> None:
        self._lease.verify()
        self._is_new_run = False  # from here on, the work is worth keeping whatever happens
        output.seal(self.building, {**attributes, **self._recorded, "identity": self.identity})
        old = output.files_to_replace(self.out, self.building)
        self.root.write(_PROMOTION, {"run": os.path.basename(self.run.path), "delete": old})
        self._promote()

    def close(self, *, resumable: bool) -> None:
        """Let go of the output. Unless `resumable`, keep only finished work."""
        try:
            if not resumable and self._lease.is_ours():
                if self._is_new_run and not self.checkpoints.names():
                    self._drop_run()
                if not self.has_run():
                    self.scratch.delete_all()
                    (self.root / "lease").delete_all()
        finally:
            self._lease.release()
        self._remove_if_unused()

    def has_run(self) -> bool:
        return self.root.read(_IDENTITY) is not None

    def _refuse_foreign(self) -> None:
        if self.out.is_file():
            raise InputError(f"out={self.out.url} is a file; name a new folder, like run.zarr")
        names = [name for name in self.root.names() if not name.endswith(".partial")]
        if self.root.is_file() or (names and MARKER not in names):
            raise InputError(f"{self.root.url} is in the way; move it, or choose another output")
        if self.out.names() and _PROMOTION not in names and not output.own_attributes(self.out):
            raise InputError(
                f"out={self.out.url} is not empty and is not a store of scalable-pot, "
                "so it is never replaced; choose another output"
            )

    def _promote(self) -> None:
        """Carry out the journal. Each step may be repeated, so that any can be interrupted."""
        if (journal := self.root.read(_PROMOTION)) is None:
            return
        if journal["delete"]:
            output.clear(self.out, journal["delete"])
            self.root.write(_PROMOTION, {**journal, "delete": []})
        output.move_store(self.root / journal["run"] / "store", self.out)
        self.root.delete([_IDENTITY])
        self.root.delete([_PROMOTION])
        self._drop_run()

    def _drop_run(self) -> None:
        self.root.delete([_IDENTITY])
        for name in self.root.names():
            if name.startswith("run-"):
                (self.root / name).delete_all()

    def _remove_if_unused(self) -> None:
        names = self.root.names()
        if all(name == MARKER or name.endswith(".partial") for name in names):
            self.root.delete(names)
            self.root.delete_if_empty()
            for parent in self._new_parents:
                Folder.at(parent).delete_if_empty()

    def _conflict(self, state: str, old: dict[str, Any], new: dict[str, Any]) -> InputError:
        return InputError(
            f"{self.out.url} holds {state} run with other inputs or settings: "
            f"{', '.join(_differences(old, new))}; "
            "choose another output, or replace it with --overwrite (overwrite=True)"
        )


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in {**new, **old}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{key}.{difference}" for difference in _differences(before, after))
        elif before != after:
            is_short = max(len(repr(before)), len(repr(after))) <= _LONGEST_SHOWN
            yield f"{key} was {before!r} and is now {after!r}" if is_short else f"{key} changed"
