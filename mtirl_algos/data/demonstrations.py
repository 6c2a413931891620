"""Demonstrations in a finite MDP, from a table or from trajectories, checked before anything is fitted."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.domain import Columns, Domain, check_moves
from mtirl_algos.data.goals import check_goals, number_goals
from mtirl_algos.data.missing import blanks, check_lost_names
from mtirl_algos.data.names import MARKERS, Names
from mtirl_algos.data.rows import Rows, read_rows
from mtirl_algos.data.tables import Column
from mtirl_algos.tabular.episodes import UNKNOWN, Panel, grouped
from mtirl_envs.arrays import BoolArray, IntArray
from mtirl_envs.errors import InputError

# With more of its decisions outside the estimated dynamics, a score would say little about the model.
_MAX_OUTSIDE_SHARE = 0.5
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Episodes with the names of their tasks and, for each episode, its own name.

    Each task's states and actions are numbered as in its domain. Under estimated dynamics, −1 is one that they lack.

    Args:
        first_step: what a table called the first step, if it had steps.
        n_unacted: how many rows had no action. They show where the decision before led, and that a step went by.
    """

    tasks: Names
    episodes: Panel
    episode_names: np.ndarray
    first_step: int | None = None
    n_unacted: int = 0

    def without_idle_tasks(self) -> Demonstrations:
        """A task whose rows all lack an action would be reported with nothing but the prior."""
        if len(idle := np.setdiff1d(range(len(self.tasks)), self.episodes.task)):
            logger.warning(
                "These tasks have no row with an action, so they are left out: %s.", self.tasks.listing(idle)
            )
        return self.among_active() if len(idle) else self

    def among_active(self) -> Demonstrations:
        """With only the tasks that have an episode."""
        active, task = np.unique(self.episodes.task, return_inverse=True)
        return replace(self, tasks=self.tasks.take(active), episodes=replace(self.episodes, task=task))

    def select(self, chosen: BoolArray) -> Demonstrations:
        """Only these episodes. Tasks keep their numbers."""
        return replace(self, episodes=self.episodes.select(chosen), episode_names=self.episode_names[chosen])

    def cut(self, units: Panel) -> Demonstrations:
        """With `units`, which are pieces of the episodes, in their place."""
        first = np.roll(units.last, 1)
        return replace(self, episodes=units, episode_names=self.episode_names[self.episodes.episode[first]])

    def table(self, domain: Domain) -> pd.DataFrame:
        """A row for each decision, in the format that `read_demonstrations` reads."""
        episodes = self.episodes
        table = pd.DataFrame(
            {
                "task": pd.Categorical.from_codes(episodes.task[episodes.episode], list(self.tasks)),
                "episode": self.episode_names[episodes.episode],
                "step": episodes.step,
                "state": pd.Categorical.from_codes(episodes.state, list(domain.states)),
                "action": pd.Categorical.from_codes(episodes.action, list(domain.actions)),
            }
        )
        if episodes.goal is not None:
            table["goal"] = pd.Categorical.from_codes(episodes.goal[episodes.episode], list(domain.states))
        return table


def read_demonstrations(source: Any, domain: Domain, columns: Columns = None) -> Demonstrations:
    """Read and check demonstrations, in any form that `mtirl_algos.fit` takes, that all lie in one `domain`."""
    return in_domains(read_rows(source, columns), ByTask("transitions", [domain]))


