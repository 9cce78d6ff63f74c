"""Checks on settings. Each error names the setting, its value and what is allowed."""

import inspect
import math
import os
import warnings
from collections.abc import Collection
from numbers import Integral, Real

from scalable_pot._errors import InputError


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` to `high`. With `above`, `low` itself is refused."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (low <= number <= high and math.isfinite(number)) or (above and number == low):
        allowed = f"above {low:g}" if above else f"of at least {low:g}"
        allowed += f" and at most {high:g}" if math.isfinite(high) else ""
        raise InputError(f"{name} must be a number {allowed}, not {value!r}")
    return number


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the user's own line, however deep in the package it arises."""
    package, frame, level = os.path.dirname(__file__) + os.sep, inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
