"""Features with names: built in, from a table, or from an array."""

import logging
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.domain import Domain
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import holds_numbers, read_table
from mtirl_algos.tabular.features import Features
from mtirl_envs.errors import InputError

BUILT_IN = ("state", "state-action")
MAX_ENTRIES = 500_000_000
logger = logging.getLogger(__name__)


def read_features(source: Any, domain: Domain, columns: Mapping[str, str] | None = None) -> tuple[Features, Names]:
    """`source` is ``"state"``, ``"state-action"``, a CSV file, a DataFrame, or an array as `Features` takes it."""
    if isinstance(source, str) and source in BUILT_IN:
        features = Features(domain.mdp, source)
        if source == "state":
            return features, domain.states
        pairs = np.argwhere(domain.mdp.available).tolist()
        return features, Names([f"{domain.states[state]}:{domain.actions[action]}" for state, action in pairs])
    if isinstance(source, str | PathLike | pd.DataFrame):
        return _from_table(source, domain, columns)
    if domain.estimated:
        raise InputError("With estimated dynamics, give features as a table with a state column, not as an array.")
    features = Features(domain.mdp, source)
    return features, Names(features.size)


def _from_table(source: Any, domain: Domain, columns: Mapping[str, str] | None) -> tuple[Features, Names]:
    table, mdp = read_table(source, ["state"], ["action"], columns), domain.mdp
    named = []
    for place, column in enumerate(table.others):
        if column.name and not holds_numbers(column):
            logger.warning("%s: the column %r has no numbers, so it is not a feature.", table.source, column.name)
        elif column.name and column.name != "Unnamed: 0":
            named.append(column)
        # A first column without a name is the row number that pandas and R write.
        elif place and column.values.notna().any():
            raise column.error(column.values.notna().argmax(), "a value stands in a column without a name. Name it.")
    names = [column.name for column in named]
    if not names:
        raise InputError(f"{table.source} has no feature columns. Add a named column for each feature.")
    if (repeated := pd.Index(names).str.casefold().duplicated()).any():
        raise InputError(f"{table.source} has two features named {names[repeated.argmax()]!r}. Rename one.")

    def number(role: str, known: Names) -> np.ndarray:
        # Estimated dynamics know only what was demonstrated, and the table may rightly list more.
        return known.find(table.roles[role]) if domain.estimated else known.require(table.roles[role], domain.source)

    rows, needed = number("state", domain.states), ~mdp.terminal
    if "action" in table.roles:
        action = number("action", domain.actions)
        rows, needed = np.where(action < 0, -1, rows * mdp.n_actions + action), mdp.available.ravel()

    def describe(row: Any) -> str:
        if "action" not in table.roles:
            return f"state {domain.states[row]}"
        return f"state {domain.states[row // mdp.n_actions]}, action {domain.actions[row % mdp.n_actions]}"

    used = rows >= 0
    if (repeated := pd.Index(rows).duplicated() & used).any():
        raise table.roles["state"].error(
            repeated.argmax(), f"{describe(rows[repeated][0])} is repeated. Remove one row."
        )
    if len(missing := np.setdiff1d(np.flatnonzero(needed), rows)):
        raise InputError(f"{table.source} has no row for {describe(missing[0])} ({len(missing):,} missing). Add it.")
    if len(needed) * len(names) > MAX_ENTRIES:
        raise InputError(
            f"{table.source}: {len(needed):,} × {len(names):,} values is past the limit of {MAX_ENTRIES:,}."
        )
    values = np.zeros((len(needed), len(names)))
    values[rows[used]] = np.column_stack(table.numbers(named))[used]
    return Features(mdp, values), Names(names)
