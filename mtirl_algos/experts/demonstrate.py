"""Expert episodes in any of our environments, and the files that hold them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_algos._runtime.atomic import PathLike
from mtirl_algos.data.demonstrations import read_demonstrations
from mtirl_algos.data.domain import Domain
from mtirl_algos.data.episodes import Episode, write_episodes
from mtirl_algos.data.tables import write_table
from mtirl_algos.experts.car import car_expert
from mtirl_algos.experts.gridworld import grid_expert
from mtirl_algos.tabular.planning import draw_actions
from mtirl_envs.arrays import FloatArray
from mtirl_envs.errors import check_count
from mtirl_envs.gridworld import ObjectGridworld
from mtirl_envs.sampling import task_env

# From the observations of several copies, and the step, to their actions.
Actor = Callable[[np.ndarray, int], np.ndarray]
MAX_STEPS = 100_000_000


def table_actor(policy: FloatArray, rng: np.random.Generator) -> Actor:
    """Act on a policy of shape (H, S, A), whose last step also serves any later one."""
    return lambda states, step: draw_actions(policy[min(step, len(policy) - 1), states], rng)


def expert_actor(env: gym.Env, rng: np.random.Generator, optimal: bool = False) -> Actor:
    """The expert for the current task. The gridworld's is soft unless `optimal`, and the car's is always optimal."""
    if isinstance(env.unwrapped, ObjectGridworld):
        return table_actor(grid_expert(env, optimal=optimal), rng)
    drive = car_expert(env)
    return lambda observations, step: drive(observations)


def demonstrate(env: gym.Env, n_episodes: int, seed: int | None = None, optimal: bool = False) -> list[Episode]:
    """Expert episodes of the environment's current task, which every trainer takes as demonstrations."""
    core = task_env(env)
    limit = (env.spec and env.spec.max_episode_steps) or getattr(core, "horizon", 999)
    check_count(f"The number of episodes of up to {limit:,} steps", n_episodes, 1, MAX_STEPS // limit)
    rng = np.random.default_rng(seed)
    act, batch = expert_actor(env, rng, optimal), core.batch(n_episodes, limit)
    # Neighbouring seeds would otherwise share all but one of their copies' streams.
    batch.seed(int(rng.integers(2**62)))
    batch.reset()
    observations = [batch.observe()]
    actions: list[np.ndarray] = []
    lengths, terminal = np.zeros(n_episodes, dtype=int), np.zeros(n_episodes, dtype=bool)
    while not lengths.all():
        actions.append(act(observations[-1], len(actions)))
        _, terminated, truncated, _ = batch.step(actions[-1])
        observations.append(batch.observe())
        ended = (terminated | truncated) & (lengths == 0)
        lengths[ended], terminal[ended] = len(actions), terminated[ended]
    rows = zip(np.stack(observations, axis=1), np.stack(actions, axis=1), lengths, terminal, strict=True)
    return [Episode(seen[: length + 1], taken[:length], bool(ends)) for seen, taken, length, ends in rows]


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
