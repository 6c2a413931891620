"""The compiled backward and forward passes.

K tasks are planned at once. Vectors over states hold S·K numbers with the task last, tables over actions have shape
(A, S·K), and the dynamics' rows are in the order action, state. Every loop over states and tasks is therefore flat.
Here an action is a slot of `Dynamics`.

A sweep covers some steps and the states from `low` to `high`. Within a step the states are independent, so threads can
share them. `policy` has a table for each step or, to save memory, only one, which is then recomputed from `values`.
"""

import numpy as np
from scipy import sparse

from mtirl_algos.tabular._solvers.compile import kernel
from mtirl_algos.tabular._solvers.simd import exp, log
from mtirl_envs.arrays import FloatArray, IntArray

# A CSR matrix: row starts, columns and entries.
Matrix = tuple[np.ndarray, np.ndarray, FloatArray]
# The discounted dynamics, their transpose, the number of states and the number of tasks.
System = tuple[Matrix, Matrix, int, int]
# Sorted positions in a (steps, S·K) array, and a number for each.
Entries = tuple[IntArray, FloatArray]
# A change of reward, the change of values that follows, the weight of each cell, and optional noise (cells, A).
Tangent = tuple[FloatArray, FloatArray, Entries, FloatArray]

# How many numbers per action are worked on at once, so that they stay in the cache.
_CHUNK = 4096


def unpack(matrix: sparse.csr_array | sparse.csc_array) -> Matrix:
    starts, columns = (index.astype(np.int32, copy=False).view(np.uint32) for index in (matrix.indptr, matrix.indices))
    return starts, columns, matrix.data


