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
from pathlib import Path
from typing import Any

from scalable_pot._errors import InputError
from scalable_pot._execute.progress import log
from scalable_pot._stores import damaged, output
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.identity import differences
from scalable_pot._stores.lease import Lease
from scalable_pot._stores.overlap import Sources
from scalable_pot._version import __version__

MARKER = "scalable-pot.json"
_IDENTITY = "identity.json"
_PROMOTION = "promotion.json"
_NOTE = {"note": "An unfinished run. Repeat its command to resume it, or delete this folder."}


class Workspace:
    def __init__(self, out: str, overwrite: bool, sources: Sources) -> None:
        self.out = Folder.at(out)
        self.root = Folder.at(out + output.UNFINISHED)
        self.scratch = self.root / "scratch"
        self.identity: dict[str, Any] | None = None
        self._overwrite = overwrite
        self._recorded = sources.attributes(out)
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
            old, values = finished.get("identity") or {}, finished.get("values", {})
            self._refuse_other("a finished", differences(old, identity, values))
            return True
        unfinished, version = self._unfinished()
        if unfinished is not None and not self._overwrite:
            self._refuse_other("an unfinished", differences(unfinished, identity, {}))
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
        output.seal(self.building, {**attributes, **self._recorded, "identity": self.identity})
        nodes = (output.own_attributes(self.out) or {}).get("nodes") or damaged.own_nodes(self.out)
        old = output.files_to_replace(self.out, set(nodes), self.building)
        self._lease.verify()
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
        return (record["identity"], record["version"]) if "version" in record else (record, "0.1")

    def _refuse_foreign(self) -> None:
        if self.out.is_file():
            raise InputError(f"out={self.out.url} is a file; name a new folder, like run.zarr")
        names = [name for name in self.root.names() if not name.endswith(".partial")]
        if self.root.is_file() or (names and MARKER not in names):
            raise InputError(f"{self.root.url} is in the way; move it, or choose another output")
        if not self.out.names() or _PROMOTION in names or output.own_attributes(self.out):
            return
        if not damaged.own_nodes(self.out):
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

    def _refuse_other(self, state: str, changes: list[str]) -> None:
        if changes:
            raise InputError(
                f"{self.out.url} holds {state} run with other inputs or settings: "
                f"{', '.join(changes)}; "
                "choose another output, or replace it with --overwrite (overwrite=True)"
            )


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
