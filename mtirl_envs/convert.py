"""Other libraries' finite environments as `TabularMDP`s."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP


def as_mdp(env: gym.Env | TabularMDP, horizon: int | None = None, discount: float | None = None) -> TabularMDP:
    """Take the dynamics of our gridworld, of a seals tabular environment, or of a toy-text one such as FrozenLake.

    States and actions count from 0, wherever its spaces start.

    A seals environment's horizon is the step at which it or its time limit stops, and the states in which it stops
    earlier are terminal. A toy-text environment has no horizon of its own, and gets one more state, the last, which is
    terminal. Each state that ends an episode keeps one action, 0, that leads there, so that a goal and a hole can have
    rewards of their own.

    Args:
        env: the environment, wrapped or not.
        horizon: replaces its own.
        discount: replaces its own.

    Returns:
        Its dynamics and start, without its reward.

    Raises:
        InputError: if it does not show its dynamics.
    """
    core = getattr(env, "unwrapped", env)
    mdp = getattr(core, "mdp", core)
    if isinstance(mdp, TabularMDP):
        if horizon in (None, mdp.horizon) and (discount is None or (mdp.discount_given and discount == mdp.discount)):
            return mdp
        if discount is None and mdp.horizon is not None:
            discount = mdp.discount
        horizon = mdp.horizon if horizon is None else horizon
        return TabularMDP(mdp.transitions, mdp.start, horizon, discount, goals=mdp.goals)
    if hasattr(core, "transition_matrix"):
        return _seals(env, core, horizon, discount)
    if hasattr(core, "P"):
        return _toy_text(core, horizon, discount)
    raise InputError(
        f"{env!r} does not show its dynamics. Expected a TabularMDP, mtirl's gridworld, a seals tabular environment, "
        "or a toy-text environment with a table P."
    )


def first_numbers(env: Any) -> tuple[int, int]:
    """The numbers that an environment gives to its first state and to its first action."""
    core = getattr(env, "unwrapped", env)
    state, action = (getattr(getattr(core, f"{kind}_space", None), "start", 0) for kind in ("observation", "action"))
    return int(state), int(action)


def wrapped_limit(env: Any) -> int | None:
    """The shortest limit among an environment's wrappers."""
    own = vars(env).get("_max_episode_steps")
    return min(filter(None, [own, wrapped_limit(env.env)]), default=None) if isinstance(env, gym.Wrapper) else None


def _seals(env: Any, core: Any, horizon: int | None, discount: float | None) -> TabularMDP:
    if horizon is None:
        # An environment that was unwrapped has lost its limit, but its demonstrations were made under it.
        registered = gym.registry.get(getattr(getattr(core, "spec", None), "id", ""))
        limit = wrapped_limit(env) or (registered.max_episode_steps if registered else None)
        horizon = min(filter(None, [core.horizon, limit]), default=None)
    transitions = np.asarray(core.transition_matrix)
    if hasattr(core, "terminal") and any(ends := [core.terminal(state, 0) for state in range(len(transitions))]):
        transitions = transitions * ~np.array(ends)[:, None, None]
    return TabularMDP(transitions, core.initial_state_dist, horizon, discount)


def _toy_text(env: Any, horizon: int | None, discount: float | None) -> TabularMDP:
    n_states, n_actions = int(env.observation_space.n), int(env.action_space.n)
    first_state, first_action = first_numbers(env)
    outcomes = [
        (state - first_state, action - first_action, following - first_state, probability, ends)
        for state, actions in env.P.items()
        for action, listed in actions.items()
        for probability, following, _, ends in listed
    ]
    last = {following for _, _, following, probability, ends in outcomes if ends and probability}
    moves = [outcome[:4] for outcome in outcomes if outcome[0] not in last]
    state, action, following, probability = map(
        np.array, zip(*moves, *((s, 0, n_states, 1.0) for s in last), strict=True)
    )
    shape = ((n_states + 1) * n_actions, n_states + 1)
    matrix = sparse.csr_array((probability, (state * n_actions + action, following)), shape=shape)
    start = getattr(env, "initial_state_distrib", None)
    return TabularMDP(matrix, None if start is None else np.append(start, 0), horizon, discount)