@kernel
def multiply(matrix: Matrix, first_row: int, x: FloatArray, out: FloatArray, n_tasks: int) -> None:
    """Fill `out` with rows of matrix · x."""
    starts, columns, entries = matrix
    starts = starts[first_row:]
    if n_tasks == 1:
        for row in range(len(out)):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += entries[entry] * x[columns[entry]]
            out[row] = total
        return
    out[:] = 0.0
    # Unsigned indices need no test for wrapping around, which would keep the loop scalar.
    width = np.uint64(n_tasks)
    for line in range(np.uint64(len(out) // n_tasks)):
        for entry in range(starts[line], starts[np.uint64(line + 1)]):
            weight, source = entries[entry], columns[entry] * width
            for task in range(width):
                out[line * width + task] += weight * x[source + task]


@kernel
def backup(
    system: System, low: int, high: int, reward: FloatArray, ahead: FloatArray, policy: FloatArray, value: FloatArray
) -> None:
    """Q = r + γ P V′, V = log Σ_a exp Q, π = exp(Q − V)."""
    dynamics, _, n_states, n_tasks = system
    stride = max(_CHUNK // n_tasks, 1)
    for first in range(low, high, stride):
        start, stop = first * n_tasks, min(first + stride, high) * n_tasks
        top, total = value[start:stop], np.empty(stop - start)
        for i in range(len(top)):
            top[i], total[i] = -np.inf, 0.0
        for action in range(len(policy)):
            q, r = policy[action, start:stop], reward[action, start:stop]
            multiply(dynamics, action * n_states + first, ahead, q, n_tasks)
            for i in range(len(q)):
                q[i] += r[i]
                top[i] = max(top[i], q[i])
        for action in range(len(policy)):
            q = policy[action, start:stop]
            for i in range(len(q)):
                q[i] = exp(q[i] - top[i])
                total[i] += q[i]
        for i in range(len(top)):
            top[i] += log(total[i])
            total[i] = 1 / total[i]
        for action in range(len(policy)):
            q = policy[action, start:stop]
            for i in range(len(q)):
                q[i] *= total[i]


@kernel
def soft_sweep(
    steps: IntArray, low: int, high: int, system: System, reward: FloatArray, values: FloatArray, policy: FloatArray
) -> None:
    for step in steps:
        backup(system, low, high, reward, values[step + 1], policy[step % len(policy)], values[step])


@kernel
def acyclic_sweep(runs: IntArray, system: System, reward: FloatArray, value: FloatArray, policy: FloatArray) -> None:
    """Back up each range of states in `runs`, which leads only to states of the ranges before it."""
    for run in range(len(runs)):
        backup(system, runs[run, 0], runs[run, 1], reward, value, policy, value)


@kernel
def evaluation_sweep(
    steps: IntArray,
    low: int,
    high: int,
    system: System,
    reward: FloatArray,
    values: FloatArray,
    policy: FloatArray,
    payoff: FloatArray,
    out: FloatArray,
) -> None:
    """U_t = Σ_a π_t (payoff + γ P U_{t+1})."""
    dynamics, _, n_states, n_tasks = system
    start, stop = low * n_tasks, high * n_tasks
    q = np.empty(stop - start)
    for step in steps:
        table = policy[step % len(policy)]
        if len(policy) < len(values) - 1:
            backup(system, low, high, reward, values[step + 1], table, values[step])
        value = out[step, start:stop]
        value[:] = 0.0
        for action in range(len(table)):
            multiply(dynamics, action * n_states + low, out[step + 1], q, n_tasks)
            share, paid = table[action, start:stop], payoff[action, start:stop]
            for i in range(len(q)):
                value[i] += share[i] * (paid[i] + q[i])


@kernel
def _between(positions: IntArray, start: int, stop: int) -> tuple[int, int]:
    return np.searchsorted(positions, start), np.searchsorted(positions, stop)  # type: ignore[return-value]


@kernel
def add_tangent(
    system: System, step: int, low: int, high: int, policy: FloatArray, tangent: Tangent, out: FloatArray
) -> None:
    """Add w π (dQ − dV) at each cell of weight w: how far its choices move when the reward does.

    Noise ε adds √(wπ) ε, centred over the actions, whose covariance is the cell's Fisher information.
    """
    dynamics, _, n_states, n_tasks = system
    change, values, (cells, weights), noise = tangent
    start, stop, offset = low * n_tasks, high * n_tasks, step * n_states * n_tasks
    first, last = _between(cells, offset + start, offset + stop)
    if first == last:
        return
    weight, q, here = np.empty(stop - start), np.empty(stop - start), values[step, start:stop]
    weight[:] = 0.0
    for cell in range(first, last):
        weight[cells[cell] - offset - start] = weights[cell]
    for action in range(len(policy)):
        multiply(dynamics, action * n_states + low, values[min(step + 1, len(values) - 1)], q, n_tasks)
        moved, share, paid = out[action, start:stop], policy[action, start:stop], change[action, start:stop]
        for i in range(len(q)):
            moved[i] += weight[i] * share[i] * (paid[i] + q[i] - here[i])
    for cell in range(first, last if len(noise) else first):
        place, drift = cells[cell] - offset, 0.0
        for action in range(len(policy)):
            kick = np.sqrt(weights[cell] * policy[action, place]) * noise[cell, action]
            out[action, place] += kick
            drift += kick
        for action in range(len(policy)):
            out[action, place] -= policy[action, place] * drift


@kernel
def flow_sweep(
    steps: IntArray,
    low: int,
    high: int,
    system: System,
    reward: FloatArray,
    values: FloatArray,
    policy: FloatArray,
    source: Entries,
    tangent: Tangent,
    visits: FloatArray,
    moves: FloatArray,
    out: FloatArray,
) -> None:
    """d_t = source_t + γ Pᵀ μ_{t−1}, μ_t = d_t π_t + tangent_t, and out += μ_t.

    `visits` receives d, for as many steps as it has rows. `moves` holds the last two μ.
    """
    _, reverse, n_states, n_tasks = system
    positions, amounts = source
    stride = max(_CHUNK // n_tasks, 1)
    for step in steps:
        table, move = policy[step % len(policy)], moves[step % 2]
        for begin in range(low, high, stride):
            end = min(begin + stride, high)
            start, stop = begin * n_tasks, end * n_tasks
            if len(policy) < len(values) - 1:
                backup(system, begin, end, reward, values[step + 1], table, values[step])
            mass, offset = visits[step % len(visits), start:stop], step * n_states * n_tasks + start
            multiply(reverse, begin, moves[1 - step % 2].reshape(-1), mass, n_tasks)
            first, last = _between(positions, offset, offset + len(mass))
            for entry in range(first, last):
                mass[positions[entry] - offset] += amounts[entry]
            for action in range(len(table)):
                moved, share = move[action, start:stop], table[action, start:stop]
                for i in range(len(mass)):
                    moved[i] = mass[i] * share[i]
            if len(tangent[2][0]):
                add_tangent(system, step, begin, end, table, tangent, move)
            for action in range(len(table)):
                moved, total = move[action, start:stop], out[action, start:stop]
                for i in range(len(mass)):
                    total[i] += moved[i]
