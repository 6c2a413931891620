"""Expert episodes in any of our environments, and the files that hold them."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.episode_file import write_episodes
from mtirl_algos.data.episodes import Episode
from mtirl_algos.data.tables import write_table
from mtirl_algos.experts.car import car_expert
from mtirl_algos.experts.gridworld import grid_expert
from mtirl_algos.experts.runner import Policy, run_episodes
from mtirl_algos.tabular.planning import draw_actions
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import check_count
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.sampling import task_env

MAX_STEPS = 100_000_000


def table_actor(policy: FloatArray, rng: np.random.Generator) -> Policy:
    """Act on a policy of shape (H, S, A) for one episode, a step at each call. Its last step serves any later one."""
    tables = chain(policy, repeat(policy[-1]))
    return lambda states: draw_actions(next(tables)[states], rng)


def expert_actor(env: gym.Env, rng: np.random.Generator, optimal: bool = False) -> Policy:
    """The expert for one episode of the current task. The gridworld's is soft unless `optimal`."""
    if isinstance(env.unwrapped, ObjectGridworld):
        return table_actor(grid_expert(env, optimal=optimal), rng)
    return car_expert(env)


def demonstrate(env: gym.Env, n_episodes: int, seed: int | None = None, optimal: bool = False) -> list[Episode]:
    """Record the expert in one of our environments, on its current task.

    Args:
        env: the gridworld or a car, from ``gym.make``.
        n_episodes: how many.
        seed: for the starts and the expert's choices.
        optimal: use the gridworld's optimal policy, and not the soft one. The car's expert is always optimal.

    Returns:
        The episodes, which every trainer and `fit` take as demonstrations.

    Raises:
        InputError: if `env` is not ours, or the episodes could have more than 100 million steps.

    Example:
        >>> episodes = demonstrate(gym.make("mtirl/ObjectGridworld-v0", task="gold"), 3, seed=0)
        >>> [len(episode) for episode in episodes]
        [100, 100, 100]
    """
    core = task_env(env)
    limit = (env.spec and env.spec.max_episode_steps) or getattr(core, "horizon", 999)
    check_count(f"The number of episodes of up to {limit:,} steps", n_episodes, 1, MAX_STEPS // limit)
    rng = np.random.default_rng(seed)
    return run_episodes(core.batch(n_episodes, limit), expert_actor(env, rng, optimal), rng)


def save_demonstrations(env: gym.Env, episodes: Mapping[str, Sequence[Episode]], path: PathLike) -> None:
    """Write episodes by task: the gridworld's as CSV, and the car's as ``.npz``."""
    core: Any = env.unwrapped
    if isinstance(core, ObjectGridworld):
        domain = Domain.numbered(core.mdp)
        write_table(read_demonstrations(episodes, domain).table(domain), path)
    else:
        write_episodes(path, episodes)


def save_transitions(env: ObjectGridworld, path: PathLike) -> None:
    write_table(Domain.numbered(env.mdp).table(), path)
