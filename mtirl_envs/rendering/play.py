"""A person demonstrates from the keyboard."""

from collections.abc import Generator
from typing import Any

import gymnasium as gym
import numpy as np
import pygame

from mtirl_envs.errors import InputError
from mtirl_envs.rendering.canvas import Window

_GRID_KEYS = {pygame.K_LEFT: 0, pygame.K_DOWN: 1, pygame.K_RIGHT: 2, pygame.K_UP: 3, pygame.K_SPACE: 4}
_AXES = [(pygame.K_LEFT, pygame.K_RIGHT), (pygame.K_DOWN, pygame.K_UP)]
_FPS = 30


def play_episodes(env: gym.Env, seed: int | None = None) -> Generator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield each finished episode's observations, actions and whether it terminated, until the person quits.

    `env` must render as ``rgb_array``. The gridworld moves once per key. Any other starts at the first key, and then
    runs in real time. Left and right set an action's first number, and down and up its second.
    """
    by_turns, size = isinstance(env.action_space, gym.spaces.Discrete), int(np.prod(env.action_space.shape or 1))
    if size > len(_AXES):
        raise InputError(f"This environment has {size} controls, and the arrow keys give only {len(_AXES)}.")
    window = Window(_FPS if by_turns else env.metadata["render_fps"])
    observations = [env.reset(seed=seed)[0]]
    actions: list[Any] = []
    try:
        window.show(frame := np.asarray(env.render()))
        pygame.key.set_repeat(250, 70)
        while (pressed := window.take_keys()) is not None:
            if by_turns:
                moves: list[Any] = [_GRID_KEYS[key] for key in pressed if key in _GRID_KEYS]
            else:
                held = pygame.key.get_pressed()
                down = np.array([[held[key] or key in pressed for key in axis] for axis in _AXES[:size]], np.float32)
                moves = [down[:, 1] - down[:, 0]] if actions or down.any() else []
            for action in moves:
                observation, _, terminated, truncated, _ = env.step(action)
                observations.append(observation)
                actions.append(action)
                if terminated or truncated:
                    yield np.array(observations), np.array(actions), terminated
                    window.show(np.asarray(env.render()))
                    # A key that is still down belongs to the old episode.
                    pygame.time.wait(600)
                    window.take_keys()
                    observations, actions = [env.reset()[0]], []
                    break
            window.show(frame := np.asarray(env.render()) if moves else frame)
    finally:
        window.close()
