"""Learning the prior from the training data alone, by maximising the Laplace evidence.

The evidence's gradient in the covariance is the scatter of the tasks' modes less the scatter that the prior expects.
Each variance follows MacKay's (1992) fixed point, the ratio of the two. All variances are per unit of a feature's
range, so the features' units do not matter.

With few decisions a task, the modes scatter less than that approximation expects, and it finds too small a spread. The
rounds then go on with each task's likelihood averaged over its posterior, which maximises a variational bound.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from mtirl_algos.tabular.inference.factors import new_factors, turned_factors
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode, find_mode
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.replicates import Scatter, expected_scatter
from mtirl_algos.tabular.inference.smoothing import Smoother, needs_smoothing
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray, IntArray

# Each feature's variance is shrunk toward the common one as if by this many tasks. `_TIED` ties it down.
_PSEUDO_TASKS, _TIED = 4.0, 1e9
_MIN_VARIANCE, _MAX_VARIANCE = 1e-6, 1e6
_MAX_ROUNDS = 30
# Where the variance of a history's weights starts.
_HISTORY_VARIANCE = 0.1
# The log odds, before any data, that the tasks differ at all.
_LOG_ODDS_OF_DIFFERING = -1.5
# The prior is about to change again, so each round only needs to get near its mode.
_ROUGH, _ROUND_ITERATIONS = 0.1, 20
_FACTOR_ROUNDS = (2, 5, 8)
# A costly objective's curvature is kept until some weight has moved this far, per unit of its feature's range.
_STALE = 0.1


class _Relaxation(NamedTuple):
    """Where the data are weak a fixed point creeps, so steps that keep their direction are lengthened."""

    step: Any = 0.0
    factor: Any = 1.0
    limit: Any = 10.0

    def after(self, step: Any) -> _Relaxation:
        # Turning back after a lengthened step means that it overshot, so the next ones stay shorter.
        limit = np.where((step * self.step < 0) & (self.factor > 2), self.factor / 2, self.limit)
        return _Relaxation(step, np.where(step * self.step > 0, np.minimum(self.factor * 1.7, limit), 1), limit)

    @property
    def extra(self) -> Any:
        return np.clip(self.step * (self.factor - 1), -1, 1)


@dataclass(frozen=True, eq=False)
class _Variances:
    """A variance for each feature, drawn around that of its level with `pseudo` degrees of freedom.

    Args:
        levels: each feature's, as in `Features.levels`. `common` has an entry for each feature too.
    """

    pseudo: float
    levels: IntArray
    common: FloatArray
    own: FloatArray
    common_pace: _Relaxation = field(default_factory=_Relaxation)
    own_pace: _Relaxation = field(default_factory=_Relaxation)
    gain: float = np.inf

    @classmethod
    def starting(cls, pseudo: float, objective: Objective, variance: FloatArray | float) -> _Variances:
        variances = np.zeros(objective.n_features) + variance
        return cls(pseudo, objective.levels, variances, variances)

    def updated(self, squares: FloatArray, counts: FloatArray) -> _Variances:
        """MacKay's step, given the modes' `squares` and the number of values that the data determined, `counts`."""
        best = np.empty(len(counts))
        for level in np.unique(self.levels):
            chosen = self.levels == level
            best[chosen] = self._log_common(squares[chosen], counts[chosen])
        common_pace = self.common_pace.after(best - np.log(self.common))
        common = np.clip(np.exp(best + common_pace.extra), _MIN_VARIANCE, _MAX_VARIANCE)
        own = (squares + self.pseudo * common) / (counts + self.pseudo)
        own_pace = self.own_pace.after(np.log(own / self.own))
        own *= np.exp(own_pace.extra * counts / (counts + self.pseudo))
        gain = float(np.square(np.log(own / self.own)) @ (counts + 1 / len(counts))) / 2
        return _Variances(self.pseudo, self.levels, common, own, common_pace, own_pace, gain)

    def _log_common(self, squares: FloatArray, counts: FloatArray) -> float:
        def slope(log_scale: float) -> float:
            # The last term is a weak prior that keeps the scale from zero, and at 1 where the data say nothing.
            scale = np.exp(log_scale)
            return ((squares - scale * counts) / (squares / self.pseudo + scale)).sum() + (1 - scale) / (1 + scale) / 2

        low, high = np.log([_MIN_VARIANCE, _MAX_VARIANCE])
        return low if slope(low) <= 0 else high if slope(high) >= 0 else optimize.brentq(slope, low, high)


class Start(NamedTuple):
    """Weights (K, D) to begin a search from, and the curvature there if it is known."""

    weights: FloatArray
    information: Information | None = None


def learn_ridge(
    objective: Objective, centre: FloatArray | None = None, rough: bool = False, start: Start | None = None
) -> Mode:
    """Fit each task around `centre`, or zero, with the one strength for each level that the data favour.

    A `rough` mode is only good to start from.
    """
    centre = np.zeros(objective.n_features) if centre is None else centre
    variances = _Variances.starting(_TIED, objective, np.where(objective.levels > 1, _HISTORY_VARIANCE, 1))
    mode, _ = _learn(objective, centre, variances, start=start)
    return mode if rough else find_mode(mode.hierarchy, mode.point, mode.whitening.information)


def learn_population(objective: Objective, joint: Mode, covariates: FloatArray | None) -> tuple[Mode, LowRankNormal]:
    """Learn the tasks' mean and covariance, starting from a joint fit. Returns the fit, and the prior of a new task."""
    ridge = joint.hierarchy.prior.variance * objective.scales**2
    means = _Variances.starting(_PSEUDO_TASKS, objective, ridge)
    tasks = _Variances.starting(_PSEUDO_TASKS, objective, np.where(objective.levels > 0, ridge / 10, 0.3))
    guide = joint.whitening.information
    start = Start(
        np.tile(joint.weights[0], (objective.n_tasks, 1)), guide.shared_by(objective) if guide.block else None
    )
    mode, scatter = _learn(objective, joint.weights[0], tasks, means, covariates, start)
    prior = mode.hierarchy.prior
    assert mode.hierarchy.mean_variance is not None
    # A new task also differs by our error in the mean, and by more than a few sources can reveal.
    mean_error = 1 / (np.square(prior.color(scatter.tasks, -1)).sum(axis=0) + 1 / mode.hierarchy.mean_variance)
    variance = prior.variance + mean_error + unseen_variance(objective, mode.mean)
    mode = _discount_differences(mode)
    return mode, mode.with_mean(replace(prior, variance=variance))


