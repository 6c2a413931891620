"""Episodes of our experts or of any policy, and the files that hold them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos._runtime.progress import progress_bar
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.episode_file import write_episodes
from mtirl_algos.data.episodes import Episode
from mtirl_algos.data.tables import write_table
from mtirl_algos.experts.car import car_expert
from mtirl_algos.experts.gridworld import grid_expert
from mtirl_algos.experts.maze import maze_expert
from mtirl_algos.experts.robots import cheetah_expert, reacher_expert
from mtirl_algos.experts.runner import Policy, record, run_episodes
from mtirl_algos.tabular.planning import draw_actions
from mtirl_envs.arrays import FloatArray
from mtirl_envs.base import TaskEnv
from mtirl_envs.batch import BatchableEnv
from mtirl_envs.convert import wrapped_limit
from mtirl_envs.errors import InputError, check_count
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.maze import PointMaze
from mtirl_envs.robots import CheetahVelocity, ReacherGoal

MAX_STEPS = 100_000_000


class Predictor(Protocol):
    """A Stable-Baselines3 model or policy."""

    def predict(self, observation: Any, *, deterministic: bool) -> Any: ...


Actor = Predictor | Callable[[Any], Any]


def table_actor(policy: FloatArray, rng: np.random.Generator) -> Policy:
    """Act on a policy of shape (H, S, A) for one episode, a step at each call. Its last step serves any later one."""
    tables = chain(policy, repeat(policy[-1]))
    return lambda states: draw_actions(next(tables)[states], rng)


def expert_actor(env: gym.Env, rng: np.random.Generator, optimal: bool = False) -> Policy:
    """The expert for one episode of the current task. The gridworld's is soft unless `optimal`."""
    if isinstance(env.unwrapped, ObjectGridworld):
        return table_actor(grid_expert(env, optimal=optimal), rng)
    if isinstance(env.unwrapped, PointMaze):
        return maze_expert(env)
    if isinstance(env.unwrapped, ReacherGoal):
        return reacher_expert(env.unwrapped.task)
    if isinstance(env.unwrapped, CheetahVelocity):
        return cheetah_expert(env.unwrapped.task)
    return car_expert(env)


def demonstrate(
    env: gym.Env,
    n_episodes: int,
    seed: int | None = None,
    optimal: bool = False,
    *,
    policy: Actor | None = None,
    progress: bool = True,
) -> list[Episode]:
    """Record a policy in any environment, or the expert in one of ours, on its current task.

    Args:
        env: a Gymnasium environment. Without `policy`, one of ours.
        n_episodes: how many.
        seed: for the starts and the expert's choices.
        optimal: use the gridworld's optimal policy, and not the soft one. No other expert is soft.
        policy: a function from one observation to its action, or a Stable-Baselines3 model or policy, which then
            takes its most likely actions.
        progress: show a bar, if standard error is a terminal.

    Returns:
        The episodes, which every trainer and `fit` take as demonstrations.

    Raises:
        InputError: if `env` is not ours and there is no `policy`, if the episodes could have more than 100 million
            steps, or if one goes on past a million.

    Example:
        >>> episodes = demonstrate(gym.make("mtirl/ObjectGridworld-v0", task="gold"), 3, seed=0)
        >>> [len(episode) for episode in episodes]
        [100, 100, 100]
    """
    if policy is not None:
        act: Any = partial(policy.predict, deterministic=True) if hasattr(policy, "predict") else policy
        if not isinstance(env, gym.Env) or "num_envs" in vars(env.unwrapped) or not callable(act):
            raise InputError(
                f"Expected one Gymnasium environment and a function or a model, not {env!r} and {policy!r}."
            )
        check_count("The number of episodes", n_episodes, 1, MAX_STEPS // (wrapped_limit(env) or 1))
        return _one_by_one(env, act, n_episodes, np.random.default_rng(seed), progress)
    if not isinstance(core := getattr(env, "unwrapped", None), TaskEnv):
        raise InputError(f"Only mtirl's environments have an expert, and {env!r} is not one. Give policy=.")
    limit = (env.spec and env.spec.max_episode_steps) or getattr(core, "horizon", 999)
    check_count(f"The number of episodes of up to {limit:,} steps", n_episodes, 1, MAX_STEPS // limit)
    rng = np.random.default_rng(seed)
    expert = expert_actor(env, rng, optimal)
    if not isinstance(core, BatchableEnv):
        limited = gym.wrappers.TimeLimit(core, limit)
        return _one_by_one(limited, lambda obs: expert(obs[None]), n_episodes, rng, progress)
    with progress_bar("Demonstrating", limit, progress) as advance:

        def act_and_count(observations: np.ndarray) -> np.ndarray:
            advance(1)
            return expert(observations)

        return run_episodes(core.batch(n_episodes, limit), act_and_count, rng)


def _one_by_one(
    env: gym.Env, act: Callable[[Any], Any], n_episodes: int, rng: np.random.Generator, progress: bool
) -> list[Episode]:
    episodes = []
    with progress_bar("Demonstrating", n_episodes, progress) as advance:
        for _ in range(n_episodes):
            episodes.append(record(env, act, rng))
            advance(1)
    return episodes


def save_demonstrations(env: gym.Env, episodes: Mapping[str, Sequence[Episode]], path: PathLike) -> None:
    """Write episodes by task: the gridworld's as CSV, and any other's as ``.npz``."""
    core: Any = env.unwrapped
    if isinstance(core, ObjectGridworld):
        domain = Domain.numbered(core.mdp)
        write_table(read_demonstrations(episodes, domain).table(domain), path)
    else:
        write_episodes(path, episodes)


def save_transitions(env: ObjectGridworld, path: PathLike) -> None:
    write_table(Domain.numbered(env.mdp).table(), path)
