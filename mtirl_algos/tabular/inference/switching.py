"""Modes: a hidden Markov chain chooses among K rewards, before each decision and depending on its state."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma

import numpy as np
from scipy import sparse, special

from mtirl_algos.tabular._solvers import chains
from mtirl_algos.tabular.shrinkage import best_concentration, log_evidence, shrunk
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

MAX_MODES = 10
# In switches: how firmly a state's switching is held to that of all states, until that is learned.
_SEARCH_CONCENTRATION = 100.0
# A search starts from modes that last for about this many decisions.
_DWELLS, _SPLIT_DWELL, _MOST_SPLITS = (5, 10, 20, 40), 15, 2


@dataclass(frozen=True, eq=False)
class Sequences:
    """Decisions in order. A *place* is a state, or stands for all the rare ones, and a *site* is a task and a place.

    Args:
        row: for each decision, its row of the scores. Equal decisions share one.
        site: for each decision, its site.
        first: for each decision, whether a chain begins there.
        task: for each site, its task.
        place: for each site, its place.
    """

    row: IntArray
    site: IntArray
    first: BoolArray
    task: IntArray
    place: IntArray

    @classmethod
    def of(cls, row: IntArray, task: IntArray, place: IntArray, first: BoolArray) -> Sequences:
        sites, site = np.unique(task * (place.max() + 1) + place, return_inverse=True)
        return cls(row, site, first, *np.divmod(sites, place.max() + 1))

    @cached_property
    def by_place(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.place)), (self.place, range(len(self.place)))))

    def filtered(self, scores: FloatArray, moves: FloatArray) -> tuple[FloatArray, FloatArray]:
        """From only the decisions before it: each one's probability of each mode, and its log-likelihood.

        Args:
            scores: shape (rows, K): log π(a | s) under each mode.
            moves: shape (sites, K + 1, K): from each mode, or from the start, to each mode.
        """
        expected, likelihood = chains.forward(_emissions(scores), self.row, moves, self.site, self.first)
        return expected, np.log(likelihood) + scores.max(axis=1)[self.row]

    def smoothed(self, scores: FloatArray, moves: FloatArray) -> tuple[float, Modes]:
        """The log-likelihood, and the modes given all decisions."""
        arguments = _emissions(scores), self.row, moves, self.site, self.first
        expected, likelihood = chains.forward(*arguments)
        found = Modes(self, *chains.backward(*arguments, expected, likelihood))
        return float(np.log(likelihood).sum() + scores.max(axis=1) @ found.memberships.sum(axis=1)), found


def _emissions(scores: FloatArray) -> FloatArray:
    return np.exp(np.nan_to_num(scores - scores.max(axis=1, keepdims=True), nan=0))


@dataclass(frozen=True, eq=False)
class Modes:
    """The `Assignment` of decisions to modes.

    Args:
        posterior: shape (decisions, K).
        memberships: its sums by row.
        counts: shape (sites, K + 1, K): the expected number of each move.
        concentration: how many switches' worth a state's switching is shrunk toward that of all states.
    """

    sequences: Sequences
    posterior: FloatArray
    memberships: FloatArray
    counts: FloatArray
    concentration: float = _SEARCH_CONCENTRATION

    @classmethod
    def guessed(cls, sequences: Sequences, posterior: FloatArray, dwell: float = _SPLIT_DWELL) -> Modes:
        size, visits = posterior.shape[1], np.bincount(sequences.site)
        moves = np.vstack([np.eye(size) * (1 - 1 / dwell) + 1 / dwell / size, np.full(size, 1 / size)])
        memberships = np.column_stack([np.bincount(sequences.row, column) for column in posterior.T])
        return cls(sequences, posterior, memberships, visits[:, None, None] * moves / size)

    @cached_property
    def _place_counts(self) -> FloatArray:
        return (self.sequences.by_place @ self.counts.reshape(len(self.counts), -1)).reshape(-1, *self.counts.shape[1:])

    @cached_property
    def overall(self) -> FloatArray:
        """Shape (K + 1, K): the switching of all states together."""
        return shrunk(self.counts.sum(axis=0), np.full(self.counts.shape[2], 1 / self.counts.shape[2]), 1)

    @property
    def by_place(self) -> FloatArray:
        """Shape (places, K + 1, K)."""
        return shrunk(self._place_counts, self.overall, self.concentration)

    def updated(self, scores: FloatArray) -> tuple[float, Modes]:
        by_place = self.by_place
        value, found = self.sequences.smoothed(scores, by_place[self.sequences.place])
        penalty = self.concentration * special.rel_entr(self.overall, by_place).sum()
        return value - penalty, replace(found, concentration=self.concentration)

    def tuned(self) -> Modes:
        return replace(self, concentration=best_concentration(self._place_counts, self.overall))

    def occam(self) -> float:
        counts, by_place, overall = self._place_counts, self.by_place, self.overall
        penalty = self.concentration * special.rel_entr(overall, by_place).sum()
        states = log_evidence(counts, overall, self.concentration) - special.xlogy(counts, by_place).sum() + penalty
        size, totals = counts.shape[2], counts.sum(axis=0)
        shared = log_evidence(totals, np.full(size, 1 / size), 1) - special.xlogy(totals, overall).sum()
        return states + shared + lgamma(size + 1)

    def grown(self, rng: np.random.Generator) -> tuple[list[Modes], list[Modes]]:
        (n_decisions, size), sequences = self.posterior.shape, self.sequences

        def runs(dwell: int) -> IntArray:
            return np.cumsum(sequences.first | (rng.random(n_decisions) < 1 / dwell)) - 1

        splits, fresh = [], []
        for dwell in _DWELLS:
            run = runs(dwell)
            fresh.append(Modes.guessed(sequences, rng.dirichlet(np.full(size + 1, 0.3), run[-1] + 1)[run], dwell))
        for mode in np.argsort(-self.memberships.sum(axis=0))[:_MOST_SPLITS] if size > 1 else ():
            run = runs(_SPLIT_DWELL)
            split = np.column_stack([self.posterior, self.posterior[:, mode] * rng.beta(0.3, 0.3, run[-1] + 1)[run]])
            split[:, mode] -= split[:, -1]
            splits.append(Modes.guessed(sequences, split))
        return splits, fresh

    def ordered(self, order: IntArray) -> Modes:
        counts = self.counts[:, np.append(order, -1)][..., order]
        return replace(self, posterior=self.posterior[:, order], memberships=self.memberships[:, order], counts=counts)
