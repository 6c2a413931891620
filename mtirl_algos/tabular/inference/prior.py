"""A Gaussian over reward weights, with a diagonal plus low-rank covariance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtirl_envs.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LowRankNormal:
    """N(mean, Σ), where Σ = diag(variance) + factors · factorsᵀ = L Lᵀ.

    Args:
        mean: shape (D,), or (K, D) if each task has its own.
        variance: shape (D,).
        factors: shape (D, rank).
        flat: the prior is absent (λ = 0), and Σ only sets the units in which the optimiser works.
        slopes: shape (Q, D): how far a unit of each covariate moves the mean.
    """

    mean: FloatArray
    variance: FloatArray
    factors: FloatArray
    flat: bool = False
    slopes: FloatArray | None = None

    @classmethod
    def diagonal(cls, variance: FloatArray, mean: FloatArray | float = 0.0, flat: bool = False) -> LowRankNormal:
        return cls(np.zeros_like(variance) + mean, variance, np.empty((len(variance), 0)), flat)

    @classmethod
    def of_strength(cls, strength: float, scales: FloatArray, mean: FloatArray | float = 0.0) -> LowRankNormal:
        """The penalty ½ λ ‖θ − mean‖²."""
        if strength == 0:
            return cls.diagonal(1 / scales**2, mean, flat=True)
        return cls.diagonal(np.full(len(scales), 1 / strength), mean)

    def given(self, covariates: FloatArray | None) -> LowRankNormal:
        """The priors of tasks that have these covariates, of shape (K, Q)."""
        if self.slopes is None:
            return self
        assert covariates is not None
        return replace(self, mean=self.mean + covariates @ self.slopes, slopes=None)

    def select(self, tasks: IntArray) -> LowRankNormal:
        return self if self.mean.ndim == 1 else replace(self, mean=self.mean[tasks])

    def scaled(self, factor: float) -> LowRankNormal:
        """With the covariance multiplied by `factor`."""
        return replace(self, variance=self.variance * factor, factors=self.factors * np.sqrt(factor))

    @cached_property
    def _root(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """L = diag(deviation) (I + Q diag(stretch − 1) Qᵀ), where Q has orthonormal columns."""
        deviation = np.sqrt(self.variance)
        axes, lengths, _ = np.linalg.svd(self.factors / deviation[:, None], full_matrices=False)
        return deviation, axes, np.hypot(1, lengths)

    @property
    def log_determinant(self) -> float:
        deviation, _, stretch = self._root
        return 2 * float(np.log(deviation).sum() + np.log(stretch).sum())

    def _stretch(self, x: FloatArray, power: int) -> FloatArray:
        _, axes, stretch = self._root
        return x + (x @ axes * (stretch**power - 1)) @ axes.T if len(stretch) else x

    def color(self, z: FloatArray, power: int = 1) -> FloatArray:
        """L z along the last axis, which turns standard normal draws into deviations. With `power` −1, L⁻ᵀ z."""
        return self._stretch(z, power) * self._root[0] ** power

    def pull(self, x: FloatArray, power: int = 1) -> FloatArray:
        """Lᵀ x, which carries a gradient back through `color`. With `power` −1, L⁻¹ x, which undoes `color`."""
        return self._stretch(x * self._root[0] ** power, power)

    def pull_matrix(self, matrices: FloatArray) -> FloatArray:
        """Lᵀ M L for symmetric matrices on the last two axes."""
        return self.pull(self.pull(matrices).swapaxes(-1, -2))
