"""Demonstrations in a finite MDP, from a table or from trajectories, checked before anything is fitted."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.domain import Domain, check_moves, estimate_domain
from mtirl_algos.data.names import Names, canonical
from mtirl_algos.data.tables import Column, read_table
from mtirl_algos.tabular.episodes import UNKNOWN, Episodes
from mtirl_envs.arrays import IntArray
from mtirl_envs.errors import InputError

ONLY_TASK = "all"
_MAX_STEP = 10**15
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Episodes in a domain, with the names of their tasks and, for each episode, its own name.

    `skipped` counts decisions that were left out because estimated dynamics have never seen them.
    """

    domain: Domain
    tasks: Names
    episodes: Episodes
    episode_names: np.ndarray
    skipped: int = 0

    def table(self) -> pd.DataFrame:
        """A row for each decision, in the format that `read_demonstrations` reads."""
        episodes = self.episodes
        return pd.DataFrame(
            {
                "task": pd.Categorical.from_codes(episodes.task[episodes.episode], list(self.tasks)),
                "episode": self.episode_names[episodes.episode],
                "step": episodes.step,
                "state": pd.Categorical.from_codes(episodes.state, list(self.domain.states)),
                "action": pd.Categorical.from_codes(episodes.action, list(self.domain.actions)),
            }
        )


@dataclass(frozen=True, eq=False)
class _Rows:
    """Decisions that are not yet numbered. `order` sorts them, and `episode` and `step` are already sorted.

    `state` may go on past the decisions, with the last observation of each episode in `ended`.
    """

    tasks: Names
    task: IntArray
    episode_names: np.ndarray
    episode: IntArray
    step: IntArray
    order: IntArray
    state: Column
    action: Column
    ended: IntArray

    def numbered(self, state: IntArray, action: IntArray) -> Episodes:
        final = np.full(len(self.task), UNKNOWN)
        final[self.ended] = state[len(action) :]
        return Episodes(self.episode, self.step, state[self.order], action[self.order], self.task, final)


def read_demonstrations(
    source: Any,
    domain: Domain | None,
    columns: Mapping[str, str] | None = None,
    *,
    tasks: Names | None = None,
    horizon: int | None = None,
    discount: float | None = None,
) -> Demonstrations:
    """Read and check demonstrations.

    Args:
        source: a CSV file, a DataFrame, one task's episodes, or a mapping from task name to episodes. An episode is
            an imitation ``Trajectory``, a Minari episode or a pair (observations, actions), with as many observations
            as actions or one more. A Minari dataset serves as a list of episodes.
        domain: None estimates the dynamics, with `horizon` and `discount`.
        tasks: the only tasks allowed.
    """
    is_table = isinstance(source, str | PathLike | pd.DataFrame)
    rows = _table_rows(source, columns, tasks) if is_table else _trajectory_rows(source, tasks)
    place = replace(rows.action, where=lambda row: rows.action.where(rows.order[row]))
    horizon = domain.mdp.horizon if domain else horizon
    if horizon is not None and 0 < horizon <= rows.step.max():
        row = np.argmax(rows.step >= horizon)
        needed = f"Give a horizon of at least {rows.step.max() + 1:,}, or none."
        raise place.error(row, f"decision {rows.step[row] + 1:,} is past the horizon of {horizon:,}. {needed}")

    if domain is None:
        (states, (state,)), (actions, (action,)) = Names.define(rows.state), Names.define(rows.action)
        episodes = rows.numbered(state, action)
        domain = estimate_domain(episodes, states, actions, horizon, discount)
    elif domain.estimated:
        episodes = _covered(
            domain, rows.numbered(domain.states.find(rows.state), domain.actions.find(rows.action)), place
        )
    else:
        state = domain.states.require(rows.state, domain.source)
        episodes = rows.numbered(state, domain.actions.require(rows.action, domain.source))
        check_moves(domain, episodes, place)
    return Demonstrations(domain, rows.tasks, episodes, rows.episode_names, len(rows.step) - len(episodes.step))


