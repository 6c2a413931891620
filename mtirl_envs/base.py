"""What our environments share: the task interface and the bookkeeping of an episode."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic

import gymnasium as gym
import numpy as np

from mtirl_envs.errors import check_choice
from mtirl_envs.tasks import TaskT

if TYPE_CHECKING:
    from mtirl_envs.batch import Batch


class TaskEnv(gym.Env, ABC, Generic[TaskT]):
    """An environment whose reward depends on a task that never shows in the observation."""

    named_tasks: Mapping[str, TaskT]
    task: TaskT

    def __init__(self, task: Any, render_mode: str | None) -> None:
        check_choice("render mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.steps = 0
        self.set_task(task)

    @abstractmethod
    def parse_task(self, task: Any) -> TaskT:
        """Turn a name, a mapping or a task into a task that this environment can run."""

    @abstractmethod
    def sample_task(self, rng: np.random.Generator) -> TaskT:
        """Draw a task from this environment's family."""

    @abstractmethod
    def batch(self, n_copies: int, max_episode_steps: int | None = None) -> "Batch":
        """Make copies of this environment that step together as arrays."""

    @abstractmethod
    def _start(self) -> Any:
        """Draw a start state and return its observation."""

    def set_task(self, task: Any) -> None:
        """Change the task from the next step on. A plain `reset` keeps it."""
        self.task = self.parse_task(task)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "task" in options:
            self.set_task(options["task"])
        self.steps = 0
        return self._start(), {"task": self.task}
