"""From `--method` and `--option KEY=VALUE` to a method's dataclass."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import click

import scalable_pot

METHODS = {
    "exact": "Exact",
    "minibatch": "MiniBatch",
    "sliced": "Sliced",
    "tree-sliced": "TreeSliced",
    "gromov": "Gromov",
}

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def build_method(name: str, options: Sequence[str]) -> Any:
    method = getattr(scalable_pot, METHODS[name])
    allowed = [field.name for field in dataclasses.fields(method)]
    values = {}
    for option in options:
        key, equals, text = option.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key not in allowed:
            raise click.UsageError(
                f"--option takes KEY=VALUE, where the {name} method's keys are "
                f"{', '.join(allowed)}; not {option!r}"
            )
        values[key] = _parse(text.strip())
    return method(**values)


def _parse(text: str) -> object:
    """The method checks its own values, so whatever is no number goes to it as it is."""
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)
