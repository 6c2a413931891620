"""A features table whose rows also name the previous state, the previous action or the step."""

from itertools import product

import numpy as np
import pandas as pd

from mtirl_algos.data.domain import Domain
from mtirl_algos.data.missing import blanks
from mtirl_algos.data.names import Names
from mtirl_algos.data.tables import Column, Table
from mtirl_algos.tabular.history import History
from mtirl_envs.arrays import FloatArray, IntArray
from mtirl_envs.errors import InputError

PREVIOUS = ("previous_state", "previous_action")
CONDITIONS = (*PREVIOUS, "step")
MAX_ENTRIES = 500_000_000
ANY = -2
_KEYS = ["state", "action", *CONDITIONS]


def numbers_or_any(column: Column, known: Names, owner: str | None) -> IntArray:
    """Each row's number, or `ANY` if it is empty. Without an `owner` to blame, −1 is a name that is not known."""
    numbers, rows = np.full(len(column.values), ANY), np.flatnonzero(~blanks(column, known))
    numbers[rows] = known.require(column.take(rows), owner) if owner else known.find(column.take(rows))
    return numbers


def check_entries(table: Table, n_rows: int) -> None:
    if n_rows * len(table.others) > MAX_ENTRIES:
        size = f"{n_rows:,} × {len(table.others):,}"
        raise InputError(f"{table.source}: {size} values is past the limit of {MAX_ENTRIES:,}.")


def conditional_values(table: Table, domain: Domain, history: History, first_step: int | None) -> FloatArray:
    """Shape (unfolded pairs, D). Each takes the row that fits it with the fewest empty cells.

    A decision without a past, and a terminal state, get the features on which all their rows agree, if no row fits.
    """
    check_entries(table, len(history.places) * domain.mdp.n_actions)
    keys, first_step = _row_keys(table, domain, first_step)
    values, usable = np.column_stack(table.numbers(table.others)), (keys != -1).all(axis=1).to_numpy()
    if (repeated := keys.duplicated().to_numpy() & usable).any():
        described = _describe(keys.iloc[repeated.argmax()], domain, first_step)
        raise table.roles["state"].error(repeated.argmax(), f"{described} is repeated. Remove one row.")
    keys, values, mdp = keys[usable], values[usable], domain.mdp
    state, action = np.divmod(history.rows(), mdp.n_actions)
    step, context = np.divmod(np.arange(len(state)) // mdp.n_actions, len(history.state))
    earlier, taken = (part[context] for part in history.before)
    wanted = pd.DataFrame(
        dict(zip(_KEYS, (state, action, np.where(earlier < 0, -1, history.state[earlier]), taken, step), strict=True))
    )
    found, ending = np.zeros((len(wanted), values.shape[1])), mdp.terminal[state]
    open_ = mdp.available[state, action] & (step < max(history.steps, 1))
    open_ &= (earlier < 0) | (
        mdp.transitions[np.maximum(wanted["previous_state"].to_numpy() * mdp.n_actions + taken, 0), state] > 0
    )
    _fill(found, open_, wanted, keys, values)
    pastless = open_ & ((earlier < 0) | domain.estimated)
    open_ &= ~pastless
    _fill(found, pastless, wanted, *_agreed(keys, values, PREVIOUS))
    if (missing := open_ | pastless).any():
        named = wanted.iloc[missing.argmax()].where([key in table.roles for key in _KEYS], ANY)
        raise InputError(f"{table.source} has no row for {_describe(named, domain, first_step)}. Add it.")
    _fill(found, ending, wanted, *_agreed(keys, values, ("action", *PREVIOUS)))
    return found


def _row_keys(table: Table, domain: Domain, first_step: int | None) -> tuple[pd.DataFrame, int]:
    roles, owner = table.roles, None if domain.estimated else domain.source
    keys = pd.DataFrame(ANY, range(len(roles["state"].values)), _KEYS)
    keys["state"] = domain.states.require(roles["state"], owner) if owner else domain.states.find(roles["state"])
    for role in {"action", *PREVIOUS} & roles.keys():
        keys[role] = numbers_or_any(roles[role], domain.actions if "action" in role else domain.states, owner)
    if "step" in roles and len(given := np.flatnonzero(~blanks(roles["step"], Names([])))):
        (steps,) = table.numbers([column := roles["step"].take(given)])
        first_step = int(steps.min() == 1) if first_step is None else first_step
        if (wrong := (steps % 1 > 0) | (steps < first_step)).any():
            problem = (
                f"step {steps[wrong][0]:g} is not a whole number from {first_step} up, as the demonstrations' are."
            )
            raise column.error(wrong.argmax(), problem)
        keys.loc[given, "step"] = np.minimum(steps - first_step, 2**60).astype(np.int64)
    return keys, first_step or 0


def _fill(found: FloatArray, open_: np.ndarray, wanted: pd.DataFrame, keys: pd.DataFrame, values: FloatArray) -> None:
    """Give each `open_` row of `wanted` its values, if it has any, and close it."""
    empty = (keys[_KEYS[1:]] == ANY).to_numpy()
    for pattern in sorted(product((False, True), repeat=empty.shape[1]), key=sum):
        if (own := (empty == pattern).all(axis=1)).any() and len(rows := np.flatnonzero(open_)):
            named = ["state", *(key for key, blank in zip(_KEYS[1:], pattern, strict=True) if not blank)]
            given, asked = (pd.MultiIndex.from_frame(part[named]) for part in (keys[own], wanted.iloc[rows]))
            hit = (match := given.get_indexer(asked)) >= 0
            found[rows[hit]], open_[rows[hit]] = values[own][match[hit]], False


def _agreed(keys: pd.DataFrame, values: FloatArray, ignored: tuple[str, ...]) -> tuple[pd.DataFrame, FloatArray]:
    """One row for all that differ only in the `ignored` columns, with zero for the features on which they differ."""
    groups = pd.DataFrame(values, pd.MultiIndex.from_frame(keys.assign(**dict.fromkeys(ignored, ANY)))).groupby(_KEYS)
    low = groups.min()
    return low.index.to_frame(index=False), low.where(low == groups.max(), 0).to_numpy()


def _describe(keys: pd.Series, domain: Domain, first_step: int) -> str:
    def name(key: str, number: int) -> object:
        return number + first_step if key == "step" else (domain.actions if "action" in key else domain.states)[number]

    return ", ".join(f"{key} {name(key, int(number))}" for key, number in keys.items() if number >= 0)
