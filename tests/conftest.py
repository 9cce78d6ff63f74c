import logging
from contextlib import closing
from pathlib import Path

import dask.config
import pytest

from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._execute.threads import ThreadRunner
from tests.clusters import local_client
from tests.scripted import scripted


@pytest.fixture(scope="session")
def client():
    """Two real worker processes on loopback. Never the default client: pass it."""
    with local_client(2) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def runner(request):
    is_local = request.param == "threads"
    runner = ThreadRunner() if is_local else ClusterRunner(request.getfixturevalue("client"))
    with closing(runner):
        yield runner


@pytest.fixture
def script():
    """Public calls run on a runner that records its passes, and fails where it is told to."""
    with scripted() as script:
        yield script


@pytest.fixture
def small_blocks():
    """Tiny inputs make many blocks."""
    with dask.config.set({"scalable-pot.block-rows": 64}):
        yield


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture
def caplog(caplog):
    """A quiet cluster in an earlier test leaves the level of every handler raised."""
    caplog.handler.setLevel(logging.NOTSET)
    return caplog
