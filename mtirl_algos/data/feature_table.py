"""Features with names: built in, from a table, or from an array."""

import logging
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtirl_algos._runtime.keywords import keyword
from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.conditional_features import (
    ANY,
    CONDITIONS,
    PREVIOUS,
    check_entries,
    conditional_values,
    numbers_or_any,
)
from mtirl_algos.data.domain import Columns, Domain
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, Table, holds_numbers, is_table, read_table
from mtirl_algos.tabular.episodes import Panel
from mtirl_algos.tabular.features import Features
from mtirl_algos.tabular.history import History
from mtirl_envs.arrays import BoolArray
from mtirl_envs.errors import InputError, listing

BUILT_IN = ("state", "state-action")
# What pandas, R, Stata and people call a column of row numbers.
ROW_NUMBERS = re.compile(
    r"(?i)index|idx|level_0|#|_n|n[or]\.?|id|obs|serial|line|row([ _.]?(id|n[or]|num|number|names?))?|\.{3}[0-9]+"
)
# R calls the first column these, but they may be features too.
_MAYBE_ROW_NUMBERS = re.compile(r"X(\.[0-9]+)?|V1")
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeatureSource:
    """Features as the user gave them, each a built-in kind, a table or an array, before they meet the dynamics.

    Args:
        length: how many steps of history they may depend on.
    """

    given: ByTask[Any]
    length: int = 0

    @classmethod
    def read(cls, source: Any, columns: Columns = None, tasks: Names | None = None, length: int = 0) -> FeatureSource:
        """`source` may be a mapping by task, and a table may have a task column. `tasks` were demonstrated."""

        def read(one: Any) -> Any:
            if not is_table(one) or (isinstance(one, str) and one in BUILT_IN):
                return one
            optional = ["action", "task", *(PREVIOUS if length else ())]
            return _feature_columns(
                _with_conditions(read_table(one, ["state"], optional, columns, ["state", *optional]), columns)
            )

        given = ByTask.given("features", source).map(read)
        whole = given.values[0]
        split = isinstance(whole, Table) and not given.tasks
        return cls(ByTask.split("features", whole, tasks) if split else given, length)

    def names(self, *roles: str) -> bool:
        """Whether a table has one of these columns."""
        return any(isinstance(one, Table) and one.roles.keys() & roles for one in self.given.values)

    def history(self, domains: ByTask[Domain], episodes: Panel) -> History | None:
        """The contexts that recur in `episodes`, if the features depend on the past or on the step."""
        mdps, first = [domain.mdp for domain in domains.values], self.given.values[0]
        if not (self.length or self.names("step")):
            return None
        if len({(mdp.available.shape, mdp.horizon) for mdp in mdps}) > 1:
            raise InputError("History, and features by step, need the same states, actions and horizon for all tasks.")
        if self.names("step") and not mdps[0].horizon:
            raise InputError(f"The features depend on the step, so give a horizon, with {keyword('horizon', ...)}.")
        kind = "previous" if self.names(*PREVIOUS) else first if isinstance(first, str) else "custom"
        if domains.values[0].estimated:
            episodes = episodes.decisions(domains.values[0].covers(episodes))
        return History.learn(episodes, mdps, self.length, kind, (mdps[0].horizon or 0) * self.names("step"))

    def listed_pairs(self, states: Names, actions: Names) -> BoolArray | None:
        """Shape (S, A), if this is a table with actions: the pairs that have a row."""
        if not isinstance(table := self.given.values[0], Table) or "action" not in table.roles:
            return None
        state, action = states.find(table.roles["state"]), numbers_or_any(table.roles["action"], actions, None)
        listed = np.zeros((len(states), len(actions)), dtype=bool)
        listed[state[(state >= 0) & (action >= 0)], action[(state >= 0) & (action >= 0)]] = True
        return listed

    def on(
        self,
        domains: ByTask[Domain],
        tasks: Names,
        pairs: BoolArray | None = None,
        history: History | None = None,
        first_step: int | None = None,
    ) -> tuple[ByTask[Features], Names]:
        """The features of each task that has both, and their names.

        Args:
            pairs: those that have ``state-action`` features. By default, those that are available to any task.
            first_step: what the demonstrations call it.
        """
        domains.numbers(tasks), self.given.numbers(tasks)
        owners = domains.tasks or self.given.tasks
        if domains.tasks and self.given.tasks:
            owners = domains.tasks.take(np.flatnonzero(self.given.tasks.numbers(domains.tasks) >= 0))
        both = np.column_stack([domains.numbers(owners or [""]), self.given.numbers(owners or [""])])
        both, index = np.unique(both, axis=0, return_inverse=True)
        if pairs is None and len({domain.mdp.available.shape for domain in domains.values}) == 1:
            pairs = np.any([domain.mdp.available for domain in domains.values], axis=0)
        inputs = [(self.given.values[source], domains.values[domain]) for domain, source in both]
        found = [_unfolded(*one, history, first_step) if history else _features(*one, pairs) for one in inputs]
        names = found[0][1]
        if len(sizes := {len(other) for _, other in found}) > 1:
            raise InputError(
                f"The tasks have different numbers of features: {listing(sorted(sizes))}. Use features that they share."
            )
        features = [in_order(*one, names) for one in found]
        return ByTask("transitions or features", features, owners, index.ravel()), names


