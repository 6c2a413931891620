"""Fitting several tasks together, and adapting to new ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.tabular.inference.empirical_bayes import learn_ridge, unseen_variance
from mtirl_algos.tabular.inference.heavy_tails import Group, group_by_prior, learn_population_with_outliers
from mtirl_algos.tabular.inference.hierarchy import Hierarchy
from mtirl_algos.tabular.inference.mode import Mode, diverges, find_mode
from mtirl_algos.tabular.inference.posterior import posterior_mean
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_choice, check_number

METHODS = ("multitask", "single", "joint")
ESTIMATES = ("mode", "mean")
# Under a given strength, the shared mean is only kept finite: this is its variance per unit of a feature's range.
_WEAK_VARIANCE = 100.0


@dataclass(frozen=True, eq=False)
class Fit:
    """Fitted tasks.

    Args:
        weights: shape (K, D).
        prior: what the fit says about a task that it has not seen.
        converged: whether every mode was reached.
        groups: the posteriors that the weights come from. Under ``joint``, all tasks are task 0 of one posterior.
        learned: whether `prior` was learned, with `strength="auto"`.
        shift: shape (K, D): one standard deviation of an error that moves all weights together, such as a wrong
            discount's.
    """

    weights: FloatArray
    prior: LowRankNormal
    converged: bool
    groups: list[Group]
    learned: bool = False
    shift: FloatArray | None = None

    @property
    def outliers(self) -> IntArray:
        """The tasks that contradict the learned prior, and were fitted under a wider one."""
        return np.array(sorted(task for group in self.groups if group.outlying for task in group.tasks), dtype=int)

    @serial_blas()
    def complexity(self) -> float:
        """What the Laplace evidence takes off the log-likelihood: the prior's penalty, and the Occam factor."""
        total = 0.0
        for mode in [group.mode for group in self.groups if not (group.doubtful or self.prior.flat)]:
            whitening, hierarchy = mode.whitening_here(), mode.hierarchy
            total += np.vdot(mode.point, hierarchy.precision(mode.point)) / 2 - whitening.occam().sum()
            if hierarchy.mean_variance is not None:
                root = whitening.mean_root
                total += (np.log(hierarchy.mean_variance).sum() - hierarchy.prior.log_determinant) / 2
                total -= np.log(root.diagonal() if root.ndim == 2 else root).sum()
        return float(total)


def check_settings(method: Any, strength: Any, estimate: Any) -> None:
    check_choice("method", method, METHODS)
    check_choice("estimate", estimate, ESTIMATES)
    if strength != "auto":
        check_number("strength, unless it is 'auto',", strength, 0, 1e15)
    if strength == 0 and estimate == "mean":
        raise InputError("At strength 0 there is no prior, so no posterior mean. Ask for the mode.")


@serial_blas()
def fit_tasks(
    objective: Objective,
    method: str = "multitask",
    strength: float | str = "auto",
    estimate: str = "mode",
    rng: np.random.Generator | None = None,
    joint: Fit | None = None,
) -> Fit:
    """Maximise Σ_k f_k(θ_k) − ½ λ ‖θ_k − θ̄‖², or with ``strength="auto"`` learn the prior that takes λ's place.

    Args:
        objective: each task's f_k.
        method: ``multitask`` learns θ̄, ``single`` sets it to zero, and ``joint`` also makes all θ_k the same.
        strength: λ, or ``"auto"``.
        estimate: the posterior's ``"mode"`` or ``"mean"``.
        rng: for the posterior mean.
        joint: the ``joint`` fit of the same objective and strength, if there is one, to start ``multitask`` from.

    Returns:
        The weights, and the prior of a new task.
    """
    check_settings(method, strength, estimate)
    pooled = method == "joint" or (method == "multitask" and objective.n_tasks == 1)
    fitted, scales = objective.pooled if pooled else objective, objective.scales
    if not isinstance(strength, str) and strength:
        _check_units(objective, strength)
    groups: list[Group] = []
    if pooled or method == "single":
        if isinstance(strength, str):
            mode = learn_ridge(fitted)
        else:
            mode = find_mode(Hierarchy(fitted, LowRankNormal.of_strength(strength, scales)))
        prior = mode.hierarchy.prior
        if pooled:
            variance = unseen_variance(fitted, mode.weights[0]) if strength == "auto" else prior.variance
            prior = replace(prior, mean=mode.weights[0], variance=variance)
    elif isinstance(strength, str):
        start_mode = joint.groups[0].mode if joint else learn_ridge(objective.pooled)
        groups, prior = learn_population_with_outliers(objective, start_mode)
    elif strength == 0:
        prior = LowRankNormal.of_strength(0, scales)
        mode = find_mode(Hierarchy(objective, prior))
    else:
        weak = _WEAK_VARIANCE / scales**2
        start = find_mode(Hierarchy(objective.pooled, LowRankNormal.diagonal(weak)), tolerance=0.01).weights[0]
        prior = LowRankNormal.of_strength(strength, scales)
        hierarchy = Hierarchy(objective, prior, weak)
        mode = find_mode(hierarchy, hierarchy.point(start, np.tile(start, (objective.n_tasks, 1))))
        prior = replace(prior, mean=mode.mean)

    groups, weights = groups or [Group(np.arange(objective.n_tasks), mode)], np.empty(objective.shape)
    for tasks, mode in [group[:2] for group in groups if not group.doubtful]:
        weights[tasks] = mode.weights
        if estimate == "mean":
            given = replace(mode.hierarchy.prior, mean=mode.mean)
            weights[tasks] = adapt_tasks(mode.hierarchy.objective, given, "mean", rng).weights
    return Fit(weights, prior, all(_converged(group.mode) for group in groups), groups, strength == "auto")


@serial_blas()
def adapt_tasks(
    objective: Objective,
    prior: LowRankNormal,
    estimate: str = "mean",
    rng: np.random.Generator | None = None,
    widen: bool = False,
) -> Fit:
    """Fit each task on its own.

    Args:
        objective: each task's.
        prior: over a task's weights.
        estimate: the posterior's ``"mean"`` or ``"mode"``.
        rng: for the posterior mean.
        widen: give a task that clearly contradicts `prior` a wider one.

    Returns:
        The weights, with `prior` as it was.
    """
    check_settings("single", 0 if prior.flat else "auto", estimate)
    rng = np.random.default_rng(0) if rng is None else rng
    weights, groups = np.empty(objective.shape), []
    # Few enough at a time that each task's curvature can be exact.
    batch = max(1_000_000 // objective.n_features**2, 1)
    for tasks in np.split(np.arange(objective.n_tasks), range(batch, objective.n_tasks, batch)):
        for group in group_by_prior(objective.select(tasks), prior, widen):
            groups.append(group := group._replace(tasks=tasks[group.tasks]))
            mode = group.mode
            weights[group.tasks] = mode.weights if estimate == "mode" else posterior_mean(mode, mode.whitening, rng)
    return Fit(weights, prior, all(_converged(group.mode) for group in groups), groups, widen)


def _check_units(objective: Objective, strength: float) -> None:
    """One λ weighs all features alike, and in double precision a huge feature would drown out a small one."""
    low, high = objective.scales.min(), objective.scales.max()
    if high > 1e7 * low and high**2 * objective.n_decisions.sum() > 1e14 * strength:
        raise InputError(
            f"The features' ranges run from {low:.3g} to {high:.3g}, too far apart for one strength. "
            "Rescale them, or use the strength 'auto', which ignores their units."
        )


def _converged(mode: Mode) -> bool:
    return mode.converged and not (mode.hierarchy.prior.flat and diverges(mode))
