"""What `predict` needs: the input's layout and scaling, a score function and a cut."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from scalable_pot._data.matrices import dense
from scalable_pot._data.rows import check_values
from scalable_pot._data.scaling import Scaling
from scalable_pot._data.tables import Layout
from scalable_pot._errors import InputError
from scalable_pot._solvers.problem import Scorer
from scalable_pot._types import Array, Floats

NEW_DATA = "the new data"  # as messages call it


@dataclass(frozen=True)
class Model:
    width: int
    layout: Layout
    scaling: Scaling
    scorer: Scorer
    cut: float

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise InputError(f"the new rows have {width} columns and the result has {self.width}")

    def scores(self, block: Any, first_row: int = 0) -> Floats:
        return self.scorer(self.scaling(check_values(dense(block), NEW_DATA, first_row)))

    def labels(self, scores: Floats) -> Array:
        return (scores >= self.cut).astype(np.int8)

    def fields(self) -> dict[str, Any]:
        """Arrays and JSON values by name. Nothing stored is ever unpickled or run."""
        names = self.layout.names and list(self.layout.names)
        return {
            "width": self.width,
            "names": names,
            "fill": self.layout.fill,
            "cut": self.cut,
            **{f"scaling/{name}": value for name, value in self.scaling._asdict().items()},
            **{f"scorer/{name}": value for name, value in self.scorer._asdict().items()},
        }

    @staticmethod
    def from_fields(fields: Mapping[str, Any], scorer: Callable[..., Scorer]) -> "Model":
        def under(prefix: str) -> dict[str, Any]:
            return {k.removeprefix(prefix): v for k, v in fields.items() if k.startswith(prefix)}

        return Model(
            fields["width"],
            Layout(fields["names"] and tuple(fields["names"]), fields["fill"]),
            Scaling(**under("scaling/")),
            scorer(**under("scorer/")),
            fields["cut"],
        )
