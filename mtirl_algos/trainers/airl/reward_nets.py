"""The networks of the adversarial trainers."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards.reward_nets import PredictProcessedWrapper, RewardNet, ShapedRewardNet
from imitation.util import networks
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from mtirl_algos.data.observations import as_rows
from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.scaling import FixedScale, Scales, features
from mtirl_algos.trainers.airl.settings import AIRLSettings

# Taking a termination for a time limit would pay a crash as a landing, so it takes odds of e² to 1.
_SURELY_GOING_ON = 2.0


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


class _DictRewardNet(RewardNet):
    """imitation's nets read arrays alone. This one also reads dictionaries, which it joins into flat rows."""

    def preprocess_states(self, obs: Any) -> Any:
        if isinstance(self.observation_space, spaces.Dict):
            return features(self.observation_space, as_rows(obs), self.device)
        return preprocess_obs(th.as_tensor(obs, device=self.device), self.observation_space, self.normalize_images)

    def preprocess(self, state: Any, action: Any, next_state: Any, done: Any) -> Any:
        if not isinstance(self.observation_space, spaces.Dict):
            return super().preprocess(state, action, next_state, done)
        action, done = (th.as_tensor(values, device=self.device) for values in (action, done))
        state, next_state = map(self.preprocess_states, (state, next_state))
        return state, preprocess_obs(action, self.action_space), next_state, done.float()

    def predict_th(self, state: Any, action: Any, next_state: Any, done: Any) -> th.Tensor:
        return super().predict_th(as_rows(state) if hasattr(state, "items") else state, action, next_state, done)


class MlpRewardNet(_DictRewardNet):
    """g(s) or g(s, a), on scaled inputs."""

    def __init__(self, scales: Scales, settings: AIRLSettings) -> None:
        super().__init__(scales.observation_space, scales.action_space)
        self.mlp = Mlp(scales, settings.hidden, use_action=settings.reward == "state-action")

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        return self.mlp(state, action)


class ShapedMlpRewardNet(ShapedRewardNet, _DictRewardNet):
    """The default reward net, f = g + γΦ(s') − Φ(s) (Fu, Luo and Levine 2018). Φ takes both states in one pass."""

    def __init__(self, scales: Scales, settings: AIRLSettings, discount: float) -> None:
        super().__init__(MlpRewardNet(scales, settings), Mlp(scales, settings.hidden), discount)

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        before, after = self.potential(th.cat([state, next_state])).chunk(2)
        return self.base(state, action, next_state, done) + self.discount_factor * (1 - done) * after - before


class Ending(nn.Module):
    """What each step of resting in a final state pays, and which states are final.

    Adding a constant to every reward, resting included, changes no policy. `baseline` is the constant that makes
    resting worth nothing, as it is in the user's own environment.

    Attributes:
        mlp: the reward for resting.
        going_on: the log odds that an episode goes on from a state, and does not terminate there.
        steps: the discounted length of the rest. It is 0 where no demonstration terminates.
        step_cost: taken from each real step.
    """

    baseline: th.Tensor
    steps: th.Tensor
    step_cost: th.Tensor

    def __init__(self, scales: Scales, settings: AIRLSettings) -> None:
        super().__init__()
        self.mlp, self.going_on = Mlp(scales, settings.hidden), Mlp(scales, settings.hidden)
        self.register_buffer("baseline", th.zeros(()))
        self.register_buffer("steps", th.zeros(()))
        self.register_buffer("step_cost", th.zeros(()))


class AbsorbingRewardNet(_DictRewardNet):
    """A reward with an absorbing state, folded back onto the environment that has none.

    r(s, a, s', done) = step(s, a, s', done) − b − c + done · n · (h(s') − b), where `ending` has h, the baseline b,
    the step cost c and the length n of the rest.

    It is not a `RewardNetWrapper`, because imitation strips those from the reward that it hands out.

    Attributes:
        trust_done: whether `done` is always a termination. imitation's wrapper also sets it at a time limit, so
            otherwise it is ignored in states from which episodes surely go on.
    """

    trust_done = False

    def __init__(self, step: RewardNet, ending: Ending) -> None:
        super().__init__(step.observation_space, step.action_space, step.normalize_images)
        self.step, self.ending = step, ending

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        ending, rows = self.ending, done.nonzero().squeeze(1)
        if len(rows) and not self.trust_done:
            rows = rows[ending.going_on(next_state[rows]) < _SURELY_GOING_ON]
            done = th.zeros_like(done).index_fill(0, rows, 1)
        rewards = self.step(state, action, next_state, done) - (ending.baseline + ending.step_cost)
        if not len(rows):
            return rewards
        return rewards.index_add(0, rows, ending.steps * (ending.mlp(next_state[rows]) - ending.baseline))

    @property
    def device(self) -> th.device:
        # The parent searches the weights for it, four times in every `preprocess`.
        return self.ending.baseline.device

    @th.no_grad()
    def resting_rewards(self, endings: np.ndarray) -> np.ndarray:
        """h, for these final observations."""
        return self.ending.mlp(self.preprocess_states(endings)).numpy(force=True)

    @th.no_grad()
    def step_rewards(self, steps: Steps) -> np.ndarray:
        """What `step` pays, before the baseline and without any rest."""
        with networks.evaluating(self):
            return self.step(*self.preprocess(*steps[:4])).numpy(force=True)

    def mean_reward(self, batch: Minibatch) -> float:
        """What an average step of `batch` pays, resting ones included."""
        ending = self.ending
        moving = self.step_rewards(batch.steps).mean() - float(ending.baseline + ending.step_cost)
        resting = (
            self.resting_rewards(batch.endings).mean() - float(ending.baseline)
            if batch.absorbed and ending.steps
            else 0
        )
        return float(moving + batch.absorbed * (resting - moving))


def trusting_done(net: RewardNet) -> RewardNet:
    """`net`, for a caller whose `done` is never a time limit. No weight is copied."""
    if isinstance(net, AbsorbingRewardNet):
        net = copy.copy(net)
        net.trust_done = True
    return net


def with_absorbing_state(net: RewardNet, ending: Ending) -> RewardNet:
    """`AbsorbingRewardNet`, beneath those of imitation's wrappers that commute with it. No weight is copied.

    imitation's `load_reward` then finds the wrappers that it expects, and stripping them leaves the absorbing state.
    """
    if not isinstance(net, ShapedRewardNet | PredictProcessedWrapper):
        return trusting_done(AbsorbingRewardNet(net, ending))
    wrapper = copy.copy(net)
    wrapper._modules = {**net._modules, "_base": with_absorbing_state(net.base, ending)}
    return wrapper
