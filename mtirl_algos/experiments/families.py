"""The task families on which meta-learners are compared."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from mtirl_algos.experiments.scoring import Problem
from mtirl_algos.experts.demonstrate import expert_actor
from mtirl_envs.sampling import sample_tasks

_DRAWN_FOR_EACH = 20  # tasks, so that enough of them lie in any one part of a family


class Family(NamedTuple):
    """An environment. To test beyond the sources' range, sources are `narrow` tasks and targets are `distant` ones."""

    env_id: str
    narrow: Callable[[Any], bool]
    distant: Callable[[Any], bool]
    retraining_steps: int

    def draw(self, split: str, n_sources: int, n_targets: int, seed: int) -> list[list[Any]]:
        """The sources and the targets, from separate streams."""
        counts = n_sources, n_targets
        n_train, n_test = (_DRAWN_FOR_EACH * max(n, 20) for n in counts)
        drawn = sample_tasks(gym.make(self.env_id), n_train, n_test, seed)
        rules = (self.narrow, self.distant) if split == "beyond" else (None, None)
        return [list(filter(rule, tasks))[:n] for rule, tasks, n in zip(rules, drawn, counts, strict=True)]

    def problem(self, task: Any, **options: Any) -> Problem:
        make_env = partial(gym.make, self.env_id, task=task, **options)
        return Problem(make_env, expert_actor(make_env(), np.random.default_rng(0)))


FAMILIES = {
    "maze": Family("mtirl/PointMaze-v0", lambda goal: goal.x > 0.25, lambda goal: goal.x < 0.1, 200_000),
    "reacher": Family("mtirl/ReacherGoal-v0", lambda goal: goal.y > 0, lambda goal: goal.y < -abs(goal.x), 200_000),
    "cheetah": Family(
        "mtirl/CheetahVelocity-v0", lambda run: run.velocity < 1.5, lambda run: run.velocity > 2.5, 500_000
    ),
}
