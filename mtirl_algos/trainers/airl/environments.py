"""Turning whatever form of environment a user has into a `VecEnv`."""

import copy
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecEnv

from mtirl_algos.experts.runner import EnvFactory
from mtirl_algos.trainers.airl.gymnasium_vec_env import GymnasiumVecEnv
from mtirl_algos.trainers.airl.vec_env import ArrayVecEnv, as_arrays, limited
from mtirl_envs.convert import wrapped_limit
from mtirl_envs.errors import InputError
from mtirl_envs.vector import ArrayVectorEnv

type AnyEnv = EnvFactory | gym.Env | VecEnv | gym.vector.VectorEnv
_COMPARED_STEPS = 20
_VECTOR_KEYWORDS = ("num_envs", "vectorization_mode", "vector_kwargs")
_USE_A_FUNCTION = 'a function that returns a new Gymnasium environment, such as lambda: gym.make("Pendulum-v1")'


def vectorize(env: AnyEnv, n_envs: int) -> VecEnv:
    """Make `n_envs` copies from a function or an environment. A vector environment keeps its own number."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        return _from_vector(env)
    if isinstance(env, gym.Env):
        envs = _copies(env, n_envs)
    else:
        envs = [env() for _ in range(n_envs)] if callable(env) else [env]
    if not isinstance(envs[0], gym.Env) or len({id(one.unwrapped) for one in envs}) < n_envs:
        raise InputError(f"Expected an environment, a vector environment or {_USE_A_FUNCTION}, not {env!r}.")
    return as_arrays(DummyVecEnv([[one].pop for one in envs]))


def _copies(env: gym.Env, n_envs: int) -> list[gym.Env]:
    try:
        envs = [copy.deepcopy(env) for _ in range(n_envs)]
    except TypeError as error:
        raise InputError(f"{env} cannot be copied ({error}). Give {_USE_A_FUNCTION}.") from error
    # MuJoCo's and Box2D's are copied by constructing them again, which loses whatever was changed since.
    if isinstance(env.unwrapped, EzPickle) and not data_equivalence(_trace(env), _trace(copy.deepcopy(env))):
        raise InputError(f"A copy of {env} steps differently, as if it was altered once made. Give {_USE_A_FUNCTION}.")
    return envs


def _trace(env: gym.Env) -> list[Any]:
    actions, seen, over = copy.deepcopy(env.action_space), [env.reset(seed=0)[0]], False
    actions.seed(0)
    while len(seen) <= _COMPARED_STEPS and not over:
        obs, _, terminated, truncated, _ = env.step(actions.sample())
        seen, over = [*seen, obs], terminated or truncated
    return seen


def _from_vector(vector: Any) -> VecEnv:
    if type(vector) is gym.vector.SyncVectorEnv:
        return as_arrays(DummyVecEnv([[one].pop for one in vector.envs]))
    if isinstance(vector, ArrayVectorEnv):
        batch = vector.batch
        return ArrayVecEnv(limited(batch.env, batch.max_episode_steps), batch.n_copies, list(batch.tasks))
    if vector is vector.unwrapped and vector.spec and not hasattr(vector, "call"):
        # One that steps its copies as arrays cannot reset one of them, but its single form can.
        options = {name: value for name, value in vector.spec.kwargs.items() if name not in _VECTOR_KEYWORDS}
        return vectorize(partial(gym.make, vector.spec.id, **options), vector.num_envs)
    return GymnasiumVecEnv(vector)


def with_array_space(venv: VecEnv) -> VecEnv:
    """imitation's constructor makes a buffer from the shape and type of observations, which a `Dict` space lacks."""
    if not isinstance(venv.observation_space, gym.spaces.Dict):
        return venv
    space = copy.copy(venv.observation_space)
    space._shape, space.dtype = (), np.dtype(bool)
    wrapped = VecCheckNan(venv)
    wrapped.observation_space = space
    return wrapped


def time_limit(venv: VecEnv) -> float:
    """The number of steps after which `venv` says that it truncates episodes, or infinity."""
    base = venv.unwrapped
    if isinstance(base, ArrayVecEnv):
        return base.batch.max_episode_steps
    if isinstance(base, DummyVecEnv):
        return wrapped_limit(base.envs[0]) or np.inf
    return getattr(base.get_attr("spec", 0)[0], "max_episode_steps", None) or np.inf
