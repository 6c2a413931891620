"""Standard errors, from the Laplace approximation with the observed Hessian.

A reward is identified only up to shaping and a constant, and only where the demonstrations go. A quantity that the
data leave open has an infinite standard error, however narrow the prior makes its posterior.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.tabular.inference.empirical_bayes import SPREAD_CAUTION
from mtirl_algos.tabular.inference.fit import Fit
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.errors import InputError

DEFAULT_MAX_FEATURES, MAX_FEATURES = 300, 5000
# A direction is flat if its information is below the first share of the greatest. A contrast is left open if it has
# more than the second share in flat directions, or if the data leave it more than the third of its prior variance.
_FLAT, _OPEN, _UNINFORMED = 1e-10, 1e-6, 0.9
_CLEAR_FALL = 4.0
_BATCH_ENTRIES, _KEPT_ENTRIES, _DRAWN_ENTRIES = 1_000_000, 20_000_000, 2_000_000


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


@dataclass(frozen=True, eq=False)
class DynamicsError:
    """How well estimated dynamics are known.

    Args:
        moves: how many moves each row of the transitions rests on.
        absent: shape (S, A): the chance that a pair is not available after all.
    """

    moves: FloatArray
    absent: sparse.csr_array

    def draws(
        self, transitions: sparse.csr_array, n_draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[sparse.csr_array, IntArray]]:
        """Changes with the covariance of each row's estimate, (diag p − p pᵀ) / (moves + 1), and absent pairs."""
        row = np.repeat(np.arange(transitions.shape[0]), np.diff(transitions.indptr))
        spread, doubts = np.sqrt(transitions.data / (self.moves[row] + 1)), self.absent.tocoo()
        pairs = np.ravel_multi_index((doubts.row, doubts.col), doubts.shape)
        for _ in range(n_draws):
            kicks = spread * rng.standard_normal(len(row))
            kicks -= transitions.data * np.bincount(row, kicks)[row]
            change = sparse.csr_array((kicks, transitions.indices, transitions.indptr), shape=transitions.shape)
            yield change, pairs[rng.random(len(pairs)) < doubts.data]


