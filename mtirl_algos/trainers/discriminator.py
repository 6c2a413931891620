"""AIRL's discriminator loss, with an absorbing state and a gradient penalty."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import preprocess_obs

from mtirl_algos.trainers.experience import Draw, Steps
from mtirl_algos.trainers.generators import log_probability
from mtirl_algos.trainers.reward_nets import AbsorbingRewardNet

# Demonstrated actions can be all but impossible under the generator, and would then teach the reward nothing.
_LOWEST_LOG_PROBABILITY = -5.0


class Verdicts(NamedTuple):
    """A discriminator's loss on a batch, and for each row its logit and whether it is the expert's."""

    loss: th.Tensor
    logits: th.Tensor
    is_expert: th.Tensor


def judge(
    net: AbsorbingRewardNet,
    step_logits: Callable[..., th.Tensor],
    policy: Any,
    expert: Sequence[Draw],
    generator: Sequence[Draw],
    gradient_penalty: float,
) -> Verdicts:
    """L = −E_expert[log σ(d)] − E_generator[log σ(−d)] + λ (E_expert + E_generator)[‖∇_s d‖²].

    On a real step d is `step_logits`, f(s, a, s') − log π(a | s) (Fu, Luo and Levine 2018). At rest there is no action
    to choose, and d = h(s). The slope is taken along scaled observations, moving s and s' together.
    """
    draws = [*expert, *generator]
    steps = Steps.join([draw.steps for draw in draws])
    state, action, next_state, done = net.preprocess(*steps[:4])
    final = as_inputs(net, np.concatenate([draw.endings for draw in draws]))
    nudge = state.new_zeros((len(state) + len(final), *state.shape[1:]), requires_grad=gradient_penalty > 0)
    moving, resting = nudge.split([len(state), len(final)])
    logits = step_logits(state + moving, action, next_state + moving, done, log_policy(policy, steps))
    if len(final):
        logits = th.cat([logits, net.ending.mlp(final + resting)])

    counts = [len(draw.steps.age) for draw in draws] + [len(draw.endings) for draw in draws]
    masses = [draw.weight * (1 - draw.absorbed) for draw in draws] + [draw.weight * draw.absorbed for draw in draws]
    weights = logits.new_tensor(np.repeat(masses / np.maximum(counts, 1), counts))
    is_expert = logits.new_tensor(np.repeat(2 * ([1] * len(expert) + [0] * len(generator)), counts))
    loss = th.nn.functional.binary_cross_entropy_with_logits(logits, is_expert, weights, reduction="sum")
    if gradient_penalty:
        (slope,) = th.autograd.grad(logits.sum(), nudge, create_graph=True, materialize_grads=True)
        slope = slope.flatten(1) * net.ending.mlp.state_scale.radius
        loss = loss + gradient_penalty * weights @ slope.square().sum(1)
    return Verdicts(loss, logits.detach(), is_expert)


def log_policy(policy: Any, steps: Steps) -> th.Tensor:
    """The log π(a | s) in the discriminator's logit."""
    with th.no_grad():
        return log_probability(policy, steps).clamp(min=_LOWEST_LOG_PROBABILITY)


def mean_reward(net: AbsorbingRewardNet, draw: Draw) -> float:
    """The reward of an average step of `draw`, resting ones included."""
    with th.no_grad():
        moving = net.step(*net.preprocess(*draw.steps[:4])).mean()
        resting = net.ending.mlp(as_inputs(net, draw.endings)).mean() if draw.absorbed else 0
    return float((1 - draw.absorbed) * moving + draw.absorbed * resting)


def as_inputs(net: AbsorbingRewardNet, obs: np.ndarray) -> Any:
    """Observations as `net`'s modules take them."""
    if len(obs) == 0:
        return th.empty(0, device=net.device)
    return preprocess_obs(th.as_tensor(obs, device=net.device), net.observation_space, net.normalize_images)