def _covered(domain: Domain, episodes: Episodes, place: Column) -> Episodes:
    known = (episodes.state >= 0) & (episodes.action >= 0) & domain.mdp.available[episodes.state, episodes.action]
    if not known.all():
        problem = "this action was never seen in this state when the dynamics were estimated."
        if not known.any():
            raise place.error(0, f"{problem} Nor was any other. Check that the files use the same names.")
        counted = f"{np.count_nonzero(~known):,} of {len(known):,} decisions are like that, and are left out"
        logger.warning(
            "%s: %s %s. A transitions file would cover them.", place.where(int(known.argmin())), problem, counted
        )
    return replace(
        episodes, **{name: getattr(episodes, name)[known] for name in ("episode", "step", "state", "action")}
    )


def _number_tasks(column: Column | None, size: int, allowed: Names | None, source: str) -> tuple[Names, IntArray]:
    if column is None:
        if allowed is not None and len(allowed) > 1:
            raise InputError(f"{source} name no task, but the model has several: {allowed.listing()}. Say which.")
        return allowed or Names([ONLY_TASK]), np.zeros(size, dtype=np.int64)
    if allowed is not None:
        return allowed, allowed.require(column, "the training data")
    names, (numbers,) = Names.define(column)
    return names, numbers


def _table_rows(source: Any, columns: Mapping[str, str] | None, allowed: Names | None) -> _Rows:
    table = read_table(source, ["state", "action"], ["task", "episode", "step"], columns)
    roles, size = table.roles, len(table.roles["state"].values)
    absent = [role for role in ("task", "episode", "step") if role not in roles]
    if absent and (others := [column.name for column in table.others if column.name]):
        hint = f"If one of {', '.join(others[:8])} is that, give --columns {absent[0]}=NAME."
        logger.warning("%s has no %s column. %s", table.source, " or ".join(absent), hint)
    tasks, task = _number_tasks(roles.get("task"), size, allowed, f"The rows of {table.source}")
    names, (episode,) = Names.define(roles["episode"]) if "episode" in roles else (Names(1), [np.zeros_like(task)])
    key = task * len(names) + episode
    if "step" in roles:
        (given,) = table.numbers([roles["step"]])
        if (wrong := (given % 1 > 0) | (given < 0) | (given > _MAX_STEP)).any():
            raise roles["step"].error(wrong.argmax(), f"step {given[wrong][0]:g} is not a whole number from 0 up.")
        order = np.lexsort((given, key))
    else:
        order = np.argsort(key, kind="stable")
    first = np.diff(key[order], prepend=-1) > 0
    numbers = np.cumsum(first) - 1
    step = np.arange(size) - np.flatnonzero(first)[numbers]
    if "step" in roles:
        step = given[order].astype(np.int64)
        _check_steps(step, first, order, roles["step"])
        step -= (step[first] == 1).all()
    heads = order[first]
    episode_names = np.array(list(names), dtype=object)[episode[heads]]
    return _Rows(tasks, task[heads], episode_names, numbers, step, order, roles["state"], roles["action"], heads[:0])


def _check_steps(step: IntArray, first: np.ndarray, order: IntArray, column: Column) -> None:
    usual = step.min()
    if usual <= 1 and np.mean(step[first] == usual) > 0.5 and (wrong := first & (step > usual)).any():
        problem = f"a gap: this episode starts at step {step[wrong][0]}, and most start at {usual}."
        raise column.error(order[wrong.argmax()], f"{problem} Add its first rows, or renumber its steps.")
    if (wrong := ~first & (np.diff(step, prepend=0) != 1)).any():
        row = wrong.argmax()
        other = column.where(order[row - 1]).rpartition(", ")[2]
        if step[row] == step[row - 1]:
            problem = f"step {step[row]} is repeated in its episode ({other}). Remove one row, or number the episodes."
        else:
            problem = f"a gap: step {step[row]} follows step {step[row - 1]} ({other}). Fill it, or split the episode."
        raise column.error(order[row], problem)


