"""From episodes to a context: the encoder, and its training by cloning."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl import policies
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.conditioning import CONTEXT, with_context
from mtirl_algos.trainers.airl.scaling import FixedScale, Scales, column_kinds, features
from mtirl_algos.trainers.airl.settings import ContextSettings

_WIDTH, _MOST_LANDMARKS = 64, 256
# In an update: episodes, and the steps of each that are encoded, and that are predicted.
_EPISODES, _ENCODED, _PREDICTED = 32, 24, 16
_RATE = 5e-3
# Noise in a young context would bury the finer differences between tasks before the policy has learned to use them.
_FIRST_LOG_STD = -4.0
# How far into training the encoder is first shown more than landmarks, and more than the last step.
_ABSOLUTE_FROM, _COURSE_FROM = 0.5, 0.75


class Belief(NamedTuple):
    """Gaussians over the context, one in each row."""

    mean: np.ndarray
    std: np.ndarray

    def pooled(self, groups: np.ndarray) -> Belief:
        """For each group, which count from 0, the product of its rows' Gaussians."""
        precision, weighted = np.zeros((2, groups.max() + 1, self.mean.shape[1]), np.float32)
        np.add.at(precision, groups, self.std**-2)
        np.add.at(weighted, groups, self.mean * self.std**-2)
        return Belief(weighted / precision, precision**-0.5)


def landmark_pairs(space: Any, episodes: Sequence[Episode]) -> np.ndarray:
    """Pairs of columns, (2, n): one that moves, and one over a like range that differs only between episodes."""
    ranges = [features(space, episode.obs).aminmax(dim=0) for episode in episodes]
    lows, highs = np.array(ranges).swapaxes(0, 1)
    low, high, moves = lows.min(0), highs.max(0), (lows < highs).any(0)
    moving, fixed = (np.flatnonzero(column_kinds(space)[0] & kind) for kind in (moves, ~moves & (low < high)))
    shared = np.minimum.outer(high[moving], high[fixed]) - np.maximum.outer(low[moving], low[fixed])
    spanned = np.maximum.outer(high[moving], high[fixed]) - np.minimum.outer(low[moving], low[fixed])
    first, second = np.nonzero(shared > spanned / 2)
    return np.array([moving[first], fixed[second]])[:, :_MOST_LANDMARKS]


