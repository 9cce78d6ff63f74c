"""Each disturbance, with each method, ends in the labels of an undisturbed run."""

import resource
import signal
import time
from dataclasses import dataclass

import numpy as np
import pytest
import zarr

from scalable_pot import InputError, open_result
from scalable_pot._execute.cluster.workers import POLL_SECONDS
from tests.failures.testbed import BLOCKS

OPTIONS = {
    "exact": [],
    "minibatch": ["--option", "epochs=2", "--option", "batch_size=200"],
    "sliced": ["--option", "directions=16"],
    "tree-sliced": ["--option", "trees=4"],
}
MAIN_STAGE = {
    "exact": "Scanning",
    "minibatch": "Scanning",
    "sliced": "Projecting",
    "tree-sliced": "Routing",
}


@dataclass
class Run:
    arguments: list
    labels: np.ndarray
    mid_pass: tuple  # the first task of the main stage's last pass

    def is_in(self, out):
        open_result(out)
        return np.array_equal(zarr.open_array(out / "labels")[:], self.labels)


@pytest.fixture(scope="module", params=OPTIONS)
def run(request, shared_bed, inputs, tmp_path_factory):
    """The undisturbed run."""
    method, out = request.param, tmp_path_factory.mktemp("calm") / "run.zarr"
    arguments = ["label", *inputs, "--prior", 0.3, "--method", method, *OPTIONS[method], "--out"]
    shared_bed.staff(2)
    shared_bed.start(*arguments, out).succeeds()
    labels = zarr.open_array(out / "labels")[:]
    assert labels.sum() == 1200
    stage = MAIN_STAGE[method]
    return Run(arguments, labels, (stage, shared_bed.trigger.by_stage[stage] - BLOCKS + 1))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.zarr"


def test_a_worker_is_killed_in_mid_pass(bed, run, out):
    bed.staff(2)
    bed.start(*run.arguments, out, after=run.mid_pass, action=bed.kill_workers).succeeds()
    assert len(bed.workers) == 1
    assert run.is_in(out)


def test_a_worker_joins_late(bed, run, out):
    bed.staff(1)
    command = bed.start(
        *run.arguments, out, after=("Reading", 1), action=bed.signal(signal.SIGSTOP)
    )
    bed.acted()
    latecomer = bed.add_worker()
    time.sleep(2 * POLL_SECONDS)  # or the run might end before it next looks at the workers
    command.send(signal.SIGCONT)
    command.succeeds()
    assert bed.trigger.by_worker[latecomer] > 0
    assert run.is_in(out)


def test_every_worker_is_replaced(bed, run, out):
    bed.staff(2)
    command = bed.start(
        *run.arguments, out, after=run.mid_pass, action=lambda _: bed.kill_workers()
    )
    bed.acted()
    bed.staff(2)
    command.succeeds()
    assert run.is_in(out)


def test_a_killed_coordinator_resumes_and_skips_finished_work(bed, run, out):
    bed.staff(2)
    killed = bed.start(*run.arguments, out, after=("Writing", 1), action=bed.signal(signal.SIGKILL))
    assert killed.wait() == -signal.SIGKILL
    with pytest.raises(InputError, match="unfinished"):
        open_result(out)
    main_stage = run.mid_pass[0]
    assert bed.trigger.by_stage[main_stage] >= BLOCKS

    assert "Resuming" in bed.start(*run.arguments, out).succeeds().output
    assert bed.trigger.by_stage[main_stage] == 0
    assert run.is_in(out)
    assert [path.name for path in out.parent.iterdir()] == [out.name]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process's writes")
def test_a_full_disk_is_an_error_and_the_run_resumes(bed, run, out):
    def allow_files_of(size):
        for worker in bed.workers:
            resource.prlimit(worker, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    bed.staff(2)
    try:
        command = bed.start(
            *run.arguments, out, after=run.mid_pass, action=lambda _: allow_files_of(100)
        )
        command.fails(1, "the disk is full")
    finally:
        allow_files_of(resource.RLIM_INFINITY)
    assert "Resuming" in bed.start(*run.arguments, out).succeeds().output
    assert run.is_in(out)
