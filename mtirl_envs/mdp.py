"""A finite Markov decision process without a reward."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mtirl_envs.arrays import BoolArray, FloatArray
from mtirl_envs.errors import InputError, check_count, check_number

MAX_HORIZON = 1_000_000
DEFAULT_DISCOUNT, MAX_ENDLESS_DISCOUNT = 0.95, 0.9999
# Wide enough for thirds typed as 0.333.
SUM_TOLERANCE = 1.1e-3


@dataclass(frozen=True, eq=False, init=False)
class TabularMDP:
    """Sparse dynamics, a start distribution, a horizon and a discount.

    Args:
        transitions: shape (S·A, S), sparse or dense, where row s·A + a holds P(· | s, a); or a dense (S, A, S) array.
            An empty row is an action that is not available in that state. A state with no action is terminal: arriving
            pays its reward once, and nothing follows.
        start: shape (S,). By default, uniform over the states that are not terminal.
        horizon: the number of decisions, or None for an infinite horizon and a stationary policy.
        discount: by default 1 with a horizon and 0.95 without. Without a horizon it is at most 0.9999, or else 1 if
            there are terminal states.
        goals: whether each episode ends at a goal of its own. The discount may then be 1, and is by default.

    Raises:
        InputError: if a shape is wrong, or probabilities are negative or do not sum to 1. It names the state.
    """

    transitions: sparse.csr_array
    start: FloatArray
    horizon: int | None
    discount: float
    # False if the discount is only the default, which a fit may then replace.
    discount_given: bool
    goals: bool

    def __init__(
        self,
        transitions: ArrayLike | sparse.sparray,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        *,
        goals: bool = False,
    ) -> None:
        horizon = check_horizon(horizon)
        vars(self).update(transitions=_checked_transitions(transitions), horizon=horizon, goals=goals)
        if given := discount is not None:
            discount = check_number("The discount", discount, 0, 1)
        else:
            discount = 1.0 if horizon or goals else DEFAULT_DISCOUNT
        if horizon is None and discount > MAX_ENDLESS_DISCOUNT and not (discount == 1 and self.may_end):
            raise InputError(
                f"Without a horizon, the discount must be from 0 to {MAX_ENDLESS_DISCOUNT}, not {discount}. "
                "It may be 1 where episodes end in terminal states or at goals."
            )
        vars(self).update(start=self._checked_start(start), discount=discount, discount_given=given)

    @property
    def n_states(self) -> int:
        return self.transitions.shape[1]

    @property
    def n_actions(self) -> int:
        return self.transitions.shape[0] // self.n_states

    @cached_property
    def available(self) -> BoolArray:
        """Shape (S, A): whether the action can be taken in the state."""
        return (np.diff(self.transitions.indptr) > 0).reshape(self.n_states, self.n_actions)

    @cached_property
    def terminal(self) -> BoolArray:
        """Shape (S,)."""
        return np.asarray(~self.available.any(axis=1))

    @property
    def may_end(self) -> bool:
        return self.goals or bool(self.terminal.any())

    @property
    def deterministic(self) -> bool:
        return self.transitions.nnz == np.count_nonzero(self.available)

    def _checked_start(self, start: Any) -> FloatArray:
        if start is None:
            return ~self.terminal / np.count_nonzero(~self.terminal)
        start = np.asarray(start, dtype=float)
        if start.shape != (self.n_states,):
            raise InputError(f"The start distribution has shape {start.shape}, but there are {self.n_states} states.")
        if not (start >= 0).all():
            state = np.argmin(start >= 0)
            raise InputError(f"The start probability of state {state} is {start[state]}. It must be from 0 to 1.")
        if abs(start.sum() - 1) > SUM_TOLERANCE:
            raise InputError(f"The start probabilities sum to {start.sum():.6g}, not to 1.")
        return start / start.sum()


def check_horizon(horizon: Any) -> int | None:
    return None if horizon is None else check_count("The horizon", horizon, 1, MAX_HORIZON)


def _checked_transitions(transitions: Any) -> sparse.csr_array:
    if not sparse.issparse(transitions):
        transitions = np.asarray(transitions, dtype=float)
        if transitions.ndim == 3 and transitions.shape[0] == transitions.shape[2]:
            transitions = transitions.reshape(-1, transitions.shape[2])
    if transitions.ndim != 2 or 0 in transitions.shape or transitions.shape[0] % transitions.shape[1]:
        raise InputError(f"The transitions have shape {transitions.shape}. Expected (S·A, S) or (S, A, S).")
    matrix = sparse.csr_array(transitions, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not matrix.nnz:
        raise InputError("The transitions are all zero, so no state has an action.")

    def pair(row: Any) -> str:
        return "state {}, action {}".format(*divmod(int(row), matrix.shape[0] // matrix.shape[1]))

    if not (matrix.data > 0).all():
        entry = np.argmin(matrix.data > 0)
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise InputError(f"The transitions of {pair(row)} hold {matrix.data[entry]}. A probability is from 0 to 1.")
    sums, sizes = matrix.sum(axis=1), np.diff(matrix.indptr)
    wrong = (sizes > 0) & (np.abs(sums - 1) > SUM_TOLERANCE)
    if wrong.any():
        row = np.argmax(wrong)
        raise InputError(f"The probabilities of {pair(row)} sum to {sums[row]:.6g}, not to 1.")
    matrix.data /= np.repeat(sums, sizes)
    return matrix
