"""The car's picture. The red flag is a triangle and the blue one a swallowtail."""

from functools import partial
from typing import Any

import numpy as np

from mtirl_envs.rendering.canvas import AGENT, HEADER, INK, PAPER, Canvas, blend, turned

_WIDTH, _HEIGHT, _MARGIN, _TOP, _BOTTOM = 640, 400, 40, 140, 360
_SKY, _HILL = (234, 243, 251), (200, 226, 178)
_RED = ((214, 48, 39), [(0, 0), (38, 13), (0, 26)])
_BLUE = ((33, 102, 190), [(0, 0), (38, 0), (27, 13), (38, 26), (0, 26)])
_BODY = [(-23, -7), (-23, -17), (-14, -18), (-9, -28), (9, -28), (14, -18), (23, -17), (23, -7)]
_PANE = [(-10, -18), (-6, -25), (6, -25), (10, -18)]
_TRAIL_STEPS = 120


def _ground(position: Any, length: float) -> np.ndarray:
    height = (1 + np.cos(2 * np.pi * position)) / 2
    x = _MARGIN + position / length * (_WIDTH - 2 * _MARGIN)
    return np.stack([x, _BOTTOM - height * (_BOTTOM - _TOP)], axis=-1)


def background(length: float) -> Canvas:
    """The sky and the hills of a track that runs from 0 to `length`."""
    canvas = Canvas(_WIDTH, _HEIGHT)
    track = [(0, _TOP), *_ground(np.linspace(0, length, 200 * int(length + 1)), length), (_WIDTH, _TOP)]
    canvas.cells(np.array([[_SKY]]), HEADER)
    canvas.polygon([*track, (_WIDTH, _HEIGHT), (0, _HEIGHT)], _HILL)
    for point in track:
        canvas.circle(point, 1.2, (70, 110, 60))
    canvas.line(track, (70, 110, 60), 2.5)
    return canvas


def draw(hills: Canvas, length: float, flags: tuple, red_on_left: bool, car: float, trail: list[float]) -> Canvas:
    """Add the flags, the car and its trail. `flags` holds the left and the right position, then their rewards."""

    def normal_angle(position: float) -> float:
        run, fall = ground(position + 1e-4) - ground(position - 1e-4)
        return np.arctan2(fall, run)

    canvas, ground = hills.copy(), partial(_ground, length=length)
    styles = (_RED, _BLUE) if red_on_left else (_BLUE, _RED)
    for position, reward, (color, cloth), inward in zip(flags[:2], flags[2:], styles, (1, -1), strict=True):
        foot = ground(position)
        tip = foot - (0, 72)
        canvas.polygon(tip + np.multiply(cloth, (inward, 1)), color)
        canvas.line([foot, tip], INK, 2.5)
        canvas.text(f"{reward:+.3g}", 22, color, midbottom=(tip[0] + 12 * inward, tip[1] - 4))

    # Older positions sink into the hill and fade, so that the swings back and forth can be told apart.
    recent = trail[-_TRAIL_STEPS:]
    for age, position in zip(range(len(recent) - 1, -1, -1), recent, strict=True):
        spot = ground(position) + turned([(0, 7 + age / _TRAIL_STEPS * 30)], normal_angle(position))[0]
        canvas.circle(spot, 2.4, blend(AGENT, _HILL, 0.15 + 0.8 * age / _TRAIL_STEPS))

    place, angle = ground(car), normal_angle(car)
    canvas.polygon(place + turned(_BODY, angle), AGENT)
    canvas.polygon(place + turned(_PANE, angle), PAPER)
    for wheel in place + turned([(-13, -7), (13, -7)], angle):
        canvas.circle(wheel, 6.5, INK)
        canvas.circle(wheel, 2.5, PAPER)
    return canvas
