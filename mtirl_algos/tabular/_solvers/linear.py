"""Solving (I − γ P_π) x = b and its transpose, which is what an infinite horizon needs at any discount.

Dynamics with a narrow structure (no cycles, trees, small grids) are factorised, all tasks at once, on a pattern that is
worked out once. Others would fill in, and go to a Krylov method.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mtirl_algos.tabular._solvers.compile import kernel
from mtirl_envs.arrays import FloatArray, IntArray

_MAX_FILL = 20_000_000
_KRYLOV_STEPS = 400


class Solver(Protocol):
    def set_policy(self, policy: FloatArray) -> None: ...

    def solve(self, b: FloatArray, transposed: bool = False, tolerance: float = 1e-12) -> FloatArray: ...


@dataclass(frozen=True)
class Pattern:
    """The entries of L and U as one CSR pattern over reordered states, and where each transition lands in it."""

    order: IntArray
    factors: tuple[np.ndarray, np.ndarray, np.ndarray]
    slots: np.ndarray


def find_pattern(dynamics: sparse.csr_array, discount: float) -> Pattern | None:
    """Return the pattern, or None if factorising would cost more than iterating."""
    n_states, graph = dynamics.shape[1], _graph(dynamics)
    graph = graph + graph.T
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)
    graph = graph[order][:, order]
    # What an iterative solve costs: its products, and the interpreter's share.
    budget = 10 / np.sqrt(1 - discount) * graph.nnz + 500_000
    limit = int(min(np.sqrt(budget * n_states), _MAX_FILL))
    starts, columns = _fill(graph.indptr.astype(np.int64), graph.indices.astype(np.int64), limit)
    if starts[-1] < 0 or np.square(np.bincount(columns)).sum() > budget:
        return None
    lower = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=graph.shape)
    return _pattern(dynamics, order, lower + lower.T)


def find_levels(dynamics: sparse.csr_array) -> IntArray | None:
    """For each state, the most moves that can follow it. None if some state can be returned to."""
    graph = _graph(dynamics)
    if graph.diagonal().any() or np.diff(graph.indptr).all():
        return None
    reverse = graph.T.tocsr()
    levels = _levels(
        reverse.indptr.astype(np.int64), reverse.indices.astype(np.int64), np.diff(graph.indptr).astype(np.int64)
    )
    return None if levels.min() < 0 else levels


def triangular_pattern(dynamics: sparse.csr_array, levels: IntArray) -> Pattern:
    """Without cycles the states have an order in which the matrix is its own U."""
    order = np.argsort(-levels, kind="stable")
    return _pattern(dynamics, order, _graph(dynamics)[order][:, order])


def _origins(dynamics: sparse.csr_array) -> IntArray:
    return np.repeat(np.arange(dynamics.shape[0]) % dynamics.shape[1], np.diff(dynamics.indptr))


def _graph(dynamics: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(dynamics.nnz), (_origins(dynamics), dynamics.indices)), shape=2 * dynamics.shape[1:]
    )


def _pattern(dynamics: sparse.csr_array, order: IntArray, off_diagonal: sparse.sparray) -> Pattern:
    n_states, origins = dynamics.shape[1], _origins(dynamics)
    both = (off_diagonal + sparse.eye_array(n_states)).tocsr().sorted_indices()
    keys = np.repeat(np.arange(n_states), np.diff(both.indptr)) * n_states + both.indices
    rank = np.argsort(order)
    diagonal = np.searchsorted(keys, np.arange(n_states) * (n_states + 1))
    slots = np.searchsorted(keys, rank[origins] * n_states + rank[dynamics.indices])
    factors = (both.indptr.astype(np.uint64), both.indices.astype(np.uint64), diagonal.astype(np.uint64))
    return Pattern(order, factors, slots.astype(np.uint64))


class DirectSolver:
    """LU without pivoting, which is stable because the matrix is diagonally dominant."""

    def __init__(self, dynamics: sparse.csr_array, pattern: Pattern, n_tasks: int) -> None:
        self._dynamics, self._pattern, self._n_tasks = dynamics, pattern, n_tasks
        self._lu = np.empty((len(pattern.factors[1]), n_tasks))
        self._unfactorized: FloatArray | None = None

    def set_policy(self, policy: FloatArray) -> None:
        self._unfactorized = policy.reshape(-1, self._n_tasks)

    def solve(self, b: FloatArray, transposed: bool = False, tolerance: float = 0) -> FloatArray:
        if self._unfactorized is not None:
            pattern, dynamics = self._pattern, self._dynamics
            _factorize(pattern.factors, pattern.slots, dynamics.indptr, dynamics.data, self._unfactorized, self._lu)
            self._unfactorized = None
        x = b.reshape(-1, self._n_tasks).take(self._pattern.order, axis=0)
        _substitute(self._pattern.factors, self._lu, x, transposed)
        out = np.empty_like(x)
        out[self._pattern.order] = x
        return out.reshape(-1)


class KrylovSolver:
    """BiCGSTAB for one task. Dynamics that mix too slowly for it are the ones that SuperLU factorises well."""

    def __init__(self, dynamics: sparse.csr_array) -> None:
        self._dynamics = dynamics
        self._slow = False

    def set_policy(self, policy: FloatArray) -> None:
        n_actions, n_states = policy.shape
        rows = np.arange(policy.size).reshape(policy.shape).T.ravel()
        choice = sparse.csr_array((policy.T.ravel(), rows, np.arange(n_states + 1) * n_actions))
        self._matrix = sparse.eye_array(n_states, format="csr") - choice @ self._dynamics
        self._lu: linalg.SuperLU | None = None

    def solve(self, b: FloatArray, transposed: bool = False, tolerance: float = 1e-12) -> FloatArray:
        size = np.abs(b).max()
        if not size:
            return b.copy()
        if not self._slow:
            matrix = self._matrix.T if transposed else self._matrix
            # From zero, a sparse right-hand side breaks the method down at once.
            start = np.sin(np.arange(len(b))) * 1e-3
            with np.errstate(all="ignore"):
                x, _ = linalg.bicgstab(matrix, b / size, start, rtol=tolerance, maxiter=_KRYLOV_STEPS)
                if np.abs(matrix @ x - b / size).max() < max(1e-9, tolerance * np.sqrt(len(b))):
                    return x * size
            self._slow = True
        self._lu = self._lu or linalg.splu(self._matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        return self._lu.solve(b, "T" if transposed else "N")


@kernel
def _levels(starts: IntArray, earlier: IntArray, n_later: IntArray) -> IntArray:
    """Kahn's algorithm, from the last states back. A state on a cycle, or before one, gets −1."""
    levels, queue, size = np.full(len(n_later), -1), np.empty(len(n_later), dtype=np.int64), 0
    for state in range(len(n_later)):
        if n_later[state] == 0:
            levels[state], queue[size] = 0, state
            size += 1
    for place in range(len(queue)):
        if place == size:
            break
        for entry in range(starts[queue[place]], starts[queue[place] + 1]):
            state = earlier[entry]
            n_later[state] -= 1
            if n_later[state] == 0:
                levels[state], queue[size] = levels[queue[place]] + 1, state
                size += 1
    return levels


