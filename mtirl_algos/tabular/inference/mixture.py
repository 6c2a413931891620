"""Unlabelled episodes: a mixture of rewards, fitted by EM, with the number of clusters chosen by the evidence."""

from dataclasses import dataclass, replace
from math import lgamma
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.tabular.inference.empirical_bayes import learn_ridge
from mtirl_algos.tabular.inference.fit import Fit, fit_tasks
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import find_mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.likelihood import SufficientStatistics
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import check_count

MAX_CLUSTERS = 100
_RESTARTS, _MAX_STEPS = 3, 60
# How far clusters may lie from the joint fit while they are searched for, per unit of a feature's range.
_SEARCH_VARIANCE = 0.3


@dataclass(frozen=True, eq=False)
class Mixture:
    """A fitted mixture of rewards.

    Args:
        fit: its tasks are the clusters, largest first.
        memberships: shape (episodes, clusters).
    """

    fit: Fit
    memberships: FloatArray

    @property
    def shares(self) -> FloatArray:
        return _shares(self.memberships)


def episode_scores(episodes: SufficientStatistics, weights: FloatArray, shares: FloatArray) -> FloatArray:
    """Shape (E, C): log P(cluster) + log P(the episode's actions | cluster)."""
    return episodes.cross(weights, False)[0] + np.log(shares)


def check_clusters(clusters: Any, n_episodes: int) -> None:
    if clusters != "auto":
        check_count("clusters, unless it is 'auto',", clusters, 1, min(n_episodes, MAX_CLUSTERS))


@serial_blas()
def fit_mixture(
    episodes: SufficientStatistics,
    clusters: int | str,
    rng: np.random.Generator,
    method: str = "multitask",
    strength: float | str = "auto",
    estimate: str = "mode",
) -> Mixture:
    """Cluster the rows of `episodes`, then fit the clusters as tasks with `fit_tasks`.

    Clusters are added one at a time. Under ``"auto"`` that ends after two in a row have not raised the evidence.

    Args:
        episodes: a row for each episode, or for each task if those are what is clustered.
        clusters: their number, or ``"auto"``.
        rng: for EM's restarts.
        method: ``"multitask"`` or ``"single"``.
        strength: λ, or ``"auto"``.
        estimate: the posterior's ``"mode"`` or ``"mean"``.

    Returns:
        The clusters' fit, and each episode's memberships.
    """
    n_episodes = len(episodes.task)
    check_clusters(clusters, n_episodes)
    memberships = np.ones((n_episodes, 1))
    pooled = Objective([episodes.mixed(memberships.T)])
    around = LowRankNormal.diagonal(_SEARCH_VARIANCE / pooled.scales**2, learn_ridge(pooled).weights[0])
    found = [(float(pooled(around.mean[None])[0][0]), memberships)]
    for size in range(2, 1 + (min(n_episodes, MAX_CLUSTERS) if isinstance(clusters, str) else clusters)):
        found.append(_add_cluster(episodes, around, found[-1][1], rng))
        if clusters == "auto" and np.argmax([evidence for evidence, _ in found]) + 2 < size:
            break
    memberships = (max(found, key=lambda entry: entry[0]) if clusters == "auto" else found[-1])[1]
    memberships = memberships[:, np.argsort(-memberships.sum(axis=0), kind="stable")]
    for _ in range(_MAX_STEPS):
        fit = fit_tasks(
            Objective([episodes.mixed(memberships.T)]), method, strength, estimate, np.random.default_rng(0)
        )
        before, memberships = memberships, softmax(episode_scores(episodes, fit.weights, _shares(memberships)), axis=1)
        if np.abs(memberships - before).mean() < 2e-3:
            return Mixture(fit, memberships)
    return Mixture(replace(fit, converged=False), memberships)


def _shares(memberships: FloatArray) -> FloatArray:
    return (memberships.sum(axis=0) + 1) / sum(memberships.shape)


def _add_cluster(
    episodes: SufficientStatistics, around: LowRankNormal, fewer: FloatArray, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """The best memberships with one cluster more than `fewer`, and their log evidence."""
    n_episodes, size = len(fewer), fewer.shape[1] + 1
    starts = [rng.dirichlet(np.ones(size), n_episodes) for _ in range(_RESTARTS)]
    for cluster in np.argsort(-fewer.sum(axis=0))[:_RESTARTS] if size > 2 else ():
        split = np.column_stack([fewer, fewer[:, cluster] * rng.random(n_episodes)])
        split[:, cluster] -= split[:, -1]
        starts.append(split)
    _, memberships = max((_em(episodes, around, start) for start in starts), key=lambda entry: entry[0])
    mode = learn_ridge(Objective([episodes.mixed(memberships.T)]), around.mean)
    value, memberships = _em(episodes, mode.hierarchy.prior, memberships)
    # Clusters can be numbered in any order, and each share past the first is one more parameter.
    return value + mode.whitening_here().occam().sum() + lgamma(size + 1) - (size - 1) * np.log(n_episodes), memberships


def _em(episodes: SufficientStatistics, prior: LowRankNormal, memberships: FloatArray) -> tuple[float, FloatArray]:
    """Return the log posterior density that EM reaches, and the memberships there."""
    point, information, last = None, None, -np.inf
    for _ in range(_MAX_STEPS):
        mode = find_mode(Hierarchy(Objective([episodes.mixed(memberships.T)]), prior), point, information, 0.1, 20)
        point, information = mode.point, mode.whitening.information
        scores = episode_scores(episodes, mode.weights, _shares(memberships))
        memberships, value = softmax(scores, axis=1), logsumexp(scores, axis=1).sum() - np.square(point).sum() / 2
        if value - last < 0.1 + 1e-6 * abs(value):
            break
        last = value
    return value, memberships
