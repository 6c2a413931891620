"""The MuJoCo robots' pictures. Both move in a plane, so they are drawn flat, and need no OpenGL."""

from typing import Any

import numpy as np

from mtirl_envs.rendering.canvas import AGENT, FLOOR, HEADER, INK, TRAIL, Canvas, blend

_ARM_SIZE, _ARM_ZOOM = 448, 900
_WIDTH, _HEIGHT, _GROUND, _ZOOM = 640, 360, 300, 170


def _limbs(canvas: Canvas, ends: np.ndarray, radii: np.ndarray) -> None:
    for number, ((start, end), radius) in enumerate(zip(ends, radii, strict=True)):
        canvas.capsule(start, end, radius, blend(AGENT, TRAIL, number % 2 / 2))


def draw_arm(ends: np.ndarray, radii: np.ndarray, goal: Any, trail: Any) -> Canvas:
    """Limbs from above, given their `ends` (n, 2, 3) and `radii`, with the fingertip's `trail`."""

    def pixels(points: Any) -> np.ndarray:
        return np.multiply(points, (_ARM_ZOOM, -_ARM_ZOOM)) + np.add((0, HEADER), _ARM_SIZE / 2)

    canvas = Canvas(_ARM_SIZE, _ARM_SIZE + HEADER)
    canvas.cells(np.array([[FLOOR]]), HEADER)
    canvas.line(pixels(np.reshape(trail, (-1, 2))), TRAIL, 3)
    canvas.target(pixels(goal), 17)
    _limbs(canvas, pixels(ends[..., :2]), radii * _ARM_ZOOM)
    canvas.circle(pixels((0, 0)), 5, INK)
    return canvas


def draw_runner(ends: np.ndarray, radii: np.ndarray, x: float, velocity: float, target: float) -> Canvas:
    """Limbs from the side, with the view centred on `x`, over ground that is marked every metre."""
    canvas = Canvas(_WIDTH, _HEIGHT)
    canvas.cells(np.array([[FLOOR]]), HEADER)
    canvas.polygon([(0, _GROUND), (_WIDTH, _GROUND), (_WIDTH, _HEIGHT), (0, _HEIGHT)], (200, 226, 178))
    for metre in range(round(x) - 3, round(x) + 4):
        column = _WIDTH / 2 + (metre - x) * _ZOOM
        canvas.line([(column, _GROUND), (column, _GROUND + 12)], INK, 2)
        canvas.text(f"{metre} m", 20, midtop=(column, _GROUND + 16))
    _limbs(canvas, (ends[..., ::2] - (x, 0)) * (_ZOOM, -_ZOOM) + (_WIDTH / 2, _GROUND), radii * _ZOOM)
    canvas.text(f"{velocity:.1f} m/s, for a target of {target:.1f}", 22, topleft=(10, HEADER + 10))
    return canvas
