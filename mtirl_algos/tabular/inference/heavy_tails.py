"""A population with heavy tails: most tasks come from the learned Gaussian, and a few from a much wider one.

The wider one has extra variance on all features, or on the few in which a task stands out. A task gets the prior with
the greatest posterior probability, by the Laplace evidence. Outliers take no part in learning the Gaussian, so they are
not shrunk toward it, and they do not loosen it for the others.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from mtirl_algos.tabular.inference.empirical_bayes import learn_population, unseen_variance
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode, find_mode
from mtirl_algos.tabular.inference.panels import Simulated
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray

# Per unit of a feature's range.
_EXTRA_VARIANCES, _OUTLIER_VARIANCE = (0.3, 3.0, 30.0), 3.0
# The prior log odds of a wider prior. A new task may have a single episode, in which a few slips can look like a taste.
_NEW_TASK_LOG_ODDS, _OUTLIER_LOG_ODDS = -7.0, -4.0
# A larger minority is part of the population, and the Gaussian's factors describe it.
_MAX_OUTLIER_SHARE = 0.25
# A task with more than this chance of being an outlier is not called one, but its intervals must allow for it.
_DOUBT = 0.05
# How many ordinary tasks of a population pass the screen, at the price of learning the population twice.
_FALSE_SUSPECTS = 0.2
_MAX_SCREENS = 3
# The others were picked for looking ordinary, so a suspect is judged against this many times their covariance.
_SUSPECT_MARGIN = 2.0


class Group(NamedTuple):
    """Tasks, and their posterior under one prior.

    A `doubtful` group is a second opinion on a task that may be an outlier. It only widens that task's intervals.
    A panel's is `simulated`.
    """

    tasks: IntArray
    mode: Mode
    outlying: bool = False
    doubtful: bool = False
    simulated: Simulated | None = None

    @property
    def smoothed(self) -> bool:
        """Whether `mode` is a variational approximation's, and so lies nearer the posterior's mean than its mode."""
        return self.mode.hierarchy.objective.has_hessians and not self.simulated


def group_by_prior(objective: Objective, prior: LowRankNormal, widen: bool) -> list[Group]:
    """Fit each task on its own under `prior` or, with `widen`, under a wider one if it clearly contradicts that."""
    modes, scores = (
        _wider_priors(objective, prior, _NEW_TASK_LOG_ODDS) if widen else ([_laplace(objective, prior)[0]], [0])
    )
    best = np.argmax(scores, axis=0)
    if not best.any():
        return [Group(np.arange(objective.n_tasks), modes[0])]
    groups = []
    for index in np.unique(best):
        tasks, rough = np.flatnonzero(best == index), modes[index]
        hierarchy = Hierarchy(objective.select(tasks), rough.hierarchy.prior.select(tasks))
        mode = find_mode(hierarchy, rough.point[[0, *(tasks + 1)]])
        groups.append(Group(tasks, replace(mode, whitening=mode.whitening_here()), bool(index)))
    return groups


def learn_population_with_outliers(
    objective: Objective, joint: Mode, covariates: FloatArray | None
) -> tuple[list[Group], LowRankNormal]:
    """Return the ordinary tasks' group and then one for each outlying or doubtful task, and the prior of a new task.

    An outlier widens the Gaussian that it is part of, and hides in it. So suspects are judged against a population that
    was learned without any of them, and those who fit it are taken back.
    """
    everyone, n_slopes = np.arange(objective.n_tasks), 0 if covariates is None else covariates.shape[1]
    most = int(_MAX_OUTLIER_SHARE * (objective.n_tasks - n_slopes))

    @cache
    def learned_without(tasks: frozenset[int]) -> tuple[Group, LowRankNormal]:
        ordinary = np.setdiff1d(everyone, list(tasks))
        own = None if covariates is None else covariates[ordinary]
        mode, prior = learn_population(objective.select(ordinary) if tasks else objective, joint, own)
        return Group(ordinary, mode), prior

    screened: dict[int, BoolArray] = {}
    outliers: frozenset[int] = frozenset()
    refitted: dict[int, Group | None] = {}
    for _ in range(_MAX_SCREENS if most else 0):
        ordinary = learned_without(outliers)[0]
        found = [(int(ordinary.tasks[row]), odd) for row, odd in _screen(ordinary.mode)]
        if not (new := dict([entry for entry in found if entry[0] not in screened][: most - len(outliers)])):
            break
        screened |= new
        suspects, outliers = frozenset[int](), frozenset([*outliers, *new])
        while outliers != suspects:
            suspects, prior = outliers, learned_without(outliers)[1].scaled(_SUSPECT_MARGIN).given(covariates)
            refitted |= {task: _fit_suspect(objective, task, prior, screened[task]) for task in suspects}
            outliers = frozenset(task for task in suspects if (group := refitted[task]) and group.outlying)
        if not any(map(refitted.get, new)):
            break
    ordinary, prior = learned_without(outliers)
    return [ordinary, *filter(None, map(refitted.get, sorted(refitted)))], prior


def _screen(mode: Mode) -> list[tuple[int, BoolArray]]:
    """The tasks whose weights lie far out, worst first, each with the features that do. This needs no planning."""
    whitening, prior = mode.whitening, mode.hierarchy.prior
    (n_tasks, size), gain = whitening.gain.shape, whitening.gain
    least = unseen_variance(mode.hierarchy.objective, mode.mean)
    if whitening.axes is None:
        least = least / prior.variance
    else:
        least = np.square(prior.pull(np.diag(np.sqrt(least)), -1) @ whitening.axes).sum(axis=1)
    # A mode's variance under the prior, and under the narrowest prior that a suspect is judged by: along its own axes,
    # and by feature.
    on_axes = np.stack([gain, gain * (1 - gain) + gain**2 * least])
    if whitening.axes is None:
        by_feature = on_axes * prior.variance
    else:
        by_feature = (on_axes[..., None, :] @ np.square(prior.color(whitening.axes.swapaxes(1, 2))))[..., 0, :]
    # Outliers drag the mean away from the others, and tasks with few data stay at it. So the nearer centre counts.
    residuals = mode.weights - mode.means
    deviations = np.stack([residuals, residuals - np.median(residuals, axis=0)])
    squares = _robust_squares(np.abs(deviations).min(axis=0), *by_feature)
    along_axes = _robust_squares(np.abs(whitening.to_axes(prior.pull(deviations, -1))).min(axis=0), *on_axes)
    statistics = np.array([squares.max(axis=1), squares.sum(axis=1), along_axes.sum(axis=1)])
    level = min(_FALSE_SUSPECTS / n_tasks, 0.01)
    limits = special.chdtri([[1], [size], [size]], [[level / size], [level], [level]])
    if not whitening.information.exact and (statistics > limits).any(axis=0).mean() > _MAX_OUTLIER_SHARE:
        # Under pooled curvature, tasks that go where few others do scatter more than expected. The rest set the limit.
        low, middle, high = np.quantile(np.log(statistics + 1e-12), [0.25, 0.5, 0.75], axis=1, keepdims=True)
        limits = np.maximum(limits, np.exp(middle - special.ndtri(level / 10) * (high - low) / 1.349))
    excess, odd = (statistics / limits).max(axis=0), squares > special.chdtri(1, 0.01 / size)
    return [(row, odd[row]) for row in np.argsort(-excess) if excess[row] > 1]


def _robust_squares(deviations: FloatArray, variance: FloatArray, least: FloatArray) -> FloatArray:
    """Squared z-scores of a column for each direction, scaled by the median task's but to no less than `least`."""
    variance = np.where(variance > 1e-9 * variance.max(), variance, np.inf)
    squares = np.square(deviations) / variance
    return squares / np.maximum(np.median(squares, axis=0) / special.chdtri(1, 0.5), least / variance + 1e-12)


