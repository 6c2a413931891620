"""A Gaussian variational approximation of each task's posterior (Opper and Archambeau 2009).

The Laplace approximation takes the likelihood's gradient and curvature at the mode. This takes their means over the
posterior, which stays right where a task has few decisions and its posterior is skewed.
"""

from dataclasses import replace

import numpy as np

from mtirl_algos.tabular.inference.mode import Mode, find_mode
from mtirl_algos.tabular.inference.whitening import Information, Whitening
from mtirl_algos.tabular.quadratic import Expansion, Quadratic
from mtirl_envs.arrays import FloatArray

MAX_FEATURES, _MAX_ENTRIES = 40, 20_000_000
# Past this many decisions for each weight that the data determine, the two approximations agree.
_ENOUGH_DECISIONS = 40
# Two tasks tell so little of the spread that its bias is the lesser error.
_LEAST_TASKS = 3
# The policy entries that a step's draws may take together, unless they must take more.
_STEP_ENTRIES = 200_000
_LEAST_PAIRS, _MOST_PAIRS = 4, 32
# The share of a step that is taken. Whole ones overshoot.
_STEP_SIZE = 0.7
# Past this many policy entries, curvature is measured in the first two steps and then in one of every few.
_COSTLY, _STEPS_PER_CURVATURE = 1_000_000, 5


def needs_smoothing(mode: Mode) -> bool:
    objective = mode.hierarchy.objective
    (n_tasks, size), by_likelihood = objective.shape, objective.statistics[0].objective == "likelihood"
    affordable = size <= MAX_FEATURES and n_tasks >= _LEAST_TASKS and n_tasks * size**2 <= _MAX_ENTRIES
    few = _ENOUGH_DECISIONS * mode.whitening.gain.sum() > objective.n_decisions.sum()
    # A mean over draws is infinite if any draw's values are.
    return bool(by_likelihood and affordable and few and not (objective.bounded or objective.has_hessians))


class Smoother:
    """Averages over the same pairs of opposite draws at every step, so that the steps can settle.

    Attributes:
        gain: roughly the nats that the last step gained.
    """

    def __init__(self, mode: Mode) -> None:
        self._objective, self._n_steps, self.gain = mode.hierarchy.objective, 0, np.inf
        n_tasks, size = self._objective.shape
        n_pairs = int(np.clip(_STEP_ENTRIES // self._objective.cost, _LEAST_PAIRS, _MOST_PAIRS))
        noise = np.random.default_rng(0).standard_normal((n_tasks, n_pairs, size))
        # As near to the right covariance as so many draws can be.
        left, _, right = np.linalg.svd(noise, full_matrices=False)
        # With these signs, negating a feature only negates its weights.
        noise = (left @ right).swapaxes(0, 1) * np.copysign(np.sqrt(max(n_pairs, size)), mode.mean)
        self._noise = np.stack([noise, -noise], axis=1).reshape(-1, n_tasks, size)

    def step(self, mode: Mode) -> Mode:
        """The mode, once each task's likelihood is replaced by its mean expansion over the posterior at `mode`."""
        before, whitening = mode.hierarchy.objective, mode.whitening
        if not whitening.information.exact:
            whitening = Whitening(
                mode.hierarchy, Information(before.information(mode.weights), np.ones(len(mode.own)), True)
            )
        self._n_steps += 1
        expansion = self._expansion(mode.weights, whitening)
        if isinstance(before, Quadratic):
            pairs = zip(expansion, (mode.weights, *before(mode.weights), before.expansion.precision), strict=True)
            expansion = Expansion(*(old + _STEP_SIZE * (new - old) for new, old in pairs))
        hierarchy = replace(mode.hierarchy, objective=Quadratic(self._objective, expansion))
        found = find_mode(hierarchy, mode.point, Information.measure(hierarchy.objective, mode.weights))
        self.gain = hierarchy.log_density(found.point)[0] - hierarchy.log_density(mode.point)[0]
        return found

    def _expansion(self, centre: FloatArray, whitening: Whitening) -> Expansion:
        deviations, objective = whitening.deviations(self._noise), self._objective
        draws, size = centre + deviations, centre.shape[1]
        values, gradients = objective.at_draws(draws)
        precision = whitening.information.values
        if objective.cost < _COSTLY or self._n_steps <= 2 or self._n_steps % _STEPS_PER_CURVATURE == 0:
            # Curvature takes D passes, so it is measured at fewer draws.
            n_measured = min(max(_STEP_ENTRIES // (objective.cost * size), 1) * 2, len(draws))
            matrices = objective.repeated(n_measured).information(draws[:n_measured].reshape(-1, size))
            precision = matrices.reshape(n_measured, -1, size, size).mean(axis=0)
        # At the centre, a quadratic with the same mean over the draws is higher by this much.
        rise = np.vecdot(deviations, np.matvec(precision, deviations)) / 2
        return Expansion(centre, (values + rise).mean(axis=0), gradients.mean(axis=0), precision)
