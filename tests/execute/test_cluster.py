import operator
import time
from typing import NamedTuple

import dask.array as da
import numpy as np
import pytest
from dask import delayed
from threadpoolctl import threadpool_info, threadpool_limits

from scalable_pot import InputError, RunError
from scalable_pot._api.job import start_job
from scalable_pot._execute.blocks import Blocks
from scalable_pot._execute.checkpoint import Checkpoint
from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._execute.threads import ThreadRunner


@pytest.fixture(params=["threads", "cluster"])
def runner(request):
    is_local = request.param == "threads"
    runner = ThreadRunner() if is_local else ClusterRunner(request.getfixturevalue("client"))
    yield runner
    runner.close()


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_coordinator_has_one_blas_thread_for_the_length_of_a_job(on_cluster, client):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        where = client if on_cluster else None
        with start_job(out=None, workdir=None, overwrite=False, client=where):
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_blocks_fold_in_their_order(runner):
    words = Blocks.of(range(70)).map(str).map(operator.add, runner.share(","))
    assert runner.fold("Joining", words) == "".join(f"{number}," for number in range(70))


def test_persisted_blocks_and_dask_collections_feed_later_passes(runner):
    chunks = runner.persist("Reading", Blocks.of_chunks(da.arange(10, chunks=4) * 2))
    assert runner.gather("Summing", chunks.map(np.sum)) == [12, 44, 34]
    assert runner.compute("Adding", [delayed(sum)([delayed(abs)(-1), 2])]) == [3]


def test_kept_blocks_are_not_computed_again(runner, tmp_path):
    class Value(NamedTuple):
        number: int

    def keep(numbers):
        kept = runner.keep("Keeping", "values", Blocks.of(numbers).map(Value), Value)
        return runner.gather("Reading", kept.map(sum))

    runner.checkpoint = Checkpoint(str(tmp_path))
    assert keep([1, 2, 3]) == [1, 2, 3]
    (tmp_path / "values" / "1.npz").unlink()
    assert keep([10, 20, 30]) == [1, 20, 3]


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
