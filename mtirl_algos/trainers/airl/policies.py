"""Stable-Baselines3 policies: the default one, the probability of an action, and behavioural cloning."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.sac.policies import SACPolicy

from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.observations import as_given
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.scaling import FixedScale, Scale

_CLONING_BATCH = 256
# Under a wide Gaussian, an action at its bound pulls the mean far beyond it, and blurs the actions around it.
CLONING_NOISE = 0.1


class ScaledPolicy(ActorCriticPolicy):
    """An actor-critic whose network works in units of `action_scale`, however large or small a Box's actions are."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.action_scale = FixedScale(self.action_space) if isinstance(self.action_space, spaces.Box) else None

    def scale_actions(self, scale: Scale | None, noise: float) -> None:
        """Set the units, and the standard deviation in them."""
        if self.action_scale and scale:
            self.action_scale.assign(scale)
            self.log_std.data.copy_((noise * self.action_scale.radius).log())

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> Distribution:
        if (scale := self.action_scale) is None:
            return super()._get_action_dist_from_latent(latent_pi)
        mean = th.addcmul(scale.center, scale.radius, self.action_net(latent_pi))
        return self.action_dist.proba_distribution(mean, self.log_std)


@contextmanager
def temporary_noise(policy: Any, noise: float | None = None) -> Iterator[None]:
    """Put a `ScaledPolicy`'s standard deviation back afterwards. Meanwhile it is `noise`, if that is given."""
    with ExitStack() as undo:
        if policy.action_scale:
            undo.callback(policy.log_std.data.copy_, policy.log_std.data.clone())
            if noise:
                policy.scale_actions(policy.action_scale.scale, noise)
        yield


def observe(policy: Any, obs: np.ndarray) -> Any:
    """The environment's observations as `policy` reads them: tensors, with an image's channels first."""
    if obs.ndim < 4 and not obs.dtype.names:
        return th.as_tensor(obs, device=policy.device)
    return policy.obs_to_tensor(as_given(obs))[0]


def as_stored(policy: Any, obs: np.ndarray) -> Any:
    """`observe` as arrays, which is how an algorithm keeps its latest observations."""
    seen = observe(policy, obs)
    return (
        {name: part.numpy(force=True) for name, part in seen.items()}
        if isinstance(seen, dict)
        else seen.numpy(force=True)
    )


def log_probability(policy: Any, obs: Any, acts: th.Tensor) -> th.Tensor:
    """log π(a | s) of actions as the environment got them. A density is one of scaled actions, if `policy` scales them.

    A Gaussian's samples are clipped to the action space, so an action at a bound has the whole mass of that tail.
    """
    if isinstance(policy, SACPolicy):
        mean, log_std, extras = policy.actor.get_action_dist_params(obs)
        distribution = policy.actor.action_dist.proba_distribution(mean, log_std, **extras)
    else:
        distribution = policy.get_distribution(obs)
    if not isinstance(policy.action_space, spaces.Box):
        return distribution.log_prob(acts.float())
    if policy.squash_output:
        return distribution.log_prob(_within_one(policy, acts))
    normal, acts = distribution.distribution, acts.flatten(1).float()
    low, high = (acts.new_tensor(bound.ravel()) for bound in (policy.action_space.low, policy.action_space.high))
    side = (acts <= low).float() - (acts >= high).float()
    tail = th.special.log_ndtr(side * (acts - normal.mean) / normal.stddev)
    units = scale.radius.log() if (scale := getattr(policy, "action_scale", None)) else 0
    return th.where(side == 0, normal.log_prob(acts) + units, tail).sum(1)


def _within_one(policy: Any, acts: th.Tensor) -> th.Tensor:
    return th.as_tensor(policy.scale_action(acts.numpy(force=True)), dtype=th.float32, device=acts.device).flatten(1)


def clone(policy: Any, shown: Steps, n_updates: int, rate: float, rng: np.random.Generator) -> None:
    """Fit `policy` to the actions `shown`, at a learning rate that falls from `rate` to zero.

    A Gaussian keeps its spread, so that it still explores.
    """

    def loss(progress: float) -> th.Tensor:
        rows = rng.integers(len(shown.age), size=_CLONING_BATCH)
        obs, acts = observe(policy, shown.obs[rows]), th.as_tensor(shown.acts[rows], device=policy.device)
        if policy.squash_output:
            # Under a tanh, an action at its bound has no finite likelihood.
            return (policy._predict(obs, deterministic=True) - _within_one(policy, acts)).square().mean()
        return -log_probability(policy, obs, acts).mean()

    descend(mean_weights(policy), loss, n_updates, rate)


def mean_weights(policy: Any) -> list[th.nn.Parameter]:
    """All that training may change, but for a Gaussian's spread."""
    return [weight for name, weight in policy.named_parameters() if "log_std" not in name and weight.requires_grad]


def descend(weights: list[th.nn.Parameter], loss: Callable[[float], th.Tensor], n_updates: int, rate: float) -> None:
    """Adam on `loss`, which gets the progress from 0 to 1. The rate falls to zero over the second half."""
    optimizer = th.optim.Adam(weights, rate, fused=True)
    with progress_bar("Cloning", n_updates) as advance:
        for update in range(n_updates):
            optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - update / n_updates))
            optimizer.zero_grad()
            loss(update / n_updates).backward(inputs=weights)
            optimizer.step()
            advance(1)
