"""Saved policies and rewards. Opening one runs no code: classes are chosen from fixed lists, never imported by name."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecTransposeImage
from stable_baselines3.sac.policies import SACPolicy

from mtirl_algos._runtime.archive import model_file
from mtirl_algos._runtime.atomic import PathLike, check_writable
from mtirl_algos.trainers.airl.conditioning import fix_context
from mtirl_algos.trainers.airl.migration import complete_reward
from mtirl_algos.trainers.airl.policies import ScaledPolicy
from mtirl_algos.trainers.airl.reward_nets import AbsorbingRewardNet, Ending, MlpRewardNet
from mtirl_algos.trainers.airl.scaling import FixedScale, Scales
from mtirl_algos.trainers.airl.settings import AIRLSettings, check_widths
from mtirl_algos.trainers.airl.state_file import DAMAGE, read_state, write_state
from mtirl_envs.errors import InputError, check_choice

KIND = "adversarial"
_POLICIES = {kind.__name__: kind for kind in (ActorCriticPolicy, MultiInputActorCriticPolicy, ScaledPolicy, SACPolicy)}
_EXTRACTORS = {kind.__name__: kind for kind in (CombinedExtractor, FixedScale, FlattenExtractor)}
_ACTIVATIONS = {kind.__name__: kind for kind in (th.nn.Tanh, th.nn.ReLU, th.nn.LeakyReLU, th.nn.ELU, th.nn.SiLU)}


def load_policy(path: PathLike, task: str | None = None) -> BasePolicy:
    """Open the policy of a saved `FastAIRL`, without its trainer.

    Args:
        path: the ``model.npz`` file, or its folder.
        task: in the file of a meta-learner, the source task whose policy it is.

    Returns:
        A Stable-Baselines3 policy, on the CPU.

    Raises:
        InputError: if the file is damaged, or the policy is of a class that only `FastAIRL.load` can take.
    """
    return _rebuild(path, task, "policy", _build_policy)


def load_reward(path: PathLike, task: str | None = None) -> RewardNet:
    """Open the `reward_test` of a saved `FastAIRL`, without its trainer.

    Args:
        path: the ``model.npz`` file, or its folder.
        task: in the file of a meta-learner, the source task whose reward it is.

    Returns:
        An imitation `RewardNet`, on the CPU.

    Raises:
        InputError: if the file is damaged, or the reward is of a class that only `FastAIRL.load` can take.
    """
    return _rebuild(path, task, "reward", _build_reward)


def blueprint(
    policy: Any, reward: AbsorbingRewardNet, settings: AIRLSettings, observations: spaces.Space | None = None
) -> dict[str, Any]:
    """Describe the policy and the unshaped reward. One of the user's own classes is described as None."""
    actor = getattr(policy, "actor", policy)
    known = (
        type(policy) in _POLICIES.values()
        and policy.features_extractor_class in _EXTRACTORS.values()
        and policy.activation_fn in _ACTIVATIONS.values()
        and not actor.use_sde
        and (policy.features_extractor_class is FixedScale or not policy.features_extractor_kwargs)
    )
    layout = None
    if known:
        layout = {
            "class": type(policy).__name__,
            "extractor": policy.features_extractor_class.__name__,
            "activation": policy.activation_fn.__name__,
            "net_arch": policy.net_arch,
            "normalize_images": policy.normalize_images,
        }
    ours = type(reward.step) is MlpRewardNet
    return {
        "spaces": [
            _describe(reward.observation_space if observations is None else observations),
            _describe(reward.action_space),
        ],
        "policy": layout,
        "reward": {"reward": settings.reward, "hidden": settings.hidden} if ours else None,
    }


def saved_tasks(path: PathLike) -> list[str]:
    """The source tasks of a saved meta-learner. Any other model has none."""
    return _task_names(read_state(path)[1])


def _task_names(state: dict[str, Any]) -> list[str]:
    return [str(name) for name in state.get("tasks") or state.get("task_names", ())]


