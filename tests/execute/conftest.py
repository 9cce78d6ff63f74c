import pytest

from scalable_pot._execute.cluster import ClusterRunner
from scalable_pot._execute.threads import ThreadRunner


@pytest.fixture(params=["threads", "cluster"])
def runner(request):
    is_local = request.param == "threads"
    runner = ThreadRunner() if is_local else ClusterRunner(request.getfixturevalue("client"))
    yield runner
    runner.close()
