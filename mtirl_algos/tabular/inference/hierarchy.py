"""The posterior over all tasks' weights, and coordinates in which it is nearly round.

The model is θ_k = μ + L z_k with z_k ~ N(0, I). The mean μ is either the prior's own, or shared and unknown:
μ = prior.mean + L m, with a variance of its own. A *point* has shape (K + 1, D): m, then each z_k.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray

# The stand-in for a flat prior's curvature, which keeps steps finite along directions that the data leave free.
_FLAT_DAMPING = 0.05
_MAX_EXACT_FEATURES, _MAX_EXACT_ENTRIES = 256, 1_500_000
_MAX_POOLED_FEATURES, _MAX_POOLED_COST = 1024, 100_000_000


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """An objective under a prior. `mean_variance`, of shape (D,), makes the mean a shared unknown."""

    objective: Objective
    prior: LowRankNormal
    mean_variance: FloatArray | None = None

    def point(self, mean: FloatArray, weights: FloatArray) -> FloatArray:
        return self.prior.pull(np.vstack([mean - self.prior.mean, weights - mean]), -1)

    def origin(self) -> FloatArray:
        return np.zeros((self.objective.n_tasks + 1, self.objective.n_features))

    def mean(self, point: FloatArray) -> FloatArray:
        return self.prior.mean + self.prior.color(point[0])

    def weights(self, point: FloatArray) -> FloatArray:
        return self.prior.mean + self.spread(point)

    def spread(self, points: FloatArray) -> FloatArray:
        """The linear part of `weights`, for points on the last two axes."""
        return self.prior.color(points[..., :1, :] + points[..., 1:, :])

    def gather(self, gradients: FloatArray) -> FloatArray:
        """The transpose of `spread`."""
        own = self.prior.pull(gradients)
        return np.concatenate([own.sum(axis=-2, keepdims=True), own], axis=-2)

    def precision(self, points: FloatArray) -> FloatArray:
        """Multiply by the prior's precision."""
        out = points * (not self.prior.flat)
        if self.mean_variance is not None:
            out[..., 0, :] = self.prior.pull(self.prior.color(points[..., 0, :]) / self.mean_variance)
        return out

    def log_density(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Σ_k f_k(θ_k) − ½ Σ_k ‖z_k‖² − the mean's penalty, and its gradient."""
        values, gradients = self.objective(self.weights(point))
        pull = self.precision(point)
        return float(values.sum() - np.vdot(point, pull) / 2), self.gather(gradients) - pull


@dataclass(frozen=True, eq=False)
class Information:
    """Each task's Fisher information, or as much of it as is affordable: task k's is about share[k] · values.

    Args:
        values: shape (K, D, D) if `exact`; else all tasks' together, (1, D, D), or only its diagonal, (1, D).
    """

    values: FloatArray
    share: FloatArray
    exact: bool = False

    @staticmethod
    def can_be_exact(objective: Objective) -> bool:
        n_tasks, size = objective.shape
        small = size <= _MAX_EXACT_FEATURES and n_tasks * size**2 <= _MAX_EXACT_ENTRIES
        return small and Information.can_be_dense(objective)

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
        share = (objective.n_decisions + 1e-9) / (objective.n_decisions + 1e-9).sum()
        centre = (share @ weights)[None]
        if cls.can_be_dense(objective):
            return cls(objective.pooled.information(centre), share)
        return cls(np.mean([objective.pooled.score_noise(centre, seed) ** 2 for seed in range(8)], axis=0), share)

    @property
    def dense(self) -> bool:
        return self.values.ndim == 3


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

    def from_axes(self, x: FloatArray) -> FloatArray:
        return x if self.axes is None else _rotate(x, self.axes.swapaxes(1, 2))

    def to_axes(self, x: FloatArray) -> FloatArray:
        return x if self.axes is None else _rotate(x, self.axes)

    @cached_property
    def mean_root(self) -> FloatArray:
        """A triangular or diagonal factor of the covariance of m. It is zero where the mean is given."""
        prior, variance = self.hierarchy.prior, self.hierarchy.mean_variance
        if variance is None:
            return np.zeros(len(prior.mean))
        if self.axes is None:
            return (self.gain.sum(axis=0) + prior.variance / variance) ** -0.5
        gain = self.gain if self.information.exact else self.gain.sum(axis=0, keepdims=True)
        precision = np.tensordot(self.axes * gain[:, None], self.axes, ([0, 2], [0, 2]))
        precision += prior.pull_matrix(np.diag(1 / variance))
        return linalg.lapack.dtrtri(linalg.cholesky(precision + 1e-13 * np.eye(len(variance))))[0]

    def expand(self, y: FloatArray) -> FloatArray:
        """R y."""
        root, own = self.mean_root, y[..., 1:, :] * self._deviation
        mean = y[..., :1, :] @ root.T if root.ndim == 2 else y[..., :1, :] * root
        if self.hierarchy.mean_variance is not None:
            own -= self.gain * self.to_axes(mean)
        return np.concatenate([mean, self.from_axes(own)], axis=-2)

    def contract(self, gradient: FloatArray) -> FloatArray:
        """Rᵀ g."""
        root, mean, own = self.mean_root, gradient[..., :1, :], self.to_axes(gradient[..., 1:, :])
        if self.hierarchy.mean_variance is not None:
            moved = self.gain * own
            moved = moved if self.information.exact else moved.sum(axis=-2, keepdims=True)
            mean = mean - self.from_axes(moved).sum(axis=-2, keepdims=True)
        return np.concatenate([mean @ root if root.ndim == 2 else mean * root, own * self._deviation], axis=-2)

    def occam(self) -> FloatArray:
        """Shape (K,): each task's term in the Laplace evidence, −½ log det(I + Lᵀ F_k L)."""
        return -0.5 * np.log(self.precision).sum(axis=1)


def _rotate(x: FloatArray, matrices: FloatArray) -> FloatArray:
    """Multiply each task's row by its own matrix, or all rows by the only one."""
    if len(matrices) == 1:
        return (x.reshape(-1, x.shape[-1]) @ matrices[0]).reshape(x.shape)
    return (x[..., None, :] @ matrices)[..., 0, :]
