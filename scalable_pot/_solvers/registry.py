"""The methods by name. A new method is one entry here."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from scalable_pot._errors import InputError
from scalable_pot._execute.runner import Runner
from scalable_pot._solvers.exact import Exact, solve_exact
from scalable_pot._solvers.gromov import Gromov, GromovScorer, solve_gromov
from scalable_pot._solvers.margins import MarginScorer
from scalable_pot._solvers.minibatch import MiniBatch, solve_minibatch
from scalable_pot._solvers.problem import Problem, Scorer, Solution
from scalable_pot._solvers.sliced import Sliced, SlicedScorer, solve_sliced
from scalable_pot._solvers.tree_sliced import TreeScorer, TreeSliced, solve_tree_sliced

Options: TypeAlias = Exact | MiniBatch | Sliced | TreeSliced | Gromov


class Method(NamedTuple):
    options: type[Options]
    solve: Callable[[Problem, Any, Runner], Solution]
    scorer: Callable[..., Scorer]  # rebuilds a stored scorer from its fields
    takes_stored_costs: bool = False
    takes_sparse: bool = False  # CSR blocks and positives; other methods get them made dense
    shares_features: bool = True
    solves_by_levels: bool = False  # and so gains from a large sample in the workers' memory


METHODS = {
    "exact": Method(
        Exact,
        solve_exact,
        MarginScorer,
        takes_stored_costs=True,
        takes_sparse=True,
        solves_by_levels=True,
    ),
    "minibatch": Method(
        MiniBatch, solve_minibatch, MarginScorer, takes_stored_costs=True, takes_sparse=True
    ),
    "sliced": Method(Sliced, solve_sliced, SlicedScorer),
    "tree-sliced": Method(TreeSliced, solve_tree_sliced, TreeScorer, takes_sparse=True),
    "gromov": Method(
        Gromov, solve_gromov, GromovScorer, shares_features=False, solves_by_levels=True
    ),
}


def choose_method(method: object) -> tuple[str, Options]:
    """The name and options of a method that is given as either."""
    for name, entry in METHODS.items():
        if isinstance(method, entry.options):
            return name, method
        if isinstance(method, str) and method == name:
            return name, entry.options()
    raise InputError(f"method must be one of {', '.join(METHODS)} or its options, not {method!r}")
