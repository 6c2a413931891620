"""Soft values toward many goals from one factorisation, where moves are deterministic and undiscounted.

With M(s, s′) = Σ exp r over the moves from s to s′, z = exp V solves a linear system (Fosgerau, Frejinger and Karlström
2013). With G = (I − M)⁻¹, stopping at the first arrival in g gives z(s) = G[s, g] / G[g, g]. Arrays have a row for each
state, in an order that keeps the factors sparse, and a column for each goal of a batch.
"""

from collections.abc import Callable, Iterator
from itertools import batched
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mtirl_algos._runtime.threads import N_THREADS, thread_map
from mtirl_algos.tabular._solvers import kernels
from mtirl_algos.tabular._solvers.compile import kernel
from mtirl_algos.tabular._solvers.linear import minimum_degree
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.mdp import TabularMDP

# A smaller pivot means that some cycle costs nothing, or too little for the differences that stop a trip at its goal.
_LEAST_PIVOT = 1e-7
# How far z may lie from 1, and in nats how far apart goals may lie to share a rescaling.
_RANGE, _NEAR = 1e250, 200.0
_BATCH_ENTRIES, _LEAST_BATCH, _MOST_BATCH = 100_000, 32, 256


class InfiniteValues(ArithmeticError):
    """Going round some cycle for ever is worth more than arriving."""


class Network:
    """The moves of a deterministic MDP, in order of their origin.

    Attributes:
        rank: each state's row. `origin` and `target` are rows, and so are the states of a `Plan`.
        pairs: each move's row of the MDP's transitions.
        starts: where each row's moves begin.
    """

    _known: ClassVar[WeakKeyDictionary[TabularMDP, Network]] = WeakKeyDictionary()

    def __init__(self, mdp: TabularMDP) -> None:
        self.n_states, pairs = mdp.n_states, np.flatnonzero(mdp.available)
        origin, target, shape = pairs // mdp.n_actions, mdp.transitions.indices, 2 * (mdp.n_states,)
        self.rank = minimum_degree(sparse.csc_array((np.ones(len(pairs)), (origin, target)), shape=shape), "MMD_ATA")
        order = np.argsort(self.rank[origin], kind="stable")
        self.pairs, self.origin, self.target = pairs[order], self.rank[origin[order]], self.rank[target[order]]
        self.starts = np.searchsorted(self.origin, np.arange(mdp.n_states + 1))
        self.pattern = self.starts.astype(np.uint32), self.target.astype(np.uint32)
        keys = np.append(self.target * mdp.n_states + self.origin, np.arange(mdp.n_states) * (mdp.n_states + 1))
        keys, self._entries = np.unique(keys, return_inverse=True)
        self._matrix = sparse.csc_array((np.ones(len(keys)), np.divmod(keys, mdp.n_states)[::-1]), shape=shape)

    @classmethod
    def of(cls, mdp: TabularMDP) -> Network:
        if mdp not in cls._known:
            cls._known[mdp] = cls(mdp)
        return cls._known[mdp]

    def system(self, gains: FloatArray) -> sparse.csc_array:
        """I − M, given each move's exp r."""
        entries = np.bincount(self._entries, np.append(-gains, np.ones(self.n_states)))
        return sparse.csc_array((entries, self._matrix.indices, self._matrix.indptr), shape=self._matrix.shape)

    def moves_from(self, states: IntArray) -> tuple[IntArray, IntArray]:
        """Every move from these rows, and the place of its row among them."""
        counts = self.starts[states + 1] - self.starts[states]
        owner = np.repeat(np.arange(len(states)), counts)
        return np.arange(len(owner)) + (self.starts[states] - np.cumsum(counts) + counts)[owner], owner


