"""Two of Gymnasium's MuJoCo robots, each with a family of tasks that it cannot observe."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mtirl_envs.actions import clipped_actions
from mtirl_envs.arrays import FloatArray
from mtirl_envs.base import TaskEnv
from mtirl_envs.errors import check_number, require
from mtirl_envs.tasks import AnyTask, GoalTask, Task, VelocityTask

UPPER_ARM, FOREARM = 0.1, 0.11
_FAR = 10_000  # a bound that no joint's angle or speed comes near


class Robot[TaskT: Task](TaskEnv[TaskT]):
    """The physics and the starts of a Gymnasium environment, with an observation and a reward of our own."""

    def __init__(self, module: str, name: str, bounds: Sequence[float], task: AnyTask, render_mode: str | None) -> None:
        require("mujoco", f"{type(self).__name__} needs", 'pip install ".[mujoco]"')
        self._make = getattr(import_module(f"gymnasium.envs.mujoco.{module}_v5"), name)
        self.robot = self._new_robot()
        self.action_space: gym.Space = self.robot.action_space
        self.observation_space = spaces.Box(-np.array(bounds, np.float32), np.array(bounds, np.float32))
        super().__init__(task, render_mode)

    def _new_robot(self) -> Any:
        """MuJoCo would print a deprecation in Gymnasium's model for each copy, and log it to a file in this folder."""
        mujoco = import_module("mujoco")
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            return self._make()
        finally:
            mujoco.set_mju_user_warning(handler)

    def __getstate__(self) -> dict[str, Any]:
        """Gymnasium's robots are copied without their state, so that goes in their place."""
        return super().__getstate__() | {"robot": self.robot.data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.robot = self._new_robot()
        self.robot.data = state["robot"]

    @abstractmethod
    def _observe(self) -> np.ndarray: ...

    @abstractmethod
    def _reward(self, before: Any, effort: float) -> float:
        """What a step pays that began at the place `before`, and whose action has the squared length `effort`."""

    def _start(self) -> np.ndarray:
        self.robot.np_random = self.np_random
        self.robot.reset()
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        torques, before = clipped_actions(action, self.robot.action_space.shape), self._place()
        self.robot.do_simulation(torques, self.robot.frame_skip)
        reward = self._reward(before, float(torques @ torques))
        self.steps += 1
        if self.render_mode:
            self._record(reward)
        return self._observe(), reward, False, False, {"task": self._task_info}

    def _limbs(self) -> tuple[FloatArray, FloatArray]:
        """The two ends, (n, 2, 3), and the radius of each capsule that moves."""
        model, data = self.robot.model, self.robot.data
        moving = (model.geom_bodyid > 0) & (model.geom_size[:, 1] > 0)
        centres, half = data.geom_xpos[moving], data.geom_xmat[moving, 2::3] * model.geom_size[moving, 1:2]
        return np.stack([centres - half, centres + half], axis=1), model.geom_size[moving, 0]


class ReacherGoal(Robot[GoalTask]):
    """Gymnasium's two-jointed `Reacher`, whose goal is the task and is left out of the observation.

    Observation: the cosines of the two joints' angles, their sines, their angular velocities, and the fingertip's x
    and y.

    Action: the two torques, clipped to [−1, 1].

    Reward: −(the fingertip's distance from the goal, after the step) − 0.01·‖action‖². Gymnasium's control cost is 100
    times that, under which an arm that never moves would score most of what an expert does.

    Episode end: none. The registered id truncates after 50 steps.

    Args:
        task: ``"up"``, ``"left"`` or ``"down"``, each 0.15 from the shoulder; a `GoalTask`; or a mapping of ``x`` and
            ``y``.
        render_mode: None, ``"human"`` or ``"rgb_array"``.

    Raises:
        InputError: if the task or the render mode is unknown, or the goal is out of reach.
        ImportError: if the ``mujoco`` extra is not installed.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 25}  # noqa: RUF012
    named_tasks = {"up": GoalTask(0, 0.15), "left": GoalTask(-0.15, 0), "down": GoalTask(0, -0.15)}  # noqa: RUF012

    def __init__(self, task: AnyTask = "up", render_mode: str | None = None) -> None:
        super().__init__("reacher", "ReacherEnv", [1, 1, 1, 1, _FAR, _FAR, 0.22, 0.22], task, render_mode)

    def parse_task(self, task: AnyTask) -> GoalTask:
        task = GoalTask.parse(task, self.named_tasks)
        check_number("The goal's distance from the shoulder", math.hypot(task.x, task.y), 0, 0.21)
        return task

    def sample_task(self, rng: np.random.Generator) -> GoalTask:
        """A goal that is uniform over the ring from 0.05 to 0.2 around the shoulder."""
        radius, angle = math.sqrt(rng.uniform(0.05**2, 0.2**2)), rng.uniform(0, math.tau)
        return GoalTask(radius * math.cos(angle), radius * math.sin(angle))

    def _place(self) -> list[float]:
        return self.robot.get_body_com("fingertip")[:2].tolist()

    def _observe(self) -> np.ndarray:
        angles, speeds = self.robot.data.qpos[:2].tolist(), self.robot.data.qvel[:2].tolist()
        return np.array([*map(math.cos, angles), *map(math.sin, angles), *speeds, *self._place()], np.float32)

    def _reward(self, before: Any, effort: float) -> float:
        return -math.dist(self._place(), (self.task.x, self.task.y)) - 0.01 * effort

    def draw(self) -> np.ndarray:
        from mtirl_envs.rendering.robots import draw_arm

        return draw_arm(*self._limbs(), (self.task.x, self.task.y), self.trail).frame(*self.caption())


class CheetahVelocity(Robot[VelocityTask]):
    """Gymnasium's `HalfCheetah`, which is to run at a speed that it is not told (Finn, Abbeel and Levine 2017).

    Observation: `HalfCheetah`'s 17 numbers, the joints' positions and then their velocities.

    Action: the six torques, clipped to [−1, 1].

    Reward: −|forward velocity over the step − the task's| − 0.05·‖action‖².

    Episode end: none. The registered id truncates after 200 steps.

    Args:
        task: ``"slow"``, ``"medium"`` or ``"fast"``, which are 1, 2 and 3 m/s; a `VelocityTask`; or a mapping of
            ``velocity``.
        render_mode: None, ``"human"`` or ``"rgb_array"``.

    Raises:
        InputError: if the task or the render mode is unknown.
        ImportError: if the ``mujoco`` extra is not installed.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012
    named_tasks = {"slow": VelocityTask(1), "medium": VelocityTask(2), "fast": VelocityTask(3)}  # noqa: RUF012

    def __init__(self, task: AnyTask = "slow", render_mode: str | None = None) -> None:
        super().__init__("half_cheetah", "HalfCheetahEnv", 17 * [_FAR], task, render_mode)

    def parse_task(self, task: AnyTask) -> VelocityTask:
        return VelocityTask.parse(task, self.named_tasks)

    def sample_task(self, rng: np.random.Generator) -> VelocityTask:
        """A velocity from 0 to 3 m/s, as in Rakelly and others (2019)."""
        return VelocityTask(rng.uniform(0, 3))

    def _place(self) -> float:
        return self.robot.data.qpos.item(0)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.robot.data.qpos[1:], self.robot.data.qvel], dtype=np.float32)

    def _reward(self, before: Any, effort: float) -> float:
        return -abs((self._place() - before) / self.robot.dt - self.task.velocity) - 0.05 * effort

    def draw(self) -> np.ndarray:
        from mtirl_envs.rendering.robots import draw_runner

        velocities = self.robot.data.qvel.item(0), self.task.velocity
        return draw_runner(*self._limbs(), self._place(), *velocities).frame(*self.caption())