class ContextEncoder(nn.Module):
    """q(z | episode), a Gaussian. It reads an episode's last step, and the mean of some features over its steps.

    A step is its action, the observation that followed, and that observation's distances from any `landmarks`.
    """

    landmarks: th.Tensor

    def __init__(self, scales: Scales, landmarks: np.ndarray, size: int) -> None:
        super().__init__()
        self.obs_scale = FixedScale(scales.observation_space, scales.obs)
        self.action_scale = FixedScale(scales.action_space, scales.acts)
        self.register_buffer("landmarks", th.tensor(landmarks))
        self._spaces = scales[:2]
        n_inputs = self.obs_scale.features_dim + self.action_scale.features_dim + landmarks.shape[1]
        self.step = nn.Sequential(*create_mlp(n_inputs, 0, [_WIDTH, _WIDTH]))
        self.ending, self.course = nn.Linear(n_inputs, _WIDTH), nn.Linear(_WIDTH, _WIDTH, bias=False)
        nn.init.zeros_(self.course.weight)
        self.head = nn.Sequential(nn.ReLU(), *create_mlp(_WIDTH, 2 * size, [_WIDTH]))

    def inputs(self, next_obs: np.ndarray, acts: np.ndarray, absolute: bool = True) -> th.Tensor:
        """A row for each step. Without `absolute`, only the distances from landmarks show, if there are any."""
        device, (moving, fixed) = self.landmarks.device, self.landmarks
        seen, done = (features(space, rows, device) for space, rows in zip(self._spaces, (next_obs, acts), strict=True))
        scaled = th.cat([self.obs_scale(seen), self.action_scale(done)], dim=1)
        if not len(moving):
            return scaled
        distances = (seen[:, moving] - seen[:, fixed]).abs() / self.obs_scale.radius[moving] - 1
        return th.cat([scaled * absolute, distances], dim=1)

    def forward(self, last: th.Tensor, steps: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        """The mean and log standard deviation, from n episodes' `inputs`: (n, ·), and (n, steps, ·) or None."""
        summary = self.ending(last) + (0 if steps is None else self.course(self.step(steps).mean(1)))
        mean, log_std = self.head(summary).chunk(2, dim=1)
        return mean, log_std + _FIRST_LOG_STD

    def _read(self, episodes: Sequence[Episode]) -> Iterator[th.Tensor]:
        return (self.inputs(episode.obs[1:], episode.acts) for episode in episodes)

    @th.no_grad()
    def encode(self, episodes: Sequence[Episode]) -> Belief:
        found = [th.cat(self(steps[-1:], steps[None])) for steps in self._read(episodes)]
        mean, log_std = th.stack(found, dim=1).numpy(force=True)
        return Belief(mean, np.exp(log_std))

    def moments(self, episodes: Sequence[Episode]) -> np.ndarray:
        """Each episode's `inputs`, by their means and standard deviations. Unlike a context, these drop nothing."""
        found = [th.cat(th.std_mean(steps, dim=0, correction=0)) for steps in self._read(episodes)]
        return th.stack(found).numpy(force=True)


def surprise(policy: Any, obs: np.ndarray, acts: np.ndarray, contexts: th.Tensor) -> th.Tensor:
    """−log π(a | s, z) for each row, with a gradient for its context."""
    size = contexts.shape[1]
    seen = policies.observe(policy, with_context(obs, np.zeros(size, np.float32)))
    seen = seen | {CONTEXT: contexts} if isinstance(seen, dict) else th.cat([seen[:, :-size], contexts], dim=1)
    return -policies.log_probability(policy, seen, th.as_tensor(acts, device=policy.device))


def clone_with_context(
    encoder: ContextEncoder,
    policy: Any,
    episodes: Sequence[Episode],
    tasks: np.ndarray,
    settings: ContextSettings,
    rng: np.random.Generator,
) -> None:
    """Minimise E[−log π(a | s, z)] + β KL(q(z | episode) ‖ N(0, I)), over the encoder and the policy.

    The steps (s, a) come from any episode of the encoded one's task. A Gaussian policy's spread follows its errors
    meanwhile, so that β means the same for a sloppy demonstrator and a precise one.

    Many contexts explain one episode, and the order in which the encoder sees things chooses among them. Landmarks
    come first, so "to the red flag" wins over "to the left". The course comes last, since it also tells where the
    episode began, which is no part of its task.

    Args:
        tasks: each episode's task. They count from 0, in order.
    """
    steps, lengths, counts = Steps.of(episodes), np.array([len(episode) for episode in episodes]), np.bincount(tasks)
    starts, firsts = lengths.cumsum() - lengths, counts.cumsum() - counts

    def spread_rows(chosen: np.ndarray, n: int) -> np.ndarray:
        """One step from each of `n` equal parts of each `chosen` episode."""
        places = (np.arange(n) + rng.random((len(chosen), n))) / n
        return (starts[chosen, None] + (places * lengths[chosen, None]).astype(int)).ravel()

    def loss(progress: float) -> th.Tensor:
        def read(rows: np.ndarray) -> th.Tensor:
            return encoder.inputs(steps.next_obs[rows], steps.acts[rows], progress >= _ABSOLUTE_FROM)

        chosen = rng.integers(len(episodes), size=_EPISODES)
        course = read(spread_rows(chosen, _ENCODED)).unflatten(0, (_EPISODES, -1)) if progress >= _COURSE_FROM else None
        mean, log_std = encoder(read(starts[chosen] + lengths[chosen] - 1), course)
        contexts = (mean + log_std.exp() * th.randn_like(mean)).repeat_interleave(_PREDICTED, dim=0)
        rows = spread_rows(firsts[tasks[chosen]] + rng.integers(counts[tasks[chosen]]), _PREDICTED)
        divergence = (mean.square() + (2 * log_std).exp() - 1) / 2 - log_std
        cost = settings.compression * divergence.sum(1).mean()
        return surprise(policy, steps.obs[rows], steps.acts[rows], contexts).mean() + cost

    with policies.temporary_noise(policy):
        policies.descend([*encoder.parameters(), *policy.parameters()], loss, settings.encoder_updates, _RATE)
