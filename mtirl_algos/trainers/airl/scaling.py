"""Bringing the networks' inputs to about ±1, by constants that come from data and not from a space's bounds."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import preprocessing
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import obs_as_tensor

from mtirl_algos.data.episodes import Episode
from mtirl_algos.data.observations import as_given

_PIXEL_NORM = 4.0  # the length of a typical scaled image, whatever its size
_GENEROUS = 10  # action bounds that are this much wider than the demonstrated actions say nothing about their scale


class Scale(NamedTuple):
    """A center and a radius for each column of `flatten`."""

    center: np.ndarray
    radius: np.ndarray


def flatten(space: Any, inputs: Any) -> th.Tensor:
    """Inputs that Stable-Baselines3 has preprocessed, as one row each. An image has its channels first."""
    if isinstance(inputs, dict):
        return th.cat([flatten(space[name], inputs[name]) for name in sorted(space)], dim=1)
    if (
        inputs.ndim == 4
        and preprocessing.is_image_space(space)
        and not preprocessing.is_image_space_channels_first(space)
    ):
        inputs = inputs.movedim(-1, -3)
    return inputs.reshape(len(inputs), inputs.shape[1:].numel())


def features(space: spaces.Space, rows: np.ndarray, device: str | th.device = "cpu") -> th.Tensor:
    """`flatten`, for raw observations or actions."""
    return flatten(space, preprocessing.preprocess_obs(obs_as_tensor(as_given(rows), th.device(device)), space))


def column_kinds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Which columns of `flatten` are real numbers, and which are pixels. The rest are one-hot or binary."""
    parts = [space[name] for name in sorted(space)] if isinstance(space, spaces.Dict) else [space]
    sizes = [preprocessing.get_flattened_obs_dim(part) for part in parts]
    pixel = np.repeat([preprocessing.is_image_space(part) for part in parts], sizes)
    return np.repeat([isinstance(part, spaces.Box) for part in parts], sizes) & ~pixel, pixel


def scale_of(space: spaces.Space, center: np.ndarray, radius: np.ndarray) -> Scale:
    """Finish a measured scale. Pixels share one radius, and a column that never varied is left its own size."""
    real, pixel = column_kinds(space)
    radius = np.where(pixel, np.linalg.norm(radius[pixel]) / _PIXEL_NORM, radius)
    varies = radius > 1e-6 * np.abs(center) + 1e-12
    radius = np.where(varies, radius, np.maximum(np.abs(center), 1))
    return Scale(np.where(real | pixel, center, 0), np.where(real | pixel, radius, 1))


def _demonstrated(space: spaces.Space, groups: Iterable[np.ndarray]) -> Scale:
    """Real numbers by their range, and pixels by their mean and standard deviation."""
    low, high, sums, count = np.inf, -np.inf, np.zeros((2, 1)), 0
    for rows in (features(space, group).numpy() for group in groups):
        low, high, count = np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0)), count + len(rows)
        sums = sums + np.array([rows.sum(0, float), np.square(rows).sum(0, float)])
    mean, square = sums / count
    by_moments = mean, np.sqrt(np.maximum(square - mean**2, 0))
    return scale_of(space, *np.where(column_kinds(space)[1], by_moments, [(low + high) / 2, (high - low) / 2]))


def action_scale(space: spaces.Space, shown: Scale | None = None) -> Scale | None:
    """A Box's bounds, since a policy must explore all of it, unless they dwarf the actions that were `shown`."""
    if not isinstance(space, spaces.Box):
        return None
    low, high = (bound.astype(float).ravel() for bound in (space.low, space.high))
    bounds = scale_of(space, (low + high) / 2, (high - low) / 2)
    return shown if shown and (_GENEROUS * shown.radius < bounds.radius).all() else bounds


class Scales(NamedTuple):
    """The spaces, and the scales of observations and actions, for networks that must read alike."""

    observation_space: spaces.Space
    action_space: spaces.Space
    obs: Scale | None = None
    acts: Scale | None = None

    @classmethod
    def of(cls, observation_space: spaces.Space, action_space: spaces.Space, episodes: Sequence[Episode]) -> Scales:
        obs = _demonstrated(observation_space, (episode.obs for episode in episodes))
        acts = _demonstrated(action_space, (episode.acts for episode in episodes))
        return cls(observation_space, action_space, obs, action_scale(action_space, acts))


class FixedScale(BaseFeaturesExtractor):
    """Flattens inputs x and returns (x − center) / radius. No gradient, and no step of Reptile, changes the two."""

    center: th.Tensor
    radius: th.Tensor

    def __init__(self, observation_space: spaces.Space, scale: Scale | None = None) -> None:
        real, pixel = column_kinds(observation_space)
        super().__init__(observation_space, len(real))
        self.continuous = real | pixel
        self.register_buffer("center", th.zeros(len(real)))
        self.register_buffer("radius", th.ones(len(real)))
        if scale:
            self.assign(scale)

    @property
    def scale(self) -> Scale:
        return Scale(self.center.numpy(force=True).copy(), self.radius.numpy(force=True).copy())

    def assign(self, scale: Scale) -> None:
        self.center.copy_(th.as_tensor(scale.center))
        self.radius.copy_(th.as_tensor(scale.radius))

    def widen(self, rows: np.ndarray) -> None:
        """Reach at least as far as `rows` typically lie from the center."""
        offsets = features(self._observation_space, rows, self.center.device) - self.center
        real = th.as_tensor(column_kinds(self._observation_space)[0], device=offsets.device)
        self.radius.clamp_(min=real * offsets.square().mean(0).sqrt())

    def forward(self, inputs: Any) -> th.Tensor:
        return (flatten(self._observation_space, inputs) - self.center) / self.radius
