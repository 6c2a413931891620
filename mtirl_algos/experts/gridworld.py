"""The gridworld's experts."""

import gymnasium as gym
from numpy.typing import ArrayLike

from mtirl_algos.tabular import optimal_policy, soft_policy
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld


def grid_expert(env: gym.Env, reward: ArrayLike | None = None, optimal: bool = False) -> FloatArray:
    """Plan in the gridworld.

    Args:
        env: the gridworld, wrapped or not.
        reward: shape (S,) or (S, A). By default, that of the current task.
        optimal: give the optimal policy, and not the soft one.

    Returns:
        Each action's probability, of shape (H, S, A).

    Raises:
        InputError: if `env` is no gridworld, or `reward` does not fit it.
    """
    grid = getattr(env, "unwrapped", env)
    if not isinstance(grid, ObjectGridworld):
        raise InputError(f"This expert plans in the gridworld, not {type(grid).__name__}.")
    return (optimal_policy if optimal else soft_policy)(grid.mdp, grid.state_rewards() if reward is None else reward)
