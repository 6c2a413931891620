"""A Gaussian stand-in for each task's likelihood, which needs no planning."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtirl_algos.tabular.likelihood import SufficientStatistics
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray, IntArray


class Expansion(NamedTuple):
    """Each task's objective to second order around a centre. `precision` is minus the Hessian, of shape (K, D, D)."""

    centre: FloatArray
    value: FloatArray
    gradient: FloatArray
    precision: FloatArray


class Quadratic(Objective):
    """An `expansion` of the `rows` of `whole`, by default all. What that cannot answer goes to the objective itself."""

    has_hessians = True

    def __init__(self, whole: Objective, expansion: Expansion, rows: IntArray | None = None) -> None:
        self._whole, self.expansion, self._rows = whole, expansion, rows
        self.shape = self.n_tasks, self.n_features = expansion.centre.shape
        self.cost, self._repeated = expansion.precision.size, {}
        self.scales, self.levels = whole.scales, whole.levels

    @cached_property
    def exact(self) -> Objective:
        return self._whole if self._rows is None else self._whole.select(self._rows)

    @property
    def statistics(self) -> list[SufficientStatistics]:  # type: ignore[override]
        return self.exact.statistics

    @property
    def pooled(self) -> Objective:
        return self if self.n_tasks == 1 else self.exact.pooled

    def select(self, tasks: IntArray) -> Quadratic:
        rows = tasks if self._rows is None else self._rows[tasks]
        return Quadratic(self._whole, Expansion(*(part[tasks] for part in self.expansion)), rows)

    def rough(self) -> Objective:
        return self

    def __call__(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        centre, value, gradient, precision = self.expansion
        fall = np.matvec(precision, weights - centre)
        return value + np.vecdot(gradient - fall / 2, weights - centre), gradient - fall

    def curvature(self, weights: FloatArray, observed: bool = False) -> Callable[[FloatArray], FloatArray]:
        return lambda change: np.matvec(self.expansion.precision, change)

    def information(self, weights: FloatArray, observed: bool = False, among: IntArray | None = None) -> FloatArray:
        return self.expansion.precision if among is None else self.expansion.precision[:, among[:, None], among]

    def dynamics_noise(
        self, weights: FloatArray, change: sparse.csr_array, absent: IntArray
    ) -> tuple[FloatArray, float]:
        return self.exact.dynamics_noise(weights, change, absent)
