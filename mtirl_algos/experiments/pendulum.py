"""A family of tasks on an environment that is not ours: Gymnasium's pendulum, with a target angle."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_algos.experiments.scoring import Problem

# At the usual gravity of 10, the motor can hold the pendulum only within 24° of the vertical.
_GRAVITY = 3.0


class TargetPendulum(gym.Wrapper):
    """``Pendulum-v1`` in weak gravity, with its cost measured from the angle `target` and not from the top."""

    def __init__(self, target: float) -> None:
        super().__init__(gym.make("Pendulum-v1", g=_GRAVITY))
        self.target = target

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        cost = _angle_from(self.target, obs) ** 2 + 0.1 * obs[2] ** 2 + 0.001 * action[0] ** 2
        return obs, -float(cost), terminated, truncated, info


def pendulum_problem(target: float) -> Problem:
    """The demonstrator cancels gravity, and steers toward the target with damping."""

    def act(obs: np.ndarray) -> np.ndarray:
        torque = -_GRAVITY / 2 * obs[:, 1] - 3 * _angle_from(target, obs) - 1.5 * obs[:, 2]
        return np.clip(torque, -2, 2)[:, None].astype(np.float32)

    return Problem(partial(TargetPendulum, target), act)


def _angle_from(target: float, obs: np.ndarray) -> np.ndarray:
    return (np.arctan2(obs[..., 1], obs[..., 0]) - target + np.pi) % (2 * np.pi) - np.pi
