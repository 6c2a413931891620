"""Where states lie: from a table, or as far as their names tell."""

import math
import re
from collections import Counter

import numpy as np
import pandas as pd

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.domain import Columns, Domain
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import is_table, read_table
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

_WHOLE_NUMBER = re.compile(r"((?:(?<!\w)-)?[0-9]{1,15})")


def read_coordinates(source: PathLike | pd.DataFrame, domains: list[Domain], columns: Columns) -> FloatArray:
    """Shape (S, 2), from a table of ``state, x, y``. A terminal state needs no row, and then has NaN."""
    if not is_table(source):
        raise InputError("The coordinates must be a CSV file or a DataFrame with the columns state, x and y.")
    domain, table = domains[0], read_table(source, ["state", "x", "y"], names=columns)
    if any(len(other.states) != len(domain.states) for other in domains):
        raise InputError("Coordinates need the same states for all tasks.")
    column, points = table.roles["state"], np.column_stack(table.numbers([table.roles["x"], table.roles["y"]]))
    state = domain.states.find(column) if domain.estimated else domain.states.require(column, domain.source)
    if (repeated := pd.Index(state).duplicated() & (state >= 0)).any():
        raise column.error(repeated.argmax(), f"state {domain.states[state[repeated][0]]} is repeated. Remove one row.")
    found = np.full((len(domain.states), 2), np.nan)
    found[state[state >= 0]] = points[state >= 0]
    if len(missing := np.flatnonzero(np.isnan(found[:, 0]) & ~domain.mdp.terminal)):
        first = domain.states[missing[0]]
        raise InputError(f"{table.source} has no row for state {first} ({len(missing):,} missing). Add it.")
    return found


def grid_numbering(origin: IntArray, target: IntArray) -> tuple[int, int] | None:
    """The width and first number of a grid, numbered row by row, in which all these moves are between neighbours."""
    jumps, counts = np.unique(np.abs(origin - target), return_counts=True)
    if not (jumps > 1).any() or (lowest := min(int(origin.min()), int(target.min()))) < 0:
        return None
    width = int(jumps[np.argmax(counts * (jumps > 1))])
    for first in range(min(lowest, 1) + 1):
        (row, column), (next_row, next_column) = np.divmod(origin - first, width), np.divmod(target - first, width)
        if (np.abs(row - next_row) + np.abs(column - next_column) <= 1).all():
            return width, first
    return None


def positions(states: Names, origin: IntArray, target: IntArray) -> IntArray:
    """A number for each state, such that equal differences are equal displacements, or −1 if it has no place.

    Coordinates are the whole numbers in names of the commonest pattern, such as ``12``, ``mile_12`` or ``(3, 4)``. One
    number gives a row and a column if the moves from `origin` to `target` show a grid.
    """
    parts = [_WHOLE_NUMBER.split(name) for name in states]
    patterns = [tuple(split[::2]) for split in parts]
    usual = Counter(patterns).most_common(1)[0][0]
    placed, found = np.array([pattern == usual for pattern in patterns]), np.full(len(parts), -1)
    if len(usual) == 1:
        return found
    points = np.zeros((len(parts), len(usual) - 1), dtype=np.int64)
    points[placed] = [list(map(int, split[1::2])) for split, own in zip(parts, placed, strict=True) if own]
    inside = placed[origin] & placed[target]
    if len(usual) == 2 and (grid := grid_numbering(points[origin[inside], 0], points[target[inside], 0])):
        points = np.column_stack(np.divmod(points[:, 0] - grid[1], grid[0]))
    points = points[placed] - points[placed].min(axis=0)
    # With room on both sides, no displacement carries over into the next coordinate.
    spans = (3 * points.max(axis=0) + 1).tolist()
    if math.prod(spans) < 2**61:
        found[placed] = np.ravel_multi_index(tuple(points.T), spans)
    return found
