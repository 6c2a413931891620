"""Where each action leads, from the moves that were seen, backed off to what the other moves show.

A pair's estimate is (counts + Σ_j α_j B_j) / (n + Σ_j α_j). The B_j are five guesses that do not need the pair's own
moves: the action stays put; it shifts the state as it does elsewhere; it leads where it does elsewhere; it leads where
the state's other actions do; it leads where any move does. Each action's weights α_j maximise the Dirichlet-multinomial
likelihood of its moves (Minka 2000), with each pair's own moves left out of its guesses.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import digamma

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

# A guess is thinned to this many outcomes, and dropped where it has less than this share, to stay sparse.
_MAX_OUTCOMES, _LEAST_SHARE = 48, 0.02
# A pair has half its say in the guesses after this many moves, so that one much-used pair does not drown the rest.
_HALF_SAY = 4.0
# Each α has a gamma prior with mean 1 and this shape.
_PRIOR_SHAPE = 0.05
_FEWEST_ORIGINS, _ITERATIONS = 3, 60


class _Guess(NamedTuple):
    """For each move seen, the chance that the other pairs give it, and whether they say anything. `rows` gives B."""

    chance: FloatArray
    informed: BoolArray
    rows: Callable[[IntArray], sparse.csr_array]


class Outcomes:
    """From `moves`, of shape (S·A, S), and each state's place among `positions`.

    Attributes:
        surprises: how many moves were seen once, and could not have been guessed.
        guessable: for each action, false if it is known to lead from most states to where no guess does.
    """

    def __init__(self, moves: sparse.csr_array, positions: IntArray) -> None:
        n_states, seen = len(positions), moves.tocoo()
        self._moves, self._totals, self._n_actions = moves, moves.sum(axis=1), moves.shape[0] // n_states
        pair, target, count, n_actions = seen.row.astype(np.int64), seen.col, seen.data, self._n_actions
        (state, action), say = np.divmod(pair, n_actions), count / (self._totals[pair] + _HALF_SAY)

        def stay(pairs: IntArray) -> sparse.csr_array:
            return _rows(np.arange(len(pairs)), pairs // n_actions, np.ones(len(pairs)), len(pairs), n_states)

        groups = (lambda pairs: pairs % n_actions, lambda pairs: pairs // n_actions, np.zeros_like)
        self._guesses = [
            _Guess((state == target) * 1.0, np.ones(len(pair), dtype=bool), stay),
            _shift(pair, target, say, positions, n_actions),
            *(_pooled(group, pair, target, say, moves.shape) for group in groups),
        ]
        chances = np.array([guess.chance for guess in self._guesses])
        chances[-1] += 0.01 / n_states
        informed = np.array([guess.informed for guess in self._guesses])
        origins = np.bincount(np.unique(pair) % n_actions, minlength=n_actions)
        # Actions that were taken in too few states to show a pattern share their weights.
        kind = np.where(origins < _FEWEST_ORIGINS, n_actions, np.arange(n_actions))
        self._alpha = _weights(chances, informed, pair, kind[action], count, n_actions + 1)[:, kind]
        chance = np.average(chances, 0, self._alpha[:, action]) if len(pair) else say
        guessed = chance > np.clip(3 / n_states, 0.02, 0.25)
        self.surprises = int(np.sum((count == 1) & ~guessed))
        self.guessable = (origins < _FEWEST_ORIGINS) | (np.bincount(action, say * (guessed - 0.5), n_actions) > 0)

    def transitions(self, available: BoolArray) -> sparse.csr_array:
        """With a row for each of the `available` pairs."""
        pairs, size = np.flatnonzero(available), available.size
        alpha = self._alpha[:, pairs % self._n_actions]
        alpha *= alpha >= _LEAST_SHARE * (self._totals[pairs] + alpha.sum(axis=0))
        estimate = sparse.diags_array(available.ravel() * 1.0) @ self._moves
        for guess, weights in zip(self._guesses, alpha, strict=True):
            if len(used := np.flatnonzero(weights)):
                estimate += _rows(pairs[used], np.arange(len(used)), weights[used], size, len(used)) @ guess.rows(
                    pairs[used]
                )
        # A pair about which no guess says anything stays put.
        blank = pairs[estimate.sum(axis=1)[pairs] == 0]
        estimate += _rows(blank, blank // self._n_actions, np.ones(len(blank)), *estimate.shape)
        sums = estimate.sum(axis=1)
        return sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ estimate


def _rows(row: IntArray, column: IntArray, values: FloatArray, height: int, width: int) -> sparse.csr_array:
    return sparse.csr_array((values, (row, column)), shape=(height, width))


def _pooled(
    group: Callable[[IntArray], IntArray], pair: IntArray, outcome: IntArray, say: FloatArray, shape: tuple[int, int]
) -> _Guess:
    """The guess that a pair's outcomes are those of its `group`. `shape` is the number of pairs and of outcomes."""
    groups = group(pair)
    table = _rows(groups, outcome, say, int(group(np.arange(shape[0])).max()) + 1, shape[1])
    rest = table.sum(axis=1)[groups] - np.bincount(pair, say, shape[0])[pair]
    informed = rest > 1e-9
    chance = np.maximum(table[groups, outcome] - say, 0) / np.where(informed, rest, np.inf) if len(pair) else say
    table = _thinned(table)
    return _Guess(chance, informed, lambda pairs: table[group(pairs)])


