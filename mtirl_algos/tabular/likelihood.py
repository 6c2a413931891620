"""What demonstrations say about a reward. Both objectives are linear in the reward and its soft values:

    f(r) = Σ counts(s, a) r(s, a) − Σ source_t(s) V_t(s)

so the gradient is `counts` less the occupancy that flows from `source`, and they differ only in those two.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.planners import Dynamics, Planner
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

    @property
    def cost(self) -> int:
        """The number of policy entries, which a pass's time and memory follow."""
        return len(self.task) * self.source.shape[1] * Dynamics.of(self.features.mdp).n_slots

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
        return self._tangents(weights, owner, 0)[:, 0]

    def gradients(self, weights: FloatArray, owner: IntArray) -> FloatArray:
        """Shape (rows, D): the gradients of `scores`. They take D passes for each reward, however many rows it has."""
        return self._tangents(weights, owner, self.features.size)[:, 1:]

    def cross(self, weights: FloatArray, gradients: bool) -> FloatArray:
        """Shape (1, rows, M): each row's objective under each of `weights`. With `gradients`, (1 + D, rows, M)."""
        found = np.empty((1 + gradients * self.features.size, len(self.task), len(weights)))
        found[0], found[1:] = self._shown @ weights.T, dense(self._shown).T[: len(found) - 1, :, None]
        for batch, planner in self.features.plans(weights):
            for table, values in zip(found, self._values(planner, len(found) - 1), strict=True):
                table[:, batch] -= self.source @ values
            found[0, :, batch.start + np.flatnonzero(planner.infinite)] = -np.inf
        return found

    def mixed_gradients(self, weights: FloatArray, shares: FloatArray) -> FloatArray:
        """Shape (M, D): at each of `weights`, the rows' gradients, summed by its column of `shares` (rows, M)."""
        found = (self._shown.T @ shares).T
        for batch, planner in self.features.plans(weights):
            source = (self.source.T @ shares[:, batch]).ravel()
            places = np.flatnonzero(source)
            found[batch] -= self.features.totals(planner.dynamics.paid(planner.flow((places, source[places]))))
        return found

    @cached_property
    def _shown(self) -> Any:
        """Shape (rows, D), dense or sparse: the sums of the features that were paid."""
        return self.features.sums(self.counts)

    def _tangents(self, weights: FloatArray, owner: IntArray, n_derivatives: int) -> FloatArray:
        found = np.empty((len(owner), 1 + n_derivatives))
        if sparse.issparse(self._shown):
            shown = self._shown.tocoo()
            found[:, 0] = np.bincount(shown.row, shown.data * weights[owner[shown.row], shown.col], len(owner))
        else:
            found[:, 0] = np.vecdot(self._shown, weights[owner])
        found[:, 1:] = dense(self._shown[:, :n_derivatives])
        self._subtract_values(found, weights, owner)
        return found

    def _subtract_values(self, found: FloatArray, weights: FloatArray, owner: IntArray) -> None:
        for rows, lane, planner in self.features.plans_for(weights, owner):
            source = _in_lanes(self.source[rows], lane, int(lane.max()) + 1)
            for column, values in enumerate(self._values(planner, found.shape[1] - 1)):
                found[rows, column] -= source @ values.ravel()
            found[rows[planner.infinite[lane]], 0] = -np.inf

    def _values(self, planner: Planner, n_derivatives: int) -> Iterator[FloatArray]:
        """The soft values, with a column for each of the planner's rewards, and then their derivatives by feature."""
        dynamics, n_cells = planner.dynamics, self.source.shape[1]
        width = planner.values.shape[1] // dynamics.n_states
        yield planner.values.reshape(-1, width)[:n_cells]
        for feature in range(n_derivatives):
            payoff = dynamics.table(self.features.rewards(np.eye(1, self.features.size, feature)))
            yield planner.evaluate(payoff.repeat(width, axis=1)).reshape(-1, width)[:n_cells]


class Likelihoods:
    """Those of K tasks, episodes or decisions. The statistics of each may come from several MDPs."""

    def __init__(self, statistics: Sequence[SufficientStatistics], n_tasks: int | None = None) -> None:
        self.statistics = [part for part in statistics if len(part.task)]
        self.n_tasks = n_tasks or 1 + max(int(part.task.max()) for part in statistics)
        self.n_features = statistics[0].features.size

    @cached_property
    def n_decisions(self) -> FloatArray:
        return self._sum(lambda part: part.decisions.sum(axis=1))

    def scores(self, weights: FloatArray, owner: IntArray) -> FloatArray:
        """Shape (K,): each one's objective under its own reward, ``weights[owner]``."""
        return self._sum(lambda part: part.scores(weights, owner[part.task]))

    def gradients(self, weights: FloatArray, owner: IntArray) -> FloatArray:
        """Shape (K, D): the gradients of `scores`."""
        return self._sum(lambda part: part.gradients(weights, owner[part.task]), self.n_features)

    def cross(self, weights: FloatArray, gradients: bool = False) -> FloatArray:
        """Shape (1, K, M): each one's objective under each of `weights`. With `gradients`, (1 + D, K, M)."""
        found = np.zeros((1 + gradients * self.n_features, self.n_tasks, len(weights)))
        for part in self.statistics:
            found[:, part.task] += part.cross(weights, gradients)
        return found

    def mixed(self, shares: FloatArray) -> list[SufficientStatistics]:
        """Those of new tasks, each a weighted sum of these. `shares` has shape (new tasks, K)."""
        return [part.mixed(shares[:, part.task]) for part in self.statistics]

    def _sum(self, function: Callable[[SufficientStatistics], FloatArray], *shape: int) -> FloatArray:
        total = np.zeros((self.n_tasks, *shape))
        for part in self.statistics:
            total[part.task] += function(part)
        return total


def dense(matrix: Any) -> FloatArray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _in_lanes(matrix: sparse.csr_array, lane: IntArray, width: int) -> sparse.csr_array:
    """For a product with a flattened table of `width` columns, of which each row reads only its own `lane`."""
    columns = matrix.indices.astype(np.int64) * width + np.repeat(lane, np.diff(matrix.indptr))
    return sparse.csr_array((matrix.data, columns, matrix.indptr), shape=(len(lane), matrix.shape[1] * width))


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
