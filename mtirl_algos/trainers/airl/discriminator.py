"""AIRL's discriminator loss, with an absorbing state and a gradient penalty."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from torch.nn.functional import binary_cross_entropy_with_logits

from mtirl_algos.trainers.airl.buffers import Minibatch, Steps
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet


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
) -> DiscriminatorLoss:
    """L = ½ E_expert[−log σ(d) + λ ‖∇_s d‖²] + ½ E_generator[−log σ(−d) + λ ‖∇_s d‖²].

    On a real step d = f(s, a, s') − log π(a | s) (Fu, Luo and Levine 2018). At rest there is no action to choose, and
    d = h(s). The slope is taken along scaled observations, moving s and s' together.

    Args:
        step_logits: gives d for real steps, as imitation's `logits_expert_is_high` does.
    """
    parts = [expert, *generator]
    steps, endings = Steps.join([part.steps for part in parts]), np.concatenate([part.endings for part in parts])
    state, action, next_state, done = net.preprocess(*steps[:4])
    final, size = net.preprocess_states(endings), len(state)
    if gradient_penalty:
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
    if gradient_penalty:
        (slopes,) = th.autograd.grad(logits.sum(), nudge, create_graph=True, materialize_grads=True)
        squares = (slopes.flatten(1) * net.ending.mlp.state_scale.radius).square().sum(1)
        total = total + gradient_penalty * (weights @ squares)
    return DiscriminatorLoss(total, logits[:size].detach(), is_expert[:size], cross_entropy.detach())
