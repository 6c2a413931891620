"""Fitting several tasks together, and adapting to new ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtirl_algos.tabular.empirical_bayes import learn_population, learn_ridge, unseen_variance
from mtirl_algos.tabular.hierarchy import Hierarchy
from mtirl_algos.tabular.mode import Mode, find_mode, runs_off
from mtirl_algos.tabular.objective import Objective
from mtirl_algos.tabular.posterior import posterior_mean
from mtirl_algos.tabular.prior import Prior
from mtirl_algos.threads import serial_blas
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import InputError, check_choice, check_number

METHODS = ("multitask", "single", "joint")
ESTIMATES = ("mode", "mean")
# Under a given strength, the shared mean is only kept finite: this is its variance per unit of a feature's range.
_WEAK_VARIANCE = 100.0
# A new task may be unlike its sources: these variances are tried on top of a learned prior, at these log odds.
_STRANGER_VARIANCES, _STRANGER_LOG_ODDS = (0.3, 3.0), -7.0


@dataclass(frozen=True, eq=False)
class Fit:
    """Fitted tasks.

    Args:
        weights: shape (K, D).
        prior: what the fit says about a task that it has not seen.
        modes: the posteriors that the weights come from, each with the numbers of its tasks. Under ``joint``, all
            tasks are task 0 of one posterior.
        learned: whether `prior` was learned, with `strength="auto"`.
    """

    weights: FloatArray
    prior: Prior
    converged: bool
    modes: list[tuple[np.ndarray, Mode]]
    learned: bool = False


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
        method: ``multitask`` learns θ̄, ``single`` sets it to zero, and ``joint`` also makes all θ_k the same.
        rng: for the posterior mean.
        joint: the ``joint`` fit of the same evidence and strength, if there is one, to start ``multitask`` from.
    """
    check_settings(method, strength, estimate)
    pooled = method == "joint" or (method == "multitask" and objective.n_tasks == 1)
    fitted, scales = objective.pooled if pooled else objective, objective.scales
    if not isinstance(strength, str) and strength:
        _check_units(objective, strength)
    if pooled or method == "single":
        if isinstance(strength, str):
            mode = learn_ridge(fitted)
        else:
            mode = find_mode(Hierarchy(fitted, Prior.of_strength(strength, scales)))
        prior = mode.hierarchy.prior
        if pooled:
            variance = unseen_variance(fitted, mode.weights[0]) if strength == "auto" else prior.variance
            prior = replace(prior, mean=mode.weights[0], variance=variance)
    elif isinstance(strength, str):
        mode, prior = learn_population(objective, joint.modes[0][1] if joint else learn_ridge(objective.pooled))
    elif strength == 0:
        prior = Prior.of_strength(0, scales)
        mode = find_mode(Hierarchy(objective, prior))
    else:
        weak = _WEAK_VARIANCE / scales**2
        start = find_mode(Hierarchy(objective.pooled, Prior.diagonal(weak)), tolerance=0.01).weights[0]
        prior = Prior.of_strength(strength, scales)
        hierarchy = Hierarchy(objective, prior, weak)
        mode = find_mode(hierarchy, hierarchy.point(start, np.tile(start, (objective.n_tasks, 1))))
        prior = replace(prior, mean=mode.mean)

    weights = mode.weights
    if estimate == "mean":
        weights = adapt_tasks(fitted, replace(mode.hierarchy.prior, mean=mode.mean), "mean", rng).weights
    weights = np.broadcast_to(weights, objective.shape).copy()
    return Fit(weights, prior, _converged(mode), [(np.arange(objective.n_tasks), mode)], strength == "auto")


@serial_blas()
def adapt_tasks(
    objective: Objective,
    prior: Prior,
    estimate: str = "mean",
    rng: np.random.Generator | None = None,
    widen: bool = False,
) -> Fit:
    """Fit each task on its own under `prior`. With `widen`, a task that clearly contradicts it gets a wider one."""
    check_settings("single", 0 if prior.flat else "auto", estimate)
    rng = np.random.default_rng(0) if rng is None else rng
    priors = [prior]
    if widen:
        priors += [
            replace(prior, variance=prior.variance + extra / objective.scales**2) for extra in _STRANGER_VARIANCES
        ]
    weights, modes = np.empty(objective.shape), []
    # Few enough at a time that each task's curvature can be exact.
    batch = max(1_000_000 // objective.n_features**2, 1)
    for tasks in np.split(np.arange(objective.n_tasks), range(batch, objective.n_tasks, batch)):
        for chosen, mode in _best_priors(objective.select(tasks), priors):
            modes.append((tasks[chosen], mode))
            weights[tasks[chosen]] = mode.weights if estimate == "mode" else posterior_mean(mode, mode.whitening, rng)
    return Fit(weights, prior, all(_converged(mode) for _, mode in modes), modes, widen)


def _best_priors(objective: Objective, priors: list[Prior]) -> list[tuple[np.ndarray, Mode]]:
    """Group the tasks by the prior with the best Laplace evidence, and return each group's mode."""
    modes: list[Mode] = []
    scores: list[FloatArray] = []
    for prior in priors:
        hierarchy = Hierarchy(objective, prior)
        if modes:
            start = hierarchy.point(prior.mean, modes[-1].weights)
            mode = find_mode(hierarchy, start, modes[-1].whitening.information, tolerance=0.05)
        else:
            mode = find_mode(hierarchy)
        modes.append(mode := replace(mode, whitening=mode.whitening_here()))
        score = objective(mode.weights)[0] - np.square(mode.point[1:]).sum(axis=1) / 2 + mode.whitening.occam()
        scores.append(score + (_STRANGER_LOG_ODDS if scores else 0))
        if np.argmax(scores, axis=0).max() < len(scores) - 1:
            break
    best = np.argmax(scores, axis=0)
    if not best.any():
        return [(np.arange(objective.n_tasks), modes[0])]
    groups = []
    for index in np.unique(best):
        tasks = np.flatnonzero(best == index)
        mode = find_mode(Hierarchy(objective.select(tasks), priors[index]), modes[index].point[[0, *(tasks + 1)]])
        groups.append((tasks, replace(mode, whitening=mode.whitening_here())))
    return groups


def _check_units(objective: Objective, strength: float) -> None:
    """One λ weighs all features alike, and in double precision a huge feature would drown out a small one."""
    low, high = objective.scales.min(), objective.scales.max()
    if high > 1e7 * low and high**2 * objective.n_decisions.sum() > 1e14 * strength:
        raise InputError(
            f"The features' ranges run from {low:.3g} to {high:.3g}, too far apart for one strength. "
            "Rescale them, or use the strength 'auto', which ignores their units."
        )


def _converged(mode: Mode) -> bool:
    return mode.converged and not (mode.hierarchy.prior.flat and runs_off(mode))