def in_order(features: Features, names: Names, wanted: Names) -> Features:
    """With the columns that a table names in the order of `wanted`."""
    if names is wanted or names.numbered or wanted.numbered or features.kind != "custom":
        return features
    if ((order := names.numbers(wanted)) < 0).any():
        raise InputError(f"The features {names.listing()} lack {wanted[order.argmin()]!r}, which other tasks have.")
    return Features(features.plain, features.matrix[:, order], history=features.history)


def _features(source: Any, domain: Domain, pairs: BoolArray | None) -> tuple[Features, Names]:
    if isinstance(source, Table):
        return _from_table(source, domain)
    if isinstance(source, str) and source == "state":
        return Features(domain.mdp), domain.states
    if isinstance(source, str):
        features = Features(domain.mdp, source, pairs)
        listed = np.argwhere(np.asarray(features.pairs)).tolist()
        return features, Names([f"{domain.states[state]}:{domain.actions[action]}" for state, action in listed])
    if domain.estimated:
        raise InputError("With estimated dynamics, give features as a table with a state column, not as an array.")
    features = Features(domain.mdp, source)
    return features, Names(features.size)


def _unfolded(source: Any, domain: Domain, history: History, first_step: int | None) -> tuple[Features, Names]:
    """The user's own features in every context, and then the history's weights."""
    mdp = domain.mdp
    if isinstance(source, Table) and source.roles.keys() & CONDITIONS:
        matrix = conditional_values(source, domain, history, first_step)
        names = Names([column.name for column in source.others])
    else:
        (own, names), (state, _) = _features(source, domain, history.pairs), np.divmod(history.rows(), mdp.n_actions)
        # Only a terminal state pays anything once the horizon is reached.
        paid = (np.arange(len(state)) < len(state) // (history.steps + 1) * max(history.steps, 1)) | mdp.terminal[state]
        matrix = (
            sparse.diags_array(paid * 1.0) @ sparse.csr_array(own.matrix)[history.rows() if own.per_action else state]
        )
    if len(history.weighted[0]):
        matrix = sparse.hstack([sparse.csr_array(matrix), history.indicators()], "csr")
        names = Names([*names, *_history_names(history, domain)])
    return Features(mdp, matrix, history=history), names


def _history_names(history: History, domain: Domain) -> list[str]:
    """As in ``5:left after 1:right 2:left``, with the oldest step first."""
    states, actions, state, pasts = list(domain.states), list(domain.actions), history.state.tolist(), list[str]()
    for earlier, action in zip(*(part.tolist() for part in history.before), strict=True):
        pasts.append("" if earlier < 0 else f"{pasts[earlier] or ' after'} {states[state[earlier]]}:{actions[action]}")
    weighted = zip(*(part.tolist() for part in history.weighted), strict=True)
    return [f"{states[state[context]]}:{actions[action]}{pasts[context]}" for context, action in weighted]


def _with_conditions(table: Table, columns: Columns) -> Table:
    """A column named ``step`` is a feature, such as the cost of one, unless the rows repeat without it."""
    step, past = table.find((columns or {}).get("step", "step"), "step"), table.find(*PREVIOUS)
    keys = pd.DataFrame({role: column.values for role, column in table.roles.items()})
    if not (step or past) or not keys.duplicated().any():
        return table
    if past:
        raise InputError(f"{table.source} names the {past.name}, so give {keyword('history', 1)} or more.")
    assert step is not None
    others = [column for column in table.others if column is not step]
    n_leading = table.n_leading - (step in table.others[: table.n_leading])
    return replace(table, roles=table.roles | {"step": step}, others=others, n_leading=n_leading)


def _feature_columns(table: Table) -> Table:
    """With only the features left among its other columns."""
    named, leading = [], set(table.others[: table.n_leading])
    for column in table.named_others():
        if not holds_numbers(column):
            logger.warning("%s: the column %r has no numbers, so it is not a feature.", table.source, column.name)
        elif _numbers_the_rows(column, column in leading, table.source):
            logger.warning("%s: the column %r numbers the rows, so it is not a feature.", table.source, column.name)
        else:
            named.append(column)
    if not named:
        raise InputError(f"{table.source} has no feature columns. Add a named column for each feature.")
    table.check_distinct(named, "features")
    return Table(table.source, table.roles, named, [], 0, table.separator)


def _numbers_the_rows(column: Column, leading: bool, source: str) -> bool:
    """A feature such as mileage may count up too, so it takes a name or a place as well to mark row numbers."""
    values = pd.to_numeric(column.values, errors="coerce")
    if len(values) < 3 or not (values.is_unique and values.min() >= 0 and (values % 1 == 0).all()):
        return False
    counts = values.min() <= 1 and values.max() - values.min() == len(values) - 1
    sure, maybe = (pattern.fullmatch(column.name) for pattern in (ROW_NUMBERS, _MAYBE_ROW_NUMBERS))
    if (sure and counts) or (leading and (sure or maybe)):
        return True
    if counts and (leading or maybe):
        advice = "give it another name" if maybe else "move it to the right of the state column"
        raise InputError(
            f"{source}: the column {column.name!r} counts up from {int(values.min())}, as row numbers do. "
            f"If it numbers the rows, delete it. If it is a feature, {advice}."
        )
    return False


def _from_table(table: Table, domain: Domain) -> tuple[Features, Names]:
    mdp, states, by_action = domain.mdp, table.roles["state"], "action" in table.roles
    # Estimated dynamics know only what was demonstrated, and the table may rightly list more.
    state = domain.states.find(states) if domain.estimated else domain.states.require(states, domain.source)
    rows, needed = state, ~mdp.terminal
    if by_action:
        action = numbers_or_any(table.roles["action"], domain.actions, None if domain.estimated else domain.source)
        if (wrong := (action == ANY) & (state >= 0) & ~mdp.terminal[state]).any() and not domain.estimated:
            raise states.error(wrong.argmax(), "this row has no action, but its state is not terminal. Fill it in.")
        action[(action == ANY) & mdp.terminal[state]] = 0
        rows, needed = np.where((action < 0) | (state < 0), -1, state * mdp.n_actions + action), mdp.available.ravel()

    def describe(row: Any) -> str:
        if not by_action:
            return f"state {domain.states[row]}"
        return f"state {domain.states[row // mdp.n_actions]}, action {domain.actions[row % mdp.n_actions]}"

    used, size = rows >= 0, len(table.others)
    if (repeated := pd.Index(rows).duplicated() & used).any():
        raise states.error(repeated.argmax(), f"{describe(rows[repeated][0])} is repeated. Remove one row.")
    if len(missing := np.setdiff1d(np.flatnonzero(needed), rows)):
        raise InputError(f"{table.source} has no row for {describe(missing[0])} ({len(missing):,} missing). Add it.")
    check_entries(table, len(needed))
    values, numbers = np.zeros((len(needed), size)), np.column_stack(table.numbers(table.others))
    # A terminal state needs only one row, which then stands for those that it lacks.
    ending = used & mdp.terminal[state]
    values.reshape(mdp.n_states, -1, size)[state[ending]] = numbers[ending, None]
    values[rows[used]] = numbers[used]
    return Features(mdp, values), Names([column.name for column in table.others])
