"""Rounded data is full of ties, and the last bit of a cost decides how they fall."""

import dask.config
import numpy as np
import pytest

from scalable_pot import solve_pu
from tests.clusters import local_client
from tests.scripted import scripted

RANDOM = np.random.default_rng(0)
UNLABELED = 0.1 * np.round(RANDOM.normal(size=(40_000, 9)))
POSITIVES = 0.1 * np.round(RANDOM.normal(0.5, 1, (300, 9)))


def solve(**options):
    with dask.config.set({"scalable-pot.block-rows": 4096}):
        return solve_pu(UNLABELED, POSITIVES, 0.3, **options)


def features():
    from scalable_pot._numerics.jit import CPU_FEATURES

    return CPU_FEATURES


@pytest.fixture(scope="module")
def mixed():
    """One worker compiles for this processor, and one for the plainest of its family."""
    with local_client(1) as client:
        cluster = client.cluster
        options = cluster.new_spec["options"] | {"env": {"NUMBA_CPU_NAME": "generic"}}
        cluster.new_spec = cluster.new_spec | {"options": options}
        cluster.scale(2)
        client.wait_for_workers(2)
        if len(set(client.run(features).values())) == 1:
            pytest.skip("this processor has no features beyond its family's")
        yield client


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_mixed_cluster_gives_the_scores_of_one_processor(mixed, tmp_path, is_resumed):
    with scripted() as script:
        expected = solve()
        if is_resumed:
            script.fail(at="Scanning", skip=script.stages.count("Scanning") - 1, block=1)
            with pytest.raises(KeyboardInterrupt):
                solve(out=tmp_path / "run.zarr")
    result = solve(out=tmp_path / "run.zarr", client=mixed)
    assert result.gap <= 1e-6
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.scores, expected.scores)
