"""The posterior mean of each task's weights, by Hamiltonian Monte Carlo.

With little data the posterior is skewed: a state that was avoided may be slightly or terribly bad, but not good. The
mode takes the mildest reading and leaves such states too attractive, which the mean does not.
"""

import numpy as np

from mtirl_algos.tabular._solvers.planners import MIN_TASK_BATCH
from mtirl_algos.tabular.inference.hierarchy import Whitening
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_envs.arrays import FloatArray

_WARM_UP, _DRAWS, _LEAPFROG_STEPS, _WALK_STEPS = 10, 22, 3, 2
_TARGET_ACCEPTANCE, _NEARLY_GAUSSIAN = 0.75, 2.0


def posterior_mean(mode: Mode, whitening: Whitening, rng: np.random.Generator) -> FloatArray:
    """Shape (K, D). Tasks must be independent: the hierarchy's mean is given."""
    chains = _Chains(mode, whitening, rng)
    n_tasks, size = mode.hierarchy.objective.shape
    step, sums = np.full(n_tasks, size**-0.25), np.zeros((2, n_tasks, size))
    for draw in range(-_WARM_UP, _DRAWS):
        for _ in range(_WALK_STEPS):
            chains.random_walk()
        acceptance = chains.leapfrog(step)
        if draw < 0:
            step = np.minimum(step * np.exp(1.2 * (acceptance - _TARGET_ACCEPTANCE)), 0.65)
        else:
            sums += np.mean([chains.y, chains.slope], axis=1) / _DRAWS
    # The slope has mean zero, and cancels the noise in y where the posterior is Gaussian. Near a wall it has rare, huge
    # values that a short run misses, so it is used only along axes where no leapfrog step has strayed from a Gaussian.
    mean, drift = sums
    prior = mode.hierarchy.prior
    return prior.mean + prior.color(chains.standard(mean + drift * (chains.strayed < _NEARLY_GAUSSIAN)))


class _Chains:
    """Several chains for each task. Positions `y`, of shape (chains, K, D), are whitened offsets from the mode."""

    def __init__(self, mode: Mode, whitening: Whitening, rng: np.random.Generator) -> None:
        objective = mode.hierarchy.objective
        n_chains = int(np.clip(4_000_000 // objective.cost, 1, MIN_TASK_BATCH))
        self._objective, self._prior = objective.repeated(n_chains), mode.hierarchy.prior
        self._centre, self._whitening, self._rng = mode.point[1:], whitening, rng
        self._deviation = whitening.precision**-0.5
        information = whitening.gain * whitening.precision
        if whitening.axes is not None:
            information = (np.square(whitening.axes) @ information[..., None])[..., 0]
        stiffness = np.sqrt(information).cumsum(axis=1) + 1e-30
        self._stiffness = stiffness / stiffness[:, -1:]
        self.y, self.strayed = np.zeros((n_chains, *objective.shape)), np.zeros(objective.shape)
        self.value, self.slope = self._log_density(self.y)

    def standard(self, y: FloatArray) -> FloatArray:
        return self._centre + self._whitening.from_axes(y * self._deviation)

    def _log_density(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        z, prior = self.standard(y), self._prior
        values, gradients = self._objective((prior.mean + prior.color(z)).reshape(self._objective.shape))
        slope = self._whitening.to_axes(prior.pull(gradients.reshape(z.shape)) - z) * self._deviation
        return values.reshape(z.shape[:2]) - np.square(z).sum(axis=-1) / 2, slope

    def _accept(self, y: FloatArray, value: FloatArray, slope: FloatArray, bonus: FloatArray | float = 0) -> FloatArray:
        chance = np.exp(np.minimum(value - self.value + bonus, 0))
        moved = self._rng.random(chance.shape) < chance
        self.y[moved], self.value[moved], self.slope[moved] = y[moved], value[moved], slope[moved]
        return chance.mean(axis=0)

    def leapfrog(self, step: FloatArray) -> FloatArray:
        """One Hamiltonian move. Returns each task's acceptance rate."""
        # Jittered steps free a chain that has met a steep wall.
        length = (step * self._rng.uniform(0.5, 1.3, self.value.shape))[..., None]
        momentum = start = self._rng.standard_normal(self.y.shape)
        y, slope = self.y, self.slope
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum + length / 2 * slope
            y = y + length * momentum
            value, slope = self._log_density(y)
            momentum = momentum + length / 2 * slope
            self.strayed = np.maximum(self.strayed, np.abs(slope + y).max(axis=0))
        return self._accept(y, value, slope, (np.square(start) - np.square(momentum)).sum(axis=-1) / 2)

    def random_walk(self) -> None:
        """Move one weight by as much as the prior allows, preferring those that the mode's curvature pins down.

        The mode may sit on a narrow ridge, where two rewards tie, beside a wide plain that small steps never find.
        """
        feature = (self._stiffness < self._rng.random((*self.value.shape, 1))).sum(axis=-1, keepdims=True)
        change = (np.arange(self.y.shape[-1]) == feature) * self._rng.standard_normal(feature.shape)
        y = self.y + self._whitening.to_axes(change) / self._deviation
        self._accept(y, *self._log_density(y))
