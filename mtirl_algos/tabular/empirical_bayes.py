"""Learning the prior from the training data alone, by maximising the Laplace evidence.

The evidence's gradient in the covariance is the scatter of the tasks' modes less the scatter that the prior expects.
Each variance follows MacKay's (1992) fixed point, the ratio of the two. All variances are per unit of a feature's
range, so the features' units do not matter.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from mtirl_algos.tabular.hierarchy import Hierarchy, Information
from mtirl_algos.tabular.mode import Mode, find_mode
from mtirl_algos.tabular.objective import Objective
from mtirl_algos.tabular.prior import Prior
from mtirl_algos.tabular.replicates import Scatter, expected_scatter
from mtirl_envs.arrays import FloatArray

# Each feature's variance is shrunk toward the common one as if by this many tasks. `_TIED` ties it down.
_PSEUDO_TASKS, _TIED = 2.0, 1e9
_MIN_VARIANCE, _MAX_VARIANCE = 1e-6, 1e6
_MAX_ROUNDS, _MAX_RANK, _MIN_TASKS_PER_FACTOR = 30, 8, 3
_FACTOR_ROUNDS = (2, 5, 8)


@dataclass(frozen=True, eq=False)
class _Variances:
    """In units of the features' ranges: the mean's, the one that features have in common, and each feature's own."""

    mean: float
    common: float
    own: FloatArray
    factors: FloatArray


def learn_ridge(objective: Objective, mean: FloatArray | float = 0.0) -> Mode:
    """Fit each task around `mean`, with the one strength for all features and tasks that the data favour."""
    start = _Variances(0, 1, np.ones(objective.n_features), np.empty((objective.n_features, 0)))
    centre = np.zeros(objective.n_features) + mean
    return _learn(objective, start, centre, None)[0]


def learn_population(objective: Objective, joint: Mode) -> tuple[Mode, Prior]:
    """Learn the tasks' mean and covariance, starting from a joint fit. Returns the fit, and the prior of a new task."""
    n_tasks, size = objective.shape
    scales = objective.scales
    mean_variance = float(joint.hierarchy.prior.variance[0] * scales[0] ** 2)
    start = _Variances(mean_variance, 0.3, np.full(size, 0.3), np.empty((size, 0)))
    mode, scatter = _learn(objective, start, np.zeros(size), joint.weights[0])
    prior = mode.hierarchy.prior
    assert mode.hierarchy.mean_variance is not None
    # A new task also differs by our error in the mean, and by more than a few sources can reveal.
    mean_error = 1 / (np.square(prior.color(scatter.tasks, -1)).sum(axis=0) + 1 / mode.hierarchy.mean_variance)
    variance = prior.variance + mean_error + unseen_variance(objective)
    return mode, Prior(mode.mean, variance, prior.factors)


def unseen_variance(objective: Objective) -> FloatArray:
    """A floor on how much a new task differs from the sources, which fades as there are more of them."""
    return 0.2 / (objective.n_tasks * objective.scales) ** 2


def _learn(
    objective: Objective, variances: _Variances, centre: FloatArray, shared: FloatArray | None
) -> tuple[Mode, Scatter]:
    """`shared` is where an unknown mean starts. Without it the mean is `centre`, and the variances are tied."""
    scales = objective.scales

    def hierarchy() -> Hierarchy:
        prior = Prior(centre, variances.own / scales**2, variances.factors / scales[:, None])
        return Hierarchy(objective, prior, None if shared is None else variances.mean / scales**2)

    mean = centre if shared is None else shared
    weights = np.tile(mean, (objective.n_tasks, 1))
    information, pace, last_step = None, 1.0, 0.0
    for round_ in range(_MAX_ROUNDS):
        model = hierarchy()
        mode = find_mode(model, model.point(mean, weights), information, tolerance=0.05)
        mean, weights = mode.mean, mode.weights
        if round_ & (round_ - 1) == 0 and Information.can_be_exact(objective):
            mode = replace(mode, whitening=mode.whitening_here())
        information = mode.whitening.information
        scatter = expected_scatter(mode)
        updated, gain = _update(variances, mode, scatter, _TIED if shared is None else _PSEUDO_TASKS)
        if shared is not None and round_ in _FACTOR_ROUNDS:
            updated = replace(updated, factors=np.hstack([updated.factors, _new_factors(mode, scatter)]))
        searching = shared is not None and round_ < _FACTOR_ROUNDS[0]
        grown = updated.factors.shape != variances.factors.shape
        if gain < 0.05 + 1e-6 * objective.n_decisions.sum() and not searching and not grown:
            break
        # Where the data are weak the fixed point creeps, so steps that keep their direction are lengthened.
        step = np.log(updated.common / variances.common)
        pace = min(pace * 1.5, 4) if step * last_step > 0 else 1
        extra, last_step = float(np.exp(np.clip(step * (pace - 1), -1, 1))), step
        variances = updated if extra == 1 else _rescaled(updated, extra, mode, scatter, shared is None)
    return find_mode(mode.hierarchy, mode.point, information), scatter


