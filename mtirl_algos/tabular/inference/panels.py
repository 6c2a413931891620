"""A panel's population, by maximum simulated likelihood (Train 2009, chapter 10) on draws that its tasks share.

Draw j of a task with design row x is θ = x B + ε_j F + η_j ∘ s, for fixed standard normal ε and η. The parameters are
an array of shape (P + rank + 1, D): the rows of B, the factors F, and each feature's own standard deviation s.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from mtirl_algos.tabular.inference.hierarchy import WEAK_VARIANCE, Hierarchy
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.shared_draws import by_batch, cells, normal_draws, weigh, weighed_posteriors
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray

# With fewer, the tasks' scores tell too little of the information, and planning for each task takes no longer.
LEAST_SIMULATED_TASKS_PER_MDP = 64
_MAX_RANK, _TASKS_PER_LOADING = 6, 4
# Per unit of a feature's range.
_FIRST_DEVIATION, _LEAST_DEVIATION, _LOADING_VARIANCE = 0.2, 0.01, 10.0
# In each stage: the draws over all cells, the least for one, and the most iterations.
_STAGES = ((64, 32, 8), (128, 32, 10), (512, 128, 30))
_LEAST_CELLS, _LEAST_FREE_SHARE = 8, 0.25
# In nats a parameter: what a Newton step would gain where a stage stops, and where the last counts as converged.
_ARRIVED, _CONVERGED = 0.01, 0.06


class Simulated(NamedTuple):
    """What maximum simulated likelihood found, beside the population itself.

    Args:
        covariance: that of the intercept and the slopes, as a flattened array of shape (1 + Q, D).
        deviation_errors: shape (D,): the standard error of each feature's standard deviation between tasks.
    """

    log_likelihood: float
    covariance: FloatArray
    deviation_errors: FloatArray


def learn_panel(objective: Objective, joint: Mode, covariates: FloatArray | None) -> tuple[Mode, Simulated] | None:
    """Start from a `joint` fit. None if the tasks' data turn out too sharp for shared draws."""
    scales, factors = objective.scales, _first_factors(objective, joint.weights)
    hierarchy = Hierarchy(objective, LowRankNormal.diagonal(scales**-2), WEAK_VARIANCE / scales**2, covariates)
    n_terms = hierarchy.n_terms
    parameters = np.vstack([joint.weights, np.zeros((n_terms - 1, len(scales))), factors, _FIRST_DEVIATION / scales])
    for n_draws, least, n_iterations in _STAGES:
        likelihood = _Likelihood(hierarchy, len(factors), n_draws, least)
        parameters, shortfall = likelihood.maximise(parameters, n_iterations)
    terms, factors, deviation = parameters[:n_terms], parameters[n_terms:-1], parameters[-1]
    prior = LowRankNormal(0 * scales, deviation**2 + (_LEAST_DEVIATION / scales) ** 2, factors.T)
    if not (found := weighed_posteriors(replace(hierarchy, prior=prior), hierarchy.design @ terms)):
        return None
    covariance = likelihood.covariance(parameters).reshape(2 * parameters.shape)
    to_slopes = np.kron(hierarchy.regression @ hierarchy.design, np.eye(len(scales)))
    of_terms = to_slopes @ covariance[:n_terms, :, :n_terms].reshape(terms.size, -1) @ to_slopes.T
    along = parameters[n_terms:] / np.linalg.norm(parameters[n_terms:], axis=0)
    errors = np.sqrt(np.einsum("ad,adbd,bd->d", along, covariance[n_terms:, :, n_terms:], along))
    simulated = Simulated(float(found.log_marginals.sum()), of_terms, errors)
    return replace(found.mode, converged=bool(shortfall < _CONVERGED)), simulated


