"""The likelihood of each feature's variance between tasks, with the rest of the population held as it was fitted.

Along a feature, in units of the fitted prior, a task's mode u has the variance w (1 − w) ρ + r w². Here w is how far
its data decide that weight, ρ is how much noisier they are than the model says, and r is the true variance over the
fitted one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from mtirl_envs.arrays import FloatArray

# Log variances, per unit of a feature's range.
_GRID = np.log(np.logspace(-6, 5, 45))
_FINE_STEPS = 40
# Each variance is drawn around a common one with this many degrees of freedom.
_DEGREES = 4.0


@dataclass(frozen=True, eq=False)
class Spread:
    """`modes` and `gains` are u and w, of shape (K, D). `inflation` is ρ, and `variance` the fitted one.

    `confounding` widens the intervals, for not knowing the other features' variances.
    """

    modes: FloatArray
    gains: FloatArray
    design: FloatArray
    inflation: FloatArray
    variance: FloatArray
    scales: FloatArray
    confounding: FloatArray

    @cached_property
    def unabsorbed(self) -> FloatArray:
        """Shape (K, D): one less each task's leverage, which is the share of its variance that the mean takes up."""
        design = self.design
        inverses = np.linalg.inv(np.einsum("kd,kp,kq->dpq", self.gains, design, design, optimize=True))
        return np.maximum(1 - self.gains * np.einsum("kp,dpq,kq->kd", design, inverses, design, optimize=True), 1e-3)

    @cached_property
    def _ratios(self) -> FloatArray:
        return np.exp(_GRID)[:, None] / self.scales**2 / self.variance

    @cached_property
    def _log_likelihood(self) -> FloatArray:
        """Shape (grid, D). It is restricted: a task counts for what the mean leaves of it."""
        squares, noise = np.square(self.modes) / self.gains, (1 - self.gains) * self.inflation
        totals = (noise + ratio * self.gains for ratio in self._ratios)
        return np.array([-(self.unabsorbed * np.log(total) + squares / total).sum(axis=0) / 2 for total in totals])

    def deviations(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The likeliest standard deviations, and the limits of their 95 % likelihood-ratio intervals.

        Where the data set no upper limit they have no peak either: the fitted one is given, with no limits.
        """
        from scipy.interpolate import CubicSpline

        fine = np.linspace(_GRID[0], _GRID[-1], _FINE_STEPS * len(_GRID))
        values = CubicSpline(_GRID, self._log_likelihood)(fine)
        inside = values >= values.max(axis=0) - special.chdtri(1, 0.05) / 2 * self.confounding
        sizes = np.exp(fine / 2) * (fine > fine[0])
        best, low = (sizes[place] / self.scales for place in (values.argmax(axis=0), inside.argmax(axis=0)))
        high, endless = sizes[::-1][inside[::-1].argmax(axis=0)] / self.scales, inside[-1]
        return np.where(endless, np.sqrt(self.variance), best), low * ~endless, np.where(endless, np.inf, high)

    def plausible_variance(self) -> FloatArray:
        """The variances under which the tasks would be shrunk as far as they are on average over the posterior."""
        gap = _GRID - _GRID[:, None]
        around = special.softmax(-_DEGREES / 2 * (gap + np.exp(-gap)), axis=1)
        likelihood = special.softmax(self._log_likelihood, axis=0)
        evidence = around @ likelihood + 1e-300
        # The common standard deviation is half Cauchy.
        common = special.softmax(_GRID / 2 - np.logaddexp(0, _GRID) + np.log(evidence).sum(axis=1))
        posterior = likelihood * (around.T @ (common[:, None] / evidence))
        information = np.median(self.gains / (1 - self.gains), axis=0) + 1e-12
        kept = (posterior / (1 + self._ratios * information)).sum(axis=0) / posterior.sum(axis=0)
        return self.variance * (1 / kept - 1) / information
