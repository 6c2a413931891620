"""The error that bad input raises, and the checks that every layer shares."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the place and the cause."""


def check_choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    if not isinstance(value, str | None) or value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, allowed))}.")


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not low <= float(value) <= high:
        raise InputError(f"{name} must be {_span(low, high)}, not {value!r}.")
    return float(value)


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number, {_span(low, high)}, not {value!r}.")
    return int(value)


def _span(low: float, high: float) -> str:
    return f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
