"""The forward and backward passes of a hidden Markov chain over decisions (Rabiner 1989).

Decision i has the likelihoods ``emissions[row[i]]`` and is entered by ``moves[site[i]]``, of shape (K + 1, K). Its last
row is for a decision that is the `first` of its chain.
"""

import numpy as np

from mtirl_algos.tabular._solvers.compile import kernel
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray


@kernel
def forward(
    emissions: FloatArray, row: IntArray, moves: FloatArray, site: IntArray, first: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Each decision's probability of each mode, and its likelihood, given only those before it."""
    size = emissions.shape[1]
    expected, likelihood, belief = np.empty((len(row), size)), np.empty(len(row)), np.zeros(size)
    for i in range(len(row)):
        total = 0.0
        for new in range(size):
            chance = 0.0
            for old in range(size):
                chance += belief[old] * moves[site[i], old, new]
            expected[i, new] = moves[site[i], size, new] if first[i] else chance
            total += expected[i, new] * emissions[row[i], new]
        likelihood[i] = total
        for new in range(size):
            belief[new] = expected[i, new] * emissions[row[i], new] / total
    return expected, likelihood


@kernel
def backward(
    emissions: FloatArray,
    row: IntArray,
    moves: FloatArray,
    site: IntArray,
    first: BoolArray,
    expected: FloatArray,
    likelihood: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Given all decisions: each one's probability of each mode, their sums by row, and how often each move was made."""
    size = emissions.shape[1]
    posterior, by_row, counts = np.empty_like(expected), np.zeros_like(emissions), np.zeros_like(moves)
    later, ahead = np.ones(size), np.empty(size)
    for i in range(len(row) - 1, -1, -1):
        scale = 1 / likelihood[i]
        for new in range(size):
            ahead[new] = emissions[row[i], new] * later[new] * scale
            posterior[i, new] = expected[i, new] * ahead[new]
            by_row[row[i], new] += posterior[i, new]
        for old in range(size):
            if first[i]:
                later[old] = 1.0
                counts[site[i], size, old] += posterior[i, old]
                continue
            total, belief = 0.0, expected[i - 1, old] * emissions[row[i - 1], old] / likelihood[i - 1]
            for new in range(size):
                total += moves[site[i], old, new] * ahead[new]
                counts[site[i], old, new] += belief * moves[site[i], old, new] * ahead[new]
            later[old] = total
    return posterior, by_row, counts
