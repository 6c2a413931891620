"""Task values: the part of an environment that differs between demonstrators."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

from mtirl_envs.errors import InputError, check_choice, check_number

TaskT = TypeVar("TaskT", bound="Task")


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
    def from_json(cls: type[TaskT], text: str) -> TaskT:
        return cls.parse(json.loads(text), {})

    @classmethod
    def parse(cls: type[TaskT], task: Any, named: Mapping[str, TaskT]) -> TaskT:
        """Turn a name, a mapping or a task into a task. Fields that a mapping lacks keep their defaults."""
        if isinstance(task, cls):
            return task
        if isinstance(task, str) and task in named:
            return named[task]
        keys = [field.name for field in fields(cls)]
        if not isinstance(task, Mapping):
            names = "".join(f"{name!r}, " for name in named)
            raise InputError(f"Unknown task {task!r}. Give {names}a {cls.__name__}, or a mapping of {', '.join(keys)}.")
        for key in task:
            check_choice("task key", key, keys)
        return cls(**task)


@dataclass(frozen=True)
class GridTask(Task):
    """What a step that starts on each kind of cell pays. The defaults are the task ``"both"``."""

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
    """

    red_reward: float = 100.0
    blue_reward: float = -100.0
    red_position: float | None = None
    blue_position: float | None = None
