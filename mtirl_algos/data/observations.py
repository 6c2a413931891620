"""Observations as one array with a row for each step. Those of a `Dict` space are a structured array."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def as_rows(values: Any) -> np.ndarray:
    """Turn an array, a dictionary of arrays, imitation's `DictObs` or a list of dictionaries into one array."""
    if hasattr(values, "items"):
        fields = {name: np.asarray(field) for name, field in sorted(values.items())}
        (length,) = {len(field) for field in fields.values()}
        rows = np.empty(length, [(name, field.dtype, field.shape[1:]) for name, field in fields.items()])
        for name, field in fields.items():
            rows[name] = field
        return rows
    rows = np.asarray(values)
    if rows.dtype == object and rows.ndim == 1 and len(rows) and isinstance(rows[0], Mapping):
        return as_rows({name: [row[name] for row in rows] for name in rows[0]})
    return rows


def as_given(rows: Any) -> Any:
    """Undo `as_rows`: an array, or a dictionary of arrays, as environments and policies have them."""
    names = rows.dtype.names
    return {name: np.array(rows[name]) for name in names} if names else rows


def by_name(rows: np.ndarray, name: str = "observation") -> dict[str, np.ndarray]:
    """The plain arrays in `rows`, by what a message calls them."""
    return {f"{name} {key!r}": rows[key] for key in rows.dtype.names} if rows.dtype.names else {name: rows}
