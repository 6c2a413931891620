"""Fitting several tasks together, and adapting to new ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.tabular.inference.empirical_bayes import Start, learn_population, learn_ridge, unseen_variance
from mtirl_algos.tabular.inference.heavy_tails import Group, group_by_prior, learn_population_with_outliers
from mtirl_algos.tabular.inference.hierarchy import WEAK_VARIANCE, Hierarchy
from mtirl_algos.tabular.inference.mode import Mode, diverges, find_mode
from mtirl_algos.tabular.inference.panels import LEAST_SIMULATED_TASKS_PER_MDP, learn_panel
from mtirl_algos.tabular.inference.posterior import posterior_mean
from mtirl_algos.tabular.inference.prior import LowRankNormal
from mtirl_algos.tabular.inference.shared_draws import is_panel, shared_posteriors
from mtirl_algos.tabular.inference.whitening import Information
from mtirl_algos.tabular.objective import Objective
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_choice, check_number

METHODS = ("multitask", "single", "joint")
ESTIMATES = ("mode", "mean")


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

    @property
    def population(self) -> Group | None:
        """The tasks from which a shared mean was learned, if one was."""
        return next((group for group in self.groups if group.mode.hierarchy.mean_variance is not None), None)

    @property
    def is_panel(self) -> bool:
        """Whether there are too many tasks, with too few decisions, to plan for each of them often."""
        return any(is_panel(group.mode.hierarchy.objective.exact) for group in self.groups)

    @serial_blas()
    def evidence(self) -> float:
        """The Laplace evidence: the objective at the mode, less the prior's penalty and the Occam factor."""
        if self.population and self.population.simulated:
            return self.population.simulated.log_likelihood
        total = 0.0
        for mode in [group.mode for group in self.groups if not group.doubtful]:
            hierarchy = mode.hierarchy
            total += hierarchy.log_density(mode.point)[0]
            if self.prior.flat:
                continue
            total += (whitening := mode.whitening_here()).occam().sum()
            if hierarchy.mean_variance is not None:
                root = whitening.mean_root
                total -= (np.log(hierarchy.term_variance).sum() - len(root) * hierarchy.prior.log_determinant) / 2
                total += np.log(root.diagonal(axis1=1, axis2=2) if root.ndim == 3 else root).sum()
        return float(total)

    @serial_blas()
    def draw_weights(self, rng: np.random.Generator) -> FloatArray:
        """The weights, with a population's drawn from their posteriors. Its estimates vary less than it does.

        A large panel's are drawn from the population itself: its tasks are hardly known one by one.
        """
        weights = self.weights.copy()
        if group := self.population:
            mode, noise = group.mode, rng.standard_normal(group.mode.own.shape)
            if group.simulated:
                weights[group.tasks] = mode.means + mode.hierarchy.prior.color(noise)
            else:
                weights[group.tasks] = mode.weights + mode.whitening_here().deviations(noise)
            if (objective := mode.hierarchy.objective).bounded:
                outside = group.tasks[np.isinf(objective(weights[group.tasks])[0])]
                weights[outside] = self.weights[outside]
        return weights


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
    covariates: FloatArray | None = None,
) -> Fit:
    """Maximise Σ_k f_k(θ_k) − ½ λ ‖θ_k − θ̄‖², or with ``strength="auto"`` learn the prior that takes λ's place.

    Args:
        objective: each task's f_k.
        method: ``multitask`` learns θ̄, ``single`` sets it to zero, and ``joint`` also makes all θ_k the same.
        strength: λ, or ``"auto"``.
        estimate: the posterior's ``"mode"`` or ``"mean"``.
        rng: for the posterior mean.
        joint: a ``joint`` fit with the same strength to start from. ``multitask`` needs that of the same objective.
        covariates: shape (K, Q). Under ``multitask``, θ̄ is then linear in them.

    Returns:
        The weights, and the prior of a new task.
    """
    check_settings(method, strength, estimate)
    pooled = method == "joint" or (method == "multitask" and objective.n_tasks == 1)
    if covariates is not None and (pooled or method != "multitask" or strength == 0):
        raise InputError("Covariates move the tasks' shared mean, so they need the method multitask and a prior.")
    if not isinstance(strength, str) and strength:
        _check_units(objective, strength)
    if method == "multitask" and strength and not pooled:
        groups, prior = _fit_population(objective, strength, joint, covariates)
    else:
        own = objective.pooled if pooled else objective
        groups, prior = _fit_apart(own, strength, objective.n_tasks if pooled else None, _start_from(joint, own))
    weights, converged = np.empty(objective.shape), all(_converged(group.mode) for group in groups)
    for group in [group for group in groups if not group.doubtful]:
        mode, exact = group.mode, group.mode.hierarchy.objective.exact
        given = replace(mode.hierarchy.prior, mean=mode.means)
        if estimate == "mean" and not group.simulated:
            sampled = adapt_tasks(exact, given, "mean", rng)
            weights[group.tasks], converged = sampled.weights, converged and sampled.converged
            continue
        if group.smoothed:
            hierarchy = Hierarchy(exact, given)
            mode = find_mode(hierarchy, hierarchy.point(given.mean, mode.weights), mode.whitening.information)
        weights[group.tasks], converged = mode.weights, converged and mode.converged
    return Fit(weights, prior, converged, groups, strength == "auto")


