"""Demonstrations that a model makes up, from the starts of its training data."""

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.by_task import grouped
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.estimates import Estimates
from mtirl_algos.tabular import behaviour
from mtirl_algos.tabular.behaviour import Starts
from mtirl_algos.tabular.planning import MAX_SAMPLED_STEPS
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError, check_count


def starts_of(
    model: Estimates, tasks: IntArray, n_episodes: int | None, length: int | None, rng: np.random.Generator
) -> Starts:
    """`n_episodes` for each of `tasks`, dealt evenly from its own in the training data, or else just those."""
    if length is not None:
        check_count("length", length, 1, MAX_SAMPLED_STEPS)
    if n_episodes is not None:
        check_count("n_episodes", n_episodes, 1, MAX_SAMPLED_STEPS // len(tasks))
    horizons = np.array([model.domain_of(task).mdp.horizon or np.inf for task in model.tasks])
    if model.starts is None:
        if n_episodes is None or (length is None and np.isinf(horizons[tasks]).any()):
            raise InputError(
                "This model was first saved in format version 1, without its data's starts. "
                f"Fit it again, or simulate with {keyword('n_episodes', ...)} and {keyword('length', ...)}."
            )
        mdps = [model.domain_of(model.tasks[task]).mdp for task in tasks]
        states = np.concatenate([rng.choice(mdp.n_states, n_episodes, p=mdp.start) for mdp in mdps])
        starts = Starts(tasks.repeat(n_episodes), states, 0 * states, np.full(len(states), MAX_SAMPLED_STEPS))
    else:
        # A cluster that holds no episode outright takes everyone's.
        own = grouped(model.starts.task, len(model.tasks))
        rows = [own[task] if len(own[task]) else np.arange(len(model.starts.task)) for task in tasks]
        rows = rows if n_episodes is None else [np.resize(rng.permutation(one), n_episodes) for one in rows]
        starts = model.starts.take(np.concatenate(rows))._replace(task=tasks.repeat(list(map(len, rows))))
    if length and length > horizons[tasks].min():
        raise InputError(f"A length of {length:,} is past the horizon of {int(horizons[tasks].min()):,}.")
    lengths = np.minimum(length or starts.length, horizons[starts.task] - starts.step).astype(np.int64)
    if lengths.sum() > MAX_SAMPLED_STEPS:
        raise InputError(f"That is up to {lengths.sum():,} decisions, and the limit is {MAX_SAMPLED_STEPS:,}.")
    return starts._replace(length=lengths)


@serial_blas()
def simulated_table(model: Estimates, weights: FloatArray, starts: Starts, rng: np.random.Generator) -> pd.DataFrame:
    """`starts` are in order of task."""
    problem, tables = model.problem, []
    numbers = np.arange(len(starts.task)) - np.searchsorted(starts.task, starts.task)
    owner = problem.features.numbers(model.tasks)[starts.task]
    for features, own in zip(problem.features.values, grouped(owner, len(problem.features.values)), strict=True):
        for rows, episodes in behaviour.simulate(features, weights, starts.take(own), rng) if len(own) else ():
            domain = problem.domains.of(model.tasks[episodes.task[0]])
            tables.append(Demonstrations(model.tasks, episodes, numbers[own[rows]]).table(domain))
    table = pd.concat(tables).sort_values("task", kind="stable", ignore_index=True)
    return table.assign(step=table["step"] + (problem.first_step or 0))