def _first_factors(objective: Objective, joint: FloatArray) -> FloatArray:
    """Rows along which the tasks' gradients at one reward for all scatter more than chance would have them."""
    (n_tasks, size), gradients = objective.shape, objective.cross(joint, True)[1:, :, 0]
    expected = objective.pooled.information(joint)[0] + np.diag(objective.scales**2)
    ratios, axes = linalg.eigh(gradients @ gradients.T, expected)
    found = np.flatnonzero(ratios > 1 + 2 * np.sqrt(size / n_tasks))[::-1]
    found = found[: min(_MAX_RANK, size - 1, n_tasks // (_TASKS_PER_LOADING * size))]
    return (axes[:, found] * np.sqrt(n_tasks * np.minimum(ratios[found] - 1, 1))).T


def _log_marginal(objective: Objective, effects: FloatArray, parameters: FloatArray) -> tuple[float, FloatArray]:
    """Of one cell's tasks together, and its gradient, which takes one more pass for each draw."""
    draws = (effects * parameters).sum(axis=1)
    log_marginals, shares = weigh(objective, draws)
    pulls = by_batch(lambda batch: objective.mixed_gradients(draws[batch], shares[:, batch]), len(draws))
    return log_marginals.sum(), (effects * np.vstack(pulls)[:, None]).sum(axis=0)


def _outer_scores(objective: Objective, effects: FloatArray, parameters: FloatArray) -> FloatArray:
    """Σ_k s_k s_kᵀ over one cell's tasks, where s_k is one's gradient. That takes D more passes for each draw."""
    draws = (effects * parameters).sum(axis=1)
    shares = weigh(objective, draws)[1]

    def score(batch: slice) -> FloatArray:
        return objective.cross(draws[batch], True)[1:] * shares[:, batch] @ effects[batch].transpose(2, 0, 1)

    scores = np.sum(by_batch(score, len(draws)), axis=0).transpose(1, 2, 0).reshape(objective.n_tasks, -1)
    return scores.T @ scores


class _Likelihood:
    def __init__(self, hierarchy: Hierarchy, rank: int, n_draws: int, least: int) -> None:
        objective, design = hierarchy.objective, hierarchy.design
        groups, size = cells(design, max(_LEAST_CELLS, 3 * hierarchy.n_terms)), objective.n_features
        self._precision = np.vstack(
            [1 / hierarchy.term_variance, *[objective.scales**2 / _LOADING_VARIANCE] * (rank + 1)]
        )
        # For each cell, its tasks, and how far each parameter moves its weight in each draw: (draws, rows, D).
        self._cells = []
        for number, tasks in enumerate(groups):
            count = max(2 ** round(np.log2(n_draws * len(tasks) / len(design))), least)
            noise = normal_draws(count, rank + size, n_draws + number)
            rows = np.hstack([np.tile(design[tasks].mean(axis=0), (count, 1)), noise[:, :rank]])
            effects = np.concatenate([np.repeat(rows[..., None], size, axis=2), noise[:, None, rank:]], axis=1)
            self._cells.append((objective.select(tasks), effects))

    def __call__(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """The log posterior density, and its gradient."""
        gradient = -self._precision * parameters
        value = np.vdot(gradient, parameters) / 2
        for objective, effects in self._cells:
            own = _log_marginal(objective, effects, parameters)
            value, gradient = value + own[0], gradient + own[1]
        return float(value), gradient

    def information(self, parameters: FloatArray, share: float) -> FloatArray:
        """The prior's precision, plus the outer products of the tasks' scores over the first `share` of the draws."""
        total = np.diag(self._precision.ravel())
        for objective, effects in self._cells:
            total += _outer_scores(objective, effects[: int(share * len(effects))], parameters)
        return total

    def covariance(self, parameters: FloatArray) -> FloatArray:
        """The inverse of n scores' outer products in p directions is too large by n / (n − p), which this undoes."""
        information, prior = self.information(parameters, 1), np.diag(self._precision.ravel())
        n_tasks = sum(objective.n_tasks for objective, _ in self._cells)
        n_informed = parameters.size - np.trace(np.linalg.solve(information, prior))
        return np.linalg.inv(prior + (information - prior) / max(1 - n_informed / n_tasks, _LEAST_FREE_SHARE))

    def maximise(self, start: FloatArray, n_iterations: int) -> tuple[FloatArray, float]:
        """L-BFGS in coordinates whitened by `information`. Also returns the nats a parameter that seem left to gain."""
        share = min(1, 128 / max(len(effects) for _, effects in self._cells))
        root = linalg.inv(linalg.cholesky(self.information(start, share)))
        shortfalls = []

        def loss(y: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self(start + (root @ y).reshape(start.shape))
            slope = -gradient.ravel() @ root
            shortfalls.append(np.square(slope).mean() / 2)
            # A zero gradient is how L-BFGS-B is told that it has arrived.
            return -value, slope * (shortfalls[-1] > _ARRIVED)

        found = optimize.minimize(
            loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxiter": n_iterations, "maxcor": 40}
        )
        return start + (root @ found.x).reshape(start.shape), shortfalls[-1]