class _Factors:
    """I − M = LU, for rewards that a `potential` has shaped. It is −∞ in states that are left out.

    Attributes:
        finite: whether all pivots are positive, which is when the sum over all paths converges.
    """

    def __init__(self, network: Network, reward: FloatArray, potential: FloatArray, end: int = -1) -> None:
        self.network, self.potential, self.finite = network, potential, False
        kept = np.isfinite(potential[network.target]) & (network.origin != end)
        with np.errstate(all="ignore"):
            self.gains = np.where(kept, np.exp(reward + potential[network.target] - potential[network.origin]), 0)
        if not self.gains.max() < _RANGE:
            return
        try:
            lu = linalg.splu(
                network.system(self.gains), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # exactly singular
            return
        lower, upper = lu.L, lu.U
        self._pivots = upper.diagonal()
        self._lower, self._upper = (kernels.unpack(factor) for factor in (lower, upper))
        self.finite = bool((self._pivots > _LEAST_PIVOT).all() and (lu.perm_r == lu.perm_c).all())

    def solve(self, x: FloatArray, transposed: bool = False) -> FloatArray:
        """G x or Gᵀ x, in place."""
        if transposed:
            _gather(self._upper, self._pivots, x, False)
            _gather(self._lower, self._pivots[:0], x, True)
        else:
            _scatter(self._lower, self._pivots[:0], x, False)
            _scatter(self._upper, self._pivots, x, True)
        return x


class Plan:
    """The soft optimum toward a batch of goals.

    Attributes:
        cells: which of those that were asked for it serves. `state` and `lane` are their rows and columns of `z`.
        safe: whether z is within the range of floating point there.
    """

    def __init__(self, factors: _Factors, cells: IntArray, goal: IntArray, state: IntArray) -> None:
        self._factors, self._network, self.gains = factors, factors.network, factors.gains
        self.cells, self.state, (self.goals, self.lane) = cells, state, np.unique(goal, return_inverse=True)
        self._ends = self.goals, np.arange(len(self.goals))
        self.z = np.zeros((self._network.n_states, len(self.goals)))
        self.z[self._ends] = 1
        with np.errstate(all="ignore"):
            self.z /= factors.solve(self.z)[self._ends]
        self.here, top = self.z[state, self.lane], self.z.max()
        self.safe = bool(top < _RANGE and self.here.min() > top / _RANGE)

    def values(self, state: IntArray, lane: IntArray) -> FloatArray:
        potential = self._factors.potential
        return np.log(self.z[state, lane]) + potential[state] - potential[self.goals[lane]]

    def derivative(self, payoff: FloatArray) -> FloatArray:
        """How z changes as each move's reward does by `payoff`."""
        change = np.empty_like(self.z)
        matrix = (*self._network.pattern, self.gains * payoff)
        kernels.multiply(matrix, 0, self.z.reshape(-1), change.reshape(-1), len(self.goals))
        _subtract_scaled(change, self.z, self._factors.solve(change)[self._ends])
        return change

    def arrivals(self, state: IntArray, lane: IntArray, amounts: FloatArray) -> FloatArray:
        """The visits to each state, divided by z, when these `amounts` set out."""
        entering = np.zeros_like(self.z)
        np.add.at(entering.reshape(-1), state * len(self.goals) + lane, amounts / self.z[state, lane])
        entering[self._ends] -= np.bincount(lane, amounts, len(self.goals))
        self._factors.solve(entering, transposed=True)[self._ends] = 0
        return entering

    def moves(self, arrivals: FloatArray, z: FloatArray) -> FloatArray:
        """How often each move is made, over all the goals. With a `derivative` for `z`, part of how that changes."""
        return _paired(self._network.origin, self._network.target, self.gains, arrivals, z)

    def choices(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Every move from the cells, its cell, and its probability."""
        move, cell = self._network.moves_from(self.state)
        return move, cell, self.gains[move] * self.z[self._network.target[move], self.lane[cell]] / self.here[cell]


class Routes:
    """Plans under one `reward`, which has an entry for each move."""

    def __init__(self, network: Network, reward: FloatArray) -> None:
        self._network, self._reward = network, reward
        self._shared = _Factors(network, reward, np.zeros(network.n_states))
        self._width = int(np.clip(_BATCH_ENTRIES // network.n_states, _LEAST_BATCH, _MOST_BATCH))

    def map[T](self, function: Callable[[Plan], T], goal: IntArray, state: IntArray) -> Iterator[T]:
        """Apply `function` to plans that serve each of these cells once. They must be in order of goal.

        One factorisation serves them all, unless z leaves the range of floating point, or a cycle gains that only some
        goals cut. The rewards are then shaped by the distance to one goal, which serves those near it, or it alone.

        Raises:
            InfiniteValues: if some goal's are.
        """
        goal, state = self._network.rank[goal], self._network.rank[state]
        open_ = np.ones(len(goal), dtype=bool)

        def attempt(factors: _Factors, cells: IntArray) -> Iterator[T]:
            def run(batch: IntArray) -> list[T]:
                plan = Plan(factors, batch, goal[batch], state[batch])
                open_[batch] = not plan.safe
                return [function(plan)] if plan.safe else []

            if factors.finite and len(cells):
                cuts = np.flatnonzero(np.diff(goal[cells])) + 1
                for batches in batched(np.split(cells, cuts[self._width - 1 :: self._width]), 4 * N_THREADS):  # noqa: B911
                    yield from (found for part in thread_map(run, batches) for found in part)

        yield from attempt(self._shared, np.arange(len(goal)))
        while open_.any():
            anchor = goal[first := open_.argmax()]
            potential = -self._distances(anchor)
            near = np.flatnonzero(open_ & (potential[goal] > -_NEAR))
            if (goal[near] != anchor).any():
                yield from attempt(_Factors(self._network, self._reward, potential), near)
            if open_[first]:
                own = _Factors(self._network, self._reward, potential, anchor)
                yield from attempt(own, np.flatnonzero(goal == anchor))
            if open_[first]:
                raise InfiniteValues

    def _distances(self, goal: int) -> FloatArray:
        network = self._network
        graph = sparse.csr_array(
            (np.maximum(-self._reward, 1e-9), network.target, network.starts), shape=2 * (network.n_states,)
        )
        return csgraph.dijkstra(graph.T, indices=goal)


# SuperLU's own solves take the right-hand sides one by one, and ten times as long as these do. A factor is stored by
# columns, with its diagonal. Empty `pivots` are ones.


@kernel
def _scatter(factor: kernels.Matrix, pivots: FloatArray, x: FloatArray, backward: bool) -> None:
    starts, rows, entries = factor
    known = np.empty(x.shape[1])
    for count in range(len(x)):
        column = np.uint64(len(x) - 1 - count if backward else count)
        scale, live = 1 / pivots[column] if len(pivots) else 1.0, False
        for lane in range(len(known)):
            known[lane] = x[column, lane] * scale
            live |= known[lane] != 0
        if live:
            for entry in range(starts[column], starts[column + np.uint64(1)]):
                row, weight = rows[entry], entries[entry]
                for lane in range(len(known)):
                    x[row, lane] -= weight * known[lane]
            for lane in range(len(known)):
                x[column, lane] = known[lane]


@kernel
def _gather(factor: kernels.Matrix, pivots: FloatArray, x: FloatArray, backward: bool) -> None:
    starts, rows, entries = factor
    total, live = np.empty(x.shape[1]), np.zeros(len(x), dtype=np.bool_)
    for count in range(len(x)):
        column = np.uint64(len(x) - 1 - count if backward else count)
        for lane in range(len(total)):
            total[lane] = x[column, lane]
        for entry in range(starts[column], starts[column + np.uint64(1)]):
            row, weight = rows[entry], entries[entry]
            if live[row]:
                for lane in range(len(total)):
                    total[lane] -= weight * x[row, lane]
        scale, found = 1 / pivots[column] if len(pivots) else 1.0, False
        for lane in range(len(total)):
            x[column, lane] = total[lane] * scale
            found |= total[lane] != 0
        live[column] = found


@kernel
def _subtract_scaled(x: FloatArray, z: FloatArray, scales: FloatArray) -> None:
    for row in range(len(x)):
        for lane in range(len(scales)):
            x[row, lane] -= z[row, lane] * scales[lane]


@kernel
def _paired(origin: IntArray, target: IntArray, gains: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
    out = np.zeros(len(gains))
    for move in range(len(gains)):
        here, there, whole = left[origin[move]], right[target[move]], left.shape[1] // 4 * 4
        # Four sums, which need not wait for each other.
        a = b = c = d = 0.0
        for lane in range(0, whole, 4):
            a, b = a + here[lane] * there[lane], b + here[lane + 1] * there[lane + 1]
            c, d = c + here[lane + 2] * there[lane + 2], d + here[lane + 3] * there[lane + 3]
        for lane in range(whole, len(here)):
            a += here[lane] * there[lane]
        if gains[move]:
            out[move] = gains[move] * (a + b + c + d)
    return out
