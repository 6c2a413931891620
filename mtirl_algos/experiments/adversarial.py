"""What the adversarial experiments share: scoring policies, and comparing the three methods on target tasks."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.experts.runner import EnvFactory, Policy, make_copies, run_episodes
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.reptile import ReptileAIRL
from mtirl_algos.trainers.meta.shared import SharedAIRL

METHODS = ("single", "reptile", "shared")
SOURCE_EPISODES, SCORED_EPISODES = 32, 100
FULL_STEPS, FEW_STEPS = 200_000, 8192


class Problem(NamedTuple):
    """One task: its environment, and its demonstrator."""

    make_env: EnvFactory
    expert: Policy

    def demonstrate(self, n_episodes: int, rng: np.random.Generator) -> list[Episode]:
        return run_episodes(make_copies(self.make_env, n_episodes), self.expert, rng)


def stream(seed: int, *purpose: Any) -> np.random.Generator:
    """A generator for one purpose, so that no row depends on which other rows were asked for."""
    return np.random.default_rng([seed, zlib.crc32(repr(purpose).encode())])


def true_return(make_env: EnvFactory, act: Policy, seed: int) -> float:
    """The mean over 100 episodes, whose starts are the same for every policy that is scored under `seed`."""
    episodes: list[Any] = Problem(make_env, act).demonstrate(SCORED_EPISODES, stream(seed, "scoring"))
    return float(np.mean([episode.rews.sum() for episode in episodes]))


def policy_return(make_env: EnvFactory, trainer: Any, seed: int) -> float:
    return true_return(make_env, lambda obs: trainer.policy.predict(obs, deterministic=True)[0], seed)


def random_return(make_env: EnvFactory, seed: int) -> float:
    space = make_env().action_space
    space.seed(seed)
    return true_return(make_env, lambda obs: np.array([space.sample() for _ in obs]), seed)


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
    learn = _learn_alone if method == "single" else _meta_train(method, sources, seed, source_steps)
    for name, target in targets.items():
        for size in demos:
            episodes = target.demonstrate(size, stream(seed, "target", name, size))
            rng = stream(seed, "learning", name, size)
            trainer = learn(episodes, target.make_env, target_steps, rng=rng, progress=False)
            yield {"target": name, "demos": size, "seed": seed}, trainer


def _learn_alone(episodes: Any, make_env: EnvFactory, steps: int, rng: np.random.Generator, progress: bool) -> FastAIRL:
    trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=rng)
    trainer.train(steps, progress=progress)
    return trainer


def _meta_train(method: str, sources: Mapping[str, Problem], seed: int, steps: int) -> Callable[..., Any]:
    meta = (ReptileAIRL if method == "reptile" else SharedAIRL)(
        demonstrations={
            name: source.demonstrate(SOURCE_EPISODES, stream(seed, "source", name)) for name, source in sources.items()
        },
        envs={name: source.make_env for name, source in sources.items()},
        rng=stream(seed, "meta-training"),
    )
    meta.train(max(steps * len(sources), meta.round_timesteps), progress=False)
    return meta.adapt
