"""The object gridworld of Gleave and Habryka (2018)."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from mtirl_envs.arrays import BoolArray, FloatArray, IntArray
from mtirl_envs.batch import Batch, BatchableEnv
from mtirl_envs.errors import InputError, check_count, check_number
from mtirl_envs.layouts import OBJECTS, START, WALL, parse_layout
from mtirl_envs.tasks import AnyTask, GridTask

if TYPE_CHECKING:
    from mtirl_envs.mdp import TabularMDP

ACTIONS = {"left": (0, -1), "down": (1, 0), "right": (0, 1), "up": (-1, 0), "stay": (0, 0)}
# For each action, the move that happens: as intended, or slipping to either side.
_OUTCOMES = np.array([[0, 1, 3], [1, 2, 0], [2, 3, 1], [3, 0, 2], [4, 4, 4]])
_ALLOWED = "Actions are " + ", ".join(f"{number} {name}" for number, name in enumerate(ACTIONS)) + "."


class ObjectGridworld(BatchableEnv[GridTask]):
    """A slippery grid of dirt, grass, lava, silver and gold, whose worth is the task.

    Observation: ``Discrete``, row × width + column. Walls have numbers too, and are never reached.

    Action: 0 left, 1 down, 2 right, 3 up, 4 stay. Staying never slips. A move into a wall or off the edge stays put.

    Reward: the task's reward for the cell that the step starts in.

    Episode end: truncation after `horizon` steps. It starts on a random ``@``.

    Args:
        task: ``"silver"``, ``"gold"``, ``"both"``, a `GridTask`, or a mapping from object name to reward.
        layout: ``"paper"``, ``"small"``, or a list of rows of ``@`` start (on dirt), ``#`` wall, ``.`` dirt,
            ``_`` grass, ``L`` lava, ``S`` silver and ``G`` gold.
        slip: the probability that a move goes sideways, half to each side.
        horizon: the number of steps in an episode.
        render_mode: None, ``"human"``, ``"rgb_array"`` or ``"ansi"``.

    Raises:
        InputError: if the task, the layout or the render mode is unknown, or a number is out of range.
    """

    metadata = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": 8}  # noqa: RUF012
    named_tasks = {"silver": GridTask(gold=-1), "gold": GridTask(silver=-1), "both": GridTask()}  # noqa: RUF012

    def __init__(
        self,
        task: AnyTask = "silver",
        layout: str | Sequence[str] = "paper",
        slip: float = 0.2,
        horizon: int = 100,
        render_mode: str | None = None,
    ) -> None:
        self.layout = parse_layout(layout)
        self.slip = check_number("slip", slip, 0, 1)
        self.horizon = check_count("horizon", horizon)
        cells = np.array(self.layout).view("U1").reshape(len(self.layout), -1)
        self.shape = cells.shape
        self.walls = (cells == WALL).ravel()
        self.starts = np.flatnonzero(cells == START)
        # Each cell's index among the objects. A start is dirt, and a wall comes after the last object.
        self.objects = np.select([cells == char for char in [*OBJECTS, WALL]], list(range(len(OBJECTS) + 1))).ravel()
        self.successors = _successors(cells == WALL)
        self.observation_space = spaces.Discrete(cells.size)
        self.action_space = spaces.Discrete(len(ACTIONS))
        self.state = int(self.starts[0])
        self.overlay_reward: FloatArray | None = None
        self.overlay_policy: FloatArray | None = None
        super().__init__(task, render_mode)

    @cached_property
    def mdp(self) -> TabularMDP:
        """The dynamics, for planning and fitting."""
        from scipy import sparse

        from mtirl_envs.mdp import TabularMDP

        n_states, n_pairs = len(self.objects), len(self.objects) * len(ACTIONS)
        probabilities = np.tile([1 - self.slip, self.slip / 2, self.slip / 2], n_pairs)
        rows = np.arange(0, 3 * n_pairs + 1, 3, dtype=np.int32)
        transitions = sparse.csr_array((probabilities, self.successors.ravel(), rows), shape=(n_pairs, n_states))
        return TabularMDP(transitions, np.bincount(self.starts, minlength=n_states) / len(self.starts), self.horizon)

    @property
    def object_features(self) -> FloatArray:
        """Shape (S, 5): which object each cell holds, in the order of `GridTask`'s fields."""
        return np.eye(len(OBJECTS) + 1, len(OBJECTS))[self.objects]

    def state_rewards(self, task: AnyTask | None = None) -> FloatArray:
        """Give the true reward.

        Args:
            task: by default, the current one.

        Returns:
            Shape (S,): each cell's reward.
        """
        return np.array(_object_rewards(self.task if task is None else self.parse_task(task)))[self.objects]

    def parse_task(self, task: AnyTask) -> GridTask:
        return GridTask.parse(task, self.named_tasks)

    def sample_task(self, rng: np.random.Generator) -> GridTask:
        """Dirt and grass pay −2 to 0, lava −10 to −2, one treasure 1 to 2 and the other −2 to 2, all uniformly."""
        treasures = rng.permutation(rng.uniform([1, -2], 2))
        return GridTask(*rng.uniform([-2, -2, -10], [0, 0, -2]), *treasures)

    def set_task(self, task: AnyTask) -> None:
        super().set_task(task)
        self._rewards = _object_rewards(self.task)

    def batch(self, n_copies: int, max_episode_steps: int | None = None) -> GridBatch:
        return GridBatch(self, n_copies, min(self.horizon, max_episode_steps or self.horizon))

    def first_state(self, draw: Any) -> Any:
        """Turn a uniform draw, or an array of them, into a start."""
        return self.starts[np.int64(draw * len(self.starts))]

    def successor_index(self, state: Any, action: Any, draw: Any) -> Any:
        """Where in the flattened `successors` a step lands. Takes numbers or arrays."""
        return (state * len(ACTIONS) + action) * 3 + (draw < self.slip) + (draw < self.slip / 2)

    def _start(self) -> int:
        self.state = int(self.first_state(self.np_random.random()))
        return self.state

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        try:
            move = action.__index__()
        except AttributeError, TypeError:
            move = -1
        if not 0 <= move < len(ACTIONS):
            raise InputError(f"Unknown action {action!r}. {_ALLOWED}")
        reward = self._rewards[self.objects.item(self.state)]
        self.state = self.successors.item(self.successor_index(self.state, move, self.np_random.random()))
        self.steps += 1
        if self.render_mode:
            self._record(reward)
        return self.state, reward, False, self.steps >= self.horizon, {"task": self._task_info}

    def set_overlay(self, reward: ArrayLike | None = None, policy: ArrayLike | None = None) -> None:
        """Draw a reward as colours, from red to blue, and a policy as arrows. None removes one.

        Args:
            reward: shape (S,), or (S, A), which is averaged over the actions.
            policy: shape (S, A), or (H, S, A), of which the current step is drawn. A dot means stay.
        """
        pair = self.successors.shape[:2]
        reward, policy = (None if table is None else np.array(table, dtype=float) for table in (reward, policy))
        if reward is not None and (reward.shape not in (pair[:1], pair) or not np.isfinite(reward).all()):
            raise InputError(f"The overlay's reward must be finite, of shape {pair[:1]} or {pair}, not {reward.shape}.")
        if policy is not None and (policy.ndim > 3 or policy.shape[-2:] != pair or not np.isfinite(policy).all()):
            raise InputError(
                f"The overlay's policy must be finite, of shape {pair} or that by step, not {policy.shape}."
            )
        self.overlay_reward = None if reward is None else reward.reshape(pair[0], -1).mean(axis=1)
        self.overlay_policy = None if policy is None else policy.reshape(-1, *pair)
        self.graphics.pop("background", None)

    def render(self) -> Any:
        if self.render_mode != "ansi":
            return super().render()
        rows, (row, column) = list(self.layout), divmod(self.state, self.shape[1])
        rows[row] = f"{rows[row][:column]}A{rows[row][column + 1 :]}"
        return "\n".join([", ".join(self.caption()), *rows, ""])

    def draw(self) -> np.ndarray:
        from mtirl_envs.rendering.gridworld import background, draw

        objects, policy = self.objects.reshape(self.shape), self.overlay_policy
        if "background" not in self.graphics:
            self.graphics["background"] = background(objects, self.starts, self.overlay_reward)
        now = None if policy is None else policy[self.steps % len(policy)]
        return draw(self.graphics["background"], objects, now, self.state, self.trail).frame(*self.caption())

    def _place(self) -> int:
        return self.state


