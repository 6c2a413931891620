"""A model in a changed world, and what the change does to its choices and its value."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike as OsPathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.threads import serial_blas, thread_map
from mtirl_algos.data.domain import Columns, Domain
from mtirl_algos.data.names import canonical
from mtirl_algos.data.tables import read_table
from mtirl_algos.model.estimates import Estimates, Interval
from mtirl_algos.model.problem import Problem
from mtirl_algos.model.simulation import redirected, starts_of
from mtirl_algos.tabular.behaviour import Starts, expected_outcomes
from mtirl_algos.tabular.episodes import grouped
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

type Reweigh = Callable[[FloatArray], FloatArray]
type AnyWeights = PathLike | pd.DataFrame | pd.Series | Mapping[str, ArrayLike | Reweigh] | ArrayLike

# A change's derivative is measured on this many tasks at most, with this step per unit of a feature's range.
_MOST_DIFFERENTIATED, _STEP, _ROUNDING = 32, 1e-5, 1e-11
# So many tasks average out the noise of one draw each.
_MANY_TASKS = 100


class Origin(NamedTuple):
    """The model that a counterfactual was made from, and the function from its weights to the new ones."""

    model: Estimates
    reweigh: Reweigh


def changed_problem(model: Estimates, transitions: Any, features: Any, columns: Columns) -> Problem:
    old = model.problem
    problem = old.replaced(transitions, features, model.tasks, columns)
    for task in model.tasks if old.features.tasks or problem.features.tasks else [model.tasks[0]]:
        before, after = old.domains.of(task), problem.features.of(task)
        if after.plain.available.shape != before.mdp.available.shape:
            shapes = f"{after.plain.available.shape}, and the model {before.mdp.available.shape}"
            raise InputError(f"The new transitions have states × actions of {shapes}. They must be the same.")
        blank = (abs(after.matrix).sum(axis=1) == 0).reshape(after.mdp.n_states, -1)[: len(before.states)]
        if (
            features is None
            and (lacking := after.plain.available & ~before.mdp.available & blank & after.per_action).any()
        ):
            state, action = np.argwhere(lacking)[0]
            raise InputError(
                f"The new transitions allow action {before.actions[action]} in state {before.states[state]}, for which "
                f"the model has no features. Give {keyword('features', ...)} too."
            )

    def named(domain: Domain) -> Domain:
        like = old.domains.values[0]
        alike = domain.mdp.available.shape == like.mdp.available.shape
        return replace(domain, states=like.states, actions=like.actions) if alike else domain

    return problem if transitions is None else replace(problem, domains=problem.domains.map(named))


def read_weights(model: Estimates, given: AnyWeights | None) -> Reweigh:
    """The function from all tasks' weights (K, D) to the new ones. One that is given as it is stays uncertain."""
    shape, functions = model.fit.weights.shape, {}
    values = np.full(shape, np.nan)
    if isinstance(given, str | OsPathLike) or (isinstance(given, pd.DataFrame) and {"feature", "weight"} <= set(given)):
        table = read_table(given, ["feature", "weight"], ["task"])
        rows = model.tasks.require(table.roles["task"], "the model") if "task" in table.roles else slice(None)
        values[rows, model.feature_names.require(table.roles["feature"], "the model")] = table.numbers(
            [table.roles["weight"]]
        )[0]
    elif isinstance(given, Mapping | pd.DataFrame | pd.Series):
        for name, new in given.items():
            feature = model.feature_names.number(name, "feature")
            if callable(new):
                functions[feature] = new
            elif isinstance(new, pd.Series):
                values[[model.tasks.number(task, "task") for task in new.index], feature] = _finite(
                    new, new.shape, name
                )
            else:
                values[:, feature] = _finite(new, shape[:1], name)
    elif given is not None:
        values = _finite(given, shape, "all features")
    fixed = ~np.isnan(values) & ~np.isclose(values, model.fit.weights, rtol=1e-12, atol=0)

    def reweigh(weights: FloatArray) -> FloatArray:
        new = np.where(fixed, values, weights)
        for feature, function in functions.items():
            new[:, feature] = _finite(function(weights[:, feature].copy()), shape[:1], model.feature_names[feature])
        return new

    return reweigh


def _finite(values: Any, shape: tuple[int, ...], name: Any) -> FloatArray:
    try:
        numbers = np.broadcast_to(np.asarray(values, dtype=float), shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"The new weights of {canonical(name)} must be numbers that fit the shape {shape}.") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"The new weights of {canonical(name)} must be finite.")
    return numbers


