"""The two-flag mountain cars of Gleave and Habryka (2018)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.batch import Batch, BatchableEnv
from mtirl_envs.errors import InputError, check_count, check_number
from mtirl_envs.tasks import AnyTask, CarTask

POWER, GRAVITY, MAX_SPEED, FLAG_MARGIN = 0.0017, 0.0028, 0.08, 0.01
_ALLOWED = "An action is one finite force, in an array of shape (1,). Forces beyond [-1, 1] are clipped."


class Flags(NamedTuple):
    """One episode's flags, by side. Fields are numbers, or arrays with an entry for each copy."""

    left: Any
    right: Any
    left_reward: Any
    right_reward: Any


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def _clip_array(values: FloatArray, low: float, high: float) -> FloatArray:
    return np.minimum(np.maximum(values, low), high)


_FOR_NUMBERS, _FOR_ARRAYS = (math.sin, _clip, bool), (np.sin, _clip_array, np.count_nonzero)


class TwoFlagCar(BatchableEnv[CarTask]):
    """An underpowered car between two flags, one of which pays. Its two subclasses describe it."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    start_info = {"success": False}  # noqa: RUF012
    variable: bool

    def __init__(
        self,
        task: AnyTask | None = None,
        num_peaks: int = 2,
        start_noise: float = 0.05,
        velocity_penalty: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self.num_peaks = check_count("num_peaks", num_peaks, 2, 100)
        self.start_noise = check_number("start_noise", start_noise, 0, 0.48)
        self.velocity_penalty = check_number("velocity_penalty", velocity_penalty, 0)
        self.length = self.num_peaks - 1.0
        size = 4 if self.variable else 2
        self.observation_space = spaces.Box(
            np.array([0, -MAX_SPEED, 0, 0][:size], dtype=np.float32),
            np.array([self.length, MAX_SPEED, self.length, self.length][:size], dtype=np.float32),
        )
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.position, self.velocity, self.red_on_left = 0.5, 0.0, True
        super().__init__(next(iter(self.named_tasks)) if task is None else task, render_mode)

    def parse_task(self, task: AnyTask) -> CarTask:
        task = CarTask.parse(task, self.named_tasks)
        if self.variable and (task.red_position, task.blue_position) != (None, None):
            raise InputError("The variable car draws its flags' sides. Set positions on mtirl/TwoFlagCarFixed-v0 only.")
        # A flag inside the range of starts would end some episodes before they began.
        reach = round(0.5 - self.start_noise, 12)
        if task.red_position is not None:
            check_number("red_position, to the left of every start,", task.red_position, 0, reach)
        if task.blue_position is not None:
            low = self.length - reach
            check_number("blue_position, to the right of every start,", task.blue_position, low, self.length)
        return task

    def sample_task(self, rng: np.random.Generator) -> CarTask:
        """One flag pays 50 to 150 and the other −150 to −50. Fixed flags stand up to 0.3 from their end."""
        red, blue = rng.permutation([1, -1]) * rng.uniform(50, 150, 2)
        if self.variable:
            return CarTask(red, blue)
        left, right = rng.uniform(FLAG_MARGIN, min(0.3, 0.5 - self.start_noise), 2)
        return CarTask(red, blue, left, self.length - right)

    def set_task(self, task: AnyTask) -> None:
        super().set_task(task)
        self.flags = self.place_flags(self.task, self.red_on_left)

    def batch(self, n_copies: int, max_episode_steps: int | None = None) -> CarBatch:
        return CarBatch(self, n_copies, max_episode_steps)

    def place_flags(self, task: CarTask, red_on_left: bool) -> Flags:
        left = FLAG_MARGIN if task.red_position is None else task.red_position
        right = self.length - FLAG_MARGIN if task.blue_position is None else task.blue_position
        rewards = (task.red_reward, task.blue_reward)
        return Flags(left, right, *(rewards if red_on_left else rewards[::-1]))

    def first_state(self, draw: Callable[[], Any]) -> tuple[Any, Any]:
        """Draw a position, and whether the red flag is the left one. `draw` gives uniform numbers or arrays."""
        position = draw() * self.length // 1 + 0.5 + (2 * draw() - 1) * self.start_noise
        return position, draw() < 0.5 if self.variable else True

    def advance(
        self, position: Any, velocity: Any, force: Any, flags: Flags, ops: tuple[Any, Any, Any] = _FOR_ARRAYS
    ) -> tuple[Any, Any, Any, Any, Any]:
        """The dynamics, on arrays that broadcast or, given their `ops`, on plain numbers.

        Returns:
            The next position and velocity, the reward, whether the episode ends, and whether it ends in success.
        """
        sin, clip, some = ops
        left, right, left_reward, right_reward = flags
        velocity = velocity + POWER * clip(force, -1.0, 1.0) + GRAVITY * sin(math.tau * position)
        velocity = clip(velocity, -MAX_SPEED, MAX_SPEED)
        position = position + velocity
        at_left, at_right = position <= left, position >= right
        reward, ended = -0.1 * force * force, at_left | at_right
        # The walls lie beyond the flags, so most steps are done here.
        if not some(ended):
            return position, velocity, reward, ended, at_left
        position = clip(position, 0.0, self.length)
        velocity = velocity * ((position > 0.0) & (position < self.length))
        reward = reward + at_left * left_reward + at_right * right_reward
        if self.velocity_penalty:
            reward = reward - ended * abs(velocity) * (100 * self.velocity_penalty / MAX_SPEED)
        success = at_left & (left_reward >= right_reward) | at_right & (right_reward >= left_reward)
        return position, velocity, reward, ended, success

    def observation_fields(self, position: Any, velocity: Any, red_on_left: Any) -> tuple[Any, ...]:
        """The entries of an observation, as numbers or as arrays."""
        if not self.variable:
            return position, velocity
        gap = (self.length - 2 * FLAG_MARGIN) * red_on_left
        return position, velocity, self.length - FLAG_MARGIN - gap, FLAG_MARGIN + gap

    def _observe(self) -> np.ndarray:
        return np.array(self.observation_fields(self.position, self.velocity, self.red_on_left), np.float32)

    def _start(self) -> np.ndarray:
        self.position, self.red_on_left = self.first_state(self.np_random.random)
        self.velocity = 0.0
        self.flags = self.place_flags(self.task, self.red_on_left)
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        try:
            force = (action if type(action) is np.ndarray else np.asarray(action)).item()
            finite = math.isfinite(force)
        except TypeError, ValueError:
            finite = False
        if not finite:
            raise InputError(f"Bad action {action!r}. {_ALLOWED}")
        self.position, self.velocity, reward, ended, success = self.advance(
            self.position, self.velocity, force, self.flags, _FOR_NUMBERS
        )
        self.steps += 1
        if self.render_mode:
            self._record(reward)
        return self._observe(), reward, ended, False, {"task": self._task_info, "success": success}

    def draw(self) -> np.ndarray:
        from mtirl_envs.rendering.car import background, draw

        if "background" not in self.graphics:
            self.graphics["background"] = background(self.length)
        scene = self.length, self.flags, self.red_on_left, self.position, self.trail
        return draw(self.graphics["background"], *scene).frame(*self.caption())

    def _place(self) -> float:
        return self.position


class TwoFlagCarFixed(TwoFlagCar):
    """The car whose task is the side of the goal: ``"left"`` or ``"right"``.

    Observation: position in [0, num_peaks − 1] and velocity in [−0.08, 0.08].

    Action: a force, clipped to [−1, 1].

    Reward: −0.1·force² a step. At a flag, also its reward, less 100·velocity_penalty·|velocity| / 0.08.

    Episode end: termination at either flag; the registered ids truncate after 999 steps. ``info["success"]`` says
    whether the car has reached a flag that pays at least as much as the other.

    Args:
        task: a name, a `CarTask`, or a mapping of its fields. By default, the first name.
        num_peaks: the number of hilltops, both ends included.
        start_noise: the car starts at rest, up to this far from the bottom of a random valley.
        velocity_penalty: the cost of arriving fast. A car that hits the end of the track has stopped.
        render_mode: None, ``"human"`` or ``"rgb_array"``.

    Raises:
        InputError: if the task or the render mode is unknown, or a number is out of range.
    """

    variable = False
    named_tasks = {"left": CarTask(100, -100), "right": CarTask(-100, 100)}  # noqa: RUF012


class TwoFlagCarVariable(TwoFlagCar):
    """The car whose task is the colour of the goal, ``"red"`` or ``"blue"``, on a random side.

    Observation: position in [0, num_peaks − 1] and velocity in [−0.08, 0.08], then the red and the blue flag's
    position.

    Action: a force, clipped to [−1, 1].

    Reward: −0.1·force² a step. At a flag, also its reward, less 100·velocity_penalty·|velocity| / 0.08.

    Episode end: termination at either flag; the registered ids truncate after 999 steps. ``info["success"]`` says
    whether the car has reached a flag that pays at least as much as the other.

    Args:
        task: a name, a `CarTask`, or a mapping of its fields. By default, the first name.
        num_peaks: the number of hilltops, both ends included.
        start_noise: the car starts at rest, up to this far from the bottom of a random valley.
        velocity_penalty: the cost of arriving fast. A car that hits the end of the track has stopped.
        render_mode: None, ``"human"`` or ``"rgb_array"``.

    Raises:
        InputError: if the task or the render mode is unknown, or a number is out of range.
    """

    variable = True
    named_tasks = {"red": CarTask(100, -100), "blue": CarTask(-100, 100)}  # noqa: RUF012


class CarBatch(Batch):
    """Copies of a car as arrays."""

    env: TwoFlagCar

    def __init__(self, env: TwoFlagCar, n_copies: int, max_episode_steps: int | None) -> None:
        super().__init__(env, n_copies, max_episode_steps)
        self.position, self.velocity = np.full(n_copies, 0.5), np.zeros(n_copies)
        self.red_on_left = np.ones(n_copies, dtype=bool)
        # Each copy's flags with the red one on the right and on the left, and those in force.
        self._arrangements = np.empty((n_copies, 2, len(Flags._fields)))
        self.flags = np.empty((len(Flags._fields), n_copies))
        self._load_task(np.arange(n_copies), env.task)

    def observe(self) -> np.ndarray:
        fields = self.env.observation_fields(self.position, self.velocity, self.red_on_left)
        observations = np.empty((self.n_copies, len(fields)), dtype=np.float32)
        for column, field in enumerate(fields):
            observations[:, column] = field
        return observations

    def _show(self, env: Any, row: int) -> None:
        env.position, env.velocity, env.red_on_left = self.position[row], self.velocity[row], self.red_on_left[row]

    def _load_task(self, rows: IntArray, task: CarTask) -> None:
        self._arrangements[rows] = [self.env.place_flags(task, side) for side in (False, True)]
        self._place_flags(rows)

    def _place_flags(self, rows: IntArray) -> None:
        self.flags[:, rows] = self._arrangements[rows, self.red_on_left[rows].astype(int)].T

    def _start(self, rows: IntArray) -> None:
        self.position[rows], self.red_on_left[rows] = self.env.first_state(lambda: self.streams.uniform(rows))
        self.velocity[rows] = 0.0
        self._place_flags(rows)

    def _advance(self, actions: Any) -> tuple[FloatArray, BoolArray, BoolArray]:
        actions = np.asarray(actions)
        if actions.shape not in ((self.n_copies, 1), (self.n_copies,)) or actions.dtype.kind not in "fiu":
            found = f"{actions.dtype} of shape {actions.shape}"
            raise InputError(f"Expected actions of shape ({self.n_copies}, 1), not {found}. {_ALLOWED}")
        force = actions.astype(float).ravel()
        if np.count_nonzero(np.isfinite(force)) < len(force):
            row = np.isfinite(force).argmin()
            raise InputError(f"Environment {row}: bad action {force[row]}. {_ALLOWED}")
        self.position, self.velocity, reward, ended, success = self.env.advance(
            self.position, self.velocity, force, Flags(*self.flags)
        )
        return reward, ended, success