def check_error_size(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise InputError(f"Standard errors are limited to {MAX_FEATURES:,} features, and there are {n_features:,}.")


class Uncertainty:
    """The standard errors of a fit: `errors` has every weight's, and `std_error` any linear combination's.

    Args:
        fit: a fit by likelihood.
        dynamics: how well they are known, if they were estimated.

    Raises:
        InputError: past 5,000 features.
    """

    def __init__(self, fit: Fit, dynamics: DynamicsError | None = None) -> None:
        check_error_size(fit.weights.shape[1])
        self._weights, self._shift = fit.weights, np.zeros_like(fit.weights) if fit.shift is None else fit.shift
        self._places: dict[int, tuple[_Laplace, int]] = {}
        population = None
        for tasks, mode, _, doubtful in fit.groups:
            prior, reach = mode.hierarchy.prior, np.zeros(fit.weights.shape[1])
            if fit.learned and mode.hierarchy.mean_variance is not None:
                prior = fit.prior.scaled(SPREAD_CAUTION)
                # A few tasks that agree on a large weight do not show that every task has it.
                reach = np.sqrt(prior.variance + prior.mean**2 / len(fit.weights))
            elif fit.learned:
                reach = np.sqrt(prior.variance)
            # An interval around a doubtful task's estimate must reach where it would lie as an outlier.
            offset = (mode.weights[0] - fit.weights[tasks[0]]) * doubtful
            laplace = _Laplace(mode, prior, reach, offset, dynamics, population)
            population = laplace if mode.hierarchy.mean_variance is not None else population
            self._places |= {int(task): (laplace, row % len(mode.weights)) for row, task in enumerate(tasks)}

    @serial_blas()
    def std_error(self, coefficients: Mapping[int, FloatArray]) -> float:
        """The standard error of Σ_k coefficients[k] · θ_k."""
        merged: dict[_Laplace, dict[int, FloatArray]] = {}
        for task, vector in coefficients.items():
            laplace, row = self._places[task]
            rows = merged.setdefault(laplace, {})
            rows[row] = rows.get(row, 0) + vector[None]
        shift = sum(self._shift[task] @ vector for task, vector in coefficients.items())
        return float(np.sqrt(shift**2 + sum(laplace.variance(rows)[0] for laplace, rows in merged.items())))

    @cached_property
    @serial_blas()
    def errors(self) -> Errors:
        found = {place: place[0].errors(place[1]) for place in dict.fromkeys(self._places.values())}
        rows = [found[self._places[task]] for task in range(len(self._weights))]
        absolute, group, relative = map(np.array, zip(*rows, strict=True))

        def centred(values: FloatArray) -> FloatArray:
            return values - [np.bincount(g, row)[g] / np.bincount(g)[g] for g, row in zip(group, values, strict=True)]

        absolute, relative = np.hypot(absolute, self._shift), np.hypot(relative, centred(self._shift))
        return Errors(absolute, group, centred(self._weights), relative)


class _Laplace:
    """One posterior. In z, task k's covariance is C_k + C_k S C_k, with C_k given the mean and S the mean's own.

    Data may bound a weight on one side only, as when a task never visits a state that others like. The mode then leans
    on the bound, where the curvature is high and misleading, so such a weight's variance grows by its `reach` squared.

    An outlier has a posterior of its own, but what its `population` identifies is identified for it too.
    """

    def __init__(
        self,
        mode: Mode,
        prior: LowRankNormal,
        reach: FloatArray,
        offset: FloatArray,
        dynamics: DynamicsError | None,
        population: _Laplace | None,
    ) -> None:
        self._reach, self._offset, self._dynamics, self._population = reach, offset, dynamics, population
        self._objective, self._weights, self._prior = mode.hierarchy.objective, mode.weights, prior
        self._mean_variance = mode.hierarchy.mean_variance
        size = self._objective.n_features
        self._batch = max(_BATCH_ENTRIES // size**2, 1)
        self._conditionals = lru_cache(max(_KEPT_ENTRIES // (self._batch * size**2), 2))(self._measure_conditionals)
        self._flat = lru_cache(1)(self._measure_flat)

    def _measure_conditionals(self, batch: int) -> tuple[FloatArray, FloatArray]:
        tasks = np.arange(self._objective.n_tasks)[batch * self._batch : (batch + 1) * self._batch]
        objective, weights = self._objective.select(tasks), self._weights[tasks]
        hessians = objective.information(weights, observed=True)
        strengths, axes = np.linalg.eigh(self._prior.pull_matrix(hessians))
        if self._prior.flat:
            variances = 1 / np.maximum(strengths, _FLAT * strengths.max(axis=1, keepdims=True) + 1e-30)
        else:
            variances = 1 / (1 + np.maximum(strengths, 0))
        one_sided, best = np.zeros(weights.shape, dtype=bool), objective(weights)[0]
        # Two reaches away, the curvature predicts a clear fall in the likelihood. It is one-sided if none comes.
        steep = 2 * hessians.diagonal(axis1=1, axis2=2) * self._reach**2 > _CLEAR_FALL
        for feature in np.flatnonzero(steep.any(axis=0)):
            step = 2 * self._reach * (np.arange(len(self._reach)) == feature)
            fall = best - np.maximum(objective(weights + step)[0], objective(weights - step)[0])
            one_sided[:, feature] = steep[:, feature] & (fall < _CLEAR_FALL / 4)
        return axes * variances[:, None] @ axes.swapaxes(1, 2), one_sided * self._reach**2

    @cached_property
    def _mean_covariance(self) -> np.ndarray:
        assert self._mean_variance is not None
        n_tasks, size = self._objective.shape
        sums = thread_map(lambda batch: self._conditionals(batch)[0].sum(axis=0), range(-(-n_tasks // self._batch)))
        return np.linalg.inv(
            n_tasks * np.eye(size) - sum(sums) + self._prior.pull_matrix(np.diag(1 / self._mean_variance))
        )

    @cached_property
    def _shifts(self) -> tuple[FloatArray, float]:
        """What errors in the dynamics do to the weights.

        Returns:
            Shape (K, D, draws): how far they move, as L⁻¹ θ. And the share by which they shrink toward zero, as a
            regression's do under noisy regressors: the noise's share of the information along θ.
        """
        assert self._dynamics is not None
        rng, n_draws = np.random.default_rng(0), int(np.clip(_DRAWN_ENTRIES // self._weights.size, 16, 200))
        # Estimated dynamics are the same for all tasks.
        transitions = self._objective.statistics[0].features.mdp.transitions
        changes = self._dynamics.draws(transitions, n_draws, rng)
        falls, noise = zip(*(self._objective.dynamics_noise(self._weights, *draw) for draw in changes), strict=True)
        pulls = np.stack([self._prior.pull(fall) for fall in falls], axis=-1)
        signal = np.vdot(self._weights, self._objective.curvature(self._weights)(self._weights))

        def respond(pulls: FloatArray) -> FloatArray:
            batches = enumerate(np.split(pulls, range(self._batch, len(pulls), self._batch)))
            return np.concatenate([self._conditionals(batch)[0] @ part for batch, part in batches])

        if self._mean_variance is not None:
            pulls += self._mean_covariance @ respond(pulls).sum(axis=0)
        return respond(pulls), float(np.mean(noise) / (np.mean(noise) + signal + 1e-12))

    def _measure_flat(self, task: int | None) -> tuple[FloatArray, IntArray]:
        """The directions that one task's data, or all tasks', say nothing about, and the groups that follow."""
        scales = self._objective.scales
        if task is None:
            information = self._objective.pooled.information(self._weights.mean(axis=0, keepdims=True))
        else:
            information = self._objective.select(np.array([task])).information(self._weights[[task]])
        strengths, axes = np.linalg.eigh(information[0] / scales / scales[:, None])
        flat = axes[:, strengths <= _FLAT * strengths[-1] + 1e-12] / scales[:, None]
        overlap = flat @ flat.T
        apart = np.add.outer(overlap.diagonal(), overlap.diagonal()) - 2 * overlap
        return flat, (apart <= _OPEN * np.add.outer(scales**-2, scales**-2)).argmax(axis=1)

    def _flat_for(self, task: int) -> tuple[FloatArray, IntArray]:
        if self._population:
            return self._population._flat(None)
        return self._flat(task if self._mean_variance is None else None)

    def _is_open(self, task: int, contrasts: FloatArray) -> BoolArray:
        size = np.square(contrasts / self._objective.scales).sum(axis=1)
        return np.square(contrasts @ self._flat_for(task)[0]).sum(axis=1) > _OPEN * size

    def variance(self, contrasts: Mapping[int, FloatArray]) -> FloatArray:
        """Shape (n,): the variances of Σ_k contrasts[k] θ_k, where each contrasts[k] has shape (n, D)."""
        zeros = np.zeros(next(iter(contrasts.values())).shape)
        (variance, before, unbounded), through_mean = np.zeros((3, len(zeros))), zeros
        mean_covariance = None if self._mean_variance is None else self._mean_covariance
        for task, rows in contrasts.items():
            white = self._prior.pull(rows)
            conditional, extra = (part[task % self._batch] for part in self._conditionals(task // self._batch))
            moved = white @ conditional
            unbounded += np.square(rows) @ extra + np.square(rows @ self._offset)
            variance += np.where(self._is_open(task, rows), np.inf, (moved * white).sum(axis=1))
            before += np.square(white).sum(axis=1)
            through_mean = through_mean + moved
        if mean_covariance is not None:
            variance += (through_mean @ mean_covariance * through_mean).sum(axis=1)
            before += np.square(sum(contrasts.values())) @ self._mean_variance
            # Between tasks the prior is what the population shows, so a narrow one is a finding.
            before[np.abs(sum(contrasts.values())).sum(axis=1) == 0] = np.inf
        elif self._population:
            before += np.square(sum(contrasts.values())) @ self._population._mean_variance
        if not self._prior.flat:
            variance = np.where(variance > _UNINFORMED * before, np.inf, variance + unbounded)
        if self._dynamics is not None:
            moved, attenuation = self._shifts
            shifts = sum(self._prior.pull(rows) @ moved[task] for task, rows in contrasts.items())
            estimates = sum(rows @ self._weights[task] for task, rows in contrasts.items())
            variance += np.square(shifts).mean(axis=1) + np.square(attenuation * estimates)
        return variance

    def errors(self, task: int) -> tuple[FloatArray, IntArray, FloatArray]:
        group = self._flat_for(task)[1]
        same, identity = group[:, None] == group, np.eye(len(group))
        sizes = same.sum(axis=1)
        absolute, relative = np.sqrt(self.variance({task: np.vstack([identity, identity - same / sizes])})).reshape(
            2, -1
        )
        return absolute, group, np.where(sizes > 1, relative, np.inf)
