"""What the adversarial experiments share: scoring policies, and meta-training each method."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mtirl_algos.trainers  # noqa: F401 (it names a missing extra, before any import of that can fail)

# isort: split
import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnvWrapper

from mtirl_algos.data.episodes import Episode
from mtirl_algos.experts.runner import EnvFactory, Policy, make_copies, run_episodes
from mtirl_algos.trainers.airl.environments import vectorize
from mtirl_algos.trainers.airl.retraining import COPIES, train_policy
from mtirl_algos.trainers.airl.rollouts import Recorder
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.context import ContextAIRL
from mtirl_algos.trainers.meta.reptile import ReptileAIRL
from mtirl_algos.trainers.meta.shared import SharedAIRL

METHODS = ("single", "reptile", "shared", "context")
SOURCE_EPISODES, SCORED_EPISODES = 32, 100
FULL_STEPS, FEW_STEPS = 200_000, 8192
# From a new task's episodes, its environment, a number of steps and a generator to what `adapt` returns.
Learner = Callable[[list[Episode], EnvFactory, int, np.random.Generator], Any]


class Problem(NamedTuple):
    """One task: its environment, and its demonstrator."""

    make_env: EnvFactory
    expert: Policy

    def demonstrate(self, n_episodes: int, rng: np.random.Generator) -> list[Episode]:
        return run_episodes(make_copies(self.make_env, n_episodes), self.expert, rng)


def stream(seed: int, *purpose: Any) -> np.random.Generator:
    """A generator for one purpose, so that no row depends on which other rows were asked for."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])


def true_return(make_env: EnvFactory, act: Policy, seed: int, n_episodes: int = SCORED_EPISODES) -> float:
    """The mean over some episodes, whose starts are the same for every policy that is scored under `seed`."""
    episodes: list[Any] = Problem(make_env, act).demonstrate(n_episodes, stream(seed, "scoring"))
    return float(np.mean([episode.rews.sum() for episode in episodes]))


def acting(policy: BasePolicy) -> Policy:
    return lambda obs: policy.predict(obs, deterministic=True)[0]


def policy_return(make_env: EnvFactory, trainer: Any, seed: int) -> float:
    return true_return(make_env, acting(trainer.policy), seed)


def random_return(make_env: EnvFactory, seed: int, n_episodes: int = SCORED_EPISODES) -> float:
    space = make_env().action_space
    space.seed(seed)
    return true_return(make_env, lambda obs: np.array([space.sample() for _ in obs]), seed, n_episodes)


def learn_targets(
    method: str,
    sources: Mapping[str, Problem],
    targets: Mapping[str, Problem],
    demos: Sequence[int],
    seed: int,
    source_steps: int,
    target_steps: int,
) -> Iterator[tuple[dict[str, Any], FastAIRL]]:
    """Meta-train for `source_steps` a task, then learn each target from each number of fresh demonstrations.

    Every method gets the same demonstrations. None is told a target's name, and `single` ignores the sources.

    Yields:
        The columns that identify a run, and its trainer.
    """
    learn = learner(method, sources, SOURCE_EPISODES, seed, source_steps * len(sources))
    for name, target in targets.items():
        for size in demos:
            episodes = target.demonstrate(size, stream(seed, "target", name, size))
            trainer = learn(episodes, target.make_env, target_steps, stream(seed, "learning", name, size))
            yield {"target": name, "demos": size, "seed": seed}, trainer


def learner(method: str, sources: Mapping[str, Problem], n_episodes: int, seed: int, steps: int) -> Learner:
    """Meta-train on `n_episodes` of each source, for `steps` in all. `context` and `cloning` get no labels."""
    if method == "single":
        return _learn_alone
    shown = {name: source.demonstrate(n_episodes, stream(seed, "source", name)) for name, source in sources.items()}
    envs, rng = {name: source.make_env for name, source in sources.items()}, stream(seed, "meta-training")
    if method in ("context", "cloning"):
        episodes = [episode for group in shown.values() for episode in group]
        meta: Any = ContextAIRL(demonstrations=episodes, env=next(iter(envs.values())), rng=rng)
    else:
        meta = (ReptileAIRL if method == "reptile" else SharedAIRL)(demonstrations=shown, envs=envs, rng=rng)
    if method == "cloning":
        meta.pretrain()
    else:
        meta.train(max(steps, meta.round_timesteps), progress=False)
    return lambda episodes, make_env, steps, rng: meta.adapt(episodes, make_env, steps, rng=rng, progress=False)


def _learn_alone(episodes: list[Episode], make_env: EnvFactory, steps: int, rng: np.random.Generator) -> FastAIRL:
    trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=rng)
    trainer.train(steps, progress=False)
    return trainer


class _KeepsRewards(VecEnvWrapper):
    def reset(self) -> Any:
        self._rewards: list[np.ndarray] = []
        return self.venv.reset()

    def step_wait(self) -> Any:
        step = self.venv.step_wait()
        self._rewards.append(step[1])
        return step

    def pop(self, _: object) -> np.ndarray:
        rewards, self._rewards = np.concatenate(self._rewards), []
        return rewards


def true_reward_policy(make_env: EnvFactory, steps: int, seed: int) -> BasePolicy:
    """What `retrain`'s PPO learns from the environment's own reward. It is a yardstick, and no method."""
    venv = _KeepsRewards(vectorize(make_env, COPIES))
    return train_policy(venv.pop, Recorder(venv), steps, seed)
