"""Solving (I − γ P_π) x = b and its transpose, which is what an infinite horizon needs at any discount.

Dynamics with a narrow structure (no cycles, trees, small grids) are factorised, all tasks at once, on a pattern that is
worked out once. Others would fill in, and go to a Krylov method.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mtirl_algos.tabular._solvers import kernels
from mtirl_algos.tabular._solvers.compile import kernel
from mtirl_envs.arrays import FloatArray, IntArray

_MAX_FILL, _MAX_BAND = 20_000_000, (400, 3000)
_KRYLOV_STEPS = 400
# Entries of the factors, for each state and action.
_CHEAP_FILL = 2


class Solver(Protocol):
    """`is_worth_reusing` says that it has factors, and that new ones would cost more than a few backups."""

    @property
    def is_worth_reusing(self) -> bool: ...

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
    both = graph + graph.T
    # What a gradient's iterative solves cost: their products, and the interpreter's share.
    budget, best = int(30 / np.sqrt(1 - discount) * both.nnz + 500_000), None

    def attempt(order: IntArray) -> None:
        nonlocal budget, best
        ordered, room = graph[order][:, order], int(min(2 * np.sqrt(budget * n_states) + both.nnz, _MAX_FILL))
        starts, columns = np.zeros(n_states + 1, dtype=np.int64), np.empty(room + n_states, dtype=np.int64)
        edges, work = (ordered.indptr.astype(np.int64), ordered.indices.astype(np.int64)), np.full((2, n_states), -1)
        if (cost := _fill(*edges, starts, columns, *work, budget)) >= 0:
            columns = columns[: starts[-1]]
            budget, best = cost, (order, sparse.csr_array((np.ones(len(columns)), columns, starts), shape=graph.shape))

    attempt(banded := csgraph.reverse_cuthill_mckee(both, symmetric_mode=True).astype(np.int64))
    rank = np.argsort(banded)
    # Minimum degree fills in less, but takes long to find on a graph that is far from banded.
    band = np.abs(rank[_origins(dynamics)] - rank[dynamics.indices]).mean() if dynamics.nnz else 0
    if budget > 10 * both.nnz and band < np.clip(n_states / 8, *_MAX_BAND):
        attempt(np.argsort(minimum_degree(both, "MMD_AT_PLUS_A")))
    return best and _pattern(dynamics, *best)


def minimum_degree(graph: sparse.sparray, method: str) -> IntArray:
    """Each state's place in one of SuperLU's orders. An incomplete factorisation gives that at little cost."""
    matrix = (sparse.eye_array(graph.shape[0]) * (1 + 2 * graph.sum()) + graph).tocsc()
    options = {"permc_spec": method, "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return linalg.spilu(matrix, drop_tol=1, fill_factor=1, **options).perm_c.astype(np.int64)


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
        self._policy, self._is_factorized = np.empty((0, n_tasks)), False

    @property
    def is_worth_reusing(self) -> bool:
        return self._is_factorized and len(self._lu) > _CHEAP_FILL * self._dynamics.shape[0]

    def set_policy(self, policy: FloatArray) -> None:
        self._policy, self._is_factorized = policy.reshape(-1, self._n_tasks), False

    def solve(self, b: FloatArray, transposed: bool = False, tolerance: float = 0) -> FloatArray:
        if not self._is_factorized:
            pattern, dynamics = self._pattern, self._dynamics
            _factorize(pattern.factors, pattern.slots, dynamics.indptr, dynamics.data, self._policy, self._lu)
            self._is_factorized = True
        x = b.reshape(-1, self._n_tasks).take(self._pattern.order, axis=0)
        _substitute(self._pattern.factors, self._lu, x, transposed)
        out = np.empty_like(x)
        out[self._pattern.order] = x
        return out.reshape(-1)


class KrylovSolver:
    """BiCGSTAB on all tasks as one system. Dynamics that mix too slowly for it are what SuperLU factorises well."""

    is_worth_reusing = False

    def __init__(self, dynamics: sparse.csr_array, system: kernels.System) -> None:
        self._dynamics, self._slow, (self._forward, self._reverse, n_states, self._n_tasks) = dynamics, False, system
        # From zero, a sparse right-hand side breaks the method down at once.
        self._start = np.sin(np.arange(n_states * self._n_tasks)) * 1e-3

    def set_policy(self, policy: FloatArray) -> None:
        self._policy, self._factors = policy, list[linalg.SuperLU]()

    def solve(self, b: FloatArray, transposed: bool = False, tolerance: float = 1e-12) -> FloatArray:
        columns = b.reshape(-1, self._n_tasks)
        if not (sizes := np.abs(columns).max(axis=0)).any():
            return b.copy()
        if not self._slow:
            scaled = (columns / np.where(sizes > 0, sizes, 1)).ravel()
            product = self._transposed_product if transposed else self._product
            with np.errstate(all="ignore"):
                matrix = linalg.LinearOperator(2 * b.shape, product, dtype=float)
                x, _ = linalg.bicgstab(matrix, scaled, self._start, rtol=tolerance, maxiter=_KRYLOV_STEPS)
                if np.abs(product(x) - scaled).max() < max(1e-9, tolerance * np.sqrt(len(b))):
                    return (x.reshape(columns.shape) * sizes).ravel()
            self._slow = True
        self._factors = self._factors or [self._factorize(task) for task in range(self._n_tasks)]
        found = [lu.solve(own, "T" if transposed else "N") for lu, own in zip(self._factors, columns.T, strict=True)]
        return np.column_stack(found).ravel()

    def _product(self, x: FloatArray) -> FloatArray:
        ahead = np.empty_like(self._policy)
        kernels.multiply(self._forward, 0, x, ahead.reshape(-1), self._n_tasks)
        return x - np.einsum("as,as->s", self._policy, ahead)

    def _transposed_product(self, x: FloatArray) -> FloatArray:
        arriving = np.empty_like(x)
        kernels.multiply(self._reverse, 0, (self._policy * x).reshape(-1), arriving, self._n_tasks)
        return x - arriving

    def _factorize(self, task: int) -> linalg.SuperLU:
        shares, n_states = self._policy[:, task :: self._n_tasks].ravel(), self._dynamics.shape[1]
        choice = sparse.csr_array((shares, (np.arange(len(shares)) % n_states, np.arange(len(shares)))))
        matrix = sparse.eye_array(n_states) - choice @ self._dynamics
        return linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)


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
def _fill(
    starts: IntArray,
    columns: IntArray,
    out_starts: IntArray,
    out: IntArray,
    seen: IntArray,
    uppers: IntArray,
    budget: int,
) -> int:
    """Write the pattern of L and U into `out`. Returns the products that they take, or −1 past its size or `budget`.

    The caller allocates every array, `seen` and `uppers` with −1, since compiling that would take as long as the rest.
    """
    n, size, cost = len(seen), 0, 0
    for row in range(n):
        place, found = size, columns[starts[row] : starts[row + 1]]
        while True:
            for node in found:
                if seen[node] != row:
                    out[size], seen[node] = node, row
                    size += 1
            while place < size and out[place] >= row:
                place += 1
            if place == size:
                break
            # Eliminating an entry left of the diagonal brings in that row of U.
            found = out[uppers[out[place]] : out_starts[out[place] + 1]]
            place, cost = place + 1, cost + len(found)
        if size > len(out) - n or cost > budget:
            return -1
        uppers[row], out_starts[row + 1] = out_starts[row], size
        for place in range(out_starts[row], size):
            if out[place] <= row:
                out[uppers[row]], out[place] = out[place], out[uppers[row]]
                uppers[row] += 1
    return cost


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
    where = np.empty(len(diagonal), np.uint64)
    for row in range(len(diagonal)):
        for slot in range(starts[row], starts[row + 1]):
            where[columns[slot]] = slot
        for left in range(starts[row], diagonal[row]):
            pivot = diagonal[columns[left]]
            for task in range(n_tasks):
                lu[left, task] *= lu[pivot, task]
            first, last = pivot + np.uint64(1), starts[columns[left] + np.uint64(1)]
            if n_tasks == 1:
                factor = lu[left, 0]
                for up in range(first, last):
                    lu[where[columns[up]], 0] -= factor * lu[up, 0]
                continue
            for up in range(first, last):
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
            first, last = (pivot + one, starts[row + one]) if upper else (starts[row], pivot)
            if n_tasks == 1 and not transposed:
                total = x[row, 0]
                for slot in range(first, last):
                    total -= lu[slot, 0] * x[columns[slot], 0]
                x[row, 0] = total
            else:
                for slot in range(first, last):
                    target, known = (columns[slot], row) if transposed else (row, columns[slot])
                    for task in range(n_tasks):
                        x[target, task] -= lu[slot, task] * x[known, task]
            if upper and not transposed:
                for task in range(n_tasks):
                    x[row, task] *= lu[pivot, task]