@serial_blas()
def changes(model: Estimates, origin: Origin, tasks: IntArray, length: int | None) -> pd.DataFrame:
    """Before and after, over the training episodes of `tasks`. Errors follow from the weights' by the delta method."""
    base, rng = origin.model, np.random.default_rng(0)
    if base.switching and len(tasks) > 1:
        raise InputError(f"Changes are for one mode, as if it never switched. Give it with {keyword('task', ...)}.")
    starts = starts_of(base, np.arange(len(base.subjects)) if base.switching else tasks, None, length, rng)
    starts = starts._replace(task=0 * starts.task + tasks[0]) if base.switching else starts
    starts, actions = redirected(model, starts, None, None), base.domain_of(base.tasks[tasks[0]]).actions
    if any(list(domain.actions) != list(actions) for domain in base.problem.domains.values) and len(tasks) > 1:
        raise InputError(f"The tasks differ in their actions, so give one with {keyword('task', ...)}.")
    population = base.fit.population
    shrunk = population and population.mode.hierarchy.objective.has_hessians and len(tasks) >= _MANY_TASKS
    weights = base.fit.draw_weights(rng) if shrunk else base.fit.weights

    def totals(rewards: list[FloatArray], own: Starts) -> FloatArray:
        """Shape (2, rewards, K, A + 1): before and after."""
        worlds = (base, rewards), (model, list(map(origin.reweigh, rewards)))
        return np.array(thread_map(lambda world: _outcomes(*world, own, len(actions)), worlds))

    found = totals([weights], starts)[:, 0].sum(axis=1)
    before, after = _quantities(found, len(starts.task))
    errors = np.full(len(before), np.nan)
    if base.wants_errors():
        sample = np.sort(rng.permutation(tasks)[:_MOST_DIFFERENTIATED])
        steps = _STEP / base.fit.groups[0].mode.hierarchy.objective.scales
        own = starts.take(np.flatnonzero(np.isin(starts.task, sample)))
        moved = totals([weights, *(weights + row for row in np.diag(steps))], own)[:, :, sample]
        nudged = _quantities(found[:, None, None] + moved[:, 1:] - moved[:, :1], len(starts.task))
        # Shape (D, sample, quantities): how far a step in one task's weight moves each change.
        moves = nudged[1] - nudged[0] - (after - before)
        # Rounding would seem to depend on weights that are not identified.
        moves *= np.abs(moves).sum(axis=1).max(axis=0) > _ROUNDING * (np.abs(before) + np.abs(after))
        stand_in = np.where(np.isin(tasks, sample), np.searchsorted(sample, tasks), np.arange(len(tasks)) % len(sample))
        slopes = {task: moves[:, row].T / steps for task, row in zip(tasks.tolist(), stand_in, strict=True)}
        errors = base.uncertainty.std_errors(slopes)
    interval = Interval.around(after - before, errors)._asdict()
    table = {"quantity": ["share"] * len(actions) + ["decisions", "value"], "action": [*actions, "", ""]}
    return pd.DataFrame(table | {"before": before, "after": after, "change": interval.pop("estimate")} | interval)


def _outcomes(model: Estimates, rewards: list[FloatArray], starts: Starts, n_actions: int) -> FloatArray:
    """Shape (rewards, K, A + 1): `expected_outcomes` under each of `rewards`, which has all tasks' weights."""
    n_tasks, values = len(model.tasks), model.problem.features.values
    found, owner = np.zeros((len(rewards) * n_tasks, n_actions + 1)), model.problem.features.numbers(model.tasks)
    for features, rows in zip(values, grouped(owner[starts.task], len(values)), strict=True):
        if len(rows):
            own = starts.take(np.tile(rows, len(rewards)))
            own = own._replace(task=own.task + n_tasks * np.arange(len(rewards)).repeat(len(rows)))
            found += expected_outcomes(features, np.vstack(rewards), own)
    return found.reshape(len(rewards), n_tasks, -1)


def _quantities(totals: FloatArray, n_episodes: int) -> FloatArray:
    """From each action's count and the value, on the last axis, to shares, and decisions and value for an episode."""
    decisions = totals[..., :-1].sum(axis=-1, keepdims=True)
    shares = totals[..., :-1] / np.maximum(decisions, 1e-300)
    return np.concatenate([shares, decisions / n_episodes, totals[..., -1:] / n_episodes], axis=-1)