def _fit_suspect(objective: Objective, task: int, prior: LowRankNormal, odd: BoolArray) -> Group | None:
    """Fit a suspect under a wider prior, or return None if it clearly belongs under `prior`."""
    own, mean = objective.select(np.array([task])), np.broadcast_to(prior.mean, objective.shape)[task]
    prior = replace(prior, mean=mean)
    modes, scores = _wider_priors(own, prior, _OUTLIER_LOG_ODDS)
    extras = [extra / own.scales**2 for extra in _EXTRA_VARIANCES[: len(modes) - 1]]
    if odd.any():
        extras.append(odd * np.maximum(_OUTLIER_VARIANCE / own.scales**2, (modes[-1].weights[0] - prior.mean) ** 2))
        score = _laplace(own, replace(prior, variance=prior.variance + extras[-1]), modes[0])[1]
        # Each feature that is singled out could have been any.
        scores.append(score + _OUTLIER_LOG_ODDS - odd.sum() * np.log(len(odd)))
    if (chance := 1 - special.softmax(scores)[0, 0]) < _DOUBT:
        return None
    # The best of the wider priors is fitted to one task's few weights, and would shrink the largest of them too far.
    extra, outlying = extras[np.argmax(scores[1:])], bool(chance > 0.5)
    extra = np.maximum(extra, ((extra > 0) | (not outlying)) * _OUTLIER_VARIANCE / own.scales**2)
    mode = find_mode(Hierarchy(own, replace(prior, variance=prior.variance + extra)))
    return Group(np.array([task]), mode, outlying, doubtful=not outlying)


def _wider_priors(objective: Objective, prior: LowRankNormal, log_odds: float) -> tuple[list[Mode], list[FloatArray]]:
    """Modes and log posterior odds under `prior` and ever wider ones, for as long as some task prefers the widest."""
    mode, score = _laplace(objective, prior)
    modes, scores = [mode], [score]
    for extra in _EXTRA_VARIANCES:
        mode, score = _laplace(objective, replace(prior, variance=prior.variance + extra / objective.scales**2), mode)
        modes, scores = [*modes, mode], [*scores, score + log_odds]
        if np.argmax(scores, axis=0).max() < len(scores) - 1:
            break
    return modes, scores


def _laplace(objective: Objective, prior: LowRankNormal, near: Mode | None = None) -> tuple[Mode, FloatArray]:
    """The mode, which is rough if it starts `near` another, and each task's log evidence."""
    hierarchy = Hierarchy(objective, prior)
    if near:
        start = hierarchy.point(prior.mean, near.weights)
        mode = find_mode(hierarchy, start, near.whitening.information, tolerance=0.05)
    else:
        mode = find_mode(hierarchy)
    mode = replace(mode, whitening=mode.whitening_here())
    return mode, objective(mode.weights)[0] - np.square(mode.own).sum(axis=1) / 2 + mode.whitening.occam()
