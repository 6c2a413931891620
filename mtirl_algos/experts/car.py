"""Value iteration for the two-flag car, over position and velocity."""

import gymnasium as gym
import numpy as np

from mtirl_algos.experts.lattice import Axis, LatticePlan, RewardFunction, checked_observations, paid
from mtirl_algos.experts.runner import Policy
from mtirl_envs.car import MAX_SPEED, TwoFlagCar
from mtirl_envs.errors import InputError, check_number

_CELLS = 160  # per valley, and across the range of velocities
_MAX_SWEEPS = 999  # the registered time limit
# Gentle forces come first, so that they win ties.
_PLANNING_FORCES = np.array([0, -0.5, 0.5, -1, 1])[:, None]
_ACTING_FORCES = np.array(sorted(np.linspace(-1, 1, 21), key=abs))[:, None]


def car_expert(env: gym.Env, reward: RewardFunction | None = None, discount: float = 0.9995) -> Policy:
    """Plan for the car's current task, by value iteration on a grid.

    Args:
        env: a two-flag car, wrapped or not.
        reward: a reward to plan for in place of the task's, such as a `RewardNet`'s ``predict``. Nothing is paid after
            the episode ends.
        discount: the true reward does not charge for time, so this is what makes the car hurry.

    Returns:
        A function from observations (n, obs_dim) to actions (n, 1).

    Raises:
        InputError: if `env` is no two-flag car, or `reward` does not give a finite number for each row.
    """
    car = getattr(env, "unwrapped", env)
    if not isinstance(car, TwoFlagCar):
        raise InputError(f"This expert drives the two-flag cars, not {type(car).__name__}.")
    check_number("discount", discount, 0, 1)
    plans = {side: _plan(car, side, reward, discount) for side in ([True, False] if car.variable else [True])}

    def act(observations: np.ndarray) -> np.ndarray:
        observations = checked_observations(observations, 4 if car.variable else 2)
        red_on_left = observations[:, 2] < observations[:, 3] if car.variable else np.ones(len(observations), bool)
        forces = np.zeros((len(observations), 1), dtype=np.float32)
        for side, plan in plans.items():
            if (rows := red_on_left == side).any():
                forces[rows] = plan.best(observations[rows, :2], _ACTING_FORCES)
        return forces

    return act


def _plan(car: TwoFlagCar, red_on_left: bool, reward: RewardFunction | None, discount: float) -> LatticePlan:
    """The optimal values for one arrangement of the flags."""
    flags = car.place_flags(car.task, red_on_left)

    def observe(states: np.ndarray) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*car.observation_fields(states[:, 0], states[:, 1], red_on_left)), axis=1)

    def dynamics(states: np.ndarray, forces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        position, velocity, rewards, ended, _ = car.advance(states[:, 0], states[:, 1], forces[:, 0], flags)
        after = np.array([position, velocity]).T
        return after, rewards if reward is None else paid(reward, observe(states), forces, observe(after), ended), ended

    axes = Axis(0, car.length, _CELLS * (car.num_peaks - 1)), Axis(-MAX_SPEED, MAX_SPEED, _CELLS)
    return LatticePlan(axes, dynamics, _PLANNING_FORCES, discount, _MAX_SWEEPS)
