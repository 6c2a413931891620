"""A mixture of rewards, fitted by EM, with their number chosen by the evidence.

Modes switch between the rewards within an episode. Clusters are the case that never switches.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import lgamma
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import logsumexp, softmax

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.tabular.inference.empirical_bayes import Start, learn_ridge
from mtirl_algos.tabular.inference.fit import Fit, fit_tasks
from mtirl_algos.tabular.inference.heavy_tails import Group
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode, find_mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_algos.tabular.likelihood import Likelihoods, SufficientStatistics
from mtirl_algos.tabular.objective import MAX_WEIGHTS, Objective, check_weights
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import check_count

MAX_CLUSTERS = 100
_RESTARTS, _MOST_SPLITS = 2, 3
_MAX_FITS, _MAX_STEPS, _M_ITERATIONS = 20, 60, 8
# After so many steps of EM, the worse half of the restarts is dropped.
_TRIAL_STEPS = 12
# Where the whole curvature is too costly, this many of the best informed features get theirs. An M step then needs
# fewer iterations.
_GUIDED_FEATURES, _GUIDED_ITERATIONS = 256, 2
# Annealing first scales the variance by this ÷ decisions, then steers the memberships' summed deviation along these.
_FIRST_SCALE, _SPREADS = 30.0, np.linspace(0.15, 0.5, 14)
# The mean change in the memberships at which they have converged.
_SETTLED = 2e-3
# In episodes, tasks or decisions.
_EMPTY = 0.5
# How far rewards may lie from the joint fit while they are searched for, per unit of a feature's range.
_SEARCH_VARIANCE = 0.3


class Assignment(Protocol):
    """Which reward each row of the likelihoods belongs to, and the prior over that."""

    @property
    def memberships(self) -> FloatArray:
        """Shape (rows, K)."""

    @property
    def posterior(self) -> FloatArray:
        """The same for each episode or decision, where several share a row."""

    def updated(self, scores: FloatArray) -> tuple[float, Self]:
        """Fit the prior to this assignment. Return the log-likelihood of `scores` (rows, K), and the next."""

    def tuned(self) -> Self:
        """With the prior's own settings learned."""

    def occam(self) -> float:
        """What the prior's parameters add to the log evidence."""

    def grown(self, rng: np.random.Generator) -> tuple[list[Self], list[Self]]:
        """Where to start a search with one more reward: as they are, and after annealing."""

    def ordered(self, order: IntArray) -> Self:
        """With only these rewards, in this order."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """The `Assignment` of whole episodes or tasks."""

    memberships: FloatArray

    @property
    def posterior(self) -> FloatArray:
        return self.memberships

    def updated(self, scores: FloatArray) -> tuple[float, Clusters]:
        scores = scores + np.log(shares_of(self.memberships))
        return logsumexp(scores, axis=1).sum(), Clusters(softmax(scores, axis=1))

    def tuned(self) -> Clusters:
        return self

    def occam(self) -> float:
        """Clusters can be numbered in any order, and each share past the first is one more parameter."""
        n_episodes, size = self.memberships.shape
        return lgamma(size + 1) - (size - 1) * np.log(n_episodes)

    def grown(self, rng: np.random.Generator) -> tuple[list[Clusters], list[Clusters]]:
        fewer, (n_episodes, size) = self.memberships, self.memberships.shape
        fresh, splits = [Clusters(rng.dirichlet(np.ones(size + 1), n_episodes)) for _ in range(_RESTARTS)], []
        for cluster in np.argsort(-fewer.sum(axis=0))[:_MOST_SPLITS] if size > 1 else ():
            split = np.column_stack([fewer, fewer[:, cluster] * rng.random(n_episodes)])
            split[:, cluster] -= split[:, -1]
            splits.append(Clusters(split))
        return splits, fresh

    def ordered(self, order: IntArray) -> Clusters:
        return Clusters(self.memberships[:, order])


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
        return shares_of(self.memberships)


def shares_of(memberships: FloatArray) -> FloatArray:
    return (memberships.sum(axis=0) + 1) / sum(memberships.shape)


def fit_mixture(
    episodes: SufficientStatistics | Likelihoods,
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
    rows = episodes if isinstance(episodes, Likelihoods) else Likelihoods([episodes])
    most, together = min(rows.n_tasks, MAX_CLUSTERS), Clusters(np.ones((rows.n_tasks, 1)))
    if clusters != "auto":
        check_count("clusters, unless it is 'auto',", clusters, 1, most)
    fit, found = fit_rewards(rows, together, clusters, most, rng, method, strength, estimate)
    return Mixture(fit, found.memberships)


class _Search[A: Assignment](NamedTuple):
    """Where EM has got to. `value` is the log posterior density."""

    assignment: A
    mode: Mode | None = None
    value: float = -np.inf


@serial_blas()
def fit_rewards[A: Assignment](
    rows: Likelihoods,
    together: A,
    size: int | str,
    most: int,
    rng: np.random.Generator,
    method: str,
    strength: float | str,
    estimate: str,
) -> tuple[Fit, A]:
    """Grow `together`, which has one reward, to `size` or under ``"auto"`` at `most`. The rest is for `fit_tasks`."""
    check_weights(2 if isinstance(size, str) else size, rows.n_features, "rewards")
    pooled, most = _objective(rows, together), min(most, MAX_WEIGHTS // rows.n_features)
    joint, guide = learn_ridge(pooled, rough=True), None
    if not (joint.whitening.information.dense or pooled.levels.any()):
        guide = Information.measure(pooled, joint.weights).with_block(joint.hierarchy, joint.weights, _GUIDED_FEATURES)
        joint = replace(joint, whitening=Whitening(joint.hierarchy, guide))
    variance = np.where(pooled.levels > 0, joint.hierarchy.prior.variance * pooled.scales**2, np.inf)
    around = LowRankNormal.diagonal(np.minimum(variance, _SEARCH_VARIANCE) / pooled.scales**2, joint.weights[0])
    found = [(float(pooled(around.mean[None])[0][0]), together)]
    for count in range(2, 1 + (most if isinstance(size, str) else size)):
        found.append(_add_reward(rows, Hierarchy(pooled, around), guide, found[-1][1], rng))
        if size == "auto" and np.argmax([evidence for evidence, _ in found]) + 2 < count:
            break
    assignment = (max(found, key=lambda entry: entry[0]) if size == "auto" else found[-1])[1]
    totals = assignment.memberships.sum(axis=0)
    # A larger search may win only by finding a better optimum for fewer rewards, and leave the others empty.
    n_kept = np.count_nonzero(totals >= _EMPTY) if size == "auto" else len(totals)
    assignment = assignment.ordered(np.argsort(-totals, kind="stable")[:n_kept])
    start = Fit(joint.weights, joint.hierarchy.prior, True, [Group(np.arange(1), joint)])
    for _ in range(_MAX_FITS):
        fit = fit_tasks(_objective(rows, assignment), method, strength, estimate, np.random.default_rng(0), start)
        before, assignment = assignment, assignment.updated(rows.cross(fit.weights)[0])[1]
        if np.abs(assignment.posterior - before.posterior).mean() < _SETTLED:
            return fit, assignment
        # Learning the prior is slow, so it stays as it is while the assignment moves.
        if estimate == "mode" and len(fit.groups) == 1 and len(fit.weights) > 1:
            mode = fit.groups[0].mode
            assignment = _em(rows, mode.hierarchy, guide, _Search(assignment, mode)).assignment
    return replace(fit, converged=False), assignment


def _objective(rows: Likelihoods, assignment: Assignment) -> Objective:
    return Objective(rows.mixed(assignment.memberships.T))


def _add_reward[A: Assignment](
    rows: Likelihoods, around: Hierarchy, guide: Information | None, fewer: A, rng: np.random.Generator
) -> tuple[float, A]:
    """The best assignment with one reward more than `fewer`, and its log evidence."""
    ready, vague = fewer.grown(rng)
    # Annealed starts mostly agree, so where passes are costly one must do, beside the splits.
    vague = vague[:1] if guide and ready else vague
    searches = [_Search(start) for start in [*ready, *thread_map(partial(_annealed, rows, around), vague)]]
    with progress_bar(f"Trying {fewer.memberships.shape[1] + 1} rewards", len(searches) - 1) as advance:
        while len(searches) > 1:
            searches = sorted(
                thread_map(partial(_em, rows, around, guide, steps=_TRIAL_STEPS), searches), key=lambda one: -one.value
            )
            advance(len(searches) // 2)
            del searches[(len(searches) + 1) // 2 :]
    best = searches[0]
    objective = _objective(rows, best.assignment)
    start = Start(best.mode.weights, guide.shared_by(objective)) if guide and best.mode else None
    mode = learn_ridge(objective, around.prior.mean, rough=True, start=start)
    best = _em(rows, mode.hierarchy, guide, _Search(best.assignment.tuned(), mode))
    return best.value + mode.whitening_here().occam().sum() + best.assignment.occam(), best.assignment


def _annealed[A: Assignment](rows: Likelihoods, around: Hierarchy, assignment: A) -> A:
    """Let the rewards part slowly, under a prior that is just tight enough to keep the assignment vague.

    EM is then a power iteration toward the one difference that explains most. Let go at once, each part of the state
    space would number the rewards in its own way, and stay so.
    """
    scale, information = min(_FIRST_SCALE / len(assignment.posterior), 1), None
    for spread in _SPREADS:
        hierarchy = Hierarchy(_objective(rows, assignment), around.prior.scaled(scale))
        mode = find_mode(hierarchy, None, information, 1e-3, _M_ITERATIONS // 2)
        assignment, information = assignment.updated(rows.cross(mode.weights)[0])[1], mode.whitening.information
        found = assignment.posterior.std(axis=0).sum()
        scale = min(scale * np.clip(np.sqrt(spread / (found + 1e-12)), 1 / 3, 3), 1)
    return assignment


def _em[A: Assignment](
    rows: Likelihoods, like: Hierarchy, guide: Information | None, search: _Search[A], steps: int = _MAX_STEPS
) -> _Search[A]:
    """Under the prior of `like`. An M step only goes some way toward its mode, since that moves with the next."""
    for _ in range(steps):
        (assignment, mode, last), hierarchy = search, replace(like, objective=_objective(rows, search.assignment))
        start, information = (mode.point, replace(mode.whitening.information, block=None)) if mode else (None, None)
        iterations = _M_ITERATIONS if mode else 20
        if guide:
            information, iterations = guide.shared_by(hierarchy.objective), _GUIDED_ITERATIONS
        mode = find_mode(hierarchy, start, information, 0.1, iterations)
        value, assignment = assignment.updated(rows.cross(mode.weights)[0])
        search = _Search(assignment, mode, value - np.vdot(mode.point, hierarchy.precision(mode.point)) / 2)
        if search.value - last < 0.1 + 1e-6 * abs(value):
            break
    return search
