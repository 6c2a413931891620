"""What the adversarial experiments share: their jobs, and meta-training each method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from mtirl_algos.data.episodes import Episode
from mtirl_algos.experiments.scoring import Problem, stream
from mtirl_algos.experiments.sweep import choices, seeded_plans
from mtirl_algos.experts.runner import EnvFactory
from mtirl_algos.trainers.airl.settings import AIRLSettings
from mtirl_algos.trainers.airl.trainer import FastAIRL
from mtirl_algos.trainers.meta.context import ContextAIRL
from mtirl_algos.trainers.meta.reptile import ReptileAIRL
from mtirl_algos.trainers.meta.shared import SharedAIRL
from mtirl_envs.errors import check_count

METHODS = ("single", "reptile", "shared", "context")
SOURCE_EPISODES = 32
FULL_STEPS, FEW_STEPS = 200_000, 8192
# From a new task's episodes, its environment, a number of steps and a generator to what `adapt` returns.
Learner = Callable[[list[Episode], EnvFactory, int, np.random.Generator], Any]


def check_steps(steps: int) -> int:
    return check_count("steps", steps, AIRLSettings.n_envs * AIRLSettings.n_steps, 10**9)


def plan_jobs(
    kind: str,
    chosen: Sequence[str],
    allowed: Any,
    methods: Sequence[str],
    demos: Sequence[int],
    seeds: int,
    first_seed: int,
    steps: int,
) -> list[dict[str, Any]]:
    """A job for each seed, each `chosen` case or family, and each method."""
    steps = check_steps(steps)
    grid = product(
        seeded_plans(demos, seeds, first_seed), choices(kind, chosen, allowed), choices("method", methods, METHODS)
    )
    return [{kind: value, "method": method, "steps": steps, **plan} for plan, value, method in grid]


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
        meta.pretrain(progress=False)
    else:
        meta.train(max(steps, meta.round_timesteps), progress=False)
    return lambda episodes, make_env, steps, rng: meta.adapt(episodes, make_env, steps, rng=rng, progress=False)


def _learn_alone(episodes: list[Episode], make_env: EnvFactory, steps: int, rng: np.random.Generator) -> FastAIRL:
    trainer = FastAIRL(demonstrations=episodes, venv=make_env, rng=rng)
    trainer.train(steps, progress=False)
    return trainer