def _rescaled(variances: _Variances, extra: float, mode: Mode, scatter: Scatter, tied: bool) -> _Variances:
    prior = mode.hierarchy.prior
    expected = np.square(prior.color(scatter.tasks, -1)).sum(axis=0) * prior.variance
    pseudo = _TIED if tied else _PSEUDO_TASKS
    common = float(np.clip(variances.common * extra, _MIN_VARIANCE, _MAX_VARIANCE))
    own = variances.own + (common - variances.common) * pseudo / (expected + pseudo)
    return replace(variances, common=common, own=np.maximum(own, _MIN_VARIANCE))


def _update(variances: _Variances, mode: Mode, scatter: Scatter, pseudo_tasks: float) -> tuple[_Variances, float]:
    """One step on every variance, and roughly the evidence that it gains."""
    hierarchy, scales = mode.hierarchy, mode.hierarchy.objective.scales
    # Σ⁻¹(θ_k − μ), which at the mode is task k's gradient.
    seen, simulated = (hierarchy.prior.color(z, -1) / scales for z in (mode.point[1:], scatter.tasks))
    observed, expected = (np.square(rows).sum(axis=0) * variances.own for rows in (seen, simulated))
    squares = observed * variances.own
    common = _common_variance(squares, expected, pseudo_tasks)
    own = (squares + pseudo_tasks * common) / (expected + pseudo_tasks)
    gain = (observed - expected) @ np.log(own / variances.own) / 2
    if pseudo_tasks != _TIED:
        gain = float(np.square(np.log(own / variances.own)) @ expected) / 2

    factors = variances.factors
    if factors.size:
        # An EM step turns the factors, and MacKay's step sets their lengths.
        scores, expected_scores = seen @ factors, simulated @ factors
        excess = seen.T @ scores - simulated.T @ expected_scores
        moments = len(seen) * np.eye(factors.shape[1]) + factors.T @ excess
        turn = variances.own[:, None] * excess @ np.linalg.inv(moments)
        ratio = np.square(scores).sum(axis=0) / (np.square(expected_scores).sum(axis=0) + 1e-9)
        factors = (factors + turn) * np.sqrt(ratio)
        gain += float(np.vdot(turn, excess))

    mean = variances.mean
    if hierarchy.mean_variance is not None:
        mean = _common_variance(np.square(mode.mean * scales).sum(keepdims=True), np.array([scatter.mean]), _TIED)
        gain += scatter.mean * np.log(mean / variances.mean) ** 2 / 2
    return _Variances(mean, common, own, factors), abs(gain)


def _common_variance(squares: FloatArray, counts: FloatArray, pseudo_tasks: float) -> float:
    """The scale τ of variances (squares + ν τ) / (counts + ν), under a half-Cauchy prior on √τ that keeps it from 0."""

    def slope(log_scale: float) -> float:
        scale = np.exp(log_scale)
        return ((squares - scale * counts) / (squares / pseudo_tasks + scale)).sum() + (1 - scale) / (1 + scale)

    low, high = np.log([_MIN_VARIANCE, _MAX_VARIANCE])
    return float(np.exp(low if slope(low) <= 0 else high if slope(high) >= 0 else optimize.brentq(slope, low, high)))


def _new_factors(mode: Mode, scatter: Scatter) -> FloatArray:
    """Directions along which the tasks differ clearly more than in any sample from the prior (parallel analysis)."""
    prior, z = mode.hierarchy.prior, mode.point[1:]
    n_tasks, size = z.shape
    room = min(_MAX_RANK, n_tasks // _MIN_TASKS_PER_FACTOR - 1, size - 1) - prior.factors.shape[1]
    if room <= 0:
        return np.empty((size, 0))
    # Both are scaled to the same size per feature, so that only correlation counts.
    spread = np.sqrt(np.square(scatter.tasks).sum(axis=0))
    floor = 0.1 * spread.max() + 1e-12

    def standardized(rows: FloatArray) -> FloatArray:
        return rows / np.hypot(np.linalg.norm(rows, axis=0), floor)

    chance = max(np.linalg.norm(standardized(sample), 2) for sample in scatter.samples)
    scores, lengths, _ = np.linalg.svd(standardized(z), full_matrices=False)
    found = min(np.count_nonzero(lengths > 1.1 * chance), room)
    return (prior.color(z) * mode.hierarchy.objective.scales).T @ scores[:, :found] / np.sqrt(n_tasks)