@kernel
def _fill(starts: IntArray, columns: IntArray, limit: int) -> tuple[IntArray, IntArray]:
    """The pattern of L for a symmetric pattern, by climbing the elimination tree. Past `limit`, starts[-1] is −1."""
    n = len(starts) - 1
    parent, seen, out_starts = np.full(n, -1), np.full(n, -1), np.full(n + 1, -1)
    out = np.empty(limit, dtype=np.int64)
    size = out_starts[0] = 0
    for row in range(n):
        for node in columns[starts[row] : starts[row + 1]]:
            while node < row and seen[node] != row:
                if size == limit:
                    return out_starts, out
                out[size], seen[node] = node, row
                size += 1
                if parent[node] < 0:
                    parent[node] = row
                node = parent[node]
        out_starts[row + 1] = size
    return out_starts, out[:size]


@kernel
def _factorize(
    factors: tuple, slots: np.ndarray, rows: np.ndarray, entries: FloatArray, policy: FloatArray, lu: FloatArray
) -> None:
    """Leave L below the diagonal, U above it, and the reciprocals of U's diagonal on it."""
    starts, columns, diagonal = factors
    n_tasks = lu.shape[1]
    lu[:] = 0.0
    for pair in range(len(policy)):
        for entry in range(np.uint64(rows[pair]), np.uint64(rows[pair + 1])):
            slot, probability = slots[entry], entries[entry]
            for task in range(n_tasks):
                lu[slot, task] -= probability * policy[pair, task]
    where = np.empty(len(diagonal), dtype=np.uint64)
    for row in range(len(diagonal)):
        for slot in range(starts[row], starts[row + 1]):
            where[columns[slot]] = slot
        for left in range(starts[row], diagonal[row]):
            pivot = diagonal[columns[left]]
            for task in range(n_tasks):
                lu[left, task] *= lu[pivot, task]
            for up in range(pivot + np.uint64(1), starts[columns[left] + np.uint64(1)]):
                slot = where[columns[up]]
                for task in range(n_tasks):
                    lu[slot, task] -= lu[left, task] * lu[up, task]
        for task in range(n_tasks):
            lu[diagonal[row], task] = 1 / (1 + lu[diagonal[row], task])


@kernel
def _substitute(factors: tuple, lu: FloatArray, x: FloatArray, transposed: bool) -> None:
    """Solve in place: L then U by rows, or Uᵀ then Lᵀ by columns."""
    starts, columns, diagonal = factors
    n, n_tasks = x.shape
    for backward in (False, True):
        upper = backward != transposed
        for count in range(n):
            row = np.uint64(n - 1 - count if backward else count)
            pivot, one = diagonal[row], np.uint64(1)
            if upper and transposed:
                for task in range(n_tasks):
                    x[row, task] *= lu[pivot, task]
            for slot in range(pivot + one if upper else starts[row], starts[row + one] if upper else pivot):
                target, known = (columns[slot], row) if transposed else (row, columns[slot])
                for task in range(n_tasks):
                    x[target, task] -= lu[slot, task] * x[known, task]
            if upper and not transposed:
                for task in range(n_tasks):
                    x[row, task] *= lu[pivot, task]
