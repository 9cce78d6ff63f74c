"""Why each row scores high, in words: `Contract = Month-to-month; tenure = 2 (low)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_pot._data.matrices import dense, sparse
from scalable_pot._data.tables import Excerpt
from scalable_pot._learning.explain import explain
from scalable_pot._results.export.formats import as_plain_values
from scalable_pot._results.model import Model

_SIDES = {-1: " (low)", 0: "", 1: " (high)"}
_LONGEST_VALUE = 60  # characters
_DIGITS = 4


@dataclass(frozen=True)
class Explainer:
    model: Model  # of a refined run
    columns: Sequence[str]  # the input's, which the features come from. An array has none.

    @property
    def shown(self) -> list[str]:
        """The columns whose values a reason may show: all but the vectors."""
        features = set(self.model.layout.names or ())
        return [name for name in self.columns if f"{name}[0]" not in features]

    def __call__(self, excerpt: Excerpt) -> pa.Array:
        """`excerpt` must hold the features, and the columns that are `shown`."""
        model = self.model
        features = (sparse if model.takes == "sparse" else dense)(excerpt.features)
        if not features.shape[0]:
            return pa.array([], pa.string())
        owners = model.layout.origins(model.width)[1]
        scorer: Any = model.scorer
        found = explain(scorer, model.scaling(features), scorer.typical, owners)
        cells = {name: as_plain_values(excerpt.columns[name]) for name in self.shown}

        def phrase(row: int, column: int, side: int) -> str:
            if not self.columns:
                return _phrase(f"column {column}", features[row, column].item(), side)
            name = self.columns[column]
            return _phrase(name, cells[name][row].as_py(), side) if name in cells else name

        lines = (
            "; ".join(phrase(row, *each) for each in zip(*pairs, strict=True) if each[0] >= 0)
            for row, pairs in enumerate(zip(found.columns, found.sides, strict=True))
        )
        return pa.array(lines, pa.string())


def _phrase(name: str, value: object, side: int) -> str:
    text = " ".join(_text(value).split())
    if not text:
        return f"{name} is empty"
    if len(text) > _LONGEST_VALUE:
        text = f"{text[: _LONGEST_VALUE - 3]}..."
    is_amount = any(map(str.isdigit, text))  # yes and no are neither high nor low
    return f"{name} = {text}{_SIDES[side] if is_amount else ''}"


def _text(value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return np.format_float_positional(value, _DIGITS, fractional=abs(value) >= 1, trim="-")
