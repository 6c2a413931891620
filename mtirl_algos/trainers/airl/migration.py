"""Opening the models and checkpoints of format version 1."""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.scaling import FixedScale
from mtirl_algos.trainers.airl.settings import AIRLSettings

_ADDED_SETTINGS = ("shaping_penalty", "stalling_weight", "explorer_share", "anchoring")


class _Text(str):
    __repr__ = str.__str__


def first_settings(settings: AIRLSettings) -> str:
    """The ``repr`` that these settings had, of which a checkpoint holds a digest."""
    fields = (f"{name}={value!r}" for name, value in vars(settings).items() if name not in _ADDED_SETTINGS)
    return _Text(f"AIRLSettings({', '.join(fields)})")


def complete_reward(weights: dict[str, th.Tensor], net: th.nn.Module) -> dict[str, th.Tensor]:
    """Add a step cost of 0 and a `going_on` with no opinion, so that the reward believes every ``done``."""
    added = {name: value.clone() for name, value in net.state_dict().items() if name.startswith("ending.going_on.")}
    for name, value in added.items():
        if ".head." in name:
            value.zero_()
        elif ".state_scale." in name:
            value.copy_(weights[name.replace("going_on", "mlp")])
    return added | {"ending.step_cost": th.zeros(())} | weights


def upgrade(state: dict[str, Any], algo: Any, net: th.nn.Module) -> dict[str, Any]:
    """Complete a `FastAIRL`'s state, for a trainer with the generator `algo` and the discriminator `net`."""
    policy = state["generator"]["modules"]["policy"]
    restore_extractor(algo, policy)
    if "explorer" in state:
        return state
    if scale := getattr(algo.policy, "action_scale", None):
        policy |= {
            "action_scale.center": th.zeros_like(scale.center),
            "action_scale.radius": th.ones_like(scale.radius),
        }
    # The added weights come last, and have no moments yet.
    state["optimizer"]["param_groups"][0]["params"] = list(range(len(list(net.parameters()))))
    explorer: dict[str, Any] = {"learner": None, "history": None, "rivals": {}, "counts": [0, 0]}
    added = {"surplus": 0, "explorer": explorer, "exploring": False}
    return added | state | {"reward": complete_reward(state["reward"], net)}


def restore_extractor(algo: Any, weights: dict[str, Any]) -> None:
    """Release 0.1.0 put a `FixedScale` into the user's policy, so these `weights` may need one."""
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