def _trajectory_rows(source: Any, allowed: Names | None) -> _Rows:
    by_task = source if isinstance(source, Mapping) else {None: source}
    if not by_task:
        raise InputError("There are no demonstrations. Give at least one task with one episode.")
    given = [canonical(name) for name in by_task]
    if len(set(given)) < len(given):
        raise InputError(f"Two tasks have the same name among {list(by_task)}. Rename one.")
    column = Column("task", np.array(given, dtype=object), lambda _: "The demonstrations")
    tasks, numbers = _number_tasks(column if by_task is source else None, 1, allowed, "The demonstrations")
    states, actions, task, places = [], [], [], []
    for number, (name, episodes) in sorted(zip(numbers, by_task.items(), strict=True), key=lambda item: item[0]):
        prefix = "Episode" if name is None else f"Task {name!r}, episode"
        for index, episode in enumerate(_as_episodes(episodes, name)):
            observations, chosen = _as_arrays(episode, f"{prefix} {index}")
            states.append(observations)
            actions.append(chosen)
            task.append(number)
            places.append((prefix, index))
    lengths = np.array([len(chosen) for chosen in actions])
    ended = np.flatnonzero([len(seen) for seen in states] > lengths)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    step = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]

    def where(row: int) -> str:
        number = episode[row] if row < len(step) else ended[row - len(step)]
        return "{} {}, step {}".format(*places[number], step[row] if row < len(step) else lengths[number])

    state = np.concatenate(
        [seen[:n] for seen, n in zip(states, lengths, strict=True)] + [states[e][-1:] for e in ended]
    )
    columns = Column("state", state, where), Column("action", np.concatenate(actions), where)
    names = np.array([index for _, index in places])
    return _Rows(tasks, np.array(task), names, episode, step, np.arange(len(step)), *columns, ended)


def _as_episodes(episodes: Any, task: Any) -> list[Any]:
    owner = "The demonstrations" if task is None else f"The demonstrations of task {task!r}"
    is_pair = isinstance(episodes, tuple) and episodes and isinstance(episodes[0], list | np.ndarray)
    if hasattr(episodes, "acts") or hasattr(episodes, "actions") or is_pair:
        if hasattr(episodes, "next_obs"):
            raise InputError(f"{owner} are transitions, which have lost their steps. Give whole trajectories.")
        return [episodes]
    if not isinstance(episodes, Iterable) or isinstance(episodes, str | pd.DataFrame):
        raise InputError(f"{owner} must be a list of episodes, not {type(episodes).__name__}.")
    if not (found := list(episodes)):
        raise InputError(f"{owner} are empty. Give at least one episode.")
    return found


def _as_arrays(episode: Any, place: str) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(episode, "acts"):
        episode = episode.obs, episode.acts
    elif hasattr(episode, "actions"):
        episode = episode.observations, episode.actions
    if not isinstance(episode, tuple | list) or len(episode) != 2:
        raise InputError(f"{place} is a {type(episode).__name__}. Expected a Trajectory or (observations, actions).")
    observations, actions = (array[:, 0] if array.shape[1:] == (1,) else array for array in map(np.asarray, episode))
    if observations.ndim != 1 or actions.ndim != 1:
        shapes = f"observations of shape {observations.shape} and actions of shape {actions.shape}"
        raise InputError(f"{place} has {shapes}. Expected one state and one action a step, not vectors.")
    if not len(actions) or len(observations) - len(actions) not in (0, 1):
        counts = f"{len(observations)} observations and {len(actions)} actions"
        raise InputError(f"{place} has {counts}. Expected at least one action, and as many observations or one more.")
    return observations, actions
