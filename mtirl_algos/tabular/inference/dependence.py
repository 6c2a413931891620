"""How far decisions are from independent, from the scatter of the gradients of whole subjects, episodes or blocks."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from mtirl_envs.arrays import FloatArray, IntArray

LEAST_DEGREES = 9


@dataclass(frozen=True, eq=False)
class Dependence:
    """The middle of a sandwich estimator, pooled over tasks.

    Args:
        scatter: shape (D, D): Σ g gᵀ over the units, where g is a unit's gradient less its share of its task's.
        shares: shape (K,): the share of each task's information that `scatter` would hold under independence.
        degrees: its degrees of freedom. They are 0 if there are too few units to tell.
    """

    scatter: FloatArray
    shares: FloatArray
    degrees: int

    @classmethod
    def unknown(cls) -> Dependence:
        return cls(np.zeros((0, 0)), np.zeros(0), 0)

    @classmethod
    def absent(cls, shape: tuple[int, ...]) -> Dependence:
        """For weights of this `shape`, where each unit is one decision and so has none to depend on."""
        return cls(np.zeros((shape[1], shape[1])), np.zeros(shape[0]), LEAST_DEGREES)

    @classmethod
    def measure(cls, gradients: FloatArray, sizes: FloatArray, task: IntArray, n_tasks: int) -> Dependence:
        """From each unit's gradient (n, D), its number of decisions and its task."""
        share = sizes / np.bincount(task, sizes)[task]
        totals = sparse.csr_array((np.ones(len(task)), (task, range(len(task))))) @ gradients
        centred = gradients - share[:, None] * totals[task]
        shares = np.bincount(task, share * (1 - share), n_tasks)
        return cls(centred.T @ centred, shares, len(task) - len(np.unique(task)))

    def inflation(self, directions: FloatArray, expected: FloatArray) -> FloatArray:
        """The scatter along each row against the `expected` one, with Student's allowance for few units.

        It is at least 1, since a direction that only a few units inform has little scatter left once it is fitted.
        """
        seen, model = (np.vecdot(directions @ matrix, directions) for matrix in (self.scatter, expected))
        allowance = (special.stdtrit(self.degrees, 0.975) / special.ndtri(0.975)) ** 2
        informed = model > 1e-9 * (np.square(directions) @ np.abs(expected.diagonal()))
        return np.maximum(allowance * informed * seen / np.where(informed, model, 1), 1)
