"""Driving a Stable-Baselines3 generator: its own update rule, on rollouts that are collected and labelled in bulk."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.sac.policies import SACPolicy

from mtirl_algos.trainers.airl.actors import Actor
from mtirl_algos.trainers.airl.experience import Steps
from mtirl_algos.trainers.airl.reward_nets import FixedScale, Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings


class _Rollouts(RolloutBuffer):
    """Gives the same minibatches as its parent, with one copy of each array where that makes two or three."""

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> RolloutBufferSamples:
        numbers = (array.ravel() for array in (self.values, self.log_probs, self.advantages, self.returns))
        fields = (self.observations, self.actions, *numbers)
        return RolloutBufferSamples(*(th.from_numpy(field.take(batch_inds, 0)).to(self.device) for field in fields))


def default_generator(venv: VecEnv, settings: AIRLSettings, device: str | th.device) -> PPO:
    algo = PPO(
        "MlpPolicy",
        venv,
        learning_rate=settings.learning_rate,
        n_steps=settings.n_steps,
        batch_size=min(settings.batch_size, settings.n_steps * venv.num_envs),
        n_epochs=settings.n_epochs,
        gamma=settings.discount,
        rollout_buffer_class=_Rollouts,
        policy_kwargs={
            "net_arch": list(settings.hidden),
            "activation_fn": th.nn.ReLU,
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        device=device,
    )
    if isinstance(venv.action_space, spaces.Box):
        algo.policy.log_std.data.copy_((settings.action_noise * FixedScale(venv.action_space).radius).log())
    return algo


def scale_inputs(algo: Any, scales: Scales) -> None:
    """Put a `FixedScale` in front of a policy that reads raw observations, if it is still untrained."""
    policy = algo.policy
    if policy.features_extractor_class is not FlattenExtractor:
        return
    scale = FixedScale(policy.observation_space, scales.obs).to(policy.device)
    # An actor-critic's biases start at zero, and any training moves them.
    if isinstance(policy, ActorCriticPolicy) and not algo.policy.action_net.bias.any():
        policy.features_extractor = policy.pi_features_extractor = policy.vf_features_extractor = scale
    elif type(policy) is SACPolicy and algo.num_timesteps == 0 and policy.actor.latent_pi:
        policy.actor.features_extractor = policy.critic.features_extractor = scale
        policy.critic_target.features_extractor = scale
        # Nothing shows whether these weights were set by hand, so the networks must compute what they did.
        networks: list[Any] = [policy.actor.latent_pi, *policy.critic.q_networks, *policy.critic_target.q_networks]
        for network in networks:
            weight = network[0].weight.data[:, : scale.features_dim]
            network[0].bias.data += weight @ scale.center
            weight *= scale.radius
    else:
        return
    policy.features_extractor_class = FixedScale
    # The generator's own save and load rebuild the policy from these.
    algo.policy_kwargs = algo.policy_kwargs | {"features_extractor_class": FixedScale}


def generator_state(algo: Any) -> dict[str, Any]:
    """Weights, optimisers and counters, without Stable-Baselines3's pickles."""
    variables = {name: getattr(algo, name) for name in algo._get_torch_save_params()[1]}
    return {"modules": algo.get_parameters(), "variables": variables, "counts": [algo.num_timesteps, algo._n_updates]}


def load_generator_state(algo: Any, state: dict[str, Any]) -> None:
    algo.set_parameters(state["modules"])
    for name in algo._get_torch_save_params()[1]:
        getattr(algo, name).data.copy_(state["variables"][name].detach())
    algo.num_timesteps, algo._n_updates = state["counts"]


class OnPolicyRound:
    """One rollout of an on-policy generator, such as PPO, and the update that follows it."""

    def __init__(self, actor: Actor, rng: np.random.Generator) -> None:
        self.actor, self.algo, self.policy, self.rng = actor, actor.algo, actor.policy, rng
        self._samples: list[np.ndarray] = []
        self.policy.set_training_mode(False)

    def act(self, obs: np.ndarray) -> np.ndarray:
        policy, space = self.policy, self.policy.action_space
        step, period = len(self._samples), self.algo.sde_sample_freq
        if self.algo.use_sde and (step == 0 or (period > 0 and step % period == 0)):
            policy.reset_noise(len(obs))
        self._samples.append(self.actor.sample(obs, self.rng))
        acts = self._samples[-1].reshape(len(obs), *space.shape)
        if not isinstance(space, spaces.Box):
            return acts.astype(space.dtype)
        if policy.squash_output:
            return policy.unscale_action(acts)
        return np.minimum(np.maximum(acts, space.low), space.high)

    def update(self, steps: Steps, last: np.ndarray, label: Callable[[Steps, np.ndarray], np.ndarray]) -> None:
        """`label` gives the rewards, from the steps and their actions' log π."""
        actor, buffer = self.actor, self.algo.rollout_buffer
        shape = (buffer.buffer_size, buffer.n_envs)
        samples = np.concatenate(self._samples)
        of_actions, of_samples = actor.log_probabilities(steps, samples)
        rewards = label(steps, of_actions)
        # A cut episode goes on being worth its last state's value, and so does the end of the rollout.
        cut = np.flatnonzero(last & ~steps.terminated)
        onward = actor.values(np.concatenate([steps.next_obs[cut], steps.next_obs[-buffer.n_envs :]]))
        rewards[cut] += self.algo.gamma * onward[: len(cut)]
        buffer.reset()
        buffer.observations[...] = steps.obs.reshape(buffer.observations.shape)
        buffer.actions[...] = samples.reshape(buffer.actions.shape)
        buffer.rewards[...] = rewards.reshape(shape)
        buffer.episode_starts[1:] = last.reshape(shape)[:-1]
        buffer.values[...] = actor.values(steps.obs).reshape(shape)
        buffer.log_probs[...] = of_samples.reshape(shape)
        buffer.full = True
        buffer.compute_returns_and_advantage(th.from_numpy(onward[len(cut) :]), last[-buffer.n_envs :])
        actor.update()


class OffPolicyRound:
    """Some steps of SAC, and the updates that it owes for them."""

    def __init__(self, algo: Any) -> None:
        self.algo, self._n_steps = algo, 0

    def act(self, obs: np.ndarray) -> np.ndarray:
        if self.algo.use_sde and self._n_steps == 0:
            self.algo.actor.reset_noise(len(obs))
        self._n_steps += 1
        return self.algo.policy.predict(obs, deterministic=False)[0]

    def update(self, replay: Steps, rewards: np.ndarray) -> None:
        """Refill the generator's own replay, so that old steps carry the current reward."""
        algo, buffer = self.algo, self.algo.replay_buffer
        size = min(len(rewards) // buffer.n_envs, buffer.buffer_size)
        for name, values in [
            ("observations", replay.obs),
            ("actions", algo.policy.scale_action(replay.acts)),
            ("next_observations", replay.next_obs),
            ("dones", replay.terminated),
            ("rewards", rewards),
        ]:
            filled = getattr(buffer, name)[:size]
            filled[...] = values[-size * buffer.n_envs :].reshape(filled.shape)
        buffer.pos, buffer.full = size % buffer.buffer_size, size == buffer.buffer_size
        per_step = buffer.n_envs if algo.gradient_steps < 0 else algo.gradient_steps / algo.train_freq.frequency
        if algo.num_timesteps > algo.learning_starts:
            algo.train(gradient_steps=max(1, round(per_step * self._n_steps)), batch_size=algo.batch_size)
