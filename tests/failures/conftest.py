import logging

import numpy as np
import pytest
from distributed import Client, LocalCluster

from tests.failures.testbed import Bed


@pytest.fixture(scope="package")
def shared_bed(tmp_path_factory):
    with LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        bed = Bed(cluster, tmp_path_factory.mktemp("logs"))
        yield bed
        bed.stop_commands()
        bed.kill_workers()


@pytest.fixture
def bed(shared_bed):
    yield shared_bed
    shared_bed.stop_commands()


@pytest.fixture
def guest(bed):
    """A client of two workers."""
    bed.staff(2)
    with Client(bed.scheduler.address, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="package")
def inputs(tmp_path_factory):
    """Overlapping classes, so that the labels depend on the whole solve."""
    folder, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    unlabeled = random.normal(size=(4000, 4))
    unlabeled[:1200] += 1
    np.save(folder / "unlabeled.npy", unlabeled)
    np.save(folder / "positives.npy", random.normal(size=(20, 4)) + 1)
    return folder / "unlabeled.npy", folder / "positives.npy"