def _thinned(table: sparse.csr_array) -> sparse.csr_array:
    """Rows that sum to 1. Long ones are resampled systematically, which keeps their expectations."""
    sizes, sums = np.diff(table.indptr), table.sum(axis=1)
    shares = table.data / np.repeat(sums, sizes)
    steps = np.diff(np.round(np.cumsum(shares) * _MAX_OUTCOMES), prepend=0) / _MAX_OUTCOMES
    values = np.where(np.repeat(sizes > _MAX_OUTCOMES, sizes), steps, shares)
    thinned = sparse.csr_array((values, table.indices, table.indptr), shape=table.shape, copy=True)
    thinned.eliminate_zeros()
    return thinned


def _shift(pair: IntArray, target: IntArray, say: FloatArray, positions: IntArray, n_actions: int) -> _Guess:
    """The guess that an action displaces every state alike. A move to where there is no state stays put."""
    n_states, state, order = len(positions), pair // n_actions, np.argsort(positions)
    moved = (positions[state] >= 0) & (positions[target] >= 0) & (state != target)
    shifts, outcome = np.unique((positions[target] - positions[state])[moved], return_inverse=True)
    shape = (n_states * n_actions, max(len(shifts), 1))
    pooled = _pooled(lambda pairs: pairs % n_actions, pair[moved], outcome, say[moved], shape)

    def rows(pairs: IntArray) -> sparse.csr_array:
        entries = pooled.rows(pairs).tocoo()
        origin = pairs[entries.row] // n_actions
        wanted = positions[origin] + shifts[entries.col]
        nearest = order[np.minimum(np.searchsorted(positions[order], wanted), n_states - 1)]
        landing = np.where((positions[nearest] == wanted) & (wanted >= 0), nearest, origin)
        return _rows(entries.row, landing, entries.data * (positions[origin] >= 0), len(pairs), n_states)

    chance, informed = np.zeros(len(pair)), np.isin(pair % n_actions, pair[moved] % n_actions) & (positions[state] >= 0)
    chance[moved] = pooled.chance
    informed &= ~np.isin(pair, pair[moved][~pooled.informed])
    if len(stayed := np.flatnonzero(state == target)):
        chance[stayed] = rows(pair[stayed])[np.arange(len(stayed)), state[stayed]] * informed[stayed]
    return _Guess(chance, informed, rows)


def _weights(
    chances: FloatArray, informed: BoolArray, pair: IntArray, action: IntArray, count: FloatArray, n_actions: int
) -> FloatArray:
    """Shape (guesses, A): Minka's fixed point for α."""
    _, first, place = np.unique(pair, return_index=True, return_inverse=True)
    totals, informed, alpha = np.bincount(place, count), informed[:, first], np.ones((len(chances), n_actions))
    for _ in range(_ITERATIONS):
        pseudo, mass = (alpha[:, action] * chances).sum(axis=0), (alpha[:, action[first]] * informed).sum(axis=0)
        gains = chances * (digamma(count + pseudo) - digamma(pseudo))
        costs = informed * (digamma(totals + mass) - digamma(mass))
        alpha *= [np.bincount(action, gain, n_actions) for gain in gains]
        alpha = (alpha + _PRIOR_SHAPE) / (
            np.array([np.bincount(action[first], cost, n_actions) for cost in costs]) + _PRIOR_SHAPE
        )
    return alpha
