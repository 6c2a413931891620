"""Task values: the part of an environment that differs between demonstrators."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from functools import cache
from typing import Any, Self

from mtirl_envs.errors import InputError, check_choice, check_number


@dataclass(frozen=True)
class Task:
    """A hashable record of numbers."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, check_number(f"The task's {field.name}", value))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return cls.parse(json.loads(text), {})

    @classmethod
    def parse(cls, task: Any, named: Mapping[str, Self]) -> Self:
        """Turn a name, a mapping or a task into a task. Fields that a mapping lacks keep their defaults."""
        if isinstance(task, cls):
            return cls(**vars(task)) if isinstance(task, str) else task
        if isinstance(task, str) and task in named:
            return named[task]
        keys = [field.name for field in fields(cls)]
        if not isinstance(task, Mapping):
            names = "".join(f"{name!r}, " for name in named)
            raise InputError(f"Unknown task {task!r}. Give {names}a {cls.__name__}, or a mapping of {', '.join(keys)}.")
        for key in task:
            check_choice("task key", key, keys)
        if lacking := [field.name for field in fields(cls) if field.default is MISSING and field.name not in task]:
            raise InputError(f"The task {dict(task)} lacks {' and '.join(lacking)}.")
        return cls(**task)


AnyTask = str | Task | Mapping[str, float | None]


@dataclass(frozen=True)
class GridTask(Task):
    """What a step that starts on each kind of cell pays. The defaults are the task ``"both"``.

    Args:
        dirt: the reward of ``.`` and of the starts.
        grass: that of ``_``.
        lava: that of ``L``.
        silver: that of ``S``.
        gold: that of ``G``.

    Raises:
        InputError: if a value is not a finite number.
    """

    dirt: float = -1.0
    grass: float = 0.0
    lava: float = -10.0
    silver: float = 1.0
    gold: float = 1.0


@dataclass(frozen=True)
class CarTask(Task):
    """What each flag pays, and where it stands.

    In the fixed case the red flag is the left one. A position of None is 0.01 from the end of the track, which is the
    only choice in the variable case.

    Args:
        red_reward: paid on reaching the red flag.
        blue_reward: paid on reaching the blue one.
        red_position: to the left of every start.
        blue_position: to the right of every start.

    Raises:
        InputError: if a value is not a finite number.
    """

    red_reward: float = 100.0
    blue_reward: float = -100.0
    red_position: float | None = None
    blue_position: float | None = None


@dataclass(frozen=True)
class GoalTask(Task):
    """The point to reach, in the maze or with the arm's fingertip.

    Args:
        x: to the right.
        y: upward.

    Raises:
        InputError: if a value is not a finite number.
    """

    x: float
    y: float


@dataclass(frozen=True)
class VelocityTask(Task):
    """The speed at which the cheetah is to run.

    Args:
        velocity: forward, in metres a second.

    Raises:
        InputError: if it is not a finite number.
    """

    velocity: float


class _Text(str):
    """A task that is also its own JSON text, because recorders such as Minari store only numbers and text."""

    kind: type[Task]

    def __new__(cls, **values: float | None) -> _Text:
        return super().__new__(cls, cls.kind(**values).to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return as_info, (self.kind(**vars(self)),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, self.kind) and vars(other) == vars(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.kind(**vars(self)))

    def __repr__(self) -> str:
        return repr(self.kind(**vars(self)))

    __str__ = __repr__


@cache
def _text_class(kind: type[Task]) -> Any:
    return type(kind.__name__, (_Text, kind), {"kind": kind})


def as_info[TaskT: Task](task: TaskT) -> TaskT:
    """`task` as it stands in an environment's ``info``: equal to it, and also a string that holds its JSON."""
    kind: Any = type(task)
    return _text_class(kind)(**vars(task))
