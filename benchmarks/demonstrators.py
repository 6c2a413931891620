"""Demonstrators for Gymnasium's environments: short controllers, and two published MuJoCo policies."""

import os
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from mtirl_algos.experiments.scoring import Problem
from mtirl_algos.experts.robots import tanh_policy


def balance(obs):
    """Push the cart toward where the pole is falling."""
    return (obs @ [0.1, 0.3, 3, 1] > 0).astype(np.int64)


def swing_up(obs):
    """Pump energy into the pendulum until it is near the top, then balance it."""
    cos, sin, speed = obs.T
    energy = speed**2 / 2 + 15 * (cos - 1)
    torque = np.where(cos > 0.85, -10 * np.arctan2(sin, cos) - 2 * speed, np.where(speed >= 0, -energy, energy))
    return np.clip(torque, -2, 2)[:, None].astype(np.float32)


def pump(obs):
    """Turn the elbow with its own swing, and against the shoulder's."""
    return 2 * (obs[:, 5] > obs[:, 4] / 2)


def rock(obs):
    """Push the car the way that it is rolling."""
    return 2 * (obs[:, 1] > 0)


def land(obs):
    """Lean toward the pad and sink as it nears, with the gains of Gymnasium's heuristic."""
    x, y, vx, vy, angle, spin, left_leg, right_leg = obs.T
    flying = left_leg + right_leg == 0
    turn = flying * ((np.clip(x / 2 + vx, -0.4, 0.4) - angle) / 2 - spin)
    lift = (flying * (0.55 * abs(x) - y) - vy) / 2
    return np.select([lift > np.maximum(abs(turn), 0.05), turn < -0.05, turn > 0.05], [2, 3, 1], 0)


@cache
def _weights(name):
    return dict(np.load(Path(os.environ["MTIRL_DATA"], "mujoco_experts", f"{name}.npz")))


def network(name, obs):
    """An expert of berkeleydeeprlcourse/homework_fall2023, from the folder `mujoco_experts` in `MTIRL_DATA`."""
    return tanh_policy(_weights(name), obs)


PROBLEMS = {
    env_id.partition("-")[0]: Problem(partial(gym.make, env_id), expert)
    for env_id, expert in {
        "CartPole-v1": balance,
        "Pendulum-v1": swing_up,
        "Acrobot-v1": pump,
        "MountainCar-v0": rock,
        "LunarLander-v3": land,
        "HalfCheetah-v5": partial(network, "HalfCheetah"),
        "Hopper-v5": partial(network, "Hopper"),
    }.items()
}
