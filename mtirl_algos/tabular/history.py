"""Memory as part of the state.

A *context* is a state with some of the states and actions that led to it. Only those that recur in the demonstrations
are built, and a decision is in the longest that matches. Each has weights of its own, which are added to those of the
next shorter one. Any other history would keep weights of zero, so planning over these contexts alone is exact.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from mtirl_algos.tabular.episodes import UNKNOWN, Panel
from mtirl_envs.arrays import BoolArray, IntArray
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import TabularMDP

MAX_HISTORY, MAX_UNFOLDED, MAX_HISTORY_WEIGHTS = 20, 50_000_000, 1_000_000
_LEAST_SEEN = 2
# By the kind of the user's own features, the shortest history that gets weights.
_SHORTEST = {"state": 0, "state-action": 1, "custom": 1, "previous": 2}


def _check_size(size: int, what: str) -> None:
    if size > MAX_UNFOLDED:
        raise InputError(
            f"With every history and step there would be {size:,} {what}, and the limit is {MAX_UNFOLDED:,}. "
            "Give a shorter history or horizon."
        )


@dataclass(frozen=True, eq=False)
class History:
    """Contexts 0 to S − 1 are the states without a past, as at the start of an episode or after a missed step.

    Args:
        length: the most steps that a context looks back.
        pairs: shape (S, A): the actions that a state's contexts have weights for.
        keys: for each further context, in order: (the context before · A + the action there) · S + its state.
        kind: that of the user's own features, or ``previous`` if they name the step before.
        steps: the horizon, if the features depend on the step. The unfolded state is then step · contexts + context.
    """

    length: int
    pairs: BoolArray
    keys: IntArray
    kind: str
    steps: int = 0
    _unfolded: WeakKeyDictionary[TabularMDP, TabularMDP] = field(default_factory=WeakKeyDictionary, init=False)

    @classmethod
    def learn(cls, episodes: Panel, mdps: list[TabularMDP], length: int, kind: str, steps: int) -> History:
        """Under ``previous``, every move that any of `mdps` allows makes a context."""
        history = cls(length, np.any([mdp.available for mdp in mdps], axis=0), np.empty(0, dtype=np.int64), kind, steps)
        context = episodes.state
        for depth in range(length):
            keys = history._extensions(episodes, context)
            distinct, counts = np.unique(keys[keys >= 0], return_counts=True)
            kept = distinct[counts >= _LEAST_SEEN]
            if kind == "previous" and not depth:
                kept = np.unique(np.concatenate([history.first_keys(mdp) for mdp in mdps]))
            history = replace(history, keys=np.append(history.keys, kept))
            context = history._find(keys)
        _check_size(len(history.state) * history.pairs.shape[1] * (steps + 1), "pairs of state and action")
        if (size := int(history._widths.sum())) > MAX_HISTORY_WEIGHTS:
            raise InputError(
                f"A history of {length} would take {size:,} weights, and the limit is {MAX_HISTORY_WEIGHTS:,}. "
                "Give a shorter one."
            )
        return history

    def first_keys(self, mdp: TabularMDP) -> IntArray:
        """Those of the moves after which there is a decision."""
        moves = mdp.transitions.tocoo()
        return (moves.row.astype(np.int64) * mdp.n_states + moves.col)[~mdp.terminal[moves.col]]

    @cached_property
    def state(self) -> IntArray:
        return np.append(np.arange(len(self.pairs)), self.keys % len(self.pairs))

    @cached_property
    def before(self) -> tuple[IntArray, IntArray]:
        """For each context, the one before it and the action there, or `UNKNOWN`."""
        none = np.full(len(self.pairs), UNKNOWN)
        context, action = np.divmod(self.keys // len(self.pairs), self.pairs.shape[1])
        return np.append(none, context), np.append(none, action)

    @cached_property
    def depth(self) -> IntArray:
        depth = np.zeros(len(self.state), dtype=np.int64)
        for _ in range(self.length):
            depth[len(self.pairs) :] = depth[self.before[0][len(self.pairs) :]] + 1
        return depth

    @cached_property
    def shorter(self) -> IntArray:
        """For each context, the one without its oldest step, or `UNKNOWN`."""
        (earlier, action), shorter = self.before, np.where(self.depth == 1, self.state, UNKNOWN)
        for low, high in pairwise(np.searchsorted(self.depth, np.arange(2, self.length + 2))):
            shorter[low:high] = self._find(
                self._key(shorter[earlier[low:high]], action[low:high], self.state[low:high])
            )
        return shorter

    @cached_property
    def places(self) -> IntArray:
        """For each unfolded state, the user's own."""
        return np.tile(self.state, self.steps + 1)

    def _key(self, context: IntArray, action: IntArray, state: IntArray) -> IntArray:
        return (context.astype(np.int64) * self.pairs.shape[1] + action) * len(self.pairs) + state

    def _find(self, keys: IntArray) -> IntArray:
        place = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -2)[place] == keys, place + len(self.pairs), UNKNOWN)

    def _extensions(self, episodes: Panel, context: IntArray) -> IntArray:
        """For each decision, the key of the `context` before it with one more step, or −1."""
        earlier = np.roll(context, 1)
        keys = self._key(earlier, np.roll(episodes.action, 1), episodes.state)
        return np.where(episodes.continues & (earlier >= 0), keys, -1)

    def advance(self, context: IntArray, action: IntArray, state: IntArray) -> IntArray:
        """The context after each of these moves."""
        found, rows = state.astype(np.int64), np.arange(len(state))
        while len(rows):
            longer = self._find(self._key(context, action[rows], state[rows]))
            found[rows[longer >= 0]] = longer[longer >= 0]
            again = (longer < 0) & (self.shorter[context] >= 0)
            rows, context = rows[again], self.shorter[context[again]]
        return found

    def after(self, past: list[tuple[int, int]]) -> IntArray:
        """Each state's context, when it follows these states and actions."""
        states = found = np.arange(len(self.pairs))
        for state, action in past:
            found = self.advance(np.full(len(states), found[state]), np.full(len(states), action), states)
        return found

    def contexts(self, episodes: Panel) -> IntArray:
        """Shape (length + 1, decisions): each decision's context of each depth, or `UNKNOWN`."""
        found = [episodes.state]
        for _ in range(self.length):
            found.append(self._find(self._extensions(episodes, found[-1])))
        return np.array(found)

    def unfolded(self, context: IntArray, step: IntArray) -> IntArray:
        return context + step * len(self.state) * bool(self.steps)

    def lift(self, episodes: Panel) -> Panel:
        """With unfolded states."""
        context, outcome = self.contexts(episodes).max(axis=0), episodes.next_state
        after = self.unfolded(self.advance(context, episodes.action, np.maximum(outcome, 0)), episodes.step + 1)
        outcome, final = np.where(outcome == UNKNOWN, UNKNOWN, after), np.full(len(episodes), UNKNOWN)
        final[episodes.episode[episodes.last]] = outcome[episodes.last]
        return replace(episodes, state=self.unfolded(context, episodes.step), outcome=outcome, final=final)

    def rows(self) -> IntArray:
        """For each unfolded state and action, the user's own pair."""
        return (self.places[:, None] * self.pairs.shape[1] + np.arange(self.pairs.shape[1])).ravel()

    def unfold_matrix(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """From the shape of the user's transitions to that of the unfolded ones."""
        own = self.rows()[: len(self.state) * self.pairs.shape[1]]
        _check_size(int(np.diff(matrix.indptr)[own].sum()) * max(self.steps, 1), "transitions")
        moves = matrix[own].tocoo()
        after = self.advance(moves.row // self.pairs.shape[1], moves.row % self.pairs.shape[1], moves.col)
        once = sparse.csr_array((moves.data, (moves.row, after)), shape=(len(own), len(self.state)))
        return sparse.kron(sparse.eye_array(self.steps + 1, k=1), once, "csr") if self.steps else once

    def unfold(self, mdp: TabularMDP) -> TabularMDP:
        """With `steps`, the horizon becomes a last layer of terminal states."""
        if mdp not in self._unfolded:
            start = np.append(mdp.start, np.zeros(len(self.places) - mdp.n_states))
            timing = None if self.steps else mdp.horizon, mdp.discount
            self._unfolded[mdp] = TabularMDP(self.unfold_matrix(mdp.transitions), start, *timing, goals=mdp.goals)
        return self._unfolded[mdp]

    @cached_property
    def _widths(self) -> IntArray:
        weighted = (self.depth >= _SHORTEST[self.kind]) & (self.length > 0)
        return self.pairs.sum(axis=1)[self.state] * weighted

    @cached_property
    def weighted(self) -> tuple[IntArray, IntArray]:
        """The context and the action of each weight that is added to the user's own."""
        context, action = np.nonzero(self.pairs[self.state] & (self._widths > 0)[:, None])
        return context, action

    def indicators(self) -> sparse.csr_array:
        """Shape (unfolded pairs, weights): each pair has the weights of its context, and of all shorter ones."""
        (context, action), n_actions = self.weighted, self.pairs.shape[1]
        shape, longer = 2 * (len(self.state),), np.flatnonzero(self.shorter >= 0)
        back = sparse.csr_array((np.ones(len(longer)), (longer, self.shorter[longer])), shape=shape)
        ends = same = sparse.eye_array(len(self.state), format="csr")
        for _ in range(self.length):
            ends = same + back @ ends
        found = ends[:, context].tocoo()
        rows, size = found.row.astype(np.int64) * n_actions + action[found.col], len(self.state) * n_actions
        once = sparse.csr_array((found.data, (rows, found.col)), shape=(size, len(context)))
        return sparse.kron((np.arange(self.steps + 1) < max(self.steps, 1))[:, None] * 1.0, once, "csr")
