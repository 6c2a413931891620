"""One posterior's Gaussian approximation, with the observed Hessian, and the variance of any contrast under it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg, sparse

from mtirl_algos._runtime.threads import thread_map
from mtirl_algos.tabular.inference.heavy_tails import Group
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

# A direction is flat if its information is below the first share of the greatest. A contrast is left open if it has
# more than the second share in flat directions, or if the data leave it more than the third of its prior variance.
_FLAT, _OPEN, UNINFORMED = 1e-10, 1e-6, 0.9
# In nats. A mode that only leans on a bound is held there by the prior, which cannot make it as steep as the second.
_CLEAR_FALL, _CERTAIN_FALL = 4.0, 5000.0
_BATCH_ENTRIES, _KEPT_ENTRIES, _DRAWN_ENTRIES = 1_000_000, 20_000_000, 2_000_000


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


class Hessians:
    """Minus each task's Hessian, in `batches` of tasks, of which as many are kept as memory allows."""

    def __init__(self, objective: Objective, weights: FloatArray) -> None:
        self.size = max(_BATCH_ENTRIES // objective.n_features**2, 1)
        self.batches = np.split(np.arange(objective.n_tasks), range(self.size, objective.n_tasks, self.size))
        self.n_kept = max(_KEPT_ENTRIES // (self.size * objective.n_features**2), 2)
        self._objective, self.weights = objective, weights
        self.of = lru_cache(self.n_kept)(self._measure)

    def _measure(self, batch: int) -> FloatArray:
        tasks = self.batches[batch]
        return self._objective.select(tasks).information(self.weights[tasks], observed=True)

    def total(self, shares: FloatArray) -> FloatArray:
        return np.sum(self.map(lambda batch: np.tensordot(shares[self.batches[batch]], self.of(batch), 1)), axis=0)

    def map[T](self, function: Callable[[int], T]) -> list[T]:
        return thread_map(function, range(len(self.batches)))


def conditional_covariances(hessians: FloatArray, prior: LowRankNormal) -> FloatArray:
    """C_k = (I + Lᵀ H_k L)⁻¹: the covariance of each z_k, given the mean."""
    strengths, axes = np.linalg.eigh(prior.pull_matrix(hessians))
    if prior.flat:
        variances = 1 / np.maximum(strengths, _FLAT * strengths.max(axis=1, keepdims=True) + 1e-30)
    else:
        variances = 1 / (1 + np.maximum(strengths, 0))
    return axes * variances[:, None] @ axes.swapaxes(1, 2)


def flat_directions(objective: Objective, weights: FloatArray, prior: LowRankNormal) -> tuple[FloatArray, IntArray]:
    """The directions that one task's data say nothing about, and the first feature that each can be compared with.

    A history's weights can imitate the user's own features. Under a prior they are random effects around zero, which
    widen those features' errors but do not leave them open.
    """
    scales, own = objective.scales, objective.levels == 0
    information = objective.information(weights[None])[0] / scales / scales[:, None]
    flat = _null_space(information)
    if not (own.all() or prior.flat):
        flat = np.hstack([np.eye(len(own))[:, own] @ _null_space(information[own][:, own]), flat * ~own[:, None]])
    flat /= scales[:, None]
    overlap = flat @ flat.T
    apart = np.add.outer(overlap.diagonal(), overlap.diagonal()) - 2 * overlap
    return flat, (apart <= _OPEN * np.add.outer(scales**-2, scales**-2)).argmax(axis=1)


def _null_space(information: FloatArray) -> FloatArray:
    strengths, axes = np.linalg.eigh(information)
    return axes[:, strengths <= _FLAT * strengths[-1] + 1e-12]


def is_flat(flat: FloatArray, contrasts: FloatArray, scales: FloatArray) -> BoolArray:
    """Whether each row of `contrasts` has a part in the `flat` directions."""
    return np.square(contrasts @ flat).sum(axis=1) > _OPEN * np.square(contrasts / scales).sum(axis=1)


def term_information(design: FloatArray, conditionals: FloatArray) -> FloatArray:
    """Σ_k x_k x_kᵀ ⊗ (I − C_k): what these tasks say about all the m_p, as one matrix."""
    n_terms, size = design.shape[1], conditionals.shape[1]
    blocks = np.tensordot(design[:, None] * design[..., None], np.eye(size) - conditionals, (0, 0))
    return blocks.swapaxes(1, 2).reshape(n_terms * size, -1)


def term_precision(variances: FloatArray, prior: LowRankNormal) -> FloatArray:
    """The prior precision of all the m_p, as one matrix, given each term's `variances` (P, D)."""
    return linalg.block_diag(*(prior.pull_matrix(np.diag(1 / row)) for row in variances))


class Laplace:
    """One posterior. In z, task k's covariance is C_k + C_k S_k C_k, with C_k given the mean and S_k that mean's own.

    Data may bound a weight on one side only, as when a task never visits a state that others like. The mode then leans
    on the bound, where the curvature is high and misleading, so such a weight's variance grows by its `reach` squared.

    An outlier has a posterior of its own, but what its `population` identifies is identified for it too.

    `inflation` gives, for rows u, how many times the model's variance the tasks' gradients have along them.
    """

    def __init__(
        self,
        group: Group,
        hessians: Hessians,
        reach: FloatArray,
        offset: FloatArray,
        dynamics: DynamicsError | None,
        inflation: Callable[[FloatArray], FloatArray],
        population: Laplace | None,
    ) -> None:
        self._reach, self._offset, self._dynamics, self._population = reach, offset, dynamics, population
        self._hierarchy, self._simulated, self._inflation = group.mode.hierarchy, group.simulated, inflation
        self._objective, self._weights, self.prior = self._hierarchy.objective, hessians.weights, self._hierarchy.prior
        self._shared, self._hessians = self._hierarchy.mean_variance is not None, hessians
        self._conditionals = lru_cache(hessians.n_kept)(self._measure_conditionals)
        self._flat = lru_cache(1)(self._measure_flat)

    def _measure_conditionals(self, batch: int) -> tuple[FloatArray, FloatArray]:
        tasks, hessians = self._hessians.batches[batch], self._hessians.of(batch)
        objective, weights = self._objective.select(tasks).rough(), self._weights[tasks]
        one_sided, best = np.zeros(weights.shape, dtype=bool), objective(weights)[0]
        # Two reaches away, the curvature predicts a clear fall in the likelihood. It is one-sided if none comes.
        predicted = 2 * hessians.diagonal(axis1=1, axis2=2) * self._reach**2
        steep = (predicted > _CLEAR_FALL) & (predicted < _CERTAIN_FALL)
        for feature in np.flatnonzero(steep.any(axis=0)):
            step = 2 * self._reach * (np.arange(len(self._reach)) == feature)
            fall = best - np.maximum(objective(weights + step)[0], objective(weights - step)[0])
            one_sided[:, feature] = steep[:, feature] & (fall < _CLEAR_FALL / 4)
        return conditional_covariances(hessians, self.prior), one_sided * self._reach**2

    @cached_property
    def term_covariance(self) -> FloatArray:
        """S: the covariance of all the m_p, as one matrix."""
        design, hessians = self._hierarchy.design, self._hessians
        if self._simulated:
            size = self._objective.n_features
            whiten = np.kron(design.T @ self._hierarchy.regressors / len(design), self.prior.pull(np.eye(size), -1).T)
            return whiten @ self._simulated.covariance @ whiten.T
        parts = hessians.map(
            lambda batch: term_information(design[hessians.batches[batch]], self._conditionals(batch)[0])
        )
        return np.linalg.inv(sum(parts) + term_precision(self._hierarchy.term_variance, self.prior))

    @cached_property
    def shifts(self) -> tuple[FloatArray, float]:
        """What errors in the dynamics do to the weights.

        Returns:
            Shape (K, D, draws): how far they move, as L⁻¹ θ. And the share by which they shrink toward zero, as a
            regression's do under noisy regressors: the noise's share of the information along θ.
        """
        assert self._dynamics is not None
        rng, n_draws = np.random.default_rng(0), int(np.clip(_DRAWN_ENTRIES // self._weights.size, 16, 200))
        # Estimated dynamics are the same for all tasks.
        features = self._objective.statistics[0].features
        changes = self._dynamics.draws(features.plain.transitions, n_draws, rng)
        if history := features.history:
            changes = (
                (history.unfold_matrix(one), np.flatnonzero(np.isin(history.rows(), gone))) for one, gone in changes
            )
        falls, noise = zip(*(self._objective.dynamics_noise(self._weights, *draw) for draw in changes), strict=True)
        pulls = np.stack([self.prior.pull(fall) for fall in falls], axis=-1)
        signal = np.vdot(self._weights, self._objective.curvature(self._weights)(self._weights))

        def respond(pulls: FloatArray) -> FloatArray:
            batches = enumerate(self._hessians.batches)
            return np.concatenate([self._conditionals(batch)[0] @ pulls[tasks] for batch, tasks in batches])

        if self._shared:
            design = self._hierarchy.design
            terms = self.term_covariance @ np.tensordot(design.T, respond(pulls), 1).reshape(-1, n_draws)
            pulls += np.tensordot(design, terms.reshape(design.shape[1], -1, n_draws), 1)
        return respond(pulls), float(np.mean(noise) / (np.mean(noise) + signal + 1e-12))

    def _measure_flat(self, task: int | None) -> tuple[FloatArray, IntArray]:
        """Of one task's data, or of all tasks'."""
        if task is None:
            return flat_directions(self._objective.pooled, self._weights.mean(axis=0), self.prior)
        return flat_directions(self._objective.select(np.array([task])), self._weights[task], self.prior)

    def _flat_for(self, task: int) -> tuple[FloatArray, IntArray]:
        if self._population:
            return self._population._flat(None)
        return self._flat(None if self._shared or self._objective.has_hessians else task)

    def is_open(self, task: int, contrasts: FloatArray) -> BoolArray:
        return is_flat(self._flat_for(task)[0], contrasts, self._objective.scales)

    def variance(self, contrasts: Mapping[int, FloatArray]) -> FloatArray:
        """Shape (n,): the variances of Σ_k contrasts[k] θ_k, where each contrasts[k] has shape (n, D)."""
        n_rows, size = next(iter(contrasts.values())).shape
        variance, before, unbounded, offset = np.zeros((4, n_rows))
        design = self._hierarchy.design
        through_mean = np.zeros((n_rows, design.shape[1], size))
        for task, rows in contrasts.items():
            white, (batch, place) = self.prior.pull(rows), divmod(task, self._hessians.size)
            conditional, extra = (part[place] for part in self._conditionals(batch))
            moved = white @ conditional
            own = np.vecdot(moved, white)
            # This much of that variance is the data's noise, and the rest is the prior's.
            noise = own - np.vecdot(moved, moved) * (not self.prior.flat)
            unbounded += np.square(rows) @ extra
            offset += rows @ self._offset[task]
            unbounded += noise * (self._inflation(self.prior.color(moved)) - 1)
            variance += np.where(self.is_open(task, rows), np.inf, own)
            before += np.square(white).sum(axis=1)
            through_mean += design[task][:, None] * moved[:, None]
        total = sum(contrasts.values())
        if self._shared:
            flat = through_mean.reshape(n_rows, -1)
            variance += np.vecdot(flat @ self.term_covariance, flat)
            before += np.square(total) @ self._hierarchy.term_variance.sum(axis=0)
            # Between tasks the prior is what the population shows, so a narrow one is a finding.
            before[np.abs(total).sum(axis=1) == 0] = np.inf
        elif self._population:
            before += np.square(total) @ self._population._hierarchy.term_variance.sum(axis=0)
        if not self.prior.flat:
            variance = np.where(variance > UNINFORMED * before, np.inf, variance)
        variance += unbounded + offset**2
        if self._dynamics is not None:
            moved, attenuation = self.shifts
            shifts = sum(self.prior.pull(rows) @ moved[task] for task, rows in contrasts.items())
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
