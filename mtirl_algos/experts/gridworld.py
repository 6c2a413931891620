"""The gridworld's experts."""

from typing import Any

from mtirl_algos.tabular import optimal_policy, soft_policy
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.gridworld import ObjectGridworld


def grid_expert(env: Any, reward: Any = None, optimal: bool = False) -> FloatArray:
    """Shape (H, S, A): the soft or the optimal policy for `reward`, by default that of the current task."""
    grid = getattr(env, "unwrapped", env)
    if not isinstance(grid, ObjectGridworld):
        raise InputError(f"This expert plans in the gridworld, not {type(grid).__name__}.")
    return (optimal_policy if optimal else soft_policy)(grid.mdp, grid.state_rewards() if reward is None else reward)
