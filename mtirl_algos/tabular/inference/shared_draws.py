"""Importance sampling in which many tasks weigh the same draws from the population, each by its own likelihood.

Each draw is planned for once, so the cost follows the draws and the decisions, and not tasks × states. That suits a
panel: many tasks, whose few decisions leave each one's posterior a fair part of the population.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from mtirl_algos._runtime.threads import thread_map
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.smoothing import MAX_FEATURES
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_algos.tabular.objective import Objective
from mtirl_algos.tabular.quadratic import Expansion, Quadratic
from mtirl_envs.arrays import FloatArray, IntArray

# Policy entries: of all tasks together, and for each decision.
_LEAST_COST, _LEAST_COST_PER_DECISION = 1_000_000, 300
_LEAST_TASKS_PER_MDP, _MOST_DECISIONS_PER_TASK = 8, 50
_MOST_TASKS_AT_ONCE, _DRAWS_AT_ONCE = 4096, 64
_POSTERIOR_DRAWS, _LEAST_POSTERIOR_DRAWS, _POSTERIOR_CELLS = 4096, 2048, 16
# The typical task must have this many effective draws, for a Monte Carlo error of about a tenth of its spread.
_LEAST_EFFECTIVE_DRAWS = 50


def is_panel(objective: Objective) -> bool:
    n_decisions, (n_tasks, size) = objective.n_decisions.sum(), objective.shape
    return bool(
        objective.cost > max(_LEAST_COST, _LEAST_COST_PER_DECISION * n_decisions)
        and size <= MAX_FEATURES
        and n_decisions <= _MOST_DECISIONS_PER_TASK * n_tasks
        and n_tasks >= _LEAST_TASKS_PER_MDP * len(objective.statistics)
        and objective.statistics[0].objective == "likelihood"
        and not objective.bounded
    )


def cells(rows: FloatArray, most: int) -> list[IntArray]:
    """Tasks that share their draws: those with equal `rows` or, past `most` such groups, those with the nearest."""
    groups = [np.arange(len(rows))]
    while len(groups) < most:
        scatter = [len(group) * rows[group].var(axis=0).sum() for group in groups]
        if max(scatter) < 1e-6:
            break
        group = groups.pop(int(np.argmax(scatter)))
        centred = rows[group] - rows[group].mean(axis=0)
        side = centred @ np.linalg.svd(centred, full_matrices=False)[2][0] > 0
        groups += [group[side], group[~side]]
    return [part for group in groups for part in np.array_split(group, -(-len(group) // _MOST_TASKS_AT_ONCE))]


def normal_draws(n_draws: int, size: int, seed: int) -> FloatArray:
    """Standard normal draws that are spread more evenly than independent ones."""
    from scipy.stats import qmc

    return special.ndtri(qmc.Sobol(size, rng=seed).random(n_draws).clip(1e-9, 1 - 1e-9))


def by_batch[T](function: Callable[[slice], T], n_draws: int) -> list[T]:
    return thread_map(function, [slice(first, first + _DRAWS_AT_ONCE) for first in range(0, n_draws, _DRAWS_AT_ONCE)])


def weigh(objective: Objective, draws: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each task's log marginal likelihood (K,), and the shares (K, M) that its posterior gives to `draws`."""
    scores = np.hstack(by_batch(lambda batch: objective.cross(draws[batch])[0], len(draws)))
    return special.logsumexp(scores, axis=1) - np.log(len(draws)), special.softmax(scores, axis=1)


class Posteriors(NamedTuple):
    """Each task's posterior, as a `mode` of Gaussian likelihoods, and its log marginal likelihood."""

    mode: Mode
    log_marginals: FloatArray


def shared_posteriors(objective: Objective, prior: LowRankNormal) -> Posteriors | None:
    """Under a given prior. None unless the tasks are a panel."""
    means = np.broadcast_to(prior.mean, objective.shape)
    return weighed_posteriors(Hierarchy(objective, prior), means) if is_panel(objective) else None


def weighed_posteriors(hierarchy: Hierarchy, means: FloatArray) -> Posteriors | None:
    """Under the prior's covariance around `means` (K, D). None if the tasks' data are too sharp for shared draws."""
    objective, prior = hierarchy.objective, hierarchy.prior
    (weights, log_marginals, effective), size = (
        (np.empty(objective.shape), *np.empty((2, objective.n_tasks))),
        means.shape[1],
    )
    covariance = np.empty((*objective.shape, size))
    for tasks, centre, z in _draws_by_cell(hierarchy, means):
        log_marginals[tasks], shares = weigh(objective.select(tasks), centre + prior.color(z))
        effective[tasks], found = 1 / np.square(shares).sum(axis=1), shares @ z
        squares = shares @ (z[:, None] * z[..., None]).reshape(len(z), -1)
        covariance[tasks] = squares.reshape(-1, size, size) - found[:, None] * found[..., None]
        weights[tasks] = means[tasks] + prior.color(found)
    if np.median(effective) < _LEAST_EFFECTIVE_DRAWS:
        return None
    # A task with few effective draws would seem certain, so it keeps that share of the prior.
    variances, axes = np.linalg.eigh(covariance)
    variances = np.minimum(variances + (1 - variances) / effective[:, None], 1)
    roots = prior.color(axes.swapaxes(1, 2) * np.sqrt(1 / variances - 1)[..., None], -1)
    own = prior.pull(weights - means, -1)
    value = log_marginals + (np.square(own) - np.log(variances)).sum(axis=1) / 2
    quadratic = Quadratic(objective, Expansion(weights, value, prior.color(own, -1), roots.swapaxes(1, 2) @ roots))
    hierarchy = replace(hierarchy, objective=quadratic)
    whitening = Whitening(hierarchy, Information.measure(quadratic, weights))
    return Posteriors(Mode(hierarchy.point(means, weights), True, whitening, 0), log_marginals)


def _draws_by_cell(hierarchy: Hierarchy, means: FloatArray) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    groups = cells(hierarchy.prior.pull(means, -1), _POSTERIOR_CELLS)
    for number, tasks in enumerate(groups):
        n_draws = _POSTERIOR_DRAWS if len(groups) == 1 else _LEAST_POSTERIOR_DRAWS
        yield tasks, means[tasks].mean(axis=0), normal_draws(n_draws, means.shape[1], number)
