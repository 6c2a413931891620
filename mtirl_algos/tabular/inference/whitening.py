"""The tasks' Fisher information, and coordinates in which the posterior is nearly round."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray, IntArray

# The stand-in for a flat prior's curvature, which keeps steps finite along directions that the data leave free.
_FLAT_DAMPING = 0.05
_MAX_EXACT_FEATURES, _MAX_EXACT_ENTRIES = 256, 1_500_000
_MAX_POOLED_FEATURES, _MAX_POOLED_COST = 1024, 100_000_000
# How many times its prior's precision the data must give a weight, for it to join a block.
_WELL_INFORMED = 10


@dataclass(frozen=True, eq=False)
class Information:
    """Each task's Fisher information, or as much of it as is affordable: task k's is about share[k] · values.

    Args:
        values: shape (K, D, D) if `exact`; else all tasks' together, (1, D, D), or only its diagonal, (1, D).
        block: beside a diagonal, the best informed features and their own matrix, which only guides searches.
    """

    values: FloatArray
    share: FloatArray
    exact: bool = False
    block: tuple[IntArray, FloatArray] | None = None

    @staticmethod
    def can_be_exact(objective: Objective) -> bool:
        n_tasks, size = objective.shape
        small = size <= _MAX_EXACT_FEATURES and n_tasks * size**2 <= _MAX_EXACT_ENTRIES
        return objective.has_hessians or (small and Information.can_be_dense(objective))

    @staticmethod
    def can_be_dense(objective: Objective) -> bool:
        size = objective.n_features
        return size <= 32 or (
            size <= _MAX_POOLED_FEATURES and size * objective.cost / objective.n_tasks <= _MAX_POOLED_COST
        )

    @classmethod
    def price(cls, objective: Objective) -> int:
        """Roughly how many gradients take as long as measuring, and whitening by the result."""
        n_tasks, size = objective.shape
        if not cls.can_be_dense(objective):
            return 30
        measured = n_tasks if cls.can_be_exact(objective) else 1
        return int(measured * (size / 2 / n_tasks + size**3 / 15 / (objective.cost + 20_000)))

    @classmethod
    def blank(cls, objective: Objective) -> Information:
        return cls(np.zeros((1, objective.n_features)), np.ones(objective.n_tasks))

    @classmethod
    def measure(cls, objective: Objective, weights: FloatArray) -> Information:
        if cls.can_be_exact(objective):
            return cls(objective.information(weights), np.ones(len(weights)), exact=True)
        share = _shares(objective)
        centre = (share @ weights)[None]
        if cls.can_be_dense(objective):
            return cls(objective.pooled.information(centre), share)
        return cls(np.mean([objective.pooled.score_noise(centre, seed) ** 2 for seed in range(8)], axis=0), share)

    def shared_by(self, objective: Objective) -> Information:
        """This pooled information, for the tasks among which `objective` divides the same decisions."""
        return replace(self, share=_shares(objective))

    def with_block(self, hierarchy: Hierarchy, weights: FloatArray, size: int | None = None) -> Information:
        """Where well-informed weights can stand in for each other, a diagonal leaves a search a narrow valley."""
        variance = hierarchy.prior.variance + (0 if hierarchy.mean_variance is None else hierarchy.mean_variance)
        strengths = self.values[0] * variance
        size = size or int(np.clip(np.count_nonzero(strengths > _WELL_INFORMED), 1, _MAX_POOLED_FEATURES))
        among = np.sort(np.argsort(-strengths)[:size])
        return replace(
            self, block=(among, hierarchy.objective.pooled.information((self.share @ weights)[None], among=among))
        )

    @property
    def dense(self) -> bool:
        return self.values.ndim == 3


def _shares(objective: Objective) -> FloatArray:
    return (objective.n_decisions + 1e-9) / (objective.n_decisions + 1e-9).sum()


class Whitening:
    """The factor R of the posterior's approximate covariance R Rᵀ over points.

    Given the mean, z_k has precision I + Lᵀ F_k L, whose eigenvectors are `axes`, and it moves against the mean by
    G_k = I − (I + Lᵀ F_k L)⁻¹, whose eigenvalues are `gain`: how far the data, not the prior, decide each direction.
    """

    def __init__(self, hierarchy: Hierarchy, information: Information) -> None:
        self.hierarchy, self.information = hierarchy, information
        prior = hierarchy.prior
        self.axes: FloatArray | None = None
        if information.dense:
            strengths, self.axes = np.linalg.eigh(prior.pull_matrix(information.values))
        else:
            strengths = information.values * prior.variance
        strengths = np.maximum(strengths, 0) * information.share[:, None]
        self.precision = strengths + (_FLAT_DAMPING if prior.flat else 1)
        self.gain = strengths / self.precision
        self._deviation = self.precision**-0.5

    def select(self, tasks: IntArray) -> Whitening:
        """For these tasks alone, with the same axes. The mean must be given."""
        selected, (objective, prior) = copy(self), (self.hierarchy.objective, self.hierarchy.prior)
        selected.hierarchy = Hierarchy(objective.select(tasks), prior.select(tasks))
        selected.precision, selected.gain, selected._deviation = (
            part[tasks] for part in (self.precision, self.gain, self._deviation)
        )
        selected._block = None
        if self.information.exact:
            assert self.axes is not None
            selected.axes = self.axes[tasks]
        return selected

    def from_axes(self, x: FloatArray) -> FloatArray:
        return x if self.axes is None else _rotate(x, self.axes.swapaxes(1, 2))

    def to_axes(self, x: FloatArray) -> FloatArray:
        return x if self.axes is None else _rotate(x, self.axes)

    @cached_property
    def mean_root(self) -> FloatArray:
        """For each m_p, a triangular or diagonal factor of its covariance. It is zero where the mean is given.

        The design's columns are orthogonal, so the terms are nearly independent, and are taken to be.
        """
        hierarchy, prior = self.hierarchy, self.hierarchy.prior
        if hierarchy.mean_variance is None:
            return np.zeros((1, len(prior.variance)))
        if self.axes is None:
            return (np.square(hierarchy.design).T @ self.gain + prior.variance / hierarchy.term_variance) ** -0.5
        roots = []
        for column, variance in zip(hierarchy.design.T, hierarchy.term_variance, strict=True):
            gain = self.gain * np.square(column)[:, None]
            gain = gain if self.information.exact else gain.sum(axis=0, keepdims=True)
            precision = np.tensordot(self.axes * gain[:, None], self.axes, ([0, 2], [0, 2]))
            precision += prior.pull_matrix(np.diag(1 / variance))
            roots.append(linalg.lapack.dtrtri(linalg.cholesky(precision + 1e-13 * np.eye(len(variance))))[0])
        return np.array(roots)

    def expand(self, y: FloatArray) -> FloatArray:
        """R y."""
        root, (terms, own) = self.mean_root, self.hierarchy.split(y)
        terms, own = _rotate(terms, root.swapaxes(1, 2)) if root.ndim == 3 else terms * root, own * self._deviation
        if self.hierarchy.mean_variance is not None:
            own -= self.gain * self.to_axes(self.hierarchy.for_tasks(terms))
        found = np.concatenate([terms, self.from_axes(own)], axis=-2)
        if self._block:
            found[..., self._block[0]] = self._block[1].expand(y[..., self._block[0]])
        return found

    def contract(self, gradient: FloatArray) -> FloatArray:
        """Rᵀ g."""
        root, design, (terms, own) = self.mean_root, self.hierarchy.design, self.hierarchy.split(gradient)
        own = self.to_axes(own)
        if self.hierarchy.mean_variance is not None:
            moved = self.gain * own
            terms = terms - (
                design.T @ self.from_axes(moved) if self.information.exact else self.from_axes(design.T @ moved)
            )
        terms = _rotate(terms, root) if root.ndim == 3 else terms * root
        found = np.concatenate([terms, own * self._deviation], axis=-2)
        if self._block:
            found[..., self._block[0]] = self._block[1].contract(gradient[..., self._block[0]])
        return found

    @cached_property
    def _block(self) -> tuple[IntArray, Whitening] | None:
        if self.information.block is None:
            return None
        (among, values), whole = self.information.block, self.hierarchy
        part = replace(whole, prior=LowRankNormal.diagonal(whole.prior.variance[among], flat=whole.prior.flat))
        if whole.mean_variance is not None:
            variances = whole.term_variance[:, among]
            part = replace(part, mean_variance=variances[0], slope_variance=variances[-1])
        return among, Whitening(part, Information(values, self.information.share))

    def deviations(self, noise: FloatArray) -> FloatArray:
        """From standard normal `noise`, (..., K, D), to deviations from the mode's weights, given the means."""
        return self.hierarchy.prior.color(self.from_axes(self.to_axes(noise) * self._deviation))

    def occam(self) -> FloatArray:
        """Shape (K,): each task's term in the Laplace evidence, −½ log det(I + Lᵀ F_k L)."""
        return -0.5 * np.log(self.precision).sum(axis=1)


def _rotate(x: FloatArray, matrices: FloatArray) -> FloatArray:
    """Multiply each task's row by its own matrix, or all rows by the only one."""
    if len(matrices) == 1:
        return (x.reshape(-1, x.shape[-1]) @ matrices[0]).reshape(x.shape)
    # All of a task's rows go into one product, since reading its matrix takes the time.
    rows = x.reshape(-1, *x.shape[-2:]).swapaxes(0, 1) @ matrices
    return rows.swapaxes(0, 1).reshape(*x.shape[:-2], *matrices.shape[:2])
