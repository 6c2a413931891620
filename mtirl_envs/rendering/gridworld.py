"""The gridworld's picture. Each object has a shape as well as a colour."""

import numpy as np

from mtirl_envs.errors import InputError
from mtirl_envs.rendering.canvas import AGENT, HEADER, INK, PAPER, Canvas, blend, turned

MAX_SIDE = 2048
_DIRT, _GRASS, _LAVA, _SILVER, _GOLD, _WALL = range(6)
_GROUND = np.array([(236, 226, 208), (200, 226, 178), (240, 140, 104), (236, 226, 208), (236, 226, 208), (78, 84, 96)])
_BAD, _GOOD = (222, 96, 77), (67, 147, 195)
# Outlines in units of a cell, around its centre.
_STAR = [turned([(0, -0.17 if corner % 2 else -0.38)], corner * np.pi / 5)[0] for corner in range(10)]
_DIAMOND = [(0, -0.36), (0.28, 0), (0, 0.36), (-0.28, 0)]
_FLAME = [(-0.2, 0.3), (-0.29, 0.08), (-0.17, -0.17), (-0.09, -0.02), (0.04, -0.36), (0.28, 0.06), (0.2, 0.3)]
_TUFT = [(-0.4, 0.16), (-0.32, 0.38), (-0.29, 0.1), (-0.26, 0.38), (-0.17, 0.17)]
_ARROW = [(0, -0.035), (0.26, -0.035), (0.26, -0.12), (0.45, 0), (0.26, 0.12), (0.26, 0.035), (0, 0.035)]
_SMALLEST_SHAPES = 8


def _geometry(height: int, width: int) -> tuple[int, np.ndarray]:
    """A cell's side and each cell's centre, in pixels."""
    if (side := max(height, width)) > MAX_SIDE:
        raise InputError(f"A grid of {height:,} × {width:,} is too large to draw. The limit is {MAX_SIDE:,} a side.")
    cell = int(np.clip(1024 // side, 2, max(56, 336 // side))) // 2 * 2
    return cell, (np.indices((height, width))[::-1].reshape(2, -1).T + 0.5) * cell + (0, HEADER)


def draw(ground: Canvas, grid: np.ndarray, policy: np.ndarray | None, agent: int, trail: list[int]) -> Canvas:
    """Add a `policy` of shape (S, A), the agent and its trail."""
    canvas, (cell, centres) = ground.copy(), _geometry(*grid.shape)
    if policy is not None and cell >= _SMALLEST_SHAPES:
        for state, action in np.argwhere((policy > 0.1) & (grid.reshape(-1, 1) != _WALL)):
            size = cell * np.sqrt(policy[state, action])
            if action == 4:
                canvas.circle(centres[state], 0.09 * size, INK)
            else:
                canvas.polygon(centres[state] + turned(_ARROW, np.pi - action * np.pi / 2) * size, INK)
    color = blend(PAPER, AGENT, 0.7)
    canvas.line(centres[trail], color, cell / 14)
    for state in set(trail):
        canvas.circle(centres[state], cell / 14, color)
    canvas.circle(centres[agent], max(0.17 * cell, 2), AGENT, PAPER)
    return canvas


def background(grid: np.ndarray, starts: np.ndarray, reward: np.ndarray | None) -> Canvas:
    """The cells, coloured by `reward` if there is one. `grid` has each cell's object, and shape (height, width)."""
    (height, width), (cell, centres) = grid.shape, _geometry(*grid.shape)
    objects, walls = grid.ravel(), grid.ravel() == _WALL
    canvas, colors = Canvas(width * cell, height * cell + HEADER), _GROUND[objects]
    if reward is not None:
        # Each side of the median has its own scale, or lava would wash out the treasures.
        reward = reward - np.median(reward[~walls])
        ends = np.where(reward > 0, reward[~walls].max(), reward[~walls].min())
        share = np.divide(reward, ends, out=np.zeros_like(reward), where=ends != 0).clip(0, 1)
        shaded = blend(PAPER, np.where(reward[:, None] > 0, _GOOD, _BAD), share[:, None])
        colors = np.where(walls[:, None], colors, shaded)
    canvas.cells(colors.reshape(height, width, 3), HEADER)
    for state in np.flatnonzero(np.isin(objects, [_SILVER, _GOLD] if cell < _SMALLEST_SHAPES else range(1, 5))):
        centre, kind = centres[state], objects[state]
        if kind == _GRASS:
            canvas.line(centre + np.multiply(_TUFT, cell), (70, 130, 60), cell / 32)
        elif kind == _LAVA:
            canvas.polygon(centre + np.multiply(_FLAME, cell), (178, 36, 24))
        else:
            shape, color = (_STAR, (255, 196, 20)) if kind == _GOLD else (_DIAMOND, (204, 212, 224))
            canvas.polygon(centre + np.multiply(shape, cell), color, INK if cell >= _SMALLEST_SHAPES else color)
    if cell >= _SMALLEST_SHAPES:
        for row in range(height + 1):
            canvas.line([(0, HEADER + row * cell), (width * cell, HEADER + row * cell)], (168, 164, 156), 0.5)
        for column in range(width + 1):
            canvas.line([(column * cell, HEADER), (column * cell, HEADER + height * cell)], (168, 164, 156), 0.5)
        for state in starts:
            corners = np.multiply([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)], 0.4 * cell)
            canvas.line(centres[state] + corners, (160, 146, 120), cell / 40)
    return canvas
