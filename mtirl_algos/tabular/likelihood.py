"""What demonstrations say about a reward. Both objectives are linear in the reward and its soft values:

    f(r) = Σ counts(s, a) r(s, a) − Σ source_t(s) V_t(s)

so the gradient is `counts` less the occupancy that flows from `source`, and they differ only in those two.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.planners import Dynamics
from mtirl_algos.tabular.episodes import UNKNOWN, Panel
from mtirl_algos.tabular.features import Features
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import check_choice

OBJECTIVES = ("likelihood", "feature_matching")


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The sufficient statistics of demonstrations in one MDP, a row for each task.

    Args:
        features: those of the MDP.
        objective: ``"likelihood"`` or ``"feature_matching"``.
        task: each row's task number. No number stands twice.
        counts: a column for each row of the `Dynamics`. Arrivals in a terminal state count as its slot 0.
        source: shape (rows, T·S), where T is the horizon, or 1 without one.
        decisions: the same shape: how many decisions were made at each step and state.
    """

    features: Features
    objective: str
    task: IntArray
    counts: sparse.csr_array
    source: sparse.csr_array
    decisions: sparse.csr_array

    def rows(self, rows: IntArray | slice, task: IntArray) -> SufficientStatistics:
        return replace(
            self, task=task, counts=self.counts[rows], source=self.source[rows], decisions=self.decisions[rows]
        )

    def mixed(self, shares: FloatArray) -> SufficientStatistics:
        """New tasks, each a weighted sum of the rows. `shares` has shape (tasks, rows)."""
        mix = sparse.csr_array(shares)
        counts, source, decisions = mix @ self.counts, mix @ self.source, mix @ self.decisions
        return replace(self, task=np.arange(len(shares)), counts=counts, source=source, decisions=decisions)

    def scores(self, weights: FloatArray, owner: IntArray) -> FloatArray:
        """Shape (rows,): each row's objective under its own reward, `weights[owner[row]]`."""
        dynamics, (used, owner) = Dynamics.of(self.features.mdp), np.unique(owner, return_inverse=True)
        scores, size = np.zeros(len(owner)), dynamics.task_batch(len(used))
        order = np.argsort(owner, kind="stable")
        firsts = range(0, len(used), size)
        for first, rows in zip(firsts, np.split(order, np.searchsorted(owner[order], firsts[1:])), strict=True):
            rewards = self.features.rewards(weights[used[first : first + size]])
            planner, width = dynamics.planner(rewards.shape[-1]), rewards.shape[-1]
            planner.plan(dynamics.table(rewards, -np.inf))
            paid = np.broadcast_to(rewards, (dynamics.n_slots, *rewards.shape[1:])).reshape(-1, width)
            for matrix, table, sign in ((self.counts, paid, 1), (self.source, planner.values.reshape(-1, width), -1)):
                if len(used) == 1:
                    scores += sign * (matrix @ table[: matrix.shape[1], 0])
                    continue
                entries = matrix[rows].tocoo()
                terms = entries.data * table[entries.col, owner[rows][entries.row] - first]
                scores[rows] += sign * np.bincount(entries.row, terms, len(rows))
        return scores


def gather_evidence(
    features: Features, episodes: Panel, objective: str = "likelihood", n_tasks: int | None = None
) -> SufficientStatistics:
    """Sum the episodes of each task.

    The likelihood is Σ_t log π_t(a_t | s_t) = Σ_t r(s_t, a_t) + γ E[V_{t+1}(s′)] − V_t(s_t).

    Feature matching is Σ_t γᵗ r(s_t, a_t) − V_0(s_0) (Ziebart 2010). An episode that is cut off after T steps adds
    γᵀ V_T(s_T), so that it is compared with as much of the policy's future as it shows. It begins anew after a gap.

    Args:
        features: those of the episodes' MDP.
        episodes: the decisions.
        objective: ``"likelihood"`` or ``"feature_matching"``.
        n_tasks: allows for tasks at the end that have no episodes.

    Returns:
        The sufficient statistics, for an `Objective`.
    """
    check_choice("objective", objective, OBJECTIVES)
    mdp = features.mdp
    task = np.arange(n_tasks or episodes.task.max() + 1)
    row, step, state = episodes.task[episodes.episode], episodes.step, episodes.state
    dynamics = Dynamics.of(mdp)
    pair = dynamics.rows(state, episodes.action)
    tally = _Tally(dynamics, len(task))
    decisions = tally.at(row, step, state, np.ones(len(row)))
    if objective == "likelihood":
        weight = np.ones(len(row))
        source = decisions - tally.after(row, step, pair, weight)
    else:
        first = (np.diff(episodes.episode, prepend=-1) > 0) | (np.diff(step, prepend=0) != 1)
        weight = mdp.discount ** (step - step[first][np.cumsum(first) - 1])
        last, final = np.roll(first, -1), episodes.next_state
        seen, unseen = last & (final != UNKNOWN), last & (final == UNKNOWN)
        source = (
            tally.at(row[first], step[first], state[first], weight[first])
            - tally.at(row[seen], step[seen] + 1, final[seen], mdp.discount * weight[seen])
            - tally.after(row[unseen], step[unseen], pair[unseen], weight[unseen])
        )
    counts = sparse.csr_array((weight, (row, pair)), shape=(len(task), dynamics.pairs.size))
    if len(dynamics.terminal):
        sent = (counts @ dynamics.arrivals).tocoo()
        counts += sparse.csr_array((sent.data, (sent.row, dynamics.terminal[sent.col])), shape=counts.shape)
    return SufficientStatistics(features, objective, task, counts, source, decisions)


def occupancy_statistics(features: Features, visits: FloatArray, n_episodes: float) -> SufficientStatistics:
    """Feature matching against the mean discounted state `visits` of episodes from the MDP's own start."""
    mdp = features.mdp
    states = np.arange(mdp.n_states)
    zeros = np.zeros_like(states)
    source = _Tally(Dynamics.of(mdp), 1).at(zeros, zeros, states, n_episodes * mdp.start)
    counts = sparse.csr_array((n_episodes * visits, (zeros, states)), shape=(1, Dynamics.of(mdp).pairs.size))
    return SufficientStatistics(features, "feature_matching", zeros[:1], counts, source, source)


@dataclass(frozen=True)
class _Tally:
    """Sparse sums over (row, step, state)."""

    dynamics: Dynamics
    n_rows: int

    def at(self, row: Any, step: Any, state: Any, weight: Any) -> sparse.csr_array:
        n_states, horizon = self.dynamics.n_states, self.dynamics.horizon
        if horizon:
            inside = step < horizon
            row, state, weight = row[inside], step[inside] * n_states + state[inside], weight[inside]
        return sparse.csr_array((weight, (row, state)), shape=(self.n_rows, (horizon or 1) * n_states))

    def after(self, row: IntArray, step: IntArray, pair: IntArray, weight: FloatArray) -> sparse.csr_array:
        """The discounted mass that decisions send to the next step."""
        matrix, steps = self.dynamics.matrix, self.dynamics.horizon or 1
        if steps == 1:
            keys, line = np.arange(self.n_rows), row
        else:
            keys, line = np.unique(row * steps + step, return_inverse=True)
        sent = (sparse.csr_array((weight, (line, pair)), shape=(len(keys), matrix.shape[0])) @ matrix).tocoo()
        row, step = np.divmod(keys[sent.row], steps)
        return self.at(row, step + 1, sent.col, sent.data)
