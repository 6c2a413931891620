"""Dynamics or features that all tasks share, or of which each has its own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mtirl_algos.data.names import Names, canonical
from mtirl_algos.data.tables import Column, Table
from mtirl_algos.tabular.episodes import grouped
from mtirl_envs.arrays import IntArray
from mtirl_envs.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class ByTask[T]:
    """Task ``tasks[k]`` has ``values[index[k]]``. Without `tasks`, every task has the only value.

    Args:
        what: the values' name in messages.
    """

    what: str
    values: list[T]
    tasks: Names | None = None
    index: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @classmethod
    def given(cls, what: str, source: Any) -> ByTask[Any]:
        """From a mapping by task, in which one object may stand several times, or else from one value for all."""
        if not isinstance(source, Mapping):
            return cls(what, [source])
        if not source:
            raise InputError(f"The mapping from task to {what} is empty.")
        index, _ = pd.factorize(np.array([id(value) for value in source.values()]))
        values = list({id(value): value for value in source.values()}.values())
        return cls(what, values, Names(distinct_names(source)), index)

    @classmethod
    def split(cls, what: str, table: Table, demonstrated: Names | None) -> ByTask[Table]:
        """A table's rows for each value of its task column. A single value that is no task's name is only a title."""
        if "task" in table.roles:
            tasks, (task,) = Names.define(table.roles["task"])
            if len(tasks) > 1 or demonstrated is None or demonstrated.numbers(tasks)[0] >= 0:
                parts = [table.take(rows) for rows in grouped(task, len(tasks))]
                return ByTask(what, parts, tasks, np.arange(len(tasks)))
        return ByTask(what, [table])

    def map[R](self, function: Callable[[T], R]) -> ByTask[R]:
        return ByTask(self.what, list(map(function, self.values)), self.tasks, self.index)

    def numbers(self, tasks: Iterable[str]) -> IntArray:
        """For each of `tasks`, the place of its value."""
        names = list(tasks)
        if self.tasks is None:
            return np.zeros(len(names), dtype=np.int64)
        if ((found := self.tasks.numbers(names)) < 0).any():
            task = names[found.argmin()]
            raise InputError(f"Task {task!r} has no {self.what}. There are some for {self.tasks.listing()}.")
        return self.index[found]

    def of(self, task: str) -> T:
        return self.values[self.numbers([task])[0]]

    def only(self, advice: str = "") -> T:
        if len(self.values) > 1:
            raise InputError(f"The tasks differ in their {self.what}. {advice}".strip())
        return self.values[0]


def distinct_names(tasks: Iterable[Any]) -> list[str]:
    """The keys of a mapping, as names."""
    names = [canonical(task) for task in tasks]
    if (repeated := pd.Index(names).duplicated(keep=False)).any():
        raise InputError(f"Two tasks have the same name: {listing(np.compress(repeated, names))}. Rename one.")
    Names.define(Column("task", np.array(names, dtype=object), lambda _: "The mapping"), literal=True)
    return names
