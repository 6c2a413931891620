"""The errors that bad input and a missing extra raise, and the checks that every layer shares."""

import math
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any

_LONGEST_MESSAGE, _LONGEST_ITEM, _MOST_ITEMS = 1000, 120, 8


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the place and the cause."""

    def __init__(self, message: str) -> None:
        # Messages quote what the user gave, which may be huge. The place comes first and the advice last.
        super().__init__(_shortened(message, _LONGEST_MESSAGE))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 + 7 :]}"


def listing(items: Iterable[Any], most: int = _MOST_ITEMS) -> str:
    """The first few of `items`, for a message."""
    items = list(items)
    shown = ", ".join(_shortened(str(item), _LONGEST_ITEM) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def check_choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    if not isinstance(value, str | None) or value not in allowed:
        raise InputError(f"Unknown {name} {value!r}. Choose from {listing(map(repr, allowed), 20)}.")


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


class MissingExtraError(ImportError):
    """A part was used whose extra is not installed."""


def require(module: str, who_needs: str, command: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(f"{who_needs} {module}. In mtirl's folder, run: {command}")
