"""Our gridworld as a seals environment, which is what stock imitation's `MCEIRL` needs."""

import gymnasium as gym
import numpy as np
from seals.base_envs import TabularModelPOMDP

from mtirl_envs.errors import InputError, check_choice
from mtirl_envs.gridworld import ObjectGridworld

MAX_STATES = 10_000


def as_seals(env: gym.Env, features: str = "state") -> TabularModelPOMDP:
    """Copy a gridworld, with its current task, into seals' dense arrays.

    Args:
        env: the gridworld, wrapped or not.
        features: the observations: ``"state"`` is one-hot in the cell, and ``"objects"`` in the kind of object.

    Returns:
        An environment that imitation's own `MCEIRL` takes.

    Raises:
        InputError: if `env` is no gridworld, or has more than 10,000 states.
    """
    grid = getattr(env, "unwrapped", env)
    if not isinstance(grid, ObjectGridworld):
        raise InputError(f"as_seals converts mtirl's gridworld, not {type(grid).__name__}.")
    check_choice("features", features, ["state", "objects"])
    if (size := grid.mdp.n_states) > MAX_STATES:
        raise InputError(
            f"seals needs dense dynamics, so the limit is {MAX_STATES:,} states, and this grid has {size:,}. "
            "mtirl's trainers take the gridworld as it is."
        )
    return TabularModelPOMDP(
        transition_matrix=grid.mdp.transitions.toarray().reshape(size, -1, size),
        observation_matrix=(np.eye(size) if features == "state" else grid.object_features).astype(np.float32),
        reward_matrix=grid.state_rewards(),
        horizon=grid.horizon,
        initial_state_dist=grid.mdp.start,
    )
