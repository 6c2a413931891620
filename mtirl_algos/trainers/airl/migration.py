"""Opening the models and checkpoints of format version 1."""

import dataclasses
from itertools import product
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.buffers import Steps
from mtirl_algos.trainers.airl.identity import digest_episodes
from mtirl_algos.trainers.airl.scaling import FixedScale
from mtirl_algos.trainers.airl.settings import AIRLSettings

_ADDED_SETTINGS = ("shaping_penalty", "stalling_weight", "explorer_share", "anchoring")
_FIRST_DEFAULTS = {"action_noise": 0.5}


class _Text(str):
    __repr__ = str.__str__


class Variant(NamedTuple):
    """One way in which today's arguments may have been read when a version 1 checkpoint took its digest of them.

    Args:
        defaulted: for each of `_FIRST_DEFAULTS`, whether it was left at its default.
        all_terminal: whether episodes that a time limit cut were still marked terminal.
    """

    defaulted: tuple[bool, ...]
    all_terminal: bool

    def describe(self, settings: AIRLSettings, episodes: list[Episode]) -> tuple[str, str]:
        values = {name: value for name, value in vars(settings).items() if name not in _ADDED_SETTINGS}
        for (name, first), defaulted in zip(_FIRST_DEFAULTS.items(), self.defaulted, strict=True):
            if defaulted and values[name] == getattr(AIRLSettings, name):
                values[name] = first
        text = ", ".join(f"{name}={value!r}" for name, value in values.items())
        shown = [dataclasses.replace(one, terminal=one.terminal or self.all_terminal) for one in episodes]
        return _Text(f"AIRLSettings({text})"), digest_episodes(shown)


VARIANTS = [Variant(flags[1:], flags[0]) for flags in product([False, True], repeat=1 + len(_FIRST_DEFAULTS))]


def complete_reward(weights: dict[str, th.Tensor], net: th.nn.Module) -> dict[str, th.Tensor]:
    """Add a `going_on` with no opinion, so that the reward believes every ``done`` until it is trained further."""
    added = {name: value.clone() for name, value in net.state_dict().items() if name.startswith("ending.going_on.")}
    for name, value in added.items():
        if ".head." in name:
            value.zero_()
        elif ".state_scale." in name:
            value.copy_(weights[name.replace("going_on", "mlp")])
    return added | weights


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
