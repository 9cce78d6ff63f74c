"""The methods by name. A new method is one entry here.

An entry names its code and loads it on first use, so the command can list the methods at once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from scalable_pot._errors import InputError

if TYPE_CHECKING:
    from scalable_pot._execute.runner import Runner
    from scalable_pot._solvers.problem import Problem, Scorer, Solution


class Options(Protocol):
    """A method's settings: a frozen dataclass, such as `Exact` or `TreeSliced`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


@dataclass(frozen=True)
class Method:
    """Where a method's three parts are, as `module:name` within this folder, and what it takes."""

    options_at: str
    solve_at: str
    scorer_at: str
    takes_stored_costs: bool = False
    takes_sparse: bool = False  # CSR blocks and positives; other methods get them made dense
    shares_features: bool = True  # the rows and the positives have the same columns
    solves_by_levels: bool = False  # and so gains from a large sample in the workers' memory

    @property
    def options(self) -> type[Options]:
        return _load(self.options_at)  # type: ignore[no-any-return]

    @property
    def solve(self) -> Callable[[Problem, Any, Runner], Solution]:
        return _load(self.solve_at)  # type: ignore[no-any-return]

    @property
    def scorer(self) -> Callable[..., Scorer]:
        """Rebuilds a stored scorer from its fields."""
        return _load(self.scorer_at)  # type: ignore[no-any-return]


METHODS = {
    "exact": Method(
        "exact:Exact",
        "exact:solve_exact",
        "margins:MarginScorer",
        takes_stored_costs=True,
        takes_sparse=True,
        solves_by_levels=True,
    ),
    "minibatch": Method(
        "minibatch:MiniBatch",
        "minibatch:solve_minibatch",
        "margins:MarginScorer",
        takes_stored_costs=True,
        takes_sparse=True,
    ),
    "sliced": Method("sliced:Sliced", "sliced:solve_sliced", "sliced:SlicedScorer"),
    "tree-sliced": Method(
        "tree_sliced:TreeSliced",
        "tree_sliced:solve_tree_sliced",
        "tree_sliced:TreeScorer",
        takes_sparse=True,
    ),
    "gromov": Method(
        "gromov:Gromov",
        "gromov:solve_gromov",
        "gromov:GromovScorer",
        shares_features=False,
        solves_by_levels=True,
    ),
}


def choose_method(method: object) -> tuple[str, Options]:
    """The name and options of a method that is given as either."""
    if isinstance(method, str) and method in METHODS:
        return method, METHODS[method].options()
    for name, entry in METHODS.items():
        if isinstance(method, entry.options):
            return name, method
    raise InputError(f"method must be one of {', '.join(METHODS)} or its options, not {method!r}")


def _load(place: str) -> Any:
    return resolve_name(f"{__package__}.{place}")
