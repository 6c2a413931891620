"""Value iteration over two continuous numbers, with values interpolated between the points of a lattice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtirl_envs.errors import InputError

# Batches of observations, actions, next observations and terminations, as imitation's `RewardNet.predict` takes them.
RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# From rows of states (n, 2) and of actions to the next states, the rewards, and whether each episode ends.
Dynamics = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
_PAIRS_AT_ONCE = 2**15  # of a state and an action, so that memory does not grow with the number of episodes


class Axis(NamedTuple):
    """An interval in `n_cells` equal parts."""

    low: float
    high: float
    n_cells: int

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which cell holds each value, and how far into it."""
        places = (values - self.low) / (self.high - self.low) * self.n_cells
        index = np.minimum(places.astype(np.int32), self.n_cells - 1)
        return index, places - index


class LatticePlan:
    """The optimal values for some `actions`, after at most `n_sweeps` backups."""

    def __init__(
        self, axes: tuple[Axis, Axis], dynamics: Dynamics, actions: np.ndarray, discount: float, n_sweeps: int
    ) -> None:
        self._axes, self._dynamics, self._discount = axes, dynamics, discount
        ticks = [np.linspace(axis.low, axis.high, axis.n_cells + 1) for axis in axes]
        points = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, 2)
        self._values = np.zeros(len(points))
        rewards, successors = self._outcomes(points, actions)
        tolerance, endless = 1e-6 * np.abs(rewards).max(), np.allclose(successors.sum(1), discount)
        for _ in range(n_sweeps):
            previous, self._values = self._values, self._backup(rewards, successors).max(0)
            change = self._values - previous
            # Where no episode ends, a change that is the same everywhere alters no choice.
            if (np.ptp(change) if endless else np.abs(change).max()) <= tolerance:
                break

    def best(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The best of `actions` in each state. The first wins a tie."""
        batches = np.array_split(states, 1 + len(states) * len(actions) // _PAIRS_AT_ONCE)
        return actions[np.concatenate([self._backup(*self._outcomes(rows, actions)).argmax(0) for rows in batches])]

    def _backup(self, rewards: np.ndarray, successors: sparse.csr_array) -> np.ndarray:
        return rewards + (successors @ self._values).reshape(rewards.shape)

    def _outcomes(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """Try A actions in n states. Returns rewards (A, n), and the discounted weight of each point (A·n, S)."""
        after, rewards, ended = self._dynamics(np.tile(states, (len(actions), 1)), actions.repeat(len(states), axis=0))
        (row, up), (column, right) = map(Axis.locate, self._axes, after.T, strict=True)
        width = self._axes[1].n_cells + 1
        corners = (row * width + column)[:, None] + np.array([0, 1, width, width + 1], dtype=np.int32)
        weights = np.stack([(1 - up) * (1 - right), (1 - up) * right, up * (1 - right), up * right], axis=1)
        weights *= (self._discount * ~ended)[:, None]
        successors = sparse.csr_array(
            (weights.ravel(), corners.ravel(), np.arange(0, weights.size + 1, 4, dtype=np.int32)),
            shape=(len(after), len(self._values)),
        )
        return rewards.reshape(len(actions), -1), successors


def paid(
    reward: RewardFunction, obs: np.ndarray, acts: np.ndarray, next_obs: np.ndarray, ended: np.ndarray
) -> np.ndarray:
    """What a user's `reward` gives for these steps."""
    obs, acts, next_obs = (rows.astype(np.float32) for rows in (obs, acts, next_obs))
    rewards = np.asarray(reward(obs, acts, next_obs, ended), float)
    if rewards.shape != ended.shape or not np.isfinite(rewards).all():
        raise InputError(f"The reward function must return {len(ended)} finite numbers, one for each row.")
    return rewards


def checked_observations(observations: np.ndarray, size: int) -> np.ndarray:
    observations = np.asarray(observations, dtype=float)
    if observations.shape[1:] != (size,) or not np.isfinite(observations).all():
        raise InputError(f"Expected finite observations of shape (n, {size}), not shape {observations.shape}.")
    return observations
