"""Other libraries' finite environments as `TabularMDP`s."""

from typing import Any

import numpy as np
from scipy import sparse

from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP


def as_mdp(env: Any, horizon: int | None = None, discount: float | None = None) -> TabularMDP:
    """Take the dynamics of our gridworld, of a seals tabular environment, or of a toy-text one such as FrozenLake.

    `horizon` and `discount` replace the environment's own. A toy-text environment has no horizon of its own, and gets
    one more state, the last, which is terminal. Each state that ends an episode keeps one action, 0, that leads there,
    so that a goal and a hole can have rewards of their own.
    """
    core = getattr(env, "unwrapped", env)
    mdp = getattr(core, "mdp", core)
    if isinstance(mdp, TabularMDP):
        if horizon in (None, mdp.horizon) and discount in (None, mdp.discount):
            return mdp
        if discount is None and mdp.horizon is not None:
            discount = mdp.discount
        return TabularMDP(mdp.transitions, mdp.start, mdp.horizon if horizon is None else horizon, discount)
    if hasattr(core, "transition_matrix"):
        horizon = core.horizon if horizon is None else horizon
        return TabularMDP(core.transition_matrix, core.initial_state_dist, horizon, discount)
    if hasattr(core, "P"):
        return _toy_text(core, horizon, discount)
    raise InputError(
        f"{env!r} does not show its dynamics. Expected a TabularMDP, mtirl's gridworld, a seals tabular environment, "
        "or a toy-text environment with a table P."
    )


def _toy_text(env: Any, horizon: int | None, discount: float | None) -> TabularMDP:
    n_states, n_actions = int(env.observation_space.n), int(env.action_space.n)
    outcomes = [
        (state, action, following, probability, ends)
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
