"""The maze's picture."""

from itertools import pairwise
from typing import Any

import numpy as np

from mtirl_envs.rendering.canvas import AGENT, FLOOR, HEADER, INK, TRAIL, Canvas

_SIZE, _MARGIN = 448, 24


def draw(
    walls: tuple[float, float], barrier: Any, wall_radius: float, ball_radius: float, goal: Any, ball: Any, trail: Any
) -> Canvas:
    """A square between the coordinates `walls`, with a `barrier` between two points."""
    (low, high), canvas = walls, Canvas(_SIZE, _SIZE + HEADER)
    zoom = (_SIZE - 2 * _MARGIN) / (high - low)

    def pixels(points: Any) -> np.ndarray:
        return (np.reshape(points, (-1, 2)) - (low, high)) * (zoom, -zoom) + (_MARGIN, _MARGIN + HEADER)

    corners = pixels([(low, low), (low, high), (high, high), (high, low), (low, low)])
    canvas.polygon(corners, FLOOR)
    for start, end in [*pairwise(corners), tuple(pixels(barrier))]:
        canvas.capsule(start, end, wall_radius * zoom, INK)
    canvas.line(pixels(trail), TRAIL, 3)
    canvas.target(pixels(goal)[0], 1.3 * ball_radius * zoom)
    canvas.circle(pixels(ball)[0], ball_radius * zoom, AGENT)
    return canvas
