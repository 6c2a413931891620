"""The likelihood of trips in a `Network`, and its derivatives. A *cell* is a goal and a state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.network import InfiniteValues, Network, Plan, Routes
from mtirl_algos.tabular._solvers.planners import Dynamics
from mtirl_algos.tabular.episodes import Panel, places_by_label
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.likelihood import SufficientStatistics, dense
from mtirl_envs.arrays import FloatArray, IntArray

# With more features, a product with the curvature is cheaper than its whole matrix.
_MOST_FEATURES_IN_A_MATRIX = 32
# What a factorisation costs at the least, in policy entries.
_OVERHEAD = 40_000
# Curvature that only guides a search is kept until some move's reward has changed by this much.
_STALE = 0.02
# It needs only this many goals, or as many as have this many values.
_SAMPLED_GOALS, _SAMPLED_VALUES = 60, 2_000_000


def routes_of(features: Features, weights: FloatArray) -> Routes:
    return Routes(Network.of(features.mdp), features.by_move @ weights)


@dataclass(frozen=True, eq=False)
class RouteStatistics(SufficientStatistics):
    """`source` and `decisions` have a column for each of `cells`, which are goal · S + state, in order.

    A whole trip's terms cancel, and leave only the value of its origin. So its likelihood is feature matching too.
    """

    cells: IntArray

    @classmethod
    def gather(cls, features: Features, episodes: Panel, objective: str) -> RouteStatistics:
        assert episodes.goal is not None
        mdp, dynamics, n_rows = features.mdp, Dynamics.of(features.mdp), episodes.task.max() + 1
        row, goal, state = episodes.task[episodes.episode], episodes.goal[episodes.episode], episodes.state
        after = mdp.transitions.indices[mdp.transitions.indptr[state * mdp.n_actions + episodes.action]]
        joined = episodes.continues & (row == np.roll(row, 1)) & (goal == np.roll(goal, 1))
        cut = ~np.roll(joined, -1) & (after != goal)
        cells, cell = np.unique(
            np.append(state, after[cut]) + np.append(goal, goal[cut]) * mdp.n_states, return_inverse=True
        )

        def tally(chosen: np.ndarray, columns: IntArray, size: int = len(cells)) -> sparse.csr_array:
            return sparse.csr_array((np.ones(len(columns)), (row[chosen], columns)), shape=(n_rows, size))

        own, everything = cell[: len(row)], np.ones(len(row), dtype=bool)
        counts = tally(everything, dynamics.rows(state, episodes.action), dynamics.pairs.size)
        source = tally(~joined, own[~joined]) - tally(cut, cell[len(row) :])
        return cls(features, objective, np.arange(n_rows), counts, source, tally(everything, own), cells)

    @cached_property
    def cost(self) -> int:
        mdp = self.features.mdp
        goals = np.unique(self.decisions.tocoo().row * mdp.n_states + self.locate(self.decisions.indices)[0])
        return len(goals) * mdp.n_states + len(self.task) * (mdp.available.size + _OVERHEAD)

    def locate(self, columns: IntArray) -> tuple[IntArray, IntArray]:
        """The goals and the states of these cells."""
        return np.divmod(self.cells[columns], self.features.mdp.n_states)

    def cross(self, weights: FloatArray, gradients: bool) -> FloatArray:
        owner, n_derivatives = np.zeros(len(self.task), dtype=np.int64), gradients * self.features.size
        return np.stack([self._tangents(row[None], owner, n_derivatives).T for row in weights], axis=-1)

    def _subtract_values(self, found: FloatArray, weights: FloatArray, owner: IntArray) -> None:
        payoffs = dense(self.features.by_move[:, : found.shape[1] - 1]).T

        def tangents(plan: Plan) -> tuple[IntArray, FloatArray]:
            slopes = (plan.derivative(payoff)[plan.state, plan.lane] / plan.here for payoff in payoffs)
            return plan.cells, np.column_stack([plan.values(plan.state, plan.lane), *slopes])

        for task, rows in places_by_label(owner):
            source = self.source[rows]
            used, columns = np.unique(source.indices, return_inverse=True)
            values = np.empty((len(used), found.shape[1]))
            try:
                for cells, part in routes_of(self.features, weights[task]).map(tangents, *self.locate(used)):
                    values[cells] = part
            except InfiniteValues:
                found[rows, 0], found[rows, 1:] = -np.inf, 0
            else:
                found[rows] -= sparse.csr_array((source.data, columns, source.indptr), (len(rows), len(used))) @ values


class RouteBlock:
    """One task's trips, with the methods of an `Objective`'s block. Infinite values give −∞, and derivatives of 0."""

    def __init__(self, statistics: RouteStatistics, keep: bool) -> None:
        self.task, self._features, self._keep = statistics.task, statistics.features, keep
        self._moves, self._network = self._features.by_move, Network.of(self._features.mdp)
        source, decisions = statistics.source.sorted_indices(), statistics.decisions.sorted_indices()
        self._source, self._origins = source.data, statistics.locate(source.indices)
        self._decisions, self._visited = decisions.data, statistics.locate(decisions.indices)
        self._shown = dense(self._features.sums(statistics.counts))
        self._routes: tuple[FloatArray, Routes] | None = None
        self._hessians: dict[bool, tuple[FloatArray, FloatArray]] = {}

    def _plan(self, weights: FloatArray) -> Routes:
        if self._routes and np.array_equal(self._routes[0], weights):
            return self._routes[1]
        routes = routes_of(self._features, weights[0])
        self._routes = (weights, routes) if self._keep else None
        return routes

    def gradient(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        def expected(plan: Plan) -> FloatArray:
            amounts = self._source[plan.cells]
            moves = plan.moves(plan.arrivals(plan.state, plan.lane, amounts), plan.z)
            return np.append(moves, amounts @ plan.values(plan.state, plan.lane))

        try:
            total = sum(self._plan(weights).map(expected, *self._origins), np.zeros(len(self._network.pairs) + 1))
        except InfiniteValues:
            return np.full(1, -np.inf), np.zeros_like(weights)
        return self._shown @ weights[0] - total[-1], self._shown - total[:-1] @ self._moves

    def hessian_vector_product(self, weights: FloatArray, change: FloatArray, observed: bool) -> FloatArray:
        """Whole trips' Hessian does not depend on their choices, so it is their Fisher information too."""
        if observed or (self._features.size <= _MOST_FEATURES_IN_A_MATRIX and (self._source >= 0).all()):
            last = self._hessians.get(observed)
            if not last or np.abs(self._moves @ (weights - last[0])[0]).max() > (1e-7 if observed else _STALE):
                last = self._hessians[observed] = (
                    weights,
                    self._hessian(weights) if observed else self._rough_hessian(weights),
                )
            return change @ last[1]
        return self._respond(weights, self._moves @ change[0], None)

    def noise(self, weights: FloatArray, seed: int) -> FloatArray:
        return self._respond(weights, None, seed)

    def _respond(self, weights: FloatArray, payoff: FloatArray | None, seed: int | None) -> FloatArray:
        """The features that follow if each decision's choices shift: as a `payoff` makes them, or else at random."""

        def flow(plan: Plan) -> FloatArray:
            move, cell, chance = plan.choices()
            weight, ahead = self._decisions[plan.cells][cell] * chance, (self._network.target[move], plan.lane[cell])
            possible = chance > 0
            if payoff is None:
                signs = np.random.default_rng([seed or 0, self.task[0], plan.cells[0]]).integers(2, size=len(move))
                kicks = np.sqrt(weight) * (2 * signs - 1)
            else:
                kicks = weight * (payoff[move] + plan.derivative(payoff)[ahead] / np.where(possible, plan.z[ahead], 1))
            kicks -= chance * np.bincount(cell, kicks)[cell]
            onward = plan.arrivals(ahead[0][possible], ahead[1][possible], kicks[possible])
            return plan.moves(onward, plan.z) + np.bincount(move, kicks, len(plan.gains))

        try:
            return (sum(self._plan(weights).map(flow, *self._visited), np.zeros(self._moves.shape[0])) @ self._moves)[
                None
            ]
        except InfiniteValues:
            return np.zeros_like(weights)

    def _rough_hessian(self, weights: FloatArray) -> FloatArray:
        """In a large network, from a sample of the goals, so long as those tell all the features apart."""
        goals, number = np.unique(self._origins[0], return_inverse=True)
        if (stride := min(len(goals) // _SAMPLED_GOALS, len(goals) * self._network.n_states // _SAMPLED_VALUES)) > 1:
            cells = np.flatnonzero(number % stride == 0)
            found = self._hessian(weights, cells) * self._source.sum() / self._source[cells].sum()
            sizes = np.sqrt(np.maximum(found.diagonal(), 1e-300))
            if np.linalg.eigvalsh(found / sizes / sizes[:, None])[0] > 1e-6:
                return found
        return self._hessian(weights)

    def _hessian(self, weights: FloatArray, cells: IntArray | slice = slice(None)) -> FloatArray:
        """Σ over origins of the covariance of a path's features, in one solve for each feature."""
        features, size = self._moves, self._features.size
        columns = features.tocsc() if sparse.issparse(features) else np.asfortranarray(features)

        def second_moments(plan: Plan) -> FloatArray:
            amounts, half = self._source[cells][plan.cells], np.empty((size, size))
            arrivals, means = plan.arrivals(plan.state, plan.lane, amounts), np.empty((size, len(amounts)))
            moves = plan.moves(arrivals, plan.z)
            for feature in range(size):
                payoff = dense(columns[:, [feature]])[:, 0]
                change = plan.derivative(payoff)
                half[feature] = (plan.moves(arrivals, change) + moves * payoff / 2) @ features
                means[feature] = change[plan.state, plan.lane] / plan.here
            return half + half.T - means * amounts @ means.T

        try:
            return sum(
                self._plan(weights).map(second_moments, *(part[cells] for part in self._origins)),
                np.zeros((size, size)),
            )
        except InfiniteValues:
            return np.zeros((size, size))
