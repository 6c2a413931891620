"""Value iteration for the point maze."""

import gymnasium as gym
import numpy as np

from mtirl_algos.experts.lattice import Axis, LatticePlan, RewardFunction, checked_observations, paid
from mtirl_algos.experts.runner import Policy
from mtirl_envs.errors import InputError, check_number
from mtirl_envs.maze import HIGH, LOW, PointMaze

_AXIS, _MAX_SWEEPS = Axis(LOW, HIGH, 60), 100


def _moves(n_directions: int, speeds: list[float]) -> np.ndarray:
    """Staying comes first and slow moves next, so that they win ties."""
    turns = np.outer(speeds, np.exp(2j * np.pi * np.arange(n_directions) / n_directions))
    return np.append(0, turns).view(float).reshape(-1, 2).round(6)


_PLANNING_MOVES, _ACTING_MOVES = _moves(16, [0.5, 1]), _moves(48, [0.1, 0.25, 0.5, 0.75, 1])


def maze_expert(env: gym.Env, reward: RewardFunction | None = None, discount: float = 0.99) -> Policy:
    """Plan for the maze's current goal and barrier, by value iteration on points 0.01 apart.

    Args:
        env: the point maze, wrapped or not.
        reward: a reward to plan for in place of the task's, such as a `RewardNet`'s ``predict``.
        discount: γ.

    Returns:
        A function from observations (n, 2) to actions (n, 2).

    Raises:
        InputError: if `env` is no point maze, or `reward` does not give a finite number for each row.
    """
    maze = getattr(env, "unwrapped", env)
    if not isinstance(maze, PointMaze):
        raise InputError(f"This expert plans in the point maze, not {type(maze).__name__}.")
    goal = maze.goal

    def dynamics(positions: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (after, rewards), ended = maze.advance(positions, moves, goal), np.zeros(len(moves), dtype=bool)
        return after, rewards if reward is None else paid(reward, positions, moves, after, ended), ended

    plan = LatticePlan((_AXIS, _AXIS), dynamics, _PLANNING_MOVES, check_number("discount", discount, 0, 1), _MAX_SWEEPS)
    return lambda observations: plan.best(checked_observations(observations, 2), _ACTING_MOVES).astype(np.float32)