def _discount_differences(mode: Mode) -> Mode:
    """Scale the covariance by the probability that the tasks differ at all, so that noise is not fitted as variety."""
    whitening, n_tasks = mode.whitening, len(mode.own)
    fitted = np.vdot(np.square(whitening.to_axes(mode.own)), whitening.precision) / 2
    evidence = fitted + whitening.occam().sum() * (n_tasks - mode.hierarchy.n_terms) / n_tasks
    # Only exact curvature gives an evidence to rely on.
    chance = max(special.expit(evidence + _LOG_ODDS_OF_DIFFERING), 1e-3) if whitening.information.exact else 1
    hierarchy = replace(mode.hierarchy, prior=mode.hierarchy.prior.scaled(chance))
    return find_mode(hierarchy, hierarchy.point(mode.means, mode.weights), whitening.information)


def unseen_variance(objective: Objective, mean: FloatArray) -> FloatArray:
    """A floor on how much a new task differs from the sources, which fades as there are more of them.

    It is higher for large weights: two sources that both want silver are weak evidence that everyone does.
    """
    size = np.minimum(np.square(mean * objective.scales), 4)
    return (0.2 + 2 * size / objective.n_tasks) / (objective.n_tasks * objective.scales) ** 2


def _learn(
    objective: Objective,
    mean: FloatArray,
    tasks: _Variances,
    means: _Variances | None = None,
    covariates: FloatArray | None = None,
    start: Start | None = None,
) -> tuple[Mode, Scatter]:
    """Return a rough mode under the best prior. With `means`, the mean is unknown and only starts at `mean`."""
    scales, centre = objective.scales, np.zeros_like(mean) if means else mean
    weights, information = start or Start(np.tile(mean, (objective.n_tasks, 1)))
    factors, measured_at = np.empty((len(mean), 0)), weights if information and information.exact else np.inf
    negligible = 0.1 + 0.005 * objective.n_tasks + 0.0005 * objective.n_features
    searches = _FACTOR_ROUNDS if tasks.pseudo != _TIED else ()
    scatter, smoother, current = None, None, objective
    for round_ in range(_MAX_ROUNDS):
        prior = LowRankNormal(centre, tasks.own / scales**2, factors)
        hierarchy = Hierarchy(current, prior, means.own / scales**2 if means else None, covariates)
        mode = find_mode(hierarchy, hierarchy.point(mean, weights), information, _ROUGH, _ROUND_ITERATIONS)
        # Curvature is measured in rounds 0, 1, 2, 4, 8 and 16, as the modes move less and less.
        due = not smoother and round_ & (round_ - 1) == 0 and (Information.can_be_exact(objective) or round_ == 0)
        if due and np.abs((mode.weights - measured_at) * scales).max() > _STALE * objective.is_costly:
            measured = replace(Information.measure(current, mode.weights), block=mode.whitening.information.block)
            mode, measured_at = replace(mode, whitening=Whitening(hierarchy, measured)), mode.weights
        if means and not smoother and round_ and needs_smoothing(mode):
            smoother, negligible = Smoother(mode), 0.1 + 0.0005 * objective.n_tasks
        if smoother:
            mode = smoother.step(mode)
        mean, weights, current = mode.means, mode.weights, mode.hierarchy.objective
        information, scatter = mode.whitening.information, expected_scatter(mode, scatter)

        # Σ⁻¹(θ_k − μ), which at the mode is task k's gradient: as seen, and as expected.
        seen, expected = (prior.color(z, -1) for z in (mode.own, scatter.tasks))
        observed, counts = (np.square(rows).sum(axis=0) * prior.variance for rows in (seen, expected))
        tasks = tasks.updated(observed * tasks.own, counts)
        means = means and means.updated(np.square(mode.mean * scales), scatter.mean)
        factors, gain = turned_factors(prior, seen, expected)
        if round_ in searches:
            factors = np.hstack([factors, new_factors(mode, scatter)])
        gain += tasks.gain + (means.gain if means else 0) + (smoother.gain if smoother else 0)
        if (
            gain < negligible
            and (mode.converged or round_ > 8)
            and factors.shape == prior.factors.shape
            and round_ >= min(searches, default=0)
        ):
            break
    assert scatter is not None
    return mode, scatter
