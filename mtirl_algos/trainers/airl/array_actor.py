"""A plain ``MlpPolicy`` on the CPU, run as arrays. It computes what `Actor` does."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor

from mtirl_algos.trainers.airl.actors import CLONING_ADAM, CLONING_BATCH, Actor
from mtirl_algos.trainers.airl.adam import FlatAdam
from mtirl_algos.trainers.airl.dense import Dense, Unsupported, check_plain, columns, layers_of
from mtirl_algos.trainers.airl.distributions import Categorical, Gaussian
from mtirl_algos.trainers.airl.experience import Occupancy
from mtirl_algos.trainers.airl.reward_nets import FixedScale


def actor_for(algo: Any) -> Actor:
    try:
        return ArrayActor(algo)
    except Unsupported:
        return Actor(algo)


class ArrayActor(Actor):
    """For Gaussian or categorical actions, and layers that `Dense` can run."""

    def __init__(self, algo: Any) -> None:
        super().__init__(algo)
        policy = self.policy
        if type(policy) is not ActorCriticPolicy or type(policy.mlp_extractor) is not MlpExtractor:
            raise Unsupported
        scale, extractors = policy.features_extractor, {policy.pi_features_extractor, policy.vf_features_extractor}
        if extractors != {scale} or type(scale) not in (FixedScale, FlattenExtractor):
            raise Unsupported
        if type(policy.action_dist) not in (DiagGaussianDistribution, CategoricalDistribution):
            raise Unsupported
        check_plain(policy)
        self.shift = scale.arrays() if isinstance(scale, FixedScale) else (0, 1)
        layers = policy.mlp_extractor
        self.actor = Dense([*layers_of(layers.policy_net), policy.action_net])
        self.critic = Dense([*layers_of(layers.value_net), policy.value_net])
        self.log_std = policy.log_std.detach().numpy() if self.bounds else None
        self.parts = [*self.actor.weights, *self.critic.weights, *([policy.log_std] if self.bounds else [])]

    def over(self, arrays: Sequence[np.ndarray]) -> "ArrayActor":
        """The same policy, with these arrays in place of `parts`."""
        other, middle = copy.copy(self), len(self.actor.weights)
        end = middle + len(self.critic.weights)
        other.actor, other.critic = self.actor.over(arrays[:middle]), self.critic.over(arrays[middle:end])
        other.log_std = arrays[end] if self.bounds else None
        return other

    def inputs(self, obs: np.ndarray) -> np.ndarray:
        center, radius = self.shift
        return (columns(obs, self.policy.observation_space, self.policy.normalize_images) - center) / radius

    def distribution(self, outputs: np.ndarray) -> Any:
        return Categorical(outputs) if self.log_std is None else Gaussian(outputs, self.log_std[:, None])

    def _distribution(self, obs: np.ndarray) -> Any:
        return self.distribution(self.actor(self.inputs(obs)))

    def sample(self, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._distribution(obs).sample(rng)

    def _of_actions(self, distribution: Any, acts: np.ndarray) -> np.ndarray:
        return distribution.clipped(self._samples(acts), *self.bounds)[0]

    def _of_samples(self, distribution: Any, samples: np.ndarray) -> np.ndarray:
        return distribution.log_prob(samples)

    def values(self, obs: np.ndarray) -> np.ndarray:
        return self.critic(self.inputs(obs))[0]

    def clone(self, expert: Occupancy, n_updates: int, rng: np.random.Generator) -> None:
        optimizer = FlatAdam(self.actor.weights, CLONING_ADAM)
        network = self.actor.over(optimizer.arrays)
        for _ in range(n_updates):
            steps = expert.sample(CLONING_BATCH, rng)
            activations = network.activations(self.inputs(steps.obs))
            _, slope = self.distribution(activations[-1]).clipped(self._samples(steps.acts), *self.bounds)
            optimizer.descend(np.concatenate(network.gradients(activations, slope / -CLONING_BATCH), axis=None))
        optimizer.write_weights()

    def update(self) -> None:
        """Stable-Baselines3's own `PPO.train`, with a stand-in for the policy."""
        optimizer = self.policy.optimizer
        group, *others = optimizer.param_groups
        plain = type(optimizer) is th.optim.Adam and not others and set(group["params"]) == set(self.parts)
        if type(self.algo) is not PPO or not plain or group["weight_decay"] or group["amsgrad"] or group["maximize"]:
            super().update()
            return
        flat = FlatAdam(self.parts, group)
        flat.read_moments(optimizer)
        algo: Any = self.algo
        algo.policy = _FlatPolicy(self.over(flat.arrays), flat)
        try:
            super().update()
        finally:
            algo.policy = self.policy
        flat.write_weights()
        flat.write_moments(optimizer)


class _FlatPolicy:
    """What `PPO.train` uses of a policy, with one parameter to clip and to step."""

    def __init__(self, actor: ArrayActor, optimizer: FlatAdam) -> None:
        self.actor, self.optimizer = actor, optimizer
        if actor.log_std is not None:
            self.log_std = th.from_numpy(actor.log_std)

    def parameters(self) -> list[th.Tensor]:
        return [self.optimizer.vector]

    def set_training_mode(self, mode: bool) -> None:
        """No layer has a mode."""

    def evaluate_actions(self, obs: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        return _Evaluate.apply(self.optimizer.vector, self.actor, obs.numpy(), actions.numpy())


class _Evaluate(th.autograd.Function):
    """Values, log probabilities and entropies, as one operation on the vector of weights."""

    @staticmethod
    def forward(ctx: Any, weights: th.Tensor, actor: ArrayActor, obs: np.ndarray, acts: np.ndarray) -> Any:
        inputs = actor.inputs(obs)
        acting, valuing = actor.actor.activations(inputs), actor.critic.activations(inputs)
        distribution = actor.distribution(acting[-1])
        ctx.kept = actor, acting, valuing, distribution, acts
        values, log_probs, entropy = map(
            th.from_numpy, (valuing[-1][0], distribution.log_prob(acts), distribution.entropy())
        )
        if not actor.algo.ent_coef:
            ctx.mark_non_differentiable(entropy)
        return values, log_probs, entropy

    @staticmethod
    def backward(ctx: Any, *derivatives: th.Tensor) -> Any:
        actor, acting, valuing, distribution, acts = ctx.kept
        by_value, by_log_prob, by_entropy = (derivative.numpy() for derivative in derivatives)
        by_output, *by_log_std = distribution.backward(acts, by_log_prob, by_entropy)
        critic = actor.critic.gradients(valuing, by_value[None])
        gradients = [*actor.actor.gradients(acting, by_output), *critic, *by_log_std]
        return th.from_numpy(np.concatenate(gradients, axis=None)), None, None, None
