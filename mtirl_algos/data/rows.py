"""A table or a list of trajectories as rows in order of episode and step, before states and actions are numbered."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.by_task import distinct_names
from mtirl_algos.data.episodes import Episode, as_episodes
from mtirl_algos.data.missing import blanks
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, Table, is_table, read_table
from mtirl_envs.arrays import BoolArray, IntArray
from mtirl_envs.errors import InputError, listing

ONLY_TASK = "all"
_MAX_STEP = 10**15
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Rows:
    """A state at each step, and the action taken there if there was one.

    Args:
        task: for each episode, its task's number. So is `episode_names`.
        episode: for each row, its episode's number. So are the rest.
        step: as the user numbered it, if `stepped`.
        closing: marks a trajectory's last observation, whose `action` is only a filler.
        goal: the column that names the state at which each episode ends, if there is one.
    """

    tasks: Names
    task: IntArray
    episode_names: np.ndarray
    episode: IntArray
    step: IntArray
    state: Column
    action: Column
    closing: BoolArray
    stepped: bool = False
    goal: Column | None = None

    @property
    def last(self) -> BoolArray:
        return np.diff(self.episode, append=len(self.task)) > 0


def read_rows(source: Any, columns: Mapping[str, str] | None = None, tasks: Names | None = None) -> Rows:
    """Read demonstrations, in any form that `mtirl_algos.fit` takes. `tasks` keep their numbers, and others follow."""
    return _table_rows(source, columns, tasks) if is_table(source) else _trajectory_rows(source, tasks)


def _number_tasks(column: Column | None, size: int, known: Names | None, source: str) -> tuple[Names, IntArray]:
    if column is None:
        if known is not None and len(known) > 1:
            raise InputError(f"{source} name no task, but the model has several: {known.listing()}. Say which.")
        return known or Names([ONLY_TASK]), np.zeros(size, dtype=np.int64)
    if known is not None:
        numbers = known.find(column)
        if not len(others := np.flatnonzero(numbers < 0)):
            return known, numbers
        names, (numbers[others],) = Names.define(column.take(others))
        numbers[others] += len(known)
        return Names([*known, *names]), numbers
    names, (numbers,) = Names.define(column)
    return names, numbers


def _table_rows(source: Any, columns: Mapping[str, str] | None, known: Names | None) -> Rows:
    table = _with_unnamed_labels(read_table(source, ["state", "action"], ["task", "episode", "step", "goal"], columns))
    roles, size = table.roles, len(table.roles["state"].values)
    absent = [role for role in ("task", "episode", "step") if role not in roles]
    if absent and (others := [column.name for column in table.others if column.name]):
        hint = f"If one of {listing(others)} is that, give {keyword('columns', {absent[0]: 'NAME'})}."
        logger.warning("%s has no %s column. %s", table.source, " or ".join(absent), hint)
    tasks, task = _number_tasks(roles.get("task"), size, known, f"The rows of {table.source}")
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
        _check_steps(step, first, roles["step"].take(order))
    heads, state, action = order[first], roles["state"].take(order), roles["action"].take(order)
    episode_names = np.array(list(names), dtype=object)[episode[heads]]
    goal = roles["goal"].take(order) if "goal" in roles and not blanks(roles["goal"], Names([])).all() else None
    closing = np.zeros(size, bool)
    return Rows(tasks, task[heads], episode_names, numbers, step, state, action, closing, "step" in roles, goal)


def _with_unnamed_labels(table: Table) -> Table:
    """pandas keeps the keys of joined tables in an index without a name, and writes it as the first columns.

    Such a column stands in for a missing task or episode column, unless it only numbers the rows.
    """
    roles = dict(table.roles)
    for column in table.index:
        codes = pd.factorize(column.values)[0]
        runs, text = np.mean(np.diff(codes, prepend=-2) == 0), pd.to_numeric(column.values[:1], "coerce").isna().all()
        labels = column.values.dtype.kind != "M" and (runs >= 0.4 or (text and codes.max() < len(codes) / 2))
        given = (roles[role].values for role in ("task", "episode") if role in roles)
        if not labels or any((np.asarray(other, str) == np.asarray(column.values, str)).all() for other in given):
            continue
        for role in [role for role in ("task", "episode") if role not in roles][:1]:
            logger.warning("%s has no %s column, so its index without a name is read as that.", table.source, role)
            roles[role] = replace(column, name=role)
    return replace(table, roles=roles)


def _check_steps(step: IntArray, first: BoolArray, column: Column) -> None:
    if (wrong := ~first & (np.diff(step, prepend=0) != 1)).any():
        row = int(wrong.argmax())
        other = column.where(row - 1).rpartition(", ")[2]
        if step[row] == step[row - 1]:
            problem = f"step {step[row]} is repeated in its episode ({other}). Remove one row, or number the episodes."
        else:
            problem = f"a gap: step {step[row]} follows step {step[row - 1]} ({other})."
            problem += " For each step that was missed, add a row without an action."
        raise column.error(row, problem)


def _trajectory_rows(source: Any, known: Names | None) -> Rows:
    by_task = source if isinstance(source, Mapping) else {None: source}
    if not by_task:
        raise InputError("There are no demonstrations. Give at least one task with one episode.")
    column = Column("task", np.array(distinct_names(by_task), dtype=object), lambda _: "The demonstrations")
    tasks, numbers = _number_tasks(column if by_task is source else None, 1, known, "The demonstrations")
    states, actions, task, places = [], [], [], []
    for number, (name, episodes) in sorted(zip(numbers, by_task.items(), strict=True), key=lambda item: item[0]):
        prefix = "Demonstrations" if name is None else f"Task {name!r}"
        for index, found in enumerate(as_episodes(episodes, prefix)):
            observations, chosen = _as_columns(found, f"{prefix}, episode {index}")
            states.append(observations)
            actions.append(chosen)
            task.append(number)
            places.append((prefix, index))
    sizes, lengths = (np.array([len(part) for part in parts]) for parts in (states, actions))
    episode = np.repeat(np.arange(len(sizes)), sizes)
    step = np.arange(len(episode)) - (np.cumsum(sizes) - sizes)[episode]
    closing = step == lengths[episode]

    def where(row: int) -> str:
        return "{}, episode {}, step {}".format(*places[episode[row]], step[row])

    state = Column("state", np.concatenate(states), where)
    action = Column("action", np.concatenate(actions)[np.cumsum(~closing) - 1], where)
    return Rows(tasks, np.array(task), np.array([index for _, index in places]), episode, step, state, action, closing)


def _as_columns(episode: Episode, place: str) -> tuple[np.ndarray, np.ndarray]:
    states, actions = (array[:, 0] if array.shape[1:] == (1,) else array for array in (episode.obs, episode.acts))
    if states.ndim != 1 or actions.ndim != 1:
        shapes = f"observations of shape {states.shape} and actions of shape {actions.shape}"
        raise InputError(f"{place} has {shapes}. Expected one state and one action a step, not vectors.")
    return states, actions
