"""Gridworld layouts: rows of characters, one per cell."""

from typing import Any

from mtirl_envs.errors import InputError, check_choice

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
