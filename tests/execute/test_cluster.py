import copy
import time

import dask.config
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from scalable_pot import InputError, RunError
from scalable_pot._execute.blocks import Blocks
from scalable_pot._job import start_job


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_coordinator_has_one_blas_thread_for_the_length_of_a_job(on_cluster, client):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        where = client if on_cluster else None
        with start_job(out=None, workdir=None, overwrite=False, client=where):
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_task_error_arrives_as_itself_and_nothing_stays_on_the_cluster(client):
    def refuse(number, _):
        if number == 3:
            raise InputError("row 3")

    def our_keys(dask_scheduler):
        return {key for key in dask_scheduler.tasks if key not in earlier}

    earlier = set()
    earlier = client.run_on_scheduler(our_keys)
    with (
        pytest.raises(InputError, match="row 3") as traceback_that_holds_the_futures,
        start_job(out=None, workdir=None, overwrite=False, client=client) as job,
    ):
        job.runner.gather("Failing", Blocks.of(range(20)).map(refuse, job.runner.share("data")))
    deadline = time.monotonic() + 60
    while client.run_on_scheduler(our_keys):
        assert time.monotonic() < deadline, traceback_that_holds_the_futures


@pytest.mark.filterwarnings("error")
def test_a_large_shared_value_draws_no_warning_and_changes_no_setting(client):
    settings = copy.deepcopy(dask.config.config)
    with start_job(out=None, workdir=None, overwrite=False, client=client) as job:
        sizes = job.runner.share(bytes(2**24))
        assert job.runner.fold("Sizing", Blocks.of([0]).map(lambda _, x: len(x), sizes)) == 2**24
    assert dask.config.config == settings


def test_a_job_too_large_for_the_workers_is_refused(client):
    with start_job(out=None, workdir=None, overwrite=False, client=client) as job:
        job.check_workers(visible=[__file__], block_bytes=2**20, shared_bytes=2**20)
        with pytest.raises(InputError, match="more memory or fewer threads"):
            job.check_workers(visible=[], block_bytes=2**50, shared_bytes=0)


def test_scratch_space_that_the_workers_cannot_see_is_refused(client):
    with (
        start_job(out=None, workdir="memory://scratch", overwrite=False, client=client) as job,
        pytest.raises(RunError, match=r"cannot see .*--workdir"),
    ):
        job.workdir()
