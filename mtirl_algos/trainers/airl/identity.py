"""What a checkpoint must have been made with, as digests that are the same in every process."""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper
from torch import nn

from mtirl_algos.data.episodes import Episode
from mtirl_algos.trainers.airl.environments import time_limit
from mtirl_algos.trainers.airl.vec_env import ArrayVecEnv, as_arrays

# These change what is shown, or where it is computed, and not what is learned.
_INCIDENTAL = {"env", "verbose", "device", "tensorboard_log", "stats_window_size", "render_mode"}


def digest(arrays: Iterable[np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(array.tobytes())
    return hashed.hexdigest()


def digest_episodes(episodes: Iterable[Episode]) -> str:
    return digest(np.asarray(part) for one in episodes for part in (one.obs, one.acts, one.terminal))


def digest_weights(named: Iterable[tuple[str, th.Tensor]]) -> str:
    """The weights that decide what a reward pays. `going_on` only reads ``done``."""
    return digest(weight.numpy(force=True) for name, weight in named if ".going_on." not in name)


def text_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def describe(value: Any) -> object:
    """Plain values as they are, and anything else by its name, since its ``repr`` may hold an address."""
    if isinstance(value, np.ndarray | np.generic):
        return describe(value.tolist()) if value.dtype == object or value.size == 1 else digest([np.asarray(value)])
    if isinstance(value, Mapping):
        return sorted((str(name), describe(item)) for name, item in value.items() if name not in _INCIDENTAL)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return describe(vars(value))
    if isinstance(value, str | int | float | Enum | PurePath | gym.Space | ActionNoise | nn.Module | None):
        return re.sub(r" at 0x\w+", "", repr(value))
    return getattr(value, "__name__", type(value).__name__)


def _arguments(made: object) -> dict[str, Any]:
    """The attributes that are named as the constructor's arguments are."""
    names = [name for name in inspect.signature(type(made).__init__).parameters if name not in _INCIDENTAL]
    return {name: vars(made)[name] for name in names if name in vars(made)}


def describe_generator(algo: Any) -> object:
    arguments = _arguments(algo) | {"n_envs": algo.n_envs}
    for name in ("learning_rate", "clip_range", "clip_range_vf"):
        if callable(schedule := arguments.get(name)):
            arguments[name] = [float(schedule(left)) for left in np.linspace(0, 1, 11)]
    return type(algo).__name__, describe(arguments)


def describe_environment(venv: VecEnv) -> object:
    """Its spaces and wrappers, and the arguments with which each copy was made, as far as they can be seen."""
    layers: list[Any] = [venv.observation_space, venv.action_space, time_limit(venv)]
    while isinstance(venv, VecEnvWrapper):
        layers.append(type(venv))
        venv = venv.venv
    if isinstance(venv, ArrayVecEnv):
        layers += _layers(venv.batch.env)
    elif isinstance(venv, DummyVecEnv):
        layers += [list(_layers(env)) for env in venv.envs]
    else:
        layers += [spec and (spec.id, spec.kwargs) for spec in venv.get_attr("spec")]
    return describe(layers)


def describe_tasks(venv: VecEnv) -> object:
    """The task of each copy of one of our environments, which `set_task` may have changed since it was made."""
    arrays = as_arrays(venv.unwrapped)
    return describe(arrays.batch.tasks) if isinstance(arrays, ArrayVecEnv) else None


def _layers(env: gym.Env) -> Iterator[object]:
    while isinstance(env, gym.Wrapper):
        yield type(env), _arguments(env)
        env = env.env
    yield type(env), _arguments(env), env.spec and (env.spec.id, env.spec.kwargs)
