"""Features with names: built in, from a table, or from an array."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.by_task import ByTask
from mtirl_algos.data.domain import Columns, Domain
from mtirl_algos.data.missing import blanks
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, Table, holds_numbers, is_table, read_table
from mtirl_algos.tabular.features import Features
from mtirl_envs.arrays import BoolArray, IntArray
from mtirl_envs.errors import InputError, listing

BUILT_IN = ("state", "state-action")
MAX_ENTRIES = 500_000_000
# What pandas, R, Stata and people call a column of row numbers.
ROW_NUMBERS = re.compile(
    r"(?i)index|idx|level_0|#|_n|n[or]\.?|id|obs|serial|line|row([ _.]?(id|n[or]|num|number|names?))?|\.{3}[0-9]+"
)
# R calls the first column these, but they may be features too.
_MAYBE_ROW_NUMBERS = re.compile(r"X(\.[0-9]+)?|V1")
_ANY_ACTION = -2
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeatureSource:
    """Features as the user gave them, each a built-in kind, a table or an array, before they meet the dynamics."""

    given: ByTask[Any]

    @classmethod
    def read(cls, source: Any, columns: Columns = None, tasks: Names | None = None) -> FeatureSource:
        """`source` may be a mapping by task, and a table may have a task column. `tasks` were demonstrated."""

        def read(one: Any) -> Any:
            if not is_table(one) or (isinstance(one, str) and one in BUILT_IN):
                return one
            return _feature_columns(
                read_table(one, ["state"], ["action", "task"], columns, ("state", "action", "task"))
            )

        given = ByTask.given("features", source).map(read)
        whole = given.values[0]
        return cls(ByTask.split("features", whole, tasks) if isinstance(whole, Table) and not given.tasks else given)

    def listed_pairs(self, states: Names, actions: Names) -> BoolArray | None:
        """Shape (S, A), if this is a table with actions: the pairs that have a row."""
        if not isinstance(table := self.given.values[0], Table) or "action" not in table.roles:
            return None
        state, action = states.find(table.roles["state"]), _actions(table, actions, None)
        listed = np.zeros((len(states), len(actions)), dtype=bool)
        listed[state[(state >= 0) & (action >= 0)], action[(state >= 0) & (action >= 0)]] = True
        return listed

    def on(
        self, domains: ByTask[Domain], tasks: Names, pairs: BoolArray | None = None
    ) -> tuple[ByTask[Features], Names]:
        """The features of each task that has both, and their names.

        Args:
            pairs: those that have ``state-action`` features. By default, those that are available to any task.
        """
        domains.numbers(tasks), self.given.numbers(tasks)
        owners = domains.tasks or self.given.tasks
        if domains.tasks and self.given.tasks:
            owners = domains.tasks.take(np.flatnonzero(self.given.tasks.numbers(domains.tasks) >= 0))
        both = np.column_stack([domains.numbers(owners or [""]), self.given.numbers(owners or [""])])
        both, index = np.unique(both, axis=0, return_inverse=True)
        if pairs is None and len({domain.mdp.available.shape for domain in domains.values}) == 1:
            pairs = np.any([domain.mdp.available for domain in domains.values], axis=0)
        found = [_features(self.given.values[source], domains.values[domain], pairs) for domain, source in both]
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
    return Features(features.mdp, features.matrix[:, order])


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


def _feature_columns(table: Table) -> Table:
    """With only the features left among its other columns."""
    named = []
    for place, column in enumerate(table.others):
        if not column.name and column.values.notna().any():
            raise column.error(column.values.notna().argmax(), "a value stands in a column without a name. Name it.")
        if column.name and not holds_numbers(column):
            logger.warning("%s: the column %r has no numbers, so it is not a feature.", table.source, column.name)
        elif column.name and _numbers_the_rows(column, place < table.n_leading, table.source):
            logger.warning("%s: the column %r numbers the rows, so it is not a feature.", table.source, column.name)
        elif column.name:
            named.append(column)
    if not named:
        raise InputError(f"{table.source} has no feature columns. Add a named column for each feature.")
    if (repeated := pd.Index([column.name for column in named]).str.casefold().duplicated()).any():
        raise InputError(f"{table.source} has two features named {named[repeated.argmax()].name!r}. Rename one.")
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


def _actions(table: Table, known: Names, owner: str | None) -> IntArray:
    """Each row's action, or `_ANY_ACTION` if it has none. Without an `owner` to blame, −1 is one that is not known."""
    column = table.roles["action"]
    action, rows = np.full(len(column.values), _ANY_ACTION), np.flatnonzero(~blanks(column, known))
    action[rows] = known.require(column.take(rows), owner) if owner else known.find(column.take(rows))
    return action


def _from_table(table: Table, domain: Domain) -> tuple[Features, Names]:
    mdp, states, by_action = domain.mdp, table.roles["state"], "action" in table.roles
    # Estimated dynamics know only what was demonstrated, and the table may rightly list more.
    state = domain.states.find(states) if domain.estimated else domain.states.require(states, domain.source)
    rows, needed = state, ~mdp.terminal
    if by_action:
        action = _actions(table, domain.actions, None if domain.estimated else domain.source)
        if (wrong := (action == _ANY_ACTION) & (state >= 0) & ~mdp.terminal[state]).any() and not domain.estimated:
            raise states.error(wrong.argmax(), "this row has no action, but its state is not terminal. Fill it in.")
        action[(action == _ANY_ACTION) & mdp.terminal[state]] = 0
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
    if len(needed) * size > MAX_ENTRIES:
        raise InputError(f"{table.source}: {len(needed):,} × {size:,} values is past the limit of {MAX_ENTRIES:,}.")
    values, numbers = np.zeros((len(needed), size)), np.column_stack(table.numbers(table.others))
    # A terminal state needs only one row, which then stands for those that it lacks.
    ending = used & mdp.terminal[state]
    values.reshape(mdp.n_states, -1, size)[state[ending]] = numbers[ending, None]
    values[rows[used]] = numbers[used]
    return Features(mdp, values), Names([column.name for column in table.others])
