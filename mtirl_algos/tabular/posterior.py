"""The posterior mean of each task's weights, by Hamiltonian Monte Carlo.

With little data the posterior is skewed: a state that was avoided may be slightly or terribly bad, but not good. The
mode takes the mildest reading and leaves such states too attractive, which the mean does not.
"""

import numpy as np

from mtirl_algos.tabular.hierarchy import Whitening
from mtirl_algos.tabular.mode import Mode
from mtirl_algos.tabular.objective import MIN_LANES
from mtirl_envs.arrays import FloatArray

_WARM_UP, _DRAWS, _LEAPS = 8, 24, 4
_TARGET_ACCEPTANCE = 0.75


def posterior_mean(mode: Mode, whitening: Whitening, rng: np.random.Generator) -> FloatArray:
    """Shape (K, D). Tasks must be independent: the hierarchy's mean is given."""
    hierarchy = mode.hierarchy
    n_tasks, size = hierarchy.objective.shape
    chains = int(np.clip(4_000_000 // hierarchy.objective.cost, 1, MIN_LANES))
    objective, prior = hierarchy.objective.repeated(chains), hierarchy.prior
    deviation = whitening.precision**-0.5

    def standard(y: FloatArray) -> FloatArray:
        return mode.point[1:] + whitening.from_axes(y * deviation)

    def log_density(y: FloatArray) -> tuple[FloatArray, FloatArray]:
        z = standard(y)
        values, gradients = objective((prior.mean + prior.color(z)).reshape(-1, size))
        slope = whitening.to_axes(prior.pull(gradients.reshape(z.shape)) - z) * deviation
        return values.reshape(chains, n_tasks) - np.square(z).sum(axis=-1) / 2, slope

    y = np.zeros((chains, n_tasks, size))
    value, slope = log_density(y)
    step = np.full(n_tasks, size**-0.25)
    sums = np.zeros((4, n_tasks, size))
    for draw in range(-_WARM_UP, _DRAWS):
        # Jittered steps free a chain that has met a steep wall.
        leap = (step * rng.uniform(0.5, 1.3, value.shape))[..., None]
        momentum = rng.standard_normal(y.shape)
        energy = np.square(momentum).sum(axis=-1) / 2 - value
        new_y, new_slope = y, slope
        for _ in range(_LEAPS):
            momentum = momentum + leap / 2 * new_slope
            new_y = new_y + leap * momentum
            new_value, new_slope = log_density(new_y)
            momentum = momentum + leap / 2 * new_slope
        chance = np.exp(np.minimum(energy + new_value - np.square(momentum).sum(axis=-1) / 2, 0))
        moved = rng.random(value.shape) < chance
        y[moved], value[moved], slope[moved] = new_y[moved], new_value[moved], new_slope[moved]
        if draw < 0:
            step = np.minimum(step * np.exp(1.2 * (chance.mean(axis=0) - _TARGET_ACCEPTANCE)), 0.55)
        else:
            sums += np.mean([y, slope, y * slope, slope * slope], axis=1) / _DRAWS
    # The slope has mean zero, so it is a control variate, and an exact one wherever the posterior is Gaussian.
    mean, drift, cross, square = sums
    mean -= drift * np.clip((cross - mean * drift) / (square - drift**2 + 1e-12), -2, 0)
    return prior.mean + prior.color(standard(mean))
