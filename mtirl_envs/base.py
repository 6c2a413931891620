"""What our environments share: the task interface and the bookkeeping of an episode."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from mtirl_envs.errors import check_choice
from mtirl_envs.tasks import AnyTask, Task, as_info


class TaskEnv[TaskT: Task](gym.Env, ABC):
    """An environment whose reward depends on a task that never shows in the observation."""

    named_tasks: Mapping[str, TaskT]
    # What a reset's info holds besides the task. Recorders need the same keys in every info.
    start_info: Mapping[str, Any] = {}

    def __init__(self, task: AnyTask, render_mode: str | None) -> None:
        check_choice("render mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.steps = 0
        # Kept only for rendering.
        self.episode_return: float | None = None
        self.trail: list[Any] = []
        self.graphics: dict[str, Any] = {}
        self.set_task(task)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "graphics": {}}

    @abstractmethod
    def parse_task(self, task: AnyTask) -> TaskT:
        """Turn a name, a mapping or a task into a task that this environment can run."""

    @abstractmethod
    def sample_task(self, rng: np.random.Generator) -> TaskT:
        """Draw a task from this environment's family."""

    @abstractmethod
    def _start(self) -> Any:
        """Draw a start state and return its observation."""

    @abstractmethod
    def draw(self) -> np.ndarray:
        """The current frame, whatever the render mode."""

    @property
    def task(self) -> TaskT:
        """Assigning to it is `set_task`."""
        return self._task

    @task.setter
    def task(self, task: AnyTask) -> None:
        self.set_task(task)

    @property
    def task_name(self) -> str:
        """The task's name or, if it has none, its values."""
        values = " ".join(f"{key}={value:g}" for key, value in vars(self.task).items() if value is not None)
        return next((name for name, task in self.named_tasks.items() if task == self.task), values)

    def set_task(self, task: AnyTask) -> None:
        """Change the task from the next step on. A plain `reset` keeps it.

        Args:
            task: a name, a task, or a mapping of some of its fields.

        Raises:
            InputError: if the name or a field is unknown, or a value is out of range.
        """
        self._task = self.parse_task(task)
        self._task_info = as_info(self._task)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "task" in options:
            self.set_task(options["task"])
        self.steps = 0
        observation = self._start()
        if self.render_mode:
            self.episode_return, self.trail = 0.0, []
            self._record(0.0)
        return observation, {"task": self._task_info, **self.start_info}

    @abstractmethod
    def _place(self) -> Any:
        """Where the agent is, for its trail."""

    def _record(self, reward: float) -> None:
        self.episode_return = (self.episode_return or 0.0) + reward
        self.trail.append(self._place())
        if self.render_mode == "human":
            self.render()

    def caption(self) -> tuple[str, str]:
        """The task and the progress, in words."""
        earned = "" if self.episode_return is None else f", return {self.episode_return:.1f}"
        return f"task: {self.task_name}", f"step {self.steps}{earned}"

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() has nothing to do. Make the environment with a render_mode.")
            return None
        if self.render_mode != "human":
            return self.draw()
        if "window" not in self.graphics:
            from mtirl_envs.rendering.canvas import Window

            self.graphics["window"] = Window(self.metadata["render_fps"])
        self.graphics["window"].show(self.draw())
        return None

    def close(self) -> None:
        if window := self.graphics.pop("window", None):
            window.close()
