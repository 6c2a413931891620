"""The networks of the adversarial trainers."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.rewards.reward_nets import PredictProcessedWrapper, RewardNet, ShapedRewardNet
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from mtirl_algos.trainers.airl.scaling import FixedScale, Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings


class Mlp(nn.Module):
    """A number for each state, or state and action: a linear `head` on the features of a `trunk`."""

    def __init__(self, scales: Scales, hidden: Sequence[int], use_action: bool = False) -> None:
        super().__init__()
        self.state_scale = FixedScale(scales.observation_space, scales.obs)
        self.action_scale = FixedScale(scales.action_space, scales.acts) if use_action else None
        sizes = [self.state_scale.features_dim + (self.action_scale.features_dim if self.action_scale else 0), *hidden]
        self.trunk = nn.Sequential()
        for n_in, n_out in zip(sizes, hidden, strict=False):
            self.trunk.extend([nn.Linear(n_in, n_out), nn.ReLU(inplace=True)])
        self.head = nn.Linear(sizes[-1], 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, state: th.Tensor, action: th.Tensor | None = None) -> th.Tensor:
        inputs = self.state_scale(state)
        if self.action_scale is not None:
            inputs = th.cat([inputs, self.action_scale(action)], dim=1)
        return self.head(self.trunk(inputs)).squeeze(1)


class MlpRewardNet(RewardNet):
    """g(s) or g(s, a), on scaled inputs."""

    def __init__(self, scales: Scales, settings: AIRLSettings) -> None:
        super().__init__(scales.observation_space, scales.action_space)
        self.mlp = Mlp(scales, settings.hidden, use_action=settings.reward == "state-action")

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        return self.mlp(state, action)


class ShapedMlpRewardNet(ShapedRewardNet):
    """The default reward net, f = g + γΦ(s') − Φ(s) (Fu, Luo and Levine 2018). Φ takes both states in one pass."""

    def __init__(self, scales: Scales, settings: AIRLSettings, discount: float) -> None:
        super().__init__(MlpRewardNet(scales, settings), Mlp(scales, settings.hidden), discount)

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        before, after = self.potential(th.cat([state, next_state])).chunk(2)
        return self.base(state, action, next_state, done) + self.discount_factor * (1 - done) * after - before


class Ending(nn.Module):
    """What each step of resting in a final state pays.

    Adding a constant to every reward, resting included, changes no policy. `baseline` is the constant that makes
    resting where the demonstrations end worth nothing, as it is in the user's own environment.
    """

    baseline: th.Tensor
    steps: th.Tensor

    def __init__(self, scales: Scales, settings: AIRLSettings) -> None:
        super().__init__()
        self.mlp = Mlp(scales, settings.hidden)
        self.register_buffer("baseline", th.zeros(()))
        # The discounted length of the rest. It stays 0 in an environment that has never terminated.
        self.register_buffer("steps", th.zeros(()))


class AbsorbingRewardNet(RewardNet):
    """A reward with an absorbing state, folded back onto the environment that has none.

    r(s, a, s', done) = step(s, a, s', done) − b + done · γ/(1 − γ) · (h(s') − b), with h and b from `ending`.

    It is not a `RewardNetWrapper`, because imitation strips those from the reward that it hands out.
    """

    def __init__(self, step: RewardNet, ending: Ending) -> None:
        super().__init__(step.observation_space, step.action_space, step.normalize_images)
        self.step, self.ending = step, ending

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        ending, rows = self.ending, done.nonzero().squeeze(1)
        rest = ending.steps * (ending.mlp(next_state[rows]) - ending.baseline)
        return (self.step(state, action, next_state, done) - ending.baseline).index_add(0, rows, rest)

    @property
    def device(self) -> th.device:
        # The parent searches the weights for it, four times in every `preprocess`.
        return self.ending.baseline.device

    def preprocess_states(self, obs: np.ndarray) -> Any:
        return preprocess_obs(th.as_tensor(obs, device=self.device), self.observation_space, self.normalize_images)

    @th.no_grad()
    def mean_resting(self, endings: np.ndarray) -> float:
        """The mean of h over these final observations."""
        return float(self.ending.mlp(self.preprocess_states(endings)).mean())


def with_absorbing_state(net: RewardNet, ending: Ending) -> RewardNet:
    """`AbsorbingRewardNet`, beneath those of imitation's wrappers that commute with it. No weight is copied.

    imitation's `load_reward` then finds the wrappers that it expects, and stripping them leaves the absorbing state.
    """
    if not isinstance(net, ShapedRewardNet | PredictProcessedWrapper):
        return AbsorbingRewardNet(net, ending)
    wrapper = copy.copy(net)
    wrapper._modules = {**net._modules, "_base": with_absorbing_state(net.base, ending)}
    return wrapper
