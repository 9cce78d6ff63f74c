"""The life of one call: where it runs, where it works, and how its output appears."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import scipy.sparse

from scalable_pot._checks import warn_caller
from scalable_pot._data.blocking import bytes_of
from scalable_pot._data.matrices import BlockedArray, Matrix
from scalable_pot._errors import InputError, RunError, causes_redacted, log, redact
from scalable_pot._execute.blas import one_blas_thread
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.choice import choose_runner
from scalable_pot._execute.runner import Runner
from scalable_pot._stores.arrays import StoredMatrix
from scalable_pot._stores.folder import Folder
from scalable_pot._stores.locations import (
    absolute,
    is_disk_full,
    is_url,
    lies_in,
    outages_as_os_errors,
)
from scalable_pot._stores.replacing import check_store_place, errors_of, locations_of
from scalable_pot._stores.workspace import MARKER, Workspace, short_hash

if TYPE_CHECKING:
    from distributed import Client

Location = str | os.PathLike[str]

_RELAYED_BYTES = 2**26
_SHARE_IT = "use a disk that all workers share, or an object store that they have credentials for"


@contextmanager
def start_job(
    *,
    out: Location | None = None,
    workdir: Location | None = None,
    overwrite: bool = False,
    client: Client | None = None,
    inputs: Sequence[object] = (),
    beside: str | None = None,
) -> Iterator[Job]:
    """Claim `out` for the length of the block. Stored `inputs` must lie outside it.

    `beside` is a store that all workers see, so that a cluster's scratch folder can go next to it.
    """
    job = Job(out, workdir, beside, choose_runner(client))
    with causes_redacted():
        try:
            with outages_as_os_errors(), one_blas_thread, ExitStack() as cleanup:
                cleanup.push(lambda _, error, __: job._close(error))
                job._open(overwrite, inputs)
                yield job
        except OSError as error:
            if is_disk_full(error):
                then = "to resume" if job.out else "with a larger workdir"
                message = f"the disk is full ({error}); make room and run again {then}"
            else:
                then = "; run the same command again to resume" if job.out else ""
                message = f"cannot read or write: {str(error) or repr(error)}{then}"
            raise RunError(message) from error


class Job:
    def __init__(
        self, out: Location | None, workdir: Location | None, beside: str | None, runner: Runner
    ) -> None:
        self.out = None if out is None else absolute(out)
        self.inputs: list[str] = []  # where the call reads, and so where no export may land
        self._scratch_parent = None if workdir is None else absolute(workdir)
        self._beside = beside if runner.is_remote else None
        self._scratch: Folder | None = None
        self._workspace: Workspace | None = None
        self.runner = runner

    @property
    def building(self) -> str:
        """Where to write the new store, once `begin` has been called. It survives interruptions."""
        assert self._workspace is not None
        return self._workspace.building.url

    def workdir(self) -> str:
        """A scratch folder that all workers see. It is deleted on success."""
        advice = "set --workdir (workdir=) to a folder or URL that all workers share"
        scratch = self._made_scratch()
        self.runner.require({(scratch / MARKER).url: advice})
        return scratch.url

    def within_reach(self, matrix: Matrix, name: str) -> Matrix:
        """A large array in memory as a file, since the scheduler keeps a copy of what it relays."""
        is_lazy = isinstance(matrix, StoredMatrix | da.Array | BlockedArray)
        if not self.runner.is_remote or is_lazy or bytes_of(matrix) <= _RELAYED_BYTES:
            return matrix
        is_plain = isinstance(matrix, np.ndarray) and not np.ma.isMaskedArray(matrix)
        if is_plain and self.runner.all_see((self._made_scratch() / MARKER).url):
            with self._made_scratch().writing(f"{name}.npy") as file:
                np.save(file, np.asarray(matrix))
            return StoredMatrix.at(f"{self.workdir()}/{name}.npy")
        remedy = "set workdir= to a folder or URL that all workers share, or " * is_plain
        remedy += "pass a Zarr array or a file's path"
        if scipy.sparse.issparse(matrix):  # a `.npz` file is read here too
            remedy = "solve without a cluster, on this machine's threads"
        warn_caller(
            f"{name} is {bytes_of(matrix) / 1e6:.0f} MB in this process, and the scheduler holds a "
            f"copy until the run ends; to avoid that, {remedy}"
        )
        return matrix

    def check_workers(self, *, visible: Sequence[str], block_bytes: int, shared_bytes: int) -> None:
        """Every worker must see these inputs, and hold one block per thread beside shared data."""
        paths = {absolute(path): _SHARE_IT for path in visible}
        self.runner.require(paths, (block_bytes, shared_bytes))

    def begin(self, identity: dict[str, Any]) -> bool:
        """Whether `out` already holds the finished store of these inputs and settings."""
        if self._workspace is None:
            return False
        if self._workspace.begin(identity):
            log.info("%s is already complete", self.out)
            return True
        if self._workspace.run.names():
            log.info("Resuming %s", self.out)
        self.runner.checkpoint = Checkpoint(self._workspace.checkpoints.url)
        return False

    def finish(self, attributes: dict[str, Any]) -> None:
        """Mark the store at `building` as complete, and put it in the place of `out`."""
        if self._workspace is not None:
            inputs = [redact(name) if is_url(name) else name for name in self.inputs]
            self._workspace.finish({**attributes, "inputs": inputs})
            self.runner.checkpoint = None

    def _open(self, overwrite: bool, inputs: Sequence[object]) -> None:
        self.inputs = locations_of(inputs)
        if self.out is None:
            return
        check_store_place(self.out, self.inputs)
        if self._scratch_parent and lies_in(self._scratch_parent, self.out):
            raise InputError(f"workdir={self._scratch_parent} must lie outside out={self.out}")
        workspace = Workspace(self.out, overwrite)
        with errors_of(f"write out={self.out}"):
            workspace.open()
        self._workspace = workspace
        self.runner.require({workspace.root.url: _SHARE_IT})

    def _close(self, error: BaseException | None) -> None:
        self.runner.close()
        # Bad input leaves no litter, unless there are checkpoints to lose.
        resumable = bool(self.out) and error is not None and not isinstance(error, InputError)
        try:
            with outages_as_os_errors():
                self._clear(resumable)
        except OSError as failure:  # which neither hides the first error nor fails a finished run
            if error is None:
                then = "; the same command clears them once it may" if self.out else ""
                log.warning("Could not delete the run's working files: %s%s", failure, then)

    def _clear(self, resumable: bool) -> None:
        scratch = self._scratch
        if self._workspace is not None:
            self._workspace.close(resumable=resumable)
            resumable = resumable or self._workspace.has_run()
            # An earlier attempt may have made one in the workdir. The workspace clears its own.
            scratch = self._choose_scratch() if self._scratch_parent else None
        if scratch is not None and not resumable:
            scratch.delete_all()

    def _made_scratch(self) -> Folder:
        if self._scratch is None:
            self._scratch = self._choose_scratch()
            with errors_of(f"use {self._scratch.url} for scratch data (see --workdir, workdir=)"):
                self._scratch.write(MARKER, {"note": "Scratch data, deleted when its run ends."})
        return self._scratch

    def _choose_scratch(self) -> Folder:
        name = f"scalable-pot-{short_hash(self.out or uuid.uuid4().hex)}"  # the same for a rerun
        if self._scratch_parent is not None:
            return Folder.at(self._scratch_parent) / name
        if self._workspace is not None:
            return self._workspace.scratch
        if self._beside is not None:
            return Folder.holding(self._beside)[0] / name
        return Folder.at(tempfile.mkdtemp(prefix="scalable-pot-"))
