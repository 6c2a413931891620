"""Each episode's goal, from the demonstrations' ``goal`` column."""

import numpy as np

from mtirl_algos.data.domain import Domain
from mtirl_algos.data.missing import blanks
from mtirl_algos.data.tables import Column
from mtirl_algos.tabular.episodes import UNKNOWN, Panel
from mtirl_algos.tabular.reaching import reaches
from mtirl_envs.arrays import IntArray
from mtirl_envs.errors import InputError

NOT_A_GOAL = "If that column means something else, rename it."


def number_goals(column: Column, episode: IntArray, domain: Domain) -> IntArray:
    """For each row, the goal of its `episode`. One of the episode's rows is enough to name it."""
    named, goals = np.flatnonzero(~blanks(column, domain.states)), np.full(episode.max() + 1, UNKNOWN)
    try:
        numbers = domain.states.require(column.take(named), domain.source)
    except InputError as error:
        raise InputError(f"{error} A goal is the state at which an episode ends. {NOT_A_GOAL}") from None
    goals[episode[named][::-1]] = numbers[::-1]
    if (wrong := goals[episode[named]] != numbers).any():
        row = wrong.argmax()
        first, second = (domain.states[number] for number in (goals[episode[named[row]]], numbers[row]))
        problem = f"the goal changes from {first} to {second} within an episode."
        raise column.error(named[row], f"{problem} Give each trip its own episode number.")
    if (wrong := goals[episode] == UNKNOWN).any():
        raise column.error(wrong.argmax(), "this episode has no goal. Fill it in, or remove the episode.")
    return goals[episode]


def check_goals(domain: Domain, episodes: Panel, place: Column) -> None:
    """Refuse a decision at its goal, and one after which the goal is out of reach. `place` locates a decision."""
    assert episodes.goal is not None
    mdp, states, state, goal = domain.mdp, domain.states, episodes.state, episodes.goal[episodes.episode]
    if (wrong := state == goal).any():
        raise place.error(
            wrong.argmax(),
            f"the episode is at its goal, state {states[goal[wrong][0]]}, where it ends, but takes an action. "
            f"Leave the action empty, or begin a new episode. {NOT_A_GOAL}",
        )
    outcomes = mdp.transitions[state * mdp.n_actions + episodes.action].tocoo()
    if (wrong := ~reaches(mdp, outcomes.col, goal[outcomes.row])).any():
        row = outcomes.row[wrong.argmax()]
        move = f"action {domain.actions[episodes.action[row]]} in state {states[state[row]]}"
        outcome = "cannot be reached after" if mdp.deterministic else "may be out of reach for good after"
        raise place.error(row, f"the goal, state {states[goal[row]]}, {outcome} {move}. Check {domain.source}.")
