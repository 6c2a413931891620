"""Gridworld layouts: rows of characters, one per cell."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mtirl_envs.errors import InputError, check_choice, check_count, check_number

WALL, START = "#", "@"
# In the order of GridTask's fields.
OBJECTS = {".": "dirt", "_": "grass", "L": "lava", "S": "silver", "G": "gold"}
MAX_CELLS = 4_000_000
LAYOUTS = {
    "paper": (
        "@@@#..G..",
        "._.#...S.",
        "._.#.##L.",
        "._....LL.",
        "._______.",
        "._....LL.",
        "._.#.##L.",
        "._.#...G.",
        "@@@#..S..",
    ),
    "small": ("@_LG", "___.", "___.", "@_LS"),
}


def parse_layout(layout: Any) -> tuple[str, ...]:
    """Turn a layout's name or its rows into checked rows."""
    if isinstance(layout, str):
        check_choice("layout (for your own, give a list of row strings)", layout, LAYOUTS)
        return LAYOUTS[layout]
    if not isinstance(layout, list | tuple) or not layout or not all(isinstance(row, str) for row in layout):
        raise InputError(f"A layout is 'paper', 'small' or a list of row strings, not {layout!r}.")
    width = len(layout[0])
    if len(layout) * width > MAX_CELLS:
        raise InputError(f"The layout has {len(layout) * width:,} cells. The limit is {MAX_CELLS:,}.")
    legend = {START: "start", WALL: "wall", **OBJECTS}
    for number, row in enumerate(layout, 1):
        if len(row) != width:
            raise InputError(f"Layout row {number} has {len(row)} cells, but row 1 has {width}. Make all rows as long.")
        if unknown := set(row) - legend.keys():
            column = min(map(row.index, unknown))
            allowed = ", ".join(f"{char} {name}" for char, name in legend.items())
            raise InputError(f"Layout row {number}, column {column + 1}: unknown cell {row[column]!r}. Use {allowed}.")
    if not any(START in row for row in layout):
        raise InputError(f"The layout has no start. Mark at least one cell with {START}.")
    return tuple(layout)


def read_layout(path: str | PathLike[str]) -> list[str]:
    """Read a text file with a row of cells on each line. Spaces, empty lines and letter case do not matter."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").upper().splitlines()
        return list(parse_layout(["".join(line.split()) for line in lines if line.strip()]))
    except (InputError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from error


def generate_layout(
    height: int, width: int | None = None, seed: int | None = None, walls: float = 0.15, lava: float = 0.1
) -> list[str]:
    """Generate rows in which every free cell can be reached from every start, and every treasure without crossing lava.

    There is at least one start, one silver and one gold, and more on larger grids. Grass and lava come in patches.

    Args:
        height: the number of rows.
        width: by default, `height`.
        seed: the same one gives the same layout.
        walls: roughly the share of cells that are walls, up to 0.35.
        lava: roughly the share that are lava, up to 0.35.

    Returns:
        The rows, for the gridworld's `layout`.

    Raises:
        InputError: if there would be fewer than 3 cells or more than 4 million, or a share is out of range.
    """
    from scipy import ndimage

    shape = check_count("height", height), check_count("width", height if width is None else width)
    size = check_count("The number of cells", shape[0] * shape[1], 3, MAX_CELLS)
    walls, lava = check_number("walls", walls, 0, 0.35), check_number("lava", lava, 0, 0.35)
    rng = np.random.default_rng(seed)

    def patches(share: float, smoothness: float) -> np.ndarray:
        field = ndimage.gaussian_filter(rng.standard_normal(shape), smoothness, mode="wrap")
        return field < np.quantile(field, share)

    def largest_region(mask: np.ndarray) -> np.ndarray:
        regions, _ = ndimage.label(mask)
        return mask & (regions == np.bincount(regions[mask], minlength=1).argmax())

    cells = np.where(patches(0.4, 1.2), "_", ".")
    cells[patches(lava, 0.8)] = "L"
    cells[patches(walls, 0.4)] = WALL
    if largest_region(np.isin(cells, ["_", "."])).sum() < 3:
        cells[:] = "."
    safe = np.flatnonzero(largest_region(np.isin(cells, ["_", "."])))
    regions, _ = ndimage.label(cells != WALL)
    cells[regions != regions.flat[safe[0]]] = WALL
    each = min(max(size // 30, 1), len(safe) // 3)
    cells.flat[rng.choice(safe, 3 * each, replace=False)] = np.repeat([START, "S", "G"], each)
    return ["".join(row) for row in cells.tolist()]
