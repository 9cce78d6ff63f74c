import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from scalable_pot import InputError, TreeSliced, open_result, solve_pu, solve_pu_from_costs
from scalable_pot._solvers.tree_sliced.forest import TrainingSet
from scalable_pot._solvers.tree_sliced.transport import match_greedily, moved_shares
from tests.oracles import assert_feasible, lp_cost, pu_weights

SMALL = TreeSliced(trees=4)


def points(n=300, m=40, d=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)), rng.normal(size=(m, d)) + 1


def random_tree(rng):
    """A tree, its leaves, and the height at which each two of them meet."""
    tree = TrainingSet.of(*points(60, 15), "euclidean", 0.3).grow(rng)
    paths = {0: {0}}
    for node, child in enumerate(tree[:, 2].tolist()):
        if child:
            paths |= {own: paths[node] | {own} for own in (child, child + 1)}
    leaves, top = np.flatnonzero(tree[:, 2] == 0), max(map(len, paths.values()))
    heights = [[(top - len(paths[u] & paths[v])) * (u != v) for v in leaves] for u in leaves]
    return tree, leaves, np.array(heights, float)


def random_weights(tree, leaves, rng):
    weights = np.zeros(len(tree))
    weights[leaves] = rng.exponential(size=len(leaves)) * (rng.random(len(leaves)) < 0.7)
    return weights


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("moving", [1.0, 0.9, 0.6, 0.1])
def test_the_tree_solver_equals_a_linear_program(seed, moving):
    rng = np.random.default_rng(seed)
    tree, leaves, heights = random_tree(rng)
    supply, demand = (random_weights(tree, leaves, rng) for _ in range(2))
    mass = moving * min(supply.sum(), demand.sum())
    shares = moved_shares(tree, supply, demand, mass)[leaves]
    p, q = supply[leaves], demand[leaves]

    assert ((shares >= 0) & (shares <= 1)).all()
    assert shares @ p == pytest.approx(mass)
    optimum = lp_cost(heights, p, q, mass)
    assert lp_cost(heights, shares * p, q, shares @ p) == pytest.approx(optimum, abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("filled", [1.0, 0.7])
def test_the_matching_is_optimal_on_its_tree(seed, filled):
    rng = np.random.default_rng(seed)
    tree, leaves, heights = random_tree(rng)
    homes, capacities = rng.integers(len(leaves), size=25), rng.exponential(size=25)
    supply = random_weights(tree, leaves, rng)
    supply *= filled * capacities.sum() / supply.sum()
    columns, amounts = match_greedily(tree, leaves[homes], capacities, supply)

    served = np.searchsorted(np.cumsum(supply[leaves]), np.cumsum(amounts) - amounts / 2)
    plan = scipy.sparse.coo_array((amounts, (served, columns)), (len(leaves), 25)).toarray()
    problem = supply[leaves], capacities, supply.sum()
    assert_feasible(plan, *problem)
    costs = heights[:, homes]
    assert (plan * costs).sum() == pytest.approx(lp_cost(costs, *problem), abs=1e-7)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("d", [1, 16, 37])
def test_a_row_follows_the_nearer_pivot(form, d):
    rng = np.random.default_rng(d)
    rows = rng.integers(-3, 4, (230, d)) * (rng.random((230, d)) < 0.6) * 1.0  # with many ties
    training = TrainingSet.of(form(rows[30:]), form(rows[:30]), "euclidean", 0.3)
    tree, distances = training.grow(rng), cdist(rows, rows, "sqeuclidean")

    def leaf(row, node=0):
        positive, unlabeled, child = tree[node].tolist()
        if not child:
            return node
        return leaf(row, child + int(distances[row, positive] >= distances[row, unlabeled]))

    assert len(tree) > 5
    routed, leaves = training.forest([tree]).route(form(rows)), [*map(leaf, range(230))]
    assert routed.leaves.tolist() == [leaves]
    expected = distances[np.arange(230), tree[leaves, 0]] / training.coordinates.unit**2
    np.testing.assert_allclose(routed.distance, expected, rtol=1e-5)


def test_copies_of_one_point_neither_stop_a_tree_nor_deepen_it():
    rows = np.r_[np.zeros((2000, 2)), np.ones((3, 2))]
    training = TrainingSet.of(rows, np.zeros((50, 2)), "euclidean", 0.3)
    assert len(training.grow(np.random.default_rng(0))) == 3


def test_trees_part_interleaved_clusters():
    rng = np.random.default_rng(0)
    centres, member = rng.normal(size=(60, 6)), rng.integers(60, size=3000)
    unlabeled = centres[member] + 0.1 * rng.normal(size=(3000, 6))
    positives = centres[2 * rng.integers(30, size=300)] + 0.1 * rng.normal(size=(300, 6))
    truth = member % 2 == 0
    result = solve_pu(unlabeled, positives, truth.mean(), method="tree-sliced")
    assert np.mean(result.labels == truth) > 0.97
    assert len(np.unique(result.scores)) > 2990


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_predictions_for_the_same_rows_are_the_labels(metric, tmp_path):
    unlabeled, positives = points()
    where = {"scale": "standard", "out": tmp_path / "run.zarr"}
    solve_pu(unlabeled, positives, 0.3, method=SMALL, metric=metric, **where)
    result = open_result(tmp_path / "run.zarr")
    np.testing.assert_array_equal(result.predict(unlabeled), result.labels)


def test_positives_that_no_tree_was_grown_on_are_served_too():
    result = solve_pu(*points(m=17_000), 0.3, method=SMALL)
    assert_feasible(result.plan().toarray(), *pu_weights(300, 17_000, 0.3), 0.3)


def test_one_far_row_spoils_no_other_label():
    unlabeled, positives = points()
    unlabeled[:90] += 4
    unlabeled[-1] = 1e90
    labels = solve_pu(unlabeled, positives + 3, 0.3, method="tree-sliced").labels
    assert labels[:90].mean() > 0.95


@pytest.mark.usefixtures("small_blocks")
def test_a_rerun_neither_grows_trees_nor_routes_blocks_again(script, tmp_path):
    expected = solve_pu(*points(), 0.3, method=SMALL)
    script.clear()
    script.fail(at="Routing", block=3)
    with pytest.raises(KeyboardInterrupt):
        solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    result = solve_pu(*points(), 0.3, method=SMALL, out=tmp_path / "run.zarr")
    assert {"trees", "leaves"} <= {name for name, _ in script.computed}
    assert not script.repeated
    np.testing.assert_array_equal(np.asarray(result.scores), expected.scores)


def test_it_refuses_stored_costs():
    with pytest.raises(InputError, match="tree-sliced"):
        solve_pu_from_costs(cdist(*points(20, 5)), 0.3, method="tree-sliced")


@pytest.mark.parametrize(
    ("form", "n"),
    [(np.asarray, 4000), (np.asarray, 40_000), (scipy.sparse.csr_array, 4000)],
    ids=["all rows sampled", "half of them sampled", "sparse"],
)
def test_new_rows_get_the_same_share_at_a_rare_prior(tmp_path, form, n):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6 * n, 16)) + 0.5 * (np.arange(6 * n) % 50 == 0)[:, None]
    rows, positives = form(rows), form(rng.normal(0.5, 1, (n // 20, 16)))
    solve_pu(rows[:n], positives, 0.02, method="tree-sliced", out=tmp_path / "run.zarr")
    result = open_result(tmp_path / "run.zarr")
    assert result.predict(rows[n:]).mean() == pytest.approx(0.02, rel=0.2)
    np.testing.assert_array_equal(result.predict(rows[:n]), result.labels)
    assert np.mean(result.predict(rows[:n] * (1 + 1e-6)) != result.labels) <= 2 / 4000


def test_a_scorer_that_was_stored_without_the_correction_scores_all_rows_alike():
    unlabeled, positives = points()
    scorer = solve_pu(unlabeled, positives, 0.3, method=SMALL)._model.scorer
    fields = scorer._asdict()
    del fields["sampled"], fields["handicap"]
    np.testing.assert_allclose(type(scorer)(**fields)(unlabeled + 1e-7), scorer(unlabeled), 1e-4)