def in_domains(rows: Rows, domains: ByTask[Domain], first_step: int | None = None) -> Demonstrations:
    """Number and check each task's rows in its domain. `first_step` is the training data's."""
    (state, action, goal), has_goals = np.full((3, len(rows.step)), UNKNOWN), domains.values[0].mdp.goals
    if has_goals and rows.goal is None:
        raise InputError("This model's episodes end at goals, so give a table with a goal column.")
    acted, shown = np.zeros(len(state), dtype=bool), np.unique(rows.task)
    owner = np.zeros(len(rows.tasks), dtype=np.int64)
    owner[shown] = domains.numbers(rows.tasks.take(shown))
    parts = list(zip(domains.values, grouped(owner[rows.task][rows.episode], len(domains.values)), strict=True))
    for domain, own in parts:
        states, actions = rows.state.take(own), rows.action.take(own)
        check_lost_names(actions, domain.actions)
        acted[own] = ~(rows.closing[own] | blanks(actions, domain.actions))
        placed = _placed(rows.closing[own], acted[own], states, domain.states)
        for numbers, names, column, chosen in (
            (state, domain.states, states, placed),
            (action, domain.actions, actions, np.flatnonzero(acted[own])),
        ):
            cells = column.take(chosen)
            numbers[own[chosen]] = names.find(cells) if domain.estimated else names.require(cells, domain.source)
        if has_goals and rows.goal and len(own):
            goal[own] = number_goals(rows.goal.take(own), rows.episode[own], domain)
    horizons = np.array([domain.mdp.horizon or np.inf for domain in domains.values])[owner[rows.task][rows.episode]]
    found = _gathered(rows, acted, state, action, horizons, first_step)
    if has_goals:
        found = replace(found, episodes=replace(found.episodes, goal=goal[acted][found.episodes.last]))
    for domain, own in parts:
        mine = np.isin(np.flatnonzero(acted), own) if len(parts) > 1 else np.ones(acted.sum(), dtype=bool)
        if mine.any():
            for check in [_check_covered] if domain.estimated else [check_moves, *[check_goals] * has_goals]:
                check(domain, found.episodes.decisions(mine), rows.action.take(own[acted[own]]))
    return found


def in_own_names(rows: Rows, horizon: int | None) -> tuple[Demonstrations, Names, Names]:
    """Number the states and actions that the rows name, for dynamics that are yet to be estimated."""
    state, action = np.full((2, len(rows.step)), UNKNOWN)
    acted = ~(rows.closing | blanks(rows.action, None, rows.last))
    placed = _placed(rows.closing, acted, rows.state, Names([]))
    states, (state[placed],) = Names.define(rows.state.take(placed))
    actions, (action[acted],) = Names.define(rows.action.take(np.flatnonzero(acted)))
    for number in [number for number, name in enumerate(states) if name.casefold() in MARKERS][:1]:
        problem = f"state is {states[number]!r}. Fill it in or, if that is its name, give a transitions file."
        raise rows.state.error(np.argmax(state == number), problem)
    return _gathered(rows, acted, state, action, np.full(len(state), horizon or np.inf), None), states, actions


def _placed(closing: BoolArray, acted: BoolArray, states: Column, known: Names) -> IntArray:
    """The rows that must name a state. One without an action need not."""
    needed = closing | acted
    needed[~needed] = ~blanks(states.take(np.flatnonzero(~needed)), known)
    return np.flatnonzero(needed)


def _gathered(
    rows: Rows, acted: BoolArray, state: IntArray, action: IntArray, horizons: np.ndarray, first_step: int | None
) -> Demonstrations:
    if not acted.any():
        raise rows.action.error(0, "this row has no action, and nor has any other. Check the action column.")
    # New data count as the training data did, unless they cannot. Everyone in them may have entered late.
    lowest = int(rows.step.min())
    if first_step is None or lowest < first_step or (lowest and (rows.step - first_step >= horizons)[acted].any()):
        first_step = int(lowest == 1)
    step = rows.step - first_step
    if (wrong := acted & (step >= horizons)).any():
        row = wrong.argmax()
        advice = f"Give a horizon of at least {step[acted].max() + 1:,}, or none."
        advice += f" Steps must count from 0 or 1, and these start at {lowest}." * (lowest > 1)
        problem = f"decision {step[row] + 1:,} is past the horizon of {int(horizons[row]):,}."
        raise rows.action.error(row, f"{problem} {advice}")
    outcome = np.where(rows.last, UNKNOWN, np.roll(state, -1))
    everything = Panel(rows.episode, step, state, action, rows.task, rows.task, outcome).decisions(acted)
    return Demonstrations(
        rows.tasks,
        everything.split(np.zeros(acted.sum(), dtype=bool)),
        rows.episode_names[everything.lengths > 0],
        first_step if rows.stepped else None,
        int(np.count_nonzero(~acted & ~rows.closing)),
    )


def _check_covered(domain: Domain, episodes: Panel, place: Column) -> None:
    if (outside := ~domain.covers(episodes)).mean() > _MAX_OUTSIDE_SHARE:
        raise place.error(
            outside.argmax(),
            f"the estimated dynamics lack this state, or this action in it, and so for {outside.sum():,} of "
            f"{len(outside):,} decisions. Check that the files use the same names, or fit with a transitions file.",
        )
