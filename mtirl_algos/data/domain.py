"""An MDP with the user's names for its states and actions: from a table, an environment or the demonstrations."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, read_table
from mtirl_algos.tabular.episodes import UNKNOWN, Episodes
from mtirl_envs.arrays import IntArray
from mtirl_envs.convert import as_mdp
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import SUM_TOLERANCE, TabularMDP

MAX_PAIRS = 100_000_000
END = "(end)"


@dataclass(frozen=True, eq=False)
class Domain:
    """`source` names the dynamics in messages. `estimated` dynamics may lack what new demonstrations show."""

    mdp: TabularMDP
    states: Names
    actions: Names
    source: str = "the MDP"
    estimated: bool = False

    @classmethod
    def numbered(cls, mdp: TabularMDP) -> "Domain":
        return cls(mdp, Names(mdp.n_states), Names(mdp.n_actions))

    def table(self) -> pd.DataFrame:
        """The transitions, in the format that `read_domain` reads."""
        entries = self.mdp.transitions.tocoo()
        state, action = np.divmod(entries.row, self.mdp.n_actions)
        states, actions = list(self.states), list(self.actions)
        named = {"state": (state, states), "action": (action, actions), "next_state": (entries.col, states)}
        columns = {name: pd.Categorical.from_codes(*column) for name, column in named.items()}
        return pd.DataFrame({**columns, "probability": entries.data})


def read_domain(
    source: Any, horizon: int | None = None, discount: float | None = None, columns: Mapping[str, str] | None = None
) -> Domain:
    """Read transitions from a file or a DataFrame, or take them from anything that `as_mdp` converts."""
    if not isinstance(source, str | PathLike | pd.DataFrame):
        return Domain.numbered(as_mdp(source, horizon, discount))
    table = read_table(source, ["state", "action", "next_state", "probability"], names=columns)
    column = table.roles["probability"]
    states, (state, next_state) = Names.define(table.roles["state"], table.roles["next_state"])
    actions, (action,) = Names.define(table.roles["action"])
    shape = _shape(len(states), len(actions), table.source)
    (probability,) = table.numbers([column])
    pair = state * len(actions) + action

    def name(row: Any) -> str:
        return f"state {states[state[row]]}, action {actions[action[row]]}"

    if (wrong := (probability < 0) | (probability > 1 + SUM_TOLERANCE)).any():
        raise column.error(wrong.argmax(), f"the probability {probability[wrong][0]:g} is not from 0 to 1.")
    sums = np.bincount(pair, probability)[pair]
    if (wrong := np.abs(sums - 1) > SUM_TOLERANCE).any():
        # Gymnasium's tables list a next state twice where two slips lead to it, so repeats only matter to the sum.
        if (repeats := wrong & (sums > 1) & pd.Index(pair * len(states) + next_state).duplicated()).any():
            row = repeats.argmax()
            problem = f"{name(row)}, next_state {states[next_state[row]]} is repeated, so the probabilities sum to"
            raise column.error(row, f"{problem} {sums[row]:.6g}. Remove one row.")
        row = wrong.argmax()
        raise column.error(row, f"the probabilities of {name(row)} sum to {sums[row]:.6g}, not to 1. Check their rows.")
    matrix = sparse.csr_array((probability, (pair, next_state)), shape=shape)
    return Domain(TabularMDP(matrix, None, horizon, discount), states, actions, table.source)


def estimate_domain(
    episodes: Episodes, states: Names, actions: Names, horizon: int | None, discount: float | None
) -> Domain:
    """Count the moves that `episodes` show. An action that was never taken in a state is not available there.

    An action that only ever ends episodes leads to an added terminal state.
    """
    pair, following = episodes.state * len(actions) + episodes.action, episodes.next_state
    seen = following != UNKNOWN
    final = np.setdiff1d(pair[~seen], pair[seen])
    if len(final):
        states = Names([*states, END])
    rows = np.concatenate([pair[seen], final])
    targets = np.concatenate([following[seen], np.full(len(final), len(states) - 1)])
    shape = _shape(len(states), len(actions), "The demonstrations")
    matrix = sparse.csr_array((1 / np.bincount(rows)[rows], (rows, targets)), shape=shape)
    return Domain(TabularMDP(matrix, None, horizon, discount), states, actions, "the estimated dynamics", True)


def check_moves(domain: Domain, episodes: Episodes, place: Column) -> None:
    """Refuse an action that is not available, and a move that the dynamics forbid. `place` locates a decision."""
    mdp, states, actions = domain.mdp, domain.states, domain.actions
    state, action, following = episodes.state, episodes.action, episodes.next_state
    if (wrong := ~mdp.available[state, action]).any():
        row = wrong.argmax()
        allowed = actions.listing(np.flatnonzero(mdp.available[state[row]])) or "none: the state is terminal"
        problem = f"action {actions[action[row]]} is not available in state {states[state[row]]}"
        raise place.error(row, f"{problem} ({domain.source} allows {allowed}).")
    pair: IntArray = state * mdp.n_actions + action
    if (wrong := (following != UNKNOWN) & (mdp.transitions[pair, np.maximum(following, 0)] == 0)).any():
        row = wrong.argmax()
        move = f"from state {states[state[row]]} to state {states[following[row]]}"
        allowed = states.listing(mdp.transitions[[pair[row]]].indices)
        raise place.error(
            row,
            f"action {actions[action[row]]} cannot lead {move} ({domain.source} allows {allowed}). "
            "Check that both name their states the same way, and that each episode has its own number.",
        )


def _shape(n_states: int, n_actions: int, source: str) -> tuple[int, int]:
    if n_states * n_actions > MAX_PAIRS:
        size = f"{n_states:,} states × {n_actions:,} actions"
        raise InputError(f"{source}: {size} is more than the limit of {MAX_PAIRS:,} pairs. Check the action column.")
    return n_states * n_actions, n_states
