"""Soft planning for several rewards at once, with its derivatives, in the kernels' layout.

A planner is the map from rewards to soft values (`plan`), its derivative along a change of reward (`evaluate`) and
its adjoint (`flow`). Gradients, Hessian products and occupancies are all made of these three.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from mtirl_algos._runtime.threads import N_THREADS, thread_map
from mtirl_algos.tabular._solvers import kernels
from mtirl_algos.tabular._solvers.kernels import Entries, Tangent
from mtirl_algos.tabular._solvers.linear import (
    DirectSolver,
    KrylovSolver,
    Pattern,
    Solver,
    find_levels,
    find_pattern,
    triangular_pattern,
)
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import MAX_ENDLESS_DISCOUNT, TabularMDP

MAX_STATE_STEPS, MAX_POLICY = 500_000_000, 1_000_000_000
# A policy with more entries than this is recomputed from the values in each pass.
MAX_STORED_POLICY = 32_000_000
_STATES_PER_THREAD = 16_000
# Fewer tasks than the first are slower than one at a time. The second bounds the policy entries planned together.
MIN_TASK_BATCH, BLOCK_ENTRIES = 8, 4_000_000
_CACHE_ENTRIES = 500_000
# Tasks in one Krylov solve take more iterations, so only enough to outweigh the interpreter go together.
_KRYLOV_ENTRIES = 60_000
# Up to this size the interpreter takes most of a pass, so even a few tasks are faster together.
_TINY_ENTRIES = 3000
# Without a horizon, a discount of 1 is planned as this. A reward under which never ending is best then has huge values
# and not infinite ones, so that an optimiser can find its way back from it.
_UNDISCOUNTED = 1 - 1e-8
# Toward a goal it is nearer 1 still, and values this many times the greatest reward count as infinite.
_UNDISCOUNTED_TO_GOAL, _INFINITE = 1 - 1e-12, 1e6
# The Bellman residual at which a rough plan takes its last step.
_ROUGH = 1e-3

NOWHERE: Entries = (np.empty(0, dtype=np.int64), np.empty(0))
NO_NOISE = np.empty((0, 0))
_NO_TANGENT: Tangent = (NO_NOISE, NO_NOISE, NOWHERE, NO_NOISE)


def _check_size(mdp: TabularMDP) -> None:
    if (size := mdp.n_states * (mdp.horizon or 1)) > MAX_STATE_STEPS:
        raise InputError(
            f"{mdp.n_states:,} states × a horizon of {mdp.horizon:,} is {size:,} values, and the limit is "
            f"{MAX_STATE_STEPS:,}. Shorten the horizon, or leave it out for a stationary policy."
        )


class Dynamics:
    """An MDP as the kernels want it: discounted, with rows in the order slot, state.

    A slot is an action. If no state has all the actions, as when they name places, it is an action's rank among those
    of its state, so that planning costs nothing for the others.

    Attributes:
        pairs: shape (slots, S): the row of the MDP's transitions that each stands for.
    """

    _known: ClassVar[WeakKeyDictionary[TabularMDP, Dynamics]] = WeakKeyDictionary()

    def __init__(self, mdp: TabularMDP) -> None:
        _check_size(mdp)
        self.n_states, self._n_actions = mdp.available.shape
        self.n_slots = int(mdp.available.sum(axis=1).max())
        self._ranked, actions = self.n_slots < self._n_actions, np.arange(self._n_actions)[:, None]
        if self._ranked:
            actions = np.argsort(~mdp.available, axis=1, kind="stable")[:, : self.n_slots].T
        self.pairs = np.arange(self.n_states) * self._n_actions + actions
        self.matrix, self.horizon, self.discount = mdp.transitions[self.pairs.ravel()], mdp.horizon, mdp.discount
        # Whether only some rewards give finite values.
        self.bounded = mdp.goals and mdp.discount == 1 and not mdp.horizon
        if mdp.discount == 1 and not mdp.horizon and find_levels(self.matrix) is None:
            self.discount = _UNDISCOUNTED_TO_GOAL if mdp.goals else _UNDISCOUNTED
        self.matrix.data *= self.discount
        self.terminal = np.flatnonzero(mdp.terminal)
        self.arrivals = self.matrix[:, self.terminal]
        # A terminal state's value is zero, and an exit that many states lead to would fill in a factorisation.
        self.matrix.data[mdp.terminal[self.matrix.indices]] = 0
        self.matrix.eliminate_zeros()
        self.matrix.indptr, self.matrix.indices = (
            index.astype(np.int32, copy=False) for index in (self.matrix.indptr, self.matrix.indices)
        )
        self.both_ways = kernels.unpack(self.matrix), kernels.unpack(self.matrix.T.tocsr())
        self.blocked = np.nonzero(~mdp.available.ravel()[self.pairs])

    @classmethod
    def of(cls, mdp: TabularMDP) -> Dynamics:
        if mdp not in cls._known:
            cls._known[mdp] = cls(mdp)
        return cls._known[mdp]

    @cached_property
    def _levels(self) -> IntArray | None:
        return find_levels(self.matrix)

    @cached_property
    def runs(self) -> IntArray | None:
        """If there are no cycles: ranges of states, as (start, stop), in an order in which one sweep plans them."""
        if self._levels is None:
            return None
        edges = np.flatnonzero(np.diff(self._levels, prepend=-1, append=-1))
        return np.column_stack([edges[:-1], edges[1:]])[np.argsort(self._levels[edges[:-1]], kind="stable")]

    @cached_property
    def pattern(self) -> Pattern | None:
        if self._levels is not None:
            return triangular_pattern(self.matrix, self._levels)
        return find_pattern(self.matrix, min(self.discount, MAX_ENDLESS_DISCOUNT))

    def check_policy_size(self) -> None:
        if (size := (self.horizon or 1) * self.n_states * self._n_actions) > MAX_POLICY:
            raise InputError(f"A policy for every step would have {size:,} entries. The limit is {MAX_POLICY:,}.")

    def rows(self, state: IntArray, action: IntArray) -> IntArray:
        """The rows of `matrix` for these available pairs."""
        if not self._ranked:
            return action * self.n_states + state
        order = np.argsort(self.pairs, axis=None)
        return order[np.searchsorted(self.pairs.ravel()[order], state * self._n_actions + action)]

    def by_slot(self, values: FloatArray) -> FloatArray:
        """From shape (..., S, A) to (..., slots, S)."""
        return values.reshape(*values.shape[:-2], -1)[..., self.pairs] if self._ranked else values.swapaxes(-1, -2)

    def by_action(self, values: FloatArray) -> FloatArray:
        """The inverse of `by_slot`, with zero for the pairs that have no slot."""
        if not self._ranked:
            return values.swapaxes(-1, -2)
        spread = np.zeros((*values.shape[:-2], self.n_states * self._n_actions))
        spread[..., self.pairs] = values
        return spread.reshape(*values.shape[:-2], self.n_states, -1)

    def table(self, values: FloatArray, blocked: float = 0.0) -> FloatArray:
        """Spread rewards (slots or 1, S, K) to (slots, S·K).

        A terminal state's reward, its entry for slot 0, is paid by the moves that lead there. The state itself takes
        slot 0, which then pays nothing and leads nowhere.
        """
        table = np.empty((self.n_slots, self.n_states, values.shape[-1]))
        table[:] = values
        if len(self.terminal):
            table += (self.arrivals @ values[0, self.terminal]).reshape(table.shape)
        if len(self.blocked[0]):
            table[self.blocked] = blocked
            table[0, self.terminal] = 0.0
        return table.reshape(self.n_slots, -1)

    def paid(self, moves: FloatArray) -> FloatArray:
        """The transpose of `table`, in place: from how often each move is made to how often each reward is paid."""
        moves = moves.reshape(self.n_slots, self.n_states, -1)
        if len(self.terminal):
            moves[0, self.terminal] = self.arrivals.T @ moves.reshape(-1, moves.shape[-1])
        return moves

    def task_batch(self, n_rewards: int) -> int:
        """How many of these rewards to plan for at once."""
        entries = (self.horizon or 1) * self.n_states * self.n_slots
        n_tasks = min(n_rewards, BLOCK_ENTRIES // entries, 32 if self.horizon else 256)
        # A wider batch than the narrowest gains nothing once it has left the cache.
        held = self.n_states * self.n_slots
        if not self.horizon and self.pattern:
            held = max(held, len(self.pattern.factors[1]))
        elif not self.horizon:
            n_tasks = min(n_tasks, max(_KRYLOV_ENTRIES // held, 1))
        n_tasks = min(n_tasks, max(_CACHE_ENTRIES // held, MIN_TASK_BATCH))
        return 1 if n_tasks < MIN_TASK_BATCH and entries > _TINY_ENTRIES else n_tasks

    def planner(self, n_tasks: int = 1, keep: bool = False, rough: bool = False) -> Planner:
        """With `keep`, the whole policy is stored, and not recomputed in each pass.

        With `rough`, a stationary policy is right to about three digits, and its values to twice as many.
        """
        if self.horizon is None:
            return Stationary(self, n_tasks, _ROUGH * (rough and self.discount <= MAX_ENDLESS_DISCOUNT))
        return FiniteHorizon(self, self.horizon, n_tasks, keep)


class Planner(ABC):
    """Arrays over time have a row for each step, or one row if the policy is stationary.

    Attributes:
        infinite: for each task, whether its values are. Its arrays then mean nothing.
    """

    values: FloatArray
    policy: FloatArray
    visits: FloatArray

    def __init__(self, dynamics: Dynamics, n_tasks: int) -> None:
        self.dynamics, self.infinite = dynamics, np.zeros(n_tasks, dtype=bool)
        self._system = (*dynamics.both_ways, dynamics.n_states, n_tasks)
        self._shape = (dynamics.n_slots, dynamics.n_states * n_tasks)

    @abstractmethod
    def plan(self, reward: FloatArray) -> None:
        """Set `values` and `policy` to the soft optimum of `reward`, which is −∞ where an action is blocked."""

    @abstractmethod
    def follow(self, policy: FloatArray) -> None:
        """Set `policy`, in place of planning."""

    @abstractmethod
    def evaluate(self, payoff: FloatArray) -> FloatArray:
        """Each state's expected discounted `payoff` under `policy`, which is the derivative of `values` along it."""

    @abstractmethod
    def flow(self, source: Entries, tangent: Tangent = _NO_TANGENT, keep: bool = False) -> FloatArray:
        """How often each action is taken, discounted, when `source` enters and follows `policy`.

        With `keep`, `visits` is set to each step's mass on each state.
        """


