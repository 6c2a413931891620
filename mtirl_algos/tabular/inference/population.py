"""What the tasks say about their population: its mean, the covariates' slopes, and each feature's spread."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from mtirl_algos.tabular.inference.heavy_tails import Group
from mtirl_algos.tabular.inference.laplace import (
    UNINFORMED,
    Hessians,
    Laplace,
    conditional_covariances,
    flat_directions,
    is_flat,
    term_information,
    term_precision,
)
from mtirl_algos.tabular.inference.mode import Mode, find_mode
from mtirl_algos.tabular.inference.spread import Spread
from mtirl_envs.arrays import BoolArray, FloatArray

# The model's own variance counts as this many tasks beside the sandwich's.
_MODEL_DEGREES = 3
# The mean's own prior was learned from one number a feature, so intervals add this variance, per unit of its range.
_MEAN_DOUBT = 2.0


class Terms(NamedTuple):
    """A population's estimates.

    Args:
        values: shape (4, Q + 2, D): estimates, standard errors, and the intervals' lower and upper limits. Each has a
            row for the mean, one for each covariate and one for the standard deviation.
        centred: shape (D,): the features that are identified only against each other. Their columns are for the weight
            less the mean of those that it can be compared with.
    """

    values: FloatArray
    centred: BoolArray


class Population:
    """The tasks of `group`, which share a mean, under the prior that they were fitted with."""

    def __init__(self, group: Group, hessians: Hessians, inflation: Callable[[FloatArray], FloatArray]) -> None:
        self.tasks, self._mode, self._simulated = group.tasks, group.mode, group.simulated
        self._hessians, self._inflation, self._hierarchy = hessians, inflation, group.mode.hierarchy
        flat, groups = flat_directions(
            self._hierarchy.objective.pooled, self._mode.weights.mean(axis=0), self._hierarchy.prior
        )
        same = groups[:, None] == groups
        self._centred = (same.sum(axis=1) > 1) & is_flat(flat, np.eye(len(same)), self._hierarchy.objective.scales)
        self._contrasts = np.eye(len(same)) - same / same.sum(axis=1) * self._centred
        self._white = self._hierarchy.prior.pull(self._contrasts)
        self._variance = np.vecdot(self._white, self._white)

    @cached_property
    def _measured(self) -> tuple[Spread, FloatArray]:
        """The likelihood of each spread, and the covariance of the m_p."""
        hierarchy, hessians, axes = self._hierarchy, self._hessians, self._white / np.sqrt(self._variance)[:, None]

        def measure(batch: int) -> tuple[FloatArray, ...]:
            conditionals = conditional_covariances(hessians.of(batch), hierarchy.prior)
            gains = axes @ axes.T - axes @ conditionals @ axes.T
            information = term_information(hierarchy.design[hessians.batches[batch]], conditionals)
            return gains.diagonal(axis1=1, axis2=2).copy(), np.square(gains).sum(axis=0), information

        gains, overlaps, information = zip(*hessians.map(measure), strict=True)
        covariance = np.linalg.inv(sum(information) + term_precision(hierarchy.term_variance, hierarchy.prior))
        spread = Spread(
            self._mode.own @ axes.T,
            np.concatenate(gains).clip(1e-12, 1 - 1e-12),
            hierarchy.design,
            self._inflation(hierarchy.prior.color(axes)),
            self._variance,
            hierarchy.objective.scales,
            _confounding(np.sum(overlaps, axis=0) / 2, np.square(axes @ axes.T)),
        )
        return spread, covariance

    def widened(self) -> Mode:
        """The posterior under variances that allow for their own error, where that makes them greater."""
        mode, prior = self._mode, self._hierarchy.prior
        doubt = np.maximum(self._measured[0].plausible_variance() - self._variance, 0)
        hierarchy = replace(
            self._hierarchy,
            prior=replace(prior, variance=prior.variance + doubt),
            mean_variance=self._hierarchy.term_variance[0] + _MEAN_DOUBT / self._hierarchy.objective.scales**2,
        )
        return find_mode(hierarchy, hierarchy.point(mode.means, mode.weights), tolerance=0.05)

    def terms(self, laplace: Laplace, shifts: FloatArray, robust: bool) -> Terms:
        """With errors from `laplace` or, if `robust`, mostly from how the tasks scatter around their means.

        Args:
            shifts: shape (K, D, n): further errors that move all the weights together, each of one standard deviation.
        """
        hierarchy, contrasts = self._hierarchy, self._contrasts
        regression, size = hierarchy.regression, len(contrasts)
        estimate, mixing = regression @ self._mode.means @ contrasts.T, regression @ hierarchy.design
        rows = np.kron(mixing, laplace.prior.pull(contrasts))
        variance = np.vecdot(rows @ laplace.term_covariance, rows).reshape(-1, size)
        before = np.square(mixing) @ hierarchy.term_variance @ np.square(contrasts).T
        # Without its outliers, a population may lack a level of a covariate.
        estimable = np.isclose((regression @ hierarchy.regressors).diagonal(), 1)[:, None]
        known = estimable & ~laplace.is_open(0, contrasts) & (variance <= UNINFORMED * before)
        degrees = np.full((len(mixing), 1), np.inf)
        if robust and not self._simulated:
            sandwich, degrees = self._sandwich(mixing)
            variance = (degrees * sandwich + _MODEL_DEGREES * variance) / (degrees + _MODEL_DEGREES)
            degrees = degrees + _MODEL_DEGREES
        variance += np.square(contrasts @ np.tensordot(regression, shifts, 1)).sum(axis=-1)
        error = np.where(known, np.sqrt(variance), np.inf)
        reach = special.stdtrit(degrees, 0.975) * error
        deviation, low, high = self._deviations()
        low, high = np.where(known[0], low, 0), np.where(known[0], high, np.inf)
        last = deviation, (high - low) / 2 / special.ndtri(0.975), low, high
        others = estimate, error, estimate - reach, estimate + reach
        return Terms(np.concatenate([others, np.array(last)[:, None]], axis=1), self._centred)

    def _deviations(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        if not self._simulated:
            return self._measured[0].deviations()
        # With few decisions a task, the estimate that is nearly normal is the variance's, and not its root's.
        deviation = np.sqrt(self._variance)
        reach = special.ndtri(0.975) * 2 * deviation * self._simulated.deviation_errors
        return deviation, np.sqrt(np.maximum(self._variance - reach, 0)), np.sqrt(self._variance + reach)

    def _sandwich(self, mixing: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Variances (Q + 1, D) that are corrected for leverage (HC2), and each term's degrees of freedom (Q + 1, 1)."""
        (spread, covariance), hierarchy = self._measured, self._hierarchy
        design, (n_tasks, n_terms) = hierarchy.design, hierarchy.design.shape
        responses = np.kron(mixing, self._white) @ covariance
        gradients = (design[..., None] * self._mode.own[:, None]).reshape(n_tasks, -1)
        influences = (gradients @ responses.T).reshape(n_tasks, len(mixing), -1)
        variance = (np.square(influences) / spread.unabsorbed[:, None]).sum(axis=0)
        prior = np.vecdot(responses @ term_precision(hierarchy.term_variance, hierarchy.prior), responses)
        shares = np.square(hierarchy.regression) * spread.gains.mean(axis=1)
        degrees = np.square(shares.sum(axis=1)) / (np.square(shares).sum(axis=1) + 1e-300) * (1 - n_terms / n_tasks)
        return variance + prior.reshape(variance.shape), degrees[:, None]


def _confounding(information: FloatArray, overlap: FloatArray) -> FloatArray:
    """How many times less is known of each log variance when the others are unknown too, than when they are known."""
    information = information + np.eye(len(information)) / 4
    return np.maximum(information.diagonal() * np.vecdot(np.linalg.solve(information, overlap).T, overlap), 1)
