"""AIRL's loss, with an absorbing state and a gradient penalty, and two small losses beside it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from imitation.rewards.reward_nets import ShapedRewardNet
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet
from mtirl_algos.trainers.airl.scaling import flatten

_UNSEEN_WEIGHT, _UNSEEN_SPREAD = 0.1, 2.0


class DiscriminatorLoss(NamedTuple):
    """The loss, and the arguments of imitation's `compute_train_stats`, whose rows are the real steps."""

    total: th.Tensor
    logits: th.Tensor
    is_expert: th.Tensor
    cross_entropy: th.Tensor


def discriminator_loss(
    net: AbsorbingRewardNet,
    step_logits: Callable[..., th.Tensor],
    log_policy: Callable[[Steps], th.Tensor],
    expert: Minibatch,
    generator: Sequence[Minibatch],
    gradient_penalty: float,
    slope_limit: float | None = None,
) -> DiscriminatorLoss:
    """L = ½ E_expert[−log σ(d) + λ ‖∇_s d‖²] + ½ E_generator[−log σ(−d) + λ ‖∇_s d‖²].

    On a real step d = f(s, a, s') − log π(a | s) (Fu, Luo and Levine 2018). At rest there is no action to choose, and
    d = h(s). The slope is taken along scaled observations, moving s and s' together.

    Args:
        step_logits: gives d for real steps, as imitation's `logits_expert_is_high` does.
        slope_limit: c, for a further penalty max(‖∇_s d‖ − c, 0)² beside the first.
    """
    parts = [expert, *generator]
    steps, endings = Steps.join([part.steps for part in parts]), np.concatenate([part.endings for part in parts])
    state, action, next_state, done = net.preprocess(*steps[:4])
    final, size = net.preprocess_states(endings), len(state)
    # One-hot observations have no neighbours to be smooth across.
    scale = net.ending.mlp.state_scale
    if penalised := (gradient_penalty or slope_limit) and scale.continuous.any():
        nudge = state.new_zeros((size + len(final), *state.shape[1:]), requires_grad=True)
        moving, resting = nudge.split([size, len(final)])
        state, next_state, final = state + moving, next_state + moving, final + resting
    logits = step_logits(state, action, next_state, done, log_policy(steps))
    if len(final):
        logits = th.cat([logits, net.ending.mlp(final)])

    counts = [len(part.steps.age) for part in parts] + [len(part.endings) for part in parts]
    masses = [part.weight * (1 - part.absorbed) for part in parts] + [part.weight * part.absorbed for part in parts]
    by_part = np.array([masses / np.maximum(counts, 1) / 2, 2 * ([1] + [0] * len(generator))])
    weights, is_expert = logits.new_tensor(by_part.repeat(counts, axis=1))
    total = cross_entropy = binary_cross_entropy_with_logits(logits, is_expert, weights, reduction="sum")
    if penalised:
        (slopes,) = th.autograd.grad(logits.sum(), nudge, create_graph=True, materialize_grads=True)
        squares = (flatten(net.observation_space, slopes) * scale.radius).square() @ slopes.new_tensor(scale.continuous)
        total = total + gradient_penalty * (weights @ squares)
        if slope_limit:
            total = total + weights @ (squares.clamp(min=slope_limit**2).sqrt() - slope_limit).square()
    return DiscriminatorLoss(total, logits[:size].detach(), is_expert[:size], cross_entropy.detach())


def shaping_loss(net: AbsorbingRewardNet, obs: np.ndarray) -> th.Tensor | float:
    """E[Φ(s)²]. Left free, the potential takes over slopes that a learner on the unshaped reward would need."""
    shaped = [module for module in net.modules() if isinstance(module, ShapedRewardNet)]
    return sum(module.potential(net.preprocess_states(obs)).square().mean() for module in shaped)


def termination_loss(net: AbsorbingRewardNet, passed: np.ndarray, endings: np.ndarray) -> th.Tensor:
    """The cross-entropy of `going_on`, between states that episodes `passed` and those in which they ended.

    States unlike any that were seen count as endings too, so that there the reward believes ``done``.
    """
    scale = net.ending.going_on.state_scale
    going, ended = (flatten(net.observation_space, net.preprocess_states(obs)) for obs in (passed, endings))
    shaken, shuffled = (
        going + _UNSEEN_SPREAD * scale.radius * th.randn_like(going),
        going[:, th.randperm(going.shape[1])],
    )
    unseen = th.where(th.as_tensor(scale.continuous, device=going.device), shaken, shuffled)
    odds = net.ending.going_on(th.cat([going, ended, unseen])).split([len(going), len(ended), len(going)])
    return softplus(-odds[0]).mean() + softplus(odds[1]).mean() + _UNSEEN_WEIGHT * softplus(odds[2]).mean()