def build_networks(header: Mapping[str, Any], policy: Any, reward: Any, device: th.device) -> tuple[Any, Any]:
    """The policy and the unshaped reward that a `blueprint` describes, with these weights."""
    parts = [("policy", _build_policy, policy), ("reward", _build_reward, reward)]
    first, second = (_build(header, *part).to(device) for part in parts)
    return first, second


def save_networks(folder: PathLike, policy: Any, reward: AbsorbingRewardNet, settings: AIRLSettings) -> None:
    """Write a model that has no trainer's state."""
    check_writable(model_file(folder))
    state = {"generator": {"modules": {"policy": policy.state_dict()}}, "reward": reward.state_dict()}
    write_state(folder, KIND, blueprint(policy, reward, settings), state)


def _rebuild[T](path: PathLike, task: str | None, part: str, build: Callable[..., T]) -> T:
    header, state = read_state(path)
    if tasks := _task_names(state):
        check_choice(f"task of {path}", task, tasks)
    elif task is not None:
        raise InputError(f"{path} holds one task, which has no name. Leave out task={task!r}.")
    if header.get(part) is None:
        raise InputError(f"{path} has a {part} of a custom class. Construct its trainer again, and call load().")
    try:
        if "tasks" in state:
            state = list(state["tasks"].values())[tasks.index(str(task))]
        weights = state["generator"]["modules"]["policy"] if part == "policy" else state["reward"]
        if "contexts" in state:
            weights = fix_context(weights, state["contexts"][tasks.index(str(task))])
        return _build(header, part, build, weights)
    except DAMAGE as error:
        raise InputError(f"{path} is damaged: its {part} cannot be rebuilt ({error}).") from error


def _build[T](header: Mapping[str, Any], part: str, build: Callable[..., T], weights: Any) -> T:
    # New layers draw their first weights from the global generator.
    with th.random.fork_rng(devices=[]):
        return build(*map(_space, header["spaces"]), header[part], weights)


def _build_policy(observations: spaces.Space, actions: Any, layout: Any, weights: Any) -> Any:
    for widths in layout["net_arch"].values() if isinstance(layout["net_arch"], dict) else [layout["net_arch"]]:
        check_widths(widths)
    policy = _POLICIES[layout["class"]](
        channels_first(observations),
        actions,
        lambda progress: 0.0,
        net_arch=layout["net_arch"],
        activation_fn=_ACTIVATIONS[layout["activation"]],
        features_extractor_class=_EXTRACTORS[layout["extractor"]],
        normalize_images=layout["normalize_images"],
    )
    policy.load_state_dict(weights)
    return policy


def channels_first(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, channels_first(part)) for name, part in space.items()])
    last = is_image_space(space) and not is_image_space_channels_first(space)
    return VecTransposeImage.transpose_space(space) if last else space


def _build_reward(observations: spaces.Space, actions: spaces.Space, layout: Any, saved: Any) -> Any:
    scales, settings = Scales(observations, actions), AIRLSettings(**layout)
    net = AbsorbingRewardNet(MlpRewardNet(scales, settings), Ending(scales, settings))
    weights = {name.replace("step._base.", "step."): value for name, value in complete_reward(saved, net).items()}
    net.load_state_dict({name: weights[name] for name in net.state_dict()})
    return net


def _describe(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[name, _describe(part)] for name, part in space.items()]]
    if isinstance(space, spaces.Box):
        return ["Box", space.low.tolist(), space.high.tolist(), str(space.dtype)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist()]
    return ["Discrete", int(space.n)] if isinstance(space, spaces.Discrete) else ["MultiBinary", space.n]


def _space(description: list[Any]) -> spaces.Space:
    kind, *fields = description
    if kind == "Dict":
        return spaces.Dict([(name, _space(part)) for name, part in fields[0]])
    if kind == "Box":
        low, high, dtype = fields
        return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
    kinds = {kind.__name__: kind for kind in (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)}
    return kinds[kind](*fields)
