"""The posterior mean of each task's weights, by Hamiltonian Monte Carlo.

With little data the posterior is skewed: a state that was avoided may be slightly or terribly bad, but not good. The
mode takes the mildest reading and leaves such states too attractive, which the mean does not.
"""

import numpy as np

from mtirl_algos.tabular._solvers.planners import MIN_TASK_BATCH
from mtirl_algos.tabular.inference.mode import Mode
from mtirl_algos.tabular.inference.whitening import Whitening
from mtirl_envs.arrays import FloatArray, IntArray

_WARM_UP, _WALK_STEPS = 10, 2
# A Hamiltonian move aims to go this many standard deviations, in so many steps. Shorter moves only diffuse.
_TRAJECTORY, _LEAPFROG_STEPS = 1.5, (3, 8)
_TARGET_ACCEPTANCE = 0.75
# From here on, further chains no longer come almost free with a pass.
_MANY_TASKS = 32
# Each chain's draws in each round. A task stops after the first that leaves its Monte Carlo error small.
_ROUNDS, _BATCHES = (16, 16, 32, 64, 128, 256, 512, 1024, 2048), 16
# Small is this share of the posterior's standard deviation, for every weight.
MONTE_CARLO_ERROR = 0.1


def posterior_mean(mode: Mode, rng: np.random.Generator) -> tuple[FloatArray, bool]:
    """The means (K, D), and whether their Monte Carlo errors are small. The hierarchy's mean must be given."""
    chains, means = _Chains(mode, rng), np.empty(mode.own.shape)
    for _ in range(_WARM_UP):
        chains.tune(chains.move())
    open_, (sums, squares, drifts), total = np.arange(len(means)), np.zeros((3, *means.shape)), 0
    for n_draws in _ROUNDS:
        batches = np.zeros((2, _BATCHES // chains.n_chains, *chains.y.shape))
        for draw in range(n_draws):
            chains.move()
            batches[:, draw * batches.shape[1] // n_draws] += chains.y, chains.slope
            squares[open_] += np.square(chains.offsets(chains.y)).sum(axis=0)
        size, total = n_draws // batches.shape[1], total + n_draws * chains.n_chains
        positions, slopes = batches.reshape(2, -1, *chains.y.shape[1:])
        sums[open_] += positions.sum(axis=0)
        drifts[open_] += slopes.sum(axis=0)
        # The slope has mean zero, and cancels the noise in y where the posterior is Gaussian. Near a wall it has rare,
        # huge values that a run may miss, so it counts the less along an axis, the more it has strayed from −y there.
        trusted = 1 / (1 + chains.strayed / chains.n_strays)
        means[open_] = mode.weights[open_] + chains.offsets((sums[open_] + trusted * drifts[open_]) / total)
        spread = squares[open_] / total - np.square(chains.offsets(sums[open_] / total))
        error = chains.offsets(positions + trusted * slopes).var(axis=0, ddof=1) / size / total
        rough = np.flatnonzero((error >= MONTE_CARLO_ERROR**2 * spread).any(axis=1))
        if not len(open_ := open_[rough]):
            return means, True
        chains.keep(rough)
    return means, False


class _Chains:
    """Several chains for each task. Positions `y`, of shape (chains, K, D), are whitened offsets from the mode."""

    def __init__(self, mode: Mode, rng: np.random.Generator) -> None:
        objective, whitening = mode.hierarchy.objective, mode.whitening
        most = MIN_TASK_BATCH if objective.n_tasks < _MANY_TASKS else MIN_TASK_BATCH // 2
        self.n_chains = 2 ** int(np.log2(np.clip(4_000_000 // objective.cost, 1, most)))
        self._centre, self._rng, self.n_strays = mode.own, rng, 0
        self._use(whitening)
        self._step = np.full(objective.n_tasks, objective.n_features**-0.25)
        self.y, self.strayed = np.zeros((self.n_chains, *objective.shape)), np.zeros(objective.shape)
        self.value, self.slope = self._log_density(self.y)

    def _use(self, whitening: Whitening) -> None:
        self._whitening, self._prior, self._deviation = whitening, whitening.hierarchy.prior, whitening.precision**-0.5
        self._objective = whitening.hierarchy.objective.repeated(self.n_chains).rough()
        information = whitening.gain * whitening.precision
        if whitening.axes is not None:
            information = (np.square(whitening.axes) @ information[..., None])[..., 0]
        stiffness = np.sqrt(information).cumsum(axis=1) + 1e-30
        self._stiffness = stiffness / stiffness[:, -1:]

    def keep(self, tasks: IntArray) -> None:
        """Go on with only these of its tasks."""
        self._use(self._whitening.select(tasks))
        self._centre, self._step, self.strayed = self._centre[tasks], self._step[tasks], self.strayed[tasks]
        self.y, self.value, self.slope = self.y[:, tasks], self.value[:, tasks], self.slope[:, tasks]

    def move(self) -> FloatArray:
        """One draw. Returns each task's acceptance rate."""
        for _ in range(_WALK_STEPS):
            self.random_walk()
        return self.leapfrog(self._step)

    def tune(self, acceptance: FloatArray) -> None:
        self._step = np.minimum(self._step * np.exp(1.2 * (acceptance - _TARGET_ACCEPTANCE)), 0.65)

    def offsets(self, y: FloatArray) -> FloatArray:
        """The weights less the mode's."""
        return self._prior.color(self._whitening.from_axes(y * self._deviation))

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
        momentum = start = np.asarray(self._rng.standard_normal(self.y.shape))
        y, slope = self.y, self.slope
        for _ in range(int(np.clip(np.ceil(_TRAJECTORY / np.median(step)), *_LEAPFROG_STEPS))):
            momentum = momentum + length / 2 * slope
            y = y + length * momentum
            value, slope = self._log_density(y)
            momentum = momentum + length / 2 * slope
            self.strayed, self.n_strays = self.strayed + np.square(slope + y).mean(axis=0), self.n_strays + 1
        return self._accept(y, value, slope, (np.square(start) - np.square(momentum)).sum(axis=-1) / 2)

    def random_walk(self) -> None:
        """Move one weight by as much as the prior allows, preferring those that the mode's curvature pins down.

        The mode may sit on a narrow ridge, where two rewards tie, beside a wide plain that small steps never find.
        """
        feature = (self._stiffness < self._rng.random((*self.value.shape, 1))).sum(axis=-1, keepdims=True)
        change = (np.arange(self.y.shape[-1]) == feature) * self._rng.standard_normal(feature.shape)
        y = self.y + self._whitening.to_axes(change) / self._deviation
        self._accept(y, *self._log_density(y))
