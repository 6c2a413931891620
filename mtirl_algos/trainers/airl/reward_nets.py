"""The networks of the adversarial trainers."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards.reward_nets import RewardNet, RewardNetWrapper, ShapedRewardNet
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.settings import AIRLSettings

# Environments write "no bound" as infinity or as the largest float.
_WIDEST = 1e6


class FixedScale(BaseFeaturesExtractor):
    """Flattens inputs and brings them to about ±1 by constants, which neither training nor Reptile changes.

    The constants come from a Box's bounds, or from the range of `examples` where it has none.
    """

    center: th.Tensor
    radius: th.Tensor

    def __init__(self, observation_space: spaces.Space, examples: np.ndarray | None = None) -> None:
        size = get_flattened_obs_dim(observation_space)
        super().__init__(observation_space, size)
        center, radius = np.zeros(size), np.ones(size)
        if isinstance(observation_space, spaces.Box) and not is_image_space(observation_space):
            bounds = np.array([observation_space.low, observation_space.high], dtype=float).reshape(2, size)
            seen = np.zeros((1, size)) if examples is None else examples.reshape(-1, size).astype(float)
            low, high = np.where(bounds[1] - bounds[0] < _WIDEST, bounds, [seen.min(0), seen.max(0)])
            center, radius = (low + high) / 2, np.where(high - low > 1e-6, (high - low) / 2, 1)
        self.register_buffer("center", th.tensor(center, dtype=th.float32))
        self.register_buffer("radius", th.tensor(radius, dtype=th.float32))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return (inputs.reshape(-1, self.features_dim) - self.center) / self.radius

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The center and the radius, as columns."""
        return self.center.numpy(force=True)[:, None], self.radius.numpy(force=True)[:, None]


class Scales:
    """The examples that fix the input scales of every network that should read inputs alike."""

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, episodes: Sequence[Episode]
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.obs = _extremes([episode.obs for episode in episodes])
        self.acts = _extremes([episode.acts for episode in episodes])


def _extremes(arrays: list[np.ndarray]) -> np.ndarray | None:
    if not arrays:
        return None
    rows = np.concatenate(arrays)
    return np.stack([rows.min(0), rows.max(0)])


class Mlp(nn.Module):
    """A number for each state, or state and action: a linear `head` on the features of a `trunk`."""

    def __init__(self, scales: Scales, hidden: Sequence[int], use_action: bool = False) -> None:
        super().__init__()
        self.state_scale = FixedScale(scales.observation_space, scales.obs)
        self.action_scale = FixedScale(scales.action_space, scales.acts) if use_action else None
        sizes = [self.state_scale.features_dim + (self.action_scale.features_dim if self.action_scale else 0), *hidden]
        self.trunk = nn.Sequential()
        for n_in, n_out in zip(sizes, hidden, strict=False):
            self.trunk.extend([nn.Linear(n_in, n_out), nn.ReLU()])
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


def default_reward_net(scales: Scales, settings: AIRLSettings, discount: float) -> RewardNet:
    """f = g + γΦ(s') − Φ(s) (Fu, Luo and Levine 2018)."""
    return ShapedRewardNet(MlpRewardNet(scales, settings), Mlp(scales, settings.hidden), discount)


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

    def fold(self, rewards: th.Tensor, ended: th.Tensor, resting: th.Tensor) -> th.Tensor:
        """Add to the steps numbered `ended` the whole rest that follows them, which pays `resting` a step."""
        return (rewards - self.baseline).index_add(0, ended, self.steps * (resting - self.baseline))


class AbsorbingRewardNet(RewardNet):
    """A reward with an absorbing state, folded back onto the environment that has none.

    r(s, a, s', done) = step(s, a, s', done) − b + done · γ/(1 − γ) · (h(s') − b), with h and b from `ending`.

    It is not a `RewardNetWrapper`, because imitation strips those from the reward that it hands out.
    """

    def __init__(self, step: RewardNet, ending: Ending) -> None:
        super().__init__(step.observation_space, step.action_space, step.normalize_images)
        self.step, self.ending = step, ending

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        rows = done.nonzero().squeeze(1)
        return self.ending.fold(self.step(state, action, next_state, done), rows, self.ending.mlp(next_state[rows]))

    def unshaped(self) -> "AbsorbingRewardNet":
        """The same weights without shaping, or any other wrapper of `step`."""
        step = self.step
        while isinstance(step, RewardNetWrapper):
            step = step.base
        return AbsorbingRewardNet(step, self.ending)
