"""The probability of an action under a Stable-Baselines3 policy, and behavioural cloning."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.sac.policies import SACPolicy

from mtirl_algos.trainers.airl.buffers import ReplayBuffer

_CLONING_BATCH, _CLONING_RATE = 256, 3e-3


def log_probability(policy: Any, obs: th.Tensor, acts: th.Tensor) -> th.Tensor:
    """log π(a | s) of actions as the environment got them.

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
    return th.where(side == 0, normal.log_prob(acts), tail).sum(1)


def _within_one(policy: Any, acts: th.Tensor) -> th.Tensor:
    return th.as_tensor(policy.scale_action(acts.numpy(force=True)), dtype=th.float32, device=acts.device).flatten(1)


def clone(policy: Any, expert: ReplayBuffer, n_updates: int, rng: np.random.Generator) -> None:
    """Fit `policy` to the demonstrated actions. A Gaussian keeps its spread, so that it still explores."""
    weights = [weight for name, weight in policy.named_parameters() if "log_std" not in name and weight.requires_grad]
    optimizer = th.optim.Adam(weights, _CLONING_RATE, fused=True)
    for _ in range(n_updates):
        obs, acts = (th.as_tensor(field, device=policy.device) for field in expert.sample(_CLONING_BATCH, rng)[:2])
        if policy.squash_output:
            # Under a tanh, an action at its bound has no finite likelihood.
            loss = (policy._predict(obs, deterministic=True) - _within_one(policy, acts)).square().mean()
        else:
            loss = -log_probability(policy, obs, acts).mean()
        optimizer.zero_grad()
        loss.backward(inputs=weights)
        optimizer.step()
