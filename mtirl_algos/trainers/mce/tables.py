"""Tabular policies and rewards in the forms that imitation and Stable-Baselines3 take."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from imitation.algorithms.mce_irl import TabularPolicy
from imitation.rewards.reward_nets import RewardNet

from mtirl_algos.tabular.planning import draw_actions
from mtirl_envs.arrays import FloatArray
from mtirl_envs.convert import first_numbers
from mtirl_envs.mdp import TabularMDP


def discrete_spaces(mdp: TabularMDP, env: Any) -> tuple[spaces.Discrete, spaces.Discrete]:
    """The states and actions of `mdp` as `env` numbers them, without a terminal state that the conversion added."""
    own = getattr(getattr(env, "unwrapped", env), "observation_space", None)
    first_state, first_action = first_numbers(env)
    n_states = own.n if isinstance(own, spaces.Discrete) else mdp.n_states
    return spaces.Discrete(n_states, start=first_state), spaces.Discrete(mdp.n_actions, start=first_action)


class TablePolicy(TabularPolicy):
    """A policy whose hidden state is the step. `pi` has shape (H, S, A), where H is 1 if it is stationary."""

    def set_pi(self, pi: np.ndarray) -> None:
        self.pi = pi if pi.ndim == 3 else pi[None]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        first_state, first_action = first_numbers(self)
        states = np.ravel(observation) - first_state
        steps = np.zeros(len(states), dtype=int) if state is None else state[0]
        if episode_start is not None:
            steps = np.where(episode_start, 0, steps)
        choices = self.pi[np.minimum(steps, len(self.pi) - 1), states]
        actions = choices.argmax(axis=1) if deterministic else draw_actions(choices, self.rng)
        return actions.reshape(np.shape(observation)) + first_action, (steps + 1,)


class TableReward(RewardNet):
    """A reward of shape (S,) or (S, A) over ``Discrete`` observations. ``np.asarray`` gives the table."""

    table: torch.Tensor

    def __init__(self, observation_space: spaces.Discrete, action_space: spaces.Discrete, table: FloatArray) -> None:
        super().__init__(observation_space, action_space)
        self.register_buffer("table", torch.tensor(table[: observation_space.n]))

    def preprocess(self, state: Any, action: Any, next_state: Any, done: Any) -> Any:
        # The parent's one-hot encoding counts from 0.
        first_state, first_action = first_numbers(self)
        return super().preprocess(state - first_state, action - first_action, next_state - first_state, done)

    def forward(self, state: torch.Tensor, action: torch.Tensor, next_state: Any, done: Any) -> torch.Tensor:
        rewards = self.table.to(state)[state.argmax(dim=1)]
        return rewards if self.table.ndim == 1 else (rewards * action).sum(dim=1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.table.cpu().numpy(), dtype=dtype)