def _fit_population(
    objective: Objective, strength: float | str, joint: Fit | None, covariates: FloatArray | None
) -> tuple[list[Group], LowRankNormal]:
    everyone = np.arange(objective.n_tasks)
    if isinstance(strength, str):
        start = joint.groups[0].mode if joint else learn_ridge(objective.pooled)
        if is_panel(objective) and objective.n_tasks < LEAST_SIMULATED_TASKS_PER_MDP * len(objective.statistics):
            # A search for outliers would learn the population several times, to judge tasks by a few decisions.
            mode, prior = learn_population(objective, start, covariates)
            return [Group(everyone, mode)], prior
        if is_panel(objective) and (found := learn_panel(objective, start, covariates)):
            mode, simulated = found
            return [Group(everyone, mode, simulated=simulated)], mode.with_mean(mode.hierarchy.prior)
        return learn_population_with_outliers(objective, start, covariates)
    weak, prior = WEAK_VARIANCE / objective.scales**2, LowRankNormal.of_strength(strength, objective.scales)
    mean = find_mode(Hierarchy(objective.pooled, LowRankNormal.diagonal(weak)), tolerance=0.01).weights[0]
    hierarchy = Hierarchy(objective, prior, weak, covariates)
    mode = find_mode(hierarchy, hierarchy.point(mean, np.tile(mean, (objective.n_tasks, 1))))
    return [Group(everyone, mode)], mode.with_mean(prior)


def _start_from(joint: Fit | None, objective: Objective) -> Start | None:
    """Only with exact curvature, under which a search ends so near its mode that it keeps nothing of its start."""
    if not (joint and joint.converged and Information.can_be_exact(objective)):
        return None
    mode = joint.groups[0].mode
    if not mode.whitening.information.exact:
        return None
    shares = objective.n_decisions / mode.hierarchy.objective.n_decisions.sum()
    information = Information(mode.whitening.information.values * shares[:, None, None], np.ones(len(shares)), True)
    return Start(np.tile(mode.weights[0], (len(shares), 1)), information)


def _fit_apart(
    objective: Objective, strength: float | str, n_pooled: int | None, start: Start | None
) -> tuple[list[Group], LowRankNormal]:
    """Each task around zero. With `n_pooled`, the only task stands for that many."""
    if isinstance(strength, str):
        mode = learn_ridge(objective, start=start)
    else:
        hierarchy = Hierarchy(objective, LowRankNormal.of_strength(strength, objective.scales))
        mode = find_mode(
            hierarchy, start and hierarchy.point(0 * start.weights, start.weights), start and start.information
        )
    prior = mode.hierarchy.prior
    if n_pooled:
        variance = unseen_variance(objective, mode.weights[0]) if strength == "auto" else prior.variance
        prior = replace(prior, mean=mode.weights[0], variance=variance)
    return [Group(np.arange(n_pooled or objective.n_tasks), mode)], prior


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
        prior: over a task's weights. With covariates, give ``prior.given(covariates)``.
        estimate: the posterior's ``"mean"`` or ``"mode"``.
        rng: for the posterior mean.
        widen: give a task that clearly contradicts `prior` a wider one.

    Returns:
        The weights, with `prior` as it was.
    """
    check_settings("single", 0 if prior.flat else "auto", estimate)
    rng = np.random.default_rng(0) if rng is None else rng
    if estimate == "mean" and (found := shared_posteriors(objective, prior)):
        return Fit(found.mode.weights, prior, True, [Group(np.arange(objective.n_tasks), found.mode)], widen)
    weights, groups = np.empty(objective.shape), modes_under(objective, prior, widen)

    def estimated(job: tuple[Group, np.random.Generator]) -> bool:
        (tasks, mode, *_), own_rng = job
        weights[tasks], enough = (mode.weights, True) if estimate == "mode" else posterior_mean(mode, own_rng)
        advance(len(tasks))
        return enough

    with progress_bar("Sampling the tasks' posteriors", objective.n_tasks) as advance:
        sampled = all(thread_map(estimated, list(zip(groups, rng.spawn(len(groups)), strict=True))))
    return Fit(weights, prior, sampled and all(_converged(group.mode) for group in groups), groups, widen)


def modes_under(objective: Objective, prior: LowRankNormal, widen: bool) -> list[Group]:
    """Each task's mode under a given prior or, with `widen`, under a wider one where it needs that."""
    # Few enough at a time that each task's curvature can be exact.
    size = max(1_000_000 // objective.n_features**2, 1)

    def fitted(tasks: IntArray) -> list[Group]:
        found = group_by_prior(objective.select(tasks), prior.select(tasks), widen)
        advance(len(tasks))
        return [group._replace(tasks=tasks[group.tasks]) for group in found]

    with progress_bar("Fitting each task", objective.n_tasks) as advance:
        batches = thread_map(fitted, np.split(np.arange(objective.n_tasks), range(size, objective.n_tasks, size)))
    return [group for batch in batches for group in batch]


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
