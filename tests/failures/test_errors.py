"""What cannot be survived ends in one clear line, and leaves the cluster clean."""

import signal
import threading
import time

import pytest

from scalable_pot import InputError, open_result
from scalable_pot._execute.cluster.workers import POLL_SECONDS
from tests.failures.testbed import downgrade, other_zarr, uninstall, until


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def label(inputs):
    return ["label", *inputs, "--prior", 0.3, "--out"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_run_leaves_a_clean_cluster_and_resumes(bed, label, out, number):
    bed.staff(2)
    command = bed.start(*label, out, after=("Scanning", 1), action=bed.signal(number))
    command.fails(128 + number, "to resume")
    until(bed.is_clean)
    with pytest.raises(InputError, match="unfinished"):
        open_result(out)
    assert not list(out.parent.glob("*/lease/*"))
    bed.start(*label, out).succeeds()


def test_a_second_live_run_is_refused(bed, label, out):
    bed.staff(0)
    first = bed.start(*label, out)
    until(lambda: first.log.exists() and "Waiting" in first.output)
    bed.start_beside(*label, out, "--overwrite").fails(2, "another run is writing")
    bed.staff(1)
    first.succeeds()


def test_a_cluster_without_workers_times_out(bed, label, out):
    bed.staff(0)
    bed.start(*label, out, "--wait", 1).fails(1, "no workers for 1 s")
    assert not list(out.parent.iterdir())


def test_a_worker_that_cannot_see_the_store_is_named(bed, label):
    bed.staff(1)
    bed.start(*label, "memory://run.zarr").fails(1, "cannot see memory:")


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        (downgrade, "has scalable-pot 0.0.1"),
        (other_zarr, "has zarr 9.9"),
        (uninstall, "cannot run scalable"),
    ],
)
def test_a_worker_of_another_version_is_refused_even_if_late(bed, label, out, setup, words):
    bed.staff(1)
    command = bed.start(*label, out, after=("Reading", 1), action=bed.signal(signal.SIGSTOP))
    bed.acted()
    outdated = bed.add_worker(setup)
    try:
        time.sleep(2 * POLL_SECONDS)  # or the run might end before it next looks at the workers
        command.send(signal.SIGCONT)
        command.fails(1, words)
    finally:
        bed.kill_workers(outdated)


def test_losing_the_scheduler_is_an_error_and_the_run_resumes(bed, label, out):
    def drop_the_client(_):
        for stream in list(bed.scheduler.client_comms.values()):
            stream.abort()

    bed.staff(1)
    command = bed.start(*label, out, after=("Scanning", 1), action=drop_the_client)
    command.fails(1, "lost the scheduler")
    assert "Resuming" in bed.start(*label, out).succeeds().output


def test_a_frozen_scheduler_is_given_up_on(bed, label, out):
    bed.staff(1)
    thaw = threading.Event()
    try:
        frozen = {"after": ("Scanning", 1), "action": lambda _: thaw.wait()}
        bed.start(*label, out, "--wait", 1, **frozen).fails(1, "the scheduler has not answered")
    finally:
        thaw.set()
