"""The posterior over all tasks' weights.

The model is θ_k = μ_k + L z_k with z_k ~ N(0, I). The means are either the prior's own, or shared and unknown:
μ_k = prior.mean + L Σ_p X_kp m_p, where the design X has a column of ones and one for each covariate. A *point* has
shape (P + K, D): each m_p, then each z_k.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray

# A variance that only keeps an estimate finite, per unit of a feature's range.
WEAK_VARIANCE = 100.0


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """An objective under a prior.

    Args:
        mean_variance: shape (D,). It makes the mean a shared unknown.
        covariates: shape (K, Q). That mean is then linear in them.
        slope_variance: shape (D,): the prior variance of their slopes, in place of the default.
    """

    objective: Objective
    prior: LowRankNormal
    mean_variance: FloatArray | None = None
    covariates: FloatArray | None = None
    slope_variance: FloatArray | None = None

    @cached_property
    def design(self) -> FloatArray:
        """Shape (K, P): ones, then orthogonal columns of unit variance that span the covariates."""
        ones = np.ones((self.objective.n_tasks, 1))
        if self.covariates is None:
            return ones
        centred = self.covariates - self.covariates.mean(axis=0)
        scaled = centred / np.maximum(np.abs(self.covariates).max(axis=0), 1e-300)
        return np.hstack([ones, np.sqrt(len(ones)) * linalg.orth(scaled, 1e-9)])

    @property
    def regressors(self) -> FloatArray:
        """Shape (K, 1 + Q): ones, then the covariates as they were given."""
        ones = np.ones((self.objective.n_tasks, 1))
        return ones if self.covariates is None else np.hstack([ones, self.covariates])

    @cached_property
    def regression(self) -> FloatArray:
        """Shape (1 + Q, K): least squares, from a number for each task to an intercept and the covariates' slopes."""
        sizes = np.maximum(np.abs(self.regressors).max(axis=0), 1e-300)
        return np.linalg.pinv(self.regressors / sizes, 1e-9) / sizes[:, None]

    @cached_property
    def term_variance(self) -> FloatArray:
        """Shape (P, D): the prior variances of the shared mean, and of its slope along each column of the design."""
        assert self.mean_variance is not None
        if (slopes := self.slope_variance) is None:
            # A history's many weights need their slopes shrunk as firmly as their differences between tasks.
            slopes = np.where(self.objective.levels > 0, self.prior.variance, WEAK_VARIANCE / self.objective.scales**2)
        return np.vstack([self.mean_variance, *[slopes] * (self.n_terms - 1)])

    @property
    def n_terms(self) -> int:
        return self.design.shape[1]

    def split(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """m and z, for points on the last two axes."""
        return points[..., : self.n_terms, :], points[..., self.n_terms :, :]

    def point(self, means: FloatArray, weights: FloatArray) -> FloatArray:
        terms = self.design.T @ np.broadcast_to(means - self.prior.mean, weights.shape) / len(weights)
        return self.prior.pull(np.vstack([terms, weights - means]), -1)

    def origin(self) -> FloatArray:
        return np.zeros((self.n_terms + self.objective.n_tasks, self.objective.n_features))

    def means(self, point: FloatArray) -> FloatArray:
        return self.prior.mean + self.design @ self.prior.color(self.split(point)[0])

    def weights(self, point: FloatArray) -> FloatArray:
        return self.prior.mean + self.spread(point)

    def spread(self, points: FloatArray) -> FloatArray:
        """The linear part of `weights`, for points on the last two axes."""
        terms, own = self.split(points)
        return self.prior.color(self.for_tasks(terms) + own)

    def for_tasks(self, terms: FloatArray) -> FloatArray:
        """X m. Without covariates, one row stands for all tasks."""
        return terms if self.n_terms == 1 else self.design @ terms

    def gather(self, gradients: FloatArray) -> FloatArray:
        """The transpose of `spread`."""
        own = self.prior.pull(gradients)
        return np.concatenate([self.design.T @ own, own], axis=-2)

    def precision(self, points: FloatArray) -> FloatArray:
        """Multiply by the prior's precision."""
        out = points * (not self.prior.flat)
        if self.mean_variance is not None:
            self.split(out)[0][:] = self.prior.pull(self.prior.color(self.split(points)[0]) / self.term_variance)
        return out

    def log_density(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Σ_k f_k(θ_k) − ½ Σ_k ‖z_k‖² − the mean's penalty, and its gradient."""
        values, gradients = self.objective(self.weights(point))
        pull = self.precision(point)
        return float(values.sum() - np.vdot(point, pull) / 2), self.gather(gradients) - pull
