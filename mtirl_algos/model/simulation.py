"""Demonstrations that a model makes up, from the starts of its training data."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos._runtime.threads import serial_blas
from mtirl_algos.data.demonstrations import Demonstrations
from mtirl_algos.model.estimates import Estimates, Name
from mtirl_algos.model.switching import Switches
from mtirl_algos.tabular import Features, Panel, behaviour, soft_policy
from mtirl_algos.tabular.behaviour import Starts
from mtirl_algos.tabular.episodes import grouped, places_by_label
from mtirl_algos.tabular.planning import MAX_SAMPLED_STEPS, draw_actions
from mtirl_algos.tabular.reaching import reaches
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
    horizons = np.array([model.problem.domains.of(task).mdp.horizon or np.inf for task in model.subjects])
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
        own = grouped(model.starts.task, len(model.subjects))
        rows = [own[task] if len(own[task]) else np.arange(len(model.starts.task)) for task in tasks]
        rows = rows if n_episodes is None else [np.resize(rng.permutation(one), n_episodes) for one in rows]
        starts = model.starts.take(np.concatenate(rows))._replace(task=tasks.repeat(list(map(len, rows))))
    if length and length > horizons[tasks].min():
        raise InputError(f"A length of {length:,} is past the horizon of {int(horizons[tasks].min()):,}.")
    lengths = np.minimum(length or starts.length, horizons[starts.task] - starts.step).astype(np.int64)
    if lengths.sum() > MAX_SAMPLED_STEPS:
        raise InputError(f"That is up to {lengths.sum():,} decisions, and the limit is {MAX_SAMPLED_STEPS:,}.")
    return starts._replace(length=lengths)


def redirected(model: Estimates, starts: Starts, start: Name | None, goal: Name | None) -> Starts:
    """With another first state or goal for all episodes. Those that would begin at their goal are left out."""
    domains = model.problem.domains
    states = domains.values[0].states
    owner = domains.numbers(model.subjects)[starts.task] if domains.tasks else 0 * starts.task
    if start is not None:
        starts = starts._replace(state=np.full(len(owner), states.number(start, "state")))
    if goal is not None:
        if starts.goal is None:
            raise InputError("This model was fitted without goals, so its episodes cannot be given one.")
        starts = starts._replace(goal=np.full(len(owner), states.number(goal, "goal")))
    if starts.goal is None:
        return starts
    for domain, own in zip(domains.values, grouped(owner, len(domains.values)), strict=True):
        if len(lost := own[~reaches(domain.mdp, starts.state[own], starts.goal[own])]):
            origin, end = states[starts.state[lost[0]]], states[starts.goal[lost[0]]]
            raise InputError(f"The goal, state {end}, cannot be reached from state {origin}, where an episode begins.")
    if (starts.state == starts.goal).all():
        raise InputError("The episodes would begin at their goal, so they would have no decisions.")
    return starts.take(np.flatnonzero(starts.state != starts.goal))


@serial_blas()
def simulated_table(model: Estimates, weights: FloatArray, starts: Starts, rng: np.random.Generator) -> pd.DataFrame:
    """`starts` are in order of task."""
    problem, tables = model.problem, []
    run = partial(_switching_episodes, model) if model.switching else behaviour.simulate
    numbers = np.arange(len(starts.task)) - np.searchsorted(starts.task, starts.task)
    owner = problem.features.numbers(model.subjects)[starts.task]
    for features, own in zip(problem.features.values, grouped(owner, len(problem.features.values)), strict=True):
        for rows, episodes in run(features, weights, starts.take(own), rng) if len(own) else ():
            domain = problem.domains.of(model.subjects[episodes.task[0]])
            tables.append(Demonstrations(model.subjects, episodes, numbers[own[rows]]).table(domain))
    table = pd.concat(tables).sort_values(["task", "episode"], kind="stable", ignore_index=True)
    return table.assign(step=table["step"] + (problem.first_step or 0))


def _switching_episodes(
    model: Estimates, features: Features, weights: FloatArray, starts: Starts, rng: np.random.Generator
) -> Iterator[tuple[IntArray, Panel]]:
    """As `behaviour.simulate`, where `weights` are the modes', and each episode's is drawn before every decision."""
    assert model.switch_places is not None
    switches, places = Switches.of(model, model.subjects), model.switch_places[features.places]
    mode = np.full(len(starts.task), len(weights))

    def choose(policies: FloatArray, rows: IntArray, live: IntArray, step: IntArray, state: IntArray) -> FloatArray:
        moves = switches.at(starts.task[rows[live]], places[state])[np.arange(len(live)), mode[rows[live]]]
        mode[rows[live]] = draw_actions(moves, rng)
        return policies[mode[rows[live]], step % policies.shape[1], state]

    for goal, rows in places_by_label(0 * mode if starts.goal is None else starts.goal):
        own = features if starts.goal is None else features.toward(goal)
        policies = np.array(
            [soft_policy(own.mdp, own.reward(row)).reshape(-1, *own.mdp.available.shape) for row in weights]
        )
        yield rows, behaviour.run_from(features, starts.take(rows), partial(choose, policies, rows), rng)
