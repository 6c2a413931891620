"""Where states lie, as far as their names tell."""

import math
import re
from collections import Counter

import numpy as np

from mtirl_algos.data.names import Names
from mtirl_envs.arrays import IntArray

_WHOLE_NUMBER = re.compile(r"((?:(?<!\w)-)?[0-9]{1,15})")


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
