"""A point maze with a hidden goal, in the dimensions of Yu, Yu, Finn and Ermon (2019)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mtirl_envs.actions import clipped_actions
from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.batch import Batch, BatchableEnv
from mtirl_envs.errors import check_choice, check_number
from mtirl_envs.tasks import AnyTask, GoalTask

WALLS, WALL_RADIUS, BALL_RADIUS = (-0.1, 0.6), 0.02, 0.03
CLEARANCE = WALL_RADIUS + BALL_RADIUS
LOW, HIGH = -0.05, 0.55  # where the ball's centre can be
# A step is shorter than the clearance, so none crosses the barrier.
MAX_STEP = 0.04
BARRIER_Y, BARRIERS = 0.3, {"left": (WALLS[0], 0.4), "right": (0.2, WALLS[1])}
_START, _START_NOISE, _CONTROL_COST = np.array([0.3, 0.0]), 0.05, 0.001


class PointMaze(BatchableEnv[GoalTask]):
    """A ball that must get round a barrier to a goal that it cannot see.

    A route that is copied under one barrier runs into the other, so moving it tests a learned reward.

    Observation: the ball's x and y, in [−0.05, 0.55]. It starts within 0.05 of (0.3, 0) along each axis.

    Action: a direction in [−1, 1]², shortened to length 1 if it is longer. The ball moves 0.04 times that, and slides
    along what it hits.

    Reward: −(the distance from the goal, after the step) − 0.001·‖action‖².

    Episode end: none. The registered id truncates after 100 steps.

    Args:
        task: ``"left"``, ``"middle"`` or ``"right"``, which are x = 0, 0.25 and 0.5 at y = 0.5; a `GoalTask`; or a
            mapping of ``x`` and ``y``.
        barrier: at y = 0.3, from the ``"left"`` wall to x = 0.4, or from x = 0.2 to the ``"right"`` wall.
        render_mode: None, ``"human"`` or ``"rgb_array"``.

    Raises:
        InputError: if the task, the barrier or the render mode is unknown, or the goal lies outside the maze.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 15}  # noqa: RUF012
    named_tasks = {"left": GoalTask(0, 0.5), "middle": GoalTask(0.25, 0.5), "right": GoalTask(0.5, 0.5)}  # noqa: RUF012

    def __init__(self, task: AnyTask = "left", barrier: str = "left", render_mode: str | None = None) -> None:
        check_choice("barrier", barrier, BARRIERS)
        self.barrier, self.position = barrier, _START
        self.observation_space = spaces.Box(LOW, HIGH, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        super().__init__(task, render_mode)

    def parse_task(self, task: AnyTask) -> GoalTask:
        task = GoalTask.parse(task, self.named_tasks)
        for name, value in vars(task).items():
            check_number(f"The goal's {name}", value, *WALLS)
        return task

    def sample_task(self, rng: np.random.Generator) -> GoalTask:
        """A goal with x from 0 to 0.5, and y from 0.45 to 0.55."""
        return GoalTask(*rng.uniform((0, 0.45), (0.5, 0.55)))

    def set_task(self, task: AnyTask) -> None:
        super().set_task(task)
        self.goal = np.array([self.task.x, self.task.y])

    def batch(self, n_copies: int, max_episode_steps: int | None = None) -> MazeBatch:
        return MazeBatch(self, n_copies, max_episode_steps)

    def advance(self, position: FloatArray, action: FloatArray, goal: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The next position and the reward, for arrays whose last axis is x and y."""
        (push_x, push_y), (start, end) = action.T, BARRIERS[self.barrier]
        effort = push_x * push_x + push_y * push_y
        x, y = (position.T + action.T * (MAX_STEP / np.sqrt(np.maximum(effort, 1)))).clip(LOW, HIGH)
        off_x, off_y = x - np.minimum(np.maximum(x, start), end), y - BARRIER_Y
        outward = np.maximum(CLEARANCE / np.maximum(np.hypot(off_x, off_y), 1e-12) - 1, 0)
        x, y = x + outward * off_x, y + outward * off_y
        return np.array([x, y]).T, -np.hypot(x - goal[..., 0], y - goal[..., 1]) - _CONTROL_COST * effort

    def _start(self) -> np.ndarray:
        self.position = _first_position(self.np_random.random(2))
        return self.position.astype(np.float32)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.position, reward = self.advance(self.position, clipped_actions(action, (2,)), self.goal)
        self.steps += 1
        if self.render_mode:
            self._record(float(reward))
        return self.position.astype(np.float32), float(reward), False, False, {"task": self._task_info}

    def draw(self) -> np.ndarray:
        from mtirl_envs.rendering.maze import draw

        maze = WALLS, [(x, BARRIER_Y) for x in BARRIERS[self.barrier]], WALL_RADIUS, BALL_RADIUS
        return draw(*maze, self.goal, self.position, self.trail).frame(*self.caption())

    def _place(self) -> FloatArray:
        return self.position


def _first_position(uniform: FloatArray) -> FloatArray:
    return _START + (2 * uniform - 1) * _START_NOISE


class MazeBatch(Batch):
    """Copies of the maze as arrays."""

    env: PointMaze

    def __init__(self, env: PointMaze, n_copies: int, max_episode_steps: int | None) -> None:
        super().__init__(env, n_copies, max_episode_steps)
        self.position, self.goal = np.tile(_START, (n_copies, 1)), np.tile(env.goal, (n_copies, 1))

    def observe(self) -> np.ndarray:
        return self.position.astype(np.float32, order="C")

    def _show(self, env: Any, row: int) -> None:
        env.position = self.position[row]

    def _load_task(self, rows: IntArray, task: GoalTask) -> None:
        self.goal[rows] = task.x, task.y

    def _start(self, rows: IntArray) -> None:
        self.position[rows] = _first_position(np.stack([self.streams.uniform(rows) for _ in "xy"], axis=1))

    def _advance(self, actions: Any) -> tuple[FloatArray, BoolArray, None]:
        actions = clipped_actions(actions, (self.n_copies, 2))
        self.position, reward = self.env.advance(self.position, actions, self.goal)
        return reward, np.zeros(self.n_copies, dtype=bool), None
