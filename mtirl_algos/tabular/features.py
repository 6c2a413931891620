"""Linear rewards: r(s, a) = θ · F(s, a)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mtirl_algos.tabular._solvers.network import Network
from mtirl_algos.tabular._solvers.planners import Dynamics, Planner
from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.history import History
from mtirl_algos.tabular.reaching import safe_pairs
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError, check_choice
from mtirl_envs.mdp import TabularMDP


class Features:
    """The features of an MDP's states, or of its states and actions.

    Args:
        mdp: the dynamics.
        values: ``"state"`` (a weight per state), ``"state-action"`` (a weight per available pair), or a dense or
            sparse array of shape (S, D), (S·A, D) or (S, A, D). A terminal state has no actions, so its features
            are those on which all its rows agree.
        pairs: shape (S, A): more pairs with a ``state-action`` weight, so that other dynamics can share the weights.
        history: unfolds the MDP, which stays as `plain`. `values` then has rows for the unfolded states.
        offset: shape (S, A): a part of the reward that has no weight. A likelihood is then right up to a constant.

    Raises:
        InputError: if `values` has another shape, or is not finite.
    """

    def __init__(
        self,
        mdp: TabularMDP,
        values: str | ArrayLike | sparse.sparray = "state",
        pairs: BoolArray | None = None,
        history: History | None = None,
        offset: FloatArray | None = None,
    ) -> None:
        self.plain, self.history, self.offset, self.pairs = mdp, history, offset, None
        self.mdp = mdp = history.unfold(mdp) if history else mdp
        # Only the features that `toward` returns have a goal.
        self.undirected: Features = self
        self.goal: int | None = None
        self._toward: dict[int, Features] = {}
        self.kind = values if isinstance(values, str) else "custom"
        n_states, n_pairs = mdp.n_states, mdp.available.size
        if isinstance(values, str):
            check_choice("features", values, ["state", "state-action"])
            if values == "state-action":
                alike = pairs is not None and pairs.shape == mdp.available.shape
                self.pairs = mdp.available | (np.asarray(pairs) if alike else False)
            rows = np.arange(n_states) if self.pairs is None else np.flatnonzero(self.pairs)
            shape = (n_states if values == "state" else n_pairs, len(rows))
            self.matrix = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), shape=shape)
        else:
            self.matrix = _checked(values, mdp)
        self.matrix = _with_terminal_rows_alike(self.matrix, mdp)
        self.size: int = self.matrix.shape[1]
        self.per_action: bool = self.matrix.shape[0] != n_states
        self._rows = self.matrix[Dynamics.of(mdp).pairs.ravel()] if self.per_action else self.matrix
        self._columns = self._rows.T

    def on(self, mdp: TabularMDP) -> Features:
        """The same features, under another horizon or discount."""
        return Features(mdp, self.matrix if self.kind == "custom" else self.kind, self.pairs, self.history)

    def toward(self, goal: int) -> Features:
        """In the MDP that ends at `goal`, without the actions that could put it out of reach."""
        if goal not in self._toward:
            mdp, arrived = self.mdp, self.places == goal
            safe = safe_pairs(self.plain, np.arange(self.plain.n_states) == goal)[self.places]
            transitions = sparse.diags_array(safe.ravel() * 1.0) @ mdp.transitions
            paid = np.repeat(~arrived | mdp.terminal, mdp.n_actions) if self.per_action else np.ones(mdp.n_states)
            matrix = sparse.diags_array(paid * 1.0) @ sparse.csr_array(self.matrix)
            found = Features(TabularMDP(transitions, None, mdp.horizon, mdp.discount, goals=True), matrix)
            found.undirected, found.goal = self, goal
            self._toward.setdefault(goal, found)
        return self._toward[goal]

    def lift(self, episodes: Panel) -> Panel:
        """From the states of `plain` to those of `mdp`."""
        return self.history.lift(episodes) if self.history else episodes

    @property
    def places(self) -> IntArray:
        """For each state of `mdp`, its state in `plain`."""
        return self.history.places if self.history else np.arange(self.mdp.n_states)

    @cached_property
    def is_network(self) -> bool:
        """Whether one factorisation serves all goals."""
        return Dynamics.of(self.mdp).bounded and self.mdp.deterministic and not self.history and self.goal is None

    @cached_property
    def by_move(self) -> Any:
        """A row for each available pair, in the order of the `Network`'s moves if there is one."""
        pairs = Network.of(self.mdp).pairs if self.is_network else np.flatnonzero(self.mdp.available)
        return self.matrix[pairs if self.per_action else pairs // self.mdp.n_actions]

    @cached_property
    def levels(self) -> IntArray:
        """Shape (D,): 0 for the user's own features, and for a history's weights 1 more than how far they look back."""
        history = self.undirected.history
        depths = history.depth[history.weighted[0]] + 1 if history else np.empty(0, dtype=np.int64)
        return np.append(np.zeros(self.size - len(depths), dtype=np.int64), depths)

    @cached_property
    def extremes(self) -> FloatArray:
        """Shape (2, D): each feature's least and greatest value, over the places where it can be paid."""
        places = self.mdp.available if self.per_action else ~self.mdp.terminal[:, None]
        # A terminal state whose features are all zero has none.
        arrivals = self.mdp.terminal[:, None] & (abs(self.matrix).sum(axis=1) > 0).reshape(places.shape)
        paid = self.matrix[np.flatnonzero(places | arrivals)]
        ends = paid.min(axis=0), paid.max(axis=0)
        return np.array([end.toarray().ravel() if sparse.issparse(end) else end for end in ends])

    def reward(self, weights: FloatArray) -> FloatArray:
        """One task's reward, of shape (S, A) or, for state features, (S,)."""
        reward = self.matrix @ weights
        return reward.reshape(self.mdp.available.shape) if self.per_action else reward

    def rewards(self, weights: FloatArray) -> FloatArray:
        """From weights (K, D) to the kernels' rewards (slots or 1, S, K)."""
        rewards = weights.T if self.kind == "state" else self._rows @ weights.T
        return rewards.reshape(-1, self.mdp.n_states, len(weights))

    def table(self, weights: FloatArray) -> FloatArray:
        """From weights (K, D) to what a `Planner` takes."""
        dynamics, rewards = Dynamics.of(self.mdp), self.rewards(weights)
        if self.offset is not None:
            rewards = rewards + dynamics.by_slot(self.offset)[..., None]
        return dynamics.table(rewards, -np.inf)

    def plans(self, weights: FloatArray, keep: bool = False) -> Iterator[tuple[slice, Planner]]:
        """Plan for each row of `weights`, a batch of rows at a time. A planner holds only until the next.

        With `keep`, its whole policy is stored.
        """
        dynamics = Dynamics.of(self.mdp)
        size, planner = dynamics.task_batch(len(weights)), None
        for first in range(0, len(weights), size):
            batch = slice(first, min(first + size, len(weights)))
            if planner is None or batch.stop - first < size:
                planner = dynamics.planner(batch.stop - first, keep)
            planner.plan(self.table(weights[batch]))
            yield batch, planner

    def plans_for(
        self, weights: FloatArray, owner: IntArray, keep: bool = False
    ) -> Iterator[tuple[IntArray, IntArray, Planner]]:
        """`plans` for ``weights[owner]``: the places in `owner` that a batch serves, and each one's place in it."""
        used, owner = np.unique(owner, return_inverse=True)
        order = np.argsort(owner, kind="stable")
        for batch, planner in self.plans(weights[used], keep):
            rows = order[slice(*np.searchsorted(owner[order], [batch.start, batch.stop]))]
            yield rows, owner[rows] - batch.start, planner

    def sums(self, counts: sparse.csr_array) -> Any:
        """`totals`, for sparse counts with a row for each task and a column for each slot and state."""
        if not self.per_action:
            columns = counts.indices % self.mdp.n_states
            counts = sparse.csr_array((counts.data, columns, counts.indptr), shape=(counts.shape[0], self.mdp.n_states))
        return counts @ self._rows

    def totals(self, counts: FloatArray) -> FloatArray:
        """From counts (slots, S, K) to feature sums (K, D): the transpose of `rewards`."""
        counts = counts.reshape(-1, counts.shape[-1]) if self.per_action else counts.sum(axis=0)
        return (counts if self.kind == "state" else self._columns @ counts).T


def _checked(values: Any, mdp: TabularMDP) -> Any:
    matrix = sparse.csr_array(values, dtype=float) if sparse.issparse(values) else np.asarray(values, dtype=float)
    n_states, n_actions = mdp.available.shape
    if matrix.ndim == 3 and matrix.shape[:2] == (n_states, n_actions):
        matrix = matrix.reshape(n_states * n_actions, -1)
    if matrix.ndim != 2 or matrix.shape[0] not in (n_states, n_states * n_actions) or not matrix.shape[1]:
        expected = f"({n_states}, D), ({n_states * n_actions}, D) or ({n_states}, {n_actions}, D)"
        raise InputError(f"The features have shape {matrix.shape}. Expected {expected}.")
    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        rows, columns, entries = sparse.find(matrix)
        bad = np.argmin(np.isfinite(entries))
        state = rows[bad] // (matrix.shape[0] // n_states)
        raise InputError(f"Feature {columns[bad]} of state {state} is {entries[bad]}. Features must be finite.")
    mostly_zero = not sparse.issparse(matrix) and matrix.size > 50_000 and np.count_nonzero(matrix) < matrix.size / 6
    return sparse.csr_array(matrix) if mostly_zero else matrix


def _with_terminal_rows_alike(matrix: Any, mdp: TabularMDP) -> Any:
    if matrix.shape[0] == mdp.n_states or not mdp.terminal.any():
        return matrix
    terminal, states = np.repeat(mdp.terminal, mdp.n_actions), np.arange(matrix.shape[0]) // mdp.n_actions
    rows = sparse.csr_array(matrix * terminal[:, None])
    first, together = rows[states * mdp.n_actions], sparse.csr_array((terminal * 1.0, (states, range(len(states)))))
    differing = (together @ abs(rows - first) > 0)[states]
    return matrix - rows + (first - first * differing)
