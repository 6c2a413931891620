"""Planning, evaluating and sampling in a `TabularMDP`.

A reward has shape (S,) or (S, A). A policy has shape (H, S, A), or (S, A) if it is stationary, and is zero on actions
that are not available. Arriving in a terminal state pays its reward, or the mean of its row, discounted as the next
step's.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mtirl_algos.tabular._solvers.planners import Dynamics, Planner
from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.goals import infinite_values
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count
from mtirl_envs.mdp import TabularMDP

MAX_SAMPLED_STEPS = 100_000_000


def soft_values(mdp: TabularMDP, reward: ArrayLike) -> FloatArray:
    """Back up soft values: V_t(s) = log Σ_a exp(r(s, a) + γ E[V_{t+1}(s')]) (Ziebart 2010).

    Args:
        mdp: the dynamics, the horizon H and γ.
        reward: shape (S,) or (S, A).

    Returns:
        Shape (H + 1, S), whose last row is zero, or (S,) without a horizon.

    Raises:
        InputError: if the reward has another shape, or is not finite.
    """
    planner = Dynamics.of(mdp).planner()
    _plan(planner, mdp, reward)
    return planner.values if mdp.horizon else planner.values[0]


def soft_policy(mdp: TabularMDP, reward: ArrayLike) -> FloatArray:
    """The policy of maximum causal entropy: π_t(a | s) = exp(Q_t(s, a) − V_t(s)).

    Args:
        mdp: the dynamics, the horizon H and γ.
        reward: shape (S,) or (S, A).

    Returns:
        Shape (H, S, A), or (S, A) without a horizon.

    Raises:
        InputError: if the reward has another shape, or is not finite.
    """
    planner = Dynamics.of(mdp).planner(keep=True)
    _plan(planner, mdp, reward)
    return _as_policy(mdp, planner.policy)


def optimal_policy(mdp: TabularMDP, reward: ArrayLike) -> FloatArray:
    """The policy that maximises expected return, uniform over actions that tie.

    Args:
        mdp: the dynamics, the horizon H and γ.
        reward: shape (S,) or (S, A).

    Returns:
        Shape (H, S, A), or (S, A) without a horizon.

    Raises:
        InputError: if the reward has another shape, or is not finite.
    """
    dynamics, table = Dynamics.of(mdp), _table(mdp, reward, -np.inf)

    def greedy(ahead: FloatArray) -> tuple[FloatArray, FloatArray]:
        q = table + (dynamics.matrix @ ahead).reshape(table.shape)
        best = q.max(axis=0)
        ties = q >= best - 1e-12 * (1 + np.abs(best))
        return ties / ties.sum(axis=0), best

    dynamics.check_policy_size()
    value = np.zeros(mdp.n_states)
    policy = np.empty((mdp.horizon or 1, *table.shape))
    if mdp.horizon:
        for step in reversed(range(mdp.horizon)):
            policy[step], value = greedy(value)
        return _as_policy(mdp, policy)
    planner, payoff = dynamics.planner(), _table(mdp, reward, 0)
    for _ in range(mdp.n_states + 100):
        policy[0], best = greedy(value)
        if np.abs(best - value).max() <= 1e-11 * (1 + np.abs(best).max()):
            return _as_policy(mdp, policy)
        planner.follow(policy)
        value = planner.evaluate(payoff)[0]
    raise ArithmeticError("Policy iteration did not converge.")


def uniform_policy(mdp: TabularMDP) -> FloatArray:
    """The policy that takes every available action equally often.

    Args:
        mdp: says which are available.

    Returns:
        Shape (S, A).
    """
    return mdp.available / np.maximum(mdp.available.sum(axis=1, keepdims=True), 1)


def policy_values(mdp: TabularMDP, policy: ArrayLike, reward: ArrayLike) -> FloatArray:
    """Evaluate a policy. ``mdp.start @`` the result is its value.

    Args:
        mdp: the dynamics, the horizon H and γ.
        policy: shape (S, A) or (H, S, A).
        reward: shape (S,) or (S, A).

    Returns:
        Shape (S,): the expected discounted return from each state.

    Raises:
        InputError: if a row of the policy is no distribution over the available actions.
    """
    return _following(mdp, policy).evaluate(_table(mdp, reward, 0))[0]


def occupancy(mdp: TabularMDP, policy: ArrayLike) -> FloatArray:
    """Expected discounted counts, D(s, a) = Σ_t γᵗ P(s_t = s, a_t = a), from ``mdp.start``.

    Args:
        mdp: the dynamics, the horizon H and γ.
        policy: shape (S, A) or (H, S, A).

    Returns:
        Shape (S, A).

    Raises:
        InputError: if a row of the policy is no distribution over the available actions.
    """
    starts = np.flatnonzero(mdp.start)
    return Dynamics.of(mdp).by_action(_following(mdp, policy).flow((starts, mdp.start[starts]))) * mdp.available


def draw_actions(probabilities: FloatArray, rng: np.random.Generator) -> IntArray:
    """Draw an action from each row."""
    totals = probabilities.cumsum(axis=1)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)


def sample_episodes(
    mdp: TabularMDP, policy: ArrayLike, n_episodes: int, rng: np.random.Generator, length: int | None = None
) -> Panel:
    """Run a policy from ``mdp.start``.

    Args:
        mdp: the dynamics, the horizon H and γ.
        policy: shape (S, A) or (H, S, A).
        n_episodes: how many.
        rng: for all draws.
        length: the steps in an episode that reaches no terminal state. By default, the horizon.

    Returns:
        The decisions, as one task's.

    Raises:
        InputError: if a row of the policy is no distribution over the available actions.
    """
    length = check_count("The episode length", length or mdp.horizon, 1, mdp.horizon or MAX_SAMPLED_STEPS)
    check_count(f"The number of episodes of {length:,} steps", n_episodes, 1, MAX_SAMPLED_STEPS // length)
    policy = _checked_policy(mdp, policy)
    starts = rng.choice(mdp.n_states, n_episodes, p=mdp.start)
    return run_episodes(
        mdp, lambda step, _, states: policy[step % len(policy), states], starts, np.full(n_episodes, length), rng
    )


def run_episodes(
    mdp: TabularMDP,
    choose: Callable[[int, IntArray, IntArray], FloatArray],
    starts: IntArray,
    lengths: IntArray,
    rng: np.random.Generator,
    arrived: Callable[[IntArray, IntArray], BoolArray] | None = None,
) -> Panel:
    """Run an episode from each of `starts`, for up to its length.

    Args:
        choose: from the number of steps so far, some episodes and their states to their actions' probabilities.
        arrived: from some episodes and their states to whether they are at their goals.
    """
    matrix, states, live, taken = mdp.transitions, starts.copy(), np.arange(len(starts)), []
    cumulative = np.concatenate([[0], np.cumsum(matrix.data)])
    for step in range(lengths.max()):
        live = live[~mdp.terminal[states[live]] & (step < lengths[live])]
        live = live[~arrived(live, states[live])] if arrived else live
        pairs = states[live] * mdp.n_actions + draw_actions(choose(step, live, states[live]), rng)
        taken.append([live, np.full(len(live), step), pairs])
        if not len(live):
            break
        first, last = matrix.indptr[pairs], matrix.indptr[pairs + 1] - 1
        entries = np.searchsorted(cumulative, cumulative[first] + rng.random(len(live)), side="right") - 1
        states[live] = matrix.indices[np.clip(entries, first, last)]
    rows = np.hstack(taken)
    episode, steps, pairs = rows[:, np.argsort(rows[0], kind="stable")]
    return Panel(episode, steps, *np.divmod(pairs, mdp.n_actions), np.zeros(len(starts), dtype=np.int64), states)


def _plan(planner: Planner, mdp: TabularMDP, reward: ArrayLike) -> None:
    planner.plan(_table(mdp, reward, -np.inf))
    if planner.infinite[0]:
        raise infinite_values()


def _table(mdp: TabularMDP, reward: ArrayLike, blocked: float) -> FloatArray:
    reward = np.asarray(reward, dtype=float)
    if reward.shape not in ((mdp.n_states,), mdp.available.shape):
        raise InputError(f"The reward has shape {reward.shape}. Expected ({mdp.n_states},) or {mdp.available.shape}.")
    if not np.isfinite(reward).all():
        place = tuple(np.argwhere(~np.isfinite(reward))[0])
        raise InputError(f"The reward of state {place[0]} is {reward[place]}. Rewards must be finite.")
    if reward.ndim == 2 and mdp.terminal.any():
        reward = np.where(mdp.terminal[:, None], reward.mean(axis=1, keepdims=True), reward)
    dynamics = Dynamics.of(mdp)
    return dynamics.table((dynamics.by_slot(reward) if reward.ndim == 2 else reward[None])[..., None], blocked)


def _as_policy(mdp: TabularMDP, tables: FloatArray) -> FloatArray:
    tables[:, 0, mdp.terminal] = 0
    return Dynamics.of(mdp).by_action(tables if mdp.horizon else tables[0])


def _checked_policy(mdp: TabularMDP, policy: ArrayLike) -> FloatArray:
    policy = np.asarray(policy, dtype=float)
    if policy.shape not in (mdp.available.shape, (mdp.horizon, *mdp.available.shape)):
        raise InputError(f"The policy has shape {policy.shape}. Expected {mdp.available.shape}, or that for each step.")
    policy = policy.reshape(-1, *mdp.available.shape)
    if mdp.terminal.any():
        policy = policy * ~mdp.terminal[:, None]
    totals = np.einsum("tsa,sa->ts", policy, mdp.available)
    sound = (np.abs(totals - 1) < 1e-5) & (np.abs(np.einsum("tsa->ts", np.abs(policy)) - 1) < 1e-5) | mdp.terminal
    if not sound.all():
        step, state = np.argwhere(~sound)[0]
        raise InputError(
            f"In state {state}, the policy {policy[step, state]} is no distribution over available actions."
        )
    return policy


def _following(mdp: TabularMDP, policy: ArrayLike) -> Planner:
    planner = Dynamics.of(mdp).planner(keep=True)
    planner.follow(planner.dynamics.by_slot(_checked_policy(mdp, policy)))
    return planner
