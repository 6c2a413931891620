"""Value iteration for the two-flag car, on a grid over position and velocity."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from scipy import sparse

from mtirl_algos.experts.runner import Policy
from mtirl_envs.car import MAX_SPEED, TwoFlagCar
from mtirl_envs.errors import InputError, check_number

# Batches of observations, actions, next observations and terminations, as imitation's `RewardNet.predict` takes them.
RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_CELLS = 160  # per valley, and across the range of velocities
_MAX_SWEEPS = 999  # the registered time limit
# Gentle forces come first, so that they win ties.
_PLANNING_FORCES = np.array([0, -0.5, 0.5, -1, 1])
_ACTING_FORCES = np.array(sorted(np.linspace(-1, 1, 21), key=abs))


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
    plans = {side: _Plan(car, side, reward, discount) for side in ([True, False] if car.variable else [True])}
    size = 4 if car.variable else 2

    def act(observations: np.ndarray) -> np.ndarray:
        observations = np.asarray(observations, dtype=float)
        if observations.shape[1:] != (size,) or not np.isfinite(observations).all():
            raise InputError(f"Expected finite observations of shape (n, {size}), not shape {observations.shape}.")
        red_on_left = observations[:, 2] < observations[:, 3] if car.variable else np.ones(len(observations), bool)
        forces = np.zeros((len(observations), 1), dtype=np.float32)
        for side, plan in plans.items():
            if (rows := red_on_left == side).any():
                forces[rows, 0] = plan.best_force(observations[rows, 0], observations[rows, 1])
        return forces

    return act


class _Plan:
    """The optimal values for one arrangement of the flags."""

    def __init__(self, car: TwoFlagCar, red_on_left: bool, reward: RewardFunction | None, discount: float) -> None:
        self.car, self.red_on_left, self.reward, self.discount = car, red_on_left, reward, discount
        self.flags = car.place_flags(car.task, red_on_left)
        self.n_positions = _CELLS * (car.num_peaks - 1) + 1
        axes = np.linspace(0, car.length, self.n_positions), np.linspace(-MAX_SPEED, MAX_SPEED, _CELLS + 1)
        position, velocity = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
        rewards, successors = self._outcomes(position, velocity, _PLANNING_FORCES)
        tolerance = 1e-6 * np.abs(rewards).max()
        self.values = np.zeros(len(position))
        for _ in range(_MAX_SWEEPS):
            previous, self.values = self.values, (rewards + (successors @ self.values).reshape(rewards.shape)).max(0)
            if np.abs(self.values - previous).max() <= tolerance:
                break

    def best_force(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        rewards, successors = self._outcomes(position, velocity, _ACTING_FORCES)
        return _ACTING_FORCES[(rewards + (successors @ self.values).reshape(rewards.shape)).argmax(0)]

    def _outcomes(
        self, position: np.ndarray, velocity: np.ndarray, forces: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """Try A forces in n states. Returns rewards (A, n), and the discounted weight of each grid point (A·n, S)."""
        force = np.repeat(forces, len(position))
        before = np.tile(position, len(forces)), np.tile(velocity, len(forces))
        *after, rewards, ended, _ = self.car.advance(*before, force, self.flags)
        if self.reward is not None:
            actions = force[:, None].astype(np.float32)
            rewards = np.asarray(self.reward(self._observe(*before), actions, self._observe(*after), ended), float)
            if rewards.shape != force.shape or not np.isfinite(rewards).all():
                raise InputError(f"The reward function must return {len(force)} finite numbers, one for each row.")
        row, up = _cell(after[0] / self.car.length, self.n_positions - 1)
        column, right = _cell((after[1] / MAX_SPEED + 1) / 2, _CELLS)
        corners = (row * (_CELLS + 1) + column)[:, None] + np.array([0, 1, _CELLS + 1, _CELLS + 2], dtype=np.int32)
        weights = np.stack([(1 - up) * (1 - right), (1 - up) * right, up * (1 - right), up * right], axis=1)
        weights *= (self.discount * ~ended)[:, None]
        successors = sparse.csr_array(
            (weights.ravel(), corners.ravel(), np.arange(0, weights.size + 1, 4, dtype=np.int32)),
            shape=(len(force), self.n_positions * (_CELLS + 1)),
        )
        return rewards.reshape(len(forces), -1), successors

    def _observe(self, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        fields = self.car.observation_fields(position, velocity, self.red_on_left)
        return np.stack(np.broadcast_arrays(*fields), axis=1, dtype=np.float32)


def _cell(fraction: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of `n_cells` equal cells of [0, 1] holds each fraction, and how far into it."""
    index = np.minimum((fraction * n_cells).astype(np.int32), n_cells - 1)
    return index, fraction * n_cells - index
