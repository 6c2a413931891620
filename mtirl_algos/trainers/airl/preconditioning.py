"""Training a user's own policy, which reads raw observations, as if they were scaled."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from mtirl_algos.trainers.airl.scaling import FixedScale


def input_layers(policy: Any) -> list[nn.Linear]:
    """The linear layers of a Stable-Baselines3 policy that read raw Box observations."""
    if policy.features_extractor_class is not FlattenExtractor or not isinstance(policy.observation_space, spaces.Box):
        return []
    if isinstance(policy, SACPolicy):
        stacks = [policy.actor.latent_pi, *policy.critic.q_networks]
    else:
        stacks = [getattr(policy.mlp_extractor, name, nn.Identity()) for name in ("policy_net", "value_net")]
    firsts = [stack[0] for stack in stacks if isinstance(stack, nn.Sequential) and len(stack)]
    return [layer for layer in dict.fromkeys(firsts) if isinstance(layer, nn.Linear) and layer.bias is not None]


def fold_scale(layers: Iterable[nn.Linear], scale: FixedScale) -> None:
    """Make layers that were meant for scaled observations compute the same from raw ones: W ← W / r, b ← b − W c."""
    for layer in layers:
        layer.bias.data -= layer.weight.data[:, : scale.features_dim].div_(scale.radius) @ scale.center


@contextmanager
def preconditioned(layers: Sequence[Any], scale: FixedScale) -> Iterator[None]:
    """Let any optimiser step `layers` as it would if they read scaled observations.

    Each step is taken in the coordinates that `fold_scale` undoes. Between steps the layers are ordinary ones, so a
    user's policy needs no part of ours.
    """
    columns = np.s_[:, : scale.features_dim]
    # For a step under way, its layers and their weights before it, which an interrupt must put back.
    unfolded: dict[th.optim.Optimizer, dict[Any, list[th.Tensor]]] = {}

    def unfold(optimizer: th.optim.Optimizer, *_: Any) -> None:
        own = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        stepped = [layer for layer in layers if id(layer.weight) in own and layer.weight.grad is not None]
        if stepped and optimizer not in unfolded:
            unfolded[optimizer] = {layer: [layer.weight.data.clone(), layer.bias.data.clone()] for layer in stepped}
            for layer in stepped:
                layer.weight.grad[columns].addr_(layer.bias.grad, scale.center, alpha=-1).div_(scale.radius)
                layer.bias.data += layer.weight.data[columns] @ scale.center
                layer.weight.data[columns] *= scale.radius

    def fold(optimizer: th.optim.Optimizer, *_: Any) -> None:
        fold_scale(unfolded.get(optimizer, ()), scale)
        unfolded.pop(optimizer, None)

    try:
        with register_optimizer_step_pre_hook(unfold), register_optimizer_step_post_hook(fold):
            yield
    finally:
        for layer, before in (item for step in unfolded.values() for item in step.items()):
            layer.weight.data, layer.bias.data = before
