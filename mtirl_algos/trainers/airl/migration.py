"""Opening the state of a `FastAIRL` that release 0.1.0 saved with a generator of the user's own."""

from typing import Any

from stable_baselines3.common.torch_layers import FlattenExtractor

from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.scaling import FixedScale


def restore_extractor(algo: Any, weights: dict[str, Any]) -> None:
    """That release put a `FixedScale` into the user's policy, so these `weights` may need one."""
    policy = algo.policy
    if policy.features_extractor_class is FlattenExtractor and any(
        name.endswith("extractor.radius") for name in weights
    ):
        for module in list(policy.modules()):
            for name in [name for name, child in module._modules.items() if isinstance(child, FlattenExtractor)]:
                setattr(module, name, FixedScale(policy.observation_space).to(policy.device))
        policy.features_extractor_class = FixedScale
        algo.policy_kwargs = algo.policy_kwargs | {"features_extractor_class": FixedScale}


def refill_replay(algo: Any, steps: Steps) -> None:
    """It did not save an off-policy generator's replay, which held the discriminator's. The rewards are left at 0."""
    algo.replay_buffer.reset()
    for start in range(len(steps.age) % algo.n_envs, len(steps.age), algo.n_envs):
        obs, acts, next_obs, terminated, _ = steps.take(slice(start, start + algo.n_envs))
        algo.replay_buffer.add(obs, next_obs, algo.policy.scale_action(acts), 0, terminated, [{}] * algo.n_envs)