class GridBatch(Batch):
    """Copies of the gridworld as arrays."""

    env: ObjectGridworld
    draws_per_step = 1

    def __init__(self, env: ObjectGridworld, n_copies: int, max_episode_steps: int) -> None:
        super().__init__(env, n_copies, max_episode_steps)
        self.states = np.full(n_copies, env.state)
        self._rewards = np.tile(_object_rewards(env.task), (n_copies, 1))
        self._offsets = np.arange(n_copies) * self._rewards.shape[1]

    def observe(self) -> IntArray:
        return self.states.copy()

    def _show(self, env: Any, row: int) -> None:
        env.state = int(self.states[row])

    def _load_task(self, rows: IntArray, task: GridTask) -> None:
        self._rewards[rows] = _object_rewards(task)

    def _start(self, rows: IntArray) -> None:
        self.states[rows] = self.env.first_state(self.streams.uniform(rows))

    def _advance(self, actions: Any) -> tuple[FloatArray, BoolArray, None]:
        actions = np.asarray(actions)
        if actions.shape != (self.n_copies,) or actions.dtype.kind not in "iu":
            found = f"{actions.dtype} of shape {actions.shape}"
            raise InputError(f"Expected {self.n_copies} whole numbers as actions, not {found}. {_ALLOWED}")
        actions = actions.astype(np.int64, copy=False)
        # Seen as unsigned, a negative action is too large, so one pass checks both ends.
        if actions.view(np.uint64).max() >= len(ACTIONS):
            row = actions.view(np.uint64).argmax()
            raise InputError(f"Environment {row}: unknown action {actions[row]}. {_ALLOWED}")
        reward = self._rewards.take(self._offsets + self.env.objects.take(self.states))
        index = self.env.successor_index(self.states, actions, self.streams.uniform())
        self.states[:] = self.env.successors.take(index)
        return reward, np.zeros(len(reward), dtype=bool), None


def _object_rewards(task: GridTask) -> tuple[float, ...]:
    return (*astuple(task), 0.0)


def _successors(walls: BoolArray) -> np.ndarray:
    """Shape (S, A, 3): the next state when the move goes as intended, and when it slips to either side."""
    here = np.arange(walls.size, dtype=np.int32).reshape(walls.shape)
    blocked = np.pad(walls, 1, constant_values=True)
    height, width = walls.shape
    moves = []
    for down, right in ACTIONS.values():
        stuck = walls | blocked[1 + down : 1 + down + height, 1 + right : 1 + right + width]
        moves.append(np.where(stuck, here, here + down * width + right).ravel())
    return np.ascontiguousarray(np.stack(moves, axis=1)[:, _OUTCOMES])
