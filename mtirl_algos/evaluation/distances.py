"""How far a learned reward is from a true one."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from mtirl_algos.tabular import optimal_policy, policy_values, uniform_policy
from mtirl_algos.tabular.reaching import state_graph
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP


def planned_value(mdp: TabularMDP, true_reward: ArrayLike, learned_reward: ArrayLike) -> float:
    """The true value, from ``mdp.start``, of the policy that is optimal for the learned reward."""
    return float(mdp.start @ policy_values(mdp, optimal_policy(mdp, learned_reward), true_reward))


def regret(mdp: TabularMDP, true_reward: ArrayLike, learned_reward: ArrayLike) -> float:
    """The true value that is lost by planning for the learned reward.

    Args:
        mdp: the dynamics, and the start.
        true_reward: shape (S,) or (S, A).
        learned_reward: shape (S,) or (S, A).

    Returns:
        The optimal policy's true value, less that of the policy that is optimal for `learned_reward`.

    Raises:
        InputError: if a reward has another shape, or is not finite.
    """
    return planned_value(mdp, true_reward, true_reward) - planned_value(mdp, true_reward, learned_reward)


def epic_distance(mdp: TabularMDP, first: ArrayLike, second: ArrayLike) -> float:
    """The EPIC distance (Gleave and others, 2021): √((1 − ρ) / 2), where ρ correlates the canonically shaped rewards.

    It runs from 0 to 1, and ignores a positive scale, a constant, and shaping by γ φ(s′) − φ(s). All distributions are
    uniform over the available actions of the states that can be reached from ``mdp.start``.

    Args:
        mdp: the dynamics, the start and γ.
        first: a reward of shape (S,), (S, A) or (S, A, S).
        second: another.

    Returns:
        The distance, from 0 to 1.

    Raises:
        InputError: if a reward has another shape, is not finite, or is constant up to shaping.
    """
    moves = mdp.transitions.tocoo()
    state, action = np.divmod(moves.row, mdp.n_actions)
    graph = state_graph(mdp, mdp.available)
    reached = np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(mdp.start), min_only=True))
    coverage = moves.data * reached[state]
    choices = uniform_policy(mdp)

    def canonical(given: ArrayLike) -> FloatArray:
        reward = np.asarray(given, dtype=float)
        shape = (mdp.n_states, mdp.n_actions, mdp.n_states)
        if reward.shape != shape[: max(reward.ndim, 1)] or not np.isfinite(reward).all():
            raise InputError(
                f"A reward has shape {reward.shape}. Expected finite numbers of shape {shape}, or a prefix."
            )
        if reward.ndim < 3 and mdp.terminal.any():
            rows = reward.reshape(mdp.n_states, -1)
            arrivals = mdp.transitions @ (rows.mean(axis=1) * mdp.terminal)
            reward = rows + mdp.discount * arrivals.reshape(shape[:2])
        onward = reward[:, :, reached].mean(axis=2) if reward.ndim == 3 else reward.reshape(mdp.n_states, -1)
        potential = (onward * choices).sum(axis=1)
        shaped = (
            reward[(state, action, moves.col)[: reward.ndim]] + mdp.discount * potential[moves.col] - potential[state]
        )
        shaped -= np.average(shaped, weights=coverage)
        if (size := np.sqrt(np.average(shaped**2, weights=coverage))) <= 1e-12 * np.abs(reward).max():
            raise InputError("A reward is constant up to shaping, so it has no EPIC distance to another.")
        return shaped / size

    return float(np.sqrt(np.average((canonical(first) - canonical(second)) ** 2, weights=coverage)) / 2)
