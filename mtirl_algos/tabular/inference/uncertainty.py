"""Standard errors, from the Laplace approximation with the observed Hessian.

A reward is identified only up to shaping and a constant, and only where the demonstrations go. A quantity that the
data leave open has an infinite standard error, however narrow the prior makes its posterior.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.tabular.inference.dependence import Dependence
from mtirl_algos.tabular.inference.fit import Fit
from mtirl_algos.tabular.inference.laplace import DynamicsError, Hessians, Laplace
from mtirl_algos.tabular.inference.population import Population, Terms
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

DEFAULT_MAX_FEATURES, MAX_FEATURES = 300, 5000


@dataclass(frozen=True, eq=False)
class Errors:
    """Each array has shape (K, D).

    Args:
        absolute: the standard error of each weight.
        group: the first of the features whose differences from this one are identified.
        difference: the weight less its group's mean, which is identified even where the weights are not.
        relative: that difference's standard error.
    """

    absolute: FloatArray
    group: IntArray
    difference: FloatArray
    relative: FloatArray


def check_error_size(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(f"Standard errors are limited to {MAX_FEATURES:,} features, and there are {n_features:,}.")


class Uncertainty:
    """The standard errors of a fit: `errors` has every weight's, and `std_error` any linear combination's.

    Args:
        fit: a fit by likelihood.
        dynamics: how well they are known, if they were estimated.
        dependence: how far the decisions are from independent. Without it, they are taken to be.
        missing: shape (n, K, D): further errors of one standard deviation, as from not knowing the modes.

    Raises:
        InputError: past 5,000 features.
    """

    @serial_blas()
    def __init__(
        self,
        fit: Fit,
        dynamics: DynamicsError | None = None,
        dependence: Dependence | None = None,
        missing: FloatArray | None = None,
    ) -> None:
        check_error_size(fit.weights.shape[1])
        self._weights, shift = fit.weights, np.zeros_like(fit.weights) if fit.shift is None else fit.shift
        self._shifts = np.stack([shift, *(() if missing is None else missing)], axis=-1)
        self._places: dict[int, tuple[Laplace, int]] = {}
        self._population: tuple[Population, Laplace] | None = None
        self._dependence, self._dynamics = dependence, dynamics
        self._hessians = [(group, Hessians(group.mode.hierarchy.objective, group.mode.weights)) for group in fit.groups]
        for group, hessians in self._hessians:
            mode, tasks, population = group.mode, group.tasks, None
            reach = np.sqrt(mode.hierarchy.prior.variance) * fit.learned
            if group is fit.population:
                population = Population(group, hessians, self.inflation)
                if fit.learned and not group.simulated:
                    group = group._replace(mode=population.widened())
                    # A few tasks that agree on a large weight do not show that every task has it.
                    reach = np.sqrt(fit.prior.variance + mode.mean**2 / len(fit.weights))
            # An interval around the estimate must reach where a second opinion has the task.
            second = group.doubtful or group.mode is not mode
            offset = (group.mode.weights - fit.weights[tasks[: len(mode.weights)]]) * second
            shared: Laplace | None = self._population[1] if self._population else None
            laplace = Laplace(group, hessians, reach, offset, dynamics, self.inflation, shared)
            self._population = (population, laplace) if population else self._population
            self._places |= {int(task): (laplace, row % len(mode.weights)) for row, task in enumerate(tasks)}

    @cached_property
    def _expected_scatter(self) -> FloatArray:
        assert self._dependence is not None
        shares = self._dependence.shares
        return np.sum(
            [hessians.total(shares[group.tasks]) for group, hessians in self._hessians if not group.doubtful], axis=0
        )

    def inflation(self, directions: FloatArray) -> FloatArray:
        """For each row, how many times the model's variance the gradients have along it. It is at least 1."""
        if not (self._dependence and self._dependence.degrees):
            return np.ones(len(directions))
        return self._dependence.inflation(directions, self._expected_scatter)

    @serial_blas()
    def std_errors(self, coefficients: Mapping[int, FloatArray]) -> FloatArray:
        """Shape (n,): the standard errors of Σ_k coefficients[k] θ_k, where each coefficients[k] has shape (n, D)."""
        merged: dict[Laplace, dict[int, FloatArray]] = {}
        for task, vectors in coefficients.items():
            laplace, row = self._places[task]
            rows = merged.setdefault(laplace, {})
            rows[row] = rows.get(row, 0) + vectors
        shift = sum(vectors @ self._shifts[task] for task, vectors in coefficients.items())
        return np.sqrt(np.square(shift).sum(axis=-1) + sum(laplace.variance(rows) for laplace, rows in merged.items()))

    def std_error(self, coefficients: Mapping[int, FloatArray]) -> float:
        """The standard error of Σ_k coefficients[k] · θ_k."""
        return float(self.std_errors({task: vector[None] for task, vector in coefficients.items()})[0])

    @cached_property
    @serial_blas()
    def errors(self) -> Errors:
        found = {place: place[0].errors(place[1]) for place in dict.fromkeys(self._places.values())}
        rows = [found[self._places[task]] for task in range(len(self._weights))]
        absolute, group, relative = map(np.array, zip(*rows, strict=True))

        def centred(values: FloatArray) -> FloatArray:
            return values - [np.bincount(g, row)[g] / np.bincount(g)[g] for g, row in zip(group, values, strict=True)]

        for shift in np.moveaxis(self._shifts, -1, 0):
            absolute, relative = np.hypot(absolute, shift), np.hypot(relative, centred(shift))
        return Errors(absolute, group, centred(self._weights), relative)

    @cached_property
    @serial_blas()
    def population(self) -> Terms:
        """The shared mean, the covariates' slopes and the spread between tasks, of a fit that learned them."""
        assert self._population is not None
        population, laplace = self._population
        shifts = self._shifts[population.tasks]
        if self._dynamics:
            moved, attenuation = laplace.shifts
            moved = laplace.prior.color(moved.swapaxes(1, 2)).swapaxes(1, 2) / np.sqrt(moved.shape[2])
            shifts = np.concatenate([shifts, moved, attenuation * self._weights[population.tasks, :, None]], axis=2)
        return population.terms(laplace, shifts, robust=self._dependence is not None)
