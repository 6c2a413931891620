"""An MDP with the user's names for its states and actions: from a table, an environment or the demonstrations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, Table, is_table, read_table
from mtirl_algos.tabular.episodes import UNKNOWN, Panel
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.convert import as_mdp, first_numbers
from mtirl_envs.errors import InputError
from mtirl_envs.mdp import SUM_TOLERANCE, TabularMDP

MAX_PAIRS = 100_000_000
# Planning takes memory for every pair, so this many that are not available are refused.
MAX_UNAVAILABLE_PAIRS = 20_000_000
Columns = Mapping[str, str] | None


@dataclass(frozen=True, eq=False)
class Observed:
    """What estimated dynamics rest on.

    Args:
        moves: shape (S·A, S): how often each move was seen.
        taken: shape (A,): how often each action was.
        novelty: shape (S,): the chance that the next action in a state is one that does not count as available there.
        absent: shape (S, A): for pairs that count as available but were never taken, the chance that they are not.
    """

    moves: sparse.csr_array
    taken: FloatArray
    novelty: FloatArray
    absent: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Domain:
    """`source` names the dynamics in messages. Those that were estimated may lack what new demonstrations show."""

    mdp: TabularMDP
    states: Names
    actions: Names
    source: str = "the MDP"
    observed: Observed | None = None

    @classmethod
    def numbered(cls, mdp: TabularMDP, env: Any = None) -> Domain:
        """States and actions count from 0, or from where the spaces of `env` start."""
        sizes = zip(first_numbers(env), mdp.available.shape, strict=True)
        states, actions = (Names(list(map(str, range(first, first + n))) if first else n) for first, n in sizes)
        return cls(mdp, states, actions)

    @property
    def estimated(self) -> bool:
        return self.observed is not None

    @property
    def known_moves(self) -> sparse.csr_array:
        """The moves that are certainly possible, in the shape of the transitions."""
        return self.observed.moves if self.observed else self.mdp.transitions

    def discounted(self, discount: float) -> Domain:
        return replace(self, mdp=as_mdp(self.mdp, discount=discount))

    def with_goals(self, discount: float | None) -> Domain:
        mdp = self.mdp
        discount = mdp.discount if discount is None and mdp.discount_given else discount
        return replace(self, mdp=TabularMDP(mdp.transitions, mdp.start, mdp.horizon, discount, goals=True))

    def timed_like(self, other: Domain) -> Domain:
        """With the horizon and the discount of `other`, unless it has its own."""
        mdp = self.mdp
        if mdp.horizon:
            return self
        return replace(
            self, mdp=as_mdp(mdp, other.mdp.horizon, mdp.discount if mdp.discount_given else other.mdp.discount)
        )

    def covers(self, episodes: Panel) -> BoolArray:
        """For each decision, whether its action is available in its state. −1 is a name that is not known."""
        return (episodes.state >= 0) & (episodes.action >= 0) & self.mdp.available[episodes.state, episodes.action]

    def log_novelty(self, episodes: Panel) -> FloatArray:
        """For each decision, what estimated dynamics add to a policy's log-probability, so that every one has a score.

        A state's available actions share 1 − novelty, and its others share the novelty. In a state that is unknown or
        terminal, actions are as likely as they were overall. An unknown action counts as one in all that were seen.
        """
        if self.observed is None:
            return np.zeros(len(episodes.step))
        state, action, taken = episodes.state, episodes.action, self.observed.taken
        novelty, others = self.observed.novelty[state], np.maximum((~self.mdp.available).sum(axis=1), 1)[state]
        outside = np.where((state < 0) | self.mdp.terminal[state], taken[action] / taken.sum(), novelty / others)
        outside = np.where((action < 0) | (outside == 0), 1 / (taken.sum() + 1), outside)
        return np.log(np.where(self.covers(episodes), 1 - novelty, outside))

    def table(self) -> pd.DataFrame:
        """The transitions, in the format that `read_domains` reads."""
        entries = self.mdp.transitions.tocoo()
        state, action = np.divmod(entries.row, self.mdp.n_actions)
        states, actions = list(self.states), list(self.actions)
        named = {"state": (state, states), "action": (action, actions), "next_state": (entries.col, states)}
        columns = {name: pd.Categorical.from_codes(*column) for name, column in named.items()}
        return pd.DataFrame({**columns, "probability": entries.data})


def read_domains(
    source: Any,
    horizon: int | None = None,
    discount: float | None = None,
    columns: Columns = None,
    tasks: Names | None = None,
    like: Domain | None = None,
    goals: bool = False,
) -> ByTask[Domain]:
    """Read transitions from a table or from anything that `as_mdp` converts, or from a mapping of those by task.

    A table may have a task column. All tables get the same states and actions, which are those of `like` if given.

    Args:
        tasks: those that were demonstrated.
        goals: whether each episode has one.
    """
    if goals:
        return read_domains(source, horizon, None, columns, tasks, like).map(lambda domain: domain.with_goals(discount))

    def read(given: Any) -> Table:
        roles = ["state", "action", "next_state", "probability"]
        return read_table(given, roles, ["task"], columns, shared=("state", "action", "task"))

    sources = ByTask.given("transitions", source)
    if not any(map(is_table, sources.values)):
        return sources.map(lambda env: Domain.numbered(as_mdp(env, horizon, discount), env))
    if not all(map(is_table, sources.values)):
        raise InputError("Some tasks' transitions are tables and some are not. Give all in the same form.")
    tables = ByTask.split("transitions", read(source), tasks) if is_table(source) else sources.map(read)
    if like:
        states, actions = like.states, like.actions
    else:
        states = Names.define(*(table.roles[role] for table in tables.values for role in ("state", "next_state")))[0]
        actions = Names.define(*(table.roles["action"] for table in tables.values), literal=True)[0]
    return tables.map(lambda table: _from_table(table, states, actions, horizon, discount))


def _from_table(table: Table, states: Names, actions: Names, horizon: int | None, discount: float | None) -> Domain:
    state, next_state = (states.require(table.roles[role], "the model") for role in ("state", "next_state"))
    action, column = actions.require(table.roles["action"], "the model"), table.roles["probability"]
    shape = checked_shape(len(states), len(actions), len(state), table.source)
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


def check_moves(domain: Domain, episodes: Panel, place: Column) -> None:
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


def checked_shape(n_states: int, n_actions: int, n_available: int, source: str) -> tuple[int, int]:
    """The shape of the transitions, in which at most `n_available` pairs are available."""
    n_pairs, size = n_states * n_actions, f"{source}: {n_states:,} states × {n_actions:,} actions"
    if n_pairs > MAX_PAIRS:
        raise InputError(f"{size} is more than the limit of {MAX_PAIRS:,} pairs. Check the action column.")
    if n_pairs - n_available > MAX_UNAVAILABLE_PAIRS:
        raise InputError(
            f"{size} is {n_pairs:,} pairs, of which more than the limit of {MAX_UNAVAILABLE_PAIRS:,} never occur. "
            "If the actions name places, number each state's own actions 0, 1, 2 and so on."
        )
    return n_pairs, n_states
