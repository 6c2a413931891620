"""What all pictures share: smooth shapes, the header line, and the window."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pygame

from mtirl_envs.errors import InputError

Color = tuple[int, int, int]
Point = tuple[float, float]
INK, PAPER, AGENT = (32, 36, 44), (255, 255, 255), (118, 42, 180)
GOAL, FLOOR, TRAIL = (214, 48, 39), (234, 243, 251), (186, 150, 216)
HEADER = 36
# Shapes are drawn this much larger and then shrunk, which smooths their edges.
_OVERSAMPLING = 2


class Canvas:
    """A picture in pixel coordinates."""

    def __init__(self, width: int, height: int) -> None:
        self.size = (width, height)
        self.surface = pygame.Surface((width * _OVERSAMPLING, height * _OVERSAMPLING), depth=32)
        self.surface.fill(PAPER)

    def copy(self) -> Canvas:
        other = Canvas(*self.size)
        other.surface.blit(self.surface, (0, 0))
        return other

    def polygon(self, points: Any, color: Color, outline: Color | None = None) -> None:
        pygame.draw.polygon(self.surface, color, _scaled(points))
        if outline:
            self.line([*points, points[0]], outline, 1.5)

    def line(self, points: Any, color: Color, width: float) -> None:
        if len(points) > 1:
            pygame.draw.lines(self.surface, color, False, _scaled(points), max(round(width * _OVERSAMPLING), 1))

    def circle(self, centre: Any, radius: float, color: Color, outline: Color | None = None) -> None:
        if outline:
            self.circle(centre, radius + 1.5, outline)
        pygame.draw.circle(self.surface, color, _scaled(centre), radius * _OVERSAMPLING)

    def capsule(self, start: Any, end: Any, radius: float, color: Color) -> None:
        """A thick line with round ends."""
        run, rise = np.subtract(end, start)
        side = turned([(0, radius)], np.arctan2(rise, run))[0]
        self.polygon([start + side, end + side, end - side, start - side], color)
        for point in (start, end):
            self.circle(point, radius, color)

    def target(self, centre: Any, radius: float) -> None:
        for share, color in [(1, GOAL), (0.7, PAPER), (0.4, GOAL)]:
            self.circle(centre, share * radius, color)

    def cells(self, colors: np.ndarray, top: int) -> None:
        """Stretch an array of shape (rows, columns, 3) over everything below `top`."""
        width, height = self.surface.get_size()
        image = pygame.surfarray.make_surface(colors.swapaxes(0, 1).astype(np.uint8))
        offset = top * _OVERSAMPLING
        self.surface.blit(pygame.transform.scale(image, (width, height - offset)), (0, offset))

    def text(self, words: str, size: int, color: Color = INK, room: float | None = None, **anchor: Point) -> float:
        """Write at an anchor such as ``midleft``, shrunk to fit `room`, and return the width."""
        pygame.font.init()
        image = pygame.font.Font(None, size * _OVERSAMPLING).render(words, True, color)
        if room and (shrink := room * _OVERSAMPLING / image.get_width()) < 1:
            image = pygame.transform.rotozoom(image, 0, shrink)
        self.surface.blit(image, image.get_rect(**{name: _scaled(point) for name, point in anchor.items()}))
        return image.get_width() / _OVERSAMPLING

    def frame(self, task: str, progress: str) -> np.ndarray:
        """Write the header line, and return the pixels, of shape (height, width, 3)."""
        taken = self.text(progress, 22, room=self.size[0] / 2, midright=(self.size[0] - 10, HEADER / 2))
        self.text(task, 22, room=self.size[0] - taken - 36, midleft=(10, HEADER / 2))
        pixels = pygame.image.tobytes(pygame.transform.smoothscale(self.surface, self.size), "RGB")
        return np.frombuffer(pixels, np.uint8).reshape(self.size[1], self.size[0], 3).copy()


def _scaled(points: Any) -> Any:
    return (np.asarray(points) * _OVERSAMPLING).round().astype(int).tolist()


def blend(start: Any, end: Any, share: Any) -> Any:
    return (np.asarray(start) + (np.asarray(end) - start) * share).astype(int)


def turned(points: Sequence[Point], angle: float) -> np.ndarray:
    """Rotate clockwise on the screen, where y points down."""
    return np.asarray(points) @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


class Window:
    """Shows frames at a steady rate."""

    def __init__(self, fps: float) -> None:
        try:
            pygame.display.init()
            unseen = pygame.display.get_driver() in ("offscreen", "dummy") and not os.environ.get("SDL_VIDEODRIVER")
        except pygame.error:
            unseen = True
        if unseen:
            raise InputError("There is no display to open a window on. Render to a file or as 'rgb_array' instead.")
        self._fps, self._clock = fps, pygame.time.Clock()
        self._dismissed = False

    def show(self, frame: np.ndarray) -> None:
        size = frame.shape[1], frame.shape[0]
        # All environments share pygame's one window, and another may have closed or resized it.
        if (screen := pygame.display.get_surface()) is None or screen.get_size() != size:
            screen = pygame.display.set_mode(size)
            pygame.display.set_caption("mtirl")
        pygame.surfarray.blit_array(screen, frame.swapaxes(0, 1))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(self._fps)

    def take_keys(self) -> list[int] | None:
        """The keys pressed since the last call, or None once the person has closed the window or pressed Esc."""
        if self._dismissed:
            return None
        keys: list[int] = []
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                # Keys from before that still count: they may finish an episode.
                self._dismissed = True
                return keys or None
            if event.type == pygame.KEYDOWN:
                keys.append(event.key)
        return keys

    def close(self) -> None:
        pygame.display.quit()