class FiniteHorizon(Planner):
    def __init__(self, dynamics: Dynamics, horizon: int, n_tasks: int, keep: bool) -> None:
        super().__init__(dynamics, n_tasks)
        if keep:
            dynamics.check_policy_size()
        stored = keep or horizon * self._shape[0] * self._shape[1] <= MAX_STORED_POLICY
        self.values = np.zeros((horizon + 1, self._shape[1]))
        self.policy = np.empty((horizon if stored else 1, *self._shape))
        self._reward = NO_NOISE
        self._forward, self._backward = np.arange(horizon), np.arange(horizon - 1, -1, -1)
        parts = min(N_THREADS, max(dynamics.n_states // _STATES_PER_THREAD, 1))
        self._spans = list(pairwise(dynamics.n_states * part // parts for part in range(parts + 1)))

    def _sweep(self, sweep: Callable[..., None], steps: IntArray, *rest: Any) -> None:
        arguments = (self._system, self._reward, self.values, self.policy, *rest)
        if len(self._spans) == 1:
            sweep(steps, *self._spans[0], *arguments)
            return
        for step in steps.reshape(-1, 1):
            thread_map(lambda job: sweep(*job, *arguments), [(step, *span) for span in self._spans])

    def plan(self, reward: FloatArray) -> None:
        self._reward = reward
        self._sweep(kernels.soft_sweep, self._backward)

    def follow(self, policy: FloatArray) -> None:
        self.policy[:] = policy

    def evaluate(self, payoff: FloatArray) -> FloatArray:
        out = np.zeros(self.values.shape)
        if payoff.any():
            self._sweep(kernels.evaluation_sweep, self._backward, payoff, out)
        return out

    def flow(self, source: Entries, tangent: Tangent = _NO_TANGENT, keep: bool = False) -> FloatArray:
        self.visits = np.empty((len(self._forward) if keep else 1, self._shape[1]))
        moves, out = np.zeros((2, *self._shape)), np.zeros(self._shape)
        self._sweep(kernels.flow_sweep, self._forward, source, tangent, self.visits, moves, out)
        return out


class Stationary(Planner):
    def __init__(self, dynamics: Dynamics, n_tasks: int, tolerance: float) -> None:
        super().__init__(dynamics, n_tasks)
        self._tolerance, self.values = tolerance, np.zeros((1, self._shape[1]))
        self.policy = np.empty((1, *self._shape))
        matrix, pattern = dynamics.matrix, dynamics.pattern
        self._solver: Solver = DirectSolver(matrix, pattern, n_tasks) if pattern else KrylovSolver(matrix, self._system)

    def plan(self, reward: FloatArray) -> None:
        """Soft policy iteration from the last values. It is Newton's method, so the discount hardly slows it."""
        value, backed_up, last = self.values[0], np.empty(self._shape[1]), np.inf
        if (runs := self.dynamics.runs) is not None:
            kernels.acyclic_sweep(runs, self._system, reward, value, self.policy[0])
            self._solver.set_policy(self.policy[0])
            return
        self.infinite[:] = False
        for _ in range(self.dynamics.n_states + 100):
            if self.dynamics.bounded:
                reward = self._without_infinite(reward)
            kernels.backup(self._system, 0, self.dynamics.n_states, reward, value, self.policy[0], backed_up)
            residual = backed_up - value
            largest = np.abs(residual).max()
            error = largest / (1 + np.abs(backed_up).max())
            if largest < self._tolerance:
                self._solver.set_policy(self.policy[0])
                value += self._solver.solve(residual)
                return
            # Rounding sets a floor, which is reached when a tiny error stops falling.
            done = not error > 1e-14 or last / 2 < error < 1e-12
            # Near the answer, the last policy's factors do as well as new ones.
            if done or not (self._solver.is_worth_reusing and error < min(last / 10, 1e-2)) or self.dynamics.bounded:
                self._solver.set_policy(self.policy[0])
            if done:
                return
            value += self._solver.solve(residual, tolerance=1e-6)
            last = error
        raise ArithmeticError("Soft policy iteration did not converge.")

    def _without_infinite(self, reward: FloatArray) -> FloatArray:
        """Mark the tasks whose values have run away, and start them again with a cost that keeps any finite."""
        values, table = self.values.reshape(-1, len(self.infinite)), reward.reshape(-1, len(self.infinite))
        if not (away := ~(values.max(axis=0) < _INFINITE * (1 + table.max(axis=0).clip(0)))).any():
            return reward
        self.infinite |= away
        values[:, away] = 0
        return np.where(away & (table > -np.inf), -np.log(2 * len(reward)), table).reshape(reward.shape)

    def follow(self, policy: FloatArray) -> None:
        self.policy[:] = policy
        self._solver.set_policy(self.policy[0])

    def evaluate(self, payoff: FloatArray) -> FloatArray:
        return self._solver.solve(np.einsum("as,as->s", self.policy[0], payoff))[None]

    def flow(self, source: Entries, tangent: Tangent = _NO_TANGENT, keep: bool = False) -> FloatArray:
        moves, entering = np.zeros(self._shape), np.zeros(self._shape[1])
        if tangent is not _NO_TANGENT:
            kernels.add_tangent(self._system, 0, 0, self.dynamics.n_states, self.policy[0], tangent, moves)
            kernels.multiply(self._system[1], 0, moves.reshape(-1), entering, self._system[3])
        entering[source[0]] += source[1]
        self.visits = self._solver.solve(entering, transposed=True)[None]
        moves += self.visits * self.policy[0]
        return moves
